"""The report of a replay, which compares the scheduling policies."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.replay.findings import (
    FEWEST_JOBS,
    GROUPINGS,
    HOUR,
    duration_text,
    findings,
    mismatch,
    readable,
)
from somebus_sim.jobs.replay.scores import LOGGED, Replay
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

_TABLES = ("metrics", "by_size", "by_user", "waits", "by_partition", "by_account", "what_if")
FILES = ("report.html", *(f"{name}.csv" for name in _TABLES), "settings.toml", "run.json")

_GROUPS_SHOWN = 15
_CURVE_POINTS = 80
# The scores that are shown for each group: the column, the size of its unit, and the caption.
_GROUP_SCORES = (
    ("mean_wait", HOUR, "Mean wait, in hours."),
    ("p99_wait", HOUR, "The 99th percentile of the wait, in hours, where starvation shows."),
    ("mean_bounded_slowdown", 1, "Mean bounded slowdown."),
    ("utilization", 0.01, "Utilization, in percent."),
)
_WHAT_IF_WAITS = {
    "wait_before": "Wait before",
    "wait_after": "After",
    "wait_low": "Difference from",
    "wait_high": "To",
}


def write_replay(replay: Replay, record: dict[str, Any], out: StrPath) -> None:
    """Write the report, its tables, the settings and `run.json` into the folder `out`."""
    files: dict[str, Any] = {"report.html": _page(replay, record)}
    for name in _TABLES:
        table = getattr(replay, name)
        if table is not None:
            files[f"{name}.csv"] = table
    if replay.settings is not None:
        files["settings.toml"] = replay.settings.to_toml()
    files["run.json"] = provenance("jobs replay", record | {"adjusted": replay.adjusted})
    write_folder(out, files, *files.values())
    if replay.what_if is None:  # an earlier run's would pass for this one's
        Path(out, "what_if.csv").unlink(missing_ok=True)


def _page(replay: Replay, record: dict[str, Any]) -> str:
    page = Page("The log under other policies", record)
    _add_policies(page, replay)
    if replay.what_if is not None:
        _add_what_if(page, replay.what_if)
    _add_groups(page, replay)
    page.heading("Adjusted jobs")
    adjusted = pd.DataFrame(replay.adjusted.items(), columns=["Rule", "Jobs"])
    page.table(adjusted, "Before the replay.")
    return page.render()


def _add_policies(page: Page, replay: Replay) -> None:
    replayed = replay.metrics[replay.metrics["policy"] != LOGGED]
    best = replayed.loc[replayed["mean_bounded_slowdown"].idxmin()]
    sentences = findings(replay)
    if replay.what_if is None and len(replayed) > 1:
        headline = (
            f"The best policy, {best['policy']}, gives a mean wait of "
            f"{duration_text(best['mean_wait'])} and a bounded slowdown of "
            f"{best['mean_bounded_slowdown']:,.1f}."
        )
    else:
        headline = sentences.pop(0)
    caption = "The distribution of waits. A lower line is better."
    page.summarize(
        question="How long would the log's jobs wait under other policies?",
        finding=headline,
        caveat="Users are taken to submit the same jobs at the same times.",
        trust="The waits come from a model of the scheduler.",
    )
    page.figure(_wait_curves(replay), caption)
    doubt = mismatch(replay)
    if doubt:
        page.notice(f"{doubt[0].upper()}{doubt[1:]}.")

    page.heading("Policies")
    sentences.append(f"{len(replay.waits):,} jobs on {replay.machine_size:,} processors.")
    sentences.append("A policy is named by its estimates and its backfilling.")
    if replay.settings is None:
        sentences.append("This replay knows no partitions, limits or priorities.")
    page.paragraph(" ".join(sentences))
    caption = "Bounded slowdown is flow time over run time, taken as at least 10 s."
    page.table(readable(replay.metrics), caption, [best.name])


def _wait_curves(replay: Replay) -> figures.Chart:
    figure, (panel,) = figures.panels(["Jobs that wait longer than this"])
    longest = max(replay.metrics["max_wait"].max() / HOUR, 0.01)
    shortest = min(1 / 60, longest / 300)  # a minute, unless all the waits are short
    hours = np.geomspace(shortest, longest, _CURVE_POINTS)
    for policy, style in figures.styles(replay.metrics["policy"]).items():
        waits = np.sort(replay.waits[policy].dropna() / HOUR)
        percent_longer = 100 - 100 * np.searchsorted(waits, hours, "right") / len(waits)
        style.line(panel, hours, percent_longer)
    panel.set(xscale="log", xlabel="Hours", ylabel="%")
    return figure


def _add_what_if(page: Page, what_if: pd.DataFrame) -> None:
    page.heading("Who gains and who loses")
    page.paragraph(
        "The intervals come from resampling whole weeks, or eighths of a log that has fewer than "
        "eight. They do not cover the model's own error. what_if.csv has every group."
    )
    for by, grouping in GROUPINGS.items():
        rows = what_if[what_if["by"] == by].nlargest(_GROUPS_SHOWN, "jobs").sort_index()
        table = {grouping.capitalize(): rows["group"], "Jobs": rows["jobs"]}
        for column, heading in _WHAT_IF_WAITS.items():
            table[heading] = rows[column].map(duration_text).where(rows[column].notna(), "–")
        table["Slowdown before"] = rows["slowdown_before"]
        table["Slowdown after"] = rows["slowdown_after"]
        table["Sooner, %"] = 100 * rows["gain"]
        table["Later, %"] = 100 * rows["lose"]
        page.table(pd.DataFrame(table), f"By {grouping}.")


def _add_groups(page: Page, replay: Replay) -> None:
    for by, scores in (("partition", replay.by_partition), ("account", replay.by_account)):
        if scores[by].nunique() > 1:
            page.heading(f"By {by}")
            busiest = scores.groupby(by)["jobs"].max().nlargest(_GROUPS_SHOWN).index
            _add_side_by_side(page, scores[scores[by].isin(busiest)], by)

    page.heading("By size")
    _add_side_by_side(page, replay.by_size, "processors")

    page.heading("By user")
    page.paragraph("The regular users who wait longest under any policy; by_user.csv has everyone.")
    counts = replay.by_user["jobs"]
    regular = replay.by_user[counts >= min(FEWEST_JOBS, counts.max())]
    worst_off = regular.groupby("user")["mean_wait"].max().nlargest(_GROUPS_SHOWN).index
    _add_side_by_side(page, regular.set_index("user").loc[worst_off].reset_index(), "user")


def _add_side_by_side(page: Page, scores: pd.DataFrame, by: str) -> None:
    """Add a table for each score, with a row for each group and a column for each policy."""
    for column, unit, caption in _GROUP_SCORES:
        table = scores.pivot_table(column, by, "policy", sort=False) / unit
        table.insert(0, "Jobs", scores.groupby(by)["jobs"].max())
        page.table(table.reset_index(names=by.capitalize()), caption)
