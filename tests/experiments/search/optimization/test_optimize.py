"""`optimize`, on functions whose best designs are known."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest

from somebus_sim import InputError, SomebusWarning
from somebus_sim.experiments import optimize


def test_integers_categories_and_logarithmic_ranges():
    def bowl(design):
        assert type(design["depth"]) is int
        distance = (math.log10(design["rate"]) + 3) ** 2 + (design["depth"] - 11) ** 2 / 30
        return {"loss": 1 + distance + (design["kind"] != "b")}

    ranges = {"rate": "1e-6:1:log", "depth": (1, 30), "kind": ["a", "b", "c"], "fixed": 3}
    best = optimize(bowl, ranges=ranges, minimize="loss", budget=28).best.iloc[0]
    assert best["kind"] == "b" and best["loss"] < 1.05


def test_it_finds_a_bound_beside_the_runs_that_fail():
    def queue(design):
        if design["load"] >= 0.1 * design["lanes"]:
            raise RuntimeError("unstable")
        return {"latency": 2 / (0.1 * design["lanes"] - design["load"])}

    ranges = {"load": (0.0, 1.0), "lanes": [2, 4, 7]}
    found = optimize(queue, ranges=ranges, maximize="load", where="latency<=40", budget=25)
    assert 0.64 < found.best["load"][0] <= 0.65
    assert {*found.runs["failure"]} == {"", "RuntimeError: unstable"}


@pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")
def test_a_front_spreads_beyond_the_runs_that_it_started_from():
    def queue(design):
        lanes = design["lanes"]
        return {"delay": 10 / (1 - design["load"]) + 5 / lanes, "area": 4 * lanes}

    # Only the light loads meet the constraint, but it has nothing to do with the load.
    start = pd.DataFrame({"load": [0.1, 0.11, 0.12, 0.13, 0.4, 0.7], "lanes": [4, 4, 4, 4, 6, 8]})
    found = optimize(
        queue,
        ranges={"load": (0.05, 0.9), "lanes": (1, 8)},
        maximize="load",
        minimize="delay",
        where="area<=16",
        start=start.assign(**queue(start)),
        budget=3,
    )
    assert found.best["load"].max() > 0.6


def test_the_front_of_two_aims():
    def tradeoff(design):
        return {"area": design["x"] + design["waste"], "time": 1 / design["x"] + design["waste"]}

    ranges = {"x": (0.5, 2.0), "waste": (0.0, 2.0)}
    front = optimize(tradeoff, ranges=ranges, minimize=["area", "time"], budget=24).best
    assert len(front) >= 12 and front["waste"].median() < 0.02 and np.ptp(front["x"]) > 1.2
    assert front["time"].is_monotonic_decreasing


def test_candidates_are_run_once_and_earlier_runs_never():
    designs, calls = pd.DataFrame(itertools.product(range(4), "pq"), columns=["n", "kind"]), []

    def run(design):
        calls.append(design)
        return {"time": 1 + design["n"]}

    start = pd.DataFrame({"N": [0, 1], "kind": ["P", "q"], "time": [0.5, None]})
    with pytest.warns(SomebusWarning, match="no design is left"):
        found = optimize(run, candidates=designs, minimize="time", where="n<3", start=start)
    assert sorted((each["n"], each["kind"]) for each in calls) == [
        (0, "q"),
        (1, "p"),
        (2, "p"),
        (2, "q"),
    ]
    assert found.best["time"][0] == 0.5 and found.runs["status"][1] == "failed"


def test_noisy_runs_are_judged_by_the_model():
    random = np.random.default_rng(0)

    def run(design):
        return {"y": (design["x"] - 6) ** 2 / 4 + random.normal(0, 0.7)}

    found = optimize(run, ranges={"x": (0, 12)}, minimize="y", noisy=True, budget=40)
    assert abs(found.best["x"][0] - 6) <= 1 and found.best["y"][0] > found.runs["y"].min() + 0.5


def test_without_an_aim_the_model_is_accurate_everywhere():
    def run(design):
        return {"y": np.sin(4 * design["a"]) + design["b"] ** 2}

    unseen = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["a", "b"])
    model = optimize(run, ranges={"a": (0.0, 1.0), "b": (0.0, 1.0)}, budget=20).model
    assert abs(model.predict_unchecked(unseen)["y"] - run(unseen)["y"]).mean() < 0.03


def test_a_mistyped_question_loses_no_run(tmp_path):
    calls = []

    def bowl(design):
        calls.append(design)
        return {"time": (design["x"] - 9) ** 2, "shape": [[1], [1, 2]]}

    options = {"ranges": {"x": (1, 40)}, "out": tmp_path / "out"}
    with pytest.raises(InputError, match="gave no tmie"):
        optimize(bowl, minimize="tmie", budget=8, **options)
    optimize(bowl, minimize="time", budget=7, **options)
    before = (tmp_path / "out/runs.csv").read_text()
    with pytest.raises(InputError, match="gave no aera"):
        optimize(bowl, minimize="time", where="aera<3", budget=9, **options)
    assert len(calls) == 7
    assert (tmp_path / "out/runs.csv").read_text() == before


def test_the_best_designs_lie_in_the_space_though_earlier_runs_do_not(tmp_path):
    start = pd.DataFrame({"x": [1, 4, 50], "y": [0.0, 0.0, 0.0]})
    options = {"ranges": {"x": (3, 30)}, "where": ["x>5", "y<99"], "minimize": "x", "out": tmp_path}
    found = optimize(lambda d: {"y": d["x"]}, start=start, budget=8, **options)
    assert found.best["x"][0] == 6
    assert found.best["x"].between(6, 30).all()
    assert len(optimize(lambda d: {"y": d["x"]}, budget=8, **options).runs) == 11


def test_a_tight_constraint_on_the_inputs():
    ranges = dict.fromkeys("abc", (1, 200))
    found = optimize(
        lambda d: {"t": d["a"]}, ranges=ranges, where="a+b+c<=18", minimize="t", budget=6
    )
    assert len(found.runs) == 6


def test_a_continuous_optimum_is_found_precisely():
    """The best of 3,000 random candidates would miss by about 0.004."""

    def well(design):
        return {"cost": -np.exp(-((design["x"] - 0.3) ** 2) - 9 * (design["y"] + 0.7) ** 2)}

    ranges = {"x": (-2.0, 2.0), "y": (-2.0, 2.0)}
    found = optimize(well, ranges=ranges, minimize="cost", budget=32)
    assert found.best["cost"][0] == pytest.approx(-1, abs=1e-3)
