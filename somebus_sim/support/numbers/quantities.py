"""Read quantities: numbers with their units, such as `32kB`, `1 200,5 ms` or `2 min 36 s`.

Cells, printed results, options and the numbers in expressions are all read here.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from somebus_sim.support.errors import InputError
from somebus_sim.support.numbers.numerals import decimal_mark, is_ambiguous, parse_number
from somebus_sim.support.numbers.units import convert, unit_named

_WORD = r"[^\W\d_]{1,14}+"
UNIT = rf"%|°?{_WORD}(?:(?:/{_WORD}){{1,3}}|\^?[23²³](?!\d))?"
"""A regular expression for the name of a unit."""

_GROUPED_DIGITS = r"\d+(?:[.,]\d+|[ '\u2019\xa0\u202f\u2009]\d{3}(?!\d))*+"
_NUMERAL = rf"[-+−]?(?:{_GROUPED_DIGITS}\.?|[.,]\d+)(?:[eE][-+]?\d+)?+"
_SIMPLE = re.compile(rf"({_NUMERAL})\s*({UNIT})?")
_TERM = re.compile(rf"({_NUMERAL})\s*({_WORD})")
_COMPOUND = re.compile(rf"{_TERM.pattern}(?:,?\s*(?:and )?(?![-+−]){_TERM.pattern})+")
# Slurm writes days as 1-02:00:00, and Python as 1 day, 2:00:00.
_CLOCK_START = r"(?:(\d+)(?:-| days?,? ))?(?:(\d+):)?(\d+):"
_CLOCK = re.compile(rf"{_CLOCK_START}([0-5]\d(?:[.,]\d+)?)")
# Where a duration is expected, 2:0:0 cannot be a label. A spreadsheet may add AM or PM to it.
_LOOSE_CLOCK = re.compile(rf"{_CLOCK_START}(\d\d?(?:[.,]\d+)?)(?: ([AP])M)?")
_HALF_DAY = 43_200  # seconds
_BINARY_UNIT = re.compile(r"([kmgtp])(?:i?b)?|b|bytes?")
_BINARY_PREFIXES = "kmgtp"  # each is 1,024 times the one before
_GROUPED_THOUSAND = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_IN_A_DURATION = {"m": "min", "d": "day", "w": "week"}  # alone, these letters are ambiguous
# A job's limit is nearly always in one of these, and then need not wait for Pint to load.
_SECONDS_IN = {"s": 1.0, "min": 60.0, "h": 3600.0, "day": 86400.0}
_SHOWN = 40  # characters of a text in a message


class Quantity(NamedTuple):
    """A number and the name of its unit, which is empty for a bare number."""

    number: float
    unit: str = ""

    def to(self, unit: str) -> float | None:
        """Return the number in another unit, or `None` if that measures something else."""
        if self.number == 0 and not self.unit:
            return 0.0
        return convert(self.number, self.unit, unit)


class ColumnUnit(NamedTuple):
    """The unit in which some quantities are held, and whether they were written in several."""

    name: str = ""
    is_mixed: bool = False


def read_quantity(text: str, mark: str | None = None) -> Quantity:
    """Read the whole of a text as one quantity, or raise `InputError` with the cause.

    Args:
        text: A number with or without a unit, a sum such as `1h30m`, or a time such as `1:30:00`.
        mark: The decimal mark, if other texts have shown it. Without it, `1,234` is refused.
    """
    text = text.strip()
    clock = _CLOCK.fullmatch(text)
    if clock:
        return _clock_time(clock)
    terms = _terms(text)
    if not terms:
        raise InputError(f"{text[:_SHOWN]!r} is not a finite number")
    quantities = [Quantity(_number(numeral, mark), unit) for numeral, unit in terms]
    return quantities[0] if len(quantities) == 1 else _sum(quantities, text)


def read_duration(text: str, bare: float | None = None, hours_first: bool = False) -> float:
    """Return the seconds in a text such as `1-02:00:00`, `90m` or `1h30m`, or raise `InputError`.

    Args:
        text: The duration.
        bare: The seconds in a number without a unit. By default such a number is refused.
        hours_first: Whether `1:30` is hours and minutes, rather than minutes and seconds.
    """
    clock = _LOOSE_CLOCK.fullmatch(text.strip())
    if clock:
        return _loose_clock_seconds(clock, hours_first)
    number, unit = read_quantity(text.lower())
    seconds = seconds_in(unit) if unit else bare
    if seconds is None or number < 0:
        raise InputError(f"{text[:_SHOWN]!r} is not a duration such as 1:30:00 or 90min")
    return number * seconds


def seconds_in(unit: str) -> float | None:
    """Return the seconds in a unit such as `h` or `minutes`, or `None` if it is none of time."""
    unit = unit.lower()
    unit = _IN_A_DURATION.get(unit, unit)
    return _SECONDS_IN.get(unit) or convert(1, unit, "s")


def read_binary_size(text: str, bare: float = 1) -> float:
    """Read a size or a count as schedulers mean it, where K, kB and KiB all stand for 1,024.

    A number without a unit is multiplied by `bare`. Any other text raises `InputError`.
    """
    if bare == 1 and _GROUPED_THOUSAND.fullmatch(text):  # bytes and processors have no fractions
        text = re.sub("[.,]", "", text)
    number, unit = read_quantity(text)
    size = bytes_in(unit) if unit else bare
    if size is None or number < 0:
        raise InputError(f"{text[:_SHOWN]!r} is not a size such as 512M or 4G")
    return number * size


def bytes_in(unit: str) -> float | None:
    """Return the bytes in a unit such as `G` or `MB`, in powers of 1,024, or else `None`."""
    match = _BINARY_UNIT.fullmatch(unit.lower())
    if match is None:
        return None
    if match[1] is None:
        return 1.0
    return 1024.0 ** (_BINARY_PREFIXES.index(match[1]) + 1)


def is_spelled_as_quantity(text: str) -> bool:
    """Say whether a text has the form of a quantity. It may still be ambiguous."""
    return bool(_CLOCK.fullmatch(text) or _terms(text))


def may_be_a_label(text: str) -> bool:
    """Say whether a quantity could be a name instead, as `2d`, `4way` and `16:16:16` could."""
    terms = _terms(text)
    if len(terms) == 1:
        return not unit_named(terms[0][1]).is_known
    return not terms


def decimal_mark_of(texts: Iterable[str]) -> str | None:
    """Return the decimal mark that some quantities show, if any does."""
    terms = itertools.chain.from_iterable(map(_terms, texts))
    return decimal_mark(numeral for numeral, _ in terms)


def common_unit(quantities: Collection[Quantity]) -> ColumnUnit:
    """Return the smallest of the units that measure what most of the quantities measure.

    The answer does not depend on their order. A bare zero suits any unit, and has no say.
    """
    counts = Counter(each.unit for each in quantities if each != Quantity(0))
    if len(counts) < 2:
        return ColumnUnit(next(iter(counts), ""))
    units = {name: unit_named(name) for name in sorted(counts)}
    votes = Counter[object]()
    for name, unit in units.items():
        votes[unit.dimension] += counts[name]
    # In a tie, a unit beats a bare number.
    dimension = max(votes, key=lambda each: (votes[each], bool(each)))
    sizes = {name: unit.size for name, unit in units.items() if unit.dimension == dimension}
    smallest = min(sizes, key=sizes.__getitem__)
    return ColumnUnit(smallest, is_mixed=len(set(sizes.values())) > 1)


def _terms(text: str) -> list[tuple[str, str]]:
    """Split a quantity into its numerals and their units. Any other text has no terms."""
    simple = _SIMPLE.fullmatch(text)
    if simple:
        return [(simple[1], simple[2] or "")]
    if not _COMPOUND.fullmatch(text):
        return []
    terms = re.findall(_TERM, re.sub(r"(?<=[^\W\d]),", " ", text))
    terms = [(numeral, _IN_A_DURATION.get(unit, unit)) for numeral, unit in terms]
    # The parts of one quantity measure the same thing in ever smaller units.
    units = [unit_named(unit) for _, unit in terms]
    for larger, smaller in itertools.pairwise(units):
        if larger.dimension != smaller.dimension or larger.size <= smaller.size:
            return []
    return terms


def _number(numeral: str, mark: str | None) -> float:
    mark = mark or decimal_mark([numeral])
    if mark is None and is_ambiguous(numeral):
        raise InputError(f"{numeral!r} may have a decimal comma or a thousands separator")
    number = parse_number(numeral, mark or ".")
    if not math.isfinite(number):
        raise InputError(f"{numeral[:_SHOWN]!r} is not a finite number")
    return number


def _sum(parts: list[Quantity], text: str) -> Quantity:
    smallest = parts[-1].unit
    total = sum(abs(part.to(smallest) or 0) for part in parts)
    is_negative = text.startswith(("-", "−"))
    return Quantity(-total if is_negative else total, smallest)


def _clock_time(clock: re.Match[str]) -> Quantity:
    days, hours, minutes, seconds = clock.groups()
    if hours is None and (days or seconds.isdecimal()):
        raise InputError(f"{clock[0]!r} may be minutes and seconds, or hours and minutes")
    return Quantity(_seconds(days, hours, minutes, seconds), "s")


def _loose_clock_seconds(clock: re.Match[str], hours_first: bool) -> float:
    days, hours, minutes, seconds, half_of_day = clock.groups()
    # Two numbers are hours and minutes also after days, as in 1-02:30, and before AM or PM.
    if hours is None and (hours_first or days or half_of_day):
        total = _seconds(days, minutes, seconds, None)
    else:
        total = _seconds(days, hours, minutes, seconds)
    if half_of_day == "A":
        return total % _HALF_DAY
    if half_of_day == "P":
        return total % _HALF_DAY + _HALF_DAY
    return total


def _seconds(*parts: str | None) -> float:
    """Add up the days, hours, minutes and seconds of a clock time. Any of them may be missing."""
    days, hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in parts)
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
