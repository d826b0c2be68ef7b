"""The base class of the networks: their losses, and a training step for each optimizer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from somebus_sim.models.optimizers.levenberg_marquardt import LevenbergMarquardt
from somebus_sim.support.errors import check_choice

_SMALLEST_ERROR = 1e-3  # keeps the weight of a near-zero residual finite


class Network(LightningModule, ABC):
    """A Lightning module for regression, trained by Levenberg-Marquardt, SGD or Adam.

    A batch is a pair of inputs and targets, which should be scaled to about unit size.

    Attributes:
        logs_losses: Whether to log the losses through Lightning. Setting it to `False` is faster,
            and is safe only if no logger or callback reads the losses or changes the weights.
    """

    logs_losses = True

    def __init__(
        self,
        shape: dict[str, Any],
        optimizer: str,
        loss: str,
        damping: float,
        learning_rate: float,
        momentum: float,
        batch_size: int | None,
        seed: int | None,
        dtype: str,
    ) -> None:
        super().__init__()
        # Plain Python values only: a checkpoint with NumPy scalars cannot be loaded safely.
        self.save_hyperparameters(
            {
                **shape,
                "optimizer": check_choice("optimizer", optimizer, ("lm", "sgd", "adam")),
                "loss": check_choice("loss", loss, ("squared", "absolute")),
                "damping": float(damping),
                "learning_rate": float(learning_rate),
                "momentum": float(momentum),
                "batch_size": None if batch_size is None else int(batch_size),
                "seed": int(torch.randint(2**31, ()) if seed is None else seed),
                "dtype": check_choice("dtype", dtype, ("float64", "float32")),
            }
        )
        self.automatic_optimization = False  # Lightning's automatic mode needs a scalar loss
        self._generator = torch.Generator().manual_seed(self.hparams["seed"])
        self._last_residuals: list[Tensor] = []

    @abstractmethod
    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the predictions for `x` minus the targets `y`, as one vector."""

    @abstractmethod
    def _jacobian_blocks(self, x: Tensor, y: Tensor) -> Iterator[Tensor]:
        """Yield the Jacobian of `residuals`, in successive blocks of rows."""

    @abstractmethod
    def _gradients(self, x: Tensor, y: Tensor) -> Iterator[None]:
        """Set the parameters' gradients for each mini-batch in turn, and yield after each."""

    def error(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the mean squared or absolute error on inputs `x` and targets `y`, as a scalar."""
        return self._losses(self.residuals(x, y)).mean()

    def _losses(self, residuals: Tensor) -> Tensor:
        return residuals.square() if self.hparams["loss"] == "squared" else residuals.abs()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Return the optimizer that the `optimizer` argument names."""
        rate = self.hparams["learning_rate"]
        if self.hparams["optimizer"] == "lm":
            return LevenbergMarquardt(self.parameters(), self.hparams["damping"])
        if self.hparams["optimizer"] == "adam":
            return torch.optim.Adam(self.parameters(), rate, fused=True)
        return torch.optim.SGD(self.parameters(), rate, self.hparams["momentum"])

    def on_train_end(self) -> None:
        """Discard the residuals that were cached between steps."""
        self._last_residuals.clear()

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        """Update the weights on one batch, and return its mean loss after the update."""
        # Lightning's wrapper counts steps for loggers and callbacks, but is as slow as a step.
        optimizer = self.optimizers() if self.logs_losses else self.trainer.optimizers[0]
        step = self._marquardt_step if self.hparams["optimizer"] == "lm" else self._gradient_steps
        loss = step(optimizer, *batch)
        if self.logs_losses:
            self.log("train_loss", loss, batch_size=len(batch[0]))
        return loss

    def validation_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        """Return the mean loss on one batch, and log it as `val_loss`."""
        loss = self.error(*batch)
        self.log("val_loss", loss, batch_size=len(batch[0]))
        return loss

    @torch.no_grad()
    def _marquardt_step(self, optimizer: Any, x: Tensor, y: Tensor) -> Tensor:
        is_full_batch = self.trainer.num_training_batches == 1
        # Reuse the last step's residuals, unless the batch differs or a callback may move weights.
        cached = self._last_residuals[:] if is_full_batch and not self.logs_losses else []

        def residuals() -> Tensor:
            with torch.no_grad():
                self._last_residuals[:] = [cached.pop() if cached else self.residuals(x, y)]
            return self._last_residuals[0]

        if self.hparams["loss"] == "squared":
            squares = optimizer.step(
                closure=residuals, jacobian=lambda: self._jacobian_blocks(x, y)
            )
            loss = squares / len(self._last_residuals[0])
        else:
            # Iteratively reweighted least squares: lowering these squares lowers the absolute loss.
            weights = residuals().abs().clamp(min=_SMALLEST_ERROR).rsqrt()
            optimizer.step(
                closure=lambda: weights * residuals(),
                jacobian=lambda: _weighted(self._jacobian_blocks(x, y), weights),
            )
            loss = self.error(x, y)
        if optimizer.converged and is_full_batch:
            self._last_residuals.clear()  # they belong to a step that was undone
            self.trainer.should_stop = True
        return loss

    def _gradient_steps(self, optimizer: Any, x: Tensor, y: Tensor) -> Tensor:
        for _ in self._gradients(x, y):
            optimizer.step()
        with torch.no_grad():
            return self.error(x, y)


def _weighted(blocks: Iterator[Tensor], weights: Tensor) -> Iterator[Tensor]:
    done = 0
    for block in blocks:
        yield block * weights[done : done + len(block), None]
        done += len(block)
