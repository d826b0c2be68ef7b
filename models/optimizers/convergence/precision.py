"""Estimates of a fit's rounding errors, and tests of whether they could hide a lower loss."""

import torch
from torch import Tensor

from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.systems.normal_equations import System

# An effect counts as real if it is this many times its estimated rounding error.
NOISE_MARGIN = 100

# So many random draws estimate a rounding error to well within that margin.
_DRAWS = 6
# A squared residual of at most this many rounding errors of the loss is lost in the sum.
_LOST_IN_SUM = 10
# A change of this share of a parameter, or of a loss, is worth a warning.
_NOTABLE_SHARE = 1e-3
# Rounding of this share of the residuals adds a few percent to the loss.
_HARMFUL_ROUNDING = 0.4
# Terms cancel if they are this many times their sum.
_SOME_CANCELLATION = 2
# Terms that are this many times what the model explains have lost three digits.
_HEAVY_CANCELLATION = 1e3
# Residuals below this share of what the model explains are as good as 0.
_EXACT_FIT = 1e-5


def overall_rounding(linear: Linearization, system: System) -> float:
    """Return how far the vector of residuals moves when the parameters are rounded."""
    problem = linear.problem
    return problem.eps * float(system.diagonal @ problem.start.values.square()) ** 0.5


def row_rounding(linear: Linearization, sizes: Tensor) -> Tensor:
    """Estimate how far each residual moves when parameters of these sizes are rounded."""
    generator = torch.Generator().manual_seed(0)
    relative_errors = torch.randn(_DRAWS, len(sizes), generator=generator).to(sizes)
    moves = torch.stack([linear.times(sizes * errors) for errors in relative_errors])
    return linear.problem.eps * moves.square().mean(dim=0).sqrt()


def outliers_hide_the_rest(linear: Linearization, system: System, is_free: Tensor) -> bool:
    """Return whether most residuals could still be lowered, but vanish beside the largest."""
    problem = linear.problem
    squares = linear.residuals.square()
    is_lost = squares <= _LOST_IN_SUM * problem.eps * problem.start.loss
    is_small = is_lost & (squares > 0)
    small_count = problem.all_reduce(is_small.sum())
    large_count = problem.all_reduce((~is_lost).sum())
    small_loss = problem.all_reduce(squares @ is_small.to(squares))
    if small_count < large_count:
        return False

    # A mean of the squares in which each is its own weight, so that the largest dominate.
    large_square = problem.norm(squares) ** 2 / problem.norm(linear.residuals) ** 2
    if small_loss / small_count > _LOST_IN_SUM * problem.eps * large_square:
        return False

    # The step and the gain of each parameter by itself, according to the linear model.
    steps = (system.gradient / system.diagonal).abs()
    gains = steps * system.gradient.abs()
    would_move = steps > _NOTABLE_SHARE * problem.start.values.abs()
    would_gain = gains > _NOTABLE_SHARE * small_loss
    return bool((is_free & would_move & would_gain).any())


def cancels_too_much(linear: Linearization, system: System, is_zero: bool) -> bool:
    """Return whether huge terms cancel, so that their rounding is much of the residuals.

    `is_zero` says whether the residuals are 0 to rounding. If the terms cancel, that is no sign of
    a good fit.
    """
    problem = linear.problem
    rounding = overall_rounding(linear, system)
    residuals = problem.norm(linear.residuals)
    if not is_zero and rounding < _HARMFUL_ROUNDING * residuals:
        return False

    # For a linear model these are its predictions, and each parameter adds one term to them.
    predictions = linear.times(problem.start.values)
    terms = rounding / problem.eps
    if terms < _SOME_CANCELLATION * problem.norm(predictions):
        return False
    total = problem.all_reduce(predictions.sum())
    count = problem.all_reduce(predictions.new_tensor(len(predictions)))
    explained = problem.norm(predictions - total / count)
    if terms < _HEAVY_CANCELLATION * explained or residuals < _EXACT_FIT * explained:
        return False

    # The terms also cancel in equations that hold at 0, and in a ratio, which is 0 / 0 there.
    at_origin = problem.probe(-problem.start.values)
    return bool(at_origin.loss > 0)
