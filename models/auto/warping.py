"""Choose for each input how far towards its logarithm a model should take it."""

import numpy as np
from scipy.special import expit

from somebus_sim.models.auto.other_kernels import gradient_by_point
from somebus_sim.models.auto.posterior import misfit, most_probable
from somebus_sim.models.kernels import matern
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.models.saving.frozen import Warped

_ROWS, _STEPS, _ROWS_A_SHARE = 300, 30, 7
_HINT = 1.5  # the prior logit of an input's share, signed by how its values are spaced
_VARIANCE, _SHARE_VARIANCE = 4.0, 9.0
_PURE = 0.07  # a share this near 0 or 1 is rounded, so that an exact law stays exact


def learn_warp(x: np.ndarray, y: np.ndarray, generator: np.random.Generator) -> Warped:
    """Return the scaling of `x` under which a Gaussian process explains `y` best.

    The shares are fitted together with the process's length scales. With many inputs and few rows
    they would overfit, so then they all move together. An input that includes 0 is read as
    log(x + shift), and its shift is fitted too.
    """
    warps = _Warps(x, y, generator)
    if not warps.can_bend:
        return Warped(warps.linear, warps.linear, np.zeros(x.shape[1]))
    return warps.warped(most_probable(warps.negated, warps.prior, _STEPS))


class _Warps:
    """The scalings of some inputs, and the posterior of a Gaussian process under each.

    The parameters are the log variance, the log inverse length scales, the logits of the shares,
    the logarithms of the shifts, and the log noise variance.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, generator: np.random.Generator) -> None:
        inputs = x.shape[1]
        some = generator.permutation(len(x))[:_ROWS]
        self._all_x = x
        self._x = x[some]
        self._y = (y[some] - y.mean()) / (y.std() or 1.0)

        self.linear = UnitCube.learn(x, False)
        logarithmic = UnitCube.learn(x, True)
        self._floors = logarithmic.floors
        self._plain = self.linear.apply(self._x)
        self._logged = logarithmic.apply(self._x)
        self.can_bend = self._floors.any()
        self._shifted = np.flatnonzero((self._floors > 0) & (x.min(axis=0) == 0))
        self._hints = np.where(UnitCube.learn(x).floors > 0, _HINT, -_HINT)

        has_enough_rows = len(x) >= _ROWS_A_SHARE * np.count_nonzero(self._floors)
        self._ties = np.eye(inputs) if has_enough_rows else np.ones((inputs, 1))
        sizes = [1, inputs, self._ties.shape[1], len(self._shifted), 1]
        self._splits = np.cumsum(sizes[:-1])
        log_stretch = -0.7 - 0.5 * np.log(max(inputs / 8, 1))  # more inputs give longer distances
        self.prior = np.repeat([0, log_stretch, 0, 0, -4], sizes)
        variances = [_VARIANCE, _VARIANCE, _SHARE_VARIANCE, _VARIANCE, _VARIANCE]
        self._variance = np.repeat(variances, sizes)

    def warped(self, parameters: np.ndarray) -> Warped:
        """Return the scaling that the parameters stand for."""
        _, _, logits, log_shifts, _ = np.split(parameters, self._splits)
        shares = expit(self._hints + self._ties @ logits)
        shares = np.where(abs(shares - shares.round()) < _PURE, shares.round(), shares)
        shifts = np.zeros(len(shares))
        shifts[self._shifted] = self._floors[self._shifted] * np.exp(log_shifts)
        logarithmic = UnitCube.learn(self._all_x + shifts, True)
        return Warped(self.linear, logarithmic, shares, shifts=shifts)

    def negated(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log posterior and its gradient."""
        log_variance, log_stretches, logits, log_shifts, log_noise = np.split(
            parameters, self._splits
        )
        stretches = np.exp(log_stretches)
        shares = expit(self._hints + self._ties @ logits)
        noise = np.exp(log_noise)
        logged = self._logged.copy()
        logged[:, self._shifted], logged_by_shift = self._shifted_logarithms(log_shifts)
        bend = logged - self._plain
        points = (self._plain + shares * bend) * stretches
        covariance = np.exp(log_variance) * matern(points, points)
        cost, excess = misfit(covariance.copy(), noise.repeat(len(points)), self._y)

        by_point = gradient_by_point(points, log_variance[0], excess)
        by_share = (by_point * bend).sum(axis=0) * stretches * shares * (1 - shares)
        by_logged = (by_point * stretches * shares)[:, self._shifted]
        gradient = np.hstack(
            [
                np.vdot(excess, covariance) / 2,
                (by_point * points).sum(axis=0),
                by_share @ self._ties,
                (by_logged * logged_by_shift).sum(axis=0),
                excess.trace() * noise / 2,
            ]
        )
        pull = (parameters - self.prior) / self._variance
        return cost + (parameters - self.prior) @ pull / 2, gradient + pull

    def _shifted_logarithms(self, log_shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return log(x + shift) scaled to [0, 1], and its derivative by the log of the shift."""
        shifts = self._floors[self._shifted] * np.exp(log_shifts)
        x = self._x[:, self._shifted]
        highest = self.linear.width[self._shifted]
        width = np.log1p(highest / shifts)
        scaled = np.log1p(x / shifts) / width
        derivative = (scaled * highest / (highest + shifts) - x / (x + shifts)) / width
        return scaled, derivative
