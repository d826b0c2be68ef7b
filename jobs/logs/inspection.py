"""Say what a log holds and what it lacks, and check that it is fit to learn from."""

import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import OUTCOMES, SYNTHETIC, JobLog, partitions_in
from somebus_sim.jobs.logs.reading import LogFiles, read_log
from somebus_sim.jobs.logs.values.clocks import parse_moment
from somebus_sim.jobs.logs.writing import table_bytes
from somebus_sim.support.errors import InputError, counted, warn
from somebus_sim.support.outputs import StrPath, claim, write_files

if TYPE_CHECKING:
    from somebus_sim.support.reports.page import Page

FEWEST_JOBS = 50  # finished ones; with fewer, no model can be trained and tested
# The columns that a log may lack.
_OPTIONAL = (
    "time_limit",
    "wait",
    "user",
    "name",
    "partition",
    "qos",
    "account",
    "memory",
    "gpus",
    *OUTCOMES,
)


def as_log(log: JobLog | LogFiles) -> JobLog:
    """Return the log, and read it first if files are given."""
    return log if isinstance(log, JobLog) else read_log(log)


def log_name(log: JobLog) -> str:
    """Return what a report calls a log: its first file, and whether it is synthetic."""
    kind = "the synthetic log" if SYNTHETIC in log.clusters else "the log"
    if not log.files:
        return kind
    name = f"{kind} {Path(log.files[0]).name}"
    if len(log.files) > 1:
        name += f" and {counted(len(log.files) - 1, 'more file')}"
    return name


def add_notes_on_reading(page: "Page", log: JobLog) -> None:
    """Add to a report what was found in reading its log, if anything was."""
    if log.notes.empty:
        return
    notes = log.notes.assign(left_out=log.notes["left_out"].map({True: "yes", False: "no"}))
    notes.columns = ["Finding", "Left out", "Count", "Where"]
    page.heading("The log")
    page.table(notes, "What reading found.")


def moment_in(log: JobLog, now: str | float) -> float:
    """Return the Unix time that a user typed, on the log's clock."""
    if now == "now" and not log.is_zone_known:
        now = time.strftime("%Y-%m-%dT%H:%M:%S")  # the cluster's clock is taken to show the same
    return parse_moment(now, log.timezone)


def require_history(log: JobLog) -> None:
    """Refuse a log with too few finished jobs to learn from."""
    count = log.scored.sum()
    if count < FEWEST_JOBS:
        raise InputError(
            f"at least {FEWEST_JOBS} finished jobs are needed, and the log has {count}; export a "
            "longer period (a few thousand jobs give good predictions)"
        )


def gaps(log: JobLog) -> list[str]:
    """Say what a reader of results from this log must know."""
    found = []
    if SYNTHETIC in log.clusters:
        found.append("the log is synthetic, so its results describe no real machine")
    if not log.has_waits:
        found.append("the log has no waits, so only run time is predicted")
    if not log.has_requests:
        found.append("the log has no time limits, so predictions rest on history alone")
    if (log.jobs["user"] == "").all():
        found.append("the log names no users, so all jobs count as one user's")
    return found


def warn_of_gaps(log: JobLog) -> None:
    """Warn of what the log lacks, and of its negative waits and run times."""
    for gap in gaps(log):
        warn(gap)
    for note in log.notes.to_dict("records"):
        if "negative" in note["finding"]:
            warn(f"{note['count']:,} × {note['finding']}")


def inspect_log(log: JobLog | LogFiles, *, out: StrPath | None = None) -> dict[str, Any]:
    """Count what was read, what was left out and what cannot be scored, and say why.

    `out` is a `.csv` or `.parquet` file for the job table, which `read_log` takes as a log.
    """
    log = as_log(log)
    if out is not None:
        with claim(out, inputs=log.files):
            write_files({Path(out): table_bytes(log, Path(out).name)})
    jobs = log.jobs
    return {
        "files": len(log.files),
        "jobs": len(jobs),
        "scored": int(log.scored.sum()),
        "not_scored": _reasons_not_scored(log),
        "first_submit": log.clock(jobs["submit"].min()),
        "last_event": log.clock(log.last_event),
        "timezone": log.timezone,
        "users": len(set(jobs["user"].unique()) - {""}),
        "states": jobs["state"].value_counts().to_dict(),
        "waiting_by_partition": _waiting_by_partition(jobs),
        "clusters": [_cluster_summary(log, name) for name in log.clusters],
        "known_share": {name: _known_share(jobs[name]) for name in _OPTIONAL},
        "findings": log.notes.to_dict("records"),
        "limits": gaps(log),
    }


def _reasons_not_scored(log: JobLog) -> dict[str, int]:
    """Count the jobs that are not scored, each under the first reason that holds for it."""
    jobs = log.jobs.loc[~log.scored, ["start", "end", "run"]]
    has_run = jobs["run"] > 0
    conditions = {
        "not finished": jobs["end"].isna(),
        "never started": jobs["start"].isna() & ~has_run,
        "no run time": ~has_run,
    }
    reasons = np.select(list(conditions.values()), list(conditions), default="unknown wait")
    return pd.Series(reasons).value_counts().to_dict()


def _waiting_by_partition(jobs: pd.DataFrame) -> dict[str, int]:
    counts: Counter[str] = Counter()
    listed = jobs.loc[jobs["state"] == "pending", "partition"]
    for text, count in listed.value_counts().items():
        counts.update(dict.fromkeys(filter(None, partitions_in(text)), count))
    return dict(counts.most_common())


def _cluster_summary(log: JobLog, name: str) -> dict[str, Any]:
    return {
        "name": name,
        "jobs": int((log.jobs["cluster"] == name).sum()),
        "processors": log.size(name),
        "processors_from": "header or option" if name in log.processors else "peak use",
    }


def _known_share(column: pd.Series) -> float:
    is_known = column.notna() & (column != "")
    return float(is_known.mean())
