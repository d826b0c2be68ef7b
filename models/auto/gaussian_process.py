"""Gaussian process regression whose kernel is the sum of two Matérn 5/2 components.

One component starts with long length scales, for the smooth trend, and the other with short ones,
for local detail. Each has a length scale for every input. These hyperparameters are fitted by
maximizing the marginal likelihood under a weak prior.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from somebus_sim.models.kernels import distances, matern
from somebus_sim.models.saving.frozen import KernelSum

_TUNING_ROWS = 700  # the likelihood's cost is cubic in the rows, so it uses a sample
_PRIOR_VARIANCE = 9.0  # of each log hyperparameter
_JITTER = 1e-8
_DEGREES_OF_FREEDOM, _REWEIGHTINGS = 3, 4


@dataclass(frozen=True)
class Fitted:
    """A fitted Gaussian process.

    Attributes:
        predictor: Its posterior mean.
        left_out: The leave-one-out prediction for each training row, shape (rows,).
    """

    predictor: KernelSum
    left_out: np.ndarray


def fit_processes(
    x: np.ndarray, y: np.ndarray, repeats: np.ndarray, generator: np.random.Generator, robust: bool
) -> list[Fitted]:
    """Fit a process with Gaussian noise and, if `robust`, a second with Student's t noise.

    The second discounts outliers, by repeatedly raising the noise variance of rows that fit badly.

    `x` has shape (rows, inputs) and lies in the unit cube. `y` and `repeats` have shape (rows,),
    and each `y` is the mean of that many observations.
    """
    mean, scale = y.mean(), y.std() or 1.0
    y, noise_shares = (y - mean) / scale, 1 / repeats
    some = generator.permutation(len(x))[:_TUNING_ROWS]
    likelihood = _Likelihood(x[some], y[some])
    logs, found = likelihood.prior, []
    for steps in (25, 12)[: 1 + robust]:
        logs = likelihood.maximize(logs, noise_shares[some], steps)
        components, noise = np.exp(logs[:-1]).reshape(2, -1), np.exp(logs[-1])
        smooth, rough = (each[0] * matern(x * each[1:], x * each[1:]) for each in components)
        covariance = np.add(smooth, rough, out=smooth)
        weights, precision = _solve(covariance, noise * noise_shares, y)
        predictor = KernelSum(
            "matern", x, components[:, 1:], components[:, :1] * weights * scale, mean
        )
        found.append(Fitted(predictor, (y - weights / precision) * scale + mean))
        for _ in range(_REWEIGHTINGS * (robust and len(found) == 1)):
            own = noise * noise_shares
            squared_errors = own**2 * (weights**2 - precision) + own
            surprise = _DEGREES_OF_FREEDOM + squared_errors * repeats / noise
            noise_shares = surprise.clip(1) / (_DEGREES_OF_FREEDOM + 1) / repeats
            weights, precision = _solve(covariance, noise * noise_shares, y)
    return found


def _solve(covariance: np.ndarray, noise: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return K⁻¹y and the diagonal of K⁻¹, where K is `covariance` plus diagonal `noise`."""
    factor = _cholesky(covariance.copy(), noise)
    weights = lapack.dpotrs(factor, y, lower=1)[0]
    inverse = lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]
    return weights, np.einsum("ij,ij->j", inverse, inverse)


def _cholesky(covariance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    covariance[np.diag_indices(len(noise))] += noise + _JITTER * covariance[0, 0]
    return lapack.dpotrf(covariance.T, lower=1, overwrite_a=1)[0]


class _Likelihood:
    """The marginal likelihood times the prior, as a function of the log hyperparameters.

    Their vector holds each component's variance and inverse length scales, then the noise variance.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self._x, self._y = x, y
        offset = -0.5 * np.log(max(x.shape[1] / 8, 1))  # more inputs give longer distances
        smooth, rough = ([start + offset] * x.shape[1] for start in (-0.7, 0.3))
        self.prior = np.array([0, *smooth, -3, *rough, -4])
        # Allocating these anew at every step would take a third of the time.
        self._values, self._slopes, self._scratch = np.empty((3, 2, len(x), len(x)))

    def maximize(self, start: np.ndarray, noise_shares: np.ndarray, steps: int) -> np.ndarray:
        return minimize(
            self._negated,
            start,
            (noise_shares,),
            "L-BFGS-B",
            jac=True,
            bounds=[(-16, 6)] * len(start),
            options={"maxfun": steps, "maxiter": steps},
        ).x

    def _negated(self, logs: np.ndarray, noise_shares: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log posterior and its gradient, computed in preallocated arrays."""
        components, noise = logs[:-1].reshape(2, -1), np.exp(logs[-1]) * noise_shares
        stretched = [self._x * np.exp(each[1:]) for each in components]
        total, excess = self._scratch
        for each, z, value, slope in zip(
            components, stretched, self._values, self._slopes, strict=True
        ):
            radius = distances(z, z, out=value)
            decay = np.exp(np.subtract(each[0], radius, out=total), out=total)
            np.multiply(radius, decay, out=slope)
            value *= slope
            value /= 3
            slope += decay
            value += slope
        factor = _cholesky(self._values.sum(axis=0, out=total), noise)
        weights = lapack.dpotrs(factor, self._y, lower=1)[0]
        deviation = logs - self.prior
        cost = self._y @ weights / 2 + np.log(factor.diagonal()).sum()
        inverse = lapack.dpotri(factor, lower=1, overwrite_c=1)[0]
        np.add(inverse, inverse.T, out=excess)
        excess[np.diag_indices(len(noise))] /= 2
        excess -= np.outer(weights, weights, out=total)
        gradient = []
        for z, value, slope in zip(stretched, self._values, self._slopes, strict=True):
            slope *= excess
            spread = slope.sum(axis=1) @ (z * z) - (z * (slope @ z)).sum(axis=0)
            gradient += [np.vdot(excess, value) / 2, *(-5 / 3 * spread)]
        gradient.append(excess.diagonal() @ noise / 2)
        return cost + deviation @ deviation / (
            2 * _PRIOR_VARIANCE
        ), gradient + deviation / _PRIOR_VARIANCE
