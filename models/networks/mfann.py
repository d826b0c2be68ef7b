"""The multi-layer feed-forward network."""

import itertools
from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from somebus_sim.models.networks.base import Network

# Entries in one block of the Jacobian: 8 MB in float64.
_BLOCK_ENTRIES = 2**20


class MFANN(Network):
    """Sigmoid hidden layers and a linear output.

    A batch is a pair of inputs and targets, which should be scaled to about unit size. With
    `optimizer="lm"` each batch takes one Levenberg-Marquardt step, so pass all rows as one batch.
    With `"sgd"` or `"adam"` it takes one gradient step, or with `batch_size` one for each shuffled
    slice of that many rows. It logs `train_loss` and `val_loss`.

    Args:
        inputs: Number of input columns.
        hidden_units: The width of the hidden layer, or of each of several.
        outputs: Number of target columns.
        loss: The mean `squared` or `absolute` error.
        damping: See `LevenbergMarquardt`.
        seed: Fixes the first weights and the shuffles; by default they follow torch's seed.
        dtype: `float64` or `float32`.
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
        return self._activations(x)[-1]

    def _activations(self, x: Tensor) -> list[Tensor]:
        *hidden, output = self._linears()
        values = [x.to(output.weight.dtype)]
        for layer in hidden:
            values.append(nn.functional.linear(values[-1], layer.weight, layer.bias).sigmoid())
        return [*values, nn.functional.linear(values[-1], output.weight, output.bias)]

    def _linears(self) -> list[nn.Linear]:
        return cast(list[nn.Linear], list(self.layers))

    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Predictions minus targets, flattened row by row."""
        return (self(x) - y.to(self.dtype).reshape(len(x), -1)).reshape(-1)

    @torch.no_grad()
    def jacobian(self, x: Tensor) -> Tensor:
        """The derivatives of `residuals` by the trainable parameters, in closed form.

        Back-propagation runs for every row and output at once and skips the sum over rows: a
        weight's column is its unit's sensitivity times the input that the weight carries.
        """
        *layer_inputs, prediction = self._activations(x)
        rows, outputs = prediction.shape
        stop = sum(p.numel() for p in self.parameters() if p.requires_grad)
        # Transposed, so that each parameter's derivatives are written to contiguous memory.
        transposed = prediction.new_empty(stop, rows, outputs)
        sensitivity = torch.eye(outputs, dtype=prediction.dtype, device=prediction.device)
        sensitivity = sensitivity[:, None, :].expand(outputs, rows, outputs)
        layers = self._linears()
        for layer, layer_input in zip(layers[::-1], layer_inputs[::-1], strict=True):
            carried = layer_input.T.contiguous()[:, :, None]
            if layer.bias.requires_grad:
                stop -= layer.out_features
                transposed[stop : stop + layer.out_features] = sensitivity
            if layer.weight.requires_grad:
                stop -= layer.weight.numel()
                block = transposed[stop : stop + layer.weight.numel()]
                torch.mul(sensitivity[:, None], carried, out=block.unflatten(0, layer.weight.shape))
            if layer is not layers[0]:
                sensitivity = torch.tensordot(layer.weight.T, sensitivity, dims=1)
                sensitivity *= carried * (1 - carried)
        return transposed.flatten(1).T

    def _jacobian_blocks(self, x: Tensor, y: Tensor) -> Iterator[Tensor]:
        entries_a_row = self.hparams["outputs"] * sum(p.numel() for p in self.parameters())
        return map(self.jacobian, x.split(max(256, _BLOCK_ENTRIES // entries_a_row)))

    def _gradients(self, x: Tensor, y: Tensor) -> Iterator[None]:
        order = torch.randperm(len(x), generator=self._generator)
        size = self.hparams["batch_size"] or len(x)
        targets = y.to(self.dtype).reshape(len(x), -1)
        for batch in zip(x[order].split(size), targets[order].split(size), strict=True):
            self._set_gradients(*batch)
            yield

    @torch.no_grad()
    def _set_gradients(self, x: Tensor, y: Tensor) -> None:
        """Back-propagate by hand: at this size autograd is the cost."""
        *layer_inputs, prediction = self._activations(x)
        errors = prediction - y
        sensitivity = (errors if self.hparams["loss"] == "squared" else errors.sign()) / y.numel()
        gradients: dict[Tensor, Tensor] = {}
        for layer, carried in zip(self._linears()[::-1], layer_inputs[::-1], strict=True):
            gradients |= {layer.weight: sensitivity.T @ carried, layer.bias: sensitivity.sum(dim=0)}
            if carried is not layer_inputs[0]:
                sensitivity = sensitivity @ layer.weight * carried * (1 - carried)
        # A rate of 0.3 sits at the edge of stability; unclipped, wide layers overflow.
        length = torch.cat([gradient.view(-1) for gradient in gradients.values()]).norm()
        length.clamp_(min=1.0)
        for parameter, gradient in gradients.items():
            parameter.grad = gradient.div_(length) if parameter.requires_grad else None
