"""Describe the jobs that wait in a cluster's queue, now and at earlier moments."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.prediction.waiting.features import queue_features
from somebus_sim.jobs.prediction.waiting.history import History
from somebus_sim.jobs.prediction.waiting.lookahead import MOST_PLAYED, Lookahead, ranks_within
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings

JOBS_READ = 60_000
_ROWS_A_MOMENT, _ROWS_A_USER = 40, 20
_LONG_QUEUE = 400  # where queues are longer than this, fewer moments are taken, to bound the time


class Queue:
    """The latest jobs of one cluster. `rows` are their places in the log."""

    def __init__(self, log: JobLog, cluster: str, settings: ClusterSettings | None = None) -> None:
        rows = np.flatnonzero(log.jobs["cluster"] == cluster)
        is_finished = log.jobs["end"].notna().to_numpy()[rows]
        self.rows = rows[~is_finished | (np.cumsum(is_finished[::-1])[::-1] <= JOBS_READ)]
        self._log, self._history = log, History(log.jobs.iloc[self.rows])
        self._lookahead = Lookahead(self._history, settings)

    def present(self, now: float) -> pd.DataFrame | None:
        """Describe every eligible job that waits now."""
        if not len((moment := self._history.at(now)).waiting):
            return None
        stated = self._log.queue_state(self._history.jobs.iloc[moment.waiting])["priority"]
        priorities = stated.to_numpy() if stated.notna().any() else None
        return queue_features(
            self._history, self._lookahead, moment, self._log.timezone, priorities
        )

    def one_more(self, now: float, probes: int) -> pd.DataFrame:
        """Describe each of the log's last `probes` jobs as if it alone of them had joined now."""
        moment, first = self._history.at(now), len(self.rows) - probes
        others = moment.waiting[moment.waiting < first]
        described = (
            queue_features(
                self._history,
                self._lookahead,
                replace(moment, waiting=np.append(others, row)),
                self._log.timezone,
            )
            for row in range(first, len(self.rows))
        )
        return pd.concat(each.tail(1) for each in described)

    def examples(self, since: float, now: float, spacing: int, most: int) -> Iterator[pd.DataFrame]:
        """Yield some waiting jobs of each moment, with `now` and the seconds that were `ahead`.

        `ahead` is infinite for a job that still waits. One that never started is left out.
        """
        history, random = self._history, np.random.default_rng(0)
        times = np.unique(history.submit[spacing::spacing] + 1)
        times = times[(times > since) & (times < now)]
        # The count of the jobs that waited at each moment tells what describing it would cost.
        lengths = np.searchsorted(np.sort(history.joined), times) - np.searchsorted(
            np.sort(np.maximum(history.left, history.joined)), times
        )
        costs = np.minimum(lengths, MOST_PLAYED) ** 2 / _LONG_QUEUE**2
        affordable = int(most / max(costs.mean(), 1)) if len(times) else 0
        step = len(times) // max(affordable, 1) + 1
        for moment in map(history.at, times[::-step]):  # from the last, so that it is among them
            waiting = random.permutation(moment.waiting)
            waiting = waiting[np.isfinite(history.start[waiting]) | np.isinf(history.left[waiting])]
            waiting = waiting[ranks_within(history.group["user"][waiting]) < _ROWS_A_USER][
                :_ROWS_A_MOMENT
            ]
            if len(waiting):
                features = queue_features(history, self._lookahead, moment, self._log.timezone)
                yield features.loc[waiting].assign(
                    now=moment.now, ahead=history.start[waiting] - moment.now
                )


def in_order(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Join examples in the order of their moments."""
    return pd.concat(parts, ignore_index=True).sort_values("now", kind="stable")
