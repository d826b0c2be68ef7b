"""Find the way off a saddle, by Lanczos's method on products with the Hessian of the loss.

JᵀJ never curves downwards, so a Levenberg-Marquardt step cannot see a saddle. The Hessian also has
the residuals' second derivatives. Its products are differences of gradients, so they need no matrix
and no second backward pass, and they work with a `jacobian` of the user's.
"""

from collections.abc import Callable

import torch
from scipy.linalg import eigh_tridiagonal
from torch import Tensor

from somebus_sim.models.optimizers.problems.linearization import MAX_ENTRIES, Linearization

Operator = Callable[[Tensor], Tensor]

# With no more parameters than this, the method can span them all. With more, it finds the ends of
# the spectrum first.
_MAX_ITERATIONS = 300
# The iterations end when the lowest eigenvalue's error is at most this share of its size.
_TOLERANCE = 1e-4


class Hessian:
    """Half the Hessian of the loss at a problem's start.

    Args:
        linear: The problem.
        units: The unit in which each parameter is measured, or 0 to hold it fixed.
    """

    def __init__(self, linear: Linearization, units: Tensor) -> None:
        self._linear = linear
        # The step of the finite differences, which balances rounding against truncation.
        self._step_size = linear.problem.eps ** (1 / 3)
        self._centre = linear.problem.start.values
        bounds = linear.problem.bounds
        if bounds is not None:
            # Step back from the bounds, so that the differences stay within them.
            has_room = bounds.upper - bounds.lower > 2 * self._step_size * units
            units = units.where(has_room, 0)
            reach = self._step_size * units
            self._centre = self._centre.clamp(bounds.lower + reach, bounds.upper - reach)
        self._units = units.where(linear.gradient_at(self._centre).isfinite(), 0)

    def lowest_direction(
        self, generator: torch.Generator, subspace: Tensor | None = None
    ) -> Tensor | None:
        """Return the move along which the curvature is lowest, or `None` if there is no move.

        The curvature need not be negative: where it is 0, a higher derivative may lead downhill.

        Args:
            generator: The source of the random vector that the search starts from.
            subspace: Orthonormal rows, in the Hessian's units, to which the search is confined.
        """
        noise = self._step_size**2
        start = torch.randn(len(self._units), generator=generator).to(self._units)
        start = start * (self._units > 0)
        if subspace is None:
            lowest = _lowest_eigenvector(self._times, start, noise)
            return None if lowest is None else lowest * self._units

        def confined(vector: Tensor) -> Tensor:
            return subspace @ self._times(vector @ subspace)

        lowest = _lowest_eigenvector(confined, subspace @ start, noise)
        return None if lowest is None else lowest @ subspace * self._units

    def _times(self, vector: Tensor) -> Tensor:
        """Return the product with `vector`, by a central difference."""
        length = self._step_size / vector.abs().max()
        move = length * vector * self._units
        above = self._gradient(move)
        below = self._gradient(-move)
        change = (above - below).where(self._units > 0, 0)
        return change * self._units / (2 * length)

    def _gradient(self, move: Tensor) -> Tensor:
        values = self._centre + move
        bounds = self._linear.problem.bounds
        if bounds is not None:
            values = bounds.clamp(values)
        return self._linear.gradient_at(values)


def _lowest_eigenvector(times: Operator, start: Tensor, noise: float) -> Tensor | None:
    """Estimate a symmetric matrix's lowest eigenvector, or return `None` if no product works.

    This is the method of Lanczos (1950), with full reorthogonalization. It builds an orthonormal
    basis in which the matrix is tridiagonal, and takes that small matrix's lowest eigenvector.

    Args:
        times: Multiplies a vector by the matrix.
        start: A random vector.
        noise: The relative error of a product.
    """
    if not start.any():
        return None
    vectors_in_memory = max(MAX_ENTRIES // len(start), 2)
    iterations = min(len(start), _MAX_ITERATIONS, vectors_in_memory)
    basis = start.new_empty(iterations, len(start))
    diagonal: list[float] = []
    off_diagonal: list[float] = []
    vector = start / start.norm()
    coordinates = None
    for count in range(1, iterations + 1):
        basis[count - 1] = vector
        product = times(vector)
        if not product.isfinite().all():
            break
        diagonal.append(float(vector @ product))
        for _ in range(2):  # one pass leaves rounding errors along the basis
            product = product - (basis[:count] @ product) @ basis[:count]
        remainder = float(product.norm())

        values, vectors = eigh_tridiagonal(diagonal, off_diagonal, select="i", select_range=(0, 0))
        lowest = float(values[0])
        coordinates = vectors[:, 0]
        error = remainder * abs(coordinates[-1])
        is_exhausted = remainder <= noise * max(map(abs, diagonal))
        if is_exhausted or error <= _TOLERANCE * abs(lowest):
            break
        off_diagonal.append(remainder)
        vector = product / remainder
    if coordinates is None:
        return None
    return torch.from_numpy(coordinates).to(start) @ basis[: len(coordinates)]
