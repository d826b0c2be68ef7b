"""The optimizer honours or refuses what users of PyTorch's other optimizers are used to writing."""

import copy

import pytest
import torch
from torch.optim import lr_scheduler

from helpers.least_squares import fitted, until_stopped
from helpers.networks import trained
from somebus_sim import InputError, SomebusWarning
from somebus_sim.models import MFANN, Elman, LevenbergMarquardt

pytestmark = pytest.mark.filterwarnings("error::somebus_sim.SomebusWarning")
T = torch.linspace(0, 2, 9, dtype=torch.float64)


def zero():
    return torch.zeros(1, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("reduce", [torch.mean, torch.sum, lambda squares: squares.sum().item()])
@pytest.mark.parametrize("calls_backward", [False, True])
def test_a_loss_in_place_of_residuals_is_refused(reduce, calls_backward):
    x = zero()

    def closure():
        squares = (x * T - T).square()
        if calls_backward:
            squares.sum().backward()
        return reduce(squares)

    optimizer = LevenbergMarquardt([x])
    for method in (optimizer.step, optimizer.covariance):
        with pytest.raises(InputError, match="prediction - target"):
            method(closure)
    assert x.item() == 0


def test_a_single_residual_works_as_a_vector_of_one():
    found, optimizer = fitted(lambda p: (p[0] ** 3 - 8).reshape(1), [1])
    assert optimizer.converged
    assert found.item() == pytest.approx(2)


@pytest.mark.parametrize("optimizer", ["lm", "adam"])
@pytest.mark.parametrize("kind", [MFANN, Elman])
def test_a_network_whose_residuals_are_a_loss_is_refused(kind, optimizer):
    class Reduced(kind):
        def residuals(self, x, y):
            return super().residuals(x, y).square().mean()

    with pytest.raises(InputError, match=r"Reduced\.residuals returned a scalar"):
        trained(Reduced(1, 2, optimizer=optimizer), T[:, None], T[:, None])


@pytest.mark.parametrize(
    ("key", "value"),
    [("lr", 0.1), ("weight_decay", 0.01), ("maximize", True), ("loss", "huber"), ("bound", (0, 1))],
)
def test_an_option_without_effect_is_refused_by_every_route(key, value):
    x = zero()
    with pytest.raises(InputError, match=f"`{key}`"):
        LevenbergMarquardt([{"params": [x], key: value}])

    optimizer = LevenbergMarquardt([x])
    with pytest.raises(InputError, match=f"`{key}`"):
        optimizer.add_param_group({"params": [zero()], key: value})
    assert len(optimizer.param_groups) == 1

    optimizer.param_groups[0][key] = value
    with pytest.raises(InputError, match=f"`{key}`"):
        optimizer.step(lambda: x - 1)


@pytest.mark.parametrize(("key", "value"), [("lr", 0.1), ("weight_decay", 0.01)])
def test_a_saved_fit_with_such_an_option_goes_on_and_says_so(key, value):
    x = zero()
    optimizer = LevenbergMarquardt([x])
    state = optimizer.state_dict()
    state["param_groups"][0][key] = value
    with pytest.warns(SomebusWarning, match=f"`{key}`"):
        optimizer.load_state_dict(state)
    until_stopped(optimizer, lambda: x - 1)
    assert x.item() == pytest.approx(1)


def test_the_state_of_another_optimizer_is_refused():
    x = zero()
    optimizer = LevenbergMarquardt([x], damping=0.25)
    with pytest.raises(InputError, match="not that of a LevenbergMarquardt"):
        optimizer.load_state_dict(torch.optim.Adam([x]).state_dict())
    optimizer.step(lambda: 2 * x - 5)
    assert x.item() == pytest.approx(2)


def test_a_groups_own_damping_is_honoured_and_two_are_refused():
    x = zero()
    group = {"params": [x], "damping": 0.25, "weight_decay": 0, "name": "slope"}
    LevenbergMarquardt([group]).step(lambda: 2 * x - 5)
    assert x.item() == pytest.approx(2)  # JᵀJ = 4, μ = 1 and Jᵀr = -10
    with pytest.raises(InputError, match="share one `damping`"):
        LevenbergMarquardt([group, {"params": [zero()], "damping": 3}])


def test_a_group_added_after_convergence_is_fitted_within_its_bounds():
    slope, offset = zero(), zero()

    def residuals():
        return slope * T + offset - (2 * T + 3)

    optimizer = until_stopped(LevenbergMarquardt([slope]), residuals)
    optimizer.add_param_group({"params": [offset], "bounds": (None, 1)})
    assert not optimizer.converged
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert until_stopped(optimizer, residuals).converged
    assert offset.item() == 1
    assert slope.item() == pytest.approx(2 + 2 * T.sum() / T.square().sum())


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: lr_scheduler.StepLR(optimizer, 100),
        lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 10),
        lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda epoch: 1),
    ],
)
def test_a_scheduler_is_refused(schedule):
    x = zero()
    optimizer = LevenbergMarquardt([x])
    schedule(optimizer)
    with pytest.raises(InputError, match="scheduler"):
        optimizer.step(lambda: x - 1)


def test_a_scheduler_that_waits_for_a_plateau_is_refused_when_it_acts():
    x = zero()
    optimizer = LevenbergMarquardt([x])
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
    scheduler.step(1)
    scheduler.step(2)
    with pytest.raises(InputError, match="scheduler"):
        optimizer.step(lambda: x - 1)


def test_a_network_with_a_scheduler_is_refused():
    class Scheduled(MFANN):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            return [optimizer], [lr_scheduler.ReduceLROnPlateau(optimizer)]

    with pytest.raises(InputError, match="scheduler"):
        trained(Scheduled(1, 2), T[:, None], T[:, None])
