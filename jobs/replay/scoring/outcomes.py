"""What became of each job under one policy, and the work that was lost."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import HOUR
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings

# The ways in which a replay loses work.
KILLED = "killed"  # at a new maximum time
CANNOT_RUN = "cannot_run"  # it is refused, or it waits for ever
CANCELLED = "cancelled"  # by preemption
RESTARTED = "restarted"  # after preemption; the job finishes, and only its earlier runs are lost
TOO_LARGE = "too_large"  # for the replayed machine, so that no policy is given the job

_SHORTEST_RUN = 10  # seconds; briefer jobs would dominate the slowdown
_COLUMNS = ["policy", "reason", "jobs", "processor_hours", "share_of_jobs", "share_of_hours"]


@dataclass(frozen=True)
class Outcome:
    """What one policy gave.

    Attributes:
        wait, run: Each job's seconds until its last start, and in its last run. The wait of a job
            that never ran is NaN.
        cluster: The settings, if they are known.
        suspended: The seconds for which each job was suspended after its start.
        losses: The processor-hours that each job lost, with a column for each reason.
    """

    wait: pd.Series
    run: pd.Series
    cluster: ClusterSettings | None
    suspended: pd.Series
    losses: pd.DataFrame

    @cached_property
    def slowdown(self) -> pd.Series:
        """Each job's bounded slowdown."""
        flow = self.wait + self.suspended + self.run
        return (flow / self.run.clip(_SHORTEST_RUN)).clip(1)

    @cached_property
    def is_lost(self) -> pd.Series:
        """Which jobs do not finish."""
        return (self.losses.drop(columns=RESTARTED, errors="ignore") > 0).any(axis=1)


def logged_outcome(jobs: pd.DataFrame, cluster: ClusterSettings | None) -> Outcome:
    """Return what the log itself records."""
    never_suspended = pd.Series(0.0, jobs.index)
    return Outcome(jobs["wait"], jobs["run"], cluster, never_suspended, jobs[[]])


def simulated_outcome(
    jobs: pd.DataFrame, simulated: pd.DataFrame, cluster: ClusterSettings
) -> Outcome:
    """Set what `typical_replay` gave for some of the `jobs` against what they all had to do.

    A job that does not finish loses all its work, since a log does not show any checkpoints.
    """
    simulated = simulated.reindex(jobs.index)
    work = processor_hours(jobs)
    cannot_run = simulated["wait"].isna()
    is_cancelled = simulated["is_cancelled"].eq(True) & ~cannot_run
    is_killed = (simulated["run"] < jobs["run"]) & ~cannot_run & ~is_cancelled
    finishes = ~(cannot_run | is_cancelled | is_killed)
    discarded = simulated["discarded"] * jobs["allocated"] / HOUR
    losses = pd.DataFrame(
        {
            KILLED: work.where(is_killed, 0),
            CANNOT_RUN: work.where(cannot_run, 0),
            CANCELLED: work.where(is_cancelled, 0),
            RESTARTED: discarded.where(finishes, 0),
        }
    )
    return Outcome(simulated["wait"], simulated["run"], cluster, simulated["suspended"], losses)


def processor_hours(jobs: pd.DataFrame) -> pd.Series:
    """Return the work of each job of a workload."""
    return jobs["run"] * jobs["allocated"] / HOUR


def lost_work(
    jobs: pd.DataFrame, outcomes: dict[str, Outcome], too_large: np.ndarray
) -> pd.DataFrame:
    """Return a row for each simulated policy and each reason for which it loses any work.

    `too_large` holds the processor-hours of the jobs that were left out for their size. The shares
    are of those and the `jobs` together.
    """
    all_jobs = len(jobs) + len(too_large)
    all_hours = processor_hours(jobs).sum() + too_large.sum()
    rows = []
    for policy, outcome in outcomes.items():
        by_reason = {reason: hours.to_numpy() for reason, hours in outcome.losses.items()}
        by_reason[TOO_LARGE] = too_large
        for reason, hours in by_reason.items():
            count = np.count_nonzero(hours)
            if count:
                total = hours.sum()
                rows.append((policy, reason, count, total, count / all_jobs, total / all_hours))
    return pd.DataFrame(rows, columns=_COLUMNS)
