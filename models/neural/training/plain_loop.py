"""Train one network without a Lightning Trainer, which takes as long as a small network's step."""

import math
from typing import Any

import torch
from torch import Tensor

from somebus_sim.models.neural.modules.network import Network, has_stopped
from somebus_sim.models.neural.training.early_stopping import KeepBest
from somebus_sim.models.neural.training.task import Batch, TrainingTask
from somebus_sim.models.optimizers.levenberg_marquardt import LevenbergMarquardt


@torch.no_grad()
def train_plainly(task: TrainingTask, best: KeepBest, device: str) -> torch.optim.Optimizer:
    """Take the steps that `train_with_lightning` would, and return the optimizer."""
    network = task.network.to(device).train()
    training: Any = tuple(tensor.to(device) for tensor in task.training)
    best.move_to(device)
    optimizer = network.configure_optimizers()
    reader = _LossReader(network, training, best.validation)
    if isinstance(optimizer, LevenbergMarquardt):
        optimizer.settings.read_damping = reader.read_with_damping

    weights = list(network.parameters())
    update = network.updater(optimizer, *training)
    for _ in range(task.max_epochs):
        training_loss = update()
        best.record(weights, *reader.read(training_loss))
        if best.should_stop or has_stopped(optimizer):
            break
    return optimizer


class _LossReader:
    """Fetches an epoch's training loss and any validation loss, in one transfer from the device.

    On a GPU, a Levenberg-Marquardt step ends with a transfer of its own. The losses then go along
    with that one, so that the host waits only once an epoch.
    """

    def __init__(self, network: Network, training: Batch, validation: Batch | None) -> None:
        self._network = network
        self._training = training
        self._validation = validation
        self._fetched: list[float] | None = None

    def read(self, training_loss: Tensor) -> list[float]:
        """Return the losses of the epoch that has just ended."""
        fetched = self._fetched
        self._fetched = None
        if fetched is not None:
            return fetched
        if self._validation is None:
            return [training_loss.item()]
        return self._losses(training_loss).tolist()

    def read_with_damping(self, mu: Tensor) -> float:
        """Return the optimizer's next damping, and keep the losses for `read`."""
        losses = self._losses(self._network.weighted_error(*self._training))
        next_mu, *fetched = torch.cat([mu[None], losses.to(mu)]).tolist()
        # After a failed step the optimizer searches on, and may still change the losses.
        if not math.isnan(next_mu):
            self._fetched = fetched
        return next_mu

    def _losses(self, training_loss: Tensor) -> Tensor:
        losses = [training_loss]
        if self._validation is not None:
            losses.append(self._network.weighted_error(*self._validation))
        return torch.stack(losses)
