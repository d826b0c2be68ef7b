"""The multilayer feed-forward artificial neural network (MFANN)."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from somebus_sim.models.neural.modules.base import Network
from somebus_sim.models.neural.modules.closed_forms import ClosedForms
from somebus_sim.models.neural.modules.layers import Layers, activations, gradients
from somebus_sim.models.optimizers.jacobians import autograd_jacobian, module_jacobian
from somebus_sim.models.optimizers.problems.problem import Closure, JacobianFunction
from somebus_sim.support.errors import InputError

_FORWARD_ROWS = 2**13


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
        widths = hidden_units if isinstance(hidden_units, Sequence) else [hidden_units]
        shape = {
            "inputs": int(inputs),
            "hidden_units": [int(width) for width in widths],
            "outputs": int(outputs),
        }
        super().__init__(
            shape, optimizer, loss, damping, learning_rate, momentum, batch_size, seed, dtype
        )
        sizes = [self.hparams["inputs"], *self.hparams["hidden_units"], self.hparams["outputs"]]
        self.layers = nn.ModuleList(itertools.starmap(self._layer, itertools.pairwise(sizes)))
        self.to(getattr(torch, self.hparams["dtype"]))

    def _layer(self, fan_in: int, fan_out: int) -> nn.Linear:
        layer = nn.utils.skip_init(nn.Linear, fan_in, fan_out)
        # A sigmoid's slope is a quarter of tanh's, so Glorot's rule needs a gain.
        nn.init.xavier_uniform_(layer.weight, gain=2.0, generator=self._generator)
        nn.init.uniform_(layer.bias, -1.0, 1.0, generator=self._generator)
        return layer

    def forward(self, x: Tensor) -> Tensor:
        """Return predictions of shape (..., outputs) for `x` of shape (..., inputs)."""
        *hidden, last = self.layers
        x = x.to(self.dtype)
        for layer in hidden:
            x = layer(x).sigmoid()
        return last(x)

    def _weights_and_biases(self) -> Layers:
        return [(layer.weight, layer.bias) for layer in cast(Iterable[nn.Linear], self.layers)]

    def _has_closed_forms(self) -> bool:
        layers = list(self.layers)
        return self._is_unchanged(MFANN, layers, 2 * len(layers))

    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the predictions minus the targets, flattened row by row into one vector."""
        x = x.to(self.dtype)
        if torch.is_grad_enabled() or len(x) <= _FORWARD_ROWS or not self._has_closed_forms():
            outputs = self(x)
        else:
            outputs = torch.cat([self(rows) for rows in x.split(_FORWARD_ROWS)])
        return (outputs.reshape(len(x), -1) - y.to(x.dtype).reshape(len(x), -1)).reshape(-1)

    def _entries(self, x: Tensor, y: Tensor) -> Tensor:
        return self._checked_residuals(x, y)

    def _entry_weights(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Tensor | None:
        if weights is None:
            return None
        if self._overrides("residuals", MFANN) and len(self._entries(x, y)) != y.numel():
            raise InputError("to weigh the rows, `residuals` must give one value for each target")
        return weights.to(self.dtype).reshape(-1).repeat_interleave(y.numel() // len(y))

    @torch.no_grad()
    def jacobian(self, x: Tensor) -> Tensor:
        """Return the Jacobian of the outputs, shape (rows × outputs, trainable parameters).

        It is computed in closed form, unless a subclass has changed the function.
        """
        if self._has_closed_forms():
            return torch.cat(
                list(ClosedForms(self._weights_and_biases(), x.to(self.dtype)).jacobian())
            )
        with torch.enable_grad():
            trained = [each for each in self.parameters() if each.requires_grad]
            return autograd_jacobian(self(x).reshape(-1), trained)

    def _least_squares(self, x: Tensor, y: Tensor) -> tuple[Closure, JacobianFunction | None]:
        if not self._has_closed_forms():
            return super()._least_squares(x, y)
        forms = ClosedForms(self._weights_and_biases(), x.to(self.dtype))
        targets = y.to(self.dtype).reshape(len(x), -1)
        return lambda: forms.outputs() - targets, forms.jacobian

    @torch.no_grad()
    def _jacobian_function(self, x: Tensor, y: Tensor) -> JacobianFunction | None:
        x = x.to(self.dtype)
        if self._overrides("residuals", MFANN) or len(x) < 3:
            return None
        # `module_jacobian` is quicker than autograd, but needs each row to be treated alone.
        whole = self(x)
        try:
            is_alone = all(
                torch.allclose(self(x[k]), whole[k]) for k in (slice(2), slice(-1, None))
            )
        except (RuntimeError, ValueError):
            return None
        return (lambda: module_jacobian(self, x)) if is_alone else None

    def shuffle(self, rows: int) -> Tensor:
        """Draw the order of the rows for the next epoch of `sgd` or `adam`."""
        return torch.randperm(rows, generator=self._generator)

    def _gradients(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Iterator[None]:
        order = self.shuffle(len(x)).to(x.device)
        size, is_closed = self.hparams["batch_size"] or len(x), self._has_closed_forms()
        columns = [x, y] if weights is None else [x, y, weights.reshape(-1)]
        # Half the squared error has the plain residual as its gradient.
        factor = 0.5 if self.hparams["loss"] == "squared" else 1.0
        mean = None if weights is None else weights.mean().clamp(min=1e-30)
        for rows, targets, *own in zip(*(each[order].split(size) for each in columns), strict=True):
            # Dividing by the mini-batch's own weights would let light rows count as heavy ones.
            shares = (own[0] / mean).to(self.dtype) if own else None
            if is_closed:
                self._set_gradients(rows, targets.to(self.dtype).reshape(len(rows), -1), shares)
            else:
                loss = factor * self.weighted_error(rows, targets, shares)
                self._backpropagate(loss if shares is None else loss * shares.mean())
            yield

    @torch.no_grad()
    def _set_gradients(self, x: Tensor, y: Tensor, weights: Tensor | None = None) -> None:
        """Back-propagate by hand, because autograd's overhead dominates in so small a network."""
        layers = self._weights_and_biases()
        values = activations(layers, x.to(self.dtype).T)
        errors = values[-1] - y.T
        sensitivity = (errors if self.hparams["loss"] == "squared" else errors.sign()) / y.numel()
        found = gradients(layers, values, sensitivity if weights is None else sensitivity * weights)
        # Clip the gradient's norm to 1: at a learning rate of 0.3, wide layers would diverge.
        length = torch.cat([gradient.view(-1) for gradient in found]).norm().clamp_(min=1.0)
        for parameter, gradient in zip(itertools.chain(*layers), found, strict=True):
            parameter.grad = gradient.div_(length) if parameter.requires_grad else None
