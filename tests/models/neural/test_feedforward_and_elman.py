import numpy as np
import pytest
import torch
from sklearn.utils.estimator_checks import parametrize_with_checks

from helpers.devices import DEVICES, needs_gpu
from helpers.networks import WEIGHTS_ARE_NOT_REPEATS
from somebus_sim.models import Elman, ElmanRegressor, FeedforwardRegressor, MFANNRegressor
from somebus_sim.models.neural.modules import elman
from somebus_sim.models.optimizers.jacobians.autograd import autograd_jacobian

X = np.random.default_rng(0).uniform(5, 9, (600, 2))
ORDERED = ("check_methods_sample_order_invariance", "check_methods_subset_invariance")


@parametrize_with_checks(
    [
        kind(6, max_epochs=25, learning_rate=0.05, batch_size=64)
        for kind in (FeedforwardRegressor, ElmanRegressor)
    ],
    expected_failed_checks=lambda estimator: (
        dict.fromkeys(ORDERED, "its rows are a sequence") | WEIGHTS_ARE_NOT_REPEATS
        if isinstance(estimator, ElmanRegressor)
        else WEIGHTS_ARE_NOT_REPEATS
    ),
)
def test_scikit_learn_conformance(estimator, check):
    check(estimator)


def test_elmans_jacobian_matches_autograd():
    network = Elman(2, 3, 2, seed=0)
    x, y = torch.tensor(X[:131]), torch.tensor(X[131:262])
    y[5] = torch.nan
    expected = autograd_jacobian(network.residuals(x, y), list(network.parameters()))
    is_counted = network._residual_weights(x, y, None) > 0
    torch.testing.assert_close(torch.cat([*network._jacobian_blocks(x)])[is_counted], expected)


def outputs_and_gradients(network, x):
    outputs = network(x)
    return outputs, torch.autograd.grad(outputs.square().mean(), list(network.parameters()))


@pytest.mark.parametrize("longest", [1, 7, 65])
def test_a_sequence_in_pieces_has_the_same_outputs_and_derivatives(longest, monkeypatch):
    network = Elman(2, 3, 2, seed=0)
    x, y = torch.tensor(X[:131] - 7), torch.tensor(X[131:262])

    def results():
        by_autograd = autograd_jacobian(network.residuals(x, y), list(network.parameters()))
        closed_form = torch.cat([*network._jacobian_blocks(x)])
        return outputs_and_gradients(network, x), by_autograd, closed_form

    whole = results()
    lengths = []
    network.recurrent.register_forward_pre_hook(lambda _, given: lengths.append(len(given[0])))
    monkeypatch.setattr(elman, "_MAX_TIME_STEPS", longest)
    torch.testing.assert_close(results(), whole, atol=1e-13, rtol=0)
    assert max(lengths) == longest


@needs_gpu
def test_cuda_takes_a_sequence_longer_than_cudnn_does():
    network = Elman(2, 3, seed=0)
    x = torch.tensor(np.random.default_rng(0).normal(size=(70_000, 2)))
    on_cpu = outputs_and_gradients(network, x)
    on_gpu = outputs_and_gradients(network.cuda(), x.cuda())
    torch.testing.assert_close(on_gpu, on_cpu, check_device=False)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", ["adam", "lm"])
def test_only_elman_remembers_the_row_before(optimizer, device):
    y = np.roll(X[:, 0], 1)
    settings = {"optimizer": optimizer, "max_epochs": 25, "random_state": 0, "accelerator": device}
    assert ElmanRegressor(6, **settings).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.9
    assert FeedforwardRegressor(6, **settings).fit(X[:400], y[:400]).score(X[400:], y[400:]) < 0.1


@pytest.mark.parametrize("optimizer", ["adam", "lm"])
def test_the_absolute_loss_finds_the_median_and_the_squared_one_the_mean(optimizer):
    y = np.random.default_rng(0).exponential(size=600)
    for loss, centre in (("absolute", np.median(y)), ("squared", y.mean())):
        model = FeedforwardRegressor(
            1, optimizer=optimizer, loss=loss, validation_fraction=0, max_epochs=100, random_state=0
        )
        assert model.fit(np.ones((600, 1)), y).predict([[1]])[0] == pytest.approx(centre, abs=0.05)


@pytest.mark.parametrize("kind", [FeedforwardRegressor, ElmanRegressor, MFANNRegressor])
def test_a_frozen_network_predicts_the_same(kind):
    model = kind(4, max_epochs=2, random_state=0).fit(X, X**2)
    np.testing.assert_allclose(model.freeze().predict(X), model.predict(X))
