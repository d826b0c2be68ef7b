"""The multilayer feed-forward artificial neural network (MFANN)."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from somebus_sim.models.networks.base import Network
from somebus_sim.models.networks.layers import Layers, activations, transposed_jacobian

# Entries in one block of the Jacobian: 4 MB in float64, which stays in the cache.
_BLOCK_ENTRIES, _FEWEST_ROWS = 2**19, 256
_FORWARD_ROWS = 2**13


class MFANN(Network):
    """A multilayer feed-forward artificial neural network (MFANN), as a Lightning module.

    It has sigmoid hidden layers and a linear output layer. A batch is a pair of inputs and targets,
    with shapes (rows, inputs) and (rows, outputs), which should be scaled to about unit size. The
    losses are logged as `train_loss` and `val_loss`.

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
        rows = x.to(self.dtype).reshape(-1, x.shape[-1])
        return activations(self._weights_and_biases(), rows.T)[-1].T.reshape(*x.shape[:-1], -1)

    def _weights_and_biases(self) -> Layers:
        return [(layer.weight, layer.bias) for layer in cast(Iterable[nn.Linear], self.layers)]

    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the predictions minus the targets, flattened row by row into one vector."""
        layers, x = self._weights_and_biases(), x.to(self.dtype)
        if len(x) <= _FORWARD_ROWS:
            outputs = activations(layers, x.T)[-1]
        else:
            outputs = torch.cat([activations(layers, b.T)[-1] for b in x.split(_FORWARD_ROWS)], 1)
        return (outputs.T - y.to(x.dtype).reshape(len(x), -1)).reshape(-1)

    @torch.no_grad()
    def jacobian(self, x: Tensor) -> Tensor:
        """Return the Jacobian of `residuals`, shape (rows × outputs, trainable parameters).

        It is computed in closed form, without autograd.
        """
        return torch.cat(list(self._jacobian_blocks(x, x)))

    def _jacobian_blocks(self, x: Tensor, y: Tensor) -> Iterator[Tensor]:
        layers = self._weights_and_biases()
        weights = [each for pair in layers for each in pair]
        entries_a_row = len(weights[-1]) * sum(each.numel() for each in weights)
        for rows in x.to(self.dtype).split(max(_FEWEST_ROWS, _BLOCK_ENTRIES // entries_a_row)):
            slopes = transposed_jacobian(layers, activations(layers, rows.T.contiguous()))
            if not all(each.requires_grad for each in weights):
                trainable = torch.cat([torch.full((p.numel(),), p.requires_grad) for p in weights])
                slopes = slopes[trainable]
            yield slopes.T

    def _gradients(self, x: Tensor, y: Tensor) -> Iterator[None]:
        order = torch.randperm(len(x), generator=self._generator)
        size = self.hparams["batch_size"] or len(x)
        targets = y.to(self.dtype).reshape(len(x), -1)
        for batch in zip(x[order].split(size), targets[order].split(size), strict=True):
            self._set_gradients(*batch)
            yield

    @torch.no_grad()
    def _set_gradients(self, x: Tensor, y: Tensor) -> None:
        """Back-propagate by hand, because autograd's overhead dominates in so small a network."""
        layers = self._weights_and_biases()
        *layer_inputs, prediction = activations(layers, x.to(self.dtype).T)
        errors = prediction - y.T
        sensitivity = (errors if self.hparams["loss"] == "squared" else errors.sign()) / y.numel()
        gradients: dict[Tensor, Tensor] = {}
        for (weight, bias), values in zip(layers[::-1], layer_inputs[::-1], strict=True):
            gradients |= {weight: sensitivity @ values.T, bias: sensitivity.sum(dim=1)}
            if values is not layer_inputs[0]:
                sensitivity = weight.T @ sensitivity * values * (1 - values)
        # Clip the gradient's norm to 1: at a learning rate of 0.3, wide layers would diverge.
        length = torch.cat([gradient.view(-1) for gradient in gradients.values()]).norm()
        length.clamp_(min=1.0)
        for parameter, gradient in gradients.items():
            parameter.grad = gradient.div_(length) if parameter.requires_grad else None
