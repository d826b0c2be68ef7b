"""A system that works on J itself, and so keeps twice the digits of one that forms JᵀJ."""

import torch
from torch import Tensor

from somebus_sim.models.optimizers.linearization import Linearization
from somebus_sim.models.optimizers.systems.normal_equations import System


class SingularValueSystem(System):
    """Reduces J to a triangle by QR, block by block, and solves by that triangle's SVD."""

    def __init__(self, linear: Linearization) -> None:
        size, problem = linear.size, linear.problem
        triangle = linear.residuals.new_zeros(size + 1, size + 1)
        for rows, block in linear.blocks():
            residuals = linear.residuals[rows]
            for piece in block.to(residuals.dtype).pieces():
                own, residuals = residuals[: len(piece), None], residuals[len(piece) :]
                triangle = _reduced(torch.cat([triangle, torch.cat([piece, own], dim=1)]))
        if problem.settings.distributed:
            every = [torch.empty_like(triangle) for _ in range(torch.distributed.get_world_size())]
            torch.distributed.all_gather(every, triangle)
            triangle = _reduced(torch.cat(every))
        self._triangle, self._right = triangle[:size, :size], triangle[:size, size]
        self.gradient = self._right @ self._triangle
        self.diagonal = self._triangle.square().sum(dim=0)
        # Each entry of J has the rounding error of the closure, whatever the precision here.
        self._noise = problem.eps * size**0.5
        self._scale: Tensor | None = None

    def spectrum(self, scale: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scaled J's singular values, with 0 for mere rounding, and their directions."""
        if scale is not self._scale:
            left, values, self._directions = torch.linalg.svd(self._triangle * scale)
            self._values = values.where(values > self._noise * values[0], 0)
            self._scale, self._projected = scale, self._right @ left
        return self._values, self._directions

    def gains(self, scale: Tensor) -> Tensor:
        """Return how much of the loss each direction of `spectrum` could remove."""
        self.spectrum(scale)
        return self._projected.square()

    def solve(self, mu: Tensor | float, scale: Tensor | None) -> Tensor:
        """Return δ."""
        if scale is None:  # unlike the SVD, QR does not mind columns of very different sizes
            size = len(self._right)
            damping = mu**0.5 * torch.eye(size, size + 1).to(self._right)
            upper = _reduced(
                torch.cat([torch.cat([self._triangle, self._right[:, None]], dim=1), damping])
            )
            return -torch.linalg.solve_triangular(
                upper[:size, :size], upper[:size, size:], upper=True
            )[:, 0]
        values, directions = self.spectrum(scale)
        return -(values * self._projected / (values.square() + mu)) @ directions

    def curvature(self, step: Tensor) -> Tensor:
        """Return the squared length of J times `step`."""
        return (self._triangle @ step).square().sum()


def _reduced(rows: Tensor) -> Tensor:
    return torch.linalg.qr(rows, mode="r").R.contiguous()
