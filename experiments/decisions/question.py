"""What `suggest` is asked: aims and constraints, and how designs rank under them."""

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
    name: str
    sign: int  # 1 for an upper bound
    bound: float
    is_strict: bool
    is_percent: bool


@dataclass(frozen=True)
class Question:
    aims: dict[str, int]  # 1 to minimize
    constraints: list[Constraint]
    space: Space

    def costs(self, rows: pd.DataFrame, suffix: str = "") -> np.ndarray:
        return np.column_stack(
            [sign * rows.get(n + suffix, rows[n]) for n, sign in self.aims.items()]
        )

    def violation(self, rows: pd.DataFrame, upper: str = "", lower: str = "") -> np.ndarray:
        """0 where all hold, judged by the columns with these suffixes where there are such."""
        total = np.zeros(len(rows))
        for each in self.constraints:
            values = rows.get(each.name + (upper if each.sign > 0 else lower), rows[each.name])
            excess = each.sign * (values.to_numpy() - each.bound) / (abs(each.bound) or 1)
            total += excess.clip(0) + 1e-12 * (each.is_strict & (excess == 0))
        return total

    def best(self, rows: pd.DataFrame, count: int, suffix: str = "") -> pd.DataFrame:
        """For several aims, designs spread along the Pareto front."""
        costs = self.costs(rows, suffix)
        order = np.lexsort(costs.T[::-1])
        if len(self.aims) > 1 and len(rows):
            order = order[pareto_front(costs[order])]
            order = order[_spread_out(costs[order], count)]
        elif self.space.varying:
            order = order[~self._regions(rows.iloc[order]).duplicated().to_numpy()]
        return rows.iloc[order[:count]]

    def _regions(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Answers differ in an input with levels, or if there is none, by a tenth of a range."""
        axes = {name: self.space.axes[name] for name in self.space.varying}
        if levelled := [name for name, axis in axes.items() if axis.levels is not None]:
            return rows[levelled]
        return pd.DataFrame(
            {n: (10 * (rows[n] - a.low) / (a.high - a.low)).round() for n, a in axes.items()}
        )


def pareto_front(costs: np.ndarray) -> list[int]:
    """The rows that no other matches or beats in every column. They come sorted by their costs."""
    left, front = np.arange(len(costs)), []
    while len(left):
        front.append(int(left[0]))
        left = left[(costs[left] < costs[left[0]]).any(axis=1)]
    return front


def _spread_out(costs: np.ndarray, count: int) -> np.ndarray:
    """Each aim's best, then always the design farthest from those already taken."""
    unit = pd.DataFrame(costs).rank(method="dense", pct=True).to_numpy()
    taken, nearest = [], np.full(len(costs), np.inf)
    for place in range(min(count + costs.shape[1], len(costs) + costs.shape[1])):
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

    signed = [(find(name), -1) for name in name_list(maximize)] + [
        (find(n), 1) for n in name_list(minimize)
    ]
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
