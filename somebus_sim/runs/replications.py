"""Independent replications of a run, and the statistics over them. Every workload shares these."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import stdtrit

from somebus_sim.support.errors import InputError
from somebus_sim.support.running.runner import Runner

DEFAULT_REPLICATIONS = 8
_AT_ONCE = 64  # replications whose counts are held in memory before they are pooled
_FEWEST_DELIVERIES = 10  # in a replication; fewer give no usable mean
_SMALLEST_DRIFT = 0.01  # a smaller change between the halves of a run does not matter
_DRIFT_CONFIDENCE = 0.9999  # so that a sweep of many designs raises few false alarms
_TINY = 1e-300  # keeps 0 / 0 from being NaN


@dataclass(frozen=True)
class Observation:
    """What one replication observed.

    Attributes:
        measures: The values whose means and confidence intervals are wanted. One may be NaN.
        drift: The `relative_change` of some quantities from the first half to the second.
        counts: Anything that is pooled over the replications by adding, such as a histogram.
    """

    measures: list[float]
    drift: np.ndarray = field(default_factory=lambda: np.zeros(0))
    counts: Mapping[str, Any] = field(default_factory=dict)


class Replications:
    """A growing set of independent replications.

    Args:
        observe: Runs the replication with a given number, from 0. It may be sent to a worker.
        workers: The number of processes that share the replications.

    Attributes:
        totals: The sums of the observations' `counts`.
    """

    def __init__(self, observe: Callable[[int], Observation], workers: int = 1) -> None:
        self.totals: dict[str, Any] = {}
        self._observe = observe
        self._runner = Runner(workers)
        self._measures: list[list[float]] = []
        self._drifts: list[np.ndarray] = []

    def __len__(self) -> int:
        return len(self._measures)

    @property
    def samples(self) -> np.ndarray:
        """The measures, with a row for each replication."""
        return np.array(self._measures)

    def means(self) -> list[float]:
        """Return the mean of each measure."""
        return self.samples.mean(axis=0).tolist()

    def half_widths(self) -> list[float]:
        """Return the half-width of each mean's 95% interval, or none after a single replication."""
        if len(self) < 2:
            return []
        return half_width(self.samples).tolist()

    def has_drift(self) -> bool:
        """Say whether something changes between the runs' halves, significantly and by over 1%."""
        if len(self) < 2:
            return False
        drifts = np.array(self._drifts)
        threshold = np.maximum(half_width(drifts, _DRIFT_CONFIDENCE), _SMALLEST_DRIFT)
        return bool((abs(drifts.mean(axis=0)) > threshold).any())

    def extend(self, count: int) -> None:
        """Run further replications until there are `count` in all."""
        for first in range(len(self), count, _AT_ONCE):
            numbers = range(first, min(first + _AT_ONCE, count))
            for observation in self._runner.map(self._observe, numbers, stage=""):
                self._add(observation)

    def extend_to_precision(self, precision: float, budget: int) -> bool:
        """Run replications until each half-width is at most this fraction of its mean.

        Return whether that was reached within `budget` replications.
        """
        count = max(len(self), DEFAULT_REPLICATIONS)  # fewer could look precise by luck
        while True:
            self.extend(min(count, budget))
            allowed = np.maximum(precision * self.samples.mean(axis=0), _TINY)
            excess = np.nanmax(half_width(self.samples) / allowed)
            if excess <= 1:
                return True
            if len(self) == budget:
                return False
            # A half-width falls as the root of the count. Its estimate is noisy, so each step aims
            # to narrow it by a factor of only 1.1 to 2.
            narrowing = min(max(excess, 1.1), 2)
            count = math.ceil(len(self) * narrowing**2)

    def _add(self, observation: Observation) -> None:
        self._measures.append(observation.measures)
        self._drifts.append(observation.drift)
        for name, count in observation.counts.items():
            if name in self.totals:
                self.totals[name] = self.totals[name] + count
            else:
                self.totals[name] = count


def half_width(samples: np.ndarray, confidence: float = 0.95) -> np.ndarray:
    """Return the half-width of Student's t confidence interval for the mean of each column."""
    standard_error = samples.std(axis=0, ddof=1) / math.sqrt(len(samples))
    return stdtrit(len(samples) - 1, (1 + confidence) / 2) * standard_error


def relative_change(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the change from the first values to the second, as a fraction of their mean."""
    return 2 * (second - first) / np.maximum(first + second, _TINY)


def check_deliveries(deliveries: float, cycles: float) -> None:
    """Raise `InputError` if a replication delivered too few messages to be measured."""
    if deliveries < _FEWEST_DELIVERIES:
        raise InputError(
            f"a run of {cycles:,.0f} cycles is too short to measure this design: it delivered "
            f"only {deliveries:.0f} messages; raise `cycles=`"
        )
