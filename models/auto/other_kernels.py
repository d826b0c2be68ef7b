"""Two more Gaussian processes, for shapes that one length scale for each input cannot follow."""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np
from scipy.special import expit

from somebus_sim.models.auto.posterior import Fitted, misfit, most_probable, solve
from somebus_sim.models.kernels import distances, matern, product_kernel, product_slopes
from somebus_sim.models.saving.frozen import Frozen, KernelProduct, KernelSum, Mean, Projected

_FOLDS, _TUNING_ROWS = 4, 300


def gradient_by_point(points: np.ndarray, log_variance: float, excess: np.ndarray) -> np.ndarray:
    """Return the gradient of half the sum of `excess` times a Matérn covariance of the points."""
    radius = distances(points, points)
    slope = excess * (1 + radius) * np.exp(log_variance - radius)
    return -5 / 3 * (slope.sum(axis=1)[:, None] * points - slope @ points)


class Kernel(ABC):
    """A covariance function. The last of its hyperparameters is the log of the noise variance."""

    steps: int
    prior: np.ndarray
    prior_variance: np.ndarray | float = 4.0

    def start(self, x: np.ndarray, y: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Return the hyperparameters from which the search starts."""
        return self.prior

    @abstractmethod
    def covariance(self, x: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Return the covariance of the rows of `x`, given the other hyperparameters."""

    @abstractmethod
    def gradient(
        self, x: np.ndarray, own: np.ndarray, covariance: np.ndarray, excess: np.ndarray
    ) -> np.ndarray:
        """Return the gradient of half the sum of `excess` times `covariance`."""

    @abstractmethod
    def predictor(self, x: np.ndarray, own: np.ndarray, weights: np.ndarray, mean: float) -> Frozen:
        """Return the posterior mean, in which each row of `x` has a weight."""

    def negated(
        self, logs: np.ndarray, x: np.ndarray, y: np.ndarray, noise_shares: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Return the negative log posterior and its gradient."""
        covariance, noise = self.covariance(x, logs[:-1]), np.exp(logs[-1]) * noise_shares
        cost, excess = misfit(covariance.copy(), noise, y)
        gradient = [*self.gradient(x, logs[:-1], covariance, excess), excess.diagonal() @ noise / 2]
        pull = (logs - self.prior) / self.prior_variance
        return cost + (logs - self.prior) @ pull / 2, gradient + pull

    def fit(
        self, x: np.ndarray, y: np.ndarray, noise_shares: np.ndarray, generator: np.random.Generator
    ) -> Fitted:
        """Average several processes, each of whose hyperparameters has not seen one fold.

        These kernels bend so easily that their leave-one-out errors would otherwise be too small.
        """
        mean, scale, order = y.mean(), y.std() or 1.0, generator.permutation(len(x))
        y, left_out, parts = (y - mean) / scale, np.empty(len(y)), []
        for fold in np.array_split(order, _FOLDS):
            some = generator.permutation(np.setdiff1d(order, fold))[:_TUNING_ROWS]
            negated = partial(self.negated, x=x[some], y=y[some], noise_shares=noise_shares[some])
            logs = most_probable(negated, self.start(x[some], y[some], generator), self.steps)
            weights, precision = solve(
                self.covariance(x, logs[:-1]), np.exp(logs[-1]) * noise_shares, y
            )
            left_out[fold] = (y - weights / precision)[fold] * scale + mean
            parts.append(self.predictor(x, logs[:-1], weights * scale, mean))
        return Fitted(Mean(parts), left_out)


class Interactions(Kernel):
    """A product over the inputs of 1 − a + a·exp(−distance / length).

    Multiplied out, it is a sum of main effects, pairs and so on. Each is rough, so that it can
    follow a cliff between two levels of an input.
    """

    steps = 20

    def __init__(self, inputs: int) -> None:
        share = -1 - np.log(max(inputs / 8, 1))
        self.prior = np.array([0.5, *[share] * inputs, *[0.3] * inputs, -4])

    def covariance(self, x: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Return the covariance of the rows of `x`."""
        return np.exp(own[0]) * product_kernel(x, x, *self._factors(own))

    def gradient(
        self, x: np.ndarray, own: np.ndarray, covariance: np.ndarray, excess: np.ndarray
    ) -> np.ndarray:
        """Return the gradient that `Kernel.gradient` describes."""
        weighted = excess * covariance / 2
        return np.append(weighted.sum(), product_slopes(x, *self._factors(own), weighted))

    def predictor(self, x: np.ndarray, own: np.ndarray, weights: np.ndarray, mean: float) -> Frozen:
        """Return the posterior mean."""
        return KernelProduct(x, *self._factors(own), np.exp(own[0]) * weights, mean)

    @staticmethod
    def _factors(own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares, stretches = own[1:].reshape(2, -1)
        return expit(shares), np.exp(stretches)


class Ridges(Kernel):
    """A Matérn kernel on the inputs and on two learned sums of them.

    On logarithmic inputs such a sum is a product or a ratio, such as the work for each processor.
    """

    steps = 50

    def __init__(self, inputs: int) -> None:
        narrowing = min(8 / inputs, 1)
        self.prior = np.array([0, *[np.log(narrowing) / 2 - 0.7] * inputs, *[0] * 2 * inputs, -4])
        self.prior_variance = np.array([*[4] * (inputs + 1), *[narrowing] * 2 * inputs, 4])

    def start(self, x: np.ndarray, y: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Let the first sum start as the linear trend, and the second at random."""
        inputs, centred = x.shape[1], x - x.mean(axis=0)
        sums = generator.normal(0, 0.1, (inputs, 2))
        trend = np.linalg.solve(centred.T @ centred + np.eye(inputs), centred.T @ (y - y.mean()))
        sums[:, 0] = trend / (np.linalg.norm(trend) or 1)
        return np.concatenate([self.prior[: inputs + 1], sums.ravel(), self.prior[-1:]])

    def covariance(self, x: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Return the covariance of the rows of `x`."""
        points = x @ self._matrix(own)
        return np.exp(own[0]) * matern(points, points)

    def gradient(
        self, x: np.ndarray, own: np.ndarray, covariance: np.ndarray, excess: np.ndarray
    ) -> np.ndarray:
        """Return the gradient that `Kernel.gradient` describes."""
        by_point = gradient_by_point(points := x @ self._matrix(own), own[0], excess)
        by_scale, by_sum = (by_point * points)[:, :-2].sum(axis=0), x.T @ by_point[:, -2:]
        return np.array([np.vdot(excess, covariance) / 2, *by_scale, *by_sum.ravel()])

    def predictor(self, x: np.ndarray, own: np.ndarray, weights: np.ndarray, mean: float) -> Frozen:
        """Return the posterior mean."""
        matrix, weights = self._matrix(own), np.exp(own[0]) * weights[None]
        return Projected(
            matrix, KernelSum("matern", x @ matrix, np.ones((1, len(matrix) + 2)), weights, mean)
        )

    @staticmethod
    def _matrix(own: np.ndarray) -> np.ndarray:
        inputs = len(own) // 3
        return np.column_stack(
            [np.diag(np.exp(own[1 : inputs + 1])), own[inputs + 1 :].reshape(-1, 2)]
        )
