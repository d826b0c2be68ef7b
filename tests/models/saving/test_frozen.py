"""Frozen models, against the estimators that they stand for."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor

from somebus_sim.models import MODELS, model_spec
from somebus_sim.models.saving import records
from somebus_sim.models.saving.blends import Consensus
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.models.saving.frozen import Linear
from somebus_sim.models.saving.trees import Trees

X, Y = make_friedman1(400, 5, noise=0.5, random_state=0)


@pytest.mark.parametrize("name", MODELS)
def test_a_frozen_model_predicts_as_its_estimator(name):
    x = X * [1, 100, 0.01, 1, 1] + 7
    estimator = model_spec(name).with_settings(max_epochs=3).build({}, 0).fit(x[:50], Y[:50])
    restored = records.from_record(records.to_record(model_spec(name).freeze(estimator)))
    predicted = restored.predict(x[50:99]).ravel()
    np.testing.assert_allclose(predicted, estimator.predict(x[50:99]), 1e-8)


def test_trees_predict_as_scikit_learns_and_a_cycle_is_refused():
    boosted = HistGradientBoostingRegressor(max_iter=9).fit(X, Y)
    trees = Trees.of_histogram_boosting(boosted)
    np.testing.assert_allclose(trees.predict(X), boosted.predict(X))
    with pytest.raises(ValueError, match="no trees"):
        Trees(**vars(trees) | {"children": 0 * trees.children})


def test_one_wild_member_cannot_move_the_blend():
    members = [Linear(np.zeros(5), value) for value in (9.0, 10.0, 11.0, 1e9)]
    blend = Consensus(members, np.array([0.3, 0.3, 0.3, 0.1]), 0.0, False, np.zeros(2))
    assert 10 < blend.predict(X[:1]) < 10.5


@pytest.mark.parametrize(
    ("levels", "is_logarithmic"),
    [
        ([16, 64, 256], True),
        ([0, 1, 10, 100], True),
        ([0, 10, 1000], True),
        ([0, 1, 2], False),
        ([2, 4, 6, 8], False),
        ([-1, 1, 10, 100], False),
    ],
)
def test_an_input_is_scaled_as_its_levels_are_spaced(levels, is_logarithmic):
    x = np.array(levels, float)[:, None]
    cube = UnitCube.learn(x)
    assert (cube.floors[0] > 0) == is_logarithmic
    assert cube.apply(x)[[0, -1], 0] == pytest.approx([0, 1])
