"""The multilayer feed-forward artificial neural network (MFANN)."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from somebus_sim.models.neural.modules.network import MAX_GRADIENT_NORM, Network
from somebus_sim.models.neural.modules.sigmoid_layers import (
    ClosedForms,
    Layers,
    backward_pass,
    forward_pass,
)
from somebus_sim.models.optimizers.jacobians.autograd import autograd_jacobian
from somebus_sim.models.optimizers.jacobians.modules import module_jacobian
from somebus_sim.models.optimizers.problems.problem import Closure, JacobianFunction
from somebus_sim.support.errors import InputError

# Without autograd, a forward pass runs in blocks of so many rows, which stay in the cache.
_FORWARD_ROWS = 2**13
# A sigmoid's slope is a quarter of tanh's, so Glorot's rule for initial weights needs a gain.
_GLOROT_GAIN = 2.0
# A mean weight is at least this, so that a batch without any weight gives no NaN.
_MIN_MEAN_WEIGHT = 1e-30


class MFANN(Network):
    """A multilayer feed-forward artificial neural network (MFANN), as a Lightning module.

    It has sigmoid hidden layers and a linear output layer. A batch is a pair of inputs and targets,
    with shapes (rows, inputs) and (rows, outputs), which should be scaled to about unit size. A
    third tensor may give each row a weight. The losses are logged as `train_loss`, `val_loss` and
    `test_loss`. A subclass may override `forward` or `residuals`.

    Args:
        inputs: The number of input columns.
        hidden_units: The width of the hidden layer, or a width for each of several.
        outputs: The number of target columns.
        optimizer: `lm`, `sgd` or `adam`. With `lm`, each batch takes one Levenberg-Marquardt step,
            so pass all rows as one batch.
        loss: The error whose mean is minimized, `squared` or `absolute`.
        damping: The initial damping of `lm`; see `LevenbergMarquardt`.
        learning_rate: The step size of `sgd` and `adam`.
        momentum: The momentum of `sgd`.
        batch_size: If given, `sgd` and `adam` shuffle each batch and take a step for each
            mini-batch of this many rows. Otherwise they take one step on the whole batch.
        seed: The seed of the initial weights and the shuffles. By default it is drawn from torch's
            global generator.
        dtype: The floating-point type, `float64` or `float32`.
    """

    def __init__(
        self,
        inputs: int,
        hidden_units: int | Sequence[int] = 20,
        outputs: int = 1,
        *,
        optimizer: str = "lm",
        loss: str = "squared",
        damping: float = 1e-3,
        learning_rate: float = 0.3,
        momentum: float = 0.2,
        batch_size: int | None = None,
        seed: int | None = None,
        dtype: str = "float64",
    ) -> None:
        if not isinstance(hidden_units, Sequence):
            hidden_units = [hidden_units]
        widths = [int(width) for width in hidden_units]
        shape = {"inputs": int(inputs), "hidden_units": widths, "outputs": int(outputs)}
        super().__init__(
            shape, optimizer, loss, damping, learning_rate, momentum, batch_size, seed, dtype
        )
        self.layers = nn.ModuleList()
        for fan_in, fan_out in itertools.pairwise([int(inputs), *widths, int(outputs)]):
            self.layers.append(self._new_layer(fan_in, fan_out))
        self.to(getattr(torch, self.hparams["dtype"]))

    def _new_layer(self, fan_in: int, fan_out: int) -> nn.Linear:
        # Torch's own initialization would draw from the global generator.
        layer = nn.utils.skip_init(nn.Linear, fan_in, fan_out)
        nn.init.xavier_uniform_(layer.weight, gain=_GLOROT_GAIN, generator=self._generator)
        nn.init.uniform_(layer.bias, -1.0, 1.0, generator=self._generator)
        return layer

    def forward(self, x: Tensor) -> Tensor:
        """Return predictions of shape (..., outputs) for `x` of shape (..., inputs)."""
        *hidden, last = self.layers
        x = x.to(self.dtype)
        for layer in hidden:
            x = layer(x).sigmoid()
        return last(x)

    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the predictions minus the targets, flattened row by row into one vector."""
        x = x.to(self.dtype)
        if len(x) > _FORWARD_ROWS and not torch.is_grad_enabled() and self._has_closed_forms():
            outputs = torch.cat([self(rows) for rows in x.split(_FORWARD_ROWS)])
        else:
            outputs = self(x)
        return (outputs.reshape(len(x), -1) - self._as_targets(y, len(x))).reshape(-1)

    @torch.no_grad()
    def jacobian(self, x: Tensor) -> Tensor:
        """Return the Jacobian of the outputs, shape (rows × outputs, trainable parameters).

        It is computed in closed form, unless a subclass has changed the function.
        """
        if self._has_closed_forms():
            return torch.cat(list(self._closed_forms(x).jacobian()))
        with torch.enable_grad():
            return autograd_jacobian(self(x).reshape(-1), self._trainable_parameters())

    def shuffle(self, rows: int) -> Tensor:
        """Draw the order of the rows for the next epoch of `sgd` or `adam`."""
        return torch.randperm(rows, generator=self._generator)

    def _as_targets(self, y: Tensor, rows: int) -> Tensor:
        """Return the targets in the network's type, with shape (rows, outputs)."""
        return y.to(self.dtype).reshape(rows, -1)

    def _weights_and_biases(self) -> Layers:
        return [(layer.weight, layer.bias) for layer in cast(Iterable[nn.Linear], self.layers)]

    def _has_closed_forms(self) -> bool:
        layers = list(self.layers)
        return self._is_unchanged(MFANN, layers, tensors=2 * len(layers))

    def _closed_forms(self, x: Tensor) -> ClosedForms:
        return ClosedForms(self._weights_and_biases(), x.to(self.dtype))

    def _training_residuals(self, x: Tensor, y: Tensor) -> Tensor:
        return self._checked_residuals(x, y)

    def _residual_weights(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Tensor | None:
        if weights is None:
            return None
        if self._overrides("residuals", MFANN) and len(self._checked_residuals(x, y)) != y.numel():
            raise InputError("to weigh the rows, `residuals` must give one value for each target")
        outputs = y.numel() // len(y)
        return weights.to(self.dtype).reshape(-1).repeat_interleave(outputs)

    def _least_squares_problem(
        self, x: Tensor, y: Tensor
    ) -> tuple[Closure, JacobianFunction | None]:
        if not self._has_closed_forms():
            return super()._least_squares_problem(x, y)
        forms = self._closed_forms(x)
        targets = self._as_targets(y, len(x))

        def residuals() -> Tensor:
            return forms.outputs() - targets

        return residuals, forms.jacobian

    def _jacobian_function(self, x: Tensor, y: Tensor) -> JacobianFunction | None:
        """Return `module_jacobian` for a subclass that allows it, since autograd is slower."""
        x = x.to(self.dtype)
        if self._overrides("residuals", MFANN) or not self._treats_rows_independently(x):
            return None
        return lambda: module_jacobian(self, x)

    @torch.no_grad()
    def _treats_rows_independently(self, x: Tensor) -> bool:
        """Return whether the first two rows, and the last, give the same outputs by themselves."""
        if len(x) < 3:
            return False
        whole = self(x)
        try:
            first_two = self(x[:2])
            last = self(x[-1:])
            return torch.allclose(first_two, whole[:2]) and torch.allclose(last, whole[-1:])
        except (RuntimeError, ValueError):
            return False

    def _mini_batch_gradients(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Iterator[None]:
        if weights is not None:
            # Dividing by a mini-batch's own weights would let light rows count as heavy ones.
            mean_weight = weights.mean().clamp(min=_MIN_MEAN_WEIGHT)
            weights = (weights.reshape(-1) / mean_weight).to(self.dtype)
        if self._has_closed_forms():
            set_gradients = self._set_gradients_in_closed_form
        else:
            set_gradients = self._set_gradients_by_autograd

        order = self.shuffle(len(x)).to(x.device)
        x = x[order]
        y = y[order]
        weights = None if weights is None else weights[order]
        size = self.hparams["batch_size"] or len(x)
        for start in range(0, len(x), size):
            rows = slice(start, start + size)
            set_gradients(x[rows], y[rows], None if weights is None else weights[rows])
            yield

    def _set_gradients_by_autograd(self, x: Tensor, y: Tensor, weights: Tensor | None) -> None:
        loss = self.weighted_error(x, y, weights)
        if self.hparams["loss"] == "squared":
            loss = loss / 2  # half the squared error has the plain residual as its gradient
        if weights is not None:
            loss = loss * weights.mean()
        self._backpropagate(loss)

    @torch.no_grad()
    def _set_gradients_in_closed_form(self, x: Tensor, y: Tensor, weights: Tensor | None) -> None:
        layers = self._weights_and_biases()
        activations = forward_pass(layers, x.to(self.dtype).T)
        errors = activations[-1] - self._as_targets(y, len(x)).T
        slopes = errors if self.hparams["loss"] == "squared" else errors.sign()
        sensitivities = slopes / y.numel()
        if weights is not None:
            sensitivities = sensitivities * weights
        gradients = backward_pass(layers, activations, sensitivities)

        norm = torch.cat([gradient.view(-1) for gradient in gradients]).norm()
        excess = (norm / MAX_GRADIENT_NORM).clamp_(min=1)
        for parameter, gradient in zip(itertools.chain(*layers), gradients, strict=True):
            parameter.grad = gradient.div_(excess) if parameter.requires_grad else None
