import gzip
import json
import re

import pandas as pd
import pytest

from helpers.real_data import real_data
from somebus_sim.jobs import example_log, read_log


def test_swf_parts_cancellations_and_order(tmp_path):
    rows = [
        "3 20 5 -1 -1 -1 -1 4 60 -1 5 1 1 1 1 1 -1 -1",
        "1 0 10 100.5 8 -1 -1 -1 600 -1 1 1 1 1 1 1 -1 -1",
        "2 10 0 30 2 -1 -1 2 600 -1 2 1 1 1 1 1 -1 -1",
        "2 10 7 40 2 -1 -1 2 600 -1 3 1 1 1 1 1 -1 -1",
    ]
    (tmp_path / "a.swf").write_text("; MaxProcs: 16\n; MaxRecords: 1\n" + "\n".join(rows))
    log = read_log(tmp_path / "a.swf")
    assert log.jobs["job_id"].tolist() == ["1", "2", "3"]
    assert log.jobs["run"].tolist()[:2] == [100.5, 70]
    assert log.jobs["processors"].tolist() == [8, 2, 4]
    assert log.scored.tolist() == [True, True, False]
    assert log.size("") == 16


def test_a_pbs_job_that_is_rerun_on_another_day(tmp_path):
    asked = 'user=u jobname="a b" ctime=86000 Resource_List.nodes=2:ppn=4'
    (tmp_path / "19700101").write_text(
        f"01/01/1970 23:53:20;Q;1.s;queue=q\n01/01/1970 23:55:00;S;1.s;{asked} start=86100\n"
    )
    (tmp_path / "19700102").write_text(
        f"01/02/1970 00:00:00;R;1.s;{asked}\n01/02/1970 00:10:00;S;1.s;{asked} start=87000\n"
        f"01/02/1970 00:11:00;E;1.s;{asked} start=87000 end=87060 Exit_status=0 "
        "resources_used.walltime=60\n"
    )
    job = read_log(tmp_path).jobs.loc[:, ["wait", "run", "processors", "name", "state"]]
    assert job.to_numpy().tolist() == [[1000, 60, 8, "a b", "completed"]]


@pytest.mark.parametrize("name", ["a.log", "a.swf", "a.swf.gz"])
def test_the_example_reads_back(somebus, tmp_path, name):
    somebus("jobs", "example", "--out", name, "--jobs", 200)
    made, log = example_log(200), read_log(name)
    columns = ["job_id", "submit", "wait", "run", "processors", "time_limit", "cluster"]
    assert log.jobs.loc[log.scored, columns].equals(
        made.jobs.loc[made.scored, columns].set_axis(log.jobs.index[log.scored])
    )
    assert "synthetic" in somebus("jobs", "inspect", name, "--out", "table.csv").out
    pd.testing.assert_frame_equal(read_log("table.csv").jobs, log.jobs)


@pytest.mark.parametrize("name", ["KTH-SP2-1996-2.1", "NASA-iPSC-1993-3.1", "CTC-SP2-1996-3.1"])
def test_archive_logs_against_a_plain_count(name):
    path = real_data(f"swf/{name}-cln.swf.gz")
    with gzip.open(path, "rt") as file:
        rows = [line.split() for line in file if line.strip()[:1].isdigit()]
    assert len(read_log(path).jobs) == len({row[0] for row in rows})


@pytest.mark.parametrize("name", ["ncar-casper-pbspro.log", "xdmod-torque.log", "torque-days"])
def test_pbs_logs_against_a_plain_count(name):
    path = real_data(f"pbs/{name}")
    text = "".join(file.read_text() for file in (path.iterdir() if path.is_dir() else [path]))
    log = read_log(path)
    assert len(log.jobs) == len(set(re.findall(r";[QSEDRA];([^;]+);", text)))
    assert log.clock(log.last_event).startswith("20")


def test_slurm_logs_against_a_plain_count():
    path = real_data("sacct/xdmod-phillips.log")
    ids = {line.split("|")[0] for line in path.read_text().splitlines()}
    assert len(read_log(path, columns="xdmod").jobs) == len(ids) == 4285
    for path in real_data("sacct").glob("*.json"):
        assert len(read_log(path).jobs) == len(json.loads(path.read_text())["jobs"])
