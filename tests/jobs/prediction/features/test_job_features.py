"""Features of a job at its submission."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.jobs import log_of
from somebus_sim.jobs import JobLog, job_features

jobs = st.lists(
    st.tuples(
        *(st.integers(low, high) for low, high in [(0, 40), (0, 20), (1, 30), (1, 4), (0, 1)])
    ),
    min_size=1,
    max_size=15,
)


@given(jobs)
def test_features_equal_a_recount_of_the_past(rows):
    table = pd.DataFrame(sorted(rows), columns=["submit", "wait", "run", "processors", "user"])
    log = log_of(table.assign(time_limit=25))
    features = job_features(log)
    jobs = log.jobs
    for row, job in jobs.iterrows():
        earlier = jobs.iloc[:row]
        own = jobs["user"][:row] == job["user"]
        queued = earlier["start"] >= job["submit"]
        ended = earlier["end"] < job["submit"]
        busy = earlier["processors"][~queued & ~ended].sum()
        expected = {
            "machine.queued": queued.sum(),
            "own.queued": (queued & own).sum(),
            "machine.running_share": busy / 64,
            "last_two": np.minimum(earlier["run"][ended & own].tail(2).mean(), 25),
        }
        np.testing.assert_allclose(features.loc[row, list(expected)], list(expected.values()))


def test_a_stuck_job_leaves_the_load():
    log = log_of({"submit": [0, 50, 10**6], "wait": 0, "run": [np.nan, 1, 1], "time_limit": 100})
    assert job_features(log)["machine.running"].tolist() == [0, 1, 0]


def test_without_a_stated_size_only_past_use_counts():
    jobs = log_of({"submit": [0, 10, 20], "wait": 0, "run": 100, "processors": [2, 1, 60]}).jobs
    assert job_features(JobLog(jobs))["share"].tolist() == [1, 0.5, 1]
    assert JobLog(jobs).size("") == 63


def test_the_change_of_limit_is_unknown_where_either_limit_is():
    limits = [600, np.nan, 600, 1800, np.nan, np.nan]
    log = log_of({"submit": np.arange(6) * 100, "wait": 0, "run": 10, "time_limit": limits})
    change = job_features(log)["user.limit_change"]
    assert change.tolist() == pytest.approx([np.nan] * 3 + [3] + [np.nan] * 2, nan_ok=True)
