"""Numbers as spreadsheets spell them: decimal commas, grouped thousands, percentages."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

NO_NUMBER = frozenset({"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "–", "—"})
"""What programs and people write, here in lower case, for a number that is missing."""

# The minus sign becomes a hyphen, and spaces and apostrophes between thousands are dropped.
_PLAIN = str.maketrans("\u2212", "-", " \xa0\u202f\u2009'\u2019")
# 1,234 and 1.234 may each be a fraction or a thousand.
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}%?")
# For each decimal mark, the other sign is the one that separates thousands.
_THOUSANDS = {".": ",", ",": "."}


def _numeral_pattern(mark: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_THOUSANDS[mark]}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)"
    return re.compile(rf"[-+]?{digits}(?:[eE][-+]?\d+)?%?")


_NUMERALS = {mark: _numeral_pattern(mark) for mark in _THOUSANDS}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark, `.` or `,`, of the first unambiguous cell, or `None`."""
    for cell in cells:
        if ("," in cell or "." in cell) and not _EITHER.fullmatch(cell):
            marks = [mark for mark in _NUMERALS if not math.isnan(parse_number(cell, mark))]
            if len(marks) == 1:
                return marks[0]
    return None


def is_ambiguous(cell: str) -> bool:
    """Say whether a cell's comma could be a decimal mark or a thousands separator, as in 1,234."""
    return "," in cell and _EITHER.fullmatch(cell) is not None


def parse_numbers(cells: np.ndarray, mark: str) -> np.ndarray:
    """Return the cells as floats, given their decimal mark. Other text becomes NaN."""
    if mark == "." and "_" not in "".join(cells):  # float() would read 1_2 as twelve
        with suppress(ValueError):
            return cells.astype(float)
    codes, distinct = pd.factorize(cells)
    numbers = np.array([parse_number(cell, mark) for cell in distinct], dtype=float)
    return numbers[codes]


def parse_number(cell: str, mark: str) -> float:
    """Return one cell as a float, given its decimal mark, or else NaN."""
    if re.search(r"\d\s+(?!\d{3}(?!\d))\d", cell):  # two numbers, not grouped thousands
        return math.nan
    cell = cell.translate(_PLAIN)
    if not _NUMERALS[mark].fullmatch(cell):
        return math.nan
    digits = cell.rstrip("%").replace(_THOUSANDS[mark], "")
    number = float(digits.replace(mark, "."))
    return number / 100 if cell.endswith("%") else number
