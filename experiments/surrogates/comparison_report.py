"""The files that `compare` writes."""

from typing import Any

import pandas as pd

from somebus_sim.experiments.evaluation.cross_validation import Comparison
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.cells import cell_text
from somebus_sim.support.reports.page import Page

FILES = ("report.html", "metrics.csv", "predictions.csv", "run.json")
_TARGETS_DRAWN = 30
_TARGETS_NAMED = 5  # in the opening sentence
_SCORES = {
    "mape": "Relative error %",
    "rmse": "RMSE",
    "mae": "MAE",
    "r": "R",
    "rae": "RAE %",
    "rrse": "RRSE %",
}


def write_comparison(comparison: Comparison, settings: dict[str, Any], out: StrPath) -> None:
    """Write the report, its two tables and `run.json` into the folder `out`."""
    page = _page(comparison, settings)
    record = provenance("compare", settings)
    write_folder(out, FILES, page, comparison.metrics, comparison.predictions, record)


def _page(comparison: Comparison, settings: dict[str, Any]) -> str:
    page = Page(f"Models of {settings['data']}", settings)
    metrics = comparison.metrics.copy()
    metrics["is_relative"] = metrics["target"].map(settings["error"]) == "relative"
    metrics["error"] = metrics["mape"].where(metrics["is_relative"], metrics["rmse"])
    best_rows = metrics.groupby("target", sort=False)["error"].idxmin()
    best = metrics.loc[best_rows].set_index("target")
    _add_finding(page, best, comparison.predictions)

    page.heading("Result")
    rows = comparison.predictions["row"].nunique()
    page.paragraph(
        f"The {rows:,} rows were dealt into {settings['folds']} folds, and repeated designs share "
        f"a fold. The inputs are {', '.join(settings['inputs'])}."
    )
    rmse = metrics.pivot_table("rmse", "target", "model", sort=False).assign(Best=best["model"])
    page.table(rmse.reset_index(names="Target"), "Root mean squared error (RMSE) on held-out rows.")

    page.heading("Errors")
    for target, scores in metrics.groupby("target", sort=False):
        table = scores[["model", *_SCORES]].rename(columns={"model": "Model", **_SCORES})
        table["Inside the 90% interval, %"] = 100 * scores["coverage"]
        page.table(table, f"{target}.", best=[scores["error"].argmin()])

    page.heading("Training times")
    by_model = comparison.fits.groupby("model", sort=False)
    seconds = by_model[["search_seconds", "fit_seconds"]].median().round(3)
    seconds.columns = ["Search", "Final fit"]
    caption = "Median seconds on one core, for a target and fold."
    page.table(seconds.reset_index(names="Model"), caption)
    return page.render()


def _add_finding(page: Page, best: pd.DataFrame, predictions: pd.DataFrame) -> None:
    """Open the page with the best model of each target, and its held-out predictions."""
    leaders = []
    for target, scores in best.head(_TARGETS_NAMED).iterrows():
        errors = f"RMSE {cell_text(scores['rmse'])}"
        if scores["is_relative"]:
            errors = f"{cell_text(scores['mape'])}% off on average, {errors}"
        leaders.append(f"{scores['model']} for {target} ({errors})")
    groups = predictions.groupby(["target", "model"])
    by_title = {
        f"{target}: {model}": groups.get_group((target, model))
        for target, model in best["model"].head(_TARGETS_DRAWN).items()
    }
    page.summarize(
        question="Which model predicts this table best?",
        finding=f"On rows that it had not seen, the most accurate model was {'; '.join(leaders)}.",
        caveat="Designs outside the table are not tested.",
        trust="The errors are on held-out rows.",
    )
    page.figure(
        figures.actual_against_predicted(by_title, figures.BLUE),
        "Each target's best model, on held-out rows. A perfect prediction lies on the line.",
    )
