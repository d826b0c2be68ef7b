"""Features from a group's queued and running jobs, and from its past waits.

Each group is summarized in a `GROUP` record, which the feature tracker updates at each event of one
of its jobs. The functions are compiled into the tracker's loop.
"""

import math
from typing import Any

import numpy as np

from somebus_sim.jobs.prediction.features.records import QUEUED, UNKNOWN, first_with, moving_average
from somebus_sim.jobs.prediction.similar import NO_JOB, Grouping
from somebus_sim.support.compilation import inlined

# Model files store each feature as `grouping.feature`.
GROUPINGS: dict[str, Grouping] = {
    "machine": (),
    "queue": ("partition", "qos"),
    "size": ("size_class",),
    "shape": ("size_class", "limit_class", "partition", "qos"),
    "own": ("user",),
    "own_shape": ("user", "time_limit", "processors", "partition", "qos"),
}

FEATURES = (
    "queued",  # how many of the group's jobs wait
    "queued_share",  # their processors, as a share of the machine
    "queued_work",  # the seconds for which they would fill the machine
    "running",
    "running_share",
    "headroom",  # the group's recent peak in processors, over what it would now like to use
    "job_headroom",  # the same in jobs
    "hour_drain",  # the seconds to empty its queue, at the last hour's rate of starts
    "day_drain",  # at the last day's
    "wait_1",  # the wait of the job that started last
    "wait_2",  # of the one before it
    "since_start",  # the seconds since the last start
    "recent_wait",  # a fast moving average of the wait, on a log scale
    "usual_wait",  # a slow one
    "prompt_share",  # the share of jobs that started at once
    "oldest_queued",  # the seconds for which the oldest queued job has waited
    "newest_queued",  # the same for the job that was submitted last, if it still waits
    "wait_last_submitted",  # or else its wait
)

# The fields of a group that hold a job's row number.
ROWS = ("wait_1", "wait_2", "last_submitted", "first_queued")
_TOTALS = ("queued", "queued_processors", "queued_work", "running", "running_processors")
_AVERAGES = ("recent_log_wait", "usual_log_wait", "prompt_share")
# These decay exponentially with time, and were last brought up to date at `decayed_at`.
_DECAYING = ("hour_starts", "day_starts", "peak_processors", "peak_jobs")
GROUP = np.dtype(
    [(name, "i4") for name in (*ROWS, "started")]
    + [(name, "f8") for name in (*_TOTALS, *_AVERAGES, *_DECAYING, "decayed_at")]
)

_HOUR = 3600.0
_DAY = 24 * _HOUR
_PEAK_MEMORY = 30 * _DAY  # quotas seldom change
_PROMPT = 60.0  # seconds; a job that waits no longer than this has started at once
_PRIOR_STARTS = 0.5  # is added to a count of starts, so that a rate is never near zero
# The weight of the newest value in each moving average. It remembers about 1 / rate jobs.
_RECENT_RATE = 0.3
_USUAL_RATE = 0.03
_SHARE_RATE = 0.15


@inlined
def count_queued(group: Any, job: Any, sign: int) -> None:
    """Add a job to the group's queued totals, or with a `sign` of −1 take it away."""
    group["queued"] += sign
    group["queued_processors"] += sign * job["requested"]
    group["queued_work"] += sign * job["requested"] * job["estimate"]


@inlined
def count_running(group: Any, job: Any, sign: int) -> None:
    """Add a job to the group's running totals, or with a `sign` of −1 take it away."""
    group["running"] += sign
    group["running_processors"] += sign * job["allocated"]


@inlined
def submitted(group: Any, row: int, successors: np.ndarray) -> None:
    """Record that the job `row` was submitted, and link it to the last one in `successors`."""
    if group["last_submitted"] != NO_JOB:
        successors[group["last_submitted"]] = row
    group["last_submitted"] = row
    if group["first_queued"] == NO_JOB:
        group["first_queued"] = row


@inlined
def started(group: Any, row: int, job: Any) -> None:
    """Add the wait of `job`, whose row number is `row`, to the group's summary."""
    _decay(group, job["start"])
    group["hour_starts"] += 1
    group["day_starts"] += 1
    group["wait_2"] = group["wait_1"]
    group["wait_1"] = row
    group["started"] += 1

    count = group["started"]
    wait = job["start"] - job["submit"]
    log_wait = math.log1p(wait)
    is_prompt = 1.0 if wait <= _PROMPT else 0.0
    group["recent_log_wait"] = moving_average(
        group["recent_log_wait"], log_wait, _RECENT_RATE, count
    )
    group["usual_log_wait"] = moving_average(group["usual_log_wait"], log_wait, _USUAL_RATE, count)
    group["prompt_share"] = moving_average(group["prompt_share"], is_prompt, _SHARE_RATE, count)


@inlined
def describe(
    group: Any, job: Any, now: float, size: float, jobs: np.ndarray, successors: Any, out: Any
) -> None:
    """Write the group's `FEATURES` for a new job into the record `out`, where they are known.

    `size` is the machine's number of processors.
    """
    _decay(group, now)
    _describe_usage(group, job, size, out)
    if group["started"]:
        out["wait_1"] = _wait(group["wait_1"], jobs)
        out["wait_2"] = _wait(group["wait_2"], jobs)
        out["since_start"] = now - jobs[group["wait_1"]]["start"]
        out["recent_wait"] = math.expm1(group["recent_log_wait"])
        out["usual_wait"] = math.expm1(group["usual_log_wait"])
        out["prompt_share"] = group["prompt_share"]

    group["first_queued"] = first_with(QUEUED, group["first_queued"], successors, jobs)
    if group["first_queued"] != NO_JOB:
        out["oldest_queued"] = now - jobs[group["first_queued"]]["submit"]
    last = group["last_submitted"]
    if last != NO_JOB and jobs[last]["status"] == QUEUED:
        out["newest_queued"] = now - jobs[last]["submit"]
    else:
        out["wait_last_submitted"] = _wait(last, jobs)


@inlined
def _describe_usage(group: Any, job: Any, size: float, out: Any) -> None:
    out["queued"] = group["queued"]
    out["queued_share"] = group["queued_processors"] / size
    out["queued_work"] = group["queued_work"] / size
    out["running"] = group["running"]
    out["running_share"] = group["running_processors"] / size
    out["hour_drain"] = _drain_time(group["queued"], group["hour_starts"], _HOUR)
    out["day_drain"] = _drain_time(group["queued"], group["day_starts"], _DAY)

    # The log does not record quotas, so a group's recent peak usage stands in for its quota.
    group["peak_processors"] = max(group["peak_processors"], group["running_processors"])
    group["peak_jobs"] = max(group["peak_jobs"], group["running"])
    wanted = group["running_processors"] + group["queued_processors"] + job["requested"]
    out["headroom"] = group["peak_processors"] / wanted
    out["job_headroom"] = group["peak_jobs"] / (group["running"] + group["queued"] + 1)


@inlined
def _drain_time(queued: float, starts: float, period: float) -> float:
    """Return the seconds needed to empty the queue at the recent rate of `starts` per `period`."""
    if queued and starts < 1:
        return UNKNOWN
    return period * queued / (starts + _PRIOR_STARTS)


@inlined
def _wait(row: int, jobs: np.ndarray) -> float:
    if row == NO_JOB or jobs[row]["start"] == UNKNOWN:
        return UNKNOWN
    return jobs[row]["start"] - jobs[row]["submit"]


@inlined
def _decay(group: Any, now: float) -> None:
    passed = now - group["decayed_at"]
    if passed > 0:
        group["hour_starts"] *= math.exp(-passed / _HOUR)
        group["day_starts"] *= math.exp(-passed / _DAY)
        kept_of_peak = math.exp(-passed / _PEAK_MEMORY)
        group["peak_processors"] *= kept_of_peak
        group["peak_jobs"] *= kept_of_peak
        group["decayed_at"] = now
