"""Features from the past run times of a group of similar jobs.

Each group is summarized in a `GROUP` record, which the feature tracker updates at each event of one
of its jobs. The functions are compiled into the tracker's loop.
"""

import math
from typing import Any

import numpy as np

from somebus_sim.jobs.prediction.features.records import (
    RUNNING,
    UNKNOWN,
    first_with,
    moving_average,
)
from somebus_sim.jobs.prediction.similar import NO_JOB, Grouping
from somebus_sim.support.compilation import inlined

# From the broadest to the closest. Model files store each feature as `grouping.feature`.
GROUPINGS: dict[str, Grouping] = {
    "application": ("application", "processors"),
    "user": ("user",),
    "user_size": ("user", "processors"),
    "user_application": ("user", "application"),
    "user_limit": ("user", "time_limit"),
    "user_request": ("user", "time_limit", "processors"),
    "twin": ("user", "time_limit", "processors", "name", "partition", "qos", "memory", "gpus"),
}

FEATURES = (
    "run_1",  # the run time of the finished job that was submitted last
    "run_2",  # of the one before it
    "run_3",
    "use_1",  # the share of its limit that the last one used
    "failed_1",  # 1 if it did not complete
    "limit_change",  # the new job's limit over that one's
    "run_last_ended",  # the run time of the job that ended last
    "since_end",  # the seconds since then
    "recent_run",  # a fast moving average of the run time, on a log scale
    "usual_run",  # a slow one
    "spread",  # the mean absolute deviation of the log run time
    "usual_use",  # the mean share of the limit that was used
    "brief_share",  # the share of very short runs
    "finished",  # how many jobs have finished
    "open",  # how many are queued or running
    "since_submit",  # the seconds since the last submission
    "oldest_running",  # the seconds for which the oldest running job has run
    "newest_running",
)

# The fields of a group that hold a job's row number.
ROWS = ("run_1", "run_2", "run_3", "last_ended", "last_submitted", "last_started", "first_running")
_COUNTS = ("finished", "finished_with_limit", "open")
_AVERAGES = ("recent_log_run", "usual_log_run", "spread", "usual_use", "brief_share")
GROUP = np.dtype([(name, "i4") for name in ROWS + _COUNTS] + [(name, "f4") for name in _AVERAGES])

_BRIEF = 120.0  # seconds; most jobs that crash do so sooner than this
# The weight of the newest value in each moving average. It remembers about 1 / rate jobs.
_RECENT_RATE = 0.3
_USUAL_RATE = 0.05
_SPREAD_RATE = 0.2
_SHARE_RATE = 0.15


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
    _keep_latest_three(group, row)
    group["last_ended"] = row
    group["finished"] += 1
    count = group["finished"]

    log_run = math.log1p(job["run"])
    if count > 1:
        deviation = abs(log_run - group["recent_log_run"])
        group["spread"] = moving_average(group["spread"], deviation, _SPREAD_RATE, count - 1)
    group["recent_log_run"] = moving_average(group["recent_log_run"], log_run, _RECENT_RATE, count)
    group["usual_log_run"] = moving_average(group["usual_log_run"], log_run, _USUAL_RATE, count)

    is_brief = 1.0 if job["run"] < _BRIEF else 0.0
    group["brief_share"] = moving_average(group["brief_share"], is_brief, _SHARE_RATE, count)
    if job["limit"] > 0:
        group["finished_with_limit"] += 1
        used = min(job["run"] / job["limit"], 1.0)
        group["usual_use"] = moving_average(
            group["usual_use"], used, _SHARE_RATE, group["finished_with_limit"]
        )


@inlined
def _keep_latest_three(group: Any, row: int) -> None:
    """Sort a finished job into `run_1` to `run_3`. A higher row was submitted later."""
    if row > group["run_1"]:
        group["run_3"] = group["run_2"]
        group["run_2"] = group["run_1"]
        group["run_1"] = row
    elif row > group["run_2"]:
        group["run_3"] = group["run_2"]
        group["run_2"] = row
    elif row > group["run_3"]:
        group["run_3"] = row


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
    out["finished"] = group["finished"]
    out["open"] = group["open"]
    if group["finished"]:
        _describe_finished(group, job, now, jobs, out)
    if group["last_submitted"] != NO_JOB:
        out["since_submit"] = now - jobs[group["last_submitted"]]["submit"]
    # A similar job that is still running already gives a lower bound on the run time.
    group["first_running"] = first_with(RUNNING, group["first_running"], successors, jobs)
    if group["first_running"] != NO_JOB:
        out["oldest_running"] = now - jobs[group["first_running"]]["start"]
        if jobs[group["last_started"]]["status"] == RUNNING:
            out["newest_running"] = now - jobs[group["last_started"]]["start"]


@inlined
def _describe_finished(group: Any, job: Any, now: float, jobs: np.ndarray, out: Any) -> None:
    latest = jobs[group["run_1"]]
    out["run_1"] = latest["run"]
    out["run_2"] = _run(group["run_2"], jobs)
    out["run_3"] = _run(group["run_3"], jobs)
    out["failed_1"] = latest["failed"]
    if latest["limit"] > 0:
        out["use_1"] = latest["run"] / latest["limit"]
        if job["limit"] > 0:
            out["limit_change"] = job["limit"] / latest["limit"]

    last_ended = jobs[group["last_ended"]]
    out["run_last_ended"] = last_ended["run"]
    out["since_end"] = now - last_ended["end"]

    out["recent_run"] = math.expm1(group["recent_log_run"])
    out["usual_run"] = math.expm1(group["usual_log_run"])
    out["brief_share"] = group["brief_share"]
    if group["finished"] > 1:
        out["spread"] = group["spread"]
    if group["finished_with_limit"]:
        out["usual_use"] = group["usual_use"]


@inlined
def _run(row: int, jobs: np.ndarray) -> float:
    return UNKNOWN if row == NO_JOB else jobs[row]["run"]
