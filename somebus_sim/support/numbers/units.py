"""Units of measurement, such as kB, GHz or flits/cycle.

Pint knows the physical ones. It takes half a second to load, so it is loaded only when two
different units have to be compared.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Dimension = frozenset[tuple[str, float]]
"""What a unit measures: the base units that it is made of, each with its power."""

_MULTIPLES = {
    "": 1.0,
    "%": 0.01,
    "k": 1e3,
    "K": 1e3,
    "M": 1e6,
    "G": 1e9,
    "Ki": 2.0**10,
    "Mi": 2.0**20,
    "Gi": 2.0**30,
    "thousand": 1e3,
    "million": 1e6,
    "billion": 1e9,
}
_PREFIXES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
# Other single letters are labels, as in 2d or 4x, or are ambiguous, as m is.
_SINGLE_LETTERS = "bBshWVJ"
# Computer architects' spellings, and Pint's for the same unit.
_SPELLINGS = {
    r"(?i)hz$": "Hz",
    r"bps$": "b/s",
    r"Bps$": "B/s",
    r"^K(?=[BbH])": "k",
    r"^k(?=i)": "K",
    r"^m(?=i?[BbH])": "M",  # nothing here is counted in millibits or millihertz
    r"^g(?=i?[BbH])": "G",
    r"^t(?=i?[BbH])": "T",
    r"^([kKMGT]?i?)b(?=$|/)": r"\1bit",
    r"([kMGT]i?)Byte": r"\1byte",
    r"(?<=\w)([23])$": r"**\1",
}
_CAPITALIZED_WORD = re.compile(r"(?i)(milli|micro|nano)?sec(ond)?s?|min(ute)?s?|hours?|bytes?")
_DIGITS_KEPT = 14  # so that 0.0425 s is 42.5 ms, and not 42.50000000000001


@dataclass(frozen=True)
class Unit:
    """A unit, as a multiple of base units.

    Attributes:
        size: How many base units it is.
        dimension: What it measures. It is empty for a pure number, such as a percentage.
        is_known: Whether it is a physical unit. Any other word, such as `flits`, measures a thing
            of its own.
    """

    size: float = 1.0
    dimension: Dimension = frozenset()
    is_known: bool = True

    def __mul__(self, other: "Unit") -> "Unit":
        powers = Counter(dict(self.dimension))
        powers.update(dict(other.dimension))
        dimension = frozenset((base, power) for base, power in powers.items() if power)
        return Unit(self.size * other.size, dimension, self.is_known and other.is_known)

    def __pow__(self, exponent: float) -> "Unit":
        powers = {base: power * exponent for base, power in self.dimension if exponent}
        return Unit(self.size**exponent, frozenset(powers.items()), self.is_known)


@functools.lru_cache(10_000)
def unit_named(name: str) -> Unit:
    """Return the unit that a text names. The empty text names the pure number."""
    if name in _MULTIPLES:
        return Unit(_MULTIPLES[name])
    numerator, slash, denominator = name.rpartition("/")
    if slash:
        return unit_named(numerator) * unit_named(denominator) ** -1
    return _physical_unit(name) or _counting_unit(name)


def convert(number: float, unit: str, wanted: str) -> float | None:
    """Return a number in the unit `wanted`, or `None` if that measures something else."""
    if unit == wanted:
        return number
    source = unit_named(unit)
    target = unit_named(wanted)
    if source.dimension != target.dimension:
        return None
    return float(f"{number * source.size / target.size:.{_DIGITS_KEPT}g}")


def are_mixed_units(names: Iterable[str]) -> bool:
    """Say whether texts are physical units of one kind and several sizes, as ms and s are."""
    units = [unit_named(name) for name in names]
    dimensions = {unit.dimension for unit in units}
    sizes = {unit.size for unit in units}
    return all(unit.is_known for unit in units) and len(dimensions) == 1 and len(sizes) > 1


def _physical_unit(name: str) -> Unit | None:
    if len(name) == 1 and name not in _SINGLE_LETTERS:
        return None
    if _CAPITALIZED_WORD.fullmatch(name):
        name = name.lower()
    for pattern, spelling in _SPELLINGS.items():
        name = re.sub(pattern, spelling, name)
    import pint

    try:
        zero = _registry().Quantity(0, name).to_root_units()
        one = _registry().Quantity(1, name).to_root_units()
    except (pint.PintError, AttributeError, ValueError, TypeError):
        return None
    if zero.magnitude != 0:  # no factor converts degrees Celsius or decibels
        return None
    return Unit(float(one.magnitude), frozenset(one.unit_items()))


def _counting_unit(name: str) -> Unit:
    """Return a unit that counts things of its own, with or without a prefix, as `GFLOPS` does."""
    size = 1.0
    if len(name) > 2 and name[0] in _PREFIXES:
        size = _PREFIXES[name[0]]
        name = name[1:]
    things = name.casefold().removesuffix("s")
    return Unit(size, frozenset({(f"[{things}]", 1.0)}), is_known=False)


@functools.cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
