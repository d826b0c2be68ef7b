"""Choose for each input how far towards its logarithm a model should take it.

This is input warping (Snoek and others, 2014): the warp is part of a Gaussian process's kernel, and
is fitted with the length scales. A warped input is a mixture of the input and its logarithm, each
scaled to [0, 1]. The logarithm of an input that includes 0 is log(x + shift), with a fitted shift.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from somebus_sim.models.auto.processes import NOISE, smooth_kernel
from somebus_sim.models.gp.kernels import WEAK_PRIOR, Kernel, Matern
from somebus_sim.models.gp.observations import Observations
from somebus_sim.models.gp.process import GaussianProcess
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.models.saving.transforms import Warped

_TUNING_ROWS = 200  # a share for each input needs fewer than a model does
_STEPS = 30
_ROWS_FOR_OWN_SHARE = 7  # with fewer rows for each input, separate shares would overfit
_SPACING_LOGIT = 1.5  # how much an input's spacing, geometric or even, hints at its share
_LOGIT_PRIOR_VARIANCE = 9.0
_NEARLY_PURE = 0.07  # a share this near 0 or 1 is rounded, so that an exact law stays exact


def learn_warp(
    x: np.ndarray, y: np.ndarray, generator: np.random.Generator, weights: np.ndarray | None = None
) -> Warped:
    """Return the scaling of the inputs `x` under which a Gaussian process explains `y` best."""
    tuning_rows = generator.permutation(len(x))[:_TUNING_ROWS]
    prior = WarpedMatern.prior_for(x)
    if not prior.logarithmic.floors.any():  # no input has a logarithm
        return Warped(prior.linear, prior.linear, np.zeros(x.shape[1]))
    noise_factors = None if weights is None else 1 / weights
    data = Observations.of(x, y, noise_factors).take(tuning_rows)
    kernel = GaussianProcess(prior, NOISE).fit(data, _STEPS).kernel
    assert isinstance(kernel, WarpedMatern)

    shares = kernel.shares
    is_nearly_pure = abs(shares - shares.round()) < _NEARLY_PURE
    shares = np.where(is_nearly_pure, shares.round(), shares)
    shifts = np.zeros(len(shares))
    shifts[kernel.shifted] = kernel.shifts
    logarithmic = UnitCube.learn(x + shifts, logarithms=True)
    return Warped(kernel.linear, logarithmic, shares, shifts=shifts)


@dataclass(frozen=True)
class WarpedMatern(Kernel):
    """A Matérn kernel on warped inputs. It takes the inputs in their own units.

    Attributes:
        base: The kernel on the warped inputs.
        linear: The linear scaling of the inputs.
        logarithmic: Their logarithmic scaling, without shifts.
        hints: The logit of each input's share of the logarithm, before the data have a say.
        logits: What the data add to those: a number for each input, or one for them all.
        shifted: The indices of the inputs that include 0 and have a logarithm.
        log_shifts: The logarithm of each one's shift, in multiples of its least positive value.
    """

    base: Matern
    linear: UnitCube
    logarithmic: UnitCube
    hints: np.ndarray
    logits: np.ndarray
    shifted: np.ndarray
    log_shifts: np.ndarray

    @classmethod
    def prior_for(cls, x: np.ndarray) -> Self:
        """Return the kernel from which the fit to the inputs `x` starts."""
        rows, inputs = x.shape
        logarithmic = UnitCube.learn(x, logarithms=True)
        has_logarithm = logarithmic.floors > 0
        is_geometric = UnitCube.learn(x).floors > 0
        has_enough_rows = rows >= _ROWS_FOR_OWN_SHARE * has_logarithm.sum()
        shifted = np.flatnonzero(has_logarithm & (x.min(axis=0) == 0))
        return cls(
            base=smooth_kernel(inputs),
            linear=UnitCube.learn(x, logarithms=False),
            logarithmic=logarithmic,
            hints=np.where(is_geometric, _SPACING_LOGIT, -_SPACING_LOGIT),
            logits=np.zeros(inputs if has_enough_rows else 1),
            shifted=shifted,
            log_shifts=np.zeros(len(shifted)),
        )

    @property
    def shares(self) -> np.ndarray:
        """The share of the logarithm in each warped input."""
        return expit(self.hints + self.logits)

    @property
    def shifts(self) -> np.ndarray:
        """The shift of each of the `shifted` inputs, in its own units."""
        return self.logarithmic.floors[self.shifted] * np.exp(self.log_shifts)

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the covariance between the rows of `a` and of `b`."""
        warped_a, _ = self._warp(a)
        warped_b = warped_a if b is a else self._warp(b)[0]
        return self.base(warped_a, warped_b)

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        """Return the variance, which is the same at every row."""
        return self.base.diagonal(x)

    @property
    def theta(self) -> np.ndarray:
        """The `theta` of `base`, then `logits`, then `log_shifts`."""
        return np.concatenate([self.base.theta, self.logits, self.log_shifts])

    @property
    def theta_variance(self) -> np.ndarray:
        """The prior variance of each entry of `theta`."""
        of_logits = np.full(len(self.logits), _LOGIT_PRIOR_VARIANCE)
        of_shifts = np.full(len(self.log_shifts), WEAK_PRIOR)
        return np.concatenate([self.base.theta_variance, of_logits, of_shifts])

    def with_theta(self, theta: np.ndarray) -> Self:
        """Return the kernel with other hyperparameters."""
        shifts_start = len(theta) - len(self.log_shifts)
        logits_start = shifts_start - len(self.logits)
        return replace(
            self,
            base=self.base.with_theta(theta[:logits_start]),
            logits=theta[logits_start:shifts_start],
            log_shifts=theta[shifts_start:],
        )

    def gradient(self, x: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
        """Return the gradient that `Kernel.gradient` describes, by the chain rule."""
        shares = self.shares
        warped, warped_by_share = self._warp(x)
        by_base, by_warped = self.base.gradients(warped, sensitivity)

        by_logit = (by_warped * warped_by_share).sum(axis=0) * shares * (1 - shares)
        if len(self.logits) == 1:
            by_logit = by_logit.sum(keepdims=True)

        by_logarithm = (by_warped * shares)[:, self.shifted]
        _, logarithm_by_shift = self._shifted_logarithms(x)
        by_shift = (by_logarithm * logarithm_by_shift).sum(axis=0)
        return np.concatenate([by_base, by_logit, by_shift])

    def _warp(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the warped inputs, and their derivatives by the shares."""
        plain = self.linear.apply(x)
        logarithms = self.logarithmic.apply(x)
        if len(self.shifted):
            logarithms[:, self.shifted], _ = self._shifted_logarithms(x)
        difference = logarithms - plain
        return plain + self.shares * difference, difference

    def _shifted_logarithms(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return log(x + shift) scaled to [0, 1], and its derivative by the log of the shift."""
        shifts = self.shifts
        values = x[:, self.shifted]
        highest = self.linear.width[self.shifted]
        width = np.log1p(highest / shifts)
        scaled = np.log1p(values / shifts) / width
        derivative = (scaled * highest / (highest + shifts) - values / (values + shifts)) / width
        return scaled, derivative
