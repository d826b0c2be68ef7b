"""Durations, counts and sizes as schedulers print them. A wrong spelling raises `ValueError`."""

import math
import re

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
