"""Features from the past run times of a group of similar jobs.

Each group is summarized in a `GROUP` record, whose `ROWS` fields refer to jobs by row number.
`run_1` to `run_3` are the most recently submitted of its finished jobs. `recent` and `usual` are a
fast and a slow moving average of the log run time, and `spread` is that of its absolute deviation.
`use` is the mean fraction of the time limit used, and `brief` the fraction of very short runs.
`limited` counts the finished jobs that had a limit, and `open` the jobs that are queued or running.
"""

import math
from typing import Any

import numpy as np

from somebus_sim.jobs.prediction.features.records import NO_JOB, RUNNING, UNKNOWN, blend, first_with
from somebus_sim.support.compilation import inlined

ROWS = ("run_1", "run_2", "run_3", "last_ended", "last_submitted", "last_started", "first_running")
_MEANS = ("recent", "usual", "spread", "use", "brief")
_COUNTS = ("finished", "limited", "open")
GROUP = np.dtype([(name, "i4") for name in (*ROWS, *_COUNTS)] + [(name, "f4") for name in _MEANS])
FEATURES = (
    *("run_1", "run_2", "run_3", "use_1", "failed_1", "limit_change", "run_last_ended"),
    *("since_end", "recent_run", "usual_run", "spread", "usual_use", "brief_share", "finished"),
    *("open", "since_submit", "oldest_running", "newest_running"),
)
_BRIEF = 120.0  # seconds; most jobs that crash do so sooner than this


@inlined
def submitted(group: Any, row: int) -> None:
    """Record that the job `row` has been submitted."""
    group["last_submitted"] = row
    group["open"] += 1


@inlined
def started(group: Any, row: int, successors: np.ndarray) -> None:
    """Record that the job `row` has started, and link it to the last one in `successors`."""
    if group["last_started"] != NO_JOB:
        successors[group["last_started"]] = row
    group["last_started"] = row
    if group["first_running"] == NO_JOB:
        group["first_running"] = row


@inlined
def finished(group: Any, row: int, job: Any) -> None:
    """Add the run time of `job`, whose row number is `row`, to the group's summary."""
    if row > group["run_1"]:
        group["run_1"], group["run_2"], group["run_3"] = row, group["run_1"], group["run_2"]
    elif row > group["run_2"]:
        group["run_2"], group["run_3"] = row, group["run_2"]
    elif row > group["run_3"]:
        group["run_3"] = row
    group["last_ended"] = row
    group["finished"] += 1
    count, logarithm = group["finished"], math.log1p(job["run"])
    if count > 1:
        group["spread"] = blend(group["spread"], abs(logarithm - group["recent"]), 0.2, count - 1)
    group["recent"] = blend(group["recent"], logarithm, 0.3, count)
    group["usual"] = blend(group["usual"], logarithm, 0.05, count)
    if job["limit"] > 0:
        group["limited"] += 1
        used = min(job["run"] / job["limit"], 1.0)
        group["use"] = blend(group["use"], used, 0.15, group["limited"])
    group["brief"] = blend(group["brief"], 1.0 if job["run"] < _BRIEF else 0.0, 0.15, count)


@inlined
def mean_of_last_two(group: Any, jobs: np.ndarray) -> float:
    """Return the mean run time in seconds of the last two finished jobs, or of the only one."""
    if group["run_2"] == NO_JOB:
        return _run(group["run_1"], jobs)
    return (_run(group["run_1"], jobs) + _run(group["run_2"], jobs)) / 2


@inlined
def describe(
    group: Any, job: Any, now: float, jobs: np.ndarray, successors: np.ndarray, out: Any
) -> None:
    """Write the group's `FEATURES` for a new job into the record `out`, where they are known."""
    if group["finished"]:
        latest, ended = jobs[group["run_1"]], jobs[group["last_ended"]]
        out["run_1"], out["failed_1"] = latest["run"], latest["failed"]
        out["run_2"], out["run_3"] = _run(group["run_2"], jobs), _run(group["run_3"], jobs)
        if latest["limit"] > 0:
            out["use_1"] = latest["run"] / latest["limit"]
            if job["limit"] > 0:
                out["limit_change"] = job["limit"] / latest["limit"]
        out["run_last_ended"], out["since_end"] = ended["run"], now - ended["end"]
        out["recent_run"] = math.expm1(group["recent"])
        out["usual_run"] = math.expm1(group["usual"])
        out["spread"] = group["spread"] if group["finished"] > 1 else UNKNOWN
        out["usual_use"] = group["use"] if group["limited"] else UNKNOWN
        out["brief_share"] = group["brief"]
    out["finished"], out["open"] = group["finished"], group["open"]
    if group["last_submitted"] != NO_JOB:
        out["since_submit"] = now - jobs[group["last_submitted"]]["submit"]
    # A similar job that is still running already gives a lower bound on the run time.
    group["first_running"] = first_with(RUNNING, group["first_running"], successors, jobs)
    if group["first_running"] != NO_JOB:
        out["oldest_running"] = now - jobs[group["first_running"]]["start"]
        if jobs[group["last_started"]]["status"] == RUNNING:
            out["newest_running"] = now - jobs[group["last_started"]]["start"]


@inlined
def _run(row: int, jobs: np.ndarray) -> float:
    return UNKNOWN if row == NO_JOB else jobs[row]["run"]
