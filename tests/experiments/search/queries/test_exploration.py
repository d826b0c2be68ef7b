"""`explore`, on models of known laws."""

import numpy as np
import pandas as pd
import pytest

from helpers.tables import cache_table
from somebus_sim.experiments import explore, train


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
