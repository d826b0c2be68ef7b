"""The folds and the grid search, on rows and predictions with gaps."""

import numpy as np
from sklearn.dummy import DummyRegressor

from somebus_sim.models import ModelSpec
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.models.tuning.search import Objective, grid_search


class Diverging(DummyRegressor):
    def predict(self, X):
        return np.full(len(X), np.nan if self.constant == 0 else self.constant)


def test_settings_that_predict_nan_do_not_win_the_grid():
    spec = ModelSpec(Diverging(), grid={"constant": (0, 1, 2, 3)})
    objective = Objective(spec, np.arange(10.0)[:, None], np.full(10, 2.0), seed=0)
    assert grid_search(objective) == {"constant": 2}


def test_equal_rows_with_a_blank_share_a_fold():
    designs = np.array([[1, np.nan], [2, np.nan], [1, 5]])
    folds = assign_folds(np.tile(designs, (2, 1)), 3, seed=0)
    assert sorted(folds[:3]) == [0, 1, 2]
    assert (folds[:3] == folds[3:]).all()
