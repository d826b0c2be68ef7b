"""Start times of the jobs that already wait."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers.jobs import log_of
from somebus_sim.jobs import (
    example_log,
    load_job_model,
    predict_jobs,
    train_job_model,
)
from somebus_sim.jobs.prediction.waiting.history import History
from somebus_sim.jobs.prediction.waiting.lookahead import SIMULATIONS, Lookahead

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")

LOG = example_log(1500)

MOMENTS = LOG.jobs["submit"][1050:1450:40] + 1


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m"
    train_job_model(LOG.as_of(LOG.jobs["submit"][1000]), out=path)
    return load_job_model(path)


def test_a_simulation_by_hand():
    # Like jobs have run for 100 s, two at a time. Two have run for 30 s now, and three wait.
    columns = {"submit": [0, 0, *[200] * 5], "wait": [0] * 4 + [100, 100, 200], "run": 100}
    history = History(log_of(columns | {"time_limit": 400}).jobs)
    found = pd.DataFrame(Lookahead(history, None).simulate(history.at(230))[0], columns=SIMULATIONS)
    assert found["simulated"].tolist() == [70, 70, 170]
    assert found["simulated_by_limits"].tolist() == [370, 370, 770]


def test_the_queue_model_beats_the_forecast_from_submission(model):
    scores = []
    for own in (model, replace(model, _starts=None)):
        said = pd.concat(predict_jobs(own, LOG, now=now).assign(at=now) for now in MOMENTS)
        both = said[said["state"] == "pending"].merge(LOG.jobs.dropna(subset="wait"), on="job_id")
        waited = both["at"] - both["submit"]
        ratio = (both["wait_x"] - waited).clip(60) / (both["wait_y"] - waited).clip(60)
        covered = both["wait_y"].between(both["wait_low"], both["wait_high"]).mean()
        scores.append((np.minimum(ratio, 1 / ratio).mean(), covered))
    assert scores[0][0] > scores[1][0] and 0.75 < scores[0][1] <= 1


def test_what_happens_later_moves_no_answer(model):
    now = MOMENTS.iloc[3]
    jobs = LOG.jobs.dropna(subset="run")
    later = jobs.assign(
        wait=jobs["wait"].mask(jobs["start"] >= now + 1, jobs["wait"] + 7777),
        run=jobs["run"].mask(jobs["end"] >= now + 1, 2 * jobs["run"]),
    )
    first, second = (predict_jobs(model, log_of(each, 320), now=now) for each in (jobs, later))
    assert (first["state"] == "pending").any()
    pd.testing.assert_frame_equal(first, second)
