"""Store outcomes in the leaves of a forest, and predict quantiles from them.

An outcome is rounded to a level, which is a whole number on a logarithmic scale. A leaf stores it
as a 16-bit code: the number of one of its row's anchors, and its offset in levels from that anchor.
To predict another row, the offset is added to that row's own anchor. In this way a pattern such as
"as long as last time" carries over between rows of different sizes.

Anchor 0 is always level 0, so offsets from it are absolute. Anchor 1 is the row's ceiling, or upper
limit. Outcomes that are tied to other anchors are capped at the ceiling, or at their anchor if that
is higher.
"""

import numpy as np

from somebus_sim.models.forests import growing
from somebus_sim.support.compilation import compiled, inlined

LEVELS_PER_UNIT = 128  # of the logarithm, so a level is a step of 0.8%
LEVELS = 20 * LEVELS_PER_UNIT  # e²⁰ seconds are 15 years
_OFFSET_BITS = 13  # the other three bits of a code hold the anchor's number
_OFFSET_MASK = 2**_OFFSET_BITS - 1
_NO_OFFSET = 2 ** (_OFFSET_BITS - 1)  # it is added to each offset, so that none is negative
CEILING = 1  # the number of the anchor that is an upper limit
MEMORY = 15  # outcomes kept in each leaf; with their count they fill half a cache line


def to_levels(values: np.ndarray) -> np.ndarray:
    """Round non-negative values to levels, which are steps of 1/128 in log(1 + value)."""
    levels = np.rint(LEVELS_PER_UNIT * np.log1p(values))
    return np.minimum(levels, LEVELS - 1).astype(np.int16)


def from_levels(levels: np.ndarray) -> np.ndarray:
    """Convert levels back to values in the outcome's units."""
    return np.expm1(levels / np.float32(LEVELS_PER_UNIT))


def pack(anchor: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return the 16-bit codes for anchor numbers and offsets in levels from those anchors."""
    return ((anchor << _OFFSET_BITS) + offset + _NO_OFFSET).astype(np.uint16)


@inlined
def _leaf(nodes: np.ndarray, root: int, x: np.ndarray) -> int:
    """Return the number of the leaf that the row `x` falls into, in one tree."""
    place = root
    while not _is_leaf(nodes, place):
        place = _child(nodes, root, place, x)
    return nodes[place]["child"]


@inlined
def _is_leaf(nodes: np.ndarray, place: int) -> bool:
    return nodes[place]["column"] == growing.LEAF


@inlined
def _child(nodes: np.ndarray, root: int, place: int, x: np.ndarray) -> int:
    """Return the place of the child to which the split at `place` sends the row `x`."""
    node = nodes[place]
    goes_right = x[node["column"]] > node["threshold"]
    return root + node["child"] + goes_right


@compiled(growing)
def remember(
    nodes: np.ndarray, memory: np.ndarray, x: np.ndarray, rows: np.ndarray, codes: np.ndarray
) -> None:
    """Add the outcome `codes` of `rows`, oldest first, to the leaves of a single tree."""
    for place in range(len(rows)):
        _push(memory[_leaf(nodes, 0, x[rows[place]])], codes[place])


@inlined
def _push(leaf: np.ndarray, code: int) -> None:
    """Make `code` a leaf's newest outcome. `leaf[0]` is their count, and a full leaf drops one."""
    for slot in range(MEMORY, 1, -1):
        leaf[slot] = leaf[slot - 1]
    leaf[1] = code
    leaf[0] = min(leaf[0] + 1, MEMORY)


@compiled(growing, allocates=False)
def catch_up(
    nodes: np.ndarray,
    roots: np.ndarray,
    memory: np.ndarray,
    x: np.ndarray,
    rows: np.ndarray,
    updates: np.ndarray,
    codes: np.ndarray,
    room: np.ndarray,
    newest: np.ndarray,
) -> None:
    """Learn the outcome `codes` of `updates`, but only in the leaves that `rows` fall into.

    A leaf keeps only its latest outcomes. So the updates are taken newest first, and each is
    dropped at the first node below which no leaf has room. `room`, with a count for each node, and
    `newest`, shaped like `memory`, are scratch arrays of zeros.
    """
    # Give room to each leaf that is needed, once.
    for root in roots:
        for row in rows:
            leaf_place = _add_room(nodes, room, root, x[row], 0)
            if not room[leaf_place]:
                _add_room(nodes, room, root, x[row], MEMORY)

    # Collect those leaves' latest outcomes.
    for update in range(len(updates) - 1, -1, -1):
        features = x[updates[update]]
        for root in roots:
            place = root
            while room[place] and not _is_leaf(nodes, place):
                place = _child(nodes, root, place, features)
            if room[place]:
                leaf = newest[nodes[place]["child"]]
                leaf[0] += 1
                leaf[leaf[0]] = codes[update]
                _add_room(nodes, room, root, features, -1)

    # Learn them, oldest first.
    for number in range(len(memory)):
        for slot in range(newest[number, 0], 0, -1):
            _push(memory[number], newest[number, slot])


@inlined
def _add_room(nodes: np.ndarray, room: np.ndarray, root: int, x: np.ndarray, amount: int) -> int:
    """Add `amount` to each node on a row's path, and return the place of its leaf."""
    place = root
    while True:
        room[place] += amount
        if _is_leaf(nodes, place):
            return place
        place = _child(nodes, root, place, x)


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
    """Write each row's quantiles into `out`, as levels, while learning the rows `updates`.

    `anchors` holds levels and has shape (len(rows), ANCHORS), `codes` holds the outcomes of the
    updates, and `out` has shape (len(rows), quantiles). See `Forest.walk` for the rest.
    """
    weights = decay ** np.arange(MEMORY)
    totals = np.cumsum(weights)
    histogram = np.zeros(LEVELS)
    learned = 0
    for place in range(len(rows)):
        while learned < learned_before[place]:
            _learn(nodes, roots, memory, x[updates[learned]], codes[learned])
            learned += 1
        # Each tree adds a weight of 1 to the histogram, most of it for its newest outcomes.
        for root in roots:
            leaf = memory[_leaf(nodes, root, x[rows[place]])]
            share = 1 / totals[leaf[0] - 1]
            for slot in range(leaf[0]):
                level = _level(leaf[1 + slot], anchors[place])
                histogram[level] += weights[slot] * share
        _drain_into_quantiles(histogram, len(roots), out[place])
    for update in range(learned, len(updates)):
        _learn(nodes, roots, memory, x[updates[update]], codes[update])


@inlined
def _learn(
    nodes: np.ndarray, roots: np.ndarray, memory: np.ndarray, x: np.ndarray, code: int
) -> None:
    """Add the outcome of the row `x` to its leaf in every tree."""
    for root in roots:
        _push(memory[_leaf(nodes, root, x)], code)


@inlined
def _level(code: int, anchors: np.ndarray) -> int:
    """Return the level that a stored code stands for in a row with these `anchors`."""
    anchor = code // 2**_OFFSET_BITS
    if anchor == CEILING and anchors[CEILING] == LEVELS - 1:  # this row has no ceiling
        anchor = CEILING + 1
    offset = (code & _OFFSET_MASK) - _NO_OFFSET
    level = anchors[anchor] + offset
    if anchor != CEILING:
        level = min(level, max(anchors[CEILING], anchors[anchor]))
    return min(max(level, 0), LEVELS - 1)


@inlined
def _drain_into_quantiles(histogram: np.ndarray, total: float, out: np.ndarray) -> None:
    """Write evenly spaced quantiles of `histogram` into `out`, and reset it to zero."""
    step = total / len(out)
    filled = 0
    mass = 0.0
    for level in range(LEVELS):
        mass += histogram[level]
        histogram[level] = 0.0
        while filled < len(out) and mass >= (filled + 0.5) * step:
            out[filled] = level
            filled += 1
