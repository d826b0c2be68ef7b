"""The values that one input of a search may take."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.spellings import LARGEST_EXACT, Spelling, read_values
from somebus_sim.support.errors import CommaList, InputError, as_list, warn
from somebus_sim.support.quantities import UNIT, common_unit, read_quantity
from somebus_sim.support.tables.table import Table
from somebus_sim.support.units import unit_named

_END = rf"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?+)\s*({UNIT})?\s*"
_RANGE = re.compile(rf"({_END}):({_END})(?::(.*))?")
_MARGIN = 0.02  # of a continuous range; so much at each end maps to the end itself
_DIGITS = 4  # of a design, so that it can be read and typed


@dataclass(frozen=True)
class Dimension:
    """One input's `levels` or, without any, all numbers from `low` to `high`."""

    levels: tuple[Any, ...] = ()
    low: float = 0.0
    high: float = 0.0
    is_whole: bool = False
    is_logarithmic: bool = False
    spelling: Spelling = field(default_factory=Spelling)

    @classmethod
    def of(cls, name: str, given: Any, may_be_whole: bool = True) -> Self:
        """Read a value, a list, or a range as `(1, 64)`, `"1:64"` or `"1kB:64kB:log"`."""
        if isinstance(given, str) and (match := _RANGE.fullmatch(given)):
            return cls._typed_range(name, match, may_be_whole)
        if _is_range(given):
            return cls._range(name, given, may_be_whole)
        if isinstance(given, CommaList):
            _warn_of_decimal_comma(name, given)
        levels = tuple(dict.fromkeys(as_list(name, given)))
        if all(isinstance(each, str) for each in levels):
            typed = cls._typed_levels(name, levels)
            # In a Python list, a text such as "1.5" is meant as text.
            if isinstance(given, str | CommaList) or typed.spelling.unit.name:
                return typed
        if not all(map(_is_number, levels)):
            return cls(levels)
        return cls(tuple(sorted(levels)), spelling=Spelling({each: str(each) for each in levels}))

    @classmethod
    def _typed_levels(cls, name: str, texts: Iterable[str]) -> Self:
        table = Table(pd.DataFrame({name: list(texts)}, dtype=object), "", None)
        values, spelling = read_values(table, name)
        if values.dtype == object or values.isna().any():
            return cls(tuple(table.texts(name, optional=True)))
        return cls(tuple(sorted(values.tolist())), spelling=spelling)

    @classmethod
    def _typed_range(cls, name: str, match: re.Match[str], may_be_whole: bool) -> Self:
        low, low_numeral, low_unit, high, high_numeral, high_unit, scale = match.groups()
        if not all(unit_named(unit).is_known for unit in (low_unit, high_unit) if unit):
            return cls((match[0],))  # a label, such as 2d:4x
        quantities = [read_quantity(end, ".") for end in (low, high)]
        unit = common_unit(quantities)
        ends: list[float] = []
        for quantity, numeral in zip(quantities, (low_numeral, high_numeral), strict=True):
            number = quantity.to(unit.name)
            if number is None or (unit.name and quantity.number and not quantity.unit):
                raise InputError(f"give both ends of the range of {name} units that fit")
            is_whole = re.fullmatch(r"[-+]?\d+", numeral) and number % 1 == 0
            ends.append(int(number) if is_whole else number)
        given = tuple(ends) if scale is None else (*ends, scale.strip())
        texts = {ends[0]: low.strip()} if ends[0] == ends[1] else {}
        dimension = cls._range(name, given, may_be_whole)
        return replace(dimension, spelling=Spelling(texts, unit))

    @classmethod
    def _range(cls, name: str, given: tuple[Any, ...], may_be_whole: bool) -> Self:
        low, high, *scale = given
        if scale not in ([], ["log"]):
            raise InputError(
                f"write the range of {name} as LOW:HIGH or LOW:HIGH:log, or give a list of values"
            )
        if not -1e100 < low <= high < 1e100 or (scale and low <= 0):
            above_zero = ", above 0" if scale else ""
            raise InputError(f"the range of {name} must go from low to high{above_zero}")
        is_whole = may_be_whole and isinstance(low, Integral) and isinstance(high, Integral)
        if is_whole and max(-low, high) > LARGEST_EXACT:
            raise InputError(f"a range of whole numbers ends at 2^53; list the values of {name}")
        if is_whole and (low, high) == (0, 1):
            warn(f"{name} takes only 0 and 1; for the numbers between them write 0.0:1.0")
        return cls((low,)) if low == high else cls((), low, high, is_whole, bool(scale))

    @property
    def size(self) -> float:
        """How many values it has."""
        return len(self.levels) or (self.high - self.low + 1 if self.is_whole else math.inf)

    @property
    def values(self) -> np.ndarray:
        """All its values, where they can be counted. Each keeps its type, as in `[1, None]`."""
        if not self.levels:
            return np.arange(int(self.low), int(self.high) + 1)
        return np.array(self.levels, None if all(map(_is_number, self.levels)) else object)

    def at(self, shares: np.ndarray) -> np.ndarray:
        """Map fractions from 0 to 1 onto the values."""
        if self.levels:
            return self.values.take((shares * len(self.levels)).astype(int), mode="clip")
        if self.is_whole:  # each end gets as wide a share as the numbers between
            values = self._between(self.low - 0.49, self.high + 0.49, shares)
            return values.round().clip(self.low, self.high).astype(int)
        values = self._between(self.low, self.high, (1 + 2 * _MARGIN) * shares - _MARGIN)
        width = self.high - self.low
        sizes = np.minimum(values, width) if self.is_logarithmic else np.full(len(values), width)
        decimals = _DIGITS - 1 - np.floor(np.log10(sizes)).astype(int)
        for count in np.unique(decimals):
            values[decimals == count] = _rounded(values[decimals == count], count)
        return values.clip(self.low, self.high)

    def _between(self, low: float, high: float, shares: np.ndarray) -> np.ndarray:
        return low * (high / low) ** shares if self.is_logarithmic else low + (high - low) * shares

    def has(self, values: pd.Series) -> np.ndarray:
        """Say which values are among its own."""
        if not self.levels:
            return values.astype(float).between(self.low, self.high).to_numpy()
        is_blank = values.isna() & (None in self.levels)
        is_spelled_alike = values.map(str).isin([*map(str, self.levels)])
        return (values.isin(self.levels) | is_spelled_alike | is_blank).to_numpy(bool)

    def share_of(self, values: pd.Series) -> np.ndarray:
        """Undo `at`, roughly. A blank gives NaN in a range."""
        if self.levels:
            places = pd.Index(self.levels, dtype=object).get_indexer(values.astype(object))
            return (places + 0.5) / len(self.levels)
        warp = np.log if self.is_logarithmic else np.asarray
        low = warp(self.low)
        high = warp(self.high)
        shares = np.asarray((warp(values.astype(float).clip(self.low)) - low) / (high - low))
        return shares if self.is_whole else (shares + _MARGIN) / (1 + 2 * _MARGIN)


def _rounded(values: np.ndarray, decimals: int) -> np.ndarray:
    """Round so that each value prints with no more decimals, as `1e-30` and not `9.99…e-31`."""
    if abs(decimals) <= 22:  # up to here a power of ten is exact
        return values.round(decimals) + 0.0
    return np.array([round(each, int(decimals)) for each in values.tolist()])


def _is_number(value: Any) -> bool:
    """Say whether a value is a number that a float holds exactly."""
    if isinstance(value, Integral):
        return not isinstance(value, bool) and abs(int(value)) <= LARGEST_EXACT
    return isinstance(value, Real)


def _is_range(given: Any) -> bool:
    """Say whether a tuple is two numbers, perhaps with a scale. Three numbers are a list."""
    if not isinstance(given, tuple) or len(given) < 2:
        return False
    are_numbers = [isinstance(each, Real) and not isinstance(each, bool) for each in given]
    return all(are_numbers[:2]) and (len(given) == 2 or not all(are_numbers))


def _warn_of_decimal_comma(name: str, given: CommaList) -> None:
    if len(given) == 2 and given[0] == "0" and given[1] != "1" and given[1].isdecimal():
        warn(f"{name} takes the values 0 and {given[1]}; for one number write 0.{given[1]}")
