"""Decide whether a point from which no step was found is a minimum."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from somebus_sim.models.optimizers.convergence.collinearity import hides_the_minimum
from somebus_sim.models.optimizers.convergence.curvature import Hessian
from somebus_sim.models.optimizers.convergence.precision import (
    drowns_the_rest,
    overall_rounding,
    row_rounding,
)
from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.problems.problem import Point
from somebus_sim.models.optimizers.step import Accepted, Descent
from somebus_sim.models.optimizers.systems.normal_equations import System
from somebus_sim.models.optimizers.systems.singular_values import SingularValueSystem

_MOST_COORDINATES, _RANDOM_DIRECTIONS = 24, 12
_MISMATCH = 0.02  # the most that a finite difference may depart from the Jacobian's prediction
_NOISE_MARGIN = 100
_BISECTIONS = 16
_MOST_BLOCKED_SEARCHES = 8
_NEGLIGIBLE = 1e-3  # as a share of a direction's largest entry
_FARTHEST_PROBE = 10  # times a parameter's size

_CAUSES = {
    "random": "the closure gave different residuals for the same parameters; fix its rows, and "
    "turn off dropout and other randomness",
    "mismatch": "the Jacobian does not fit the residuals; check its sign and the order of its "
    "columns, and that the closure is smooth, detaches nothing and has enough precision",
    "drowned": "a few residuals are so large that the rest are lost in their rounding; drop "
    "those rows, or give them a weight of 0",
    "float32": "some parameters are so nearly interchangeable that float32 cannot tell them "
    "apart; use float64, centre the data, or start somewhere else",
    "float64": "some parameters are so nearly interchangeable that rounding may hide a better "
    "fit; centre the data, as in `t - t.mean()`, or start somewhere else",
    "dead": "no parameter moves the residuals here; start somewhere else",
    "wall": "the residuals are not finite just beyond {}; set bounds, or start somewhere else",
    "kink": "the loss is not smooth in {}, so this may not be a minimum",
    "plateau": "the loss is on a plateau in {}, so this may not be a minimum; start somewhere "
    "else, or set bounds",
}


class Stop(NamedTuple):
    """Why a search ended, and what the user should be told."""

    reason: str
    warning: str = ""
    is_about_shape: bool = False  # of the loss, and not about a fault in the closure


def stalled(cause: str, is_about_shape: bool = False) -> Stop:
    """Return the stop at a point that is not known to be a minimum."""
    return Stop("stalled", f"Levenberg-Marquardt stalled: {cause}", is_about_shape)


def named(mask: Tensor) -> str:
    """Name the parameters that `mask` selects, by their places in the flattened vector."""
    places = mask.nonzero()[:, 0].tolist()
    listed = ", ".join(map(str, places[:5])) + " and others" * (len(places) > 5)
    return f"parameter{'s' * (len(places) > 1)} {listed}"


def units(linear: Linearization, system: System, most: float = 1e6) -> Tensor:
    """Return for each parameter a step that moves the residuals about as much as the others do.

    This is Marquardt's scaling. No step is above `most` times the parameter's size, so that a
    column of mere rounding errors is not magnified.
    """
    start, lengths = linear.problem.start, system.diagonal.sqrt()
    effect = max(float(start.loss) ** 0.5, float((lengths * start.values.abs()).median()))
    return torch.minimum(effect / lengths, most * start.values.abs().clamp(min=1))


class Examination:
    """The tests of a point at which the search found no step. They trust only the closure.

    Args:
        linear: The problem at that point.
        system: Its equations.
        is_thorough: Whether to search the Hessian and test for collinearity, which are costly.
    """

    def __init__(self, linear: Linearization, system: System, is_thorough: bool = True) -> None:
        self._is_thorough = is_thorough
        self._linear, self._system, self._problem = linear, system, linear.problem
        self._start, self._loss = linear.problem.start, float(linear.problem.start.loss)
        self._units = units(linear, system, most=1)
        self._draws = torch.Generator().manual_seed(0)
        values, bounds = self._start.values, self._problem.bounds
        self._inside = torch.ones_like(values, dtype=torch.bool)
        self._inward = torch.zeros_like(values)
        if bounds is not None:
            self._inside = (values > bounds.lower) & (values < bounds.upper)
            self._inward = (values <= bounds.lower).to(values) - (values >= bounds.upper).to(values)
        self._rounding = overall_rounding(linear, system)

    def run(self) -> Stop | Accepted:
        """Return a point with a lower loss if there is one nearby, or else why the search ends."""
        problem, eps = self._problem, self._problem.eps
        drift = problem.norm(problem.at(self._start.values).residuals - self._start.residuals)
        if not drift <= _NOISE_MARGIN * (self._rounding + eps * self._loss**0.5):
            return stalled(_CAUSES["random"])
        errors, is_smooth = self._compare_with_differences()
        if errors is None and is_smooth:
            return stalled(_CAUSES["mismatch"])
        sizes = self._start.values.abs()
        is_zero = self._loss**0.5 <= 4 * self._rounding
        descent = Descent(problem, self._system, units(self._linear, self._system))
        if is_zero:  # one large term must not excuse the other rows, and 0 has no size of its own
            allowed = _NOISE_MARGIN * row_rounding(self._linear, sizes + sizes.max().clamp(max=1))
            excess = (self._linear.residuals.abs() - allowed).clamp(min=0)
            if not problem.norm(excess) and not self._is_collinear(descent, is_zero):
                return Stop("loss")
        if accepted := descent.sweep():
            return accepted
        self._noise = row_rounding(self._linear, sizes)
        if errors is not None:
            self._noise = self._noise.maximum(errors)
        self._clear = self._clear_change(self._noise)
        if isinstance(outcome := self._probe_all(descent), Accepted):
            return outcome
        if is_zero:
            return self._collinear_stall() if self._is_collinear(descent, is_zero) else Stop("loss")
        if drowns_the_rest(self._linear, self._system, self._inside):
            return stalled(_CAUSES["drowned"])
        if not is_smooth:
            return stalled(_CAUSES["kink"].format("some parameters"), is_about_shape=True)
        if outcome.reason != "stalled" and self._is_collinear(descent, is_zero):
            return self._collinear_stall()
        return outcome

    def _is_collinear(self, descent: Descent, is_zero: bool) -> bool:
        if not self._is_thorough:
            return False
        assert descent.scale is not None
        return hides_the_minimum(self._linear, self._system, descent.scale > 0, is_zero)

    def _collinear_stall(self) -> Stop:
        is_single = self._problem.eps > torch.finfo(torch.float64).eps
        return stalled(_CAUSES["float32" if is_single else "float64"], is_about_shape=True)

    def _random(self, count: int) -> Tensor:
        return torch.randn(count, generator=self._draws).to(self._units)

    def _compare_with_differences(self) -> tuple[Tensor | None, bool]:
        """Compare J with ever longer central differences.

        Returns:
            Each row's error in the first that fits, if any does, and whether the closure is smooth.
        """
        problem, direction = self._problem, self._random(len(self._units)) * self._inside
        length, is_smooth = _NOISE_MARGIN * problem.eps, False
        least = length * self._start.values.abs()
        while length < 0.1:
            move = direction * torch.maximum(length * self._units, least)
            above, below = problem.probe(move), problem.probe(-move)
            expected = self._linear.times(above.values - below.values)
            errors = self._linear.reweighted(above.residuals - below.residuals) - expected
            error = problem.norm(errors)
            # A parameter that is outside the domain on one side is found by its own probe.
            if math.isnan(error):
                return torch.zeros_like(errors), True
            if error <= _MISMATCH * problem.norm(expected):
                return errors.abs(), True
            # At a kink the two sides differ at every length, by about as much as J is off.
            bend = above.residuals + below.residuals - 2 * self._start.residuals
            is_smooth |= problem.norm(self._linear.reweighted(bend)) < error / 10
            length *= 10
        return None, is_smooth

    def _clear_change(self, noise: Tensor) -> float:
        """Return a change of the loss that this noise in the residuals cannot explain."""
        size = self._problem.norm(noise)
        return self._problem.eps**0.5 * self._loss + _NOISE_MARGIN * size * (self._loss**0.5 + size)

    def _is_lower(self, point: Point) -> bool:
        """Return whether the loss is clearly lower. Rows that did not move add no noise."""
        gain, has_moved = self._loss - float(point.loss), point.residuals != self._start.residuals
        return gain > 0 and gain > self._clear_change(self._noise * has_moved) / 10

    def _probe_all(self, descent: Descent) -> Stop | Accepted:
        """Look along many directions for a lower loss, as at a saddle, and for a flawed shape."""
        diagonal, gradient = self._system.diagonal, self._system.gradient
        gains = (gradient.square() / diagonal).nan_to_num(math.inf)  # of each parameter alone
        flaw, idle = "", torch.zeros_like(self._inside)
        for place in self._suspects(gains):
            alone = torch.arange(len(gains), device=gains.device) == place
            if isinstance(shape := self._probe(alone * self._units), Point):
                return Accepted(shape, 0.0)
            is_sound = shape == "bowl" or (shape == "flat" and gains[place] <= self._clear)
            if shape in ("flat", "wall") and not diagonal[place]:
                idle[place] = True
            elif self._inside[place] and not is_sound:
                flaw = flaw or _CAUSES.get(shape, _CAUSES["plateau"]).format(named(alone))
        downhill = self._gauss_newton_step(descent)
        if downhill is not None:
            shape = self._probe(downhill * self._inside)
            if isinstance(shape, Point):
                return Accepted(shape, 0.0)
            if shape in _CAUSES:
                flaw = flaw or _CAUSES[shape].format("a combination of the parameters")
        directions = self._blind_directions(descent)
        if self._is_thorough and not flaw:  # with a flaw, no minimum is claimed
            directions = chain(directions, self._curvature_directions(descent))
        for direction in directions:
            shape = self._probe(direction)
            if isinstance(shape, Point):
                return Accepted(shape, 0.0)
        if flaw or (not diagonal.any() and idle.sum() == min(len(idle), _MOST_COORDINATES)):
            return stalled(flaw or _CAUSES["dead"], is_about_shape=True)
        is_level = (
            gains.where(self._inside & (diagonal > 0), 0) <= self._problem.eps**0.5 * self._loss
        ).all()
        note = f"the residuals do not change with {named(idle)} here, so the fit leaves that open"
        return Stop(
            "gradient" if is_level else "step", note if idle.any() else "", is_about_shape=True
        )

    def _suspects(self, gains: Tensor) -> list[int]:
        """Return the parameters to probe one by one. Idle ones must not crowd out the others."""
        order = gains.argsort(descending=True, stable=True)
        is_dead = self._system.diagonal[order] == 0
        dead = order[is_dead][:_MOST_COORDINATES]
        live = order[~is_dead][:_MOST_COORDINATES]
        return [*dead.tolist(), *live.tolist()]

    def _gauss_newton_step(self, descent: Descent) -> Tensor | None:
        """Return the step with next to no damping, if it promises a clear gain."""
        is_precise = isinstance(self._system, SingularValueSystem)
        mu = descent.largest_curvature() * (1e-40 if is_precise else self._problem.eps**0.5)
        values, predicted = descent.propose(mu)
        return values - self._start.values if predicted > self._clear else None

    def _blind_basis(self, descent: Descent) -> tuple[Tensor, Tensor] | None:
        """Return orthonormal rows along which J nearly vanishes, and the units that they are in."""
        system, scale = self._system, descent.scale
        if not isinstance(system, SingularValueSystem) or scale is None:
            return None
        singular, directions = system.spectrum(scale)
        blind = directions[singular <= self._problem.eps**0.25 * singular[0]]
        if not len(blind):
            return None
        return blind, scale.where(system.diagonal > 0, self._units)

    def _blind_directions(self, descent: Descent) -> Iterator[Tensor]:
        """Yield random directions in which J is nearly blind.

        They find the saddles that even the Hessian misses, such as that of a·b·c at 0.
        """
        basis = self._blind_basis(descent)
        if basis is not None:
            blind, lengths = basis
            for _ in range(_RANDOM_DIRECTIONS if len(blind) > 1 else 1):
                yield self._away_from_bounds(self._random(len(blind)) @ blind * lengths)
        is_dead = self._system.diagonal == 0
        if is_dead.sum() > 1:
            for _ in range(_RANDOM_DIRECTIONS):
                yield self._away_from_bounds(self._random(len(is_dead)) * is_dead * self._units)

    def _away_from_bounds(self, direction: Tensor) -> Tensor:
        return direction * self._inside + direction.abs() * self._inward

    def _curvature_directions(self, descent: Descent) -> Iterator[Tensor]:
        """Yield the directions in which the Hessian of the loss has its lowest curvature."""
        gradient, diagonal = self._system.gradient, self._system.diagonal
        # A parameter on a bound takes part unless the gradient presses it against that bound.
        is_movable = self._inside | (gradient.square() <= self._clear * diagonal)
        free_units = self._units * is_movable
        yield from self._lowest_directions(free_units)

        # A faint curvature is lost beside JᵀJ, so look again where that vanishes.
        basis = self._blind_basis(descent)
        if basis is not None:
            blind, lengths = basis
            # The solver's units may be far too long for a finite difference.
            moves = (blind * lengths / self._units).T
            yield from self._lowest_directions(free_units, torch.linalg.qr(moves).Q.T)
        elif not diagonal.all():
            yield from self._lowest_directions(free_units * (diagonal == 0))

    def _lowest_directions(self, scale: Tensor, subspace: Tensor | None = None) -> Iterator[Tensor]:
        """Yield the direction of lowest curvature, and others for as long as bounds block it."""
        for _ in range(_MOST_BLOCKED_SEARCHES):
            direction = Hessian(self._linear, scale).lowest_direction(self._draws, subspace)
            if direction is None:
                return
            yield direction

            inward = direction * self._inward / self._units
            if inward.sum() < 0:  # an eigenvector serves with either sign
                inward = -inward
            # The eigenvector is only an estimate, so a tiny entry has no reliable sign.
            is_blocked = inward < -_NEGLIGIBLE * (direction / self._units).abs().max()
            if not is_blocked.any():
                return
            scale = scale * ~is_blocked

    def _probe(self, direction: Tensor) -> Point | str:
        """Go ever farther both ways until the loss clearly changes, and say how it did.

        The answer is a lower point, or the shape: `bowl`, `kink`, `plateau`, `wall` or `flat`.
        """
        if not direction.any():
            return "flat"
        values = self._start.values
        farthest = _FARTHEST_PROBE / float((direction / values.abs().clamp(min=1)).abs().max())
        shortest = self._problem.eps**0.5 / float((direction / self._units).abs().max())
        # A parameter far below 1 may have a tiny column, which says nothing about its scale.
        own_size = float((direction / values.abs()).nan_to_num(0, 0, 0).abs().max())
        length = min(shortest, 1e-2 / own_size) if own_size > 1e-2 / shortest else shortest
        length = max(length, 1e-30 * farthest)
        while length <= farthest:
            sides = [self._problem.probe(sign * length * direction) for sign in (1, -1)]
            changes = [float(side.loss) - self._loss for side in sides]
            for side in sides:
                if self._is_lower(side):
                    return self._follow(side)
            if not all(map(math.isfinite, changes)):
                return "wall"
            if max(changes) > self._clear:
                shape, steep = self._shape(sides, changes), 1 if changes[0] > changes[1] else -1
                edge = self._edge(steep * length * direction) if shape == "plateau" else None
                return edge or shape
            length *= 4
        return "flat"

    def _shape(self, sides: list[Point], rises: list[float]) -> str:
        moves, bounds = [side.values - self._start.values for side in sides], self._problem.bounds
        if bounds is not None and any(
            (bounds.blocks(side.values, move) & (move != 0)).any()
            for side, move in zip(sides, moves, strict=True)
        ):
            return "bowl"  # one side was cut short, so the two cannot be compared
        if min(rises) < max(rises) / 100:
            return "plateau"
        # At a smooth minimum the rise comes from the curvature, and the slope adds little.
        slope = abs(float(self._system.gradient @ (moves[0] - moves[1])))
        return "kink" if slope > 0.3 * sum(rises) / 2 else "bowl"

    def _edge(self, move: Tensor) -> Point | None:
        """Bisect for a plateau's edge, because a long move may have leapt the valley beside it."""
        near, far = 0.0, 1.0
        for _ in range(_BISECTIONS):
            point = self._problem.probe((middle := (near + far) / 2) * move)
            if self._is_lower(point):
                return point
            near, far = (middle, far) if point.loss - self._loss <= self._clear else (near, middle)
        return None

    def _follow(self, lower: Point) -> Point:
        """Double a move for as long as that lowers the loss."""
        while (
            farther := self._problem.probe(2 * (lower.values - self._start.values))
        ).loss < lower.loss:
            lower = farther
        return lower
