"""The optimizer claims a minimum only where there is one, and otherwise says why it stopped."""

import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from helpers.least_squares import fitted, until_stopped
from somebus_sim import InputError, SomebusWarning
from somebus_sim.models import LevenbergMarquardt, module_jacobian

pytestmark = pytest.mark.filterwarnings("error::somebus_sim.SomebusWarning")
T = torch.linspace(0, 3, 25, dtype=torch.float64)
GAPPED = T.where(torch.arange(25) != 11, torch.nan)
NOISE = 0.03 * torch.randn(25, generator=torch.Generator().manual_seed(0)).double()

# name: model, start, truth
EXACT_FITS = {
    "masked data": (lambda p: (p[0] / (1 + p[1] * GAPPED))[GAPPED.isfinite()], [1, 1], [5, 2]),
    "an unused branch": (lambda p: torch.where(T > 0, p[0] / T + p[1], p[1]), [1, 1], [4, -2]),
    "a power of 0": (lambda p: (p[0] * T) ** p[1], [1, 0.9], [2, 0.4]),
    "a root at 0": (lambda p: p[0].sqrt() * T.sin() + p[1], [0, 0], [16, 1]),
    "a saddle": (lambda p: torch.cat([p[0] * p[1] * T, p[:1] ** 2 - p[1:] ** 2]), [0, 0], [2, 2]),
    "a maximum": (lambda p: torch.cos(p * T), [0], [0.6]),
    "a plateau": (lambda p: p[0] * (1 - torch.exp(-p[1] * (T + 1))), [1, 200], [4, 0.7]),
    "a clamp": (lambda p: p[0].clamp(0, 6) * T + p[1], [9, 1], [2, 1]),
    "a wavelength": (
        lambda p: p[0] / (1 + ((T * 1e-9 - p[1]) / p[2]) ** 2),
        [1e7, 1e-9, 1e-9],
        [3e7, 1.5e-9, 4e-10],
    ),
    "complex residuals": (lambda p: p[0] * torch.exp(1j * p[1] * T), [1, 1], [2, 0.8]),
}


@pytest.mark.parametrize("name", EXACT_FITS)
def test_awkward_starts_reach_the_truth(name):
    model, start, truth = EXACT_FITS[name]
    truth = torch.tensor(truth, dtype=torch.float64)
    found, optimizer = fitted(lambda p: model(p) - model(truth), start)
    assert optimizer.converged
    torch.testing.assert_close(found.abs(), truth.abs(), rtol=1e-6, atol=0)


def test_two_terms_that_start_alike_come_apart():
    def model(p):
        return p[0] * torch.exp(-p[1] * T) + p[2] * torch.exp(-p[3] * T)

    found, _ = fitted(lambda p: model(p) - model([3, 4, 1, 0.2]), [1, 1, 1, 1])
    assert sorted(found[1::2].tolist()) == pytest.approx([0.2, 4])


@given(st.lists(st.integers(-12, 12), min_size=3, max_size=3), st.booleans())
def test_the_units_of_the_parameters_do_not_change_the_answer(powers, is_single):
    dtype = torch.float32 if is_single else torch.float64
    units, t = (10.0 ** torch.tensor(powers).double()).to(dtype), T.to(dtype)

    def residuals(p):
        a, b, c = p / units
        return a * torch.exp(-b * t) + c - (3 * torch.exp(-1.2 * t) + 0.5)

    found, optimizer = fitted(residuals, units * units.new_tensor([2, 1, 1]), dtype)
    assert optimizer.converged
    assert (found / units).tolist() == pytest.approx([3, 1.2, 0.5], rel=1e-4)


def test_a_complex_parameter():
    found, optimizer = fitted(
        lambda p: (p * T).exp() - ((-1 + 0.7j) * T).exp(), [0j], torch.complex128
    )
    assert optimizer.converged and found.item() == pytest.approx(-1 + 0.7j)


@pytest.mark.parametrize(
    ("residuals", "start", "reason"),
    [
        (lambda p: p * T - 1.7 * T, [1], "loss"),
        (lambda p: p * T - T + NOISE, [3], "gradient"),
        (lambda p: p**2 + 1, [2], "step"),
        (lambda p: p[0] * (p[1] - p[2] * T).exp() - (-T).exp() + NOISE, [1, 1, 2], "gradient"),
        (lambda p: (1e7 + (-p * T).exp()) - (1e7 + (-T).exp() + NOISE), [2], "gradient"),
    ],
)
def test_a_minimum_is_recognized_with_its_reason(residuals, start, reason):
    optimizer = fitted(residuals, start)[1]
    assert (optimizer.converged, optimizer.stop_reason) == (True, reason)


@pytest.mark.parametrize(
    ("residuals", "start", "cause"),
    [
        (lambda p: p * T - T + 0.1 * torch.randn(25), [3], "different residuals"),
        (lambda p: p[0] * T + p[1].detach() - 5, [1, 1], "does not fit"),
        (lambda p: p[0].sqrt() * T + p[1] + T, [1, 0], "not finite just beyond parameter 0"),
        (lambda p: (-p).exp() + 1, [0], "plateau in parameter 0"),
        (lambda p: p * 0 + 1, [1], "no parameter moves"),
        (lambda p: p * GAPPED, [1], "not finite, first at entry 11"),
    ],
)
def test_a_stall_names_its_cause(residuals, start, cause):
    torch.manual_seed(0)
    with pytest.warns(SomebusWarning, match=cause):
        optimizer = fitted(residuals, start)[1]
    assert (optimizer.converged, optimizer.stop_reason) == (False, "stalled")


@pytest.mark.parametrize("side", [1, -1])
def test_a_saddle_on_a_bound_is_left(side):
    bounds = (0, None) if side > 0 else (None, 0)
    found, optimizer = fitted(
        lambda p: p[0] * (p[1] * T).tanh() - 4 * (0.7 * T).tanh(), [0, 0], bounds=bounds
    )
    assert optimizer.converged and found.tolist() == pytest.approx([4 * side, 0.7 * side])


@pytest.mark.parametrize("large", [1e6, 1e8, 1e12])
@pytest.mark.parametrize("start", [[1, 1], [0, 0]])
def test_one_large_term_does_not_excuse_the_other_rows(large, start):
    t = T.float()

    def residuals(p):
        return torch.cat([p[0] * t - large * t, p[1] * (p[2] * t).tanh() - 4 * (0.7 * t).tanh()])

    found, optimizer = fitted(residuals, [large, *start], torch.float32)
    assert optimizer.converged and found[1:].abs().tolist() == pytest.approx([4, 0.7], rel=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_fill_value_that_drowns_the_other_rows_is_named(dtype):
    y = (2 * T + NOISE).where(GAPPED.isfinite(), 1e30)
    with pytest.warns(SomebusWarning, match="lost in their rounding"):
        optimizer = fitted(lambda p: (p * T - y).to(dtype), [5], dtype, loss="soft_l1")[1]
    assert not optimizer.converged


@pytest.mark.parametrize("offset", [2000, 20_000])
def test_a_valley_too_narrow_for_float32_is_named(offset):
    t, y = T.float(), (4 * (-3 * T).exp() + NOISE + offset).float()
    with pytest.warns(SomebusWarning, match="use float64"):
        optimizer = fitted(lambda p: p[0] * (-p[1] * t).exp() + p[2] - y, [1, 1, 0], t.dtype, 2000)[
            1
        ]
    assert not optimizer.converged


def test_redundant_or_bounded_parameters_converge_in_float32():
    t, y = T.float(), ((-T).exp() + NOISE).float()
    assert fitted(lambda p: p[0] * (p[1] - p[2] * t).exp() - y, [1, 1, 2], t.dtype)[1].converged
    assert fitted(lambda p: p[0] * t + p[1] - y, [1, 2], t.dtype, bounds=([-9, 2], 9))[1].converged


def test_a_kink_is_not_blamed_on_the_jacobian():
    with pytest.warns(SomebusWarning, match="not smooth"):
        optimizer = fitted(lambda p: torch.maximum(p - 2, 6 - 3 * p) * T + 1, [2.7])[1]
    assert not optimizer.converged


def test_a_new_problem_with_the_same_loss_is_solved_too():
    x, optimizer = fitted(lambda p: p - torch.tensor([-3, 3]), [0])
    until_stopped(optimizer, lambda: x - torch.tensor([3, 3]), lambda: np.ones((2, 1)))
    assert x.item() == pytest.approx(3)


def test_an_idle_parameter_is_named_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        x, optimizer = fitted(lambda p: p[0] * T - T + NOISE, [0, 4])
        optimizer.step(lambda: x[0] * T - T + NOISE)
    assert optimizer.converged and len(caught) == 1 and "parameter 1" in str(caught[0].message)


@pytest.mark.parametrize("fault", ["sign", "order", "dropout"])
def test_a_faulty_fit_of_a_module_never_converges(fault):
    torch.manual_seed(1)
    net = nn.Sequential(
        nn.Linear(1, 3), nn.Sigmoid(), nn.Dropout(0.2 * (fault == "dropout")), nn.Linear(3, 1)
    ).double()
    weights, x = list(net.parameters()), T[:, None]
    optimizer = LevenbergMarquardt(weights[::-1] if fault == "order" else weights)
    sign = -1 if fault == "sign" else 1
    with pytest.warns(SomebusWarning, match="different" if fault == "dropout" else "does not fit"):
        until_stopped(
            optimizer, lambda: sign * (net(x) - x.cos()), lambda: module_jacobian(net, x), 2000
        )
    assert not optimizer.converged


def test_a_new_problem_after_convergence_is_solved_too():
    x, optimizer = fitted(lambda p: p * T - T + NOISE, [3])
    until_stopped(optimizer, lambda: x * T - 5 * T)
    assert x.item() == pytest.approx(5)


def test_a_closure_that_refuses_far_values_does_not_spoil_the_end():
    def residuals(p):
        if not 0.5 < p[1] < 2:
            raise ValueError("outside the model's domain")
        return p[0] * T - T + NOISE

    with pytest.warns(SomebusWarning, match="do not change with parameter 1"):
        assert fitted(residuals, [0, 1])[1].converged


def test_half_precision_is_refused_and_autocast_is_turned_off():
    with pytest.raises(InputError, match="bfloat16"):
        fitted(lambda p: p - 1, [0], torch.bfloat16)
    design = torch.stack([T, T**2], dim=1).float()
    with torch.autocast("cpu"):
        found = fitted(
            lambda p: design @ p[:, None] - design[:, :1] * 1.234, [0, 0], torch.float32
        )[0]
    assert found.tolist() == pytest.approx([1.234, 0], abs=1e-5)
