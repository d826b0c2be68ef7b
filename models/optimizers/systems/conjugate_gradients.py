"""A system that is solved by conjugate gradients, without forming any matrix."""

import torch
from torch import Tensor

from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.systems.normal_equations import System

_MOST_ITERATIONS = 500


class MatrixFreeSystem(System):
    """Needs only products with J, and gives a step that is close to the exact one.

    The iterations end by Nash and Sofer's rule: when the last one added less than `tolerance` times
    the mean gain of all so far.
    """

    def __init__(self, linear: Linearization, products: torch.dtype | None, tolerance: float):
        self._linear, self._tolerance = linear, tolerance
        linear.hold(products)
        self.gradient, self.diagonal = linear.residuals.new_zeros(2, linear.size)
        for rows, each in linear.operators():
            self.gradient += each.pull(linear.residuals[rows])
            self.diagonal += each.squares()
        linear.problem.total(self.gradient)
        linear.problem.total(self.diagonal)

    def solve(self, mu: Tensor | float, scale: Tensor | None) -> Tensor:
        """Return δ."""
        scale = torch.ones_like(self.gradient) if scale is None else scale
        left = direction = -self.gradient * scale
        step, length, gain = torch.zeros_like(left), float(left @ left), 0.0
        for count in range(1, _MOST_ITERATIONS + 1):
            image = scale * self._gram_times(scale * direction) + mu * direction
            if not (curvature := float(direction @ image)) > 0:
                break
            stride = length / curvature
            step, left = step + stride * direction, left - stride * image
            gain += stride * length
            if count * stride * length < self._tolerance * gain:
                break
            earlier, length = length, float(left @ left)
            direction = left + length / earlier * direction
        return step

    def _gram_times(self, vector: Tensor) -> Tensor:
        product = torch.zeros_like(vector)
        for _, each in self._linear.operators():
            product += each.pull(each.times(vector))
        return self._linear.problem.total(product)

    def curvature(self, step: Tensor) -> Tensor:
        """Return the squared length of J times `step`."""
        return self._linear.problem.total(self._linear.times(step).square().sum())
