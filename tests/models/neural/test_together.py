import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from lightning.pytorch import Callback
from sklearn.base import clone

from helpers.devices import DEVICES, needs_gpu
from somebus_sim import InputError
from somebus_sim.models import (
    ElmanRegressor,
    MFANNRegressor,
    MFANNSGDRegressor,
    fit_together,
)


def data(rows, seed, outputs=1):
    draw = np.random.default_rng(seed)
    x = draw.uniform(-1, 1, (rows, 3))
    return x, (
        np.sin(3 * x[:, :outputs]) * x[:, 2:] + draw.normal(0, 0.1, (rows, outputs))
    ).squeeze()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("units", "outputs", "fraction"), [(4, 1, 0.2), (12, 1, 0.2), ((3, 3), 2, 0)]
)
def test_a_batch_gives_what_each_gets_alone(device, units, outputs, fraction):
    sets = [data(90 + 7 * k, k, outputs) for k in range(5)]
    models = [
        MFANNRegressor(
            units,
            max_epochs=15 + 3 * k,
            patience=2 + k,
            damping=0.1 ** (k % 3),
            validation_fraction=fraction,
            random_state=k,
        )
        for k in range(5)
    ]
    together = fit_together([clone(model).set_params(accelerator=device) for model in models], sets)
    for alone, batched, (x, y) in zip(models, together, sets, strict=True):
        assert batched.loss_curve_ == pytest.approx(alone.fit(x, y).loss_curve_, rel=1e-6)
        assert batched.validation_curve_ == pytest.approx(alone.validation_curve_, rel=1e-6)
        np.testing.assert_allclose(batched.predict(x), alone.predict(x), atol=1e-6)
    assert len({model.n_iter_ for model in together}) > 2


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch_of_gradient_descents_gives_what_each_gets_alone(device):
    sets = [data(90 + k // 3, k, 2) for k in range(5)]
    models = [
        MFANNSGDRegressor(
            (4, 3),
            batch_size=32,
            learning_rate=0.2 * (k + 1),
            momentum=0.1 * k,
            max_epochs=40,
            patience=3,
            random_state=k,
        )
        for k in range(5)
    ]
    together = fit_together([clone(model).set_params(accelerator=device) for model in models], sets)
    for alone, batched, (x, y) in zip(models, together, sets, strict=True):
        assert batched.validation_curve_ == pytest.approx(alone.fit(x, y).validation_curve_)
        np.testing.assert_allclose(batched.predict(x), alone.predict(x), atol=1e-9)


def test_unlike_regressors_may_be_mixed():
    models = [
        MFANNRegressor(3),
        MFANNRegressor(3, dtype="float32"),
        MFANNRegressor(4),
        MFANNSGDRegressor(3),
    ]
    models = [model.set_params(max_epochs=30, random_state=0) for model in models]
    x, y = data(200, 0)
    assert [m.score(x, x[:, 0]) > 0.9 for m in fit_together(models, [(x, x[:, 0])] * 4)] == [1] * 4
    with pytest.raises(InputError, match="of its own"):
        fit_together(models[:1] * 2, [(x, y)] * 2)


def test_a_missing_gpu_is_named_but_a_trained_model_needs_none(somebus):
    assert somebus("reproduce", "--device", "cuda:99").refused("--device cpu")
    model, (x, y) = MFANNRegressor(3, max_epochs=3), data(50, 0)
    expected = model.fit(x, y).predict(x)
    assert (model.set_params(accelerator="cuda:99").predict(x) == expected).all()


@needs_gpu
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kind", [MFANNRegressor, MFANNSGDRegressor, ElmanRegressor])
def test_a_model_trained_with_cuda_loads_without_it(kind, dtype):
    x, y = data(200, 0)
    model = kind(max_epochs=5, accelerator="cuda", dtype=dtype).fit(x, y)
    code = (
        "import pickle, sys; m, x, y = pickle.load(sys.stdin.buffer); assert abs(m.predict(x) - "
        "y).max() < 1e-3"
    )
    hidden, sent = (
        os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        pickle.dumps((model, x, model.predict(x))),
    )
    assert subprocess.run([sys.executable, "-c", code], input=sent, env=hidden).returncode == 0


def test_a_terminated_fit_does_not_exit_with_success():
    class Terminate(Callback):
        def on_train_epoch_start(self, trainer, network):
            trainer._signal_connector.received_sigterm = True

    with pytest.raises(SystemExit, match="143"):
        MFANNRegressor(2, callbacks=[Terminate()]).fit(*data(30, 0))
