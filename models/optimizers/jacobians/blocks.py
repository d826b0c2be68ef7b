"""Blocks of a Jacobian's rows, held as the factors that back-propagation gives.

The derivative of a network's output by a weight is the sensitivity of the weight's unit times the
weight's input. A layer with 100 units and 100 inputs therefore needs only 200 numbers for each row,
and not 10,000.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

# The entries of a dense piece on a CPU: few enough for its cache.
_CPU_ENTRIES = 3 * 2**16
# The same on a GPU: enough to keep it busy.
_GPU_ENTRIES = 2**27
# BLAS is slow on pieces of fewer rows.
_MIN_PIECE_ROWS = 256
# A multiple of so many rows makes each column of a block start on a cache line.
_ALIGNMENT = 64


def piece_entries(like: Tensor) -> int:
    """Return how many entries of a Jacobian to form at once on this tensor's device."""
    return _CPU_ENTRIES if like.is_cpu else _GPU_ENTRIES


def aligned(rows: int) -> int:
    """Round a number of rows down to one that suits the cache, but to at least 1."""
    if rows > _ALIGNMENT:
        return rows - rows % _ALIGNMENT
    return max(rows, 1)


class Factors(NamedTuple):
    """The columns of a Jacobian that belong to one tensor of parameters.

    Attributes:
        sensitivities: The derivative of each row by each unit, shape (units, rows).
        inputs: What the weights multiply, shape (inputs, rows). There is a column for each pair of
            a unit and an input. Without inputs, as for a bias, the sensitivities are the columns.
    """

    sensitivities: Tensor
    inputs: Tensor | None = None

    @property
    def width(self) -> int:
        """The number of columns."""
        units = self.sensitivities.shape[-2]
        return units if self.inputs is None else units * self.inputs.shape[-2]


@dataclass(frozen=True)
class Block:
    """Some rows of a Jacobian, as a list of parts that each give some of its columns.

    Products with vectors need only the factors, and never form the rows.
    """

    parts: list[Factors]

    @classmethod
    def dense(cls, rows: Tensor) -> "Block":
        """Wrap a matrix of shape (rows, columns)."""
        return cls([Factors(rows.T)])

    def __len__(self) -> int:
        return self._first.shape[-1]

    @property
    def _first(self) -> Tensor:
        """A tensor with the block's type, device and number of rows."""
        return self.parts[0].sensitivities

    @cached_property
    def widths(self) -> list[int]:
        """The number of columns in each part."""
        return [part.width for part in self.parts]

    @property
    def entries(self) -> int:
        """How many numbers the factors hold."""
        return sum(factor.numel() for part in self.parts for factor in part if factor is not None)

    def to(self, dtype: torch.dtype) -> "Block":
        """Return the block in another floating-point type."""
        if all(part.sensitivities.dtype == dtype for part in self.parts):
            return self
        return self._map(lambda factor: factor.to(dtype))

    def select(self, rows: slice | Tensor) -> "Block":
        """Return some of the rows."""
        return self._map(lambda factor: factor[:, rows])

    def scaled(self, row_factors: Tensor) -> "Block":
        """Return the block with each row multiplied by its factor."""
        parts = []
        for sensitivities, inputs in self.parts:
            parts.append(Factors(sensitivities * row_factors.to(sensitivities.dtype), inputs))
        return Block(parts)

    def with_columns(self, indices: Tensor, columns: Tensor) -> "Block":
        """Return the block with some columns replaced by `columns`, shape (indices, rows)."""
        replaced = self.transposed().to(columns).index_copy(0, indices, columns)
        return Block([Factors(replaced)])

    def transposed(self, buffer: Tensor | None = None) -> Tensor:
        """Multiply the factors out, to shape (columns, rows). Leading dimensions are kept.

        `buffer` is a vector to overwrite, which is quicker than a new one. It grows as needed.
        """
        first = self._first
        if len(self.parts) == 1 and self.parts[0].inputs is None:
            return first
        widths = self.widths
        whole = _allocate((*first.shape[:-2], sum(widths), len(self)), first, buffer)
        destinations = whole.split_with_sizes(widths, dim=-2)
        for (sensitivities, inputs), columns in zip(self.parts, destinations, strict=True):
            if inputs is None:
                columns.copy_(sensitivities)
            else:
                by_unit_and_input = columns.view(*sensitivities.shape[:-1], *inputs.shape[-2:])
                torch.mul(sensitivities.unsqueeze(-2), inputs.unsqueeze(-3), out=by_unit_and_input)
        return whole

    def pieces(self, buffer: Tensor | None = None) -> Iterator[Tensor]:
        """Yield the rows as dense matrices of a size that suits the device, each in `buffer`."""
        size = max(_MIN_PIECE_ROWS, aligned(piece_entries(self._first) // sum(self.widths)))
        if len(self) <= size:
            yield self.transposed(buffer).T
            return
        for start in range(0, len(self), size):
            yield self.select(slice(start, start + size)).transposed(buffer).T

    def times(self, step: Tensor) -> Tensor:
        """Return J times `step`, with a value for each row."""
        moves = step.to(self._first.dtype).split(self.widths)
        changes = []
        for (sensitivities, inputs), move in zip(self.parts, moves, strict=True):
            if inputs is None:
                changes.append(move @ sensitivities)
            else:
                change_of_units = move.view(len(sensitivities), -1) @ inputs
                changes.append(change_of_units.mul_(sensitivities).sum(dim=0))
        return sum(changes[1:], start=changes[0]).to(step.dtype)

    def transpose_times(self, values: Tensor) -> Tensor:
        """Return Jᵀ times `values`, with a value for each column."""
        row_weights = values.to(self._first.dtype)
        sums = []
        for sensitivities, inputs in self.parts:
            if inputs is None:
                sums.append(sensitivities @ row_weights)
            else:
                sums.append(((sensitivities * row_weights) @ inputs.T).view(-1))
        return torch.cat(sums).to(values.dtype)

    def column_squares(self) -> Tensor:
        """Return each column's sum of squares."""
        ones = self._first.new_ones(len(self))
        return self._map(torch.square).transpose_times(ones)

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Block":
        """Apply a function to every factor."""
        parts = []
        for sensitivities, inputs in self.parts:
            mapped_inputs = None if inputs is None else function(inputs)
            parts.append(Factors(function(sensitivities), mapped_inputs))
        return Block(parts)


def _allocate(shape: tuple[int, ...], like: Tensor, buffer: Tensor | None) -> Tensor:
    """Return an uninitialized tensor, in the memory of `buffer` if there is one."""
    if buffer is None:
        return like.new_empty(shape)
    entries = math.prod(shape)
    if buffer.numel() < entries:
        buffer.data = like.new_empty(entries)  # `resize_` fails once NumPy has seen the buffer
    return buffer[:entries].view(shape)


class FactoredJacobian(Iterator[Tensor]):
    """A Jacobian that users see as an iterator over dense blocks of rows.

    The optimizer reads `blocks` instead, and so keeps the factors.
    """

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.blocks = iter(blocks)
        self._pieces = (piece for block in self.blocks for piece in block.pieces())

    def __next__(self) -> Tensor:
        return next(self._pieces)
