"""Regression trees as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from somebus_sim.support.compilation import compiled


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
        size, splits = len(self.feature), np.flatnonzero(self.feature >= 0)
        if (self.value.shape, self.children.shape) != ((size,), (size, 2)):
            raise ValueError("these are no trees")
        children = self.children[splits]
        points_forward = ((children > splits[:, None]) & (children < size)).all()
        if not (points_forward and ((self.roots >= 0) & (self.roots < size)).all()):
            raise ValueError("these are no trees")

    @classmethod
    def of(cls, boosted: Any) -> Self:
        """Copy the trees of a fitted `HistGradientBoostingRegressor`.

        This reads private attributes, because scikit-learn has no public access to these trees.
        """
        trees = [stage[0].nodes for stage in boosted._predictors]  # noqa: SLF001 (no public way)
        sizes = np.array([len(tree) for tree in trees])
        nodes, roots = np.concatenate(trees), np.cumsum(sizes) - sizes
        children = np.column_stack([nodes["left"], nodes["right"]]) + roots.repeat(sizes)[:, None]
        return cls(
            roots,
            np.where(nodes["is_leaf"], -1, nodes["feature_idx"]).astype(np.int32),
            np.where(nodes["is_leaf"], nodes["value"], nodes["num_threshold"]),
            children.astype(np.int32),
            boosted._baseline_prediction.item(),  # noqa: SLF001 (no public way)
        )

    @classmethod
    def summing(cls, trees: Sequence[Any], factor: float, intercept: float = 0.0) -> Self:
        """Copy scikit-learn's decision trees, whose sum is multiplied by `factor`."""
        own = [tree.tree_ for tree in trees]
        sizes = np.array([tree.node_count for tree in own])
        feature, threshold, value, left, right = (
            np.concatenate([getattr(tree, name).ravel() for tree in own])
            for name in ("feature", "threshold", "value", "children_left", "children_right")
        )
        # They compare inputs in single precision, which moves each threshold to a rounding point.
        below = threshold.astype(np.float32)
        below = np.where(below > threshold, np.nextafter(below, np.float32(-np.inf)), below)
        threshold = (below.astype(float) + np.nextafter(below, np.float32(np.inf))) / 2
        roots = np.cumsum(sizes) - sizes
        children = np.column_stack([left, right]) + roots.repeat(sizes)[:, None]
        values = np.where(left < 0, factor * value, threshold)
        return cls(
            roots,
            np.where(left < 0, -1, feature).astype(np.int32),
            values,
            children.astype(np.int32),
            intercept,
        )

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        if self.feature.max() >= x.shape[1]:
            raise ValueError("the trees split on more inputs than there are")
        rows = np.ascontiguousarray(x, float)
        return self.intercept + _sums(rows, self.roots, self.feature, self.value, self.children)


@compiled()
def _sums(
    x: np.ndarray, roots: np.ndarray, feature: np.ndarray, value: np.ndarray, children: np.ndarray
) -> np.ndarray:
    sums = np.zeros(len(x))
    for root in roots:
        for row in range(len(x)):
            node = root
            while feature[node] >= 0:
                node = children[node, int(x[row, feature[node]] > value[node])]
            sums[row] += value[node]
    return sums
