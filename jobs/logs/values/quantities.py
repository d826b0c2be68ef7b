"""Durations, counts and sizes in a scheduler's output, where a word may stand for no value.

`support.quantities` reads each text. This module adds the schedulers' words for "unknown", and a
quick way through the columns of a long log.
"""

import contextlib
import math
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.support.errors import InputError
from somebus_sim.support.numbers.numerals import NO_NUMBER
from somebus_sim.support.numbers.quantities import bytes_in, read_binary_size, read_duration

MEGABYTE = 2**20  # bytes, as schedulers count them
NO_LIMIT = frozenset({"unlimited", "partition_limit", "infinite", "infinity", "inf"})
# Slurm writes the first three for no value, and pandas and databases the others.
NOTHING = NO_NUMBER | {"unknown", "invalid", "(null)", "nat", "\\n", "0000-00-00 00:00:00"}
NO_VALUE = NOTHING | NO_LIMIT

_LARGEST_MEMORY = 10**12  # megabytes; more is surely a mistake
_LONGEST_DURATION = 10**9  # seconds, or about 30 years
# How sacct itself writes durations and sizes. Arrow reads these without a call to Python for each.
_SACCT_DURATION = (
    r"^(?:(?:(?P<days>\d+)-)?(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>\d\d(?:\.\d+)?)$"
)
_SACCT_SIZE = r"^(?P<number>\d+(?:\.\d\d?)?)(?P<suffix>[KMGTP]?)$"
_SUFFIXES = ("K", "M", "G", "T", "P")


def duration(text: str, bare: float | None = None) -> float:
    """Return the seconds in a text such as `1-02:00:00`, or NaN for one such as `UNLIMITED`.

    `bare` is the seconds in a number without a unit. A wrong spelling raises `InputError`, which is
    a `ValueError`, here and in `count` and `megabytes`.
    """
    if text.lower() in NO_VALUE:
        return math.nan
    return read_duration(text, bare)


def count(text: str, bare: float = 1) -> float:
    """Return a number in which K stands for 1,024. One without a suffix is multiplied by `bare`."""
    if text.isdecimal():  # by far the commonest case
        return float(text) * bare
    if text.lower() in NO_VALUE:
        return math.nan
    return read_binary_size(text, bare)


def megabytes(text: str) -> float:
    """Read one of Slurm's memory sizes, which are megabytes unless they have a suffix."""
    return count(text, bare=MEGABYTE) / MEGABYTE


def durations(texts: pa.Array, bare: float | None = None, hours_first: bool = False) -> np.ndarray:
    """Do as `read_duration` does for many texts, and give NaN for one that is no duration."""
    parts = pc.extract_regex(texts, _SACCT_DURATION).flatten()
    days, hours, minutes, seconds = (_floats(part) for part in parts)
    values = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if hours_first:
        has_one_colon = np.asarray(pc.count_substring(texts, ":")) == 1
        values[has_one_colon] *= 60
    return _with_other_spellings(values, texts, lambda text: read_duration(text, bare, hours_first))


def counts(texts: pa.Array, bare: float = 1) -> np.ndarray:
    """Do as `count` does for many texts, and give NaN for one that is no count or size."""
    number, suffix = pc.extract_regex(texts, _SACCT_SIZE).flatten()
    factors = pa.array([bare, *map(bytes_in, _SUFFIXES)], pa.float64())
    factor = factors.take(pc.index_in(suffix, pa.array(["", *_SUFFIXES])))
    values = _floats(number) * np.asarray(factor)
    return _with_other_spellings(values, texts, lambda text: read_binary_size(text, bare))


def has_no_value(texts: pa.Array) -> np.ndarray:
    """Say which texts stand for no value, as `Unknown` and `UNLIMITED` do."""
    lowered = pc.utf8_lower(texts.fill_null(""))
    return np.asarray(pc.is_in(lowered, pa.array(sorted(NO_VALUE))))


def _floats(digits: pa.Array) -> np.ndarray:
    """Convert a group of a regular expression: 0 if it is empty, and NaN if nothing matched."""
    filled = pc.utf8_lpad(digits.cast(pa.string()), 1, "0")
    return np.asarray(filled.cast(pa.float64()))


def _with_other_spellings(
    values: np.ndarray, texts: pa.Array, read: Callable[[str], float]
) -> np.ndarray:
    """Fill the gaps in `values` by reading their texts one at a time."""
    for place in np.flatnonzero(np.isnan(values) & ~has_no_value(texts)):
        with contextlib.suppress(InputError):
            values[place] = read(texts[place].as_py())
    return values


def duration_with_units(text: str) -> float:
    """Return the seconds in a text such as `90m`, `1.5 hours` or `1h30m`, or else NaN."""
    try:
        return read_duration(text)
    except InputError:
        return math.nan


def typed_megabytes(name: str, value: str | float) -> float:
    """Return the megabytes that a user gave for `name`, as a number or as a size such as `4G`."""
    try:
        size = megabytes(str(value).strip())
    except InputError:
        size = math.nan
    if not 0 <= size <= _LARGEST_MEMORY:
        raise InputError(f"{name} must be megabytes, or a size such as 512M or 4G, not {value!r}")
    return size


def typed_duration(name: str, value: str | float) -> float:
    """Return the seconds that a user gave for `name`, as a number, `2:00:00`, `1-02` or `90m`."""
    text = str(value).strip()
    if re.fullmatch(r"\d+-\d+", text):  # Slurm's days and hours
        text += ":00"
    try:
        seconds = read_duration(text, bare=1)
    except InputError:
        seconds = math.nan
    if not 1 <= seconds <= _LONGEST_DURATION:
        raise InputError(
            f"{name} must be a time of a second or more, such as 2:00:00, 1-00:00:00, 90m or 7200, "
            f"not {value!r}"
        )
    return seconds
