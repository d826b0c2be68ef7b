"""Find the most probable values of some parameters, with the Levenberg-Marquardt optimizer.

The data and the prior are both given as residuals in units of their standard deviations. Both get
the robust loss, so that neither a stray measurement nor a wrong guess can pull the rest far.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from somebus_sim.models.optimizers.levenberg_marquardt import LevenbergMarquardt
from somebus_sim.support.errors import held_warnings

Function = Callable[[np.ndarray], np.ndarray]

_MAX_STEPS = 60
# The loss is twice a negative log probability, so a gain this small changes no conclusion.
_SMALLEST_GAIN = 0.01


class Fit(NamedTuple):
    """The parameters at a minimum of the loss, and the loss there."""

    values: np.ndarray
    loss: float


def minimize(
    residuals: Function,
    jacobian: Function,
    start: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
) -> Fit:
    """Descend from `start` to a minimum of the robust loss, within the bounds."""
    values = torch.tensor(start, dtype=torch.float64, requires_grad=True)
    optimizer = LevenbergMarquardt([values], loss="soft_l1", bounds=bounds)

    def closure() -> torch.Tensor:
        return torch.from_numpy(residuals(values.detach().numpy()))

    def derivatives() -> torch.Tensor:
        return torch.from_numpy(jacobian(values.detach().numpy()))

    loss = np.inf
    # The optimizer warns if it ends on a kink, and the slower of two links makes many.
    with held_warnings():
        for _ in range(_MAX_STEPS):
            last_loss = loss
            loss = float(optimizer.step(closure, derivatives))
            if last_loss - loss < _SMALLEST_GAIN:
                break
    return Fit(values.detach().numpy().copy(), loss)
