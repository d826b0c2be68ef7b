"""Compare models on any table."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from somebus_sim.experiments.evaluation.cross_validation import (
    SEARCHES,
    Comparison,
    Models,
    cross_validate,
    specs_by_target,
)
from somebus_sim.experiments.surrogates.dataset import Dataset, Names, read_dataset
from somebus_sim.models.devices import check_hardware
from somebus_sim.models.registry import PAPER_MODELS, model_spec
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.support.errors import InputError, check_choice, check_integer, check_seed, warn
from somebus_sim.support.outputs import StrPath, csv_text, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource

FILES = ("report.html", "metrics.csv", "predictions.csv", "run.json")
_MOST_PREDICTIONS = 30_000_000
_TARGETS_DRAWN = 30
_SCORES = {
    "model": "Model",
    "rmse": "RMSE",
    "mae": "MAE",
    "r": "R",
    "rae": "RAE %",
    "rrse": "RRSE %",
}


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
    search, seed = check_choice("search", search, SEARCHES), check_seed(seed)
    trials = None if trials is None else check_integer("trials", trials, 1, 100_000)
    folds, hardware = (
        check_integer("folds", folds, 2, 1000),
        check_hardware(device, dtype, is_local=scheduler is None),
    )
    with Runner(workers, progress, scheduler).resumable(out, FILES, [table]) as runner:
        data = read_dataset(table, inputs, targets, encoding)
        specs = specs_by_target(
            _default_models(data) if models is None else models, [*data.targets]
        )
        for (name, target), spec in specs.items():
            check_rows(name, spec, data)
            searched = spec.searched or (tune_networks and name != "auto")
            specs[name, target] = replace(spec.on(**hardware), searched=searched)
        if len(specs) * len(data.inputs) > _MOST_PREDICTIONS:
            raise InputError(
                f"models times targets times rows may be at most {_MOST_PREDICTIONS:,}; "
                "name fewer --models or --targets"
            )
        fold_of = assign_folds(data.inputs, folds, seed)
        found = cross_validate(
            data.inputs,
            data.targets,
            specs,
            fold_of,
            runner,
            search=search,
            trials=trials,
            seed=seed,
        )
        if out is not None:
            settings = data.describe() | {"models": [*dict.fromkeys(name for name, _ in specs)]}
            settings |= {"search": search, "trials": trials, "tune_networks": tune_networks}
            settings |= {"folds": folds, "seed": seed, **hardware}
            tables = map(csv_text, (found.metrics, found.predictions))
            page = _page(found, data, settings)
            write_folder(Path(out), FILES, (page, *tables, provenance("compare", settings)))
    return found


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


def _page(found: Comparison, data: Dataset, settings: dict[str, Any]) -> str:
    page, metrics = Page(f"Models of {data.source}", settings), found.metrics
    best = metrics.sort_values("rmse", kind="stable").groupby("target")["model"].first()
    page.heading("Result")
    page.paragraph(
        f"{len(data.inputs):,} rows in {settings['folds']} folds; repeated designs share a fold. "
        f"The inputs are {', '.join(data.inputs)}."
    )
    rmse = metrics.pivot_table("rmse", "target", "model", sort=False)
    page.table(rmse.assign(Best=best).reset_index(names="Target"), "RMSE on held-out rows.")
    page.heading("Errors")
    for target, rows in metrics.groupby("target", sort=False):
        table = rows[list(_SCORES)].rename(columns=_SCORES)
        table["Inside the 90% interval, %"] = 100 * rows["coverage"]
        page.table(table, f"{target}.", [list(rows["model"]).index(best[target])])
    page.heading("Actual against predicted")
    winners = found.predictions[found.predictions["model"] == found.predictions["target"].map(best)]
    by_title = {
        f"{name}: {best[name]}": rows for name, rows in winners.groupby("target", sort=False)
    }
    page.figure(
        figures.actual_against_predicted(dict([*by_title.items()][:_TARGETS_DRAWN]), figures.BLUE),
        "Each target's best model, on held-out rows.",
    )
    page.heading("Training times")
    seconds = found.fits.groupby("model", sort=False)[["search_seconds", "fit_seconds"]].median()
    page.table(
        seconds.round(3).set_axis(["Search", "Final fit"], axis=1).reset_index(names="Model"),
        "Median seconds on one core, for a target and fold.",
    )
    return page.render()
