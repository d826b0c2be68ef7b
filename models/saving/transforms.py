"""Frozen models that transform the inputs or the target of another."""

from dataclasses import dataclass

import numpy as np

from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.models.saving.frozen import Frozen


@dataclass(frozen=True)
class Logarithmic:
    """A model that was fitted to the logarithm of its target y.

    Attributes:
        inner: The model that predicts log(y + shift).
        shift: A small constant that keeps the logarithm finite where y is 0.
        ceiling: The upper limit on the predictions of `inner`, which prevents overflow.
    """

    inner: Frozen
    shift: float
    ceiling: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of y, shape (rows,), for `x` of shape (rows, inputs)."""
        return self.restore(self.inner.predict(x).reshape(len(x)))

    def restore(self, logarithms: np.ndarray) -> np.ndarray:
        """Convert predictions of `inner` back to the target's units."""
        return np.exp(logarithms.clip(max=self.ceiling)) - self.shift


@dataclass(frozen=True)
class Reciprocal:
    """A model that was fitted to 1 / y. Its predictions of that are kept from `low` to `high`."""

    inner: Frozen
    low: float
    high: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of y, shape (rows,), for `x` of shape (rows, inputs)."""
        return self.restore(self.inner.predict(x).reshape(len(x)))

    def restore(self, reciprocals: np.ndarray) -> np.ndarray:
        """Convert predictions of `inner` back to the target's units."""
        return 1 / reciprocals.clip(self.low, self.high)


@dataclass(frozen=True)
class Rescaled:
    """A model whose inputs are each multiplied by one of the `factors`, and then offset."""

    factors: np.ndarray
    offsets: np.ndarray
    inner: Frozen

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        return self.inner.predict(x * self.factors + self.offsets)


@dataclass(frozen=True)
class Projected:
    """A model whose inputs are multiplied by a `matrix` first."""

    matrix: np.ndarray
    inner: Frozen

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        return self.inner.predict(x @ self.matrix)


@dataclass(frozen=True)
class Warped:
    """A model whose inputs are each scaled to [0, 1], between linearly and logarithmically.

    Attributes:
        shares: The share of the `logarithmic` scaling in each input.
        shifts: What is added to each input before the `logarithmic` scaling, so that 0 has a place.
    """

    linear: UnitCube
    logarithmic: UnitCube
    shares: np.ndarray
    inner: Frozen | None = None
    shifts: np.ndarray | float = 0.0

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Return the scaled inputs."""
        logarithmic = self.logarithmic.apply(x + self.shifts)
        return (1 - self.shares) * self.linear.apply(x) + self.shares * logarithmic

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for unscaled `x` of shape (rows, inputs)."""
        assert self.inner is not None
        return self.inner.predict(self.apply(x))
