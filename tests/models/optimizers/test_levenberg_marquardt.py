import copy
import io
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers.devices import DEVICES
from helpers.least_squares import CLASSICS, fitted, minimize
from helpers.nist import nist_starts
from helpers.real_data import real_data
from somebus_sim.models import LevenbergMarquardt


def test_nist_to_six_digits_and_its_standard_errors_to_four():
    starts = list(nist_starts(real_data("nist")))
    assert len(starts) == 54
    for start in starts:
        x, optimizer = fitted(start.residuals, start.values, steps=6000)
        assert optimizer.converged, start.name
        assert torch.allclose(x, start.certified, 1e-6, 0), start.name
        errors = optimizer.standard_errors(partial(start.residuals, x))
        # The residuals of Lanczos1 are mere rounding.
        assert torch.allclose(
            errors, start.deviations, 1e-2 if "Lanczos1" in start.name else 1e-5, 0
        )


@pytest.mark.parametrize("name", CLASSICS)
def test_classic_problems_with_the_defaults(name):
    residuals, start, least = CLASSICS[name]
    assert minimize(residuals, start)[1] == pytest.approx(least, rel=1e-5, abs=1e-20)


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(1, 12), st.sampled_from([0, 3, 6]))
def test_linear_problems_of_any_shape_and_scale(seed, columns, rows, decades):
    generator = np.random.default_rng(seed)
    matrix, y = generator.normal(size=(rows, columns)), generator.normal(size=rows)
    least = ((matrix @ np.linalg.lstsq(matrix, y)[0] - y) ** 2).sum()
    scales = 10 ** generator.uniform(-decades, decades, columns) if rows >= columns else 1
    a, b = torch.tensor(matrix * scales), torch.tensor(y)
    assert minimize(lambda x: a @ x - b, [0.0] * columns)[1] == pytest.approx(least, abs=1e-9)


def test_a_state_of_the_first_release_goes_on():
    x = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    optimizer = LevenbergMarquardt([x])
    group = {"damping": 1e-3, "mu": 1.0, "converged": False, "params": [0]}
    optimizer.load_state_dict({"state": {}, "param_groups": [group]})
    optimizer.step(lambda: 2 * x - 5)
    assert x.item() == pytest.approx(2)


def test_one_step_worked_by_hand():
    x = torch.tensor([0.0], dtype=torch.float64, requires_grad=True)
    loss = LevenbergMarquardt([x], damping=0.25).step(lambda: 2 * x - 5)
    # JᵀJ = 4, μ = 1 and Jᵀr = -10
    assert (x.item(), loss.item()) == pytest.approx((2, 1))


def test_steps_into_undefined_ground_are_undone():
    x, loss, _ = minimize(lambda x: x.log() + 5, [10.0])
    assert (x.item(), loss) == pytest.approx((np.exp(-5), 0))


def test_residuals_that_are_never_finite_leave_the_parameters_alone():
    x = torch.ones(2, requires_grad=True)
    optimizer = LevenbergMarquardt([x])
    assert optimizer.step(lambda: x * torch.nan).isnan()
    assert x.tolist() == [1, 1]
    assert not optimizer.converged


def test_an_error_in_the_closure_leaves_the_parameters_alone():
    x = torch.ones(1, requires_grad=True)
    calls = iter([lambda: x - 5, lambda: 1 / 0])
    with pytest.raises(ZeroDivisionError):
        LevenbergMarquardt([x]).step(lambda: next(calls)())
    assert x.item() == 1


def test_a_restored_optimizer_takes_the_same_steps():
    residuals = CLASSICS["rosenbrock"][0]
    x = torch.tensor([-1.2, 1.0], requires_grad=True)
    optimizer = LevenbergMarquardt([x])
    for _ in range(4):
        optimizer.step(lambda: residuals(x))
    stored = io.BytesIO()
    torch.save(optimizer.state_dict(), stored)
    twin = copy.deepcopy(x)
    restored = LevenbergMarquardt([twin])
    restored.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    for _ in range(4):
        optimizer.step(lambda: residuals(x))
        restored.step(lambda: residuals(twin))
    assert torch.equal(x, twin)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_module_with_frozen_and_unused_parameters(device, dtype):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(1, 6), torch.nn.Tanh(), torch.nn.Linear(6, 1))
    network.unused = torch.nn.Parameter(torch.ones(3))
    network.to(device, dtype)[0].bias.requires_grad_(False)
    frozen = network[0].bias.clone()
    x = torch.linspace(-2, 2, 200, device=device, dtype=dtype)[:, None]
    optimizer = LevenbergMarquardt(network.parameters())
    losses = [optimizer.step(lambda: network(x) - x.sin()).item() for _ in range(60)]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] / 200 < 1e-4
    assert torch.equal(network[0].bias, frozen)
    assert network.unused.tolist() == [1, 1, 1]
