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

    @classmethod
    def of(cls, groups: list[dict[str, Any]], overall: Any, like: Tensor) -> "Bounds | None":
        """Return what both the `overall` bounds and each group's own allow, if there are any."""
        if overall is None and all(group.get("bounds") is None for group in groups):
            return None
        parameters = [p for group in groups for p in group["params"]]
        shared = _spread(overall, parameters)
        own = torch.cat([_spread(group.get("bounds"), group["params"]) for group in groups], dim=1)
        both = torch.stack([shared[0].maximum(own[0]), shared[1].minimum(own[1])])
        pieces = zip(both.split(list(map(_size, parameters)), dim=1), parameters, strict=True)
        # Round them as the parameter is rounded, so that it can lie exactly on one.
        kept = [
            piece.to(p.dtype.to_real()).to(like, non_blocking=True)
            for piece, p in pieces
            if p.requires_grad
        ]
        return cls(*torch.cat(kept, dim=1))

    def check(self, values: Tensor) -> None:
        """Raise `InputError` if the bounds exclude `values`."""
        for place in ((values < self.lower) | (values > self.upper)).nonzero()[:1, 0].tolist():
            raise InputError(
                f"the bounds exclude the start: parameter {place} is {values[place]:g}, but must "
                f"be from {self.lower[place]:g} to {self.upper[place]:g}"
            )

    def clamp(self, values: Tensor) -> Tensor:
        """Return the nearest values within the bounds."""
        return values.clamp(self.lower, self.upper)

    def blocks(self, values: Tensor, direction: Tensor) -> Tensor:
        """Return which of `values` lie on a bound that `direction` would cross."""
        return ((values <= self.lower) & (direction <= 0)) | (
            (values >= self.upper) & (direction >= 0)
        )

    def shortened(self, values: Tensor, step: Tensor) -> Tensor:
        """Return the point at which `step` from `values` meets its first bound, or else its end."""
        ahead = torch.where(step > 0, self.upper, self.lower)
        room = torch.where(step == 0, math.inf, (ahead - values) / step)
        share = room.min().clamp(max=1)
        return self.clamp(torch.where(room <= share, ahead, values + share * step))


def _size(parameter: Tensor) -> int:
    return parameter.numel() * (1 + parameter.is_complex())


def _spread(bounds: Any, parameters: list[Tensor]) -> Tensor:
    """Return a pair of bounds with shape (2, elements of `parameters`)."""
    count = sum(map(_size, parameters))
    try:
        sides = [
            torch.as_tensor(open_side if side is None else side, dtype=torch.float64, device="cpu")
            .detach()
            .reshape(-1)
            .expand(count)
            for side, open_side in zip(
                (None, None) if bounds is None else bounds, (-math.inf, math.inf), strict=True
            )
        ]
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            "bounds must be a pair (lower, upper), and each of the two None, a number, or a "
            f"number for each of the {count:,} elements of the parameters"
        ) from None
    if not (sides[0] <= sides[1]).all():
        raise InputError("each lower bound must be a number that is at most its upper bound")
    return torch.stack(sides)
