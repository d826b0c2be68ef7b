"""`explore`, on models of known laws."""

import numpy as np
import pandas as pd
import pytest

from helpers.browser import Report
from helpers.tables import cache_table
from somebus_sim.experiments import explore, train
from somebus_sim.experiments.search.queries import exploration_page
from somebus_sim.support.errors import SomebusWarning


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


def test_the_page_of_the_pretrained_surrogate(somebus, tmp_path):
    outcome = somebus("explore", "--nodes", "16,36,64", "--at", "pattern=bit-reverse", "--out", "e")
    assert "t_over_r" in outcome.out
    assert len(Report(tmp_path / "e/report.html").pictures) == 11


@pytest.fixture(scope="module")
def queue_model(tmp_path_factory):
    """A queue that saturates at a load of 0.1 a lane, so that the middle design fails."""
    folder = tmp_path_factory.mktemp("queue")
    generator = np.random.default_rng(0)
    runs = pd.DataFrame({"lanes": generator.choice([2, 4], 120), "load": generator.random(120)})
    runs["delay"] = (1 / (0.1 * runs["lanes"] - runs["load"])).where(lambda delay: delay > 0)
    runs.to_csv(folder / "queues.csv", index=False)
    options = {"targets": "delay", "failed": "missing", "folds": 2, "workers": 1}
    train(folder / "queues.csv", out=folder / "queues.model", **options)
    return folder / "queues.model"


def test_curves_pass_through_a_design_that_works_and_mark_what_fails(
    queue_model, open_page, tmp_path
):
    found = explore(queue_model, out=tmp_path, workers=1)
    capacity = 0.1 * found.base["lanes"]
    assert found.base["load"] < capacity
    assert found.failing_share == pytest.approx(0.7, abs=0.05)
    curve = found.curves.query("input == 'load'")
    assert curve.loc[curve["value"] > capacity + 0.05, "predicted"].isna().all()
    assert curve.loc[curve["value"] < capacity - 0.05, "predicted"].notna().all()
    assert (curve["predicted"].isna() == (curve["feasible"] < 0.5)).all()
    assert set(found.maps["x"]) == {2, 4} or set(found.maps["y"]) == {2, 4}

    report = open_page(tmp_path / "report.html")
    assert "likely to fail" in report.legend
    assert "likely to fail" in report.texts("caveat")[0]
    assert "Whether a run fails was predicted rightly for" in report.texts("trust")[0]
    question = report.texts("question")[0]
    assert "queues.model" in question
    assert "queues.csv" in question


def test_a_pinned_design_that_fails_is_said_to(queue_model, tmp_path):
    with pytest.warns(SomebusWarning, match="may fail"):
        found = explore(queue_model, at={"load": 0.9, "lanes": 2}, out=tmp_path, workers=1)
    assert found.curves.query("input == 'lanes'")["predicted"].isna().all()
    assert "may fail" in Report(tmp_path / "report.html").texts("warning")[0]


def test_a_huge_interval_does_not_flatten_a_curve_and_ticks_are_values_that_were_run():
    rows = pd.DataFrame({"value": [4, 8], "predicted": [20, 50], "low": [18, 1], "high": [22, 4e7]})
    panel = exploration_page._curve(rows, "By side")
    bottom, top = panel.get_ylim()
    assert bottom < 20 < 50 < top < 100
    assert panel.get_xticks().tolist() == [4, 8]
