"""The step of `LevenbergMarquardt`, for many problems at once and with a damping for each."""

from collections.abc import Callable

import torch
from torch import Tensor

from somebus_sim.models.optimizers.levenberg_marquardt import MAX_ATTEMPTS
from somebus_sim.models.optimizers.linear_algebra import solve_each


def descend_together(
    weights: Tensor,
    loss: Tensor,
    mu: Tensor,
    gram: Tensor,
    gradient: Tensor,
    loss_at: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """Take one Levenberg-Marquardt step for each problem, updating the first three arguments.

    Args:
        weights: The parameters, shape (problems, parameters).
        loss: The sums of squared residuals, shape (problems,).
        mu: The dampings, shape (problems,).
        gram: JᵀJ, shape (problems, parameters, parameters).
        gradient: Jᵀr, shape (problems, parameters).
        loss_at: Takes the indices of some problems and trial weights for them, and returns their
            sums of squared residuals.

    Returns:
        Whether each problem found a step that lowered its loss, shape (problems,).
    """
    limits, moved = torch.finfo(loss.dtype), torch.zeros_like(loss, dtype=torch.bool)
    growth, pending = torch.full_like(mu, 2), torch.arange(len(loss), device=loss.device)
    for _ in range(MAX_ATTEMPTS):
        pending = pending[(mu[pending] > 0) & (mu[pending] < limits.max)]
        if not len(pending):
            break
        damping, slope = mu[pending], gradient[pending]
        step = solve_each(gram, pending, damping, -slope)  # NaN fails both tests below
        predicted_gain = (step * (damping[:, None] * step - slope)).sum(dim=1)
        trial = loss_at(pending, weights[pending] + step)
        gain = loss[pending] - trial
        is_tiny = predicted_gain <= limits.eps * loss[pending]
        is_better = ~is_tiny & (gain > 0)
        ratio = (gain / predicted_gain).clamp(max=1)
        relaxed = (damping * (1 - (2 * ratio - 1) ** 3).clamp(min=1 / 3)).clamp(min=limits.tiny)
        retried = torch.where(is_tiny, damping / 1000, damping * growth[pending])
        mu[pending] = torch.where(is_better, relaxed, retried)
        done = pending[is_better]
        weights[done] += step[is_better]
        loss[done], moved[done] = trial[is_better], True
        is_hopeless = is_tiny & (growth[pending] > 2)
        growth[pending] *= 2 - is_tiny.to(growth.dtype)
        pending = pending[~(is_better | is_hopeless)]
    return moved
