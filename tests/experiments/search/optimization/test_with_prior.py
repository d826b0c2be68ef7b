import sys

import numpy as np
import pandas as pd
import pytest

from somebus_sim import InputError
from somebus_sim.experiments import optimize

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
