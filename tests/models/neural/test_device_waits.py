"""How often a GPU would be waited for. All but one test count this on a CPU."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from helpers.devices import needs_gpu
from somebus_sim.models import (
    ElmanRegressor,
    FeedforwardRegressor,
    LevenbergMarquardt,
    MFANNRegressor,
    fit_together,
    module_jacobian,
)
from somebus_sim.models.neural.training.batches import MarquardtBatch
from somebus_sim.models.optimizers.systems import linear_algebra

X = np.random.default_rng(0).uniform(-1, 1, (700, 3))
Y = np.sin(3 * X[:, 0]) * X[:, 2] + np.random.default_rng(1).normal(0, 0.1, 700)


class Waits(TorchDispatchMode):
    """Counts the operations whose results the host needs, and so would wait for."""

    WAITING = ("_local_scalar_dense", "nonzero", "equal", "masked_select", "_linalg_check_errors")
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        masks = args[1] if name in ("index", "index_put_", "index_put") else ()
        self.count += name in self.WAITING or any(
            m is not None and m.dtype == torch.bool for m in masks
        )
        return func(*args, **kwargs or {})


@pytest.fixture
def waits(monkeypatch):
    """Take the path of a GPU, and return a function that counts the waits of some work."""
    counter, tolist = Waits(), torch.Tensor.tolist

    def listed(tensor):
        counter.count += 1
        return tolist(tensor)

    def count(work):
        with monkeypatch.context() as patch, counter:
            patch.setattr(linear_algebra, "is_on_host", lambda _: False)
            patch.setattr(torch.Tensor, "tolist", listed)
            patch.delattr(linear_algebra, "get_blas_funcs")
            counter.count = 0
            work()
        return counter.count

    return count


@pytest.mark.parametrize(
    "model",
    [
        MFANNRegressor(6),
        MFANNRegressor((30, 30)),  # more weights than rows
        FeedforwardRegressor(4, optimizer="lm"),
        ElmanRegressor(3, optimizer="lm"),
    ],
)
def test_a_fit_on_a_device_waits_once_an_epoch_and_takes_the_same_steps(model, waits):
    expected = model.set_params(max_epochs=12, random_state=0).fit(X, Y).validation_curve_
    few, many = (waits(lambda n=n: model.set_params(max_epochs=n).fit(X, Y)) for n in (2, 12))
    assert many - few == 10
    assert model.validation_curve_ == pytest.approx(expected, rel=1e-5)


def test_any_module_on_a_device_waits_once_a_step(waits):
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1)).double(), torch.tensor(X)
    optimizer, y = LevenbergMarquardt(net.parameters(), loss="huber"), torch.tensor(Y)

    def step():
        optimizer.step(lambda: net(x)[:, 0] - y, lambda: module_jacobian(net, x))

    assert [waits(step) for _ in range(8)][1:] == [1] * 7


def test_a_batch_on_a_device_waits_once_a_round_and_takes_the_same_steps(waits):
    models = [MFANNRegressor(5, max_epochs=20, damping=1e-4, random_state=k) for k in range(4)]
    expected = [model.fit(X, Y).loss_curve_ for model in models]
    batch = MarquardtBatch([model.prepare(X, Y) for model in models], "cpu")
    assert waits(batch.train) == len(batch.rounds)
    waits(lambda: fit_together(models, [(X, Y)] * 4))
    for model, curve in zip(models, expected, strict=True):
        assert model.loss_curve_ == pytest.approx(curve, rel=1e-5)


@needs_gpu
def test_cuda_itself_sees_one_wait_an_epoch(recwarn):
    def synchronizations(epochs):
        recwarn.clear()
        MFANNRegressor(6, max_epochs=epochs, random_state=0, accelerator="cuda").fit(X, Y)
        return sum("synchroniz" in str(each.message) for each in recwarn)

    warnings.simplefilter("always")
    synchronizations(1)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        assert synchronizations(12) - synchronizations(2) <= 10
    finally:
        torch.cuda.set_sync_debug_mode("default")
