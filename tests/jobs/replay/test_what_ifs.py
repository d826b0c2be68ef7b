"""Cluster settings, and replays with them: worked by hand, calibrated, and with changes."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from helpers.jobs import log_of
from helpers.real_data import real_data
from somebus_sim import InputError, SomebusWarning
from somebus_sim.jobs import ClusterSettings, example_log, inspect_log, read_settings, replay_jobs
from somebus_sim.jobs.replay.playing import played_waits
from somebus_sim.jobs.scheduler.settings.changes import changed, parse_changes
from somebus_sim.jobs.scheduler.traces import outages, parents

pytestmark = pytest.mark.filterwarnings("ignore:.*factor of two")
TWO_NODES = "nodes.n.count=2 nodes.n.processors=4"


def settings_of(text):
    pairs = (item.split("=") for item in text.split())
    return ClusterSettings({}).with_values({tuple(key.split(".")): value for key, value in pairs})


def jobs_of(count, **columns):
    usual = {"submit": np.arange(count), "wait": 0, "run": 100, "time_limit": 100, "processors": 4}
    return log_of(usual | columns).jobs


@pytest.mark.parametrize(
    ("settings", "columns", "starts"),
    [
        ("", {}, [0, 1, 100, 101]),
        ("", {"processors": [3, 3, 2, 1], "nodes": 1}, [0, 1, 100, 3]),
        ("", {"processors": [3, 3, 2, 1], "nodes": 2}, [0, 1, 2, 100]),
        ("nodes.n.gpus=1", {"processors": 1, "gpus": [1, 1, 1, 0]}, [0, 1, 100, 3]),
        ("nodes.n.memory=4G", {"processors": 1, "memory": [3000, 3000, 3000, 500]}, [0, 1, 100, 3]),
        ("partitions.p.whole_nodes=true", {"processors": 1, "partition": "p"}, [0, 1, 100, 101]),
        ("limits.user.*.jobs=1", {"processors": 1, "user": [*"aaba"]}, [0, 100, 2, 200]),
        ("limits.qos.q.processors=4", {"qos": [*"qqrq"]}, [0, 100, 2, 200]),
        (
            "limits.account.top.jobs=1 accounts.x.parent=top accounts.y.parent=top",
            {"account": [*"xyzz"]},
            [0, 100, 2, 102],
        ),
        ("priority.qos=1 qos.fast.priority=9", {"qos": ["", "", "", "fast"]}, [0, 1, 101, 100]),
        ("partitions.b.tier=2", {"partition": [*"aaab"]}, [0, 1, 101, 100]),
        ("priority.size=1", {"processors": [4, 4, 2, 4]}, [0, 1, 101, 100]),
        ("priority.fair_share=1 priority.period=1", {"user": [*"aaab"]}, [0, 1, 101, 100]),
        ("outages.x.from=50 outages.x.until=500", {}, [0, 1, 500, 500]),
        ("", {"eligible": [0, 50, 2, 3]}, [0, 102, 2, 100]),
        ("load=0.01", {}, [0, 1, 2, 3]),
        # The second node is in both partitions, and the first only in `a`.
        (
            "nodes.n.count=1 nodes.n.partitions=a nodes.m.processors=4 nodes.m.partitions=a,b",
            {"partition": [*"bbaa"]},
            [0, 100, 2, 102],
        ),
    ],
)
def test_cases_worked_by_hand(settings, columns, starts):
    jobs = jobs_of(4, **columns)
    assert (
        played_waits(jobs, settings_of(f"{TWO_NODES} {settings}")) + jobs["submit"]
    ).tolist() == starts


@pytest.mark.parametrize(
    ("rule", "start"), [("none", 300), ("fcfs", 3), ("slurm", 300), ("greedy", 3)]
)
def test_easy_protects_the_head_of_the_queue_and_slurm_the_second_job_too(rule, start):
    runs = [100, 100, 100, 500]
    jobs = jobs_of(4, processors=[6, 6, 8, 2], run=runs, time_limit=runs)
    assert played_waits(jobs, settings_of(f"nodes.pool.count=8 backfill={rule}"))[3] + 3 == start


def test_dependencies_and_outages_are_read_from_the_log():
    jobs = jobs_of(3, wait=[500, 599, 0], eligible=[0, 600, 2], user=[*"aab"])
    assert parents(jobs).tolist() == [-1, 0, -1]
    assert played_waits(jobs, settings_of(TWO_NODES)).tolist() == [0, 99, 0]
    assert [*outages(jobs_of(5, wait=[0, 9000, 9000, 9000, 9000])).values()] == [1, 9001]


@pytest.fixture
def config(tmp_path):
    files = {
        "config.txt": "ClusterName = c\nSchedulerType = sched/backfill\nPreemptMode = REQUEUE\n"
        "SchedulerParameters = bf_interval=60,bf_window=2880\nPriorityType = priority/multifactor\n"
        "PriorityWeightAge = 10\nPriorityMaxAge = 2-00:00:00\nPriorityFlags = NO_FAIR_TREE\n"
        "SelectTypeParameters = CR_CORE_MEMORY\nAccountingStorageEnforce = associations,limits\n",
        "nodes.txt": "NodeName=g1 CPUTot=4 Gres=gpu:a100:2(S:0) RealMemory=9 Partitions=all,gpu\n"
        + "".join(
            f"NodeName=c{n} CPUTot=4 Gres=(null) RealMemory=9 Partitions=all\n" for n in "12"
        ),
        "partitions.txt": "PartitionName=all MaxTime=01:00:00 PreemptMode=REQUEUE QoS=N/A\n"
        "PartitionName=gpu MaxTime=UNLIMITED PriorityTier=5 QoS=few OverSubscribe=EXCLUSIVE\n",
        "qos.psv": "Name|Priority|MaxJobsPU|GrpTRES\nnormal|0||\nfew|7|2|gres/gpu=2\n",
        "associations.psv": "Cluster|Account|User|Share|GrpJobs|MaxJobs\nc|lab||5|9|4\n"
        "c|lab|eve|1||4\nother|lab|eve|1||1\n",
    }
    (tmp_path / "site").mkdir()
    for name, text in files.items():
        (tmp_path / "site" / name).write_text(text)
    return tmp_path / "site"


def test_slurms_configuration_and_the_file_that_holds_it(config, tmp_path):
    with pytest.warns(SomebusWarning, match="preemption") as said:
        found = read_settings(config)
    assert len(said) == 1 and str(said[0].message).count("preemption") == 1
    expected = settings_of(
        "backfill=slurm backfill_interval=60 backfill_window=48h priority.age=10 "
        "priority.max_age=2d priority.algorithm=classic nodes.c1.count=2 nodes.g1.gpus=2 "
        "nodes.g1.memory=9 nodes.g1.partitions=all,gpu partitions.all.max_time=1h "
        "partitions.gpu.tier=5 partitions.gpu.whole_nodes=yes qos.few.priority=7 "
        "accounts.lab.shares=5 limits.user.eve.jobs=4 limits.account.lab.jobs=9 "
        "limits.user_in_partition.gpu.jobs=2 limits.partition.gpu.gpus=2"
    )
    assert found.values.items() >= expected.values.items()
    odd = found.with_values(
        {("limits", "user", 'a.b "é"', "jobs"): 1, ("outages", "1", "from"): 1e9}
    )
    (tmp_path / "s.toml").write_text(odd.to_toml(), encoding="utf-8")
    assert read_settings(tmp_path / "s.toml") == odd


@pytest.mark.filterwarnings("ignore:.*preemption")
def test_a_contradiction_names_the_job(config):
    log = log_of({"submit": [0, 1], "wait": 0, "run": 9, "processors": [4, 8], "partition": "gpu"})
    with pytest.warns(
        SomebusWarning, match="job 1 ran, but it needs more processors than the 4 of"
    ):
        assert len(replay_jobs(log, config=config).waits) == 1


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
    waits = played_waits(jobs, settings_of("nodes.all.count=32 limits.user.heavy.jobs=3"))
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


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("speed=2", "partitions.NAME.{nodes,processors,gpus}"),
        ("limits.user.nobody.jobs=2", "the log has user01"),
        ("load=fast", "load must be a number"),
        ("limits.user.user01.jobs=+1", "cannot change by +1"),
        ("nodes.typo.count=4", "the groups of nodes are all"),
        ("outages.x.from=2025-01-07", "a later time"),
        ("nodes.all.count=1.5", "whole number"),
        ("load", "KEY=VALUE"),
    ],
)
def test_a_wrong_change_is_refused(change, words):
    with pytest.raises(InputError, match=re.escape(words)):
        replay_jobs(example_log(60), changes=change)


def test_a_replay_far_from_its_log_says_so():
    with pytest.warns(SomebusWarning, match="0 s, and the log's is 10 min.*factor of two"):
        assert (
            replay_jobs(log_of({"submit": [0, 5], "wait": 600, "run": 9})).logged_mean_wait == 600
        )


def test_a_real_slurm_is_followed():
    found = replay_jobs(real_data("slurm/sacct.psv"), config=real_data("slurm/config"))
    assert found.metrics["mean_wait"][0] == pytest.approx(found.logged_mean_wait, rel=0.3)
    assert found.waits["request/slurm"].corr(found.waits["logged"]) > 0.8


@pytest.mark.parametrize(
    ("settings", "change", "expected"),
    [
        ("partitions.p.max_time=1h", "partitions.p.max_time=+10m", "partitions.p.max_time=4200"),
        ("nodes.n.memory=4G", "nodes.n.memory=-1G", "nodes.n.memory=3072"),
        ("limits.user.*.jobs=2", "limits.user.u.jobs=+1", "limits.user.u.jobs=3"),
        ("nodes.n.gpus=2", "gpus=+1", "nodes.n.count=1 nodes.n+.count=1 nodes.n+.gpus=3"),
        (
            "nodes.n.partitions=p,q nodes.m.partitions=p",
            "partitions.p.processors=+2",
            "nodes.m.count=3",
        ),
        (
            "nodes.n.partitions=p limits.partition.p.processors=8",
            "partitions.p.processors=+4",
            "nodes.n.count=3 limits.partition.p.processors=12",
        ),
    ],
)
def test_what_a_change_sets(settings, change, expected):
    jobs = jobs_of(1, user="u", partition="p")
    after = changed(settings_of(f"{TWO_NODES} {settings}"), parse_changes(change), jobs)
    assert after.values.items() >= settings_of(expected).values.items()


def test_both_sides_of_a_what_if_are_modelled_alike():
    log = log_of({"submit": [0] * 60, "wait": 0, "run": 100, "processors": 5, "nodes": 1})
    site = settings_of("nodes.n.count=48 nodes.n.processors=8")
    with pytest.warns(SomebusWarning, match="move no job; they set .*nodes.n.count = 49"):
        replay_jobs(log, config=site, changes="nodes=+1")
