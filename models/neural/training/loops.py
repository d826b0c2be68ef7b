"""Train a network on one batch, in a plain loop or under a quiet Lightning Trainer."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
)
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.rank_zero import rank_zero_module
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from somebus_sim.models.hardware import require_device
from somebus_sim.models.neural.modules.base import Network
from somebus_sim.models.neural.modules.marquardt import NetworkMarquardt
from somebus_sim.models.neural.training.early_stopping import Batch, KeepBest
from somebus_sim.models.neural.training.fresh_start import fresh_start
from somebus_sim.support.errors import InputError


@torch.no_grad()
def train_plainly(
    network: Network, batch: Batch, best: KeepBest, epochs: int, device: str
) -> torch.optim.Optimizer:
    """Take the steps that `train_by_trainer` would. A Trainer takes as long as a small step."""
    batch = tuple(each.to(device) for each in batch)
    best.move_to(device)
    optimizer: Any = network.to(device).train().configure_optimizers()
    held_out = [] if best.validation is None else [best.validation]
    if isinstance(optimizer, NetworkMarquardt):
        optimizer.watch = lambda: torch.stack(
            [network.weighted_error(*each) for each in (batch, *held_out)]
        )
    update = network.updater(optimizer, *batch)  # type: ignore[arg-type]
    for _ in range(epochs):
        found = [update()]
        if (losses := getattr(optimizer, "watched", None)) is None:
            found += [network.weighted_error(*each) for each in held_out]
            losses = torch.stack(found).tolist()
        best.record(network, losses)
        if best.is_due or getattr(optimizer, "stop_reason", None):
            break
    return optimizer


class _SingleBatch:
    """A data loader with one batch. Lightning would mistake a list for a collection of loaders."""

    def __init__(self, batch: tuple[torch.Tensor, ...]) -> None:
        self._batch = batch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[tuple[torch.Tensor, ...]]:
        yield self._batch


def as_list(given: Any) -> list[Any]:
    """Return a new list of callbacks or plugins, of which a Trainer takes none, one or several."""
    if isinstance(given, Iterable):
        return list(given)
    return [given] if given else []


def train_by_trainer(
    network: Network, batch: Batch, best: KeepBest, options: dict[str, Any]
) -> torch.optim.Optimizer | None:
    """Train `network` on the same `batch` in every epoch, without Lightning's output and files.

    `options` are arguments for the Trainer, and must include `accelerator` and a list of
    `callbacks`. They may include the `ckpt_path` of its `fit`.
    """
    options = dict(options)
    require_device(device := options.pop("accelerator"))
    kind, _, index = device.partition(":") if isinstance(device, str) else (device, "", "")
    own_callbacks = options.pop("callbacks")
    callbacks = [best, *own_callbacks]
    checkpoint = options.pop("ckpt_path", None)
    defaults: dict[str, Any] = {
        "callbacks": callbacks,
        "accelerator": kind,
        "devices": [int(index)] if index else 1,
        "log_every_n_steps": 1,
        "enable_checkpointing": any(isinstance(each, Checkpoint) for each in callbacks),
        "enable_progress_bar": any(isinstance(each, ProgressBar) for each in callbacks),
        "enable_model_summary": any(isinstance(each, ModelSummary) for each in callbacks),
    }
    plugins = as_list(options.get("plugins"))
    if not any(isinstance(each, ClusterEnvironment) for each in plugins):
        # Inside a Slurm job, Lightning would take the job's other tasks for its own ranks.
        plugins.append(LightningEnvironment())
    options["plugins"] = plugins
    with fresh_start(options | {"callbacks": own_callbacks}), _quiet():
        trainer = Trainer(**(defaults | options))
        # A DataLoader would take as long as a small step, so move the batch to the device once.
        batches = _SingleBatch(tuple(each.to(trainer.strategy.root_device) for each in batch))
        with _interruptible():
            path = _checkpoint_to_resume(trainer, checkpoint)
            trainer.fit(network, batches, ckpt_path=path, weights_only=True)
    network.trainer = None
    return next(iter(trainer.optimizers), None)


def _checkpoint_to_resume(trainer: Trainer, path: Any) -> Any:
    """Check the user's choice, and keep Lightning from making one of its own."""
    if path is not None:
        if not (str(path) in ("last", "hpc") or "://" in str(path) or Path(path).is_file()):
            raise InputError(f"there is no checkpoint {path} to resume from")
        return path
    if not isinstance(trainer._accelerator_connector.cluster_environment, SLURMEnvironment):  # noqa: SLF001
        # It would load any hpc_ckpt file in a Slurm job's folder, or an earlier fit's last
        # checkpoint if a callback is an `OnExceptionCheckpoint`, and has no option not to.
        trainer._checkpoint_connector._user_managed = True  # noqa: SLF001
    return None


@contextmanager
def _quiet() -> Iterator[None]:
    logger = rank_zero_module.log  # set by whichever of Lightning's packages was imported last
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", category=FutureWarning, message=".*LeafSpec")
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
