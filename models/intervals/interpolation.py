"""Interpolate a short series of points, on the scales that make it straightest.

A Lagrange polynomial is laid through the points round a gap, for several powers of the input and of
the value (Tukey's ladder of powers). These candidates are averaged, and one counts for more the
less it has to bend. So a line, a power law or a hyperbola is followed exactly, even from three
points that lie decades apart.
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
_UNEVEN_PENALTY = 6.0  # how fast the prior of a scale falls as the levels lie unevenly on it
_CURVED_FROM_ZERO = 0.15  # the prior of a curved scale for an input that is 0 or one other level
_ROUGHNESS_POWER = 3.0  # a candidate's weight falls with this power of its roughness
_ERROR_ROUGHNESS_POWER = 1.5  # the same for the error, for each point beyond the second
_UNCERTAIN_BEND = 0.75  # the share of a candidate's distance from the chord that may be wrong
_MAX_OVERSHOOT = 4.0  # no candidate may leave the range of the values by more than this factor
_PLACES_AT_ONCE = 2000  # the arrays for so few places stay in the processor's cache


class Estimate(NamedTuple):
    """Interpolated values, and the standard error of each."""

    value: np.ndarray
    error: np.ndarray


class _InputScale(NamedTuple):
    """The levels and the new places on one scale of the input, and that scale's prior weight."""

    known: np.ndarray
    new: np.ndarray
    prior: float


class _Candidates(NamedTuple):
    """The polynomials for some places. Each array has shape (candidates, places).

    Attributes:
        values: The interpolated values.
        bends: Their distances from the chord across the gap.
        roughness: The bend, plus how far each inner point lies from the chord of its neighbours.
        priors: The prior weights.
    """

    values: np.ndarray
    bends: np.ndarray
    roughness: np.ndarray
    priors: np.ndarray


def stencils(levels: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the indices of the levels round each place, shape (places, at most `STENCIL`)."""
    size = min(len(levels), STENCIL)
    first = np.searchsorted(levels, places) - STENCIL // 2
    return first.clip(0, len(levels) - size)[:, None] + np.arange(size)


def interpolated(levels: np.ndarray, values: np.ndarray, places: np.ndarray) -> Estimate:
    """Interpolate to each of the `places` from the `values` at its `stencils`."""
    estimates = np.empty((2, len(places)))
    level_above = np.searchsorted(levels, places).clip(1, len(levels) - 1)
    for above in np.unique(level_above):
        stencil = stencils(levels, levels[[above]])[0]
        gap = above - 1 - stencil[0]
        in_gap = np.flatnonzero(level_above == above)
        for rows in np.array_split(in_gap, 1 + len(in_gap) // _PLACES_AT_ONCE):
            y = np.ascontiguousarray(values[rows].T)
            estimates[:, rows] = _across_gap(levels[stencil], gap, y, places[rows])
    return Estimate(*estimates)


def _across_gap(x: np.ndarray, gap: int, y: np.ndarray, places: np.ndarray) -> Estimate:
    """Interpolate each column of `y` to a place between `x[gap]` and `x[gap + 1]`."""
    size = abs(y).max(axis=0) + 1e-300
    y = y / size
    candidates = _candidates(x, gap, y, places)
    roughness = candidates.roughness + 1e-9  # an exact law has none
    weights = candidates.priors / roughness**_ROUGHNESS_POWER
    value = np.average(candidates.values, axis=0, weights=weights)

    # Among so many scales one may straighten a few points by chance, so the error trusts it less.
    power = _ERROR_ROUGHNESS_POWER * (len(x) - 2)
    if power != _ROUGHNESS_POWER:  # a full stencil needs no second weighing
        weights = candidates.priors / roughness**power
    errors = abs(candidates.values - value) + _UNCERTAIN_BEND * candidates.bends
    error = np.average(errors, axis=0, weights=weights)
    return Estimate(size * _without_overshoot(value, gap, y), size * error)


def _candidates(x: np.ndarray, gap: int, y: np.ndarray, places: np.ndarray) -> _Candidates:
    """Return a polynomial for each pair of a scale of the input and a scale of the value."""
    scales = list(_input_scales(x, places))
    ends = slice(gap, gap + 2)
    # The first axis of these arrays is the scale of the input.
    known = np.array([scale.known for scale in scales])
    new = np.array([scale.new for scale in scales])
    input_priors = np.array([[scale.prior] for scale in scales])
    basis = _lagrange_basis(known, new)
    chord_basis = _lagrange_basis(known[:, ends], new)
    # How far each inner level lies along the way from its left neighbour to its right one.
    inner_shares = (known[:, 1:-1] - known[:, :-2]) / (known[:, 2:] - known[:, :-2])

    parts = []
    is_positive = (y > 0).all(axis=0)
    for power, value_prior in _VALUE_POWERS.items():
        is_usable = is_positive | (power == 1)
        usable = np.where(is_usable, y, 1.0)
        scaled = _power(usable, power)
        values = _restored(np.einsum("skp,kp->sp", basis, scaled), usable, power)
        chords = _restored(np.einsum("skp,kp->sp", chord_basis, scaled[ends]), usable, power)
        inner_chords = scaled[:-2] + inner_shares[:, :, None] * (scaled[2:] - scaled[:-2])
        inner_bends = abs(_restored(inner_chords, usable, power) - y[1:-1]).sum(axis=1)
        bends = abs(values - chords)
        priors = input_priors * value_prior * is_usable
        parts.append([values, bends, bends + inner_bends, priors])
    return _Candidates(*np.concatenate(parts, axis=1))


def _without_overshoot(value: np.ndarray, gap: int, y: np.ndarray) -> np.ndarray:
    """Keep a monotonic series so, and a positive one too. A polynomial need do neither."""
    steps = np.diff(y, axis=0)
    is_monotonic = (steps > 0).all(axis=0) | (steps < 0).all(axis=0)
    lower = np.minimum(y[gap], y[gap + 1])
    upper = np.maximum(y[gap], y[gap + 1])
    value = np.where(is_monotonic, value.clip(lower, upper), value)
    least = y.min(axis=0)
    return np.where(least > 0, value.clip(least / _MAX_OVERSHOOT), value)


def _input_scales(x: np.ndarray, places: np.ndarray) -> Iterator[_InputScale]:
    """Yield the scales that the levels `x` allow."""
    if x[0] < 0:
        yield _InputScale(x, places, 1.0)
        return
    for power, prior in _INPUT_POWERS.items():
        shifts = _SHIFTS if x[0] == 0 and power <= 0 else (0,)
        if len(x) == 2 and x[0] == 0 and power != 1:
            prior *= _CURVED_FROM_ZERO
        for shift in shifts:
            known = _power((x + shift * x[1]) / x[-1], power)
            new = _power((places + shift * x[1]) / x[-1], power)
            # Whoever chose the levels spaced them evenly on the scale that they expected to matter.
            steps = abs(np.diff(known))
            unevenness = np.ptp(steps) / steps.sum()
            weight = prior / len(shifts) * np.exp(-_UNEVEN_PENALTY * unevenness)
            yield _InputScale(known, new, weight)


def _lagrange_basis(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the weight of each known point in a polynomial's new values, (scales, known, new)."""
    scale_count, point_count = known.shape
    basis = np.ones((scale_count, point_count, new.shape[1]))
    for own, other in itertools.permutations(range(point_count), 2):
        basis[:, own] *= (new - known[:, [other]]) / (known[:, [own]] - known[:, [other]])
    return basis


def _power(values: np.ndarray, power: float) -> np.ndarray:
    return np.log(values) if power == 0 else values**power


def _restored(scaled: np.ndarray, y: np.ndarray, power: int) -> np.ndarray:
    """Undo `_power` for values that were interpolated from the columns of `y`."""
    if power == 1:
        return scaled
    least = y.min(axis=0) / _MAX_OVERSHOOT
    most = y.max(axis=0) * _MAX_OVERSHOOT
    if power == 0:
        return np.exp(scaled.clip(np.log(least), np.log(most)))
    return 1 / scaled.clip(1 / most, 1 / least)
