"""The files that `compare` writes."""

from typing import Any

from somebus_sim.experiments.evaluation.cross_validation import Comparison
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.cells import cell_text
from somebus_sim.support.reports.page import Page

FILES = ("report.html", "metrics.csv", "predictions.csv", "run.json")
_TARGETS_DRAWN, _TARGETS_NAMED = 30, 5
_SCORES = {
    "mape": "Relative error %",
    "rmse": "RMSE",
    "mae": "MAE",
    "r": "R",
    "rae": "RAE %",
    "rrse": "RRSE %",
}


def write_comparison(found: Comparison, settings: dict[str, Any], out: StrPath) -> None:
    """Write the report, its two tables and `run.json` into the folder `out`."""
    record = provenance("compare", settings)
    write_folder(out, FILES, _page(found, settings), found.metrics, found.predictions, record)


def _page(found: Comparison, settings: dict[str, Any]) -> str:
    page, metrics = Page(f"Models of {settings['data']}", settings), found.metrics
    is_relative = metrics["target"].map(settings["error"]) == "relative"
    metrics = metrics.assign(
        is_relative=is_relative, error=metrics["mape"].where(is_relative, metrics["rmse"])
    )
    best = metrics.loc[metrics.groupby("target", sort=False)["error"].idxmin()].set_index("target")
    tested = found.predictions.groupby(["target", "model"])
    by_title = {
        f"{target}: {model}": tested.get_group((target, model))
        for target, model in best["model"].head(_TARGETS_DRAWN).items()
    }
    leaders = "; ".join(
        f"{row.model} for {row.Index} ("
        + f"{cell_text(row.mape)}% off on average, " * row.is_relative
        + f"RMSE {cell_text(row.rmse)})"
        for row in best.head(_TARGETS_NAMED).itertuples()
    )
    page.open_with(
        f"On rows that it had not seen, the most accurate model was {leaders}.",
        figures.actual_against_predicted(by_title, figures.BLUE),
        "Each target's best model, on held-out rows. A perfect prediction lies on the line.",
    )
    page.heading("Result")
    page.paragraph(
        f"The {found.predictions['row'].nunique():,} rows were dealt into {settings['folds']} "
        f"folds, and repeated designs share a fold. The inputs are {', '.join(settings['inputs'])}."
    )
    rmse = metrics.pivot_table("rmse", "target", "model", sort=False).assign(Best=best["model"])
    page.table(rmse.reset_index(names="Target"), "Root mean squared error (RMSE) on held-out rows.")
    page.heading("Errors")
    for target, rows in metrics.groupby("target", sort=False):
        table = rows[["model", *_SCORES]].rename(columns={"model": "Model", **_SCORES})
        table["Inside the 90% interval, %"] = 100 * rows["coverage"]
        page.table(table, f"{target}.", [rows["error"].argmin()])
    page.heading("Training times")
    seconds = found.fits.groupby("model", sort=False)[["search_seconds", "fit_seconds"]].median()
    page.table(
        seconds.round(3).set_axis(["Search", "Final fit"], axis=1).reset_index(names="Model"),
        "Median seconds on one core, for a target and fold.",
    )
    return page.render()
