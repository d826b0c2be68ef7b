"""Scale a model's inputs to the unit cube."""

from dataclasses import dataclass

import numpy as np

_WIDE = 4  # an input that includes 0 may be logarithmic if its other values span this ratio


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

        By default an input is logarithmic if its values are spaced so. Otherwise `logarithms` says
        whether all that can be are, or none.
        """
        floors = np.array([_floor(np.unique(column), logarithms) for column in x.T])
        warped = cls(floors, np.zeros(len(floors)), np.ones(len(floors))).apply(x)
        width = np.ptp(warped, axis=0)
        return cls(floors, warped.min(axis=0), np.where(width > 0, width, 1.0))

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Return a scaled copy of `x`. Values beyond the training range fall outside [0, 1]."""
        x, logged = x.copy(), self.floors > 0
        ratios = x[:, logged] / self.floors[logged]
        # Extend the logarithm linearly below the training range, so that zero stays finite.
        x[:, logged] = np.log(ratios.clip(1)) + ratios.clip(max=1) - 1
        return (x - self.low) / self.width


def _floor(levels: np.ndarray, logarithms: bool | None) -> float:
    """Return the least positive level if the input is to be logarithmic, and otherwise 0."""
    positive = levels[levels > 0]
    if levels[0] < 0 or len(levels) < 3 or logarithms is False:
        return 0.0
    is_possible = levels[0] > 0 or positive[-1] >= _WIDE * positive[0]
    # Two positive levels show no spacing, so the zero beside them must: 0, 10 and 1000 are no line.
    is_geometric = _is_geometric(positive) if len(positive) > 2 else is_possible
    return float(positive[0]) if is_possible and (logarithms or is_geometric) else 0.0


def _is_geometric(levels: np.ndarray) -> bool:
    """Return whether the levels are more evenly spaced on a log scale, as 16, 64 and 256 are."""
    even = np.linspace(0, 1, len(levels))
    plain, logged = (
        abs((v - v[0]) / (np.ptp(v) or 1) - even).mean() for v in (levels, np.log(levels))
    )
    return bool(logged < 0.7 * plain)
