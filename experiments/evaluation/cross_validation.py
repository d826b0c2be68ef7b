"""Nested cross-validation: one model a target, with every choice inside the training fold."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.errors import InputError, check_choice, check_integer, check_seed, name_list
from somebus_sim.experiments.evaluation.folds import assign_folds
from somebus_sim.experiments.evaluation.metrics import score
from somebus_sim.experiments.evaluation.search import Objective, grid_search, optuna_search
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.registry import MODELS, model_spec
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.threads import one_thread
from somebus_sim.parallel import Progress, run_tasks
from somebus_sim.tables.table import Table, open_table

SEARCHES = ("optuna", "grid", "none")
Models = Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Comparison:
    """Models tested on rows that they did not see.

    Attributes:
        predictions: `row`, `fold`, `model`, `target`, `actual`, `predicted`, `low` and `high`.
        metrics: The `score` of the predictions.
        fits: For each `model`, `target` and `fold`, the chosen `settings`, and the
            `search_seconds` and `fit_seconds` that it took.
    """

    predictions: pd.DataFrame
    metrics: pd.DataFrame
    fits: pd.DataFrame


@dataclass(frozen=True)
class FoldTask:
    """One model, one target and one split."""

    spec: ModelSpec
    train_inputs: pd.DataFrame
    train_target: np.ndarray
    test_inputs: pd.DataFrame
    seed: int
    search: str = "none"
    trials: int | None = None

    def run(self) -> tuple[np.ndarray, dict[str, Any]]:
        """The predictions for the test rows, and a record of the fit."""
        encoding = Encoding.learn(self.train_inputs)
        x = encoding.encode(self.train_inputs)
        with one_thread():
            started = time.perf_counter()
            settings = self._choose(x)
            chosen = time.perf_counter()
            estimator = self.spec.build(settings, self.seed).fit(x, self.train_target)
            record = {
                "settings": settings,
                "search_seconds": chosen - started,
                "fit_seconds": time.perf_counter() - chosen,
            }
            return estimator.predict(encoding.encode(self.test_inputs)), record

    def _choose(self, x: np.ndarray) -> dict[str, Any]:
        if self.search == "grid" and self.spec.grid:
            return grid_search(Objective(self.spec, x, self.train_target, self.seed))
        if self.search == "optuna" and self.spec.space:
            return optuna_search(Objective(self.spec, x, self.train_target, self.seed), self.trials)
        return {}


def cross_validate(
    table: pd.DataFrame,
    *,
    inputs: Sequence[str],
    targets: Sequence[str],
    models: Models,
    search: str = "optuna",
    trials: int | None = None,
    folds: int = 10,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Test each model on each target, with scaling and a five-fold search inside every fold.

    Args:
        models: Names of built-in models, or labels mapped to an estimator, a `ModelSpec`,
            or one of those for each target.
        search: `optuna`, `grid` or `none`. A model with no search space is never searched.
        trials: Optuna's budget for one search; by default the model's own.
    """
    search, seed = check_choice("search", search, SEARCHES), check_seed(seed)
    trials = None if trials is None else check_integer("trials", trials, 1, 100_000)
    checked, inputs, targets = open_table(table), name_list(inputs), name_list(targets)
    x = pd.DataFrame({name: _column(checked, name, may_be_text=True) for name in inputs})
    y = {name: _column(checked, name, may_be_text=False) for name in targets}
    if not (len(inputs) and len(targets) and len(models)) or set(inputs) & set(targets):
        raise InputError("give at least one model, input and target, and no column as both")
    fold_of = assign_folds(x, check_integer("folds", folds, 2, 1000), seed)
    tasks = {
        (model, target, fold): FoldTask(
            spec,
            x[fold_of != fold],
            y[target][fold_of != fold],
            x[fold_of == fold],
            fold_seed(seed, fold),
            search,
            trials,
        )
        for (model, target), spec in specs_by_target(models, targets).items()
        for fold in range(folds)
    }
    outcomes = run_tasks(
        FoldTask.run, [*tasks.values()], stage="Learning", workers=workers, progress=progress
    )
    predictions, fits = [], []
    for (model, target, fold), (predicted, record) in zip(tasks, outcomes, strict=True):
        rows = np.flatnonzero(fold_of == fold)
        labels = {"fold": fold, "model": model, "target": target}
        values = {"actual": y[target][rows], "predicted": predicted, "low": np.nan, "high": np.nan}
        predictions.append(pd.DataFrame({"row": rows} | labels | values))
        fits.append(labels | record)
    pooled = pd.concat(predictions).sort_values("row", kind="stable", ignore_index=True)
    return Comparison(pooled, score(pooled), pd.DataFrame(fits))


def specs_by_target(models: Models, targets: Sequence[str]) -> dict[tuple[str, str], ModelSpec]:
    if not isinstance(models, Mapping):
        models = {check_choice("model", n, MODELS): model_spec(n) for n in name_list(models)}
    specs = {}
    for name, model in models.items():
        for target in targets:
            spec = model[target] if isinstance(model, Mapping) else model
            specs[name, target] = spec if isinstance(spec, ModelSpec) else ModelSpec(spec)
    return specs


def fold_seed(seed: int, fold: int) -> int:
    return int(np.random.SeedSequence([seed, fold]).generate_state(1)[0])


def _column(table: Table, name: str, *, may_be_text: bool) -> np.ndarray:
    if name not in table.columns:
        raise InputError(f"no column {name!r}; the columns are {', '.join(table.columns)}")
    if may_be_text and not table.holds_numbers(name):
        return table.texts(name)
    return table.numbers(name)
