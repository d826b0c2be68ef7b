"""Every way in which a replay loses work is in its finding, and both sides share their jobs."""

import json

import pandas as pd
import pytest

from helpers.jobs import log_of
from helpers.scheduler import jobs_of, settings_of
from somebus_sim import InputError
from somebus_sim.jobs import inspect_log, replay_jobs
from somebus_sim.jobs.replay.report.findings import summary_of, who_gains_and_loses

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")
HOUR = 3600


def losses(found, policy="changed"):
    rows = found.lost_work[found.lost_work["policy"] == policy]
    return {row.reason: (row.jobs, round(row.processor_hours, 3)) for row in rows.itertuples()}


def wide_and_narrow():
    """Two jobs of ann need all 8 processors for 2 h. Then bo's two need 4 for 1 h, side by side."""
    columns = {"submit": 1e9, "wait": [0, 2 * HOUR, 4 * HOUR, 4 * HOUR], "partition": "batch"}
    columns |= {"run": [2 * HOUR] * 2 + [HOUR] * 2, "time_limit": 2 * HOUR}
    return log_of(
        columns | {"processors": [8, 8, 4, 4], "user": ["ann", "ann", "bo", "bo"]}, size=8
    )


def test_killed_jobs_lead_the_page_the_terminal_and_the_json(somebus, open_page, tmp_path):
    inspect_log(wide_and_narrow(), out="site.csv")
    command = ("jobs", "replay", "site.csv", "--change", "partitions.batch.max_time=1h")
    found = somebus(*command, "--out", "r", "--json").json
    lost = "2 of 4 jobs (50%) would be killed at the new maximum time, which loses 80% of the"

    assert found["lost_work"] == [
        {
            "policy": "changed",
            "reason": "killed",
            "jobs": 2,
            "processor_hours": 32,
            "share_of_jobs": 0.5,
            "share_of_hours": 0.8,
        }
    ]
    assert [row["lost_jobs"] for row in found["policies"]] == [0, 2, 0]
    assert found["summary"]["finding"].endswith("from 2.50 h to 1.25 h.")
    assert somebus(*command).out.startswith(lost)
    page = open_page(tmp_path / "r/report.html")
    assert page.texts("finding") == [found["summary"]["finding"]]
    assert page.texts("finding")[0].startswith(lost)
    assert "partitions.batch.max_time=1h" in page.texts("question")[0]
    assert "site.csv" in page.texts("question")[0]
    assert "user ann (2 of 2 jobs lost)" in page.text
    assert "jobs on 5 to 16 processors (2 of 2 jobs lost)" in page.text
    assert "By account" not in page.text
    assert pd.read_csv(tmp_path / "r/lost_work.csv")["jobs"].tolist() == [2]
    assert json.loads((tmp_path / "r/run.json").read_text())["changes"] == [command[-1]]


@pytest.mark.parametrize("change", ["processors=-50%", "limits.user.*.processors=4"])
def test_before_and_after_cover_the_same_jobs(change):
    log = wide_and_narrow()
    found = replay_jobs(log, changes=change)
    assert losses(found) == {"cannot_run": (2, 32)}
    assert found.metrics["jobs"].tolist() == [2, 2, 2]
    assert found.metrics["mean_wait"].tolist() == [4 * HOUR, HOUR / 2, 4 * HOUR]

    # A user who loses every job stays in the table, and is the first loser.
    ann = found.what_if.set_index("group").loc["ann"]
    assert ann[["all_jobs", "jobs", "lost_jobs_after"]].tolist() == [2, 0, 2]
    assert "user ann (2 of 2 jobs lost)" in who_gains_and_loses(found)[1]
    summary = summary_of(found)
    assert summary["finding"].startswith("2 of 4 jobs (50%) could not run at all")
    assert "For the 2 jobs that can run before and after" in summary["finding"]
    assert "these jobs wait 4.00 h" in summary["trust"]


def test_a_job_is_lost_only_once():
    changes = ["partitions.batch.max_time=30m", "processors=4"]
    found = replay_jobs(wide_and_narrow(), changes=changes)
    assert losses(found) == {"killed": (2, 8), "cannot_run": (2, 32)}


def test_a_change_under_which_nothing_runs_is_refused():
    with pytest.raises(InputError, match="no job of the log could run"):
        replay_jobs(wide_and_narrow(), changes="processors=2")


def test_a_change_that_a_replay_would_ignore_is_refused():
    with pytest.raises(InputError, match="a replay ignores it"):
        replay_jobs(wide_and_narrow(), changes="partitions.batch.down=true")


def test_a_smaller_machine_says_what_does_not_fit():
    log = wide_and_narrow()
    found = replay_jobs(log, machine_size=4)
    assert losses(found, "request/fcfs") == {"too_large": (2, 32)}
    summary = summary_of(found)
    assert summary["finding"].startswith("2 of 4 jobs (50%) would not fit")
    assert "on 8 processors" in summary["trust"]


@pytest.mark.parametrize("estimates", ["request", "auto"])
@pytest.mark.parametrize(
    ("mode", "lost", "slowdown"),
    [
        ("cancel", {"cancelled": (1, 8)}, 1),
        # It has run for half an hour. It starts again at 1.5 h, and ends at 3.5 h.
        ("requeue", {"restarted": (1, 2)}, 1.75),
        ("suspend", {}, 1.5),
    ],
)
def test_preemption_loses_work_by_its_mode(estimates, mode, lost, slowdown):
    times = {"submit": [0, HOUR / 2], "run": [2 * HOUR, HOUR], "time_limit": 2 * HOUR}
    log = log_of(jobs_of(2, **times, partition=["low", "main"], user=["ann", "bo"]))
    changes = ["partitions.low.tier=0", f"partitions.low.preempt_mode={mode}"]
    found = replay_jobs(log, estimates, config=settings_of("nodes.n.processors=4"), changes=changes)
    assert losses(found) == lost
    assert found.what_if.set_index("group")["slowdown_after"]["ann"] == slowdown
    assert ("preempt" in summary_of(found)["finding"]) == bool(lost)
