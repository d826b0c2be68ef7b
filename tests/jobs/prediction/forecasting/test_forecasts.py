"""Forecasts for new and unfinished jobs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers.jobs import log_of
from somebus_sim.jobs import ClusterSettings, JobRequest, example_log, predict_jobs, train_job_model
from somebus_sim.jobs.logs.values.quantities import typed_duration

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


@pytest.fixture(scope="module")
def log():
    return example_log(1500)


@pytest.fixture(scope="module")
def model(log):
    return train_job_model(log)


def test_answers_allow_for_what_has_already_happened(log, model):
    answers = predict_jobs(model, log)
    open_jobs = log.jobs[log.jobs["end"].isna()]
    assert answers["job_id"].tolist() == open_jobs["job_id"].tolist()
    assert (answers["finish_low"] >= answers["now"]).all()
    assert (answers["start_high"] <= answers["finish_high"]).all()
    running = (answers["state"] == "running").to_numpy()
    assert (answers["run_low"].to_numpy() >= log.last_event - open_jobs["start"])[running].all()
    assert (answers["start_low"] >= answers["now"])[~running].all()


def test_live_ranges_hold_what_then_happened(log):
    early = train_job_model(log.as_of(log.jobs["submit"][900]))
    held = []
    for now in log.jobs["submit"][950:1400:50]:
        answers = predict_jobs(early, log, now=now).merge(
            log.jobs, on="job_id", suffixes=("", "_true")
        )
        held += (
            (answers["wait_true"] + answers["run_true"])
            .between(answers["flow_low"], answers["flow_high"])
            .tolist()
        )
    assert np.mean(held) > 0.8


def test_a_model_that_knows_the_future_is_trained_again(log):
    now = log.jobs["submit"][150]
    request = JobRequest(user="user01")
    later = train_job_model(log.as_of(log.jobs["submit"][300]), seed=3)
    with pytest.warns(match="trained again"):
        answer = predict_jobs(later, log, request, now=now)
    then = train_job_model(log.as_of(now), seed=3)
    pd.testing.assert_frame_equal(answer, predict_jobs(then, log, request, now=now))


def test_held_and_deferred_jobs_are_flagged(log, model):
    jobs = log.jobs.copy()
    jobs.loc[1498:, ["start", "wait", "end", "run"]] = np.nan
    jobs.loc[1498, "hold"] = "held"
    jobs.loc[1499, "eligible"] = log.last_event + 50_000
    held, deferred = predict_jobs(model, replace(log, jobs=jobs)).tail(2).itertuples()
    assert (held.note, deferred.note) == ("held", "not yet eligible")
    assert pd.isna(held.start)
    assert held.run > 0
    assert deferred.wait_low >= 50_000


def test_a_new_user_and_partition_get_an_answer_within_the_limit(log, model):
    with pytest.warns(match="no job with the user"):
        answer = predict_jobs(
            model, log, JobRequest(user="x", processors=4, time_limit="10m", partition="y")
        )
    assert 0 < answer["run"][0] <= 603


def test_the_command(somebus, model):
    somebus("jobs", "example", "--jobs", 1500)
    model.save("m")
    predict = ("jobs", "predict", "example.log", "--model", "m")
    answer = somebus(
        *predict, "--user", "user01", "--processors", 8, "--limit", "2:00:00", "--json"
    )
    assert "the log ends at" in answer.err
    (job,) = answer.json["jobs"]
    assert job["time_limit"] == 7200
    assert job["finish_low"] <= job["finish"] <= job["finish_high"]
    assert "running" in somebus(*predict).out
    assert somebus(*predict, "--user", "nobody").out.startswith("No job")
    assert somebus(*predict, "--now", "soon").refused("not a time")
    assert somebus(*predict, "--user", "a", "--limit", "long").refused("2:00:00")


@pytest.mark.parametrize("text", ["5400", "90m", "1h30m", "1:30:00", "0-1:30", "90:00", 5400.0])
def test_spellings_of_a_limit(text):
    assert typed_duration("limit", text) == 5400


def test_a_job_without_a_limit_or_with_a_short_one_gets_a_sane_range(log, model):
    for limit, longest in (("unlimited", 3 * log.jobs["run"].max()), (60, 70)):
        request = JobRequest(user="user01", processors=16, time_limit=limit)
        assert predict_jobs(model, log, request)["run_high"][0] < longest


def test_time_spent_on_hold_is_not_time_in_the_queue(log, model):
    jobs = log.jobs.copy()
    jobs.loc[700, ["start", "wait", "end", "run", "eligible"]] = *[np.nan] * 4, log.last_event - 5
    answer = predict_jobs(model, replace(log, jobs=jobs)).iloc[0]
    assert (answer["start"] - answer["now"]).total_seconds() < log.jobs["wait"].max()


def test_a_model_without_waits_gives_a_run_time(log):
    jobs = log.jobs[log.scored].head(200).assign(wait=np.nan, start=np.nan)
    bare = replace(log, jobs=jobs.reset_index(drop=True))
    answer = predict_jobs(train_job_model(bare), bare, JobRequest(user="user01")).iloc[0]
    assert answer["run"] > 0
    assert pd.isna(answer["finish"])
    assert answer["note"] == "wait unknown" and "no waits" in answer["why"]


def test_a_new_job_waits_for_its_users_limit(model):
    user = "eve"
    running = {"submit": [0], "wait": 0, "run": np.nan, "time_limit": 36_000, "state": "running"}
    busy = log_of(running | {"user": user})
    request = JobRequest(user=user, processors=1, time_limit=600)
    free = ClusterSettings().with_values({("nodes", "all", "count"): 64})
    limited = free.with_values({("limits", "user", user, "jobs"): 1})
    assert predict_jobs(model, busy, request, config=free)["wait"].item() < 3600
    assert predict_jobs(model, busy, request, config=limited)["wait"].item() > 10_000


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ({"processors": 9}, "9 processors, and the log shows at most 8"),
        ({"gpus": 900}, "900 GPUs"),
        ({"memory": "700T"}, "700T of memory"),
        ({"time_limit": "3h"}, "over 1:00:00"),
    ],
)
def test_a_request_beyond_all_that_a_partition_has_run_gets_no_start(stated, words):
    columns = {"submit": 200 * np.arange(1100), "wait": 0, "run": 100, "user": "ann"}
    columns |= {"processors": 8, "time_limit": 3600, "partition": ["wide"] + ["small"] * 1099}
    log = log_of(columns)
    request = JobRequest(user="ann", partition="small", **stated)
    forecast = predict_jobs("last2", log, request).iloc[0]
    assert pd.isna(forecast["start"]) and "can never run" in forecast["why"]
    assert words in forecast["why"]
