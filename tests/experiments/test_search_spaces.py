"""The designs that a search may run, and how they reach the simulator."""

import itertools
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest

from somebus_sim import InputError
from somebus_sim.experiments import SurrogateSampler, optimize
from somebus_sim.experiments.decisions.feasible import feasible_points
from somebus_sim.experiments.search import questions

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")
ECHO = ("optimize", "--run", "sh -c 'echo \"$0\" >> calls; echo t=1' {v}", "--minimize", "t")


def calls():
    return sorted(Path("calls").read_text().splitlines())


def offered(ranges, where):
    space = questions.space_for(ranges, None, None, is_ours=False)
    questions.strategy_for(space, "t", (), where, is_noisy=False, is_ours=False)
    return space.offer(space.frame([]), np.random.default_rng(0))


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


def studied(objective, trials):
    study = optuna.create_study(sampler=SurrogateSampler(seed=0))
    study.optimize(objective, trials)
    return study


def test_the_sampler_searches_a_conditional_space():
    def objective(trial):
        if trial.suggest_categorical("cache", [False, True]):
            return (trial.suggest_float("size", 0, 100) - 71) ** 2 / 100
        if trial.suggest_int("ports", 1, 9) > 7:
            raise optuna.TrialPruned
        return 2 + trial.suggest_float("delay", 0, 1)

    best = studied(objective, 20).best_params
    assert best == {"cache": True, "size": pytest.approx(71, abs=0.5)}


def test_the_sampler_follows_a_range_that_depends_on_another_parameter():
    def objective(trial):
        is_wide = trial.suggest_categorical("is_wide", [False, True])
        width = trial.suggest_int("width", *((100, 200) if is_wide else (1, 9)))
        return abs(width - 137)

    assert studied(objective, 16).best_value <= 1


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="this Optuna lacks it")
def test_the_sampler_keeps_the_constraints_that_a_trial_sets():
    def objective(trial):
        x = trial.suggest_float("x", 0, 100)
        trial.set_constraint("near 80", abs(x - 80) - 2)
        return x

    assert 78 <= studied(objective, 16).best_value < 78.3
