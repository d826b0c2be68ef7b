"""Adaptive conformal inference (Gibbs and Candès, 2021), with outcomes that arrive late.

A model's own quantiles are never quite right. So each job gets several candidate answers, ordered
from narrow to wide, and the *conformal level* says which of them is used. It is a real number whose
whole part is the candidate's index. Each outcome, once it is known, raises the level if the answer
missed it and lowers it slightly if not. The share of misses then settles at the accepted rate.
"""

from dataclasses import dataclass

import numpy as np

from somebus_sim.jobs.prediction.quantiles import quantile_at

_ROUNDING_ALLOWANCE = 1.005  # the forests store their outcomes rounded, on a log scale


@dataclass(frozen=True)
class CandidateIntervals:
    """Intervals round a predicted distribution, from narrow to wide.

    Attributes:
        tails: For each candidate, the probability that it leaves out at each end.
        widenings: For each candidate, a factor that then moves both ends outwards.
    """

    tails: np.ndarray
    widenings: np.ndarray

    @classmethod
    def of(cls, tails: np.ndarray, widenings: np.ndarray) -> "CandidateIntervals":
        """Return a candidate for each of `tails`, and then the last of them widened repeatedly."""
        all_tails = np.concatenate([tails, np.full(len(widenings), tails[-1])])
        all_widenings = np.concatenate([np.ones(len(tails)), widenings])
        return cls(all_tails, all_widenings * _ROUNDING_ALLOWANCE)

    def __len__(self) -> int:
        return len(self.tails)

    def bounds(
        self, quantiles: np.ndarray, level: float | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of each row's interval at a conformal `level`, in whole seconds."""
        index = np.asarray(level).astype(int)
        low = quantile_at(quantiles, self.tails[index]) / self.widenings[index]
        high = quantile_at(quantiles, 1 - self.tails[index]) * self.widenings[index]
        return np.floor(low), np.ceil(high)

    def needed_levels(
        self, quantiles: np.ndarray, at_least: np.ndarray, at_most: np.ndarray
    ) -> np.ndarray:
        """Count for each row the candidates that miss its outcome, which is the level it needs.

        The outcome is known to lie from `at_least` to `at_most`. For an exact one they are equal.
        """
        misses = np.zeros(len(quantiles), int)
        for level in range(len(self)):
            low, high = self.bounds(quantiles, level)
            misses += (at_most < low) | (at_least > high)
        return misses


@dataclass(frozen=True)
class AdaptiveLevel:
    """The rule by which a conformal level follows the outcomes.

    Attributes:
        candidates: How many candidates there are.
        miss_rate: The accepted fraction of misses.
        first: The level before any outcome is known.
        step: The size of a step. A miss adds nearly all of it, and a hit takes away `miss_rate`
            times it.
        lowest: The level never falls below this.
    """

    candidates: int
    miss_rate: float
    first: float
    step: float
    lowest: float = 0.0

    def track(
        self,
        needed: np.ndarray,
        asked: np.ndarray,
        known: np.ndarray,
        counts_below: np.ndarray | None = None,
    ) -> tuple[np.ndarray, float]:
        """Return the level at which each row is answered, and the level reached at the end.

        A row's level depends only on the outcomes that were known before it was asked.

        Args:
            needed: For each row, the lowest level that would not have missed its outcome.
            asked: The Unix time at which each row is answered.
            known: The Unix time at which its outcome became known, or infinity.
            counts_below: If given, a row moves the level only if it was answered at a level below
                its entry here. Levels above `first` always count, or they might never come down.
        """
        outcomes = np.argsort(known, kind="stable")[: np.isfinite(known).sum()]
        known_when_asked = np.searchsorted(known[outcomes], asked).tolist()
        highest = self.candidates - 0.5

        levels = [self.first]  # before the first outcome, and after each
        for row, needed_level in zip(outcomes.tolist(), needed[outcomes].tolist(), strict=True):
            used = int(levels[known_when_asked[row]])
            level = levels[-1]
            if counts_below is None or used < counts_below[row] or used > self.first:
                is_miss = used < needed_level
                level += self.step * (is_miss - self.miss_rate)
            levels.append(min(max(level, self.lowest), highest))
        return np.array(levels)[known_when_asked], levels[-1]
