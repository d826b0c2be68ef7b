"""Neither a saddle nor parameters that rounding makes look redundant pass for a minimum."""

import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.least_squares import fitted
from somebus_sim import SomebusWarning
from somebus_sim.models.optimizers.convergence.curvature import Hessian
from somebus_sim.models.optimizers.problems import linearization
from somebus_sim.models.optimizers.problems.problem import Problem, Settings
from somebus_sim.models.optimizers.systems import choice

pytestmark = pytest.mark.filterwarnings("error::somebus_sim.SomebusWarning")
U = np.linspace(0, 1, 40)
NOISE = np.random.default_rng(5).normal(0, 0.02, len(U))

# name: residuals that can all be 0, with a gradient of 0 at the origin; parameters
SADDLES = {
    "a product": (lambda p: (p[0] * p[1] - 1)[None], 2),
    "three factors": (lambda p: (p[0] * p[1] * p[2] + 1)[None], 3),
    "between the axes": (lambda p: torch.stack([p[0] + p[1], (p[0] - p[1]) ** 2 - 1]), 2),
    "without curvature": (lambda p: torch.stack([p[0] + p[1], (p[0] - p[1]) ** 3 - 1]), 2),
}


@pytest.fixture(params=["singular values", "normal equations", "products"])
def system(request, monkeypatch):
    """Treat a problem of 40 parameters as one of hundreds, of thousands or of millions."""
    monkeypatch.setattr(choice, "_MAX_FOR_SVD", 0)
    if request.param == "normal equations":
        monkeypatch.setattr(choice, "_MAX_FOR_FINAL_SVD", 0)
    if request.param == "products":
        monkeypatch.setattr(linearization, "MAX_ENTRIES", 0)


def among_others(residuals, count, others=40, **options):
    """Fit `count` parameters from 0, beside others that add exactly 1 to the least loss."""

    def all_residuals(p):
        half_gap = (2 * others) ** -0.5
        return torch.cat([residuals(p[:count]), p[count:] - 2 - half_gap, p[count:] - 2 + half_gap])

    found, optimizer = fitted(all_residuals, torch.zeros(count + others), **options)
    return all_residuals(found).square().sum().item() - 1, optimizer


def least_squares(design, y):
    return np.square(design @ np.linalg.lstsq(design, y)[0] - y).sum()


def linear_fit(design, y, dtype=torch.float64):
    design, y = torch.tensor(design).to(dtype), torch.tensor(y).to(dtype)
    found, optimizer = fitted(lambda p: design @ p - y, [0] * design.shape[1], dtype, steps=150)
    return (design @ found - y).square().sum().item(), optimizer


@pytest.mark.parametrize("name", SADDLES)
def test_a_saddle_is_left_by_every_system(name, system):
    loss, optimizer = among_others(*SADDLES[name])
    assert optimizer.converged
    assert loss == pytest.approx(0, abs=1e-9)


def test_a_saddle_with_a_jacobian_of_full_rank_among_600_parameters():
    # With a = b the loss is 2a² + 4(a² − 1)², which is 4 at the saddle and least at a² = 3/4.
    loss, optimizer = among_others(lambda p: torch.cat([p, 2 * p[:1] * p[1:] - 2]), 2, 598)
    assert optimizer.converged
    assert loss == pytest.approx(1.75)


def test_a_saddle_is_left_where_bounds_block_its_steepest_side(system):
    def residuals(p):
        return torch.cat([p[:30] ** 2 + 1, 30 * p[:1] * p[1] + 1, p[30:31] * p[31] - 1])

    loss, optimizer = among_others(residuals, 32, bounds=(0, None))
    assert optimizer.converged
    assert loss == pytest.approx(31)


def test_idle_parameters_do_not_hide_a_plateau(monkeypatch):
    monkeypatch.setattr(linearization, "MAX_ENTRIES", 0)
    t = torch.linspace(1, 4, 25, dtype=torch.float64)

    def residuals(p):
        return p[30] * (-p[31] * t).expm1() - 4 * (-0.7 * t).expm1()

    found, optimizer = fitted(residuals, [0] * 30 + [1, 200])
    assert optimizer.converged
    assert found[30:].tolist() == pytest.approx([4, 0.7])


@pytest.mark.parametrize("loss", ["squared", "cauchy"])
@pytest.mark.parametrize("has_jacobian", [False, True])
def test_the_lowest_curvature_is_that_of_autograds_hessian(loss, has_jacobian):
    draws = torch.Generator().manual_seed(0)
    design = torch.randn(20, 6, generator=draws).double()
    weights = torch.rand(20, generator=draws).double()
    x = torch.ones(6, dtype=torch.float64, requires_grad=True)

    def residuals(p):
        return (design @ p).sin() - 2

    def total(p):
        squares = weights * residuals(p).square()
        return (squares if loss == "squared" else squares.log1p()).sum()

    def jacobian():
        return (design @ x).cos()[:, None] * design

    expected = torch.linalg.eigh(torch.autograd.functional.hessian(total, x)).eigenvectors[:, 0]
    with torch.no_grad():
        problem = Problem(
            [{"params": [x]}],
            lambda: residuals(x),
            jacobian if has_jacobian else None,
            Settings(weights=weights, loss=loss),
        )
        hessian = Hessian(linearization.Linearization(problem), torch.ones_like(x))
        assert abs(hessian.lowest_direction(draws) @ expected) == pytest.approx(1)


@settings(max_examples=15)
@given(st.sampled_from([2020, 1.6e9, 1.6e12]), st.sampled_from([5, 900, 1e5]), st.integers(1, 4))
def test_a_polynomial_far_from_zero_is_right_or_not_converged(offset, span, degree):
    centred = np.vander(2 * U - 1, degree + 1)
    y = centred @ np.arange(3, degree + 4) + NOISE
    with warnings.catch_warnings(action="ignore"):
        loss, optimizer = linear_fit(np.vander(offset + span * U, degree + 1), y)
    assert not optimizer.converged or loss < 1.25 * least_squares(centred, y)


def test_a_parabola_in_unix_times_names_the_cure(system):
    design = torch.tensor(np.vander(1.6e9 + 600 * U, 3))
    y = torch.tensor(4 * U**2 + NOISE)
    with pytest.warns(SomebusWarning, match="centre the data"):
        optimizer = among_others(lambda p: design @ p - y, 3)[1]
    assert not optimizer.converged


def test_a_column_that_is_nearly_the_sum_of_two_is_resolved(monkeypatch):
    monkeypatch.setattr(choice, "_MAX_FOR_SVD", 0)
    a, b, c = np.random.default_rng(0).normal(size=(3, len(U)))
    y = a + c + NOISE
    loss, optimizer = linear_fit(np.c_[a, b, a + b + 1e-10 * c], y)
    assert not optimizer.converged or loss < 1.01 * least_squares(np.c_[a, b, c], y)


@pytest.mark.parametrize(("dtype", "gap"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
def test_a_faint_difference_among_many_columns_is_not_missed_without_a_matrix(
    dtype, gap, monkeypatch
):
    monkeypatch.setattr(linearization, "MAX_ENTRIES", 0)
    hidden, *others = np.random.default_rng(1).normal(size=(13, len(U)))
    y = others[0] + hidden + NOISE
    with warnings.catch_warnings(action="ignore"):
        loss, optimizer = linear_fit(np.c_[*others, sum(others[:4]) + gap * hidden], y, dtype)
    least = least_squares(np.c_[*others, hidden], y)
    assert not optimizer.converged or loss == pytest.approx(least, rel=0.05)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "extra",
    [U, 1.8 * U + 32, np.eye(2)[np.arange(len(U)) % 2]],
    ids=["a copy", "another unit", "every level of a category"],
)
def test_truly_redundant_parameters_converge(extra, dtype):
    design = np.c_[np.ones_like(U), U, extra]
    y = 2 - 3 * U + NOISE
    loss, optimizer = linear_fit(design, y, dtype)
    assert optimizer.converged
    assert loss == pytest.approx(least_squares(design, y), rel=1e-3)


@pytest.mark.parametrize("extra", [U, 1.8 * U + 32], ids=["a copy", "another unit"])
def test_truly_redundant_parameters_converge_in_large_problems(extra, system):
    design = np.c_[np.ones_like(U), U, extra]
    y = 2 - 3 * U + NOISE
    loss, optimizer = linear_fit(design, y)
    assert optimizer.converged
    assert loss == pytest.approx(least_squares(design, y))
