"""The multi-layer feed-forward network."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from somebus_sim.errors import check_choice
from somebus_sim.models.optimizers.levenberg_marquardt import LevenbergMarquardt

# Entries in one block of the Jacobian: 8 MB in float64.
_BLOCK_ENTRIES = 2**20


class MFANN(LightningModule):
    """Sigmoid hidden layers and a linear output, fitted by least squares.

    A batch is a pair of inputs and targets, which should be scaled to about unit size. With
    `optimizer="lm"` each batch takes one Levenberg-Marquardt step, so pass all rows as one batch.
    With `"sgd"` it takes one step of gradient descent with momentum, or with `batch_size` one for
    each shuffled slice of that many rows. `train_loss` and `val_loss` are mean squared errors.

    Args:
        inputs: Number of input columns.
        hidden_units: The width of the hidden layer, or of each of several.
        outputs: Number of target columns.
        damping: See `LevenbergMarquardt`.
        seed: Fixes the first weights and the shuffles; by default they follow torch's seed.
        dtype: `float64` or `float32`.

    Attributes:
        logs_losses: Set it to `False` where nothing reads the losses, to save 1 ms an epoch.
    """

    logs_losses = True

    def __init__(
        self,
        inputs: int,
        hidden_units: int | Sequence[int] = 20,
        outputs: int = 1,
        *,
        optimizer: str = "lm",
        damping: float = 1e-3,
        learning_rate: float = 0.3,
        momentum: float = 0.2,
        batch_size: int | None = None,
        seed: int | None = None,
        dtype: str = "float64",
    ) -> None:
        super().__init__()
        widths = hidden_units if isinstance(hidden_units, Sequence) else [hidden_units]
        # Plain Python values only: a checkpoint with NumPy scalars cannot be loaded safely.
        self.save_hyperparameters(
            {
                "inputs": int(inputs),
                "hidden_units": [int(width) for width in widths],
                "outputs": int(outputs),
                "optimizer": check_choice("optimizer", optimizer, ("lm", "sgd")),
                "damping": float(damping),
                "learning_rate": float(learning_rate),
                "momentum": float(momentum),
                "batch_size": None if batch_size is None else int(batch_size),
                "seed": int(torch.randint(2**31, ()) if seed is None else seed),
                "dtype": check_choice("dtype", dtype, ("float64", "float32")),
            }
        )
        self.automatic_optimization = False  # automatic mode takes no residual vectors
        self._generator = torch.Generator().manual_seed(self.hparams["seed"])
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

    def _jacobian_blocks(self, x: Tensor) -> Iterator[Tensor]:
        entries_a_row = self.hparams["outputs"] * sum(p.numel() for p in self.parameters())
        return map(self.jacobian, x.split(max(256, _BLOCK_ENTRIES // entries_a_row)))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if self.hparams["optimizer"] == "lm":
            return LevenbergMarquardt(self.parameters(), self.hparams["damping"])
        return torch.optim.SGD(
            self.parameters(), self.hparams["learning_rate"], self.hparams["momentum"]
        )

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        step = self._marquardt_step if self.hparams["optimizer"] == "lm" else self._gradient_steps
        loss = step(*batch)
        if self.logs_losses:
            self.log("train_loss", loss, batch_size=len(batch[0]))
        return loss

    def validation_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        loss = self.residuals(*batch).square().mean()
        self.log("val_loss", loss, batch_size=len(batch[0]))
        return loss

    def _marquardt_step(self, x: Tensor, y: Tensor) -> Tensor:
        optimizer: Any = self.optimizers()
        squares = optimizer.step(
            closure=torch.no_grad()(lambda: self.residuals(x, y)),
            jacobian=lambda: self._jacobian_blocks(x),
        )
        if optimizer.optimizer.converged and self.trainer.num_training_batches == 1:
            self.trainer.should_stop = True
        return squares / y.numel()

    @torch.no_grad()
    def _gradient_steps(self, x: Tensor, y: Tensor) -> Tensor:
        optimizer: Any = self.optimizers()
        order = torch.randperm(len(x), generator=self._generator)
        size = self.hparams["batch_size"] or len(x)
        targets = y.to(self.dtype).reshape(len(x), -1)
        for batch in zip(x[order].split(size), targets[order].split(size), strict=True):
            self._set_gradients(*batch)
            optimizer.step()
        return self.residuals(x, y).square().mean()

    def _set_gradients(self, x: Tensor, y: Tensor) -> None:
        """Back-propagate half the mean squared error by hand: at this size autograd is the cost."""
        *layer_inputs, prediction = self._activations(x)
        sensitivity = (prediction - y) / y.numel()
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
