"""Central 90% prediction intervals, by normalized conformal prediction.

A small regression predicts the size of a model's error at a row from three features: the errors
nearby, the distance to the data, and the prediction itself. Each held-out error is divided by its
predicted size, and the 5% and 95% quantiles of these ratios give the interval's two ends.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtri

from somebus_sim.models.saving import frozen
from somebus_sim.models.saving.frozen import Frozen, UnitCube

_TAIL = 0.05
_NEIGHBOURS, _MOST_POINTS = 8, 4000
_MOST_INPUTS = 10  # a k-d tree is slow in more dimensions
_MOST_LOG, _FEW_LEVELS = 30.0, 6
_RIDGE = 10.0  # ridge penalty, which favours errors of the same size everywhere


@dataclass(frozen=True)
class Spread:
    """The prediction intervals of one fitted model. The field names are part of the file format.

    Attributes:
        cube: The scaling of the inputs to the unit cube.
        stretch: The weight of each input in distances, shape (inputs,). It is larger for an input
            that affects the predictions more.
        points: The distinct held-out rows in the unit cube, shape (points, inputs).
        errors: The mean absolute error at each point, in the target's units, shape (points,).
        reach: The 95th percentile of the distance from a point to its nearest neighbour.
        size: The mean absolute prediction, in the target's units.
        slopes: The intercept and three coefficients of the regression of log error size.
        clue_range: The lowest and highest value of each of its features, shape (2, 4).
        ends: The interval's lower and upper end, as multiples of the predicted error size.
        is_relative: Whether the errors are those of the target's logarithm.
        gaps: A row for each gap between two levels of an input that has few: the input, the two
            levels, and the doubt about a prediction midway. No held-out row lies in such a gap.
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
    is_relative: bool = False
    gaps: np.ndarray | None = None

    @classmethod
    def learn(
        cls,
        model: Frozen,
        x: np.ndarray,
        actual: np.ndarray,
        predicted: np.ndarray,
        seed: int,
        is_relative: bool = False,
    ) -> Self:
        """Learn intervals for `model` from held-out predictions.

        `x` has shape (rows, inputs); `actual` and `predicted` have shape (rows,). Each prediction
        must come from a model like `model` that was not trained on that row.
        """
        generator, levels = np.random.default_rng(seed), predicted
        if is_relative:
            actual, predicted = np.log(actual), np.log(predicted)
        cube, kept = UnitCube.learn(x), np.sort(generator.permutation(len(x))[:_MOST_POINTS])
        x, errors, predicted = x[kept], (actual - predicted)[kept], levels[kept]
        points, point_of = np.unique(cube.apply(x), axis=0, return_inverse=True)
        sizes = abs(errors) + 0.01 * abs(errors).mean() + 1e-12 * (abs(actual).mean() or 1)
        by_point = np.bincount(point_of, sizes) / np.bincount(point_of)
        stretch, size = (
            _relevance(model, x, cube, generator, is_relative),
            abs(predicted).mean() or 1.0,
        )
        distances, nearest = _neighbours(points, points, stretch, skip_self=len(points) > 1)
        distances, nearby = distances[point_of], by_point[nearest[point_of]]
        reach = max(np.quantile(distances[:, 0], 0.95), 0.02)
        features = _features(distances, nearby, predicted, reach, size)
        slopes = _fit_sizes(features, sizes)
        bounds = np.array([features.min(axis=0), features.max(axis=0)])
        scores = np.sort(errors / _error_size(features, slopes, distances, reach))
        cut = max(int(_TAIL * (len(scores) + 1)) - 1, 0)
        ends = np.array([min(scores[cut], 0), max(scores[-1 - cut], 0)])
        if (
            tail := 1 / (len(scores) + 1)
        ) > _TAIL:  # even the largest errors would leave out too many
            ends *= ndtri(_TAIL) / ndtri(min(tail, 0.3))
        gaps = _gaps(model, x, generator, is_relative)
        return cls(
            cube, stretch, points, by_point, reach, size, slopes, bounds, ends, is_relative, gaps
        )

    def interval(self, x: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and high ends, each of shape (rows,), around the predictions for `x`."""
        distances, nearest = _neighbours(self.points, self.cube.apply(x), self.stretch)
        features = _features(distances, self.errors[nearest], predicted, self.reach, self.size)
        scale = _error_size(features.clip(*self.clue_range), self.slopes, distances, self.reach)
        doubts = np.zeros(len(x))
        for axis, below, above, doubt in () if self.gaps is None else self.gaps:
            share = ((x[:, int(axis)] - below) / (above - below)).clip(0, 1)
            doubts += (doubt * 4 * share * (1 - share)) ** 2
        low, high = self.ends[:, None] * scale
        if self.gaps is not None:
            low, high = -np.sqrt(low**2 + doubts), np.sqrt(high**2 + doubts)
        if self.is_relative:
            low, high = (predicted * np.exp(end.clip(-_MOST_LOG, _MOST_LOG)) for end in (low, high))
            # Far from the data, no multiple of a prediction near 0 would be wide enough.
            return low, np.maximum(
                high, self.size * (1 - 2 * self.reach / distances[:, 0].clip(1e-9))
            )
        return predicted + low, predicted + high

    def to_record(self) -> dict[str, Any]:
        """Return the fields in a form that a model file can hold."""
        return {name: frozen.to_record(value) for name, value in vars(self).items()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Rebuild the intervals from the result of `to_record`."""
        return cls(**{name: frozen.from_record(value) for name, value in record.items()})


def _neighbours(
    points: np.ndarray, queries: np.ndarray, stretch: np.ndarray, skip_self: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and indices of each query's nearest points, nearest first.

    With `skip_self`, the queries are the points themselves, and none counts as its own neighbour.
    """
    used = np.argsort(-stretch)[:_MOST_INPUTS]
    tree, queries = KDTree((points * stretch)[:, used]), (queries * stretch)[:, used]
    ranks = list(range(1 + skip_self, min(_NEIGHBOURS + skip_self, len(points)) + 1))
    distances, nearest = tree.query(queries.clip(-1e9, 1e9), ranks)
    if skip_self:  # among points that coincide in these inputs, the query need not come first
        itself = nearest == np.arange(len(points))[:, None]
        nearest = np.where(itself, tree.query(queries, [1])[1], nearest)
    return distances, nearest


def _features(
    distances: np.ndarray, errors: np.ndarray, predicted: np.ndarray, reach: float, size: float
) -> np.ndarray:
    """Return a constant and the logarithms of the three features, shape (rows, 4).

    `distances` and `errors` are those of each row's neighbours, shape (rows, neighbours).
    """
    local_error = np.average(errors, 1, 1 / (distances + 0.3 * reach) ** 2)
    columns = (local_error, distances[:, :3].mean(axis=1) + 0.3 * reach, abs(predicted) + size / 20)
    return np.column_stack([np.ones(len(distances)), *np.log(columns)])


def _error_size(
    features: np.ndarray, slopes: np.ndarray, distances: np.ndarray, reach: float
) -> np.ndarray:
    """Return the predicted size of each row's error.

    Beyond `reach` the held-out errors say nothing, so a fixed power of the distance enlarges it.
    """
    return np.exp(features @ slopes) * (distances[:, 0] / reach).clip(1) ** 1.5


def _relevance(
    model: Frozen, x: np.ndarray, cube: UnitCube, generator: np.random.Generator, is_relative: bool
) -> np.ndarray:
    """Return a weight of at most 1 for each input, from its permutation importance."""
    some = x[generator.permutation(len(x))[: np.clip(4000 // x.shape[1], 30, 300)]]
    before, moves = model.predict(some), np.zeros(x.shape[1])
    for column in range(x.shape[1]):
        shuffled = some.copy()
        shuffled[:, column] = generator.permutation(some[:, column])
        after = model.predict(shuffled)
        moves[column] = abs(np.log(after / before) if is_relative else after - before).mean()
    slopes = moves / cube.apply(some).std(axis=0).clip(0.05)
    return np.sqrt(slopes / (slopes.max() or 1)).clip(0.03)


def _gaps(
    model: Frozen, x: np.ndarray, generator: np.random.Generator, is_relative: bool
) -> np.ndarray:
    """Return `Spread.gaps`. The doubt grows with the model's rise over a gap, and with its bend."""
    gaps, some = list[tuple[float, ...]](), x[generator.permutation(len(x))[:10]]
    for axis, column in enumerate(x.T):
        levels = np.unique(column)
        if not 2 <= len(levels) <= _FEW_LEVELS or levels.tolist() == [0, 1]:
            continue
        places = np.interp(np.arange(2 * len(levels) - 1) / 2, np.arange(len(levels)), levels)
        rows = some.repeat(len(places), axis=0)
        rows[:, axis] = np.tile(places, len(some))
        values = model.predict(rows).reshape(len(some), -1)
        values = np.log(values) if is_relative else values
        below, middle, above = values[:, :-2:2], values[:, 1::2], values[:, 2::2]
        doubt = (abs(middle - (below + above) / 2) + abs(above - below) / 4) / (len(levels) - 1)
        gaps += zip([axis] * len(levels), levels, levels[1:], doubt.mean(axis=0), strict=False)
    return np.array(gaps, np.float64).reshape(-1, 4)


def _fit_sizes(features: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the intercept and slopes of a non-negative ridge regression of log error size.

    The logarithm keeps a few huge errors from dominating the fit.
    """
    from scipy.optimize import nnls

    middle, logs = features[:, 1:].mean(axis=0), np.log(sizes)
    rows = np.vstack([features[:, 1:] - middle, np.sqrt(_RIDGE) * np.eye(len(middle))])
    slopes = nnls(rows, np.concatenate([logs - logs.mean(), np.zeros(len(middle))]))[0]
    return np.array([logs.mean() - middle @ slopes, *slopes])
