import sys

import numpy as np
import pandas as pd
import pytest

from somebus_sim import InputError, SomebusWarning
from somebus_sim.experiments import Command, optimize
from somebus_sim.experiments.search.acquisition.bayesian import Runs, next_design
from somebus_sim.experiments.search.optimization.with_prior import PriorArguments
from somebus_sim.experiments.search.problem import Problem, open_vocabulary
from somebus_sim.experiments.search.spaces.listed import Listed
from somebus_sim.support.running.runner import Runner

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")
GRID = pd.DataFrame([(a, b) for a in range(12) for b in range(12)], columns=["a", "b"])


def rugged(design):
    """No search finds its least value soon, except by knowing it."""
    return 2 + np.sin(7.0 * design["a"] ** 2 + 3.0 * design["b"] ** 3) + design["a"] / 20


def slow(design):
    return {"time": 3 * rugged(design) * (1 + design["b"] / 200)}


LEAST = slow(GRID)["time"].min()


@pytest.mark.parametrize("prior", [rugged, "rough"])
def test_a_good_prior_finds_the_best_at_once(prior):
    candidates = GRID.assign(rough=rugged) if prior == "rough" else GRID
    found = optimize(
        slow, candidates=candidates, minimize="time", prior=prior, screen=144, budget=3
    )
    assert found.best["time"][0] == LEAST
    assert "rough" not in found.runs


def test_a_misleading_prior_is_overcome():
    def bowl(design):
        return {"time": 1 + (design["a"] - 8) ** 2 + (design["b"] - 3) ** 2}

    found = optimize(bowl, candidates=GRID, minimize="time", prior="1+a+3*(11-b)", budget=14)
    assert found.runs[["a", "b"]].iloc[0].tolist() == [0, 11]
    assert found.best["time"][0] <= 2


def test_a_slow_prior_is_screened_and_its_failures_are_avoided():
    asked = []

    def queue(design):
        if design["load"] >= 0.8:
            raise ValueError("saturated")
        return {"latency": 10 / (0.8 - design["load"])}

    def cheap(design):
        asked.append(design)
        return 0.9 * queue(design)["latency"]

    problem = {"maximize": "load", "where": "latency<=50"}
    found = optimize(
        queue, ranges={"load": (0.0, 2.0)}, **problem, prior=cheap, screen=12, budget=4
    )
    assert (found.runs["status"] == "ok").all()
    assert found.best["load"][0] == pytest.approx(0.6, rel=0.02)
    assert len(asked) <= 12 + 3 * 4


def test_a_cheap_command_screens_for_a_costly_one(somebus, tmp_path):
    (tmp_path / "sim.py").write_text(
        "import sys\nx, factor = map(float, sys.argv[1:])\nprint('time =', factor + (x - 4) ** 2)"
    )
    line = f"{sys.executable} -S sim.py {{x}}"
    options = ("--set", "x=1:6", "--minimize", "time", "--budget", 1, "--out", "search")
    outcome = somebus("optimize", "--run", f"{line} 2", "--prior-run", f"{line} 1", *options)
    assert outcome.status == 0, outcome.err
    assert pd.read_csv("search/best.csv")[["x", "time"]].values.tolist() == [[4, 2]]


def test_a_cheap_command_may_print_units_and_runs_no_design_twice(tmp_path):
    script = tmp_path / "rough.sh"
    script.write_text('echo $1 >> "$0.asked"; echo "time = $(($1 * 1000)) us"')
    found = optimize(
        lambda design: {"time": f"{design['x']} ms"},
        ranges={"x": "1:9"},
        maximize="x",
        where="time<6.5ms",
        prior=Command(f"sh {script} {{x}}"),
        budget=1,
    )
    assert found.best["x"].tolist() == [6]
    assert sorted((tmp_path / "rough.sh.asked").read_text().split()) == list("123456789")


def test_a_formula_that_turns_negative_beyond_saturation_is_not_followed():
    def queue(design):
        return {"latency": 12 / (0.8 - design["load"]) if design["load"] < 0.8 else np.nan}

    problem = {"maximize": "load", "where": "latency<=60"}
    found = optimize(queue, ranges={"load": (0.0, 2.0)}, **problem, prior="9/(0.8-load)", budget=7)
    assert (found.runs["status"] != "ok").sum() == 1
    assert found.best["load"][0] == pytest.approx(0.6, rel=0.02)


def test_a_prior_on_a_scale_of_its_own_may_be_negative():
    logarithms = GRID.assign(rough=np.log(rugged(GRID)) - 0.5)
    found = optimize(slow, candidates=logarithms, minimize="time", prior="rough", budget=2)
    assert (np.log(rugged(found.runs)) < 0.5).all()


@pytest.mark.parametrize("prior", ["theory", "simulator"])
def test_our_priors_take_their_network_from_a_booksim_file(prior, tmp_path):
    """Under uniform traffic a line of 8 nodes carries at most 0.5 flits a node a cycle."""
    file = tmp_path / "line.cfg"
    file.write_text("topology = mesh; k = 8; n = 1; routing_function = dor; packet_size = 2;")
    found = optimize(
        lambda design: {"latency": 20.0},
        booksim=file,
        ranges={"rate": [0.05, 0.15, 0.3]},  # in packets
        maximize="rate",
        where="latency<100",
        prior=prior,
        mapping={"injection_rate": "rate"},
        budget=1,
    )
    assert found.best["rate"].tolist() == [0.15]


def test_an_input_that_the_prior_does_not_know_is_named():
    with pytest.warns(SomebusWarning, match="takes no account of vcs;"):
        optimize(
            lambda design: {"latency": 20.0},
            ranges={"load": [0.1, 0.2], "vcs": [2, 4]},
            minimize="latency",
            prior="theory",
            mapping={"nodes": 16},
            budget=1,
        )


def test_a_word_in_a_column_of_estimates_is_a_failure(tmp_path):
    file = tmp_path / "designs.csv"
    file.write_text("x,rough\n1,9\n2,7\n3,5\n4,saturated\n5,\n6,8\n")
    found = optimize(
        lambda design: {"time": 1.0}, candidates=file, minimize="time", prior="rough", budget=1
    )
    assert found.runs["x"].tolist() == [3]


def test_parallel_first_runs_are_all_among_the_priors_best():
    space = Listed(GRID, {})
    problem = Problem.read(space, open_vocabulary(space), (), "time", ())
    screen = PriorArguments("1+a+b", None, None, None, 0, {}, {}).screen(problem, Runner(1))
    screen.start(GRID)
    nothing = GRID.head(0).assign(time=[])
    pending = []
    for _ in range(4):
        runs = Runs(nothing, nothing, space.notation.frame(pending))
        pending.append(next_design(problem, runs, np.random.default_rng(0), screen))
    sums = pd.DataFrame(pending).drop_duplicates().sum(axis=1)
    assert len(sums) == 4
    assert sums[0] == 0
    assert sums.max() <= 3


def test_theory_starts_a_search_of_our_simulator_at_its_best_design():
    ranges = {"topology": ["1d", "2d"], "nodes": 16, "load": [0.05, 0.1, 0.2, 3.0]}
    problem = {"maximize": "load", "where": "latency<100"}
    found = optimize(ranges=ranges, **problem, prior="theory", budget=1)
    assert found.best["load"].tolist() == [0.2]


def test_the_searchs_model_has_the_prior():
    found = optimize(slow, candidates=GRID, minimize="time", prior=rugged, screen=144, budget=12)
    unseen = GRID.sample(20, random_state=0)
    assert (found.model.predict(unseen)["time"] / slow(unseen)["time"]).between(0.9, 1.1).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior": "a+b"}, "needs an objective"),
        ({"minimize": "a", "prior": "a+b"}, "names a result"),
        ({"minimize": "time", "prior": "c"}, "unknown quantity 'c'"),
        ({"minimize": "time", "prior": lambda design: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_a_wrong_prior_costs_no_run(arguments, message):
    with pytest.raises(InputError, match=message):
        optimize(pytest.fail, candidates=GRID, **arguments)
