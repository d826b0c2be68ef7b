"""Advice on sizes and partitions."""

from dataclasses import replace

import pytest

from helpers.advice import amdahl_time, solver_log
from somebus_sim import SomebusWarning
from somebus_sim.jobs import (
    JobRequest,
    advise_place,
    advise_size,
    train_job_model,
)
from somebus_sim.jobs.advice.placement import nearby_sizes

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def test_size_and_place_allow_for_the_wait():
    log = solver_log(
        wait=lambda jobs: 9000 * (jobs["processors"] > 16) + 600 * (jobs["partition"] == "slow")
    )
    model = train_job_model(log)
    job = JobRequest(user="ann", name="solver", time_limit=50_000)
    assert advise_size(log, job, model=model).query("best")["processors"].item() == 16
    assert advise_size(log, job, model=model, deadline="3h").query("best")["processors"].item() == 8
    assert not advise_size(log, job, model=model, deadline="5m")["best"].any()
    job = JobRequest(user="ann", processors=8)
    places = advise_place(log, job, models=model)
    assert places["partition"][0] == "quick" and places["first"][0] > 0.8
    is_quick = log.jobs["partition"] == "quick"
    jobs = log.jobs.assign(state=log.jobs["state"].mask(is_quick, "preempted"))
    with pytest.warns(SomebusWarning, match="in quick, 100% of the jobs were preempted"):
        advise_place(replace(log, jobs=jobs), job, models=model)
    busy = solver_log(wait=lambda jobs: 5000.0)
    sites = advise_place(
        {"busy": busy, "calm": log}, job, models={"calm": model}, partitions="slow"
    )
    assert list(sites["cluster"]) == ["calm", "busy"] and sites["first"].sum() == pytest.approx(1)


def test_nearby_sizes_follow_the_law():
    log = solver_log()
    job = log.jobs.query("processors == 8").tail(1)
    expected = {size: amdahl_time(size) / amdahl_time(8) for size in (4, 16)}
    assert nearby_sizes(log, job) == pytest.approx(expected, rel=0.05)
    assert nearby_sizes(log, job.assign(name="other")) == {}


def test_a_limit_that_is_too_short_shows_in_every_option():
    log = solver_log()
    model = train_job_model(log)
    job = JobRequest(user="ann", name="solver", time_limit="90m")
    sizes = advise_size(log, job, model=model).set_index("processors")
    assert sizes["killed"][4] == 1 and sizes["killed"][64] == 0
    with pytest.warns(SomebusWarning, match="will probably kill it"):
        places = advise_place(log, replace(job, processors=4), models=model)
    assert (places["killed"] == 1).all()
    assert places["run"].to_numpy() == pytest.approx(amdahl_time(4), rel=0.2)
