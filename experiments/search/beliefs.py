"""What the runs so far say of one result: a Gaussian process that is quick to fit to few runs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somebus_sim.models.gp.kernels import DotProduct, Matern, input_crowding
from somebus_sim.models.gp.observations import Observations
from somebus_sim.models.gp.posterior import Posterior
from somebus_sim.models.gp.process import GaussianProcess

_STEPS = 25
_HANDICAP = 3.0  # in log likelihood: the logarithm stays unless another scale is clearly better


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
        inputs = x.shape[1]
        length_scale = np.full(inputs, np.exp(0.3) * np.sqrt(input_crowding(inputs)))
        curve = Matern(length_scale, prior_variance=1)
        trend = DotProduct(np.exp(-1) * 8 / inputs, prior_variance=2)
        prior = GaussianProcess(curve + trend, np.exp(-6), noise_prior_variance=6)
        data = Observations.of(x, y)
        fitted = prior.fit(data, _STEPS)
        self._posterior = Posterior(fitted, data)
        self.cost = -prior.log_evidence(fitted, data)
        self.noise = fitted.noise

    def predict(self, x: np.ndarray, taken: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation at `x`.

        The points `taken` have failed or still run. They have no value, but leave less to learn.
        """
        return self._posterior.with_pending(taken).predict(x)

    def gains(self, x: np.ndarray, taken: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return how much a run at each point would lower the weighted variance of all."""
        posterior = self._posterior.with_pending(taken)
        covariance = posterior.covariance(x) / posterior.data.scale**2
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
