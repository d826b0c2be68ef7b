"""What a Gaussian process says of a function after it has seen some observations."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from somebus_sim.models.gp.observations import Observations
from somebus_sim.models.gp.process import GaussianProcess
from somebus_sim.models.gp.triangular import invert_lower

_LEAST_VARIANCE = 1e-12  # of standardized values; rounding could make a variance negative


class Posterior:
    """A Gaussian process conditioned on observations (Rasmussen and Williams, algorithm 2.1).

    Its methods answer in the values' own units. They describe the function itself, without the
    noise of a further observation.

    Attributes:
        process: The process, whose hyperparameters stay as they are.
        data: The observations.
        weights: K⁻¹y, where K is the covariance of the observations. The standardized mean at a
            point is the sum of these weights times its covariance with each observation.
    """

    def __init__(self, process: GaussianProcess, data: Observations) -> None:
        self.process = process
        self.data = data
        self._factor = process.cholesky(data)
        self.weights, _ = lapack.dpotrs(self._factor, data.y, lower=True)

    def mean(self, x: np.ndarray) -> np.ndarray:
        """Return the expected value at each row of `x`."""
        return self.data.restore(self.process.kernel(x, self.data.x) @ self.weights)

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation at each row of `x`."""
        with_data = self.process.kernel(x, self.data.x)
        mean = self.data.restore(with_data @ self.weights)
        explained = self._whitened(with_data)
        variance = self.process.kernel.diagonal(x) - (explained**2).sum(axis=0)
        return mean, self.data.scale * np.sqrt(variance.clip(_LEAST_VARIANCE))

    def covariance(self, x: np.ndarray) -> np.ndarray:
        """Return the covariance between the rows of `x`, shape (rows, rows)."""
        explained = self._whitened(self.process.kernel(x, self.data.x))
        covariance = self.process.kernel(x, x)
        covariance -= explained.T @ explained
        covariance *= self.data.scale**2
        return covariance

    @property
    def noise(self) -> float:
        """The variance of the noise of one observation, in the values' own units."""
        return self.process.noise * self.data.scale**2

    def with_pending(self, x: np.ndarray) -> "Posterior":
        """Return the posterior if the rows of `x` were observed to turn out as expected.

        The mean stays the same, and the variance falls near those rows. This is the "kriging
        believer" of Ginsbourger, Le Riche and Carraro (2010), for runs that have not ended.
        """
        if not len(x):
            return self
        expected = self.process.kernel(x, self.data.x) @ self.weights
        data = replace(
            self.data,
            x=np.vstack([self.data.x, x]),
            y=np.append(self.data.y, expected),
            noise_factors=np.append(self.data.noise_factors, np.ones(len(x))),
        )
        return Posterior(self.process, data)

    def leave_one_out(self) -> np.ndarray:
        """Return the mean at each observation, given all the others (equation 5.12)."""
        return self.data.restore(self.data.y - self.weights / self._precisions)

    def expected_squared_noise(self) -> np.ndarray:
        """Return each observation's expected squared noise, as a multiple of the noise variance."""
        variances = self.process.noise * self.data.noise_factors
        residuals = variances * self.weights
        residual_variances = variances - variances**2 * self._precisions
        return (residuals**2 + residual_variances) / self.process.noise

    @cached_property
    def _precisions(self) -> np.ndarray:
        """The diagonal of K⁻¹."""
        inverse_factor = self._factor.copy(order="F")
        invert_lower(inverse_factor)
        return np.einsum("ij,ij->j", inverse_factor, inverse_factor)

    def _whitened(self, with_data: np.ndarray) -> np.ndarray:
        """Return V, such that VᵀV is the part of some rows' covariance that the data explain."""
        return solve_triangular(self._factor, with_data.T, lower=True, check_finite=False)
