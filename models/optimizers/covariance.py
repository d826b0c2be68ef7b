"""The covariance of fitted parameters, as SciPy's `curve_fit` defines it."""

import math

import torch
from torch import Tensor

from somebus_sim.models.optimizers.convergence.stops import name_parameters
from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.problems.losses import ROBUST_LOSSES
from somebus_sim.models.optimizers.problems.problem import Problem
from somebus_sim.models.optimizers.systems.normal_equations import ColumnSystem
from somebus_sim.models.optimizers.systems.singular_values import SingularValueSystem
from somebus_sim.support.errors import InputError, warn

# The singular value decomposition of a larger Jacobian takes too long.
_MAX_PARAMETERS = 5000
_TOO_LARGE = (
    f"a covariance needs at most {_MAX_PARAMETERS:,} parameters and, for very many residuals, a "
    "`jacobian` in blocks"
)


def covariance(problem: Problem, absolute_weights: bool) -> Tensor:
    """Return s² (JᵀJ)⁻¹ at the problem's start, where s² is the loss per degree of freedom.

    With `absolute_weights`, s² is 1. The inverse comes from the singular values of J, whose columns
    are first scaled to a length of 1, so that the parameters' units do not matter.
    """
    start = problem.start
    if not start.loss.isfinite():
        raise InputError("the residuals are not finite, so the parameters have no covariance")
    system = SingularValueSystem(_linearization(problem))
    scale = system.unit_column_scale()
    singular_values, directions = system.spectrum(scale)
    is_determined = singular_values > 0
    root = directions[is_determined] / singular_values[is_determined, None] * scale
    matrix = root.T @ root

    if not absolute_weights:
        degrees_of_freedom = _count_residuals(problem) - int(is_determined.sum())
        if degrees_of_freedom <= 0:
            warn("there are no more residuals than parameters, so their scatter is unknown")
            return torch.full_like(matrix, math.inf)
        matrix *= start.loss / degrees_of_freedom

    # A parameter is undetermined if it has more than rounding's share in the null space of J.
    is_unknown = directions[~is_determined].norm(dim=0) > problem.eps**0.25
    if is_unknown.any():
        names = name_parameters(is_unknown)
        warn(f"the residuals do not determine {names}, so the variance is infinite")
        matrix[is_unknown, :] = math.inf
        matrix[:, is_unknown] = math.inf

    if problem.bounds is not None:
        is_blocked = problem.bounds.blocks(start.values, -system.gradient)
        if is_blocked.any():
            names = name_parameters(is_blocked)
            warn(f"a bound holds {names}, which the covariance does not allow for")
    return matrix


def _count_residuals(problem: Problem) -> int:
    """Return how many residuals have a weight above 0, in all processes."""
    if problem.weight_roots is None:
        is_counted = torch.ones_like(problem.start.residuals)
    else:
        is_counted = problem.weight_roots > 0
    return int(problem.all_reduce(is_counted.sum()))


def _linearization(problem: Problem) -> Linearization:
    """Return the linear model whose JᵀJ stands for the Hessian, with every column finite."""
    if len(problem.start.values) > _MAX_PARAMETERS:
        raise InputError(_TOO_LARGE)
    linear = Linearization(problem, _robust_factors(problem))
    if linear.is_matrix_free:
        raise InputError(_TOO_LARGE)

    linear.cache_blocks()
    gradient = ColumnSystem(linear, problem.start.values.dtype).gradient
    is_broken = ~gradient.isfinite()
    if is_broken.any() and not linear.repair_columns(is_broken):
        raise InputError(f"the derivatives for {name_parameters(is_broken)} are not finite")
    return linear


def _robust_factors(problem: Problem) -> Tensor | None:
    """Return the factor on each row of J that gives JᵀJ the curvature of a robust loss."""
    if problem.settings.loss == "squared":
        return None
    loss = ROBUST_LOSSES[problem.settings.loss]
    z = problem.scaled_squares(problem.start.residuals)
    curvature = loss.slope(z) + 2 * z * loss.curvature(z)
    return curvature.clamp(min=problem.eps).sqrt()
