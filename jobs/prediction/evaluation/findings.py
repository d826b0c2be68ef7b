"""Put an evaluation into words and tables, for its page, the terminal and the JSON alike."""

from typing import Any

import pandas as pd

from somebus_sim.jobs.prediction.evaluation.comparison import BETTER, UNCLEAR, WORSE
from somebus_sim.support.numbers.time_units import TimeUnit
from somebus_sim.support.reports.cells import percent_text
from somebus_sim.support.text import signed

TARGETS = {"run": "run time", "wait": "wait", "flow": "time from submission to end"}
FEW_TEST_JOBS = 200  # with fewer, accuracies are uncertain by several points
# The headings of the columns that hold fractions.
FRACTIONS = ("Median error", "Mean error", "WAPE", "Too short", "In the 90% interval")

_VERBS = {BETTER: "beats", UNCLEAR: "does not clearly beat", WORSE: "is worse than"}
_VERDICTS = {BETTER: "better", UNCLEAR: "not clearly better", WORSE: "worse"}
_LEAST_COVERAGE = 0.85  # a 90% interval that holds fewer of the jobs is too narrow


def accuracy_text(accuracy: float) -> str:
    """Write an accuracy as a percentage, with the decimal in which models often differ."""
    return f"{accuracy:.1%}"


def summary_of(metrics: pd.DataFrame) -> dict[str, str]:
    """Return an evaluation's `finding`, its `caveat`, and how far to `trust` it."""
    best = {target: _best_row(rows) for target, rows in metrics.groupby("target", sort=False)}
    flow = best.pop("flow", None)  # the sum of the other two, so it gets fewer words
    findings = [_against_baseline(metrics, row) for row in best.values()]
    if flow is not None and pd.notna(flow["baseline"]):
        findings.append(
            f"From submission to end, {flow['model']} {_VERBS[flow['verdict']]} the best rule."
        )
    return {
        "finding": " ".join(findings),
        "caveat": _caveat(metrics, best["run"]),
        "trust": _trust(metrics, best),
    }


def _best_row(rows: pd.DataFrame) -> dict[str, Any]:
    """Return the most accurate model that beats the baseline, or else the nearest to doing so."""
    learned = rows[rows["baseline"].notna()]
    winners = learned[learned["verdict"] == BETTER]
    candidates = next(table for table in (winners, learned, rows) if len(table))
    return candidates.loc[candidates["accuracy"].idxmax()].to_dict()


def _against_baseline(metrics: pd.DataFrame, best: dict[str, Any]) -> str:
    what = TARGETS[best["target"]]
    accuracy = accuracy_text(best["accuracy"])
    if pd.isna(best["baseline"]):
        return (
            f"For the {what}, no model was tested; the best simple rule is {best['model']}, with "
            f"an accuracy of {accuracy}."
        )
    baseline = accuracy_text(best["accuracy"] - best["gain"])
    rule = f"the simple rule {best['baseline']}"
    models = metrics.loc[metrics["target"] == best["target"], "baseline"].count()
    if best["verdict"] != BETTER and models > 1:
        return (
            f"For the {what}, no model clearly beats {rule}: {best['model']} has an accuracy of "
            f"{accuracy} against {baseline}."
        )
    return (
        f"For the {what}, {best['model']} {_VERBS[best['verdict']]} {rule}, with an accuracy of "
        f"{accuracy} against {baseline}."
    )


def _caveat(metrics: pd.DataFrame, best_for_run: dict[str, Any]) -> str:
    sentences = [
        f"Half of the run times that {best_for_run['model']} predicts are off by "
        f"{percent_text(best_for_run['median_percentage_error'] / 100)} or more, and "
        f"{percent_text(best_for_run['underestimates'])} of the jobs ran longer than predicted."
    ]
    too_narrow = metrics[metrics["coverage"] < _LEAST_COVERAGE]
    if len(too_narrow):
        worst = too_narrow.loc[too_narrow["coverage"].idxmin()]
        sentences.append(
            f"The 90% intervals of {worst['model']} for the {TARGETS[worst['target']]} hold only "
            f"{percent_text(worst['coverage'])} of the jobs."
        )
    return " ".join(sentences)


def _trust(metrics: pd.DataFrame, best: dict[str, dict[str, Any]]) -> str:
    jobs = metrics["jobs"].iloc[0]
    count = f"Only {jobs:,}" if jobs < FEW_TEST_JOBS else f"The last {jobs:,}"
    text = f"{count} jobs were tested, each from what was known before its submission."
    intervals = []
    for target, row in best.items():
        if pd.notna(row["baseline"]):
            intervals.append(
                f"{_points(row['gain_low'])} to {_points(row['gain_high'])} points "
                f"for the {TARGETS[target]}"
            )
    if intervals:
        text += f" The gain in accuracy has a 90% interval of {', and '.join(intervals)}."
    return text


def _points(gain: float) -> str:
    return signed(100 * gain)


def score_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one target's rows of the metrics, with the headings and units that a reader sees."""
    unit = TimeUnit.suiting([rows["mae"].min()])
    table = pd.DataFrame({"Model": rows["model"], "Accuracy": rows["accuracy"].map(accuracy_text)})
    baselines = rows["baseline"].dropna()
    if len(baselines):
        table[f"Against {baselines.iloc[0]}"] = rows["verdict"].map(_VERDICTS).fillna("simple rule")
        table["Gain, points"] = [_gain_text(row) for row in rows.to_dict("records")]
    table[f"MAE, {unit.symbol}"] = rows["mae"] / unit.seconds
    table["Median error"] = rows["median_percentage_error"] / 100
    table["Mean error"] = rows["mean_percentage_error"] / 100
    table["WAPE"] = rows["wape"]
    table["Too short"] = rows["underestimates"]
    table["In the 90% interval"] = rows["coverage"]
    return table.dropna(axis=1, how="all")


def _gain_text(row: dict[str, Any]) -> str:
    if pd.isna(row["baseline"]):
        return "–"
    return f"{_points(row['gain_low'])} to {_points(row['gain_high'])}"
