"""Waste is ranked, what is unknown stays unknown, and what is inferred says so."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers.jobs import log_of
from somebus_sim.jobs import job_usage

HOUR = 3600
LONG_NAME = "the.longest.name.that.any.user.has@physics.example.org"
PARTS = [f"processor_hours_{part}" for part in ("lost_to_timeouts", "lost_to_failures", "idle")]


def log_with(**columns):
    """Return jobs that by default hold 10 processors for an hour, half of their limit."""
    usual = {"submit": 1e9, "wait": 0, "run": HOUR, "time_limit": 2 * HOUR, "processors": 10}
    return log_of(usual | columns)


def parts(**columns):
    total = job_usage(log_with(**columns)).total
    return [None if np.isnan(total[part]) else total[part] for part in PARTS]


def test_a_log_without_states_accuses_nobody(somebus, open_page, tmp_path):
    (tmp_path / "jobs.csv").write_text(
        "submit,run,processors,time_limit,user\n1700000000,3610,4,3600,ann\n1700000100,900,8,3600,bo"
    )
    found = somebus("jobs", "usage", "jobs.csv", "--out", "u", "--json").json
    assert found["total"]["processor_hours_lost_to_failures"] is None
    assert found["total"]["processor_hours_inferred"] == pytest.approx(4 * 3610 / HOUR)
    assert [(row["user"], row["inferred"]) for row in found["changes"]] == [("ann", True)]

    page = open_page(tmp_path / "u/report.html")
    assert "may have been wasted" in page.texts("finding")[0]
    for text in (page.text, somebus("jobs", "usage", "jobs.csv").out):
        words = " ".join(text.split())
        assert "failures and idle processors are unknown" in words
        assert "Wasted (inferred)" in words and "Who may have wasted most" in words
        assert not any(
            claim in words for claim in ("killed", "0% went", "By account", "By partition")
        )


def test_the_largest_waster_is_named_and_need_not_hold_the_most(open_page, tmp_path):
    log = log_with(
        user=["busy", LONG_NAME, LONG_NAME, "idle", "gpu"],
        state=["completed", "timeout", "failed", "completed", "completed"],
        processors=[100, 10, 10, 10, 50],
        cpu_time=np.array([99, 1, 1, 4, 1]) * HOUR,
        gpus=[0, 0, 0, 0, 1],
    )
    found = job_usage(log, out=tmp_path / "u")
    ranking = found.waste.set_index("user")["processor_hours_wasted"]
    assert list(ranking.items()) == [(LONG_NAME, 20), ("idle", 6), ("busy", 1)]
    assert pd.read_csv(tmp_path / "u/waste.csv")["user"].tolist() == list(ranking.index)

    page = open_page(tmp_path / "u/report.html")
    assert f"27 (15%) were wasted. The largest waste is {LONG_NAME}'s" in page.texts("finding")[0]
    assert page.texts("bar-name") == list(ranking.index)
    assert LONG_NAME not in " ".join([found.verdict, *found.notes])  # which every user may see


@pytest.mark.parametrize(
    ("columns", "timeouts_failures_idle"),
    [
        ({"state": ["", ""], "time_limit": np.nan}, [None, None, None]),
        ({"state": ["failed"] * 200}, [0, None, None]),  # a placeholder
        ({"state": ["E", "Z"]}, [0, None, None]),  # words that are not understood
        ({"state": ["completed", "failed"], "time_limit": np.nan}, [None, 10, None]),
        ({"state": ["completed"] * 2, "time_limit": np.nan}, [0, 0, None]),
        ({"state": ["completed"] * 2, "time_limit": HOUR, "cpu_time": 0}, [0, 0, None]),
        ({"state": ["timeout", "failed", "unknown"], "time_limit": HOUR}, [20, 10, None]),
        ({"state": ["", ""], "time_limit": [HOUR, 600]}, [10, None, None]),  # 600 s is not enforced
    ],
)
def test_each_part_is_known_only_if_the_log_shows_it(columns, timeouts_failures_idle):
    assert parts(**columns) == timeouts_failures_idle


def test_a_user_is_not_blamed_for_a_broken_node():
    assert job_usage(log_with(state=["node_fail"])).changes.empty


def test_no_shorter_limit_is_advised_for_jobs_that_often_reach_it():
    states = ["completed"] * 6 + ["timeout"] * 2
    log = log_with(state=states, run=[60] * 6 + [2 * HOUR] * 2)
    assert job_usage(log).changes["kind"].tolist() == ["timeouts"]


@pytest.mark.parametrize("lacking", [["user"], ["user", "account", "wait", "time_limit", "state"]])
def test_a_page_has_no_nameless_row(lacking, tmp_path):
    log = log_with(user=["ann", "bo"], account=["lab", ""], state="failed")
    blanks = {name: np.nan if name in ("wait", "time_limit") else "" for name in lacking}
    job_usage(replace(log, jobs=log.jobs.assign(**blanks)), out=tmp_path / "u")
    html = (tmp_path / "u/report.html").read_text()
    assert "By user" not in html
    assert '"></th>' not in html
    assert ("(none)" in html) == ("account" not in lacking)
