"""Scale a model's inputs to the unit cube.

An input's levels are the distinct values that it has in training.
"""

from dataclasses import dataclass

import numpy as np

_WIDE_RATIO = 4  # an input that includes 0 may be logarithmic if its other values span this ratio
_CLEARLY_MORE_EVEN = 0.7  # a log scale must leave less than this share of the levels' unevenness


@dataclass(frozen=True)
class UnitCube:
    """A scaling that maps each input's training range to [0, 1], linearly or logarithmically.

    Attributes:
        floors: The least positive training value of each logarithmic input, and 0 for a linear one.
        low: Each input's minimum, after any logarithm.
        width: Each input's range, after any logarithm.
    """

    floors: np.ndarray
    low: np.ndarray
    width: np.ndarray

    @classmethod
    def learn(cls, x: np.ndarray, logarithms: bool | None = None) -> "UnitCube":
        """Return the scaling for the training inputs `x`, of shape (rows, inputs).

        By default an input is logarithmic if its values are spaced so. With `logarithms=True`,
        each input that allows a logarithm gets one. With `False`, none does.
        """
        floors = np.zeros(x.shape[1])
        for axis, column in enumerate(x.T):
            levels = np.unique(column)
            if logarithms is False or not _may_be_logarithmic(levels):
                continue
            positive = levels[levels > 0]
            if logarithms or _is_geometric(positive):
                floors[axis] = positive[0]
        values = _with_logarithms(x, floors)
        width = np.ptp(values, axis=0)
        return cls(floors, values.min(axis=0), np.where(width > 0, width, 1.0))

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Return a scaled copy of `x`. Values beyond the training range fall outside [0, 1]."""
        return (_with_logarithms(x, self.floors) - self.low) / self.width


def _with_logarithms(x: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Return `x` with log(x / floor) in each column that has a positive floor."""
    is_logarithmic = floors > 0
    if not is_logarithmic.any():
        return x
    ratios = x[:, is_logarithmic] / floors[is_logarithmic]
    values = x.astype(float)
    # Below the floor the logarithm goes on as its tangent, so that 0 stays finite.
    logarithms = np.log(ratios.clip(min=1))
    values[:, is_logarithmic] = np.where(ratios >= 1, logarithms, ratios - 1)
    return values


def _may_be_logarithmic(levels: np.ndarray) -> bool:
    """Say whether a logarithm makes sense for an input with these values, in rising order."""
    if len(levels) < 3 or levels[0] < 0:
        return False
    return bool(levels[0] > 0 or levels[-1] >= _WIDE_RATIO * levels[1])


def _is_geometric(positive: np.ndarray) -> bool:
    """Say whether levels are more evenly spaced on a log scale, as 16, 64 and 256 are."""
    if len(positive) == 2:
        # `_may_be_logarithmic` lets only levels such as 0, 10 and 1000 get here. Two points show
        # no spacing, but with the 0 they are far from evenly spaced.
        return True
    return _unevenness(np.log(positive)) < _CLEARLY_MORE_EVEN * _unevenness(positive)


def _unevenness(levels: np.ndarray) -> float:
    """Return the mean distance of the levels from evenly spaced ones, as a share of their range."""
    fractions = (levels - levels[0]) / (np.ptp(levels) or 1)
    return float(abs(fractions - np.linspace(0, 1, len(levels))).mean())
