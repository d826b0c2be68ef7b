"""A replay recommends only what can be deployed, and measures it against the present policy."""

import re

import numpy as np
import pytest

from helpers.browser import Report
from helpers.jobs import log_of
from helpers.scheduler import settings_of
from somebus_sim.jobs import example_log, inspect_log, replay_jobs
from somebus_sim.jobs.replay.report.findings import summary_of

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")
HOUR = 3600


def daily_rush():
    """Each day, on 4 processors, a wide job must wait and two narrow ones can be backfilled.

    There is room for one at a time, and the brief one comes last. A last job could go first, were
    it known that it needs only a minute of its limit.
    """
    processors = [3, 4, 1, 1, 1]
    runs = [4 * HOUR, HOUR, 2 * HOUR, 600, 60]
    limits = [4 * HOUR, HOUR, 2 * HOUR, 600, 9 * HOUR]
    days = []
    for day in range(16):
        # The first job keeps the last processor busy until all the others have come.
        jobs = [(1, 60, 60), *zip(processors, runs, limits, strict=True)]
        days += [(1e9 + 86_400 * day + second, *job) for second, job in enumerate(jobs)]
    columns = dict(
        zip(["submit", "processors", "run", "time_limit"], np.array(days).T, strict=True)
    )
    return log_of(columns | {"wait": 2 * HOUR}, size=4)


def test_the_page_recommends_what_can_be_deployed_in_one_unit(somebus, open_page, tmp_path):
    inspect_log(daily_rush(), out="site.csv")
    policies = ("--estimates", "exact,request", "--backfill", "shortest,fcfs,none")
    command = ("jobs", "replay", "site.csv", "--machine-size", 4, *policies)
    found = somebus(*command, "--out", "r", "--json").json
    rows = {row["policy"]: row for row in found["comparison"]}
    assert min(rows, key=lambda name: rows[name]["mean_bounded_slowdown"]) == "exact/shortest"
    assert all(row["deployable"] == name.startswith("request") for name, row in rows.items())
    assert (found["present_policy"], found["best_policy"]) == ("request/fcfs", "request/shortest")

    page = open_page(tmp_path / "r/report.html")
    finding = page.texts("finding")[0]
    assert finding.startswith("The best policy that can be deployed is request/shortest.")
    # Of six jobs a day, the wide one waits 4 h and the last 5 h. The two others wait 1 and 121
    # minutes in their order of arrival, and 11 and 1 with the shortest first.
    assert (
        "assumed present policy, request/fcfs, it takes the mean wait from 1.84 h to 1.53 h"
        in finding
    )
    assert "exact/shortest" in page.texts("caveat")[0]
    assert not re.search(r"\d min\b", page.text)
    assert page.texts("best", offset=1) == ["request/shortest"]
    assert all(f"{name}:" in page.text for name in rows)  # each name is explained
    legend = [text for tag, _, text in page.elements if tag == "span"]
    assert all(any(name in "".join(text) for text in legend) for name in rows)


def test_the_present_policy_is_replayed_even_if_it_was_not_asked_for():
    log = daily_rush()
    found = replay_jobs(
        log, backfill="none", config=settings_of("nodes.n.count=4 backfill=shortest")
    )
    assert found.metrics["policy"].tolist() == ["request/none", "logged"]
    assert found.comparison["policy"].tolist() == ["request/shortest", "request/none"]
    assert found.best_policy == "request/shortest"
    assert summary_of(found)["finding"].startswith("Keep the present policy, request/shortest")


def test_a_what_if_that_needs_the_future_says_so():
    log = daily_rush()
    found = replay_jobs(log, changes="estimates=exact")
    assert found.comparison["deployable"].tolist() == [True, False]
    assert "cannot be deployed" in summary_of(found)["caveat"]


def test_a_gain_on_a_single_day_is_not_called_clear():
    log = daily_rush()
    is_rush = log.jobs.index < 6
    log = log_of(log.jobs.assign(run=log.jobs["run"].where(is_rush, 0.5)), size=4)
    found = replay_jobs(log, backfill="shortest")
    assert found.best_policy == "request/fcfs"
    assert "clearly beats it" in summary_of(found)["finding"]
    found = replay_jobs(log, changes="processors=8")
    assert "only because of a short part" in summary_of(found)["finding"]


def test_a_log_without_waits_or_limits_cannot_vouch_for_the_model():
    log = example_log(100)
    log = log_of(log.jobs.assign(wait=np.nan, time_limit=np.nan), size=320)
    with pytest.warns(match="no time limit"):
        found = replay_jobs(log)
    assert "no waits" in summary_of(found)["trust"]


def test_a_table_of_accounts_says_that_it_has_only_the_busiest(tmp_path):
    accounts = [f"a{number:02}" for number in range(20)] + ["a19"]
    log = log_of(
        {"submit": 1e9, "wait": 0, "run": 60, "processors": 1, "account": accounts}, size=4
    )
    replay_jobs(log, out=tmp_path)
    page = Report(tmp_path / "report.html")
    assert "The 15 with the most jobs. by_account.csv has all." in page.text
    assert [name for name in page.texts("text") if name in accounts][:2] == ["a19", "a00"]


def test_a_policy_that_changes_nothing_is_said_to():
    log = log_of({"submit": 1e9, "wait": 0, "run": [60] * 9, "processors": 4}, size=4)
    summary = summary_of(replay_jobs(log, backfill=["fcfs", "shortest"]))
    assert "request/shortest gives the same waits." in summary["finding"]
    assert "far from the log" in summary["finding"]  # in which no job waited
    assert "longest wait" not in summary["caveat"]
    assert "interval" not in summary["trust"]
