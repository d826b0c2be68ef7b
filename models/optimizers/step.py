"""The Levenberg-Marquardt step and its damping rule, for one problem or for a batch of them.

A step δ solves (JᵀJ + μI) δ = −Jᵀr, where r holds the residuals, J is their Jacobian and μ is the
damping. `find_step` tries one μ after another until a step lowers the loss. How μ changes is the
rule of H. B. Nielsen, "Damping parameter in Marquardt's method" (1999).

The search itself does no linear algebra. It asks a `Descent` for the steps of one problem, or a
`BatchDescent` for those of many.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor

from somebus_sim.models.optimizers.problems.bounds import Bounds
from somebus_sim.models.optimizers.problems.problem import Problem
from somebus_sim.models.optimizers.systems import linear_algebra
from somebus_sim.models.optimizers.systems.normal_equations import System

# A number or a flag for each problem. It is a tensor for a batch, and for one problem on a GPU.
# For one problem on a CPU it is a NumPy scalar, whose arithmetic is far quicker than a tensor's.
PerProblem: TypeAlias = Any

# Successive rejections multiply the damping by 2, 4, 8 and so on.
_FIRST_GROWTH = 2.0
# So many rejections raise the damping by a factor of 1e140.
_MAX_ATTEMPTS = 30
# A GPU makes this many attempts before the host reads a result. They span a factor of 32,768.
_ATTEMPTS_ON_DEVICE = 6
# After a step that went exactly as predicted, the damping falls to this share of its value.
_SMALLEST_FACTOR = 1 / 3
# If a step promises no more than rounding, the damping is divided by this. In a badly scaled
# problem, a large damping can hide a direction that helps.
_RELAXATION = 1000
# How often a step is solved again, without the parameters that it would push through their bounds.
_MAX_ACTIVE_SET_CHANGES = 5


class Damping(NamedTuple):
    """The state of the damping rule.

    Attributes:
        mu: The damping of the next attempt.
        growth: What the next rejection multiplies `mu` by.
        attempts: How many attempts the search for this step has made.
    """

    mu: PerProblem
    growth: PerProblem
    attempts: PerProblem

    @classmethod
    def starting_at(cls, mu: Tensor | float) -> "Damping":
        """Return the state before any attempt."""
        if isinstance(mu, Tensor):
            return cls(mu, torch.full_like(mu, _FIRST_GROWTH), torch.zeros_like(mu))
        return cls(np.float64(mu), np.float64(_FIRST_GROWTH), np.float64(0))

    def restarted(self, flags: Tensor) -> "Damping":
        """Return the state in which the flagged problems of a batch have made no attempt."""
        growth = self.growth.masked_fill(flags, _FIRST_GROWTH)
        return Damping(self.mu, growth, self.attempts.masked_fill(flags, 0))


class Search(NamedTuple):
    """Where the search for a step stands. A problem that has neither flag has given up.

    Attributes:
        values: The parameters: those after the step if one was accepted, or else the start.
        loss: The loss at `values`.
        damping: The damping to go on with.
        is_accepted: Whether a step has lowered the loss.
        is_searching: Whether another attempt should be made.
    """

    values: Tensor
    loss: PerProblem
    damping: Damping
    is_accepted: PerProblem
    is_searching: PerProblem


class StepSource(Protocol):
    """What `find_step` needs of its problems. Results are ignored where `is_needed` is false."""

    @property
    def eps(self) -> float:
        """The relative rounding error of the loss."""

    def propose(self, mu: PerProblem, is_needed: PerProblem) -> tuple[Tensor, PerProblem]:
        """Return the parameters after a step with this damping, and the step's predicted gain."""

    def loss_at(self, values: Tensor, is_needed: PerProblem) -> PerProblem:
        """Return the loss at these parameters."""


def find_step(
    source: StepSource,
    values: Tensor,
    loss: PerProblem,
    damping: Damping,
    fixed_attempts: int | None = None,
) -> Search:
    """Try dampings until each problem has a step that lowers its loss, or has given up.

    Args:
        source: The problems.
        values: Their parameters at the start.
        loss: Their losses at the start.
        damping: The damping to try first.
        fixed_attempts: If given, make exactly this many attempts. The host then reads no result in
            between, and so does not wait for a GPU.
    """
    is_searching = _can_try(damping)
    search = Search(values, loss, damping, is_searching & False, is_searching)
    if fixed_attempts is None:
        while _any(search.is_searching):
            search = _attempt(source, search)
    else:
        for _ in range(fixed_attempts):
            search = _attempt(source, search)
    return search


def _attempt(source: StepSource, search: Search) -> Search:
    """Try one damping on each problem that is still searching."""
    mu, growth, attempts = search.damping
    values, predicted_gain = source.propose(mu, search.is_searching)

    # An attempt has one of three outcomes. A singular system predicts NaN, and so is rejected.
    rounding = source.eps * search.loss
    is_negligible = search.is_searching & (predicted_gain <= rounding)
    is_promising = search.is_searching & (predicted_gain > rounding)
    loss = source.loss_at(values, is_promising)
    is_accepted = is_promising & (loss < search.loss)
    is_rejected = search.is_searching & ~is_negligible & ~is_accepted

    # If a smaller damping has failed and this one promises nothing, no damping is left to try.
    is_hopeless = is_negligible & (growth > _FIRST_GROWTH)

    # All outcomes are computed for all problems, and the unused ones may overflow or be NaN.
    with np.errstate(all="ignore"):
        gain_ratio = (search.loss - loss) / predicted_gain
        after_success = _damping_after_success(mu, gain_ratio, values.dtype)
        mu = _where(is_accepted, after_success, mu)
        mu = _where(is_rejected, mu * growth, mu)
        mu = _where(is_negligible, mu / _RELAXATION, mu)
    growth = _where(is_rejected, 2 * growth, growth)
    attempts = _where(search.is_searching, attempts + 1, attempts)
    damping = Damping(mu, growth, attempts)

    return Search(
        values=_where(is_accepted, values, search.values),
        loss=_where(is_accepted, loss, search.loss),
        damping=damping,
        is_accepted=search.is_accepted | is_accepted,
        is_searching=search.is_searching & ~is_accepted & ~is_hopeless & _can_try(damping),
    )


def _damping_after_success(
    mu: PerProblem, gain_ratio: PerProblem, dtype: torch.dtype
) -> PerProblem:
    """Apply Nielsen's rule: the nearer the gain came to its prediction, the lower the next μ."""
    factor = 1 - (2 * gain_ratio - 1) ** 3
    mu = mu * _at_least(factor, _SMALLEST_FACTOR)
    return _at_least(mu, torch.finfo(dtype).tiny)


def _can_try(damping: Damping) -> PerProblem:
    return (damping.mu > 0) & (damping.mu < math.inf) & (damping.attempts < _MAX_ATTEMPTS)


def _at_least(values: PerProblem, lowest: float) -> PerProblem:
    return _where(values > lowest, values, lowest)


def _any(flags: PerProblem) -> bool:
    return bool(flags.any() if isinstance(flags, Tensor) else flags)


def _where(flags: PerProblem, if_true: Any, if_false: Any) -> Any:
    """Choose between two numbers, or between two vectors of parameters, for each problem."""
    if not isinstance(flags, Tensor):
        return if_true if flags else if_false
    if isinstance(if_true, Tensor) and if_true.ndim > flags.ndim:
        flags = flags[..., None]
    return torch.where(flags, if_true, if_false)


def _predicted_gain(mu: PerProblem, step: Tensor, move: Tensor, gradient: Tensor) -> Tensor:
    """Return by how much the linear model says that a damped step lowers the loss.

    `step` is in the units of the damping, and `move` is the same step in those of the parameters.
    """
    return mu * torch.linalg.vecdot(step, step) - torch.linalg.vecdot(move, gradient)


class Accepted(NamedTuple):
    """Parameters with a lower loss, and the next damping, or `None` to choose that afresh."""

    values: Tensor
    loss: Tensor
    mu: float | None


class Descent:
    """The steps of one problem, within its bounds.

    Args:
        problem: The problem.
        system: Its equations.
        scale: The unit in which each parameter's step is damped. By default all are 1.
        may_wait: Whether the host may read results, which on a GPU means waiting for them.

    Attributes:
        scale: As given, but 0 for a parameter that the gradient presses against its bound.
    """

    def __init__(
        self, problem: Problem, system: System, scale: Tensor | None = None, may_wait: bool = True
    ) -> None:
        if problem.bounds is not None:
            if scale is None:
                scale = torch.ones_like(system.gradient)
            is_blocked = problem.bounds.blocks(problem.start.values, -system.gradient)
            scale = scale * ~is_blocked
        self.scale = scale
        self.eps = problem.eps
        self._problem = problem
        self._system = system
        self._may_wait = may_wait

    def largest_curvature(self) -> Tensor:
        """Return the largest diagonal entry of JᵀJ, in the units of the damping."""
        diagonal = self._system.diagonal
        if self.scale is not None:
            diagonal = diagonal * self.scale.square()
        return diagonal.max()

    def search(self, mu: Tensor | float) -> Search:
        """Search for a step, starting with the damping `mu`."""
        start = self._problem.start
        damping = Damping.starting_at(mu)
        attempts = None if self._may_wait else _ATTEMPTS_ON_DEVICE
        return find_step(self, start.values, self._number(start.loss), damping, attempts)

    def propose(self, mu: PerProblem, is_needed: PerProblem = True) -> tuple[Tensor, PerProblem]:
        """Return the parameters after a step with this damping, and the step's predicted gain."""
        if self._may_wait:
            mu = float(mu)  # torch takes this more quickly than a NumPy scalar
        if self._problem.bounds is not None:
            values, gain = self._propose_within(self._problem.bounds, mu)
            return values, self._number(gain)
        step = self._system.solve(mu, self.scale)
        move = step if self.scale is None else step * self.scale
        gain = _predicted_gain(mu, step, move, self._system.gradient)
        return self._problem.start.values + move, self._number(gain)

    def loss_at(self, values: Tensor, is_needed: PerProblem) -> PerProblem:
        """Return the loss at these parameters. The closure never sees a step that is not needed."""
        if not self._may_wait:
            values = _where(is_needed, values, self._problem.start.values)
        elif not is_needed:
            return np.float64(math.nan)
        return self._number(self._problem.evaluate(values).loss)

    def _propose_within(self, bounds: Bounds, mu: PerProblem) -> tuple[Tensor, Tensor]:
        """Either project the step onto the bounds or end it at the first, whichever gains more."""
        assert self.scale is not None
        start = self._problem.start.values
        scale = self.scale
        step = self._system.solve(mu, scale)
        if self._may_wait:
            # The gradient may lead away from a bound while the step, turned by others, crosses it.
            for _ in range(_MAX_ACTIVE_SET_CHANGES):
                is_crossing = bounds.blocks(start, step) & (scale > 0)
                if not is_crossing.any():
                    break
                scale = scale * ~is_crossing
                step = self._system.solve(mu, scale)

        projected = bounds.clamp(start + step * scale)
        shortened = bounds.shortened(start, step * scale)
        projected_gain = self._linear_gain(projected - start)
        shortened_gain = self._linear_gain(shortened - start)
        values = torch.where(projected_gain >= shortened_gain, projected, shortened)
        return values, torch.maximum(projected_gain, shortened_gain)

    def _linear_gain(self, move: Tensor) -> Tensor:
        """Return ‖r‖² − ‖r + J move‖², which holds for any move and not only for a damped step."""
        return -2 * move @ self._system.gradient - self._system.curvature(move)

    def _number(self, value: Tensor) -> PerProblem:
        return np.float64(float(value)) if self._may_wait else value


class BatchDescent:
    """The steps of many problems of the same size. The first dimension runs over the problems.

    Args:
        values: The parameters, shape (problems, parameters).
        gram: JᵀJ, shape (problems, parameters, parameters).
        gradient: Jᵀr, shape (problems, parameters).
        sum_of_squares: Takes the indices of some problems and parameters for them, and returns
            their losses.
    """

    def __init__(
        self,
        values: Tensor,
        gram: Tensor,
        gradient: Tensor,
        sum_of_squares: Callable[[Tensor, Tensor], Tensor],
    ) -> None:
        self.eps = torch.finfo(gram.dtype).eps
        self._values = values
        self._gram = gram
        self._gradient = gradient
        self._sum_of_squares = sum_of_squares
        self._may_wait = linear_algebra.is_on_host(gram)

    def search(self, loss: Tensor, damping: Damping) -> Search:
        """Search for a step for each problem, given the losses at the start.

        The next call goes on from the damping that this one returns. On a GPU each problem gets
        only one attempt, and so may still be searching then.
        """
        attempts = None if self._may_wait else 1
        found = find_step(self, self._values, loss, damping, attempts)
        # A problem that has taken its step starts the next search afresh, except for its μ.
        return found._replace(damping=found.damping.restarted(found.is_accepted))

    def propose(self, mu: Tensor, is_needed: Tensor) -> tuple[Tensor, Tensor]:
        """Return the parameters after steps with these dampings, and their predicted gains."""
        chosen = self._indices(is_needed)
        right_sides = -self._gradient[chosen]
        step = torch.zeros_like(self._values)
        step[chosen] = linear_algebra.solve_each(self._gram, chosen, mu[chosen], right_sides)
        return self._values + step, _predicted_gain(mu, step, step, self._gradient)

    def loss_at(self, values: Tensor, is_needed: Tensor) -> Tensor:
        """Return the losses at these parameters."""
        chosen = self._indices(is_needed)
        loss = values.new_full((len(values),), math.nan)
        if len(chosen):
            loss[chosen] = self._sum_of_squares(chosen, values[chosen])
        return loss

    def _indices(self, is_needed: Tensor) -> Tensor:
        """Return the problems to work on. A GPU takes them all, since choosing means waiting."""
        if self._may_wait:
            return is_needed.nonzero()[:, 0]
        return torch.arange(len(is_needed), device=is_needed.device)
