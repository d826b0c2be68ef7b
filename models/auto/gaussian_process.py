"""Gaussian process regression whose kernel is the sum of two Matérn 5/2 components.

One component starts with long length scales, for the smooth trend, and the other with short ones,
for local detail. Each has a length scale for every input. These hyperparameters are fitted by
maximizing the marginal likelihood under a weak prior.
"""

import numpy as np

from somebus_sim.models.auto.posterior import Fitted, misfit, most_probable, solve
from somebus_sim.models.kernels import distances, matern
from somebus_sim.models.saving.frozen import KernelSum

_TUNING_ROWS = 700  # the likelihood's cost is cubic in the rows, so it uses a sample
_PRIOR_VARIANCE = 9.0  # of each log hyperparameter
_FOLDS = 5
_DEGREES_OF_FREEDOM, _REWEIGHTINGS = 3, 4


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
    for steps in (50, 12)[: 1 + robust]:
        logs = likelihood.maximize(logs, noise_shares[some], steps)
        covariance, noise = _covariance(x, logs), np.exp(logs[-1])
        weights, precision = solve(covariance, noise * noise_shares, y)
        left_out = (y - weights / precision) * scale + mean
        found.append(Fitted(_predictor(x, logs, weights * scale, mean), left_out))
        for _ in range(_REWEIGHTINGS * (robust and len(found) == 1)):
            own = noise * noise_shares
            squared_errors = own**2 * (weights**2 - precision) + own
            surprise = _DEGREES_OF_FREEDOM + squared_errors * repeats / noise
            noise_shares = surprise.clip(1) / (_DEGREES_OF_FREEDOM + 1) / repeats
            weights, precision = solve(covariance, noise * noise_shares, y)
    return found


def fit_by_folds(
    x: np.ndarray, y: np.ndarray, repeats: np.ndarray, generator: np.random.Generator
) -> Fitted:
    """Average several processes, each of whose hyperparameters has not seen one fold.

    With few rows for each input, the length scales overfit, and make leave-one-out errors far too
    small. Here each row is predicted with length scales that were fitted without it.
    """
    mean, scale = y.mean(), y.std() or 1.0
    y, order, left_out, parts = (y - mean) / scale, generator.permutation(len(x)), 0.0 * y, []
    for fold in (folds := np.array_split(order, min(_FOLDS, len(x)))):
        some = order[~np.isin(order, fold)][:_TUNING_ROWS]
        likelihood = _Likelihood(x[some], y[some])
        logs = likelihood.maximize(likelihood.prior, 1 / repeats[some], 20)
        weights, precision = solve(_covariance(x, logs), np.exp(logs[-1]) / repeats, y)
        left_out[fold] = (y - weights / precision)[fold] * scale + mean
        parts.append(_predictor(x, logs, weights * scale / len(folds), mean))
    stretches, weights = (
        np.vstack([p.stretches for p in parts]),
        np.vstack([p.weights for p in parts]),
    )
    return Fitted(KernelSum("matern", x, stretches, weights, mean), left_out)


def _covariance(x: np.ndarray, logs: np.ndarray) -> np.ndarray:
    components = np.exp(logs[:-1]).reshape(2, -1)
    smooth, rough = (each[0] * matern(x * each[1:], x * each[1:]) for each in components)
    return np.add(smooth, rough, out=smooth)


def _predictor(x: np.ndarray, logs: np.ndarray, weights: np.ndarray, mean: float) -> KernelSum:
    components = np.exp(logs[:-1]).reshape(2, -1)
    return KernelSum("matern", x, components[:, 1:], components[:, :1] * weights, mean)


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
        return most_probable(lambda logs: self.negated(logs, noise_shares), start, steps)

    def negated(self, logs: np.ndarray, noise_shares: np.ndarray) -> tuple[float, np.ndarray]:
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
        cost, excess = misfit(self._values.sum(axis=0, out=total), noise, self._y, excess)
        deviation = logs - self.prior
        gradient = []
        for z, value, slope in zip(stretched, self._values, self._slopes, strict=True):
            slope *= excess
            spread = slope.sum(axis=1) @ (z * z) - (z * (slope @ z)).sum(axis=0)
            gradient += [np.vdot(excess, value) / 2, *(-5 / 3 * spread)]
        gradient.append(excess.diagonal() @ noise / 2)
        return cost + deviation @ deviation / (
            2 * _PRIOR_VARIANCE
        ), gradient + deviation / _PRIOR_VARIANCE
