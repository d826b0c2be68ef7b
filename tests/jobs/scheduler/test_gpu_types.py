"""Nodes that have several types of GPU, as those with divided GPUs do."""

import numpy as np
import pytest

from helpers.scheduler import jobs_of, settings_of
from somebus_sim import InputError
from somebus_sim.jobs import read_settings
from somebus_sim.jobs.scheduler.obstacles import obstacles
from somebus_sim.jobs.scheduler.reference.simulation import Simulation
from somebus_sim.jobs.scheduler.settings.changes import changed, parse_changes
from somebus_sim.jobs.scheduler.translation.problems import problem_of

MIXED = "nodes.m.count=2 nodes.m.processors=16 nodes.m.gpus_by_type=a100:1,1g.10gb:3"


def waits_of(jobs, settings):
    simulation = Simulation(problem_of(jobs, settings_of(settings)))
    simulation.advance(np.inf)
    return (simulation.starts - jobs["submit"]).tolist()


def test_a_job_waits_for_its_type_while_the_other_is_idle():
    types = ["a100", "a100", "a100", "1g.10gb", ""]
    jobs = jobs_of(5, processors=1, gpus=1, gpu_type=types)
    assert waits_of(jobs, MIXED) == [0, 0, 98, 0, 0]


def test_a_job_without_a_type_takes_gpus_of_all_types():
    jobs = jobs_of(2, processors=8, gpus=[8, 1], gpu_type=["", "a100"])
    assert waits_of(jobs, MIXED) == [0, 99]


def test_nodes_of_one_type_add_to_the_same_type_on_mixed_nodes():
    plain = "nodes.p.processors=16 nodes.p.gpus=2 nodes.p.gpu_types=A100"
    jobs = jobs_of(5, processors=1, gpus=1, gpu_type="a100")
    assert waits_of(jobs, f"{MIXED} {plain}") == [0, 0, 0, 0, 96]


def test_a_job_that_needs_more_of_a_type_than_there_is_never_starts():
    jobs = jobs_of(3, processors=6, gpus=[2, 3, 6], gpu_type=["a100", "a100", "1g.10gb"])
    assert obstacles(jobs, settings_of(MIXED))["size"].tolist() == [
        "",
        "it needs more a100 gpus than the 2 of the machine that suit it",
        "",
    ]


def test_a_what_if_changes_one_type():
    settings = settings_of(MIXED)
    after = changed(settings, parse_changes("gpus.a100=+3"), jobs_of(1))
    assert [group.gpus_by_type for group in after.nodes.values()] == [
        "a100:2,1g.10gb:3",
        "a100:3,1g.10gb:3",
    ]
    assert (after.gpus_of_type("a100"), after.total("gpus")) == (5, 11)
    with pytest.raises(InputError, match=r"change gpus\.TYPE instead, such as gpus\.a100"):
        changed(settings, parse_changes("gpus=+3"), jobs_of(1))


def test_slurms_nodes_are_read_with_the_count_of_each_type(tmp_path):
    gres = "gpu:A100:1(S:0),gpu:A100:1(S:1),gpu:1g.10gb:7(S:0,1),shard:8"
    (tmp_path / "config.txt").write_text("ClusterName = c\nSchedulerType = sched/backfill\n")
    (tmp_path / "nodes.txt").write_text(f"NodeName=g1 CPUTot=4 Gres={gres} Partitions=all\n")
    (tmp_path / "partitions.txt").write_text("PartitionName=all\n")
    (tmp_path / "qos.psv").write_text("Name|Priority\nnormal|0\n")
    (tmp_path / "associations.psv").write_text("Cluster|Account|User|Share\nc|lab||1\n")
    settings = read_settings(tmp_path)
    assert settings.nodes["g1"].typed_gpus() == {"a100": 2, "1g.10gb": 7}
    assert settings.total("gpus") == 9
    assert not settings.left_out


def test_a_total_beside_the_counts_is_refused():
    with pytest.raises(InputError, match="neither gpus nor gpu_types"):
        settings_of(f"{MIXED} nodes.m.gpus=4")
