"""Report how a cluster's hours were requested, used and lost."""

from dataclasses import dataclass, field

import pandas as pd

from somebus_sim.jobs.logs.inspection import as_log
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.usage import findings
from somebus_sim.jobs.usage.hours import counts_nodes, job_hours, summed, waits
from somebus_sim.jobs.usage.savings import savings
from somebus_sim.jobs.usage.waste import INFERRED, ranked_by_waste
from somebus_sim.support.errors import InputError, recording_warnings
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder

TABLES = ("by_account", "by_user", "by_partition", "waits", "changes")
MOST_CHANGES = 10
_FILES = ("report.html", *(f"{name}.csv" for name in TABLES), "waste.csv", "run.json")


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
        summary: The report's `finding`, which names who wasted most, its `caveat` and its `trust`.
    """

    total: dict[str, float]
    by_account: pd.DataFrame
    by_user: pd.DataFrame
    by_partition: pd.DataFrame
    waits: pd.DataFrame
    changes: pd.DataFrame
    notes: list[str]
    unit: str = "processor-hours"
    summary: dict[str, str] = field(default_factory=dict)

    @property
    def waste(self) -> pd.DataFrame:
        """The users who wasted any hours, with the largest waste first."""
        return ranked_by_waste(self.by_user)

    @property
    def wasted(self) -> str:
        """The verb for the waste: `wasted`, or `may have wasted` if some of it is inferred."""
        return "may have wasted" if self.total[INFERRED] else "wasted"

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
            # Matplotlib is slow to import, and only a report needs it.
            from somebus_sim.jobs.usage.page import usage_page

            settings = {"logs": log.files}
            tables = [getattr(found, name) for name in TABLES]
            record = provenance("jobs usage", settings)
            page = usage_page(found, log, settings)
            write_folder(out, _FILES, page, *tables, found.waste, record)
    return found


def usage_of(log: JobLog, most_changes: int | None) -> Usage:
    """Do as `job_usage` does, and keep `most_changes` changes, or all."""
    hours = job_hours(log)
    if hours.empty:
        raise InputError("the log has no finished job, so there is no usage to report")
    one_group = pd.Series("", hours.index, name="all")
    total = summed(hours, one_group).drop(columns="all").to_dict("records")[0]
    by_user = summed(hours, log.jobs["user"])
    unit = "node-hours" if counts_nodes(log) else "processor-hours"
    return Usage(
        total=total,
        by_account=summed(hours, log.jobs["account"]),
        by_user=by_user,
        by_partition=summed(hours, log.jobs["partition"]),
        waits=waits(log),
        changes=savings(log, hours)[:most_changes],
        notes=findings.notes(log, hours),
        unit=unit,
        summary=findings.summary(log, hours, total, ranked_by_waste(by_user), unit),
    )
