"""The derivatives by the weights and biases of linear, convolutional and normalizing layers.

`LayerRecorder` notes each call of such a layer during a forward pass. One backward pass then gives
the sensitivities of the layer's outputs, and the layer's rule turns them into columns of the
Jacobian, for all rows at once.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from somebus_sim.models.optimizers.jacobians.blocks import Block, Factors

# The arguments of one call of a layer's function, by name.
_Arguments = dict[str, Any]
# A rule takes sensitivities of shape (rows, the module's outputs, *the layer's output for a row),
# the layer's input, and the arguments. It returns the columns of the weight and of the bias.
_Rule = Callable[[Tensor, Tensor, _Arguments], tuple[Factors, Factors]]

_DEFAULT_LAYER_NORM_EPS = 1e-5  # that of `functional.layer_norm`


def _linear(sensitivities: Tensor, x: Tensor, arguments: _Arguments) -> tuple[Factors, Factors]:
    if x.ndim > 2:
        return _sum_over_positions(sensitivities.flatten(2, -2), x.flatten(1, -2))
    outputs = sensitivities.shape[1]
    if outputs > 1:  # the Jacobian has a row for each output of each row of `x`
        x = x.repeat_interleave(outputs, dim=0)
    by_unit = sensitivities.flatten(0, 1).T.contiguous()
    return Factors(by_unit, x.T.contiguous()), Factors(by_unit)


def _convolution(
    sensitivities: Tensor, x: Tensor, arguments: _Arguments
) -> tuple[Factors, Factors]:
    """Treat a convolution as a linear map of each patch of the input."""
    dimensions = x.ndim - 2
    # `unfold` takes only images, so a sequence becomes an image of height 1.
    patches = functional.unfold(
        x if dimensions == 2 else x[:, :, None],
        kernel_size=_height_and_width(arguments["weight"].shape[2:], dimensions, neutral=1),
        dilation=_height_and_width(arguments.get("dilation", 1), dimensions, neutral=1),
        padding=_height_and_width(arguments.get("padding", 0), dimensions, neutral=0),
        stride=_height_and_width(arguments.get("stride", 1), dimensions, neutral=1),
    )
    return _sum_over_positions(sensitivities.flatten(3).mT, patches.mT)


def _height_and_width(setting: Any, dimensions: int, neutral: int) -> tuple[int, int]:
    """Return a convolution's setting for an image. A sequence gets `neutral` for its height."""
    values = setting if isinstance(setting, Sequence) else [setting]
    height = values[0] if dimensions == 2 else neutral
    return height, values[-1]


def _layer_norm(sensitivities: Tensor, x: Tensor, arguments: _Arguments) -> tuple[Factors, Factors]:
    eps = arguments.get("eps", _DEFAULT_LAYER_NORM_EPS)
    normalized = functional.layer_norm(x, arguments["normalized_shape"], eps=eps)
    rows, outputs = sensitivities.shape[:2]
    by_position = (rows, outputs, -1, arguments["weight"].numel())
    by_weight = (sensitivities * normalized[:, None]).reshape(by_position).sum(dim=2)
    by_bias = sensitivities.reshape(by_position).sum(dim=2)
    return _dense(by_weight), _dense(by_bias)


def _sum_over_positions(sensitivities: Tensor, x: Tensor) -> tuple[Factors, Factors]:
    """Sum the derivatives of a linear map that is applied at several positions of each row."""
    # The letters stand for row, output, position, unit and input.
    by_weight = torch.einsum("ropu,rpi->roui", sensitivities, x)
    by_bias = sensitivities.sum(dim=2)
    return _dense(by_weight), _dense(by_bias)


def _dense(derivatives: Tensor) -> Factors:
    """Wrap derivatives of shape (rows, outputs, *the parameter's shape)."""
    return Factors(derivatives.flatten(2).flatten(0, 1).T)


_LINEAR_ARGUMENTS = ("input", "weight", "bias")
_CONVOLUTION_ARGUMENTS = (*_LINEAR_ARGUMENTS, "stride", "padding", "dilation", "groups")
_LAYER_NORM_ARGUMENTS = ("input", "normalized_shape", "weight", "bias", "eps")
# For each known function, its rule and the names of its positional arguments.
_KNOWN_LAYERS: dict[Any, tuple[_Rule, tuple[str, ...]]] = {
    functional.linear: (_linear, _LINEAR_ARGUMENTS),
    functional.conv1d: (_convolution, _CONVOLUTION_ARGUMENTS),
    functional.conv2d: (_convolution, _CONVOLUTION_ARGUMENTS),
    functional.layer_norm: (_layer_norm, _LAYER_NORM_ARGUMENTS),
}


class _Call(NamedTuple):
    """One call of a known layer.

    Attributes:
        probe: Zeros that were added to the output. Their gradient is the output's sensitivity,
            even if a later layer changes the output in place.
    """

    rule: _Rule
    arguments: _Arguments
    probe: Tensor


class LayerRecorder(TorchFunctionMode):
    """A context that records each call of a known layer on a batch of `rows`.

    It detaches the parameters of those calls, so any gradient that they still get comes from a use
    that it does not know.
    """

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self._rows = rows

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _KNOWN_LAYERS:
            return func(*args, **kwargs)
        rule, names = _KNOWN_LAYERS[func]
        arguments = dict(zip(names, args, strict=False)) | kwargs
        if not self._has_rule_for(rule, arguments):
            return func(**arguments)
        detached = {name: parameter.detach() for name, parameter in _trainable(arguments).items()}
        output = func(**(arguments | detached))
        probe = output.new_zeros(()).expand_as(output).requires_grad_()
        self.calls.append(_Call(rule, arguments, probe))
        return output + probe

    def factors(self, sensitivities: list[Tensor]) -> dict[Tensor, Factors]:
        """Return each recorded parameter's columns, given the sensitivities of each call."""
        found: dict[Tensor, Factors] = {}
        for call, of_call in zip(self.calls, sensitivities, strict=True):
            x = call.arguments["input"].detach()
            of_weight, of_bias = call.rule(of_call, x, call.arguments)
            for name, parameter in _trainable(call.arguments).items():
                factors = of_weight if name == "weight" else of_bias
                if parameter in found:  # a shared parameter's derivatives add up
                    factors = _add(factors, found[parameter])
                found[parameter] = factors
        return found

    def _has_rule_for(self, rule: _Rule, arguments: _Arguments) -> bool:
        """Return whether the rule holds for this call, whose first dimension must be the rows."""
        x = arguments["input"]
        weight = arguments.get("weight")
        if weight is None or not _trainable(arguments):
            return False
        if x.is_complex() or x.shape[0] != self._rows:
            return False
        if rule is _convolution:
            is_grouped = arguments.get("groups", 1) != 1
            has_named_padding = isinstance(arguments.get("padding"), str)
            return x.ndim == weight.ndim and not is_grouped and not has_named_padding
        if rule is _layer_norm:
            return x.ndim > weight.ndim
        return weight.ndim == 2 and x.ndim >= 2


def _trainable(arguments: _Arguments) -> dict[str, nn.Parameter]:
    """Return the call's weight and bias by name, as far as they are trainable parameters."""
    trainable = {}
    for name in ("weight", "bias"):
        value = arguments.get(name)
        if isinstance(value, nn.Parameter) and value.requires_grad:
            trainable[name] = value
    return trainable


def _add(first: Factors, second: Factors) -> Factors:
    return Factors(Block([first]).transposed() + Block([second]).transposed())
