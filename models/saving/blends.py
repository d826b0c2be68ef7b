"""Frozen models that combine several others."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.models.saving.frozen import Frozen

_LEEWAY = 2.0  # how far a member may stray, in multiples of the usual disagreement
_MOST_DISCOUNT = 0.45


@dataclass(frozen=True)
class Mean:
    """The mean of several models."""

    members: list[Frozen]

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        return np.mean([member.predict(x) for member in self.members], axis=0)


@dataclass(frozen=True)
class Blend:
    """A weighted average of `members`, which all take their inputs scaled by `cube`."""

    cube: UnitCube
    members: list[Frozen]
    weights: np.ndarray

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for unscaled `x` of shape (rows, inputs)."""
        unit = self.cube.apply(x)
        return self.weights @ [member.predict(unit).reshape(len(x)) for member in self.members]


@dataclass(frozen=True)
class Consensus:
    """A weighted average of `members`, none of which may stray far from the others.

    Attributes:
        floor: The least value that a member's prediction is taken for.
        is_relative: Whether logarithms are averaged.
        discount: For relative errors, a constant and a multiple of the members' variance. Their sum
            is taken off the logarithm, since an overestimate can cost more than 100%.
    """

    members: list[Frozen]
    weights: np.ndarray
    floor: float
    is_relative: bool
    discount: np.ndarray

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        return self.combine(np.array([each.predict(x).reshape(len(x)) for each in self.members]))

    def combine(self, predictions: np.ndarray) -> np.ndarray:
        """Blend the members' predictions, of shape (members, rows)."""
        mean, variance = self.moments(predictions)
        if not self.is_relative:
            return mean
        return np.exp(mean - np.minimum(self.discount @ [1 + 0 * mean, variance], _MOST_DISCOUNT))

    def moments(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted mean and variance of the predictions, or of their logarithms."""
        values = predictions.clip(self.floor)
        values = np.log(values) if self.is_relative else values
        middle = self._median(values)
        leeway = _LEEWAY * self._median(abs(values - middle), 0.7)
        values = values.clip(middle - leeway, middle + leeway)
        return (mean := self.weights @ values), self.weights @ (values - mean) ** 2

    def _median(self, values: np.ndarray, share: float = 0.5) -> np.ndarray:
        order = values.argsort(axis=0)
        place = (self.weights[order].cumsum(axis=0) >= share - 1e-9).argmax(axis=0)
        return np.take_along_axis(values, order, axis=0)[place, np.arange(len(place))]


@dataclass(frozen=True)
class Chance:
    """A probability: the logistic function of a weighted sum of some models' scores."""

    scorers: list[Frozen]
    weights: np.ndarray
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return probabilities of shape (rows,) for `x` of shape (rows, inputs)."""
        return expit(self.weights @ [each.predict(x) for each in self.scorers] + self.intercept)
