"""Choose the system that suits a problem's size."""

from collections.abc import Mapping
from typing import Any

import torch

from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.systems import linear_algebra
from somebus_sim.models.optimizers.systems.conjugate_gradients import MatrixFreeSystem
from somebus_sim.models.optimizers.systems.normal_equations import (
    ColumnSystem,
    RowSystem,
    SampledSystem,
    System,
)
from somebus_sim.models.optimizers.systems.singular_values import SingularValueSystem

_LEAST_WORK = 1e8  # multiplications to form JᵀJ; below this, an estimate saves too little
_ROWS_A_PARAMETER, _FEWEST_ROWS = 4, 1000  # in the first sample
_FLOAT32_DAMPING = 1e-6  # a damping above this share of the curvature hides float32's rounding
_MOST_FOR_SVD = 500
# A fit can afford a slow SVD once, at its end, but less so if few rows make its steps quick.
_MOST_FOR_FINAL_SVD = 5000
_MOST_FOR_FINAL_SVD_OF_FEW_ROWS = 2000
_FEW_PARAMETERS = 30  # so few that the precise system costs little more than the quick one


def quick_system(linear: Linearization, state: Mapping[str, Any]) -> System:
    """Return the cheapest system that the settings allow, given the optimizer's `state`."""
    settings, rows = linear.problem.settings, len(linear.residuals)
    if linear.is_matrix_free:
        return MatrixFreeSystem(linear, None if settings.exact else torch.float32, tolerance=0.1)
    on_host = linear_algebra.is_on_host(linear.residuals)
    is_past_rounding = 0 < (state["mu"] or 0) < linear.problem.eps * state["curvature"]
    if is_past_rounding and on_host and linear.size <= _FEW_PARAMETERS:
        return SingularValueSystem(linear)  # JᵀJ may no longer hold what is left to gain
    # A GPU forms the whole of JᵀJ quickly, and a sample would make it wait.
    may_estimate = on_host and not settings.distributed
    if settings.exact or not may_estimate or not linear.size < rows > _LEAST_WORK / linear.size**2:
        return _direct_system(linear)
    is_damped = (state["mu"] or state["curvature"]) >= _FLOAT32_DAMPING * state["curvature"]
    products = torch.float32 if is_damped else None
    sample = max(_ROWS_A_PARAMETER * linear.size, _FEWEST_ROWS) * 2 ** state["doublings"]
    if sample > rows / 2:
        return ColumnSystem(linear, products)
    return SampledSystem(linear, products, sample / rows, seed=state["steps"])


def careful_system(linear: Linearization, mend: bool = False) -> System:
    """Return the most precise system. With `mend`, columns that are not finite are replaced."""
    if mend:
        linear.hold()
        squares = sum(each.squares() for _, each in linear.operators())
        broken = ~linear.problem.total(torch.as_tensor(squares)).isfinite()
        if broken.any() and not linear.mend(broken.nonzero()[:, 0]):
            return MatrixFreeSystem(linear, None, 1)  # its diagonal shows which they are
    if linear.is_matrix_free:
        return MatrixFreeSystem(linear, None, tolerance=1e-3)
    if linear.size <= _MOST_FOR_SVD:
        return SingularValueSystem(linear)
    return _direct_system(linear, linear.residuals.dtype)


def final_system(linear: Linearization, system: System) -> System | None:
    """Return a more precise system than `system` to confirm the end of a fit, if one can help."""
    if isinstance(system, SingularValueSystem) or linear.is_matrix_free:
        return None
    most = _MOST_FOR_FINAL_SVD_OF_FEW_ROWS if isinstance(system, RowSystem) else _MOST_FOR_FINAL_SVD
    if linear.size > most or _is_well_conditioned(system, linear.problem.eps):
        return None
    return SingularValueSystem(linear)


def _is_well_conditioned(system: System, eps: float) -> bool:
    """Return whether a Cholesky factorization survives a small negative damping."""
    unit_columns = system.diagonal.rsqrt().nan_to_num(posinf=0)
    return bool(system.solve(-(eps**0.5), unit_columns).isfinite().all())


def _direct_system(linear: Linearization, products: torch.dtype | None = None) -> System:
    is_wide = len(linear.residuals) < linear.size and not linear.problem.settings.distributed
    return RowSystem(linear) if is_wide else ColumnSystem(linear, products)
