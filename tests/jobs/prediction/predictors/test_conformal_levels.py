"""Adaptive conformal inference."""

import numpy as np
import pytest
from scipy import stats

from somebus_sim.jobs.prediction.predictors.auto import INTERVALS
from somebus_sim.jobs.prediction.predictors.conformal import AdaptiveLevel
from somebus_sim.models.forests.forest import PROBABILITIES


def test_a_level_follows_only_the_outcomes_known_before():
    rule = AdaptiveLevel(candidates=5, miss_rate=0.25, first=1.5, step=1)
    # The first outcome is a miss, which the third row learns of. The second is a hit.
    levels, last = rule.track(
        needed=np.array([4, 0, 0]), asked=np.array([0, 10, 11]), known=np.array([10, 20, np.inf])
    )
    assert levels.tolist() == [1.5, 1.5, 2.25]
    assert last == 2


def test_intervals_that_are_too_narrow_are_widened_to_ninety_percent():
    actual = 1000 * np.random.default_rng(0).lognormal(0, 1.5, 20_000)
    quantiles = np.tile(stats.lognorm(1, scale=1000).ppf(PROBABILITIES), (len(actual), 1))
    asked = np.arange(len(actual))
    rule = AdaptiveLevel(len(INTERVALS), miss_rate=0.1, first=3.5, step=0.02)
    levels, _ = rule.track(INTERVALS.needed_levels(quantiles, actual, actual), asked, asked + 50.0)
    low, high = INTERVALS.bounds(quantiles, levels)
    is_covered = (low <= actual) & (actual <= high)
    assert is_covered[10_000:].mean() == pytest.approx(0.9, abs=0.015)
