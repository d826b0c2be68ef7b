"""Interpolate a short series of points, on the scales that make it straightest.

A polynomial is laid through the points round a gap, for several powers of the input and of the
value. These are averaged, and one counts for more the less it has to bend. So a line, a power law
or a hyperbola is followed exactly, even from three points that lie decades apart.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

STENCIL = 4  # the most points that one polynomial passes through

# The prior weights of the powers of the input and of the value. The power 0 is the logarithm.
_INPUT_POWERS = {1: 1.0, 0: 1.0, 0.5: 0.3, -1: 0.3, 2: 0.2}
_VALUE_POWERS = {1: 1.0, 0: 0.7, -1: 0.2}
_SHIFTS = (0.1, 1.0)  # of the least positive level; one is added so that 0 has a logarithm
_SHARPNESS = 3.0  # a polynomial's weight falls with this power of its bend
_UNEVEN = 6.0  # how fast the prior of a scale falls as the levels lie unevenly on it
_BENT_FROM_ZERO = 0.15  # the prior of a curved scale for an input that is only 0 or one other level
_BEND_SHARE = 0.75  # of the distance from a polynomial to the chord, which stays in doubt
_CAUTION = 1.5  # as `_SHARPNESS`, for the error, and for each point beyond the second
_LEEWAY = 4.0  # no polynomial may leave the range of the values by more than this factor


class Estimate(NamedTuple):
    """Interpolated values, and the standard error of each."""

    value: np.ndarray
    error: np.ndarray


def stencils(levels: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the indices of the levels round each place, shape (places, at most `STENCIL`)."""
    size = min(len(levels), STENCIL)
    first = np.searchsorted(levels, places) - STENCIL // 2
    return first.clip(0, len(levels) - size)[:, None] + np.arange(size)


def interpolated(levels: np.ndarray, values: np.ndarray, places: np.ndarray) -> Estimate:
    """Interpolate to each of the `places` from the `values` at its `stencils`."""
    found = np.empty((2, len(places)))
    uppers = np.searchsorted(levels, places).clip(1, len(levels) - 1)
    for upper in np.unique(uppers):
        rows = uppers == upper
        stencil = stencils(levels, levels[[upper]])[0]
        gap = upper - 1 - stencil[0]
        found[:, rows] = _across_gap(levels[stencil], gap, values[rows].T, places[rows])
    return Estimate(*found)


def _across_gap(x: np.ndarray, gap: int, y: np.ndarray, places: np.ndarray) -> Estimate:
    """Interpolate each column of `y` to a place between `x[gap]` and `x[gap + 1]`."""
    is_positive = (y > 0).all(axis=0)
    size = abs(y).max(axis=0) + 1e-300
    y = y / size
    curves, bends, misses, priors = [], [], [], []
    for known, new, input_prior in _input_scales(x, places):
        basis = _lagrange_basis(known, new)
        chord_basis = _lagrange_basis(known[gap : gap + 2], new)
        inner_shares = ((known[1:-1] - known[:-2]) / (known[2:] - known[:-2]))[:, None]
        for power, value_prior in _VALUE_POWERS.items():
            is_usable = is_positive | (power == 1)
            usable = np.where(is_usable, y, 1.0)
            scaled = _power(usable, power)
            curve = _restored((basis * scaled).sum(axis=0), usable, power)
            chord = _restored((chord_basis * scaled[gap : gap + 2]).sum(axis=0), usable, power)
            inner = scaled[:-2] + inner_shares * (scaled[2:] - scaled[:-2])
            curves.append(curve)
            bends.append(abs(curve - chord))
            misses.append(abs(_restored(inner, usable, power) - y[1:-1]).sum(axis=0))
            priors.append(input_prior * value_prior * is_usable)

    roughness = np.add(bends, misses) + 1e-9
    weights = np.array(priors) / roughness**_SHARPNESS
    value = np.average(curves, axis=0, weights=weights)
    # Among so many scales one may straighten a few points by chance, so the error trusts it less.
    cautious = np.array(priors) / roughness ** (_CAUTION * (len(x) - 2))
    doubts = abs(curves - value) + _BEND_SHARE * np.array(bends)
    error = np.average(doubts, axis=0, weights=cautious)

    # A polynomial may overshoot where a steep curve levels off.
    steps = np.diff(y, axis=0)
    is_monotonic = (steps > 0).all(axis=0) | (steps < 0).all(axis=0)
    ends = np.sort(y[gap : gap + 2], axis=0)
    value = np.where(is_monotonic, value.clip(*ends), value)
    value = np.where(is_positive, value.clip(y.min(axis=0) / _LEEWAY), value)
    return Estimate(size * value, size * error)


def _input_scales(
    x: np.ndarray, places: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Yield the known and the new places on each scale, and the scale's prior weight."""
    if x[0] < 0:
        yield x, places, 1.0
        return
    for power, prior in _INPUT_POWERS.items():
        shifts = _SHIFTS if x[0] == 0 and power <= 0 else (0,)
        if len(x) == 2 and x[0] == 0 and power != 1:
            prior *= _BENT_FROM_ZERO
        for shift in shifts:
            known = _power((x + shift * x[1]) / x[-1], power)
            new = _power((places + shift * x[1]) / x[-1], power)
            # Whoever chose the levels spaced them evenly on the scale that they expected to matter.
            steps = abs(np.diff(known))
            unevenness = np.ptp(steps) / steps.sum()
            yield known, new, prior / len(shifts) * np.exp(-_UNEVEN * unevenness)


def _lagrange_basis(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the weight of each known point in a polynomial's new values, shape (known, new)."""
    basis = np.ones((len(known), len(new)))
    for own, other in itertools.permutations(range(len(known)), 2):
        basis[own] *= (new - known[other]) / (known[own] - known[other])
    return basis


def _power(values: np.ndarray, power: float) -> np.ndarray:
    return np.log(values) if power == 0 else values**power


def _restored(scaled: np.ndarray, y: np.ndarray, power: int) -> np.ndarray:
    """Undo `_power` for values that were interpolated from the columns of `y`."""
    if power == 1:
        return scaled
    least = y.min(axis=0) / _LEEWAY
    most = y.max(axis=0) * _LEEWAY
    if power == 0:
        return np.exp(scaled.clip(np.log(least), np.log(most)))
    return 1 / scaled.clip(1 / most, 1 / least)
