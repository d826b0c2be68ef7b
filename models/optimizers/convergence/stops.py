"""The reasons for which a fit stops, and what the user is told about each."""

from typing import NamedTuple

import torch
from torch import Tensor

from somebus_sim.models.optimizers.problems.problem import Point

# A message lists at most so many parameters.
_MAX_NAMED = 5


class Stop(NamedTuple):
    """The verdict on a point from which no step leads on.

    Attributes:
        reason: The optimizer's `stop_reason`. Every reason but `stalled` is a local minimum.
        warning: What the user should be told, if anything.
        is_about_shape: Whether the verdict concerns the shape of the loss. If not, the closure is
            at fault, or the residuals are 0.
    """

    reason: str
    warning: str = ""
    is_about_shape: bool = False


def _stalled(cause: str, is_about_shape: bool = False) -> Stop:
    return Stop("stalled", f"Levenberg-Marquardt stalled: {cause}", is_about_shape)


RANDOM_CLOSURE = _stalled(
    "the closure gave different residuals for the same parameters; fix its rows, and turn off "
    "dropout and other randomness"
)
WRONG_JACOBIAN = _stalled(
    "the Jacobian does not fit the residuals; check its sign and the order of its columns, and "
    "that the closure is smooth, detaches nothing and has enough precision"
)
HUGE_OUTLIERS = _stalled(
    "a few residuals are so large that the rest are lost in their rounding; drop those rows, or "
    "give them a weight of 0"
)
NO_EFFECT = _stalled(
    "no parameter moves the residuals here; start somewhere else", is_about_shape=True
)


def zero_or_not_finite(point: Point) -> Stop:
    """Return the stop at a loss that is exactly 0, or else is not finite."""
    if point.loss == 0:
        return Stop("loss")
    entries = (~point.residuals.isfinite()).nonzero()
    # The sum may have overflowed, or the entry may be in another process.
    where = f", first at entry {int(entries[0])}" if len(entries) else ""
    return _stalled(
        f"the residuals are not finite{where}, so no step was taken; check the data, or start "
        "somewhere else"
    )


def derivatives_not_finite(diagonal: Tensor) -> Stop:
    """Return the stop at a Jacobian with columns that are not finite, given JᵀJ's diagonal."""
    return _stalled(f"the derivatives for {name_parameters(~diagonal.isfinite())} are not finite")


def collinear(eps: float) -> Stop:
    """Return the stop at parameters that a rounding error of `eps` cannot tell apart."""
    if eps > torch.finfo(torch.float64).eps:
        effect = "float32 cannot tell them apart; use float64, centre the data"
    else:
        effect = "rounding may hide a better fit; centre the data, as in `t - t.mean()`"
    return _stalled(
        f"some parameters are so nearly interchangeable that {effect}, or start somewhere else",
        is_about_shape=True,
    )


def edge_of_domain(parameters: str) -> Stop:
    """Return the stop next to values of these parameters for which the closure fails."""
    return _stalled(
        f"the residuals are not finite just beyond {parameters}; set bounds, or start somewhere "
        "else",
        is_about_shape=True,
    )


def kink(parameters: str) -> Stop:
    """Return the stop at a point where the loss has no derivative by these parameters."""
    return _stalled(
        f"the loss is not smooth in {parameters}, so this may not be a minimum", is_about_shape=True
    )


def plateau(parameters: str) -> Stop:
    """Return the stop at a point where the loss is level to one side in these parameters."""
    return _stalled(
        f"the loss is on a plateau in {parameters}, so this may not be a minimum; start somewhere "
        "else, or set bounds",
        is_about_shape=True,
    )


def minimum(reason: str, is_idle: Tensor) -> Stop:
    """Return the stop at a minimum, with a warning if some parameters have no effect there."""
    warning = ""
    if is_idle.any():
        names = name_parameters(is_idle)
        warning = f"the residuals do not change with {names} here, so the fit leaves that open"
    return Stop(reason, warning, is_about_shape=True)


def name_parameters(mask: Tensor) -> str:
    """Name the parameters that `mask` selects, by their indices in the flattened vector."""
    indices = mask.nonzero()[:, 0].tolist()
    if len(indices) == 1:
        return f"parameter {indices[0]}"
    listed = ", ".join(map(str, indices[:_MAX_NAMED]))
    if len(indices) > _MAX_NAMED:
        return f"parameters {listed} and others"
    return f"parameters {listed}"
