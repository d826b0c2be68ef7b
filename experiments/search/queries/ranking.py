"""Rank a model's predictions under a problem's objectives and constraints."""

import functools
import itertools
from enum import Enum

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.acquisition.picking import Distance, pick
from somebus_sim.experiments.search.problem import Problem, lexicographic_order
from somebus_sim.experiments.search.spaces.of_models import ModelSpace, are_likely_to_succeed
from somebus_sim.experiments.surrogates.data.columns import FEASIBLE
from somebus_sim.support.errors import InputError
from somebus_sim.support.expressions import Expression

SUCCESS = "(probability of success)"  # a column of the predictions that only the ranking uses

# A constraint is tried at every corner of its targets' intervals, so their number is limited.
_MAX_TARGETS = 8
_MAX_TARGETS_WITH_MIDDLES = 5
_REGIONS = 10  # in a continuous range; designs in one region count as near-duplicates


class Reading(Enum):
    """Where in its prediction interval a target is read, to test a constraint."""

    PREDICTED = "predicted"
    WORST = "worst"
    BEST = "best"


class Ranking:
    """Ranks rows that hold a design, its predicted targets and its probability of `SUCCESS`."""

    def __init__(self, problem: Problem, space: ModelSpace) -> None:
        self.problem = problem
        self._space = space

    def check_cautious(self) -> None:
        """Raise `InputError` unless every constraint can be tested at its worst."""
        for constraint in self.problem.constraints:
            if len(self._targets_in(constraint)) > _MAX_TARGETS:
                raise InputError(
                    f"with `cautious=True`, a constraint may name at most {_MAX_TARGETS} targets"
                )

    def violation(self, rows: pd.DataFrame, reading: Reading) -> np.ndarray:
        """Return how far each row is from qualifying, which is 0 if it does.

        A blank objective counts as a violation. So does a likely failure, unless a constraint says
        how likely a success must be.
        """
        if reading is Reading.PREDICTED:
            total = self.problem.violation(rows.get)
        else:
            total = np.zeros(len(rows))
            for constraint in self.problem.constraints:
                total += self._extreme_violation(constraint, rows, reading)
        total += ~self.problem.have_objectives(rows)
        if not any(FEASIBLE in constraint.names for constraint in self.problem.constraints):
            total += ~are_likely_to_succeed(rows[SUCCESS].to_numpy())
        return total

    def best_qualifying(self, rows: pd.DataFrame, count: int, reading: Reading) -> pd.DataFrame:
        """Return the `best` of the rows that have no `violation`."""
        return self.best(rows[self.violation(rows, reading) == 0], count)

    def best(self, rows: pd.DataFrame, count: int) -> pd.DataFrame:
        """Return the best `count` rows. With several objectives, they spread along the front."""
        if rows.empty:
            return rows
        if len(self.problem.objectives) > 1:
            front = self.problem.front(rows)
            return front.iloc[_spread_out(self.problem.costs(front), count)]
        rows = rows.iloc[lexicographic_order(self.problem.costs(rows))]
        if self._space.varying:
            rows = rows[~self._regions(rows).duplicated()]
        return rows.head(count)

    def _targets_in(self, constraint: Expression) -> list[str]:
        return [name for name in constraint.names if name in self._space.model.targets]

    def _extreme_violation(
        self, constraint: Expression, rows: pd.DataFrame, reading: Reading
    ) -> np.ndarray:
        """Try every corner of the intervals, since it is unknown which way each target pulls."""
        targets = self._targets_in(constraint)[:_MAX_TARGETS]
        suffixes = ["_low", "_high"]
        if len(targets) <= _MAX_TARGETS_WITH_MIDDLES:
            suffixes.append("")

        def violation_at(corner: tuple[str, ...]) -> np.ndarray:
            columns = {name: rows[name] for name in constraint.names}
            for target, suffix in zip(targets, corner, strict=True):
                columns[target] = rows[target + suffix]
            return constraint.excess(columns.get)

        corners = itertools.product(suffixes, repeat=len(targets))
        extreme = np.maximum if reading is Reading.WORST else np.minimum
        return functools.reduce(extreme, map(violation_at, corners))

    def _regions(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Label the rows so that near-duplicate designs get the same label.

        The label is the values of the discrete inputs. If there are none, it is the rough places of
        the continuous inputs in their ranges.
        """
        dimensions = {name: self._space.dimensions[name] for name in self._space.varying}
        discrete = [name for name, dimension in dimensions.items() if dimension.is_discrete]
        if discrete:
            return rows[discrete]
        fractions = {name: each.fractions_of(rows[name]) for name, each in dimensions.items()}
        return (_REGIONS * pd.DataFrame(fractions, index=rows.index)).round()


def _spread_out(costs: np.ndarray, count: int) -> list[int]:
    """Choose `count` rows of a Pareto front: the best in each objective, then far from those."""
    extremes = pd.unique(costs.argmin(axis=0)).tolist()[:count]
    ranks = pd.DataFrame(costs).rank(method="dense", pct=True).to_numpy()
    is_open = ~np.isin(np.arange(len(costs)), extremes)
    others = pick(Distance(ranks, ranks[extremes]), count - len(extremes), is_open)
    return sorted(extremes + others)
