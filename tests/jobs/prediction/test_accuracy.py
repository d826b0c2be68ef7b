"""Accuracy and the other scores."""

import numpy as np
import pandas as pd
import pytest

from somebus_sim.jobs.prediction.accuracy import accuracy, most_accurate, score_jobs


def test_scores_worked_by_hand():
    rows = {"actual": [0, 200], "predicted": [30, 100], "low": 0, "high": 150}
    scores = score_jobs(pd.DataFrame(rows).assign(model="m", target="wait")).iloc[0]
    names = ["accuracy", "mae", "median_percentage_error", "wape", "underestimates", "coverage"]
    assert scores[names].tolist() == [0.75, 65, 25, 0.65, 0.5, 0.5]


def test_accuracy_is_symmetric_and_has_a_floor_for_each_target():
    assert accuracy([10, 40, 0], [40, 10, 120], "run") == pytest.approx([0.25, 0.25, 1 / 120])
    assert accuracy([10, 40, 0], [40, 10, 120], "wait") == pytest.approx([1, 1, 0.5])
    assert np.isnan(accuracy(np.nan, 5, "run"))


def test_the_most_accurate_point_is_the_likeliest_mode_unless_errors_cost():
    three_modes = np.repeat([10.0, 300, 9000], [40, 25, 35])[None]
    assert most_accurate(three_modes, "run", error_cost=0) == 10
    assert most_accurate(three_modes, "run", error_cost=1) == 300
