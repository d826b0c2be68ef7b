"""Choose how to solve a problem's equations, by its size and by the precision that is needed."""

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

# With fewer multiplications than this to form JᵀJ, an estimate of it saves too little.
_MIN_WORK_TO_ESTIMATE = 1e8
# The first sample has this many rows for each parameter, and at least `_MIN_SAMPLE_ROWS`.
_SAMPLE_ROWS_PER_PARAMETER = 4
_MIN_SAMPLE_ROWS = 1000
# A damping above this share of JᵀJ's largest diagonal entry hides the rounding of float32.
_MIN_DAMPING_FOR_FLOAT32 = 1e-6

# Up to so many parameters, a singular value decomposition (SVD) costs little more than JᵀJ.
_MAX_FOR_CHEAP_SVD = 30
# Up to so many, a fit can afford one in every step.
_MAX_FOR_SVD = 500
# Up to so many, it can afford one at its end. The limit is lower if few rows make its steps quick.
_MAX_FOR_FINAL_SVD = 5000
_MAX_FOR_FINAL_SVD_OF_FEW_ROWS = 2000

# The tolerances of conjugate gradients, in an ordinary step and when a minimum is examined.
_FAST_TOLERANCE = 0.1
_PRECISE_TOLERANCE = 1e-3


def fast_system(linear: Linearization, state: Mapping[str, Any]) -> System:
    """Return the cheapest system for an ordinary step, given the optimizer's `state`."""
    settings = linear.problem.settings
    if linear.is_matrix_free:
        dtype = None if settings.exact else torch.float32
        return MatrixFreeSystem(linear, _FAST_TOLERANCE, dtype)
    # A GPU forms the whole of JᵀJ quickly, and the alternatives would make the host wait for it.
    if not linear_algebra.is_on_host(linear.residuals):
        return _direct_system(linear)

    # Once the damping is below the rounding of JᵀJ, that may no longer hold what is left to gain.
    mu = state["mu"]
    is_below_rounding = mu and mu < linear.problem.eps * state["curvature"]
    if is_below_rounding and linear.size <= _MAX_FOR_CHEAP_SVD:
        return SingularValueSystem(linear)

    rows = len(linear.residuals)
    is_large = rows > linear.size and rows * linear.size**2 > _MIN_WORK_TO_ESTIMATE
    if is_large and not (settings.exact or settings.distributed):
        return _estimated_system(linear, state)
    return _direct_system(linear)


def precise_system(linear: Linearization, repair: bool = False) -> System:
    """Return the most precise system that a fit can afford in every step.

    With `repair`, columns of J that are not finite are first replaced by finite differences. If
    that fails, the system's diagonal shows which they are.
    """
    if repair and not _repair(linear):
        return MatrixFreeSystem(linear, _PRECISE_TOLERANCE)
    if linear.is_matrix_free:
        return MatrixFreeSystem(linear, _PRECISE_TOLERANCE)
    if linear.size <= _MAX_FOR_SVD:
        return SingularValueSystem(linear)
    return _direct_system(linear, linear.residuals.dtype)


def final_system(linear: Linearization, system: System) -> System | None:
    """Return a more precise system than `system` to confirm the end of a fit, if one can help."""
    if isinstance(system, SingularValueSystem) or linear.is_matrix_free:
        return None
    has_few_rows = isinstance(system, RowSystem)
    limit = _MAX_FOR_FINAL_SVD_OF_FEW_ROWS if has_few_rows else _MAX_FOR_FINAL_SVD
    if linear.size > limit or _is_well_conditioned(system, linear.problem.eps):
        return None
    return SingularValueSystem(linear)


def _direct_system(linear: Linearization, dtype: torch.dtype | None = None) -> System:
    """Return the system with the smaller matrix. Only JᵀJ can be added up over processes."""
    has_few_rows = len(linear.residuals) < linear.size
    if has_few_rows and not linear.problem.settings.distributed:
        return RowSystem(linear)
    return ColumnSystem(linear, dtype)


def _estimated_system(linear: Linearization, state: Mapping[str, Any]) -> System:
    """Return a system that forms JᵀJ from a sample of the rows and in float32, as far as it may."""
    mu = state["mu"]
    is_well_damped = not mu or mu >= _MIN_DAMPING_FOR_FLOAT32 * state["curvature"]
    dtype = torch.float32 if is_well_damped else None

    rows = len(linear.residuals)
    first_sample = max(_SAMPLE_ROWS_PER_PARAMETER * linear.size, _MIN_SAMPLE_ROWS)
    sample = first_sample * 2 ** state["doublings"]
    if sample > rows / 2:  # a sample is checked against as many other rows
        return ColumnSystem(linear, dtype)
    return SampledSystem(linear, dtype, share=sample / rows, seed=state["steps"])


def _repair(linear: Linearization) -> bool:
    """Replace the columns of J that are not finite, and return whether all are finite now."""
    linear.cache_blocks()
    squares = linear.residuals.new_zeros(linear.size)
    for _, operator in linear.operators():
        squares += operator.column_squares()
    is_broken = ~linear.problem.all_reduce(squares).isfinite()
    return not is_broken.any() or linear.repair_columns(is_broken)


def _is_well_conditioned(system: System, eps: float) -> bool:
    """Return whether a Cholesky factorization survives a small negative damping."""
    step = system.solve(-(eps**0.5), system.unit_column_scale())
    return bool(step.isfinite().all())
