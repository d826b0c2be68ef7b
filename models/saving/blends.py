"""Frozen models that combine several others."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.models.saving.frozen import Frozen

_USUAL_QUANTILE = 0.7  # of the members' distances from their median, which is the usual one
_MAX_DISTANCE = 2.0  # how far a member may stray from the median, in multiples of the usual
_MAX_DISCOUNT = 0.45  # of the logarithm, so a prediction is lowered by about a third at most


@dataclass(frozen=True)
class Mean:
    """The mean of several models."""

    members: list[Frozen]

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        return _predictions(self.members, x).mean(axis=0)


@dataclass(frozen=True)
class Blend:
    """A weighted average of `members`, which all take their inputs scaled by `cube`."""

    cube: UnitCube
    members: list[Frozen]
    weights: np.ndarray

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for unscaled `x` of shape (rows, inputs)."""
        return self.weights @ _predictions(self.members, self.cube.apply(x))


@dataclass(frozen=True)
class Consensus:
    """A winsorized weighted average: a member that strays far from the others is pulled back.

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
        return self.combine(_predictions(self.members, x))

    def combine(self, predictions: np.ndarray) -> np.ndarray:
        """Blend the members' predictions, of shape (members, rows)."""
        mean, variance = self.moments(predictions)
        if not self.is_relative:
            return mean
        constant, multiple = self.discount
        discount = np.minimum(constant + multiple * variance, _MAX_DISCOUNT)
        return np.exp(mean - discount)

    def moments(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted mean and variance of the predictions, or of their logarithms."""
        values = predictions.clip(self.floor)
        if self.is_relative:
            values = np.log(values)
        median = self._quantile(values, 0.5)
        limit = _MAX_DISTANCE * self._quantile(abs(values - median), _USUAL_QUANTILE)
        values = values.clip(median - limit, median + limit)
        mean = self.weights @ values
        return mean, self.weights @ (values - mean) ** 2

    def _quantile(self, values: np.ndarray, probability: float) -> np.ndarray:
        """Return the weighted quantile of each column of `values`."""
        order = values.argsort(axis=0)
        cumulative = self.weights[order].cumsum(axis=0)
        rank = (cumulative >= probability - 1e-9).argmax(axis=0)  # the margin is for rounding
        ascending = np.take_along_axis(values, order, axis=0)
        return ascending[rank, np.arange(len(rank))]


@dataclass(frozen=True)
class Probability:
    """The logistic function of a weighted sum of some models' scores."""

    scorers: list[Frozen]
    weights: np.ndarray
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return probabilities of shape (rows,) for `x` of shape (rows, inputs)."""
        return expit(self.weights @ _predictions(self.scorers, x) + self.intercept)


def _predictions(models: list[Frozen], x: np.ndarray) -> np.ndarray:
    """Return each model's predictions, shape (models, rows)."""
    return np.array([model.predict(x).reshape(len(x)) for model in models])
