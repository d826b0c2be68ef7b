"""Compare models on any table."""

from dataclasses import replace

from somebus_sim.experiments.evaluation.cross_validation import (
    Comparison,
    Models,
    Specs,
    cross_validate,
    specs_by_target,
)
from somebus_sim.experiments.surrogates.comparison_report import FILES, write_comparison
from somebus_sim.experiments.surrogates.dataset import Dataset, Names, read_dataset
from somebus_sim.models.devices import check_hardware
from somebus_sim.models.registry import PAPER_MODELS, model_spec
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.models.tuning.search import check_search
from somebus_sim.support.errors import InputError, check_integer, check_seed, warn
from somebus_sim.support.outputs import StrPath
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource

_MOST_PREDICTIONS = 30_000_000


def compare(
    table: TableSource,
    *,
    inputs: Names = None,
    targets: Names = None,
    models: Models | None = None,
    out: StrPath | None = None,
    search: str = "optuna",
    trials: int | None = None,
    tune_networks: bool = False,
    folds: int = 10,
    encoding: str | None = None,
    seed: int = 0,
    device: str = "cpu",
    dtype: str = "float64",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Cross-validate each model on each target, with every choice made inside the training fold.

    Args:
        inputs: By default a sweep's design columns, or else all that are not targets.
        targets: By default the SOME-Bus measures that the table has.
        models: Names, scikit-learn estimators or `ModelSpec`s, listed or by label. By default
            `auto` and the paper's five.
        out: A folder for the report. The same call then resumes a run that was cut short.
        search: `optuna`, `grid` or `none`, with five inner folds.
        trials: Optuna's budget for one search; by default the model's own.
        tune_networks: Search the networks too.
        device, dtype: Where the networks run, and in which numbers.
        workers, scheduler: The local processes, or the address of a Dask scheduler.
    """
    search, seed = check_search(search), check_seed(seed)
    trials = None if trials is None else check_integer("trials", trials, 1, 100_000)
    folds = check_integer("folds", folds, 2, 1000)
    hardware = check_hardware(device, dtype, is_local=scheduler is None)
    with Runner(workers, progress, scheduler).resumable(out, FILES, [table]) as runner:
        data = read_dataset(table, inputs, targets, encoding)
        models = _default_models(data) if models is None else models
        specs = _checked_specs(models, data, tune_networks, hardware)
        fold_of = assign_folds(data.inputs, folds, seed)
        x, y = data.inputs, data.targets
        found = cross_validate(
            x, y, specs, fold_of, runner, search=search, trials=trials, seed=seed
        )
        if out is not None:
            settings = data.describe() | {"models": [*dict.fromkeys(name for name, _ in specs)]}
            settings |= {"search": search, "trials": trials, "tune_networks": tune_networks}
            write_comparison(found, settings | {"folds": folds, "seed": seed, **hardware}, out)
    return found


def _checked_specs(
    models: Models, data: Dataset, tune_networks: bool, hardware: dict[str, str]
) -> Specs:
    specs = specs_by_target(models, [*data.targets])
    for (name, target), spec in specs.items():
        check_rows(name, spec, data)
        searched = spec.searched or (tune_networks and name != "auto")
        specs[name, target] = replace(spec.on(**hardware), searched=searched)
    if len(specs) * len(data.inputs) > _MOST_PREDICTIONS:
        raise InputError(
            f"models times targets times rows may be at most {_MOST_PREDICTIONS:,}; "
            "name fewer --models or --targets"
        )
    return specs


def check_rows(name: str, spec: ModelSpec, data: Dataset) -> None:
    if spec.max_rows is not None and len(data.inputs) > spec.max_rows:
        raise InputError(
            f"{name} takes at most {spec.max_rows:,} rows, not {len(data.inputs):,}; use auto or "
            "mfann"
        )


def _default_models(data: Dataset) -> list[str]:
    names = []
    for name in ("auto", *PAPER_MODELS):
        try:
            check_rows(name, model_spec(name), data)
            names.append(name)
        except InputError:
            warn(f"{name} is left out: the table is too large for it")
    return names
