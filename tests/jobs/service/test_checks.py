"""The worker's answers for a job that is not submitted."""

import pytest

from helpers.store import HOUR, NOW, SITE, job, polled
from somebus_sim.jobs.service.learning.model import UNTRAINED
from somebus_sim.jobs.service.worker.checks import check_job
from somebus_sim.support.text import iso_time

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def check(present, user, options):
    return check_job(present, UNTRAINED, user, options, "5%")


def test_on_an_empty_cluster_a_job_starts_at_once(store):
    assert check(polled(store, []), "ann", {"time": "5"})["start"] == iso_time(NOW, "UTC")


def test_the_changes_that_let_a_job_be_backfilled(store):
    past = [
        job(n, "ann", 2, 10 * HOUR, start=-1000 * n, run=600, memory=6000, memory_used=700)
        for n in range(10, 40)
    ]
    running = job(1, "bob", 6, 5 * HOUR, start=-HOUR, memory=4000)
    present = polled(store, [*past, running, job(2, "cem", 8, 10 * HOUR)])
    options = {"job-name": "fit", "cpus-per-task": "2", "time": "10:00:00", "mem": "6000"}
    found = check(present, "ann", options)
    # Two processors are free until job 2 starts, but only 4,000 MB.
    [change] = found["changes"]
    assert change["change"] == "a shorter limit and less memory"
    assert change["lines"][0] == "#SBATCH --time=0:15:00"
    assert change["start"] <= iso_time(NOW + 30, "UTC")
    assert 700 < found["memory_advice"]["advised"] < 1400 and found["start"] > change["finish"]
    small = check(present, "cem", {"time": "20", "mem": "100", "ntasks": "2"})
    assert small["can_run"] and small["changes"] == []  # it starts at once as it is


def test_a_job_with_too_long_a_limit_is_told_what_lets_it_run(store):
    found = check(polled(store, []), "ann", {"partition": "spare", "time": "45"})
    assert not found["can_run"] and found["start"] is None
    assert sorted(change["lines"] for change in found["changes"]) == [
        ["#SBATCH --partition=long"],
        ["#SBATCH --time=0:30:00"],
    ]


def test_no_memory_is_cut_of_a_node_that_may_get_more_tasks(store):
    past = [
        job(n, "ann", 4, 600, start=-1000 * n, run=60, memory=800, memory_used=100)
        for n in range(10, 20)
    ]
    nodes = "\n".join(f"NodeName={name} CPUTot=8 RealMemory=800 Partitions=long" for name in "ab")
    present = polled(store, past, site=SITE | {"nodes.txt": nodes})

    def advised(options):
        options |= {"job-name": "fit", "nodes": "2", "time": "10"}
        return check(present, "ann", options)["memory_advice"]["advised"]

    assert advised({"ntasks": "4", "mem": "400"}) == 800
    assert 100 < advised({"ntasks-per-node": "2", "mem": "400"}) < 200
    assert 100 < advised({"ntasks": "4", "mem-per-cpu": "200"}) < 200


def test_another_size_and_another_partition(store):
    past = []
    for size in (1, 2, 4, 8):
        for repeat in range(5):
            number = 10 * size + repeat
            run = 16_000 // size + 20 * repeat
            past.append(job(number, "ann", size, 9 * HOUR, start=-40_000 * number, run=run))
    options = {"job-name": "fit", "cpus-per-task": "2", "time": "9:00:00"}
    [wider] = check(polled(store, past), "ann", options)["changes"]
    assert wider["lines"] == ["#SBATCH --cpus-per-task=4"]
    assert wider["saves"] == pytest.approx(4000, rel=0.1)
    full = polled(store, [job(1, "bob", 8, 5 * HOUR, start=-60)])
    [moved] = check(full, "cem", {"time": "10"})["changes"]
    assert moved["lines"] == ["#SBATCH --partition=spare"]
