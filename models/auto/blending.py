"""Weigh the members of a blend by their errors on held-out designs."""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from somebus_sim.models.auto.members import Member
from somebus_sim.models.saving.blends import Consensus

_SMALLEST_WEIGHT = 0.03  # a member with less weight would slow prediction for little gain
_EVEN_ROWS = 3000  # `evenness` is the penalty for this many rows, and fewer rows get more


def blended(
    members: list[Member], y: np.ndarray, is_relative: bool, evenness: float
) -> tuple[Consensus, np.ndarray, float]:
    """Return the blend, its held-out predictions of `y`, and their optimism."""
    floor = y.min() / 1000 if is_relative else 0.0 if y.min() >= 0 else -np.inf
    held_out = np.array([member.held_out for member in members]).clip(floor)
    errors = np.log(held_out / y) if is_relative else held_out - y
    if is_relative:  # the mean size of the errors matters then, and not that of their squares
        usual = np.median(abs(errors), axis=0)
        errors = errors / np.sqrt(usual + (np.median(usual) or usual.max() or 1))
    optimism = np.array([member.optimism for member in members])
    weights = _weights(
        errors * optimism[:, None] ** (1 + is_relative), evenness * _EVEN_ROWS / max(len(y), 100)
    )
    used = np.flatnonzero(weights)
    models, held_out = [members[each].model for each in used], held_out[used]
    blend = Consensus(models, weights[used], floor, is_relative, np.zeros(2))
    if is_relative:
        # If the logarithm's variance is v, the relative error is least at its mean less v.
        mean, disagreement = blend.moments(held_out)
        variance = np.pi / 2 * abs(mean - np.log(y)).mean() ** 2
        # The members' disagreement shows how v differs from design to design, if they do disagree.
        is_local = disagreement.mean() > 1e-3 * variance
        discount = [0, variance / disagreement.mean()] if is_local else [variance, 0]
        blend = replace(blend, discount=np.array(discount, np.float64))
    return blend, blend.combine(held_out), float(weights @ optimism)


def _weights(errors: np.ndarray, penalty: float) -> np.ndarray:
    """Return the non-negative weights with sum 1 that give the blend the least error.

    `errors` has shape (members, rows). A ridge `penalty` draws the weights towards equality.
    """
    count = len(errors)
    errors = errors / (np.linalg.norm(errors, axis=1).min() or np.linalg.norm(errors) * 1e-12 or 1)
    rows = np.vstack([errors.T, np.sqrt(penalty) * np.eye(count), np.ones(count)])
    # The last row only pulls the sum towards 1, but rescaling then gives the exact solution.
    weights = nnls(rows, (np.arange(len(rows)) == len(rows) - 1).astype(float), maxiter=1000)[0]
    weights[weights < _SMALLEST_WEIGHT * weights.sum()] = 0
    return weights / weights.sum()
