"""The systems for large problems: blocks, samples of rows and conjugate gradients."""

import numpy as np
import pytest
import torch
from torch import nn

from helpers.least_squares import fitted, until_stopped
from somebus_sim.models import (
    LevenbergMarquardt,
    MFANNRegressor,
    module_jacobian,
)
from somebus_sim.models.optimizers.jacobians import blocks
from somebus_sim.models.optimizers.problems import linearization

X = np.random.default_rng(0).uniform(-1, 1, (700, 3))
Y = np.sin(3 * X[:, 0]) * X[:, 2] + np.random.default_rng(1).normal(0, 0.1, 700)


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
