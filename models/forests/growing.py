"""Grow one extremely randomized tree, with splits that separate the outcomes' distributions.

Each outcome has a size class (its bin on a log scale) and is tied to one of its row's anchors; see
`Forest`. A split's score is the decrease in the ranked probability score of the size classes, plus
the decrease in the Gini impurity of the anchors. One pass over the rows fills both histograms.
"""

import numpy as np

from somebus_sim.support.compilation import compiled, inlined

# A split sends a row to node `child`, or to `child + 1` if its value is above the threshold.
NODE = np.dtype([("column", "i4"), ("threshold", "f4"), ("child", "i4")])
LEAF = -1  # the `column` of a leaf, whose `child` is then the leaf's number
SIZE_CLASSES = 16
ANCHORS = 8  # the number of one takes three bits of a leaf's codes
_ROWS_SCORED = 256  # a larger node chooses its split from a sample of this many rows


@compiled()
def grow(
    x: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    size_class: np.ndarray,
    anchor: np.ndarray,
    candidates: int,
    min_leaf: int,
    anchor_weight: float,
    generator: np.random.Generator,
) -> np.ndarray:
    """Grow a tree on `rows` of `x`, splitting on `columns`, and return its array of `NODE`.

    `rows` must come in random order, and is reordered in place. `size_class` and `anchor` have an
    entry for every row of `x`. `ForestSettings` describes the three settings.
    """
    nodes = np.empty(2 * len(rows) + 1, NODE)
    # The rows of a node are rows[start:stop].
    starts = np.empty(len(nodes), np.int64)
    stops = np.empty(len(nodes), np.int64)
    starts[0] = 0
    stops[0] = len(rows)
    # Histograms of the size classes and then the anchors, of a node and of a split's left side.
    whole = np.empty(SIZE_CLASSES + ANCHORS, np.float32)
    left = np.empty(SIZE_CLASSES + ANCHORS, np.float32)
    sample_space = np.empty(_ROWS_SCORED, rows.dtype)

    stack = [0]
    node_count = 1
    leaf_count = 0
    while stack:
        node = stack.pop()
        own_rows = rows[starts[node] : stops[node]]
        sample = sample_space[: min(len(own_rows), _ROWS_SCORED)]
        whole[:] = 0
        for place in range(len(sample)):
            row = own_rows[place * len(own_rows) // len(sample)]
            sample[place] = row
            whole[size_class[row]] += 1
            whole[SIZE_CLASSES + anchor[row]] += 1

        best_gain = 0.0
        best_column = LEAF
        best_threshold = np.float32(0)
        tries = candidates if len(sample) >= 2 * min_leaf else 0
        for _ in range(tries):
            column = columns[int(generator.random() * len(columns))]
            threshold = x[sample[int(generator.random() * len(sample))], column]
            left[:] = 0
            for row in sample:
                goes_left = np.float32(x[row, column] <= threshold)  # 0 or 1, to avoid a branch
                left[size_class[row]] += goes_left
                left[SIZE_CLASSES + anchor[row]] += goes_left
            gain = _gain(whole, left, len(sample), min_leaf, anchor_weight)
            if gain > best_gain:
                best_gain = gain
                best_column = column
                best_threshold = threshold

        nodes[node]["column"] = best_column
        nodes[node]["threshold"] = best_threshold
        if best_column == LEAF:
            nodes[node]["child"] = leaf_count
            leaf_count += 1
            continue

        middle = starts[node] + _partition(own_rows, x, best_column, best_threshold)
        child = node_count
        node_count += 2
        nodes[node]["child"] = child
        starts[child] = starts[node]
        stops[child] = middle
        starts[child + 1] = middle
        stops[child + 1] = stops[node]
        stack.append(child + 1)
        stack.append(child)
    return nodes[:node_count].copy()


@inlined
def _partition(rows: np.ndarray, x: np.ndarray, column: int, threshold: np.float32) -> int:
    """Move the rows that go left to the front, and return their number."""
    left_count = 0
    for place in range(len(rows)):
        if x[rows[place], column] <= threshold:
            rows[left_count], rows[place] = rows[place], rows[left_count]
            left_count += 1
    return left_count


@inlined
def _gain(
    whole: np.ndarray, left: np.ndarray, rows: int, min_leaf: int, anchor_weight: float
) -> float:
    """Return a split's score, from the histograms of the whole node and of its left side."""
    left_rows = 0.0
    for place in range(SIZE_CLASSES, SIZE_CLASSES + ANCHORS):
        left_rows += left[place]
    if min(left_rows, rows - left_rows) < min_leaf:
        return 0.0

    # Both scores are sums of squares of what the left side has beyond its fair share. The size
    # classes are ordered, so their excess is cumulative.
    share = left_rows / rows
    gain = 0.0
    cumulative_excess = 0.0
    for place in range(SIZE_CLASSES):
        cumulative_excess += left[place] - share * whole[place]
        gain += cumulative_excess * cumulative_excess
    for place in range(SIZE_CLASSES, SIZE_CLASSES + ANCHORS):
        gain += anchor_weight * (left[place] - share * whole[place]) ** 2
    return gain / (left_rows * (1 - share))
