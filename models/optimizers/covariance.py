"""The covariance of fitted parameters."""

import math

import torch
from torch import Tensor

from somebus_sim.models.optimizers.convergence.examination import named
from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.problems.losses import ROBUST_LOSSES
from somebus_sim.models.optimizers.problems.problem import Problem
from somebus_sim.models.optimizers.systems.normal_equations import ColumnSystem
from somebus_sim.models.optimizers.systems.singular_values import SingularValueSystem
from somebus_sim.support.errors import InputError, warn

_MOST_PARAMETERS = 5000


def covariance(problem: Problem, absolute_weights: bool) -> Tensor:
    """Return s² (JᵀJ)⁻¹ at the problem's start, where s² is the loss per degree of freedom."""
    start = problem.start
    if not start.loss.isfinite():
        raise InputError("the residuals are not finite, so the parameters have no covariance")
    linear = _linearization(problem)
    scale = (system := SingularValueSystem(linear)).diagonal.rsqrt().nan_to_num(posinf=0)
    values, directions = system.spectrum(scale)
    spread = directions[values > 0] / values[values > 0, None] * scale
    matrix = spread.T @ spread
    if not absolute_weights:
        counted = torch.ones_like(start.residuals) if problem.roots is None else problem.roots > 0
        if (freedom := int(problem.total(counted.sum())) - int((values > 0).sum())) <= 0:
            warn("there are no more residuals than parameters, so their scatter is unknown")
            return torch.full_like(matrix, math.inf)
        matrix *= start.loss / freedom
    if (unknown := directions[values == 0].norm(dim=0) > problem.eps**0.25).any():
        warn(f"the residuals do not determine {named(unknown)}, so the variance is infinite")
        matrix[unknown], matrix[:, unknown] = math.inf, math.inf
    if problem.bounds and (held := problem.bounds.blocks(start.values, -system.gradient)).any():
        warn(f"a bound holds {named(held)}, which the covariance does not allow for")
    return matrix


def _linearization(problem: Problem) -> Linearization:
    factors = None
    if loss := ROBUST_LOSSES.get(problem.settings.loss):
        z = problem.scaled_squares(problem.start.residuals)
        factors = (loss.slope(z) + 2 * z * loss.curvature(z)).clamp(min=problem.eps).sqrt()
    too_large = len(problem.start.values) > _MOST_PARAMETERS
    if too_large or (linear := Linearization(problem, factors)).is_matrix_free:
        raise InputError(
            f"a covariance needs at most {_MOST_PARAMETERS:,} parameters and, for very many "
            "residuals, a `jacobian` in blocks"
        )
    linear.hold()
    broken = ~ColumnSystem(linear, problem.start.values.dtype).gradient.isfinite()
    if broken.any() and not linear.mend(broken.nonzero()[:, 0]):
        raise InputError(f"the derivatives for {named(broken)} are not finite")
    return linear
