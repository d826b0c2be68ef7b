"""Show held-out scores and predictions in a notebook."""

import pandas as pd

from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

_TARGETS_DRAWN = 9
_SCORES = ["model", "target", "mape", "rmse", "r", "coverage"]


def add_scores(page: Page, metrics: pd.DataFrame, predictions: pd.DataFrame | None) -> None:
    """Add a table of scores and, given the predictions, a plot of each target's best model."""
    page.summarize(
        question="How well are the targets predicted?",
        finding="The errors are in the table below.",
        caveat="Designs outside the table are not tested.",
        trust="The errors are on held-out rows.",
    )
    scores = metrics.filter(_SCORES).dropna(axis=1, how="all")
    page.table(scores, "Scores on held-out rows. mape is the mean relative error, in percent.")
    if predictions is None or predictions.empty:
        return
    by_title = {}
    for target in predictions["target"].unique()[:_TARGETS_DRAWN]:
        rows = predictions[predictions["target"] == target]
        squares = (rows["predicted"] - rows["actual"]) ** 2
        best = squares.groupby(rows["model"]).mean().idxmin()
        by_title[f"{target}: {best}"] = rows[rows["model"] == best]
    caption = "Held-out predictions of the model with the least RMSE. A perfect one is on the line."
    page.figure(figures.actual_against_predicted(by_title, figures.BLUE), caption)
