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

# A curve may miss a point by one of these shares of the change from the last point to that one.
# With a large share it is fitted to the last few points only.
_MISFITS = np.array([0.003, 0.01, 0.03, 0.1, 0.3, 1.0])
_MISFIT_PRIOR = 1.0
_TEMPERATURE = 1.2  # the points come from a fitted model, so they are not independent evidence
_MISFIT_GROWTH = 2.0
_POLE_PRIOR = 0.03
_DEVIATIONS = 1.645  # the half-width of a normal distribution's central 90%
_TAIL, _MIDDLE = 0.05, (0.4, 0.6)
_POLE_MARGIN = 0.01  # a hyperbola stops rising this share of the way short of its pole
_FULL_LOADS = (1.0, 100.0)  # where a queue saturates, if the input is its load or a percentage
_NEAREST_ZERO = 1e-6  # of the least positive point; powers take anything less for this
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
    has_one_sign = (y > 0).all(axis=1) | (y < 0).all(axis=1)
    widths_beyond = (new_x - x[0]) / (x[0] - x[-1])
    lows, middles, highs, log_weights = [], [], [], []
    for family in _families(x, new_x):
        known, new = np.split(family.shapes - family.shapes[0], [len(x)])
        usable = y if family.power == 1 else np.where(has_one_sign[:, None], y, 1.0)
        fit = _fit(known, usable, noise, family.power)
        log_weight = fit.log_evidence + np.log(family.prior / known.shape[1])
        if family.power != 1:
            log_weight[~has_one_sign] = -np.inf
        log_weights.append(log_weight)

        end = usable[series, :1]
        change = fit.slope[series] * new
        misfit = fit.misfit[series] * (1 + _MISFIT_GROWTH * widths_beyond[:, None])
        doubt = _DEVIATIONS * np.hypot(fit.slope_deviation[series] * new, misfit * change)
        middle = _moved(end, change, family.power)
        doubt *= np.divide(middle - end, change, out=np.ones_like(change), where=change != 0)
        lows.append(middle - doubt)
        middles.append(middle)
        highs.append(middle + doubt)
    weights = softmax(np.hstack(log_weights), axis=1)[series]
    return Band(
        _mean_between(np.hstack(lows), weights, _TAIL, 2 * _TAIL),
        _mean_between(np.hstack(middles), weights, *_MIDDLE),
        _mean_between(np.hstack(highs), weights, 1 - 2 * _TAIL, 1 - _TAIL),
    )


def _families(x: np.ndarray, new_x: np.ndarray) -> list[_Family]:
    """Return the candidate curves. Those with two parameters have most of the prior."""
    places = np.concatenate([x, new_x])[:, None]
    width = x[0] - x[-1]
    outwards = (places - x[0]) / width  # −1 at the far end, 0 at this end, and positive beyond it
    last_step = (x[0] - x[1]) / width
    first_step = (x[-2] - x[-1]) / width

    poles_ahead = np.geomspace(last_step / 10, 20, 40)
    poles_behind = -1 - np.geomspace(first_step / 10, 20, 30)
    decays = -np.geomspace(0.2, 3 / last_step, 16)
    growths = np.geomspace(0.2, 6, 10)
    exponents = outwards * np.concatenate([decays, growths])
    vertices = np.linspace(-1.5, 0.5, 61)
    families = [
        _Family(outwards, 0.3),
        _Family(outwards, 0.03, power=0),
        _Family(outwards, 0.03, power=-1),
        _Family(_hyperbolas(outwards, poles_ahead), _POLE_PRIOR),
        _Family(1 / (outwards - poles_behind), 0.06),
        _Family(np.exp(exponents.clip(max=_MOST_EXPONENT)), 0.04),
    ]
    if len(x) > 2:
        families.append(_Family((outwards - vertices) ** 2, 0.06))
    if x.min() < 0:
        return families

    for full_load in _FULL_LOADS:
        if full_load / 10 < x[0] < full_load and width > 0:
            pole = np.array([(full_load - x[0]) / width])
            families.append(_Family(_hyperbolas(outwards, pole), 0.04))
    ratios = places.clip(_NEAREST_ZERO * x[x > 0].min()) / x.max()
    powers = np.setdiff1d(np.arange(-2, 3.1, 0.125), [0, 1])
    return [
        *families,
        _Family(np.log(ratios), 0.08),
        _Family(np.log(ratios), 0.15, power=0),
        _Family(1 / ratios, 0.04),
        _Family(1 / ratios, 0.03, power=-1),
        _Family(ratios**powers, 0.1),
    ]


def _hyperbolas(outwards: np.ndarray, poles: np.ndarray) -> np.ndarray:
    return 1 / np.maximum(poles - outwards, _POLE_MARGIN * poles)


def _fit(shapes: np.ndarray, y: np.ndarray, noise: np.ndarray, power: int) -> _Fit:
    """Regress each series on each shape, for each of the `_MISFITS`, and average over those."""
    end = y[:, :1]
    changes = _change(end, y, power)
    derivative = abs(y) ** (power - 1) * abs(end) ** (1 - power)
    travelled = abs(np.diff(y, axis=1, prepend=end)).cumsum(axis=1)
    variances = noise**2 + (_MISFITS[:, None, None] * travelled) ** 2
    weights = 1 / (variances * derivative**2)  # (misfits, series, points)

    total = weights.sum(axis=2, keepdims=True)
    changes = changes - (weights * changes).sum(axis=2, keepdims=True) / total
    shape_squares = weights @ shapes**2
    information = shape_squares - (weights @ shapes) ** 2 / total
    information = np.maximum(information, 1e-12 * shape_squares + 1e-300)  # against rounding
    slope = (weights * changes) @ shapes / information
    explained = slope**2 * information
    unexplained = (weights * changes**2).sum(axis=2, keepdims=True) - explained

    # The two fitted parameters each cost the logarithm of how exactly they had to be tuned.
    normalization = np.log(variances).sum(axis=2, keepdims=True) + np.log(1 / variances).max(
        axis=2, keepdims=True
    )
    log_evidence = -(unexplained.clip(0) + normalization + np.log1p(explained)) / 2
    log_evidence = log_evidence / _TEMPERATURE - _MISFIT_PRIOR * np.log(
        _MISFITS[:, None, None]
    ).clip(np.log(0.03))
    best = log_evidence.max(axis=0)
    shares = np.exp(log_evidence - best)
    sums = shares.sum(axis=0)
    shares /= sums

    slope *= explained / (1 + explained)  # a slope that is lost in the noise shrinks to 0
    return _Fit(
        (shares * slope).sum(axis=0),
        (shares / np.sqrt(information)).sum(axis=0),
        np.tensordot(_MISFITS, shares, 1),
        best + np.log(sums),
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
