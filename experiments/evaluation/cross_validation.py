"""Nested cross-validation, in which scaling and searches see only each fold's training rows."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.evaluation.metrics import score
from somebus_sim.experiments.evaluation.scales import (
    Scale,
    for_residuals,
    minimizes_relative_error,
    with_features,
)
from somebus_sim.experiments.evaluation.tasks import FoldResult, FoldTask, Predictions, run_folds
from somebus_sim.models.correction import Baseline, Estimate, fold_baselines
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.intervals.conformal import DEFAULT_LEVEL
from somebus_sim.models.intervals.curves import Band
from somebus_sim.models.registry import MODELS, as_spec, by_label
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.tuning.folds import task_seed
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.running.pools import Failure
from somebus_sim.support.running.runner import Runner

Models = Iterable[Any] | Mapping[str, Any]
Specs = dict[tuple[str, str], ModelSpec]  # by model and target
_TaskKey = tuple[str, str, int]  # a model, a target and a fold

_PREDICTION_COLUMNS = ["row", "fold", "model", "target", "actual", "predicted", "low", "high"]


@dataclass(frozen=True)
class Comparison:
    """The cross-validated predictions and scores of several models.

    Attributes:
        predictions: The held-out predictions, in the columns `row` (counted from 0), `fold`,
            `model`, `target`, `actual`, `predicted`, `low` and `high`. The last two bound a 90%
            interval, and are NaN for a model that gives none.
        metrics: The `score` of the predictions, for each model and target.
        fits: For each `model`, `target` and `fold`, the chosen `settings`, and the time taken in
            `search_seconds` and `fit_seconds`. `mfann` and `mfann-sgd` also have their
            `training_rmse` after each epoch.
    """

    predictions: pd.DataFrame
    metrics: pd.DataFrame
    fits: pd.DataFrame

    def _repr_html_(self) -> str:
        # Matplotlib is slow to import, and only a notebook needs it here.
        from somebus_sim.experiments.evaluation.display import comparison_view

        return comparison_view(self.metrics, self.predictions)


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
    estimates: Mapping[str, Estimate] | None = None,
) -> Comparison:
    """Predict each fold's rows with models that were tuned and fitted on the other rows.

    A model that fails on a target is left out for that target, with a warning.

    Args:
        x: The inputs.
        y: The targets, with a row for each row of `x`.
        specs: What to fit, by the model's label and the target.
        fold_of: The fold of each row. Rows in fold -1 are trained on, but never tested.
        runner: What runs the fits.
        search: How each fold chooses hyperparameters: `optuna`, `grid` or `none`.
        trials: The number of Optuna trials in one search; by default each model's own.
        seed: The random seed.
        scales: How the target is transformed, by model and target; by default not at all.
        estimates: A prior's estimates of some targets. Each fold decides by its own training rows
            how far to trust them.
    """
    scales = defaultdict(Scale, scales or {})
    fold_count = fold_of.max() + 1
    splits = [(x[fold_of != fold], x[fold_of == fold]) for fold in range(fold_count)]

    estimates = estimates or {}

    @functools.cache  # the models share it
    def baselines_of(target: str, fold: int, is_relative: bool) -> tuple[Baseline, Baseline] | None:
        if target not in estimates:
            return None
        is_tested = fold_of == fold
        encoded = Encoding.learn(x[~is_tested]).encode(x)
        values = y[target].to_numpy()
        return fold_baselines(encoded, values, estimates[target], is_tested, is_relative, seed)

    tasks: dict[_TaskKey, FoldTask] = {}
    test_baselines: dict[_TaskKey, Baseline] = {}
    for (model, target), spec in specs.items():
        scale = scales[model, target]
        for fold, (train_inputs, test_inputs) in enumerate(splits):
            train_target = y[target].to_numpy()[fold_of != fold]
            task = FoldTask(
                spec=spec,
                train_inputs=train_inputs,
                train_target=scale.transform(train_target),
                test_inputs=test_inputs,
                seed=task_seed(seed, fold),
                search=search,
                trials=trials,
            )
            baselines = baselines_of(target, fold, minimizes_relative_error(spec, scale))
            if baselines is not None:
                task = corrected_task(task, train_target, *baselines)
                test_baselines[model, target, fold] = baselines[1]
            tasks[model, target, fold] = task

    outcomes = run_folds(list(tasks.values()), runner, "Learning")
    results = _without_failed_models(dict(zip(tasks, outcomes, strict=True)))

    tables = []
    fits = []
    for (model, target, fold), (predictions, fit_record) in results.items():
        test_rows = np.flatnonzero(fold_of == fold)
        labels = {"fold": fold, "model": model, "target": target}
        columns = {"row": test_rows, **labels, "actual": y[target].to_numpy()[test_rows]}
        scale = scales[model, target]
        if (model, target, fold) in test_baselines:
            predictions = _restored(predictions, test_baselines[model, target, fold])
            scale = replace(scale, is_logarithmic=False)
        for name, values in predictions.items():
            columns[name] = scale.inverse_transform(values)
        tables.append(pd.DataFrame(columns))
        fits.append(labels | fit_record)

    pooled = pd.concat(tables).reindex(columns=_PREDICTION_COLUMNS)
    pooled = pooled.sort_values("row", kind="stable", ignore_index=True)
    return Comparison(pooled, score(pooled), pd.DataFrame(fits))


def corrected_task(task: FoldTask, y: np.ndarray, training: Baseline, test: Baseline) -> FoldTask:
    """Return the task of learning only what the baseline leaves of the training targets `y`."""
    return replace(
        task,
        spec=for_residuals(task.spec),
        train_inputs=with_features(task.train_inputs, training),
        train_target=training.residuals(y),
        test_inputs=with_features(task.test_inputs, test),
    )


def _restored(predictions: Predictions, baseline: Baseline) -> Predictions:
    """Turn predictions of residuals into those of the target."""
    middle = predictions["predicted"]
    residuals = Band(predictions.get("low", middle), middle, predictions.get("high", middle))
    band = baseline.restore(residuals, DEFAULT_LEVEL)
    restored = {"predicted": band.middle, "low": band.low, "high": band.high}
    return {name: restored[name] for name in predictions}


def _without_failed_models(
    outcomes: Mapping[_TaskKey, FoldResult | Failure],
) -> dict[_TaskKey, FoldResult]:
    """Drop all the folds of a model and target if one failed. It is an error if nothing is left."""
    failures = {}
    for (model, target, _), outcome in outcomes.items():
        if isinstance(outcome, Failure):
            failures[model, target] = f"{model} failed on {target}: {outcome}"

    results = {}
    for (model, target, fold), outcome in outcomes.items():
        if (model, target) not in failures and not isinstance(outcome, Failure):
            results[model, target, fold] = outcome

    messages = list(failures.values())
    if not results:
        raise InputError(messages[0])
    for message in messages:
        warn(f"{message}; it is left out")
    return results


def specs_by_target(models: Models, targets: Sequence[str]) -> Specs:
    """Return a `ModelSpec` for every pair of a model's label and a target.

    `models` is one model, several, or a mapping from labels to models. In such a mapping, a label
    may also stand for a mapping with a different model for each target.
    """
    if isinstance(models, str) or not isinstance(models, Iterable):
        models = [models]
    if not isinstance(models, Mapping):
        models = by_label(models)
    if not models:
        raise InputError(f"name at least one model; choose from {', '.join(MODELS)}")

    specs = {}
    for label, model in models.items():
        for target in targets:
            model_of_target = model[target] if isinstance(model, Mapping) else model
            specs[label, target] = as_spec(model_of_target)
    return specs
