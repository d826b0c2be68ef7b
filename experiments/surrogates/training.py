"""Train a model on a whole table, and measure its error."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.evaluation.cross_validation import (
    Comparison,
    corrected_task,
    cross_validate,
)
from somebus_sim.experiments.evaluation.scales import (
    MAX_LOG,
    Scale,
    minimizes_relative_error,
    prepare_model,
)
from somebus_sim.experiments.evaluation.tasks import FoldTask
from somebus_sim.experiments.priors.prior import Estimates
from somebus_sim.experiments.simulators.base import warn_of_guesses
from somebus_sim.experiments.simulators.registry import bounds_of
from somebus_sim.experiments.surrogates.comparison import check_rows
from somebus_sim.experiments.surrogates.data.dataset import Dataset, Names, read_dataset
from somebus_sim.experiments.surrogates.model import Surrogate, surrogate_bytes
from somebus_sim.experiments.surrogates.predictors import FailureClues, Learned
from somebus_sim.experiments.surrogates.prior_arguments import (
    ColumnMapping,
    PriorSource,
    estimate_columns,
    prior_files,
    tuned_arguments,
)
from somebus_sim.experiments.surrogates.priors import (
    TablePrior,
    ask_prior,
    facts_of_prior,
    warn_of_distrust,
)
from somebus_sim.models.auto.feasibility import fit_feasibility
from somebus_sim.models.correction import Baseline, Correction, Estimate
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.hardware import check_hardware, one_thread
from somebus_sim.models.intervals.conformal import ConformalInterval
from somebus_sim.models.registry import MODELS, as_spec, model_name
from somebus_sim.models.saving.estimators import check_agreement, freeze_estimator
from somebus_sim.models.saving.frozen import Frozen
from somebus_sim.models.saving.transforms import Logarithmic
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.models.tuning.results import Tuning, as_tuning
from somebus_sim.models.tuning.search import check_search
from somebus_sim.support.errors import InputError, check_integer, check_seed, held_warnings, warn
from somebus_sim.support.outputs import StrPath, claim, write_files
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource

_ONE_FOLD_ABOVE = 5000  # rows; one fold of such a table measures the error well enough
_ROWS_TRIED = 60  # to see whether an estimator can be saved
_SCORES = ["target", "rmse", "mae", "r", "coverage", "mape"]


def train(
    table: TableSource,
    *,
    inputs: Names = None,
    targets: Names = None,
    model: Any = None,
    failed: str | None = None,
    error: str | None = None,
    prior: PriorSource = None,
    mapping: ColumnMapping = None,
    tuned: Tuning | StrPath | None = None,
    out: StrPath | None = None,
    folds: int = 5,
    search: str = "optuna",
    encoding: str | None = None,
    seed: int = 0,
    device: str = "cpu",
    dtype: str = "float64",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Surrogate:
    """Train a surrogate on a whole table, and measure its error by cross-validation.

    See `compare` for the arguments that are not listed here.

    Args:
        table: A table file or a data frame.
        model: A name from `MODELS`, by default `auto`, a scikit-learn estimator or a `ModelSpec`.
            Linear models, trees and SVR are saved as they are, and any other needs a `freeze`.
        tuned: The result of `tune`, or the folder that it wrote. It supplies the hyperparameters,
            and the defaults of `model`, `inputs`, `targets`, `prior` and `mapping`.
        out: The model file to write.
        folds: The number of folds of the cross-validation. Above 5,000 rows only one is tested.
    """
    seed = check_seed(seed)
    hardware = check_hardware(device, dtype, is_local=scheduler is None)
    folds = check_integer("folds", folds, 2, 1000)
    runner = Runner(workers, progress, scheduler)
    search = check_search(search)
    tuning = None
    if tuned is not None:
        tuning = as_tuning(tuned, None if model is None else model_name(model), "table")
        if model is None and tuning.model not in MODELS:
            raise InputError(f"{tuning.model} is not built in; give its ModelSpec as the model")
        model = tuning.model if model is None else model
        failed = failed or tuning.settings.get("failed")
        inputs = inputs or tuning.settings["inputs"]
        targets = targets or list(tuning.best)
        prior, mapping = tuned_arguments(tuning.settings, prior, mapping)
    model = "auto" if model is None else model
    name = model_name(model)
    spec = as_spec(model).on(**hardware)
    if name == "elman":
        warn("elman takes a table as one sequence, so each answer depends on the rows above it")
    with claim(out, inputs=[table, *prior_files(prior)]):
        data = read_dataset(table, inputs, targets, encoding, failed, estimate_columns(prior))
        warn_of_guesses(data.source, data.guessed)
        check_rows(name, spec, data)
        specs = {}
        scales = {}
        for target, values in data.targets.items():
            tuned_spec = _tuned(spec, tuning, target)
            specs[target], scales[target] = prepare_model(
                tuned_spec, error, values.to_numpy(), target, is_named=isinstance(model, str)
            )
        if spec.freeze is None:
            _check_savable(spec, data, seed)
        settings = {"data": data.source, "rows": len(data.inputs), "seed": seed, **hardware}
        asked = ask_prior(prior, mapping, data, seed, runner)
        surrogate = fit_surrogate(
            name, data, specs, folds, seed, runner, settings, search, scales, asked
        )
        if out is not None:
            write_files({Path(out): surrogate_bytes(surrogate)})
    return surrogate


def fit_surrogate(
    name: str,
    data: Dataset,
    specs: Mapping[str, ModelSpec],
    folds: int | None,
    seed: int,
    runner: Runner,
    settings: dict[str, Any],
    search: str = "optuna",
    scales: Mapping[str, Scale] | None = None,
    prior: TablePrior | None = None,
) -> Surrogate:
    """Cross-validate the model of each target, and then fit it to all the rows.

    If `folds` is `None`, no error is measured, so the models must provide their own intervals.
    """
    y = data.targets
    scales = scales or {target: Scale(is_never_negative=y[target].min() >= 0) for target in y}
    # The categories are stated, because one may occur only in runs that failed.
    categories = {each.name: each.categories for each in data.columns if each.categories}
    x = data.inputs.astype({name: pd.CategoricalDtype(own) for name, own in categories.items()})
    encoding = Encoding.learn(x)
    settings = dict(settings)
    estimates = prior.succeeded if prior else {}

    held_out = None
    errors = pd.DataFrame(columns=_SCORES)
    if folds is not None:
        fold_of = assign_folds(data.inputs, folds, seed)
        if len(x) > _ONE_FOLD_ABOVE:
            fold_of = np.where(fold_of == 0, 0, -1)
        tested = _cross_validate(
            name, x, y, specs, scales, fold_of, runner, search, seed, estimates
        )
        held_out = tested.predictions
        errors = tested.metrics[_SCORES]
        settings |= {"folds": folds, "tested_rows": int((fold_of >= 0).sum())}

    tasks = {}
    baselines = {}
    for target, values in y.items():
        task = FoldTask(specs[target], x, values.to_numpy(), x[:0], seed, search)
        tasks[target], baselines[target] = _final_task(task, scales[target], estimates.get(target))
    fits = runner.map(fit_frozen, list(tasks.values()), "Training")

    models = []
    intervals = []
    settings |= {"chosen": {}, "error": {}}
    for target, (model, interval, chosen) in zip(y, fits, strict=True):
        task = tasks[target]
        baseline = baselines[target]
        is_logarithmic = scales[target].is_logarithmic and baseline is None
        if is_logarithmic:
            model = Logarithmic(model, 0.0, MAX_LOG)
        if is_logarithmic or interval is None:
            assert held_out is not None
            rows = held_out[held_out["target"] == target]
            interval = _interval_from(rows, model, task, baseline, is_logarithmic)
        models.append(model)
        intervals.append(interval)
        settings["chosen"][target] = chosen
        is_relative = minimizes_relative_error(specs[target], scales[target])
        settings["error"][target] = (
            "relative" if is_relative or interval.is_relative else "absolute"
        )

    corrections = {target: each.correction for target, each in baselines.items() if each}
    learned = Learned(encoding, models, intervals)
    if corrections:
        learned = replace(learned, corrections=[corrections.get(target) for target in y])
    if data.failures is not None:
        learned, accuracy = _with_feasibility(learned, x, data.failures, prior, corrections, seed)
        settings["failed"] = {"runs": len(data.failures), "accuracy": accuracy}
    if prior is not None:
        settings["prior"] = facts_of_prior(prior, corrections, y)
        warn_of_distrust(prior, corrections)
    if held_out is not None:  # failed runs were left out, so a row gets its place in the table
        held_out = held_out.assign(row=data.rows[held_out["row"]])
    return Surrogate(
        name=name,
        inputs=data.columns,
        targets=list(y),
        fixed=data.fixed,
        is_machine=data.simulator == "somebus",
        errors=errors,
        settings=settings | {"search": search} | _facts_of(data, scales),
        _predictor=learned,
        attachments=data.attachments,
        prior=prior.prior if prior else None,
        held_out=held_out,
    )


def _final_task(
    task: FoldTask, scale: Scale, estimate: Estimate | None
) -> tuple[FoldTask, Baseline | None]:
    """Put a task's target on its scale, or else take off the baseline of a trusted estimate."""
    y = task.train_target
    correction = None
    if estimate is not None:
        x = task.encode(task.train_inputs)
        is_relative = minimizes_relative_error(task.spec, scale)
        with one_thread():
            correction = Correction.learn(x, y, estimate, is_relative, task.seed)
    if estimate is None or correction is None:
        return replace(task, train_target=scale.transform(y)), None
    baseline = correction.baseline(x, estimate)
    no_rows = baseline.take(np.arange(0))
    return corrected_task(task, y, baseline, test=no_rows), baseline


def _interval_from(
    held_out: pd.DataFrame,
    model: Frozen,
    task: FoldTask,
    baseline: Baseline | None,
    is_logarithmic: bool,
) -> ConformalInterval:
    """Learn the intervals of a task's model from the cross-validation's predictions."""
    rows = held_out["row"].to_numpy()
    actual = held_out["actual"].to_numpy()
    predicted = held_out["predicted"].to_numpy()
    if baseline is not None:
        actual = baseline.take(rows).residuals(actual)
        predicted = baseline.take(rows).residuals(predicted)
    x = task.encode(task.train_inputs.iloc[rows])
    return ConformalInterval.learn(model, x, actual, predicted, task.seed, is_logarithmic)


def _with_feasibility(
    learned: Learned,
    successes: pd.DataFrame,
    failures: pd.DataFrame,
    prior: TablePrior | None,
    corrections: Mapping[str, Correction],
    seed: int,
) -> tuple[Learned, float]:
    """Add the model of which runs succeed. Return its accuracy on held-out runs too."""
    succeeded_x = learned.encoding.encode(successes)
    failed_x = learned.encoding.encode(failures)
    clues = None
    if prior is not None and prior.failed is not None:
        all_x = np.vstack([succeeded_x, failed_x])
        clues = FailureClues.learn(all_x, prior.succeeded, prior.failed, trusted=list(corrections))
        if clues is not None:
            succeeded_x = clues.added_to(succeeded_x, prior.succeeded)
            failed_x = clues.added_to(failed_x, prior.failed)
    x = np.vstack([succeeded_x, failed_x])
    has_succeeded = np.arange(len(x)) < len(successes)
    with one_thread():
        feasibility, accuracy = fit_feasibility(x, has_succeeded, seed)
    return replace(learned, feasibility=feasibility, clues=clues), accuracy


def _cross_validate(
    name: str,
    x: pd.DataFrame,
    y: pd.DataFrame,
    specs: Mapping[str, ModelSpec],
    scales: Mapping[str, Scale],
    fold_of: np.ndarray,
    runner: Runner,
    search: str,
    seed: int,
    estimates: Estimates,
) -> Comparison:
    """Cross-validate one model, which must succeed on every target."""
    named_specs = {(name, target): specs[target] for target in y}
    named_scales = {(name, target): scales[target] for target in y}
    tested = cross_validate(
        x,
        y,
        named_specs,
        fold_of,
        runner,
        search=search,
        seed=seed,
        scales=named_scales,
        estimates=estimates,
    )
    if len(tested.metrics) < len(specs):
        raise InputError(f"{name} failed on some targets; leave them out of `targets=`")
    return tested


def _facts_of(data: Dataset, scales: Mapping[str, Scale]) -> dict[str, Any]:
    """Return what a surrogate must remember of its table."""
    y = data.targets
    facts = {
        "simulator": data.simulator,
        # Another simulator may give a measure of the same name in other units, such as per cent.
        "bounded": [target for target in y if y[target].between(*bounds_of(target)).all()],
        "never_negative": [target for target in y if scales[target].is_never_negative],
        "units": {name: unit.name for name, unit in data.units.items()},
        "mixed_units": [name for name, unit in data.units.items() if unit.is_mixed],
    }
    if data.why_unconfirmable:
        facts["why_unconfirmable"] = data.why_unconfirmable
    return facts


def fit_frozen(task: FoldTask) -> tuple[Frozen, ConformalInterval | None, dict[str, Any]]:
    """Fit a task's model. Return its savable form, its own interval if any, and its settings."""
    spec = task.spec
    estimator = task.fit()[0]
    params = estimator.get_params()
    chosen = {name: params[name] for name in {**spec.space, **spec.grid}}
    freeze = spec.freeze or freeze_estimator
    form = freeze(estimator)
    x = Encoding.learn(task.train_inputs).encode(task.train_inputs)
    check_agreement(form, estimator, x)
    interval = spec.freeze_interval(estimator) if spec.freeze_interval else None
    return form, interval, chosen


def _check_savable(spec: ModelSpec, data: Dataset, seed: int) -> None:
    """Try an estimator on a few rows, so that one which cannot be saved is refused at once."""
    x = data.inputs.sample(min(len(data.inputs), _ROWS_TRIED), random_state=seed)
    y = data.targets.iloc[x.index, 0].to_numpy()
    try:
        with held_warnings(), warnings.catch_warnings(action="ignore"):
            fit_frozen(FoldTask(spec, x, y, x[:0], seed))
    except InputError:
        raise
    except Exception:  # perhaps only for so few rows; otherwise the real fit will report it
        return


def _tuned(spec: ModelSpec, tuning: Tuning | None, target: str) -> ModelSpec:
    if tuning is None:
        return spec
    if target not in tuning.best:
        raise InputError(f"{target!r} was not tuned, only {', '.join(tuning.best)}")
    return replace(spec.with_settings(**tuning.best[target]), searched=False)
