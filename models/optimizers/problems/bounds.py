"""Lower and upper bounds on the parameters."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from somebus_sim.support.errors import InputError


@dataclass(frozen=True)
class Bounds:
    """A lower and an upper bound for each real element of the trainable parameters."""

    lower: Tensor
    upper: Tensor

    def check(self, values: Tensor) -> None:
        """Raise `InputError` if the bounds exclude `values`."""
        outside = ((values < self.lower) | (values > self.upper)).nonzero()
        if len(outside):
            index = int(outside[0])
            raise InputError(
                f"the bounds exclude the start: parameter {index} is {values[index]:g}, but must "
                f"be from {self.lower[index]:g} to {self.upper[index]:g}"
            )

    def clamp(self, values: Tensor) -> Tensor:
        """Return the nearest values within the bounds."""
        return values.clamp(self.lower, self.upper)

    def blocks(self, values: Tensor, direction: Tensor) -> Tensor:
        """Return which of `values` lie on a bound that `direction` does not lead away from."""
        at_lower = (values <= self.lower) & (direction <= 0)
        at_upper = (values >= self.upper) & (direction >= 0)
        return at_lower | at_upper

    def shortened(self, values: Tensor, step: Tensor) -> Tensor:
        """Return the point at which `step` from `values` meets its first bound, or else its end."""
        bound_ahead = torch.where(step > 0, self.upper, self.lower)
        share_to_bound = torch.where(step == 0, math.inf, (bound_ahead - values) / step)
        share = share_to_bound.min().clamp(max=1)
        # A parameter that reaches its bound is put exactly on it, whatever the rounding.
        end = torch.where(share_to_bound <= share, bound_ahead, values + share * step)
        return self.clamp(end)


def combine_bounds(groups: list[dict[str, Any]], overall: Any, like: Tensor) -> Bounds | None:
    """Return the bounds that the user gave, or `None` if there are none.

    Args:
        groups: The optimizer's parameter groups, each of which may have `bounds`.
        overall: The bounds on all parameters. Where a group has its own, both apply.
        like: A tensor with the type and device that the result should have.
    """
    if overall is None and all(group.get("bounds") is None for group in groups):
        return None
    parameters = [parameter for group in groups for parameter in group["params"]]
    shared = _per_element(overall, parameters)
    by_group = [_per_element(group.get("bounds"), group["params"]) for group in groups]
    own = torch.cat(by_group, dim=1)
    lower = shared[0].maximum(own[0])
    upper = shared[1].minimum(own[1])

    sizes = [_real_elements(parameter) for parameter in parameters]
    pieces = torch.stack([lower, upper]).split(sizes, dim=1)
    trainable = []
    for parameter, piece in zip(parameters, pieces, strict=True):
        if parameter.requires_grad:
            # Round the bounds as the parameter is rounded, so that it can lie exactly on one.
            rounded = piece.to(parameter.dtype.to_real())
            trainable.append(rounded.to(like, non_blocking=True))
    return Bounds(*torch.cat(trainable, dim=1))


def _real_elements(parameter: Tensor) -> int:
    return 2 * parameter.numel() if parameter.is_complex() else parameter.numel()


def _per_element(bounds: Any, parameters: list[Tensor]) -> Tensor:
    """Return the user's pair of bounds, or `None`, with shape (2, elements of `parameters`)."""
    count = sum(map(_real_elements, parameters))
    try:
        given_lower, given_upper = (None, None) if bounds is None else bounds
        lower = _as_vector(-math.inf if given_lower is None else given_lower, count)
        upper = _as_vector(math.inf if given_upper is None else given_upper, count)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            "bounds must be a pair (lower, upper), and each of the two None, a number, or a "
            f"number for each of the {count:,} elements of the parameters"
        ) from None
    if not (lower <= upper).all():
        raise InputError("each lower bound must be a number that is at most its upper bound")
    return torch.stack([lower, upper])


def _as_vector(bound: Any, count: int) -> Tensor:
    values = torch.as_tensor(bound, dtype=torch.float64, device="cpu").detach()
    return values.reshape(-1).expand(count)
