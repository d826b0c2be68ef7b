"""One cluster's recent jobs as arrays, from which the queue at any moment can be rebuilt."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY, stuck_after
from somebus_sim.jobs.prediction.similar import SAME_WORK_AND_LIMIT, Grouping, Runs, SimilarJobs
from somebus_sim.jobs.scheduler.traces import eligible_times, held_processors, in_use

LOOK_BACK = 21 * DAY  # a job that ended longer ago is no part of a moment

# Model files store each feature as `grouping.feature`.
GROUPINGS: dict[str, Grouping] = {
    "machine": (),
    "place": ("partition", "qos"),
    "size": ("size_class",),
    "user": ("user",),
    "batch": ("user", "partition", "qos", "processors", "time_limit"),  # jobs submitted alike
    "partition": ("partition",),
    "application": SAME_WORK_AND_LIMIT,
}
# The groupings whose groups a scheduler may hold to a quota.
WITH_QUOTAS = ("machine", "place", "partition", "user")


@dataclass(frozen=True)
class Moment:
    """The rows of the jobs that waited, that ran and that had lately ended, at the time `now`.

    Waiting jobs are in the order in which they became eligible, and ended ones in that of ending.
    """

    now: float
    waiting: np.ndarray
    running: np.ndarray
    ended: np.ndarray

    @property
    def started(self) -> np.ndarray:
        """The rows of the jobs that ran or had lately ended."""
        return np.concatenate([self.ended, self.running])


class Usage(NamedTuple):
    """Numbers of processors in use and of running jobs, in two arrays of one length."""

    processors: np.ndarray
    jobs: np.ndarray


class History:
    """The columns of a job table, in Unix times and seconds. What has not happened is infinite.

    The arrays hold the future of earlier moments too. So whatever describes a `Moment` may read the
    start only of its `started` rows, and the end only of its `ended` rows.

    Attributes:
        joined: When each job became eligible.
        left: When it left the queue, by starting or otherwise.
        requested, held: The processors that it asked for, and those that it was given.
        group: For each of `GROUPINGS`, the number of each job's group.
    """

    def __init__(self, jobs: pd.DataFrame) -> None:
        jobs = jobs.reset_index(drop=True)
        self.jobs = jobs
        self.submit = jobs["submit"].to_numpy()
        self.limit = jobs["time_limit"].to_numpy()
        self.requested = np.ceil(jobs["processors"].fillna(1)).to_numpy()
        self.held = held_processors(jobs)

        start = jobs["start"].where(jobs["wait"].notna())
        self.joined = np.where(jobs["hold"] != "", np.inf, eligible_times(jobs))
        self.start = start.fillna(np.inf).to_numpy()
        self.end = np.fmin(jobs["end"], stuck_after(jobs)).fillna(np.inf).to_numpy()
        # A job that ran after an unknown wait cannot be placed in time, so it never waits here.
        is_unplaced = jobs["wait"].isna() & (jobs["start"].notna() | jobs["run"].notna())
        self.left = np.where(is_unplaced, -np.inf, np.minimum(self.start, self.end))

        self._similar = SimilarJobs(jobs, ended=np.where(start.notna(), self.end, np.inf))
        self.group = {name: self._similar.groups(columns) for name, columns in GROUPINGS.items()}

        # What each job's group ran just after the job's start.
        spans = pd.DataFrame({"start": start, "end": self.end})
        self._usage_at_start = {}
        for name in WITH_QUOTAS:
            self._usage_at_start[name] = Usage(
                processors=in_use(spans, self.held, self.group[name], start.to_numpy()),
                jobs=in_use(spans, np.ones(len(jobs)), self.group[name], start.to_numpy()),
            )

    def at(self, now: float) -> Moment:
        """Return the queue as it stood at the Unix time `now`."""
        submitted = slice(np.searchsorted(self.submit, now, "right"))
        end = self.end[submitted]
        has_started = self.start[submitted] <= now
        waiting = np.flatnonzero((self.joined[submitted] <= now) & (self.left[submitted] > now))
        ended = np.flatnonzero(has_started & (end <= now) & (end > now - LOOK_BACK))
        return Moment(
            now=now,
            waiting=waiting[np.argsort(self.joined[waiting], kind="stable")],
            running=np.flatnonzero(has_started & (end > now)),
            ended=ended[np.argsort(end[ended], kind="stable")],
        )

    def latest_runs(self, moment: Moment, grouping: str, rows: np.ndarray, count: int) -> Runs:
        """Return for each of `rows` the last `count` jobs of its group among `moment.ended`."""
        just_after = np.nextafter([moment.now - LOOK_BACK, moment.now], np.inf)
        return self._similar.latest(
            GROUPINGS[grouping], rows, count, since=just_after[0], before=just_after[1]
        )

    def peaks(self, moment: Moment, grouping: str) -> Usage:
        """Return the most that each group has lately run at once, by the group's number."""
        rows = moment.started
        group = self.group[grouping]
        usage = self._usage_at_start[grouping]
        peaks = Usage(np.zeros(group.max() + 1), np.zeros(group.max() + 1))
        np.maximum.at(peaks.processors, group[rows], usage.processors[rows])
        np.maximum.at(peaks.jobs, group[rows], usage.jobs[rows])
        return peaks


def sum_before_within(groups: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Return for each entry the sum of `amounts` over the earlier entries of its group."""
    order = np.argsort(groups, kind="stable")
    sorted_groups = groups[order]
    sum_before = np.cumsum(amounts[order]) - amounts[order]
    first_of_group = np.searchsorted(sorted_groups, sorted_groups)
    found = np.empty(len(groups))
    found[order] = sum_before - sum_before[first_of_group]
    return found


def ranks_within(groups: np.ndarray) -> np.ndarray:
    """Return for each entry the number of earlier entries of its group."""
    return sum_before_within(groups, np.ones(len(groups)))
