"""What our networks share: their losses, and an epoch of each optimizer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from somebus_sim.models.optimizers.levenberg_marquardt import LevenbergMarquardt
from somebus_sim.support.errors import check_choice

# Absolute errors below this are weighted alike, which keeps the weights finite.
_SMALLEST_ERROR = 1e-3


class Network(LightningModule, ABC):
    """A batch is a pair of inputs and targets, which should be scaled to about unit size.

    Attributes:
        logs_losses: Set it to `False` for speed, where there is no logger or callback.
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
        self.automatic_optimization = False  # automatic mode takes no residual vectors
        self._generator = torch.Generator().manual_seed(self.hparams["seed"])
        self._latest: list[Tensor] = []

    @abstractmethod
    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Predictions minus targets, as one vector."""

    @abstractmethod
    def _jacobian_blocks(self, x: Tensor, y: Tensor) -> Iterator[Tensor]:
        """The derivatives of `residuals`, in successive blocks of rows."""

    @abstractmethod
    def _gradients(self, x: Tensor, y: Tensor) -> Iterator[None]:
        """Set the gradients for one mini-batch after another."""

    def _residual_count(self, y: Tensor) -> int:
        return y.numel()

    def error(self, x: Tensor, y: Tensor) -> Tensor:
        """The mean loss."""
        return self._losses(self.residuals(x, y)).mean()

    def _losses(self, residuals: Tensor) -> Tensor:
        return residuals.square() if self.hparams["loss"] == "squared" else residuals.abs()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        rate = self.hparams["learning_rate"]
        if self.hparams["optimizer"] == "lm":
            return LevenbergMarquardt(self.parameters(), self.hparams["damping"])
        if self.hparams["optimizer"] == "adam":
            return torch.optim.Adam(self.parameters(), rate, fused=True)
        return torch.optim.SGD(self.parameters(), rate, self.hparams["momentum"])

    def on_train_end(self) -> None:
        self._latest.clear()

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        step = self._marquardt_step if self.hparams["optimizer"] == "lm" else self._gradient_steps
        loss = step(*batch)
        if self.logs_losses:
            self.log("train_loss", loss, batch_size=len(batch[0]))
        return loss

    def validation_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        loss = self.error(*batch)
        self.log("val_loss", loss, batch_size=len(batch[0]))
        return loss

    def _optimizer(self) -> Any:
        # Lightning's wrapper counts steps for loggers and callbacks, and costs as much as one.
        return self.optimizers() if self.logs_losses else self.trainer.optimizers[0]

    @torch.no_grad()
    def _marquardt_step(self, x: Tensor, y: Tensor) -> Tensor:
        optimizer = self._optimizer()
        is_whole = self.trainer.num_training_batches == 1
        # Where no callback can move the weights, a step starts from the last one's residuals.
        known = self._latest[:] if is_whole and not self.logs_losses else []

        def residuals() -> Tensor:
            with torch.no_grad():
                self._latest[:] = [known.pop() if known else self.residuals(x, y)]
            return self._latest[0]

        if self.hparams["loss"] == "squared":
            squares = optimizer.step(
                closure=residuals, jacobian=lambda: self._jacobian_blocks(x, y)
            )
            loss = squares / self._residual_count(y)
        else:
            # Reweighted, the squares touch the absolute errors from above, so both fall together.
            weights = residuals().abs().clamp(min=_SMALLEST_ERROR).rsqrt()
            optimizer.step(
                closure=lambda: weights * residuals(),
                jacobian=lambda: _weighted(self._jacobian_blocks(x, y), weights),
            )
            loss = self.error(x, y)
        if optimizer.converged and is_whole:
            self._latest.clear()  # they are those of a step that was undone
            self.trainer.should_stop = True
        return loss

    def _gradient_steps(self, x: Tensor, y: Tensor) -> Tensor:
        optimizer = self._optimizer()
        for _ in self._gradients(x, y):
            optimizer.step()
        with torch.no_grad():
            return self.error(x, y)


def _weighted(blocks: Iterator[Tensor], weights: Tensor) -> Iterator[Tensor]:
    done = 0
    for block in blocks:
        yield block * weights[done : done + len(block), None]
        done += len(block)
