"""Early stopping for networks whose data fit in memory."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from somebus_sim.models.neural.training.task import TrainingTask
from somebus_sim.support.errors import InputError

# Checksums of the same rows may differ by this much, since sums round differently on each machine.
_CHECKSUM_TOLERANCE = 1e-6


class KeepBest(Callback):
    """A callback that records the losses, says when to stop, and keeps the best epoch's weights.

    Training stops after `patience` epochs without a lower validation loss. Without validation rows
    it never stops early, and the best epoch is the one with the lowest training loss. This replaces
    Lightning's validation loop and checkpoint files, which take longer than a training step.

    Checkpoints store this callback's state under the name of its class.
    """

    def __init__(self, task: TrainingTask) -> None:
        self.training_losses: list[float] = []
        self.validation_losses: list[float] = []
        self.validation = task.validation
        self._training = task.training
        self._patience = task.patience
        self._best_loss = math.inf
        self._best_weights: list[Tensor] = []
        self._epochs_since_best = 0

    @property
    def should_stop(self) -> bool:
        """Whether the patience has run out."""
        return self.validation is not None and self._epochs_since_best >= self._patience

    def move_to(self, device: torch.device | str) -> None:
        """Move the validation rows to the network's device."""
        if self.validation is not None:
            self.validation = tuple(tensor.to(device) for tensor in self.validation)

    def record(
        self, weights: Iterable[Tensor], training_loss: float, validation_loss: float | None = None
    ) -> None:
        """Note the losses after an epoch, and keep the weights if they are the best so far."""
        self.training_losses.append(training_loss)
        monitored_loss = training_loss
        if validation_loss is not None:
            self.validation_losses.append(validation_loss)
            monitored_loss = validation_loss

        self._epochs_since_best += 1
        if monitored_loss < self._best_loss:
            self._best_loss = monitored_loss
            self._best_weights = [weight.detach().clone() for weight in weights]
            self._epochs_since_best = 0

    @torch.no_grad()
    def restore(self, network: LightningModule) -> None:
        """Give the network the weights of its best epoch, if it has had one."""
        for weight, best in zip(network.parameters(), self._best_weights, strict=False):
            weight.copy_(best)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Get ready, and do not go on from a checkpoint of a fit that had ended."""
        self.move_to(pl_module.device)
        trainer.should_stop |= self.should_stop

    @torch.no_grad()
    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Record the epoch, which is this one batch, and stop if the patience has run out."""
        validation_loss = None
        if self.validation is not None:
            error = pl_module.weighted_error(*self.validation)
            pl_module.log("val_loss", error, batch_size=len(self.validation[0]))
            validation_loss = float(error)
        self.record(pl_module.parameters(), float(outputs["loss"]), validation_loss)
        trainer.should_stop |= self.should_stop

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Let the other callbacks see the best weights."""
        self.restore(pl_module)

    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint needs to go on with this fit."""
        return {
            "rows": self._checksums(),
            "losses": (self.training_losses, self.validation_losses),
            "best": (self._best_loss, self._best_weights, self._epochs_since_best),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a checkpoint, if it is of the same rows."""
        saved = state_dict["rows"].cpu()
        own = self._checksums()
        if saved.shape != own.shape or not torch.allclose(saved, own, atol=_CHECKSUM_TOLERANCE):
            raise InputError(
                "the checkpoint is of a fit to other rows; resume with the same data, weights, "
                "validation_fraction and random_state, which must not be None"
            )
        self.training_losses, self.validation_losses = map(list, state_dict["losses"])
        self._best_loss, self._best_weights, self._epochs_since_best = state_dict["best"]

    def _checksums(self) -> Tensor:
        """Return a sum for each column that changes with the training rows and with their order."""
        rows = len(self._training[0])
        uneven_weights = torch.arange(rows, dtype=torch.float64).cos()
        tables = [tensor.double().nan_to_num().reshape(rows, -1) for tensor in self._training]
        return torch.cat([uneven_weights @ table for table in tables])
