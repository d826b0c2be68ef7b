"""Compare models on any table."""

from collections.abc import Mapping
from dataclasses import replace

from somebus_sim.experiments.evaluation.cross_validation import (
    Comparison,
    Models,
    Specs,
    cross_validate,
    specs_by_target,
)
from somebus_sim.experiments.evaluation.scales import prepare_model
from somebus_sim.experiments.surrogates.comparison_report import FILES, write_comparison
from somebus_sim.experiments.surrogates.data.dataset import Dataset, Names, read_dataset
from somebus_sim.experiments.surrogates.prior_arguments import (
    ColumnMapping,
    PriorSource,
    estimate_columns,
    prior_files,
)
from somebus_sim.experiments.surrogates.priors import ask_prior
from somebus_sim.models.hardware import check_hardware
from somebus_sim.models.registry import MODELS, PAPER_MODELS, model_spec
from somebus_sim.models.spec import ModelSpec, error_for
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.models.tuning.search import check_search
from somebus_sim.support.errors import (
    InputError,
    check_integer,
    check_seed,
    name_list,
    recording_warnings,
    warn,
)
from somebus_sim.support.outputs import StrPath
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource

_MOST_PREDICTIONS = 30_000_000  # all are held in memory


@recording_warnings()
def compare(
    table: TableSource,
    *,
    inputs: Names = None,
    targets: Names = None,
    models: Models | None = None,
    failed: str | None = None,
    error: str | None = None,
    prior: PriorSource = None,
    mapping: ColumnMapping = None,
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
    """Compare models on a table by nested cross-validation.

    Each model is fitted to each target separately. Scaling and hyperparameter searches see only the
    training rows of a fold.

    Args:
        table: A table file or a data frame.
        inputs: The columns to predict from. By default they are a sweep's design columns, or in any
            other table all the columns that are not targets.
        targets: The columns to predict; by default the SOME-Bus measures that the table has.
        models: Model names, scikit-learn estimators or `ModelSpec`s, in a list or in a dict by
            label. By default they are `auto` and the paper's five models.
        failed: Which runs failed: `missing`, for an empty, NaN or infinite target, or a condition
            such as `status!=ok`. The targets are learned from the other runs.
        error: Which error matters: `relative` or `absolute`. By default it is relative for a target
            that is always positive. A model other than `auto` is fitted to the target's logarithm
            only if `relative` is given.
        prior: A cheap estimate of the targets, of which the models then learn the correction: a
            column or a formula, a dict of those by target, a `Surrogate` or its file, a function
            of a design, `theory` or `simulator`. A sweep of our simulator gets `theory`, unless
            this is `none`.
        mapping: For the prior's inputs, the table's column, a formula or a value, as in
            `{"nodes": "side^2", "hop_delay": 4}`. For its results, the target. Those that have
            the same name need no entry.
        out: A folder for the report. If the run is interrupted, the same call resumes it.
        search: How hyperparameters are chosen, on five inner folds: `optuna`, `grid` or `none`.
        trials: The number of Optuna trials in one search; by default each model's own.
        tune_networks: Also search the hyperparameters of the neural networks.
        folds: The number of folds. Rows with the same inputs share a fold.
        encoding: The file's text encoding; by default UTF-8.
        seed: The random seed.
        device: Where the neural networks run: `cpu`, `cuda`, `cuda:1` or `mps`.
        dtype: Their floating-point type: `float64` or `float32`.
        workers: The number of local processes; by default one for each core.
        scheduler: The address of a Dask scheduler, whose workers are then used instead.
        progress: A callback that receives a stage's name, the tasks done and the total tasks.
    """
    search = check_search(search)
    seed = check_seed(seed)
    trials = None if trials is None else check_integer("trials", trials, 1, 100_000)
    folds = check_integer("folds", folds, 2, 1000)
    hardware = check_hardware(device, dtype, is_local=scheduler is None)
    files_read = [table, *prior_files(prior)]
    with Runner(workers, progress, scheduler).resumable(out, FILES, files_read) as runner:
        data = read_dataset(table, inputs, targets, encoding, failed, estimate_columns(prior))
        models = _default_models(data) if models is None else models
        specs = _checked_specs(models, data, tune_networks, hardware)
        fold_of = assign_folds(data.inputs, folds, seed)
        x = data.inputs
        y = data.targets
        scales = {}
        for (name, target), spec in specs.items():
            specs[name, target], scales[name, target] = prepare_model(
                spec, error, y[target].to_numpy(), target, _is_named(models, name)
            )
        asked = ask_prior(prior, mapping, data, seed, runner)
        comparison = cross_validate(
            x,
            y,
            specs,
            fold_of,
            runner,
            search=search,
            trials=trials,
            seed=seed,
            scales=scales,
            estimates=asked.succeeded if asked else None,
        )
        # Failed runs were left out, so the rows get their positions in the table again.
        comparison.predictions["row"] = data.rows[comparison.predictions["row"]]
        if out is not None:
            settings = {
                **data.describe(),
                "models": name_list(name for name, _ in specs),
                "search": search,
                "trials": trials,
                "tune_networks": tune_networks,
                "failed": failed,
                "error": {target: error_for(error, y[target].to_numpy()) for target in y},
                "folds": folds,
                "seed": seed,
                **hardware,
            }
            if asked:
                settings["prior"] = asked.prior.source.description
            write_comparison(comparison, data, settings, out)
    return comparison


def _is_named(models: Models, label: str) -> bool:
    """Say whether the model with this label was given by its name, rather than as an object."""
    if isinstance(models, Mapping):
        return isinstance(models[label], str)
    return label in MODELS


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
            "name fewer `models=` or `targets=`"
        )
    return specs


def check_rows(name: str, spec: ModelSpec, data: Dataset) -> None:
    """Raise `InputError` if the table has more rows than the model can take."""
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
