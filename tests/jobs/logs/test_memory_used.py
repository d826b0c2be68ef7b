"""The memory that whole jobs used, from each kind of log, and the advice that follows."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from helpers.sacct import NOON, export_text, record, rows
from somebus_sim.jobs import JobRequest, advise_memory, inspect_log, job_usage, read_log
from somebus_sim.jobs.logs.log import MEMORY_USED

REQUEST = JobRequest(user="eve", name="fit", processors=6, memory="60G")


def step(name, start=60, end=660, **fields):
    return record(name, start, start, end, User="", Timelimit="", **fields)


def six_tasks(**figures):
    """Return eight jobs on two nodes, each with a small script and one step of six tasks."""
    records = []
    for job in range(1, 9):
        times = {"start": 1000 * job, "end": 1000 * job + 600}
        size = {"ReqCPUS": 6, "NNodes": 2, "ReqTRES": "mem=60G", "JobName": "fit"}
        records.append(record(job, 1000 * job, **times, **size))
        records.append(step(f"{job}.batch", **times, NNodes=1, MaxRSS="10M"))
        records.append(step(f"{job}.0", **times, NNodes=2, MaxRSS="1000M", **figures))
    return records


@pytest.mark.parametrize(
    ("figures", "total"),
    [
        ({"NTasks": 6, "TRESUsageInTot": "cpu=00:10:00,mem=4500M,vmem=9G"}, 4510),
        ({"NTasks": 6, "AveRSS": "800M"}, 4810),
        ({"NTasks": 6}, 6010),
    ],
)
def test_the_total_covers_all_tasks(log_from, figures, total):
    log = log_from(*six_tasks(**figures))
    assert rows(log, *MEMORY_USED)[0] == [total, 3010, 1000]
    # Each node gets half of the request, and the fuller one needs 3,010 MB.
    assert 2 * 3010 <= advise_memory(log, REQUEST).advised < 15_000
    usage = job_usage(log)
    assert usage.total["memory_gb_hours_used"] == pytest.approx(8 * total / 1024 / 6)
    assert "Lower the memory from 60G to 7224M." in usage.changes["change"].tolist()


def assert_no_cut(log):
    advice = advise_memory(log, REQUEST)
    assert advice.advised == 60 * 1024 and "no cut" in advice.reason
    usage = job_usage(log)
    assert "memory" not in usage.changes["kind"].tolist()
    assert pd.isna(usage.total["memory_gb_hours_used"])


def test_without_a_count_of_tasks_no_cut_is_advised(log_from, tmp_path):
    log = log_from(*six_tasks())
    assert_no_cut(log)
    for name in ("jobs.csv", "jobs.parquet"):
        inspect_log(log, out=tmp_path / name)
        assert_no_cut(read_log(tmp_path / name))


def test_processes_that_reach_other_nodes_without_a_step_are_not_known(log_from):
    assert_no_cut(log_from(*(each for each in six_tasks() if not each["JobID"].endswith(".0"))))


def test_one_task_shows_a_request_to_be_too_low(log_from):
    request = JobRequest(user="eve", name="fit", processors=6, memory="500M")
    assert advise_memory(log_from(*six_tasks()), request).advised > 1000


@pytest.mark.parametrize(("second_start", "total"), [(200, 700), (300, 400)])
def test_steps_add_up_only_while_they_run_together(log_from, second_start, total):
    first = step("1.0", 60, 300, MaxRSS="100M", NTasks=3)
    second = step("1.1", second_start, 660, MaxRSS="200M", NTasks=2)
    assert rows(log_from(record(1), first, second), "memory_used") == [[total]]


def test_a_long_step_without_figures_leaves_the_total_unknown(log_from):
    steps = step("1.batch", MaxRSS="5M"), step("1.0", MaxRSS="lots", NTasks=4)
    with pytest.warns(match="unreadable MaxRSS"):
        assert rows(log_from(record(1), *steps), "memory_used") == [[None]]


def test_json_gives_the_total(log_from):
    def memory(megabytes):
        return [{"type": "mem", "count": megabytes * 2**20}]

    times = {"submission": NOON, "start": NOON, "end": NOON + 600, "elapsed": 600}
    solver = {"step": {"name": "solver"}, "tasks": {"count": 4}, "nodes": {"count": 1}}
    solver |= {"time": times, "tres": {"requested": {"max": memory(300), "total": memory(900)}}}
    job = {"job_id": 1, "time": times, "state": {"current": "COMPLETED"}, "steps": [solver]}
    assert rows(log_from(json.dumps({"jobs": [job]})), *MEMORY_USED) == [[900, 900, 300]]


def test_a_mapped_max_rss_is_that_of_one_task(log_from):
    text = "submit,run,processors,MaxRSS\n1,60,1,2G\n2,60,8,2G"
    log = log_from(text, mapping="memory_used=MaxRSS")
    assert rows(log, "memory_used", "task_memory_used") == [[2048, 2048], [None, 2048]]


def pbs_jobs(cpu_time):
    """Return six jobs that ran for 1,000 s on two nodes of three processors."""
    return [
        f"05/14/2024 12:{job}0:00;E;{job}.srv;user=eve jobname=fit Exit_status=0 "
        f"ctime={NOON + 600 * job - 1000} start={NOON + 600 * job - 1000} end={NOON + 600 * job} "
        "Resource_List.nodes=2:ppn=3 Resource_List.mem=60gb resources_used.mem=2gb "
        f"resources_used.cput={cpu_time}"
        for job in range(6)
    ]


def test_pbs_may_have_measured_only_the_first_node(log_from):
    assert rows(log_from(*pbs_jobs(5900)), "memory_used")[0] == [2048]
    first_node = log_from(*pbs_jobs(2990))
    assert rows(first_node, *MEMORY_USED)[0] == [None, 2048, None]
    assert_no_cut(first_node)
    assert "processors" not in job_usage(first_node).changes["kind"].tolist()


@pytest.mark.parametrize("source", ["slurm", "pbs"])
def test_tables_of_version_1_give_no_cut_from_a_part(log_from, tmp_path, source):
    is_slurm = source == "slurm"
    jobs = (log_from(*six_tasks()) if is_slurm else log_from(*pbs_jobs(2990))).jobs
    early = jobs.drop(columns=["node_memory_used", "task_memory_used"]).assign(memory_used=1000.0)
    early.to_csv(tmp_path / "early.csv", index=False)
    notes = {"version": 1, "timezone": "UTC", "processors": {}, "notes": [], "queue": {}}
    metadata = {"somebus": json.dumps(notes | {"memory_by_task": is_slurm})}
    table = pa.Table.from_pandas(early).replace_schema_metadata(metadata)
    pyarrow.parquet.write_table(table, tmp_path / "early.parquet")
    for name in ("early.csv", "early.parquet"):
        log = read_log(tmp_path / name)
        assert_no_cut(log)
        assert (log.jobs[list(MEMORY_USED)].max(axis=1) == 1000).all()


def test_a_request_that_killed_jobs_is_not_called_too_large(log_from):
    records = six_tasks(NTasks=6)
    records[0]["State"] = "OUT_OF_MEMORY"
    assert "memory" not in job_usage(log_from(*records)).changes["kind"].tolist()


def test_the_command_gives_the_share_of_a_processor(somebus, tmp_path):
    (tmp_path / "jobs.log").write_text(export_text(six_tasks()))
    printed = somebus("jobs", "advise", "memory", "jobs.log", "--user", "eve").out
    assert "no cut" in printed and "10G for each processor" in printed


def test_one_node_is_not_taken_for_one_task(log_from, tmp_path):
    only_nodes = {"ReqCPUS": None, "NNodes": 1, "ReqMem": "500Mc", "MaxRSS": "400M"}
    with pytest.warns(match="nodes serve as processors"):
        from_sacct = log_from(record(TotalCPU="05:00:00", **only_nodes))
        from_table = log_from(
            "submit,run,nodes,rss\n1,60,1,400", mapping="task_memory_used=rss,run=run"
        )
    inspect_log(from_sacct, out=tmp_path / "jobs.csv")
    for log in (from_sacct, from_table, read_log(tmp_path / "jobs.csv")):
        assert rows(log, "memory", "memory_used", "task_memory_used") == [[None, None, 400]]
    usage = job_usage(from_sacct)
    assert "busy" not in usage.verdict and "node-hours" in usage.notes[0]
