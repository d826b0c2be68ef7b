"""A least-squares problem as a function of one flat vector of parameters."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from somebus_sim.models.optimizers.jacobians.autograd import as_reals
from somebus_sim.models.optimizers.problems.bounds import combine_bounds
from somebus_sim.models.optimizers.problems.losses import ROBUST_LOSSES
from somebus_sim.support.errors import InputError

Closure = Callable[[], Tensor]
JacobianFunction = Callable[[], Tensor | Iterable[Tensor]]

# What a closure may raise outside its domain, such as for a scale that is not positive.
_DOMAIN_ERRORS = (ValueError, RuntimeError, ArithmeticError)


@dataclass
class Settings:
    """The keyword arguments of `LevenbergMarquardt`, and two that only the networks change.

    Attributes:
        confirms_minimum: Whether the end of a fit gets the costly tests for a saddle and for
            collinearity, and warns of plateaus and idle parameters.
        read_damping: Fetches the next damping from a GPU, or NaN if the step failed. A training
            loop can fetch its losses in the same transfer, so that an epoch waits only once.
    """

    bounds: Any = None
    weights: Tensor | None = None
    loss: str = "squared"
    scale: float = 1.0
    distributed: bool = False
    exact: bool = True
    confirms_minimum: bool = True
    read_damping: Callable[[Tensor], float] = float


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


def check_weights(name: str, weights: Tensor, may_all_be_zero: bool = False) -> None:
    """Raise `InputError` unless the weights are finite, none is negative, and some are positive."""
    flat = weights.reshape(-1)
    is_valid = flat.isfinite() & (flat >= 0)
    if not is_valid.all():
        index = int((~is_valid).nonzero()[0])
        raise InputError(
            f"{name} must be finite and not negative, but entry {index} is {float(flat[index]):g}"
        )
    if not (may_all_be_zero or flat.any()):
        raise InputError(f"{name} must not all be zero")


class Problem:
    """The user's closure during one step, with parameters and residuals as flat real vectors.

    The vectors are in float64 whatever the parameters' own type, except on Apple's GPUs, which
    lack it. A complex number counts as its real part and then its imaginary part.

    Attributes:
        parameters: The trainable parameters.
        start: The point at which the step starts.
        output: The residuals there as the closure gave them, flattened, with their graph.
        bounds: The bounds on the parameters, if there are any.
        weight_roots: The square root of each residual's weight, if there are weights.
        eps: The rounding error of the least precise of the parameters and the residuals.
        is_complex: Whether the closure gives complex residuals.
    """

    def __init__(
        self,
        groups: list[dict[str, Any]],
        closure: Closure,
        jacobian: JacobianFunction | None,
        settings: Settings,
    ) -> None:
        self.jacobian = jacobian
        self.settings = settings
        self._closure = closure
        self.parameters = [p for group in groups for p in group["params"] if p.requires_grad]
        if not self.parameters:
            raise InputError("no parameter requires a gradient, so there is nothing to fit")

        self._views = [torch.view_as_real(p) if p.is_complex() else p for p in self.parameters]
        self._sizes = [view.numel() for view in self._views]
        self._dtype = torch.float32 if self._views[0].is_mps else torch.float64
        self._assigned = self._read_parameters()
        self.bounds = combine_bounds(groups, settings.bounds, like=self._assigned)
        self.output = self.call()
        self.eps = _coarsest_eps([self.output, *self._views])
        self.weight_roots = self._weight_roots()
        self.start = self.point(self._assigned, self.output)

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

    def call_or_nan(self) -> Tensor:
        """Do as `call` does, but return NaN if the parameters are outside the closure's domain."""
        try:
            return self.call()
        except _DOMAIN_ERRORS:
            return torch.full_like(self.output, torch.nan)

    def evaluate(self, values: Tensor) -> Point:
        """Move the parameters to `values`, and evaluate the closure there."""
        self.assign(values)
        return self.point(values, self.call())

    def probe(self, move: Tensor) -> Point:
        """Evaluate the closure at `move` from the start, to learn the shape of the loss.

        The move is cut off at the bounds, and outside the closure's domain the loss is NaN.
        """
        values = self.start.values + move
        if self.bounds is not None:
            values = self.bounds.clamp(values)
        self.assign(values)
        output = self.call_or_nan()
        return self.point(self._read_parameters(), output)

    def point(self, values: Tensor, output: Tensor) -> Point:
        """Return the point at which the closure gave `output`."""
        if output.shape != self.output.shape:
            raise InputError(
                f"the closure gave {len(self.output):,} residuals and then {len(output):,}; "
                "it must give the same ones throughout a step"
            )
        residuals = output.detach().to(self._dtype)
        if self.weight_roots is not None:
            # A residual of weight 0 is dropped even if it is NaN.
            residuals = torch.where(self.weight_roots > 0, residuals * self.weight_roots, 0)
        return Point(values, residuals, self.all_reduce(self._loss(residuals)))

    def all_reduce(self, values: Tensor) -> Tensor:
        """Add up `values` over all processes of a distributed fit, in place, and return them."""
        if self.settings.distributed:
            torch.distributed.all_reduce(values)
        return values

    def norm(self, values: Tensor) -> float:
        """Return the length of a vector with an entry for each residual of each process."""
        return float(self.all_reduce(values @ values)) ** 0.5

    def scaled_squares(self, residuals: Tensor) -> Tensor:
        """Return the argument of a robust loss. Both parts of a complex residual get their sum."""
        squares = (residuals / self.settings.scale).square()
        if self.is_complex:
            return squares.view(-1, 2).sum(dim=1).repeat_interleave(2)
        return squares

    def robust_slopes(self, residuals: Tensor) -> Tensor | None:
        """Return the robust loss's derivative by each squared residual, if the loss is robust."""
        if self.settings.loss == "squared":
            return None
        return ROBUST_LOSSES[self.settings.loss].slope(self.scaled_squares(residuals))

    def _loss(self, residuals: Tensor) -> Tensor:
        if self.settings.loss == "squared":
            return residuals @ residuals
        losses = ROBUST_LOSSES[self.settings.loss].value(self.scaled_squares(residuals))
        loss = losses.sum() * self.settings.scale**2
        # Both parts of a complex residual carry its whole loss.
        return loss / 2 if self.is_complex else loss

    def _read_parameters(self) -> Tensor:
        """Return the values that the parameters hold, which may have been rounded to float32."""
        return torch.cat([view.reshape(-1) for view in self._views]).to(self._dtype)

    def _weight_roots(self) -> Tensor | None:
        weights = self.settings.weights
        if weights is None:
            return None
        count = len(self.output) // 2 if self.is_complex else len(self.output)
        if weights.numel() != count:
            raise InputError(f"there are {weights.numel():,} weights for {count:,} residuals")
        roots = weights.to(self._assigned, non_blocking=True).sqrt().reshape(-1)
        return roots.repeat_interleave(2) if self.is_complex else roots


def _coarsest_eps(tensors: list[Tensor]) -> float:
    """Return the rounding error of the least precise tensor, and refuse half precision."""
    dtypes = {tensor.dtype for tensor in tensors}
    unsupported = dtypes - {torch.float32, torch.float64}
    if unsupported:
        raise InputError(
            f"Levenberg-Marquardt needs a precision of float32 or float64, not {unsupported.pop()}"
        )
    return max(torch.finfo(dtype).eps for dtype in dtypes)
