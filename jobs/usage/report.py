"""Report how a cluster's hours were requested, used and lost."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from somebus_sim.jobs.logs.inspection import as_log
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.usage import findings
from somebus_sim.jobs.usage.hours import counts_nodes, job_hours, summed, waits
from somebus_sim.jobs.usage.savings import savings
from somebus_sim.jobs.usage.waste import ranked_by_waste
from somebus_sim.support.errors import InputError, recording_warnings
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder

TABLES = ("by_account", "by_user", "by_partition", "waits", "changes")
MOST_CHANGES = 10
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
            `_used` is the CPU time and the peak memory. `processor_hours_wasted` is the sum of
            those `_lost_to_timeouts`, `_lost_to_failures` and `_idle`. Of the timeouts,
            `processor_hours_inferred` are not marked as such in the log. Unknown hours are NaN.
        by_account, by_user, by_partition: The same, with a row for each.
        waits: The waits in seconds, by partition and size.
        changes: The ten changes that would have freed the most `processor_hours`. One that is
            `inferred` rests on timeouts that the log does not mark.
        notes: What the log does not show.
        unit: `processor-hours`, or `node-hours` for a log that counts only nodes.
    """

    total: dict[str, float]
    by_account: pd.DataFrame
    by_user: pd.DataFrame
    by_partition: pd.DataFrame
    waits: pd.DataFrame
    changes: pd.DataFrame
    notes: list[str]
    unit: str = "processor-hours"

    @property
    def waste(self) -> pd.DataFrame:
        """The users who wasted any hours, with the largest waste first."""
        return ranked_by_waste(self.by_user)

    @property
    def verdict(self) -> str:
        """The main finding, which names no user."""
        return findings.verdict(self.total, self.unit)

    @property
    def largest_waste(self) -> str:
        """A sentence that names who wasted most. It is empty if the log does not show that."""
        return findings.largest_waste(self.waste, self.unit)


@recording_warnings()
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
        notes=findings.notes(log, hours),
        unit="node-hours" if counts_nodes(log) else "processor-hours",
    )


def _page(found: Usage, settings: dict[str, Any]) -> str:
    # Matplotlib is slow to import, and only a report needs it.
    from somebus_sim.support.reports.bars import bars
    from somebus_sim.support.reports.page import Page

    page = Page("How the cluster is used", settings)
    largest = _largest_users(found.by_user)
    page.summarize(
        question="Where do the cluster's hours go?",
        finding=found.verdict,
        caveat="Only what the log records is counted.",
        trust="The figures are sums over the log's jobs.",
    )
    page.figure(bars(largest, "Processor-hours"), "The users who held the most.")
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
