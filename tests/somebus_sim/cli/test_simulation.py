import os
import signal
import subprocess
import sys

import pandas as pd

from helpers.commands import SOMEBUS
from somebus_sim import MEASURES, Design, simulate


def test_simulate_prints_what_the_function_returns(somebus):
    options = ["--nodes", 16, "--threads", 2, "--t-over-r", 0.3, "--cycles", 3000, "--seed", 5]
    expected = simulate(Design(nodes=16, threads=2, t_over_r=0.3), cycles=3000, seed=5)
    assert somebus("simulate", *options, "--json").json == expected.to_dict()
    assert f"{expected.network_latency:.2f}" in somebus("simulate", *options).out


def test_sweep_writes_a_row_a_design(somebus):
    levels = ["--nodes", "4, 16", "--threads", 1, "--t-over-r", 0.5, "--pattern", "uniform"]
    run = somebus("sweep", *levels, "--cycles", 2000, "--workers", 1, "--out", "new/s.csv")
    table = pd.read_csv("new/s.csv")
    assert "4/4" in run.err
    assert ",".join(table.columns[:6]) == "topology,nodes,threads,t_over_r,pattern,mode"
    assert tuple(table.columns[6:11]) == MEASURES
    assert table["nodes"].tolist() == [4, 4, 16, 16]


def test_bad_options_get_one_message(somebus):
    assert somebus("simulate", "--nodes", 20).refused("square")
    assert somebus("sweep", "--nodes", "16,x", "--out", "s.csv").refused("--nodes takes numbers")
    assert somebus("sweep", "--nodes", "16,36", "--out", "s.csv").refused("160 of 640", "power")
    assert somebus("sweep", "--out", ".").refused("a file is needed")


def test_help_loads_no_heavy_library():
    heavy = "{'torch', 'pandas', 'numpy', 'sklearn'}"
    code = f"import sys, somebus_sim.cli; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_ctrl_c_leaves_the_earlier_output_and_no_traceback(tmp_path):
    (tmp_path / "s.csv").write_text("earlier")
    command = [SOMEBUS, "sweep", "--workers", "2", "--out", tmp_path / "s.csv"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        while "64/640" not in (line := run.stderr.readline()):
            assert line
        os.killpg(run.pid, signal.SIGINT)
        assert "Traceback" not in run.stderr.read()
    assert run.returncode == 130
    assert (tmp_path / "s.csv").read_text() == "earlier"
