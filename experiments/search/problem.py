"""An optimization problem: a design space, objectives and constraints."""

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.spaces.of_models import ModelSpace
from somebus_sim.experiments.search.spaces.space import Space
from somebus_sim.experiments.simulators.registry import standard_name
from somebus_sim.experiments.surrogates.data.columns import FEASIBLE
from somebus_sim.support.errors import InputError, name_list, simplified
from somebus_sim.support.expressions import Expression, Lookup, Vocabulary, parse_expression
from somebus_sim.support.numbers.quantities import ColumnUnit

Texts = str | Iterable[str]
"""One expression, or several."""

AnySpace = TypeVar("AnySpace", bound=Space)

MINIMIZE = 1
MAXIMIZE = -1
_LARGEST_FRACTION = 1.5  # a quantity that is typically above this is in per cent, not a fraction


class Objective(NamedTuple):
    """A quantity to optimize. Its `sign` is `MINIMIZE` or `MAXIMIZE`."""

    quantity: Expression
    sign: int

    def costs(self, lookup: Lookup) -> np.ndarray:
        """Return its values, signed so that lower is better. An undefined one is the worst."""
        return np.nan_to_num(self.sign * self.quantity.values(lookup), nan=np.inf, posinf=np.inf)


@dataclass(frozen=True)
class Problem:
    """What a user asks of a design space.

    The methods take rows that hold a design's inputs and its results, measured or predicted.

    Attributes:
        space: The designs to choose from.
        objectives: The quantities to minimize or to maximize.
        constraints: The conditions that a design's inputs and results must meet.
        is_noisy: Whether one design gives different results from run to run.
    """

    space: Space
    objectives: list[Objective]
    constraints: list[Expression]
    is_noisy: bool = False

    @classmethod
    def read(
        cls, space: Space, words: Vocabulary, maximize: Texts, minimize: Texts, where: Texts
    ) -> Self:
        """Parse a user's expressions. A constraint on inputs alone also narrows the space.

        The units of the results may not be known yet, so call `in_units` before using the problem.
        """
        objectives = []
        for texts, sign in ((maximize, MAXIMIZE), (minimize, MINIMIZE)):
            for text in name_list(texts):
                quantity = parse_expression(text, words, is_condition=False)
                objectives.append(Objective(quantity, sign))
        if len({each.quantity.label for each in objectives}) < len(objectives):
            raise InputError("give each objective only once, to `maximize=` or to `minimize=`")

        constraints = []
        for text in name_list(where):
            constraint = parse_expression(text, words, is_condition=True)
            constraints.append(constraint)
            if set(constraint.names) <= set(space.names):
                space = _narrowed_by(constraint, space, words)
        return cls(space, objectives, constraints)

    @property
    def labels(self) -> list[str]:
        """What each objective is called in a table."""
        return [objective.quantity.label for objective in self.objectives]

    @property
    def names(self) -> list[str]:
        """The inputs and results that the objectives and constraints name."""
        expressions = [objective.quantity for objective in self.objectives] + self.constraints
        return name_list(name for expression in expressions for name in expression.names)

    @property
    def results(self) -> list[str]:
        """Those of the `names` that are not inputs."""
        return [name for name in self.names if name not in self.space.names]

    def in_units(self, units: Mapping[str, ColumnUnit]) -> Self:
        """Return the problem for quantities in these units, or raise `InputError` if ambiguous."""
        objectives = [
            Objective(each.quantity.in_units(units), each.sign) for each in self.objectives
        ]
        constraints = [each.in_units(units) for each in self.constraints]
        return replace(self, objectives=objectives, constraints=constraints)

    def check_percentages(self, rows: pd.DataFrame) -> None:
        """Refuse a bound such as `80%` on a quantity whose values are already in per cent."""
        for constraint in self.constraints:
            _check_percentage(constraint, rows)

    def objective_values(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return a column for each objective. Arithmetic on a blank input is blank."""
        values = {each.quantity.label: each.quantity.values(rows.get) for each in self.objectives}
        return pd.DataFrame(values, index=rows.index)

    def have_objectives(self, rows: pd.DataFrame) -> np.ndarray:
        """Say which rows have a value for every objective."""
        return self.objective_values(rows).notna().all(axis=1).to_numpy()

    def costs(self, rows: pd.DataFrame) -> np.ndarray:
        """Return a column for each objective, signed so that lower is better."""
        return np.column_stack([objective.costs(rows.get) for objective in self.objectives])

    def violation(self, lookup: Lookup) -> np.ndarray:
        """Return the total relative violation of the constraints, which is 0 where all are met.

        `lookup` gives the values of each name: a table's `get` does. They may have any shape.
        """
        total = np.zeros(np.shape(lookup(self.space.names[0])))
        for constraint in self.constraints:
            total = total + constraint.excess(lookup)
        return total

    def are_feasible(self, rows: pd.DataFrame) -> np.ndarray:
        """Say which rows lie in the space and meet the constraints."""
        return (self.violation(rows.get) == 0) & self.space.contains(rows)

    def ranked(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows from best to worst: the Pareto front, other feasible ones, the rest."""
        if rows.empty or not self.objectives:
            return rows
        costs = self.costs(rows)
        violation = self.violation(rows.get) + ~self.space.contains(rows)
        feasible = np.flatnonzero(violation == 0)
        is_dominated = np.ones(len(rows), bool)
        is_dominated[feasible[pareto_front(costs[feasible])]] = False
        return rows.iloc[lexicographic_order(np.column_stack([violation, is_dominated, costs]))]

    def front(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows that no other beats in every objective, in the order of the first."""
        return rows.iloc[pareto_front(self.costs(rows))]


def narrowed(space: AnySpace, words: Vocabulary, where: Texts) -> AnySpace:
    """Return the part of a space that meets a user's constraints, which may name only inputs."""
    for text in name_list(where):
        constraint = parse_expression(text, words, is_condition=True)
        others = [name for name in constraint.names if name not in space.names]
        if others:
            raise InputError(f"here `where=` may name only inputs, and {others[0]} is not one")
        space = _narrowed_by(constraint, space, words)
    return space


def lexicographic_order(costs: np.ndarray) -> np.ndarray:
    """Return the positions of the rows, sorted by the first column, then the second, and so on."""
    return np.lexsort(costs.T[::-1])


def pareto_front(costs: np.ndarray) -> list[int]:
    """Return the positions of the non-dominated rows, in `lexicographic_order`."""
    front = []
    remaining = lexicographic_order(costs)
    while len(remaining):
        # Nothing that remains can dominate the first, so keep it and drop what it dominates.
        first = int(remaining[0])
        front.append(first)
        is_better_somewhere = (costs[remaining] < costs[first]).any(axis=1)
        remaining = remaining[is_better_somewhere]
    return front


def vocabulary(
    known: Collection[str],
    categories: Mapping[str, Collection[str]],
    units: Mapping[str, ColumnUnit],
) -> Vocabulary:
    """Return the quantities `known`. A name may be loosely spelled, or cut to its last word."""

    def find(name: str) -> str | None:
        wanted = simplified(standard_name(name))
        matches = [each for each in known if simplified(standard_name(each)) == wanted]
        if not matches:
            last_words = {each: simplified(each.rsplit("_")[-1]) for each in known}
            matches = [each for each in known if last_words[each] == simplified(name)]
        return matches[0] if len(matches) == 1 else None

    return Vocabulary(known, categories, units, find)


def model_vocabulary(space: ModelSpace) -> Vocabulary:
    """Return a model's targets and inputs, and the quantities that follow from them."""
    model = space.model
    known = [*model.targets, *space.names, *model.simulator.derived]
    if space.may_fail:
        known.append(FEASIBLE)
    categories = {column.name: column.categories for column in model.columns if column.categories}
    return vocabulary(known, categories, model.units)


def open_vocabulary(space: Space) -> Vocabulary:
    """Return a space's inputs, and take any other name for a result that the runs will give."""
    first_spellings = {simplified(name): name for name in space.names}

    def find(name: str) -> str:
        return first_spellings.setdefault(simplified(name), name)

    return Vocabulary(space.names, space.notation.categories, space.notation.units, find)


def _narrowed_by(constraint: Expression, space: AnySpace, words: Vocabulary) -> AnySpace:
    _check_percentage(constraint, space.examples)
    converted = constraint.in_units(words.units)
    return space.narrowed(functools.partial(_violation_of, converted))


def _violation_of(constraint: Expression, designs: pd.DataFrame) -> np.ndarray:
    return constraint.excess(designs.get)


def _check_percentage(constraint: Expression, rows: pd.DataFrame) -> None:
    if "%" not in constraint.text or len(constraint.names) != 1:
        return
    name = constraint.names[0]
    if "%" in name or not pd.api.types.is_numeric_dtype(rows[name]):
        return
    if rows[name].abs().median() > _LARGEST_FRACTION:
        raise InputError(f"{name} is not a fraction, so write its bound without %")
