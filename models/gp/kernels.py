"""Kernels, which say how alike a function's values are at two rows of inputs.

A kernel is a small immutable object that holds its hyperparameters. For fitting, it also gives them
as one vector of unconstrained numbers, `theta`, most of which are logarithms. Each entry of `theta`
has a normal prior, whose mean is the value that the kernel was built with.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from somebus_sim.models.gp.covariances import (
    anova,
    log_anova_gradient,
    matern,
    matern_gradient,
    matern_jacobian,
)

WEAK_PRIOR = 4.0  # as the variance of a logarithm, this allows a factor of 7 either way
_USUAL_INPUTS = 8


def input_crowding(inputs: int) -> float:
    """Return how many times more inputs there are than usual, but at least 1.

    Squared distances in the unit cube grow with the number of inputs. So a prior length scale
    should grow with the root of this factor (Hvarfner, Hellsten and Nardi, 2024).
    """
    return max(inputs / _USUAL_INPUTS, 1)


class Kernel(ABC):
    """A covariance function with hyperparameters. Two kernels can be added with `+`."""

    @abstractmethod
    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the covariance between the rows of `a` and of `b`, as a new matrix."""

    @abstractmethod
    def diagonal(self, x: np.ndarray) -> np.ndarray:
        """Return the variance at each row of `x`."""

    @property
    @abstractmethod
    def theta(self) -> np.ndarray:
        """The hyperparameters as one vector of unconstrained numbers."""

    @property
    @abstractmethod
    def theta_variance(self) -> np.ndarray:
        """The prior variance of each entry of `theta`."""

    @abstractmethod
    def with_theta(self, theta: np.ndarray) -> Self:
        """Return a kernel of the same kind with other hyperparameters."""

    @abstractmethod
    def gradient(self, x: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
        """Return the gradient of a number by `theta`.

        `sensitivity` is the gradient of that number by the covariance matrix `self(x, x)`.
        """

    def jacobian(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the derivatives of `self(x, x) @ weights` by `theta`, shape (rows, theta).

        Only a kernel that is fitted by Newton's method needs this.
        """
        raise NotImplementedError

    def __add__(self, other: "Kernel") -> "Sum":
        return Sum(self, other)


@dataclass(frozen=True)
class Sum(Kernel):
    """The kernel of the sum of two independent functions."""

    first: Kernel
    second: Kernel

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the sum of the two covariances."""
        covariance = self.first(a, b)
        covariance += self.second(a, b)
        return covariance

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        """Return the sum of the two variances."""
        return self.first.diagonal(x) + self.second.diagonal(x)

    @property
    def theta(self) -> np.ndarray:
        """The first kernel's `theta`, followed by the second's."""
        return np.append(self.first.theta, self.second.theta)

    @property
    def theta_variance(self) -> np.ndarray:
        """The prior variance of each entry of `theta`."""
        return np.append(self.first.theta_variance, self.second.theta_variance)

    def with_theta(self, theta: np.ndarray) -> Self:
        """Return the sum with other hyperparameters."""
        split = len(self.first.theta)
        first = self.first.with_theta(theta[:split])
        second = self.second.with_theta(theta[split:])
        return replace(self, first=first, second=second)

    def gradient(self, x: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
        """Return the two gradients, one after the other."""
        return np.append(self.first.gradient(x, sensitivity), self.second.gradient(x, sensitivity))

    def jacobian(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the two Jacobians, side by side."""
        return np.hstack([self.first.jacobian(x, weights), self.second.jacobian(x, weights)])


@dataclass(frozen=True)
class Matern(Kernel):
    """The Matérn 5/2 kernel, for functions that are twice differentiable.

    Attributes:
        length_scale: For each input, about how far it must move to change the function.
        variance: The variance of the function's values.
        prior_variance: The prior variance of each entry of `theta`.
    """

    length_scale: np.ndarray
    variance: float = 1.0
    prior_variance: float = WEAK_PRIOR

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the covariance between the rows of `a` and of `b`."""
        return matern(a / self.length_scale, b / self.length_scale, self.variance)

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        """Return the variance, which is the same at every row."""
        return np.full(len(x), self.variance)

    @property
    def theta(self) -> np.ndarray:
        """The logarithms of the variance and of the inverse length scales."""
        return np.log(np.append(self.variance, 1 / self.length_scale))

    @property
    def theta_variance(self) -> np.ndarray:
        """The prior variance of each entry of `theta`."""
        return np.full(1 + len(self.length_scale), self.prior_variance)

    def with_theta(self, theta: np.ndarray) -> Self:
        """Return the kernel with other hyperparameters."""
        return replace(self, variance=np.exp(theta[0]), length_scale=np.exp(-theta[1:]))

    def gradient(self, x: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
        """Return the gradient that `Kernel.gradient` describes."""
        return self.gradients(x, sensitivity)[0]

    def gradients(self, x: np.ndarray, sensitivity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient by `theta`, and the one by `x` for kernels that transform inputs."""
        points = x / self.length_scale
        by_variance, by_point = matern_gradient(points, self.variance, sensitivity)
        by_scale = (by_point * points).sum(axis=0)
        return np.append(by_variance, by_scale), by_point / self.length_scale

    def jacobian(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the Jacobian that `Kernel.jacobian` describes."""
        return self.variance * matern_jacobian(x / self.length_scale, weights)


@dataclass(frozen=True)
class DotProduct(Kernel):
    """The kernel of a linear trend that is 0 at the centre of the unit cube.

    Attributes:
        variance: The variance of the slope along each input.
        prior_variance: The prior variance of its logarithm.
    """

    variance: float = 1.0
    prior_variance: float = WEAK_PRIOR

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the covariance between the rows of `a` and of `b`."""
        return self.variance * (a - 0.5) @ (b - 0.5).T

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        """Return the variance at each row, which grows away from the centre."""
        return self.variance * ((x - 0.5) ** 2).sum(axis=1)

    @property
    def theta(self) -> np.ndarray:
        """The logarithm of the variance."""
        return np.log([self.variance])

    @property
    def theta_variance(self) -> np.ndarray:
        """The prior variance of `theta`."""
        return np.array([self.prior_variance])

    def with_theta(self, theta: np.ndarray) -> Self:
        """Return the kernel with another variance."""
        return replace(self, variance=np.exp(theta[0]))

    def gradient(self, x: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
        """Return the gradient that `Kernel.gradient` describes."""
        return np.array([np.vdot(sensitivity, self(x, x))])


@dataclass(frozen=True)
class Anova(Kernel):
    """An ANOVA kernel: the product over the inputs of 1 − share + share · exp(−distance / length).

    Multiplied out, it is a sum of main effects, effects of pairs, and so on (Durrande and others,
    2013). Each effect is rough, so it can follow a cliff between two levels of an input.

    Attributes:
        shares: For each input, the share of the variance that depends on it, between 0 and 1.
        length_scale: For each input, about how far it must move to change the function.
        variance: The variance of the function's values.
    """

    shares: np.ndarray
    length_scale: np.ndarray
    variance: float = 1.0

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the covariance between the rows of `a` and of `b`."""
        covariance = anova(a, b, self.shares, 1 / self.length_scale)
        covariance *= self.variance
        return covariance

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        """Return the variance, which is the same at every row."""
        return np.full(len(x), self.variance)

    @property
    def theta(self) -> np.ndarray:
        """The log variance, the logits of the shares, and the log inverse length scales."""
        return np.hstack([np.log(self.variance), logit(self.shares), -np.log(self.length_scale)])

    @property
    def theta_variance(self) -> np.ndarray:
        """The prior variance of each entry of `theta`."""
        return np.full(len(self.theta), WEAK_PRIOR)

    def with_theta(self, theta: np.ndarray) -> Self:
        """Return the kernel with other hyperparameters."""
        logits, log_inverse_scales = theta[1:].reshape(2, -1)
        length_scale = np.exp(-log_inverse_scales)
        variance = np.exp(theta[0])
        return replace(self, shares=expit(logits), length_scale=length_scale, variance=variance)

    def gradient(self, x: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
        """Return the gradient that `Kernel.gradient` describes."""
        by_log_covariance = self(x, x)
        by_log_covariance *= sensitivity
        by_factors = log_anova_gradient(x, self.shares, 1 / self.length_scale, by_log_covariance)
        return np.append(by_log_covariance.sum(), by_factors)


@dataclass(frozen=True)
class ProjectedMatern(Kernel):
    """A Matérn 5/2 kernel on the inputs and on a few learned weighted sums of them.

    On logarithmic inputs such a sum is a product or a ratio, such as the work for each processor.

    Attributes:
        base: The kernel on the inputs alone.
        directions: The weights of the sums, shape (inputs, sums).
        direction_variance: The prior variance of each of those weights.
    """

    base: Matern
    directions: np.ndarray
    direction_variance: float = 1.0

    @property
    def projection(self) -> np.ndarray:
        """The matrix that takes a row to its scaled inputs, followed by its sums."""
        return np.column_stack([np.diag(1 / self.base.length_scale), self.directions])

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the covariance between the rows of `a` and of `b`."""
        projection = self.projection
        return matern(a @ projection, b @ projection, self.base.variance)

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        """Return the variance, which is the same at every row."""
        return self.base.diagonal(x)

    @property
    def theta(self) -> np.ndarray:
        """The `theta` of `base`, followed by the directions."""
        return np.append(self.base.theta, self.directions)

    @property
    def theta_variance(self) -> np.ndarray:
        """The prior variance of each entry of `theta`."""
        of_directions = np.full(self.directions.size, self.direction_variance)
        return np.append(self.base.theta_variance, of_directions)

    def with_theta(self, theta: np.ndarray) -> Self:
        """Return the kernel with other hyperparameters."""
        split = len(theta) - self.directions.size
        directions = theta[split:].reshape(self.directions.shape)
        return replace(self, base=self.base.with_theta(theta[:split]), directions=directions)

    def gradient(self, x: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
        """Return the gradient that `Kernel.gradient` describes."""
        inputs = x.shape[1]
        points = x @ self.projection
        by_variance, by_point = matern_gradient(points, self.base.variance, sensitivity)
        by_scale = (by_point * points)[:, :inputs].sum(axis=0)
        by_direction = x.T @ by_point[:, inputs:]
        return np.concatenate([[by_variance], by_scale, by_direction.ravel()])
