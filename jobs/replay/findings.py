"""Put the results of a replay into words, and into a table for display."""

import pandas as pd

from somebus_sim.jobs.replay.calibration import HeldOutFit
from somebus_sim.jobs.replay.scores import Replay

HOUR = 3600
# The ways in which jobs are grouped: by their columns, and what a reader calls them.
GROUPINGS = {"partition": "partition", "processors": "size", "account": "account", "user": "user"}
FEWEST_JOBS = 10  # of a group that is singled out

_WAIT_HEADINGS = {
    "mean_wait": "Mean wait",
    "p50_wait": "Median",
    "p95_wait": "95th",
    "p99_wait": "99th",
    "max_wait": "Longest",
}
_GROUPS_NAMED = 4
_WORTH_MENTIONING = 0.05  # the share of the wait that is unexplained


def readable(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return a replay's metrics for display, with waits in hours unless they are very short."""
    is_short = metrics["mean_wait"].max() < 0.1 * HOUR
    unit = "s" if is_short else "h"
    seconds = 1 if is_short else HOUR
    table = {"Policy": metrics["policy"], "Bounded slowdown": metrics["mean_bounded_slowdown"]}
    for column, heading in _WAIT_HEADINGS.items():
        table[f"{heading}, {unit}"] = metrics[column] / seconds
    table["Utilization, %"] = 100 * metrics["utilization"]
    return pd.DataFrame(table)


def duration_text(seconds: float) -> str:
    """Return a wait, or a difference of waits, in the unit that suits its size."""
    if abs(seconds) < 180:
        return f"{seconds:.0f} s"
    if abs(seconds) < 1.5 * HOUR:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / HOUR:,.1f} h"


def mismatch(replay: Replay) -> str:
    """Return a warning if the first policy's mean wait is over a factor of two from the log's."""
    if replay.logged_mean_wait is None:
        return ""
    comparisons = [("", replay.metrics["mean_wait"][0], replay.logged_mean_wait)]
    fit = replay.held_out
    if fit is not None:
        where = " on the last 30% of the jobs"
        comparisons.append((where, fit["mean_wait"], fit["logged_mean_wait"]))

    for where, replayed, logged in comparisons:
        shorter, longer = sorted([replayed, logged])
        if longer > 2 * shorter and longer > 1:
            warning = (
                f"the replay's mean wait{where} is {duration_text(replayed)}, and the log's is "
                f"{duration_text(logged)}. They are more than a factor of two apart, so the replay "
                "does not behave like the real cluster"
            )
            if replay.settings is None:
                warning += "; `config=` or `calibrate=True` can bring them closer"
            return warning
    return ""


def findings(replay: Replay) -> list[str]:
    """Return the main results as sentences, the most important first."""
    replayed = duration_text(replay.metrics["mean_wait"][0])
    sentences = []
    if replay.what_if is not None:
        sentences += _what_if_findings(replay.what_if)
    if replay.logged_mean_wait is not None:
        logged = duration_text(replay.logged_mean_wait)
        sentences.append(
            f"As it is, the replay gives a mean wait of {replayed}, and the log has {logged}."
        )
    if replay.held_out is not None and replay.held_out["jobs"]:
        sentences += _held_out_findings(replay.held_out)
    return sentences or [f"The replay gives a mean wait of {replayed}."]


def _what_if_findings(what_if: pd.DataFrame) -> list[str]:
    whole = what_if.iloc[0]
    overall = (
        f"The changes take the mean wait from {duration_text(whole['wait_before'])} to "
        f"{duration_text(whole['wait_after'])}. A 90% interval for the difference is "
        f"{duration_text(whole['wait_low'])} to {duration_text(whole['wait_high'])}. Of the jobs, "
        f"{whole['gain']:.0%} start sooner and {whole['lose']:.0%} later."
    )
    # A group clearly gains or loses if its interval lies wholly on one side of zero.
    groups = what_if[(what_if["group"] != "") & (what_if["jobs"] >= FEWEST_JOBS)]
    gainers = _most_affected(groups[groups["wait_high"] < 0])
    losers = _most_affected(groups[groups["wait_low"] > 0])
    return [overall, f"Gains most: {gainers}.", f"Loses most: {losers}."]


def _most_affected(groups: pd.DataFrame) -> str:
    """Name the groups whose total wait changes most, each with the change in its mean."""
    change = abs(groups["wait_after"] - groups["wait_before"])
    named = []
    for row in (change * groups["jobs"]).nlargest(_GROUPS_NAMED).index:
        grouping = GROUPINGS[groups["by"][row]]
        named.append(f"{grouping} {groups['group'][row]} ({duration_text(change[row])})")
    return ", ".join(named) or "no group clearly"


def _held_out_findings(fit: HeldOutFit) -> list[str]:
    means = (
        "On the last 30% of the jobs, which calibration did not see, they are "
        f"{duration_text(fit['mean_wait'])} and {duration_text(fit['logged_mean_wait'])}"
    )
    correlation = fit["daily_rank_correlation"]
    if correlation is not None:
        means += f", and the daily means have a rank correlation of {correlation:.2f}"
    sentences = [f"{means}."]
    if fit["unexplained"] >= _WORTH_MENTIONING:
        sentences.append(
            f"{fit['unexplained']:.0%} of that wait is a delay that the model cannot explain, and "
            "that no change will alter."
        )
    return sentences
