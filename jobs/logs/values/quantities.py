"""Durations, counts and sizes as schedulers print them.

A function of one text raises `ValueError` for a wrong spelling. A function of many gives NaN.
"""

import contextlib
import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.support.errors import InputError
from somebus_sim.support.quantities import read_quantity
from somebus_sim.support.units import convert

NOTHING = frozenset({"", "none", "unknown", "n/a", "invalid", "(null)"})
# Databases, spreadsheets and R write these for no value.
NOTHING |= {"null", "nan", "nat", "na", "\\n", "-", "#n/a", "0000-00-00 00:00:00"}
MEGABYTE = 2**20  # bytes, as schedulers count them
NO_LIMIT = frozenset({"unlimited", "partition_limit", "infinite", "infinity", "inf"})
# Slurm writes days as 1-02:00:00, Python and PostgreSQL as 1 day, and a spreadsheet may add AM.
_DURATION = (
    r"(?:(?P<days>\d+)(?:-| days?,? ))?(?:(?P<hours>\d+):)?(?P<minutes>\d+):"
    r"(?P<seconds>\d\d?(?:[.,]\d+)?)(?: (?P<half>[AP])M)?"
)
_SUFFIXED = r"(?P<number>\d+(?:[.,]\d+)?(?:e[-+]?\d\d?)?) ?(?:(?P<suffix>[kmgtp])(?:i?b)?)?"
_SUFFIXES = ["", *"kmgtp"]
_THOUSANDS = "^([0-9]{1,3})[,. '\u2019\xa0\u2009\u202f]([0-9]{3})$"
_IN_A_TIME = {"m": "min", "d": "day", "w": "week"}  # elsewhere these letters are ambiguous


def duration(text: str) -> float:
    """Return the seconds in `D-HH:MM:SS`, `HH:MM:SS`, `MM:SS` or `MM:SS.mmm`."""
    if text.lower() in NOTHING | NO_LIMIT:
        return math.nan
    if not (match := re.fullmatch(_DURATION, text)) or match["half"]:
        raise ValueError(text)
    days, hours, minutes, seconds = (float(n.replace(",", ".")) for n in match.groups("0")[:4])
    if match["days"] and not match["hours"]:
        hours, minutes, seconds = minutes, seconds, 0
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def durations(texts: pa.Array, short: str = "MM:SS") -> np.ndarray:
    """Do as `duration` does for many texts. With `short` as `H:MM`, read `1:30` as 90 minutes."""
    texts = pc.replace_substring_regex(texts, r"^(\d+ days?)$", r"\1 00:00:00")
    parts = pc.extract_regex(texts, f"^{_DURATION}$").flatten()
    days, hours, minutes, seconds = map(_floats, parts[:4])
    has_days, has_hours, has_half = (_floats(pc.binary_length(parts[n])) > 0 for n in (0, 1, 4))
    is_shifted = ~has_hours & (has_days | has_half | (short == "H:MM"))
    clock = (hours * 3600 + minutes * 60 + seconds) * np.where(is_shifted, 60, 1)
    is_afternoon = np.asarray(pc.equal(parts[4], "P").fill_null(False))
    return days * 86_400 + np.where(has_half, clock % 43_200 + 43_200 * is_afternoon, clock)


def seconds_in(unit: str) -> float | None:
    """Return the seconds in a unit such as `h` or `minutes`, or `None` if it is none of time."""
    return convert(1, _IN_A_TIME.get(unit.lower(), unit.lower()), "s")


def duration_with_units(text: str) -> float:
    """Return the seconds in a text such as `90m`, `1.5 hours` or `1h30m`, or else NaN."""
    with contextlib.suppress(InputError):
        number, unit = read_quantity(text.lower())
        return number * (seconds_in(unit) or math.nan)
    return math.nan


def _floats(texts: pa.Array) -> np.ndarray:
    """Convert the parts of a match: 0 for one that is empty, and NaN where nothing matched."""
    digits = pc.replace_substring(pc.utf8_lpad(texts.cast(pa.string()), 1, "0"), ",", ".")
    return np.asarray(digits.cast(pa.float64()))


def count(text: str) -> float:
    """Return a number, in which a suffix K stands for 1,024, M for its square, and so on."""
    if text.lower() in NOTHING | NO_LIMIT:
        return math.nan
    if not (match := re.fullmatch(_SUFFIXED, text.lower())):
        raise ValueError(text)
    return float(match[1].replace(",", ".")) * 1024.0 ** _SUFFIXES.index(match[2] or "")


def counts(texts: pa.Array, bare: float = 1) -> np.ndarray:
    """Do as `count` does for many texts. A number without a suffix is multiplied by `bare`."""
    ungrouped = pc.replace_substring_regex(texts, _THOUSANDS, r"\1\2")
    number, suffix = pc.extract_regex(pc.utf8_lower(ungrouped), f"^{_SUFFIXED}$").flatten()
    power = np.asarray(pc.index_in(suffix, pa.array(_SUFFIXES)).cast(pa.float64()))
    return _floats(number) * np.where(power == 0, bare, 1024.0**power)


def megabytes(text: str) -> float:
    """Read one of Slurm's memory sizes, which are megabytes unless they have a suffix."""
    return count(text) if text[-1:].isdigit() else count(text) / 2**20


def typed_megabytes(name: str, value: str | float) -> float:
    """Return the megabytes in a number of them, or in a size such as `4G` or `512M`."""
    try:
        size = megabytes(value.strip()) if re.search("[a-zA-Z]$", str(value)) else float(value)  # type: ignore[union-attr]
    except (AttributeError, TypeError, ValueError):
        size = math.nan
    if isinstance(value, bool) or not 0 <= size <= 10**12:
        raise InputError(f"{name} must be megabytes, or a size such as 512M or 4G, not {value!r}")
    return size


def typed_duration(name: str, value: str | float) -> float:
    """Seconds, from a number of them, Slurm's `1-02:00:00` or `1-02`, or units as in `1h30m`."""
    text = str(value).strip().lower()
    try:
        if re.fullmatch(r"\d+-\d+(:\d+)?", text):
            text += ":00" * (2 - text.count(":"))
        if re.search("[a-z]$", text):
            seconds = duration_with_units(text)
        else:
            seconds = duration(text) if ":" in text else float(text)
    except (ValueError, OverflowError):
        seconds = math.nan
    if not 1 <= seconds <= 1e9:
        raise InputError(
            f"{name} must be a time of a second or more, such as 2:00:00, 1-00:00:00, 90m or 7200, "
            f"not {value!r}"
        )
    return seconds
