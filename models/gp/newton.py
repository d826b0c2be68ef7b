"""Maximize a function by damped Newton steps, given an approximation of its curvature.

The damping is adapted as in Levenberg-Marquardt (Nielsen, 1999). `models.optimizers` does the same
for sums of squares, but needs torch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_FIRST_DAMPING = 1.0
_LONGEST_MOVE = 2.0  # of any entry in one step; for a logarithm, that is a factor of 7
_SMALLEST_GAIN = 0.1  # of a log density; less is a change that the data cannot tell from none
_FASTEST_RELIEF = 1 / 3  # the damping's factor after a step that went just as predicted
_PENALTY = 4  # its factor after a step that failed


class Quadratic(NamedTuple):
    """A function's value at a point, its gradient, and a positive definite negative Hessian."""

    value: float
    gradient: np.ndarray
    curvature: np.ndarray

    def gain(self, step: np.ndarray) -> float:
        """Return the predicted rise of the value."""
        return step @ self.gradient - step @ self.curvature @ step / 2

    def step(self, damping: float, is_free: np.ndarray) -> np.ndarray:
        """Return the damped Newton step in the entries that are free to move."""
        matrix = self.curvature[np.ix_(is_free, is_free)] + damping * np.eye(is_free.sum())
        step = np.zeros(len(is_free))
        step[is_free] = np.linalg.solve(matrix, self.gradient[is_free])
        return step / max(abs(step).max() / _LONGEST_MOVE, 1)


def maximize(
    expand: Callable[[np.ndarray], Quadratic],
    start: np.ndarray,
    bounds: tuple[float, float],
    steps: int,
) -> np.ndarray:
    """Return the best point after at most `steps` steps. `expand` gives a point's `Quadratic`."""
    low, high = bounds
    point = start
    here = expand(point)
    damping = _FIRST_DAMPING
    for _ in range(steps):
        has_room = np.where(here.gradient > 0, point < high, point > low)
        step = here.step(damping, has_room)
        predicted_gain = here.gain(step)
        if predicted_gain < _SMALLEST_GAIN:
            break
        candidate = (point + step).clip(low, high)
        there = expand(candidate)
        gain_ratio = (there.value - here.value) / predicted_gain
        if gain_ratio > 0:
            point = candidate
            here = there
            damping *= max(_FASTEST_RELIEF, 1 - (2 * gain_ratio - 1) ** 3)
        else:
            damping = _FIRST_DAMPING + _PENALTY * damping
    return point
