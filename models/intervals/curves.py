"""Continue a short series of points beyond its end, by Bayesian model averaging.

Each candidate curve is a straight line after some change of scale: a line, a power law, a
hyperbola, an exponential or a parabola. It is fitted by weighted least squares, and is given a
probability by how well it fits and how simple it is (Hoeting and others, 1999). The result is read
from the quantiles of the curves' continuations. So it follows a plain trend, and is vague where
several curves fit.

A series always runs from the end that is continued inwards: `x[0]` is that end, and `x[-1]` is the
far side of the range.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from somebus_sim.models.intervals.families import (
    POLE_MARGIN,
    Curves,
    candidate_curves,
    on_even_scale,
)
from somebus_sim.support.compilation import compiled, inlined

# No simple curve is exactly right. Its discrepancy at a point is one of these shares of the change
# from the end to that point. With a large share, the curve follows the last few points only.
_DISCREPANCIES = np.array([0.003, 0.01, 0.03, 0.1, 0.3, 1.0])
_USUAL_DISCREPANCY = 0.03  # a larger one is less probable
_TUNED_DISCREPANCY = 0.1  # a curve with a third parameter can fit, and still be the wrong one
_DISCREPANCY_GROWTH = 3.0  # with the logarithm of the distance beyond the end
_TEMPERATURE = 1.2  # the points come from a fitted model, so they are not independent evidence
_PLAUSIBLE_SPEEDUP = 4.0  # a curve that outruns the last step by more needs strong evidence
_LEAST_LAST_RISE = 0.25  # of the one before; the last step may be flat because it spans a peak
_RUNAWAY_PENALTY = 2.0  # the power of that excess by which its probability falls
_NEGLIGIBLE_LOG = -25.0  # a relative log probability below this is not worth its exponential
NORMAL_QUANTILE = 1.645  # the half-width of a normal distribution's central 90%
# The ranges of probability over which the low end, the middle and the high end are averaged.
_QUANTILE_RANGES = np.array([[0.05, 0.1], [0.4, 0.6], [0.9, 0.95]])
_TURN_IN_ERRORS = 3.0  # a smaller turn of a series may be noise
_FULL_TURN = 0.1  # a turn by this share of a series' extent counts in full
_FULL_RETURN = 0.5  # this many widths of the range beyond the end, a wave may have come back
_MAX_EXPONENT = 30.0  # against overflow
_ROWS_AT_ONCE = 300  # the arrays for so few rows stay in the processor's cache


class Band(NamedTuple):
    """A central estimate, and the ends of a 90% interval."""

    low: np.ndarray
    middle: np.ndarray
    high: np.ndarray


class _Fit(NamedTuple):
    """The fit of each curve to each series. All the arrays have shape (series, curves)."""

    slope: np.ndarray
    slope_deviation: np.ndarray
    discrepancy: np.ndarray
    log_evidence: np.ndarray


def continued(
    x: np.ndarray, y: np.ndarray, noise: np.ndarray, new_x: np.ndarray, series: np.ndarray
) -> Band:
    """Continue several series beyond their common end.

    Args:
        x: The known places, from the end inwards, shape (points,).
        y: The values of each series there, shape (series, points).
        noise: The standard error of each value, in the same shape.
        new_x: The places beyond the end, shape (rows,).
        series: The series to continue to each of them, shape (rows,).
    """
    band = np.empty((3, len(new_x)))
    # A block holds rows of the same series, so that few series are fitted twice.
    order = series.argsort()
    for start in range(0, len(order), _ROWS_AT_ONCE):
        rows = order[start : start + _ROWS_AT_ONCE]
        used, series_of = np.unique(series[rows], return_inverse=True)
        band[:, rows] = _averaged(x, y[used], noise[used], new_x[rows], series_of)
    return _allowing_return(Band(*band), y[series], noise[series], _widths_beyond(x, new_x))


def _averaged(
    x: np.ndarray, y: np.ndarray, noise: np.ndarray, new_x: np.ndarray, series: np.ndarray
) -> np.ndarray:
    """Return the quantiles of all the curves' continuations, shape (3, rows)."""
    candidates = candidate_curves(x, np.append(_horizon(x), new_x))
    parts = [_continued_by(curves, x, y, noise, new_x, series) for curves in candidates]
    values, half_widths, log_weights = np.concatenate(parts, axis=2)
    return _mixture_quantiles(values, half_widths, log_weights)


def _continued_by(
    curves: Curves,
    x: np.ndarray,
    y: np.ndarray,
    noise: np.ndarray,
    new_x: np.ndarray,
    series: np.ndarray,
) -> np.ndarray:
    """Return each curve's new value, half-width and log weight, shape (3, rows, curves)."""
    shapes = curves.shapes - curves.shapes[0]
    known, at_horizon, new = np.split(shapes, [len(x), len(x) + 1])
    # A series that changes its sign has no logarithm, and no reciprocal that is of use.
    has_one_sign = (y.min(axis=1) > 0) | (y.max(axis=1) < 0)
    is_usable = has_one_sign[:, None] | (curves.power == 1)
    usable_y = np.where(is_usable, y, 1.0)
    fit = _fit(known, usable_y, noise, curves.power)

    end = usable_y[:, :1]
    value = _moved(end[series], fit.slope[series] * new, curves.power)
    change = abs(value - end[series])
    last_rises = abs(np.diff(y[:, :3], axis=1)) + noise[:, :1]

    # The error of the slope. A slope that may be 0 must not be magnified by a shape that shoots
    # up, as 1 / x does near 0.
    last_steps = (new_x[:, None] - x[0]) / (x[0] - x[1])
    plausible_shape = np.minimum(abs(new), _PLAUSIBLE_SPEEDUP * abs(known[1]) * last_steps)
    relative_deviation = fit.slope_deviation / (abs(fit.slope) + fit.slope_deviation)
    slope_error = np.maximum(
        fit.slope_deviation[series] * plausible_shape, relative_deviation[series] * change
    )

    # The error of the shape, which grows with the distance even where the curve is flat.
    discrepancy = fit.discrepancy + _TUNED_DISCREPANCY * curves.is_tuned
    growth = 1 + _DISCREPANCY_GROWTH * np.log1p(_widths_beyond(x, new_x))
    drift = last_rises.mean(axis=1)[series] * _steps_beyond(x, new_x)
    shape_error = discrepancy[series] * (change * growth[:, None] + drift[:, None])
    half_width = NORMAL_QUANTILE * np.sqrt(slope_error**2 + shape_error**2)

    change_to_horizon = abs(_moved(end, fit.slope * at_horizon, curves.power) - end)
    last_rise = np.maximum(last_rises[:, :1], _LEAST_LAST_RISE * last_rises[:, -1:])
    runaway = _runaway(x, new_x, change, change_to_horizon[series], last_rise[series])
    log_posterior = np.where(is_usable, fit.log_evidence, -np.inf) + np.log(curves.priors)
    log_weight = log_posterior[series] - _RUNAWAY_PENALTY * np.log(runaway)
    return np.array([value, half_width, log_weight])


def _runaway(
    x: np.ndarray,
    new_x: np.ndarray,
    change: np.ndarray,
    change_to_horizon: np.ndarray,
    last_rise: np.ndarray,
) -> np.ndarray:
    """Return how many times further each curve runs than is plausible, but at least 1.

    A curve runs away if it shoots up by the horizon, if it outgrows a parabola beyond that, or if
    it has no value at 0 although that is asked for.
    """
    widths = _widths_beyond(x, new_x)
    is_far = (widths > 1) | (new_x * x[0] <= 0)
    far_change = change * (is_far / widths.clip(1) ** 2)[:, None]
    steps_to_horizon = max((_horizon(x) - x[0]) / (x[0] - x[1]), 1)
    plausible_change = _PLAUSIBLE_SPEEDUP * last_rise * steps_to_horizon
    return (np.maximum(change_to_horizon, far_change) / plausible_change).clip(1)


def _widths_beyond(x: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    """Return the distance beyond the end, in widths of the range."""
    return (new_x - x[0]) / (x[0] - x[-1])


def _steps_beyond(x: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    """Return the distance beyond the end in last steps, on the scale of the levels' spacing."""
    end, previous = on_even_scale(x, x[:2])
    return (on_even_scale(x, new_x) - end) / (end - previous)


def _horizon(x: np.ndarray) -> float:
    """Return the place one range's width beyond the end, but at most halfway to 0 from above."""
    place = 2 * x[0] - x[-1]
    if x[0] > 0:
        place = max(place, x[0] / 2)
    return float(place)


def _fit(shapes: np.ndarray, y: np.ndarray, noise: np.ndarray, power: int) -> _Fit:
    """Regress each series on each shape, for each of the `_DISCREPANCIES`, and average them."""
    end = y[:, :1]
    discrepancies = _DISCREPANCIES[:, None]
    travelled = abs(np.diff(y, axis=1, prepend=end)).cumsum(axis=1)
    # These arrays have the shape (series, discrepancies, points).
    variances = noise[:, None] ** 2 + (discrepancies * travelled[:, None]) ** 2
    weights = 1 / variances
    if power != 1:
        derivative = abs(y / end) ** (power - 1)  # of `_change` by y
        weights /= derivative[:, None] ** 2
    changes = _change(end, y, power)[:, None]
    mean_change = (weights * changes).sum(axis=2) / weights.sum(axis=2)
    changes = changes - mean_change[:, :, None]

    # The part of the log evidence that is the same for every curve. The intercept is free, and so
    # takes the most exact point out of the normalization.
    log_variances = np.log(variances)
    normalization = log_variances.sum(axis=2) - log_variances.min(axis=2)
    log_prior = -np.log(_DISCREPANCIES.clip(_USUAL_DISCREPANCY))
    log_base = log_prior - normalization / (2 * _TEMPERATURE)
    return _Fit(*_averaged_regressions(np.ascontiguousarray(shapes), changes, weights, log_base))


@compiled(fuses=True)
def _averaged_regressions(
    shapes: np.ndarray, changes: np.ndarray, weights: np.ndarray, log_base: np.ndarray
) -> np.ndarray:
    """Return the four arrays of a `_Fit`. The weighted mean of each series' `changes` must be 0."""
    series_count, discrepancy_count, _ = weights.shape
    curve_count = shapes.shape[1]
    fit = np.empty((4, series_count, curve_count))
    sums = np.empty((3, curve_count))
    regressions = np.empty((discrepancy_count, 3, curve_count))
    for series in range(series_count):
        for k in range(discrepancy_count):
            own = regressions[k]
            _regress(shapes, changes[series, k], weights[series, k], log_base[series, k], sums, own)
        for curve in range(curve_count):
            _average_over_discrepancies(regressions[:, :, curve], fit[:, series, curve])
    return fit


@inlined
def _regress(
    shapes: np.ndarray,
    changes: np.ndarray,
    weights: np.ndarray,
    log_base: float,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fit each shape by weighted least squares, with `sums` as scratch space.

    The rows of `out` receive the slopes, their standard deviations and the log evidence.
    """
    sums[:] = 0
    shape_sums = sums[0]
    shape_squares = sums[1]
    products = sums[2]
    total_weight = 0.0
    total_squares = 0.0
    for point in range(len(weights)):
        weight = weights[point]
        change = changes[point]
        total_weight += weight
        total_squares += weight * change**2
        for curve in range(shapes.shape[1]):
            weighted_shape = weight * shapes[point, curve]
            shape_sums[curve] += weighted_shape
            shape_squares[curve] += weighted_shape * shapes[point, curve]
            products[curve] += weighted_shape * change

    for curve in range(shapes.shape[1]):
        information = shape_squares[curve] - shape_sums[curve] ** 2 / total_weight
        information = max(information, 1e-12 * shape_squares[curve] + 1e-300)  # against rounding
        slope = products[curve] / information
        explained = slope * products[curve]
        unexplained = max(total_squares - explained, 0.0)
        # The slope costs the logarithm of how exactly it had to be tuned (its Occam factor).
        deviance = unexplained + np.log(1 + explained)
        out[0, curve] = slope * explained / (1 + explained)  # one lost in the noise shrinks to 0
        out[1, curve] = 1 / np.sqrt(information)
        out[2, curve] = log_base - deviance / (2 * _TEMPERATURE)


@inlined
def _average_over_discrepancies(regressions: np.ndarray, out: np.ndarray) -> None:
    """Write the four numbers of a `_Fit`, from one curve's regression for each discrepancy."""
    best = -np.inf
    for k in range(len(regressions)):
        best = max(best, regressions[k, 2])
    total = 0.0
    slope = 0.0
    deviation = 0.0
    discrepancy = 0.0
    for k in range(len(regressions)):
        log_probability = regressions[k, 2] - best
        if log_probability > _NEGLIGIBLE_LOG:
            probability = np.exp(log_probability)
            total += probability
            slope += probability * regressions[k, 0]
            deviation += probability * regressions[k, 1]
            discrepancy += probability * _DISCREPANCIES[k]
    out[0] = slope / total
    out[1] = deviation / total
    out[2] = discrepancy / total
    out[3] = best + np.log(total)


def _change(end: np.ndarray, y: np.ndarray, power: int) -> np.ndarray:
    """Return the change from `end` to `y` on the scale of a power. Near `end` it is y − end."""
    if power == 1:
        return y - end
    if power == 0:
        return end * np.log(y / end)
    return end * (1 - end / y)


def _moved(end: np.ndarray, change: np.ndarray, power: int) -> np.ndarray:
    """Undo `_change`."""
    if power == 1:
        return end + change
    if power == 0:
        return end * np.exp((change / end).clip(-_MAX_EXPONENT, _MAX_EXPONENT))
    return end / (1 - change / end).clip(POLE_MARGIN)


def _mixture_quantiles(
    values: np.ndarray, half_widths: np.ndarray, log_weights: np.ndarray
) -> np.ndarray:
    """Return the low end, middle and high end, shape (3, rows), from arrays of (rows, curves)."""
    weights = softmax(log_weights, axis=1)
    candidates = (values - half_widths, values, values + half_widths)
    quantiles = []
    for own, (low, high) in zip(candidates, _QUANTILE_RANGES, strict=True):
        quantiles.append(_mean_between(own, own.argsort(axis=1), weights, low, high))
    # So far away that the curves overflow, there is no answer.
    has_overflowed = np.isnan(weights).any(axis=1)
    return np.where(has_overflowed, np.nan, quantiles)


@compiled()
def _mean_between(
    values: np.ndarray, order: np.ndarray, weights: np.ndarray, low: float, high: float
) -> np.ndarray:
    """Return each row's mean between two weighted quantiles, which is a quantile without jumps.

    `order` sorts each row of `values`, and each row of `weights` has the sum 1.
    """
    sums = np.zeros(len(values))
    for row in range(len(values)):
        below = 0.0
        for curve in order[row]:
            above = below + weights[row, curve]
            overlap = min(above, high) - max(below, low)
            if overlap > 0:
                sums[row] += overlap * values[row, curve]
            below = above
    return sums / (high - low)


def _allowing_return(
    band: Band, y: np.ndarray, noise: np.ndarray, widths_beyond: np.ndarray
) -> Band:
    """Widen the band of a series that has turned, since it may turn again, as a wave does."""
    steps = np.diff(y, axis=1)
    rise = steps.clip(min=0).sum(axis=1)
    fall = -steps.clip(max=0).sum(axis=1)
    turn = (np.minimum(rise, fall) - _TURN_IN_ERRORS * noise.mean(axis=1)).clip(0)
    extent = np.ptp(y, axis=1) + 1e-300
    share = (turn / extent / _FULL_TURN).clip(max=1) * (widths_beyond / _FULL_RETURN).clip(max=1)
    low = band.low - share * (band.low - y.min(axis=1)).clip(0)
    high = band.high + share * (y.max(axis=1) - band.high).clip(0)
    return Band(low, band.middle, high)
