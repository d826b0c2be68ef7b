"""The trust region: the neighbourhood of the best run, which gets processes of its own.

Those can follow a narrow valley that a process of the whole space would smooth away. Steps in the
region alternate with steps over the whole space, as in TREGO (Diouane and others, 2023).
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.experiments.search.acquisition.posteriors import MAX_MODELLED_RUNS
from somebus_sim.experiments.search.spaces.space import MIDDLE

# The region holds enough runs to show a slope and a curvature along each input, and a few more.
_RUNS_PER_INPUT = 3
_FURTHER_RUNS = 6
# Its candidates lie within about this share of the distance from the best run to its neighbours. So
# it shrinks with each run that fails to improve, and grows with each that moves the best one away.
_STEP_SHARE = 0.5
_LEAST_STEP = 1e-5  # of a range; with shorter steps the optimum counts as found
_PATIENCE = 2  # it is given up once this many times its runs have brought no improvement


class TrustRegion(NamedTuple):
    """A cube round the best run, just large enough to hold the runs nearest to that.

    Attributes:
        centre: The best run's point in the unit cube.
        width: The length of its sides.
        rows: The positions of the runs that it holds.
        step: About how far from the centre the next design may lie.
    """

    centre: np.ndarray
    width: float
    rows: np.ndarray
    step: float

    def magnified(self, points: np.ndarray) -> np.ndarray:
        """Return some points, moved and scaled so that the region is the unit cube."""
        return (points - self.centre) / self.width + MIDDLE


def trust_region(points: np.ndarray, runs_since_the_best: int) -> TrustRegion | None:
    """Return the region round the first of the runs' points, or `None` if it is of no use."""
    inputs = points.shape[1]
    count = min(_RUNS_PER_INPUT * inputs + _FURTHER_RUNS, MAX_MODELLED_RUNS)
    if len(points) < count or runs_since_the_best > _PATIENCE * count:
        return None
    centre = points[0]
    distances = np.linalg.norm(points - centre, axis=1)
    rows = np.argsort(distances, kind="stable")[:count]
    # It takes one run more than there are inputs to surround the centre, which is the first row.
    next_beyond_those = rows[min(inputs + 2, count - 1)]
    step = _STEP_SHARE * distances[next_beyond_those] / np.sqrt(inputs)
    if step < _LEAST_STEP:
        return None
    width = min(2 * abs(points[rows] - centre).max(), 1.0)
    return TrustRegion(centre, width, rows, step)
