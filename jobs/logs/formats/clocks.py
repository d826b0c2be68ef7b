"""From clock times, which mostly name no zone, to Unix times."""

import re
import zoneinfo

import numpy as np
import pandas as pd

from somebus_sim.support.errors import InputError

_EPOCH = pd.Timestamp(0, tz="UTC")
_ZONED = r"\d:\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)$"
# What spreadsheets turn Slurm's times into.
_DATES = ("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%y", "%d/%m/%y", "%d-%b-%Y")
_TIMES = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")


def check_timezone(name: str) -> str:
    """Return the name if it is that of a time zone, or raise `InputError`."""
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"unknown time zone {name!r}; try one like Europe/Stockholm") from None
    return name


def unix_times(texts: pd.Series, timezone: str | None, source: object) -> pd.DataFrame:
    """The `early` and `late` reading of each text; they differ in the hour that clocks repeat.

    A text that is no time gives NaN.
    """
    texts = texts.astype(str)
    seconds = pd.to_numeric(texts.where(texts.str.fullmatch(r"\d{9,10}(?:\.\d+)?")))
    zoned = texts.str.contains(_ZONED)
    stated = pd.to_datetime(texts[zoned], format="ISO8601", utc=True, errors="coerce")
    seconds = seconds.fillna((stated - _EPOCH).dt.total_seconds())
    local = _wall_clock(texts.where(seconds.isna() & ~zoned & texts.str.contains(":")), source)
    readings = {}
    for name, summer in (("early", True), ("late", False)):
        placed = local.dt.tz_localize(
            timezone or "UTC", ambiguous=np.full(len(local), summer), nonexistent="shift_forward"
        )
        readings[name] = seconds.fillna((placed - _EPOCH).dt.total_seconds())
    return pd.DataFrame(readings)


def _wall_clock(texts: pd.Series, source: object) -> pd.Series:
    standard = pd.to_datetime(texts, format="ISO8601", errors="coerce")
    others = texts[standard.isna()].dropna().str.replace("T", " ")
    if len(others) <= standard.count():  # a few odd ones are mistakes, not another spelling
        return standard
    spellings = [f"{date} {time}" for date in _DATES for time in _TIMES]
    sample = others.iloc[:: len(others) // 200 + 1]
    readings = [
        pd.to_datetime(others, format=spelling, errors="coerce")
        for spelling in spellings
        if pd.to_datetime(sample, format=spelling, errors="coerce").count() > len(sample) / 2
    ]
    readings.sort(key=pd.Series.count, reverse=True)
    if not readings:
        return standard
    for rival in readings[1:]:
        if rival.count() == readings[0].count() and not rival.equals(readings[0]):
            raise InputError(
                f"{source}: {others.iloc[0]!r} may have the day or the month first; "
                "save times as 2024-01-31T09:30:00"
            )
    return standard.fillna(readings[0])


def parse_moment(text: str | float, timezone: str) -> float:
    """A time that a user typed, on the log's clock."""
    if text == "now":
        return pd.Timestamp.now("UTC").timestamp()
    if isinstance(text, str) and not re.fullmatch(r"\d+(\.\d*)?", text.strip()):
        clock = text if ":" in text else f"{text} 00:00"
        seconds = unix_times(pd.Series([clock]), timezone, "--now")["early"].iloc[0]
    else:
        seconds = -1 if isinstance(text, str) and re.fullmatch(r"20\d{6}", text) else float(text)
    if not 0 <= seconds < 7.3e9:
        raise InputError(f"{text!r} is not a time; write it as 2024-01-31T09:30, or as now")
    return seconds
