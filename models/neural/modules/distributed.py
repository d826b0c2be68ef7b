"""What a network must do differently when Lightning trains it in several processes."""

from collections.abc import Iterable
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DistributedSampler


def without_padding(trainer: Trainer, x: Tensor, weights: Tensor | None) -> Tensor | None:
    """Return the batch's weights, with 0 for a row that is only padding.

    So that all processes get equally many rows, the sampler repeats some. Such a row is the last
    one of its process, and must not count twice.
    """
    if not (trainer.is_last_batch and _ends_with_padding(trainer.train_dataloader)):
        return weights
    weights = torch.ones(len(x), device=x.device) if weights is None else weights.clone()
    weights[-1] = 0
    return weights


def _ends_with_padding(loader: Any) -> bool:
    sampler = getattr(loader, "sampler", None)
    if not isinstance(sampler, DistributedSampler) or sampler.drop_last or loader.drop_last:
        return False
    # The rows that are left over go to the first processes, and the others get padding.
    left_over = len(sampler.dataset) % sampler.num_replicas  # type: ignore[arg-type]
    return left_over > 0 and sampler.rank >= left_over


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """Replace each gradient by its mean over the processes."""
    for parameter in parameters:
        if parameter.grad is not None:
            torch.distributed.all_reduce(parameter.grad)
            parameter.grad /= torch.distributed.get_world_size()
