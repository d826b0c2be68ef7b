"""Bounds, weights, robust losses and covariances, against SciPy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import curve_fit, lsq_linear

from helpers.least_squares import fitted, until_stopped
from somebus_sim import InputError, SomebusWarning
from somebus_sim.models import LevenbergMarquardt

DRAW = np.random.default_rng(0)
T, SIGMA = np.linspace(0, 5, 60), DRAW.uniform(0.02, 0.2, 60)
Y = 4 * np.exp(-0.9 * T) + 1 + DRAW.normal(0, SIGMA) + 3 * (np.arange(60) % 17 == 5)
TIGHT = {"method": "trf", "ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "jac": "3-point"}


def decay(t, a, b, c):
    return a * np.e ** (-b * t) + c


def residuals(p):
    return decay(torch.tensor(T), *p) - torch.tensor(Y)


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("loss", ["squared", "huber", "soft_l1", "cauchy"])
def test_a_weighted_robust_fit_and_its_covariance(loss, absolute):
    theirs = {"loss": loss.replace("squared", "linear"), "f_scale": 2.0, **TIGHT}
    values, covariance = curve_fit(decay, T, Y, [3, 1, 1], SIGMA, absolute, **theirs)
    x, optimizer = fitted(residuals, [3, 1, 1], weights=SIGMA**-2, loss=loss, scale=2)
    assert optimizer.converged
    np.testing.assert_allclose(x.detach(), values, rtol=1e-6)
    ours = optimizer.covariance(lambda: residuals(x), absolute_weights=absolute)
    np.testing.assert_allclose(ours, covariance, rtol=1e-4)


@given(st.integers(0, 10_000), st.integers(1, 8), st.integers(2, 12))
def test_bounded_linear_problems(seed, columns, rows):
    draw = np.random.default_rng(seed)
    matrix, y = (
        draw.normal(size=(rows, columns)) + 2 * draw.normal(size=(rows, 1)),
        draw.normal(size=rows),
    )
    lower, upper = (
        -draw.choice([0, 0.1, np.inf], columns),
        draw.choice([0.05, 0.3, np.inf], columns),
    )
    least = 2 * lsq_linear(matrix, y, (lower, upper), "bvls", tol=1e-14).cost

    def within(p):
        assert (lower <= p.detach().numpy()).all() and (p.detach().numpy() <= upper).all()
        return torch.tensor(matrix) @ p - torch.tensor(y)

    x, optimizer = fitted(within, np.zeros(columns), bounds=(lower, upper))
    assert optimizer.converged
    assert within(x).square().sum().item() == pytest.approx(least, abs=1e-9)


def test_each_group_keeps_its_own_bounds_in_float32():
    a, b = torch.zeros(2, requires_grad=True), torch.zeros(1, requires_grad=True)
    optimizer = LevenbergMarquardt(
        [{"params": [a], "bounds": (None, 0.1)}, {"params": [b]}], bounds=(-1, 7)
    )
    until_stopped(optimizer, lambda: torch.cat([a, b]) - torch.tensor([3, -3, 9]))
    assert optimizer.converged and [*a.tolist(), b.item()] == pytest.approx([0.1, -1, 7])


def test_a_row_of_weight_zero_is_as_if_absent():
    spoiled = torch.tensor(np.where(T > 4, np.nan, 1))
    x, optimizer = fitted(lambda p: residuals(p) * spoiled, [3, 1, 1], weights=T <= 4)
    values, covariance = curve_fit(decay, T[T <= 4], Y[T <= 4], [3, 1, 1], **TIGHT)
    np.testing.assert_allclose(x.detach(), values, rtol=1e-6)
    errors = optimizer.standard_errors(lambda: residuals(x) * spoiled)
    np.testing.assert_allclose(errors, np.diag(covariance) ** 0.5, rtol=1e-5)


def test_only_the_undetermined_parameters_get_an_infinite_error():
    def redundant(p):
        return residuals([p[0] * p[1], p[2], p[3]])

    x, optimizer = fitted(redundant, [2, 2, 1, 1])
    with pytest.warns(SomebusWarning, match="do not determine parameters 0, 1"):
        errors = optimizer.standard_errors(lambda: redundant(x))
    covariance = curve_fit(decay, T, Y, [3, 1, 1], **TIGHT)[1]
    np.testing.assert_allclose(errors, [np.inf, np.inf, *np.diag(covariance)[1:] ** 0.5], rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": (0, [9, 0.5, 9])}, "exclude the start: parameter 1 is 1"),
        ({"bounds": ([0, 0], None)}, "each of the 3 elements"),
        ({"bounds": (5, 0)}, "at most its upper bound"),
        ({"weights": 2 - T}, "not negative, but entry 24"),
        ({"weights": T * 0}, "all be zero"),
        ({"weights": [1, 2]}, "2 weights for 60 residuals"),
        ({"loss": "l2"}, "unknown loss"),
        ({"scale": 0}, "scale must be positive"),
        ({"distributed": True}, "init_process_group"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(InputError, match=message):
        fitted(residuals, [3, 1, 1], **settings)
