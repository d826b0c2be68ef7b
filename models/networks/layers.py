"""Sigmoid layers with a linear output, as functions of their weights.

Leading dimensions run over networks. Rows come last, so that a unit's values lie side by side.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

Layers = Sequence[tuple[Tensor, Tensor]]  # each one's weights and biases


def activations(layers: Layers, columns: Tensor) -> list[Tensor]:
    """The inputs, each hidden layer's values, and the outputs."""
    values, affine = [columns], torch.addmm if columns.ndim == 2 else torch.baddbmm
    for weight, bias in layers:
        sums = affine(bias.unsqueeze(-1), weight, values[-1])
        values.append(sums.sigmoid_() if len(values) < len(layers) else sums)
    return values


def transposed_jacobian(
    layers: Layers, values: list[Tensor], scale: Tensor | None = None
) -> Tensor:
    """By parameter, then by row and output: the outputs' derivatives, each row times its `scale`.

    Back-propagation runs for every row and output at once and skips the sum over rows: a weight's
    derivative is its unit's sensitivity times the input that the weight carries.
    """
    *networks, outputs, rows = values[-1].shape
    stop = sum(math.prod(weight.shape[-2:]) + weight.shape[-2] for weight, _ in layers)
    slopes = values[0].new_empty(*networks, stop, rows, outputs)
    sensitivity = torch.eye(outputs, dtype=slopes.dtype, device=slopes.device).unsqueeze(1)
    if scale is not None:
        sensitivity = sensitivity * scale[..., None, :, None]
    for depth in reversed(range(len(layers))):
        weight, carried = layers[depth][0], values[depth].unsqueeze(-1)
        units, inputs = weight.shape[-2:]
        own = slopes.narrow(-3, stop := stop - units, units).copy_(sensitivity)
        block = slopes.narrow(-3, stop := stop - units * inputs, units * inputs)
        torch.mul(
            own.unsqueeze(-3), carried.unsqueeze(-4), out=block.unflatten(-3, (units, inputs))
        )
        if depth:
            passed = (weight.mT @ own.flatten(-2)).unflatten(-1, (rows, outputs))
            sensitivity = passed.mul_(torch.addcmul(carried, carried, carried, value=-1))
    return slopes.flatten(-2)
