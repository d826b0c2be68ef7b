"""What a trained surrogate answers between the levels of its inputs, and outside their ranges."""

import itertools

import numpy as np
import pandas as pd
import pytest

from somebus_sim.experiments import load_surrogate, train

pytestmark = pytest.mark.filterwarnings("ignore:.*lies outside")


def grid(function, **levels):
    runs = pd.DataFrame(itertools.product(*levels.values()), columns=list(levels))
    return runs.assign(y=function(**runs))


def trained(runs, **options):
    return train(runs, inputs=list(runs.columns[:-1]), targets="y", folds=2, workers=1, **options)


def answers_to(model, designs):
    return model.predict(designs.drop(columns="y")).assign(actual=designs["y"])


def is_covered(answers):
    return answers["actual"].between(answers["y_low"], answers["y_high"]).all()


def miss_time(cache, streams):
    return 3 + streams * 40 / np.sqrt(1 + cache / 6)


def transfer_time(utilization, stages):
    return 7 + 1.5 * stages + 4 / (1 - utilization)


@pytest.fixture(scope="module")
def transfers():
    return grid(transfer_time, utilization=np.linspace(0.1, 0.6, 6), stages=[2, 3, 4])


@pytest.fixture(scope="module")
def transfer_model(transfers):
    return trained(transfers)


def test_an_input_with_decades_and_a_zero_is_followed_between_its_levels():
    model = trained(grid(miss_time, cache=[0, 2, 20, 200, 2000, 20000], streams=[1, 2, 3]))
    answers = answers_to(model, grid(miss_time, cache=[1, 7, 60, 700, 6000], streams=[2]))
    np.testing.assert_allclose(answers["y"], answers["actual"], rtol=0.04)
    assert is_covered(answers)
    assert (answers["y_high"] / answers["y_low"]).between(1.005, 1.5).all()
    assert not answers["extrapolated"].any()


def test_a_plain_trend_goes_on_with_a_widening_interval(transfer_model):
    designs = grid(transfer_time, utilization=[0.3], stages=[4, 6, 40, 400])
    answers = answers_to(transfer_model, designs)
    np.testing.assert_allclose(answers["y"], answers["actual"], rtol=0.01)
    assert is_covered(answers)
    assert (answers["y_high"] / answers["y_low"]).is_monotonic_increasing
    assert answers["extrapolated"].tolist() == [False, True, True, True]


def test_two_inputs_may_lie_outside_at_once(transfer_model):
    designs = grid(transfer_time, utilization=[0.02, 0.8], stages=[1, 9])
    answers = answers_to(transfer_model, designs)
    np.testing.assert_allclose(answers["y"], answers["actual"], rtol=0.05)
    assert is_covered(answers)


def test_the_file_answers_as_the_model_does_and_each_row_as_it_does_alone(transfer_model, tmp_path):
    designs = grid(transfer_time, utilization=np.linspace(0, 0.9, 40), stages=np.arange(1, 30) / 2)
    together = answers_to(transfer_model, designs)
    transfer_model.save(tmp_path / "transfers.model")
    few = answers_to(load_surrogate(tmp_path / "transfers.model"), designs[::97])
    pd.testing.assert_frame_equal(few, together[::97], rtol=1e-7)


@pytest.mark.parametrize("name", ["mlr", "svr-rbf"])
def test_another_models_interval_reaches_the_trend_outside(transfers, name):
    designs = grid(transfer_time, utilization=[0.3], stages=[5, 6])
    assert is_covered(answers_to(trained(transfers, model=name), designs))


@pytest.mark.parametrize("model", ["auto", "mlr"])
def test_levels_that_differ_by_rounding_are_one(model):
    loads = np.array([0.1, 0.3, 0.1 * 3, 0.7, 0.1 * 7] * 4)
    runs = pd.DataFrame({"load": loads, "hops": np.repeat([1, 2, 3, 4], 5)})
    runs["delay"] = 5 + 10 * runs["load"] + runs["hops"]
    trained = train(runs, targets="delay", model=model, folds=2, workers=1)
    answers = trained.predict(pd.DataFrame({"load": [0.2, 0.5, 0.1 * 7], "hops": 2}))
    assert answers["delay"].tolist() == pytest.approx([9, 12, 14], rel=0.01)
    assert (answers["delay_high"] < 1.2 * answers["delay"]).all()
