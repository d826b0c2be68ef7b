"""Time zones, by their names and by the abbreviations that `%Z` prints."""

import zoneinfo
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta

from somebus_sim.support.errors import InputError


def check_timezone(name: str) -> str:
    """Return the name if it is that of a time zone, or raise `InputError`."""
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"unknown time zone {name!r}; try one like Europe/Stockholm") from None
    return name


def fixed_zone(offset: float) -> str:
    """Name the zone that is always `offset` seconds ahead of UTC."""
    hours, minutes = divmod(abs(int(offset)) // 60, 60)
    return f"UTC{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"


def offsets_of(
    seen: Mapping[str, datetime], timezone: str | None, source: object
) -> tuple[dict[str, float], bool]:
    """Return each abbreviation's seconds ahead of UTC, and whether no other reading exists.

    `seen` has a clock time for each abbreviation. CST, for one, is used in America and in China.
    """
    universal = {name: 0.0 for name in seen if name in ("UTC", "GMT")}
    local = {name: clock for name, clock in seen.items() if name not in universal}
    zones = [timezone] if timezone else sorted(zoneinfo.available_timezones())
    readings = Counter(tuple(_offset(zone, *each) for each in local.items()) for zone in zones)
    fitting = [reading for reading, _ in readings.most_common() if None not in reading]
    if not fitting:
        known = f"--timezone {timezone} does not use" if timezone else "no one time zone uses"
        raise InputError(f"{source} has times in {' and '.join(local)}, which {known}")
    return universal | dict(zip(local, fitting[0], strict=True)), len(fitting) == 1  # type: ignore[return-value]


def _offset(zone: str, abbreviation: str, clock: datetime) -> float | None:
    for days in (0, -1, 1, -180, 180):
        placed = (clock + timedelta(days)).replace(tzinfo=zoneinfo.ZoneInfo(zone))
        if placed.tzname() == abbreviation:
            return (placed.utcoffset() or timedelta()).total_seconds()
    return None
