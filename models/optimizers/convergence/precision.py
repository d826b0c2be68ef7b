"""What rounding hides from a fit, so that it is not mistaken for a minimum."""

import torch
from torch import Tensor

from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.systems.normal_equations import System

_DRAWS = 6
_WORTH_TELLING = 1e-3  # as a share of a parameter, or of a loss
_ROUNDING_SHARE = 0.4  # of the residuals; this much rounding adds a few percent to the loss
_EXACT_FIT = 1e-5  # residuals below this share of what the model explains are as good as 0
_CANCELLATION = 1e3  # terms this many times what they explain have lost three digits


def overall_rounding(linear: Linearization, system: System) -> float:
    """Return how far the vector of residuals moves when the parameters are rounded."""
    problem = linear.problem
    return problem.eps * float(system.diagonal @ problem.start.values.square()) ** 0.5


def row_rounding(linear: Linearization, sizes: Tensor) -> Tensor:
    """Estimate how far each residual moves when parameters of these sizes are rounded."""
    errors = torch.randn(_DRAWS, len(sizes), generator=torch.Generator().manual_seed(0))
    moves = torch.stack([linear.times(sizes * each) for each in errors.to(sizes)])
    return linear.problem.eps * moves.square().mean(dim=0).sqrt()


def drowns_the_rest(linear: Linearization, system: System, is_free: Tensor) -> bool:
    """Return whether most residuals could still be lowered, but vanish beside the largest."""
    problem, squares = linear.problem, linear.residuals.square()
    is_small = squares <= 10 * problem.eps * problem.start.loss
    small = is_small & (squares > 0)
    count, others, loss = problem.total(
        torch.stack([small.sum(), (~is_small).sum(), squares @ small.to(squares)])
    )
    largest = problem.norm(squares) ** 2 / problem.norm(linear.residuals) ** 2  # a weighted mean
    if count < others or loss / count > 10 * problem.eps * largest:
        return False
    steps = (system.gradient / system.diagonal).abs()
    is_off = steps > _WORTH_TELLING * problem.start.values.abs()
    return bool((is_free & is_off & (steps * system.gradient.abs() > _WORTH_TELLING * loss)).any())


def cancels_too_much(linear: Linearization, system: System, is_zero: bool) -> bool:
    """Return whether huge terms cancel, so that their rounding is much of the residuals.

    Residuals that are 0 to rounding, as `is_zero` says, are then no sign of a good fit.
    """
    problem = linear.problem
    rounding = overall_rounding(linear, system)
    residuals = problem.norm(linear.residuals)
    if not is_zero and rounding < _ROUNDING_SHARE * residuals:
        return False

    # For a linear model these are its predictions, and each parameter adds one term to them.
    outputs = linear.times(problem.start.values)
    terms = rounding / problem.eps
    if terms < 2 * problem.norm(outputs):
        return False
    total, count = problem.total(torch.stack([outputs.sum(), outputs.new_tensor(len(outputs))]))
    explained = problem.norm(outputs - total / count)
    if terms < _CANCELLATION * explained or residuals < _EXACT_FIT * explained:
        return False

    # The terms also cancel in equations that hold at 0, and in a ratio, which is 0 / 0 there.
    return bool(problem.probe(-problem.start.values).loss > 0)
