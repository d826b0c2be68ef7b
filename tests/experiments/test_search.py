"""`optimize`, on functions and commands whose best designs are known."""

import itertools
import math
import signal
import subprocess
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import psutil
import pytest
from scipy.optimize import check_grad

from helpers.commands import SOMEBUS
from helpers.servers import wait_until
from somebus_sim import InputError, SomebusWarning
from somebus_sim.experiments import Command, SurrogateSampler, load_surrogate, optimize
from somebus_sim.experiments.search.beliefs import Process
from somebus_sim.experiments.search.printed import results_in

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


def test_the_likelihoods_gradient():
    x = np.random.default_rng(0).random((15, 3))
    process = Process(x, np.sin(x.sum(axis=1)))
    value, slope = (lambda logs, k=k: process._negated(logs)[k] for k in (0, 1))
    assert check_grad(value, slope, process._prior + 0.5) < 1e-3


def test_integers_categories_and_logarithmic_ranges():
    def bowl(design):
        assert type(design["depth"]) is int
        distance = (math.log10(design["rate"]) + 3) ** 2 + (design["depth"] - 11) ** 2 / 30
        return {"loss": 1 + distance + (design["kind"] != "b")}

    ranges = {"rate": "1e-6:1:log", "depth": (1, 30), "kind": ["a", "b", "c"], "fixed": 3}
    best = optimize(bowl, ranges=ranges, minimize="loss", budget=28).best.iloc[0]
    assert best["kind"] == "b" and best["loss"] < 1.05


def test_it_finds_a_bound_beside_the_runs_that_fail():
    def queue(design):
        if design["load"] >= 0.1 * design["lanes"]:
            raise RuntimeError("unstable")
        return {"latency": 2 / (0.1 * design["lanes"] - design["load"])}

    ranges = {"load": (0.0, 1.0), "lanes": [2, 4, 7]}
    found = optimize(queue, ranges=ranges, maximize="load", where="latency<=40", budget=25)
    assert 0.64 < found.best["load"][0] <= 0.65
    assert {*found.runs["failure"]} == {"", "RuntimeError: unstable"}


def test_the_front_of_two_aims():
    def tradeoff(design):
        return {"area": design["x"] + design["waste"], "time": 1 / design["x"] + design["waste"]}

    ranges = {"x": (0.5, 2.0), "waste": (0.0, 2.0)}
    front = optimize(tradeoff, ranges=ranges, minimize=["area", "time"], budget=24).best
    assert len(front) >= 12 and front["waste"].median() < 0.02 and np.ptp(front["x"]) > 1.2
    assert front["time"].is_monotonic_decreasing


def test_candidates_are_run_once_and_earlier_runs_never():
    designs, calls = pd.DataFrame(itertools.product(range(4), "pq"), columns=["n", "kind"]), []

    def run(design):
        calls.append(design)
        return {"time": 1 + design["n"]}

    start = pd.DataFrame({"N": [0, 1], "kind": ["P", "q"], "time": [0.5, None]})
    with pytest.warns(SomebusWarning, match="no design is left"):
        found = optimize(run, candidates=designs, minimize="time", where="n<3", start=start)
    assert sorted((each["n"], each["kind"]) for each in calls) == [
        (0, "q"),
        (1, "p"),
        (2, "p"),
        (2, "q"),
    ]
    assert found.best["time"][0] == 0.5 and found.runs["status"][1] == "failed"


def test_noisy_runs_are_judged_by_the_model():
    random = np.random.default_rng(0)

    def run(design):
        return {"y": (design["x"] - 6) ** 2 / 4 + random.normal(0, 0.7)}

    found = optimize(run, ranges={"x": (0, 12)}, minimize="y", noisy=True, budget=40)
    assert abs(found.best["x"][0] - 6) <= 1 and found.best["y"][0] > found.runs["y"].min() + 0.5


def test_without_an_aim_the_model_is_accurate_everywhere():
    def run(design):
        return {"y": np.sin(4 * design["a"]) + design["b"] ** 2}

    unseen = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["a", "b"])
    model = optimize(run, ranges={"a": (0.0, 1.0), "b": (0.0, 1.0)}, budget=20).model
    assert abs(model.predict_unchecked(unseen)["y"] - run(unseen)["y"]).mean() < 0.03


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


@pytest.mark.parametrize(
    "printed",
    [
        'log\n{"time": 2, "cache": {"misses": 5}}\nbye',
        '{\n "time": 2,\n "cache_misses": 5\n}',
        "time=1\ntime=2 cache_misses=5",
        "time = 2\ncache misses = 5 (3 samples)",
    ],
)
def test_results_as_json_or_as_pairs(printed):
    assert Command("echo {text}").run({"text": printed}, 1, 0).results == {
        "time": 2,
        "cache_misses": 5,
    }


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


def test_without_a_command_it_runs_our_simulator(somebus):
    options = "--set", "nodes=4:9", "--set", "threads=1:3", "--maximize", "processor utilization"
    best = somebus(
        "optimize", *options, "--where", "hardware_cost<1e9", "--budget", 6, "--out", "o", "--json"
    ).json
    assert best["best"][0]["threads"] == 3 and {each["nodes"] for each in best["best"]} == {4, 9}
    assert somebus("optimize", "--set", "vcs=1,2", "--out", "p").refused("no input 'vcs'")


@pytest.mark.parametrize("given", ["5:1", "0:9:log", "1:9:2", []])
def test_a_wrong_range_is_refused(given):
    with pytest.raises(InputError, match="^(n needs|.*range of n )"):
        optimize(dict, ranges={"n": given}, minimize="y")


def test_as_an_optuna_sampler():
    def objective(trial):
        x, n = trial.suggest_float("x", 1e-3, 10, log=True), trial.suggest_int("n", 0, 40, step=4)
        kind = trial.suggest_categorical("kind", [None, "fast"])
        return math.nan if x > 5 else -(math.log(x) ** 2) - (n - 20) ** 2 / 100 + (kind == "fast")

    sampler = SurrogateSampler(seed=0, constraints_func=lambda trial: [trial.params["n"] - 16])
    (study := optuna.create_study(direction="maximize", sampler=sampler)).optimize(objective, 28)
    assert study.best_params == {"x": pytest.approx(1, rel=0.25), "n": 16, "kind": "fast"}


def test_a_mistyped_question_loses_no_run(tmp_path):
    calls = []

    def bowl(design):
        calls.append(design)
        return {"time": (design["x"] - 9) ** 2, "shape": [[1], [1, 2]]}

    options = {"ranges": {"x": (1, 40)}, "out": tmp_path / "out"}
    with pytest.raises(InputError, match="gave no tmie"):
        optimize(bowl, minimize="tmie", budget=8, **options)
    optimize(bowl, minimize="time", budget=7, **options)
    before = (tmp_path / "out/runs.csv").read_text()
    with pytest.raises(InputError, match="gave no aera"):
        optimize(bowl, minimize="time", where="aera<3", budget=9, **options)
    assert len(calls) == 7
    assert (tmp_path / "out/runs.csv").read_text() == before


def test_the_best_designs_lie_in_the_space_though_earlier_runs_do_not(tmp_path):
    start = pd.DataFrame({"x": [1, 4, 50], "y": [0.0, 0.0, 0.0]})
    options = {"ranges": {"x": (3, 30)}, "where": ["x>5", "y<99"], "minimize": "x", "out": tmp_path}
    found = optimize(lambda d: {"y": d["x"]}, start=start, budget=8, **options)
    assert found.best["x"][0] == 6
    assert found.best["x"].between(6, 30).all()
    assert len(optimize(lambda d: {"y": d["x"]}, budget=8, **options).runs) == 11


def test_a_tight_constraint_on_the_inputs():
    ranges = dict.fromkeys("abc", (1, 200))
    found = optimize(
        lambda d: {"t": d["a"]}, ranges=ranges, where="a+b+c<=18", minimize="t", budget=6
    )
    assert len(found.runs) == 6


def test_candidates_reach_the_command_as_they_were_written(simulator):
    Path("designs.csv").write_text("mode,n,degree\n007,1,\n010,2,2\n")
    command = Command("./sim {mode} {n} {degree}", r"delay=average = (\S+)")
    optimize(command, candidates="designs.csv", minimize="delay", budget=2)
    assert sorted(Path("calls").read_text().splitlines()) == ["007 1 ", "010 2 2"]


def test_printed_numbers_keep_their_commas_and_units():
    text = 'a=1,234.5 b=12,5 c=1,234 d=7,e=8 s=3\nMean wait = 900 us (3 samples)\n{"j": 1}\n'
    expected = {"a": "1,234.5", "b": "12,5", "c": "1,234", "d": 7, "e": 8, "s": 3, "j": 1}
    assert results_in(text) == expected | {"Mean_wait": "900 us"}
    times = {1: "1.2 ms", 2: "900us", None: "0.002 s"}
    found = optimize(lambda d: {"t": times[d["x"]]}, ranges={"x": [*times]}, minimize="t", budget=3)
    assert (found.best["t"] / found.best["t"][0]).tolist() == pytest.approx([1, 12 / 9, 20 / 9])
