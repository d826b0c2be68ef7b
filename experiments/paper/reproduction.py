"""The paper's study from end to end: data, cross-validation, curves and report."""

from dataclasses import replace
from typing import Any

import pandas as pd
from sklearn.svm import SVR

from somebus_sim.experiments.evaluation.cross_validation import cross_validate, specs_by_target
from somebus_sim.experiments.paper import published_results
from somebus_sim.experiments.paper.curves import Refits, convergence_curves, size_curve
from somebus_sim.experiments.paper.report import render_study
from somebus_sim.experiments.paper.study import Study
from somebus_sim.experiments.simulators import published_runs
from somebus_sim.experiments.simulators.runs import OPTIONAL_COLUMNS, read_runs
from somebus_sim.models.devices import check_hardware
from somebus_sim.models.registry import PAPER_MODELS, model_spec
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.svr import on_unit_inputs
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.models.tuning.search import check_search
from somebus_sim.names import MEASURES, PAPER_T_OVER_R
from somebus_sim.runs.simulation import Plan
from somebus_sim.runs.sweeps import design_grid, simulate_all
from somebus_sim.support.errors import InputError, check_integer, check_seed, warn
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource, source_name

FILES = ("report.html", "metrics.csv", "predictions.csv", "runs.csv", "run.json")
MIN_DESIGNS = 40
MAX_ROWS = 10_000  # the nested SVR search takes hours beyond this
_NETWORKS = ("mfann", "mfann-sgd")
_SIZE_CURVE_MODELS = ["svr-rbf", "mfann", "svr-linear", "mlr"]


def reproduce(
    data: TableSource | None = None,
    *,
    out: StrPath | None = None,
    search: str = "optuna",
    trials: int | None = None,
    tune_networks: bool = False,
    quick: bool = False,
    full: bool = False,
    encoding: str | None = None,
    seed: int = 0,
    device: str = "cpu",
    dtype: str = "float64",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Study:
    """Repeat the study of Akay, Aci and Abut (2015), which compares models of the SOME-Bus.

    The models are scored by ten-fold cross-validation. See `compare` for the arguments that are not
    listed here.

    Args:
        data: The published runs, or a sweep. By default the paper's 640 designs are simulated.
        out: A folder for the report and its tables. By default nothing is written.
        search: How hyperparameters are chosen: `optuna`, `grid`, `none`, or `published` for the
            paper's settings of the support vector regressions.
        trials: The number of Optuna trials in one search; by default each model's own.
        tune_networks: Also search the neural networks' layers and units.
        quick: Use fewer and shorter simulations, three folds and less training.
        full: Simulate 640 more designs, to extend the learning curve to 1,280 rows.
    """
    search = check_search(search, "published")
    seed = check_seed(seed)
    hardware = check_hardware(device, dtype, is_local=scheduler is None)
    trials = None if trials is None else check_integer("trials", trials, 1, 100_000)
    if trials is not None and search != "optuna":
        raise InputError(f"--trials is the budget of --search optuna, not of {search}")
    if tune_networks and search in ("published", "none"):
        raise InputError("--tune-networks needs --search optuna or grid")
    if quick and full:
        raise InputError("choose --quick or --full, not both")
    if trials is None and quick and search == "optuna":
        trials = 4
    settings = {
        "data": None if data is None else source_name(data),
        "search": search,
        "trials": trials,
        "tune_networks": tune_networks,
        "quick": quick,
        "full": full,
        "folds": 3 if quick else 10,
        "seed": seed,
        **hardware,
    }
    with Runner(workers, progress, scheduler).resumable(out, FILES, [data]) as runner:
        runs = _simulate(quick, seed, runner) if data is None else _read(data, encoding, full)
        more_runs = None
        if full and data is None:
            between = [round(level - 0.05, 2) for level in PAPER_T_OVER_R]
            more_runs = simulate_all(design_grid(t_over_r=between), Plan(seed=seed), runner)
        study = _learn(runs, more_runs, settings, runner)
        if out is not None:
            _write(study, out)
    return study


def write_report(study: Study, out: StrPath) -> None:
    """Write a study's `report.html`, its tables and `run.json` into the folder `out`."""
    with claim(out, FILES):
        _write(study, out)


def _write(study: Study, out: StrPath) -> None:
    tables = study.metrics, study.predictions, study.runs
    write_folder(out, FILES, render_study(study), *tables, provenance("reproduce", study.settings))


def _simulate(quick: bool, seed: int, runner: Runner) -> pd.DataFrame:
    if not quick:
        return simulate_all(design_grid(), Plan(seed=seed), runner)
    designs = design_grid(threads=(4, 8), t_over_r=PAPER_T_OVER_R[1::2])
    return simulate_all(designs, Plan(cycles=30_000, replications=2, seed=seed), runner)


def _read(data: TableSource, encoding: str | None, full: bool) -> pd.DataFrame:
    runs = read_runs(data, encoding=encoding)
    designs = len(runs.drop_duplicates(_inputs(runs)))
    if designs < MIN_DESIGNS or len(runs) > MAX_ROWS:
        raise InputError(
            f"the study needs at least {MIN_DESIGNS} different designs and at most {MAX_ROWS:,} "
            f"rows, but the data has {designs:,} designs in {len(runs):,} rows"
        )
    if full:
        warn("--full adds no simulated runs to --data: the data-size curve ends at its last row")
    return runs


def _inputs(runs: pd.DataFrame) -> list[str]:
    varied = [name for name in OPTIONAL_COLUMNS if name in runs and runs[name].nunique() > 1]
    return [*published_runs.INPUTS, *varied]


def _models(settings: dict[str, Any]) -> dict[str, ModelSpec | dict[str, ModelSpec]]:
    models: dict[str, ModelSpec | dict[str, ModelSpec]] = {}
    for name in PAPER_MODELS:
        spec = model_spec(name).on(settings["device"], settings["dtype"])
        if name in _NETWORKS and settings["quick"]:
            spec = spec.with_settings(max_epochs=100)
        if settings["tune_networks"]:
            spec = replace(spec, searched=True)
        published = name in published_results.SETTINGS and settings["search"] == "published"
        models[name] = published_specs(name) if published else spec
    return models


def published_specs(model: str) -> dict[str, ModelSpec]:
    """Return an SVR for each measure, with the paper's settings and an unscaled target."""
    kernel = model.removeprefix("svr-")
    return {
        measure: ModelSpec(on_unit_inputs(SVR(kernel=kernel, **settings)))
        for measure, settings in published_results.SETTINGS[model].to_dict("index").items()
    }


def _learn(
    runs: pd.DataFrame, more_runs: pd.DataFrame | None, settings: dict[str, Any], runner: Runner
) -> Study:
    models, inputs, seed = _models(settings), _inputs(runs), settings["seed"]
    published = settings["search"] == "published"
    # The published settings assume that pattern and mode are numbers, as they are in the paper.
    table = published_runs.coded(runs) if published else runs
    if published and more_runs is not None:
        more_runs = published_runs.coded(more_runs)
    specs = specs_by_target(models, MEASURES)
    fold_of = assign_folds(table[inputs], settings["folds"], seed)
    search, trials = "none" if published else settings["search"], settings["trials"]
    comparison = cross_validate(
        table[inputs], table, specs, fold_of, runner, search=search, trials=trials, seed=seed
    )
    refits = Refits(comparison, table[inputs], table, specs, seed)
    sizes = [round(len(runs) * share) for share in (0.25, 0.5, 1)]
    sizes += [] if more_runs is None else [len(runs) + len(more_runs)]
    return Study(
        **vars(comparison),
        runs=runs,
        convergence=convergence_curves(refits, runner),
        sizes=size_curve(refits, _SIZE_CURVE_MODELS, "network_latency", sizes, more_runs, runner),
        settings=settings,
    )
