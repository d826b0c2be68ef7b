"""The unit of work of every study: fit one model to one target, and test it."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim import models
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.threads import one_thread
from somebus_sim.models.tuning.search import Objective, grid_search, optuna_search
from somebus_sim.support.running.pools import Failure
from somebus_sim.support.running.runner import Runner

Tested = tuple[dict[str, np.ndarray], dict[str, Any]]  # the predictions, and a record of the fit
_BUNDLE_CELLS = 200_000  # with more input values, networks gain nothing from training together
_CPU_BUNDLE, _GPU_BUNDLE = 10, 1000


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

    def fit(self) -> tuple[Any, dict[str, Any]]:
        """Return the fitted estimator, and a record of its settings and the seconds taken."""
        x = Encoding.learn(self.train_inputs).encode(self.train_inputs)
        with one_thread():
            started = time.perf_counter()
            settings = self._choose(x)
            chosen = time.perf_counter()
            estimator = self.spec.build(settings, self.seed).fit(x, self.train_target)
        seconds = {"search_seconds": chosen - started, "fit_seconds": time.perf_counter() - chosen}
        return estimator, {"settings": settings, **seconds}

    def run(self) -> Tested:
        """Fit the model, and return its predictions for the test rows and the fit's record."""
        return self.test(*self.fit())

    def test(self, estimator: Any, record: dict[str, Any]) -> Tested:
        """Return a fitted estimator's predictions for the test rows, together with `record`."""
        x = Encoding.learn(self.train_inputs).encode(self.test_inputs)
        with one_thread():
            values = {"predicted": np.ravel(estimator.predict(x))}
            if hasattr(estimator, "predict_interval"):
                values["low"], values["high"] = estimator.predict_interval(x)
        return values, record

    def _choose(self, x: np.ndarray) -> dict[str, Any]:
        if not self.is_searched:
            return {}
        objective = Objective(self.spec, x, self.train_target, self.seed)
        if self.spec.grid and (self.search == "grid" or not self.spec.space):
            return grid_search(objective)
        return optuna_search(objective, self.trials)


def run_folds(tasks: list[FoldTask], runner: Runner, stage: str) -> list[Tested | Failure]:
    """Run the tasks, and return each one's predictions or `Failure`, in order.

    Consecutive tasks that fit a neural network are bundled and trained together, which is quicker.
    The bundles do not depend on the number of workers, so neither do the results.
    """
    bundles: list[list[FoldTask]] = []
    for task in tasks:
        if bundles and len(bundles[-1]) < _bundle_size(task) == _bundle_size(bundles[-1][0]):
            bundles[-1].append(task)
        else:
            bundles.append([task])
    outcomes: list[Tested | Failure] = []
    for bundle, found in zip(bundles, runner.try_map(_run_bundle, bundles, stage), strict=True):
        if not isinstance(found, Failure):
            outcomes += found
        elif len(bundle) == 1:
            outcomes.append(found)
        else:  # run them singly, so that one failing task does not fail the others
            outcomes += runner.try_map(FoldTask.run, bundle, f"{stage} one by one")
    return outcomes


def _bundle_size(task: FoldTask) -> int:
    estimator = task.spec.estimator
    if type(estimator).__name__ not in ("MFANNRegressor", "MFANNSGDRegressor") or task.is_searched:
        return 1
    if estimator.accelerator != "cpu":
        return _GPU_BUNDLE
    return _CPU_BUNDLE if task.train_inputs.size * _CPU_BUNDLE <= _BUNDLE_CELLS else 1


def _run_bundle(tasks: list[FoldTask]) -> list[Tested]:
    if len(tasks) == 1:
        return [tasks[0].run()]
    estimators = [task.spec.build({}, task.seed) for task in tasks]
    data = [(Encoding.learn(t.train_inputs).encode(t.train_inputs), t.train_target) for t in tasks]
    fit_together, started = models.fit_together, time.perf_counter()  # the import is not timed
    with one_thread():
        fit_together(estimators, data)
    seconds = (time.perf_counter() - started) / len(tasks)
    record = {"settings": {}, "search_seconds": 0.0, "fit_seconds": seconds}
    return [task.test(fitted, record) for task, fitted in zip(tasks, estimators, strict=True)]
