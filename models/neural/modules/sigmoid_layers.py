"""The forward pass, gradient and Jacobian of sigmoid layers with a linear output, in closed form.

Autograd would give the same, but its overhead dominates in networks as small as these.

The functions also serve many networks at once, if every tensor has an extra leading dimension that
runs over them. The data's rows are the last dimension, so that each unit's values are contiguous in
memory.
"""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from somebus_sim.models.optimizers.jacobians.blocks import (
    Block,
    FactoredJacobian,
    Factors,
    aligned,
    piece_entries,
)

# A weight and a bias for each layer.
Layers = Sequence[tuple[Tensor, Tensor]]

# In a block of fewer rows, the overhead of each operation dominates.
_MIN_BLOCK_ROWS = 1024
# A forward pass is kept for reuse if it has at most so many activations: 128 MB in float64.
_MAX_KEPT_ACTIVATIONS = 2**24


def forward_pass(layers: Layers, inputs: Tensor) -> list[Tensor]:
    """Return the inputs, each hidden layer's activations and the outputs, each as (units, rows).

    `inputs` has shape (inputs, rows).
    """
    affine = torch.addmm if inputs.ndim == 2 else torch.baddbmm
    activations = [inputs]
    for depth, (weight, bias) in enumerate(layers, 1):
        sums = affine(bias.unsqueeze(-1), weight, activations[-1])
        is_hidden = depth < len(layers)
        activations.append(sums.sigmoid_() if is_hidden else sums)
    return activations


def backward_pass(layers: Layers, activations: list[Tensor], sensitivities: Tensor) -> list[Tensor]:
    """Return the gradient of each weight and bias, by back-propagation.

    Args:
        layers: The layers.
        activations: The result of `forward_pass`.
        sensitivities: The loss's derivative by each output, shape (outputs, rows).
    """
    gradients: list[Tensor] = []
    for depth in reversed(range(len(layers))):
        inputs = activations[depth]
        of_weight = sensitivities @ inputs.mT
        of_bias = sensitivities.sum(dim=-1)
        gradients = [of_weight, of_bias, *gradients]
        if depth > 0:
            weight, _ = layers[depth]
            sensitivities = weight.mT @ sensitivities * inputs * (1 - inputs)
    return gradients


def jacobian_block(layers: Layers, activations: list[Tensor], mask: Tensor | None = None) -> Block:
    """Return the Jacobian of the outputs, with a row for each output of each row of the data.

    This is back-propagation for every row and output at once, without the usual sum over rows.

    Args:
        layers: The layers.
        activations: The result of `forward_pass`.
        mask: A factor for each row of the data, such as 0 for padding.
    """
    *layer_inputs, predictions = activations
    outputs, rows = predictions.shape[-2:]
    if outputs == 1:
        sensitivities = torch.ones_like(predictions)
    else:
        identity = torch.eye(outputs, dtype=predictions.dtype, device=predictions.device)
        sensitivities = identity.repeat(*predictions.shape[:-2], 1, rows)
        layer_inputs = [inputs.repeat_interleave(outputs, dim=-1) for inputs in layer_inputs]
    if mask is not None:
        sensitivities = sensitivities * mask.repeat_interleave(outputs, dim=-1).unsqueeze(-2)

    parts: list[Factors] = []
    for depth in reversed(range(len(layers))):
        inputs = layer_inputs[depth]
        parts = [Factors(sensitivities, inputs), Factors(sensitivities), *parts]
        if depth > 0:
            weight, _ = layers[depth]
            # With one unit, broadcasting gives the matrix product more quickly.
            has_one_unit = sensitivities.shape[-2] == 1
            of_inputs = weight.mT * sensitivities if has_one_unit else weight.mT @ sensitivities
            sigmoid_slopes = torch.addcmul(inputs, inputs, inputs, value=-1)  # s − s²
            sensitivities = sigmoid_slopes.mul_(of_inputs)
    return Block(parts)


class ClosedForms:
    """The outputs and the Jacobian of one network's layers on fixed inputs `x`, block by block.

    A step's last forward pass is also the first that the next step needs. So it is kept until the
    weights change.
    """

    def __init__(self, layers: Layers, x: Tensor) -> None:
        self._layers = layers
        self._parameters = list(itertools.chain.from_iterable(layers))
        units = [len(bias) for _, bias in layers]
        activations_per_row = x.shape[1] + sum(units)
        entries_per_row = activations_per_row * units[-1]
        block_rows = max(_MIN_BLOCK_ROWS, aligned(piece_entries(x) // entries_per_row))

        self._may_keep = len(x) * activations_per_row <= _MAX_KEPT_ACTIVATIONS
        self._inputs = [rows.T for rows in x.split(block_rows)]
        if self._may_keep:
            self._inputs = [inputs.contiguous() for inputs in self._inputs]
        self._kept_passes: list[list[Tensor]] = []
        self._kept_versions: list[int] = []

    @torch.no_grad()
    def outputs(self) -> Tensor:
        """Return the predictions, shape (rows, outputs)."""
        blocks = [activations[-1] for activations in self._forward_passes()]
        if len(blocks) == 1:
            return blocks[0].T
        return torch.cat(blocks, dim=1).T

    def jacobian(self) -> FactoredJacobian:
        """Return the Jacobian of the flattened outputs by the trainable parameters."""
        return FactoredJacobian(self._jacobian_blocks())

    def _jacobian_blocks(self) -> Iterator[Block]:
        is_trainable = [parameter.requires_grad for parameter in self._parameters]
        for activations in self._forward_passes():
            parts = jacobian_block(self._layers, activations).parts
            yield Block(list(itertools.compress(parts, is_trainable)))

    def _forward_passes(self) -> Iterator[list[Tensor]]:
        """Return the activations of each block of rows."""
        passes = (forward_pass(self._layers, inputs) for inputs in self._inputs)
        if not self._may_keep:
            return passes
        # Torch counts each tensor's changes in place. Comparing values would make a GPU wait.
        # The counter is private; see torch's upper bound in pyproject.toml.
        versions = [parameter._version for parameter in self._parameters]  # noqa: SLF001
        if versions != self._kept_versions:
            self._kept_passes = list(passes)
            self._kept_versions = versions
        return iter(self._kept_passes)
