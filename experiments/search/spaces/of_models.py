"""The design space of a trained model: by default, the values that it was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.spaces.dimensions import Choices, Dimension, as_range
from somebus_sim.experiments.search.spaces.ranges import Ranges
from somebus_sim.experiments.search.spaces.spellings import LARGEST_EXACT
from somebus_sim.experiments.simulators.registry import PLAIN_TABLE
from somebus_sim.experiments.surrogates.data.columns import (
    Column,
    column_named,
    with_blanks,
    with_stand_ins,
)
from somebus_sim.experiments.surrogates.model import Surrogate
from somebus_sim.support.errors import CommaList, InputError, as_list
from somebus_sim.support.tables.table import Table

_SAFETY_MARGIN = 0.04  # how far a design should stay from failure, as a fraction of each range
_NEARLY_THE_BEST = 0.9  # a share of the highest probability of success


@dataclass(frozen=True, eq=False)
class ModelSpace(Ranges):
    """Designs that a model can predict. An input that does not apply to a design is blank."""

    model: Surrogate

    @classmethod
    def of(cls, model: Surrogate, choices: Choices | None) -> Self:
        """Return the space in which some inputs, whose names may be loose, take chosen values."""
        if model.name == "elman":
            raise InputError("elman predicts sequences, not single designs; train another model")
        dimensions = {column.name: trained_dimension(column) for column in model.columns}
        dimensions |= chosen_dimensions(model, choices or {})
        return cls(dimensions, model, simulator=model.simulator)

    @property
    def may_fail(self) -> bool:
        """Whether the model has learned which runs fail."""
        return "failed" in self.model.settings

    def success_probabilities(self, designs: pd.DataFrame) -> np.ndarray:
        """Return the least probability of success among each design and its close neighbours.

        The best and the most informative designs tend to lie at the very edge of failure, which the
        model knows only roughly.
        """
        least = self.model.success_probabilities(designs)
        if not self.may_fail:
            return least
        for name, dimension in self.dimensions.items():
            if dimension.is_discrete:
                continue
            fractions = dimension.fractions_of(designs[name].fillna(dimension.low))
            for step in (-_SAFETY_MARGIN, _SAFETY_MARGIN):
                moved = designs.assign(**{name: dimension.at((fractions + step).clip(0, 1))})
                least = np.minimum(least, self.model.success_probabilities(moved))
        return least

    def complete(self, designs: pd.DataFrame) -> pd.DataFrame:
        """Return designs as a simulator takes them: without blanks, and with counts as integers."""
        designs = with_stand_ins(designs, self.model.columns)
        counts = []
        for column in self.model.columns:
            if column.whole and column.name in designs and _are_integers(designs[column.name]):
                counts.append(column.name)
        return designs.astype(dict.fromkeys(counts, "int64"))

    def as_in_the_table(self, designs: pd.DataFrame) -> pd.DataFrame:
        """Return designs with whole numbers, units and blanks as the model's table had them."""
        shown = self.complete(designs)
        for column in self.model.columns:
            if column.name not in designs:
                continue
            values = shown[column.name]
            if column.unit is not None:
                values = values.map("{:.12g}".format).astype(str) + column.unit
            if column.switch is not None:
                if values.dtype.kind == "i":
                    values = values.astype("Int64")  # this type can hold blanks
                values = values.mask(column.is_absent(designs))
            shown[column.name] = values
        return shown

    def _designs(self, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
        numeric = [name for name, each in self.dimensions.items() if each.is_numeric]
        designs = pd.DataFrame(columns).astype(dict.fromkeys(numeric, float))
        return with_blanks(designs, self.model.columns)

    def _faults(self, designs: pd.DataFrame) -> np.ndarray:
        return super()._faults(with_stand_ins(designs, self.model.columns))


def are_likely_to_succeed(probabilities: np.ndarray) -> np.ndarray:
    """Say which probabilities of success are at least a half, and nearly as good as the best."""
    return probabilities >= max(_NEARLY_THE_BEST * probabilities.max(), 0.5)


def trained_dimension(column: Column) -> Dimension:
    """Return the values that a model's input had in training."""
    levels: list[Any] | None = column.categories or column.levels
    if levels:
        return Dimension(tuple(levels))
    is_whole = column.whole and max(-column.low, column.high) <= LARGEST_EXACT
    return Dimension.between(column.name, column.low, column.high, is_whole)


def chosen_dimensions(model: Surrogate, choices: Choices) -> dict[str, Dimension]:
    """Read a user's choices in the model's own names, units and categories."""
    dimensions = {}
    for name, given in choices.items():
        column = column_named(model.columns, name)
        if given is None:
            continue
        dimension = _chosen_dimension(model, column, given)
        if column.name in model.fixed and dimension.levels != (model.fixed[column.name],):
            fixed = f"{column.name} {model.fixed[column.name]}"
            raise InputError(f"the model was trained only on {fixed}")
        dimensions[column.name] = dimension
    return dimensions


def _chosen_dimension(model: Surrogate, column: Column, given: Any) -> Dimension:
    name = column.name
    if column.categories is not None:
        categories = _read(model, column, as_list(name, given))
        return Dimension(tuple(dict.fromkeys(categories)))

    stated = as_range(name, given)
    if stated is None:
        if isinstance(given, CommaList) and not column.whole:
            given.refuse_decimal_commas(name)
        return Dimension(tuple(sorted(set(_read(model, column, as_list(name, given))))))

    low, high = _read(model, column, [stated.low, stated.high])
    # A simulator may refuse fractions of a count, however the ends are written.
    is_whole = column.whole and (stated.has_integer_ends or model.simulator is not PLAIN_TABLE)
    return Dimension.between(name, low, high, is_whole, stated.is_logarithmic)


def _read(model: Surrogate, column: Column, given: list[Any]) -> list[Any]:
    """Return a user's values for one input as the model has them, or raise `InputError`."""
    table = Table(pd.DataFrame({column.name: given}), "", None)
    values = column.read(table, column.name, model.simulator.advice)
    if column.categories is None:
        for value in values:
            fault = model.simulator.value_fault(column.name, value)
            if fault:
                raise InputError(fault)
    column.warn_outside(values)
    return values.tolist()


def _are_integers(values: pd.Series) -> bool:
    return bool(((values % 1 == 0) & (abs(values) <= LARGEST_EXACT)).all())
