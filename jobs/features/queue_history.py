"""What a group has waiting and running, and how long its jobs have waited."""

import math
from typing import Any

import numpy as np

from somebus_sim.jobs.features.records import NO_JOB, QUEUED, UNKNOWN, blend, first_with
from somebus_sim.support.compilation import inlined

_ROWS = ("wait_1", "wait_2", "last_submitted", "first_queued")
_SUMS = ("queued", "queued_processors", "queued_work", "running", "running_processors")
_FADING = ("hour_starts", "day_starts", "peak", "peak_jobs", "faded_at")
GROUP = np.dtype(
    [
        *((name, "i4") for name in (*_ROWS, "started")),
        *((name, "f8") for name in (*_SUMS, *_FADING, "recent", "usual", "prompt")),
    ]
)
FEATURES = (
    *("queued", "queued_share", "queued_work", "running", "running_share", "headroom"),
    *("job_headroom", "hour_drain", "day_drain", "wait_1", "wait_2", "since_start", "recent_wait"),
    *("usual_wait", "prompt_share", "oldest_queued", "newest_queued", "wait_last_submitted"),
)
_HOUR, _DAY, _MONTH = 3600.0, 86_400.0, 30 * 86_400.0
_PROMPT = 60.0


def new_groups(count: int) -> np.ndarray:
    groups = np.zeros(count, GROUP)
    for name in _ROWS:
        groups[name] = NO_JOB
    return groups


@inlined
def count_queued(group: Any, job: Any, sign: int) -> None:
    group["queued"] += sign
    group["queued_processors"] += sign * job["asked"]
    group["queued_work"] += sign * job["asked"] * job["estimate"]


@inlined
def count_running(group: Any, job: Any, sign: int) -> None:
    group["running"] += sign
    group["running_processors"] += sign * job["allocated"]


@inlined
def submitted(group: Any, row: int, successors: np.ndarray) -> None:
    if group["last_submitted"] != NO_JOB:
        successors[group["last_submitted"]] = row
    group["last_submitted"] = row
    if group["first_queued"] == NO_JOB:
        group["first_queued"] = row


@inlined
def started(group: Any, row: int, job: Any) -> None:
    _fade(group, job["start"])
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
    _fade(group, now)
    out["queued"], out["queued_share"] = group["queued"], group["queued_processors"] / size
    out["queued_work"], out["running"] = group["queued_work"] / size, group["running"]
    out["running_share"] = group["running_processors"] / size
    # Quotas are not in the log, but they show as a peak that a group does not pass.
    group["peak"] = max(group["peak"], group["running_processors"])
    group["peak_jobs"] = max(group["peak_jobs"], group["running"])
    wanted = group["running_processors"] + group["queued_processors"] + job["asked"]
    out["headroom"] = group["peak"] / wanted
    out["job_headroom"] = group["peak_jobs"] / (group["running"] + group["queued"] + 1)
    out["hour_drain"] = _drain(group["queued"], group["hour_starts"], _HOUR)
    out["day_drain"] = _drain(group["queued"], group["day_starts"], _DAY)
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
def _drain(queued: float, starts: float, period: float) -> float:
    """How long the queue would take at the recent rate of starts, if there were any."""
    return period * queued / (starts + 0.5) if starts >= 1 or not queued else UNKNOWN


@inlined
def _wait(row: int, jobs: np.ndarray) -> float:
    if row == NO_JOB or jobs[row]["start"] == UNKNOWN:
        return UNKNOWN
    return jobs[row]["start"] - jobs[row]["submit"]


@inlined
def _fade(group: Any, now: float) -> None:
    passed = now - group["faded_at"]
    if passed > 0:
        group["hour_starts"] *= math.exp(-passed / _HOUR)
        group["day_starts"] *= math.exp(-passed / _DAY)
        kept = math.exp(-passed / _MONTH)
        group["peak"] *= kept
        group["peak_jobs"] *= kept
        group["faded_at"] = now
