"""The lookup of similar jobs."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from helpers.jobs import log_of
from somebus_sim.jobs.prediction.similar import (
    NO_JOB,
    SAME_WORK,
    SimilarJobs,
    closest_job,
    earlier_runs,
    runs_named,
)

submit_run_and_user = st.tuples(st.integers(0, 30), st.integers(0, 15), st.sampled_from("ab"))


@given(st.lists(submit_run_and_user, min_size=1, max_size=20))
def test_the_latest_runs_equal_a_search_of_the_past(rows):
    table = pd.DataFrame(sorted(rows), columns=["submit", "run", "user"])
    jobs = log_of(table.assign(wait=0)).jobs
    runs = SimilarJobs(jobs).latest(("user",), jobs.index, 4, before=jobs["submit"], since=5)
    for row, job in jobs.iterrows():
        has_ended = (jobs["run"] > 0) & (jobs["end"] >= 5) & (jobs["end"] < job["submit"])
        earlier = jobs[has_ended & (jobs["user"] == job["user"])].sort_values("end", kind="stable")
        latest = earlier["run"].tail(4)
        assert [n for n in runs.rows[row] if n != NO_JOB] == latest.index[::-1].tolist()
        found = [runs.largest(jobs["run"]), runs.median(jobs["run"]), runs.quantile(jobs["run"], 0)]
        expected = [latest.max(), latest.median(), latest.min()]
        np.testing.assert_equal([summary[row] for summary in found], expected)


def jobs_with(count, **columns):
    usual = {"submit": 100 * np.arange(count), "wait": 0, "run": 10, "user": "ann"}
    return log_of(usual | columns).jobs


def test_the_same_work_ignores_numbers_in_names_and_needs_a_limit_without_a_name():
    jobs = jobs_with(
        6,
        name=["fit_1", "fit_22", "", "", "7", "fit_3"],
        time_limit=[60, 90, 60, 90, 60, 60],
        cluster=["a", "a", "a", "a", "a", "b"],
    )
    assert SimilarJobs(jobs).groups(SAME_WORK).tolist() == [0, 0, 1, 2, 3, 4]


def test_lookups_for_one_request():
    jobs = jobs_with(4, name=["fit_1", "plot", "fit_2", "fit_3"], processors=[2, 2, 2, 8])
    assert earlier_runs(jobs, jobs[:1].assign(end=np.nan))["name"].tolist() == ["fit_2", "fit_1"]
    assert earlier_runs(jobs, jobs[:1].assign(user="bob", end=np.nan)).empty
    assert len(runs_named(jobs, "fit_9")) == 3
    assert closest_job(jobs, {"user": "ann", "name": "new", "processors": 2})["name"] == "fit_2"
    assert closest_job(jobs, {"user": "bob"}) is None
