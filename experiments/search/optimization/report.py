"""The report of a search."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from somebus_sim.experiments.evaluation import display
from somebus_sim.experiments.search.history.history import History
from somebus_sim.experiments.search.history.results import OWN_COLUMNS
from somebus_sim.experiments.search.problem import MINIMIZE, Problem
from somebus_sim.experiments.search.spaces.dimensions import choices_text
from somebus_sim.experiments.search.spaces.ranges import Ranges
from somebus_sim.experiments.surrogates.model import Surrogate
from somebus_sim.support.errors import counted, name_list
from somebus_sim.support.expressions import Expression
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.cells import brief_text, exact_text
from somebus_sim.support.reports.figures import BLUE, GREY, RED
from somebus_sim.support.reports.page import Page
from somebus_sim.support.text import listed

_MAX_ROWS = 50  # of a table
_MAX_RESULTS_DRAWN = 6  # in a search without objectives
_MAX_INPUTS_NAMED = 12  # in a sentence
_MAX_SPANS_NAMED = 4  # of a front's inputs, in a sentence
_TIGHT_MARGIN = 0.01  # of a constraint's bound
_LATE_SHARE = 0.75  # a search that still improved after this share of its runs may go on improving
_OBJECTIVE_DIGITS = 5  # the best designs tend to agree in the first three
_MARKER_AREA = 18


def search_page(
    history: History, best: pd.DataFrame, model: Surrogate | None, settings: dict[str, Any]
) -> Page:
    """Return a page with the best designs, the front, the progress and the failures."""
    search = _Search(history, best)
    problem = search.problem
    page = Page("A search of the design space", _in_words(settings))
    page.summarize(
        question=search.question(),
        finding=search.finding(model),
        caveat=search.caveat(),
        trust=search.trust(),
    )
    if len(problem.objectives) > 1 and len(best):
        page.figure(search.front(), "The trade-off between the objectives.")
    page.figure(search.progress(), "Each run that succeeded, in the order in which they were made.")

    if len(best):
        page.heading("The Pareto front" if len(problem.objectives) > 1 else "The best designs")
        source = "the model's means of the noisy runs" if problem.is_noisy else "as measured"
        caption = f"The inputs are as they were run, and the results are {source}."
        page.table(search.best_table(), caption, exact=[*problem.space.names, *problem.labels])
    if len(search.failed):
        page.heading("Failed runs")
        causes = search.failed.groupby("failure")["run"].agg(["size", "min"])
        causes.columns = ["Runs", "First run"]
        commonest = causes.nlargest(_MAX_ROWS, "Runs").reset_index(names="Cause")
        page.table(commonest, "Their output is in the folder runs.")
    if model is not None:
        page.heading("The model")
        caption = (
            "Errors of surrogate.model on held-out runs. A search gathers its runs near the best "
            "designs, so the model may be worse elsewhere."
        )
        display.add_errors(page, model.errors, caption)
    return page


def _in_words(settings: dict[str, Any]) -> dict[str, Any]:
    shown = settings | {"ranges": choices_text(settings.get("ranges") or {})}
    shown["constraints"] = shown.pop("where", None)
    return shown


class _Search:
    """The runs of a search, with a method for each sentence and chart of its page."""

    def __init__(self, history: History, best: pd.DataFrame) -> None:
        self.history = history
        self.problem: Problem = history.problem()
        self.best = best
        self.best_as_typed = history.as_written(best)
        self.runs = history.table()
        self.runs.index += 1  # each run's place in the order, counting the given ones
        self.succeeded = self.runs[self.runs["status"] == "ok"]
        self.failed = self.runs[self.runs["status"] != "ok"]
        self.is_feasible = self.problem.are_feasible(self.succeeded)

    def question(self) -> str:
        problem = self.problem
        goals = []
        for quantity, sign in problem.objectives:
            goals.append(f"the {'lowest' if sign == MINIMIZE else 'highest'} {quantity.label}")
        text = (
            f"Which design has {listed(goals)}" if goals else "What are the results of all designs"
        )
        if problem.constraints:
            text += f", with {' and '.join(each.text for each in problem.constraints)}"
        simulator = self.history.identity["simulator"]
        varied = [name for name in problem.space.names if self.runs[name].nunique(dropna=False) > 1]
        return f"{text}? The search ran {simulator}, and varied {listed(varied) or 'nothing'}."

    def finding(self, model: Surrogate | None) -> str:
        problem = self.problem
        if not problem.objectives:
            text = f"{counted(len(self.runs), 'run')} went to making a model accurate everywhere."
            return text if model is None else f"{text} {display.accuracy_text(model.errors)}"
        if self.best.empty:
            return "No run met the constraints."
        if len(self.best) > 1 and len(problem.objectives) > 1:
            return self._front_text()
        results = name_list([*problem.labels, *problem.results])
        inputs = [name for name in problem.space.names if name not in results]
        text = f"The best design has {listed(map(self._value_text, results))}"
        if inputs:
            text += f", at {listed(map(self._value_text, inputs), _MAX_INPUTS_NAMED)}"
        tight = [each.text for each in problem.constraints if self._is_only_just_met(each)]
        if tight:
            text += f". It meets {listed(tight)} by less than {_TIGHT_MARGIN:.0%}"
        return f"{text}."

    def caveat(self) -> str:
        text = f"Of {counted(len(self.runs), 'run')}, {len(self.failed) or 'none'} failed"
        if self.problem.constraints:
            text += f" and {(~self.is_feasible).sum() or 'none'} broke a constraint"
        if not self.problem.objectives:
            return f"{text}. No design was sought as the best."
        if self._has_run_everything():
            return f"{text}. No design is left to try."
        if self.best.empty:
            return f"{text}. A design that was not run may meet them all."
        text += ". A design that was not run may be better"
        objectives = range(len(self.problem.objectives))
        place = max(self._best_so_far(each).idxmin() for each in objectives)
        if place > _LATE_SHARE * len(self.runs):
            return f"{text}: the search was still improving after {counted(place, 'run')}."
        if len(objectives) > 1:  # the middle of the front may have improved since
            return f"{text}."
        return f"{text}, although the last {len(self.runs) - place:,} runs found none."

    def trust(self) -> str:
        if self.best.empty:
            return f"It rests on {counted(len(self.succeeded), 'run')} that succeeded."
        if self.problem.is_noisy:
            return "The runs are noisy, so the best results are a model's means, and not one run's."
        return (
            "The results come from runs, and are not predictions. If a run varies by chance, the "
            "best of many looks too good: run it again."
        )

    def best_table(self) -> pd.DataFrame:
        """Return the best designs, with the objectives and the inputs before the other results."""
        table = self.best_as_typed.head(_MAX_ROWS).copy()
        for name in set(self.problem.labels) - set(self.problem.space.names):
            table[name] = [float(f"{value:.{_OBJECTIVE_DIGITS}g}") for value in table[name]]
        first = ["run", *self.problem.labels, *self.problem.space.names]
        return table[name_list([*first, *table.columns])]

    def progress(self) -> figures.Chart:
        """Draw each objective, or else each result, against the order of the runs."""
        problem = self.problem
        if problem.objectives:
            curves = problem.objective_values(self.succeeded)
        else:
            results = self.succeeded.drop(columns=[*OWN_COLUMNS, *problem.space.names])
            curves = results.select_dtypes("number").iloc[:, :_MAX_RESULTS_DRAWN]
        chart, axes = figures.panels([self._label(name) for name in curves] or ["No result"])
        for panel, (_, values) in zip(axes, curves.items(), strict=False):
            self._draw_runs(panel, values.index.to_series(), values)
            panel.set(xlabel="Run")
            figures.whole_ticks(panel.xaxis)
        if self.is_feasible.any():
            for position, (_, sign) in enumerate(problem.objectives):
                line = sign * self._best_so_far(position)
                axes[position].step(line.index, line, where="post", color=RED, label="best so far")
        return chart

    def front(self) -> figures.Chart:
        """Draw each pair of objectives against each other."""
        values = self.problem.objective_values(self.succeeded)
        on_front = self.problem.objective_values(self.best)
        pairs = list(itertools.combinations(self.problem.labels, 2))
        chart, axes = figures.panels([""] * len(pairs))
        for panel, (x, y) in zip(axes, pairs, strict=True):
            self._draw_runs(panel, values[x], values[y])
            area = 2 * _MARKER_AREA
            panel.scatter(on_front[x], on_front[y], area, RED, marker="D", label="Pareto front")
            panel.set(xlabel=self._label(x), ylabel=self._label(y))
            panel.set_xscale(figures.scale_for(values[x]))
        return chart

    def _front_text(self) -> str:
        problem = self.problem
        spans = listed(map(self._span_text, problem.labels))
        text = f"The Pareto front has {counted(len(self.best), 'design')}, with {spans}"
        others = self.best[problem.space.names].drop(columns=problem.labels, errors="ignore")
        inputs = others.dropna(axis=1, how="all").columns
        if len(inputs):
            text += f", at {listed(map(self._input_span_text, inputs), _MAX_SPANS_NAMED)}"
        return f"{text}."

    def _input_span_text(self, name: str) -> str:
        """Write the values that an input has on the front."""
        values = self.best[name].dropna()
        typed = self.best_as_typed[name][values.index].map(exact_text)
        if typed.nunique() > 2 and pd.api.types.is_numeric_dtype(values):
            return f"{name} from {typed[values.idxmin()]} to {typed[values.idxmax()]}"
        if typed.nunique() > _MAX_SPANS_NAMED:
            return f"{typed.nunique():,} values of {name}"
        return f"{name} {' or '.join(typed.unique())}"

    def _is_only_just_met(self, constraint: Expression) -> bool:
        """Say whether the best design's results lie at a bound. Its inputs are exact, and may."""
        if set(constraint.names) <= set(self.problem.space.names):
            return False
        return constraint.is_near_bound(self.best.iloc[0].get, _TIGHT_MARGIN)

    def _has_run_everything(self) -> bool:
        space = self.problem.space
        size = space.size if isinstance(space, Ranges) else len(space.everything)
        own_runs = self.runs[space.contains(self.runs)]  # given runs may lie outside the space
        return len(own_runs.drop_duplicates(space.names)) >= size

    def _draw_runs(self, panel: Axes, x: pd.Series, y: pd.Series) -> None:
        meets = self.is_feasible
        name = "meets the constraints" if self.problem.constraints else "run"
        panel.scatter(x[meets], y[meets], _MARKER_AREA, BLUE, label=name)
        if not meets.all():
            name = "breaks a constraint"
            panel.scatter(x[~meets], y[~meets], _MARKER_AREA, "none", edgecolors=GREY, label=name)
        panel.set_yscale(figures.scale_for(y))

    def _best_so_far(self, objective: int) -> pd.Series:
        """Return an objective's least cost among the feasible runs up to each run."""
        costs = self.problem.costs(self.succeeded)[:, objective]
        costs = np.where(self.is_feasible & np.isfinite(costs), costs, np.nan)
        return pd.Series(np.fmin.accumulate(costs), self.succeeded.index)

    def _unit(self, name: str) -> str:
        if name in self.problem.space.names:  # an input is written with its unit
            return ""
        simulator = str(self.history.identity["simulator"])
        return display.result_unit(name, self.history.units, simulator)

    def _label(self, name: str) -> str:
        return f"{name}, {self._unit(name)}".removesuffix(", ")

    def _value_text(self, name: str) -> str:
        """Write a quantity of the best design. An input is not rounded."""
        value = self.best_as_typed[name].iloc[0]
        text = exact_text(value) if name in self.problem.space.names else brief_text(value)
        return f"{name} {text} {self._unit(name)}".strip()

    def _span_text(self, name: str) -> str:
        values = self.best[name]
        write = exact_text if name in self.problem.space.names else brief_text
        return (
            f"{name} from {write(values.min())} to {write(values.max())} {self._unit(name)}".strip()
        )
