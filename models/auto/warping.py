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
    they would overfit, so then they all move together.
    """
    linear, logarithmic, inputs = UnitCube.learn(x, False), UnitCube.learn(x, True), x.shape[1]
    hints = np.where(UnitCube.learn(x).floors > 0, _HINT, -_HINT)
    some = generator.permutation(len(x))[:_ROWS]
    plain, y = linear.apply(x[some]), (y[some] - y.mean()) / (y.std() or 1.0)
    bend = logarithmic.apply(x[some]) - plain
    if not bend.any():
        return Warped(linear, logarithmic, np.zeros(inputs))
    ties = (
        np.eye(inputs)
        if len(x) >= _ROWS_A_SHARE * np.count_nonzero(logarithmic.floors)
        else np.ones((inputs, 1))
    )
    offset = -0.7 - 0.5 * np.log(max(inputs / 8, 1))
    prior = np.array([0, *[offset] * inputs, *[0] * ties.shape[1], -4])
    variance = np.array(
        [*[_VARIANCE] * (inputs + 1), *[_SHARE_VARIANCE] * ties.shape[1], _VARIANCE]
    )

    def shares_of(logs: np.ndarray) -> np.ndarray:
        return expit(hints + ties @ logs[inputs + 1 : -1])

    def negated(logs: np.ndarray) -> tuple[float, np.ndarray]:
        stretches, shares, noise = np.exp(logs[1 : inputs + 1]), shares_of(logs), np.exp(logs[-1])
        points = (plain + shares * bend) * stretches
        covariance = np.exp(logs[0]) * matern(points, points)
        cost, excess = misfit(covariance.copy(), np.full(len(y), noise), y)
        by_point, pull = gradient_by_point(points, logs[0], excess), (logs - prior) / variance
        by_share = (by_point * bend).sum(axis=0) * stretches * shares * (1 - shares)
        gradient = [
            np.vdot(excess, covariance) / 2,
            *(by_point * points).sum(axis=0),
            *by_share @ ties,
            excess.trace() * noise / 2,
        ]
        return cost + (logs - prior) @ pull / 2, gradient + pull

    shares = shares_of(most_probable(negated, prior, _STEPS))
    return Warped(
        linear, logarithmic, np.where(abs(shares - shares.round()) < _PURE, shares.round(), shares)
    )
