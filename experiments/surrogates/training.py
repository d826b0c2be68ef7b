"""Train a model on a whole table, and measure its error."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.evaluation.cross_validation import cross_validate
from somebus_sim.experiments.evaluation.tasks import FoldTask
from somebus_sim.experiments.simulators.base import warn_of_guesses
from somebus_sim.experiments.simulators.registry import bounds_of
from somebus_sim.experiments.surrogates.columns import Column
from somebus_sim.experiments.surrogates.comparison import check_rows
from somebus_sim.experiments.surrogates.dataset import Dataset, Names, read_dataset
from somebus_sim.experiments.surrogates.model import Surrogate, surrogate_bytes
from somebus_sim.experiments.surrogates.predictors import Learned
from somebus_sim.models.devices import check_hardware
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.registry import MODELS, as_spec, model_name
from somebus_sim.models.saving import frozen
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.spread import Spread
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.models.tuning.results import Tuning, as_tuning
from somebus_sim.models.tuning.search import check_search
from somebus_sim.support.errors import InputError, check_integer, check_seed, warn
from somebus_sim.support.outputs import StrPath, claim, write_files
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource

_ONE_FOLD_ABOVE = 5000  # rows; one fold of such a table measures the error well enough
_SCORES = ["target", "rmse", "mae", "r", "coverage"]


def train(
    table: TableSource,
    *,
    inputs: Names = None,
    targets: Names = None,
    model: str | ModelSpec | None = None,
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
        model: A name from `MODELS`, by default `auto`, or a `ModelSpec`. A spec needs a `freeze`
            function, so that the model can be saved.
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
        tuning = as_tuning(tuned, model_name(model) if model else None, "table")
        model = model or (tuning.model if tuning.model in MODELS else None)
        inputs, targets = inputs or tuning.settings["inputs"], targets or list(tuning.best)
        if model is None:
            raise InputError(f"{tuning.model} is not built in; give its ModelSpec as the model")
    name, spec = model_name(model or "auto"), as_spec(model or "auto").on(**hardware)
    if spec.freeze is None:
        raise InputError(f"{name} cannot be saved; give it a ModelSpec with a `freeze` function")
    if name == "elman":
        warn("elman takes a table as one sequence, so each answer depends on the rows above it")
    with claim(out, inputs=[table]):
        data = read_dataset(table, inputs, targets, encoding)
        warn_of_guesses(data.source, data.guessed)
        check_rows(name, spec, data)
        specs = {target: _tuned(spec, tuning, target) for target in data.targets}
        settings = {"data": data.source, "rows": len(data.inputs), "seed": seed, **hardware}
        surrogate = fit_surrogate(name, data, specs, folds, seed, runner, settings, search)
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
) -> Surrogate:
    """Cross-validate the model of each target, and then fit it to all the rows.

    If `folds` is `None`, no error is measured, so the models must provide their own intervals.
    """
    x, y, tested, errors = data.inputs, data.targets, None, pd.DataFrame(columns=_SCORES)
    if folds is not None:
        fold_of = assign_folds(x, folds, seed)
        if len(x) > _ONE_FOLD_ABOVE:
            fold_of = np.where(fold_of == 0, 0, -1)
        by_name = {(name, target): spec for target, spec in specs.items()}
        found = cross_validate(x, y, by_name, fold_of, runner, search=search, seed=seed)
        if len(found.metrics) < len(specs):
            raise InputError(f"{name} failed on some targets; leave them out of --targets")
        tested, errors = found.predictions, found.metrics[_SCORES]
        settings = settings | {"folds": folds, "tested_rows": int((fold_of >= 0).sum())}
    tasks = [FoldTask(specs[t], x, y[t].to_numpy(), x[:0], seed, search) for t in y]
    models, spreads, chosen = zip(*runner.map(fit_frozen, tasks, "Training"), strict=True)
    encoding, own = Encoding.learn(x), list(spreads)
    for place, target in enumerate(y):
        if own[place] is None and tested is not None:
            rows = tested[tested["target"] == target]
            actual, predicted = (rows[column].to_numpy() for column in ("actual", "predicted"))
            encoded = encoding.encode(x.iloc[rows["row"]])
            own[place] = Spread.learn(models[place], encoded, actual, predicted, seed)
    # Another simulator may give a measure of the same name in other units, such as per cent.
    bounded = [target for target in y if y[target].between(*bounds_of(target)).all()]
    facts: dict[str, Any] = {"chosen": dict(zip(y, chosen, strict=True)), "bounded": bounded}
    facts |= {"simulator": data.simulator, "search": search}
    return Surrogate(
        name,
        [Column.learn(*pair) for pair in x.items()],
        list(y),
        data.fixed,
        data.simulator == "somebus",
        errors,
        settings | facts,
        Learned(encoding, list(models), own),
    )


def fit_frozen(task: FoldTask) -> tuple[frozen.Frozen, Spread | None, dict[str, Any]]:
    """Fit a task's model. Return its savable form, its own spread if any, and its settings."""
    estimator = task.fit()[0]
    params = estimator.get_params()
    chosen = {name: params[name] for name in {**task.spec.space, **task.spec.grid}}
    freeze, freeze_spread = task.spec.freeze, task.spec.freeze_spread
    assert freeze is not None
    return freeze(estimator), freeze_spread(estimator) if freeze_spread else None, chosen


def _tuned(spec: ModelSpec, tuning: Tuning | None, target: str) -> ModelSpec:
    if tuning is None:
        return spec
    if target not in tuning.best:
        raise InputError(f"{target!r} was not tuned, only {', '.join(tuning.best)}")
    return replace(spec.with_settings(**tuning.best[target]), searched=False)
