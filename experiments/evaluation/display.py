"""What reports and notebooks say about a model: where it comes from, and how accurate it is."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from somebus_sim.names import label
from somebus_sim.support.errors import counted
from somebus_sim.support.numbers.quantities import ColumnUnit
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.cells import brief_text, percent_text
from somebus_sim.support.reports.page import Page
from somebus_sim.support.text import listed

if TYPE_CHECKING:
    from somebus_sim.experiments.surrogates.model import Surrogate

MODEL_TERMS = {
    "auto": "the default model, which chooses its own form for the table.",
    "mlr": "multiple linear regression, the simplest model and the one to beat.",
    "svr-rbf": "support vector regression with a radial kernel.",
    "svr-linear": "support vector regression with a linear kernel.",
    "mfann": "a feed-forward neural network, trained by Levenberg-Marquardt.",
    "mfann-sgd": "a feed-forward neural network, trained by gradient descent.",
    "elman": "a recurrent neural network, which reads the rows as one sequence.",
}
"""What the names of the built-in models mean."""

_TARGETS_DRAWN = 9
_TARGETS_NAMED = 3  # in a sentence
_HEADINGS = {
    "target": "Target",
    "model": "Model",
    "mape": "Mean error",
    "median_error": "Median error",
    "p90_error": "Nine in ten are within",
    "rmse": "RMSE",
    "mae": "MAE",
    "r": "Correlation",
    "rae": "RAE",
    "rrse": "RRSE",
    "coverage": "Inside the 90% interval",
}
_IN_PERCENT = ["mape", "rae", "rrse"]
_FRACTIONS = ["median_error", "p90_error", "coverage"]


def measure_unit(name: str) -> str:
    """Return the unit of one of our own simulator's results, or nothing for a plain number."""
    is_a_time = re.fullmatch(r"\w*(_time|latency)(_p\d+)?", name)
    return "cycles" if is_a_time else ""


def with_unit(measure: str) -> str:
    """Return one of our own simulator's measures as a title, such as `Network latency, cycles`."""
    return f"{label(measure)}, {measure_unit(measure) or 'as a fraction'}"


def result_unit(name: str, units: Mapping[str, ColumnUnit], simulator: str | None) -> str:
    """Return a column's unit, if its cells had one or the simulator is one of ours."""
    if name in units:
        return units[name].name
    is_ours = simulator is not None and simulator.partition("-")[0] == "somebus"
    return measure_unit(name) if is_ours else ""


def unit_of(model: "Surrogate", name: str) -> str:
    """Return the unit of a model's input or target, if it is known."""
    simulator = "somebus" if model.is_machine else model.settings.get("simulator")
    return result_unit(name, model.units, simulator)


def origin_text(settings: Mapping[str, Any]) -> str:
    """Say on what a model with these settings was trained, as a part of a sentence."""
    source = settings.get("data", "our simulator")
    if "rows" not in settings:
        return f"trained on {source}"
    return f"trained on {counted(settings['rows'], 'run')} from {source}"


def accuracy_text(errors: pd.DataFrame) -> str:
    """Return a sentence on a model's errors, for the targets that it predicts worst."""
    if errors.empty:
        return "The model's error was not measured."
    if "median_error" in errors:
        worst = percent_text(errors["median_error"].max())
        text = f"On held-out runs the median error was at most {worst}"
    else:
        worst_first = errors.sort_values("r").head(_TARGETS_NAMED)
        parts = [f"{error_text(row)} for {row['target']}" for _, row in worst_first.iterrows()]
        text = f"On held-out runs the model had {listed(parts)}"
    return f"{text}{coverage_clause(errors)}."


def error_text(scores: pd.Series, is_relative: bool = True, unit: str = "") -> str:
    """Write one model's error: relative if it is defined, and else as the RMSE."""
    if is_relative and pd.notna(scores.get("mape")):
        return f"a mean error of {percent_text(scores['mape'] / 100)}"
    return f"an RMSE of {brief_text(scores['rmse'])} {unit}".strip()


def coverage_clause(scores: pd.DataFrame) -> str:
    """Say how many true values the intervals held, as the end of a sentence."""
    if "coverage" not in scores or scores["coverage"].isna().all():
        return ""
    ends = dict.fromkeys(map(percent_text, scores["coverage"].agg(["min", "max"])))
    return f", and the 90% intervals held {' to '.join(ends)} of the true values"


def add_errors(
    page: Page, scores: pd.DataFrame, caption: str = "On held-out runs.", best: Collection[int] = ()
) -> None:
    """Add a table of scores, with every share as a percentage."""
    table = scores.filter(list(_HEADINGS)).dropna(axis=1, how="all")
    for name in table.columns.intersection(_IN_PERCENT):
        table[name] = table[name] / 100
    shares = [_HEADINGS[name] for name in _IN_PERCENT + _FRACTIONS]
    page.table(table.rename(columns=_HEADINGS), caption, best, percent=shares)


def surrogate_view(model: "Surrogate") -> str:
    """Return a model's inputs and errors, for a notebook."""
    page = Page(f"A surrogate of {listed(model.targets)}: {model.name}", {})
    page.summarize(
        question=f"How accurate is this model, {origin_text(model.settings)}?",
        finding=accuracy_text(model.errors),
        caveat="It knows only the values below. Beyond them, a prediction is an extrapolation.",
        trust="The errors hold for new designs that are like those of the table.",
    )
    if model.prior is not None and any(model.settings["prior"]["trust"].values()):
        page.paragraph(f"It corrects {model.prior.source.description}.")
    inputs = [(column.name, column.values_text) for column in model.inputs]
    page.table(pd.DataFrame(inputs, columns=["Input", "Trained on"]), "Its inputs.")
    add_errors(page, model.errors)
    if model.held_out is not None and len(model.held_out):
        _add_predictions(page, model.held_out)
    return page.render_for_notebook()


def comparison_view(metrics: pd.DataFrame, predictions: pd.DataFrame) -> str:
    """Return the scores of several models, for a notebook."""
    best = metrics.loc[metrics.groupby("target", sort=False)["rmse"].idxmin()]
    leaders = [
        f"{row.model} for {row.target} ({brief_text(row.rmse)})" for row in best.itertuples()
    ]
    models = metrics["model"].unique()
    question = f"Which of {listed(models)} predicts the table best?"
    finding = f"The lowest RMSE is that of {listed(leaders)}."
    if len(models) == 1:
        errors = [f"{brief_text(row.rmse)} for {row.target}" for row in best.itertuples()]
        question = f"How well does {models[0]} predict the table?"
        finding = f"Its RMSE is {listed(errors)}."

    page = Page("A comparison of models", {}, MODEL_TERMS)
    page.summarize(
        question=question,
        finding=finding,
        caveat="Designs outside the table's ranges were not tested.",
        trust=f"The errors are on {counted(predictions['row'].nunique(), 'held-out row')}.",
    )
    add_errors(page, metrics)
    _add_predictions(page, predictions)
    return page.render_for_notebook()


def _add_predictions(page: Page, predictions: pd.DataFrame) -> None:
    """Plot the held-out predictions of each target's best model."""
    by_title = {}
    for target in predictions["target"].unique()[:_TARGETS_DRAWN]:
        rows = predictions[predictions["target"] == target]
        squares = (rows["predicted"] - rows["actual"]) ** 2
        best = squares.groupby(rows["model"]).mean().idxmin()
        by_title[f"{target}: {best}"] = rows[rows["model"] == best]
    caption = "Held-out predictions of the model with the least RMSE."
    page.figure(figures.actual_against_predicted(by_title), caption)
