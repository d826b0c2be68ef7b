"""A system that works on J itself, and so keeps twice the digits of one that forms JᵀJ."""

from collections.abc import Iterator

import torch
from torch import Tensor

from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.systems.normal_equations import System


class SingularValueSystem(System):
    """Reduces J to a triangle by QR, block by block, and solves by that triangle's SVD.

    Attributes:
        triangle: The factor R of J = QR. Its columns have the lengths and angles of J's.
        right: Qᵀr, the residuals in the same coordinates.
    """

    def __init__(self, linear: Linearization) -> None:
        size, problem = linear.size, linear.problem
        triangle = linear.residuals.new_zeros(size + 1, size + 1)
        for rows in _augmented_rows(linear):
            triangle = _reduced(torch.cat([triangle, *rows]))
        if problem.settings.distributed:
            every = [torch.empty_like(triangle) for _ in range(torch.distributed.get_world_size())]
            torch.distributed.all_gather(every, triangle)
            triangle = _reduced(torch.cat(every))
        self.triangle, self.right = triangle[:size, :size], triangle[:size, size]
        self.gradient = self.right @ self.triangle
        self.diagonal = self.triangle.square().sum(dim=0)
        # Each entry of J has the rounding error of the closure, whatever the precision here.
        self._noise = problem.eps * size**0.5
        self._scale: Tensor | None = None

    def spectrum(self, scale: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scaled J's singular values, with 0 for mere rounding, and their directions."""
        if scale is not self._scale:
            left, values, self._directions = torch.linalg.svd(self.triangle * scale)
            self._values = values.where(values > self._noise * values[0], 0)
            self._scale, self._projected = scale, self.right @ left
        return self._values, self._directions

    def solve(self, mu: Tensor | float, scale: Tensor | None) -> Tensor:
        """Return δ."""
        if scale is None:  # unlike the SVD, QR does not mind columns of very different sizes
            size = len(self.right)
            damping = mu**0.5 * torch.eye(size, size + 1).to(self.right)
            upper = _reduced(
                torch.cat([torch.cat([self.triangle, self.right[:, None]], dim=1), damping])
            )
            return -torch.linalg.solve_triangular(
                upper[:size, :size], upper[:size, size:], upper=True
            )[:, 0]
        values, directions = self.spectrum(scale)
        return -(values * self._projected / (values.square() + mu)) @ directions

    def curvature(self, step: Tensor) -> Tensor:
        """Return the squared length of J times `step`."""
        return (self.triangle @ step).square().sum()


def _augmented_rows(linear: Linearization) -> Iterator[list[Tensor]]:
    """Yield pieces of [J r], with at least a row for each parameter, so that a QR is worth it."""
    waiting: list[Tensor] = []
    waiting_rows = 0
    for rows, block in linear.blocks():
        residuals = linear.residuals[rows]
        for piece in block.to(residuals.dtype).pieces():
            waiting.append(torch.cat([piece, residuals[: len(piece), None]], dim=1))
            waiting_rows += len(piece)
            residuals = residuals[len(piece) :]
            if waiting_rows >= linear.size:
                yield waiting
                waiting = []
                waiting_rows = 0
    if waiting:
        yield waiting


def _reduced(rows: Tensor) -> Tensor:
    return torch.linalg.qr(rows, mode="r").R.contiguous()
