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

from somebus_sim.models.gp import covariances
from somebus_sim.models.gp.covariances import negative_exp
from somebus_sim.models.intervals.families import (
    POLE_MARGIN,
    Curves,
    candidate_curves,
    on_even_scale,
)
from somebus_sim.models.intervals.quantiles import mean_between_quantiles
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
_NEGLIGIBLE_LOG = 40.0  # a probability this far below the best in its logarithm is as good as 0
NORMAL_QUANTILE = 1.645  # the half-width of a normal distribution's central 90%
# The ranges of probability over which the low end, the middle and the high end are averaged.
_QUANTILE_RANGES = np.array([[0.05, 0.1], [0.4, 0.6], [0.9, 0.95]])
_TURN_IN_ERRORS = 3.0  # a smaller turn of a series may be noise
_FULL_TURN = 0.1  # a turn by this share of a series' extent counts in full
_FULL_RETURN = 0.5  # this many widths of the range beyond the end, a wave may have come back
_MAX_EXPONENT = 30.0  # against overflow
_ROWS_AT_ONCE = 500  # the arrays for so few rows stay in the processor's cache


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
    log_posterior: np.ndarray


class _Reach(NamedTuple):
    """What follows from how far each row lies beyond the end. All the arrays have shape (rows,).

    Attributes:
        last_steps: The distance, in multiples of the series' last step.
        growth: The factor by which a curve's discrepancy has grown.
        drift: The change if the series went on as in its last steps.
        far_share: The share of a change that a parabola makes by the horizon; 0 for a near row.
        plausible_change: The largest change up to the horizon that needs no strong evidence.
    """

    last_steps: np.ndarray
    growth: np.ndarray
    drift: np.ndarray
    far_share: np.ndarray
    plausible_change: np.ndarray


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
    places, place_of = np.unique(new_x, return_inverse=True)
    # Each pair of a series and a place is worked out once. The pairs are in the order of their
    # series, so that few series are fitted in two blocks.
    pairs, pair_of = np.unique(series * len(places) + place_of, return_inverse=True)
    pair_series, pair_place = np.divmod(pairs, len(places))
    quantiles = np.empty((3, len(pairs)))
    for start in range(0, len(pairs), _ROWS_AT_ONCE):
        block = slice(start, start + _ROWS_AT_ONCE)
        used, series_of = np.unique(pair_series[block], return_inverse=True)
        quantiles[:, block] = _averaged(
            x, y[used], noise[used], places[pair_place[block]], series_of
        )
    band = Band(*quantiles[:, pair_of])
    return _allowing_return(band, y[series], noise[series], _widths_beyond(x, new_x))


def _averaged(
    x: np.ndarray, y: np.ndarray, noise: np.ndarray, new_x: np.ndarray, series: np.ndarray
) -> np.ndarray:
    """Return the quantiles of all the curves' continuations, shape (3, rows)."""
    places, place_of = np.unique(new_x, return_inverse=True)
    reach = _reach(x, y[series], noise[series], new_x)
    parts = []
    log_posteriors = []
    for curves in candidate_curves(x, np.append(_horizon(x), places)):
        shapes = curves.shapes - curves.shapes[0]
        known, at_horizon, at_places = np.split(shapes, [len(x), len(x) + 1])
        # A series that changes its sign has no logarithm, and no reciprocal that is of use.
        has_one_sign = (y.min(axis=1) > 0) | (y.max(axis=1) < 0)
        is_usable = has_one_sign[:, None] | (curves.power == 1)
        usable_y = np.where(is_usable, y, 1.0)
        fit = _fit(known, usable_y, noise, curves)
        log_posteriors.append(np.where(is_usable, fit.log_posterior, -np.inf))

        end = usable_y[:, :1]
        new = at_places[place_of]
        changes = _unscaled(end[series], fit.slope[series] * new, curves.power)
        to_horizon = _unscaled(end, fit.slope * at_horizon, curves.power)
        parts.append(_continuations(fit, reach, series, known[1], new, changes, to_horizon))

    lows, middles, highs, plausibility = np.concatenate(parts, axis=2)
    weights = softmax(np.hstack(log_posteriors), axis=1)[series] * plausibility
    return y[series, 0] + _mixture_quantiles((lows, middles, highs), weights)


def _reach(x: np.ndarray, y: np.ndarray, noise: np.ndarray, new_x: np.ndarray) -> _Reach:
    """Return the `_Reach` of each of the `new_x`, whose series is the same row of `y`."""
    widths = _widths_beyond(x, new_x)
    is_far = (widths > 1) | (new_x * x[0] <= 0)
    last_rises = abs(np.diff(y[:, :3], axis=1)) + noise[:, :1]
    last_rise = np.maximum(last_rises[:, 0], _LEAST_LAST_RISE * last_rises[:, -1])
    steps_to_horizon = max((_horizon(x) - x[0]) / (x[0] - x[1]), 1)
    return _Reach(
        last_steps=(new_x - x[0]) / (x[0] - x[1]),
        growth=1 + _DISCREPANCY_GROWTH * np.log1p(widths),
        drift=last_rises.mean(axis=1) * _steps_beyond(x, new_x),
        far_share=is_far / widths.clip(1) ** 2,
        plausible_change=_PLAUSIBLE_SPEEDUP * last_rise * steps_to_horizon,
    )


@compiled(fuses=True)
def _continuations(
    fit: _Fit,
    reach: _Reach,
    series: np.ndarray,
    inward_shapes: np.ndarray,
    new_shapes: np.ndarray,
    changes: np.ndarray,
    changes_to_horizon: np.ndarray,
) -> np.ndarray:
    """Return each curve's low, middle and high change, and its plausibility, (4, rows, curves).

    Args:
        fit: The fit of each curve to each series.
        reach: How far beyond the end each row lies.
        series: The series of each row.
        inward_shapes: The shapes one step before the end, (curves,).
        new_shapes: The shapes at the new places, (rows, curves).
        changes: The changes of the value from the end to there, (rows, curves).
        changes_to_horizon: Those from the end to the horizon, (series, curves).
    """
    row_count, curve_count = changes.shape
    out = np.empty((4, row_count, curve_count))
    for row in range(row_count):
        own = series[row]
        plausible_steps = _PLAUSIBLE_SPEEDUP * reach.last_steps[row]
        for curve in range(curve_count):
            change = changes[row, curve]
            # The error of the slope. A slope that may be 0 must not be magnified by a shape that
            # shoots up, as 1 / x does near 0.
            deviation = fit.slope_deviation[own, curve]
            shape = min(abs(new_shapes[row, curve]), plausible_steps * abs(inward_shapes[curve]))
            relative_deviation = deviation / (abs(fit.slope[own, curve]) + deviation)
            slope_error = max(deviation * shape, relative_deviation * abs(change))
            # The error of the shape, which grows with the distance even where the curve is flat.
            course = abs(change) * reach.growth[row] + reach.drift[row]
            shape_error = fit.discrepancy[own, curve] * course
            half_width = NORMAL_QUANTILE * np.sqrt(slope_error**2 + shape_error**2)
            out[0, row, curve] = change - half_width
            out[1, row, curve] = change
            out[2, row, curve] = change + half_width

        # A curve runs away if it shoots up by the horizon, if it outgrows a parabola beyond that,
        # or if it has no value at 0 although that is asked for. Its probability then falls with
        # the square of the excess.
        for curve in range(curve_count):
            far_change = abs(changes[row, curve]) * reach.far_share[row]
            run = max(far_change, abs(changes_to_horizon[own, curve]))
            out[3, row, curve] = min(reach.plausible_change[row] / run, 1.0) ** 2
    return out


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


def _fit(shapes: np.ndarray, y: np.ndarray, noise: np.ndarray, curves: Curves) -> _Fit:
    """Regress each series on each shape, for each of the `_DISCREPANCIES`, and average them."""
    power = curves.power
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
    slope, slope_deviation, discrepancy, log_evidence = _averaged_regressions(
        np.ascontiguousarray(shapes), changes, weights, log_base
    )
    discrepancy += _TUNED_DISCREPANCY * curves.is_tuned
    return _Fit(slope, slope_deviation, discrepancy, log_evidence + np.log(curves.priors))


@compiled(covariances, fuses=True)
def _averaged_regressions(
    shapes: np.ndarray, changes: np.ndarray, weights: np.ndarray, log_base: np.ndarray
) -> np.ndarray:
    """Return the slopes, their deviations, the discrepancies and the log evidence.

    The result has shape (4, series, curves). The weighted mean of a series' `changes` must be 0.
    """
    series_count, discrepancy_count, _ = weights.shape
    curve_count = shapes.shape[1]
    fit = np.empty((4, series_count, curve_count))
    sums = np.empty((3, curve_count))
    regressions = np.empty((discrepancy_count, 3, curve_count))
    averages = np.empty((4, curve_count))
    for series in range(series_count):
        for k in range(discrepancy_count):
            own = regressions[k]
            _regress(shapes, changes[series, k], weights[series, k], log_base[series, k], sums, own)
        _average_over_discrepancies(regressions, sums, averages)
        for quantity in range(4):
            for curve in range(curve_count):
                fit[quantity, series, curve] = averages[quantity, curve]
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
        slope_variance = 1 / information
        slope = products[curve] * slope_variance
        explained = slope * products[curve]
        out[0, curve] = slope * explained / (1 + explained)  # one lost in the noise shrinks to 0
        out[1, curve] = np.sqrt(slope_variance)
        out[2, curve] = explained

    # This is a loop of its own, because a logarithm would keep the one above from being vectorized.
    for curve in range(shapes.shape[1]):
        explained = out[2, curve]
        unexplained = max(total_squares - explained, 0.0)
        # The slope costs the logarithm of how exactly it had to be tuned (its Occam factor).
        deviance = unexplained + np.log(1 + explained)
        out[2, curve] = log_base - deviance * (0.5 / _TEMPERATURE)


@inlined
def _average_over_discrepancies(regressions: np.ndarray, sums: np.ndarray, out: np.ndarray) -> None:
    """Average each curve's regressions by their evidence, with `sums` as scratch space.

    The rows of `out` receive the slopes, their deviations, the discrepancies and the log evidence.
    """
    discrepancy_count, _, curve_count = regressions.shape
    best = sums[0]
    total = sums[1]
    best[:] = -np.inf
    for k in range(discrepancy_count):
        for curve in range(curve_count):
            best[curve] = max(best[curve], regressions[k, 2, curve])

    total[:] = 0
    out[:] = 0
    for k in range(discrepancy_count):
        discrepancy = _DISCREPANCIES[k]
        for curve in range(curve_count):
            shortfall = best[curve] - regressions[k, 2, curve]
            probability = negative_exp(min(shortfall, _NEGLIGIBLE_LOG))
            total[curve] += probability
            out[0, curve] += probability * regressions[k, 0, curve]
            out[1, curve] += probability * regressions[k, 1, curve]
            out[2, curve] += probability * discrepancy

    for curve in range(curve_count):
        for quantity in range(3):
            out[quantity, curve] /= total[curve]
        out[3, curve] = best[curve] + np.log(total[curve])


def _change(end: np.ndarray, y: np.ndarray, power: int) -> np.ndarray:
    """Return the change from `end` to `y` on the scale of a power. Near `end` it is y − end."""
    if power == 1:
        return y - end
    if power == 0:
        return end * np.log(y / end)
    return end * (1 - end / y)


def _unscaled(end: np.ndarray, change: np.ndarray, power: int) -> np.ndarray:
    """Return y − end for a change on the scale of a power. This undoes `_change`."""
    if power == 1:
        return change
    if power == 0:
        return end * np.expm1((change / end).clip(-_MAX_EXPONENT, _MAX_EXPONENT))
    return end / (1 - change / end).clip(POLE_MARGIN) - end


def _mixture_quantiles(ends: tuple[np.ndarray, ...], weights: np.ndarray) -> np.ndarray:
    """Return the low end, middle and high end, shape (3, rows), from those of (rows, curves)."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    quantiles = []
    for values, (low, high) in zip(ends, _QUANTILE_RANGES, strict=True):
        quantiles.append(mean_between_quantiles(values, weights, low, high))
    # So far away that the curves overflow, there is no answer.
    has_overflowed = ~np.isfinite(ends[1]).all(axis=1)
    return np.where(has_overflowed, np.nan, quantiles)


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
