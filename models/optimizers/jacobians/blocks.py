"""Blocks of a Jacobian's rows, held as the factors that back-propagation gives."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

Part = tuple[Tensor, Tensor | None]

# Entries in one dense piece: few enough for a CPU's cache, or enough to keep a GPU busy.
_CPU_ENTRIES, _GPU_ENTRIES = 3 * 2**16, 2**27
_FEWEST_ROWS = 256  # BLAS is slow on fewer


def piece_entries(like: Tensor) -> int:
    """Return how many entries of a Jacobian to form at once on this tensor's device."""
    return _CPU_ENTRIES if like.is_cpu else _GPU_ENTRIES


def aligned(rows: int) -> int:
    """Round a number of rows down, so that each column of a block starts on a cache line."""
    return rows - rows % 64 if rows > 64 else max(rows, 1)


@dataclass(frozen=True)
class Block:
    """Some rows of a Jacobian, as a list of parts that each give some of its columns.

    A part is a pair of sensitivities, shape (units, rows), and inputs, shape (inputs, rows). It
    stands for a weight matrix: the derivative of a weight is its unit's sensitivity times its
    input. Without inputs, the sensitivities are the derivatives themselves. Products with vectors
    need only the factors, which are far smaller than the rows.
    """

    parts: list[Part]

    @classmethod
    def dense(cls, rows: Tensor) -> "Block":
        """Wrap a matrix of shape (rows, columns)."""
        return cls([(rows.T, None)])

    def __len__(self) -> int:
        return self.parts[0][0].shape[-1]

    @property
    def widths(self) -> list[int]:
        """The number of columns in each part."""
        return [s.shape[-2] * (1 if a is None else a.shape[-2]) for s, a in self.parts]

    @property
    def entries(self) -> int:
        """How many numbers the factors hold."""
        return sum(s.numel() + (0 if a is None else a.numel()) for s, a in self.parts)

    def to(self, dtype: torch.dtype) -> "Block":
        """Return the block in another floating-point type."""
        if all(s.dtype == dtype for s, _ in self.parts):
            return self
        return Block([(s.to(dtype), a if a is None else a.to(dtype)) for s, a in self.parts])

    def select(self, rows: slice | Tensor) -> "Block":
        """Return some of the rows."""
        return Block([(s[:, rows], a if a is None else a[:, rows]) for s, a in self.parts])

    def scaled(self, factors: Tensor) -> "Block":
        """Return the block with each row multiplied by its factor."""
        return Block([(s * factors.to(s.dtype), a) for s, a in self.parts])

    def transposed(self, memory: Tensor | None = None) -> Tensor:
        """Multiply the factors out, to shape (columns, rows). Leading dimensions are kept.

        `memory` is a vector to overwrite, which is quicker than a new one. It grows as needed.
        """
        first, widths = self.parts[0][0], self.widths
        if len(self.parts) == 1 and self.parts[0][1] is None:
            return first
        shape = (*first.shape[:-2], sum(widths), len(self))
        entries = math.prod(shape)
        if memory is not None and len(memory) < entries:
            memory.data = first.new_empty(entries)  # `resize_` fails once NumPy has seen it
        whole = first.new_empty(shape) if memory is None else memory[:entries].view(shape)
        for (s, a), place in zip(self.parts, whole.split_with_sizes(widths, -2), strict=True):
            if a is None:
                place.copy_(s)
            else:
                shaped = place.view(*s.shape[:-1], *a.shape[-2:])
                torch.mul(s.unsqueeze(-2), a.unsqueeze(-3), out=shaped)
        return whole

    def pieces(self, memory: Tensor | None = None) -> Iterator[Tensor]:
        """Yield the rows as dense matrices of a size that suits the device, each in `memory`."""
        size = max(_FEWEST_ROWS, aligned(piece_entries(self.parts[0][0]) // sum(self.widths)))
        if len(self) <= size:
            yield self.transposed(memory).T
            return
        for start in range(0, len(self), size):
            yield self.select(slice(start, start + size)).transposed(memory).T

    def times(self, step: Tensor) -> Tensor:
        """Return J times `step`, with a value for each row."""
        pieces = step.to(self.parts[0][0].dtype).split(self.widths)
        changes = [
            piece @ s if a is None else (piece.view(len(s), -1) @ a).mul_(s).sum(dim=0)
            for (s, a), piece in zip(self.parts, pieces, strict=True)
        ]
        return sum(changes[1:], changes[0]).to(step.dtype)

    def pull(self, values: Tensor) -> Tensor:
        """Return Jᵀ times `values`, with a value for each column."""
        own = values.to(self.parts[0][0].dtype)
        sums = [s @ own if a is None else ((s * own) @ a.T).view(-1) for s, a in self.parts]
        return torch.cat(sums).to(values.dtype)

    def squares(self) -> Tensor:
        """Return each column's sum of squares."""
        squared = Block([(s.square(), a if a is None else a.square()) for s, a in self.parts])
        return squared.pull(torch.ones_like(self.parts[0][0][0]))


class FactoredJacobian(Iterator[Tensor]):
    """An iterator over dense blocks of rows, whose factors the optimizer reads instead."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.blocks = iter(blocks)
        self._pieces = (piece for block in self.blocks for piece in block.pieces())

    def __next__(self) -> Tensor:
        return next(self._pieces)
