"""The networks as Lightning's and scikit-learn's users expect them to behave."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import TorchCheckpointIO
from sklearn.base import clone
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader, TensorDataset

from helpers.networks import trained
from helpers.real_data import ROOT
from somebus_sim import InputError
from somebus_sim.models import (
    MFANN,
    Elman,
    ElmanRegressor,
    FeedforwardRegressor,
    LevenbergMarquardt,
    MFANNRegressor,
    MFANNSGDRegressor,
)

X = torch.tensor(np.random.default_rng(0).uniform(-1, 1, (45, 2)))
Y = (X[:, :1] * X[:, 1:]).cos() + X[:, :1]
REGRESSORS = [
    MFANNRegressor(3, max_epochs=6, random_state=0),
    MFANNSGDRegressor(3, max_epochs=6, batch_size=8, random_state=0),
    FeedforwardRegressor(3, max_epochs=6, batch_size=8, random_state=0),
    ElmanRegressor(3, max_epochs=6, random_state=0),
]
every_regressor = pytest.mark.parametrize("model", REGRESSORS, ids=lambda m: type(m).__name__)


class Scaled(MFANN):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.slope = torch.nn.Parameter(torch.zeros(1, dtype=torch.float64))

    def forward(self, x):
        return 3 * super().forward(x) + self.slope * x[:, :1] - 4


class Centred(MFANN):
    def forward(self, x):
        return super().forward(x - x.mean(dim=0)) + 2


class Doubled(MFANN):
    def residuals(self, x, y):
        return super().residuals(x, y / 2) * -2


class Shifted(Elman):
    def forward(self, x):
        return 2 - super().forward(x)


@pytest.mark.parametrize(("optimizer", "bound"), [("lm", 1e-3), ("adam", 0.1)])
@pytest.mark.parametrize("kind", [Scaled, Centred, Doubled, Shifted])
def test_a_subclass_trains_its_own_function(kind, optimizer, bound):
    network = kind(2, 6, optimizer=optimizer, learning_rate=0.05, batch_size=15, seed=0)
    trained(network, X, Y, epochs=40)
    assert ((2 if kind is Doubled else 1) * network(X) - Y).square().mean() < bound


def test_a_subclass_may_configure_levenberg_marquardt_itself():
    class Bounded(MFANN):
        def configure_optimizers(self):
            return LevenbergMarquardt(self.parameters(), bounds=(-3, 3))

    class Weighted(MFANN):
        def configure_optimizers(self):
            return LevenbergMarquardt(self.parameters(), weights=X[:, 0].abs())

    network = Bounded(2, 6, seed=0)
    trained(network, X, Y)
    assert parameters_to_vector(network.parameters()).abs().max() == 3
    assert network.error(X, Y) < 1e-3
    with pytest.raises(InputError, match="third tensor"):
        trained(Weighted(2, 6), X, Y)


def test_a_hook_on_a_layer_is_part_of_the_trained_function():
    network = MFANN(2, 6, seed=0)
    network.layers[-1].register_forward_hook(lambda layer, inputs, output: 5 - output)
    trained(network, X, Y)
    assert (network(X) - Y).square().mean() < 1e-3


def test_logging_changes_neither_the_fit_of_shuffled_rows_nor_the_count_of_steps():
    found = []
    for logs_losses in (True, False):
        torch.manual_seed(0)
        network = MFANN(2, 4, seed=0)
        network.logs_losses = logs_losses
        assert trained(network, X, Y, shuffle=True, max_steps=7).current_epoch == 7
        found.append(parameters_to_vector(network.parameters()))
    assert torch.equal(*found)


@every_regressor
def test_a_fit_is_the_same_with_and_without_a_trainer(model, tmp_path):
    loud = clone(model).set_params(callbacks=[LearningRateMonitor()], logger=CSVLogger(tmp_path))
    assert (loud.fit(X, Y).predict(X) == clone(model).fit(X, Y).predict(X)).all()


@pytest.mark.parametrize("options", [None, {"plugins": TorchCheckpointIO()}])
def test_another_runs_checkpoint_is_not_loaded_inside_a_slurm_job(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = clone(REGRESSORS[0]).set_params(callbacks=[Callback()], trainer_options=options)
    expected = model.fit(X, Y).predict(X)
    trained(MFANN(2, 3, seed=5), X, -Y).save_checkpoint("hpc_ckpt_3.ckpt")
    for name, value in {"NTASKS": "1", "JOB_NAME": "study", "JOB_ID": "77"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert (model.fit(X, Y).predict(X) == expected).all()


@pytest.mark.parametrize("kind", [MFANN, Elman])
def test_predict_and_test_take_the_batches_of_fit(kind):
    trainer = trained(network := kind(2, 3), X, Y, epochs=1)
    for rows in (TensorDataset(X, Y), TensorDataset(X), X):
        torch.testing.assert_close(trainer.predict(network, DataLoader(rows, 45))[0], network(X))
    (found,) = trainer.test(network, DataLoader(TensorDataset(X, Y), 45), verbose=False)
    assert found["test_loss"] == pytest.approx((network(X) - Y).square().mean().item())


def test_an_elman_network_with_a_frozen_layer_fits_the_other_exactly():
    network = Elman(2, 5, optimizer="lm", seed=0)
    network.recurrent.requires_grad_(False)
    states = torch.nn.functional.pad(network.recurrent(X)[0], (0, 1), value=1)
    assert trained(network, X, Y).optimizers[0].converged
    torch.testing.assert_close(
        network(X), states @ torch.linalg.lstsq(states, Y).solution, atol=1e-6, rtol=0
    )


def test_mixed_precision_steps_in_float32_and_pure_half_precision_is_refused():
    plain, mixed, half = (MFANN(2, 4, seed=0, dtype="float32") for _ in range(3))
    trained(plain, X, Y, epochs=5)
    trained(mixed, X, Y, epochs=5, precision="bf16-mixed")
    assert torch.equal(plain(X), mixed(X))
    with pytest.raises(InputError, match="bf16-true"):
        trained(half, X, Y, precision="bf16-true")


def test_a_batch_that_is_not_finite_is_refused():
    with pytest.raises(InputError, match="targets are not finite in row 44"):
        trained(MFANN(2, 3), X, torch.cat([Y[:-1], Y[-1:] / 0]))


@every_regressor
def test_a_row_of_weight_zero_has_no_say(model):
    weights = np.arange(45) % 4
    spoiled = Y.where(torch.tensor(weights > 0)[:, None], 1e6)
    one, other = (clone(model).fit(X, y, sample_weight=weights) for y in (Y, spoiled))
    assert one.validation_curve_ == other.validation_curve_
    assert (one.predict(X) == other.predict(X)).all()
    with pytest.raises(InputError, match="sample_weight must be finite and not negative"):
        clone(model).fit(X, Y, sample_weight=weights - 1)


@pytest.mark.parametrize(
    ("model", "centre"),
    [
        (MFANNRegressor(1), 3.1),
        (MFANNSGDRegressor(1, learning_rate=0.1), 3.1),
        (FeedforwardRegressor(1), 4),
        (FeedforwardRegressor(1, optimizer="lm"), 4),
        (ElmanRegressor(1, optimizer="lm", loss="squared"), 3.1),
    ],
)
def test_weights_move_a_constant_to_the_weighted_mean_or_median(model, centre):
    y, weights = np.tile([0, 1, 3, 4], 25), np.tile([1, 1, 2, 6], 25)
    model.set_params(validation_fraction=0, max_epochs=150, random_state=0)
    predicted = model.fit(np.ones((100, 1)), y, sample_weight=weights).predict(np.ones((100, 1)))
    assert np.median(predicted) == pytest.approx(centre, abs=0.06)


@every_regressor
def test_two_warm_fits_are_one_long_one(model):
    whole = clone(model).set_params(validation_fraction=0, max_epochs=2).fit(X, Y)
    parts = clone(whole).set_params(max_epochs=1, warm_start=True).fit(X, Y).fit(X, Y)
    assert parts.loss_curve_ == pytest.approx(whole.loss_curve_[1:], rel=1e-12)
    with pytest.raises(InputError, match="must stay as they were"):
        parts.set_params(hidden_units=9).fit(X, Y)


def test_a_warm_fit_holds_out_the_same_rows_without_a_seed():
    model = MFANNRegressor(2, max_epochs=1, warm_start=True)
    (first := model.prepare(X, Y)).run()
    assert torch.equal(model.prepare(X, Y).validation[0], first.validation[0])


@every_regressor
def test_a_resumed_fit_is_an_unbroken_one(model, tmp_path):
    saving = [ModelCheckpoint(tmp_path, save_last=True)]
    clone(model).set_params(max_epochs=3, callbacks=saving).fit(X, Y)
    resumed = clone(model).set_params(trainer_options={"ckpt_path": tmp_path / "last.ckpt"})
    whole = clone(model).fit(X, Y)
    assert resumed.fit(X, Y).validation_curve_ == whole.validation_curve_
    assert (resumed.predict(X) == whole.predict(X)).all()
    with pytest.raises(InputError, match="other rows"):
        resumed.fit(X, -Y)


RANKS = """
import sys, torch
from helpers.networks import trained
from somebus_sim.models import MFANN

x, y = torch.load("rows.pt")
for name in ("lm", "adam"):
    network = MFANN(2, 5, optimizer=name, seed=0)
    trainer = trained(network, x, y, epochs=12, devices=2, strategy="ddp")
    torch.save(list(network.parameters()), f"{name}{trainer.global_rank}.pt")
trainer.strategy.barrier()
"""


def test_two_processes_give_the_weights_of_one(tmp_path):
    torch.save((X, Y), tmp_path / "rows.pt")  # an odd number, so the sampler repeats one
    (tmp_path / "ranks.py").write_text(RANKS)
    local = {
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), *sys.path]),
    }
    subprocess.run(
        [sys.executable, "ranks.py"], cwd=tmp_path, env=os.environ | local, check=True, timeout=300
    )
    trained(alone := MFANN(2, 5, seed=0), X, Y, epochs=12)
    found = {path.stem: torch.load(path) for path in tmp_path.glob("*[01].pt")}
    for rank in ("lm0", "lm1"):
        torch.testing.assert_close(found[rank], list(alone.parameters()), atol=1e-8, rtol=0)
    torch.testing.assert_close(found["adam0"], found["adam1"], atol=0, rtol=0)


def test_the_optimizer_serves_other_rows_after_a_weighted_fit():
    trainer = trained(network := MFANN(2, seed=0), X, Y, X[:, 0].abs(), epochs=2)
    loss = trainer.optimizers[0].step(lambda: network.residuals(X[:20], Y[:20]))
    assert loss.item() == pytest.approx(20 * network.error(X[:20], Y[:20]).item())
