"""Run a Lightning Trainer without its usual console output and files."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.rank_zero import rank_zero_module
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from somebus_sim.models.devices import require_device


class _SingleBatch:
    """A data loader with one batch. Lightning would mistake a list for a collection of loaders."""

    def __init__(self, batch: tuple[torch.Tensor, ...]) -> None:
        self._batch = batch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[tuple[torch.Tensor, ...]]:
        yield self._batch


def train(
    network: LightningModule,
    batch: Sequence[torch.Tensor],
    callbacks: Sequence[Callback],
    options: dict[str, Any],
) -> None:
    """Train `network` on the same `batch` in every epoch, and leave it on the CPU.

    `options` are arguments for the Trainer, and must include `accelerator`.
    """
    options = dict(options)
    require_device(device := options.pop("accelerator"))
    kind, _, index = device.partition(":") if isinstance(device, str) else (device, "", "")
    extra = options.pop("callbacks", None) or []
    callbacks = [*callbacks, *([extra] if isinstance(extra, Callback) else extra)]
    defaults: dict[str, Any] = {
        "callbacks": callbacks,
        "accelerator": kind,
        "devices": [int(index)] if index else 1,
        "log_every_n_steps": 1,
        "enable_checkpointing": any(isinstance(each, Checkpoint) for each in callbacks),
        "enable_progress_bar": any(isinstance(each, ProgressBar) for each in callbacks),
        "enable_model_summary": any(isinstance(each, ModelSummary) for each in callbacks),
        # Inside a Slurm job, Lightning would take the job's other tasks for its own ranks.
        "plugins": [LightningEnvironment()],
    }
    with _quiet():
        trainer = Trainer(**(defaults | options))
        # A DataLoader would take as long as a small step, so move the batch to the device once.
        batches = _SingleBatch(tuple(each.to(trainer.strategy.root_device) for each in batch))
        with _interruptible():
            trainer.fit(network, batches)
    network.trainer = None
    network.cpu().eval()


@contextmanager
def _quiet() -> Iterator[None]:
    logger = rank_zero_module.log  # set by whichever of Lightning's packages was imported last
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", category=FutureWarning, message=".*LeafSpec")
            warnings.filterwarnings("ignore", message=".*configure_optimizers` returned `None`")
            yield
    finally:
        logger.setLevel(level)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Make Ctrl-C raise `KeyboardInterrupt`, and SIGTERM exit with a failure status.

    Lightning would exit the process on Ctrl-C, and would report success after SIGTERM.
    """
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, handler)
            raise error.__context__ from None
        raise
