"""Early stopping for networks whose data fit in memory."""

import math
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from somebus_sim.support.errors import InputError

Batch = tuple[Tensor, ...]  # inputs, targets and perhaps weights


class KeepBest(Callback):
    """Records the losses, says when to stop, and restores the best epoch's weights.

    Training stops after `patience` epochs without a lower validation loss. Without validation rows
    it never stops early, and the best epoch is the one with the lowest training loss. This replaces
    Lightning's validation loop and checkpoint files, which take longer than a training step.
    """

    def __init__(self, training: Batch, validation: Batch | None, patience: int) -> None:
        self.training_losses: list[float] = []
        self.validation_losses: list[float] = []
        self.validation = validation
        self._training, self._patience = training, patience
        self._best_loss = math.inf
        self._best_weights: list[Tensor] = []
        self._stalled = 0

    @property
    def is_due(self) -> bool:
        """Whether training should stop."""
        return self.validation is not None and self._stalled >= self._patience

    def move_to(self, device: torch.device | str) -> None:
        """Move the validation rows to the network's device."""
        if self.validation is not None:
            self.validation = tuple(each.to(device) for each in self.validation)

    def record(self, network: LightningModule, losses: list[float]) -> None:
        """Note an epoch's training loss and any validation loss, and keep the best weights."""
        self.training_losses += losses[:1]
        self.validation_losses += losses[1:]
        self._stalled += 1
        if losses[-1] < self._best_loss:
            self._best_loss, self._stalled = losses[-1], 0
            self._best_weights = [weight.detach().clone() for weight in network.parameters()]

    @torch.no_grad()
    def restore(self, network: LightningModule) -> None:
        """Give the network the weights of its best epoch."""
        for weight, best in zip(network.parameters(), self._best_weights, strict=False):
            weight.copy_(best)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Get ready, and do not go on from a checkpoint of a fit that had ended."""
        self.move_to(pl_module.device)
        trainer.should_stop |= self.is_due

    @torch.no_grad()
    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Record this epoch, and stop if that is due."""
        losses = [float(outputs["loss"])]
        if self.validation is not None:
            error = pl_module.weighted_error(*self.validation)
            pl_module.log("val_loss", error, batch_size=len(self.validation[0]))
            losses.append(float(error))
        self.record(pl_module, losses)
        trainer.should_stop |= self.is_due

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Let the other callbacks see the best weights."""
        self.restore(pl_module)

    def _fingerprint(self) -> Tensor:
        """Return sums that change with the training rows and with their order."""
        places = torch.arange(len(self._training[0]), dtype=torch.float64).cos()
        return torch.cat(
            [
                places @ each.double().nan_to_num().reshape(len(places), -1)
                for each in self._training
            ]
        )

    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint needs to go on with this fit."""
        return {
            "rows": self._fingerprint(),
            "losses": (self.training_losses, self.validation_losses),
            "best": (self._best_loss, self._best_weights, self._stalled),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a checkpoint, if it is of the same rows."""
        saved, own = state_dict["rows"].cpu(), self._fingerprint()
        if saved.shape != own.shape or not torch.allclose(saved, own, atol=1e-6):
            raise InputError(
                "the checkpoint is of a fit to other rows; resume with the same data, weights, "
                "validation_fraction and random_state, which must not be None"
            )
        self.training_losses, self.validation_losses = map(list, state_dict["losses"])
        self._best_loss, self._best_weights, self._stalled = state_dict["best"]
