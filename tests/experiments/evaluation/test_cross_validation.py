import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, PredefinedSplit

from somebus_sim import InputError
from somebus_sim.experiments import compare, score
from somebus_sim.models import MFANNRegressor, ModelSpec, model_spec
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.models.tuning.search import Objective, grid_search, optuna_search


def wavy_table(rows=90):
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"a": generator.random(rows), "kind": generator.choice([*"pq"], rows)})
    return table.assign(
        y=np.sin(9 * table.a) + (table.kind == "p") + generator.normal(0, 0.1, rows)
    )


def test_scores_worked_by_hand():
    rows = {"model": "m", "target": "t", "actual": [1.0, 2, 3, 6], "predicted": [2.0, 2, 2, 6]}
    scores = score(pd.DataFrame(rows).assign(low=2, high=6)).iloc[0, 2:].to_dict()
    assert scores == pytest.approx(
        {
            "r": 12 / math.sqrt(14 * 12),
            "mae": 0.5,
            "rmse": math.sqrt(0.5),
            "rae": 100 * 2 / 6,
            "rrse": 100 * math.sqrt(2 / 14),
            "r_printed": math.sqrt(12 / 14),
            "rae_printed": 100 * math.sqrt(2 / 6),
            "coverage": 0.75,
            "mape": 100 * (1 + 1 / 3) / 4,
        }
    )


def test_folds_are_even_and_repeated_designs_share_one():
    folds = assign_folds(np.tile(np.arange(30), 2)[:, None], 10, seed=0)
    assert (folds[:30] == folds[30:]).all()
    assert np.bincount(folds).tolist() == [6] * 10
    with pytest.raises(InputError, match="at least 10 different designs, not 3"):
        assign_folds(np.arange(3)[:, None], 10, seed=0)


@pytest.mark.parametrize("name", ["svr-rbf", "svr-linear"])
def test_the_grid_picks_what_grid_search_cv_picks(name):
    table, spec = wavy_table(), model_spec(name)
    objective = Objective(spec, table[["a"]].to_numpy(), table.y.to_numpy(), seed=1)
    reference = GridSearchCV(
        spec.estimator,
        dict(spec.grid),
        scoring="neg_root_mean_squared_error",
        cv=PredefinedSplit(objective.folds),
    )
    assert grid_search(objective) == reference.fit(objective.x, objective.y).best_params_


def test_optuna_improves_on_the_defaults():
    table = wavy_table()
    x = np.column_stack([table.a, table.kind == "p"])
    objective = Objective(model_spec("svr-rbf"), x, table.y.to_numpy(), seed=0)
    tuned = np.mean([*objective.errors(optuna_search(objective, trials=15))])
    assert tuned < 0.5 * np.mean([*objective.errors({})])


def test_mlr_matches_least_squares_on_each_training_fold():
    table = wavy_table()
    rows = compare(table, inputs=["a", "kind"], targets=["y"], models=["mlr"], workers=1)
    x, rows = np.column_stack([np.ones(90), table.a, table.kind == "p"]), rows.predictions
    for fold in range(10):
        test = (rows.fold == fold).to_numpy()
        expected = x[test] @ np.linalg.lstsq(x[~test], table.y[~test])[0]
        assert rows.predicted[test].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["svr-rbf", "mfann", "auto"])
def test_test_rows_do_not_reach_the_search_or_the_scaling(name):
    spec = replace(model_spec(name), trials=2, searched=name != "auto")
    if name == "mfann":
        spec.estimator.set_params(max_epochs=4)
    options = {"inputs": ["a", "kind"], "targets": ["y"], "folds": 2, "workers": 1}
    table = wavy_table()
    before = compare(table, models={name: spec}, **options).predictions
    test = before.row[before.fold == 0].to_numpy()
    table.loc[test, "y"] *= 1000
    table.loc[test[0], "a"] = 50
    after = compare(table, models={name: spec}, **options).predictions
    assert before.predicted[test[1:]].tolist() == after.predicted[test[1:]].tolist()


def test_a_seed_gives_one_result_whatever_the_workers():
    models = {"network": ModelSpec(MFANNRegressor(max_epochs=5))}
    options = {"inputs": ["a", "kind"], "targets": ["y"], "models": models, "folds": 2}
    one, two = (compare(wavy_table(), workers=n, **options).predictions for n in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)
