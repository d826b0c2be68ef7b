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
ANCHORS = 8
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
    spans = np.empty((len(nodes), 2), np.int64)
    spans[0] = 0, len(rows)
    counts = np.empty((2, SIZE_CLASSES + ANCHORS), np.float32)
    sample = np.empty(_ROWS_SCORED, rows.dtype)
    stack, used, leaves = [0], 1, 0
    while stack:
        node = stack.pop()
        low, high = spans[node]
        scored = min(high - low, _ROWS_SCORED)
        counts[0] = 0
        for place in range(scored):
            row = sample[place] = rows[low + place * (high - low) // scored]
            counts[0, size_class[row]] += 1
            counts[0, SIZE_CLASSES + anchor[row]] += 1
        best, column, threshold = 0.0, LEAF, np.float32(0)
        for _ in range(candidates if scored >= 2 * min_leaf else 0):
            tried = columns[int(generator.random() * len(columns))]
            cut = x[sample[int(generator.random() * scored)], tried]
            counts[1] = 0
            for row in sample[:scored]:
                below = np.float32(x[row, tried] <= cut)
                counts[1, size_class[row]] += below
                counts[1, SIZE_CLASSES + anchor[row]] += below
            gain = _gain(counts[0], counts[1], scored, min_leaf, anchor_weight)
            if gain > best:
                best, column, threshold = gain, tried, cut
        nodes[node]["column"], nodes[node]["threshold"] = column, threshold
        if column == LEAF:
            nodes[node]["child"] = leaves
            leaves += 1
            continue
        middle = low
        for place in range(low, high):
            if x[rows[place], column] <= threshold:
                rows[middle], rows[place] = rows[place], rows[middle]
                middle += 1
        nodes[node]["child"] = used
        spans[used], spans[used + 1] = (low, middle), (middle, high)
        stack += [used + 1, used]
        used += 2
    return nodes[:used].copy()


@inlined
def _gain(
    whole: np.ndarray, left: np.ndarray, rows: int, min_leaf: int, anchor_weight: float
) -> float:
    """Return a split's score, from the histograms of the whole node and of its left side."""
    below = 0.0
    for place in range(SIZE_CLASSES, SIZE_CLASSES + ANCHORS):
        below += left[place]
    if min(below, rows - below) < min_leaf:
        return 0.0
    share = below / rows
    gain = excess = 0.0
    for place in range(SIZE_CLASSES):
        excess += left[place] - share * whole[place]
        gain += excess * excess
    for place in range(SIZE_CLASSES, SIZE_CLASSES + ANCHORS):
        gain += anchor_weight * (left[place] - share * whole[place]) ** 2
    return gain / (below * (1 - share))
