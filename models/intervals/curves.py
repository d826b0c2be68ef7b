"""Continue a short series of points beyond its end, by averaging over simple curves.

Each candidate curve is a straight line after some change of scale: a line, a power law, a
hyperbola, an exponential or a parabola. It is fitted by weighted least squares, and is given a
probability by how well it fits and how simple it is. The result is read from the quantiles of the
curves' continuations, so it follows a plain trend and is vague where several curves fit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

# A curve may miss a point by one of these shares of the change from the end to that point.
# With a large share it is fitted to the last few points only.
_MISFITS = np.array([0.003, 0.01, 0.03, 0.1, 0.3, 1.0])
_USUAL_MISFIT = 0.03  # a larger one is less probable
_TEMPERATURE = 1.2  # the points come from a fitted model, so they are not independent evidence
_TUNED_MISFIT = 0.1  # a curve with a third parameter can fit the points, and still be the wrong one
_MISFIT_GROWTH = 3.0  # with the logarithm of the distance beyond the end
_TAME = 4.0  # a curve that outruns the last step by more than this needs strong evidence
_WILD_PENALTY = 2.0  # the power of the excess by which its probability falls
_TURN = 3.0  # standard errors; a smaller turn of a series may be noise
_DEVIATIONS = 1.645  # the half-width of a normal distribution's central 90%
_TAIL = 0.05
_POLE_MARGIN = 0.01  # a hyperbola stops rising this share of the way short of its pole
_FULL_LOADS = (1.0, 100.0)  # where a queue saturates, if the input is its load or a percentage
_NEAREST_ZERO = 1e-30  # of the least positive point; powers take anything less for this
_UNEVEN = 3.0  # steps that differ by more than this factor are not evenly spaced
_MOST_EXPONENT = 30.0


class Band(NamedTuple):
    """A central estimate, and the ends of a 90% interval."""

    low: np.ndarray
    middle: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class _Family:
    """Curves of the form y ** `power` = a + b * shape(x), where the power 0 is the logarithm.

    Attributes:
        shapes: Each curve's shape at the known points and then the new ones, (points, curves).
        prior: The prior probability of the whole family.
    """

    shapes: np.ndarray
    prior: float
    power: int = 1


class _Fit(NamedTuple):
    """The fit of each curve to each series. All the arrays have shape (series, curves)."""

    slope: np.ndarray
    slope_deviation: np.ndarray
    misfit: np.ndarray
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
    families = _families(x, np.append(_horizon(x), new_x))
    found = [_continued_by(family, x, y, noise, new_x, series) for family in families]
    middles, doubts, log_weights = np.concatenate(found, axis=2)
    weights = softmax(log_weights, axis=1)
    band = Band(
        _mean_between(middles - doubts, weights, _TAIL, 2 * _TAIL),
        _mean_between(middles, weights, 0.4, 0.6),
        _mean_between(middles + doubts, weights, 1 - 2 * _TAIL, 1 - _TAIL),
    )
    return _with_return(band, y[series], noise[series], _widths_beyond(x, new_x))


def _continued_by(
    family: _Family,
    x: np.ndarray,
    y: np.ndarray,
    noise: np.ndarray,
    new_x: np.ndarray,
    series: np.ndarray,
) -> np.ndarray:
    """Return each curve's new values, their doubts and its log weight, shape (3, rows, curves)."""
    shapes = family.shapes - family.shapes[0]
    known, at_horizon, new = np.split(shapes, [len(x), len(x) + 1])
    curve_count = known.shape[1]
    has_one_sign = (y > 0).all(axis=1) | (y < 0).all(axis=1)
    is_usable = has_one_sign[:, None] | (family.power == 1)
    usable = np.where(is_usable, y, 1.0)
    fit = _fit(known, usable, noise, family.power)

    end = usable[series, :1]
    slope = fit.slope[series]
    middle = _moved(end, slope * new, family.power)
    moved = abs(middle - end)
    rises = abs(np.diff(y[:, :3], axis=1)) + noise[:, :1]
    widths = _widths_beyond(x, new_x)[:, None]

    # A slope that may be 0 must not be magnified by a shape that shoots up, as 1 / x does near 0.
    last_steps = ((new_x - x[0]) / (x[0] - x[1]))[:, None]
    tame_shape = _TAME * abs(known[1]) * last_steps
    from_slope = fit.slope_deviation[series] * np.minimum(abs(new), tame_shape)
    relative_slope = fit.slope_deviation[series] / (abs(slope) + fit.slope_deviation[series])
    from_slope = np.maximum(from_slope, relative_slope * moved)
    drift = rises[series].mean(axis=1, keepdims=True) * _steps_beyond(x, new_x)[:, None]
    misfit = fit.misfit[series] + (_TUNED_MISFIT if curve_count > 1 else 0)
    from_shape = misfit * (moved * (1 + _MISFIT_GROWTH * np.log1p(widths)) + drift)
    doubt = _DEVIATIONS * np.hypot(from_slope, from_shape)

    # A curve is wild if it shoots up by the horizon, outgrows a parabola beyond, or has no value
    # at 0 although that is asked for.
    to_horizon = abs(_moved(end, slope * at_horizon, family.power) - end)
    is_far = (widths > 1) | (new_x[:, None] * x[0] <= 0)
    to_new = is_far * moved / widths.clip(1) ** 2
    steps_to_horizon = max((_horizon(x) - x[0]) / (x[0] - x[1]), 1)
    tame_change = _TAME * rises[series, :1] * steps_to_horizon
    wildness = (np.maximum(to_horizon, to_new) / tame_change).clip(1)
    log_prior = np.log(family.prior / curve_count) - _WILD_PENALTY * np.log(wildness)
    log_evidence = np.where(is_usable, fit.log_evidence, -np.inf)
    return np.array([middle, doubt, log_evidence[series] + log_prior])


def _widths_beyond(x: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    return (new_x - x[0]) / (x[0] - x[-1])


def _horizon(x: np.ndarray) -> float:
    """Return the place one range's width beyond the end, but at most halfway to 0 from above."""
    place = 2 * x[0] - x[-1]
    return float(max(place, x[0] / 2) if x[0] > 0 else place)


def _evenly(x: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return `places` on a logarithmic scale if `x` is spaced so, and otherwise as they are."""
    steps = np.diff(np.sort(x))
    if x.min() < 0 or steps[-1] < _UNEVEN * steps[0]:
        return places
    least = x[x > 0].min()
    return np.arcsinh(2 * places / least)  # a logarithm that goes on through 0


def _steps_beyond(x: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    """Return the distance beyond the end in last steps, on the scale of the levels' spacing."""
    end, previous = _evenly(x, x[:2])
    return (_evenly(x, new_x) - end) / (end - previous)


def _outwards(places: np.ndarray, count: int) -> np.ndarray:
    """Rescale so that the `count` known places run from 0 at the end to −1, as a column."""
    return ((places - places[0]) / (places[0] - places[count - 1]))[:, None]


def _families(x: np.ndarray, new_x: np.ndarray) -> list[_Family]:
    """Return the candidate curves. Those with two parameters have most of the prior."""
    places = np.concatenate([x, new_x])
    outwards = _outwards(places, len(x))
    last_step = -outwards[1, 0]
    first_step = outwards[len(x) - 2, 0] + 1

    poles_ahead = np.geomspace(last_step / 10, 20, 40)
    poles_behind = -1 - np.geomspace(first_step / 10, 20, 30)
    decays = -np.geomspace(0.2, 6 / last_step, 16)
    growths = np.geomspace(0.2, 6, 10)
    exponents = outwards * np.concatenate([decays, growths])
    families = [
        _Family(outwards, 0.3),
        _Family(outwards, 0.03, power=0),
        _Family(outwards, 0.03, power=-1),
        _Family(_hyperbolas(outwards, poles_ahead), 0.03),
        _Family(1 / (outwards - poles_behind), 0.06),
        _Family(np.log(outwards - poles_behind), 0.03),
        _Family(np.exp(exponents.clip(max=_MOST_EXPONENT)), 0.04),
    ]
    if len(x) > 2:
        even = _outwards(_evenly(x, places), len(x))
        families.append(_Family((even - np.linspace(-1.5, 0, 49)) ** 2, 0.08))
        # A curve that flattens is more likely to level off than to turn round.
        families.append(_Family((even - np.linspace(0.03, 0.5, 16)) ** 2, 0.005))
    if x.min() < 0:
        return families

    for full_load in _FULL_LOADS:
        if full_load / 10 < x[0] < full_load and x[0] > x[-1]:
            pole = np.array([(full_load - x[0]) / (x[0] - x[-1])])
            families.append(_Family(_hyperbolas(outwards, pole), 0.04))
    ratios = places[:, None].clip(_NEAREST_ZERO * x[x > 0].min()) / x.max()
    rare_powers = np.setdiff1d(np.arange(-2, 3.1, 0.125), [0, 1])
    return [
        *families,
        _Family(np.log(ratios), 0.08),
        _Family(np.log(ratios), 0.15, power=0),
        _Family(1 / ratios, 0.04),
        _Family(1 / ratios, 0.03, power=-1),
        _Family(ratios ** np.array([0.5, 2]), 0.05),
        _Family(ratios**rare_powers, 0.1),
    ]


def _hyperbolas(outwards: np.ndarray, poles: np.ndarray) -> np.ndarray:
    return 1 / np.maximum(poles - outwards, _POLE_MARGIN * poles)


def _fit(shapes: np.ndarray, y: np.ndarray, noise: np.ndarray, power: int) -> _Fit:
    """Regress each series on each shape, for each of the `_MISFITS`, and average over those."""
    end = y[:, :1]
    changes = _change(end, y, power)
    derivative = abs(y / end) ** (power - 1) if power != 1 else 1.0
    travelled = abs(np.diff(y, axis=1, prepend=end)).cumsum(axis=1)
    misfits = _MISFITS[:, None, None]
    variances = noise**2 + (misfits * travelled) ** 2  # (misfits, series, points)
    weights = 1 / (variances * derivative**2)

    total = weights.sum(axis=2, keepdims=True)
    changes = changes - (weights * changes).sum(axis=2, keepdims=True) / total
    shape_squares = weights @ shapes**2
    information = shape_squares - (weights @ shapes) ** 2 / total
    information = np.maximum(information, 1e-12 * shape_squares + 1e-300)  # against rounding
    slope = (weights * changes) @ shapes / information
    explained = slope**2 * information
    unexplained = (weights * changes**2).sum(axis=2, keepdims=True) - explained

    # The two fitted parameters each cost the logarithm of how exactly they had to be tuned.
    log_variances = np.log(variances)
    normalization = (log_variances.sum(axis=2) - log_variances.min(axis=2))[..., None]
    log_likelihood = -(unexplained.clip(0) + normalization + np.log1p(explained)) / 2
    log_evidence = log_likelihood / _TEMPERATURE - np.log(misfits.clip(_USUAL_MISFIT))
    best = log_evidence.max(axis=0)
    shares = np.exp(log_evidence - best)
    sums = shares.sum(axis=0)
    shares /= sums

    slope *= explained / (1 + explained)  # a slope that is lost in the noise shrinks to 0
    return _Fit(
        slope=(shares * slope).sum(axis=0),
        slope_deviation=(shares / np.sqrt(information)).sum(axis=0),
        misfit=(shares * misfits).sum(axis=0),
        log_evidence=best + np.log(sums),
    )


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
        return end * np.exp((change / end).clip(-_MOST_EXPONENT, _MOST_EXPONENT))
    return end / (1 - change / end).clip(_POLE_MARGIN)


def _mean_between(values: np.ndarray, weights: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return each row's mean between two weighted quantiles, which is a quantile without jumps."""
    order = values.argsort(axis=1)
    cumulative = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    shares = np.diff(cumulative.clip(low, high), axis=1, prepend=low) / (high - low)
    return (shares * np.take_along_axis(values, order, axis=1)).sum(axis=1)


def _with_return(band: Band, y: np.ndarray, noise: np.ndarray, widths_beyond: np.ndarray) -> Band:
    """Widen the band of a series that has turned, since it may turn again, as a wave does."""
    steps = np.diff(y, axis=1)
    turn = np.minimum(steps.clip(0).sum(axis=1), (-steps).clip(0).sum(axis=1))
    turn = (turn - _TURN * noise.mean(axis=1)).clip(0)
    extent = np.ptp(y, axis=1) + 1e-300
    # A turn by a tenth of the extent counts in full, and so does half a range's width of distance.
    share = (10 * turn / extent).clip(max=1) * (2 * widths_beyond).clip(max=1)
    low = band.low - share * (band.low - y.min(axis=1)).clip(0)
    high = band.high + share * (y.max(axis=1) - band.high).clip(0)
    return Band(low, band.middle, high)
