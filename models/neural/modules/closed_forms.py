"""The residuals and the Jacobian of sigmoid layers on one batch, without autograd."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from somebus_sim.models.neural.modules.layers import Layers, activations, jacobian_parts
from somebus_sim.models.optimizers.jacobians.blocks import (
    Block,
    FactoredJacobian,
    aligned,
    piece_entries,
)

_FEWEST_ROWS = 1024  # in a block
_MOST_KEPT = 2**24  # activations


class ClosedForms:
    """Layers bound to a batch. The last forward pass is kept until the weights change in place."""

    def __init__(self, layers: Layers, x: Tensor) -> None:
        self._layers, self._weights = layers, [each for pair in layers for each in pair]
        width = x.shape[1] + sum(len(bias) for _, bias in layers)
        size = max(_FEWEST_ROWS, aligned(piece_entries(x) // (width * len(layers[-1][1]))))
        self._may_keep = len(x) * width <= _MOST_KEPT
        self._columns = [
            rows.T.contiguous() if self._may_keep else rows.T for rows in x.split(size)
        ]
        self._kept: tuple[list[int], list[list[Tensor]]] = [], []

    def _passes(self) -> Iterator[list[Tensor]]:
        passes = (activations(self._layers, columns) for columns in self._columns)
        if not self._may_keep:
            return passes
        if (versions := [each._version for each in self._weights]) != self._kept[0]:  # noqa: SLF001
            self._kept = versions, list(passes)
        return iter(self._kept[1])

    @torch.no_grad()
    def outputs(self) -> Tensor:
        """Return the predictions, shape (rows, outputs)."""
        blocks = [values[-1] for values in self._passes()]
        return (blocks[0] if len(blocks) == 1 else torch.cat(blocks, dim=1)).T

    def jacobian(self) -> FactoredJacobian:
        """Return the Jacobian of the flattened outputs with respect to the trainable weights."""
        is_trained = [each.requires_grad for each in self._weights]
        return FactoredJacobian(
            Block(list(itertools.compress(jacobian_parts(self._layers, values), is_trained)))
            for values in self._passes()
        )
