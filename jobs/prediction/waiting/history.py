"""One cluster's recent jobs as arrays, from which the queue at any moment can be rebuilt."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY, stuck_after
from somebus_sim.jobs.prediction.similar import applications
from somebus_sim.jobs.scheduler.traces import eligible_times, held_processors, in_use

MEMORY = 21 * DAY  # how far back a moment looks
# The ways to group jobs. `place` is a queue, and `batch` holds jobs that were submitted alike.
GROUPINGS = {
    "machine": [],
    "place": ["partition", "qos"],
    "size": ["size_class"],
    "user": ["user"],
    "batch": ["user", "partition", "qos", "processors", "time_limit"],
    "partition": ["partition"],
    "application": ["user", "processors", "time_limit", "application"],
}


@dataclass(frozen=True)
class Moment:
    """The rows of the jobs that waited, that ran and that had lately ended, at the time `now`.

    Waiting jobs are in the order in which they became eligible.
    """

    now: float
    waiting: np.ndarray
    running: np.ndarray
    ended: np.ndarray

    @property
    def started(self) -> np.ndarray:
        """The rows of the jobs that ran or had lately ended."""
        return np.concatenate([self.ended, self.running])


class History:
    """The columns of a job table, in Unix times and seconds. What has not happened is infinite.

    The arrays hold the future of earlier moments too. So whatever describes a `Moment` may read the
    start only of its `started` rows, and the end only of its `ended` rows.

    Attributes:
        joined: When each job became eligible.
        left: When it left the queue, by starting or otherwise.
        group: For each of `GROUPINGS`, each job's group.
        reached: For a grouping, the processors and jobs that its group ran just after each start.
    """

    def __init__(self, jobs: pd.DataFrame) -> None:
        self.jobs = jobs = jobs.reset_index(drop=True)
        self.submit, self.limit = jobs["submit"].to_numpy(), jobs["time_limit"].to_numpy()
        self.joined = np.where(jobs["hold"] != "", np.inf, eligible_times(jobs))
        is_placed = jobs["wait"].notna()
        self.start = jobs["start"].where(is_placed).fillna(np.inf).to_numpy()
        self.end = np.fmin(jobs["end"], stuck_after(jobs)).fillna(np.inf).to_numpy()
        is_unplaced = ~is_placed & (jobs["start"].notna() | jobs["run"].notna())
        self.left = np.where(is_unplaced, -np.inf, np.minimum(self.start, self.end))
        self.asked, self.held = (
            np.ceil(jobs["processors"].fillna(1)).to_numpy(),
            held_processors(jobs),
        )
        keys = jobs.assign(
            size_class=np.ceil(np.log2(self.asked)), application=applications(jobs["name"])
        )
        self.group = {
            name: keys.groupby([*columns, "cluster"], dropna=False, sort=False).ngroup().to_numpy()
            for name, columns in GROUPINGS.items()
        }
        spans = pd.DataFrame({"start": jobs["start"].where(is_placed), "end": self.end})
        self.reached = {
            name: np.column_stack(
                [
                    in_use(spans, each, self.group[name], spans["start"].to_numpy())
                    for each in (self.held, np.ones(len(jobs)))
                ]
            )
            for name in ("machine", "place", "partition", "user")
        }

    def at(self, now: float) -> Moment:
        """Return the queue as it stood at the Unix time `now`."""
        known = np.searchsorted(self.submit, now, "right")
        start, end = self.start[:known], self.end[:known]
        waiting = np.flatnonzero((self.joined[:known] <= now) & (self.left[:known] > now))
        ended = np.flatnonzero((start <= now) & (end <= now) & (end > now - MEMORY))
        return Moment(
            now,
            waiting[np.argsort(self.joined[waiting], kind="stable")],
            np.flatnonzero((start <= now) & (end > now)),
            ended[np.argsort(end[ended], kind="stable")],
        )

    def peaks(self, moment: Moment, grouping: str) -> np.ndarray:
        """Return the most processors and jobs that each group has lately run at once."""
        group, rows = self.group[grouping], moment.started
        found = np.zeros((2, group.max() + 1))
        for most, reached in zip(found, self.reached[grouping][rows].T, strict=True):
            np.maximum.at(most, group[rows], reached)
        return found.T
