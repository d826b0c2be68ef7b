"""Each fit of a regressor starts afresh, whatever the regressor holds."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import (
    EarlyStopping,
    ModelCheckpoint,
    OnExceptionCheckpoint,
    TQDMProgressBar,
)
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.profilers import SimpleProfiler
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from somebus_sim import InputError
from somebus_sim.models import (
    MFANN,
    ElmanRegressor,
    FeedforwardRegressor,
    MFANNRegressor,
    MFANNSGDRegressor,
)

X = np.random.default_rng(3).uniform(-1, 1, (60, 2))
Y = X[:, 0] ** 2 + X[:, 1]


def regressor(kind=MFANNRegressor, **settings):
    return kind(3, max_epochs=6, random_state=0, **settings)


def stopper():
    return EarlyStopping("train_loss", patience=2)


class Budget(Callback):
    """Keeps its state in a list, in a nested object and in an attribute that it adds."""

    def __init__(self, epochs):
        self.epochs = epochs
        self.seen = []
        self.inner = stopper()
        self.lock = threading.Lock()

    def on_train_epoch_end(self, trainer, network):
        self.seen.append(trainer.current_epoch)
        self.count = getattr(self, "count", 0) + 1
        self.inner.on_train_epoch_end(trainer, network)
        self.inner.wait_count += 1
        trainer.should_stop |= max(len(self.seen), self.count) >= self.epochs


@pytest.mark.parametrize(
    "kind", [MFANNRegressor, MFANNSGDRegressor, FeedforwardRegressor, ElmanRegressor]
)
def test_a_second_fit_and_a_copy_repeat_the_first(kind):
    model = regressor(kind, callbacks=[stopper()])
    first = model.fit(X, Y).loss_curve_
    assert len(first) > 2
    for other in (clone(model), pickle.loads(pickle.dumps(model)), model):
        assert other.fit(X, Y).loss_curve_ == first


def test_cross_validation_does_not_see_an_earlier_fit():
    model = regressor(trainer_options={"callbacks": stopper()})
    before = cross_val_score(model, X, Y, cv=2)
    assert (cross_val_score(model.fit(X, Y), X, Y, cv=2) == before).all()


def test_a_callback_of_the_users_starts_afresh_and_keeps_its_new_settings():
    budget = Budget(3)
    assert regressor(callbacks=[budget]).fit(X, Y).n_iter_ == 3
    first = budget.seen
    budget.epochs = 5
    assert regressor(callbacks=[budget]).fit(X, Y).n_iter_ == 5
    assert (first, budget.seen) == ([0, 1, 2], [0, 1, 2, 3, 4])


def test_the_callbacks_of_both_arguments_run():
    budgets = Budget(9), Budget(9)
    regressor(callbacks=budgets[0], trainer_options={"callbacks": [budgets[1]]}).fit(X, Y)
    assert [len(each.seen) for each in budgets] == [6, 6]


def test_each_fit_has_its_own_log_and_best_checkpoint(tmp_path):
    checkpoint = ModelCheckpoint(monitor="val_loss")
    model = regressor(callbacks=[checkpoint], logger=CSVLogger(tmp_path, name=""))
    noise = np.random.default_rng(0).normal(size=len(Y))
    for version, y in enumerate([Y, noise]):
        model.fit(X, y)
        logged = pd.read_csv(tmp_path / f"version_{version}" / "metrics.csv")
        assert logged["train_loss"].dropna().tolist() == pytest.approx(model.loss_curve_)
        best = MFANN.load_from_checkpoint(checkpoint.best_model_path, weights_only=True)
        assert torch.equal(best(torch.tensor(X)), model.network_(torch.tensor(X)))
    assert len(list(tmp_path.rglob("*.ckpt"))) == 2


def test_a_log_in_a_fixed_folder_keeps_the_first_fit(tmp_path):
    model = regressor(logger=CSVLogger(tmp_path, name="", version="all"))
    losses = model.fit(X, Y).loss_curve_ + model.fit(X, -Y).loss_curve_
    logged = pd.read_csv(tmp_path / "all" / "metrics.csv")
    assert logged["train_loss"].dropna().tolist() == pytest.approx(losses)


def test_a_profiler_and_a_progress_bar_serve_a_clone(tmp_path):
    options = {"profiler": SimpleProfiler(tmp_path, "times")}
    model = regressor(callbacks=[TQDMProgressBar()], trainer_options=options).fit(X, Y)
    profiler = clone(model).fit(X, Y).trainer_options["profiler"]
    assert len(profiler.recorded_durations["run_training_epoch"]) == 6


def test_the_checkpoint_of_an_earlier_fit_is_not_resumed_unasked(tmp_path):
    callbacks = [OnExceptionCheckpoint(tmp_path), ModelCheckpoint(tmp_path, save_last=True)]
    model = regressor(callbacks=callbacks).fit(X, Y)
    assert model.fit(X, -Y).loss_curve_ == regressor().fit(X, -Y).loss_curve_


def test_a_failed_fit_does_not_leave_the_last_network_behind_new_scaling():
    model = regressor().fit(X, Y)
    with pytest.raises(InputError, match="patience"):
        model.set_params(patience=0).fit(X, 100 * Y)
    with pytest.raises(NotFittedError):
        model.predict(X)
