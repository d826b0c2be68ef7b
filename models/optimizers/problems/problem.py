"""A least-squares problem as a function of one flat vector of parameters."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from somebus_sim.models.optimizers.jacobians.autograd import as_reals
from somebus_sim.models.optimizers.problems.bounds import Bounds
from somebus_sim.models.optimizers.problems.losses import ROBUST_LOSSES
from somebus_sim.support.errors import InputError

Closure = Callable[[], Tensor]
JacobianFunction = Callable[[], Tensor | Iterable[Tensor]]
# What a closure may raise outside its domain, such as for a scale that is not positive.
REFUSALS = (ValueError, RuntimeError, ArithmeticError)


@dataclass
class Settings:
    """The arguments of `LevenbergMarquardt` that describe the problem."""

    bounds: Any = None
    weights: Tensor | None = None
    loss: str = "squared"
    scale: float = 1.0
    distributed: bool = False
    exact: bool = True


class Point(NamedTuple):
    """Values of the parameters, their weighted residuals, and the loss over all processes."""

    values: Tensor
    residuals: Tensor
    loss: Tensor


def check_residuals(output: object, source: str) -> None:
    """Raise `InputError` if `source` gave a loss, or anything else that is not residuals."""
    if not isinstance(output, Tensor):
        raise InputError(
            f"{source} must return a tensor of residuals, such as `prediction - target`, "
            f"not {type(output).__name__}"
        )
    if output.ndim == 0:
        raise InputError(
            f"{source} returned a scalar loss, but must return the residuals: write "
            "`return prediction - target`, and do not call `backward`. If there really is only "
            "one residual, write `return residual.reshape(1)`"
        )


class Problem:
    """A closure, with the parameters and the residuals as real vectors in float64.

    Attributes:
        start: The point at which the parameters were found.
        output: The residuals there as the closure gave them, flattened, with their graph.
        eps: The rounding error of the least precise of the parameters and the residuals.
    """

    def __init__(
        self,
        groups: list[dict[str, Any]],
        closure: Closure,
        jacobian: JacobianFunction | None,
        settings: Settings,
    ) -> None:
        self.parameters = [p for group in groups for p in group["params"] if p.requires_grad]
        if not self.parameters:
            raise InputError("no parameter requires a gradient, so there is nothing to fit")
        self.jacobian, self.settings, self._closure = jacobian, settings, closure
        self._views = [torch.view_as_real(p) if p.is_complex() else p for p in self.parameters]
        self._sizes = [view.numel() for view in self._views]
        self._dtype = torch.float32 if self._views[0].is_mps else torch.float64
        self._assigned = self.current()
        self.bounds = Bounds.of(groups, settings.bounds, self._assigned)
        self.output = self.call()
        kinds = {self.output.dtype, *(view.dtype for view in self._views)}
        if coarse := kinds - {torch.float32, torch.float64}:
            raise InputError(
                f"Levenberg-Marquardt needs a precision of float32 or float64, not {coarse.pop()}"
            )
        self.eps = max(torch.finfo(kind).eps for kind in kinds)
        self.roots = self._roots_of_weights()
        self.start = self.point(self._assigned, self.output)

    def current(self) -> Tensor:
        """Return the values that the parameters hold, which may be rounded to float32."""
        return torch.cat([view.reshape(-1) for view in self._views]).to(self._dtype)

    def assign(self, values: Tensor) -> bool:
        """Set the parameters, and return whether they held other values."""
        if values is self._assigned:
            return False
        for view, piece in zip(self._views, values.split_with_sizes(self._sizes), strict=True):
            view.copy_(piece.view_as(view))
        self._assigned = values
        return True

    def call(self) -> Tensor:
        """Return the closure's residuals as one real vector."""
        with torch.enable_grad():  # a closure may itself differentiate
            output = self._closure()
            check_residuals(output, "the closure")
            self.is_complex = output.is_complex()
            return as_reals(output)

    def at(self, values: Tensor) -> Point:
        """Move the parameters to `values`, and evaluate the closure there."""
        self.assign(values)
        return self.point(values, self.call())

    def probe(self, move: Tensor) -> Point:
        """Evaluate the closure near the start and within the bounds. A refusal gives NaN."""
        values = self.start.values + move
        self.assign(values if self.bounds is None else self.bounds.clamp(values))
        try:
            output = self.call()
        except REFUSALS:
            output = torch.full_like(self.output, torch.nan)
        return self.point(self.current(), output)

    def total(self, values: Tensor) -> Tensor:
        """Return the sum of `values` over all processes, in place."""
        if self.settings.distributed:
            torch.distributed.all_reduce(values)
        return values

    def norm(self, values: Tensor) -> float:
        """Return the length of a vector with an entry for each residual of each process."""
        return float(self.total(values @ values)) ** 0.5

    def scaled_squares(self, residuals: Tensor) -> Tensor:
        """Return the argument of a robust loss. A complex residual counts by its modulus."""
        z = (residuals / self.settings.scale).square()
        return z.view(-1, 2).sum(dim=1).repeat_interleave(2) if self.is_complex else z

    def robust_slopes(self, residuals: Tensor) -> Tensor | None:
        """Return how much each squared residual counts at the margin, under a robust loss."""
        if self.settings.loss == "squared":
            return None
        return ROBUST_LOSSES[self.settings.loss].slope(self.scaled_squares(residuals))

    def point(self, values: Tensor, output: Tensor) -> Point:
        """Return the point at which the closure gave `output`."""
        if output.shape != self.output.shape:
            raise InputError(
                f"the closure gave {len(self.output):,} residuals and then {len(output):,}; "
                "it must give the same ones throughout a step"
            )
        residuals = output.detach().to(self._dtype)
        if self.roots is not None:
            residuals = torch.where(self.roots > 0, residuals * self.roots, 0)
        if self.settings.loss == "squared":
            return Point(values, residuals, self.total(residuals @ residuals))
        losses = ROBUST_LOSSES[self.settings.loss].value(self.scaled_squares(residuals))
        loss = losses.sum() * self.settings.scale**2 / (1 + self.is_complex)
        return Point(values, residuals, self.total(loss))

    def _roots_of_weights(self) -> Tensor | None:
        if (weights := self.settings.weights) is None:
            return None
        count = len(self.output) // (1 + self.is_complex)
        if weights.numel() != count:
            raise InputError(f"there are {weights.numel():,} weights for {count:,} residuals")
        roots = weights.to(self._assigned, non_blocking=True).sqrt().reshape(-1)
        return roots.repeat_interleave(2) if self.is_complex else roots
