"""The data that a Gaussian process learns from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Observations:
    """Rows of inputs, and a function's standardized value at each. Build them with `of`.

    Attributes:
        x: The inputs, shape (rows, inputs). The usual priors expect them in the unit cube.
        y: The standardized values, shape (rows,). In its own units a value is `offset + scale * y`.
        noise_factors: Each row's noise variance, as a multiple of the process's. For the mean of
            n repeated runs it is 1 / n.
    """

    x: np.ndarray
    y: np.ndarray
    noise_factors: np.ndarray
    offset: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, x: np.ndarray, values: np.ndarray, noise_factors: np.ndarray | None = None) -> Self:
        """Standardize `values`, which are in their own units."""
        if noise_factors is None:
            noise_factors = np.ones(len(values))
        offset = values.mean()
        scale = values.std()
        if scale == 0:  # equal values show no variation, so their size must stand in for it
            scale = abs(offset) or 1.0
        return cls(x, (values - offset) / scale, noise_factors, offset, scale)

    def take(self, rows: np.ndarray) -> Self:
        """Return the rows with these indices, standardized as before."""
        return replace(self, x=self.x[rows], y=self.y[rows], noise_factors=self.noise_factors[rows])

    def restore(self, y: np.ndarray) -> np.ndarray:
        """Convert standardized values back to their own units."""
        return self.offset + self.scale * y
