"""Central 90% prediction intervals, by normalized conformal prediction.

A small regression predicts the size of a model's error at a row from three features: the errors
nearby, the distance to the data, and the prediction itself. Each held-out error is divided by its
predicted size, and the 5% and 95% quantiles of these ratios give the interval's two ends.

Held-out rows say nothing of the gaps between an input's levels, or of values outside its range. The
doubts about those come from `gaps` and from the model's `Trend`, and are added.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtri

from somebus_sim.models.intervals.curves import Band
from somebus_sim.models.intervals.extrapolation import Extrapolated, Trend
from somebus_sim.models.intervals.gaps import doubts_at, learn_gaps
from somebus_sim.models.saving import records
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.models.saving.frozen import Frozen

_TAIL = 0.05
_NEIGHBOURS, _MOST_POINTS = 8, 4000
_MOST_RESIDUALS = 300
_MOST_INPUTS = 10  # a k-d tree is slow in more dimensions
_MOST_LOG = 30.0
_ERRORS_FOR_SKEW = 25  # up to this many, an interval is symmetric
_TINY = 1e-300
_REMOTE = 1.5  # in multiples of the reach
# For a range's width outside: a share of the target's deviation, which stands for a bend that the
# runs give no sign of, and the growth of the errors that were seen inside.
_UNFORESEEN = 0.4
_GROWTH = 3.0
_RIDGE = 10.0  # ridge penalty, which favours errors of the same size everywhere


@dataclass(frozen=True)
class ConformalInterval:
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
        gaps: Only in files of format 2. A row for each gap between two levels of an input: the
            input, the two levels, and the doubt about a prediction midway.
        gap_tables: The doubt between the levels of each input, from `learn_gaps`.
        trend: How the model is continued outside the ranges. Files before format 3 have none.
        deviation: The standard deviation of the target, or of its logarithm if `is_relative`.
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
    gap_tables: list[np.ndarray] = field(default_factory=list)
    trend: Trend | None = None
    deviation: float = 0.0

    @classmethod
    def learn(
        cls,
        model: Frozen,
        x: np.ndarray,
        actual: np.ndarray,
        predicted: np.ndarray,
        seed: int,
        is_relative: bool = False,
        training_x: np.ndarray | None = None,
    ) -> Self:
        """Learn intervals for `model` from held-out predictions.

        `x` has shape (rows, inputs); `actual` and `predicted` have shape (rows,). Each prediction
        must come from a model like `model` that was not trained on that row. If `model` was trained
        on more rows than `x`, give them all as `training_x`.
        """
        generator = np.random.default_rng(seed)
        designs = np.unique(x, axis=0) if training_x is None else training_x
        cube = UnitCube.learn(x)
        kept = np.sort(generator.permutation(len(x))[:_MOST_POINTS])
        x, actual, predicted = x[kept], actual[kept], predicted[kept]
        targets = np.log(actual) if is_relative else actual
        errors = targets - (np.log(predicted) if is_relative else predicted)
        fitted = model.predict(x[:_MOST_RESIDUALS]).ravel()
        residuals = targets[:_MOST_RESIDUALS] - (np.log(fitted) if is_relative else fitted)

        points, point_of = np.unique(cube.apply(x), axis=0, return_inverse=True)
        sizes = abs(errors) + 0.01 * abs(errors).mean() + 1e-12 * (abs(targets).mean() or 1)
        by_point = np.bincount(point_of, sizes) / np.bincount(point_of)
        stretch = _relevance(model, x, cube, generator, is_relative)
        size = abs(predicted).mean() or 1.0
        distances, nearest = _neighbours(points, points, stretch, skip_self=len(points) > 1)
        distances, nearby = distances[point_of], by_point[nearest[point_of]]
        reach = max(np.quantile(distances[:, 0], 0.95), 0.02)
        features = _features(distances, nearby, predicted, reach, size)
        slopes = _fit_sizes(features, sizes)
        return cls(
            cube=cube,
            stretch=stretch,
            points=points,
            errors=by_point,
            reach=reach,
            size=size,
            slopes=slopes,
            clue_range=np.array([features.min(axis=0), features.max(axis=0)]),
            ends=_ends(errors / _error_size(features, slopes, distances, reach)),
            is_relative=is_relative,
            gap_tables=learn_gaps(model, designs, cube.apply(designs), generator, is_relative),
            trend=Trend.learn(designs, errors, residuals, is_relative),
            deviation=float(targets.std()),
        )

    def predict(self, model: Frozen, x: np.ndarray) -> Band:
        """Return the predictions of `model` for `x`, with their intervals."""
        if self.trend is None:
            return self._predict_as_format_2(model, x)
        predicted, trend = _with_trend(model, self.trend, x)
        inside = self.trend.clip(x)
        in_gaps, on_levels = doubts_at(self.gap_tables, inside)
        held_out, distance = self._held_out_errors(on_levels, predicted)
        # Far from every run, the target may be as far off as its values are apart.
        remote = self.deviation * (distance - _REMOTE * self.reach).clip(0)
        within = np.sqrt(held_out**2 + in_gaps**2 + remote**2)

        # The logarithm keeps an interval finite for a design that lies very far outside.
        beyond = np.log1p(abs(self.cube.apply(x) - self.cube.apply(inside)))
        weighted_beyond = np.linalg.norm(beyond * self.stretch, axis=1)
        growth = 1 + _GROWTH * weighted_beyond
        unforeseen = _UNFORESEEN * self.deviation * weighted_beyond

        values = np.array([predicted, *trend])
        own, low, middle, high = np.log(values.clip(_TINY)) if self.is_relative else values
        of_trend = np.array([middle - low, high - middle])
        below, above = np.sqrt((growth * within) ** 2 + unforeseen**2 + of_trend**2)
        # A model that leaves its own trend may be right, and so may the trend.
        below += (own - middle).clip(0)
        above += (middle - own).clip(0)
        return self._around(predicted, below, above)

    def _held_out_errors(
        self, x: np.ndarray, predicted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the conformal interval's ends, shape (2, rows), and the distance to the data."""
        distances, nearest = _neighbours(self.points, self.cube.apply(x), self.stretch)
        features = _features(distances, self.errors[nearest], predicted, self.reach, self.size)
        scale = _error_size(features.clip(*self.clue_range), self.slopes, distances, self.reach)
        return self.ends[:, None] * scale, distances[:, 0]

    def _around(self, predicted: np.ndarray, below: np.ndarray, above: np.ndarray) -> Band:
        if not self.is_relative:
            return Band(predicted - below, predicted, predicted + above)
        low = predicted * np.exp(-below.clip(max=_MOST_LOG))
        high = predicted * np.exp(above.clip(max=_MOST_LOG))
        return Band(low, predicted, high)

    def _predict_as_format_2(self, model: Frozen, x: np.ndarray) -> Band:
        """Answer as a model from a file of format 1 or 2 did when it was stored."""
        predicted = model.predict(x).reshape(len(x))
        held_out, distance = self._held_out_errors(x, predicted)
        squares = held_out**2
        for axis, below, above, doubt in () if self.gaps is None else self.gaps:
            share = ((x[:, int(axis)] - below) / (above - below)).clip(0, 1)
            squares += (doubt * 4 * share * (1 - share)) ** 2
        band = self._around(predicted, *np.sqrt(squares))
        if not self.is_relative:
            return band
        # Far from the data, no multiple of a prediction near 0 would be wide enough.
        least_high = self.size * (1 - 2 * self.reach / distance.clip(1e-9))
        return band._replace(high=np.maximum(band.high, least_high))

    def to_record(self) -> dict[str, Any]:
        """Return the fields in a form that a model file can hold."""
        return {name: records.to_record(value) for name, value in vars(self).items()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Rebuild the intervals from the result of `to_record`."""
        return cls(**{name: records.from_record(value) for name, value in record.items()})


def _with_trend(model: Frozen, trend: Trend, x: np.ndarray) -> tuple[np.ndarray, Band]:
    """Return a model's predictions, and the band of its trend, which has width only outside."""
    if isinstance(model, Extrapolated):
        band = model.band(x)
        return band.middle, band
    predicted = model.predict(x).reshape(len(x))
    values = np.tile(predicted, (3, 1))
    is_outside = (x != trend.clip(x)).any(axis=1)
    if is_outside.any():
        values[:, is_outside] = trend.band(model, x[is_outside])
    return predicted, Band(*values)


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


def _ends(scores: np.ndarray) -> np.ndarray:
    """Return the conformal 5% and 95% quantiles of the scaled errors, on either side of 0."""
    scores = np.sort(scores)
    cut = max(int(_TAIL * (len(scores) + 1)) - 1, 0)
    ends = np.array([min(scores[cut], 0), max(scores[-1 - cut], 0)])
    tail = 1 / (len(scores) + 1)
    if tail > _TAIL:  # even the largest errors would leave out too many
        ends *= ndtri(_TAIL) / ndtri(min(tail, 0.3))
    # A few errors cannot show that one side is safer than the other.
    evenness = min(_ERRORS_FOR_SKEW / len(scores), 1)
    return np.array([-1, 1]) * np.maximum(abs(ends), evenness * abs(ends).max())


def _fit_sizes(features: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the intercept and slopes of a non-negative ridge regression of log error size.

    The logarithm keeps a few huge errors from dominating the fit.
    """
    from scipy.optimize import nnls

    middle, logs = features[:, 1:].mean(axis=0), np.log(sizes)
    rows = np.vstack([features[:, 1:] - middle, np.sqrt(_RIDGE) * np.eye(len(middle))])
    slopes = nnls(rows, np.concatenate([logs - logs.mean(), np.zeros(len(middle))]))[0]
    return np.array([logs.mean() - middle @ slopes, *slopes])
