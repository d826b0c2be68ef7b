"""Start times from the scheduler model alone, which needs no training."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.prediction.quantiles import quantile_at, quantiles_through
from somebus_sim.jobs.prediction.waiting.queues import Queue, in_order
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings

_LATENCY = 60.0  # seconds that a scheduler may take to start a job that fits


class SimulatedStarts:
    """Predicts the wait that is still ahead of a job. `LearnedStarts` learns to do it better."""

    def predict(
        self, log: JobLog, now: float, settings: ClusterSettings | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows of the eligible waiting jobs, quantiles of the seconds ahead, and ranges.

        The ranges are a matrix of jobs by their low and high ends.
        """
        rows, quantiles, ranges = [np.zeros(0, int)], [np.zeros((0, 100))], [np.zeros((0, 2))]
        for cluster in log.jobs["cluster"][log.jobs["state"] == "pending"].unique():
            queue = Queue(log, cluster, settings)
            if (asked := queue.present(now)) is not None:
                examples = [*self.lessons(queue, now), asked.assign(now=now, ahead=np.inf)]
                found, bounds = self.ahead(in_order(examples), now)
                rows.append(queue.rows[asked.index])
                quantiles.append(found[-len(asked) :])
                ranges.append(bounds[-len(asked) :])
        return np.concatenate(rows), np.vstack(quantiles), np.vstack(ranges)

    def lessons(self, queue: Queue, now: float) -> list[pd.DataFrame]:
        """Return the earlier examples from which `ahead` should learn."""
        return []

    def ahead(self, examples: pd.DataFrame, now: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each example's quantiles of the seconds ahead, and its 90% range."""
        played = simulated_waits(examples)
        # Later arrivals may overtake a job, and the model sees none, so the range is widened.
        soonest = np.fmin(examples["played_soonest"], played) / 3
        latest = np.fmax(np.fmax(examples["played_latest"], examples["played_by_limits"]), played)
        quantiles = quantiles_through(soonest, played, np.fmax(latest, 3 * played) + _LATENCY)
        return quantiles, np.column_stack([quantile_at(quantiles, end) for end in (0.05, 0.95)])


def simulated_waits(examples: pd.DataFrame) -> pd.Series:
    """Return the scheduler model's wait. For a job too far back to play, it is the work ahead."""
    played = examples["played"].where(np.isfinite(examples["played"]))
    return played.fillna(examples["place.work_ahead"]).clip(lower=0)
