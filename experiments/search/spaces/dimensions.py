"""The values that one input may take, and the ways in which a user states them."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.spaces.spellings import LARGEST_EXACT, Spelling, read_values
from somebus_sim.support.errors import CommaList, InputError, as_list, warn
from somebus_sim.support.numbers.quantities import (
    common_unit,
    is_spelled_as_quantity,
    read_quantity,
)
from somebus_sim.support.numbers.units import unit_named
from somebus_sim.support.tables.table import Table
from somebus_sim.support.text import short_list

Choices = Mapping[str, Any]
"""For each input: a value, a list of values, or a range such as `(1, 64)` or `"1:64:log"`."""

_INTEGER_AND_UNIT = re.compile(r"[-+]?\d+[^\d.,]*")
_LARGEST_END = 1e100  # the square of a value must not overflow
_MAX_DISCRETE = 5000  # a range of more whole numbers is treated like a continuous one
_MARGIN = 0.02  # this fraction at each end of a continuous range maps to the end itself
_SIGNIFICANT_DIGITS = 4  # of a continuous value, so that a design can be read and typed
_MAX_EXACT_POWER = 22  # up to 10²², a power of ten is an exact float


class Range(NamedTuple):
    """A range as the user gave it. Its ends are numbers, or texts such as `64kB`."""

    low: Any
    high: Any
    is_logarithmic: bool

    @property
    def has_integer_ends(self) -> bool:
        """Whether both ends are written as integers, as in `1:8` but not in `1.0:8.0`."""
        return all(_INTEGER_AND_UNIT.fullmatch(str(end)) for end in (self.low, self.high))


@dataclass(frozen=True)
class Dimension:
    """One input's `levels` or, without any, all numbers from `low` to `high`.

    If it `is_rounded`, a continuous range gives only values that are short enough to type.
    """

    levels: tuple[Any, ...] = ()
    low: float = 0.0
    high: float = 0.0
    is_whole: bool = False
    is_logarithmic: bool = False
    is_rounded: bool = True
    spelling: Spelling = field(default_factory=Spelling)

    @classmethod
    def between(
        cls, name: str, low: float, high: float, is_whole: bool, is_logarithmic: bool = False
    ) -> Self:
        """Return a range. It has only whole numbers if it `is_whole` and its ends are."""
        if not -_LARGEST_END < low <= high < _LARGEST_END:
            raise InputError(f"the range of {name} must go from low to high")
        if is_logarithmic and low <= 0:
            raise InputError(f"the logarithmic range of {name} must lie above 0")
        is_whole = is_whole and low % 1 == 0 and high % 1 == 0
        if is_whole:
            low = int(low)
            high = int(high)
        if is_whole and max(-low, high) > LARGEST_EXACT:
            raise InputError(f"a range of whole numbers ends at 2^53; list the values of {name}")
        if low == high:
            return cls(levels=(low,))
        return cls(low=low, high=high, is_whole=is_whole, is_logarithmic=is_logarithmic)

    @property
    def size(self) -> float:
        """How many values it has."""
        if self.levels:
            return len(self.levels)
        return self.high - self.low + 1 if self.is_whole else math.inf

    @property
    def is_discrete(self) -> bool:
        """Whether its values are few enough to be treated one by one."""
        return bool(self.levels) or self.size <= _MAX_DISCRETE

    @property
    def is_numeric(self) -> bool:
        """Whether its values are numbers rather than categories."""
        return all(_is_number(level) for level in self.levels)

    @property
    def values(self) -> np.ndarray:
        """All its values, if they can be counted. Each keeps its type, as in `[1, None]`."""
        if not self.levels:
            return np.arange(int(self.low), int(self.high) + 1)
        return np.array(self.levels, dtype=None if self.is_numeric else object)

    def steps(self, most: int) -> np.ndarray:
        """Return up to `most` evenly spaced values. Categories are always returned in full."""
        if self.size <= most or not self.is_numeric:
            return self.values
        fractions = np.linspace(0, 1, most)
        if self.size == math.inf:
            fractions = _with_margins(fractions)
        return pd.unique(self.at(fractions))

    def at(self, fractions: np.ndarray) -> np.ndarray:
        """Map fractions from 0 to 1 onto the values."""
        if self.levels:
            positions = (fractions * len(self.levels)).astype(int)
            return self.values.take(positions, mode="clip")
        if self.is_whole:
            # Reaching almost half a step beyond each end makes it as likely as the other values.
            values = self._interpolated(self.low - 0.49, self.high + 0.49, fractions)
            return values.round().clip(self.low, self.high).astype(int)
        values = self._interpolated(self.low, self.high, (1 + 2 * _MARGIN) * fractions - _MARGIN)
        if self.is_rounded:
            values = self._shortened(values)
        return values.clip(self.low, self.high)

    def fractions_of(self, values: pd.Series) -> np.ndarray:
        """Undo `at`, roughly. In a range, a blank gives NaN."""
        if self.levels:
            positions = pd.Index(self.levels, dtype=object).get_indexer(values.astype(object))
            return (positions + 0.5) / len(self.levels)
        scale = np.log if self.is_logarithmic else np.asarray
        numbers = values.to_numpy(float).clip(self.low)
        fractions = (scale(numbers) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return fractions if self.is_whole else _with_margins(fractions)

    def contains(self, values: pd.Series) -> np.ndarray:
        """Say which values are among its own."""
        if not self.levels:
            return values.astype(float).between(self.low, self.high).to_numpy()
        is_blank = values.isna() & (None in self.levels)
        is_spelled_alike = values.map(str).isin([str(level) for level in self.levels])
        return (values.isin(self.levels) | is_spelled_alike | is_blank).to_numpy(bool)

    def _interpolated(self, low: float, high: float, fractions: np.ndarray) -> np.ndarray:
        if self.is_logarithmic:
            return low * (high / low) ** fractions
        return low + (high - low) * fractions

    def _shortened(self, values: np.ndarray) -> np.ndarray:
        """Round to a few digits of the range's width, or on a logarithmic scale of each value."""
        magnitudes = np.full(len(values), self.high - self.low)
        if self.is_logarithmic:
            magnitudes = np.minimum(values, magnitudes)
        decimals = _SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(magnitudes)).astype(int)
        for count in np.unique(decimals):
            values[decimals == count] = _rounded(values[decimals == count], count)
        return values


def as_range(name: str, given: Any) -> Range | None:
    """Return the range that `(1, 64)`, `"1:64"` or `"1kB:1MB:log"` states, or else `None`."""
    if isinstance(given, str):
        parts = [part.strip() for part in given.split(":", 2)]
        are_numbers = [is_spelled_as_quantity(part) for part in parts]
    elif isinstance(given, tuple):
        parts = list(given)
        are_numbers = [isinstance(part, Real) and not isinstance(part, bool) for part in parts]
        if len(parts) > 2 and all(are_numbers):  # three numbers are a list
            return None
    else:
        return None
    if are_numbers[:2] != [True, True]:
        return None
    low, high, *scale = parts
    if scale not in ([], ["log"]):
        raise InputError(
            f"write the range of {name} as LOW:HIGH or LOW:HIGH:log, or give a list of values"
        )
    return Range(low, high, is_logarithmic=bool(scale))


def choices_text(choices: Choices) -> str:
    """Write a user's choices in words, as in `load 0.1 to 0.5; nodes 16, 64`."""
    parts = []
    for name, given in choices.items():
        if given is None:
            continue
        stated = as_range(name, given)
        if stated is None:
            parts.append(f"{name} {short_list(as_list(name, given))}")
        elif stated.is_logarithmic:
            parts.append(f"{name} {stated.low} to {stated.high}, on a logarithmic scale")
        else:
            parts.append(f"{name} {stated.low} to {stated.high}")
    return "; ".join(parts)


def read_dimension(name: str, given: Any, is_whole: bool | None = None) -> Dimension:
    """Read a value, a list or a range, whose own spelling must show its type and unit.

    Args:
        name: The input, for messages.
        given: One entry of `Choices`.
        is_whole: Whether the input takes only whole numbers. If that is not known, a range between
            two integers does.
    """
    stated = as_range(name, given)
    if stated is None:
        return _read_list(name, given)
    if is_whole is None:
        is_whole = stated.has_integer_ends
    if isinstance(given, str):
        dimension = _read_typed_range(name, given, stated, is_whole)
    else:
        dimension = Dimension.between(
            name, stated.low, stated.high, is_whole, stated.is_logarithmic
        )
    if dimension.is_whole and (dimension.low, dimension.high) == (0, 1):
        warn(f"{name} takes only 0 and 1; for the numbers between them write 0.0:1.0")
    return dimension


def _read_typed_range(name: str, text: str, stated: Range, is_whole: bool) -> Dimension:
    """Read a range whose ends are texts. It is held in the smaller of their units."""
    ends = [read_quantity(stated.low, "."), read_quantity(stated.high, ".")]
    if not all(unit_named(end.unit).is_known for end in ends if end.unit):
        return Dimension(levels=(text,))  # a label, such as 2d:4x
    unit = common_unit(ends)
    numbers = []
    for end in ends:
        number = end.to(unit.name)
        lacks_its_unit = unit.name and end.number and not end.unit
        if number is None or lacks_its_unit:
            raise InputError(f"give both ends of the range of {name} units that fit")
        numbers.append(number)
    low, high = numbers
    dimension = Dimension.between(name, low, high, is_whole, stated.is_logarithmic)
    texts = {low: stated.low} if low == high else {}
    return replace(dimension, spelling=Spelling(texts, unit))


def _read_list(name: str, given: Any) -> Dimension:
    if isinstance(given, CommaList):
        _warn_of_decimal_comma(name, given)
    levels = tuple(dict.fromkeys(as_list(name, given)))
    if all(isinstance(level, str) for level in levels):
        typed = _read_typed_list(name, levels)
        # In a Python list, a text such as "1.5" is meant as text.
        if isinstance(given, str | CommaList) or typed.spelling.unit.name:
            return typed
    if not all(_is_number(level) for level in levels):
        return Dimension(levels)
    texts = {level: str(level) for level in levels}
    return Dimension(tuple(sorted(levels)), spelling=Spelling(texts))


def _read_typed_list(name: str, texts: Iterable[str]) -> Dimension:
    table = Table(pd.DataFrame({name: list(texts)}, dtype=object), "", None)
    values, spelling = read_values(table, name)
    if values.dtype == object or values.isna().any():
        return Dimension(tuple(table.texts(name, optional=True)))
    return Dimension(tuple(sorted(values.tolist())), spelling=spelling)


def _warn_of_decimal_comma(name: str, given: CommaList) -> None:
    if len(given) == 2 and given[0] == "0" and given[1] != "1" and given[1].isdecimal():
        warn(f"{name} takes the values 0 and {given[1]}; for one number write 0.{given[1]}")


def _with_margins(fractions: np.ndarray) -> np.ndarray:
    """Squeeze fractions of a continuous range into the part that lies between the margins."""
    return (fractions + _MARGIN) / (1 + 2 * _MARGIN)


def _rounded(values: np.ndarray, decimals: int) -> np.ndarray:
    """Round so that each value prints with no more decimals, as `1e-30` and not `9.99…e-31`."""
    if abs(decimals) <= _MAX_EXACT_POWER:
        return values.round(decimals) + 0.0  # adding zero turns −0.0 into 0.0
    return np.array([round(value, int(decimals)) for value in values.tolist()])


def _is_number(value: Any) -> bool:
    """Say whether a value is a number that a float holds exactly."""
    if isinstance(value, Integral):
        return not isinstance(value, bool) and abs(int(value)) <= LARGEST_EXACT
    return isinstance(value, Real)
