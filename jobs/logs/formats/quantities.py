"""Durations, counts and sizes as schedulers print them. A wrong spelling raises `ValueError`."""

import math
import re

import pandas as pd

from somebus_sim.support.errors import InputError

NOTHING = frozenset({"", "none", "unknown", "n/a", "invalid", "(null)"})
_NO_LIMIT = frozenset({"unlimited", "partition_limit", "infinite"})
_DURATION = re.compile(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d\d?(?:[.,]\d+)?)")
_SUFFIXED = re.compile(r"(\d+(?:[.,]\d+)?)([kmgtp]?)")


def duration(text: str) -> float:
    """Seconds, from `D-HH:MM:SS`, `HH:MM:SS`, `MM:SS` or `MM:SS.mmm`."""
    if text.lower() in NOTHING | _NO_LIMIT:
        return math.nan
    if not (match := _DURATION.fullmatch(text)):
        raise ValueError(text)
    days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def count(text: str) -> float:
    """A number, in which a suffix K stands for 1,024, M for its square, and so on."""
    if text.lower() in NOTHING | _NO_LIMIT:
        return math.nan
    if not (match := _SUFFIXED.fullmatch(text.lower())):
        raise ValueError(text)
    return float(match[1].replace(",", ".")) * 1024.0 ** " kmgtp".index(match[2] or " ")


def megabytes(text: str) -> float:
    """Slurm's memory sizes, which are megabytes unless they have a suffix."""
    return count(text) if text[-1:].isdigit() else count(text) / 2**20


def typed_duration(name: str, value: str | float) -> float:
    """Seconds, from a number of them, Slurm's `1-02:00:00` or `1-02`, or units as in `1h30m`."""
    text = str(value).strip().lower()
    try:
        if re.fullmatch(r"\d+-\d+(:\d+)?", text):
            text += ":00" * (2 - text.count(":"))
        if re.search("[a-z]$", text):
            seconds = pd.Timedelta(re.sub(r"d(?![a-z])", "D", text)).total_seconds()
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
