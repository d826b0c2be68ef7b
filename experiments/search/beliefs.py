"""What the runs so far say of one result: a Gaussian process that is quick to fit to few runs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from somebus_sim.models.auto.other_kernels import gradient_by_point
from somebus_sim.models.auto.posterior import misfit, most_probable
from somebus_sim.models.kernels import matern

_STEPS, _JITTER = 25, 1e-7
_HANDICAP = 3.0  # in log likelihood: the logarithm stays unless another scale is clearly better
# The priors of the logarithms of the hyperparameters.
_STRETCH, _STRETCH_VARIANCE, _TREND, _NOISE = -0.3, 1.0, -1.0, -6.0


class _Scale(NamedTuple):
    """A monotonic transform of a result, and the logarithm of its slope."""

    forward: Callable[[np.ndarray], np.ndarray]
    back: Callable[[np.ndarray], np.ndarray]
    log_slope: Callable[[np.ndarray], np.ndarray]


_PLAIN = _Scale(np.asarray, np.asarray, np.zeros_like)
_LOGARITHM = _Scale(np.log, lambda z: np.exp(z.clip(-200, 200)), lambda y: -np.log(y))
_RECIPROCAL = _Scale(lambda y: -1 / y, lambda z: -1 / z.clip(max=-1e-100), lambda y: -2 * np.log(y))


class Process:
    """A Matérn kernel and a linear trend, fitted to `y` at the points `x` of the unit cube.

    Attributes:
        cost: The negative log posterior of the hyperparameters, for `y` in its own units.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self._x, self._mean, self._size, inputs = (
            x,
            y.mean(),
            y.std() or abs(y.mean()) or 1.0,
            x.shape[1],
        )
        self._y = (y - self._mean) / self._size
        stretch = _STRETCH - 0.5 * np.log(max(inputs / 8, 1))
        self._prior = np.array([0, _TREND, _NOISE, *[stretch] * inputs])
        self._variance = np.array([1, 2, 6, *[_STRETCH_VARIANCE] * inputs])
        self._logs = most_probable(self._negated, self._prior, _STEPS)
        self.cost = self._negated(self._logs)[0] + len(y) * np.log(self._size)
        self.noise = np.exp(self._logs[2]) + _JITTER

    def _parts(
        self, a: np.ndarray, b: np.ndarray, logs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        stretches, trend = np.exp(logs[3:]), np.exp(logs[1]) * 8 / a.shape[1]
        return np.exp(logs[0]) * matern(a * stretches, b * stretches), trend * (a - 0.5) @ (
            b - 0.5
        ).T

    def _negated(self, logs: np.ndarray) -> tuple[float, np.ndarray]:
        (curved, straight), noise = self._parts(self._x, self._x, logs), np.exp(logs[2])
        cost, excess = misfit(curved + straight, np.full(len(self._y), noise), self._y)
        points, pull = self._x * np.exp(logs[3:]), (logs - self._prior) / self._variance
        by_stretch = (gradient_by_point(points, logs[0], excess) * points).sum(axis=0)
        by_variance = np.vdot(excess, curved), np.vdot(excess, straight), excess.trace() * noise
        return cost + (logs - self._prior) @ pull / 2, np.append(
            np.divide(by_variance, 2), by_stretch
        ) + pull

    def _covariance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.add(*self._parts(a, b, self._logs))

    def _explained(self, x: np.ndarray, taken: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        known = np.vstack([self._x, taken])
        factor = cholesky(
            self._covariance(known, known) + self.noise * np.eye(len(known)), lower=True
        )
        explained, own = (
            solve_triangular(factor, self._covariance(known, x), lower=True),
            len(self._x),
        )
        return explained, solve_triangular(factor[:own, :own], self._y, lower=True) @ explained[
            :own
        ]

    def predict(self, x: np.ndarray, taken: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation at `x`.

        The points `taken` have failed or still run. They have no value, but leave less to learn.
        """
        explained, mean = self._explained(x, taken)
        trend = np.exp(self._logs[1]) * 8 / x.shape[1] * ((x - 0.5) ** 2).sum(axis=1)
        variance = np.exp(self._logs[0]) + trend - (explained**2).sum(axis=0)
        return self._mean + self._size * mean, self._size * np.sqrt(variance.clip(1e-12))

    def gains(self, x: np.ndarray, taken: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return how much a run at each point would lower the weighted variance of all."""
        explained = self._explained(x, taken)[0]
        covariance = self._covariance(x, x) - explained.T @ explained
        return weights @ covariance**2 / (covariance.diagonal().clip(0) + self.noise)


class Belief:
    """A `Process` on whichever of a result, its logarithm and its reciprocal it explains best."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        scales = [_LOGARITHM, _RECIPROCAL, _PLAIN] if y.min() > 0 else [_PLAIN]
        processes = [Process(x, scale.forward(y)) for scale in scales]
        costs = [
            each.cost - scale.log_slope(y).sum()
            for each, scale in zip(processes, scales, strict=True)
        ]
        best = int(np.argmin(np.add(costs, _HANDICAP * (np.arange(len(costs)) > 0))))
        self.process, self._scale = processes[best], scales[best]
        self._least = y.min() / 100 if y.min() > 0 else -np.inf

    def draws(self, x: np.ndarray, taken: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """Return the result at each point, for each standard normal number: (normals, points)."""
        mean, deviation = self.process.predict(x, taken)
        return self._scale.back(mean + normals[:, None] * deviation).clip(self._least)
