"""The report on a cluster's usage."""

from typing import TYPE_CHECKING, Any

from somebus_sim.jobs.logs.inspection import add_notes_on_reading
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.usage import tables
from somebus_sim.jobs.usage.findings import hours_text, question_of
from somebus_sim.jobs.usage.waste import ranked_by_waste
from somebus_sim.support.reports.bars import bars
from somebus_sim.support.reports.page import Page

if TYPE_CHECKING:
    from somebus_sim.jobs.usage.report import Usage

_MOST_ROWS = 50  # of accounts, users or partitions on the page; the CSV files have them all
_MOST_WASTERS = 20
_GROUPS_DRAWN = 8
_TERMS = {
    "wasted": "held by a job that timed out or failed, or left idle by any other job.",
    "requested": "the processors asked for, times the time limit.",
    "processors busy": "the CPU time, as a share of the hours held.",
    "memory filled": "the peak memory, as a share of the memory asked for.",
}


def usage_page(usage: "Usage", log: JobLog, settings: dict[str, Any]) -> str:
    """Return the report's HTML."""
    page = Page("How the cluster is used", settings, _TERMS)
    page.summarize(question=question_of(log), **usage.summary)
    _add_waste(page, usage)
    if not usage.changes.empty:
        page.heading("What would free the most")
        caption = (
            "Each change is for one application of one user. A shorter time limit frees hours "
            "only in the scheduler's plan, so those come later. A smaller request covers 95% of "
            "the past runs, so one in twenty might need more."
        )
        page.table(tables.changes_table(usage.changes, usage.unit), caption)
    _add_groups(page, usage)
    if not usage.waits.empty:
        page.heading("Waits")
        caption = "The time from when a job was free to start until it started."
        page.table(tables.waits_table(usage.waits), caption)
    if usage.notes:
        page.heading("What the log does not show")
        for note in usage.notes:
            page.paragraph(note)
    add_notes_on_reading(page, log)
    return page.render()


def _add_waste(page: Page, usage: "Usage") -> None:
    """Rank the users by their waste or, where that cannot be done, show what can."""
    named = [rows for rows in (usage.by_user, usage.by_account) if tables.has_names(rows)]
    groups = named[0] if named else usage.by_user.assign(user="all jobs")
    whose = f"The {groups.columns[0]}s that" if named else ""
    ranking = ranked_by_waste(groups)
    if ranking.empty:
        largest = groups.head(_GROUPS_DRAWN)
        held = largest["processor_hours_held"].set_axis(tables.hours_table(largest).iloc[:, 0])
        caption = f"{whose} held the most" if named else "What was held"
        page.figure(bars(held, text=hours_text), f"{caption}, in {usage.unit}.")
        return

    table = tables.waste_table(ranking.head(_MOST_WASTERS))
    parts = tables.parts_of_waste(ranking.head(_MOST_WASTERS)).set_axis(table.iloc[:, 0])
    wasted = usage.wasted
    caption = f"{whose} {wasted} the most" if named else f"What the jobs {wasted}"
    chart = bars(parts.head(_GROUPS_DRAWN), text=hours_text, stacked=True)
    page.figure(chart, f"{caption}, in {usage.unit}.")
    if named:
        page.heading(f"Who {wasted} most")
        page.table(table, f"In {usage.unit}.", percent=tables.FRACTIONS)


def _add_groups(page: Page, usage: "Usage") -> None:
    for groups in (usage.by_partition, usage.by_account, usage.by_user):
        if not tables.has_names(groups):
            continue
        grouping = groups.columns[0]
        page.heading(f"By {grouping}")
        caption = f"In {usage.unit}, unless a heading says otherwise. A dash means unknown."
        if groups["processor_hours_used"].notna().any():
            caption += " What was used counts only the jobs that were measured."
        if len(groups) > _MOST_ROWS:
            caption += f" These {_MOST_ROWS} held the most; by_{grouping}.csv has all."
        page.table(tables.hours_table(groups.head(_MOST_ROWS)), caption, percent=tables.FRACTIONS)
