"""The forward pass and Jacobian of sigmoid layers with a linear output, given their weights.

Every tensor may have an extra leading dimension that runs over several networks. The data's rows
are the last dimension, so that each unit's values are contiguous in memory.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from somebus_sim.models.optimizers.jacobians.blocks import Part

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


def jacobian_parts(layers: Layers, values: list[Tensor], scale: Tensor | None = None) -> list[Part]:
    """Return the factors of the outputs' Jacobian: a part for each weight and each bias.

    `values` is the result of `activations`. If `scale` is given, with shape (rows,), each row's
    derivatives are multiplied by its entry.

    This is back-propagation for every row and output at once, without the usual sum over rows.
    """
    outputs, rows = values[-1].shape[-2:]
    if outputs == 1:
        sensitivity = torch.ones_like(values[-1])
    else:
        sensitivity = torch.eye(outputs, dtype=values[0].dtype, device=values[0].device)
        sensitivity = sensitivity.repeat(*values[0].shape[:-2], 1, rows)
        values = [each.repeat_interleave(outputs, dim=-1) for each in values[:-1]]
    if scale is not None:
        sensitivity = sensitivity * scale.repeat_interleave(outputs, dim=-1).unsqueeze(-2)
    parts: list[Part] = []
    for depth in reversed(range(len(layers))):
        carried = values[depth]
        parts[:0] = (sensitivity, carried), (sensitivity, None)
        if depth:
            slope = torch.addcmul(carried, carried, carried, value=-1)
            passes, weight = sensitivity.shape[-2] > 1, layers[depth][0].mT
            sensitivity = slope.mul_(weight @ sensitivity if passes else weight * sensitivity)
    return parts


def gradients(layers: Layers, values: list[Tensor], sensitivity: Tensor) -> list[Tensor]:
    """Return the gradient of each weight and bias, given that of the outputs, (outputs, rows)."""
    found: list[Tensor] = []
    for depth in reversed(range(len(layers))):
        carried = values[depth]
        found[:0] = sensitivity @ carried.mT, sensitivity.sum(dim=-1)
        if depth:
            sensitivity = layers[depth][0].mT @ sensitivity * carried * (1 - carried)
    return found
