"""Write values as text, and lay out the tables of a report."""

import math
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real

import numpy as np
import pandas as pd

from somebus_sim.support.text import short_list

_MISSING = "–"
# Widths are counted in characters.
_LONG_TEXT = 18  # a longer text is wrapped, so that a first column leaves room on a phone
_CELL_PADDING = 2
_PHONE_WIDTH = 44
_PRINTED_WIDTH = 88  # what fits across A4 in a wide, bold font
_EXACT_DIGITS = 15  # a double holds so many; further ones are only rounding error
_MOST_ITEMS = 50  # of a setting that is a list


def cell_text(value: object) -> str:
    """Format a value for a table: a number with a few significant digits, or a dash if missing."""
    if value is None or value is pd.NA or (isinstance(value, Real) and math.isnan(value)):
        return _MISSING
    if not isinstance(value, Real) or isinstance(value, bool):
        return str(value)
    number = float(value)
    if isinstance(value, Integral) or number == 0 or 1e4 <= abs(number) < 1e12:
        return f"{number + 0:,.0f}"  # adding zero turns -0.0 into 0.0
    if 1 <= abs(number) < 1e4:
        return f"{number:,.2f}"
    return f"{number:#.3g}"


def brief_text(value: object) -> str:
    """Format a value as `cell_text` does, but give a large number no more than four digits."""
    if isinstance(value, float) and 1000 <= abs(value) < 1e4:
        return f"{value:,.0f}"
    if isinstance(value, float) and 100 <= abs(value) < 1000:
        return f"{value:,.1f}"
    return cell_text(value)


def exact_text(value: object) -> str:
    """Format a value without rounding it, as for an input that a reader may type in again."""
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real) and not math.isnan(value):
        return f"{value:.{_EXACT_DIGITS}g}"
    return cell_text(value)


def percent_text(fraction: float | None) -> str:
    """Format a fraction as a percentage, such as 34% or 2.5%. Only 0 and 1 read 0% and 100%."""
    if fraction is None or pd.isna(fraction):
        return _MISSING
    percent = 100 * fraction
    if 0 < percent < 0.1:
        return "<0.1%"
    if 99.9 < percent < 100:
        return ">99.9%"
    if 0 < abs(percent) < 10 or 99 < percent < 100:
        return f"{percent:.1f}%"
    return f"{percent + 0:,.0f}%"


def with_minus(number: str) -> str:
    """Give a written number a true minus sign, as the intervals beside it have."""
    return f"−{number[1:]}" if number.startswith("-") else number


def setting_text(value: object) -> str:
    """Write a setting in words. The text is empty for one that says nothing, such as `{}`."""
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Mapping):
        texts = {name: setting_text(each) for name, each in value.items()}
        return "; ".join(f"{name}: {text}" for name, text in texts.items() if text)
    if isinstance(value, list | tuple | range | np.ndarray):
        return short_list(filter(None, map(setting_text, value)), _MOST_ITEMS)
    return exact_text(value)


@dataclass(frozen=True)
class Column:
    """A column of a table, as text."""

    heading: str
    cells: list[str]
    is_numeric: bool

    @cached_property
    def kind(self) -> str:
        """The column's classes in the style sheet."""
        alignment = "number" if self.is_numeric else "text"
        return f"{alignment} long" if self._unwrapped_width > _LONG_TEXT else alignment

    @property
    def width(self) -> int:
        """The least width that the column needs."""
        return min(self._unwrapped_width, _LONG_TEXT) + _CELL_PADDING

    @cached_property
    def _unwrapped_width(self) -> int:
        """The width of the longest cell, or of the heading's longest word."""
        return max(map(_text_width, [*self.cells, *self.heading.split()]), default=0)


@dataclass(frozen=True)
class Table:
    """A table, as text.

    Attributes:
        columns: Its columns, of which the first names the rows.
        best: The positions of the highlighted rows.
    """

    columns: list[Column]
    best: set[int]

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        best: Collection[int],
        percent: Collection[str],
        exact: Collection[str],
    ) -> "Table":
        """Format a data frame; see `Page.table`."""
        columns = []
        for name, values in frame.items():
            if name in percent:
                cells = [percent_text(value) for value in values]
            elif name in exact:
                cells = [exact_text(value) for value in values]
            else:
                cells = [brief_text(value) for value in values]
            is_numeric = pd.api.types.is_numeric_dtype(values)
            if is_numeric and name not in exact:  # an exact value may be pasted into a command
                cells = [with_minus(cell) for cell in cells]
            columns.append(Column(str(name), cells, is_numeric))
        return cls(columns, set(best))

    @property
    def fits_a_phone(self) -> bool:
        """Whether a phone shows every column at once."""
        return _width(self.columns) <= _PHONE_WIDTH

    @cached_property
    def printed_parts(self) -> list[list[Column]]:
        """For a table that is too wide for paper, narrower ones that repeat its first column."""
        if _width(self.columns) <= _PRINTED_WIDTH:
            return []
        names, *others = self.columns
        parts = [[names]]
        for column in others:
            if _width([*parts[-1], column]) > _PRINTED_WIDTH:
                parts.append([names])
            parts[-1].append(column)
        return parts

    def words(self) -> list[str]:
        """Return the texts in which a reader may meet a term."""
        texts = [column.heading for column in self.columns]
        for column in self.columns:
            if not column.is_numeric:
                texts.extend(column.cells)
        return texts


def _width(columns: list[Column]) -> int:
    return sum(column.width for column in columns)


def _text_width(text: str) -> int:
    """Return the width of a text, in which a Chinese, Japanese or Korean letter counts twice."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
