"""The linear model of a problem's residuals at the start of a step."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from somebus_sim.models.optimizers.jacobians.autograd import (
    AutogradProducts,
    autograd_jacobian,
    vector_jacobian_product,
)
from somebus_sim.models.optimizers.jacobians.blocks import Block, FactoredJacobian
from somebus_sim.models.optimizers.problems.problem import Point, Problem
from somebus_sim.support.errors import InputError

# The largest matrix that a step keeps. It needs three of them, which take 2.4 GB in float64.
MAX_ENTRIES = 10**8
# The largest Jacobian to get from autograd, which gives it whole. It takes 4 GB in float64.
_MAX_AUTOGRAD_ENTRIES = 5 * 10**8


class _Repair(NamedTuple):
    """The indices of some columns of J, and what replaces them, shape (columns, rows)."""

    indices: Tensor
    columns: Tensor


class Linearization:
    """The linear model r + J δ of the weighted residuals r near a problem's start.

    The Jacobian J is read in blocks of rows, so that it need not fit in memory.

    Under a robust loss, each row of r and J is multiplied by the root of the loss's slope. The sum
    of squares then has the gradient of that loss. This is iteratively reweighted least squares.

    Args:
        problem: The problem.
        robust_factors: Other factors for the rows than the roots of the slopes.

    Attributes:
        residuals: The vector r.
        size: The number of parameters.
        is_matrix_free: Whether the problem is so large that only products with J can be had.
    """

    def __init__(self, problem: Problem, robust_factors: Tensor | None = None) -> None:
        if problem.jacobian is not None and problem.is_complex:
            raise InputError(
                "with `jacobian`, the residuals cannot be complex; return `torch.view_as_real` of "
                "them, and a row of the Jacobian for each real and each imaginary part"
            )
        self.problem = problem
        self.size = len(problem.start.values)
        self.is_matrix_free = _is_too_large_for_matrices(problem)

        if robust_factors is None:
            slopes = problem.robust_slopes(problem.start.residuals)
            robust_factors = None if slopes is None else slopes.sqrt()
        self._robust_factors = robust_factors
        self.residuals = self.reweighted(problem.start.residuals)
        # The residuals already have their weights, but the rows of J do not.
        if problem.weight_roots is None:
            self._row_factors = robust_factors
        else:
            self._row_factors = self.reweighted(problem.weight_roots)

        self._cached_blocks: list[tuple[slice, Block]] | None = None
        self._repair: _Repair | None = None
        self._products: AutogradProducts | None = None
        self._has_only_products = problem.jacobian is None and self.is_matrix_free
        if problem.jacobian is None and not self.is_matrix_free:
            self._autograd_jacobian = autograd_jacobian(problem.output, problem.parameters)

    def reweighted(self, values: Tensor) -> Tensor:
        """Multiply a vector with an entry for each residual by the factors of a robust loss."""
        if self._robust_factors is None:
            return values
        return values * self._robust_factors

    def blocks(self) -> Iterator[tuple[slice, Block]]:
        """Yield the blocks of J, each after the rows that it covers."""
        if self._cached_blocks is not None:
            yield from self._cached_blocks
            return
        for rows, block in self._unweighted_blocks(self.problem.start.values):
            if self._row_factors is not None:
                block = block.scaled(self._row_factors[rows])
            if self._repair is not None:
                block = block.with_columns(self._repair.indices, self._repair.columns[:, rows])
            yield rows, block

    def cache_blocks(self, dtype: torch.dtype | None = None) -> None:
        """Keep the blocks for further products, in `dtype` if given, if they fit in memory."""
        if self._has_only_products or self._cached_blocks is not None:
            return
        cached = []
        entries = 0
        for rows, block in self.blocks():
            entries += block.entries
            if entries > MAX_ENTRIES:
                return
            cached.append((rows, block if dtype is None else block.to(dtype)))
        self._cached_blocks = cached

    def operators(self) -> Iterator[tuple[slice, Block | AutogradProducts]]:
        """Yield what `blocks` does, or for the largest problems a stand-in with its products."""
        if not self._has_only_products:
            yield from self.blocks()
            return
        # Moving the parameters spoils autograd's graph, so it is then built again.
        has_moved = self.problem.assign(self.problem.start.values)
        if has_moved or self._products is None:
            with torch.backends.cudnn.flags(enabled=False):  # its RNNs have no second backward
                output = self.problem.call()
            self._products = AutogradProducts(output, self.problem.parameters, self._row_factors)
        yield slice(None), self._products

    def times(self, step: Tensor) -> Tensor:
        """Return J times `step`."""
        return torch.cat([operator.times(step) for _, operator in self.operators()])

    def transpose_times(self, values: Tensor) -> Tensor:
        """Return Jᵀ times `values`, summed over all processes."""
        product = self.residuals.new_zeros(self.size)
        for rows, operator in self.operators():
            product += operator.transpose_times(values[rows])
        return self.problem.all_reduce(product)

    def column_ranges(self) -> tuple[Tensor, Tensor]:
        """Return the lowest and highest entry of each column of J, before the rows are weighted."""
        lowest = self.residuals.new_full((self.size,), torch.inf)
        highest = -lowest
        weight_roots = self.problem.weight_roots
        for rows, block in self._unweighted_blocks(self.problem.start.values):
            if weight_roots is not None:
                block = block.select(weight_roots[rows].nonzero()[:, 0])
            if not len(block):
                continue
            for piece in block.pieces():
                lowest = lowest.minimum(piece.amin(dim=0))
                highest = highest.maximum(piece.amax(dim=0))
        return lowest, highest

    def gradient_at(self, values: Tensor) -> Tensor:
        """Return half the gradient of the loss at other `values`, or NaN outside the domain."""
        problem = self.problem
        problem.assign(values)
        output = problem.call_or_nan()
        point = problem.point(values, output)
        if not point.loss.isfinite():
            return torch.full_like(values, torch.nan)

        # Half the loss's derivative by each of the closure's residuals.
        factors = point.residuals
        slopes = problem.robust_slopes(point.residuals)
        if slopes is not None:
            factors = factors * slopes
        if problem.weight_roots is not None:
            factors = factors * problem.weight_roots

        if problem.jacobian is None:
            gradient = vector_jacobian_product(output, problem.parameters, factors)
        else:
            gradient = torch.zeros_like(values)
            for rows, block in self._unweighted_blocks(values):
                gradient += block.transpose_times(factors[rows])
        return problem.all_reduce(gradient)

    def repair_columns(self, is_broken: Tensor) -> bool:
        """Replace some columns by finite differences, and return whether those are all finite.

        One masked or singular row, as in a power of 0, makes autograd's whole column NaN.
        """
        indices = is_broken.nonzero()[:, 0]
        entries = self.residuals.new_tensor(len(self.residuals) * len(indices))
        if self._has_only_products or self.problem.all_reduce(entries) > MAX_ENTRIES:
            return False
        columns = torch.stack([self._finite_difference(index) for index in indices.tolist()])
        self._repair = _Repair(indices, columns)
        self._cached_blocks = None
        return bool(self.problem.all_reduce(columns.sum()).isfinite())

    def _finite_difference(self, index: int) -> Tensor:
        """Return a column of J by a central difference, or a one-sided one at the domain's edge."""
        problem = self.problem
        relative_step = problem.eps ** (1 / 3)  # balances rounding against truncation
        clear_change = problem.eps**0.5 * problem.norm(self.residuals)
        magnitude = abs(float(problem.start.values[index])) or 1.0
        move = torch.zeros_like(problem.start.values)
        # A step in proportion to a parameter near 0 may change nothing, so a larger one follows.
        for size in (magnitude, max(magnitude, 1.0)):
            move[index] = size * relative_step
            above = self._probe_or_start(move)
            below = self._probe_or_start(-move)
            change = self.reweighted(above.residuals - below.residuals)
            if problem.norm(change) > clear_change:
                break
        return change / (above.values - below.values)[index]

    def _probe_or_start(self, move: Tensor) -> Point:
        point = self.problem.probe(move)
        return point if point.loss.isfinite() else self.problem.start

    def _unweighted_blocks(self, values: Tensor) -> Iterator[tuple[slice, Block]]:
        """Yield the blocks of the closure's own Jacobian, and check their shapes."""
        end = 0
        for block in self._given_blocks(values):
            rows = slice(end, end + len(block))
            end = rows.stop
            if sum(block.widths) != self.size or end > len(self.residuals):
                raise self._wrong_shape()
            yield rows, block
        if end != len(self.residuals):
            raise self._wrong_shape()

    def _given_blocks(self, values: Tensor) -> Iterator[Block]:
        """Yield what `jacobian` gives at `values`, or else what autograd gave at the start."""
        if self.problem.jacobian is None:
            yield Block.dense(self._autograd_jacobian)
            return
        self.problem.assign(values)
        given = self.problem.jacobian()
        if isinstance(given, FactoredJacobian):
            yield from given.blocks
            return
        matrices = [given] if isinstance(given, Tensor | np.ndarray) else given
        for matrix in map(torch.as_tensor, matrices):
            if matrix.ndim != 2 or matrix.is_complex():
                raise self._wrong_shape()
            yield Block.dense(matrix.detach().to(self.problem.output.dtype))

    def _wrong_shape(self) -> ValueError:
        return ValueError(
            f"the Jacobian must have {len(self.residuals)} rows, one a residual, "
            f"and {self.size} columns, one a parameter, of real numbers"
        )


def _is_too_large_for_matrices(problem: Problem) -> bool:
    columns = len(problem.start.values)
    # Every process must decide alike, although each may have another number of rows.
    rows = columns if problem.settings.distributed else len(problem.start.residuals)
    if min(rows, columns) * columns > MAX_ENTRIES:
        return True
    return problem.jacobian is None and rows * columns > _MAX_AUTOGRAD_ENTRIES
