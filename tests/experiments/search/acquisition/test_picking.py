"""The loop that picks designs, on cases that can be worked by hand."""

import numpy as np
import pytest

from somebus_sim.experiments.search.acquisition.picking import (
    Distance,
    Uncertainty,
    VarianceReduction,
    pick,
)

LINE = np.linspace(0, 1, 9)[:, None]


def test_farthest_points_halve_the_widest_gap():
    assert pick(Distance(LINE, tried=LINE[:1]), 4) == [8, 4, 2, 6]


def test_only_open_candidates_are_picked_and_each_once():
    is_open = np.isin(np.arange(9), [1, 2])
    assert pick(Distance(LINE, tried=LINE[:0]), 5, is_open) == [1, 2]


def test_a_score_is_the_variance_that_the_run_removes():
    prior = np.exp(-10 * (LINE - LINE.T) ** 2)
    noise = 0.01

    def total_variance(rows):
        observed = prior[np.ix_(rows, rows)] + noise * np.eye(len(rows))
        return np.trace(prior - prior[:, rows] @ np.linalg.solve(observed, prior[rows]))

    acquisition = VarianceReduction(LINE, [Uncertainty(prior.copy(), noise, np.ones(9))])
    assert pick(acquisition, 1) == [4]
    acquisition.add(4)
    assert acquisition.scores()[1] == pytest.approx(total_variance([4]) - total_variance([4, 1]))
