"""Train one network under a Lightning Trainer that prints nothing and writes no files unasked."""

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
from somebus_sim.models.neural.training.early_stopping import KeepBest
from somebus_sim.models.neural.training.fresh_start import fresh_start
from somebus_sim.models.neural.training.task import Batch, TrainingTask
from somebus_sim.support.errors import InputError

# The values of `ckpt_path` that Lightning takes for something other than a file's name.
_SPECIAL_CHECKPOINTS = ("last", "hpc")


def train_with_lightning(
    task: TrainingTask, best: KeepBest, options: dict[str, Any]
) -> torch.optim.Optimizer | None:
    """Train the network on the same batch in every epoch, and return the optimizer.

    `options` are arguments for the Trainer, and must include `accelerator` and a list of
    `callbacks`. They may include the `ckpt_path` of its `fit`.
    """
    options = dict(options)
    hardware = _hardware_options(options.pop("accelerator"))
    checkpoint = options.pop("ckpt_path", None)
    options["plugins"] = _with_environment(as_list(options.get("plugins")))
    callbacks = options["callbacks"]
    defaults: dict[str, Any] = {
        "max_epochs": task.max_epochs,
        "log_every_n_steps": 1,
        "enable_checkpointing": _includes(callbacks, Checkpoint),
        "enable_progress_bar": _includes(callbacks, ProgressBar),
        "enable_model_summary": _includes(callbacks, ModelSummary),
    }
    arguments = defaults | hardware | options
    arguments["callbacks"] = [best, *callbacks]

    with fresh_start(options), _quiet():
        trainer = Trainer(**arguments)
        if checkpoint is not None:
            _check_checkpoint(checkpoint)
        elif not _includes(options["plugins"], SLURMEnvironment):
            _forbid_automatic_resume(trainer)
        # A DataLoader would take as long as a small step, so move the batch to the device once.
        batch = tuple(tensor.to(trainer.strategy.root_device) for tensor in task.training)
        with _interruptible():
            trainer.fit(task.network, _SingleBatch(batch), ckpt_path=checkpoint, weights_only=True)
    task.network.trainer = None
    return trainer.optimizers[0] if trainer.optimizers else None


def as_list(given: Any) -> list[Any]:
    """Return a new list of callbacks or plugins, of which a Trainer takes none, one or several."""
    if isinstance(given, Iterable):
        return list(given)
    return [given] if given else []


class _SingleBatch:
    """A data loader with one batch. Lightning would mistake a list for a collection of loaders."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Batch]:
        yield self._batch


def _includes(objects: list[Any], kind: type) -> bool:
    return any(isinstance(each, kind) for each in objects)


def _hardware_options(accelerator: Any) -> dict[str, Any]:
    """Return the Trainer's arguments for one device, such as `cuda:1`."""
    require_device(accelerator)
    if isinstance(accelerator, str) and ":" in accelerator:
        kind, _, index = accelerator.partition(":")
        return {"accelerator": kind, "devices": [int(index or 0)]}
    return {"accelerator": accelerator, "devices": 1}


def _with_environment(plugins: list[Any]) -> list[Any]:
    """Add a plugin that keeps Lightning from taking a Slurm job's other tasks for its own ranks."""
    if _includes(plugins, ClusterEnvironment):
        return plugins
    return [*plugins, LightningEnvironment()]


def _check_checkpoint(path: Any) -> None:
    is_url = "://" in str(path)
    if not (is_url or str(path) in _SPECIAL_CHECKPOINTS or Path(path).is_file()):
        raise InputError(f"there is no checkpoint {path} to resume from")


def _forbid_automatic_resume(trainer: Trainer) -> None:
    """Keep Lightning from choosing a checkpoint by itself.

    It would load any hpc_ckpt file in a Slurm job's folder, or an earlier fit's last checkpoint if
    a callback is an `OnExceptionCheckpoint`. It has no public option not to; see its upper bound in
    pyproject.toml.
    """
    trainer._checkpoint_connector._user_managed = True  # noqa: SLF001


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide Lightning's tips and its reports of the hardware."""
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
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        # Lightning has told the process to ignore any further Ctrl-C.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
        raise error.__context__ from None
