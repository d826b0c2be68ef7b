"""The Jacobian of any module's outputs with respect to its parameters."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from somebus_sim.models.optimizers.jacobians.autograd import autograd_jacobian
from somebus_sim.models.optimizers.jacobians.blocks import (
    Block,
    FactoredJacobian,
    Factors,
    aligned,
    piece_entries,
)
from somebus_sim.models.optimizers.jacobians.layers import LayerRecorder

# A block may take the memory of so many dense pieces. Larger blocks need fewer passes.
_PIECES_PER_BLOCK = 8
# Making a block takes about this many times the memory that its factors keep.
_WORKING_MEMORY = 4
# For each module and shape of input, the result of `_keeps_rows_apart`, which makes a GPU wait.
_KEEPS_ROWS_APART: WeakKeyDictionary[nn.Module, dict[tuple[int, ...], bool]] = WeakKeyDictionary()


def module_jacobian(module: nn.Module, x: Tensor) -> Iterator[Tensor]:
    """Yield the Jacobian of `module(x)` with respect to its trainable parameters, in blocks.

    Use it for the `jacobian` argument of `LevenbergMarquardt.step`. The columns of linear,
    convolutional and layer-normalizing layers come from one backward pass for each output.
    `torch.func` gives the rest.

    Args:
        module: A module that treats each row of `x` independently and draws no random numbers.
        x: The inputs, with the rows along the first dimension.

    Yields:
        Successive blocks of the Jacobian, each of shape (rows in the block × outputs, parameters).
    """
    return FactoredJacobian(_blocks(module, x))


def _blocks(module: nn.Module, x: Tensor) -> Iterator[Block]:
    parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
    columns = sum(parameter.numel() for parameter in parameters.values())
    budget = _PIECES_PER_BLOCK * piece_entries(x)
    # The first block is sized as if its rows were dense, and the others by what the last one held.
    size = aligned(budget // columns)
    start = 0
    while start < len(x):
        rows = x[start : start + size]
        parts = _by_layers(module, rows, parameters)
        others = {name: p.detach() for name, p in parameters.items() if name not in parts}
        if others:
            parts |= _by_rows(module, rows, others)
        block = Block([parts[name] for name in parameters])
        yield block
        start += len(rows)
        size = aligned(budget * len(rows) // (_WORKING_MEMORY * block.entries))


@torch.enable_grad()
def _by_layers(
    module: nn.Module, x: Tensor, parameters: dict[str, nn.Parameter]
) -> dict[str, Factors]:
    """Return the columns of those parameters that only the known layers use, by name."""
    with LayerRecorder(len(x)) as recorder:
        outputs = module(x)
    if not recorder.calls or outputs.shape[:1] != x.shape[:1] or not outputs.requires_grad:
        return {}
    outputs = outputs.reshape(len(x), -1)
    probes = [call.probe for call in recorder.calls]
    sensitivities, has_other_use = _backward_passes(outputs, probes, list(parameters.values()))

    verdicts = _KEEPS_ROWS_APART.setdefault(module, {})
    key = (*x.shape, len(probes), module.training)
    if key not in verdicts:
        verdicts[key] = _keeps_rows_apart(outputs, probes, sensitivities)
    if not verdicts[key]:
        return {}

    with torch.no_grad():
        factors = recorder.factors(sensitivities)
    parts = {}
    for (name, parameter), is_incomplete in zip(parameters.items(), has_other_use, strict=True):
        if parameter in factors and not is_incomplete:
            parts[name] = factors[parameter]
    return parts


def _backward_passes(
    outputs: Tensor, probes: list[Tensor], parameters: list[nn.Parameter]
) -> tuple[list[Tensor], list[bool]]:
    """Run one backward pass for each column of `outputs`, summed over the rows.

    Returns:
        For each probe, its sensitivities, shape (rows, outputs, *the layer's output for a row). For
        each parameter, whether it got a gradient, and so is also used outside the known layers.
    """
    by_probe: list[list[Tensor]] = [[] for _ in probes]
    for selector in torch.eye(outputs.shape[1], dtype=outputs.dtype, device=outputs.device):
        gradients = torch.autograd.grad(
            outputs,
            [*probes, *parameters],
            selector.expand_as(outputs),
            retain_graph=True,
            allow_unused=True,
        )
        for found, probe, gradient in zip(by_probe, probes, gradients, strict=False):
            found.append(torch.zeros_like(probe) if gradient is None else gradient)
    has_other_use = [gradient is not None for gradient in gradients[len(probes) :]]
    return [_stack_outputs(found) for found in by_probe], has_other_use


def _stack_outputs(sensitivities: list[Tensor]) -> Tensor:
    if len(sensitivities) == 1:
        return sensitivities[0].unsqueeze(1)  # which saves a copy
    return torch.stack(sensitivities, dim=1)


def _keeps_rows_apart(outputs: Tensor, probes: list[Tensor], sensitivities: list[Tensor]) -> bool:
    """Return whether each layer's k-th row feeds the k-th row of the outputs, and no other.

    If it does, the sensitivities predict the gradient of any weighted sum of the outputs.
    """
    uneven_weights = torch.arange(outputs.numel()).cos().to(outputs).view_as(outputs)
    gradients = torch.autograd.grad(outputs, probes, uneven_weights, materialize_grads=True)
    for of_probe, gradient in zip(sensitivities, gradients, strict=True):
        predicted = torch.einsum("ro,ro...->r...", uneven_weights.to(of_probe.dtype), of_probe)
        tolerance = torch.finfo(of_probe.dtype).eps ** 0.5 * of_probe.norm()
        if not (predicted - gradient).norm() <= tolerance:
            return False
    return True


def _by_rows(module: nn.Module, x: Tensor, parameters: dict[str, Tensor]) -> dict[str, Factors]:
    """Return the columns of any parameters, by name, from the Jacobian of each row by itself."""

    def outputs_of_row(values: dict[str, Tensor], row: Tensor) -> Tensor:
        return torch.func.functional_call(module, values, (row[None],)).reshape(-1)

    jacobian_of_each_row = torch.func.vmap(torch.func.jacrev(outputs_of_row), in_dims=(None, 0))
    try:
        with torch.no_grad():
            jacobians = jacobian_of_each_row(parameters, x).values()
        # Each has the shape (rows, outputs, *the parameter's shape).
        columns = [jacobian.reshape(jacobian.shape[:2].numel(), -1) for jacobian in jacobians]
    except RuntimeError:  # torch cannot vectorize its recurrent layers
        trainable = [module.get_parameter(name) for name in parameters]
        with torch.enable_grad():
            whole = autograd_jacobian(module(x).reshape(-1), trainable)
        columns = list(whole.split([parameter.numel() for parameter in trainable], dim=1))
    return {name: Factors(own.T) for name, own in zip(parameters, columns, strict=True)}
