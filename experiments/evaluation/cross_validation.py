"""Nested cross-validation, in which scaling and searches see only each fold's training rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.evaluation.metrics import score
from somebus_sim.experiments.evaluation.scales import Scale
from somebus_sim.experiments.evaluation.tasks import FoldTask, run_folds
from somebus_sim.models.registry import MODELS, as_spec, by_label
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.tuning.folds import task_seed
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.running.pools import Failure
from somebus_sim.support.running.runner import Runner

Models = Iterable[Any] | Mapping[str, Any]
Specs = dict[tuple[str, str], ModelSpec]  # by model and target
_COLUMNS = ["row", "fold", "model", "target", "actual", "predicted", "low", "high"]


@dataclass(frozen=True)
class Comparison:
    """The cross-validated predictions and scores of several models.

    Attributes:
        predictions: The held-out predictions, in the columns `row` (counted from 0), `fold`,
            `model`, `target`, `actual`, `predicted`, `low` and `high`. The last two bound a 90%
            interval, and are NaN for a model that gives none.
        metrics: The `score` of the predictions, for each model and target.
        fits: For each `model`, `target` and `fold`, the chosen `settings`, and the time taken in
            `search_seconds` and `fit_seconds`.
    """

    predictions: pd.DataFrame
    metrics: pd.DataFrame
    fits: pd.DataFrame


def cross_validate(
    x: pd.DataFrame,
    y: pd.DataFrame,
    specs: Specs,
    fold_of: np.ndarray,
    runner: Runner,
    *,
    search: str,
    trials: int | None = None,
    seed: int,
    scales: Mapping[tuple[str, str], Scale] | None = None,
) -> Comparison:
    """Cross-validate each model on its target. `fold_of` gives the fold of each row.

    Rows in fold -1 are only trained on. A model that fails on a target is left out with a warning.
    `scales` says for any model and target how the target is to be treated.
    """
    scales = defaultdict(Scale, scales or {})
    splits = [(x[fold_of != fold], x[fold_of == fold]) for fold in range(fold_of.max() + 1)]
    tasks = {}
    for (model, target), spec in specs.items():
        for fold, (train, test) in enumerate(splits):
            known = scales[model, target].transform(y[target].to_numpy()[fold_of != fold])
            task = FoldTask(spec, train, known, test, task_seed(seed, fold), search, trials)
            tasks[model, target, fold] = task
    outcomes = dict(zip(tasks, run_folds([*tasks.values()], runner, "Learning"), strict=True))
    failures = {
        key[:2]: f"{key[0]} failed on {key[1]}: {outcome}"
        for key, outcome in outcomes.items()
        if isinstance(outcome, Failure)
    }
    if len(failures) == len(specs):
        raise InputError(next(iter(failures.values())))
    for failure in failures.values():
        warn(f"{failure}; it is left out")
    predictions, fits = [], []
    for (model, target, fold), outcome in outcomes.items():
        if (model, target) not in failures and not isinstance(outcome, Failure):
            rows = np.flatnonzero(fold_of == fold)
            labels = {"fold": fold, "model": model, "target": target}
            values = {
                name: scales[model, target].inverse_transform(v) for name, v in outcome[0].items()
            }
            values["actual"] = y[target].to_numpy()[rows]
            predictions.append(pd.DataFrame({"row": rows} | labels | values))
            fits.append(labels | outcome[1])
    pooled = pd.concat(predictions).reindex(columns=_COLUMNS)
    pooled = pooled.sort_values("row", kind="stable", ignore_index=True)
    return Comparison(pooled, score(pooled), pd.DataFrame(fits))


def specs_by_target(models: Models, targets: Sequence[str]) -> Specs:
    """Return a `ModelSpec` for every pair of a model's label and a target."""
    if not isinstance(models, Mapping):
        listed = [models] if isinstance(models, str) or not isinstance(models, Iterable) else models
        models = by_label(listed)
    if not models:
        raise InputError(f"name at least one model; choose from {', '.join(MODELS)}")
    return {
        (name, target): as_spec(model[target] if isinstance(model, Mapping) else model)
        for name, model in models.items()
        for target in targets
    }
