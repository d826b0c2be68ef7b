"""Which runs a search takes up again, and that it deletes none."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from somebus_sim import InputError, SomebusWarning
from somebus_sim.experiments import Command, optimize

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script(body):
    Path("sim").write_text(f'#!/bin/sh\necho "$@" >> calls\n{body}\n')
    Path("sim").chmod(0o755)


def calls():
    return Path("calls").read_text().splitlines()


def search(simulator, budget=3, **options):
    options = {"ranges": {"x": (1, 8)}, "minimize": "t", "out": "out"} | options
    return optimize(simulator, budget=budget, **options)


def test_a_run_that_aborts_after_an_interim_value_has_failed():
    script('echo t=0; [ $1 -gt 2 ] && exit 255; echo "t=$1"')
    with pytest.warns(SomebusWarning, match=r"255 in 2 runs.*success_status="):
        found = search("./sim {x}", 4, ranges={"x": (1, 4)})
    assert found.best["x"].tolist() == [1, 2]


def test_naming_the_exit_status_later_loses_no_run():
    script('echo "t=$1"; exit 255')
    with pytest.raises(InputError, match=r"give `success_status=\[255\]`"):
        search("./sim {x}", 8)
    found = search(Command("./sim {x}", success_status=[255]), 6)
    assert len(found.best) == len(calls()) == 6
    with pytest.raises(InputError, match=r"no run in out answers.*success_status=\[255\]"):
        search("./sim {x}", 8)
    assert len(calls()) == 6 and not Path("out/earlier-1").exists()


def test_the_runs_of_a_fruitless_search_are_set_aside():
    script("echo broken; exit 1")
    with pytest.raises(InputError, match="all failed"):
        search("./sim {x}")
    script('echo "t=$1"')
    assert (search("./sim {x}").runs["status"] == "ok").all()
    assert len(pd.read_csv("out/earlier-1/runs.csv")) == 3
    assert "broken" in Path("out/earlier-1/runs/0001.txt").read_text()


@pytest.mark.parametrize("argument", ["a.cfg", "--config=a.cfg", "-ca.cfg", "'cat a.cfg'", "{f}"])
def test_runs_are_not_mixed_after_a_file_has_changed(argument):
    script('echo "t=$1"')
    line = f"./sim {{x}} {argument}"
    ranges = {"x": (1, 8)} | ({"f": "a.cfg"} if argument == "{f}" else {})
    Path("a.cfg").write_text("one")
    search(line, 2, ranges=ranges)
    Path("a.cfg").write_text("two")
    with pytest.raises(InputError, match=r"before a\.cfg changed"):
        search(line, ranges=ranges)
    Path("a.cfg").write_text("one")
    assert len(search(line, ranges=ranges).runs) == len(calls()) == 3


def test_an_edited_program_is_another_simulator():
    script("echo t=1")
    search("./sim {x}", 2)
    script("echo t=2")
    with pytest.raises(InputError, match="sim changed"):
        search("./sim {x}")


def test_an_edit_during_the_search_stops_it():
    def edit(stage, done, total):
        if done == 2:
            Path("a.cfg").write_text("2")

    script('echo "t=$(cat $2)"')
    Path("a.cfg").write_text("1")
    with pytest.raises(InputError, match=r"a\.cfg changed during"):
        search("./sim {x} a.cfg", 4, progress=edit)
    assert "t=2" in Path("out/runs/0003-with-other-files.txt").read_text()
    Path("a.cfg").write_text("1")
    assert search("./sim {x} a.cfg", 4).runs["t"].tolist() == [1] * 4


def test_files_that_the_runs_write_are_no_inputs():
    script('echo $1 > $2; echo same > $3; echo $1 >> $4; echo "t=$1"')
    line = "./sim {x} old.txt new.txt log{run}.txt"
    Path("old.txt").write_text("from a run by hand")
    search(line, 2)
    for name in ("old.txt", "new.txt", "log1.txt"):
        Path(name).unlink()
    assert len(search(line, 4).runs) == len(calls()) == 4


PROGRAM = """
SCALE = {"of time": 3}
calls = []
squares = {}

def helper(x):
    squares[x] = x * x
    return x + 1

def run(design):
    calls.append(design)
    return {"t": SCALE["of time"] * helper(design["x"]), "is_odd": "a" in {"a", "b", "c"}}
"""


def defined(program):
    exec(program, names := {"__name__": "__main__"})
    return names["run"]


@pytest.mark.parametrize("edit", [("x + 1", "x + 2"), ("* helper", "+ helper"), (": 3}", ": 4}")])
def test_an_edited_function_is_another_simulator(edit):
    run = defined(PROGRAM)
    search(run, 2)
    assert len(search(run).runs) == len(search(defined("# A comment\n" + PROGRAM)).runs) == 3
    with pytest.raises(InputError, match="another version of the function"):
        search(defined(PROGRAM.replace(*edit)))


class Model:
    def __init__(self, scale):
        self.scale = scale

    def __call__(self, design):
        return {"t": self.scale * design["x"]}


@pytest.mark.parametrize("make", [Model, lambda n: functools.partial(Model.__call__, Model(n))])
def test_a_callable_with_other_settings_is_another_simulator(make):
    search(make(1), 2)
    assert len(search(make(1)).runs) == 3
    with pytest.raises(InputError, match="another version of the function"):
        search(make(2))


def test_a_functions_digest_is_the_same_in_every_process():
    program = PROGRAM + "from somebus_sim.support.running.code import *; print(code_digest(run))"
    command = [sys.executable, "-c", program]
    digests = [subprocess.check_output(command, env={"PYTHONHASHSEED": n}) for n in "12"]
    assert digests[0] == digests[1]


def test_runs_with_another_value_of_a_fixed_input_are_not_taken_for_new_ones():
    def run(design):
        return {"t": design["x"] * design["n"]}

    search(run, 3, ranges={"x": (1, 3), "n": 1})
    found = search(run, 6, ranges={"x": (1, 3), "n": 10})
    assert found.best["t"].tolist() == [10, 20, 30]


def test_a_folder_in_the_first_format_resumes_with_its_results_read_whole():
    script('echo "took $1 min 5 s"; exit 255')
    simulator = r"./sim {x}, read {'t': 'took (\\S+)'}, success_status [255]"
    entries = [
        ["search", {"simulator": simulator, "set of inputs": ["x"]}],
        ["1", {"run": 1, "design": {"x": 2}, "results": {"t": 2.0}, "failure": "", "seconds": 1}],
    ]
    Path("out/runs").mkdir(parents=True)
    Path("out/.runs.csv.resume").write_text("\n".join(map(json.dumps, entries)))
    Path("out/runs/0001.txt").write_text("$ ./sim 2\ntook 2 min 5 s\n")
    found = search(Command("./sim {x}", r"t=took (\S+)", [255]), ranges={"x": (1, 3)})
    assert found.best["t"].tolist() == [65, 125, 185] and len(calls()) == 2
