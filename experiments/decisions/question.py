"""The aims and constraints of `suggest`, and the ranking of designs under them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from somebus_sim.experiments.decisions.space import Space
from somebus_sim.experiments.simulators.registry import own_name
from somebus_sim.experiments.surrogates.model import Surrogate
from somebus_sim.support.errors import InputError, name_list, simplified

_CONSTRAINT = re.compile(r"^(.+?)\s*(<=|>=|<|>|≤|≥)\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)(%?)$")


@dataclass(frozen=True)
class Constraint:
    """A bound on one quantity. `sign` is 1 for an upper bound, and -1 for a lower one."""

    name: str
    sign: int
    bound: float
    is_strict: bool
    is_percent: bool


@dataclass(frozen=True)
class Question:
    """An optimization problem over a space of designs.

    Attributes:
        aims: For each quantity to optimize, 1 to minimize it or -1 to maximize it.
        constraints: The bounds that a design must meet.
        space: The designs to choose from.
    """

    aims: dict[str, int]
    constraints: list[Constraint]
    space: Space

    def costs(self, rows: pd.DataFrame, suffix: str = "") -> np.ndarray:
        """Return a column for each aim, signed so that lower is better.

        An aim is read from the column with `suffix`, such as `_simulated`, if the rows have one.
        """
        costs = [sign * rows.get(name + suffix, rows[name]) for name, sign in self.aims.items()]
        return np.column_stack(costs)

    def violation(self, rows: pd.DataFrame, upper: str = "", lower: str = "") -> np.ndarray:
        """Return each row's total relative violation of the constraints, or 0 if it meets all.

        Upper bounds are checked against the columns with the suffix `upper`, and lower bounds
        against those with `lower`, if the rows have such columns.
        """
        total = np.zeros(len(rows))
        for each in self.constraints:
            values = rows.get(each.name + (upper if each.sign > 0 else lower), rows[each.name])
            excess = each.sign * (values.to_numpy() - each.bound) / (abs(each.bound) or 1)
            total += excess.clip(0) + 1e-12 * (each.is_strict & (excess == 0))
        return total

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


def read_question(
    model: Surrogate,
    maximize: str | Iterable[str],
    minimize: str | Iterable[str],
    where: str | Iterable[str],
    space: Space,
) -> Question:
    """Read the aims and constraints of `suggest`, whose names may be loosely spelled."""
    numeric = [column.name for column in model.columns if column.categories is None]
    known = [*model.targets, *numeric, *model.simulator.derived]

    def find(name: str) -> str:
        equal = [each for each in known if simplified(own_name(each)) == simplified(own_name(name))]
        ending = [each for each in known if simplified(each.rsplit("_")[-1]) == simplified(name)]
        if name not in known and len(equal or ending) != 1:
            raise InputError(f"unknown quantity {name!r}; choose from {', '.join(known)}")
        return name if name in known else (equal or ending)[0]

    signed = [(find(name), -1) for name in name_list(maximize)]
    signed += [(find(name), 1) for name in name_list(minimize)]
    if not signed or len(dict(signed)) < len(signed):
        raise InputError(
            f"give --maximize or --minimize, each aim once; choose from {', '.join(known)}"
        )
    constraints = []
    for text in name_list(where):
        try:
            name, relation, number, percent = _CONSTRAINT.findall(text.strip())[0]
            bound = float(number) / (100 if percent else 1)
        except (IndexError, ValueError):
            raise InputError(
                f"cannot read the constraint {text!r}; write it as '{known[0]}<800', with <, <=, "
                "> or >=. To give an input one value, use --set"
            ) from None
        sign = 1 if relation[0] in "<≤" else -1
        constraints.append(Constraint(find(name), sign, bound, relation in "<>", bool(percent)))
    return Question(dict(signed), constraints, space)
