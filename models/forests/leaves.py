"""The outcomes that leaves remember, and the distribution that they predict together.

An outcome is a level on a logarithmic scale, stored as its distance from one of its row's anchors.
Another row reads it against its own anchors, so "as long as last time" carries over between rows.
"""

import numpy as np

from somebus_sim.models.forests import growing
from somebus_sim.support.compilation import compiled, inlined

LEVELS_A_UNIT = 128
LEVELS = 20 * LEVELS_A_UNIT
_OFFSET_BITS = 13
_NO_OFFSET = 2 ** (_OFFSET_BITS - 1)
# Anchor 0 is the level 0 itself. Anchor 1 is a ceiling, which only its own outcomes pass.
CEILING = 1
MEMORY = 15  # outcomes a leaf, newest first; with their count they fill half a cache line


def to_levels(values: np.ndarray) -> np.ndarray:
    return np.minimum(np.rint(LEVELS_A_UNIT * np.log1p(values)), LEVELS - 1).astype(np.int16)


def from_levels(levels: np.ndarray) -> np.ndarray:
    return np.expm1(levels / np.float32(LEVELS_A_UNIT))


def pack(anchor: np.ndarray, offset: np.ndarray) -> np.ndarray:
    return ((anchor << _OFFSET_BITS) + offset + _NO_OFFSET).astype(np.uint16)


@inlined
def _leaf(nodes: np.ndarray, root: int, x: np.ndarray) -> int:
    node = nodes[root]
    while node["column"] != growing.LEAF:
        node = nodes[root + node["child"] + (x[node["column"]] > node["threshold"])]
    return node["child"]


@compiled(growing)
def remember(
    nodes: np.ndarray,
    roots: np.ndarray,
    memory: np.ndarray,
    x: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Add the outcomes of `rows`, oldest first, to the trees at `roots`."""
    for root in roots:
        for place in range(len(rows)):
            _push(memory[_leaf(nodes, root, x[rows[place]])], codes[place])


@inlined
def _push(leaf: np.ndarray, code: int) -> None:
    for slot in range(MEMORY, 1, -1):
        leaf[slot] = leaf[slot - 1]
    leaf[0], leaf[1] = min(leaf[0] + 1, MEMORY), code


@compiled(growing)
def walk(
    nodes: np.ndarray,
    roots: np.ndarray,
    memory: np.ndarray,
    x: np.ndarray,
    anchors: np.ndarray,
    rows: np.ndarray,
    learned_before: np.ndarray,
    updates: np.ndarray,
    codes: np.ndarray,
    decay: float,
    out: np.ndarray,
) -> None:
    """Predict evenly spaced quantiles for `rows`, learning `updates` on the way.

    Row k is answered after the first `learned_before[k]` of the updates. Each row has an anchor.
    """
    weights = decay ** np.arange(MEMORY)
    totals = np.cumsum(weights)
    histogram = np.zeros(LEVELS)
    learned = 0
    for place in range(len(rows) + 1):
        while learned < (learned_before[place] if place < len(rows) else len(updates)):
            for root in roots:
                _push(memory[_leaf(nodes, root, x[updates[learned]])], codes[learned])
            learned += 1
        if place == len(rows):
            break
        for root in roots:
            leaf = memory[_leaf(nodes, root, x[rows[place]])]
            share = 1 / totals[leaf[0] - 1]
            for slot in range(leaf[0]):
                histogram[_level(leaf[1 + slot], anchors[place])] += weights[slot] * share
        _drain_into_quantiles(histogram, len(roots), out[place])


@inlined
def _level(code: int, anchors: np.ndarray) -> int:
    anchor = code // 2**_OFFSET_BITS
    if anchor == CEILING and anchors[CEILING] == LEVELS - 1:  # this row has none
        anchor = CEILING + 1
    level = anchors[anchor] + (code & (2 * _NO_OFFSET - 1)) - _NO_OFFSET
    if anchor != CEILING:
        level = min(level, max(anchors[CEILING], anchors[anchor]))
    return min(max(level, 0), LEVELS - 1)


@inlined
def _drain_into_quantiles(histogram: np.ndarray, total: float, out: np.ndarray) -> None:
    step = total / len(out)
    filled, mass = 0, 0.0
    for level in range(LEVELS):
        mass += histogram[level]
        histogram[level] = 0.0
        while filled < len(out) and mass >= (filled + 0.5) * step:
            out[filled] = level
            filled += 1
