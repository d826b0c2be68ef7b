"""Describe the jobs that wait in a cluster's queue, now and at earlier moments.

An *example* is one waiting job at one moment: its features, the Unix time `now`, and the seconds
that were still `ahead` of it. These are infinite if it has not started yet.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.prediction.waiting.features import queue_features
from somebus_sim.jobs.prediction.waiting.history import History, Moment, ranks_within
from somebus_sim.jobs.prediction.waiting.lookahead import MOST_SIMULATED, Lookahead
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings

JOBS_READ = 60_000  # of those that have ended, to bound the time
# The examples of one moment resemble each other, and those of one user still more.
_MOST_EXAMPLES_OF_A_MOMENT = 40
_MOST_EXAMPLES_OF_A_USER = 20
_LONG_QUEUE = 400  # where queues are longer than this, fewer moments are taken, to bound the time
_MANY_PLACEMENTS = 10_000  # the same holds for the product of a queue's length and the nodes


class Queue:
    """The latest jobs of one cluster. `rows` are their places in the log."""

    def __init__(self, log: JobLog, cluster: str, settings: ClusterSettings | None = None) -> None:
        rows = np.flatnonzero(log.jobs["cluster"] == cluster)
        has_ended = log.jobs["end"].notna().to_numpy()[rows]
        self.rows = np.union1d(rows[~has_ended], rows[has_ended][-JOBS_READ:])
        self.has_settings = settings is not None
        self._log = log
        self._history = History(log.jobs.iloc[self.rows])
        self._lookahead = Lookahead(self._history, settings)

    def present(self, now: float) -> pd.DataFrame | None:
        """Describe every eligible job that waits now, or return `None` if there is none."""
        moment = self._history.at(now)
        if len(moment.waiting) == 0:
            return None
        priorities = self._log.queue_state(self._history.jobs.iloc[moment.waiting])["priority"]
        return self._describe(moment, priorities.to_numpy() if priorities.notna().any() else None)

    def one_more(self, now: float, new_jobs: int) -> pd.DataFrame:
        """Describe each of the log's last `new_jobs` as if it alone of them had joined now.

        The components of a heterogeneous job join together, and have one description.
        """
        moment = self._history.at(now)
        first_new = len(self.rows) - new_jobs
        others = moment.waiting[moment.waiting < first_new]
        described = []
        new_ids = self._history.jobs["job_id"].iloc[first_new:]
        is_further_component = new_ids.str.contains(r"\+[1-9]").to_numpy(bool)
        beginnings = np.flatnonzero(~is_further_component)
        for rows in np.split(np.arange(first_new, len(self.rows)), beginnings[1:]):
            with_job = replace(moment, waiting=np.append(others, rows))
            described.append(self._describe(with_job, only_last=True).tail(1))
        return pd.concat(described)

    def examples(self, since: float, now: float, spacing: int, most: int) -> Iterator[pd.DataFrame]:
        """Yield examples for each of up to `most` moments between two Unix times, the last first.

        A moment follows every `spacing` submissions. A job that left the queue without starting
        gives no example.
        """
        history = self._history
        generator = np.random.default_rng(0)
        for time in self._moments(since, now, spacing, most):
            moment = history.at(time)
            rows = generator.permutation(moment.waiting)
            rows = rows[np.isfinite(history.start[rows]) | np.isinf(history.left[rows])]
            rows = rows[ranks_within(history.group["user"][rows]) < _MOST_EXAMPLES_OF_A_USER]
            rows = rows[:_MOST_EXAMPLES_OF_A_MOMENT]
            if len(rows):
                features = self._describe(moment).loc[rows]
                yield features.assign(now=time, ahead=history.start[rows] - time)

    def latest_examples(self, now: float, jobs: int, most: int) -> list[pd.DataFrame]:
        """Return examples for up to `most` moments among the latest submissions of so many jobs."""
        submits = self._history.submit[-jobs:]
        spacing = len(submits) // most + 1
        return list(self.examples(submits[0], now, spacing, most))

    def _moments(self, since: float, now: float, spacing: int, most: int) -> np.ndarray:
        """Return evenly spaced Unix times, from the last so that it is among them."""
        history = self._history
        times = np.unique(history.submit[spacing::spacing] + 1)
        times = times[(times > since) & (times < now)]
        if len(times) == 0:
            return times
        joined = np.searchsorted(np.sort(history.joined), times)
        left = np.searchsorted(np.sort(np.maximum(history.left, history.joined)), times)
        # On a pool, a simulation takes time in proportion to the square of the queue's length.
        lengths = joined - left
        costs = np.minimum(lengths, MOST_SIMULATED) ** 2 / _LONG_QUEUE**2
        costs = np.maximum(costs, (lengths + 1) * self._lookahead.units / _MANY_PLACEMENTS)
        affordable = max(int(most / max(costs.mean(), 1)), 1)
        step = len(times) // affordable + 1
        return times[::-step]

    def _describe(
        self, moment: Moment, priorities: np.ndarray | None = None, only_last: bool = False
    ) -> pd.DataFrame:
        timezone = self._log.timezone
        return queue_features(
            self._history, self._lookahead, moment, timezone, priorities, only_last
        )


def in_order(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Join examples in the order of their moments."""
    return pd.concat(parts, ignore_index=True).sort_values("now", kind="stable")
