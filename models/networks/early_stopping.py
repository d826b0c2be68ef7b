"""Early stopping for networks whose data fit in memory."""

import math
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor


class KeepBest(Callback):
    """A callback that records the losses, stops early, and restores the best epoch's weights.

    Training stops after `patience` epochs without a lower validation loss. Without validation rows
    it never stops early, and the best epoch is the one with the lowest training loss. This replaces
    Lightning's validation loop and checkpoint files, which take longer than a training step.
    """

    def __init__(self, validation: tuple[Tensor, Tensor] | None, patience: int) -> None:
        self.training_losses: list[float] = []
        self.validation_losses: list[float] = []
        self._validation = validation
        self._patience = patience
        self._best_loss = math.inf
        self._best_weights: list[Tensor] = []
        self._stalled = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Move the validation rows to the network's device."""
        self._weights = list(pl_module.parameters())
        if self._validation is not None:
            x, y = self._validation
            self._validation = x.to(pl_module.device), y.to(pl_module.device)

    @torch.no_grad()
    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Record this epoch's losses, keep the weights if they are the best, and stop if due."""
        loss = float(outputs["loss"])
        self.training_losses.append(loss)
        if self._validation is not None:
            x, y = self._validation
            error = pl_module.error(x, y)
            if pl_module.logs_losses:
                pl_module.log("val_loss", error, batch_size=len(x))
            loss = float(error)
            self.validation_losses.append(loss)
        self._stalled += 1
        if loss < self._best_loss:
            self._best_loss, self._stalled = loss, 0
            self._best_weights = [weight.clone() for weight in self._weights]
        if self._validation is not None and self._stalled >= self._patience:
            trainer.should_stop = True

    @torch.no_grad()
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Restore the weights of the best epoch."""
        for weight, best in zip(pl_module.parameters(), self._best_weights, strict=False):
            weight.copy_(best)
