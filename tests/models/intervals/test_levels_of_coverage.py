import numpy as np
import pytest

from somebus_sim.models.intervals.conformal import ConformalInterval
from somebus_sim.models.saving.frozen import Linear


@pytest.mark.parametrize("rows", [15, 60])
def test_intervals_hold_the_level_that_is_asked_for(rows):
    """Neither less nor more, for errors with heavy tails around a known line."""
    generator = np.random.default_rng(rows)
    line = Linear(np.array([1.0, 2.0]), 0.0)
    levels = (0.5, 0.8, 0.9)
    covered = []
    for seed in range(40):
        x = generator.random((rows + 200, 2))
        y = line.predict(x) + generator.standard_t(3, len(x))
        interval = ConformalInterval.learn(line, x[:rows], y[:rows], line.predict(x[:rows]), seed)
        inside = interval.trend.clip(x[rows:])
        truth = y[rows:] - line.predict(x[rows:]) + line.predict(inside)
        bands = [interval.predict(line, inside, level) for level in levels]
        covered.append([np.mean((band.low <= truth) & (truth <= band.high)) for band in bands])
    np.testing.assert_allclose(np.mean(covered, axis=0), levels, atol=0.05)
