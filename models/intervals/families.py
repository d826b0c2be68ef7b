"""The families of curves that may continue a series, and the prior probability of each.

The priors favour what performance models are usually made of: lines, power laws and logarithms.
They were set on the development functions of `benchmarks/smooth_functions.py`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

POLE_MARGIN = 0.01  # a hyperbola stops rising this share of the way short of its pole
_FULL_LOADS = (1.0, 100.0)  # where a queue saturates, if the input is its load or a percentage
_NEAREST_ZERO = 1e-30  # of the least positive point; powers take anything less for this
_UNEVEN_STEPS = 3.0  # steps that differ by more than this factor are not evenly spaced
_MAX_EXPONENT = 30.0  # against overflow
_COMMON_EXPONENTS = np.array([0.5, 2])
_OTHER_EXPONENTS = np.setdiff1d(np.arange(-2, 3.1, 0.125), [0, 1])

# The scales of the value, as powers. The logarithm is the limit of the powers at 0.
_PLAIN = 1
_LOGARITHM = 0
_RECIPROCAL = -1


@dataclass(frozen=True)
class Curves:
    """Curves of the form y ** `power` = a + b · shape(x), where the power 0 is the logarithm.

    Attributes:
        shapes: Each curve's shape at the known points and then the new ones, (points, curves).
        priors: The prior probability of each curve.
        is_tuned: Whether each curve has a third parameter, such as the place of its pole.
    """

    power: int
    shapes: np.ndarray
    priors: np.ndarray
    is_tuned: np.ndarray


class _Family(NamedTuple):
    """Curves that share a `prior` equally: one for each value of their third parameter, if any."""

    shapes: np.ndarray
    prior: float
    power: int = _PLAIN


def candidate_curves(x: np.ndarray, new_x: np.ndarray) -> list[Curves]:
    """Return the curves for a series at the places `x`, which run from its end inwards."""
    places = np.concatenate([x, new_x])
    families = _families_of_any_input(x, places)
    if x.min() >= 0:
        families += _families_of_positive_input(x, places)

    candidates = []
    for power in (_PLAIN, _LOGARITHM, _RECIPROCAL):
        own = [family for family in families if family.power == power]
        sizes = np.array([family.shapes.shape[1] for family in own])
        priors = np.array([family.prior for family in own]) / sizes
        shapes = np.hstack([family.shapes for family in own])
        candidates.append(Curves(power, shapes, priors.repeat(sizes), (sizes > 1).repeat(sizes)))
    return candidates


def on_even_scale(x: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return `places` on a logarithmic scale if `x` is spaced so, and otherwise as they are."""
    steps = np.diff(np.sort(x))
    if x.min() < 0 or steps[-1] < _UNEVEN_STEPS * steps[0]:
        return places
    least = x[x > 0].min()
    return np.arcsinh(2 * places / least)  # a logarithm that goes on through 0


def _families_of_any_input(x: np.ndarray, places: np.ndarray) -> list[_Family]:
    outwards = _outwards(places, len(x))
    last_step = -outwards[1, 0]
    first_step = outwards[len(x) - 2, 0] + 1

    # Poles and rates are tried from the scale of one step to that of many ranges.
    poles_ahead = np.geomspace(last_step / 10, 20, 40)
    poles_behind = -1 - np.geomspace(first_step / 10, 20, 30)
    decays = -np.geomspace(0.2, 6 / last_step, 16)
    growths = np.geomspace(0.2, 6, 10)
    exponents = outwards * np.concatenate([decays, growths])
    families = [
        _Family(outwards, prior=0.3),  # a line
        _Family(outwards, prior=0.03, power=_LOGARITHM),  # an exponential
        _Family(outwards, prior=0.03, power=_RECIPROCAL),  # the reciprocal of a line
        _Family(_hyperbolas(outwards, poles_ahead), prior=0.03),  # a queue that saturates
        _Family(1 / (outwards - poles_behind), prior=0.06),  # diminishing returns
        _Family(np.log(outwards - poles_behind), prior=0.03),  # a shifted logarithm
        _Family(np.exp(exponents.clip(max=_MAX_EXPONENT)), prior=0.04),  # with an offset
    ]
    if len(x) > 2:
        # Parabolas. One whose vertex lies ahead is rare: a curve that flattens usually levels off.
        even = _outwards(on_even_scale(x, places), len(x))
        vertices_behind = np.linspace(-1.5, 0, 49)
        vertices_ahead = np.linspace(0.03, 0.5, 16)
        families.append(_Family((even - vertices_behind) ** 2, prior=0.08))
        families.append(_Family((even - vertices_ahead) ** 2, prior=0.005))
    return families


def _families_of_positive_input(x: np.ndarray, places: np.ndarray) -> list[_Family]:
    least = x[x > 0].min()
    ratios = places[:, None].clip(_NEAREST_ZERO * least) / x.max()
    # A curve with a pole at 0 could not fit a series that starts there, so its pole is moved back.
    shifted = ratios + least / x.max() if x[-1] == 0 else ratios
    logarithms = np.where(_OTHER_EXPONENTS < 0, np.log(shifted), np.log(ratios))
    other_powers = np.exp(logarithms * _OTHER_EXPONENTS)  # faster than raising to each power
    families = [
        _Family(np.log(shifted), prior=0.08),
        _Family(np.log(shifted), prior=0.15, power=_LOGARITHM),  # a power law
        _Family(1 / shifted, prior=0.04),  # Amdahl's time
        _Family(1 / shifted, prior=0.03, power=_RECIPROCAL),  # Amdahl's speedup
        _Family(ratios**_COMMON_EXPONENTS, prior=0.05),
        _Family(other_powers, prior=0.1),
    ]
    for full_load in _FULL_LOADS:
        may_be_a_load = full_load / 10 < x[0] < full_load
        if may_be_a_load and x[0] > x[-1]:
            pole = np.array([(full_load - x[0]) / (x[0] - x[-1])])
            families.append(_Family(_hyperbolas(_outwards(places, len(x)), pole), prior=0.04))
    return families


def _outwards(places: np.ndarray, count: int) -> np.ndarray:
    """Rescale so that the `count` known places run from 0 at the end to −1, as a column."""
    return ((places - places[0]) / (places[0] - places[count - 1]))[:, None]


def _hyperbolas(outwards: np.ndarray, poles: np.ndarray) -> np.ndarray:
    return 1 / np.maximum(poles - outwards, POLE_MARGIN * poles)
