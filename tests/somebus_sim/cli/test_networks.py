from pathlib import Path

import pandas as pd
import pytest

from somebus_sim import Design, InputError
from somebus_sim.experiments import load_surrogate

OPEN = ("--mode", "open", "--nodes", 16)


def test_open_json_and_a_picture_of_the_links(somebus):
    options = (*OPEN, "--topology", "Mesh", "--pattern", "transpose", "--clock", "2GHz")
    light = somebus("simulate", *options, "--load", 0.1, "--out", "o", "--json").json
    assert light["saturated"] is False and light["throughput"] == pytest.approx(0.1, rel=0.01)
    assert light["network_latency_ns"] == light["network_latency"] / 2
    assert (pd.read_csv("o/servers.csv")["kind"] == "link").sum() == 48
    heavy = somebus("simulate", *options, "--load", 0.5, "--json").json
    assert heavy["saturated"] and heavy["network_latency"] is None
    text = somebus("simulate", *options, "--load", 0.5, "--out", "o").out
    assert "saturated: some nodes fall behind" in text
    ideal = somebus("simulate", *options, "--load", 0.5, "--buffer", "unbounded").out
    assert "is full from a load of 0.3333" in ideal
    theory = somebus("analyze", *options, "--load", 0.1).out
    assert "Saturation load: 0.3333" in theory and "This is a bound" in theory


def test_curves_find_the_saturation_that_theory_gives(somebus):
    Path("ring.txt").write_text("".join(f"{n} {(n + 1) % 16}\n" for n in range(16)))
    options = ("--topology", "2d,mesh,ring.txt", "--nodes", 16, "--pattern", "uniform,transpose")
    options += ("--buffer", "unbounded")
    assert (
        somebus("curves", *options, "--points", 3, "--replications", 3, "--workers", 1).status == 0
    )
    found, points = (pd.read_csv(f"curves/{name}.csv") for name in ("saturation", "curves"))
    assert found["saturation_load"].tolist() == pytest.approx(found["bound"], rel=0.04)
    assert found.groupby("topology")["bisection"].first().tolist() == [8, 4, 2]
    assert points.groupby("curve")["network_latency"].is_monotonic_increasing.all()
    assert (found["knee_load"] < found["bound"]).all()


def test_collective_and_trace_give_nanoseconds(somebus):
    links = ("--topology", "1d", "--clock", "1GHz", "--bandwidth", "64Gb/s", "--json")
    rows = somebus("collective", "broadcast", "--message-size", "64B,4kB", *links).json
    assert [row["completion_time_ns"] for row in rows if row["best"]] == [8, 500]
    Path("t.csv").write_text("source,destination,bytes\n0,1,64\n0,2,64\n")
    found = somebus("trace", "t.csv", "--out", "o", *links).json
    assert found["completion_time_ns"] == 16 and Path("o/report.html").exists()
    assert found["busiest_links"][0]["name"] == "channel of node 0"
    assert somebus("trace", "t.csv", "--messages", "t.csv").refused("also an input")


def test_a_sweep_with_saturated_runs_trains_and_suggests(somebus):
    loads = "0.05,0.1,0.15,0.2,0.25,0.3,0.4,0.45,0.55,0.6"
    levels = ("--topology", "mesh,torus", "--pattern", "transpose", "--load", loads)
    somebus("sweep", *OPEN, *levels, "--replications", 2, "--workers", 1, "--out", "s.csv")
    assert "runs failed" in somebus("train", "s.csv", "--workers", 1, "--out", "m.model").out
    aims = ("--maximize", "load", "--where", "network_latency<10", "--top", 1, "--workers", 1)
    [best] = somebus("suggest", "--model", "m.model", *aims, "--json").json
    assert best["topology"] == "torus" and best["confirmed"]
    asked = (
        "predict",
        "--model",
        "m.model",
        "--topology",
        "mesh",
        "--pattern",
        "transpose",
        "--json",
    )
    assert somebus(*asked, "--load", 0.2, "--message-size", "64B").json["network_latency"] > 0
    beyond = somebus(*asked, "--load", 0.34).json  # three flows share the busiest link
    assert (beyond["network_latency"], beyond["feasible"]) == (None, 0)


def test_curves_tell_bandwidths_apart(somebus):
    links = ("--bandwidth", "50Gb/s,200Gb/s", "--clock", "1GHz", "--message-size", "100B")
    somebus(
        "curves",
        "--topology",
        "crossbar",
        "--nodes",
        4,
        *links,
        "--points",
        2,
        "--workers",
        1,
        "--out",
        "c",
    )
    found = pd.read_csv("c/saturation.csv")
    assert found["bound_gbps"].tolist() == pytest.approx([50, 200])
    assert found["bandwidth"].tolist() == [50e9, 200e9]
    most = found["saturation_gbps"].max()
    assert 100 < most < 200
    assert f"the most load, {most:.3g} Gb/s per node" in Path("c/report.html").read_text()


def test_switches_may_be_called_a_and_b_and_a_file_gives_its_node_count(somebus):
    Path("net.csv").write_text("from,to\n0,a\n1,a\n2,b\na,b\n")
    space = ("--set", "topology=net.csv", "--set", "load=0.1:0.3", "--set", "clock=4GHz")
    somebus(
        "optimize",
        *space,
        "--minimize",
        "network_latency_ns",
        "--budget",
        2,
        "--workers",
        1,
        "--out",
        "o",
    )
    runs = pd.read_csv("o/runs.csv")
    assert runs["network_latency_ns"].tolist() == pytest.approx(runs["network_latency"] / 4)


def test_optimize_searches_open_load_and_avoids_saturation(somebus):
    space = ("--set", "topology=mesh,torus", "--set", "nodes=16", "--set", "load=0.05:3")
    aims = ("--maximize", "throughput", "--where", "latency_p99<60", "--budget", 5)
    assert somebus("optimize", *space, *aims, "--workers", 1, "--out", "o").status == 0
    runs = pd.read_csv("o/runs.csv")
    assert runs["load"].max() < 1 and runs["throughput"].notna().any()


def test_the_pretrained_surrogate_names_what_it_does_not_know(somebus):
    assert somebus("predict", "--topology", "torus").refused("not trained on 'torus'")
    assert somebus("predict", "--mode", "open").refused("not trained on 'open'")
    with pytest.raises(InputError, match="not trained on mode open"):
        load_surrogate("pretrained").predict(Design(nodes=16, mode="open", load=0.1))
