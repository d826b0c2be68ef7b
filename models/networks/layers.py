"""The forward pass and Jacobian of sigmoid layers with a linear output, given their weights.

Every tensor may have an extra leading dimension that runs over several networks. The data's rows
are the last dimension, so that each unit's values are contiguous in memory.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

Layers = Sequence[tuple[Tensor, Tensor]]  # a (weight, bias) pair for each layer


def activations(layers: Layers, columns: Tensor) -> list[Tensor]:
    """Return the inputs, each hidden layer's activations and the outputs, each as (units, rows).

    `columns` holds the inputs, with shape (inputs, rows).
    """
    values, affine = [columns], torch.addmm if columns.ndim == 2 else torch.baddbmm
    for weight, bias in layers:
        sums = affine(bias.unsqueeze(-1), weight, values[-1])
        values.append(sums.sigmoid_() if len(values) < len(layers) else sums)
    return values


def transposed_jacobian(
    layers: Layers, values: list[Tensor], scale: Tensor | None = None
) -> Tensor:
    """Return the derivatives of the outputs, with shape (parameters, rows × outputs).

    `values` is the result of `activations`. If `scale` is given, with shape (rows,), each row's
    derivatives are multiplied by its entry.

    This is back-propagation for every row and output at once, without the usual sum over rows. A
    weight's derivative is its input times the sensitivity of the output to the unit that it feeds.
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
