"""The designs that a question ranges over."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.experiments.simulators.base import Simulator
from somebus_sim.experiments.surrogates.columns import Column, column_named
from somebus_sim.experiments.surrogates.model import Surrogate
from somebus_sim.support.errors import CommaList, InputError
from somebus_sim.support.tables.table import Table

Choices = Mapping[str, Any]
"""For an input: one value, a list of them, or a range written as `"0.1:2"`."""

_MOST_LEVELS = 5000


@dataclass(frozen=True)
class Axis:
    """An input's `levels`, or if there are none, all numbers from `low` to `high`."""

    levels: np.ndarray | None
    low: float = 0.0
    high: float = 0.0
    whole: bool = False

    @classmethod
    def of(cls, column: Column, choice: Any, simulator: Simulator) -> Self:
        if choice is None:
            listed = column.categories or column.levels
            return (
                cls(np.array(listed))
                if listed
                else cls._range(column.low, column.high, column.whole)
            )
        if isinstance(choice, CommaList) and column.categories is None and not column.whole:
            choice.refuse_decimal_commas(column.name)
        is_range = column.categories is None and isinstance(choice, str) and ":" in choice
        if isinstance(choice, str) or not isinstance(choice, Iterable):
            choice = choice.split(":", 1) if is_range else [choice]
        if not (choice := list(choice)):
            raise InputError(f"{column.name} needs at least one value")
        values = column.read(
            Table(pd.DataFrame({column.name: choice}), "", None), column.name, simulator.advice
        )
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
        return self.levels is None or self.levels.dtype.kind == "f"

    def at(self, shares: np.ndarray) -> np.ndarray:
        """The values at these shares of the way. Both ends are reached a little early."""
        if self.levels is not None:
            return self.levels[
                (shares * len(self.levels)).astype(int).clip(0, len(self.levels) - 1)
            ]
        width = self.high - self.low
        digits = 0 if self.whole else 3 - math.floor(math.log10(width))
        return (self.low + width * (1.02 * shares - 0.01)).round(digits).clip(self.low, self.high)

    def steps(self, most: int) -> np.ndarray:
        if self.levels is not None and (len(self.levels) <= most or not self.is_numeric):
            return self.levels
        return pd.unique(self.at(np.linspace(0, 1, most)))


@dataclass(frozen=True)
class Space:
    axes: dict[str, Axis]
    simulator: Simulator

    @classmethod
    def of(cls, columns: list[Column], choices: Choices | None, simulator: Simulator) -> Self:
        chosen = {column_named(columns, name).name: each for name, each in (choices or {}).items()}
        axes = {c.name: Axis.of(c, chosen.get(c.name), simulator) for c in columns}
        return cls(axes, simulator)

    @property
    def varying(self) -> list[str]:
        return [name for name, axis in self.axes.items() if len(axis.steps(2)) > 1]

    @property
    def size(self) -> float:
        return math.prod(
            math.inf if a.levels is None else len(a.levels) for a in self.axes.values()
        )

    def everything(self) -> pd.DataFrame:
        levels = [axis.steps(_MOST_LEVELS) for axis in self.axes.values()]
        return self.possible(
            pd.MultiIndex.from_product(levels, names=[*self.axes]).to_frame(index=False)
        )

    def at(self, shares: np.ndarray) -> pd.DataFrame:
        """Return a design for each row of shares, which say how far along each axis it lies."""
        designs = pd.DataFrame(
            {n: a.at(s) for (n, a), s in zip(self.axes.items(), shares.T, strict=True)}
        )
        sparse = self.simulator.sparse_input
        if sparse in self.axes and (levels := self.axes[sparse].levels) is not None:
            designs[sparse] = self.simulator.nearest_possible(designs, levels)
        return designs

    def sample(self, count: int, generator: np.random.Generator) -> pd.DataFrame:
        """All the designs, if there are no more than `count`."""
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
    whole = [
        c.name for c in columns if c.whole and c.name in designs and not (designs[c.name] % 1).any()
    ]
    return designs.astype({name: "int64" for name in whole if abs(designs[name]).max() < 2**62})


def space_of(model: Surrogate, choices: Choices | None) -> Space:
    """An input that the model saw at one value keeps it: the model knows nothing of others."""
    if model.name == "elman":
        raise InputError("elman predicts sequences, not single designs; train another model")
    space = Space.of(model.columns, choices, model.simulator)
    for name, value in model.fixed.items():
        if list(space.axes[name].steps(2)) != [value]:
            raise InputError(f"the model was trained only on {name} {value}")
    return space
