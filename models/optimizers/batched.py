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
    """Update `weights`, `loss` and `mu`, a row a problem, and return which problems moved.

    `loss_at` takes some problems' numbers and weights for them.
    """
    limits, moved = torch.finfo(loss.dtype), torch.zeros_like(loss, dtype=torch.bool)
    growth, left = torch.full_like(mu, 2), torch.arange(len(loss), device=loss.device)
    for _ in range(MAX_ATTEMPTS):
        left = left[(mu[left] > 0) & (mu[left] < limits.max)]
        if not len(left):
            break
        damping, slope = mu[left], gradient[left]
        step = solve_each(gram, left, damping, -slope)  # NaN fails both tests below
        promised = (step * (damping[:, None] * step - slope)).sum(dim=1)
        trial = loss_at(left, weights[left] + step)
        gained = loss[left] - trial
        is_tiny = promised <= limits.eps * loss[left]
        is_better = ~is_tiny & (gained > 0)
        ratio = (gained / promised).clamp(max=1)
        relaxed = (damping * (1 - (2 * ratio - 1) ** 3).clamp(min=1 / 3)).clamp(min=limits.tiny)
        retried = torch.where(is_tiny, damping / 1000, damping * growth[left])
        mu[left] = torch.where(is_better, relaxed, retried)
        done = left[is_better]
        weights[done] += step[is_better]
        loss[done], moved[done] = trial[is_better], True
        is_hopeless = is_tiny & (growth[left] > 2)
        growth[left] *= 2 - is_tiny.to(growth.dtype)
        left = left[~(is_better | is_hopeless)]
    return moved
