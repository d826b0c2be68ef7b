"""Turn the sensitivities of a layer's outputs into the derivatives of its weight and bias.

Each rule takes sensitivities of shape (rows, outputs, *the layer's own output for a row), the
layer's input, and the call's arguments. It returns the parts of the weight and of the bias.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from somebus_sim.models.optimizers.jacobians.blocks import Block, Part

_Rule = Callable[[Tensor, Tensor, dict[str, Any]], tuple[Part, Part]]


def _linear(slope: Tensor, x: Tensor, call: dict[str, Any]) -> tuple[Part, Part]:
    if x.ndim > 2:
        return _over_positions(slope.flatten(2, -2), x.flatten(1, -2))
    units, outputs = slope.flatten(0, 1).T.contiguous(), slope.shape[1]
    inputs = (x if outputs == 1 else x.repeat_interleave(outputs, dim=0)).T.contiguous()
    return (units, inputs), (units, None)


def _convolution(slope: Tensor, x: Tensor, call: dict[str, Any]) -> tuple[Part, Part]:
    dimensions = x.ndim - 2

    def pair(value: Any, neutral: int) -> tuple[int, int]:
        values = list(value) if isinstance(value, Sequence) else [value]
        first, second = [neutral, *(values * dimensions)[:dimensions]][-2:]
        return first, second

    patches = functional.unfold(
        x if dimensions == 2 else x[:, :, None],
        pair(call["weight"].shape[2:], 1),
        pair(call.get("dilation", 1), 1),
        pair(call.get("padding", 0), 0),
        pair(call.get("stride", 1), 1),
    )
    return _over_positions(slope.flatten(3).mT, patches.mT)


def _over_positions(slope: Tensor, x: Tensor) -> tuple[Part, Part]:
    """Sum the derivatives of a linear map that is applied at several positions of each row."""
    return _dense(torch.einsum("nopu,npi->noui", slope, x)), _dense(slope.sum(dim=2))


def _layer_norm(slope: Tensor, x: Tensor, call: dict[str, Any]) -> tuple[Part, Part]:
    standard = functional.layer_norm(x, call["normalized_shape"], eps=call.get("eps", 1e-5))
    shape = (*slope.shape[:2], -1, call["weight"].numel())
    weight = (slope * standard[:, None]).reshape(shape).sum(dim=2)
    return _dense(weight), _dense(slope.reshape(shape).sum(dim=2))


def _dense(derivatives: Tensor) -> Part:
    return derivatives.flatten(2).flatten(0, 1).T, None


_CONVOLUTION = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_RULES: dict[Any, tuple[_Rule, tuple[str, ...]]] = {
    functional.linear: (_linear, _CONVOLUTION[:3]),
    functional.conv1d: (_convolution, _CONVOLUTION),
    functional.conv2d: (_convolution, _CONVOLUTION),
    functional.layer_norm: (_layer_norm, ("input", "normalized_shape", "weight", "bias", "eps")),
}


class _Use(NamedTuple):
    rule: _Rule
    call: dict[str, Any]
    probe: Tensor  # zeros added to the output; their gradient survives later changes in place


class LayerRecorder(TorchFunctionMode):
    """Records each call of a known layer on a batch of `rows`, and detaches its parameters."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.uses: list[_Use] = []
        self._rows = rows

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _RULES:
            return func(*args, **(kwargs or {}))
        rule, names = _RULES[func]
        call = dict(zip(names, args, strict=False)) | (kwargs or {})
        if not self._is_covered(rule, call):
            return func(**call)
        output = func(**call | {name: call[name].detach() for name in _trained(call)})
        probe = output.new_zeros(()).expand_as(output).requires_grad_()
        self.uses.append(_Use(rule, call, probe))
        return output + probe

    def _is_covered(self, rule: _Rule, call: dict[str, Any]) -> bool:
        x, weight = call["input"], call.get("weight")
        if weight is None or not _trained(call) or x.is_complex() or x.shape[0] != self._rows:
            return False
        if rule is _convolution:
            is_plain = call.get("groups", 1) == 1 and not isinstance(call.get("padding"), str)
            return is_plain and x.ndim == weight.ndim
        return x.ndim > weight.ndim if rule is _layer_norm else x.ndim >= weight.ndim == 2

    def parts(self, slopes: list[Tensor]) -> dict[Tensor, Part]:
        """Return each recorded parameter's part, given the sensitivities of each use's output."""
        found: dict[Tensor, Part] = {}
        for (rule, call, _), slope in zip(self.uses, slopes, strict=True):
            own = dict(
                zip(("weight", "bias"), rule(slope, call["input"].detach(), call), strict=True)
            )
            for name in _trained(call):
                part = own[name]
                if call[name] in found:  # a shared parameter's derivatives add up
                    part = (
                        Block([part]).transposed() + Block([found[call[name]]]).transposed(),
                        None,
                    )
                found[call[name]] = part
        return found


def _trained(call: dict[str, Any]) -> list[str]:
    names = ("weight", "bias")
    return [n for n in names if isinstance(call.get(n), nn.Parameter) and call[n].requires_grad]
