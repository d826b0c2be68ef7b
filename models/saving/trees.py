"""Regression trees as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from somebus_sim.support.compilation import compiled

_LEAF = -1  # the `feature` of a leaf


@dataclass(frozen=True)
class Trees:
    """A sum of regression trees, with the nodes of all trees in shared arrays.

    The indices are checked on construction, because a model file may come from anywhere and the
    compiled code checks no bounds.

    Attributes:
        roots: The index of each tree's first node, shape (trees,).
        feature: The input that each node splits on, or −1 for a leaf, shape (nodes,).
        value: A split's threshold or a leaf's prediction, shape (nodes,).
        children: The indices of each split's left and right child, shape (nodes, 2).
        intercept: The constant added to the sum of the trees.
    """

    roots: np.ndarray
    feature: np.ndarray
    value: np.ndarray
    children: np.ndarray
    intercept: float

    def __post_init__(self) -> None:
        node_count = len(self.feature)
        if self.value.shape != (node_count,) or self.children.shape != (node_count, 2):
            raise ValueError("these are no trees")
        # Children that come after their parent rule out a cycle.
        splits = np.flatnonzero(self.feature >= 0)
        children = self.children[splits]
        are_children_valid = (children > splits[:, None]) & (children < node_count)
        are_roots_valid = (self.roots >= 0) & (self.roots < node_count)
        if not (are_children_valid.all() and are_roots_valid.all()):
            raise ValueError("these are no trees")

    @classmethod
    def of_histogram_boosting(cls, boosted: Any) -> Self:
        """Copy the trees of a fitted `HistGradientBoostingRegressor`.

        This reads private attributes, because scikit-learn has no public access to these trees.
        """
        trees = [stage[0].nodes for stage in boosted._predictors]  # noqa: SLF001
        intercept = boosted._baseline_prediction.item()  # noqa: SLF001
        nodes = np.concatenate(trees)
        roots, children = _renumbered([len(tree) for tree in trees], nodes["left"], nodes["right"])
        feature = np.where(nodes["is_leaf"], _LEAF, nodes["feature_idx"])
        value = np.where(nodes["is_leaf"], nodes["value"], nodes["num_threshold"])
        return cls(roots, feature.astype(np.int32), value, children, intercept)

    @classmethod
    def summing(cls, trees: Sequence[Any], factor: float, intercept: float = 0.0) -> Self:
        """Copy scikit-learn's decision trees, whose sum is multiplied by `factor`."""

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(tree.tree_, name).ravel() for tree in trees])

        sizes = [tree.tree_.node_count for tree in trees]
        left = joined("children_left")
        roots, children = _renumbered(sizes, left, joined("children_right"))
        is_leaf = left < 0
        feature = np.where(is_leaf, _LEAF, joined("feature"))
        thresholds = _for_double_precision(joined("threshold"))
        value = np.where(is_leaf, factor * joined("value"), thresholds)
        return cls(roots, feature.astype(np.int32), value, children, intercept)

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        if self.feature.max() >= x.shape[1]:
            raise ValueError("the trees split on more inputs than there are")
        rows = np.ascontiguousarray(x, float)
        return self.intercept + _sums(rows, self.roots, self.feature, self.value, self.children)


def _renumbered(
    sizes: list[int], left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the roots and the children, once the nodes of all trees are numbered together."""
    roots = np.cumsum(sizes) - sizes
    children = np.column_stack([left, right]) + roots.repeat(sizes)[:, None]
    return roots, children.astype(np.int32)


def _for_double_precision(thresholds: np.ndarray) -> np.ndarray:
    """Return thresholds that split inputs as these do after a rounding to single precision.

    scikit-learn's trees round so. The split then lies midway between two single-precision numbers.
    """
    below = thresholds.astype(np.float32)
    below = np.where(below > thresholds, np.nextafter(below, np.float32(-np.inf)), below)
    above = np.nextafter(below, np.float32(np.inf))
    return (below.astype(float) + above) / 2


@compiled()
def _sums(
    x: np.ndarray, roots: np.ndarray, feature: np.ndarray, value: np.ndarray, children: np.ndarray
) -> np.ndarray:
    """Return the sum of the leaves that each row falls into."""
    sums = np.zeros(len(x))
    for root in roots:
        for row in range(len(x)):
            node = root
            while feature[node] >= 0:
                goes_right = x[row, feature[node]] > value[node]
                node = children[node, int(goes_right)]
            sums[row] += value[node]
    return sums
