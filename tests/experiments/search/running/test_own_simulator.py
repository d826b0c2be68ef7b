"""Searches that run our own simulator."""

from pathlib import Path

import numpy as np


def test_without_a_command_it_runs_our_simulator(somebus):
    options = "--set", "nodes=4:9", "--set", "threads=1:3", "--maximize", "processor utilization"
    best = somebus(
        "optimize", *options, "--where", "hardware_cost<1e9", "--budget", 6, "--out", "o", "--json"
    ).json
    assert best["best"][0]["threads"] == 3 and {each["nodes"] for each in best["best"]} == {4, 9}
    assert somebus("optimize", "--set", "vcs=1,2", "--out", "p").refused("no input 'vcs'")


def test_a_traffic_matrix_is_an_input_file(somebus):
    np.savetxt("ring.csv", np.roll(np.eye(4), 1, axis=1), delimiter=",")
    Path("places.txt").write_text("3\n1\n0\n2\n")
    files = "--set", "traffic=ring.csv", "--set", "placement=places.txt"
    search = "optimize", *files, "--set", "threads=1:4", "--minimize", "latency", "--out", "o"
    best = somebus(*search, "--set", "nodes=4", "--budget", 2, "--json").json["best"]
    assert len(best) == 2 and best[0]["traffic"] == "ring.csv"

    np.savetxt("ring.csv", 1 - np.eye(4), delimiter=",")
    assert somebus(*search, "--set", "nodes=4", "--budget", 3).refused("before ring.csv changed")


def test_a_traffic_matrix_that_does_not_fit_is_named(somebus):
    np.savetxt("ring.csv", np.roll(np.eye(9), 1, axis=1), delimiter=",")
    space = "--set", "traffic=ring.csv", "--set", "nodes=4", "--set", "threads=1:4"
    assert somebus("optimize", *space, "--out", "o").refused("no such design", "ring.csv")
