"""The designs that a space holds, and how they reach the simulator."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from somebus_sim import InputError
from somebus_sim.experiments import (
    explore,
    optimize,
    propose,
    suggest,
    train,
)
from somebus_sim.experiments.search.problem import Problem, open_vocabulary
from somebus_sim.experiments.search.spaces.dimensions import read_dimension
from somebus_sim.experiments.search.spaces.ranges import Ranges
from somebus_sim.experiments.search.spaces.subset_simulation import feasible_points

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


ECHO = ("optimize", "--run", "sh -c 'echo \"$0\" >> calls; echo t=1' {v}", "--minimize", "t")


def calls():
    return sorted(Path("calls").read_text().splitlines())


def offered(ranges, where):
    space = Ranges({name: read_dimension(name, given) for name, given in ranges.items()})
    problem = Problem.read(space, open_vocabulary(space), (), "t", where)
    return problem.space.candidates(space.examples.head(0), np.random.default_rng(0))


@pytest.mark.parametrize(
    "values",
    [
        "2.9,2.10,2.1",
        "0.10,1e3,2,+4",
        "18446744073709551615,18446744073709551614",
        "512kB,1MB,0",
    ],
)
def test_values_reach_the_command_and_the_tables_as_typed(somebus, values):
    typed = sorted(values.split(","))
    Path("designs.csv").write_text("\n".join(["v", *typed]))
    somebus(*ECHO, "--set", f"v={values}", "--out", "a", "--budget", 1)
    somebus(*ECHO, "--candidates", "designs.csv", "--out", "a", "--budget", 2)
    somebus(*ECHO, "--set", f"v={values}", "--out", "b", "--start", "a/runs.csv")
    assert calls() == typed
    for table in ("b/best.csv", "b/runs.csv"):
        assert sorted(pd.read_csv(table, dtype=str)["v"]) == typed


def test_a_spreadsheets_decimal_comma_does_not_reach_the_command(somebus):
    Path("designs.csv").write_text("v;w\n0,5;1\n1,25;1\n")
    line = ECHO[2] + " {w}"
    somebus("optimize", "--run", line, "--candidates", "designs.csv", "--out", "o")
    assert calls() == ["0.5", "1.25"]


def test_inputs_with_units_are_numbers(somebus):
    somebus(*ECHO, "--set", "v=4MB,512kB,64kB", "--where", "v<1MB", "--out", "a")
    somebus(*ECHO, "--set", "v=998ms:1s", "--out", "b")
    assert calls() == ["1000ms", "512kB", "64kB", "998ms", "999ms"]
    assert somebus(*ECHO, "--set", "v=4MB,64kB", "--where", "v<99", "--out", "c").refused("ambig")
    assert somebus(*ECHO, "--set", "v=1:4MB", "--out", "c").refused("units that fit")


def test_a_blank_input_is_no_zero():
    designs = pd.DataFrame({"depth": [None, 0, 1, 2]})
    found = optimize(lambda d: {"t": 1}, candidates=designs, minimize="t*depth")
    assert len(found.runs) == 4 and found.best["depth"].tolist() == [0, 1, 2]
    found = optimize(lambda d: {"t": 1}, candidates=designs, minimize="t", where="depth<=1")
    assert sorted(found.runs["depth"]) == [0, 1]


def test_rounding_excludes_no_design():
    tenths = [0.1, 0.2, 0.4, 0.7]
    designs = offered(dict.fromkeys("ab", tenths), "a+b==0.3 or a+b==0.8")
    assert {*designs.itertuples(False)} == {
        (0.1, 0.2),
        (0.2, 0.1),
        (0.1, 0.7),
        (0.7, 0.1),
        (0.4, 0.4),
    }


@pytest.mark.parametrize("most", [40, 720])
def test_every_grid_with_a_given_product_is_found(most):
    pairs = itertools.product([n for n in range(1, most + 1) if 720 % n == 0], repeat=2)
    grids = {(a, b, 720 // (a * b)) for a, b in pairs if 720 % (a * b) == 0}
    designs = offered(dict.fromkeys("abc", (1, most)), "a*b*c==720")
    assert {*designs.itertuples(False)} == {each for each in grids if each[2] <= most}


def test_points_spread_evenly_over_a_simplex_of_two_parts_in_a_billion():
    def excess(points):
        return (points.sum(axis=1) - 1).clip(0)

    points = feasible_points(excess, 12, np.random.default_rng(0))
    # The coordinates of a uniform point follow a Dirichlet distribution, with the mean 1/13.
    assert len(points) > 300 and points.sum(axis=1).max() <= 1
    assert points.mean(axis=0) == pytest.approx(1 / 13, abs=0.03)


def test_a_search_among_shares_that_add_up_to_one():
    ranges = dict.fromkeys("abcdefghijkl", (0.0, 1.0))
    options = {"ranges": ranges, "minimize": "t", "budget": 6}
    runs = optimize(lambda d: {"t": d["a"]}, where="+".join(ranges) + "==1", **options).runs
    assert runs[[*ranges]].sum(axis=1).tolist() == pytest.approx([1] * 6)
    with pytest.raises(InputError, match="found no design"):
        optimize(dict, ranges={"a": (0.0, 1.0)}, minimize="t", where="a>1")


@pytest.mark.parametrize("given", ["5:1", "0:9:log", "1:9:2", []])
def test_a_wrong_range_is_refused(given):
    with pytest.raises(InputError, match=r"^(n needs|.*range of n )"):
        optimize(dict, ranges={"n": given}, minimize="y")


@pytest.fixture(scope="module")
def model():
    table = pd.DataFrame({"n": range(1, 41), "size": ["1kB", "16kB", "1MB", "4MB"] * 10})
    return train(table.assign(t=table["n"] + 1.5), targets="t", model="mlr", folds=2, workers=1)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((41, 44), [41, 42, 43, 44]),
        ("41:44", [41, 42, 43, 44]),
        ("41:44:log", [41, 42, 43, 44]),
        ((41, 44, "log"), [41, 42, 43, 44]),
        ([41, 44], [41, 44]),
        ((41, 43, 45), [41, 43, 45]),
    ],
)
def test_every_command_reads_a_choice_alike(model, given, expected):
    choices = {"n": given, "size": "16kB"}
    found = {
        "suggest": suggest(model, minimize="t", choices=choices)["n"],
        "propose": propose(model, choices=choices)["n"],
        "explore": explore(model, choices=choices).curves["value"],
        "optimize": optimize(lambda d: {"t": 1}, ranges=choices, minimize="t").runs["n"],
    }
    assert {name: sorted(each) for name, each in found.items()} == dict.fromkeys(found, expected)


def test_a_logarithmic_range_with_units_is_evenly_spaced_in_ratio(model):
    curves = explore(model, choices={"size": "1.0kB:1MB:log", "n": 1}).curves
    ratios = np.diff(np.log2(curves["value"].astype(float)))
    assert ratios == pytest.approx(np.full(40, 10 / 40), abs=0.01)
