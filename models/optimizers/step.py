"""The search for a damping whose step lowers the loss."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from somebus_sim.models.optimizers.problems.problem import Point, Problem
from somebus_sim.models.optimizers.systems.normal_equations import System

# Rejected steps multiply the damping by 2, 4, 8 and so on, so 30 attempts span a factor of 1e140.
MAX_ATTEMPTS = 30
_BLIND_ATTEMPTS = 6  # these span a factor of 32,768
_MOST_RESOLVES = 5
_TINY = torch.finfo(torch.float64).tiny


class Accepted(NamedTuple):
    """A point with a lower loss, and the damping for the next step."""

    point: Point
    mu: float


def relaxed(mu: Tensor, ratio: Tensor) -> Tensor:
    """Apply Nielsen's rule, given the ratio of a step's gain to the gain that was predicted."""
    factor = (1 - (2 * ratio.clamp(max=1) - 1) ** 3).clamp(min=1 / 3)
    return (mu * factor).clamp(min=torch.finfo(mu.dtype).tiny)


class Descent:
    """The steps that a system offers from a problem's start, within the bounds.

    Args:
        problem: The problem.
        system: Its equations.
        scale: The unit in which each parameter's step is damped. By default all are 1.
    """

    def __init__(self, problem: Problem, system: System, scale: Tensor | None = None) -> None:
        self.problem, self.system, self.scale = problem, system, scale
        if problem.bounds is not None:
            is_free = ~problem.bounds.blocks(problem.start.values, -system.gradient)
            self.scale = is_free * (torch.ones_like(system.gradient) if scale is None else scale)

    def largest_curvature(self) -> Tensor:
        """Return the largest diagonal entry of JᵀJ, in the units of the damping."""
        diagonal = self.system.diagonal
        return (diagonal if self.scale is None else diagonal * self.scale.square()).max()

    def propose(self, mu: Tensor | float, may_wait: bool = True) -> tuple[Tensor, Tensor]:
        """Return the values that a step with this damping leads to, and its predicted gain."""
        start, bounds, scale = self.problem.start.values, self.problem.bounds, self.scale
        gradient, step = self.system.gradient, self.system.solve(mu, scale)
        if bounds is None or scale is None:
            move = step if scale is None else step * scale
            return start + move, mu * (step @ step) - move @ gradient
        for _ in range(_MOST_RESOLVES * may_wait):
            # The gradient may lead away from a bound while the step, turned by others, crosses it.
            if not (crossing := bounds.blocks(start, step) & (scale > 0)).any():
                break
            step = self.system.solve(mu, scale := scale * ~crossing)
        ends = bounds.clamp(start + step * scale), bounds.shortened(start, step * scale)
        gains = [-2 * (end - start) @ gradient - self.system.curvature(end - start) for end in ends]
        return torch.where(gains[0] >= gains[1], *ends), torch.maximum(*gains)

    def search(self, mu: float) -> Accepted | None:
        """Raise the damping from `mu` until a step lowers the loss, or return `None`."""
        loss = float(self.problem.start.loss)
        growth, may_relax = 2.0, True
        for _ in range(MAX_ATTEMPTS):
            if not 0 < mu < math.inf:
                break
            values, prediction = self.propose(mu)
            predicted = float(prediction)  # NaN fails both tests
            if predicted <= self.problem.eps * loss:
                if not may_relax:
                    break
                mu /= 1000  # in a badly scaled problem the damping can hide a direction that helps
                continue
            if (
                predicted > 0
                and (gain := loss - float((trial := self.problem.at(values)).loss)) > 0
            ):
                ratio = min(gain / predicted, 1.0)
                return Accepted(trial, max(mu * max(1 / 3, 1 - (2 * ratio - 1) ** 3), _TINY))
            mu, growth, may_relax = mu * growth, growth * 2, False
        return None

    def search_blind(self, mu: Tensor) -> tuple[Point, Tensor]:
        """Make the first attempts of `search` without reading anything from the device.

        Returns:
            The first trial that lowered the loss and the next damping, or else the start and NaN.
        """
        start = self.problem.start
        values, loss, next_mu = start.values, start.loss, torch.full_like(mu, math.nan)
        for attempt in range(_BLIND_ATTEMPTS):
            mu = mu * 2**attempt
            proposed, predicted = self.propose(mu, may_wait=False)
            is_worth = predicted > self.problem.eps * start.loss
            trial = self.problem.at(proposed.where(is_worth, start.values))
            is_first = is_worth & (trial.loss < start.loss) & next_mu.isnan()
            values, loss = proposed.where(is_first, values), trial.loss.where(is_first, loss)
            next_mu = relaxed(mu, (start.loss - trial.loss) / predicted).where(is_first, next_mu)
        return start._replace(values=values, loss=loss), next_mu

    def sweep(self) -> Accepted | None:
        """Try dampings of every size, and return the best step if it gains more than rounding."""
        start, largest = self.problem.start, float(self.largest_curvature())
        best, lowest = None, float(start.loss) * (1 - 4 * self.problem.eps)
        for power in range(-4, 33, 2) if largest > 0 else ():
            values, predicted = self.propose(mu := largest * 10.0**-power)
            if predicted > self.problem.eps * start.loss:
                trial = self.problem.probe(values - start.values)
                if trial.loss < lowest:
                    best, lowest = Accepted(trial, mu), float(trial.loss)
        return best
