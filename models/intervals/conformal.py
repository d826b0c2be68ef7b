"""Central prediction intervals of any level, by normalized conformal prediction.

A small regression predicts the size of a model's error at a row from three features: the errors
nearby, the distance to the data, and the prediction itself. Each held-out error is divided by its
predicted size, and two quantiles of these ratios, the scores, give the interval's ends
(Papadopoulos, Vovk and Gammerman, 2011).

Held-out rows say nothing of the gaps between an input's levels, or of values outside its range. The
errors there are judged by `gaps` and by the model's `Trend`. The parts are taken as independent, so
their squares are added.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtri, stdtrit

from somebus_sim.models.intervals.curves import NORMAL_QUANTILE, Band
from somebus_sim.models.intervals.extrapolation import Extrapolated, Trend
from somebus_sim.models.intervals.gaps import learn_gap_tables, read_gap_tables
from somebus_sim.models.intervals.levels import without_rounding
from somebus_sim.models.saving import records
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.models.saving.frozen import Frozen, stored_as

DEFAULT_LEVEL = 0.9  # the share of true values that an interval should hold
_ERRORS_FOR_SKEW = 3  # with so many errors in each tail, half of their skew is believed
_TAIL_DEGREES = 4  # beyond the largest error, the tail is that of Student's t with these

# The regression of the error's size.
_NEIGHBOURS = 8
_NEAREST_NEIGHBOURS = 3  # their mean distance is the feature
_SOFTENING = 0.3  # of the spacing; it is added to distances, so that none is 0
_LEAST_SPACING = 0.02  # in the unit cube
_LEAST_PREDICTION = 0.05  # of the mean prediction; it is added, so that 0 has a logarithm
_LEAST_ERROR = 0.01  # of the mean error, likewise
_USUAL_SLOPES = np.array([0.3, 0.3, 0.2])  # an error tends to grow a little with each feature
_RIDGE_PENALTY = 5.0  # it draws the slopes towards those
_LEAST_RELEVANCE = 0.03  # no input is left out of the distances altogether
_LEAST_DEVIATION = 0.05  # of an input in the unit cube, so that a rare category is not inflated

# Away from the data.
_DISTANCE_POWER = 1.5  # beyond the spacing, the error grows with this power of the distance
_REMOTE_SPACINGS = 1.5  # further from every run, the target's own deviation starts to count
_OUTSIDE_GROWTH = 3.0  # of the errors seen inside, for about a range's width outside
_UNFORESEEN_BEND = 0.4  # of the target's deviation, likewise; the runs need give no sign of it

# Limits on time and memory, and against overflow.
_MAX_POINTS = 4000
_MAX_RESIDUALS = 300
_MAX_TREE_INPUTS = 10  # a k-d tree is slow in more dimensions
_SHUFFLED_CELLS = 4000
_SHUFFLED_ROWS = (30, 300)
_MAX_COORDINATE = 1e9
_MAX_LOG = 30.0
_TINY = 1e-300


@dataclass(frozen=True)
class ConformalInterval:
    """The prediction intervals of one fitted model.

    Attributes:
        cube: The scaling of the inputs to the unit cube.
        relevance: The weight of each input in distances, shape (inputs,). It is larger for an input
            that affects the predictions more.
        points: The distinct held-out rows in the unit cube, shape (points, inputs).
        errors: The mean absolute error at each point, shape (points,).
        spacing: The 95th percentile of the distance from a point to its nearest neighbour.
        mean_prediction: The mean absolute prediction, in the target's units.
        slopes: The intercept and three coefficients of the regression of log error size.
        feature_range: The lowest and highest value of each of its features, shape (2, 4).
        ends: The 90% interval's lower and upper end, as multiples of the predicted error size.
        is_relative: Whether the errors are those of the target's logarithm.
        gaps: Only in files of format 2. A row for each gap between two levels of an input: the
            input, the two levels, and the half-width midway.
        gap_tables: The half-widths between the levels of each input, from `learn_gap_tables`.
        trend: How the model is continued outside the ranges. Files before format 3 have none.
        deviation: The standard deviation of the target, or of its logarithm if `is_relative`.
        scores: The held-out errors, as multiples of their predicted sizes. Files before format 3
            have none, so their intervals reach other levels as a normal distribution's would.
    """

    cube: UnitCube
    relevance: np.ndarray = field(metadata=stored_as("stretch"))
    points: np.ndarray
    errors: np.ndarray
    spacing: float = field(metadata=stored_as("reach"))
    mean_prediction: float = field(metadata=stored_as("size"))
    slopes: np.ndarray
    feature_range: np.ndarray = field(metadata=stored_as("clue_range"))
    ends: np.ndarray
    is_relative: bool = False
    gaps: np.ndarray | None = None
    gap_tables: list[np.ndarray] = field(default_factory=list)
    trend: Trend | None = None
    deviation: float = 0.0
    scores: np.ndarray | None = None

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
        on more rows than `x`, give all the distinct ones as `training_x`.
        """
        generator = np.random.default_rng(seed)
        designs = np.unique(without_rounding(x), axis=0) if training_x is None else training_x
        cube = UnitCube.learn(x)
        kept = np.sort(generator.permutation(len(x))[:_MAX_POINTS])
        x, actual, predicted = x[kept], actual[kept], predicted[kept]

        targets = _on_scale(actual, is_relative)
        errors = targets - _on_scale(predicted, is_relative)
        fitted = model.predict(x[:_MAX_RESIDUALS]).ravel()
        residuals = targets[:_MAX_RESIDUALS] - _on_scale(fitted, is_relative)
        rounding = 1e-12 * (abs(targets).mean() or 1)
        sizes = abs(errors) + _LEAST_ERROR * abs(errors).mean() + rounding

        # Each row's features come from the other points, as those of a new row will.
        points, point_of = np.unique(cube.apply(x), axis=0, return_inverse=True)
        point_errors = np.bincount(point_of, sizes) / np.bincount(point_of)
        relevance = _relevance(model, x, cube, generator, is_relative)
        distances, nearest = _neighbours(points, points, relevance, skip_self=len(points) > 1)
        distances = distances[point_of]
        nearby_errors = _independent_errors(point_errors, nearest)[point_of]
        spacing = max(np.quantile(distances[:, 0], 0.95), _LEAST_SPACING)
        mean_prediction = abs(predicted).mean() or 1.0
        features = _features(distances, nearby_errors, predicted, spacing, mean_prediction)

        slopes = _fit_sizes(features, sizes)
        scores = errors / _error_size(features, slopes, distances, spacing)
        gap_tables = learn_gap_tables(model, designs, cube.apply(designs), generator, is_relative)
        return cls(
            cube=cube,
            relevance=relevance,
            points=points,
            errors=point_errors,
            spacing=spacing,
            mean_prediction=mean_prediction,
            slopes=slopes,
            feature_range=np.array([features.min(axis=0), features.max(axis=0)]),
            ends=_conformal_quantiles(scores, DEFAULT_LEVEL),
            is_relative=is_relative,
            gap_tables=gap_tables,
            trend=Trend.learn(designs, errors, residuals, is_relative),
            deviation=float(targets.std()),
            scores=np.sort(scores),
        )

    def widened(self, factor: float) -> Self:
        """Return the intervals for errors that are this many times as large."""
        scores = None if self.scores is None else factor * self.scores
        return replace(self, ends=factor * self.ends, scores=scores)

    def predict(
        self,
        model: Frozen,
        x: np.ndarray,
        level: float = DEFAULT_LEVEL,
        novelty: np.ndarray | float = 0.0,
    ) -> Band:
        """Return the predictions of `model` for `x`, with their intervals.

        Args:
            model: The model whose errors were learned.
            x: The inputs, shape (rows, inputs).
            level: The share of the true values that the intervals should hold.
            novelty: How far each row differs from the training rows in ways that `x` does not
                show. At 1, the target may be as far off as its values in training were apart.
        """
        if self.trend is None:
            return self._predict_as_format_2(model, x, level)
        predicted, trend = _predict_with_trend(model, self.trend, x)
        inside = self.trend.clip(x)

        in_gaps, on_levels = read_gap_tables(self.gap_tables, inside)
        held_out, distance = self._held_out_errors(on_levels, predicted, level)
        # The other parts are judged for the default level, and scale as normal errors do.
        to_level = _normal_ratio(level)
        # Far from every run, the target may be as far off as its values are apart.
        remote = self.deviation * (distance - _REMOTE_SPACINGS * self.spacing).clip(0)
        inside_error = np.sqrt(held_out**2 + (to_level * in_gaps) ** 2 + (to_level * remote) ** 2)

        # The logarithm keeps an interval finite for a design that lies very far outside.
        excess = np.log1p(abs(self.cube.apply(x) - self.cube.apply(inside)))
        distance_outside = np.linalg.norm(excess * self.relevance, axis=1)
        grown_error = (1 + _OUTSIDE_GROWTH * distance_outside) * inside_error
        unforeseen = _UNFORESEEN_BEND * self.deviation * distance_outside
        unforeseen = np.hypot(unforeseen, NORMAL_QUANTILE * self.deviation * novelty)

        own = _on_scale(predicted, self.is_relative)
        low, middle, high = _on_scale(np.array(trend), self.is_relative)
        trend_error = np.array([middle - low, high - middle])
        outside_error = to_level * np.hypot(unforeseen, trend_error)
        below, above = np.hypot(grown_error, outside_error)
        # A model that leaves its own trend may be right, and so may the trend.
        below += (own - middle).clip(0)
        above += (middle - own).clip(0)
        return self._around(predicted, below, above)

    def at_edge(
        self, model: Frozen, x: np.ndarray, band: Band, level: float, novelty: np.ndarray
    ) -> Band:
        """Given what `predict` says of `x`, return the same for the nearest rows in the ranges."""
        assert self.trend is not None
        inside = self.trend.clip(x)
        is_outside = (x != inside).any(axis=1)
        values = np.array(band)
        if is_outside.any():
            values[:, is_outside] = self.predict(
                model, inside[is_outside], level, novelty[is_outside]
            )
        return Band(*values)

    def among_points(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the held-out points and the rows of `x`, both in the unit cube.

        `x` may lack the model's last inputs, which are then left out of the points too.
        """
        inputs = x.shape[1]
        padded = np.pad(x, [(0, 0), (0, self.points.shape[1] - inputs)])
        return self.points[:, :inputs], self.cube.apply(padded)[:, :inputs]

    def to_record(self) -> dict[str, Any]:
        """Return the fields in a form that a model file can hold."""
        return records.fields_to_record(self)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Rebuild the intervals from the result of `to_record`."""
        return records.fields_from_record(cls, record)

    def _held_out_errors(
        self, x: np.ndarray, predicted: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the conformal interval's ends, shape (2, rows), and the distance to the data."""
        distances, nearest = _neighbours(self.points, self.cube.apply(x), self.relevance)
        nearby_errors = self.errors[nearest]
        features = _features(
            distances, nearby_errors, predicted, self.spacing, self.mean_prediction
        )
        features = features.clip(*self.feature_range)
        size = _error_size(features, self.slopes, distances, self.spacing)
        if self.scores is None:
            ends = _normal_ratio(level) * self.ends
        else:
            ends = _conformal_quantiles(self.scores, level)
        return ends[:, None] * size, distances[:, 0]

    def _around(self, predicted: np.ndarray, below: np.ndarray, above: np.ndarray) -> Band:
        """Return the band that reaches so far `below` and `above`, on the scale of the errors."""
        if not self.is_relative:
            return Band(predicted - below, predicted, predicted + above)
        low = predicted * np.exp(-below.clip(max=_MAX_LOG))
        high = predicted * np.exp(above.clip(max=_MAX_LOG))
        return Band(low, predicted, high)

    def _predict_as_format_2(self, model: Frozen, x: np.ndarray, level: float) -> Band:
        """Answer as a model from a file of format 1 or 2 did when it was stored."""
        predicted = model.predict(x).reshape(len(x))
        held_out, distance = self._held_out_errors(x, predicted, level)
        squares = held_out**2
        if self.gaps is not None:
            for axis, lower, upper, half_width in self.gaps:
                fraction = ((x[:, int(axis)] - lower) / (upper - lower)).clip(0, 1)
                squares += (_normal_ratio(level) * half_width * 4 * fraction * (1 - fraction)) ** 2
        band = self._around(predicted, *np.sqrt(squares))
        if not self.is_relative:
            return band
        # Far from the data, no multiple of a prediction near 0 would be wide enough.
        least_high = self.mean_prediction * (1 - 2 * self.spacing / distance.clip(1e-9))
        return band._replace(high=np.maximum(band.high, least_high))


def _on_scale(values: np.ndarray, is_relative: bool) -> np.ndarray:
    """Return values on the scale on which errors are measured."""
    return np.log(values.clip(_TINY)) if is_relative else values


def _predict_with_trend(model: Frozen, trend: Trend, x: np.ndarray) -> tuple[np.ndarray, Band]:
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
    points: np.ndarray, queries: np.ndarray, relevance: np.ndarray, skip_self: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and indices of each query's nearest points, nearest first.

    With `skip_self`, the queries are the points themselves, and none counts as its own neighbour.
    """
    used = np.argsort(-relevance)[:_MAX_TREE_INPUTS]
    tree = KDTree((points * relevance)[:, used])
    queries = (queries * relevance)[:, used].clip(-_MAX_COORDINATE, _MAX_COORDINATE)
    first_rank = 2 if skip_self else 1
    last_rank = min(first_rank + _NEIGHBOURS - 1, len(points))
    distances, nearest = tree.query(queries, list(range(first_rank, last_rank + 1)))
    if skip_self:
        # Among points that coincide in these inputs, the skipped one need not be the query.
        _, skipped = tree.query(queries, [1])
        is_itself = nearest == np.arange(len(points))[:, None]
        nearest = np.where(is_itself, skipped, nearest)
    return distances, nearest


def _independent_errors(errors: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Return the errors of each point's neighbours, as they might have been without that point.

    A neighbour's held-out prediction leans on the point that is nearest to it, so an outlier makes
    it miss too. The outlier would then seem to have been foreseen, as no new row's can be. Such a
    neighbour is given the mean error of the others.
    """
    nearby = errors[nearest]
    is_independent = nearest[nearest, 0] != np.arange(len(nearest))[:, None]
    is_independent[:, -1] = True  # so that there is always one
    of_others = np.average(nearby, axis=1, weights=is_independent)
    return np.where(is_independent, nearby, of_others[:, None])


def _features(
    distances: np.ndarray,
    errors: np.ndarray,
    predicted: np.ndarray,
    spacing: float,
    mean_prediction: float,
) -> np.ndarray:
    """Return a constant and the logarithms of the three features, shape (rows, 4).

    `distances` and `errors` are those of each row's neighbours, shape (rows, neighbours).
    """
    softened = distances + _SOFTENING * spacing
    local_error = np.average(errors, axis=1, weights=1 / softened**2)
    distance = softened[:, :_NEAREST_NEIGHBOURS].mean(axis=1)
    magnitude = abs(predicted) + _LEAST_PREDICTION * mean_prediction
    logarithms = np.log([local_error, distance, magnitude])
    return np.column_stack([np.ones(len(distances)), *logarithms])


def _fit_sizes(features: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the intercept and slopes of a non-negative ridge regression of log error size.

    The logarithm keeps a few huge errors from dominating the fit.
    """
    from scipy.optimize import nnls  # slow to import, and prediction does not need it

    means = features[:, 1:].mean(axis=0)
    log_sizes = np.log(sizes)
    # The penalty is a further row for each slope, which asks that slope to be the usual one.
    rows = np.vstack([features[:, 1:] - means, np.sqrt(_RIDGE_PENALTY) * np.eye(len(means))])
    wanted = np.append(log_sizes - log_sizes.mean(), np.sqrt(_RIDGE_PENALTY) * _USUAL_SLOPES)
    slopes, _ = nnls(rows, wanted)
    return np.append(log_sizes.mean() - means @ slopes, slopes)


def _error_size(
    features: np.ndarray, slopes: np.ndarray, distances: np.ndarray, spacing: float
) -> np.ndarray:
    """Return the predicted size of each row's error.

    Beyond `spacing` the held-out errors say nothing, so a fixed power of the distance enlarges it.
    """
    remoteness = (distances[:, 0] / spacing).clip(1)
    return np.exp(features @ slopes) * remoteness**_DISTANCE_POWER


def _relevance(
    model: Frozen, x: np.ndarray, cube: UnitCube, generator: np.random.Generator, is_relative: bool
) -> np.ndarray:
    """Return a weight of at most 1 for each input, from its permutation importance."""
    inputs = x.shape[1]
    row_count = np.clip(_SHUFFLED_CELLS // inputs, *_SHUFFLED_ROWS)
    sample = x[generator.permutation(len(x))[:row_count]]
    before = _on_scale(model.predict(sample), is_relative)
    importance = np.zeros(inputs)
    for axis in range(inputs):
        shuffled = sample.copy()
        shuffled[:, axis] = generator.permutation(sample[:, axis])
        after = _on_scale(model.predict(shuffled), is_relative)
        importance[axis] = abs(after - before).mean()
    slopes = importance / cube.apply(sample).std(axis=0).clip(_LEAST_DEVIATION)
    steepest = slopes.max() or 1
    return np.sqrt(slopes / steepest).clip(_LEAST_RELEVANCE)


def _normal_ratio(level: float) -> float:
    """Return how many times wider a normal interval of this level is than the default one."""
    return ndtri((1 + level) / 2) / ndtri((1 + DEFAULT_LEVEL) / 2)


def _conformal_quantiles(scores: np.ndarray, level: float) -> np.ndarray:
    """Return the ends of a central interval of the scores, on either side of 0.

    A few errors cannot show that one side is safer than the other, and each tail's own quantile
    would hang on a single error. So the fewer they are, the more the interval is the symmetric one
    that their sizes give.
    """
    side_level = (1 + level) / 2
    own_extents = np.array([_quantile(-scores, side_level), _quantile(scores, side_level)]).clip(0)
    symmetric_extent = _quantile(abs(scores), level)
    errors_in_a_tail = len(scores) * (1 - side_level)
    own_share = errors_in_a_tail / (errors_in_a_tail + _ERRORS_FOR_SKEW)
    below, above = own_share * own_extents + (1 - own_share) * symmetric_extent
    return np.array([-below, above])


def _quantile(values: np.ndarray, probability: float) -> float:
    """Return the number that a further value stays below with this probability.

    The k-th of n sorted values has the probability k / (n + 1), whatever their distribution.
    """
    of_largest = len(values) / (len(values) + 1)
    if probability <= of_largest:
        return float(np.quantile(values, probability, method="weibull"))
    of_largest = max(of_largest, 2 / 3)  # for a single value, Student's quantile would be 0
    growth = stdtrit(_TAIL_DEGREES, probability) / stdtrit(_TAIL_DEGREES, of_largest)
    return float(values.max() * max(growth, 1))
