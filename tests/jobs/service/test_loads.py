"""How full the partitions are, what a demo's cluster can run, and who wastes most."""

import json

import numpy as np
import pandas as pd
import pytest

from helpers.jobs import log_of
from helpers.store import HOUR, NOW, SITE, answers, job, polled
from somebus_sim.jobs import example_log
from somebus_sim.jobs.service.learning.model import UNTRAINED
from somebus_sim.jobs.service.store.jobs import StoredJobs
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.jobs.service.web import schema
from somebus_sim.jobs.service.worker.forecasts import Forecaster
from somebus_sim.jobs.service.worker.summaries import usage_documents
from somebus_sim.jobs.sites.demo import DemoSource
from somebus_sim.jobs.sites.sbatch.options import Options
from somebus_sim.jobs.sites.site import Site
from somebus_sim.support.text import plain

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")

DAY = 24 * HOUR
# The node `g` is in two partitions, and `c` is down.
SHARED_SITE = SITE | {
    "partitions.txt": "PartitionName=long Default=YES\nPartitionName=gpu\nPartitionName=spare",
    "nodes.txt": (
        "NodeName=a CPUTot=8 RealMemory=8000 Partitions=long,spare\n"
        "NodeName=c CPUTot=8 RealMemory=8000 Partitions=long State=DOWN\n"
        "NodeName=g CPUTot=16 RealMemory=8000 Gres=gpu:4 Partitions=gpu,spare"
    ),
}

# Three days ago, a job waited in `long` for five hours while another held 7 processors.
EARLIER_QUEUE = [
    job(1, "ann", 1, HOUR, start=-20 * DAY, run=60),
    job(2, "ann", 7, 6 * HOUR, start=-3 * DAY, run=5.5 * HOUR),
    job(3, "cem", 8, HOUR, start=-3 * DAY + 5.5 * HOUR, run=60, submit=NOW - 3 * DAY),
]


def partitions(store):
    found = store.get("cluster")["partitions"]
    return {each["name"]: schema.Partition(**each) for each in found}


def test_each_partition_shows_the_use_of_its_nodes(store):
    jobs = [
        job(1, "ann", 2, 3 * HOUR, start=-HOUR // 2, partition="gpu", gpus=4, node_list="g"),
        job(2, "cem", 5, 2 * HOUR, start=-HOUR // 2, partition="spare", node_list="a"),
        job(3, "ann", 2, 2 * HOUR, partition="gpu", gpus=1, reason="Resources", priority=1),
    ]
    why = answers(store, jobs, SHARED_SITE)["3"]["why"]
    long, gpu, spare = partitions(store).values()
    assert (long.processors, long.processors_down, long.processors_in_use) == (16, 8, 5)
    assert long.gpus is None and not long.is_full and "5 of 8 working processors" in long.summary
    assert (spare.processors, spare.processors_in_use, spare.running) == (24, 7, 1)
    assert gpu.is_full and "`gpu` is full: 4 of 4 GPUs are in use." in why
    assert [hour.gpus_in_use for hour in gpu.next_day[:7:3]] == [4, 1, 0]
    assert gpu.next_day[1].gpus_expected is None and "If no more jobs came" in gpu.summary
    assert "already submitted" in store.get("cluster")["notes"][0]


def test_the_expected_use_allows_for_the_usual_new_jobs(store):
    # On every second day, a job takes 6 processors from 2.5 to 4.5 hours after this time of day.
    past = [
        job(day, "ann", 6, 3 * HOUR, start=2.5 * HOUR - day * DAY, run=2 * HOUR)
        for day in range(2, 21, 2)
    ]
    answers(store, [*past, job(99, "bob", 1, 4 * HOUR, start=-HOUR // 2)])
    hours = partitions(store)["long"].next_day[:6]
    assert [hour.processors_in_use for hour in hours] == [1, 1, 1, 1, 0, 0]
    assert [hour.processors_expected for hour in hours] == [1, 1, 1, 4, 3, 0]


def test_over_a_demo_the_reasons_agree_with_the_cluster_and_no_range_is_past(store):
    log = example_log(400)
    clock = [log.jobs["submit"][100]]
    source = DemoSource(log, log.clock(clock[0]), wall_clock=lambda: clock[0])
    forecaster = Forecaster()
    seen = set()
    for submit in log.jobs["submit"][100::75]:
        for delay in (5, 65):  # at the second poll, most predictions still stand
            clock[0] = submit + delay
            StoredJobs(store).poll(source)
            forecaster.publish(store, Present.of(store), UNTRAINED)
            loads = partitions(store)
            query = """SELECT "partition", body FROM answers JOIN jobs USING (job_id)
                WHERE answers.state = 'pending'"""
            waiting = store.sql.execute(query).fetchall()
            assert len(waiting) == sum(load.waiting for load in loads.values())
            for name, body in waiting:
                answer = json.loads(body)
                load = loads[name]
                use = f"{load.processors_in_use:.0f} of about {load.processors:.0f} processors"
                assert (f"`{name}` is full" in answer["why"]) == load.is_full
                if load.is_full or answer["cause"] == "resources":
                    assert use in answer["why"] and use in load.summary
                assert pd.Timestamp(answer["start_low"]).timestamp() >= clock[0]
                seen.add(load.is_full)
    assert seen == {True, False}


@pytest.mark.parametrize(
    ("node", "reason", "words"),
    [
        ("a", "ReqNodeNotAvail, May be reserved for other job", "Other jobs are running on"),
        ("a", "ReqNodeNotAvail, UnavailableNodes:a", "Other jobs are running on"),
        ("a", "Nodes required for job are DOWN, DRAINED or reserved", "Other jobs are running on"),
        ("c", "ReqNodeNotAvail, UnavailableNodes:c", "down, drained or reserved"),
    ],
)
def test_a_busy_node_is_not_called_down(store, node, reason, words):
    jobs = [
        job(1, "bob", 8, HOUR, start=-60, node_list="a"),
        job(2, "ann", 1, 600, required_nodes=node, reason=reason, priority=1),
    ]
    assert words in answers(store, jobs, SHARED_SITE)["2"]["why"]


def demo_rules(store, log):
    StoredJobs(store).poll(DemoSource(log))
    return Site.of(store.get("site")).rules


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"ntasks": "9"}, "9 processors, and the log shows at most 8"),
        ({"nodes": "3"}, "3 nodes, and the log shows at most 2"),
        ({"gpus": "5"}, "5 GPUs, and the log shows at most 4"),
        ({"gpus": "1", "partition": "wide"}, "1 GPU, and the log shows none in partition wide"),
        ({"mem": "2T"}, "2T of memory, and the log shows at most 8G"),
        ({"time": "61"}, "time limit is over 1:00:00"),
    ],
)
def test_a_demo_refuses_what_its_log_has_no_room_for(store, options, words):
    columns = {
        "submit": [0, 10, 20, 5000],
        "partition": ["gpu", "gpu", "wide", "gpu"],
        "processors": [4, 4, 40, 1],
        "nodes": [1, 1, 5, 1],
        "gpus": [2, 2, 0, 1],
        "memory": 4096,
        "time_limit": HOUR,
    }
    rules = demo_rules(store, log_of(columns | {"wait": 0, "run": 100}))
    verdict = rules.admit("ann", Options(options)).verdict
    assert verdict.can_run is False and "can never run" in verdict.why and words in verdict.why


def test_a_demo_does_not_vouch_for_what_its_log_does_not_record(store):
    rules = demo_rules(store, log_of({"submit": [0, 10], "wait": 0, "run": 100}))
    for options, can_run in (
        ({"time": "900-0"}, True),
        ({"mem": "4G"}, None),
        ({"gpus": "1"}, None),
        ({"mem": "800T"}, False),
        ({"gpus": "4000"}, False),
    ):
        assert rules.admit("ann", Options(options)).verdict.can_run is can_run


def test_a_demo_takes_every_job_that_ran_in_its_log(store):
    generator = np.random.default_rng(0)
    count = 60
    nodes = generator.integers(1, 5, count)
    columns = {
        "submit": np.sort(generator.integers(0, 10**6, count)),
        "wait": generator.integers(0, 100, count),
        "run": generator.choice([0, 50, 5000], count),
        "partition": generator.choice(["a", "b", "a,b", "rare"], count, p=[0.5, 0.3, 0.15, 0.05]),
        "nodes": nodes,
        "processors": nodes * generator.integers(1, 16, count),
        "gpus": nodes * generator.integers(0, 3, count),
        "memory": nodes * generator.integers(1, 9000, count),
        "time_limit": generator.integers(1, 9000, count),
    }
    log = log_of(columns)
    rules = demo_rules(store, log)
    for ran in log.jobs.itertuples():
        options = {
            "partition": ran.partition,
            "nodes": f"{ran.nodes:.0f}",
            "ntasks": f"{ran.processors:.0f}",
            "gres": f"gpu:{ran.gpus / ran.nodes:.0f}",
            "mem": f"{ran.memory / ran.nodes:.0f}",
            "time": f"0:{ran.time_limit:.0f}",
        }
        assert rules.admit("ann", Options(options)).verdict.can_run, options


def test_waste_is_ranked_for_operators_and_a_user_sees_only_their_own(store):
    jobs = [
        job(1, "ann", 8, 20 * HOUR, start=-DAY, run=10 * HOUR),
        job(2, "bob", 2, HOUR, start=-DAY, run=HOUR, state="timeout"),
        job(3, "bob", 2, 9 * HOUR, start=-DAY, run=3 * HOUR),
        job(4, "cem", 3, 9 * HOUR, start=-DAY, run=2 * HOUR, state="failed"),
    ]
    documents = plain(usage_documents(polled(store, jobs)))
    ranking = [schema.Waste(**row) for row in documents["usage"]["waste"]]
    assert [(row.rank, row.user, row.processor_hours_wasted, row.cause) for row in ranking] == [
        (1, "cem", 6, "failures"),
        (2, "bob", 2, "timeouts"),
    ]
    assert "cem" in documents["usage"]["waste_summary"]
    for_bob = documents["usage for anybody"] | documents["usage of bob"]
    assert "wasted 2 processor-hours, which is 25%" in for_bob["waste_summary"]
    assert "cem" not in str(for_bob) and '"ann"' not in json.dumps(for_bob)
    for_ann = documents["usage for anybody"] | documents["usage of ann"]
    assert for_ann["waste"] == [] and "no waste of yours" in for_ann["waste_summary"]


def test_with_a_queue_the_expected_use_is_that_of_earlier_queues(store):
    jobs = [
        *EARLIER_QUEUE,
        job(4, "bob", 1, 3 * HOUR, start=-HOUR // 2),
        job(5, "cem", 8, 60),
    ]
    answers(store, jobs)
    hours = partitions(store)["long"].next_day
    assert [hours[hour].processors_expected for hour in (0, 1, 2, 12)] == [1, 7, 7, 0]


def test_a_queue_in_one_partition_does_not_fill_the_whole_cluster(store):
    jobs = [
        *EARLIER_QUEUE,
        job(4, "bob", 2, 3 * HOUR, start=-HOUR // 2, partition="spare"),
        job(5, "cem", 2, 60, partition="spare"),
    ]
    answers(store, jobs)
    parts = [partition.next_day[1].processors_expected for partition in partitions(store).values()]
    assert store.get("cluster")["next_day"][1]["processors_expected"] == sum(parts) < 4


def test_a_job_that_would_fit_in_a_full_partition_is_told_why_it_may_not(store):
    site = SITE | {"nodes.txt": "NodeName=a CPUTot=20 RealMemory=8000 Partitions=long,spare"}
    running = job(1, "bob", 19, 3 * HOUR, start=-HOUR, node_list="a")
    waiting = [job(n, "ann", n - 1, HOUR, reason="Resources") for n in (2, 3)]
    found = answers(store, [running, *waiting], site)
    assert "19 of 20 processors are in use. The rest may not suit it" in found["2"]["why"]
    assert "is full" in found["3"]["why"] and "The rest" not in found["3"]["why"]
