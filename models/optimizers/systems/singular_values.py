"""A system that works on J itself, and so keeps twice the digits of one that forms JᵀJ."""

from collections.abc import Iterator

import torch
from torch import Tensor

from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.systems.normal_equations import System


class SingularValueSystem(System):
    """A system that factorizes J = QR block by block, and solves by the singular values of R.

    Q is never formed. The residuals are factorized as a further column of J, which gives Qᵀr.

    Attributes:
        triangle: The factor R. Its columns have the lengths and angles of J's.
        rotated_residuals: Qᵀr, the residuals in the same coordinates.
    """

    def __init__(self, linear: Linearization) -> None:
        size = linear.size
        augmented = linear.residuals.new_zeros(size + 1, size + 1)
        for pieces in _augmented_rows(linear):
            augmented = _triangular_factor([augmented, *pieces])
        if linear.problem.settings.distributed:
            processes = torch.distributed.get_world_size()
            of_each_process = [torch.empty_like(augmented) for _ in range(processes)]
            torch.distributed.all_gather(of_each_process, augmented)
            augmented = _triangular_factor(of_each_process)

        self.triangle = augmented[:size, :size]
        self.rotated_residuals = augmented[:size, size]
        self.gradient = self.rotated_residuals @ self.triangle
        self.diagonal = self.triangle.square().sum(dim=0)
        self._augmented = augmented[:size]
        # Each entry of J has the rounding error of the closure, whatever the precision here.
        self._relative_noise = linear.problem.eps * size**0.5
        # The decomposition is kept for as long as `spectrum` is called with the same scale.
        self._scale: Tensor | None = None

    def spectrum(self, scale: Tensor) -> tuple[Tensor, Tensor]:
        """Return the singular values of the scaled J, and its right singular vectors as rows.

        A singular value that may be mere rounding is returned as 0.
        """
        if scale is not self._scale:
            left_vectors, values, right_vectors = torch.linalg.svd(self.triangle * scale)
            self._scale = scale
            self._values = values.where(values > self._relative_noise * values[0], 0)
            self._right_vectors = right_vectors
            self._projected_residuals = self.rotated_residuals @ left_vectors
        return self._values, self._right_vectors

    def solve(self, mu: Tensor | float, scale: Tensor | None) -> Tensor:
        """Return the step δ for the damping `mu`."""
        if scale is None:  # unlike the SVD, QR does not mind columns of very different sizes
            return self._solve_by_qr(mu)
        values, right_vectors = self.spectrum(scale)
        coordinates = values * self._projected_residuals / (values.square() + mu)
        return -coordinates @ right_vectors

    def curvature(self, step: Tensor) -> Tensor:
        """Return the squared length of J times `step`."""
        return (self.triangle @ step).square().sum()

    def _solve_by_qr(self, mu: Tensor | float) -> Tensor:
        """Solve the least-squares problem in which the rows √μ I stand below J."""
        size = len(self.triangle)
        damping_rows = mu**0.5 * torch.eye(size, size + 1).to(self.triangle)
        factor = _triangular_factor([self._augmented, damping_rows])
        right_side = factor[:size, size:]
        return -torch.linalg.solve_triangular(factor[:size, :size], right_side, upper=True)[:, 0]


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


def _triangular_factor(pieces: list[Tensor]) -> Tensor:
    """Return R of the QR factorization of these matrices, stacked on top of each other."""
    return torch.linalg.qr(torch.cat(pieces), mode="r").R.contiguous()
