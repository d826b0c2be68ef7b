"""The interface of all systems, and those that form JᵀJ or JJᵀ and solve by Cholesky's method."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from somebus_sim.models.optimizers.jacobians.blocks import Block
from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.problems.problem import Point
from somebus_sim.models.optimizers.systems.linear_algebra import add_gram, solve_damped

# Marquardt's scaling gives no parameter a unit above this many times its size, so that a column
# of mere rounding errors is not magnified.
_MAX_RELATIVE_UNIT = 1e6
# A sample is too small if other rows curve this many times more along its step than it does.
_MAX_CURVATURE_RATIO = 1.3


class System(ABC):
    """The equations (JᵀJ + μI) δ = −Jᵀr, built once and solved for any damping μ.

    Attributes:
        gradient: Jᵀr, which is half the gradient of the loss.
        diagonal: The diagonal of JᵀJ, which holds the squared length of each column of J.
    """

    gradient: Tensor
    diagonal: Tensor

    @abstractmethod
    def solve(self, mu: Tensor | float, scale: Tensor | None) -> Tensor:
        """Return the step δ for the damping `mu`, or NaN if the system is numerically singular.

        With `scale`, J's columns are first multiplied by it, and δ is in those units.
        """

    @abstractmethod
    def curvature(self, step: Tensor) -> Tensor:
        """Return the squared length of J times `step`."""

    def unit_column_scale(self) -> Tensor:
        """Return the scale that gives each column of J a length of 1, and 0 for an empty column."""
        return self.diagonal.rsqrt().nan_to_num(posinf=0)

    def marquardt_scale(self, start: Point, limit: float = _MAX_RELATIVE_UNIT) -> Tensor:
        """Return a unit for each parameter, such that all units move the residuals about equally.

        This is the scaling of Marquardt (1963). No unit is above `limit` times the size of its
        parameter, where a size below 1 counts as 1.
        """
        sizes = start.values.abs()
        column_lengths = self.diagonal.sqrt()
        typical_term = float((column_lengths * sizes).median())
        effect = max(float(start.loss) ** 0.5, typical_term)
        return torch.minimum(effect / column_lengths, limit * sizes.clamp(min=1))


class ColumnSystem(System):
    """A system that keeps only JᵀJ, which does not grow with the rows and adds up over processes.

    Args:
        linear: The problem.
        dtype: The floating-point type in which to form JᵀJ, by default that of the closure.
    """

    def __init__(self, linear: Linearization, dtype: torch.dtype | None = None) -> None:
        dtype = dtype or linear.problem.output.dtype
        self.gradient = linear.residuals.new_zeros(linear.size)
        gram = self.gradient.new_zeros(linear.size, linear.size, dtype=dtype)
        buffer = gram.new_empty(0)
        for rows, block in linear.blocks():
            self.gradient += block.transpose_times(linear.residuals[rows])
            for piece in self._rows_for_gram(block).to(dtype).pieces(buffer):
                add_gram(gram, piece)
        linear.problem.all_reduce(self.gradient)
        self._gram = linear.problem.all_reduce(gram.to(self.gradient.dtype))
        self.diagonal = self._gram.diagonal()

    def _rows_for_gram(self, block: Block) -> Block:
        return block

    def solve(self, mu: Tensor | float, scale: Tensor | None) -> Tensor:
        """Return the step δ for the damping `mu`."""
        if scale is None:
            return solve_damped(self._gram, mu, -self.gradient)
        return solve_damped(self._gram * scale * scale[:, None], mu, -self.gradient * scale)

    def curvature(self, step: Tensor) -> Tensor:
        """Return the squared length of J times `step`."""
        # Only the upper triangle is filled. Doubling it counts the diagonal once too often.
        return 2 * step @ self._gram.triu() @ step - self.diagonal @ step.square()


class SampledSystem(ColumnSystem):
    """A system that estimates JᵀJ from a random `share` of the rows. Its gradient has all rows."""

    def __init__(
        self, linear: Linearization, dtype: torch.dtype | None, share: float, seed: int
    ) -> None:
        self._share = share
        self._generator = torch.Generator().manual_seed(seed)
        self._held_out: list[Block] = []
        super().__init__(linear, dtype)
        self._gram /= share

    def _rows_for_gram(self, block: Block) -> Block:
        """Return the block's sampled rows, and hold out about as many others."""
        draws = torch.rand(len(block), generator=self._generator)
        sampled = (draws < self._share).nonzero()[:, 0]
        held_out = (draws > 1 - self._share).nonzero()[:, 0]
        self._held_out.append(block.select(held_out))
        return block.select(sampled)

    def is_too_small_for(self, step: Tensor, mu: float) -> bool:
        """Return whether the held-out rows curve far more along this step than the sample said."""
        squares = sum(float(block.times(step).square().sum()) for block in self._held_out)
        damping_term = mu * float(step @ step)
        held_out = squares / self._share + damping_term
        sampled = float(self.curvature(step)) + damping_term
        return held_out > _MAX_CURVATURE_RATIO * sampled


class RowSystem(System):
    """A system for fewer residuals than parameters: δ = −Jᵀ (JJᵀ + μI)⁻¹ r is the same step."""

    def __init__(self, linear: Linearization) -> None:
        self._residuals = linear.residuals
        self._jacobian = self._residuals.new_empty(len(self._residuals), linear.size)
        for rows, block in linear.blocks():
            self._jacobian[rows] = block.transposed().T
        self.gradient = self._residuals @ self._jacobian
        self.diagonal = torch.linalg.vector_norm(self._jacobian, dim=0).square()
        # JJᵀ is kept for as long as `solve` is called with the same scale.
        self._scale: Tensor | None = None
        self._scaled_jacobian = self._jacobian
        self._gram: Tensor | None = None

    def solve(self, mu: Tensor | float, scale: Tensor | None) -> Tensor:
        """Return the step δ for the damping `mu`."""
        if self._gram is None or scale is not self._scale:
            rows = len(self._jacobian)
            self._scale = scale
            self._scaled_jacobian = self._jacobian if scale is None else self._jacobian * scale
            self._gram = self._jacobian.new_zeros(rows, rows)
            add_gram(self._gram, self._scaled_jacobian.T)
        return solve_damped(self._gram, mu, -self._residuals) @ self._scaled_jacobian

    def curvature(self, step: Tensor) -> Tensor:
        """Return the squared length of J times `step`."""
        return (self._jacobian @ step).square().sum()
