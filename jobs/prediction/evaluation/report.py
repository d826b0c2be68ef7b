"""The report that `jobs evaluate` writes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.inspection import add_notes_on_reading, log_name
from somebus_sim.jobs.logs.log import DAY, JobLog
from somebus_sim.jobs.prediction.accuracy import FLOORS, score_jobs
from somebus_sim.jobs.prediction.evaluation.comparison import BETTER
from somebus_sim.jobs.prediction.evaluation.findings import (
    FRACTIONS,
    TARGETS,
    accuracy_text,
    score_table,
)
from somebus_sim.jobs.prediction.predictors import BASELINES
from somebus_sim.jobs.prediction.predictors.networks import RUN_CLASSES, run_classes
from somebus_sim.support.numbers.time_units import TimeUnit
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.bars import BarPanel, bars
from somebus_sim.support.reports.page import Page
from somebus_sim.support.text import listed

if TYPE_CHECKING:
    from somebus_sim.jobs.prediction.evaluation.backtest import JobEvaluation

FILES = ("report.html", "metrics.csv", "predictions.csv", "run.json")
_COLUMNS = ["job_id", "model", "target", "actual", "predicted", "low", "high"]
_TERMS = {
    "accuracy": "the shorter of the predicted and the true time over the longer, averaged over "
    "the jobs. 100% is exact, and 50% is off by a factor of two. A wait under "
    f"{FLOORS['wait']:.0f} s counts as that long.",
    "auto": "the default model, a random forest.",
    "feedforward": "a neural network.",
    "elman": "a recurrent neural network.",
    "request": "takes a job's time limit for its run time.",
    "last2": "takes the mean of the user's last two run times.",
    "no-wait": "expects every job to start at once.",
    "median error": "half of the predictions are off by more than this share of the true time.",
    "mean error": "the mean of those shares, which very short jobs inflate.",
    "too short": "the share of the jobs that took longer than predicted.",
}
_PAPER_ERRORS = {"feedforward": 0.25, "elman": 0.18}  # as Goritskaya and Popova report them
_PERIODS = 12  # points on a curve of accuracy over time
_FEWEST_DAYS = 3  # a shorter test period is shown in a smaller unit
_POINTS = 3000  # at most, in a scatter plot
_JOBS_IN_ORDER = 120  # as many as a plot can show one by one


def write_evaluation(
    log: JobLog, evaluation: "JobEvaluation", settings: Mapping[str, Any], out: StrPath
) -> None:
    """Write the report, its two tables and `run.json` into the folder `out`."""
    columns = list(_COLUMNS)
    if len(log.clusters) > 1:
        columns.append("cluster")
    predictions = evaluation.predictions[columns].round(3)
    page = _page(log, evaluation, settings)
    record = provenance("jobs evaluate", settings)
    write_folder(out, FILES, page, evaluation.metrics, predictions, record)


def _page(log: JobLog, evaluation: "JobEvaluation", settings: Mapping[str, Any]) -> str:
    predictions = evaluation.predictions
    metrics = evaluation.metrics
    page = Page("Predicting job times", settings, _TERMS)
    question = f"Can a model predict the jobs of {log_name(log)} better than a simple rule?"
    page.summarize(question=question, **evaluation.summary)
    caption = "Accuracy on the test jobs. Higher is better."
    page.figure(_accuracy_bars(metrics), caption)
    _add_scores(page, log, predictions, metrics)
    palette = figures.styles(metrics["model"])
    page.heading("Through the test period")
    page.figure(_accuracy_over_time(predictions, palette), "Each model's accuracy over time.")
    _add_scores_by_group(page, log, predictions)
    _add_scatter_plots(page, predictions, palette)
    if not evaluation.training_errors.empty:
        _add_comparison_with_paper(page, evaluation)
    add_notes_on_reading(page, log)
    return page.render()


def _title(target: str) -> str:
    return TARGETS[target].capitalize()


def _accuracy_bars(metrics: pd.DataFrame) -> list[BarPanel]:
    panels = []
    for target, rows in metrics.groupby("target", sort=False):
        names = rows["model"].mask(rows["model"].isin(BASELINES), rows["model"] + " (rule)")
        accuracies = rows["accuracy"].set_axis(names)
        panels.append(bars(accuracies, _title(target), text=accuracy_text, longest=1))
    return panels


def _add_scores(page: Page, log: JobLog, predictions: pd.DataFrame, metrics: pd.DataFrame) -> None:
    page.heading("Scores")
    page.paragraph(
        f"Of {log.scored.sum():,} finished jobs, the last {metrics['jobs'].iloc[0]:,} were "
        f"predicted, from {log.clock(predictions['submit'].min())} on. These tables are "
        "metrics.csv. A model is highlighted only if it clearly beats the best simple rule. A "
        "gain is in percentage points of accuracy, and its range is a 90% interval."
    )
    for target, rows in metrics.groupby("target", sort=False):
        caption = f"{_title(target)}."
        if target == "flow":
            caption += (
                " This is the flow time: wait and run time together. The rules expect no wait."
            )
        winners = np.flatnonzero(rows["verdict"] == BETTER).tolist()
        page.table(score_table(rows), caption, winners, percent=FRACTIONS)

    of_auto = predictions[predictions["model"] == "auto"]
    if not of_auto.empty:
        medians = score_jobs(of_auto.assign(predicted=of_auto["median"])).to_dict("records")
        scores = [
            f"{accuracy_text(row['accuracy'])} for the {TARGETS[row['target']]}" for row in medians
        ]
        page.paragraph(
            "auto predicts a distribution, and is scored by its most accurate point. The forecasts "
            f"of somebus jobs predict give the median, and auto (median) scores {listed(scores)}."
        )


def _add_scores_by_group(page: Page, log: JobLog, predictions: pd.DataFrame) -> None:
    classes = run_classes(log.jobs["run"].to_numpy()[predictions["row"]])
    groupings: dict[str, Any] = {}
    if len(set(classes)) > 1:  # a single group would only repeat the scores
        groupings["Run time"] = pd.Categorical.from_codes(classes, RUN_CLASSES)
    if len(log.clusters) > 1:
        groupings["Cluster"] = predictions["cluster"]
    if groupings:
        page.heading("By group")
    if "Run time" in groupings:
        page.paragraph("Jobs are sorted here by their true run time, which no model saw.")
    for name, values in groupings.items():
        scores = score_jobs(predictions.assign(**{name: values}), ["target", name, "model"])
        for target, rows in scores.groupby("target", sort=False):
            table = rows.pivot(index=name, columns="model", values="accuracy")
            table = table[rows["model"].unique()]
            fractions = [*table, *FRACTIONS]
            by_group = rows.groupby(name, observed=True)
            table.insert(0, "Jobs", by_group["jobs"].first())
            if rows["coverage"].notna().any():
                table["In the 90% interval"] = by_group["coverage"].max()  # only auto has one
            page.table(
                table.reset_index(), f"Accuracy of the {TARGETS[target]}.", percent=fractions
            )


def _accuracy_over_time(
    predictions: pd.DataFrame, palette: dict[str, figures.Style]
) -> figures.Chart:
    elapsed = predictions["submit"] - predictions["submit"].min()
    unit = TimeUnit.suiting([elapsed.max()])
    if elapsed.max() >= _FEWEST_DAYS * DAY:
        unit = TimeUnit("d", "days", DAY)
    periods = pd.qcut(predictions["row"], _PERIODS, labels=False, duplicates="drop")
    timed = predictions.assign(time=elapsed.groupby(periods).transform("mean") / unit.seconds)
    by_target = score_jobs(timed, ["target", "model", "time"]).groupby("target", sort=False)
    figure, axes = figures.panels([_title(target) for target, _ in by_target])
    for panel, (_, rows) in zip(axes, by_target, strict=True):
        rows = rows.assign(percent=100 * rows["accuracy"]).sort_values("time")
        figures.draw_lines(panel, rows, "time", "percent", palette)
        panel.set(
            xlabel=f"{unit.name.capitalize()} into the test period",
            ylabel="Accuracy, %",
            ylim=(0, 100),
        )
    return figure


def _add_scatter_plots(
    page: Page, predictions: pd.DataFrame, palette: dict[str, figures.Style]
) -> None:
    learned = predictions[~predictions["model"].isin(BASELINES)]
    plotted = predictions if learned.empty else learned
    page.heading("Predicted against actual")
    for model, rows in plotted.groupby("model", sort=False):
        shown = {}
        for target, own in rows.groupby("target", sort=False):
            times = np.maximum(own[["actual", "predicted"]], FLOORS[target])
            step = len(own) // _POINTS + 1
            shown[f"{_title(target)}, in seconds"] = times.iloc[::step]
        figure = figures.actual_against_predicted(shown, palette[model].colour)
        for panel in figure.axes:
            panel.set(xscale="log", yscale="log")
            panel.minorticks_off()  # laying them out takes most of the page's time
        page.figure(figure, f"{model}, on up to {_POINTS:,} evenly spaced test jobs.")
        runs = rows[rows["target"] == "run"].head(_JOBS_IN_ORDER)
        if not runs.empty:
            figure = _runs_in_order(runs, palette[model].colour)
            page.figure(figure, f"{model}: run times of the first test jobs.")


def _runs_in_order(runs: pd.DataFrame, colour: str) -> figures.Chart:
    figure, (panel,) = figures.panels([""])
    order = np.arange(len(runs))
    if runs["low"].notna().all():
        low = runs["low"].clip(lower=1)
        panel.fill_between(order, low, runs["high"], color=colour, alpha=0.15, label="90% interval")
    panel.plot(order, runs["actual"], ".", color=figures.GREY, label="Actual")
    panel.plot(order, runs["predicted"].clip(lower=1), color=colour, linewidth=1, label="Predicted")
    panel.set(yscale="log", xlabel="Job", ylabel="Seconds")
    return figure


def _add_comparison_with_paper(page: Page, evaluation: "JobEvaluation") -> None:
    page.heading("Beside the paper")
    errors = evaluation.training_errors
    table = errors.pivot_table("scaled_mse", ["target", "group", "jobs"], "model", sort=False)
    page.table(
        table.reset_index(names=["Time", "Expected run time", "Jobs"]),
        "Training error: the mean squared error on targets scaled to [−1, 1]. The paper "
        "reports 0.01 to 0.00001 for run time, on raw seconds as with the loss squared-seconds.",
    )
    metrics = evaluation.metrics
    runs = metrics[(metrics["target"] == "run") & metrics["model"].isin(list(_PAPER_ERRORS))]
    table = score_table(runs).filter(["Model", "Median error", "Mean error", "WAPE"])
    table["The paper"] = runs["model"].map(_PAPER_ERRORS)
    page.table(
        table,
        "Error in run time on the test jobs. The paper, by Goritskaya and Popova, used a "
        "16-processor machine, and states neither its split nor its measure.",
        percent=list(table)[1:],
    )
