"""A Gaussian process, its marginal likelihood, and the fit of its hyperparameters."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from somebus_sim.models.gp.kernels import WEAK_PRIOR, Kernel
from somebus_sim.models.gp.observations import Observations

# Shares of the variance that are added to the diagonal, against rounding. The first nearly always
# makes the matrix positive definite.
_JITTERS = (1e-8, 1e-6, 1e-4)
_THETA_BOUNDS = (-16, 6)  # of each hyperparameter; they keep the exponentials finite


@dataclass(frozen=True)
class GaussianProcess:
    """A distribution over functions with mean 0, whose values are observed with normal noise.

    The hyperparameters that it is built with are also the means of their priors. `fit` returns a
    process with the most probable ones, and a `Posterior` of that process makes predictions.

    Attributes:
        kernel: The covariance of the function's values.
        noise: The variance of the noise, for standardized values.
        noise_prior_variance: The prior variance of the logarithm of `noise`.
    """

    kernel: Kernel
    noise: float
    noise_prior_variance: float = WEAK_PRIOR

    @property
    def theta(self) -> np.ndarray:
        """The kernel's `theta`, followed by the logarithm of the noise variance."""
        return np.append(self.kernel.theta, np.log(self.noise))

    @property
    def theta_variance(self) -> np.ndarray:
        """The prior variance of each entry of `theta`."""
        return np.append(self.kernel.theta_variance, self.noise_prior_variance)

    def with_theta(self, theta: np.ndarray) -> Self:
        """Return the process with other hyperparameters."""
        return replace(self, kernel=self.kernel.with_theta(theta[:-1]), noise=np.exp(theta[-1]))

    def fit(self, data: Observations, steps: int, start: Self | None = None) -> Self:
        """Return the process with the hyperparameters that are most probable a posteriori.

        They are sought by at most `steps` steps of L-BFGS-B, from those of `start` or from the
        prior's mean. The time for a step is cubic in the number of rows.
        """
        prior_mean = self.theta
        prior_variance = self.theta_variance

        def negative_log_posterior(theta: np.ndarray) -> tuple[float, np.ndarray]:
            likelihood, likelihood_gradient = self.with_theta(theta).log_marginal_likelihood(data)
            prior, prior_gradient = _log_normal_density(theta, prior_mean, prior_variance)
            return -(likelihood + prior), -(likelihood_gradient + prior_gradient)

        result = minimize(
            negative_log_posterior,
            prior_mean if start is None else start.theta,
            method="L-BFGS-B",
            jac=True,
            bounds=[_THETA_BOUNDS] * len(prior_mean),
            options={"maxfun": steps, "maxiter": steps},
        )
        return self.with_theta(result.x)

    def log_marginal_likelihood(self, data: Observations) -> tuple[float, np.ndarray]:
        """Return the log density of the standardized values, and its gradient by `theta`.

        These are equations 2.30 and 5.9 of Rasmussen and Williams, without the constant term. K is
        the covariance of the observations, and the weights are K⁻¹y.
        """
        factor = self.cholesky(data)
        weights, _ = lapack.dpotrs(factor, data.y, lower=True)
        value = -data.y @ weights / 2 - np.log(factor.diagonal()).sum()

        # The gradient by K is (weights · weightsᵀ − K⁻¹) / 2. LAPACK gives one triangle of K⁻¹.
        triangle, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
        np.fill_diagonal(triangle, triangle.diagonal() / 2)
        sensitivity = np.outer(weights, weights)
        sensitivity -= triangle
        sensitivity -= triangle.T
        sensitivity /= 2

        by_kernel = self.kernel.gradient(data.x, sensitivity)
        by_noise = self.noise * sensitivity.diagonal() @ data.noise_factors
        return value, np.append(by_kernel, by_noise)

    def log_evidence(self, fitted: Self, data: Observations) -> float:
        """Return the score that `fit` maximized to get `fitted`, for the values in their own units.

        It compares fits to different transforms of the same values, once the logarithm of each
        transform's derivative is added.
        """
        likelihood, _ = fitted.log_marginal_likelihood(data)
        prior, _ = _log_normal_density(fitted.theta, self.theta, self.theta_variance)
        return likelihood + prior - len(data.y) * np.log(data.scale)

    def cholesky(self, data: Observations) -> np.ndarray:
        """Return the lower Cholesky factor of the covariance of the noisy observations."""
        for jitter in _JITTERS:
            covariance = self.kernel(data.x, data.x)
            noise = self.noise * data.noise_factors + jitter * covariance[0, 0]
            np.fill_diagonal(covariance, covariance.diagonal() + noise)
            # The transpose is the same matrix in Fortran's order, which LAPACK need not copy.
            factor, failed_row = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
            if not failed_row:
                return factor
        raise np.linalg.LinAlgError("the covariance matrix is not positive definite")


def _log_normal_density(
    theta: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the log density of independent normals without its constant, and its gradient."""
    gradient = (mean - theta) / variance
    return (theta - mean) @ gradient / 2, gradient
