"""The linear algebra that all the Gaussian processes share. K is a covariance plus its noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from somebus_sim.models.saving.frozen import Frozen

_JITTER = 1e-8


@dataclass(frozen=True)
class Fitted:
    """A fitted Gaussian process.

    Attributes:
        predictor: Its posterior mean.
        left_out: The leave-one-out prediction for each training row, shape (rows,).
    """

    predictor: Frozen
    left_out: np.ndarray


def solve(covariance: np.ndarray, noise: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return K⁻¹y and the diagonal of K⁻¹."""
    factor = _cholesky(covariance.copy(), noise)
    weights = lapack.dpotrs(factor, y, lower=1)[0]
    inverse = lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]
    return weights, np.einsum("ij,ij->j", inverse, inverse)


def misfit(
    covariance: np.ndarray, noise: np.ndarray, y: np.ndarray, out: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    """Return the negative log marginal likelihood, and twice its gradient with respect to K.

    This overwrites `covariance`.
    """
    factor = _cholesky(covariance, noise)
    weights = lapack.dpotrs(factor, y, lower=1)[0]
    cost = y @ weights / 2 + np.log(factor.diagonal()).sum()
    inverse = lapack.dpotri(factor, lower=1, overwrite_c=1)[0]
    excess = np.add(inverse, inverse.T, out=out)
    excess[np.diag_indices(len(noise))] /= 2
    excess -= np.outer(weights, weights, out=covariance)
    return cost, excess


def most_probable(
    negated: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, steps: int
) -> np.ndarray:
    """Return the hyperparameters after some steps down a negative log posterior."""
    bounds, options = [(-16, 6)] * len(start), {"maxfun": steps, "maxiter": steps}
    return minimize(negated, start, (), "L-BFGS-B", True, bounds=bounds, options=options).x


def _cholesky(covariance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    covariance[np.diag_indices(len(noise))] += noise + _JITTER * covariance[0, 0]
    return lapack.dpotrf(covariance.T, lower=1, overwrite_a=1)[0]
