"""A cell that cannot be read is unknown, and its job stays unless it cannot be placed in time."""

import json

import pandas as pd
import pytest

from helpers.sacct import NOON, clock, record, rows

ROW = {"job_id": "1", "submit": clock(0), "start": clock(60), "end": clock(660), "run": "600"}
ROW |= {"processors": "4", "time_limit": "1:00:00", "memory": "4G", "gpus": "1", "nodes": "1"}
ROW |= {"memory_used": "100", "cpu_time": "50", "eligible": clock(0), "allocated": "4"}
FIELDS = {"ReqMem": "4G", "ReqTRES": "cpu=4", "NNodes": 1, "TotalCPU": "10:00", "MaxRSS": "1M"}
FIELDS |= {"Eligible": clock(0), "AllocCPUS": 4, "NTasks": 1}


@pytest.mark.parametrize("name", sorted(ROW.keys() - {"job_id", "submit"}))
def test_in_a_table(log_from, name):
    table = pd.DataFrame([ROW, ROW | {"job_id": "2", name: "default"}, ROW | {"job_id": "3"}])
    with pytest.warns(match=f"1 × unreadable {name}.*line 3: 'default'"):
        log = log_from(table.to_csv(index=False))
    assert rows(log, "wait", "run", "processors") == [[60, 600, 4]] * 3


@pytest.mark.parametrize("name", [*FIELDS, "Start", "End", "Elapsed", "Timelimit", "State"])
def test_in_sacct(log_from, name):
    records = [record(job, **FIELDS) for job in (1, 2, 3)]
    records[1][name] = "?!"
    with pytest.warns(match=f"1 × unreadable {name}"):
        assert rows(log_from(*records), "wait", "run", "processors") == [[60, 600, 4]] * 3


def test_in_json(log_from):
    times = {"submission": NOON, "start": NOON + 5, "end": NOON + 65, "elapsed": 60, "limit": "x"}
    job = {"job_id": 1, "time": times, "state": {"current": "COMPLETED"}, "required": {"CPUs": 9}}
    with pytest.warns(match="unreadable time.limit"):
        log = log_from(json.dumps({"jobs": [job]}))
    assert rows(log, "run", "processors", "time_limit") == [[60, 9, None]]


def test_in_pbs(log_from):
    line = (
        f"05/14/2024 12:01:00;E;1.srv;ctime={NOON} start={NOON} end={NOON + 60} Exit_status=0 "
        "Resource_List.ncpus=9 Resource_List.mem=plenty resources_used.cput=n.a."
    )
    with pytest.warns(match="unreadable"):
        log = log_from(line)
    assert rows(log, "run", "processors", "memory", "cpu_time") == [[60, 9, None, None]]


def test_in_swf(log_from):
    with pytest.warns(match="unreadable memory"):
        log = log_from("1 0 5 60 9 -1 -1 9 100 plenty 1 1 1 1 1 1 -1 -1")
    assert rows(log, "run", "processors", "memory") == [[60, 9, None]]


def test_a_job_without_a_submit_time_is_left_out(log_from):
    with pytest.warns(match="left out 1 × .*line 3: cannot read 'later' as Submit"):
        log = log_from(record(1), record(2, Submit="later"), record(3))
    assert log.jobs["job_id"].tolist() == ["1", "3"]
