"""Robust losses, which let a large residual count for less than its square.

They are those of SciPy's `least_squares`, under the same names.
"""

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
        value=lambda z: torch.where(z <= 1, z, 2 * z.sqrt() - 1),
        slope=lambda z: z.clamp(min=1).rsqrt(),
        curvature=lambda z: torch.where(z <= 1, 0, -0.5 * z**-1.5),
    ),
    "soft_l1": RobustLoss(
        value=lambda z: 2 * z / ((1 + z).sqrt() + 1),  # 2 (√(1 + z) − 1), without its cancellation
        slope=lambda z: (1 + z).rsqrt(),
        curvature=lambda z: -0.5 * (1 + z) ** -1.5,
    ),
    "cauchy": RobustLoss(
        value=torch.log1p,
        slope=lambda z: 1 / (1 + z),
        curvature=lambda z: -((1 + z) ** -2),
    ),
}
