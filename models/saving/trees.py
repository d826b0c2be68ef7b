"""Boosted trees as plain arrays."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from somebus_sim.support.compilation import compiled


@dataclass(frozen=True)
class Trees:
    """A row a node. A split's `value` is its threshold; a leaf has the `feature` −1."""

    roots: np.ndarray
    feature: np.ndarray
    value: np.ndarray
    children: np.ndarray
    intercept: float

    def __post_init__(self) -> None:
        # Compiled code checks no bounds, and a model file may come from anywhere.
        size, splits = len(self.feature), np.flatnonzero(self.feature >= 0)
        if (
            (self.value.shape, self.children.shape) != ((size,), (size, 2))
            or not ((self.roots >= 0) & (self.roots < size)).all()
            or not (
                (self.children[splits] > splits[:, None]) & (self.children[splits] < size)
            ).all()
        ):
            raise ValueError("these are no trees")

    @classmethod
    def of(cls, boosted: Any) -> Self:
        """From a `HistGradientBoostingRegressor`, which has no public way to its trees."""
        trees = [stage[0].nodes for stage in boosted._predictors]
        sizes = np.array([len(tree) for tree in trees])
        nodes, roots = np.concatenate(trees), np.cumsum(sizes) - sizes
        children = np.column_stack([nodes["left"], nodes["right"]]) + roots.repeat(sizes)[:, None]
        return cls(
            roots,
            np.where(nodes["is_leaf"], -1, nodes["feature_idx"]).astype(np.int32),
            np.where(nodes["is_leaf"], nodes["value"], nodes["num_threshold"]),
            children.astype(np.int32),
            boosted._baseline_prediction.item(),
        )

    def predict(self, x: np.ndarray) -> np.ndarray:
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
