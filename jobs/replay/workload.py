"""Choose the jobs of a log that can be replayed, and count those that are left out or changed."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.history import has_lost_runs
from somebus_sim.jobs.logs.log import HOUR, LONGEST_STAY, JobLog
from somebus_sim.jobs.scheduler.obstacles import longest_times, obstacles
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings
from somebus_sim.jobs.scheduler.traces import held_processors
from somebus_sim.jobs.scheduler.translation.preemption import is_preemptible
from somebus_sim.support.errors import InputError, counted, warn

_UNFINISHED = "left out: not finished, or no run time"


@dataclass(frozen=True)
class Workload:
    """The jobs to replay.

    Attributes:
        jobs: Rows of the job table, each with a run time, `processors` and `allocated`.
        adjusted: For each cleaning rule, how many jobs it left out or changed.
        too_large: The processor-hours of each job that was left out for its size.
    """

    jobs: pd.DataFrame
    adjusted: dict[str, int]
    too_large: np.ndarray = field(default_factory=lambda: np.zeros(0))


def workload_of(log: JobLog, settings: ClusterSettings) -> Workload:
    """Return a log's finished jobs, cleaned as the settings say."""
    if settings.published:
        return _as_published(log, int(settings.total("processors")))
    jobs = log.jobs[log.jobs["run"] > 0].reset_index(drop=True)
    if jobs.empty:
        raise InputError("the log has no finished job")
    jobs = jobs.assign(processors=jobs["processors"].fillna(1), allocated=held_processors(jobs))
    # A requeued job is logged as eligible for its last run. Whether it loses any is for the replay.
    was_requeued = has_lost_runs(jobs) & is_preemptible(jobs, settings)
    jobs["eligible"] = jobs["eligible"].mask(was_requeued, jobs["submit"])
    return Workload(jobs, {_UNFINISHED: len(log.jobs) - len(jobs)})


def _as_published(log: JobLog, size: int) -> Workload:
    """Give each job the processors that it asked for, and end it at its time limit."""
    finished = log.jobs[log.jobs["run"] > 0]
    is_too_large = finished["processors"] > size
    jobs = finished[~is_too_large].reset_index(drop=True)
    if jobs.empty:
        raise InputError(f"the log has no finished job that fits {counted(size, 'processor')}")

    limit = jobs["time_limit"].where(jobs["time_limit"] > 0)
    adjusted = {
        _UNFINISHED: len(log.jobs) - len(finished),
        "left out: larger than the machine": len(finished) - len(jobs),
        "no processor count: given one processor": int(jobs["processors"].isna().sum()),
        "no request: given 60 days": int(limit.isna().sum()),
        "ran longer than its request: ended there": int((jobs["run"] > limit).sum()),
    }
    processors = np.ceil(jobs["processors"].fillna(1)).clip(1)
    run = np.minimum(jobs["run"], limit.fillna(LONGEST_STAY))
    jobs = jobs.assign(processors=processors, allocated=processors, time_limit=limit, run=run)
    left_out = finished[is_too_large]
    return Workload(jobs, adjusted, (left_out["run"] * left_out["processors"] / HOUR).to_numpy())


def without_oversized_jobs(
    workload: Workload, settings: ClusterSettings, warns_of_rules: bool
) -> Workload:
    """Leave out the jobs that are too large for their partitions, and warn that they did run.

    Jobs that only break a rule of the settings are kept.
    """
    jobs = workload.jobs
    found = obstacles(jobs, settings)
    too_large = found["size"][found["size"] != ""]
    forbidden = found["rule"][found["rule"] != ""]
    if len(too_large) == len(jobs):
        raise InputError(f"{_contradiction(jobs, too_large)}, and no job fits")
    if len(too_large):
        warn(f"{_contradiction(jobs, too_large)}; {counted(len(too_large), 'such job')} left out")
    if len(forbidden) and warns_of_rules:
        fate = f"{counted(len(forbidden), 'such job')} replayed anyway"
        warn(f"{_contradiction(jobs, forbidden)}; {fate}")

    adjusted = workload.adjusted | {"left out: too large for its partition": len(too_large)}
    fits = found["size"] == ""
    hours = (jobs["run"] * jobs["allocated"] / HOUR)[~fits]
    left_out = np.concatenate([workload.too_large, hours])
    return Workload(jobs[fits].reset_index(drop=True), adjusted, left_out)


def _contradiction(jobs: pd.DataFrame, reasons: pd.Series) -> str:
    job_id = jobs["job_id"][reasons.index[0]]
    return f"the settings contradict the log: job {job_id} ran, but {reasons.iloc[0]}"


def under_changes(workload: Workload, before: ClusterSettings, after: ClusterSettings) -> Workload:
    """Cut the jobs to a lowered maximum time, and leave out those that could no longer run.

    The jobs keep their index, and their former time limit as `logged_limit`.
    """
    jobs = workload.jobs
    longest = longest_times(jobs, after)
    is_lowered = longest < longest_times(jobs, before)
    cut = jobs.assign(
        logged_limit=jobs["time_limit"],
        time_limit=jobs["time_limit"].mask(is_lowered, np.fmin(jobs["time_limit"], longest)),
        run=jobs["run"].mask(is_lowered, np.minimum(jobs["run"], longest)),
    )

    reasons = obstacles(cut, after)
    is_new_obstacle = (reasons != "") & (obstacles(cut, before) == "")
    is_refused = is_new_obstacle.any(axis=1)
    refused = int(is_refused.sum())
    if refused == len(jobs):
        raise InputError("after the changes, no job of the log could run")

    adjusted = dict(workload.adjusted)
    killed = int(((cut["run"] < jobs["run"]) & ~is_refused).sum())
    if killed:
        adjusted["after the changes: killed at the new maximum time"] = killed
    if refused:
        adjusted["after the changes: could not run"] = refused
        first = is_refused.idxmax()
        reason = reasons.loc[first, is_new_obstacle.loc[first].idxmax()]
        warn(
            f"after the changes, {counted(refused, 'job')} could not run at all, such as job "
            f"{jobs['job_id'][first]}: {reason}"
        )
    return replace(workload, jobs=cut[~is_refused], adjusted=adjusted)
