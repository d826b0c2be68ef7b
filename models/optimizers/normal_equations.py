"""The damped linear system of a Levenberg-Marquardt step."""

import math
from collections.abc import Iterable

from torch import Tensor

from somebus_sim.models.optimizers.linear_algebra import add_gram, solve_damped
from somebus_sim.support.errors import InputError

MAX_SYSTEM_SIZE = 10_000  # a step holds three square matrices of this size: 2.4 GB in float64


def check_marquardt_size(weights: int, residuals: int) -> None:
    """Raise `InputError` if a step with this many weights and residuals needs too much memory."""
    if min(weights, residuals) * weights > MAX_SYSTEM_SIZE**2:
        raise InputError(
            f"{weights:,} weights on {residuals:,} target values are too many for "
            f"Levenberg-Marquardt's memory; stay under {MAX_SYSTEM_SIZE:,} weights, "
            "or train by gradient descent (mfann-sgd)"
        )


class NormalEquations:
    """The system (JᵀJ + μI) δ = −Jᵀr, built once from blocks of J's rows and solved for any μ.

    Usually only JᵀJ is kept, so memory does not grow with the number of residuals. If parameters
    outnumber residuals, J is kept and the smaller system δ = −Jᵀ (JJᵀ + μI)⁻¹ r gives the same
    step.

    Attributes:
        gradient: Jᵀr, which is half the gradient of the sum of squares, shape (parameters,).
    """

    def __init__(self, blocks: Iterable[Tensor], residuals: Tensor, parameters: int) -> None:
        self._residuals = residuals
        self._wide: Tensor | None = None  # J itself, kept only if it has more columns than rows
        self.gradient = residuals.new_zeros(parameters)
        size = min(parameters, len(residuals))
        self._gram = residuals.new_zeros(size, size)
        if size < parameters:
            self._wide = residuals.new_empty(size, parameters)
        wrong_shape = (
            f"the Jacobian must have {len(residuals)} rows, one a residual, "
            f"and {parameters} columns, one a parameter"
        )
        done = 0
        for block in blocks:
            if block.shape[1:] != (parameters,) or done + len(block) > len(residuals):
                raise ValueError(wrong_shape)
            self._add(block.to(residuals.dtype), slice(done, done + len(block)))
            done += len(block)
        if done != len(residuals):
            raise ValueError(wrong_shape)
        if self._wide is not None:
            add_gram(self._gram, self._wide.T)

    def _add(self, block: Tensor, rows: slice) -> None:
        gradient = self._residuals[rows] @ block
        if not math.isfinite(gradient.sum()):
            # One undefined derivative, such as sqrt's at 0, must not stop the other parameters.
            block = block.nan_to_num(0.0, 0.0, 0.0)
            gradient = self._residuals[rows] @ block
        self.gradient += gradient
        if self._wide is None:
            add_gram(self._gram, block)
        else:
            self._wide[rows] = block

    def largest_curvature(self) -> float:
        """Return the largest diagonal entry of JᵀJ."""
        diagonal = self._gram.diagonal() if self._wide is None else self._wide.square().sum(dim=0)
        return float(diagonal.max())

    def solve(self, damping: float) -> Tensor | None:
        """Return the step δ, or `None` if the system is numerically singular at this damping."""
        if self._wide is None:
            return solve_damped(self._gram, damping, -self.gradient)
        dual = solve_damped(self._gram, damping, -self._residuals)
        return None if dual is None else dual @ self._wide
