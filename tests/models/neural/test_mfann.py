import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.utils.data import DataLoader

from helpers.devices import DEVICES
from helpers.networks import WEIGHTS_ARE_NOT_REPEATS
from somebus_sim import InputError
from somebus_sim.models import MFANN, MFANNRegressor, MFANNSGDRegressor

X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
Y = np.sin(3 * X[:, 0]) * X[:, 1]
widths = st.lists(st.integers(1, 5), min_size=1, max_size=3)


@given(st.integers(1, 4), widths, st.integers(1, 3), st.integers(1, 6))
def test_closed_forms_match_autograd(inputs, hidden, outputs, rows):
    torch.manual_seed(0)
    network = MFANN(inputs, hidden, outputs)
    x, y = torch.randn(rows, inputs).double(), torch.randn(rows, outputs).double()
    weights = list(network.parameters())
    slopes = [torch.autograd.grad(r, weights, retain_graph=True) for r in network.residuals(x, y)]
    jacobian = torch.stack([torch.cat([part.reshape(-1) for part in row]) for row in slopes])
    torch.testing.assert_close(network.jacobian(x), jacobian)

    with torch.no_grad():
        gradient = network.residuals(x, y) @ jacobian / y.numel()
        network._set_gradients_in_closed_form(x, y, None)
    by_hand = torch.cat([weight.grad.reshape(-1) for weight in weights])
    torch.testing.assert_close(by_hand, gradient / gradient.norm().clamp(min=1))


@parametrize_with_checks(
    [MFANNRegressor(5, max_epochs=10), MFANNSGDRegressor(5, max_epochs=30)],
    expected_failed_checks=lambda _: WEIGHTS_ARE_NOT_REPEATS,
)
def test_scikit_learn_conformance(estimator, check):
    check(estimator)


@pytest.mark.parametrize("device", DEVICES)
def test_marquardt_fits_far_closer_than_gradient_descent(device):
    settings = {"max_epochs": 100, "random_state": 0, "accelerator": device}
    lm, sgd = (
        kind(**settings).fit(X[:200], Y[:200]).score(X[200:], Y[200:])
        for kind in (MFANNRegressor, MFANNSGDRegressor)
    )
    assert lm > 0.9999
    assert sgd < lm


def test_units_do_not_matter():
    model = MFANNRegressor(5, max_epochs=10, random_state=0)
    plain = model.fit(X, Y).predict(X)
    other = X * [1e6, 1e-6] + [5e6, 0]
    assert (model.fit(other, 1e9 * Y).predict(other) / 1e9) == pytest.approx(plain, abs=1e-6)


def test_early_stopping_keeps_the_best_epoch():
    noisy = Y + np.random.default_rng(1).normal(0, 0.5, len(Y))
    stopped = MFANNRegressor(patience=5, random_state=0).fit(X, noisy)
    best = int(np.argmin(stopped.validation_curve_)) + 1
    assert stopped.n_iter_ == best + 5
    at_best = MFANNRegressor(max_epochs=best, random_state=0).fit(X, noisy)
    assert stopped.predict(X) == pytest.approx(at_best.predict(X))
    unstopped = MFANNRegressor(max_epochs=60, validation_fraction=0, random_state=0).fit(X, noisy)
    assert unstopped.n_iter_ == 60


def test_fitting_is_silent_and_leaves_nothing_behind(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    state = torch.get_rng_state()
    MFANNRegressor(max_epochs=2, random_state=0).fit(X, Y)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
    assert torch.equal(torch.get_rng_state(), state)


def test_loggers_and_callbacks_see_the_losses(tmp_path):
    logger, checkpoint = CSVLogger(tmp_path), ModelCheckpoint(tmp_path, monitor="val_loss")
    callbacks = [checkpoint, EarlyStopping("train_loss", min_delta=10, patience=4)]
    model = MFANNRegressor(random_state=0, logger=logger, callbacks=callbacks).fit(X, Y)
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    assert model.n_iter_ == 5
    assert logged["train_loss"].dropna().tolist() == pytest.approx(model.loss_curve_)
    assert logged["val_loss"].dropna().tolist() == pytest.approx(model.validation_curve_)
    loaded = MFANN.load_from_checkpoint(checkpoint.best_model_path, weights_only=True)
    assert torch.equal(loaded(torch.tensor(X)), model.network_(torch.tensor(X)))


def test_ctrl_c_reaches_the_caller():
    class Interrupt(Callback):
        def on_train_epoch_end(self, *_):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        MFANNRegressor(callbacks=[Interrupt()]).fit(X, Y)


def test_the_module_trains_under_a_users_trainer():
    network, batch = MFANN(2, 10, seed=0), (torch.tensor(X), torch.tensor(Y))
    trainer = Trainer(max_epochs=40, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(network, DataLoader([batch], batch_size=None), DataLoader([batch], batch_size=None))
    assert trainer.global_step == 40
    assert trainer.callback_metrics["val_loss"] < 0.01 * Y.var()


def test_a_network_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match="weights; the limit is"):
        MFANNRegressor((10_000, 10_000)).fit(X, Y)
