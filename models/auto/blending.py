"""Weigh the members of a blend by their errors on held-out designs.

This is stacked regression (Breiman, 1996): the weights are found by non-negative least squares.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from somebus_sim.models.saving.blends import Consensus
from somebus_sim.models.saving.frozen import Frozen

_SMALLEST_WEIGHT = 0.03  # a member with less weight would slow prediction for little gain
_EVENNESS_ROWS = 3000  # `evenness` is the penalty for this many rows, and fewer rows get more
_FEWEST_EVENNESS_ROWS = 100  # below this, the penalty grows no further
_RELATIVE_FLOOR = 1e-3  # of the least target; a member may predict 0, which has no logarithm
_LEAST_DISAGREEMENT = 1e-3  # of the error's variance; members that differ less tell nothing of it
# The weights are fitted to the held-out rows, which makes the blend's errors there too small: by
# about this share, divided by the root of the number of rows.
_WEIGHTS_OPTIMISM = 1.2


class Member(NamedTuple):
    """A fitted model, and its predictions for some designs that it had not learned.

    `optimism` is how many times larger its errors will be on new designs than on these.
    """

    model: Frozen
    held_out: np.ndarray
    optimism: float = 1.0


def prediction_floor(y: np.ndarray, is_relative: bool) -> float:
    """Return the least prediction that makes sense for a target with the values `y`."""
    if is_relative:
        return _RELATIVE_FLOOR * y.min()
    return 0.0 if y.min() >= 0 else -np.inf


def blended(
    members: list[Member],
    y: np.ndarray,
    is_relative: bool,
    evenness: float,
    row_weights: np.ndarray | None = None,
) -> tuple[Consensus, np.ndarray, float]:
    """Return the blend, its held-out predictions of `y`, and the optimism of their large errors."""
    floor = prediction_floor(y, is_relative)
    held_out = np.array([member.held_out for member in members]).clip(floor)
    optimism = np.array([member.optimism for member in members])
    if is_relative:
        errors = _for_least_absolute(np.log(held_out / y)) * optimism[:, None] ** 2
    else:
        errors = (held_out - y) * optimism[:, None]
    if row_weights is not None:
        errors = errors * np.sqrt(row_weights)
    penalty = evenness * _EVENNESS_ROWS / max(len(y), _FEWEST_EVENNESS_ROWS)
    weights = _stacking_weights(errors, penalty)

    used = np.flatnonzero(weights)
    models = [members[index].model for index in used]
    held_out = held_out[used]
    blend = Consensus(models, weights[used], floor, is_relative, discount=np.zeros(2))
    if is_relative:
        blend = replace(blend, discount=_discount(blend, held_out, y, row_weights))
    weights_optimism = 1 + _WEIGHTS_OPTIMISM / np.sqrt(len(y))
    # The weights suit the mean error, so the large errors have less of their optimism.
    return blend, blend.combine(held_out), float(weights @ optimism * np.sqrt(weights_optimism))


def _for_least_absolute(errors: np.ndarray) -> np.ndarray:
    """Rescale each row's errors, so that least squares minimizes about their mean size.

    This is one step of iteratively reweighted least squares.
    """
    sizes = np.median(abs(errors), axis=0)
    softening = np.median(sizes) or sizes.max() or 1  # so that no size is 0
    return errors / np.sqrt(sizes + softening)


def _stacking_weights(errors: np.ndarray, penalty: float) -> np.ndarray:
    """Return the non-negative weights with sum 1 that give the blend the least error.

    `errors` has shape (members, rows). A ridge `penalty` draws the weights towards equality.
    """
    # The penalty is relative to the best member's error, which may be 0.
    best_error = np.linalg.norm(errors, axis=1).min()
    unit = best_error or 1e-12 * np.linalg.norm(errors) or 1
    count = len(errors)
    equations = np.vstack([errors.T / unit, np.sqrt(penalty) * np.eye(count), np.ones(count)])
    # The last equation only pulls the sum towards 1, but rescaling then gives the exact solution.
    wanted = np.zeros(len(equations))
    wanted[-1] = 1
    weights, _ = nnls(equations, wanted, maxiter=1000)
    weights[weights < _SMALLEST_WEIGHT * weights.sum()] = 0
    return weights / weights.sum()


def _discount(
    blend: Consensus, held_out: np.ndarray, y: np.ndarray, row_weights: np.ndarray | None
) -> np.ndarray:
    """Return the `Consensus.discount` that gives the least relative error.

    If a logarithm is normal with variance v, that error is least at its mean less v.
    """
    mean, disagreement = blend.moments(held_out)
    mean_error = np.average(abs(mean - np.log(y)), weights=row_weights)
    variance = np.pi / 2 * mean_error**2  # as for a normal distribution
    # The members' disagreement shows how v differs from design to design.
    if disagreement.mean() > _LEAST_DISAGREEMENT * variance:
        return np.array([0.0, variance / disagreement.mean()])
    return np.array([variance, 0.0])
