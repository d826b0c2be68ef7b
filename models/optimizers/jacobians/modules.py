"""The Jacobian of any module's outputs with respect to its parameters."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from somebus_sim.models.optimizers.jacobians.autograd import autograd_jacobian
from somebus_sim.models.optimizers.jacobians.blocks import (
    Block,
    FactoredJacobian,
    Part,
    aligned,
    piece_entries,
)
from somebus_sim.models.optimizers.jacobians.layers import LayerRecorder

_PIECES_A_BLOCK = 8
# For each module and size of block, whether its layers' inputs keep the rows in order.
_KEEPS_ROWS: WeakKeyDictionary[nn.Module, dict[tuple[int, ...], bool]] = WeakKeyDictionary()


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
    weights = {name: p for name, p in module.named_parameters() if p.requires_grad}
    budget = _PIECES_A_BLOCK * piece_entries(x)
    # The first block is sized as if its rows were dense, and the others by what it really held.
    size, done = aligned(budget // sum(each.numel() for each in weights.values())), 0
    while done < len(x):
        rows = x[done : done + size]
        parts = _by_layers(module, rows, weights)
        if rest := {name: p.detach() for name, p in weights.items() if name not in parts}:
            parts |= _by_rows(module, rows, rest)
        block = Block([parts[name] for name in weights])
        yield block
        done, size = done + len(rows), aligned(budget * len(rows) // (4 * block.entries))


@torch.enable_grad()
def _by_layers(module: nn.Module, x: Tensor, weights: dict[str, nn.Parameter]) -> dict[str, Part]:
    """Return the parts of the parameters that only the known layers use."""
    with LayerRecorder(len(x)) as recorder:
        outputs = module(x)
    if not recorder.uses or outputs.shape[:1] != x.shape[:1] or not outputs.requires_grad:
        return {}
    outputs, probes = outputs.reshape(len(x), -1), [use.probe for use in recorder.uses]
    basis = torch.eye(outputs.shape[1], dtype=outputs.dtype, device=outputs.device)
    # The recorder detaches what it handles, so a parameter with a gradient has some other use.
    passes = [
        torch.autograd.grad(
            outputs,
            [*probes, *weights.values()],
            direction.expand_as(outputs),
            retain_graph=True,
            allow_unused=True,
        )
        for direction in basis
    ]
    slopes = [
        _by_output([torch.zeros_like(probe) if g[k] is None else g[k] for g in passes])
        for k, probe in enumerate(probes)
    ]
    verdicts, key = _KEEPS_ROWS.setdefault(module, {}), (*x.shape, len(probes), module.training)
    if key not in verdicts:
        verdicts[key] = _keeps_rows(outputs, probes, slopes)
    if not verdicts[key]:
        return {}
    with torch.no_grad():
        found = recorder.parts(slopes)
    others = zip(weights.items(), passes[0][len(probes) :], strict=True)
    return {name: found[p] for (name, p), other in others if other is None and p in found}


def _by_output(slopes: list[Tensor]) -> Tensor:
    return slopes[0].unsqueeze(1) if len(slopes) == 1 else torch.stack(slopes, dim=1)


def _keeps_rows(outputs: Tensor, probes: list[Tensor], slopes: list[Tensor]) -> bool:
    """Check that each layer's k-th row feeds the k-th row of the outputs, and no other."""
    uneven = torch.arange(outputs.numel()).cos().to(outputs).view_as(outputs)
    actual = torch.autograd.grad(outputs, probes, uneven, materialize_grads=True)
    for slope, true in zip(slopes, actual, strict=True):
        error = torch.einsum("no,no...->n...", uneven.to(slope.dtype), slope) - true
        if not error.norm() <= torch.finfo(slope.dtype).eps ** 0.5 * slope.norm():
            return False
    return True


def _by_rows(module: nn.Module, x: Tensor, weights: dict[str, Tensor]) -> dict[str, Part]:
    def outputs(at: dict[str, Tensor], row: Tensor) -> Tensor:
        return torch.func.functional_call(module, at, (row[None],)).reshape(-1)

    try:
        with torch.no_grad():
            found = torch.func.vmap(torch.func.jacrev(outputs), in_dims=(None, 0))(weights, x)
        columns = [each.reshape(each.shape[:2].numel(), -1) for each in found.values()]
    except RuntimeError:  # torch cannot vectorize its recurrent layers
        with torch.enable_grad():
            trainable = [module.get_parameter(name) for name in weights]
            whole = autograd_jacobian(module(x).reshape(-1), trainable)
        columns = list(whole.split([each.numel() for each in trainable], dim=1))
    return {name: (each.T, None) for name, each in zip(weights, columns, strict=True)}
