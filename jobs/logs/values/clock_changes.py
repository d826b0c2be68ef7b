"""Read local times across a change of clocks, also where nobody has named the zone.

A job's run time is measured, so it differs by an hour from its start and end on the clock if the
clocks changed in between. The date and hour of such changes tell the zone.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.clocks import Readings, in_zone

HOUR = 3600
TOLERANCE = 90  # seconds; a spreadsheet may have cut the times to whole minutes
# One zone for each widely used rule for changing clocks. On a tie the earlier is taken.
_ZONES = (
    *("Europe/Berlin", "America/New_York", "Europe/London", "Europe/Helsinki"),
    *("Australia/Sydney", "Pacific/Auckland", "Asia/Jerusalem", "America/Santiago"),
    *("America/Sao_Paulo", "America/Mexico_City", "Europe/Moscow", "Asia/Tehran", "Africa/Cairo"),
)
_EVENTS = ["submit", "start", "end"]
_INTERVALS = {"wait": ("submit", "start"), "run": ("start", "end")}
_YEAR_2100 = 4.1e9


def in_order(
    readings: Mapping[str, Readings], run: np.ndarray, wait: np.ndarray
) -> dict[str, np.ndarray]:
    """Return Unix times. In the hour that clocks repeat, take the readings that fit each job."""
    times = {name: reading.early for name, reading in readings.items()}
    if not any((reading.late > reading.early).any() for reading in readings.values()):
        return times
    submit, start, end = (readings[name] for name in _EVENTS)
    is_late = _follows_step_back(submit) & ~(submit.late > start.late)
    is_late |= _is_near(start.late - submit.late, wait) & ~_is_near(
        start.early - submit.early, wait
    )
    times["submit"] = np.where(is_late, submit.late, submit.early)

    is_late = (start.early < times["submit"]) | _is_near(start.late - times["submit"], wait)
    is_late |= _is_near(end.late - start.late, run) & ~_is_near(end.early - start.early, run)
    times["start"] = np.where(is_late, start.late, start.early)

    is_late = (end.early < np.fmax(times["start"], times["submit"])) | _is_near(
        end.late - times["start"], run
    )
    times["end"] = np.where(is_late, end.late, end.early)
    if eligible := readings.get("eligible"):
        is_late = eligible.early < times["submit"]
        times["eligible"] = np.where(is_late, eligible.late, eligible.early)
    return times


def _follows_step_back(submit: Readings) -> np.ndarray:
    """Say which jobs came in the repeated hour's second half, if they are listed as they came."""
    is_late = np.zeros(len(submit.early), bool)
    repeated = pd.Series(submit.early)[submit.late > submit.early]
    for _, night in repeated.groupby(repeated.diff().abs().gt(HOUR).cumsum()):
        steps_back = night.diff() < 0
        if steps_back.sum() == 1:
            is_late[night.index] = steps_back.cummax()
    return is_late


def _is_near(seconds: np.ndarray, stated: np.ndarray) -> np.ndarray:
    return np.abs(seconds - stated) <= TOLERANCE


def zone_shown_by(reader: Reader) -> str | None:
    """Return a zone whose changes of clocks the `local_times` show, or else `None`.

    If the times neither show nor rule out a change that would alter them, the reader is warned.
    """
    if not reader.local_times:
        return None
    jobs = pd.concat(reader.local_times, ignore_index=True)
    reader.local_times.clear()
    jobs[_EVENTS] = jobs[_EVENTS].where((jobs[_EVENTS] > 0) & (jobs[_EVENTS] < _YEAR_2100))
    first = np.fmin.reduce(jobs[_EVENTS].to_numpy(), axis=1)
    last = np.fmax.reduce(jobs[_EVENTS].to_numpy(), axis=1)
    if np.isnan(first).all():
        return None
    evidence = pd.DataFrame(
        [_evidence(jobs[_is_near_change(first, last, zone)], zone) for zone in _ZONES], _ZONES
    )
    balance = evidence["shows"] - evidence["refutes"]
    if balance.max() > 0:
        return str(balance.idxmax())
    possible = evidence[(evidence["refutes"] == 0) & (evidence["alters"] > 0)]
    finding = "log whose times may be an hour off across a change of clocks; give --timezone"
    gaps = (jobs["end"] - jobs["start"] - jobs["run"]).abs()
    if len(possible):
        where = f"as in {possible.index[0]}"
        reader.note(finding, [where], left_out=False, warns=True)
    elif (gaps == HOUR).any():
        where = "a run time is an hour off its start and end"
        reader.note(finding, [where], left_out=False, warns=True)
    return None


def _is_near_change(first: np.ndarray, last: np.ndarray, zone: str) -> np.ndarray:
    """Say which of the periods from `first` to `last` come within a day of a change of clocks."""
    days = np.arange(np.nanmin(first) - DAY, np.nanmax(last) + 2 * DAY, DAY)
    offsets = days - _in_zone(days, zone).early
    changed = days[1:][np.abs(np.diff(offsets)) > TOLERANCE]  # each within a day after its change
    return np.searchsorted(changed, first - DAY) < np.searchsorted(changed, last + 2 * DAY)


def _evidence(jobs: pd.DataFrame, zone: str) -> dict[str, int]:
    """Count what `shows` and what `refutes` the zone, and the waits and runs that it `alters`."""
    counts = {"shows": 0, "refutes": 0, "alters": 0}
    if jobs.empty:
        return counts
    clocks = {name: jobs[name].to_numpy() for name in _EVENTS}
    readings = {name: _in_zone(clock, zone) for name, clock in clocks.items()}
    times = in_order(readings, jobs["run"].to_numpy(), jobs["wait"].to_numpy())
    for name in _EVENTS:
        # No clock showed a time in the hour that was skipped.
        shown = pd.to_datetime(times[name], unit="s", utc=True).tz_convert(zone).tz_localize(None)
        moved = (shown - pd.to_datetime(clocks[name], unit="s")).total_seconds()
        counts["refutes"] += (np.abs(moved) > 1).sum()
    for name, (begin, end) in _INTERVALS.items():
        stated = jobs[name].to_numpy()
        on_clock = clocks[end] - clocks[begin]
        placed = times[end] - times[begin]
        fits_clock = np.where(np.isnan(stated), on_clock >= 0, _is_near(on_clock, stated))
        fits_zone = np.where(np.isnan(stated), placed >= 0, _is_near(placed, stated))
        counts["shows"] += (fits_zone & ~fits_clock).sum()
        counts["refutes"] += (fits_clock & ~fits_zone).sum()
        counts["alters"] += (np.abs(placed - on_clock) > TOLERANCE).sum()
    return counts


def _in_zone(clock: np.ndarray, zone: str) -> Readings:
    return in_zone(pd.Series(pd.to_datetime(clock, unit="s")), zone)
