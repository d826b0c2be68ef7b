"""Report how a cluster's hours were requested, used and lost."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from somebus_sim.jobs.logs.inspection import as_log
from somebus_sim.jobs.logs.log import JobLog, is_partly_measured
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.usage.hours import counts_nodes, job_hours, summed, waits
from somebus_sim.jobs.usage.savings import savings
from somebus_sim.support.errors import InputError, counted
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder

TABLES = ("by_account", "by_user", "by_partition", "waits", "changes")
MOST_CHANGES = 10
_NEARLY_ALL = 0.995  # which is printed as 100%
_FILES = ("report.html", *(f"{name}.csv" for name in TABLES), "run.json")
_MOST_ROWS = 50  # of accounts, users or partitions on the page; the CSV files have them all
_USERS_DRAWN = 8
_CAPTIONS = {
    "changes": "The changes that would have freed the most, in processor-hours. A shorter time "
    "limit frees hours only in the scheduler's plan, so those come later.",
    "by_partition": "A resource is requested for the time limit, and held for the run time.",
    "by_account": f"The {_MOST_ROWS} accounts that held the most.",
    "by_user": f"The {_MOST_ROWS} users who held the most.",
    "waits": "Seconds from becoming eligible to starting.",
}


@dataclass(frozen=True)
class Usage:
    """The result of `job_usage`.

    Attributes:
        total: The count of finished `jobs`, and their hours. Processors, GPUs and gigabytes of
            memory are `_requested` for the time limit and `_held` for the run time. What was
            `_used` is the CPU time and the peak memory. Unknown hours are NaN.
        by_account, by_user, by_partition: The same, with a row for each.
        waits: The waits in seconds, by partition and size.
        changes: The ten changes that would have freed the most `processor_hours`.
        notes: What the log does not show.
    """

    total: dict[str, float]
    by_account: pd.DataFrame
    by_user: pd.DataFrame
    by_partition: pd.DataFrame
    waits: pd.DataFrame
    changes: pd.DataFrame
    notes: list[str]

    @property
    def verdict(self) -> str:
        """The main finding, in a sentence or two."""
        jobs = counted(int(self.total["jobs"]), "job")
        held = self.total["processor_hours_held"]
        efficiency = self.total["processor_efficiency"]
        text = f"{jobs} held {held:,.0f} processor-hours"
        if not math.isnan(efficiency):
            text += f", and kept them {efficiency:.0%} busy"
        timeouts = self.total["processor_hours_lost_to_timeouts"] / held if held else 0
        failures = self.total["processor_hours_lost_to_failures"] / held if held else 0
        return (
            f"{text}. {timeouts:.1%} went to jobs that timed out, "
            f"and {failures:.1%} to jobs that failed."
        )


def job_usage(log: JobLog | LogFiles, *, out: StrPath | None = None) -> Usage:
    """Add up what the finished jobs requested, held, used and lost. `out` is a report's folder."""
    log = as_log(log)
    with claim(out, _FILES, log.files):
        found = usage_of(log, MOST_CHANGES)
        if out is not None:
            settings = {"logs": log.files}
            tables = (getattr(found, name) for name in TABLES)
            record = provenance("jobs usage", settings)
            write_folder(out, _FILES, _page(found, settings), *tables, record)
    return found


def usage_of(log: JobLog, most_changes: int | None) -> Usage:
    """Do as `job_usage` does, and keep `most_changes` changes, or all."""
    hours = job_hours(log)
    if hours.empty:
        raise InputError("the log has no finished job, so there is no usage to report")
    one_group = pd.Series("", hours.index, name="all")
    total = summed(hours, one_group).drop(columns="all")
    return Usage(
        total=total.to_dict("records")[0],
        by_account=summed(hours, log.jobs["account"]),
        by_user=summed(hours, log.jobs["user"]),
        by_partition=summed(hours, log.jobs["partition"]),
        waits=waits(log),
        changes=savings(log, hours)[:most_changes],
        notes=_notes(log, hours),
    )


def _notes(log: JobLog, hours: pd.DataFrame) -> list[str]:
    """Say what the log does not show."""
    notes = []
    measures = {"CPU time": "processor_hours_used", "peak memory": "memory_gb_hours_used"}
    if counts_nodes(log):
        notes.append(
            "The log counts only nodes, so these are node-hours, and CPU time is left out."
        )
        del measures["CPU time"]
    for what, column in measures.items():
        share = hours[column].notna().mean()
        if share == 0:
            notes.append(f"The log gives no {what}.")
        elif share < _NEARLY_ALL:
            notes.append(
                f"The log gives the {what} of {share:.0%} of the jobs, and the used hours count "
                "only those."
            )
    if hours["gpu_hours_held"].sum() > 0:
        notes.append("A log does not show how busy the GPUs were.")
    partly_measured = int(is_partly_measured(log.jobs).sum())
    if partly_measured:
        notes.append(
            f"For {counted(partly_measured, 'job')} the log gives the memory of only one task or "
            "node. From Slurm, `somebus jobs export` writes the total wherever it was measured."
        )
    return notes


def _page(found: Usage, settings: dict[str, Any]) -> str:
    # Matplotlib is slow to import, and only a report needs it.
    from somebus_sim.support.reports import figures
    from somebus_sim.support.reports.page import Page

    page = Page("How the cluster is used", settings)
    largest = _largest_users(found.by_user)
    figure = figures.grouped_bars(largest, "Processor-hours", figures.colours(largest))
    page.open_with(found.verdict, figure, "The users who held the most.")
    for note in found.notes:
        page.notice(note)
    for name, caption in _CAPTIONS.items():
        table = getattr(found, name)
        if name.startswith("by_"):
            table = table.head(_MOST_ROWS)
        page.heading(_heading(name))
        page.table(table.dropna(axis=1, how="all").rename(columns=_heading), caption)
    return page.render()


def _largest_users(by_user: pd.DataFrame) -> pd.DataFrame:
    """Return the processor-hours of the users who held the most, for a bar chart."""
    names = {f"processor_hours_{kind}": kind for kind in ("requested", "held", "used")}
    hours = by_user.head(_USERS_DRAWN).set_index("user")[list(names)]
    return hours.rename(columns=names).dropna(axis=1, how="all").fillna(0)


def _heading(name: str) -> str:
    return name.replace("_", " ").capitalize().replace("Gpu", "GPU").replace("gb", "GB")
