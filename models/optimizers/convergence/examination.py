"""Decide whether a point from which no step was found is a minimum."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from somebus_sim.models.optimizers.convergence import precision, stops
from somebus_sim.models.optimizers.convergence.collinearity import may_hide_minimum
from somebus_sim.models.optimizers.convergence.directions import Directions
from somebus_sim.models.optimizers.convergence.line_probes import LineProbe, Shape
from somebus_sim.models.optimizers.convergence.precision import NOISE_MARGIN
from somebus_sim.models.optimizers.convergence.stops import Stop
from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.problems.problem import Point
from somebus_sim.models.optimizers.step import Accepted, Descent
from somebus_sim.models.optimizers.systems.choice import final_system, precise_system
from somebus_sim.models.optimizers.systems.conjugate_gradients import undamped_step
from somebus_sim.models.optimizers.systems.normal_equations import System
from somebus_sim.models.optimizers.systems.singular_values import SingularValueSystem

# Residuals, or a gain, of at most this many rounding errors count as 0.
_ROUNDING_ERRORS = 4
# The dampings that are tried, as multiples of the largest curvature: 10⁴, 10², … 10⁻³².
_DAMPINGS = [10.0**exponent for exponent in range(4, -33, -2)]
# A damping that has no effect on singular values, but keeps those of 0 from dividing by 0.
_NO_DAMPING = 1e-40
# So many parameters with an effect are probed one by one, and as many without.
_MAX_SUSPECTS = 24
# A finite difference confirms the Jacobian if it departs from it by at most this share.
_MAX_MISMATCH = 0.02
# The longest finite difference, in the parameters' units. Each is 10 times as long as the last.
_LONGEST_DIFFERENCE = 0.1
# At a kink, the second difference is at least this share of the first one's error.
_MIN_BEND_AT_KINK = 0.1


def examine(linear: Linearization) -> Accepted | Stop:
    """Return a point with a lower loss if there is one nearby, or else why the fit stops."""
    system = precise_system(linear, repair=True)
    if not system.diagonal.isfinite().all():
        return stops.derivatives_not_finite(system.diagonal)
    outcome = Examination(linear, system).run()

    is_open_to_doubt = isinstance(outcome, Stop) and outcome.is_about_shape
    if is_open_to_doubt and linear.problem.settings.confirms_minimum:
        # JᵀJ keeps half of J's digits, and the way on may lie in the other half.
        more_precise = final_system(linear, system)
        if more_precise is not None:
            return Examination(linear, more_precise).run()
    return outcome


class _JacobianCheck(NamedTuple):
    """The result of comparing J with finite differences.

    Attributes:
        errors: Each residual's error in the shortest difference that fits, or `None` if none does.
        is_smooth: Whether the closure is smooth. If so and no difference fits, J is wrong.
    """

    errors: Tensor | None
    is_smooth: bool


class Examination:
    """The tests of a point at which the search found no step. They trust only the closure.

    Args:
        linear: The problem at that point.
        system: Its equations.
    """

    def __init__(self, linear: Linearization, system: System) -> None:
        self._linear = linear
        self._system = system
        self._problem = linear.problem
        self._start = linear.problem.start
        self._loss = float(self._start.loss)
        self._rounding = precision.overall_rounding(linear, system)
        self._is_zero = self._loss**0.5 <= _ROUNDING_ERRORS * self._rounding
        self._is_thorough = linear.problem.settings.confirms_minimum

        # A probe's units are at most the parameters' own sizes. A step's may be far larger.
        self._units = system.marquardt_scale(self._start, limit=1)
        self._directions = Directions(linear, system, self._units)
        self._descent = Descent(self._problem, system, system.marquardt_scale(self._start))
        assert self._descent.scale is not None
        self._scale = self._descent.scale

    def run(self) -> Accepted | Stop:
        """Return a point with a lower loss if there is one nearby, or else why the fit stops."""
        # First, whether the closure and its Jacobian can be believed.
        if not self._is_repeatable():
            return stops.RANDOM_CLOSURE
        check = self._check_jacobian()
        if check.errors is None and check.is_smooth:
            return stops.WRONG_JACOBIAN
        if self._is_zero and self._is_each_residual_zero() and not self._is_collinear():
            return Stop("loss")

        # Then, whether any step or probe finds a lower loss.
        accepted = self._try_all_dampings()
        if accepted is not None:
            return accepted
        noise = precision.row_rounding(self._linear, self._start.values.abs())
        if check.errors is not None:
            noise = noise.maximum(check.errors)
        probe = LineProbe(self._problem, self._system.gradient, self._units, noise)
        outcome = self._probe_lines(probe)
        if isinstance(outcome, Stop) and outcome.reason != "stalled":
            outcome = self._try_undamped_step(probe.clear_change) or outcome
        if isinstance(outcome, Point):
            return Accepted(outcome.values, outcome.loss, mu=None)

        # Last, whether rounding or a kink could have hidden one.
        if self._is_zero:
            return stops.collinear(self._problem.eps) if self._is_collinear() else Stop("loss")
        if precision.outliers_hide_the_rest(self._linear, self._system, self._directions.is_inside):
            return stops.HUGE_OUTLIERS
        if not check.is_smooth:
            return stops.kink("some parameters")
        if outcome.reason != "stalled" and self._is_collinear():
            return stops.collinear(self._problem.eps)
        return outcome

    def _is_repeatable(self) -> bool:
        """Return whether the closure gives the same residuals a second time, to rounding."""
        again = self._problem.evaluate(self._start.values)
        drift = self._problem.norm(again.residuals - self._start.residuals)
        return drift <= NOISE_MARGIN * (self._rounding + self._problem.eps * self._loss**0.5)

    def _check_jacobian(self) -> _JacobianCheck:
        """Compare J with ever longer central differences along one random direction."""
        problem = self._problem
        direction = self._directions.random()
        length = NOISE_MARGIN * problem.eps
        # A smaller move would be lost in the rounding of the parameters themselves.
        smallest_move = length * self._start.values.abs()
        is_smooth = False
        while length < _LONGEST_DIFFERENCE:
            move = direction * torch.maximum(length * self._units, smallest_move)
            above = problem.probe(move)
            below = problem.probe(-move)
            expected = self._linear.times(above.values - below.values)
            errors = self._linear.reweighted(above.residuals - below.residuals) - expected
            error = problem.norm(errors)
            if math.isnan(error):
                # A parameter at the edge of the domain is found later, by its own probe.
                return _JacobianCheck(torch.zeros_like(errors), is_smooth=True)
            if error <= _MAX_MISMATCH * problem.norm(expected):
                return _JacobianCheck(errors.abs(), is_smooth=True)

            # At a kink the two sides differ at every length, by about as much as J is off.
            bend = above.residuals + below.residuals - 2 * self._start.residuals
            if problem.norm(self._linear.reweighted(bend)) < _MIN_BEND_AT_KINK * error:
                is_smooth = True
            length *= 10
        return _JacobianCheck(None, is_smooth)

    def _is_each_residual_zero(self) -> bool:
        """Test each residual against its own rounding, so that one large term excuses no other."""
        sizes = self._start.values.abs()
        sizes = sizes + sizes.max().clamp(max=1)  # a parameter of 0 has no size of its own
        allowed = NOISE_MARGIN * precision.row_rounding(self._linear, sizes)
        excess = (self._linear.residuals.abs() - allowed).clamp(min=0)
        return self._problem.norm(excess) == 0

    def _is_collinear(self) -> bool:
        if not self._is_thorough:
            return False
        return may_hide_minimum(self._linear, self._system, self._scale > 0, self._is_zero)

    def _try_all_dampings(self) -> Accepted | None:
        """Try dampings of every size, and return the best step if it gains more than rounding."""
        curvature = float(self._descent.largest_curvature())
        if not curvature > 0:
            return None
        best = None
        lowest_loss = self._loss * (1 - _ROUNDING_ERRORS * self._problem.eps)
        for relative_damping in _DAMPINGS:
            mu = curvature * relative_damping
            values, predicted_gain = self._descent.propose(mu)
            if predicted_gain > self._problem.eps * self._loss:
                point = self._problem.probe(values - self._start.values)
                if point.loss < lowest_loss:
                    best = Accepted(point.values, point.loss, mu)
                    lowest_loss = float(point.loss)
        return best

    def _try_undamped_step(self, clear_change: float) -> Point | None:
        """Look for a lower loss along nearly dependent columns, which JᵀJ cannot resolve."""
        if isinstance(self._system, SingularValueSystem) or not self._is_thorough:
            return None
        scale = self._system.unit_column_scale() * (self._scale > 0)
        step, predicted_gain = undamped_step(self._linear, scale)
        if not predicted_gain > clear_change:
            return None
        point = self._problem.probe(step)
        return point if point.loss < self._loss - clear_change else None

    def _probe_lines(self, probe: LineProbe) -> Point | Stop:
        """Look along many lines for a lower loss, and for a shape that a minimum does not have."""
        diagonal = self._system.diagonal
        is_inside = self._directions.is_inside
        # What each parameter could gain by itself, according to the linear model.
        gains = (self._system.gradient.square() / diagonal).nan_to_num(math.inf)
        flaws = []

        # Along single parameters.
        is_idle = torch.zeros_like(is_inside)
        for index in self._suspects(gains):
            axis = torch.arange(len(gains), device=gains.device) == index
            found = probe.along(axis * self._units)
            if isinstance(found, Point):
                return found
            is_rightly_flat = found is Shape.FLAT and gains[index] <= probe.clear_change
            if diagonal[index] == 0 and found in (Shape.FLAT, Shape.EDGE_OF_DOMAIN):
                is_idle[index] = True
            elif is_inside[index] and found is not Shape.BOWL and not is_rightly_flat:
                flaws.append(_stall_at(found, stops.name_parameters(axis)))

        # Along the undamped step, if the linear model expects a clear gain from it.
        step, predicted_gain = self._gauss_newton_step()
        if predicted_gain > probe.clear_change:
            found = probe.along(step * is_inside)
            if isinstance(found, Point):
                return found
            if found not in (Shape.BOWL, Shape.FLAT):
                flaws.append(_stall_at(found, "a combination of the parameters"))

        # Along the ways off a saddle. With a flaw, no minimum will be claimed, so the costly
        # search of the Hessian is left out.
        for direction in self._saddle_directions(probe, self._is_thorough and not flaws):
            found = probe.along(direction)
            if isinstance(found, Point):
                return found

        if flaws:
            return flaws[0]
        if not diagonal.any() and is_idle.sum() == min(len(is_idle), _MAX_SUSPECTS):
            return stops.NO_EFFECT
        free_gains = gains[is_inside & (diagonal > 0)]
        is_level = (free_gains <= self._problem.eps**0.5 * self._loss).all()
        return stops.minimum("gradient" if is_level else "step", is_idle)

    def _suspects(self, gains: Tensor) -> list[int]:
        """Return the parameters to probe one by one: some idle ones, and the most promising."""
        order = gains.argsort(descending=True, stable=True)
        has_effect = self._system.diagonal[order] > 0
        idle = order[~has_effect][:_MAX_SUSPECTS]
        promising = order[has_effect][:_MAX_SUSPECTS]
        return idle.tolist() + promising.tolist()

    def _gauss_newton_step(self) -> tuple[Tensor, float]:
        """Return the step with the least damping that the system can bear, and its gain."""
        is_precise = isinstance(self._system, SingularValueSystem)
        relative_damping = _NO_DAMPING if is_precise else self._problem.eps**0.5
        mu = self._descent.largest_curvature() * relative_damping
        values, predicted_gain = self._descent.propose(mu)
        return values - self._start.values, predicted_gain

    def _saddle_directions(self, probe: LineProbe, with_hessian: bool) -> Iterator[Tensor]:
        yield from self._directions.in_null_space(self._scale)
        if with_hessian:
            yield from self._directions.of_lowest_curvature(self._scale, probe.clear_change)


def _stall_at(shape: Shape, parameters: str) -> Stop:
    """Return the stop at a shape that a minimum does not have."""
    if shape is Shape.EDGE_OF_DOMAIN:
        return stops.edge_of_domain(parameters)
    if shape is Shape.KINK:
        return stops.kink(parameters)
    return stops.plateau(parameters)
