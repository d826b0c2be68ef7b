"""What rounding hides from a fit, so that it is not mistaken for a minimum."""

import torch
from scipy.special import betainc
from torch import Tensor

from somebus_sim.models.optimizers.linearization import Linearization
from somebus_sim.models.optimizers.systems.normal_equations import System
from somebus_sim.models.optimizers.systems.singular_values import SingularValueSystem

_DRAWS = 6
_WORTH_TELLING = 1e-3  # as a share of a parameter, or of a loss
_BY_CHANCE = 1e-5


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


def needs_float64(linear: Linearization, system: System, scale: Tensor | None) -> bool:
    """Return whether directions that float32 cannot resolve explain more than chance would.

    If parameters are truly redundant, such a direction is mere noise, and explains nothing.
    """
    problem = linear.problem
    if problem.eps < 1e-10 or scale is None or not isinstance(system, SingularValueSystem):
        return False
    if not (free := int((scale > 0).sum())):
        return False
    singular = system.spectrum(scale)[0][:free]
    is_lost = singular <= 30 * problem.eps * singular[0]
    lost = int(is_lost.sum())
    spare = int(problem.total((linear.residuals != 0).sum())) - len(singular)
    if not lost or spare < 1:
        return False
    length = problem.norm(linear.residuals)
    if overall_rounding(linear, system) > _WORTH_TELLING * length:
        return True  # huge terms cancel, so even the test below would see only their rounding
    share = float(system.gains(scale)[:free][is_lost].sum()) / length**2
    return bool(betainc(spare / 2, lost / 2, max(1 - share, 0)) < _BY_CHANCE)  # Fisher's F-test
