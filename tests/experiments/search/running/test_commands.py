"""Searches that run a user's program."""

import signal
import subprocess
from pathlib import Path

import pandas as pd
import psutil
import pytest

from helpers.commands import SOMEBUS
from helpers.servers import wait_until
from somebus_sim.experiments import Command, load_surrogate, optimize

SIMULATOR = """#!/bin/sh
echo "$@" >> calls
[ "$1" = crash ] && { echo "no such routing" >&2; exit 3; }
[ "$1" = silent ] && exit 0
[ "$1" = hang -o -e "hang$2" ] && { sleep 600 & echo $! > child; wait; }
echo "Delay average = 999 (so far)"
echo "Delay average = $(( ($2 - 7) * ($2 - 7) + ${#1} )) (1 samples)"
exit 0
"""


SEARCH = (
    "optimize",
    "--run",
    "./sim {mode} {n}",
    "--read",
    r"delay=average = (\S+)",
    "--minimize",
    "delay",
    "--out",
    "out",
)


@pytest.fixture
def simulator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sim").write_text(SIMULATOR)
    Path("sim").chmod(0o755)


def has_ended(pid_file):
    pid = int(Path(pid_file).read_text())
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_command_with_failures_and_a_report(somebus, simulator, open_page):
    modes = "mode=ok,$(touch owned),crash,silent"
    done = somebus(*SEARCH, "--set", modes, "--set", "n=1:20", "--budget", 22, "--json")
    assert [done.json["best"][0][name] for name in ("mode", "n", "delay")] == ["ok", 7, 2]
    assert not Path("owned").exists()
    runs = pd.read_csv("out/runs.csv").set_index("run")
    assert (runs["status"] == "failed").equals(runs["mode"].isin(["crash", "silent"]))
    assert (runs["status"] == "failed").sum() <= 6
    crashed = runs.index[runs["mode"] == "crash"][0]
    assert "no such routing" in Path(f"out/runs/{crashed:04}.txt").read_text()
    assert (
        load_surrogate("out/surrogate.model").predict({"mode": "crash", "n": 7})["feasible"][0]
        < 0.5
    )
    assert "delay 2" in open_page(Path("out/report.html")).texts("finding")[0]
    assert somebus(*SEARCH, "--set", modes, "--set", "n=1:9", "--failure-text", "x").refused(
        "another simulator"
    )


def test_a_search_that_only_fails_stops_with_the_first_error(somebus, simulator):
    assert somebus(*SEARCH, "--set", "mode=crash", "--set", "n=1:99").refused(
        "status was 3", "no such routing"
    )
    assert len(Path("calls").read_text().splitlines()) == 5
    options = "--set", "mode=ok", "--set", "n=1:99", "--budget", 2
    assert somebus(*SEARCH, *options, "--success-status", 255).refused("status was 0")
    assert somebus(*SEARCH, *options, "--failure-text", "so far").refused("printed 'so far'")
    assert somebus(*SEARCH, *options, "--where", "dellay<3").refused("no dellay; it gave delay")
    assert somebus(*SEARCH, *options, "--set", "vcs=1,2").refused("lacks {vcs}")
    assert somebus(*SEARCH, *options).status == 0


def test_a_timeout_ends_the_runs_children_too(simulator):
    outcome = Command("./sim hang {n}", timeout=0.5).run({"n": 1}, 1, 0)
    assert "timeout" in outcome.failure
    wait_until(lambda: has_ended("child"))


def test_a_kill_loses_no_run_and_leaves_no_process(somebus, simulator):
    options = *SEARCH, "--set", "mode=ok", "--set", "n=1:9", "--budget", "9"
    Path("hang7").touch()
    # The other worker goes on while one run hangs.
    search = subprocess.Popen([SOMEBUS, *options, "--workers", "2"], stderr=subprocess.DEVNULL)
    wait_until(lambda: Path("out/runs.csv").exists() and len(pd.read_csv("out/runs.csv")) == 8)
    search.send_signal(signal.SIGKILL)
    search.wait()
    wait_until(lambda: has_ended("child"))
    Path("hang7").unlink()
    assert "resuming after 8 runs" in somebus(*options).err
    assert sorted(pd.read_csv("out/runs.csv")["n"]) == [*range(1, 10)]
    assert len(Path("calls").read_text().splitlines()) == 10


def test_candidates_reach_the_command_as_they_were_written(simulator):
    Path("designs.csv").write_text("mode,n,degree\n007,1,\n010,2,2\n")
    command = Command("./sim {mode} {n} {degree}", r"delay=average = (\S+)")
    optimize(command, candidates="designs.csv", minimize="delay", budget=2)
    assert sorted(Path("calls").read_text().splitlines()) == ["007 1 ", "010 2 2"]
