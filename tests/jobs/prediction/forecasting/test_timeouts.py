"""Forecasts for jobs that their limits may kill."""

import numpy as np
import pytest

from helpers.jobs import log_of
from somebus_sim.jobs import JobRequest, predict_jobs, train_job_model
from somebus_sim.jobs.prediction.forecasting.timeouts import needed_if_killed, with_early_ends

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")

HOUR = 3600
DAY = 24 * HOUR
# The latest runs were short, so that a model expects another short one.
MOSTLY_LONG = [8] * 15 + [1] * 5


def fits(hours, unfinished_waits=()):
    """Return a run on each day with a limit of a day, and then jobs with a limit of six hours."""
    count = len(hours)
    more = len(unfinished_waits)
    columns = {
        "submit": [*(DAY * np.arange(count)), *[DAY * count] * more],
        "wait": [*[0] * count, *unfinished_waits],
        "run": [*(HOUR * np.array(hours)), *[np.nan] * more],
        "time_limit": [DAY] * count + [6 * HOUR] * more,
    }
    return log_of(columns | {"user": "ann", "name": "fit", "processors": 4})


@pytest.fixture(scope="module")
def model():
    return train_job_model(fits([1] * 60), "last2")


def forecast(model, log, **stated):
    request = JobRequest(user="ann", time_limit="6h", **stated)
    return predict_jobs(model, log, request).iloc[0]


def test_a_limit_that_most_runs_took_is_the_predicted_run_time(model):
    new = forecast(model, fits(MOSTLY_LONG))
    queued = predict_jobs(model, fits(MOSTLY_LONG, [0, np.nan]))
    assert [new["run"], *queued["run"]] == [6 * HOUR] * 3
    for why in (new["why"], *queued["why"]):
        assert "15 of 20 recent jobs" in why and "Ask for 12:00:00." in why


def test_a_smaller_risk_is_told_only_before_the_submission(model):
    hours = [8] * 3 + [1] * 17
    new = forecast(model, fits(hours))
    assert "may kill it: 3 of 20" in new["why"] and new["run"] == HOUR
    assert predict_jobs(model, fits(hours, [0]))["why"].item() == ""


@pytest.mark.parametrize(
    ("processors", "is_warned", "is_killed"),
    [(2, True, True), (5, True, True), (8, True, False), (9, False, False), (1, False, False)],
)
def test_a_new_size_is_judged_by_a_near_one(model, processors, is_warned, is_killed):
    log = fits(MOSTLY_LONG)
    new = forecast(model, log, processors=processors)
    assert ("with 4 processors, 15 of 20" in new["why"]) == is_warned
    job = log.jobs.tail(1).assign(processors=processors, time_limit=6 * HOUR, end=np.nan)
    assert np.isfinite(needed_if_killed(log.jobs, job)).all() == is_killed
    assert not is_killed or new["run"] == 6 * HOUR


def test_later_runs_do_not_count(model):
    log = fits([1] * 60 + [8] * 20)
    request = JobRequest(user="ann", time_limit="6h")
    then = predict_jobs(model, log, request, now=60 * DAY).iloc[0]
    assert then["run"] == HOUR and "kill" not in then["why"]


def test_the_range_of_a_killed_job_still_begins_early():
    quantiles = with_early_ends(np.full((1, 100), 8.0), np.full((1, 100), 1.0))[0]
    assert quantiles[[5, 50, 95]].tolist() == [1, 8, 8]
