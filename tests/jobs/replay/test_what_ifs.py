"""Replays with calibration, with changes, and with a backfill rule of the user's own."""

import json

import numpy as np
import pandas as pd
import pytest

from helpers.jobs import log_of
from helpers.scheduler import jobs_of, settings_of
from somebus_sim import SomebusWarning
from somebus_sim.jobs import (
    BACKFILLS,
    example_log,
    inspect_log,
    replay_jobs,
)
from somebus_sim.jobs.prediction.waiting.queues import Queue
from somebus_sim.jobs.replay.simulation import simulated_waits
from somebus_sim.jobs.scheduler.translation import machine

pytestmark = pytest.mark.filterwarnings("ignore:.*(factor of two|no time limit)")


def limited_log(count=1500):
    """Return the log of a machine with 32 processors, on which `heavy` may run three jobs."""
    random = np.random.default_rng(0)
    jobs = jobs_of(
        count,
        submit=np.cumsum(random.integers(1, 700, count)),
        run=random.integers(300, 3600, count),
        time_limit=3600,
        processors=random.choice([1, 2, 4, 8, 16], count, p=[0.3, 0.3, 0.2, 0.15, 0.05]),
        user=random.choice(["heavy", "ann", "bo", "cy"], count, p=[0.46, 0.18, 0.18, 0.18]),
    )
    waits = simulated_waits(jobs, settings_of("nodes.all.count=32 limits.user.heavy.jobs=3"))
    return log_of(jobs.assign(wait=waits), size=32)


def test_calibration_finds_a_limit_and_sees_nothing_of_the_last_jobs():
    log = limited_log()
    found = replay_jobs(log, calibrate=True)
    assert found.settings.get("limits", "user", "heavy", "jobs") == 3
    assert found.settings.total("processors") == 32
    assert found.held_out["mean_wait"] == pytest.approx(found.held_out["logged_mean_wait"], rel=0.3)
    split = log.jobs["submit"][1050]
    later = log.jobs["wait"].mask(log.jobs["start"] >= split, 3 * log.jobs["wait"] + 5000)
    other = replay_jobs(log_of(log.jobs.assign(wait=later), size=32), calibrate=True)
    assert other.settings == found.settings
    assert other.held_out["mean_wait"] == found.held_out["mean_wait"]


def test_a_what_if_from_the_command_to_its_report(somebus, open_page, tmp_path):
    inspect_log(limited_log(), out="log.csv")
    first = somebus("jobs", "replay", "log.csv", "--calibrate", "--out", "fit", "--json").json
    assert {"mean_wait", "logged_mean_wait"} <= first["held_out"].keys() & first.keys()
    change = ("--config", "fit/settings.toml", "--change", "limits.user.heavy.jobs=+5")
    found = somebus("jobs", "replay", "log.csv", *change, "--out", "r", "--json").json
    assert found["mean_wait"] == first["mean_wait"]
    users = pd.DataFrame(found["what_if"]).query("by == 'user'").set_index("group")
    assert users["wait_high"]["heavy"] < 0 and users["gain"]["heavy"] > 0.5
    assert "Gains most: user heavy" in open_page(tmp_path / "r/report.html").text
    assert json.loads((tmp_path / "r/run.json").read_text())["changes"] == [change[-1]]


@pytest.mark.parametrize(
    ("change", "sign"),
    [("load=+20%", 1), ("processors=+25%", -1), ("backfill=none", 1), ("estimates=auto", None)],
)
def test_changes_move_the_waits_the_right_way(change, sign):
    before, after, _ = replay_jobs(example_log(600), changes=change).metrics["mean_wait"]
    assert after != before and sign in (None, np.sign(after - before))


def test_a_lower_maximum_time_kills_the_longer_jobs():
    log = log_of({"submit": [0, 1], "wait": 0, "run": [500, 50], "partition": "p"}, size=1)
    found = replay_jobs(log, changes={"partitions.p.max_time": "2m"})
    assert found.waits["changed"].tolist() == [0, 119]
    assert found.adjusted["after the changes: killed at the new maximum time"] == 1


def test_a_replay_far_from_its_log_says_so():
    with pytest.warns(SomebusWarning, match="0 min, and the log's is 10.0 min.*factor of two"):
        assert (
            replay_jobs(log_of({"submit": [0, 5], "wait": 600, "run": 9})).logged_mean_wait == 600
        )


def test_both_sides_of_a_what_if_are_modelled_alike(monkeypatch):
    monkeypatch.setattr(machine, "MAX_SINGLE_NODES", 48)
    log = log_of({"submit": [0] * 60, "wait": 0, "run": 100, "processors": 5, "nodes": 1})
    site = settings_of("nodes.n.count=48 nodes.n.processors=8")
    with pytest.warns(SomebusWarning, match="move no job; they set .*nodes.n.count = 49"):
        replay_jobs(log, config=site, changes="nodes=+1")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"changes": "load=+10%"},
        {"calibrate": True},
        {"config": settings_of("nodes.n.count=4 nodes.n.processors=64 priority.fair_share=10")},
    ],
    ids=["plain", "changes", "calibrate", "config"],
)
def test_a_registered_rule_runs_everywhere(options, monkeypatch):
    monkeypatch.setitem(BACKFILLS, "first", lambda candidates: 0)
    monkeypatch.setitem(BACKFILLS, "last", lambda candidates: len(candidates.waited) - 1)
    waits = replay_jobs(example_log(600), backfill=["first", "fcfs", "last"], **options).waits
    assert waits["request/first"].equals(waits["request/fcfs"])
    assert not waits["request/last"].equals(waits["request/fcfs"])


def test_a_registered_rule_runs_in_forecasts(monkeypatch):
    asked = []
    monkeypatch.setitem(BACKFILLS, "declines", asked.append)
    monkeypatch.setitem(BACKFILLS, "first", lambda candidates: 0)
    # The last job is brief and narrow, and waits behind one that needs the whole machine.
    queue = log_of(
        {
            "submit": [0, 1, 2],
            "wait": [0, np.nan, np.nan],
            "run": np.nan,
            "processors": [60, 64, 2],
            "time_limit": [86_400, 86_400, 600],
            "state": ["running", "pending", "pending"],
        }
    )

    def last_wait(rule):
        config = settings_of(f"nodes.all.count=64 backfill={rule}")
        waiting = Queue(queue, queue.clusters[0], config).present(3.0)
        return waiting["simulated"].iloc[-1]

    assert last_wait("first") == last_wait("fcfs") < last_wait("declines") == last_wait("none")
    assert asked[0].processors.tolist() == [2]


def test_a_registered_rule_can_be_a_what_if(monkeypatch):
    monkeypatch.setitem(BACKFILLS, "briefest", lambda candidates: candidates.estimate.argmin())
    log = example_log(600)
    waits = replay_jobs(log, backfill=["fcfs", "shortest"], changes="backfill=briefest").waits
    assert waits["changed"].equals(waits["request/shortest"])


def test_a_rare_accident_of_rounding_does_not_decide_a_short_log():
    # By the logged times, the second job takes the node just before five of a higher tier come.
    # Within the log's precision, one of those is nearly always first, and then they all pass it.
    submit = [0, 100, 100.2, 100.21, 100.22, 100.23, 100.24]
    columns = {"submit": submit, "wait": 0, "run": 10, "processors": 8, "time_limit": 10}
    log = log_of(columns | {"partition": ["high", "low", *["high"] * 5]})
    site = settings_of("nodes.n.processors=8 partitions.high.tier=2 start_delay=0.1")
    assert simulated_waits(log.jobs, site)[1] == pytest.approx(0.1)
    first, second = (replay_jobs(log, config=site).waits["request/fcfs"] for _ in range(2))
    assert first[1] == pytest.approx(50, abs=4)
    assert first.equals(second)
