"""Replays on small clusters, worked by hand."""

import pytest

from helpers.scheduler import TWO_NODES, jobs_of, settings_of
from somebus_sim.jobs.replay.simulation import simulated_waits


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
        simulated_waits(jobs, settings_of(f"{TWO_NODES} {settings}")) + jobs["submit"]
    ).tolist() == starts


@pytest.mark.parametrize(
    ("rule", "start"), [("none", 300), ("fcfs", 3), ("slurm", 300), ("greedy", 3)]
)
def test_easy_protects_the_head_of_the_queue_and_slurm_the_second_job_too(rule, start):
    runs = [100, 100, 100, 500]
    jobs = jobs_of(4, processors=[6, 6, 8, 2], run=runs, time_limit=runs)
    assert simulated_waits(jobs, settings_of(f"nodes.pool.count=8 backfill={rule}"))[3] + 3 == start


def test_a_dependent_job_waits_for_its_parent_and_not_for_its_logged_time():
    jobs = jobs_of(3, wait=[500, 599, 0], eligible=[0, 600, 2], user=[*"aab"])
    assert simulated_waits(jobs, settings_of(TWO_NODES)).tolist() == [0, 99, 0]


def test_a_job_for_one_node_may_also_use_a_pool():
    jobs = jobs_of(1, processors=6, nodes=1)
    settings = settings_of("nodes.big.processors=4 nodes.pool.count=2")
    assert simulated_waits(jobs, settings).tolist() == [0]
