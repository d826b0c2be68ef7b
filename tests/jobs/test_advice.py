import numpy as np
import pandas as pd
import pytest

from somebus_sim import InputError
from somebus_sim.jobs import (
    JobRequest,
    advise_limit,
    advise_place,
    advise_scaling,
    advise_size,
    example_log,
    train_job_model,
)
from somebus_sim.jobs.advice.laws import Law
from somebus_sim.jobs.advice.limit_calibration import advised_limits
from somebus_sim.jobs.logs.log import JobLog, job_table
from somebus_sim.jobs.prediction.features.timeline import Timeline

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")
LEVELS = np.array([2, 4, 8, 16, 32, 64])
SIZES = np.random.default_rng(2).permutation(np.tile(LEVELS, 80))


def solver_log(
    time=lambda p: 40_000 * (0.05 + 0.95 / p), wait=lambda jobs: 0.0, limit=50_000, noise=0.15
):
    run = np.minimum(
        time(SIZES) * np.random.default_rng(0).lognormal(0, noise, len(SIZES)), limit
    ).round()
    jobs = pd.DataFrame({"submit": 60_000.0 * np.arange(len(run)), "run": run, "processors": SIZES})
    jobs = jobs.assign(partition=np.random.default_rng(1).choice(["slow", "quick"], len(run)))
    jobs = jobs.assign(
        wait=wait(jobs), time_limit=limit, user="ann", name="solver", state="completed"
    )
    jobs["start"] = jobs["submit"] + jobs["wait"]
    return JobLog(job_table(jobs.assign(end=jobs["start"] + run)), {"": 64})


def test_a_known_law_is_recovered():
    found = advise_scaling(solver_log(), "solver")
    assert found.law == "Amdahl" and found.parameters["serial"] == pytest.approx(0.05, rel=0.1)
    assert found.efficient_up_to == pytest.approx(23, abs=2)
    assert found.table["speedup"].iloc[-1] == pytest.approx(0.525 / (0.05 + 0.95 / 64), rel=0.06)


@pytest.mark.parametrize(
    ("time", "law"),
    [(lambda p: 9000 * p**-0.6, "power"), (lambda p: 9000 / p + 15 * p, "Amdahl with overhead")],
)
def test_other_laws_are_told_apart(time, law):
    found = advise_scaling(solver_log(time), "solver")
    assert found.law == law
    np.testing.assert_allclose(found.table["run"], time(LEVELS), rtol=0.07)


def test_intervals_hold_the_true_speedup_and_noise_gets_no_advice():
    sizes, held, advised = np.tile(LEVELS, 6).astype(float), [], []
    for seed in range(100):
        noise = np.random.default_rng(seed).lognormal(0, 0.25, 36)
        times = Law.fit(sizes, noise * (0.05 + 0.95 / sizes), seed).times(np.array([2, 32]))
        low, high = np.quantile(times[:, 0] / times[:, 1], [0.05, 0.95])
        held.append(low <= 0.525 / (0.05 + 0.95 / 32) <= high)
        advised.append(not Law.fit(sizes, noise ** (1 + seed % 6), seed).doubt)
    assert 0.8 <= np.mean(held) <= 0.98 and not any(advised)


def test_what_history_is_needed():
    log = solver_log(lambda p: 500 + 0 * p)
    assert advise_scaling(log, "solver").doubt and advise_scaling(log, "solver").law is None
    with pytest.raises(InputError, match="No consistent scaling"):
        advise_size(log, JobRequest(user="ann", name="solver"))
    with pytest.raises(InputError, match=r"no run of 'other'.*3 completed runs.*solver"):
        advise_scaling(log, "other")
    with pytest.raises(InputError, match=r"two sizes.*80 runs on 2"):
        advise_scaling(JobLog(log.jobs.query("processors == 2")), "solver")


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
        assert 22_000 < advise_limit(solver_log(), slow).advised < 45_000


def test_size_and_place_allow_for_the_wait():
    log = solver_log(
        wait=lambda jobs: 9000 * (jobs["processors"] > 16) + 600 * (jobs["partition"] == "slow")
    )
    model, job = train_job_model(log), JobRequest(user="ann", name="solver", time_limit=50_000)
    assert advise_size(log, job, model=model).query("best")["processors"].item() == 16
    assert advise_size(log, job, model=model, deadline="3h").query("best")["processors"].item() == 8
    assert not advise_size(log, job, model=model, deadline="5m")["best"].any()
    job = JobRequest(user="ann", processors=8)
    places = advise_place(log, job, models=model)
    assert places["partition"][0] == "quick" and places["first"][0] > 0.8
    busy = solver_log(wait=lambda jobs: 5000.0)
    sites = advise_place(
        {"busy": busy, "calm": log}, job, models={"calm": model}, partitions="slow"
    )
    assert list(sites["cluster"]) == ["calm", "busy"] and sites["first"].sum() == pytest.approx(1)


def test_the_commands(somebus, open_page, tmp_path):
    somebus("jobs", "example", "--jobs", 900)
    somebus("jobs", "train", "example.log", "--out", "m")
    job = ("example.log", "--user", "user01", "--name", "climate")
    for kind, options, word, key in (
        ("limit", ("--model", "m"), "Advised", "wait_saved"),
        ("scaling", ("--out", "s"), "Amdahl", "efficient_up_to"),
        ("size", ("--model", "m", "--deadline", "2-00:00:00"), "On time", "best"),
        ("where", ("--model", "m", "--processors", 8), "small", "best"),
    ):
        assert word in somebus("jobs", "advise", kind, *job, *options).out
        assert somebus("jobs", "advise", kind, *job, *options, "--json").json[key] is not None
    assert len(open_page(tmp_path / "s/report.html").pictures) == 1
    assert somebus("jobs", "advise", "limit", *job[:4], "new", "--model", "m").refused(
        "no finished run"
    )
