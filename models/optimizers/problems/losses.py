"""Robust losses, which let a large residual count for less than its square."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class RobustLoss(NamedTuple):
    """A function of z = (residual / scale)², and its first two derivatives."""

    value: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]
    curvature: Callable[[Tensor], Tensor]


ROBUST_LOSSES = {
    "huber": RobustLoss(
        lambda z: torch.where(z <= 1, z, 2 * z.sqrt() - 1),
        lambda z: z.clamp(min=1).rsqrt(),
        lambda z: torch.where(z <= 1, 0, -0.5 * z**-1.5),
    ),
    "soft_l1": RobustLoss(
        lambda z: 2 * z / ((1 + z).sqrt() + 1),  # 2 (√(1 + z) − 1), without its cancellation
        lambda z: (1 + z).rsqrt(),
        lambda z: -0.5 * (1 + z) ** -1.5,
    ),
    "cauchy": RobustLoss(torch.log1p, lambda z: 1 / (1 + z), lambda z: -((1 + z) ** -2)),
}
