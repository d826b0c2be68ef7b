"""The step of `LevenbergMarquardt`, for many problems at once and with a damping for each."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from somebus_sim.models.optimizers.step import MAX_ATTEMPTS, relaxed
from somebus_sim.models.optimizers.systems import linear_algebra


class Searches(NamedTuple):
    """Where each problem stands in its search for a step. The first dimension runs over problems.

    Attributes:
        weights: The parameters.
        loss: The sum of squared residuals.
        mu: The damping.
        growth: What the next rejection multiplies the damping by. It is 2 at the start of a step.
    """

    weights: Tensor
    loss: Tensor
    mu: Tensor
    growth: Tensor


def descend_together(
    searches: Searches, gram: Tensor, gradient: Tensor, loss_at: Callable[[Tensor, Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """Search for one Levenberg-Marquardt step for each problem, and update `searches` in place.

    On a GPU each problem gets one attempt, so that nothing waits for the device. If that fails, its
    search goes on in the next call.

    Args:
        searches: The problems' states.
        gram: JᵀJ, shape (problems, parameters, parameters).
        gradient: Jᵀr, shape (problems, parameters).
        loss_at: Takes the indices of some problems and trial weights for them, and returns their
            sums of squared residuals.

    Returns:
        Whether each problem took a step, and whether it gave up.
    """
    limits, pending = torch.finfo(gram.dtype), torch.arange(len(gram), device=gram.device)
    moved, gave_up = gram.new_zeros(2, len(gram), dtype=torch.bool)
    while len(pending):
        weights, loss, mu, growth = (each[pending] for each in searches)
        slope = gradient[pending]
        step = linear_algebra.solve_each(gram, pending, mu, -slope)  # NaN fails both tests below
        predicted = (step * (mu[:, None] * step - slope)).sum(dim=1)
        trial = loss_at(pending, weights + step)
        is_tiny = predicted <= limits.eps * loss
        is_better = ~is_tiny & (trial < loss)
        retried = torch.where(is_tiny, mu / 1000, mu * growth)
        is_spent = (growth >= 2.0**MAX_ATTEMPTS) | ~((retried > 0) & (retried < limits.max))
        is_hopeless = ~is_better & (is_spent | (is_tiny & (growth > 2)))
        searches.weights[pending] = (weights + step).where(is_better[:, None], weights)
        searches.loss[pending] = trial.where(is_better, loss)
        searches.mu[pending] = relaxed(mu, (loss - trial) / predicted).where(is_better, retried)
        searches.growth[pending] = growth.where(is_tiny, 2 * growth).masked_fill(is_better, 2)
        moved[pending], gave_up[pending] = is_better, is_hopeless
        if not linear_algebra.is_on_host(gram):
            break
        pending = pending[~(is_better | is_hopeless)]
    return moved, gave_up
