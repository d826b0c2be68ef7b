"""A quantile forest that goes on learning between refits."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from somebus_sim.models.forests import growing, leaves

QUANTILES = 100
PROBABILITIES = (np.arange(QUANTILES) + 0.5) / QUANTILES


@dataclass(frozen=True)
class ForestSettings:
    """Attributes:
    candidates: Random splits tried at a node.
    rows_a_tree: At most this many, drawn with a preference for recent ones.
    nearness: An outcome is tied to an anchor that lies within this log ratio of it.
    anchor_weight: How much a split gains by separating anchors rather than sizes.
    decay: The weight of a leaf's outcome against the next newer one.
    floor: Outcomes below this are alike, as far as splits are concerned.
    """

    trees: int = 64
    candidates: int = 50
    min_leaf: int = 7
    rows_a_tree: int = 30_000
    nearness: float = 0.15
    anchor_weight: float = 0.3
    decay: float = 0.9
    floor: float = 1.0


@dataclass(frozen=True)
class Forest:
    """Extremely randomized trees for a non-negative outcome, whose leaves keep its latest values.

    Each row has anchors: up to seven values that its outcome tends to repeat, the first of them a
    ceiling (or infinity). Rows are named by their place in one matrix `x`, which is never copied.
    """

    settings: ForestSettings
    nodes: np.ndarray
    roots: np.ndarray
    memory: np.ndarray

    @classmethod
    def grow(
        cls,
        settings: ForestSettings,
        x: np.ndarray,
        columns: np.ndarray,
        rows: np.ndarray,
        anchors: np.ndarray,
        outcomes: np.ndarray,
        seed: np.random.SeedSequence,
        threads: int,
    ) -> Self:
        """Learn `rows`, oldest first. `anchors` and `outcomes` go with them."""
        anchor, codes = _encode(settings, anchors, outcomes)
        anchor_of, class_of = np.zeros((2, len(x)), np.uint8)
        anchor_of[rows], class_of[rows] = (
            anchor,
            _size_classes(np.maximum(outcomes, settings.floor)),
        )
        # Only the columns that vary can split.
        sampled = x[np.ix_(rows[:: len(rows) // 5000 + 1], columns)]
        varied = columns[np.ptp(sampled, axis=0) > 0] if np.ptp(sampled, axis=0).any() else columns
        # The chance to be drawn falls with age as 1 / age, and is 1 for the newest.
        chance = _chances(len(rows), settings.rows_a_tree)

        def plant(own_seed: np.random.SeedSequence) -> tuple[np.ndarray, np.ndarray]:
            generator = np.random.default_rng(own_seed)
            drawn = np.flatnonzero(generator.random(len(rows)) < chance)
            nodes = growing.grow(
                *(x, generator.permutation(rows[drawn]), varied, class_of, anchor_of),
                *(settings.candidates, settings.min_leaf, settings.anchor_weight, generator),
            )
            memory = np.zeros((len(nodes) // 2 + 1, leaves.MEMORY + 1), np.uint16)
            leaves.remember(nodes, np.zeros(1, int), memory, x, rows[drawn], codes[drawn])
            return nodes, memory

        with ThreadPoolExecutor(threads) as pool:
            trees = list(pool.map(plant, seed.spawn(settings.trees)))
        earlier_leaves = 0
        for nodes, memory in trees:
            nodes["child"][nodes["column"] == growing.LEAF] += earlier_leaves
            earlier_leaves += len(memory)
        roots = np.cumsum([0, *(len(nodes) for nodes, _ in trees[:-1])])
        nodes, memory = (np.concatenate(each) for each in zip(*trees, strict=True))
        return cls(settings, nodes, roots, memory)

    def walk(
        self,
        x: np.ndarray,
        rows: np.ndarray,
        anchors: np.ndarray,
        learned_before: np.ndarray,
        updates: np.ndarray,
        updates_anchors: np.ndarray,
        updates_outcomes: np.ndarray,
    ) -> np.ndarray:
        """The quantiles of `rows` at `PROBABILITIES`, learning the rows `updates` on the way.

        Row k is answered after the first `learned_before[k]` of the updates.
        """
        _, codes = _encode(self.settings, updates_anchors, updates_outcomes)
        levels = np.empty((len(rows), QUANTILES), np.int16)
        leaves.walk(
            *(self.nodes, self.roots, self.memory, x, _anchor_levels(anchors), rows),
            *(learned_before, updates, codes, self.settings.decay, levels),
        )
        return leaves.from_levels(levels)

    def to_record(self) -> dict[str, Any]:
        nodes = {name: self.nodes[name] for name in ("column", "threshold", "child")}
        return {
            "settings": asdict(self.settings),
            "roots": self.roots,
            "memory": self.memory,
            **nodes,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any], columns: np.ndarray) -> Self:
        """`columns` says where each column of the saved forest's `x` is now."""
        column, child, roots, memory = (record[k] for k in ("column", "child", "roots", "memory"))
        is_leaf, sizes = column == growing.LEAF, np.diff(roots, append=len(column))
        place = np.arange(len(column)) - np.repeat(roots, sizes)
        # Compiled code checks no index, so a file must not be able to send it astray.
        inner = (place < child) & (child < np.repeat(sizes, sizes) - 1)
        if not (
            np.where(is_leaf, (child >= 0) & (child < len(memory)), inner).all()
            and (roots[0] == 0 and sizes.min() > 0 and column.dtype == child.dtype == np.int32)
            and (memory.dtype == np.uint16 and memory.shape[1] == leaves.MEMORY + 1)
            and 1 <= memory[:, 0].min() <= memory[:, 0].max() <= leaves.MEMORY
        ):
            raise ValueError("the trees are not sound")
        nodes = np.empty(len(column), growing.NODE)
        nodes["column"] = np.where(is_leaf, growing.LEAF, columns[column])
        nodes["threshold"], nodes["child"] = record["threshold"], child
        return cls(ForestSettings(**record["settings"]), nodes, roots, memory)


def _anchor_levels(anchors: np.ndarray) -> np.ndarray:
    levels = np.zeros((len(anchors), growing.ANCHORS), np.int16)
    levels[:, 1 : 1 + anchors.shape[1]] = leaves.to_levels(anchors)
    return levels


def _encode(
    settings: ForestSettings, anchors: np.ndarray, outcomes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each outcome's anchor, and its code."""
    offsets = leaves.to_levels(outcomes)[:, None] - _anchor_levels(anchors)
    distance = np.abs(offsets) / leaves.LEVELS_A_UNIT
    distance[:, 0] = settings.nearness
    distance[:, 1 + anchors.shape[1] :] = np.inf
    distance[outcomes < settings.floor, 1:] = np.inf
    anchor = distance.argmin(axis=1)
    anchor[(offsets[:, leaves.CEILING] > 0) & (anchor == 0)] = leaves.CEILING
    return anchor, leaves.pack(anchor, offsets[np.arange(len(anchor)), anchor])


def _size_classes(outcomes: np.ndarray) -> np.ndarray:
    """Classes of equal width in log size, between the outcomes' extremes."""
    sizes = np.log1p(outcomes)
    low, high = np.quantile(sizes, [0.02, 0.998])
    edges = np.linspace(low, high, growing.SIZE_CLASSES + 1)[1:-1]
    return np.searchsorted(edges, sizes)


def _chances(rows: int, wanted: int) -> np.ndarray:
    if rows <= wanted:
        return np.ones(rows)
    certain = float(wanted)
    for _ in range(20):
        certain = wanted / (1 + np.log(rows / certain))
    return np.minimum(1, certain / np.arange(rows, 0, -1))
