"""The neural networks for jobs."""

import numpy as np

from helpers.jobs import log_of
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.predictors.networks import training_rows


def test_training_drops_cancelled_jobs_and_each_applications_extremes():
    states = ["cancelled", *["completed"] * 14]
    log = log_of(
        {"submit": range(15), "wait": 0, "run": range(1, 16), "name": "a", "state": states}
    )
    assert np.flatnonzero(~training_rows(Timeline.of(log), "run", 100)).tolist() == [0, 1, 14]
