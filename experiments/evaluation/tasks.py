"""The unit of work of every study: fit one model to one target, and test it."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim import models
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.hardware import one_thread
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.tuning.search import Objective, grid_search, optuna_search
from somebus_sim.support.running.pools import Failure
from somebus_sim.support.running.runner import Runner

# These are plain containers, since an interrupted run reads them back from JSON.
Predictions = dict[str, np.ndarray]  # `predicted`, and `low` and `high` if there are intervals
FitRecord = dict[str, Any]  # a row of `Comparison.fits`, without its labels
FoldResult = tuple[Predictions, FitRecord]

# The estimators that can be trained in a batch. They are named, since their classes import torch.
_BATCHED_ESTIMATORS = ("MFANNRegressor", "MFANNSGDRegressor")
_CPU_BATCH_SIZE = 10  # networks; few enough to leave work for the other cores
_GPU_BATCH_SIZE = 1000  # networks; a GPU needs many to be busy
_MAX_CPU_BATCH_CELLS = 200_000  # with more input values, a batch is no quicker than single fits


@dataclass(frozen=True)
class FoldTask:
    """The work of fitting one model to one target, on one split into training and test rows."""

    spec: ModelSpec
    train_inputs: pd.DataFrame
    train_target: np.ndarray
    test_inputs: pd.DataFrame
    seed: int
    search: str = "none"
    trials: int | None = None

    @property
    def is_searched(self) -> bool:
        """Whether the fit starts with a search for the model's hyperparameters."""
        has_choices = bool(self.spec.grid or self.spec.space)
        return self.search != "none" and self.spec.searched and has_choices

    def encode(self, inputs: pd.DataFrame) -> np.ndarray:
        """Return inputs as numbers, with the categories of the training rows."""
        return Encoding.learn(self.train_inputs).encode(inputs)

    def fit(self) -> tuple[Any, FitRecord]:
        """Return the fitted estimator, and a record of its settings and the seconds taken."""
        x = self.encode(self.train_inputs)
        with one_thread():
            search_start = time.perf_counter()
            settings = self._choose_settings(x)
            fit_start = time.perf_counter()
            estimator = self.spec.build(settings, self.seed).fit(x, self.train_target)
        record = {
            "settings": settings,
            "search_seconds": fit_start - search_start,
            "fit_seconds": time.perf_counter() - fit_start,
        }
        return estimator, record | _training_history(estimator)

    def predict(self, estimator: Any) -> Predictions:
        """Return a fitted estimator's predictions for the test rows."""
        x = self.encode(self.test_inputs)
        with one_thread():
            predictions = {"predicted": np.ravel(estimator.predict(x))}
            if hasattr(estimator, "predict_interval"):
                predictions["low"], predictions["high"] = estimator.predict_interval(x)
        return predictions

    def run(self) -> FoldResult:
        """Fit the model, and return its predictions for the test rows and the fit's record."""
        estimator, record = self.fit()
        return self.predict(estimator), record

    def _choose_settings(self, x: np.ndarray) -> dict[str, Any]:
        if not self.is_searched:
            return {}
        objective = partial(Objective, self.spec, x, self.train_target, self.seed)
        # A model that has only a grid, or only a space, gets the search that it can have.
        if self.spec.grid and (self.search == "grid" or not self.spec.space):
            return grid_search(objective())
        return optuna_search(objective(is_rough=True), self.trials)


def _training_history(estimator: Any) -> FitRecord:
    """Return the `training_rmse` after each epoch, for one of the paper's networks."""
    if type(estimator).__name__ not in _BATCHED_ESTIMATORS:
        return {}
    # It records the mean squared error of the standardized target.
    return {"training_rmse": np.sqrt(estimator.loss_curve_) * estimator.target_scaler_.scale_[0]}


def run_folds(tasks: list[FoldTask], runner: Runner, stage: str) -> list[FoldResult | Failure]:
    """Run the tasks, and return each one's result or `Failure`, in order.

    Consecutive tasks that fit a neural network are trained together in a batch, which is quicker.
    The batches do not depend on the number of workers, so neither do the results.
    """
    batches = _batches(tasks)
    batch_outcomes = runner.try_map(_run_batch, batches, stage)

    outcomes: list[FoldResult | Failure] = []
    for batch, outcome in zip(batches, batch_outcomes, strict=True):
        if not isinstance(outcome, Failure):
            outcomes.extend(outcome)
        elif len(batch) == 1:
            outcomes.append(outcome)
        else:  # run them singly, so that one failing task does not fail the others
            outcomes.extend(runner.try_map(FoldTask.run, batch, f"{stage} one by one"))
    return outcomes


def _batches(tasks: list[FoldTask]) -> list[list[FoldTask]]:
    batches: list[list[FoldTask]] = []
    for task in tasks:
        if batches and _can_join(task, batches[-1]):
            batches[-1].append(task)
        else:
            batches.append([task])
    return batches


def _can_join(task: FoldTask, batch: list[FoldTask]) -> bool:
    size = _batch_size(batch[0])
    return _batch_size(task) == size and len(batch) < size


def _batch_size(task: FoldTask) -> int:
    """Return how many tasks like this one are best trained together."""
    estimator = task.spec.estimator
    if type(estimator).__name__ not in _BATCHED_ESTIMATORS or task.is_searched:
        return 1
    if estimator.accelerator != "cpu":
        return _GPU_BATCH_SIZE
    if task.train_inputs.size * _CPU_BATCH_SIZE > _MAX_CPU_BATCH_CELLS:
        return 1
    return _CPU_BATCH_SIZE


def _run_batch(tasks: list[FoldTask]) -> list[FoldResult]:
    if len(tasks) == 1:
        return [tasks[0].run()]

    estimators = [task.spec.build({}, task.seed) for task in tasks]
    datasets = [(task.encode(task.train_inputs), task.train_target) for task in tasks]
    fit_together = models.fit_together  # a lazy import, which must not be timed
    start = time.perf_counter()
    with one_thread():
        fit_together(estimators, datasets)
    seconds_per_task = (time.perf_counter() - start) / len(tasks)

    record = {"settings": {}, "search_seconds": 0.0, "fit_seconds": seconds_per_task}
    return [
        (task.predict(estimator), record | _training_history(estimator))
        for task, estimator in zip(tasks, estimators, strict=True)
    ]
