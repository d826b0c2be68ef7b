"""What a network must do differently when Lightning trains it in several processes."""

from collections.abc import Iterable

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DistributedSampler


def without_padding(trainer: Trainer, x: Tensor, weights: Tensor | None) -> Tensor | None:
    """Give no weight to a row that the sampler repeats so that all processes get equally many."""
    sampler = getattr(trainer.train_dataloader, "sampler", None)
    if not isinstance(sampler, DistributedSampler) or not trainer.is_last_batch:
        return weights
    left_over = len(sampler.dataset) % sampler.num_replicas  # type: ignore[arg-type]
    if sampler.drop_last or trainer.train_dataloader.drop_last or not 0 < left_over <= sampler.rank:  # type: ignore[union-attr]
        return weights
    weights = torch.ones(len(x), device=x.device) if weights is None else weights.clone()
    weights[-1] = 0
    return weights


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """Replace each gradient by its mean over the processes."""
    for gradient in (each.grad for each in parameters if each.grad is not None):
        torch.distributed.all_reduce(gradient)
        gradient /= torch.distributed.get_world_size()
