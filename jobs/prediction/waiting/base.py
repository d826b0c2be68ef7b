"""The interface of a predictor of start times, and the simplest one, which needs no training."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.quantiles import HIGH, LOW, quantile_at, quantiles_through
from somebus_sim.jobs.prediction.waiting.queues import Queue, in_order

_LATENCY = 60.0  # seconds that a scheduler may take to start a job that fits
# Later arrivals may overtake a job, and a simulation sees none. So its interval is at least this
# factor wide on each side.
_WIDENING = 3

_CALIBRATION_MOMENTS = 80  # at most, to bound the time
_CALIBRATION_JOBS = 3000  # the latest submissions, over which the moments are spread
_FEWEST_CALIBRATED = 40  # examples; with fewer, the 5% at each end would rest on a single one


class StartPredictor(ABC):
    """Predicts the wait that is still ahead of the jobs in a queue."""

    def recent_examples(self, queue: Queue, now: float) -> list[pd.DataFrame]:
        """Return the examples from which `ahead` should learn before it answers."""
        return []

    @abstractmethod
    def ahead(self, examples: pd.DataFrame, now: float) -> tuple[np.ndarray, np.ndarray]:
        """Predict the seconds ahead for `examples`, which are as `Queue.examples` makes them.

        Returns:
            A row of quantiles for each example, and a row with the two ends of its 90% interval.
        """


@dataclass(frozen=True)
class SimulatedStarts(StartPredictor):
    """Takes the start times from simulations of the scheduler alone.

    A simulation misses later arrivals and whatever rules it is not told of. `calibrated` measures
    how far its intervals must be widened for that.

    Attributes:
        knows_policy: Whether the cluster's settings are known. If not, an interval also takes in
            the simulations with fair share and with greedy backfilling, in which jobs overtake.
        earlier: The factor by which the low end of each interval is divided.
        later: The factor by which the high end is multiplied, after `usual_wait` has been added.
        usual_wait: In seconds. It lets a job wait long that the simulations would start at once.
    """

    knows_policy: bool = True
    earlier: float = 1.0
    later: float = 1.0
    usual_wait: float = _LATENCY

    @classmethod
    def calibrated(cls, queue: Queue, now: float) -> Self:
        """Simulate earlier moments of a queue, and widen each end so that 5% lay beyond it.

        This is conformalized quantile regression (Romano, Patterson and Candès, 2019), with a
        score for each end. No interval gets narrower.
        """
        parts = queue.latest_examples(now, _CALIBRATION_JOBS, _CALIBRATION_MOMENTS)
        if not parts:
            return cls(queue.has_settings)
        return cls.fit(in_order(parts), now, queue.has_settings)

    @classmethod
    def fit(cls, examples: pd.DataFrame, now: float, knows_policy: bool) -> Self:
        """Calibrate on `examples`, of which some may still wait at the Unix time `now`."""
        low, _, high = cls(knows_policy).bounds(examples)
        elapsed = now - examples["now"].to_numpy()
        waited = np.minimum(examples["ahead"].to_numpy(), elapsed)
        # An interval counts once it has ended, whether or not its job has started. To count just
        # the jobs that have started would leave out the long waits.
        has_ended = high <= elapsed
        if has_ended.sum() < _FEWEST_CALIBRATED:
            return cls(knows_policy)
        usual_wait = max(float(np.median(waited[has_ended])), _LATENCY)
        too_late = (waited + usual_wait) / (high + usual_wait)
        too_early = (low + _LATENCY) / (waited + _LATENCY)
        # No job starts before an interval that begins at once, so such intervals show nothing.
        could_be_early = (low > _LATENCY) & (low <= elapsed)
        earlier = _factor(too_early[could_be_early])
        later = _factor(too_late[has_ended])
        return cls(knows_policy, earlier, later, usual_wait)

    def ahead(self, examples: pd.DataFrame, now: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the simulated wait as the median, in an interval that covers all simulations."""
        quantiles = quantiles_through(*self.bounds(examples))
        intervals = np.column_stack([quantile_at(quantiles, LOW), quantile_at(quantiles, HIGH)])
        return quantiles, intervals

    def bounds(self, examples: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the low end, the median and the high end of each example's wait."""
        median = simulated_waits(examples)
        soonest = np.fmin(examples["simulated_soonest"], median)
        if not self.knows_policy:
            overtaking = examples[["simulated_fairly", "simulated_greedily"]].min(axis=1)
            soonest = np.fmin(soonest, overtaking.clip(lower=0))
        latest = np.fmax(examples["simulated_latest"], examples["simulated_by_limits"])
        latest = latest.where(np.isfinite(latest))
        low = soonest / _WIDENING
        high = np.fmax(latest, _WIDENING * median) + _LATENCY

        low = np.maximum((low + _LATENCY) / self.earlier - _LATENCY, 0)
        high = (high + self.usual_wait) * self.later - self.usual_wait
        return low.to_numpy(), median.to_numpy(), high.to_numpy()


def _factor(ratios: np.ndarray) -> float:
    """Return the factor that covers 95% of the ratios by which one end of the intervals missed."""
    if len(ratios) < _FEWEST_CALIBRATED:
        return 1.0
    return max(float(np.quantile(ratios, HIGH)), 1.0)


def simulated_waits(examples: pd.DataFrame) -> pd.Series:
    """Return each example's simulated wait or, if it has none, the seconds of work ahead of it."""
    simulated = examples["simulated"].where(np.isfinite(examples["simulated"]))
    return simulated.fillna(examples["place.work_ahead"]).clip(lower=0)
