"""Place the lines of PBS accounting in time.

A line's stamp is local and names no zone. Many lines also hold their moment as a Unix time, and
the difference between the two is the zone's offset from UTC.
"""

import math

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.formats.pbs.records import ENDED, QUEUED, STARTED, Event
from somebus_sim.jobs.logs.log import DAY, HOUR
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.clock_changes import TOLERANCE
from somebus_sim.jobs.logs.values.zones import fixed_zone, in_zone

# For some kinds of line, the value that holds the line's own moment as a Unix time.
_OWN_TIME = {STARTED: "start", ENDED: "end", QUEUED: "queued"}
_OFFSET_STEP = 900  # every zone's offset is a multiple of a quarter of an hour
_LARGEST_OFFSET = 14 * HOUR  # that of the Line Islands
_SMOOTHED_LINES = 9  # a line's usual offset is the median of so many around it


def moments_of(events: list[Event], reader: Reader) -> np.ndarray:
    """Return each line's Unix time. The lines of one day must be in the order of their file."""
    lines = pd.DataFrame(
        {
            "cluster": [event["cluster"] for event in events],
            "job_id": [event["job_id"] for event in events],
            "clock": [event["clock"] for event in events],
            "unix": [_own_time(event) for event in events],
        }
    )
    # Sorting by the time of day would mix the two halves of the hour that clocks repeat.
    lines = lines.sort_values("clock", key=lambda clock: clock // DAY, kind="stable")
    offsets = pd.concat(_offsets(own, reader) for _, own in lines.groupby("cluster"))
    reader.logged_timezone = fixed_zone(offsets[lines.index[-1]])
    return (lines["clock"] - offsets).sort_index().to_numpy()


def _own_time(event: Event) -> float:
    if event["kind"] not in _OWN_TIME:
        return math.nan
    return event.get(_OWN_TIME[event["kind"]], math.nan)


def _offsets(lines: pd.DataFrame, reader: Reader) -> pd.Series:
    """Return the seconds by which the stamp of each of one server's lines is ahead of UTC."""
    clock = lines["clock"]
    shown = _shown_offsets(clock - lines["unix"])
    by_zone = clock - in_zone(pd.to_datetime(clock, unit="s"), reader.timezone).early
    if shown.isna().all():
        return by_zone
    before = shown.ffill().bfill()
    after = shown.bfill().ffill()
    # Where the clocks changed between two lines with Unix times, the others must fit in between.
    earliest = (clock - shown).ffill() - TOLERANCE
    latest = (clock - shown).bfill() + TOLERANCE
    fits_before = (clock - before).between(earliest, latest)
    fits_after = (clock - after).between(earliest, latest)
    offsets = before.mask(fits_after & ~fits_before, after)
    is_unclear = (before != after) & fits_before & fits_after
    if reader.timezone:
        return offsets.mask(is_unclear, by_zone)
    finding = "line near a change of clocks, whose time may be an hour off; give `timezone=`"
    reader.findings.kept(finding, lines["job_id"][is_unclear], warns=True)
    return offsets


def _shown_offsets(differences: pd.Series) -> pd.Series:
    """Return the offset of each line that has a Unix time, from its stamp minus that time."""
    offsets = (differences / _OFFSET_STEP).round() * _OFFSET_STEP
    offsets = offsets[offsets.abs() <= _LARGEST_OFFSET]
    # A line that was written late must not pass for a change of clocks, which is exactly an hour.
    usual = offsets.rolling(_SMOOTHED_LINES, center=True, min_periods=1).quantile(0.5, "lower")
    deviation = (differences[offsets.index] - usual).abs()
    is_changed = (deviation - HOUR).abs() <= TOLERANCE
    return usual.mask(is_changed, offsets).reindex(differences.index)
