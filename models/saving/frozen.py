"""Frozen models: fitted models as plain arrays, which predict without their training library.

This file has the interface and the basic ones. Those that wrap or combine others are in
`transforms` and `blends`.
"""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from somebus_sim.models.gp.covariances import anova, kernel_sums

STORED_NAME = "stored name"
_ROWS_AT_ONCE = 100  # the kernel matrix of so few rows stays in the processor's cache


class Frozen(Protocol):
    """The interface of every frozen model."""

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return a prediction for each row of `x`, which has shape (rows, inputs)."""


def stored_as(name: str) -> dict[str, str]:
    """Return the metadata of a dataclass field that has another name in model files."""
    return {STORED_NAME: name}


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
        inverse_length_scales: The factor of each input, shape (components, inputs).
        weights: The weight of each kernel, shape (components, centres).
        intercept: The constant added to the sum.
    """

    kernel: str
    centres: np.ndarray
    inverse_length_scales: np.ndarray = field(metadata=stored_as("stretches"))
    weights: np.ndarray
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        values = np.full(len(x), self.intercept)
        for factors, weights in zip(self.inverse_length_scales, self.weights, strict=True):
            points = np.ascontiguousarray(x * factors)
            centres = np.ascontiguousarray((self.centres * factors).T)
            if centres.shape != (points.shape[1], len(weights)):  # compiled code checks no bounds
                raise ValueError("the kernel's arrays do not match")
            values += kernel_sums(points, centres, weights.copy(), self.kernel == "gaussian")
        return values


@dataclass(frozen=True)
class KernelProduct:
    """A weighted sum of the ANOVA kernel at each of the `centres`; see `gp.kernels.Anova`."""

    centres: np.ndarray
    shares: np.ndarray
    inverse_length_scales: np.ndarray = field(metadata=stored_as("stretches"))
    weights: np.ndarray
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        arrays = (self.centres, self.shares, self.inverse_length_scales)
        if any(array.shape[-1] != x.shape[1] for array in arrays):  # compiled code checks no bounds
            raise ValueError("the kernel's arrays do not match")
        # Numba would compile the kernel again for each other layout of the arrays.
        copies = [np.array(array, order="C") for array in arrays]
        blocks = np.array_split(np.ascontiguousarray(x), 1 + len(x) // _ROWS_AT_ONCE)
        sums = [anova(block, *copies) @ self.weights for block in blocks]
        return self.intercept + np.hstack(sums)
