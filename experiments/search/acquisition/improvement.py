"""The expected improvement of a problem's objectives, under its constraints.

Objectives and constraints may be any expressions of the results, so they are evaluated on draws
from the results' posteriors. A draw that breaks a constraint improves nothing (Gardner et al.,
2014). With several objectives, the improvement is that of the Pareto front's hypervolume, which
each draw measures along a random direction (Golovin and Zhang, 2020).
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from somebus_sim.experiments.search.acquisition.picking import Acquisition
from somebus_sim.experiments.search.acquisition.posteriors import ResultPosterior
from somebus_sim.experiments.search.problem import Problem, pareto_front
from somebus_sim.support.expressions import Lookup

_DRAWS = 128
_NORMALS = ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)  # evenly spaced quantiles
_WIDENINGS = (1, 3)  # if no draw improves on anything, the draws are spread three times as widely
_REFERENCE_MARGIN = 0.3  # the reference point lies at least so many front widths beyond the runs
_MAX_GAIN = 10  # times the best run's, so that one wild draw does not decide
_HUGE = 1e100  # stands for an infinite cost


class Draws:
    """Draws the results of some candidates at random from their posteriors.

    Args:
        candidates: The designs.
        posteriors: A posterior for each result.
        spent: The runs that have failed or have not ended.
        generator: The random number generator.
    """

    def __init__(
        self,
        candidates: pd.DataFrame,
        posteriors: Mapping[str, ResultPosterior],
        spent: pd.DataFrame,
        generator: np.random.Generator,
    ) -> None:
        self.shape = (_DRAWS, len(candidates))
        self.generator = generator
        self._inputs = {name: candidates[name].to_numpy()[None] for name in candidates.columns}
        self._candidates = candidates
        self._posteriors = posteriors
        self._spent = spent

    def draw(self, widening: float = 1) -> Lookup:
        """Return the inputs and fresh draws of the results, which broadcast to `shape`."""
        values = dict(self._inputs)
        for name, posterior in self._posteriors.items():
            normals = widening * self.generator.permutation(_NORMALS)
            values[name] = posterior.draws(self._candidates, self._spent, normals)
        return values.__getitem__

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Return each candidate's mean, over the draws, of something that was computed on them."""
        return np.broadcast_to(values, self.shape).mean(axis=0)


class Incumbents(NamedTuple):
    """What a new run has to improve on.

    Attributes:
        costs: A row for each feasible run, and a column for each objective.
        least_violation: How near to the constraints any run has come.
        foreseen_costs: The costs on the Pareto front that the models predict. They show how far the
            front may reach beyond the runs.
    """

    costs: np.ndarray
    least_violation: float
    foreseen_costs: np.ndarray

    @classmethod
    def among(cls, runs: pd.DataFrame, predicted: pd.DataFrame, problem: Problem) -> "Incumbents":
        """Find them among some runs, and some designs with predicted results."""
        costs = problem.costs(runs)[problem.are_feasible(runs)]
        foreseen = problem.costs(predicted)[problem.are_feasible(predicted)]
        foreseen = foreseen[np.isfinite(foreseen).all(axis=1)]
        return cls(costs, problem.violation(runs.get).min(), foreseen[pareto_front(foreseen)])


class ExpectedImprovement(Acquisition):
    """Scores each candidate by how much it is expected to improve on the runs so far.

    Until some run is feasible, the score is the probability of being feasible. If that is 0
    everywhere, it is how much nearer to the constraints the candidate is expected to come.

    Args:
        problem: The objectives and constraints.
        draws: The candidates' results.
        incumbents: What the runs so far have reached.
        weights: A factor for each candidate's score.
    """

    def __init__(
        self, problem: Problem, draws: Draws, incumbents: Incumbents, weights: np.ndarray
    ) -> None:
        self._problem = problem
        self._draws = draws
        self._weights = weights
        self._feasible_costs = incumbents.costs
        self._least_violation = incumbents.least_violation
        self._foreseen_costs = incumbents.foreseen_costs
        self._scores = self._estimate()

    def scores(self) -> np.ndarray:
        """Return the weighted expected improvements. All are 0 if no candidate promises any."""
        return self._scores

    def add(self, position: int) -> None:
        """Leave the scores as they are. A search picks one design, and then refits its models."""

    def _estimate(self) -> np.ndarray:
        has_feasible_run = len(self._feasible_costs) > 0
        for widening in _WIDENINGS:
            drawn = self._draws.draw(widening)
            violation = self._problem.violation(drawn)
            gains = (violation == 0).astype(float)
            if has_feasible_run:
                gains = gains * self._improvements(drawn)
            scores = self._weights * self._draws.mean(gains)
            if scores.max() > 0:
                return scores
        if has_feasible_run:
            return scores
        with np.errstate(invalid="ignore"):  # both violations may be infinite
            gains = np.nan_to_num(self._least_violation - violation, posinf=1.0).clip(0)
        return self._weights * self._draws.mean(gains)

    def _improvements(self, drawn: Lookup) -> np.ndarray:
        """Return how much each draw of each candidate improves on the feasible runs."""
        drawn_costs = []
        run_costs = []
        foreseen_costs = []
        # A continuous cost may come near 0, where a wild draw's ratio would outweigh any real gain.
        nears_zero = self._problem.space.is_continuous and len(self._problem.objectives) == 1
        for column, objective in enumerate(self._problem.objectives):
            costs = self._feasible_costs[:, column]
            # A positive cost improves by its ratio, so that a few slow designs set no scale.
            is_logarithmic = costs.min() > 0 and not nears_zero
            drawn_costs.append(_on_scale(objective.costs(drawn), is_logarithmic))
            run_costs.append(_on_scale(costs, is_logarithmic))
            foreseen_costs.append(_on_scale(self._foreseen_costs[:, column], is_logarithmic))
        if len(run_costs) == 1:
            return (run_costs[0].min() - drawn_costs[0]).clip(0)
        generator = self._draws.generator
        return _hypervolume_improvements(drawn_costs, run_costs, foreseen_costs, generator)


def _on_scale(costs: np.ndarray, is_logarithmic: bool) -> np.ndarray:
    if is_logarithmic:
        costs = np.log(costs.clip(1e-300))
    return np.nan_to_num(costs, posinf=_HUGE, neginf=-_HUGE)


def _hypervolume_improvements(
    drawn_costs: list[np.ndarray],
    run_costs: list[np.ndarray],
    foreseen_costs: list[np.ndarray],
    generator: np.random.Generator,
) -> np.ndarray:
    """Estimate what each draw adds to the volume that the runs' Pareto front dominates.

    Each list has an array for each objective. A design's gain in an objective is how far it lies
    below the reference point, as a share of the best run's. That point is no nearer than the end of
    the foreseen front, or else a search could only creep outwards from the part it found first.
    """
    front = pareto_front(np.column_stack(run_costs))
    drawn_gains = []
    front_gains = []
    for drawn, runs, foreseen in zip(drawn_costs, run_costs, foreseen_costs, strict=True):
        margin = _REFERENCE_MARGIN * (np.ptp(runs[front]) or np.ptp(runs) or 1.0)
        reference = foreseen.max(initial=runs[front].max() + margin)
        width = reference - runs[front].min()
        drawn_gains.append(((reference - drawn) / width).clip(0, _MAX_GAIN))
        front_gains.append((reference - runs[front]) / width)

    objectives = len(run_costs)
    directions = abs(generator.normal(size=(objectives, _DRAWS, 1)))
    directions /= np.linalg.norm(directions, axis=0)
    drawn_reach = _reach(drawn_gains, directions)
    front_reach = _reach(front_gains, directions).max(axis=1, keepdims=True)
    return (drawn_reach**objectives - front_reach**objectives).clip(0)


def _reach(gains: list[np.ndarray], directions: np.ndarray) -> np.ndarray:
    """Return how far a ray from the reference point stays in the box that a design dominates."""
    lengths = [gain / direction for gain, direction in zip(gains, directions, strict=True)]
    return np.minimum.reduce(lengths)
