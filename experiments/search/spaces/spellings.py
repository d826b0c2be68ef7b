"""Convert between the values that a search computes with and the texts that the user typed."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.support.errors import InputError
from somebus_sim.support.numbers.quantities import ColumnUnit, read_quantity
from somebus_sim.support.tables.labels import folded
from somebus_sim.support.tables.table import Table

Design = dict[str, Any]
"""The value of each input."""

LARGEST_EXACT = 2**53  # beyond this, a float does not hold every whole number


@dataclass(frozen=True)
class Spelling:
    """How the numbers of one input are written.

    Attributes:
        texts: The text that the user typed for each number, such as `1.50` or `1MB`.
        unit: The unit in which the numbers are held.
    """

    texts: Mapping[float, str] = field(default_factory=dict)
    unit: ColumnUnit = field(default_factory=ColumnUnit)

    def text(self, number: Any) -> str | None:
        """Return a number as the user typed it or would have, and `None` for a blank."""
        if pd.isna(number):
            return None
        return self.texts.get(number) or f"{number}{self.unit.name}"


class Notation:
    """How all the inputs of a design space are written.

    Args:
        examples: Designs that show every category, and the type of every number.
        spellings: The spelling of each numeric input that has one.

    Attributes:
        categories: For each input that holds labels, their texts.
        units: The unit of each input that has one.
    """

    def __init__(self, examples: pd.DataFrame, spellings: Mapping[str, Spelling]) -> None:
        self.categories: dict[str, list[str]] = {}
        self._names = list(examples.columns)
        self._spellings: dict[str, Spelling] = {}
        self._whole = {name for name in self._names if examples[name].dtype.kind in "iu"}
        for name in self._names:
            if examples[name].dtype.kind in "fiu":
                self._spellings[name] = spellings.get(name, Spelling())
            else:
                self.categories[name] = sorted(set(examples[name].map(str)))
        self.units = {name: each.unit for name, each in self._spellings.items() if each.unit.name}

    def frame(self, designs: list[Design]) -> pd.DataFrame:
        """Return designs as a table. A category keeps its type, so 1 beside `None` is not 1.0."""
        categories = pd.DataFrame(designs, columns=list(self.categories), dtype=object)
        return pd.DataFrame(designs, columns=self._names).assign(**dict(categories))

    def spelled(self, design: Design, names: Collection[str]) -> Design:
        """Return a design with the numbers of some inputs as the user typed them."""
        numeric = [name for name in names if name in self._spellings]
        return design | {name: self._text(name, design[name]) for name in numeric}

    def spelled_table(self, designs: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
        """Return a table with the numbers of some inputs as the user typed them."""
        texts = {}
        for name in names:
            if name in self._spellings:
                texts[name] = [self._text(name, number) for number in designs[name].tolist()]
        return designs.assign(**texts)

    def read(self, name: str, value: Any) -> Any:
        """Return a value of an earlier run as the space has it, or raise `InputError`."""
        if name in self.categories:
            return self._category(name, value)
        if pd.isna(value) or value == "":
            return math.nan
        if isinstance(value, str):
            value = self._number(name, value)
        if name in self._whole and value % 1 == 0:
            return int(value)
        return value

    def _text(self, name: str, number: Any) -> str | None:
        return self._spellings[name].text(self.read(name, number))

    def _category(self, name: str, value: Any) -> Any:
        """Return the one category that differs from a text only in case or spacing, if any."""
        if not isinstance(value, str) or value in self.categories[name]:
            return value
        alike = [each for each in self.categories[name] if folded(each) == folded(value)]
        return alike[0] if len(alike) == 1 else value

    def _number(self, name: str, text: str) -> float:
        unit = self._spellings[name].unit.name
        number = read_quantity(text, ".").to(unit)
        if number is None:
            raise InputError(f"{text!r} is not a quantity like 4{unit}")
        return number


def read_values(table: Table, name: str) -> tuple[pd.Series, Spelling]:
    """Return a column of text as numbers, or as labels if numbers would lose something."""
    texts = pd.Series(table.texts(name, optional=True), dtype=object)
    is_filled = (texts != "").to_numpy()
    typed = texts[is_filled]
    has_leading_zeros = typed.str.match(r"0\d").any()
    if typed.empty or has_leading_zeros or table.holds_numbered_labels(name):
        return texts, Spelling()

    filled = table.rows(is_filled)
    unit = filled.unit(name)
    numbers = filled.quantities_or_nan(name, unit.name) if unit else filled.numbers_or_nan(name)
    if not _are_faithful(numbers, typed):
        return texts, Spelling()

    values = pd.Series(numbers, typed.index).reindex(texts.index)
    if (numbers % 1 == 0).all() and abs(numbers).max() < LARGEST_EXACT:
        values = values.astype(int if is_filled.all() else "Int64")
    spelled = {}
    for number, text in zip(numbers.tolist(), typed, strict=True):
        if unit or _is_portable(text, number):
            spelled[number] = text
    return values, Spelling(spelled, unit or ColumnUnit())


def _are_faithful(numbers: np.ndarray, texts: pd.Series) -> bool:
    """Say whether every text is a number that loses no digit, and differs from the others."""
    is_too_long = texts.str.fullmatch(r"[-+]?\d+") & (abs(numbers) >= LARGEST_EXACT)
    are_distinct = len(set(numbers)) == texts.nunique()
    return bool(np.isfinite(numbers).all()) and are_distinct and not is_too_long.any()


def _is_portable(text: str, number: float) -> bool:
    """Say whether a program would read a text as the number. A spreadsheet's `0,5` is not so."""
    try:
        return text.endswith("%") or float(text) == number
    except ValueError:
        return False
