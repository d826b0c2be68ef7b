"""The values that one input of a search may take."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.support.errors import CommaList, InputError, warn

_NUMBER = r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*"


@dataclass(frozen=True)
class Dimension:
    """One input's `levels` or, without any, all numbers from `low` to `high`."""

    levels: tuple[Any, ...] = ()
    low: float = 0.0
    high: float = 0.0
    is_whole: bool = False
    is_logarithmic: bool = False

    @classmethod
    def of(cls, name: str, given: Any, may_be_whole: bool = True) -> Self:
        """Read a value, a list, or a range as `(1, 64)`, `"1:64"` or `"1:64:log"`."""
        if isinstance(given, str) and re.fullmatch(f"{_NUMBER}:{_NUMBER}(:.*)?", given):
            given = tuple(map(_typed, given.split(":")))
        if (
            isinstance(given, tuple)
            and len(given) > 1
            and all(map(_is_number, given[:2]))
            and not all(map(_is_number, given[2:] or "-"))
        ):
            return cls._range(name, given, may_be_whole)
        if isinstance(given, CommaList):
            if given[0] == "0" and len(given) == 2 and given[1] != "1" and given[1].isdecimal():
                warn(f"{name} takes the values 0 and {given[1]}; for one number write 0.{given[1]}")
            given = [*map(_typed, given)]
        values = [_typed(given)] if isinstance(given, str) else given
        if not (
            levels := tuple(dict.fromkeys(values if isinstance(values, Iterable) else [values]))
        ):
            raise InputError(f"{name} needs at least one value")
        return cls(tuple(sorted(levels)) if all(map(_is_number, levels)) else levels)

    @classmethod
    def _range(cls, name: str, given: tuple[Any, ...], may_be_whole: bool) -> Self:
        low, high, *scale = given
        if scale not in ([], ["log"]):
            raise InputError(
                f"write the range of {name} as LOW:HIGH or LOW:HIGH:log, or give a list of values"
            )
        if not -1e100 < low <= high < 1e100 or (scale and low <= 0):
            raise InputError(
                f"the range of {name} must go from low to high" + ", above 0" * bool(scale)
            )
        is_whole = may_be_whole and isinstance(low, Integral) and isinstance(high, Integral)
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
        """Map fractions onto the values. The outer 2% of a continuous range map to its ends."""
        if self.levels:
            return self.values.take((shares * len(self.levels)).astype(int), mode="clip")
        low, high = self.low - 0.49 * self.is_whole, self.high + 0.49 * self.is_whole
        shares = shares if self.is_whole else 1.04 * shares - 0.02
        values = (
            low * (high / low) ** shares if self.is_logarithmic else low + (high - low) * shares
        )
        if self.is_whole:
            return values.round().clip(self.low, self.high).astype(int)
        # Designs get four digits, so that they can be read and typed.
        scale = 10.0 ** (
            3
            - np.floor(
                np.log10(np.minimum(values, high - low) if self.is_logarithmic else high - low)
            )
        )
        return np.array([float(f"{v:.12g}") for v in (values * scale).round() / scale]).clip(
            low, high
        )

    def has(self, values: pd.Series) -> np.ndarray:
        """Say which values are among its own."""
        if not self.levels:
            return values.astype(float).between(self.low, self.high).to_numpy()
        is_blank = values.isna() & (None in self.levels)
        return (
            values.isin(self.levels) | values.map(str).isin([*map(str, self.levels)]) | is_blank
        ).to_numpy(bool)

    def share_of(self, values: pd.Series) -> np.ndarray:
        """Undo `at`, roughly."""
        if self.levels:
            return (
                pd.Index(self.levels, dtype=object).get_indexer(values.astype(object)) + 0.5
            ) / len(self.levels)
        warp = np.log if self.is_logarithmic else np.asarray
        low, high, own = (
            warp(each) for each in (self.low, self.high, values.astype(float).clip(self.low))
        )
        return np.asarray((own - low) / (high - low))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _typed(text: str) -> Any:
    """Return the number that a text spells. A label such as 007 stays text."""
    if not re.fullmatch(_NUMBER, text) or re.match(r"\s*0\d", text):
        return text.strip()
    return int(text) if re.fullmatch(r"[\s\d+-]+", text) else float(text)
