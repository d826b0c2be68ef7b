"""The report that `jobs evaluate` writes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.inspection import gaps
from somebus_sim.jobs.logs.log import DAY, JobLog
from somebus_sim.jobs.prediction.accuracy import FLOORS, score_jobs
from somebus_sim.jobs.prediction.predictors import BASELINES
from somebus_sim.jobs.prediction.predictors.networks import RUN_CLASSES, run_classes
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

if TYPE_CHECKING:
    from somebus_sim.jobs.prediction.evaluation.backtest import JobEvaluation

FILES = ("report.html", "metrics.csv", "predictions.csv", "run.json")
_COLUMNS = ["job_id", "model", "target", "actual", "predicted", "low", "high"]
_HEADINGS = {
    "model": "Model",
    "accuracy": "Accuracy",
    "mae": "MAE, s",
    "median_percentage_error": "Median error, %",
    "mean_percentage_error": "Mean error, %",
    "wape": "WAPE",
    "underestimates": "Underestimated",
    "coverage": "In the 90% interval",
}
_PAPER_ERRORS = {"feedforward": 25, "elman": 18}  # percent, as Goritskaya and Popova report them
_PERIODS = 12  # points on a curve of accuracy over time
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
    page = Page("Predicting job times", settings)
    for text in gaps(log):
        page.notice(f"{text.capitalize()}.")
    palette = figures.styles(metrics["model"])
    caption = "Each model's accuracy through the test period. Higher is better."
    page.summarize(
        question="How well are the times of jobs predicted?",
        finding=_headline(metrics),
        caveat="Only finished jobs are scored.",
        trust="Each prediction used only what was known before the job's submission.",
    )
    page.figure(_accuracy_over_time(predictions, palette), caption)
    page.paragraph(
        f"Of {log.scored.sum():,} finished jobs, the last {metrics['jobs'].iloc[0]:,} were "
        f"predicted, from {log.clock(predictions['submit'].min())} on. Each prediction used only "
        "what was known before the job's submission."
    )
    _add_scores(page, predictions, metrics)
    _add_scores_by_group(page, log, predictions)
    _add_scatter_plots(page, predictions, palette)
    if not evaluation.training_errors.empty:
        _add_comparison_with_paper(page, evaluation)
    if not log.notes.empty:
        page.heading("The log")
        notes = log.notes.assign(left_out=log.notes["left_out"].map({True: "yes", False: "no"}))
        notes.columns = ["Finding", "Left out", "Count", "Where"]
        page.table(notes, "What reading found.")
    return page.render()


def _headline(metrics: pd.DataFrame) -> str:
    results = []
    for target, rows in metrics.groupby("target", sort=False):
        best = rows.loc[rows["accuracy"].idxmax()]
        baseline = rows.loc[rows["model"].isin(BASELINES), "accuracy"].max()
        results.append(
            f"{best['model']} for {target} time ({best['accuracy']:.2f} against {baseline:.2f})"
        )
    return (
        f"The most accurate model, beside the best baseline, is {'; '.join(results)}. An accuracy "
        "of 1 is exact, and 0.5 means off by a factor of two."
    )


def _add_scores(page: Page, predictions: pd.DataFrame, metrics: pd.DataFrame) -> None:
    page.heading("Scores")
    page.paragraph(
        "Accuracy is the mean of min(predicted, actual) / max(predicted, actual), with times "
        "raised to at least 1 s, or 60 s for waits. The flow time of request and last2 takes the "
        "wait for zero."
    )
    medians = predictions[predictions["model"] == "auto"]
    if not medians.empty:
        page.paragraph(
            "auto predicts a distribution and gives its most accurate point, which may differ from "
            "its median. The median is scored on a row of its own."
        )
        medians = medians.assign(predicted=medians["median"], model="auto (median)")
        metrics = pd.concat([metrics, score_jobs(medians)])
    for target, rows in metrics.groupby("target", sort=False):
        table = rows[list(_HEADINGS)].rename(columns=_HEADINGS)
        most_accurate = rows["accuracy"].argmax()
        page.table(table, f"{target.title()} time.", [most_accurate])


def _add_scores_by_group(page: Page, log: JobLog, predictions: pd.DataFrame) -> None:
    page.heading("By group")
    page.paragraph("Jobs are sorted here by their true run time, which no model saw.")
    classes = run_classes(log.jobs["run"].to_numpy()[predictions["row"]])
    groupings = {"Run time": pd.Categorical.from_codes(classes, RUN_CLASSES)}
    if len(log.clusters) > 1:
        groupings["Cluster"] = predictions["cluster"]
    for name, values in groupings.items():
        scores = score_jobs(predictions.assign(**{name: values}), ["target", name, "model"])
        for target, rows in scores.groupby("target", sort=False):
            table = rows.pivot(index=name, columns="model", values="accuracy")
            table = table[rows["model"].unique()]
            by_group = rows.groupby(name, observed=True)
            table.insert(0, "Jobs", by_group["jobs"].first())
            if rows["coverage"].notna().any():
                table[_HEADINGS["coverage"]] = by_group["coverage"].max()  # only auto has one
            page.table(table.reset_index(), f"Accuracy of {target} time.")


def _accuracy_over_time(
    predictions: pd.DataFrame, palette: dict[str, figures.Style]
) -> figures.Chart:
    days = (predictions["submit"] - predictions["submit"].min()) / DAY
    periods = pd.qcut(predictions["row"], _PERIODS, labels=False, duplicates="drop")
    timed = predictions.assign(day=days.groupby(periods).transform("mean"))
    by_target = score_jobs(timed, ["target", "model", "day"]).groupby("target", sort=False)
    figure, axes = figures.panels([f"{target.title()} time" for target, _ in by_target])
    for panel, (_, rows) in zip(axes, by_target, strict=True):
        figures.draw_lines(panel, rows.sort_values("day"), "day", "accuracy", palette)
        panel.set(xlabel="Days into the test period", ylabel="Accuracy", ylim=(0, 1))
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
            shown[f"{target.title()} time, s"] = times.iloc[::step]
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
    table = runs[["model", "median_percentage_error", "mean_percentage_error"]].copy()
    table["WAPE, %"] = 100 * runs["wape"]
    table["The paper, %"] = runs["model"].map(_PAPER_ERRORS)
    page.table(
        table.rename(columns=_HEADINGS),
        "Error in run time on the test jobs. The paper used a 16-processor machine, and states "
        "neither its split nor its measure.",
    )
