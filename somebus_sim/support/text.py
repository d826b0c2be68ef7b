"""Write values as text, in a way that cannot steer a terminal, or break a page or a figure."""

import math
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

# Control codes, marks that reverse the direction of what follows, and what XML cannot hold.
_UNSAFE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def visible(text: str) -> str:
    """Return the text with each unsafe character spelled out, as in `\\x1b`. Lines stay lines."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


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
    if hasattr(value, "columns"):
        cells = value.astype(object).where(value.notna(), None).to_numpy().tolist()
        names = list(value.columns)
        return [dict(zip(names, map(plain, row), strict=True)) for row in cells]
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return str(value) if isinstance(value, Path) else getattr(value, "item", lambda: value)()


def duration(seconds: float | None) -> str:
    """Write seconds as Slurm does: 2:00:00, or 1-00:00:00 from a day on."""
    if seconds is None:
        return "–"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{f'{hours // 24}-{hours % 24:02}' if hours >= 24 else hours}:{minutes:02}:{rest:02}"


def memory_size(megabytes: float | None) -> str:
    """Write a size as Slurm takes it, rounded up: 1500M, or 24G."""
    if megabytes is None:
        return "–"
    is_large = megabytes >= 16_384 or megabytes % 1024 == 0
    return f"{math.ceil(megabytes / 1024)}G" if is_large else f"{math.ceil(megabytes)}M"


def iso_time(moment: float | None, zone: str) -> str | None:
    """Write a Unix time as in 2025-01-31T09:30:00+01:00, or return `None` if it is unknown."""
    if moment is None or not math.isfinite(moment):
        return None
    return datetime.fromtimestamp(round(min(moment, 9e9)), ZoneInfo(zone)).isoformat()


def clock_time(moment: datetime, now: datetime) -> str:
    """Write a time as people say it: 14:10 today, Mon 14:10 this week, or 3 Feb 14:10."""
    days = abs((moment.date() - now.date()).days)
    day = "" if days == 0 else f"{moment:%a} " if days < 6 else f"{moment.day} {moment:%b} "
    return f"{day}{moment:%H:%M}"
