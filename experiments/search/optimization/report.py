"""The report of a search."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from somebus_sim.experiments.search.history.history import History
from somebus_sim.experiments.search.history.results import OWN_COLUMNS
from somebus_sim.experiments.search.problem import Problem
from somebus_sim.experiments.surrogates.model import Surrogate
from somebus_sim.support.errors import counted, name_list
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.cells import cell_text
from somebus_sim.support.reports.figures import BLUE, RED
from somebus_sim.support.reports.page import Page
from somebus_sim.support.tables.table import UNIT_SUFFIX

_MAX_ROWS = 50  # of a table
_MAX_RESULTS_DRAWN = 6  # in a search without objectives
_WIDE_RATIO = 20  # values that span more than this are drawn on a logarithmic scale
_GREY = "#999"


def search_page(
    history: History, best: pd.DataFrame, model: Surrogate | None, settings: dict[str, Any]
) -> Page:
    """Return a page with the best designs, the front, the progress and the failures."""
    problem = history.problem()
    runs = history.table()
    runs.index += 1  # each run's place in the order, counting the given ones
    succeeded = runs[runs["status"] == "ok"]
    failed = runs[runs["status"] != "ok"]
    best_as_typed = history.as_written(best)

    page = Page("A search of the design space", settings)
    counts = f"Of {counted(len(runs), 'run')}, {len(failed):,} failed."
    page.summarize(
        question="Which design is best?",
        finding=f"{counts} {_finding(best_as_typed, problem)}",
        caveat="A design that was not run may be better.",
        trust="The designs were run.",
    )
    page.figure(
        _progress(succeeded, problem),
        "Each run in turn, and the best so far. Hollow points break a constraint.",
    )
    if len(best):
        if len(problem.objectives) > 1:
            page.heading("The Pareto front")
            caption = "No run beats a red one in every objective."
            page.figure(_front(succeeded, best, problem), caption)
        else:
            page.heading("The best designs")
        source = "the model's means of the noisy runs" if problem.is_noisy else "as measured"
        page.table(best_as_typed.head(_MAX_ROWS), f"The results are {source}.")
    if len(failed):
        page.heading("Failed runs")
        causes = failed.groupby("failure")["run"].agg(Runs="size", First="min")
        commonest = causes.nlargest(_MAX_ROWS, "Runs").reset_index(names="Cause")
        page.table(commonest, "Their output is in the folder runs.")
    if model is not None:
        page.heading("The model")
        caption = (
            "Errors on held-out runs. A search gathers its runs near the best designs, so the "
            "model may be worse elsewhere."
        )
        page.table(model.errors, caption)
    return page


def _finding(best: pd.DataFrame, problem: Problem) -> str:
    if not problem.objectives:
        return "They were chosen to make the model accurate everywhere."
    if best.empty:
        return "None met the constraints."
    if len(problem.objectives) > 1:
        return f"The Pareto front has {counted(len(best), 'design')}."
    parts = []
    for name in name_list([*problem.space.names, *problem.labels, *problem.results]):
        unit = best.iloc[0].get(name + UNIT_SUFFIX, "")
        parts.append(f"{name} {cell_text(best[name].iloc[0])} {unit}".strip())
    return f"The best design has {', '.join(parts)}."


def _progress(runs: pd.DataFrame, problem: Problem) -> figures.Chart:
    """Draw each objective, or else each result, against the order of the runs."""
    if problem.objectives:
        curves = problem.objective_values(runs)
    else:
        results = runs.drop(columns=[*OWN_COLUMNS, *problem.space.names])
        curves = results.select_dtypes("number").iloc[:, :_MAX_RESULTS_DRAWN]
    figure, axes = figures.panels(list(curves.columns) or ["No result"])
    is_feasible = problem.are_feasible(runs)
    for panel, name in zip(axes, curves.columns, strict=False):
        _draw_runs(panel, curves[name], is_feasible)
    for panel, (quantity, sign) in zip(axes, problem.objectives, strict=False):
        costs = np.where(is_feasible, sign * curves[quantity.label], np.nan)
        panel.step(runs.index, sign * np.fmin.accumulate(costs), where="post", color=RED)
    return figure


def _draw_runs(panel: Axes, values: pd.Series, is_feasible: np.ndarray) -> None:
    fills = np.where(is_feasible, BLUE, "none")
    panel.scatter(values.index, values, 18, fills, edgecolors=BLUE)
    is_wide = values.min() > 0 and values.max() > _WIDE_RATIO * values.min()
    panel.set(xlabel="Run", yscale="log" if is_wide else "linear")


def _front(runs: pd.DataFrame, best: pd.DataFrame, problem: Problem) -> figures.Chart:
    """Draw each pair of objectives against each other."""
    pairs = list(itertools.combinations(problem.labels, 2))
    figure, axes = figures.panels([""] * len(pairs))
    for panel, (x, y) in zip(axes, pairs, strict=True):
        for rows, colour in ((runs, _GREY), (best, RED)):
            values = problem.objective_values(rows)
            panel.scatter(values[x], values[y], 20, colour)
        panel.set(xlabel=x, ylabel=y)
    return figure
