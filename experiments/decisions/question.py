"""The aims and constraints of `suggest`, and the ranking of designs under them."""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from somebus_sim.experiments.decisions.aims import Aim, read_aims, read_constraints, vocabulary
from somebus_sim.experiments.decisions.space import Space
from somebus_sim.experiments.surrogates.data.columns import FEASIBLE
from somebus_sim.experiments.surrogates.model import Surrogate
from somebus_sim.support.errors import InputError
from somebus_sim.support.expressions import Expression, Lookup

_MOST_UNCERTAIN = 5  # targets in one constraint


@dataclass(frozen=True)
class Question:
    """An optimization problem over a space of designs.

    Attributes:
        aims: The quantities to minimize or to maximize.
        constraints: The conditions that a design must meet.
        space: The designs to choose from.
    """

    aims: list[Aim]
    constraints: list[Expression]
    space: Space

    def costs(self, rows: pd.DataFrame, suffix: str = "") -> np.ndarray:
        """Return a column for each aim, signed so that lower is better.

        A quantity is read from the column with `suffix`, such as `_simulated`, if there is one.
        """
        return np.column_stack([aim.costs(lookup(rows, suffix)) for aim in self.aims])

    def violation(self, rows: pd.DataFrame, view: str = "") -> np.ndarray:
        """Return each row's total relative violation of the constraints, or 0 if it meets all.

        `view` is the suffix of the columns to read, or the `worst` or the `best` of the ends of
        their intervals.
        """
        total = np.zeros(len(rows))
        for each in self.constraints:
            uncertain = [name for name in each.names if name + "_low" in rows]
            if view not in ("worst", "best"):
                total += each.excess(lookup(rows, view))
                continue
            # Without knowing which way each quantity pulls, every corner has to be tried.
            corners = itertools.product(
                ("_low", "", "_high"), repeat=len(uncertain[:_MOST_UNCERTAIN])
            )
            ends = (dict(zip(uncertain, corner, strict=False)) for corner in corners)
            excesses = (each.excess(lambda name, e=e: rows[name + e.get(name, "")]) for e in ends)  # type: ignore[misc]
            total += functools.reduce(np.maximum if view == "worst" else np.minimum, excesses)
        return total

    def have_aims(self, rows: pd.DataFrame) -> np.ndarray:
        """Say which rows have a value for every aim. Arithmetic on a blank input has none."""
        values = [aim.quantity.values(lookup(rows)) for aim in self.aims]
        return ~np.isnan(values).any(axis=0)

    def best(self, rows: pd.DataFrame, count: int, suffix: str = "") -> pd.DataFrame:
        """Return the best `count` rows. With several aims, they spread along the Pareto front."""
        costs = self.costs(rows, suffix)
        order = np.lexsort(costs.T[::-1])
        if len(self.aims) > 1 and len(rows):
            order = order[pareto_front(costs[order])]
            order = order[_spread_out(costs[order], count)]
        elif self.space.varying:
            order = order[~self._regions(rows.iloc[order]).duplicated().to_numpy()]
        return rows.iloc[order[:count]]

    def _regions(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Label the rows so that near-duplicate designs get the same label.

        The label is the values of the discrete inputs. If there are none, it is the values of the
        continuous ones, rounded to a tenth of their ranges.
        """
        axes = {name: self.space.axes[name] for name in self.space.varying}
        if levelled := [name for name, axis in axes.items() if axis.levels is not None]:
            return rows[levelled]
        return pd.DataFrame(
            {n: (10 * (rows[n] - a.low) / (a.high - a.low)).round() for n, a in axes.items()}
        )


def pareto_front(costs: np.ndarray) -> list[int]:
    """Return the positions of the non-dominated rows. `costs` must be sorted lexicographically."""
    left, front = np.arange(len(costs)), []
    while len(left):
        front.append(int(left[0]))
        left = left[(costs[left] < costs[left[0]]).any(axis=1)]
    return front


def _spread_out(costs: np.ndarray, count: int) -> np.ndarray:
    """Choose `count` rows: the best for each aim, and then more by farthest-point sampling."""
    unit = pd.DataFrame(costs).rank(method="dense", pct=True).to_numpy()
    taken, nearest = [], np.full(len(costs), np.inf)
    for place in range(min(count, len(costs)) + costs.shape[1]):
        taken.append(costs[:, place].argmin() if place < costs.shape[1] else nearest.argmax())
        nearest = np.minimum(nearest, np.linalg.norm(unit - unit[taken[-1]], axis=1))
    return np.sort(pd.unique(np.array(taken))[:count])


def lookup(rows: pd.DataFrame, suffix: str = "") -> Lookup:
    """Return a function that reads a quantity, from the column with `suffix` if there is one."""
    return lambda name: rows.get(name + suffix, rows[name])


def read_question(
    model: Surrogate,
    maximize: str | Iterable[str],
    minimize: str | Iterable[str],
    where: str | Iterable[str],
    space: Space,
) -> Question:
    """Read the aims and constraints of `suggest`, whose names may be loosely spelled."""
    known = [*model.targets, *(column.name for column in model.columns), *model.simulator.derived]
    known += [FEASIBLE] * ("failed" in model.settings)
    categories = {column.name: column.categories for column in model.columns if column.categories}
    words = vocabulary(known, categories, model.units)
    if not (aims := read_aims(maximize, minimize, words)):
        numeric = ", ".join(name for name in known if name not in categories)
        raise InputError(f"give --maximize or --minimize; choose from {numeric}")
    return Question(aims, read_constraints(where, words), space)
