import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import integers

from helpers.tables import cache_table
from somebus_sim import SomebusWarning, design_grid, sweep
from somebus_sim.experiments import explore, learn, load_surrogate, propose, suggest, train
from somebus_sim.experiments.decisions.question import pareto_front


@pytest.fixture(scope="module")
def model():
    return train(cache_table(), targets=["delay", "gain"], folds=2, workers=1)


def test_influence_matches_sobols_indices_worked_by_hand():
    table = pd.DataFrame(np.random.default_rng(0).random((300, 3)), columns=[*"abc"])
    linear = train(table.assign(y=table.a + 2 * table.b), targets="y", model="mlr", workers=1)
    assert explore(linear).influence["y"].to_numpy() == pytest.approx([0.2, 0.8, 0], abs=0.05)


def test_curves_follow_the_law(model):
    curve = explore(model, at={"size": 16, "policy": "LRU"}).curves.query(
        "target == 'delay' and input == 'load'"
    )
    np.testing.assert_allclose(curve["predicted"], 10 * (1 + curve["value"].astype(float)), 0.02)


def test_the_page_of_the_pretrained_surrogate(somebus, open_page, tmp_path):
    outcome = somebus("explore", "--nodes", "16,36,64", "--at", "pattern=bit-reverse", "--out", "e")
    assert "t_over_r" in outcome.out
    assert len(open_page(tmp_path / "e/report.html").pictures) == 11


@given(arrays(int, (30, 3), elements=integers(0, 5)))
def test_the_pareto_front_is_all_that_nothing_beats(costs):
    costs = costs[np.lexsort(costs.T[::-1])]
    unbeaten = {tuple(a) for a in costs if not any((b <= a).all() and (b < a).any() for b in costs)}
    assert sorted(map(tuple, costs[pareto_front(costs)])) == sorted(unbeaten)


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


def test_proposals_go_where_there_are_no_runs():
    table = cache_table(150).query("not 0.3 < load < 0.8")
    fitted = train(table, inputs=["size", "load", "policy"], targets="delay", folds=2, workers=1)
    designs = propose(fitted, 8)
    assert len(designs.drop_duplicates()) == 8 and designs["load"].between(0.3, 0.8).mean() > 0.7


def test_the_closed_loop(tmp_path):
    space = {
        "nodes": 4,
        "threads": "1:8",
        "pattern": "tornado",
        "mode": "asynchronous",
        "topology": "1d",
    }
    _, runs = learn(space, budget=26, batch=6, out=tmp_path, workers=1)
    assert len(runs.drop_duplicates(["threads", "t_over_r"])) == 26
    assert (load_surrogate(tmp_path / "surrogate.model").errors["r"] > 0.98).all()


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
