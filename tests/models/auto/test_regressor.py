import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from helpers.networks import WEIGHTS_ARE_NOT_REPEATS
from somebus_sim import InputError
from somebus_sim.models import AutoRegressor
from somebus_sim.models.auto import learners, members, processes, warping
from somebus_sim.models.auto.processes import fit_main
from somebus_sim.models.auto.warping import learn_warp
from somebus_sim.models.gp.observations import Observations
from somebus_sim.models.saving import records

X, Y = make_friedman1(1400, 5, noise=0.5, random_state=0)


def rmse(model, rows=slice(400, None)):
    return np.sqrt(np.mean((model.predict(X[rows]) - Y[rows]) ** 2))


@parametrize_with_checks(
    [AutoRegressor(boosting=False, robust=False)],
    expected_failed_checks=lambda _: WEIGHTS_ARE_NOT_REPEATS,
)
def test_estimator_checks(estimator, check, monkeypatch):
    # These are checks of the interface, for which the hyperparameters need not converge.
    monkeypatch.setattr(processes, "_FULL_STEPS", 2)
    monkeypatch.setattr(processes, "_QUICK_STEPS", 2)
    monkeypatch.setattr(processes, "_NEWTON_STEPS", 2)
    monkeypatch.setattr(warping, "_STEPS", 2)
    check(estimator)


def test_a_data_frame_may_have_categories_and_several_outputs():
    frame = pd.DataFrame({"size": X[:40, 0], "kind": ["a", "b"] * 20})
    y = np.column_stack([1 + frame["size"] + (frame["kind"] == "b"), -frame["size"]])
    model = AutoRegressor(boosting=False, random_state=0).fit(frame, y)
    predicted, deviation = model.predict(pd.DataFrame({"size": [0.5], "kind": "b"}), True)
    assert predicted.tolist() == [pytest.approx([2.5, -0.5], rel=0.01)]
    assert deviation.shape == (1, 2)
    with pytest.raises(InputError, match="not trained on kind 'c', only on a, b"):
        model.predict(frame.assign(kind="c"))


def test_a_declared_category_that_no_row_has_is_answered_with_doubt():
    frame = pd.DataFrame({"size": X[:20, 0], "ways": pd.Categorical([1, 2] * 10, [1, 2, 4])})
    y = 1 + frame["size"] + (frame["ways"] == 2)
    model = AutoRegressor(boosting=False, random_state=0).fit(frame, y)
    predicted, deviation = model.predict(pd.DataFrame({"size": 0.5, "ways": [2.0, 4.0]}), True)
    assert predicted[0] == pytest.approx(2.5, rel=0.01)
    assert deviation[1] > max(0.1, 5 * deviation[0])


def test_a_row_counts_by_its_weight():
    x = X[:80, :2]
    is_junk = np.arange(80) % 2 == 1
    y = x.sum(axis=1) + np.where(is_junk, 3 + 10 * X[:80, 2], 0)
    asked = X[80:200, :2].clip(0.1, 0.9)

    def fitted(weights, rows=slice(None)):
        model = AutoRegressor(error="absolute", robust=False, random_state=0)
        return model.fit(x[rows], y[rows], weights).predict(asked, return_std=True)

    predicted, deviation = fitted(np.where(is_junk, 1, 1e6))
    assert abs(predicted - asked.sum(axis=1)).mean() < 0.05
    assert np.median(deviation) < 0.2
    np.testing.assert_allclose(fitted(~is_junk)[0], fitted(None, ~is_junk)[0], rtol=1e-6)


def test_each_input_gets_the_scale_on_which_it_acts():
    x = 1 + 50 * X[:80, :2]
    assert learn_warp(
        x, np.log(x[:, 0]) + x[:, 1] / 20, np.random.default_rng(0)
    ).shares.tolist() == [1, 0]


@pytest.mark.parametrize(("rows", "inputs", "draws"), [(12, 5, 8), (50, 200, 2)])
def test_intervals_hold_with_few_rows_and_many_inputs(rows, inputs, draws):
    covered = []
    for seed in range(draws):
        x, y = make_friedman1(rows + 150, inputs, noise=0.5, random_state=seed)
        model = AutoRegressor(error="absolute", random_state=0).fit(x[:rows], y[:rows])
        low, high = model.predict_interval(x[rows:])
        covered += [*((low <= y[rows:]) & (y[rows:] <= high))]
    assert 0.83 < np.mean(covered) < 0.98


def test_the_robust_process_discounts_an_outlier():
    x = np.linspace(0, 1, 40)[:, None]
    truth = np.sin(5 * x[:, 0])
    y = truth + 9 * (np.arange(40) == 20)
    plain, robust = fit_main(Observations.of(x, y), np.random.default_rng(0), True)
    errors = [np.median(abs(each.model.predict(x) - truth)) for each in (plain, robust)]
    assert errors[1] < errors[0] / 4


def test_it_beats_boosting_and_its_intervals_hold():
    model = AutoRegressor(random_state=0).fit(X[:300], Y[:300])
    assert rmse(model) < 0.6 * rmse(HistGradientBoostingRegressor().fit(X[:300], Y[:300]))
    low, high = model.predict_interval(X[400:])
    assert 0.85 < np.mean((low <= Y[400:]) & (Y[400:] <= high)) < 0.96
    _, deviation = model.predict(X[400:], return_std=True)
    assert np.median(deviation) == pytest.approx(rmse(model), rel=0.25)
    assert np.diff(model.predict_interval(X[:50] + 2), axis=0).min() > 5 * np.median(high - low)


def test_repeated_designs_do_not_narrow_the_intervals():
    once, thrice = (
        AutoRegressor(random_state=0).fit(np.tile(X[:80], (k, 1)), np.tile(Y[:80], k))
        for k in (1, 3)
    )
    widths = [np.diff(each.predict_interval(X[400:]), axis=0).mean() for each in (once, thrice)]
    assert widths[1] > 0.7 * widths[0]


def test_a_large_table_brings_in_networks(monkeypatch):
    monkeypatch.setattr(members, "PROCESS_ROWS", 40)
    monkeypatch.setattr(learners, "_NETWORK_WEIGHTS", 70)
    model = AutoRegressor(random_state=0).fit(X[:1000], Y[:1000])
    assert rmse(model, slice(1000, None)) < 0.7
    assert "network" in str(records.to_record(model.blend_))
