"""The tables of a replay, with the headings and the unit in which a reader sees them."""

import math
from collections.abc import Callable

import pandas as pd

from somebus_sim.jobs.replay.report.findings import FATES, wait_unit
from somebus_sim.jobs.replay.scoring.scores import CHANGED, LOGGED, Replay
from somebus_sim.support.text import signed

NAMELESS = "(none)"  # the group of the jobs for which the log gives no name
# The headings of the columns that hold fractions.
FRACTIONS = ("Utilization", "Start sooner", "Start later", "Of all jobs", "Of all hours")

_WAIT_HEADINGS = {
    "mean_wait": "Mean wait",
    "p50_wait": "Median",
    "p95_wait": "95% within",
    "p99_wait": "99% within",
    "max_wait": "Longest",
}


def policy_names(replay: Replay) -> dict[str, str]:
    """Return each policy's name for a reader, which says what part it plays."""
    names = {}
    for row in replay.comparison.to_dict("records"):
        policy = row["policy"]
        if policy == CHANGED:
            names[policy] = "after the change"
        elif row["present"]:
            names[policy] = f"{policy} (present)"
        else:
            names[policy] = policy
        if not row["deployable"]:
            names[policy] += " (needs the future)"
    return names | {LOGGED: "as logged"}


def policy_table(replay: Replay) -> pd.DataFrame:
    """Return the scores of the present policy, of the others, and of the log itself."""
    logged = replay.metrics[replay.metrics["policy"] == LOGGED]
    rows = pd.concat([replay.comparison, logged], ignore_index=True)
    unit = wait_unit(replay)
    table = {"Policy": rows["policy"].map(policy_names(replay))}
    if not replay.lost_work.empty:
        table["Jobs lost"] = rows["lost_jobs"]
    for column, heading in _WAIT_HEADINGS.items():
        table[f"{heading}, {unit.symbol}"] = rows[column] / unit.seconds
    table["Bounded slowdown"] = rows["mean_bounded_slowdown"]
    table["Utilization"] = rows["utilization"]
    return pd.DataFrame(table)


def differences_table(replay: Replay) -> pd.DataFrame:
    """Return how each policy differs from the present one, with 90% intervals."""
    present = replay.comparison.iloc[0]
    rows = replay.comparison[1:]
    unit = wait_unit(replay)
    wait = rows["mean_wait"] - present["mean_wait"]
    slowdown = rows["mean_bounded_slowdown"] - present["mean_bounded_slowdown"]
    return pd.DataFrame(
        {
            "Policy": rows["policy"].map(policy_names(replay)),
            f"Change in mean wait, {unit.symbol}": wait / unit.seconds,
            f"Its 90% interval, {unit.symbol}": _intervals(rows, "wait", unit.difference),
            "Change in bounded slowdown": slowdown,
            "Its 90% interval": _intervals(rows, "slowdown", signed),
        }
    )


def _intervals(rows: pd.DataFrame, measure: str, written: Callable[[float], str]) -> pd.Series:
    """Write the interval of each change in a measure, or a dash where it has none."""
    texts = []
    for low, high in zip(rows[f"{measure}_low"], rows[f"{measure}_high"], strict=True):
        texts.append("–" if math.isnan(low) else f"{written(low)} to {written(high)}")
    return pd.Series(texts, rows.index)


def lost_work_table(replay: Replay) -> pd.DataFrame:
    """Return the work that each policy loses, by its reason."""
    rows = replay.lost_work
    return pd.DataFrame(
        {
            "Policy": rows["policy"].map(policy_names(replay)),
            "These jobs": rows["reason"].map(FATES),
            "Jobs": rows["jobs"],
            "Of all jobs": rows["share_of_jobs"],
            "Processor-hours lost": rows["processor_hours"],
            "Of all hours": rows["share_of_hours"],
        }
    )


def what_if_table(replay: Replay, rows: pd.DataFrame, heading: str) -> pd.DataFrame:
    """Return some rows of `Replay.what_if`. The `heading` says what their groups are."""
    unit = wait_unit(replay)
    table = {heading: rows["group"].replace("", NAMELESS), "Jobs": rows["all_jobs"]}
    if rows["lost_jobs_before"].any():
        table["Jobs lost before"] = rows["lost_jobs_before"]
    if rows["lost_jobs_after"].any():
        table["Jobs lost after"] = rows["lost_jobs_after"]
    if (rows["jobs"] < rows["all_jobs"]).any():
        table["Jobs compared"] = rows["jobs"]
    table[f"Wait before, {unit.symbol}"] = rows["wait_before"] / unit.seconds
    table[f"Wait after, {unit.symbol}"] = rows["wait_after"] / unit.seconds
    table[f"90% interval of the change, {unit.symbol}"] = _intervals(rows, "wait", unit.difference)
    table["Slowdown before"] = rows["slowdown_before"]
    table["Slowdown after"] = rows["slowdown_after"]
    table["Start sooner"] = rows["gain"]
    table["Start later"] = rows["lose"]
    return pd.DataFrame(table)
