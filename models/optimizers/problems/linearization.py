"""A problem's residuals and Jacobian at the start of a step."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from somebus_sim.models.optimizers.jacobians.autograd import (
    AutogradProducts,
    autograd_jacobian,
    autograd_pull,
)
from somebus_sim.models.optimizers.jacobians.blocks import Block, FactoredJacobian
from somebus_sim.models.optimizers.problems.problem import REFUSALS, Problem
from somebus_sim.support.errors import InputError

MOST_ENTRIES = 10**8  # of a matrix that a step keeps; three of them take 2.4 GB in float64
_MOST_AUTOGRAD_ENTRIES = 5 * 10**8  # autograd gives a Jacobian whole: 4 GB in float64


class Linearization:
    """The linear model r + J δ of the residuals near a problem's start.

    Under a robust loss, each row is multiplied by the root of its slope. The sum of squares then
    has the gradient of that loss, which is the method of iteratively reweighted least squares.

    Attributes:
        residuals: The vector r.
        size: The number of parameters.
        is_matrix_free: Whether the problem is so large that only products with J can be had.
    """

    def __init__(self, problem: Problem, robust_factors: Tensor | None = None) -> None:
        self.problem, self.size = problem, len(problem.start.values)
        self.residuals, self._scale = problem.start.residuals, problem.roots
        self._robust = robust_factors
        slopes = problem.robust_slopes(self.residuals)
        if self._robust is None and slopes is not None:
            self._robust = slopes.sqrt()
        if self._robust is not None:
            self.residuals = self.reweighted(self.residuals)
            self._scale = self._robust if self._scale is None else self.reweighted(self._scale)
        # Every process must choose alike, although each may have another number of rows.
        rows = self.size if problem.settings.distributed else len(self.residuals)
        self.is_matrix_free = min(rows, self.size) * self.size > MOST_ENTRIES or (
            problem.jacobian is None and rows * self.size > _MOST_AUTOGRAD_ENTRIES
        )
        self._held: list[tuple[slice, Block]] | None = None
        self._mended: tuple[Tensor, Tensor] | None = None
        if problem.jacobian is not None and problem.is_complex:
            raise InputError(
                "with `jacobian`, the residuals cannot be complex; return `torch.view_as_real` of "
                "them, and a row of the Jacobian for each real and each imaginary part"
            )
        if problem.jacobian is None and not self.is_matrix_free:
            self._whole = autograd_jacobian(problem.output, problem.parameters)

    def reweighted(self, changes: Tensor) -> Tensor:
        """Return a vector with an entry for each residual, scaled as the rows are."""
        return changes if self._robust is None else changes * self._robust

    def blocks(self) -> Iterator[tuple[slice, Block]]:
        """Yield the blocks of J, each with the rows that it covers."""
        if self._held is not None:
            yield from self._held
            return
        for rows, block in self._unweighted_blocks(self.problem.start.values):
            if self._scale is not None:
                block = block.scaled(self._scale[rows])
            if self._mended is not None:
                columns, slopes = self._mended
                block = Block(
                    [(block.transposed().to(slopes).index_copy(0, columns, slopes[:, rows]), None)]
                )
            yield rows, block

    def _unweighted_blocks(self, values: Tensor) -> Iterator[tuple[slice, Block]]:
        done = 0
        for block in self._given(values):
            rows = slice(done, done + len(block))
            done = rows.stop
            if sum(block.widths) != self.size or done > len(self.residuals):
                raise self._wrong_shape()
            yield rows, block
        if done != len(self.residuals):
            raise self._wrong_shape()

    def _given(self, values: Tensor) -> Iterator[Block]:
        """Yield what `jacobian` gives at `values`, or else what autograd gave at the start."""
        if self.problem.jacobian is None:
            yield Block.dense(self._whole)
            return
        self.problem.assign(values)
        given = self.problem.jacobian()
        if isinstance(given, FactoredJacobian):
            yield from given.blocks
            return
        for rows in map(
            torch.as_tensor, [given] if isinstance(given, Tensor | np.ndarray) else given
        ):
            if rows.ndim != 2 or rows.is_complex():
                raise self._wrong_shape()
            yield Block.dense(rows.detach().to(self.problem.output.dtype))

    def _wrong_shape(self) -> ValueError:
        return ValueError(
            f"the Jacobian must have {len(self.residuals)} rows, one a residual, "
            f"and {self.size} columns, one a parameter, of real numbers"
        )

    def hold(self, dtype: torch.dtype | None = None) -> None:
        """Keep the blocks for further products, if they fit in memory."""
        if self._is_by_products or self._held is not None:
            return
        held, entries = [], 0
        for rows, block in self.blocks():
            if (entries := entries + block.entries) > MOST_ENTRIES:
                return
            held.append((rows, block if dtype is None else block.to(dtype)))
        self._held = held

    @property
    def _is_by_products(self) -> bool:
        return self.is_matrix_free and self.problem.jacobian is None

    def operators(self) -> Iterator[tuple[slice, Block | AutogradProducts]]:
        """Yield what `blocks` does, or for the largest problems a stand-in with its products."""
        if not self._is_by_products:
            yield from self.blocks()
            return
        # Moving the parameters spoils the graph, so it is then built again.
        if self.problem.assign(self.problem.start.values) or not hasattr(self, "_products"):
            with torch.backends.cudnn.flags(enabled=False):  # its RNNs have no second backward
                output = self.problem.call()
            self._products = AutogradProducts(output, self.problem.parameters, self._scale)
        yield slice(None), self._products

    def times(self, step: Tensor) -> Tensor:
        """Return J times `step`."""
        return torch.cat([each.times(step) for _, each in self.operators()])

    def pull(self, values: Tensor) -> Tensor:
        """Return Jᵀ times `values`, summed over all processes."""
        product = self.residuals.new_zeros(self.size)
        for rows, each in self.operators():
            product += each.pull(values[rows])
        return self.problem.total(product)

    def column_ranges(self) -> tuple[Tensor, Tensor]:
        """Return the lowest and highest entry of each column of J, before the rows are weighted."""
        lowest = self.residuals.new_full((self.size,), torch.inf)
        highest = -lowest
        roots = self.problem.roots
        for rows, block in self._unweighted_blocks(self.problem.start.values):
            counted = block if roots is None else block.select(roots[rows].nonzero()[:, 0])
            for piece in counted.pieces() if len(counted) else ():
                lowest = lowest.minimum(piece.amin(dim=0))
                highest = highest.maximum(piece.amax(dim=0))
        return lowest, highest

    def gradient_at(self, values: Tensor) -> Tensor:
        """Return half the gradient of the loss at other `values`, or NaN if they are refused."""
        problem = self.problem
        problem.assign(values)
        try:
            output = problem.call()
        except REFUSALS:
            output = torch.full_like(problem.output, torch.nan)
        point = problem.point(values, output)
        if not point.loss.isfinite():
            return torch.full_like(values, torch.nan)

        factors = point.residuals
        slopes = problem.robust_slopes(factors)
        if slopes is not None:
            factors = factors * slopes
        if problem.roots is not None:
            factors = factors * problem.roots

        if problem.jacobian is None:
            return problem.total(autograd_pull(output, problem.parameters, factors))
        gradient = torch.zeros_like(values)
        for rows, block in self._unweighted_blocks(values):
            gradient += block.pull(factors[rows])
        return problem.total(gradient)

    def mend(self, columns: Tensor) -> bool:
        """Replace some columns by finite differences, and return whether those are all finite.

        One masked or singular row, as in a power of 0, makes autograd's whole column NaN.
        """
        counts = self.residuals.new_tensor(float(len(self.residuals) * len(columns)))
        if self._is_by_products or self.problem.total(counts) > MOST_ENTRIES:
            return False
        slopes = torch.stack([self._difference(column) for column in columns.tolist()])
        self._mended, self._held = (columns, slopes), None
        return bool(self.problem.total(slopes.sum()).isfinite())

    def _difference(self, column: int) -> Tensor:
        problem, start = self.problem, self.problem.start
        value, move = abs(float(start.values[column])), torch.zeros_like(start.values)
        for size in (value or 1.0, max(value, 1.0)):
            move[column] = size * problem.eps ** (1 / 3)
            sides = (problem.probe(move), problem.probe(-move))
            above, below = (side if side.loss.isfinite() else start for side in sides)
            change = self.reweighted(above.residuals - below.residuals)
            if problem.norm(change) > problem.eps**0.5 * problem.norm(self.residuals):
                break  # otherwise the parameter is near 0, and its own size is too small a step
        return change / (above.values - below.values)[column]
