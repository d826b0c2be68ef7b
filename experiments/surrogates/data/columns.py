"""Describe a model's inputs, and check new designs against that description."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.experiments.simulators.registry import SIMULATORS, spellings_of, standard_name
from somebus_sim.support.errors import InputError, simplified, truth_of, warn
from somebus_sim.support.numbers.quantities import ColumnUnit
from somebus_sim.support.tables.labels import folded
from somebus_sim.support.tables.table import Table
from somebus_sim.support.text import short_list

ENDS = ("", "_low", "_high")  # the suffixes of a prediction's column and of its interval's two
FEASIBLE = "feasible"  # the column of the probability that a run succeeds
EXTRAPOLATED = "extrapolated"  # the column that marks designs unlike any in the training table
_FEW_LEVELS = 16  # an input with no more whole values than this is taken to have only those


@dataclass(frozen=True)
class Column:
    """One input of a model, and the values that it had in training.

    Attributes:
        name: The input's name.
        categories: The values of a categorical input, or `None` for a numeric one.
        low: The least value of a numeric input.
        high: Its greatest value.
        whole: Whether its values were all whole numbers.
        levels: Those whole numbers, if there were only a few, as with cache sizes.
        unit: The unit of these numbers, if the table's cells had units.
        switch, absent_for: Another input, and its values for which this one does not apply.
        has_mixed_units: Whether the cells had several units, so that a bare number is ambiguous.
    """

    name: str
    categories: list[str] | None = None
    low: float = 0.0
    high: float = 0.0
    whole: bool = False
    levels: list[float] | None = None
    unit: str | None = None
    switch: str | None = None
    absent_for: list[Any] | None = None
    has_mixed_units: bool = False

    @classmethod
    def learn(cls, name: str, values: pd.Series) -> Self:
        """Describe an input from its values in the training data."""
        if not pd.api.types.is_numeric_dtype(values):
            return cls(name, sorted(set(values)))
        seen = np.unique(values.to_numpy(float)).tolist()
        whole = all(value.is_integer() for value in seen)
        levels = seen if whole and len(seen) <= _FEW_LEVELS else None
        return cls(name, low=seen[0], high=seen[-1], whole=whole, levels=levels)

    @classmethod
    def constant(cls, name: str, value: Any) -> Self:
        """Describe an input that had only one value."""
        return cls.learn(name, pd.Series([value]))

    def in_unit(self, unit: ColumnUnit | None) -> Self:
        """Return the description of an input whose numbers are in this unit."""
        if unit is None:
            return self
        return replace(self, unit=unit.name, has_mixed_units=unit.is_mixed)

    @property
    def stand_in(self) -> Any:
        """The value that the models are given where the input does not apply."""
        return self.categories[0] if self.categories else self.low

    @property
    def values_text(self) -> str:
        """Its categories, or its range."""
        if self.categories is not None:
            return short_list(self.categories)
        span = f"{self.low:g} to {self.high:g}" if self.high > self.low else f"{self.low:g}"
        return span + (self.unit or "")

    def is_absent(self, designs: Any) -> np.ndarray:
        """Say to which designs this input, which has a `switch`, does not apply."""
        return pd.Series(designs[self.switch]).isin(self.absent_for or ()).to_numpy()

    def read(self, table: Table, heading: str, advice: str = "") -> np.ndarray:
        """Return a table's column as numbers, or as the categories that the model knows."""
        if self.unit is not None:
            return self._read_quantities(table, heading, self.unit)
        if self.categories is None:
            return self._read_numbers(table, heading)
        codes, cells = pd.factorize(table.texts(heading))
        meanings = np.array([self._category(cell) for cell in cells], object)

        def problem(row: int) -> str:
            known = short_list(self.categories or ())
            return f"the model was not trained on {cells[codes[row]]!r}, only on {known}{advice}"

        table.refuse(pd.isna(meanings)[codes], heading, problem)
        return meanings[codes]

    def _read_numbers(self, table: Table, heading: str) -> np.ndarray:
        """Read numbers. An input that was only ever 0 or 1 also takes words such as `yes`."""
        is_flag = self.levels is not None and set(self.levels) <= {0, 1}
        if is_flag and not table.holds_numbers(heading):
            truths = [truth_of(cell) for cell in table.texts(heading)]
            if None not in truths:
                return np.array(truths, float)
        return table.numbers(heading)

    def _read_quantities(self, table: Table, heading: str, unit: str) -> np.ndarray:
        """Take bare numbers to be in `unit` only where no other unit could be meant."""
        if self.has_mixed_units or table.unit(heading, is_result=True):
            return table.quantities(heading, unit)
        numbers = table.quantities(heading, unit, bare=unit)
        if numbers.any():
            warn(f"{self.name} is given without a unit, and taken to be in {unit}")
        return numbers

    def _category(self, cell: str) -> str | None:
        """Try ever looser ways to read the cell, until one of them names a single category."""
        is_flag = None not in map(truth_of, self.categories or ())
        folds: list[Callable[[str], object]] = [str, folded, _words]
        if is_flag:
            folds.append(_truth)
        for spelling in (cell, *(each.meaning(self.name, cell) for each in SIMULATORS.values())):
            for fold in folds:
                matches = [each for each in self.categories or () if fold(each) == fold(spelling)]
                if len(matches) == 1:
                    return matches[0]
        return None

    def are_outside(self, values: np.ndarray) -> np.ndarray:
        """Say which of these values lie outside the training range."""
        if self.categories is not None:
            return np.zeros(len(values), bool)
        slack = 1e-9 * max(abs(self.low), abs(self.high))
        return (values < self.low - slack) | (values > self.high + slack)

    def warn_outside(self, values: np.ndarray) -> None:
        """Warn if any of these values lies outside the training range."""
        outside = values[self.are_outside(values)]
        if not len(outside):
            return
        more = f", as do {len(outside) - 1:,} more rows" if len(outside) > 1 else ""
        warn(
            f"{self.name} {outside[0]:g} lies outside what the model was trained on "
            f"({self.values_text}){more}"
        )


def _words(text: str) -> str:
    return re.sub(r"[\s_-]+", "", folded(text))


def _truth(text: str) -> bool | str:
    truth = truth_of(text)
    return text if truth is None else truth


def with_stand_ins(designs: pd.DataFrame, columns: Sequence[Column]) -> pd.DataFrame:
    """Return the designs as the models take them: an input that does not apply has a stand-in."""
    filled = {
        column.name: designs[column.name].mask(column.is_absent(designs), column.stand_in)
        for column in _switched(designs, columns)
    }
    return designs.assign(**filled)


def with_blanks(designs: pd.DataFrame, columns: Sequence[Column]) -> pd.DataFrame:
    """Return the designs as users see them: an input that does not apply is blank."""
    blanked = {
        column.name: designs[column.name].mask(column.is_absent(designs))
        for column in _switched(designs, columns)
    }
    return designs.assign(**blanked)


def _switched(designs: pd.DataFrame, columns: Sequence[Column]) -> list[Column]:
    return [each for each in columns if each.switch in designs and each.name in designs]


def heading_of(table: Table, name: str) -> str | None:
    """Return the heading under which a table holds the input `name`, or `None`."""
    return table.find(*spellings_of(name))


def column_named(columns: Sequence[Column], name: str) -> Column:
    """Return the input that `name` spells, exactly or loosely, or raise `InputError`."""
    for spelling in (str, simplified, standard_name):
        for column in columns:
            if spelling(column.name) == spelling(name):
                return column
    known = ", ".join(column.name for column in columns)
    raise InputError(f"the model has no input {name!r}; its inputs are {known}")
