"""Design spaces: the values that each input may take in a search."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.experiments.simulators.base import Simulator
from somebus_sim.experiments.surrogates.data.columns import (
    Column,
    column_named,
    with_stand_ins,
)
from somebus_sim.experiments.surrogates.model import Surrogate
from somebus_sim.support.errors import CommaList, InputError
from somebus_sim.support.tables.table import Table

Choices = Mapping[str, Any]
"""For an input: one value, a list of them, or a range written as `"0.1:2"`."""

_MOST_LEVELS = 5000
_MARGIN = 0.04  # of a range


@dataclass(frozen=True)
class Axis:
    """The values of one input: its `levels`, or without any, all numbers from `low` to `high`."""

    levels: np.ndarray | None
    low: float = 0.0
    high: float = 0.0
    whole: bool = False

    @classmethod
    def of(cls, column: Column, choice: Any, simulator: Simulator) -> Self:
        """Build the axis from a user's choice. With `None`, it spans the training data."""
        if choice is None:
            if listed := column.categories or column.levels:
                return cls(np.array(listed))
            return cls._range(column.low, column.high, column.whole)
        if isinstance(choice, CommaList) and column.categories is None and not column.whole:
            choice.refuse_decimal_commas(column.name)
        is_range = column.categories is None and isinstance(choice, str) and ":" in choice
        if isinstance(choice, str) or not isinstance(choice, Iterable):
            choice = choice.split(":", 1) if is_range else [choice]
        if not (choice := list(choice)):
            raise InputError(f"{column.name} needs at least one value")
        table = Table(pd.DataFrame({column.name: choice}), "", None)
        values = column.read(table, column.name, simulator.advice)
        for value in () if column.categories else values:
            if fault := simulator.value_fault(column.name, value):
                raise InputError(fault)
        column.warn_outside(values)
        if not is_range:
            return cls(pd.unique(values))
        if values[0] > values[1]:
            raise InputError(f"the range of {column.name} must go from low to high")
        return cls._range(values[0], values[1], column.whole and not (values % 1).any())

    @classmethod
    def _range(cls, low: float, high: float, whole: bool) -> Self:
        if low == high or (whole and high - low < _MOST_LEVELS):
            return cls(np.arange(low, high + 1) if low < high else np.array([low]))
        return cls(None, low, high, whole)

    @property
    def is_numeric(self) -> bool:
        """Whether the values are numbers rather than categories."""
        return self.levels is None or self.levels.dtype.kind == "f"

    def at(self, shares: np.ndarray) -> np.ndarray:
        """Map fractions from 0 to 1 onto the axis's values.

        The outer 1% at each end of a range maps to the end itself, so that samples include it.
        """
        if self.levels is not None:
            return self.levels.take((shares * len(self.levels)).astype(int), mode="clip")
        width = self.high - self.low
        digits = 0 if self.whole else 3 - math.floor(math.log10(width))
        return (self.low + width * (1.02 * shares - 0.01)).round(digits).clip(self.low, self.high)

    def steps(self, most: int) -> np.ndarray:
        """Return up to `most` evenly spaced values. Categories are always returned in full."""
        if self.levels is not None and (len(self.levels) <= most or not self.is_numeric):
            return self.levels
        return pd.unique(self.at(np.linspace(0, 1, most)))


@dataclass(frozen=True)
class Space:
    """A design space: an axis for each input, and the simulator that says what is possible."""

    axes: dict[str, Axis]
    simulator: Simulator
    columns: Sequence[Column] = ()

    @classmethod
    def of(cls, columns: list[Column], choices: Choices | None, simulator: Simulator) -> Self:
        """Build the space of these inputs from a user's choices, whose names may be loose."""
        chosen = {column_named(columns, name).name: each for name, each in (choices or {}).items()}
        axes = {c.name: Axis.of(c, chosen.get(c.name), simulator) for c in columns}
        return cls(axes, simulator, columns)

    @property
    def varying(self) -> list[str]:
        """The names of the inputs that have more than one value."""
        return [name for name, axis in self.axes.items() if len(axis.steps(2)) > 1]

    @property
    def size(self) -> float:
        """The number of combinations of values. It is infinite if an input is continuous."""
        counts = (math.inf if a.levels is None else len(a.levels) for a in self.axes.values())
        return math.prod(counts)

    def everything(self) -> pd.DataFrame:
        """Return every possible design, with any continuous input cut into fine steps."""
        levels = [axis.steps(_MOST_LEVELS) for axis in self.axes.values()]
        grid = pd.MultiIndex.from_product(levels, names=list(self.axes))
        return self.possible(
            with_stand_ins(grid.to_frame(index=False), self.columns).drop_duplicates()
        )

    def at(self, shares: np.ndarray) -> pd.DataFrame:
        """Map points of the unit cube, with a column for each axis, onto designs."""
        values = [axis.at(own) for axis, own in zip(self.axes.values(), shares.T, strict=True)]
        designs = pd.DataFrame(dict(zip(self.axes, values, strict=True)))
        sparse = self.simulator.sparse_input
        if sparse in self.axes and (levels := self.axes[sparse].levels) is not None:
            designs[sparse] = self.simulator.nearest_possible(designs, levels)
        return with_stand_ins(designs, self.columns)

    def sample(self, count: int, generator: np.random.Generator) -> pd.DataFrame:
        """Return up to `count` random designs, or all of them if the space is that small."""
        if self.size <= count:
            return self.everything()
        designs = self.at(generator.random((count, len(self.axes))))
        return self.possible(designs.drop_duplicates()).reset_index(drop=True)

    def possible(self, designs: pd.DataFrame) -> pd.DataFrame:
        """Leave out the designs that the simulator refuses. At least one must remain."""
        faults = self.simulator.faults(designs)
        if (faults != "").all():
            raise InputError(f"no such design can be built: {faults[0]}")
        return designs[faults == ""]


def with_whole_numbers(designs: pd.DataFrame, columns: list[Column]) -> pd.DataFrame:
    """Return the designs with integer columns for the inputs that are whole numbers."""
    present = [column.name for column in columns if column.whole and column.name in designs]
    whole = [name for name in present if not (designs[name] % 1).any()]
    return designs.astype({name: "int64" for name in whole if abs(designs[name]).max() < 2**62})


def as_in_the_table(designs: pd.DataFrame, columns: list[Column]) -> pd.DataFrame:
    """Return the designs with whole numbers, units and blanks as the model's table had them."""
    shown = with_whole_numbers(designs, columns)
    for column in (each for each in columns if each.name in designs):
        values = shown[column.name]
        if column.unit is not None:
            values = values.map(f"{{:.12g}}{column.unit}".format)
        if column.switch is not None:
            values = values.astype("Int64" if values.dtype.kind == "i" else values.dtype)
            values = values.mask(column.is_absent(designs))
        shown[column.name] = values
    return shown


def safe_chances(designs: pd.DataFrame, model: Surrogate, space: Space) -> np.ndarray:
    """Return the least chance of success among each design and its close neighbours.

    The best and the most informative designs tend to lie at the very edge of failure, which the
    model knows only roughly.
    """
    chances = model.chances(designs)
    for name, axis in space.axes.items():
        for step in (-_MARGIN, _MARGIN) if axis.levels is None else ():
            moved = (designs[name] + step * (axis.high - axis.low)).clip(axis.low, axis.high)
            chances = np.minimum(chances, model.chances(designs.assign(**{name: moved})))
    return chances


def are_likely_feasible(chances: np.ndarray) -> np.ndarray:
    """Say which chances of success are at least even, and nearly as good as the best."""
    return chances >= max(0.9 * chances.max(), 0.5)


def space_of(model: Surrogate, choices: Choices | None) -> Space:
    """Return a model's design space. An input that was constant in training cannot be changed."""
    if model.name == "elman":
        raise InputError("elman predicts sequences, not single designs; train another model")
    space = Space.of(model.columns, choices, model.simulator)
    for name, value in model.fixed.items():
        if list(space.axes[name].steps(2)) != [value]:
            raise InputError(f"the model was trained only on {name} {value}")
    return space
