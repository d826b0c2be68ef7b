"""A Gaussian process, its marginal likelihood, and the fit of its hyperparameters."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.optimize import minimize

from somebus_sim.models.gp.covariances import inverse_to_sensitivity, row_blocks
from somebus_sim.models.gp.kernels import WEAK_PRIOR, Kernel
from somebus_sim.models.gp.newton import Quadratic, maximize
from somebus_sim.models.gp.observations import Observations
from somebus_sim.models.gp.triangular import invert_lower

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

    def fit_by_newton(self, data: Observations, steps: int, start: Self | None = None) -> Self:
        """Do as `fit` does, in about a quarter of the steps, if the kernel has a `jacobian`.

        Newton's method takes the likelihood's curvature from the "average information" of Gilmour,
        Thompson and Cullis (1995), which adds little to the cost of a step.
        """
        prior_mean = self.theta
        prior_variance = self.theta_variance

        def log_posterior(theta: np.ndarray) -> Quadratic:
            likelihood = self.with_theta(theta).expanded_likelihood(data)
            prior, prior_gradient = _log_normal_density(theta, prior_mean, prior_variance)
            return Quadratic(
                value=likelihood.value + prior,
                gradient=likelihood.gradient + prior_gradient,
                curvature=likelihood.curvature + np.diag(1 / prior_variance),
            )

        first_theta = prior_mean if start is None else start.theta
        return self.with_theta(maximize(log_posterior, first_theta, _THETA_BOUNDS, steps))

    def log_marginal_likelihood(self, data: Observations) -> tuple[float, np.ndarray]:
        """Return the log density of the standardized values, and its gradient by `theta`.

        These are equations 2.30 and 5.9 of Rasmussen and Williams, without the constant term. K is
        the covariance of the observations, and the weights are K⁻¹y.
        """
        factor = self.cholesky(data)
        weights, _ = lapack.dpotrs(factor, data.y, lower=True)
        return self._likelihood_from(factor, weights, data)

    def expanded_likelihood(self, data: Observations) -> Quadratic:
        """Return the log marginal likelihood with its gradient and its average information.

        That is JᵀK⁻¹J / 2, where J is the Jacobian by `theta` of K times the fixed weights.
        """
        factor = self.cholesky(data)
        weights, _ = lapack.dpotrs(factor, data.y, lower=True)
        by_noise = self.noise * data.noise_factors * weights
        jacobian = np.column_stack([self.kernel.jacobian(data.x, weights), by_noise])
        whitened = solve_triangular(factor, jacobian, lower=True, check_finite=False)
        value, gradient = self._likelihood_from(factor, weights, data)
        return Quadratic(value, gradient, whitened.T @ whitened / 2)

    def _likelihood_from(
        self, factor: np.ndarray, weights: np.ndarray, data: Observations
    ) -> tuple[float, np.ndarray]:
        """Return the log marginal likelihood and its gradient. This overwrites `factor`."""
        value = -data.y @ weights / 2 - np.log(factor.diagonal()).sum()

        # The gradient by K is (weights · weightsᵀ − K⁻¹) / 2.
        invert_lower(factor)
        inverse, _ = lapack.dlauum(factor, lower=True, overwrite_c=True)
        sensitivity = inverse.T
        inverse_to_sensitivity(sensitivity, weights)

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
            covariance = self._upper_covariance(data.x)
            noise = self.noise * data.noise_factors + jitter * covariance[0, 0]
            np.fill_diagonal(covariance, covariance.diagonal() + noise)
            # The transpose is the same matrix in Fortran's order, which LAPACK need not copy.
            factor, failed_row = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
            if not failed_row:
                return factor
        raise np.linalg.LinAlgError("the covariance matrix is not positive definite")

    def _upper_covariance(self, x: np.ndarray) -> np.ndarray:
        """Return a matrix whose upper triangle is the kernel's. LAPACK reads no more of it."""
        blocks = row_blocks(len(x))
        if len(blocks) == 1:
            return self.kernel(x, x)
        covariance = np.empty((len(x), len(x)))
        for block in blocks:
            covariance[block, block.start :] = self.kernel(x[block], x[block.start :])
        return covariance


def _log_normal_density(
    theta: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the log density of independent normals without its constant, and its gradient."""
    gradient = (mean - theta) / variance
    return (theta - mean) @ gradient / 2, gradient
