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
from somebus_sim.support.tables.numerals import decimal_mark, is_ambiguous, parse_number
from somebus_sim.support.units import convert, unit_named

_WORD = r"[^\W\d_]{1,14}+"
UNIT = rf"%|°?{_WORD}(?:(?:/{_WORD}){{1,3}}|\^?[23²³](?!\d))?"
"""A regular expression for the name of a unit."""

_GROUPED_DIGITS = r"\d+(?:[.,]\d+|[ '\u2019\xa0\u202f\u2009]\d{3}(?!\d))*+"
_NUMERAL = rf"[-+−]?(?:{_GROUPED_DIGITS}\.?|[.,]\d+)(?:[eE][-+]?\d+)?+"
_SIMPLE = re.compile(rf"({_NUMERAL})\s*({UNIT})?")
_TERM = re.compile(rf"({_NUMERAL})\s*({_WORD})")
_COMPOUND = re.compile(rf"{_TERM.pattern}(?:,?\s*(?:and )?(?![-+−]){_TERM.pattern})+")
# Slurm writes days as 1-02:00:00, and Python as 1 day, 2:00:00.
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?, ))?(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")
_IN_A_DURATION = {"m": "min", "d": "day", "w": "week"}  # alone, these letters are ambiguous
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
        return ColumnUnit(*counts)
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
    whole_minutes = (int(days or 0) * 24 + int(hours or 0)) * 60 + int(minutes)
    return Quantity(whole_minutes * 60 + float(seconds.replace(",", ".")), "s")
