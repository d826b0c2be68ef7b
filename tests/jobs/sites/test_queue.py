"""Reading the queue's rare states and sizes, and the fields of releases that cannot be run here."""

import os

import pytest

from somebus_sim.jobs.sites.slurm import commands
from somebus_sim.jobs.sites.slurm.queue import controllers_jobs, not_ended
from somebus_sim.jobs.sites.slurm.records import table_of

WAITING = {
    "JobArrayID": "7",
    "State": "PENDING",
    "Reason": "Resources",
    "SubmitTime": "1750000000",
    "TimeLimit": "5:00",
    "NumCPUs": "1",
    "NumNodes": "1",
    "NumTasks": "1",
    "MinCPUs": "1",
    "MinMemory": "1000M",
    "cpus-per-task": "1",
    "tres-alloc": "cpu=1,mem=1000M,node=1,gres/gpu=2",
    "OverSubscribe": "OK",
    "Partition": "smt",
    "Threads": "*",
    "NTPerCore": "N/A",
}
# By the last word of the command that prints each part.
CONFIGURATION = {
    "config": "DefMemPerCPU = 1000\nSelectTypeParameters = CR_CORE_MEMORY",
    "partitions": "PartitionName=smt\nPartitionName=cores",
    "nodes": (
        "NodeName=a CPUTot=8 Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 Partitions=smt\n"
        "NodeName=b CPUTot=4 Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 Partitions=cores"
    ),
}


@pytest.fixture
def read(monkeypatch):
    def job(printed, release="22.05"):
        def squeue(fields, *options):
            return [{name: (WAITING | printed).get(name, "") for name in fields}]

        def configuration_part(command):
            return CONFIGURATION[command.split()[-1]]

        monkeypatch.setattr(commands, "squeue", squeue)
        monkeypatch.setattr(commands, "release", lambda: release)
        monkeypatch.setattr(commands, "excluded_nodes", dict)
        monkeypatch.setattr(commands, "configuration_part", configuration_part)
        return not_ended(controllers_jobs())["7"]

    return job


@pytest.mark.parametrize(
    ("printed", "state", "reason"),
    [
        ({"State": "REQUEUE_HOLD"}, "PENDING", "Held in REQUEUE_HOLD"),
        ({"State": "RESV_DEL_HOLD"}, "PENDING", "Held in RESV_DEL_HOLD"),
        ({"State": "SOMETHING_NEW"}, "PENDING", "SOMETHING_NEW"),
        ({"State": "SOMETHING_NEW", "NodeList": "n1", "Reason": "None"}, "RUNNING", "None"),
    ],
)
def test_no_state_makes_a_job_vanish(read, printed, state, reason):
    job = read(printed)
    assert (job["State"], job["Reason"]) == (state, reason)


@pytest.mark.parametrize(
    ("printed", "processors", "memory"),
    [
        ({"MinCPUs": "8"}, 8, 1000),
        ({"cpus-per-tres": "gpu:4", "mem-per-tres": "gpu:6000"}, 8, 12_000),
        ({"cpus-per-tres": "gres/gpu:3"}, 6, 6000),
        ({"mem-per-tres": "gpu:6000", "MinMemory": "500M"}, 1, 1000),
        ({"NumCPUs": "3", "Threads": "1"}, 6, 1000),  # as with --hint=nomultithread
        ({"NumCPUs": "4", "Threads": "2"}, 4, 1000),
        ({"NumCPUs": "3", "NTPerCore": "1"}, 6, 1000),
        ({"NumCPUs": "4", "NTPerCore": "1", "cpus-per-task": "2"}, 4, 1000),
        ({"NumCPUs": "3", "Threads": "1", "Partition": "cores"}, 3, 1000),
        ({"NumTasks": "in a new form"}, 1, 1000),
    ],
)
def test_a_waiting_job_has_the_size_that_it_will_get(read, printed, processors, memory):
    [job] = table_of([read(printed)]).itertuples()
    assert (job.processors, job.memory) == (processors, memory)


def test_exclusive_use_has_a_field_of_its_own_in_later_releases(read):
    assert read({"OverSubscribe": "NO"})["Exclusive"] == "NODE"
    assert read({"OverSubscribe": "NO", "Exclusive": "NO"}, "26.05")["Exclusive"] == ""
    assert read({"OverSubscribe": "NO", "Exclusive": "USER"}, "26.05")["Exclusive"] == "USER"


@pytest.mark.parametrize(("slurm_user", "hides"), [(990, False), (991, True)])
def test_slurms_own_user_sees_all_jobs(monkeypatch, slurm_user, hides):
    settings = f"PrivateData = jobs\nSlurmUser = slurm({slurm_user})\n"
    monkeypatch.setattr(commands, "run", lambda *command: settings)
    monkeypatch.setattr(commands, "user_name", lambda: "somebus")
    monkeypatch.setattr(os, "geteuid", lambda: 990)
    assert commands.hides_other_users() == hides
