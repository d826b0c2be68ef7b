"""Time zones: their names and abbreviations, and the Unix times that their clocks stand for."""

import zoneinfo
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.support.errors import InputError

_EPOCH = np.datetime64(0, "s")
_SECOND = np.timedelta64(1, "s")
# pandas can apply a zone's rules between these dates.
_FIRST_DATE = pd.Timestamp("1900")
_LAST_DATE = pd.Timestamp("2250")
# An abbreviation is looked for on its own day, across a change of clocks, and in the other season.
_DAYS_TRIED = (0, -1, 1, -180, 180)


class Readings(NamedTuple):
    """The Unix times that some clock times stand for.

    Attributes:
        early: The first moment at which the clock showed each time.
        late: The last such moment. It differs only in the hour that repeats when clocks go back.
        is_local: Whether the times named no zone, and so were read in the user's, or else as UTC.
    """

    early: np.ndarray
    late: np.ndarray
    is_local: bool = False


def in_zone(local: pd.Series, timezone: str | None) -> Readings:
    """Read clock times in a zone, or as UTC if there is none."""
    is_local = bool(local.notna().any())
    if timezone is None:
        seconds = unix_times(local)
        return Readings(seconds, seconds, is_local)
    local = local.clip(_FIRST_DATE, _LAST_DATE)
    is_summer = np.ones(len(local), bool)
    early = local.dt.tz_localize(timezone, ambiguous=is_summer, nonexistent="shift_forward")
    late = local.dt.tz_localize(timezone, ambiguous=~is_summer, nonexistent="shift_forward")
    return Readings(unix_times(early), unix_times(late), is_local)


def unix_times(times: pd.Series) -> np.ndarray:
    """Return the seconds since 1970. Times without a zone are taken as UTC."""
    if times.dt.tz is not None:
        times = times.dt.tz_convert(None)
    return (times.to_numpy() - _EPOCH) / _SECOND


def check_timezone(name: str) -> str:
    """Return the name if it is that of a time zone, or raise `InputError`."""
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"unknown time zone {name!r}; try one like Europe/Stockholm") from None
    return name


def fixed_zone(offset: float) -> str:
    """Name the zone that is always `offset` seconds ahead of UTC."""
    sign = "-" if offset < 0 else "+"
    hours, minutes = divmod(abs(int(offset)) // 60, 60)
    return f"UTC{sign}{hours:02}:{minutes:02}"


def offsets_of(
    seen: Mapping[str, datetime], timezone: str | None, source: object
) -> tuple[dict[str, float], bool]:
    """Return each abbreviation's seconds ahead of UTC, and whether that is its only meaning.

    `seen` has a clock time for each abbreviation. CST, for one, is used in America and in China.
    The meaning that most zones give to all the abbreviations together is taken.
    """
    offsets = {name: 0.0 for name in seen if name in ("UTC", "GMT")}
    local = [name for name in seen if name not in offsets]
    zones = [timezone] if timezone else sorted(zoneinfo.available_timezones())
    votes: Counter[tuple[float, ...]] = Counter()
    for zone in zones:
        found = [_offset(zone, name, seen[name]) for name in local]
        meaning = tuple(offset for offset in found if offset is not None)
        if len(meaning) == len(local):
            votes[meaning] += 1
    if not votes:
        reason = f"the zone {timezone} does not use" if timezone else "no one time zone uses"
        raise InputError(f"{source} has times in {' and '.join(local)}, which {reason}")
    commonest, _ = votes.most_common(1)[0]
    offsets.update(zip(local, commonest, strict=True))
    return offsets, len(votes) == 1


def _offset(zone: str, abbreviation: str, clock: datetime) -> float | None:
    """Return the offset that an abbreviation has in a zone, or `None` if it is not used there."""
    for days in _DAYS_TRIED:
        moment = (clock + timedelta(days)).replace(tzinfo=zoneinfo.ZoneInfo(zone))
        if moment.tzname() == abbreviation:
            return (moment.utcoffset() or timedelta()).total_seconds()
    return None
