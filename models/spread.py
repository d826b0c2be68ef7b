"""90% intervals, from the errors that a model made on rows that it had not seen.

The size of an error is predicted from the errors nearby, the distance to the data and the
prediction itself. Conformal quantiles of the errors over that size then give the two ends.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree

from somebus_sim.models.saving import frozen
from somebus_sim.models.saving.frozen import Frozen, UnitCube

_TAIL = 0.05
_NEIGHBOURS, _MOST_POINTS = 8, 4000
_MOST_INPUTS = 10  # a tree finds neighbours slowly in more
_PRIOR = 10.0  # rows' worth of belief that errors are alike everywhere


@dataclass(frozen=True)
class Spread:
    """Attributes:
    stretch: How much each input matters; distances are measured in these units.
    points, errors: Tested rows, in the unit cube, and the sizes of their errors.
    reach: How far such a row usually lies, at most, from its nearest neighbour.
    size: The predictions' usual magnitude.
    slopes, clue_range: Of the logarithm of an error's size against `_clues`.
    ends: The interval's ends, in units of that size.
    """

    cube: UnitCube
    stretch: np.ndarray
    points: np.ndarray
    errors: np.ndarray
    reach: float
    size: float
    slopes: np.ndarray
    clue_range: np.ndarray
    ends: np.ndarray

    @classmethod
    def learn(
        cls, model: Frozen, x: np.ndarray, actual: np.ndarray, predicted: np.ndarray, seed: int
    ) -> Self:
        """`predicted` comes from models like `model` that had not seen these rows."""
        generator = np.random.default_rng(seed)
        cube, kept = UnitCube.learn(x), np.sort(generator.permutation(len(x))[:_MOST_POINTS])
        x, errors, predicted = x[kept], (actual - predicted)[kept], predicted[kept]
        points, point_of = np.unique(cube.apply(x), axis=0, return_inverse=True)
        sizes = abs(errors) + 0.01 * abs(errors).mean() + 1e-12 * (abs(actual).mean() or 1)
        by_point = np.bincount(point_of, sizes) / np.bincount(point_of)
        stretch, size = _relevance(model, x, cube, generator), abs(predicted).mean() or 1.0
        blank = np.empty(0)
        spread = cls(cube, stretch, points, by_point, 1.0, size, blank, blank, blank)
        far, near = (each[point_of] for each in spread._neighbours(points, own=len(points) > 1))
        spread = replace(spread, reach=max(np.quantile(far[:, 0], 0.95), 0.02))
        clues = spread._clues(far, near, predicted)
        spread = replace(
            spread,
            slopes=_fit_sizes(clues, sizes),
            clue_range=np.array([clues.min(axis=0), clues.max(axis=0)]),
        )
        scores = np.sort(errors / spread._scale(far, near, predicted))
        cut = max(int(_TAIL * (len(scores) + 1)) - 1, 0)
        return replace(spread, ends=np.array([min(scores[cut], 0), max(scores[-1 - cut], 0)]))

    def interval(self, x: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale = self._scale(*self._neighbours(self.cube.apply(x), own=False), predicted)
        return predicted + self.ends[0] * scale, predicted + self.ends[1] * scale

    def _neighbours(self, unit: np.ndarray, own: bool) -> tuple[np.ndarray, np.ndarray]:
        """Distances and indices. A row that is one of the points is not its `own` neighbour."""
        used = np.argsort(-self.stretch)[:_MOST_INPUTS]
        points, queries = ((each * self.stretch)[:, used] for each in (self.points, unit))
        ranks = list(range(1 + own, min(_NEIGHBOURS + own, len(points)) + 1))
        far, near = KDTree(points).query(queries.clip(-1e9, 1e9), ranks)
        if own:  # among points that coincide in these inputs, it need not have come first
            itself = near == np.arange(len(points))[:, None]
            near = np.where(itself, KDTree(points).query(queries, [1])[1], near)
        return far, near

    def _clues(self, far: np.ndarray, near: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        weights = 1 / (far + 0.3 * self.reach) ** 2
        local = np.average(self.errors[near], 1, weights)
        clues = (local, far[:, :3].mean(axis=1) + 0.3 * self.reach, abs(predicted) + self.size / 20)
        return np.column_stack([np.ones(len(far)), *np.log(clues)])

    def _scale(self, far: np.ndarray, near: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        clues = self._clues(far, near, predicted).clip(*self.clue_range)
        # No tested row lay so far out, so the errors say nothing of how they grow there.
        return np.exp(clues @ self.slopes) * (far[:, 0] / self.reach).clip(1) ** 1.5

    def to_record(self) -> dict[str, Any]:
        return {name: frozen.to_record(value) for name, value in vars(self).items()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(**{name: frozen.from_record(value) for name, value in record.items()})


def _relevance(
    model: Frozen, x: np.ndarray, cube: UnitCube, generator: np.random.Generator
) -> np.ndarray:
    """From how much the predictions move when one input is shuffled; at most 1."""
    some = x[generator.permutation(len(x))[:300]]
    before, moves = model.predict(some), np.zeros(x.shape[1])
    for column in range(x.shape[1]):
        shuffled = some.copy()
        shuffled[:, column] = generator.permutation(some[:, column])
        moves[column] = abs(model.predict(shuffled) - before).mean()
    slopes = moves / cube.apply(some).std(axis=0).clip(0.05)
    return np.sqrt(slopes / (slopes.max() or 1)).clip(0.03)


def _fit_sizes(clues: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """By logarithms, since a few huge errors must not decide. No slope is negative."""
    from scipy.optimize import nnls

    middle, logs = clues[:, 1:].mean(axis=0), np.log(sizes)
    rows = np.vstack([clues[:, 1:] - middle, np.sqrt(_PRIOR) * np.eye(len(middle))])
    slopes = nnls(rows, np.concatenate([logs - logs.mean(), np.zeros(len(middle))]))[0]
    return np.array([logs.mean() - middle @ slopes, *slopes])
