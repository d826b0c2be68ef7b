"""Train a model on a whole table, and measure its error."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.evaluation.cross_validation import cross_validate
from somebus_sim.experiments.evaluation.scales import MAX_LOG, Scale, prepare_model
from somebus_sim.experiments.evaluation.tasks import FoldTask
from somebus_sim.experiments.simulators.base import warn_of_guesses
from somebus_sim.experiments.simulators.registry import bounds_of
from somebus_sim.experiments.surrogates.comparison import check_rows
from somebus_sim.experiments.surrogates.dataset import Dataset, Names, read_dataset
from somebus_sim.experiments.surrogates.model import Surrogate, surrogate_bytes
from somebus_sim.experiments.surrogates.predictors import Learned
from somebus_sim.models.auto.feasibility import fit_chance
from somebus_sim.models.devices import check_hardware
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.registry import MODELS, as_spec, model_name
from somebus_sim.models.saving import frozen
from somebus_sim.models.saving.estimators import check_agreement, freeze_estimator
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.spread import Spread
from somebus_sim.models.threads import one_thread
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.models.tuning.results import Tuning, as_tuning
from somebus_sim.models.tuning.search import check_search
from somebus_sim.support.errors import InputError, check_integer, check_seed, warn
from somebus_sim.support.outputs import StrPath, claim, write_files
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource

_ONE_FOLD_ABOVE = 5000  # rows; one fold of such a table measures the error well enough
_ROWS_TRIED = 60
_SCORES = ["target", "rmse", "mae", "r", "coverage", "mape"]


def train(
    table: TableSource,
    *,
    inputs: Names = None,
    targets: Names = None,
    model: Any = None,
    failed: str | None = None,
    error: str | None = None,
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
            and the defaults of `model`, `inputs` and `targets`.
        out: The model file to write.
        folds: The number of folds of the cross-validation. Above 5,000 rows only one is tested.
    """
    seed, hardware = check_seed(seed), check_hardware(device, dtype, is_local=scheduler is None)
    folds, runner = check_integer("folds", folds, 2, 1000), Runner(workers, progress, scheduler)
    search = check_search(search)
    tuning = None
    if tuned is not None:
        tuning = as_tuning(tuned, None if model is None else model_name(model), "table")
        model = tuning.model if model is None and tuning.model in MODELS else model
        failed = failed or tuning.settings.get("failed")
        inputs, targets = inputs or tuning.settings["inputs"], targets or list(tuning.best)
        if model is None:
            raise InputError(f"{tuning.model} is not built in; give its ModelSpec as the model")
    model = "auto" if model is None else model
    name, spec = model_name(model), as_spec(model).on(**hardware)
    if name == "elman":
        warn("elman takes a table as one sequence, so each answer depends on the rows above it")
    with claim(out, inputs=[table]):
        data = read_dataset(table, inputs, targets, encoding, failed)
        warn_of_guesses(data.source, data.guessed)
        check_rows(name, spec, data)
        specs, scales = {}, {}
        for target, values in data.targets.items():
            own = _tuned(spec, tuning, target), error, values.to_numpy(), target
            specs[target], scales[target] = prepare_model(*own, isinstance(model, str))
        if spec.freeze is None:
            _check_savable(spec, data, seed)
        settings = {"data": data.source, "rows": len(data.inputs), "seed": seed, **hardware}
        surrogate = fit_surrogate(name, data, specs, folds, seed, runner, settings, search, scales)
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
) -> Surrogate:
    """Cross-validate the model of each target, and then fit it to all the rows.

    If `folds` is `None`, no error is measured, so the models must provide their own intervals.
    """
    x, y, tested, errors = data.inputs, data.targets, None, pd.DataFrame(columns=_SCORES)
    scales = scales or {t: Scale(False, y[t].min() >= 0) for t in y}
    # A category may occur only in runs that failed.
    x = x.astype({c.name: pd.CategoricalDtype(c.categories) for c in data.columns if c.categories})
    if folds is not None:
        fold_of = assign_folds(data.inputs, folds, seed)
        if len(x) > _ONE_FOLD_ABOVE:
            fold_of = np.where(fold_of == 0, 0, -1)
        own_specs = {(name, target): specs[target] for target in y}
        own_scales = {(name, target): scales[target] for target in y}
        found = cross_validate(
            x, y, own_specs, fold_of, runner, search=search, seed=seed, scales=own_scales
        )
        if len(found.metrics) < len(specs):
            raise InputError(f"{name} failed on some targets; leave them out of --targets")
        tested, errors = found.predictions, found.metrics[_SCORES]
        settings = settings | {"folds": folds, "tested_rows": int((fold_of >= 0).sum())}
    tasks = [
        FoldTask(specs[t], x, scales[t].transform(y[t].to_numpy()), x[:0], seed, search) for t in y
    ]
    models, spreads, chosen = map(
        list, zip(*runner.map(fit_frozen, tasks, "Training"), strict=True)
    )
    encoding = Encoding.learn(x)
    for place, target in enumerate(y):
        if is_logarithmic := scales[target].is_logarithmic:
            models[place], spreads[place] = frozen.Logarithmic(models[place], 0.0, MAX_LOG), None
        if spreads[place] is None and tested is not None:
            rows = tested[tested["target"] == target]
            actual, predicted = (rows[column].to_numpy() for column in ("actual", "predicted"))
            encoded = encoding.encode(x.iloc[rows["row"]])
            spreads[place] = Spread.learn(
                models[place], encoded, actual, predicted, seed, is_logarithmic
            )
    # Another simulator may give a measure of the same name in other units, such as per cent.
    bounded = [target for target in y if y[target].between(*bounds_of(target)).all()]
    facts: dict[str, Any] = {"chosen": dict(zip(y, chosen, strict=True)), "bounded": bounded}
    facts |= {"never_negative": [target for target in y if scales[target].is_never_negative]}
    facts |= {
        "error": {
            t: "relative" if s.is_relative else "absolute" for t, s in zip(y, spreads, strict=True)
        }
    }
    facts |= {"simulator": data.simulator, "search": search}
    facts["units"] = {name: unit.name for name, unit in data.units.items()}
    facts["mixed_units"] = [name for name, unit in data.units.items() if unit.is_mixed]
    if data.why_unconfirmable:
        facts["why_unconfirmable"] = data.why_unconfirmable
    chance = None
    if data.failures is not None:
        every = np.vstack([encoding.encode(x), encoding.encode(data.failures)])
        with one_thread():
            chance, accuracy = fit_chance(every, np.arange(len(every)) < len(x), seed)
        facts["failed"] = {"runs": len(data.failures), "accuracy": accuracy}
    return Surrogate(
        name,
        data.columns,
        list(y),
        data.fixed,
        data.simulator == "somebus",
        errors,
        settings | facts,
        Learned(encoding, models, spreads, chance),
        data.attachments,
    )


def fit_frozen(task: FoldTask) -> tuple[frozen.Frozen, Spread | None, dict[str, Any]]:
    """Fit a task's model. Return its savable form, its own spread if any, and its settings."""
    estimator, spec = task.fit()[0], task.spec
    params = estimator.get_params()
    chosen = {name: params[name] for name in {**spec.space, **spec.grid}}
    form = (spec.freeze or freeze_estimator)(estimator)
    check_agreement(form, estimator, Encoding.learn(task.train_inputs).encode(task.train_inputs))
    return form, spec.freeze_spread(estimator) if spec.freeze_spread else None, chosen


def _check_savable(spec: ModelSpec, data: Dataset, seed: int) -> None:
    """Try an estimator on a few rows, so that one which cannot be saved is refused at once."""
    x = data.inputs.sample(min(len(data.inputs), _ROWS_TRIED), random_state=seed)
    try:
        with warnings.catch_warnings(action="ignore"):
            fit_frozen(FoldTask(spec, x, data.targets.iloc[x.index, 0].to_numpy(), x[:0], seed))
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
