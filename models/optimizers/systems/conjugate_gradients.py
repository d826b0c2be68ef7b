"""Steps that are found by conjugate gradients, without forming any matrix."""

import torch
from torch import Tensor

from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.systems.normal_equations import System

# A step that is cut short here still leads downhill, and the next step goes on from it.
_MAX_ITERATIONS = 500
# A gradient of at most so many rounding errors counts as 0. Iterating on would follow the rounding
# of redundant parameters to huge values.
_ROUNDING_ERRORS = 4


class MatrixFreeSystem(System):
    """A system that needs only products with J, and gives a step that is close to the exact one.

    The iterations end by the rule of Nash and Sofer, "Assessing a search direction within a
    truncated-Newton method" (1990).

    Args:
        linear: The problem.
        tolerance: The iterations end when the last one gains less than this share of the mean gain
            of all so far.
        dtype: The floating-point type of the products, if not that of J.
    """

    def __init__(
        self, linear: Linearization, tolerance: float, dtype: torch.dtype | None = None
    ) -> None:
        self._linear = linear
        self._tolerance = tolerance
        linear.cache_blocks(dtype)
        self.gradient = linear.residuals.new_zeros(linear.size)
        self.diagonal = linear.residuals.new_zeros(linear.size)
        for rows, operator in linear.operators():
            self.gradient += operator.transpose_times(linear.residuals[rows])
            self.diagonal += operator.column_squares()
        linear.problem.all_reduce(self.gradient)
        linear.problem.all_reduce(self.diagonal)

    def solve(self, mu: Tensor | float, scale: Tensor | None) -> Tensor:
        """Return the step δ for the damping `mu`."""
        if scale is None:
            scale = torch.ones_like(self.gradient)
        step = torch.zeros_like(self.gradient)
        remainder = -self.gradient * scale  # the residual of the equations, not of the fit
        remainder_squared = float(remainder @ remainder)
        direction = remainder
        total_gain = 0.0
        for iteration in range(1, _MAX_ITERATIONS + 1):
            product = scale * self._gram_times(scale * direction) + mu * direction
            curvature = float(direction @ product)
            if not curvature > 0:
                break
            step_length = remainder_squared / curvature
            step = step + step_length * direction
            remainder = remainder - step_length * product

            gain = step_length * remainder_squared
            total_gain += gain
            if iteration * gain < self._tolerance * total_gain:
                break
            previous_squared = remainder_squared
            remainder_squared = float(remainder @ remainder)
            direction = remainder + remainder_squared / previous_squared * direction
        return step

    def curvature(self, step: Tensor) -> Tensor:
        """Return the squared length of J times `step`."""
        return self._linear.problem.all_reduce(self._linear.times(step).square().sum())

    def _gram_times(self, vector: Tensor) -> Tensor:
        """Return JᵀJ times `vector`."""
        product = torch.zeros_like(vector)
        for _, operator in self._linear.operators():
            product += operator.transpose_times(operator.times(vector))
        return self._linear.problem.all_reduce(product)


def undamped_step(linear: Linearization, scale: Tensor) -> tuple[Tensor, float]:
    """Return the step that minimizes ‖r + J δ‖², and by how much it lowers that.

    This is conjugate gradients for least squares (CGLS), of Hestenes and Stiefel (1952). It takes
    each curvature from J and not from JᵀJ, so it resolves nearly dependent columns about as well as
    a factorization of J does.

    Args:
        linear: The problem.
        scale: What gives each column of J a length of 1, or 0 to hold its parameter fixed.
    """
    problem = linear.problem
    columns = int((scale > 0).sum())
    noise = _ROUNDING_ERRORS * problem.eps * columns**0.5 * problem.norm(linear.residuals)

    step = torch.zeros_like(scale)
    gain = 0.0
    residuals = linear.residuals
    gradient = scale * linear.transpose_times(residuals)
    gradient_squared = float(gradient @ gradient)
    direction = -gradient
    for _ in range(_MAX_ITERATIONS):
        if not gradient_squared > noise**2:
            break
        change = linear.times(scale * direction)
        curvature = problem.norm(change) ** 2
        if not curvature > 0:
            break
        step_length = gradient_squared / curvature
        step = step + step_length * direction
        residuals = residuals + step_length * change
        gain += step_length * gradient_squared

        previous_squared = gradient_squared
        gradient = scale * linear.transpose_times(residuals)
        gradient_squared = float(gradient @ gradient)
        direction = gradient_squared / previous_squared * direction - gradient
    return scale * step, gain
