"""A quantile regression forest whose leaves keep learning after its trees are grown.

The forest is Meinshausen's (2006), on the extremely randomized trees of Geurts and others (2006).
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from somebus_sim.models.forests import growing, leaves

_TREE_GROUPS = 4  # so few trees at a time stay in the processor's cache
_ROWS_CHECKED = 5000  # to find the columns that vary
_CLASS_RANGE = (0.02, 0.998)  # the size classes span these quantiles, so outliers waste none
_FIXED_POINT_STEPS = 20
QUANTILES = 100
PROBABILITIES = (np.arange(QUANTILES) + 0.5) / QUANTILES


@dataclass(frozen=True)
class ForestSettings:
    """The hyperparameters of a `Forest`.

    Attributes:
        trees: The number of trees.
        candidates: The number of random splits tried at each node.
        min_leaf: The fewest training rows in a leaf.
        rows_a_tree: About how many rows each tree is grown on, at most. Recent rows are preferred.
        nearness: An outcome is tied to an anchor if their logarithms differ by less than this.
        anchor_weight: How much a split's score rewards separating outcomes by their anchors,
            relative to separating them by size.
        decay: The weight of an outcome in a leaf, relative to the next newer one.
        floor: Outcomes below this value count as equal when splits are chosen.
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
    """Extremely randomized trees that predict the distribution of a non-negative outcome.

    Each leaf keeps its latest outcomes, so the forest can learn new rows without being grown again.

    Every row comes with up to seven anchors: values that its outcome is likely to be close to, such
    as the previous outcome of a similar row. The first anchor is an upper limit, or infinity if
    there is none. The methods take rows as indices into one feature matrix `x`, to avoid copies.

    Attributes:
        settings: The hyperparameters.
        nodes: The nodes of all trees, with the dtype `growing.NODE`.
        roots: The index in `nodes` of each tree's root, shape (trees,).
        memory: A row for each leaf, holding its count of outcomes and then their codes, newest
            first.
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
        """Grow a forest on some rows of `x`.

        Args:
            settings: The hyperparameters.
            x: The feature matrix, shape (all rows, features).
            columns: The indices of the features that splits may use.
            rows: The indices of the training rows, oldest first.
            anchors: Their anchors, in the outcome's units, shape (len(rows), anchors).
            outcomes: Their outcomes, shape (len(rows),).
            seed: The source of each tree's seed.
            threads: How many trees to grow at once.
        """
        anchor, codes = _encode(settings, anchors, outcomes)
        anchor_of = np.zeros(len(x), np.uint8)
        anchor_of[rows] = anchor
        class_of = np.zeros(len(x), np.uint8)
        class_of[rows] = _size_classes(np.maximum(outcomes, settings.floor))
        varied = _varied_columns(x, rows, columns)
        probabilities = _sampling_probabilities(len(rows), settings.rows_a_tree)

        def grow_tree(own_seed: np.random.SeedSequence) -> tuple[np.ndarray, np.ndarray]:
            generator = np.random.default_rng(own_seed)
            drawn = np.flatnonzero(generator.random(len(rows)) < probabilities)
            nodes = growing.grow(
                x,
                generator.permutation(rows[drawn]),
                varied,
                class_of,
                anchor_of,
                settings.candidates,
                settings.min_leaf,
                settings.anchor_weight,
                generator,
            )
            leaf_count = len(nodes) // 2 + 1
            memory = np.zeros((leaf_count, leaves.MEMORY + 1), np.uint16)
            leaves.remember(nodes, memory, x, rows[drawn], codes[drawn])
            return nodes, memory

        with ThreadPoolExecutor(threads) as pool:
            trees = list(pool.map(grow_tree, seed.spawn(settings.trees)))
        return cls(settings, *_joined(trees))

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
        """Predict `rows` in order while learning the rows `updates`, which changes the leaves.

        Args:
            x: The feature matrix, shape (all rows, features).
            rows: The indices of the rows to predict.
            anchors: Their anchors, shape (len(rows), anchors).
            learned_before: For each of `rows`, how many updates are learned before it is predicted.
            updates: The indices of the rows to learn, oldest first.
            updates_anchors: Their anchors, shape (len(updates), anchors).
            updates_outcomes: Their outcomes, shape (len(updates),).

        Returns:
            The quantiles at `PROBABILITIES`, in the outcome's units, shape (len(rows), QUANTILES).
        """
        _, codes = _encode(self.settings, updates_anchors, updates_outcomes)
        levels = np.empty((len(rows), QUANTILES), np.int16)
        leaves.walk(
            self.nodes,
            self.roots,
            self.memory,
            x,
            _anchor_levels(anchors),
            rows,
            learned_before,
            updates,
            codes,
            self.settings.decay,
            levels,
        )
        return leaves.from_levels(levels)

    def caught_up(
        self,
        x: np.ndarray,
        rows: np.ndarray,
        updates: np.ndarray,
        anchors: np.ndarray,
        outcomes: np.ndarray,
        threads: int = 1,
    ) -> Self:
        """Return a copy that predicts `rows` as if it had learned `updates`, oldest first.

        This is far quicker than `walk`, but the copy is right for no other rows. `anchors` and
        `outcomes` are those of the updates.
        """
        memory = self.memory.copy()
        if len(updates):
            _, codes = _encode(self.settings, anchors, outcomes)

            def learn(roots: np.ndarray) -> None:
                room = np.zeros(len(self.nodes), np.int32)
                newest = np.zeros_like(memory)
                leaves.catch_up(self.nodes, roots, memory, x, rows, updates, codes, room, newest)

            groups = np.array_split(self.roots, max(threads, _TREE_GROUPS))
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(learn, groups))
        return replace(self, memory=memory)

    def to_record(self) -> dict[str, Any]:
        """Return the forest in a form that a model file can hold."""
        nodes = {name: self.nodes[name] for name in ("column", "threshold", "child")}
        arrays = {"roots": self.roots, "memory": self.memory, **nodes}
        return {"settings": asdict(self.settings), **arrays}

    @classmethod
    def from_record(cls, record: dict[str, Any], columns: np.ndarray) -> Self:
        """Rebuild a forest from `to_record`, or raise `ValueError` if the record is damaged.

        `columns[i]` is the present index of the feature that had index i when the forest was saved.
        """
        column = record["column"]
        if not _are_sound(column, record["child"], record["roots"], record["memory"]):
            raise ValueError("the trees are not sound")
        nodes = np.empty(len(column), growing.NODE)
        nodes["column"] = np.where(column == growing.LEAF, growing.LEAF, columns[column])
        nodes["threshold"] = record["threshold"]
        nodes["child"] = record["child"]
        return cls(ForestSettings(**record["settings"]), nodes, record["roots"], record["memory"])


def _varied_columns(x: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the columns that can split the rows, or all of them if none can."""
    sample = rows[:: len(rows) // _ROWS_CHECKED + 1]
    varies = np.ptp(x[np.ix_(sample, columns)], axis=0) > 0
    return columns[varies] if varies.any() else columns


def _joined(
    trees: list[tuple[np.ndarray, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a forest's `nodes`, `roots` and `memory`, from the nodes and memory of each tree."""
    roots = []
    earlier_nodes = 0
    earlier_leaves = 0
    for nodes, memory in trees:
        roots.append(earlier_nodes)
        is_leaf = nodes["column"] == growing.LEAF
        nodes["child"][is_leaf] += earlier_leaves
        earlier_nodes += len(nodes)
        earlier_leaves += len(memory)
    all_nodes = np.concatenate([nodes for nodes, _ in trees])
    all_memory = np.concatenate([memory for _, memory in trees])
    return all_nodes, np.array(roots), all_memory


def _are_sound(
    column: np.ndarray, child: np.ndarray, roots: np.ndarray, memory: np.ndarray
) -> bool:
    """Say whether every index in a stored forest is valid. The compiled code checks none."""
    if column.dtype != np.int32 or child.dtype != np.int32 or memory.dtype != np.uint16:
        return False
    tree_sizes = np.diff(roots, append=len(column))
    if roots[0] != 0 or tree_sizes.min() <= 0 or memory.shape[1] != leaves.MEMORY + 1:
        return False
    outcome_counts = memory[:, 0]
    if outcome_counts.min() < 1 or outcome_counts.max() > leaves.MEMORY:
        return False

    # A split's two children follow it in its own tree. A leaf's `child` is its row in `memory`.
    place_in_tree = np.arange(len(column)) - roots.repeat(tree_sizes)
    is_sound_split = (place_in_tree < child) & (child + 1 < tree_sizes.repeat(tree_sizes))
    is_sound_leaf = (child >= 0) & (child < len(memory))
    return bool(np.where(column == growing.LEAF, is_sound_leaf, is_sound_split).all())


def _anchor_levels(anchors: np.ndarray) -> np.ndarray:
    """Return the levels of all `ANCHORS` of each row, of which the first is always 0."""
    levels = np.zeros((len(anchors), growing.ANCHORS), np.int16)
    levels[:, 1 : 1 + anchors.shape[1]] = leaves.to_levels(anchors)
    return levels


def _encode(
    settings: ForestSettings, anchors: np.ndarray, outcomes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of the anchor that each outcome is tied to, and the outcome's code."""
    offsets = leaves.to_levels(outcomes)[:, None] - _anchor_levels(anchors)
    distance = np.abs(offsets) / leaves.LEVELS_PER_UNIT
    # Anchor 0 stands for no anchor, and wins unless another is nearer than this.
    distance[:, 0] = settings.nearness
    distance[:, 1 + anchors.shape[1] :] = np.inf
    distance[outcomes < settings.floor, 1:] = np.inf
    anchor = distance.argmin(axis=1)
    # Only an outcome that is tied to the ceiling may lie above it.
    is_above_ceiling = offsets[:, leaves.CEILING] > 0
    anchor[is_above_ceiling & (anchor == 0)] = leaves.CEILING
    offset = offsets[np.arange(len(anchor)), anchor]
    return anchor, leaves.pack(anchor, offset)


def _size_classes(outcomes: np.ndarray) -> np.ndarray:
    """Return each outcome's bin in a histogram whose bins have equal width on a log scale."""
    sizes = np.log1p(outcomes)
    low, high = np.quantile(sizes, _CLASS_RANGE)
    edges = np.linspace(low, high, growing.SIZE_CLASSES + 1)[1:-1]
    return np.searchsorted(edges, sizes)


def _sampling_probabilities(rows: int, wanted: int) -> np.ndarray:
    """Return each row's probability of being drawn, oldest first, so that about `wanted` are drawn.

    The probability is 1 for the newest rows, and falls as 1 / age for the others.
    """
    if rows <= wanted:
        return np.ones(rows)
    # If the newest n rows are certain, then n · (1 + log(rows / n)) are drawn. Solve that for n.
    certain = float(wanted)
    for _ in range(_FIXED_POINT_STEPS):
        certain = wanted / (1 + np.log(rows / certain))
    ages = np.arange(rows, 0, -1)
    return np.minimum(1, certain / ages)
