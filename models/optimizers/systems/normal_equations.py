"""Systems that form JᵀJ or JJᵀ, and solve by Cholesky's factorization."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from somebus_sim.models.optimizers.jacobians.blocks import Block
from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.systems.linear_algebra import add_gram, solve_damped

_TOLERATED_ERROR = 1.3  # the most that other rows may curve along a step, over the sampled rows


class System(ABC):
    """The equations (JᵀJ + μI) δ = −Jᵀr, built once and solved for any damping μ.

    Attributes:
        gradient: Jᵀr, which is half the gradient of the loss.
        diagonal: The diagonal of JᵀJ.
    """

    gradient: Tensor
    diagonal: Tensor

    @abstractmethod
    def solve(self, mu: Tensor | float, scale: Tensor | None) -> Tensor:
        """Return δ, or NaN if the system is numerically singular.

        With `scale`, J's columns are first multiplied by it, and δ is in those units.
        """

    @abstractmethod
    def curvature(self, step: Tensor) -> Tensor:
        """Return the squared length of J times `step`."""


class ColumnSystem(System):
    """Keeps only JᵀJ, so memory does not grow with the residuals, and processes can add theirs."""

    def __init__(self, linear: Linearization, products: torch.dtype | None = None) -> None:
        self.gradient = linear.residuals.new_zeros(linear.size)
        dtype = products or linear.problem.output.dtype
        gram = self.gradient.new_zeros(linear.size, linear.size, dtype=dtype)
        memory = gram.new_empty(0)
        for rows, block in linear.blocks():
            self.gradient += block.pull(linear.residuals[rows])
            for piece in self._counted(block).to(dtype).pieces(memory):
                add_gram(gram, piece)
        linear.problem.total(self.gradient)
        self._gram = linear.problem.total(gram.to(self.gradient.dtype))
        self.diagonal = self._gram.diagonal()

    def _counted(self, block: Block) -> Block:
        return block

    def solve(self, mu: Tensor | float, scale: Tensor | None) -> Tensor:
        """Return δ."""
        if scale is None:
            return solve_damped(self._gram, mu, -self.gradient)
        return solve_damped(self._gram * scale * scale[:, None], mu, -self.gradient * scale)

    def curvature(self, step: Tensor) -> Tensor:
        """Return the squared length of J times `step`."""
        return 2 * step @ self._gram.triu() @ step - self.diagonal @ step.square()


class SampledSystem(ColumnSystem):
    """Estimates JᵀJ from a random share of the rows. The gradient is still that of all rows."""

    def __init__(
        self, linear: Linearization, products: torch.dtype | None, share: float, seed: int
    ):
        self._share, self._draws = share, torch.Generator().manual_seed(seed)
        self._held_out: list[Block] = []
        super().__init__(linear, products)
        self._gram /= share

    def _counted(self, block: Block) -> Block:
        draws = torch.rand(len(block), generator=self._draws)
        self._held_out.append(block.select((draws > 1 - self._share).nonzero()[:, 0]))
        return block.select((draws < self._share).nonzero()[:, 0])

    def misjudges(self, step: Tensor, mu: float) -> bool:
        """Return whether as many other rows show that the sample is too small for this step."""
        other = sum(float(block.times(step).square().sum()) for block in self._held_out)
        damping = mu * float(step @ step)
        expected = float(self.curvature(step)) + damping
        return other / self._share + damping > _TOLERATED_ERROR * expected


class RowSystem(System):
    """With fewer residuals than parameters, the smaller δ = −Jᵀ (JJᵀ + μI)⁻¹ r is the same step."""

    def __init__(self, linear: Linearization) -> None:
        self._residuals = linear.residuals
        self._rows = self._residuals.new_empty(len(self._residuals), linear.size)
        for rows, block in linear.blocks():
            self._rows[rows] = block.transposed().T
        self.gradient = self._residuals @ self._rows
        self.diagonal = torch.linalg.vector_norm(self._rows, dim=0).square()
        self._factored: tuple[Tensor | None, Tensor, Tensor] | None = None

    def solve(self, mu: Tensor | float, scale: Tensor | None) -> Tensor:
        """Return δ."""
        if self._factored is None or self._factored[0] is not scale:
            rows = self._rows if scale is None else self._rows * scale
            add_gram(gram := rows.new_zeros(len(rows), len(rows)), rows.T)
            self._factored = scale, rows, gram
        _, rows, gram = self._factored
        return solve_damped(gram, mu, -self._residuals) @ rows

    def curvature(self, step: Tensor) -> Tensor:
        """Return the squared length of J times `step`."""
        return (self._rows @ step).square().sum()
