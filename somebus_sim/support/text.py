"""Write values as text, in a way that cannot steer a terminal, or break a page or a figure."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

# Control codes, marks that reverse the direction of what follows, and what XML cannot hold.
_UNSAFE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_WHOLE_GIGABYTES_FROM = 16 * 1024  # megabytes; rounding up then adds at most a sixteenth
_LATEST_TIME = 9e9  # seconds since 1970; pandas holds no time after the year 2262


def visible(text: str) -> str:
    """Return the text with each unsafe character spelled out, as in `\\x1b`. Lines stay lines."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def short_list(values: Iterable[object], most: int = 20) -> str:
    """Write the first values with commas between them, and an ellipsis for any others."""
    first = [str(value) for value in itertools.islice(values, most + 1)]
    if len(first) > most:
        first[most] = "…"
    return ", ".join(first)


def signed(difference: float) -> str:
    """Write a difference with its sign and one decimal, as in `+2.5` or `−0.4`."""
    return f"{difference:+,.1f}".replace("-", "−")


def listed(values: Iterable[object], most: int = 8) -> str:
    """Write values as a sentence does: `a, b and c`, or for many `a, b and 5 more`."""
    texts = [str(value) for value in values]
    if len(texts) > most:
        texts[most - 1 :] = [f"{len(texts) - most + 1:,} more"]
    if len(texts) < 2:
        return "".join(texts)
    return f"{', '.join(texts[:-1])} and {texts[-1]}"


def plain(value: Any) -> Any:
    """Convert a value for JSON: data frames to lists of rows, NaN to `None`, times to ISO 8601."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if hasattr(value, "columns"):  # a data frame; pandas is slow to import
        cells = value.astype(object).where(value.notna(), None).to_numpy().tolist()
        names = list(value.columns)
        return [dict(zip(names, map(plain, row), strict=True)) for row in cells]
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "item"):  # a NumPy scalar
        return value.item()
    return value


def duration(seconds: float | None) -> str:
    """Write seconds as Slurm does: 2:00:00, or 1-00:00:00 from a day on."""
    if seconds is None:
        return "–"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days > 0:
        return f"{days}-{hours:02}:{minutes:02}:{seconds:02}"
    return f"{24 * days + hours}:{minutes:02}:{seconds:02}"


def memory_size(megabytes: float | None) -> str:
    """Write a size as Slurm takes it, rounded up: 1500M, 24G or 2T."""
    if megabytes is None:
        return "–"
    if megabytes > 0 and megabytes % 1024**2 == 0:
        return f"{megabytes // 1024**2:.0f}T"
    if megabytes >= _WHOLE_GIGABYTES_FROM or megabytes % 1024 == 0:
        return f"{math.ceil(megabytes / 1024)}G"
    return f"{math.ceil(megabytes)}M"


def iso_time(moment: float | None, zone: str) -> str | None:
    """Write a Unix time as in 2025-01-31T09:30:00+01:00, or return `None` if it is unknown."""
    if moment is None or not math.isfinite(moment):
        return None
    return datetime.fromtimestamp(round(min(moment, _LATEST_TIME)), ZoneInfo(zone)).isoformat()


def clock_time(moment: datetime, now: datetime) -> str:
    """Write a time as people say it: 14:10 today, Mon 14:10 this week, or 3 Feb 14:10."""
    days = abs((moment.date() - now.date()).days)
    if days == 0:
        return f"{moment:%H:%M}"
    if days < 6:
        return f"{moment:%a %H:%M}"
    return f"{moment.day} {moment:%b %H:%M}"
