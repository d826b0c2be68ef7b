"""The report of a replay, which compares the scheduling policies or shows a what-if."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.inspection import add_notes_on_reading
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.replay.report import tables
from somebus_sim.jobs.replay.report.findings import (
    FEWEST_JOBS,
    GROUPINGS,
    question_of,
    summary_of,
    wait_unit,
    who_gains_and_loses,
)
from somebus_sim.jobs.replay.scoring.scores import CHANGED, LOGGED, Replay
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.bars import BarPanel, bars
from somebus_sim.support.reports.page import Page

_TABLES = (
    "metrics",
    "comparison",
    "lost_work",
    "by_size",
    "by_user",
    "waits",
    "by_partition",
    "by_account",
    "what_if",
)
FILES = ("report.html", *(f"{name}.csv" for name in _TABLES), "settings.toml", "run.json")

_GROUPS_SHOWN = 15
_CURVE_POINTS = 80
_CURVE_RANGE = 1e4  # the longest wait over the shortest that the curves show
_TERMS = {
    "bounded slowdown": "a job's time from submission to end, over its run time (at least 10 s). "
    "1 means no wait.",
    "utilization": "the share of the processors' time in which they ran jobs.",
}
# A policy's name has two parts: where its run times come from, and how it backfills.
_PARTS_OF_NAMES = {
    "request": "expects each job to run for its time limit",
    "exact": "knows each run time in advance, which no real scheduler can",
    "last2": "expects the mean of the user's last two run times",
    "auto": "expects the run time that a model learned from earlier jobs",
    "none": "starts jobs strictly in turn",
    "fcfs": "fills idle processors with the earliest jobs that fit",
    "shortest": "fills idle processors with the shortest jobs that fit",
    "slurm": "fills idle processors as Slurm does",
    "greedy": "starts any job that fits, and reserves nothing",
}


def write_replay(replay: Replay, log: JobLog, record: dict[str, Any], out: StrPath) -> None:
    """Write the report, its tables, the settings and `run.json` into the folder `out`."""
    files: dict[str, Any] = {"report.html": _page(replay, log, record)}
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


def _page(replay: Replay, log: JobLog, record: dict[str, Any]) -> str:
    title = "Scheduling policies" if replay.what_if is None else "A what-if on the cluster"
    page = Page(title, record, _TERMS | _policy_terms(replay))
    page.summarize(question=question_of(replay, log), **summary_of(replay))
    jobs = replay.comparison["jobs"][0]
    page.figure(_main_scores(replay), f"Lower is better. The waits are of the same {jobs:,} jobs.")

    if not replay.lost_work.empty:
        page.heading("Lost work")
        caption = (
            "A job that does not finish loses all its work, since a log shows no checkpoints. "
            "One that starts again loses its earlier runs."
        )
        _add_table(page, tables.lost_work_table(replay), caption)
    if replay.what_if is not None:
        _add_what_if(page, replay, replay.what_if)
    _add_policies(page, replay)
    _add_groups(page, replay)
    adjusted = [(rule, count) for rule, count in replay.adjusted.items() if count]
    if adjusted:
        page.heading("Jobs left out or changed")
        caption = f"{len(replay.waits):,} of the log's {len(log.jobs):,} jobs were replayed."
        page.table(pd.DataFrame(adjusted, columns=["Rule", "Jobs"]), caption)
    add_notes_on_reading(page, log)
    return page.render()


def _add_table(page: Page, table: pd.DataFrame, caption: str, best: int | None = None) -> None:
    page.table(table, caption, [] if best is None else [best], percent=tables.FRACTIONS)


def _policy_terms(replay: Replay) -> dict[str, str]:
    """Explain the name of each policy."""
    terms = {}
    for policy in replay.comparison["policy"]:
        if policy != CHANGED:
            estimates, _, rule = policy.partition("/")
            backfill = _PARTS_OF_NAMES.get(rule, f"backfills by the rule {rule}")
            terms[policy] = f"{_PARTS_OF_NAMES[estimates]}, and {backfill}."
    return terms


def _main_scores(replay: Replay) -> list[BarPanel]:
    """Draw what the finding says: the lost work if there is any, and the waits."""
    unit = wait_unit(replay)
    rows = replay.comparison.set_index("policy")
    if replay.what_if is not None:
        rows = rows.loc[[replay.present_policy, CHANGED]].set_axis(["before", "after"])
    elif len(rows) == 1:
        rows = replay.metrics.set_index("policy")  # which has the log's own waits too
    rows = rows.rename(index=tables.policy_names(replay))

    panels = []
    if rows["lost_jobs"].any():
        title = f"Jobs lost, of {len(replay.waits):,} replayed"
        panels.append(bars(rows["lost_jobs"], title, text="{:,.0f}".format))
    if rows["lost_hours"].any():
        panels.append(bars(rows["lost_hours"], "Processor-hours lost", text="{:,.0f}".format))
    panels.append(bars(rows["mean_wait"], "Mean wait", text=unit.text))
    if len(panels) == 1:
        slowdowns = rows["mean_bounded_slowdown"]
        panels.append(bars(slowdowns, "Bounded slowdown", text="{:,.1f}".format))
    return panels


def _add_what_if(page: Page, replay: Replay, what_if: pd.DataFrame) -> None:
    page.heading("Who gains and who loses")
    for sentence in who_gains_and_loses(replay):
        page.paragraph(sentence)
    page.paragraph(
        "Waits and bounded slowdowns are means over the jobs that start both before and after. "
        "The intervals come from resampling whole weeks, or eighths of a log that has fewer than "
        "eight. They do not cover the model's own error. what_if.csv has every group."
    )
    for by, grouping in GROUPINGS.items():
        rows = what_if[what_if["by"] == by]
        if len(rows) == 1:  # it is the whole cluster, and may have no name
            continue
        caption = f"By {grouping}."
        if len(rows) > _GROUPS_SHOWN:
            caption = f"By {grouping}: the {_GROUPS_SHOWN} that lose or submit the most jobs."
        shown = rows.nlargest(_GROUPS_SHOWN, ["lost_jobs_after", "all_jobs"])
        if by == "processors":
            shown = shown.sort_index()
        heading = "Processors" if by == "processors" else grouping.capitalize()
        _add_table(page, tables.what_if_table(replay, shown, heading), caption)


def _add_policies(page: Page, replay: Replay) -> None:
    page.heading("Waits under each policy")
    caption = "The waits of the same jobs under each policy."
    best = None
    if replay.what_if is None and len(replay.comparison) > 1:
        best = replay.comparison["policy"].tolist().index(replay.best_policy)
        caption += " The recommended one is highlighted."
    _add_table(page, tables.policy_table(replay), caption, best)
    if len(replay.comparison) > 1:
        caption = "Differences from the present policy. An interval that holds 0 may be chance."
        _add_table(page, tables.differences_table(replay), caption)
    page.figure(_wait_curves(replay), "How many jobs wait how long. A lower line is better.")


def _wait_curves(replay: Replay) -> figures.Chart:
    chart, (panel,) = figures.panels([""])
    unit = wait_unit(replay)
    names = tables.policy_names(replay)
    policies = replay.metrics["policy"].tolist()
    shared = replay.waits.dropna(subset=[policy for policy in policies if policy != LOGGED])
    longest = max(replay.metrics["max_wait"].max(), 1) / unit.seconds
    times = np.geomspace(longest / _CURVE_RANGE, longest, _CURVE_POINTS)
    styles = figures.styles(names[policy] for policy in policies)
    for policy in policies:
        waits = np.sort(shared[policy].dropna() / unit.seconds)
        percent_longer = 100 - 100 * np.searchsorted(waits, times, "right") / max(len(waits), 1)
        styles[names[policy]].line(panel, times, percent_longer)
    panel.set(xscale="log", xlabel=f"Wait, {unit.name}", ylabel="Jobs that wait longer, %")
    return chart


def _add_groups(page: Page, replay: Replay) -> None:
    for by, scores in (("partition", replay.by_partition), ("account", replay.by_account)):
        if scores[by].nunique() > 1:
            page.heading(f"By {by}")
            if scores[by].nunique() > _GROUPS_SHOWN:
                page.paragraph(f"The {_GROUPS_SHOWN} with the most jobs. by_{by}.csv has all.")
            busiest = scores.groupby(by)["jobs"].max().nlargest(_GROUPS_SHOWN).index
            _add_side_by_side(page, replay, scores.set_index(by).loc[busiest].reset_index(), by)

    page.heading("By size")
    _add_side_by_side(page, replay, replay.by_size, "processors")

    if replay.by_user["user"].nunique() > 1:
        page.heading("By user")
        page.paragraph("The regular users who wait longest under any policy. by_user.csv has all.")
        counts = replay.by_user["jobs"]
        regular = replay.by_user[counts >= min(FEWEST_JOBS, counts.max())]
        worst_off = regular.groupby("user")["mean_wait"].max().nlargest(_GROUPS_SHOWN).index
        shown = regular.set_index("user").loc[worst_off].reset_index()
        _add_side_by_side(page, replay, shown, "user")


def _add_side_by_side(page: Page, replay: Replay, scores: pd.DataFrame, by: str) -> None:
    """Add a table for each score, with a row for each group and a column for each policy."""
    unit = wait_unit(replay)
    names = tables.policy_names(replay)
    captions = {
        "mean_wait": f"Mean wait, in {unit.name}.",
        "p99_wait": f"The wait that 99% of the jobs stay within, in {unit.name}.",
        "mean_bounded_slowdown": "Mean bounded slowdown.",
        "utilization": "Utilization by these jobs.",
    }
    if replay.what_if is not None:  # its own tables have the means
        del captions["mean_wait"], captions["mean_bounded_slowdown"]
    for column, caption in captions.items():
        table = scores.pivot_table(column, by, "policy", sort=False).rename(columns=names)
        if column.endswith("_wait"):
            table /= unit.seconds
        percent = []
        if column == "utilization":  # which counts every job that ran, shared or not
            percent = list(table)
        else:
            table.insert(0, "Jobs", scores.groupby(by)["jobs"].max())
        table = table.rename(index={"": tables.NAMELESS}).reset_index(names=by.capitalize())
        page.table(table, caption, percent=percent)
