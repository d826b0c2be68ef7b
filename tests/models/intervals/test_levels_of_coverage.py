import numpy as np
import pytest
from scipy.spatial import KDTree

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


class NearestRow:
    """Each row's held-out error is also that of the rows to which it is nearest."""

    def __init__(self, x, y):
        self.tree = KDTree(x)
        self.y = y

    def predict(self, x):
        return self.y[self.tree.query(x)[1]]


def test_an_outlier_is_not_foreseen_by_the_neighbour_that_it_misled():
    generator = np.random.default_rng(0)
    covered = []
    for seed in range(20):
        x = generator.random((400, 2))
        y = generator.standard_t(2, len(x))
        model = NearestRow(x[:100], y[:100])
        held_out = y[model.tree.query(x[:100], [2])[1].ravel()]
        interval = ConformalInterval.learn(model, x[:100], y[:100], held_out, seed)
        band = interval.predict(model, interval.trend.clip(x[100:]))
        covered.append(np.mean((band.low <= y[100:]) & (y[100:] <= band.high)))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.02)
