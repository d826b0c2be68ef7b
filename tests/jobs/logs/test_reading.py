"""Whole logs: the example, real ones, and the options with which commands read them."""

import gzip
import inspect
import json
import re

import pandas as pd
import pytest
import typer

from helpers.real_data import real_data
from somebus_sim.cli import jobs_app
from somebus_sim.jobs import example_log, read_log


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


def commands_in(group):
    for command in group.commands.values():
        if hasattr(command, "commands"):
            yield from commands_in(command)
        else:
            yield command


def test_every_command_that_reads_a_log_has_every_option_for_it():
    options = set(inspect.signature(read_log).parameters) - {"files"}
    reading = []
    for command in commands_in(typer.main.get_command(jobs_app)):
        names = {parameter.name for parameter in command.params}
        if "logs" in names or "columns" in names:
            reading.append(command.name)
            assert options <= names, command.name
    assert {"inspect", "replay", "scaling", "usage", "where"} <= set(reading)


def test_advice_from_a_sites_own_table(somebus, tmp_path):
    lines = ["came~took~cores~code"]
    for job in range(24):
        cores = 2 ** (job % 4)
        lines.append(f"01/02/2025 {job:02}:00~{3200 // cores}~{cores}~solver")
    (tmp_path / "site.txt").write_text("\n".join(lines))
    reading = ["--map", "submit=came,run=took,processors=cores,name=code", "--delimiter", "~"]
    reading += ["--time-format", "%d/%m/%Y %H:%M"]
    found = somebus("jobs", "advise", "scaling", "site.txt", *reading, "--name", "solver", "--json")
    runs = {row["processors"]: row["run"] for row in found.json["table"]}
    assert runs[1] / runs[8] == pytest.approx(8, rel=0.1)
