"""The report of a search."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from somebus_sim.experiments.search.history import History
from somebus_sim.experiments.search.results import UNIT_SUFFIX
from somebus_sim.experiments.search.strategy import Strategy
from somebus_sim.experiments.surrogates.model import Surrogate
from somebus_sim.support.errors import counted
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.cells import cell_text
from somebus_sim.support.reports.page import Page

_MOST_SHOWN = 50


def search_page(
    history: History, best: pd.DataFrame, model: Surrogate | None, settings: dict[str, Any]
) -> str:
    """Return a page with the best designs, the front, the progress and the failures."""
    runs = history.table()
    strategy = history.strategy()
    page = Page("A search of the design space", settings)
    is_ok = runs["status"] == "ok"
    shown = history.as_written(best)
    good = runs.set_axis(range(1, len(runs) + 1))[is_ok.to_numpy()]
    caption = "Each run in turn, and the best so far. Hollow points break a constraint."
    page.open_with(_finding(runs, shown, strategy), _progress(good, strategy), caption)
    if len(best):
        page.heading("The Pareto front" if len(strategy.aims) > 1 else "The best designs")
        if len(strategy.aims) > 1:
            page.figure(_front(good, best, strategy), "No run beats a red one in every aim.")
        source = "the model's means of the noisy runs" if strategy.is_noisy else "as measured"
        page.table(shown.head(_MOST_SHOWN), f"The results are {source}.")
    if not is_ok.all():
        page.heading("Failed runs")
        causes = runs[~is_ok].groupby("failure")["run"].agg(Runs="size", First="min")
        page.table(
            causes.nlargest(_MOST_SHOWN, "Runs").reset_index(names="Cause"),
            "Their output is in the folder runs.",
        )
    if model is not None:
        page.heading("The model")
        page.table(
            model.errors,
            (
                "Errors on held-out runs. A search gathers its runs near the best designs, so "
                "the model may be worse elsewhere."
            ),
        )
    return page.render()


def _finding(runs: pd.DataFrame, best: pd.DataFrame, strategy: Strategy) -> str:
    made = f"Of {counted(len(runs), 'run')}, {(runs['status'] != 'ok').sum():,} failed."
    if not strategy.aims:
        return f"{made} They were chosen to make the model accurate everywhere."
    if best.empty:
        return f"{made} None met the constraints."
    if len(strategy.aims) > 1:
        return f"{made} The Pareto front has {counted(len(best), 'design')}."
    names = dict.fromkeys(
        [*strategy.space.names, strategy.aims[0].quantity.label, *strategy.results]
    )
    first = best.iloc[0]
    values = [
        f"{n} {cell_text(best[n][0])} {first.get(n + UNIT_SUFFIX, '')}".strip() for n in names
    ]
    return f"{made} The best design has {', '.join(values)}."


def _progress(good: pd.DataFrame, strategy: Strategy) -> Figure:
    curves = {
        aim.quantity.label: (aim.quantity.values(good.__getitem__), aim.sign)
        for aim in strategy.aims
    }
    if not curves:
        results = good.drop(columns=["run", "run_seconds", *strategy.space.names]).select_dtypes(
            "number"
        )
        curves = {name: (results[name].to_numpy(), 0) for name in results.columns[:6]}
    (figure, axes), meets = (
        figures.panels(list(curves) or ["No result"]),
        strategy.excess(good) == 0,
    )
    for panel, (values, sign) in zip(axes, curves.values(), strict=False):
        panel.scatter(
            good.index, values, 18, np.where(meets, figures.BLUE, "none"), edgecolors=figures.BLUE
        )
        if sign:
            so_far = sign * np.fmin.accumulate(np.where(meets, sign * values, np.nan))
            panel.step(good.index, so_far, where="post", color=figures.RED)
        is_wide = (
            len(values) and np.nanmin(values) > 0 and np.nanmax(values) > 20 * np.nanmin(values)
        )
        panel.set(xlabel="Run", yscale="log" if is_wide else "linear")
    return figure


def _front(good: pd.DataFrame, best: pd.DataFrame, strategy: Strategy) -> Figure:
    pairs = list(itertools.combinations([aim.quantity for aim in strategy.aims], 2))
    figure, axes = figures.panels([""] * len(pairs))
    for panel, (first, second) in zip(axes, pairs, strict=True):
        for rows, colour in ((good, "#999"), (best, figures.RED)):
            panel.scatter(
                first.values(rows.__getitem__), second.values(rows.__getitem__), 20, colour
            )
        panel.set(xlabel=figures.literal(first.label), ylabel=figures.literal(second.label))
    return figure
