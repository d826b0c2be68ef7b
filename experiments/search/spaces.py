"""The designs that a search may run: the rows of a table, or all combinations of some ranges."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.models.encoding import Encoding
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.support.errors import CommaList, InputError, warn

Design = dict[str, Any]
MAX_INPUTS, MAX_COLUMNS = 100, 300
_OFFERED, _NEAR = 3000, 1000
_STEPS = np.array([0.2, 0.06, 0.02, 0.005])  # of a range, for the neighbours of a good design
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

    def at(self, shares: np.ndarray) -> np.ndarray:
        """Map fractions onto the values. The outer 2% of a continuous range map to its ends."""
        if self.levels:
            values = np.array(self.levels, None if all(map(_is_number, self.levels)) else object)
            return values.take((shares * len(values)).astype(int), mode="clip")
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


class Space(ABC):
    """Designs, and their places in the unit cube. Each of `allows` filters the designs."""

    def __init__(self, examples: pd.DataFrame, logarithms: Mapping[str, bool]) -> None:
        self.names: list[str] = list(examples)
        self.allows: list[Callable[[pd.DataFrame], np.ndarray]] = []
        self.categories = {
            n: sorted({*own.map(str)}) for n, own in examples.items() if own.dtype.kind not in "fiu"
        }
        self._whole = {name for name, own in examples.items() if own.dtype.kind in "iu"}
        self._encoding = Encoding({name: self.categories.get(name) for name in self.names})
        widths = [len(self.categories.get(name, "1")) for name in self.names]
        if len(self.names) > MAX_INPUTS or sum(widths) > MAX_COLUMNS:
            raise InputError(
                f"a search takes at most {MAX_INPUTS} inputs, and {MAX_COLUMNS} with each "
                f"category counted"
            )
        x = self._numbers(examples)
        usual, forced = UnitCube.learn(x), UnitCube.learn(x, True)
        is_forced = np.repeat([logarithms.get(name, False) for name in self.names], widths)
        self._cube = UnitCube(
            *(
                np.where(is_forced, *pair)
                for pair in zip(vars(forced).values(), vars(usual).values(), strict=True)
            )
        )
        self._varies = np.ptp(x, axis=0) > 0
        if not self._varies.any():
            raise InputError("every input has one value; give a list or a range for at least one")

    def _numbers(self, designs: pd.DataFrame) -> np.ndarray:
        texts = {name: designs[name].map(str) for name in self.categories}
        # A blank stands for an input that does not apply.
        return self._encoding.encode(designs.assign(**texts).fillna(0))

    def own_value(self, name: str, value: Any) -> Any:
        """Return a value from a table as the space has it: a whole number, or a category's case."""
        if name in self.categories:
            return next(
                (own for own in self.categories[name] if own.lower() == value.lower()), value
            )
        return int(value) if name in self._whole and value % 1 == 0 else value

    def encode(self, designs: pd.DataFrame) -> np.ndarray:
        """Return the designs in the unit cube, with a column for each category."""
        return np.ascontiguousarray(self._cube.apply(self._numbers(designs))[:, self._varies])

    def offer(self, leaders: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
        """Return designs to choose from: all, or else a sample and some near the `leaders`."""
        designs = self._draw(leaders, generator)
        for allows in self.allows:
            designs = designs[allows(designs)] if len(designs) else designs
        return designs.reset_index(drop=True)

    @abstractmethod
    def _draw(self, leaders: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame: ...


class Ranges(Space):
    """Every combination of the values of some dimensions."""

    def __init__(self, dimensions: Mapping[str, Dimension]) -> None:
        self._dimensions, steps = (
            dimensions,
            max([50, *(len(each.levels) for each in dimensions.values())]),
        )
        shares = np.tile((np.arange(steps)[:, None] + 0.5) / steps, len(dimensions))
        super().__init__(
            self._at(shares), {n: each.is_logarithmic for n, each in dimensions.items()}
        )

    def _at(self, shares: np.ndarray) -> pd.DataFrame:
        pairs = zip(self._dimensions.items(), shares.T, strict=True)
        return pd.DataFrame({name: each.at(own) for (name, each), own in pairs})

    def _draw(self, leaders: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
        if math.prod(each.size for each in self._dimensions.values()) <= _OFFERED:
            levels = (
                d.levels or range(int(d.low), int(d.high) + 1) for d in self._dimensions.values()
            )
            return pd.MultiIndex.from_product([*map(list, levels)], names=self.names).to_frame(
                index=False
            )
        shares = generator.random((_OFFERED - _NEAR, len(self.names)))
        if len(leaders):
            own = np.column_stack(
                [each.share_of(leaders[n]) for n, each in self._dimensions.items()]
            )
            near = generator.choice(own, _NEAR)
            near += generator.normal(size=near.shape) * generator.choice(_STEPS, (_NEAR, 1))
            is_redrawn = generator.random(near.shape) < 0.8 / len(self.names)
            shares = np.vstack([shares, np.where(is_redrawn, generator.random(near.shape), near)])
        return self._at(shares.clip(0, 1)).drop_duplicates()


class Listed(Space):
    """The rows of a table."""

    def __init__(self, designs: pd.DataFrame) -> None:
        self._designs = designs.drop_duplicates().reset_index(drop=True)
        super().__init__(self._designs, {})
        self._unit = self.encode(self._designs) if len(self._designs) > _OFFERED else None

    def _draw(self, leaders: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
        if self._unit is None:
            return self._designs
        rows = [generator.permutation(len(self._unit))[: _OFFERED - _NEAR]]
        count = _NEAR // max(len(leaders), 1) + 1
        for point in self.encode(leaders) if len(leaders) else ():
            rows.append(np.argpartition(abs(self._unit - point).sum(axis=1), count)[:count])
        return self._designs.iloc[np.unique(np.concatenate(rows))]
