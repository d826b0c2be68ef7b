"""The files that `compare` writes."""

from typing import Any

import pandas as pd

from somebus_sim.experiments.evaluation import display
from somebus_sim.experiments.evaluation.cross_validation import Comparison
from somebus_sim.experiments.surrogates.data.dataset import Dataset
from somebus_sim.support.errors import counted
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.bars import BarPanel, bars
from somebus_sim.support.reports.cells import brief_text, percent_text
from somebus_sim.support.reports.page import Page
from somebus_sim.support.text import listed

FILES = ("report.html", "metrics.csv", "predictions.csv", "run.json")
_TARGETS_DRAWN = 30
_TARGETS_NAMED = 3  # in the opening sentence
_CLOSE_RATIO = 1.1  # a model whose error is within this factor of the best may be as good
_WIDE_RATIO = 10  # of the largest to the smallest value of a target


def write_comparison(
    comparison: Comparison, data: Dataset, settings: dict[str, Any], out: StrPath
) -> None:
    """Write the report, its two tables and `run.json` into the folder `out`."""
    page = _page(comparison, data, settings)
    record = provenance("compare", settings)
    write_folder(out, FILES, page, comparison.metrics, comparison.predictions, record)


def _page(comparison: Comparison, data: Dataset, settings: dict[str, Any]) -> str:
    metrics = comparison.metrics.copy()
    metrics["is_relative"] = metrics["target"].map(settings["error"]) == "relative"
    metrics["error"] = (metrics["mape"] / 100).where(metrics["is_relative"], metrics["rmse"])
    units = {name: display.result_unit(name, data.units, data.simulator) for name in data.targets}
    metrics["unit"] = metrics["target"].map(units)
    by_target = metrics.groupby("target", sort=False)
    best = metrics.loc[by_target["error"].idxmin()]

    page = Page("A comparison of models", settings, display.MODEL_TERMS)
    page.summarize(
        question=(
            f"Which model best predicts {listed(settings['targets'], _TARGETS_NAMED)} in "
            f"{settings['data']}, from {listed(settings['inputs'])}?"
        ),
        finding=_finding(metrics),
        caveat=f"{_huge_errors_text(metrics, data)} {_caveat(data)}".strip(),
        trust=_trust(metrics, best, len(data.inputs), settings["folds"]),
    )
    panels = [_error_bars(scores) for _, scores in by_target]
    page.figure(panels[:_TARGETS_DRAWN], "Each model's error. Shorter is better.")

    page.heading("Actual against predicted")
    groups = comparison.predictions.groupby(["target", "model"])
    by_title = {}
    for row in best.head(_TARGETS_DRAWN).itertuples():
        by_title[f"{row.target}: {row.model}"] = groups.get_group((row.target, row.model))
    page.figure(figures.actual_against_predicted(by_title), "Each target's best model.")

    page.heading("Errors")
    page.paragraph("Rows that repeat a design share a fold, so that none predicts its own twin.")
    for target, scores in by_target:
        winner = scores["error"].argmin()
        display.add_errors(page, scores.drop(columns="target"), f"For {target}.", [winner])

    page.heading("Training times")
    by_model = comparison.fits.groupby("model", sort=False)
    seconds = by_model[["search_seconds", "fit_seconds"]].median().round(3)
    seconds.columns = ["Search", "Final fit"]
    caption = "Median seconds on one core, for a target and fold."
    page.table(seconds.reset_index(names="Model"), caption)
    return page.render()


def _finding(metrics: pd.DataFrame) -> str:
    """Name each of the first targets' best model, and the error of the next best."""
    targets = metrics["target"].unique()
    sentences = []
    for target in targets[:_TARGETS_NAMED]:
        ranked = metrics[metrics["target"] == target].sort_values("error", kind="stable")
        best = ranked.iloc[0]
        error = display.error_text(best, best["is_relative"], best["unit"])
        if len(ranked) == 1:
            sentences.append(f"For {target}, {best['model']} has {error}.")
            continue
        second = ranked.iloc[1]
        write = percent_text if best["is_relative"] else brief_text
        sentences.append(
            f"For {target}, {best['model']} is the most accurate, with {error} against "
            f"{write(second['error'])} for {second['model']}."
        )
    if len(targets) > _TARGETS_NAMED:
        sentences.append(f"The chart has all {len(targets)} targets.")
    return " ".join(sentences)


def _huge_errors_text(metrics: pd.DataFrame, data: Dataset) -> str:
    """Explain a mean error of over 100%, if it comes from a target's wide range."""
    is_huge = metrics["is_relative"] & (metrics["error"] > 1)
    for target in metrics.loc[is_huge, "target"].unique():
        sizes = data.targets[target].abs()
        if sizes.max() > _WIDE_RATIO * sizes.min():
            span = f"{brief_text(sizes.min())} to {brief_text(sizes.max())}"
            return (
                f"Errors pass 100% because {target} runs from {span}, and a miss on a small value "
                "can be many times that value."
            )
    return ""


def _caveat(data: Dataset) -> str:
    text = "Designs outside the table's ranges were not tested, and errors there may be larger."
    if data.failures is not None and len(data.failures):
        return f"It leaves out {counted(len(data.failures), 'run')} that failed. {text}"
    return text


def _trust(metrics: pd.DataFrame, best: pd.DataFrame, rows: int, folds: int) -> str:
    text = (
        f"All {rows:,} rows were predicted in a cross-validation of {folds} folds"
        f"{display.coverage_clause(best)}."
    )
    least = metrics["target"].map(best.set_index("target")["error"])
    close = metrics[metrics["error"] <= _CLOSE_RATIO * least].drop(best.index)
    if len(close):
        text += (
            f" For {listed(close['target'].unique(), _TARGETS_NAMED)} another model's error is "
            f"less than {_CLOSE_RATIO - 1:.0%} larger, so the order may be chance."
        )
    return text


def _error_bars(scores: pd.DataFrame) -> BarPanel:
    first = scores.iloc[0]
    errors = scores.set_index("model")["error"].sort_values()
    if first["is_relative"]:
        return bars(errors, f"{first['target']}: mean error", text=percent_text)
    return bars(errors, f"{first['target']}: RMSE, {first['unit']}".removesuffix(", "))
