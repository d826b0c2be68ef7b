"""Features from a group's queued and running jobs, and from its past waits.

Each group is summarized in a `GROUP` record, whose `ROWS` fields refer to jobs by row number.
`wait_1` and `wait_2` are its last two jobs to start. `recent` and `usual` are a fast and a slow
moving average of the log wait, and `prompt` is the fraction of jobs that started at once. The
counts of recent starts and the peaks of usage decay exponentially with time.
"""

import math
from typing import Any

import numpy as np

from somebus_sim.jobs.prediction.features.records import NO_JOB, QUEUED, UNKNOWN, blend, first_with
from somebus_sim.support.compilation import inlined

ROWS = ("wait_1", "wait_2", "last_submitted", "first_queued")
_SUMS = ("queued", "queued_processors", "queued_work", "running", "running_processors")
_DECAYING = ("hour_starts", "day_starts", "peak", "peak_jobs", "decayed_at")
GROUP = np.dtype(
    [
        *((name, "i4") for name in (*ROWS, "started")),
        *((name, "f8") for name in (*_SUMS, *_DECAYING, "recent", "usual", "prompt")),
    ]
)
FEATURES = (
    *("queued", "queued_share", "queued_work", "running", "running_share", "headroom"),
    *("job_headroom", "hour_drain", "day_drain", "wait_1", "wait_2", "since_start", "recent_wait"),
    *("usual_wait", "prompt_share", "oldest_queued", "newest_queued", "wait_last_submitted"),
)
_HOUR, _DAY, _MONTH = 3600.0, 86_400.0, 30 * 86_400.0
_PROMPT = 60.0  # seconds; a job that waits no longer than this has started promptly


@inlined
def count_queued(group: Any, job: Any, sign: int) -> None:
    """Add a job to the group's queued totals, or with a `sign` of −1 take it away."""
    group["queued"] += sign
    group["queued_processors"] += sign * job["asked"]
    group["queued_work"] += sign * job["asked"] * job["estimate"]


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
    group["wait_1"], group["wait_2"] = row, group["wait_1"]
    group["started"] += 1
    wait, count = job["start"] - job["submit"], group["started"]
    group["recent"] = blend(group["recent"], math.log1p(wait), 0.3, count)
    group["usual"] = blend(group["usual"], math.log1p(wait), 0.03, count)
    group["prompt"] = blend(group["prompt"], 1.0 if wait <= _PROMPT else 0.0, 0.15, count)


@inlined
def describe(
    group: Any, job: Any, now: float, size: float, jobs: np.ndarray, successors: Any, out: Any
) -> None:
    """Write the group's `FEATURES` for a new job into the record `out`, where they are known."""
    _decay(group, now)
    out["queued"], out["queued_share"] = group["queued"], group["queued_processors"] / size
    out["queued_work"], out["running"] = group["queued_work"] / size, group["running"]
    out["running_share"] = group["running_processors"] / size
    # The log does not record quotas, so a group's recent peak usage stands in for its quota.
    group["peak"] = max(group["peak"], group["running_processors"])
    group["peak_jobs"] = max(group["peak_jobs"], group["running"])
    wanted = group["running_processors"] + group["queued_processors"] + job["asked"]
    out["headroom"] = group["peak"] / wanted
    out["job_headroom"] = group["peak_jobs"] / (group["running"] + group["queued"] + 1)
    out["hour_drain"] = _drain_time(group["queued"], group["hour_starts"], _HOUR)
    out["day_drain"] = _drain_time(group["queued"], group["day_starts"], _DAY)
    if group["started"]:
        out["wait_1"], out["wait_2"] = _wait(group["wait_1"], jobs), _wait(group["wait_2"], jobs)
        out["since_start"] = now - jobs[group["wait_1"]]["start"]
        out["recent_wait"] = math.expm1(group["recent"])
        out["usual_wait"] = math.expm1(group["usual"])
        out["prompt_share"] = group["prompt"]
    group["first_queued"] = first_with(QUEUED, group["first_queued"], successors, jobs)
    if group["first_queued"] != NO_JOB:
        out["oldest_queued"] = now - jobs[group["first_queued"]]["submit"]
    last = group["last_submitted"]
    if last != NO_JOB and jobs[last]["status"] == QUEUED:
        out["newest_queued"] = now - jobs[last]["submit"]
    else:
        out["wait_last_submitted"] = _wait(last, jobs)


@inlined
def _drain_time(queued: float, starts: float, period: float) -> float:
    """Return the seconds needed to empty the queue at the recent rate of `starts` per `period`."""
    return period * queued / (starts + 0.5) if starts >= 1 or not queued else UNKNOWN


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
        kept = math.exp(-passed / _MONTH)
        group["peak"] *= kept
        group["peak_jobs"] *= kept
        group["decayed_at"] = now
