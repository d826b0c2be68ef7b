"""Advice on time limits."""

import numpy as np
import pytest

from helpers.advice import solver_log
from helpers.jobs import log_of
from somebus_sim.jobs import (
    JobRequest,
    advise_limit,
    example_log,
    predict_jobs,
    train_job_model,
)
from somebus_sim.jobs.advice.limits import advised_limits, limit_for
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.forecasting.snapshot import completed

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def test_advised_limits_keep_the_risk_and_see_no_future():
    log = example_log(3000)
    advice = advised_limits(Timeline.of(log), 1500, 0.05, 0)["advised"]
    jobs = log.jobs[1500:]
    assert (
        0.01 < (jobs["run"] > advice).mean() < 0.06 and (advice / jobs["time_limit"]).mean() < 0.7
    )
    earlier = advised_limits(Timeline.of(log.as_of(jobs["submit"][2200])), 1500, 0.05, 0)["advised"]
    assert earlier.equals(advice[: len(earlier)])


def test_a_limit_is_shortened_or_lengthened():
    job = JobRequest(user="ann", name="solver", processors=16)
    advice = advise_limit(solver_log(), job)
    assert 1 < advice.advised / (4375 * np.exp(1.645 * 0.15)) < 1.3
    assert advise_limit(solver_log(limit=1200), job).advised == 1800
    # Neither a limit that is new to the application, nor one that is far too short, misleads it.
    for limit in (60_000, 3600):
        slow = JobRequest(user="ann", name="solver", processors=2, time_limit=limit)
        advice = advise_limit(solver_log(), slow)
        assert 22_000 < advice.advised < 45_000
        assert advice.run == pytest.approx(21_000, rel=0.1)


def runs_of_fit(count, run, **columns):
    usual = {"wait": 0, "user": "ann", "name": "fit", "state": "completed", "time_limit": 7200}
    return log_of({"submit": 10_000 * np.arange(count), "run": run} | usual | columns)


def limit_of(log, time_limit, **options):
    job = completed(log, JobRequest(user="ann", name="fit", time_limit=time_limit), log.last_event)
    return limit_for(log, job, 0.05, **options)


def test_a_short_log_gets_a_rule_of_thumb():
    assert limit_of(runs_of_fit(2, 600), "2h").advised == 7200
    assert limit_of(runs_of_fit(3, [500, 600, 400]), "2h").advised == 900
    assert limit_of(runs_of_fit(3, 600), "2h", longest=720).advised == 720
    assert limit_of(runs_of_fit(2, 600), "unlimited").advised is None


@pytest.mark.parametrize(("count", "timed_out"), [(3, [0, 1, 2]), (200, [50])])
def test_runs_that_were_cut_off_are_no_reason_to_shorten_a_limit(count, timed_out):
    # The user's other jobs, of another application, end early. So a forest expects a short run.
    is_fit = np.isin(np.arange(count), timed_out)
    log = runs_of_fit(
        count,
        np.where(is_fit, 1200, 900),
        name=np.where(is_fit, "fit", "plot"),
        state=np.where(is_fit, "timeout", "completed"),
        time_limit=np.where(is_fit, 1200, 14_400),
    )
    advice = limit_of(log, "4h")
    assert advice.advised == 14_400
    assert "cut off" in advice.reason


@pytest.mark.parametrize("count", [5, 80])
def test_a_forecast_and_the_advice_name_the_same_limit_after_timeouts(count):
    log = runs_of_fit(count, 1200, state="timeout", time_limit=1200)
    assert limit_of(log, "10m").advised == 1800
    model = train_job_model(runs_of_fit(60, 100), "last2")
    forecast = predict_jobs(model, log, JobRequest(user="ann", time_limit="10m"))
    assert "ask for 0:30:00" in forecast["why"][0]


def test_the_run_time_with_a_usual_limit_is_that_of_the_forecast():
    log = runs_of_fit(100, np.random.default_rng(0).integers(500, 900, 100))
    model = train_job_model(log)
    request = JobRequest(user="ann", time_limit="2h")
    forecast = predict_jobs(model, log, request)
    assert advise_limit(log, request, model=model).run == pytest.approx(forecast["run"][0], abs=5)


@pytest.mark.parametrize("count", [10, 100])
def test_a_limit_that_a_third_of_the_runs_exceed_is_not_advised(count):
    log = runs_of_fit(count, np.resize([1000, 1100, 3000], count))
    advice = limit_of(log, "30m")
    assert advice.advised == 4500 and "may kill it" in advice.warning
    assert advice.warning.endswith("Ask for 1:15:00.")


def test_a_run_that_was_cut_off_needs_more_than_it_took():
    # The log has no state for a timeout, and the request is shorter still.
    advice = limit_of(runs_of_fit(100, 7200, state="failed"), "1h")
    assert advice.advised == 1.5 * 7200 and "risk is not known" in advice.reason


def test_a_forecast_and_the_advice_say_that_a_limit_will_kill_the_job():
    log = runs_of_fit(100, np.random.default_rng(0).integers(5000, 6000, 100))
    model = train_job_model(log)
    request = JobRequest(user="ann", name="fit", time_limit="30m")
    forecast = predict_jobs(model, log, request).iloc[0]
    assert "0:30:00 will probably kill it" in forecast["why"]
    assert forecast["run"] == 1800
    assert advise_limit(log, request, model=model).warning == forecast["why"]
