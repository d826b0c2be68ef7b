"""What every training loop is given."""

from dataclasses import dataclass

from torch import Tensor

from somebus_sim.models.neural.modules.network import Network

# The inputs, the targets and perhaps a weight for each row.
Batch = tuple[Tensor, ...]


@dataclass(frozen=True)
class TrainingTask:
    """An untrained network, its scaled data, and when to stop.

    Attributes:
        network: The network, which is trained in place.
        training: The rows to train on. An epoch uses all of them once.
        validation: The rows that are held out for early stopping, or `None`.
        patience: Training stops after this many epochs without a lower validation loss.
        max_epochs: The most epochs to train for.
    """

    network: Network
    training: Batch
    validation: Batch | None
    patience: int
    max_epochs: int
