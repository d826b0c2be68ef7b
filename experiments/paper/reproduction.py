"""The paper's study from end to end: data, cross-validation, curves and report."""

from dataclasses import replace
from typing import Any

import pandas as pd
from sklearn.svm import SVR

from somebus_sim.experiments.evaluation.cross_validation import cross_validate, specs_by_target
from somebus_sim.experiments.paper import published_results
from somebus_sim.experiments.paper.curves import Refits, convergence_curves, learning_curves
from somebus_sim.experiments.paper.report import render_study
from somebus_sim.experiments.paper.study import Study
from somebus_sim.experiments.simulators import published_runs
from somebus_sim.experiments.simulators.runs import OPTIONAL_COLUMNS, read_runs
from somebus_sim.models.classical.regressions import on_unit_inputs
from somebus_sim.models.hardware import check_hardware
from somebus_sim.models.registry import PAPER_MODELS, model_spec
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.models.tuning.search import check_search
from somebus_sim.names import MEASURES, PAPER_T_OVER_R
from somebus_sim.runs.simulation import Plan
from somebus_sim.runs.sweeps import design_grid, simulate_all
from somebus_sim.support.errors import (
    InputError,
    check_integer,
    check_seed,
    recording_warnings,
    warn,
    warnings_of_run,
)
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource, source_name

FILES = ("report.html", "metrics.csv", "predictions.csv", "runs.csv", "run.json")
MIN_DESIGNS = 40  # with fewer, the learning curve's smallest size would leave too little to fit
MAX_ROWS = 10_000  # the nested SVR search takes hours beyond this

_FOLDS = 10  # as in the paper
# Half as many as in a sweep. The runs' noise is still under half of the best model's error.
_REPLICATIONS = 4
_NETWORKS = ("mfann", "mfann-sgd")

# The learning curve is the paper's Figure 17. Its sizes are fractions of the data.
_LEARNING_CURVE_MODELS = ["svr-rbf", "mfann", "svr-linear", "mlr"]
_LEARNING_CURVE_TARGET = "network_latency"
_LEARNING_CURVE_FRACTIONS = (0.25, 0.5, 1)
# The designs that a full study adds lie halfway between the paper's levels of T/R.
_EXTRA_T_OVER_R = [round(level - 0.05, 2) for level in PAPER_T_OVER_R]

# A quick study simulates a quarter of the designs, briefly, and trains less.
_QUICK_THREADS = (4, 8)
_QUICK_T_OVER_R = PAPER_T_OVER_R[1::2]
_QUICK_CYCLES = 30_000
_QUICK_REPLICATIONS = 2
_QUICK_FOLDS = 3
_QUICK_TRIALS = 4
_QUICK_EPOCHS = 100


@recording_warnings()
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
    if trials is not None:
        trials = check_integer("trials", trials, 1, 100_000)
        if search != "optuna":
            raise InputError(f'`trials=` is the budget of `search="optuna"`, not of {search}')
    elif quick and search == "optuna":
        trials = _QUICK_TRIALS
    if tune_networks and search in ("published", "none"):
        raise InputError('`tune_networks=True` needs `search="optuna"` or `search="grid"`')
    if quick and full:
        raise InputError("choose `quick=True` or `full=True`, not both")

    settings = {
        "data": None if data is None else source_name(data),
        "search": search,
        "trials": trials,
        "tune_networks": tune_networks,
        "quick": quick,
        "full": full,
        "folds": _QUICK_FOLDS if quick else _FOLDS,
        "seed": seed,
        **hardware,
    }
    with Runner(workers, progress, scheduler).resumable(out, FILES, [data]) as runner:
        if data is None:
            _warm_up(runner)
            runs = _simulate_runs(quick, seed, runner)
        else:
            runs = _read_checked_runs(data, encoding)

        more_runs = None
        if full and data is None:
            more_designs = design_grid(t_over_r=_EXTRA_T_OVER_R)
            more_runs = simulate_all(more_designs, _full_plan(seed), runner)
        elif full:
            warn(
                "`full=True` adds no simulated runs to `data=`: the learning curve ends at its "
                "last row"
            )

        study = _run_study(runs, more_runs, settings, runner)
        if out is not None:
            _write(study, out)
    return study


@recording_warnings()
def write_report(study: Study, out: StrPath) -> None:
    """Write a study's `report.html`, its tables and `run.json` into the folder `out`."""
    with claim(out, FILES):
        _write(study, out)


def published_specs(model: str) -> dict[str, ModelSpec]:
    """Return an SVR for each measure, with the paper's settings and an unscaled target."""
    kernel = model.removeprefix("svr-")
    specs = {}
    for measure, settings in published_results.SETTINGS[model].to_dict("index").items():
        svr = SVR(kernel=kernel, **settings)
        specs[measure] = ModelSpec(on_unit_inputs(svr))
    return specs


def _write(study: Study, out: StrPath) -> None:
    page = render_study(study)
    record = provenance("reproduce", study.settings)
    write_folder(out, FILES, page, study.metrics, study.predictions, study.runs, record)


def _warm_up(runner: Runner) -> None:
    """Let one worker compile the simulator, while the other processes import torch.

    Otherwise every worker would compile it, and later all would wait for that import. A failure is
    ignored, since the real work will meet it again.
    """
    tasks = [_compile_simulator, _import_networks]
    with runner.pool(len(tasks)) as pool:
        for task in tasks:
            pool.submit(task.__name__, task)
        _import_networks()
        for _ in tasks:
            pool.take()


def _compile_simulator() -> None:
    Plan(replications=1).run(design_grid()[0])


def _import_networks() -> None:
    model_spec(_NETWORKS[0])


def _simulate_runs(quick: bool, seed: int, runner: Runner) -> pd.DataFrame:
    if quick:
        designs = design_grid(threads=_QUICK_THREADS, t_over_r=_QUICK_T_OVER_R)
        plan = Plan(cycles=_QUICK_CYCLES, replications=_QUICK_REPLICATIONS, seed=seed)
    else:
        designs = design_grid()
        plan = _full_plan(seed)
    return simulate_all(designs, plan, runner)


def _full_plan(seed: int) -> Plan:
    return Plan(replications=_REPLICATIONS, seed=seed)


def _read_checked_runs(data: TableSource, encoding: str | None) -> pd.DataFrame:
    runs = read_runs(data, encoding=encoding)
    design_count = len(runs.drop_duplicates(_input_names(runs)))
    if design_count < MIN_DESIGNS or len(runs) > MAX_ROWS:
        raise InputError(
            f"the study needs at least {MIN_DESIGNS} different designs and at most {MAX_ROWS:,} "
            f"rows, but the data has {design_count:,} designs in {len(runs):,} rows"
        )
    return runs


def _input_names(runs: pd.DataFrame) -> list[str]:
    """Return the paper's five inputs, and any other design columns that vary in these runs."""
    varied = [name for name in OPTIONAL_COLUMNS if name in runs and runs[name].nunique() > 1]
    return [*published_runs.INPUTS, *varied]


def _model(name: str, settings: dict[str, Any]) -> ModelSpec | dict[str, ModelSpec]:
    """Return one of the paper's models as the study's settings ask, or one for each measure."""
    if settings["search"] == "published" and name in published_results.SETTINGS:
        return published_specs(name)
    spec = model_spec(name).on(settings["device"], settings["dtype"])
    if settings["quick"] and name in _NETWORKS:
        spec = spec.with_settings(max_epochs=_QUICK_EPOCHS)
    if settings["tune_networks"]:
        spec = replace(spec, searched=True)
    return spec


def _run_study(
    runs: pd.DataFrame, more_runs: pd.DataFrame | None, settings: dict[str, Any], runner: Runner
) -> Study:
    """Cross-validate the models on the runs, and work out their curves."""
    table = runs
    search = settings["search"]
    if search == "published":
        # The published settings assume that pattern and mode are numbers, as they are in the paper.
        search = "none"
        table = published_runs.coded(runs)
        if more_runs is not None:
            more_runs = published_runs.coded(more_runs)

    seed = settings["seed"]
    inputs = table[_input_names(runs)]
    models = {name: _model(name, settings) for name in PAPER_MODELS}
    specs = specs_by_target(models, MEASURES)
    fold_of = assign_folds(inputs, settings["folds"], seed)
    comparison = cross_validate(
        inputs, table, specs, fold_of, runner, search=search, trials=settings["trials"], seed=seed
    )

    refits = Refits(comparison, inputs, table, specs, seed)
    convergence = convergence_curves(refits, runner)
    sizes = [round(len(runs) * fraction) for fraction in _LEARNING_CURVE_FRACTIONS]
    if more_runs is not None:
        sizes.append(len(runs) + len(more_runs))
    errors_by_size = learning_curves(
        refits, _LEARNING_CURVE_MODELS, _LEARNING_CURVE_TARGET, sizes, more_runs, runner
    )
    return Study(
        predictions=comparison.predictions,
        metrics=comparison.metrics,
        fits=comparison.fits,
        runs=runs,
        convergence=convergence,
        sizes=errors_by_size,
        settings=settings,
        warnings=warnings_of_run(),
    )
