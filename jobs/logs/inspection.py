"""What a log holds, and what it lacks."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import OUTCOMES, SYNTHETIC, JobLog, partitions_in
from somebus_sim.jobs.logs.reading import LogFiles, read_log
from somebus_sim.jobs.logs.values.clocks import parse_moment
from somebus_sim.jobs.logs.writing import table_bytes
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.outputs import StrPath, claim, write_files

FEWEST_JOBS = 50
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


def moment_in(log: JobLog, now: str | float) -> float:
    """Return the Unix time that a user typed, on the log's clock."""
    if now == "now" and not log.is_zone_known:
        now = time.strftime("%Y-%m-%dT%H:%M:%S")  # the cluster's clock is taken to show the same
    return parse_moment(now, log.timezone)


def require_history(log: JobLog) -> None:
    """Refuse a log with too few finished jobs to learn from."""
    if (count := log.scored.sum()) < FEWEST_JOBS:
        raise InputError(
            f"at least {FEWEST_JOBS} finished jobs are needed, and the log has {count}; export a "
            "longer period (a few thousand jobs give good predictions)"
        )


def gaps(log: JobLog) -> list[str]:
    """What a reader of results from this log must know."""
    said = {
        "the log is synthetic, so its results describe no real machine": any(
            cluster == SYNTHETIC for cluster in log.clusters
        ),
        "the log has no waits, so only run time is predicted": not log.has_waits,
        "the log has no time limits, so predictions rest on history alone": not log.has_requests,
        "the log names no users, so all jobs count as one user's": (log.jobs["user"] == "").all(),
    }
    return [text for text, holds in said.items() if holds]


def warn_of_gaps(log: JobLog) -> None:
    """Warn of what the log lacks, and of its negative waits and run times."""
    negative = [row for row in log.notes.to_dict("records") if "negative" in row["finding"]]
    for text in [*gaps(log), *(f"{row['count']:,} × {row['finding']}" for row in negative)]:
        warn(text)


def inspect_log(log: JobLog | LogFiles, *, out: StrPath | None = None) -> dict[str, Any]:
    """Count what was read, what was left out and what cannot be scored, and say why.

    `out` is a `.csv` or `.parquet` file for the job table, which `read_log` takes as a log.
    """
    log = as_log(log)
    if out is not None:
        with claim(out, inputs=log.files):
            write_files({Path(out): table_bytes(log, Path(out).name)})
    jobs, unscored = log.jobs, log.jobs[~log.scored]
    waiting = jobs["partition"][jobs["state"] == "pending"].map(partitions_in).explode()
    reasons = np.select(
        [
            unscored["end"].isna(),
            unscored["start"].isna() & ~(unscored["run"] > 0),
            ~(unscored["run"] > 0),
        ],
        ["not finished", "never started", "no run time"],
        "unknown wait",
    )
    return {
        "files": len(log.files),
        "jobs": len(jobs),
        "scored": int(log.scored.sum()),
        "not_scored": pd.Series(reasons).value_counts().to_dict(),
        "first_submit": log.clock(jobs["submit"].min()),
        "last_event": log.clock(log.last_event),
        "timezone": log.timezone,
        "users": len(set(jobs["user"].unique()) - {""}),
        "states": jobs["state"].value_counts().to_dict(),
        "waiting_by_partition": waiting[waiting != ""].value_counts().to_dict(),
        "clusters": [
            {
                "name": name,
                "jobs": int((jobs["cluster"] == name).sum()),
                "processors": log.size(name),
                "processors_from": "header or option" if name in log.processors else "peak use",
            }
            for name in log.clusters
        ],
        "known_share": {n: float((jobs[n].notna() & (jobs[n] != "")).mean()) for n in _OPTIONAL},
        "findings": log.notes.to_dict("records"),
        "limits": gaps(log),
    }
