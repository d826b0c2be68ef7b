"""The directions in which a saddle may lead downhill, although the gradient vanishes."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from somebus_sim.models.optimizers.convergence.curvature import Hessian
from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.systems.normal_equations import System
from somebus_sim.models.optimizers.systems.singular_values import SingularValueSystem

# How many random directions are drawn from a subspace. A saddle falls away along a good share of
# them.
_RANDOM_DIRECTIONS = 12
# How often the Hessian is searched again, without the parameters that bounds have blocked.
_MAX_BLOCKED_SEARCHES = 8
# An eigenvector is only an estimate, so an entry below this share of its largest has no sure sign.
_NEGLIGIBLE_ENTRY = 1e-3


class _NullSpace(NamedTuple):
    """Orthonormal rows along which J nearly vanishes, and the parameters' units in them."""

    basis: Tensor
    units: Tensor


class Directions:
    """Draws directions from a problem's start that respect its bounds.

    Args:
        linear: The problem.
        system: Its equations.
        units: A natural unit for each parameter.

    Attributes:
        is_inside: Which parameters lie on no bound.
    """

    def __init__(self, linear: Linearization, system: System, units: Tensor) -> None:
        self._linear = linear
        self._system = system
        self._units = units
        self._generator = torch.Generator().manual_seed(0)

        values = linear.problem.start.values
        bounds = linear.problem.bounds
        self.is_inside = torch.ones_like(values, dtype=torch.bool)
        # For each parameter, 1 on a lower bound, −1 on an upper one, and otherwise 0.
        self._inward = torch.zeros_like(values)
        if bounds is not None:
            at_lower = values <= bounds.lower
            at_upper = values >= bounds.upper
            self.is_inside = ~at_lower & ~at_upper
            self._inward = at_lower.to(values) - at_upper.to(values)

    def random(self) -> Tensor:
        """Return a random direction that leaves the parameters on bounds where they are."""
        return self._normal(len(self._units)) * self.is_inside

    def in_null_space(self, scale: Tensor) -> Iterator[Tensor]:
        """Yield random directions in which J, with its columns multiplied by `scale`, vanishes.

        They find the saddles that even the Hessian misses, such as that of a·b·c at 0.
        """
        null_space = self._null_space(scale)
        if null_space is not None:
            dimensions = len(null_space.basis)
            for _ in range(_RANDOM_DIRECTIONS if dimensions > 1 else 1):
                direction = self._normal(dimensions) @ null_space.basis * null_space.units
                yield self._turned_inward(direction)

        # Columns of zeros are known without a decomposition, and so also in large problems.
        is_zero = self._system.diagonal == 0
        if is_zero.sum() > 1:
            for _ in range(_RANDOM_DIRECTIONS):
                yield self._turned_inward(self._normal(len(is_zero)) * is_zero * self._units)

    def of_lowest_curvature(self, scale: Tensor, clear_change: float) -> Iterator[Tensor]:
        """Yield the directions in which the Hessian of the loss has its lowest curvature.

        Args:
            scale: As for `in_null_space`.
            clear_change: A change of the loss that rounding cannot explain.
        """
        diagonal = self._system.diagonal
        # A parameter on a bound takes part unless the gradient clearly presses it against that.
        is_unpressed = self._system.gradient.square() <= clear_change * diagonal
        units = self._units * (self.is_inside | is_unpressed)
        yield from self._lowest_eigenvectors(units)

        # A faint curvature is lost beside JᵀJ, so look again where that vanishes.
        null_space = self._null_space(scale)
        if null_space is not None:
            # The null space's own units may be far too long for a finite difference.
            rescaled = null_space.basis * null_space.units / self._units
            orthonormal = torch.linalg.qr(rescaled.T).Q.T
            yield from self._lowest_eigenvectors(units, orthonormal)
        elif not diagonal.all():
            yield from self._lowest_eigenvectors(units * (diagonal == 0))

    def _lowest_eigenvectors(
        self, units: Tensor, subspace: Tensor | None = None
    ) -> Iterator[Tensor]:
        """Yield the direction of lowest curvature, and others for as long as bounds block it."""
        for _ in range(_MAX_BLOCKED_SEARCHES):
            direction = Hessian(self._linear, units).lowest_direction(self._generator, subspace)
            if direction is None:
                return
            yield direction

            inward_part = direction * self._inward / self._units
            if inward_part.sum() < 0:  # an eigenvector serves with either sign
                inward_part = -inward_part
            largest_entry = (direction / self._units).abs().max()
            is_blocked = inward_part < -_NEGLIGIBLE_ENTRY * largest_entry
            if not is_blocked.any():
                return
            units = units * ~is_blocked

    def _null_space(self, scale: Tensor) -> _NullSpace | None:
        if not isinstance(self._system, SingularValueSystem):
            return None
        singular_values, vectors = self._system.spectrum(scale)
        # Below this, a curvature of JᵀJ keeps less than half of its digits.
        threshold = self._linear.problem.eps**0.25 * singular_values[0]
        basis = vectors[singular_values <= threshold]
        if not len(basis):
            return None
        return _NullSpace(basis, scale.where(self._system.diagonal > 0, self._units))

    def _turned_inward(self, direction: Tensor) -> Tensor:
        return direction * self.is_inside + direction.abs() * self._inward

    def _normal(self, count: int) -> Tensor:
        return torch.randn(count, generator=self._generator).to(self._units)
