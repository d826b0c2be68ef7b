"""`suggest`, on models whose best designs are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers.tables import cache_table
from somebus_sim import InputError, SomebusWarning, design_grid, sweep
from somebus_sim.experiments import suggest, train


@pytest.fixture(scope="module")
def model():
    return train(cache_table(), targets=["delay", "gain"], folds=2, workers=1)


def test_suggest_finds_the_optimum_of_a_known_law(model):
    asked = {"maximize": "gain", "where": ["delay <= 12", "size<32.5"]}
    best = suggest(model, **asked, choices={"policy": "FIFO"}).iloc[0]
    assert (best["size"], best["load"]) == (32, pytest.approx(12 / 60 * 32**0.5 - 1, abs=0.01))
    assert (
        suggest(model, **asked, choices={"policy": "FIFO"}, cautious=True)["delay_high"].max() <= 12
    )
    assert list(suggest(model, minimize=["size", "delay"], choices={"load": 0.5})["size"]) == [
        4,
        8,
        16,
        32,
        64,
    ]
    with pytest.warns(SomebusWarning, match="no design meets"):
        assert suggest(model, maximize="gain", where="delay<1").empty


def test_suggest_agrees_with_simulating_the_whole_grid():
    grid = {
        "nodes": 16,
        "threads": (1, 2, 4, 8),
        "t_over_r": (0.5, 1, 1.5),
        "pattern": "uniform",
        "mode": "client-server",
        "topology": ("1d", "2d"),
    }
    runs = sweep(design_grid(**grid), workers=1).query("network_latency < 800")
    best = suggest(
        maximize="processor_utilization", where="latency<800", choices=grid, workers=1
    ).iloc[0]
    assert (
        best["confirmed"]
        and best["processor_utilization_simulated"] == runs["processor_utilization"].max()
    )


def test_bad_questions_are_refused(somebus):
    assert somebus("suggest").refused("--maximize")
    assert somebus("suggest", "--maximize", "speed").refused("hardware_cost")
    assert somebus("suggest", "--maximize", "nodes", "--where", "nodes 4").refused("<=")
    assert somebus("suggest", "--maximize", "threads", "--nodes", 50, "--topology", "2d").refused(
        "square"
    )


def test_questions_that_a_model_cannot_answer_are_refused(somebus, model):
    model.save("m")
    asked = ("suggest", "--model", "m", "--maximize", "gain", "--where")
    assert somebus(*asked, "delay<15%").refused("not a fraction")
    assert somebus(*asked, "policy<LRU").status == 2
    assert somebus("explore", "--at", "service_time=500").refused("only on service_time")


def test_suggestions_over_continuous_inputs_differ():
    table = pd.DataFrame(np.random.default_rng(0).random((50, 2)), columns=[*"ab"])
    linear = train(table.assign(y=table.a + table.b), targets="y", model="mlr", workers=1)
    found = suggest(linear, maximize="y")
    assert found["y"][0] == pytest.approx(table.max().sum()) and np.ptp(found["y"]) > 0.1


@pytest.fixture(scope="module")
def plane():
    """A model of y = 1·a + 2·b + … + 10·j, for inputs from 0 to 1."""
    points = np.vstack([np.random.default_rng(0).random((60, 10)), np.eye(10)])
    table = pd.DataFrame(points, columns=[*"abcdefghij"]).assign(y=points @ np.arange(1, 11))
    return train(table, targets="y", model="mlr", folds=2, workers=1)


@pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")
@pytest.mark.parametrize("relation", ["<=", "=="])
def test_a_tight_constraint_on_the_inputs_is_met(plane, relation):
    inputs = [*"abcdefghij"]
    found = suggest(plane, maximize="y", where="+".join(inputs) + relation + "1", workers=1)
    # The best design gives all to j, and has y = 10. A typical allowed one has 5.5.
    assert found["y"][0] > 9.3
    assert found[inputs].sum(axis=1).max() <= 1 + 1e-9


def test_caution_is_refused_where_not_every_interval_could_be_tested(plane):
    wide = replace(plane, targets=[f"y{n}" for n in range(9)])
    with pytest.raises(InputError, match="at most 8 targets"):
        suggest(wide, maximize="y0", where="+".join(wide.targets) + "<99", cautious=True)


def test_targets_that_the_problem_does_not_name_are_still_shown(model):
    found = suggest(model, maximize="gain", where="size < 20")
    inputs = [column.name for column in model.inputs]
    expected = model.predict(found[inputs])
    for column in ("delay", "delay_low", "delay_high"):
        np.testing.assert_allclose(found[column], expected[column])

    with pytest.warns(SomebusWarning, match="no design meets"):
        nothing = suggest(model, maximize="gain", where="gain < -1000")
    assert nothing.empty
    assert list(nothing) == list(found)


def test_the_terminal_shows_a_design_without_rounding_it(somebus):
    runs = pd.DataFrame({"load": np.linspace(0, 1, 12)}).eval("work = 2 * load")
    train(runs, targets="work", model="mlr", folds=2, workers=1, out="m.model")
    outcome = somebus(
        "suggest", "--model", "m.model", "--set", "load=0.1,0.74996", "--maximize", "work"
    )
    assert "0.74996" in outcome.out
