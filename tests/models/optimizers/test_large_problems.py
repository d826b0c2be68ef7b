"""Jacobians by layers, the systems for each size, and how often a GPU would be waited for."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from helpers.devices import DEVICES, needs_gpu
from helpers.least_squares import fitted, until_stopped
from somebus_sim.models import (
    ElmanRegressor,
    FeedforwardRegressor,
    LevenbergMarquardt,
    MFANNRegressor,
    fit_together,
    module_jacobian,
)
from somebus_sim.models.neural.training.batches import MarquardtBatch
from somebus_sim.models.optimizers.jacobians import blocks, modules
from somebus_sim.models.optimizers.problems import linearization
from somebus_sim.models.optimizers.systems import linear_algebra

X = np.random.default_rng(0).uniform(-1, 1, (700, 3))
Y = np.sin(3 * X[:, 0]) * X[:, 2] + np.random.default_rng(1).normal(0, 0.1, 700)


class Tangled(nn.Module):
    """Uses one layer twice, one weight outside its layer, and one parameter in no layer."""

    def __init__(self):
        super().__init__()
        self.twice, self.last, self.gain = (
            nn.Linear(4, 4),
            nn.Linear(4, 1),
            nn.Parameter(torch.ones(4)),
        )

    def forward(self, x):
        return self.last(self.twice(self.twice(x).tanh()) * self.gain) + x @ self.last.weight.T


class Reversed(nn.Linear):
    def forward(self, x):
        return super().forward(x.flip(0)).flip(0).sin()


class Reader(nn.GRU):
    def forward(self, x):
        return super().forward(x)[0][:, -1]


# name: layers, the shape of a row, and whether the rules for layers cover them all
MODULES = {
    "dense": (
        lambda: [
            nn.Linear(4, 5),
            nn.ReLU(inplace=True),
            nn.LayerNorm(5),
            nn.Linear(5, 2, bias=False),
        ],
        (4,),
        True,
    ),
    "by position": (
        lambda: [nn.Linear(3, 4), nn.SiLU(inplace=True), nn.LayerNorm((2, 4))],
        (2, 3),
        True,
    ),
    "1d": (
        lambda: [nn.Conv1d(2, 3, 2, stride=2, padding=1), nn.GELU(), nn.Flatten(), nn.Linear(9, 2)],
        (2, 5),
        True,
    ),
    "2d": (
        lambda: [nn.Conv2d(2, 2, (2, 3), dilation=(2, 1), padding=(0, 1)), nn.Tanh()],
        (2, 4, 3),
        True,
    ),
    "grouped": (lambda: [nn.Conv1d(2, 2, 3, groups=2), nn.PReLU(), nn.Linear(3, 1)], (2, 5), False),
    "tangled": (lambda: [Tangled()], (4,), False),
    "reordered rows": (lambda: [Reversed(4, 2)], (4,), False),
    "recurrent": (lambda: [Reader(2, 3, batch_first=True), nn.Linear(3, 1)], (4, 2), False),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODULES)
def test_the_jacobian_of_any_module(name, device, monkeypatch):
    layers, shape, is_covered = MODULES[name]
    monkeypatch.setattr(blocks, "_CPU_ENTRIES", 40)
    if is_covered:
        monkeypatch.delattr(modules, "_by_rows")
    torch.manual_seed(0)
    module, x = (
        nn.Sequential(*layers()).to(device).double(),
        torch.randn(23, *shape).to(device).double(),
    )
    [*module.parameters()][1].requires_grad_(name != "dense")
    trained = [each for each in module.parameters() if each.requires_grad]
    rows = [torch.autograd.grad(y, trained, retain_graph=True) for y in module(x).reshape(-1)]
    expected = torch.stack([torch.cat([each.reshape(-1) for each in row]) for row in rows])
    torch.testing.assert_close(torch.cat([*module_jacobian(module, x)]), expected)


def test_the_size_of_the_blocks_changes_no_step(monkeypatch):
    model = MFANNRegressor(12, max_epochs=8, random_state=0)
    expected = model.fit(np.tile(X, (3, 1)), np.tile(Y, 3)).loss_curve_
    monkeypatch.setattr(blocks, "_CPU_ENTRIES", 1)
    assert model.fit(np.tile(X, (3, 1)), np.tile(Y, 3)).loss_curve_ == pytest.approx(expected)


@pytest.mark.parametrize("given", ["nothing", "whole", "factors"])
def test_conjugate_gradients_reach_the_least_squares_solution(given, monkeypatch):
    monkeypatch.setattr(linearization, "MAX_ENTRIES", 100)
    torch.manual_seed(0)
    layer, x, y = (
        nn.Linear(40, 1, bias=False).double(),
        torch.randn(90, 40).double(),
        torch.randn(90, 1).double(),
    )
    jacobian = {"nothing": None, "whole": lambda: x, "factors": lambda: module_jacobian(layer, x)}
    optimizer = until_stopped(
        LevenbergMarquardt(layer.parameters()), lambda: layer(x) - y, jacobian[given]
    )
    assert optimizer.converged
    torch.testing.assert_close(layer.weight.T, torch.linalg.lstsq(x, y).solution, atol=1e-6, rtol=0)


def test_twenty_thousand_parameters_need_no_matrix():
    target = torch.linspace(1, 2, 20_000, dtype=torch.float64)
    x, optimizer = fitted(lambda p: p**3 - target, torch.ones(20_000))
    assert optimizer.converged and torch.allclose(x**3, target)


def test_sampled_rows_reach_the_exact_minimum_though_a_column_is_rare():
    torch.manual_seed(0)
    x, y = torch.randn(20_000, 80).double(), torch.randn(20_000).double()
    x[3:, 0] = 0
    p = torch.zeros(80, dtype=torch.float64, requires_grad=True)
    optimizer = until_stopped(
        LevenbergMarquardt([p], exact=False), lambda: x @ p - y, lambda: x, 80
    )
    assert optimizer.converged and optimizer.param_groups[0]["doublings"] > 0
    torch.testing.assert_close(
        p, torch.linalg.lstsq(x, y[:, None]).solution[:, 0], atol=1e-5, rtol=0
    )


def test_a_block_may_be_longer_than_those_before_it():
    torch.manual_seed(0)
    layer = nn.Linear(3, 1).double()
    x, y = torch.tensor(X), torch.tensor(Y)[:, None]

    def jacobian():
        parts = (module_jacobian(layer, rows).blocks for rows in x.split([10, 90, 600]))
        return blocks.FactoredJacobian(block for part in parts for block in part)

    until_stopped(LevenbergMarquardt(layer.parameters()), lambda: layer(x) - y, jacobian)
    expected = np.linalg.lstsq(np.c_[X, np.ones(700)], Y)[0]
    assert [*layer.weight[0].tolist(), layer.bias.item()] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_a_sampled_fit_of_any_size_keeps_up_with_the_exact_one(seed):
    draw = np.random.default_rng(seed)
    x = draw.normal(size=(draw.integers(8_000, 25_000), draw.integers(8, 20)))
    y = np.sin(x[:, 0]) + x[:, 1] + draw.normal(0, 0.3, len(x))
    sampled, exact = (
        MFANNRegressor(12, max_epochs=12, random_state=seed, exact=exact).fit(x, y).loss_curve_[-1]
        for exact in (False, True)
    )
    assert sampled == pytest.approx(exact, rel=0.25)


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
