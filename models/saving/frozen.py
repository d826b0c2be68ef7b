"""Frozen models: fitted models as plain arrays, which predict without their training library."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from somebus_sim.models.gp.covariances import anova, kernel_sums


class Frozen(Protocol):
    """The interface of every frozen model."""

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return a prediction for each row of `x`, which has shape (rows, inputs)."""


@dataclass(frozen=True)
class Linear:
    """A linear model, with one slope for each input."""

    slopes: np.ndarray
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        return x @ self.slopes + self.intercept


@dataclass(frozen=True)
class KernelSum:
    """A weighted sum of kernels, which is how an SVR or a Gaussian process predicts.

    The sum may have several components, which share the centres but differ in length scales.

    Attributes:
        kernel: `gaussian` or `matern`.
        centres: The support vectors or training rows, shape (centres, inputs).
        stretches: The inverse length scales, shape (components, inputs).
        weights: The weight of each kernel, shape (components, centres).
        intercept: The constant added to the sum.
    """

    kernel: str
    centres: np.ndarray
    stretches: np.ndarray
    weights: np.ndarray
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        values = np.full(len(x), self.intercept)
        for stretch, weights in zip(self.stretches, self.weights, strict=True):
            points, centres = map(np.ascontiguousarray, (x * stretch, (self.centres * stretch).T))
            if centres.shape != (points.shape[1], len(weights)):  # compiled code checks no bounds
                raise ValueError("the kernel's arrays do not match")
            values += kernel_sums(points, centres, weights.copy(), self.kernel == "gaussian")
        return values


@dataclass(frozen=True)
class KernelProduct:
    """A weighted sum of the `anova` at each of the `centres`."""

    centres: np.ndarray
    shares: np.ndarray
    stretches: np.ndarray
    weights: np.ndarray
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        if len({each.shape[-1] for each in (x, self.centres, self.shares, self.stretches)}) > 1:
            raise ValueError("the kernel's arrays do not match")  # compiled code checks no bounds
        arrays = [np.array(each, order="C") for each in (self.centres, self.shares, self.stretches)]
        blocks = np.array_split(np.ascontiguousarray(x), 1 + len(x) // 100)
        return self.intercept + np.hstack([anova(b, *arrays) @ self.weights for b in blocks])
