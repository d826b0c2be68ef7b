"""Grow one extremely randomized tree, whose splits separate whole distributions.

A split's score is the fall in the ranked probability score of the outcomes' size classes, plus the
fall in the Gini impurity of their anchors. Both come from histograms, filled in one pass.
"""

import numpy as np

from somebus_sim.support.compilation import compiled, inlined

# A node sends a row to `child`, or to the next if its value is above the threshold.
NODE = np.dtype([("column", "i4"), ("threshold", "f4"), ("child", "i4")])
LEAF = -1  # as a column; `child` then numbers the leaf
SIZE_CLASSES = 16
ANCHORS = 8
_ROWS_SCORED = 256  # of a larger node, only a sample chooses the split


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
    """The nodes of a tree on `rows` of `x`, which come in random order and are reordered."""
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
