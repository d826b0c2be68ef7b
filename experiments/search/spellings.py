"""Read an input's values as numbers, and keep the text that the user typed for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.support.quantities import ColumnUnit
from somebus_sim.support.tables.table import Table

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


def read_values(table: Table, name: str) -> tuple[pd.Series, Spelling]:
    """Return a column of text as numbers, or as labels if numbers would lose something."""
    texts = pd.Series(table.texts(name, optional=True), dtype=object)
    is_filled = (texts != "").to_numpy()
    typed = texts[is_filled]
    if typed.empty or typed.str.match(r"0\d").any() or table.holds_numbered_labels(name):
        return texts, Spelling()
    filled = table.rows(is_filled)
    unit = filled.unit(name)
    numbers = filled.quantities_or_nan(name, unit.name) if unit else filled.numbers_or_nan(name)
    is_huge = typed.str.fullmatch(r"[-+]?\d+") & (abs(numbers) >= LARGEST_EXACT)
    do_collide = len(set(numbers)) < typed.nunique()
    if not np.isfinite(numbers).all() or is_huge.any() or do_collide:
        return texts, Spelling()
    values = pd.Series(numbers, typed.index).reindex(texts.index)
    if (numbers % 1 == 0).all() and abs(numbers).max() < LARGEST_EXACT:
        values = values.astype(int if is_filled.all() else "Int64")
    pairs = zip(numbers.tolist(), typed, strict=True)
    spelled = {number: text for number, text in pairs if unit or _is_portable(text, number)}
    return values, Spelling(spelled, unit or ColumnUnit())


def _is_portable(text: str, number: float) -> bool:
    """Say whether a program would read a text as the number. A spreadsheet's `0,5` is not so."""
    try:
        return text.endswith("%") or float(text) == number
    except ValueError:
        return False
