"""Read local times across a change of clocks, also where nobody has named the zone.

A job's run time is measured, so it differs by an hour from its start and end on the clock if the
clocks changed in between. The date and hour of such changes tell the zone.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.cleaning.findings import Findings
from somebus_sim.jobs.logs.log import DAY, HOUR, YEAR_2100
from somebus_sim.jobs.logs.values.zones import Readings, in_zone

TOLERANCE = 90  # seconds; a spreadsheet may have cut the times to whole minutes
# One zone for each widely used rule for changing clocks. On a tie the earlier is taken.
_ZONES = (
    "Europe/Berlin",
    "America/New_York",
    "Europe/London",
    "Europe/Helsinki",
    "Australia/Sydney",
    "Pacific/Auckland",
    "Asia/Jerusalem",
    "America/Santiago",
    "America/Sao_Paulo",
    "America/Mexico_City",
    "Europe/Moscow",
    "Asia/Tehran",
    "Africa/Cairo",
)
_NEAR = 3 * HOUR  # a change is found to within an hour, and itself affects an hour
_EVENTS = ["submit", "start", "end"]
_INTERVALS = {"wait": ("submit", "start"), "run": ("start", "end")}


@dataclass
class _Evidence:
    """What the jobs of a log say about one zone.

    Attributes:
        supporting: The waits and runs that make sense only with the zone's changes of clocks.
        refuting: The times, waits and runs that make sense only without them.
        affected: The waits and runs whose length depends on those changes.
    """

    supporting: int = 0
    refuting: int = 0
    affected: int = 0

    @property
    def balance(self) -> int:
        return self.supporting - self.refuting


def resolve_repeated_hour(
    readings: Mapping[str, Readings], run: np.ndarray, wait: np.ndarray
) -> dict[str, np.ndarray]:
    """Choose between the early and the late reading of each time in the hour that clocks repeat.

    The early one is taken, unless only the late one keeps a job's events in order, or fits the
    `run` or the `wait` that the log states.
    """
    times = {name: reading.early for name, reading in readings.items()}
    if not any((reading.late > reading.early).any() for reading in readings.values()):
        return times
    submit = readings["submit"]
    start = readings["start"]
    end = readings["end"]

    is_late = _follows_step_back(submit) & ~(submit.late > start.late)
    is_late |= _fits_only_late(submit, start, wait)
    times["submit"] = np.where(is_late, submit.late, submit.early)

    is_late = start.early < times["submit"]
    is_late |= _is_near(start.late - times["submit"], wait)
    is_late |= _fits_only_late(start, end, run)
    times["start"] = np.where(is_late, start.late, start.early)

    is_late = end.early < np.fmax(times["start"], times["submit"])
    is_late |= _is_near(end.late - times["start"], run)
    times["end"] = np.where(is_late, end.late, end.early)

    if "eligible" in readings:
        eligible = readings["eligible"]
        is_late = eligible.early < times["submit"]
        times["eligible"] = np.where(is_late, eligible.late, eligible.early)
    return times


def _follows_step_back(submit: Readings) -> np.ndarray:
    """Say which jobs came after the clocks went back, where the log lists jobs as they came."""
    is_late = np.zeros(len(submit.early), bool)
    repeated = pd.Series(submit.early)[submit.late > submit.early]
    begins_a_night = repeated.diff().abs() > HOUR
    for _, night in repeated.groupby(begins_a_night.cumsum()):
        steps_back = night.diff() < 0
        if steps_back.sum() == 1:
            is_late[night.index] = steps_back.cummax()
    return is_late


def _fits_only_late(begin: Readings, end: Readings, stated: np.ndarray) -> np.ndarray:
    """Say where the late readings lie the `stated` seconds apart, and the early ones do not."""
    return _is_near(end.late - begin.late, stated) & ~_is_near(end.early - begin.early, stated)


def _is_near(seconds: np.ndarray, stated: np.ndarray) -> np.ndarray:
    return np.abs(seconds - stated) <= TOLERANCE


def infer_zone(jobs: pd.DataFrame, findings: Findings) -> str | None:
    """Return a zone whose changes of clocks the jobs show, or else `None`.

    `jobs` has the events as the clock showed them, and any stated `run` and `wait`. If they neither
    show nor rule out a change that would alter them, a warning is added to the `findings`.
    """
    for name in _EVENTS:
        jobs[name] = jobs[name].where(jobs[name].between(0, YEAR_2100, inclusive="neither"))
    events = [jobs[name].to_numpy() for name in _EVENTS]
    first = np.fmin.reduce(events)
    last = np.fmax.reduce(events)
    if np.isnan(first).all():
        return None

    evidence = {zone: _evidence(jobs[_is_near_change(first, last, zone)], zone) for zone in _ZONES}
    best = max(_ZONES, key=lambda zone: evidence[zone].balance)
    if evidence[best].balance > 0:
        return best

    doubt = "log whose times may be an hour off across a change of clocks; give `timezone=`"
    possible = [zone for zone, own in evidence.items() if own.affected and not own.refuting]
    disagreement = (jobs["end"] - jobs["start"] - jobs["run"]).abs()
    if possible:
        findings.kept(doubt, [f"as in {possible[0]}"], warns=True)
    elif (disagreement == HOUR).any():
        findings.kept(doubt, ["a run time is an hour off its start and end"], warns=True)
    return None


def _is_near_change(first: np.ndarray, last: np.ndarray, zone: str) -> np.ndarray:
    """Say which of the periods from `first` to `last` come near a change of the zone's clocks."""
    days = np.arange(np.nanmin(first) - DAY, np.nanmax(last) + 2 * DAY, DAY)
    days_after_changes = _first_after_changes(days, zone)
    hours = np.add.outer(days_after_changes, np.arange(-DAY, 1, HOUR)).ravel()
    is_near = np.zeros(len(first), bool)
    for change in _first_after_changes(hours, zone):
        is_near |= (first < change + _NEAR) & (last > change - _NEAR)
    return is_near


def _first_after_changes(clock: np.ndarray, zone: str) -> np.ndarray:
    """Return those of some rising clock times that have another offset than the one before."""
    offsets = clock - _in_zone(clock, zone).early
    return clock[1:][np.abs(np.diff(offsets)) > TOLERANCE]


def _evidence(jobs: pd.DataFrame, zone: str) -> _Evidence:
    evidence = _Evidence()
    if jobs.empty:
        return evidence
    clocks = {name: jobs[name].to_numpy() for name in _EVENTS}
    readings = {name: _in_zone(clock, zone) for name, clock in clocks.items()}
    times = resolve_repeated_hour(readings, jobs["run"].to_numpy(), jobs["wait"].to_numpy())
    for name in _EVENTS:
        evidence.refuting += _is_skipped(clocks[name], times[name], zone).sum()
    for name, (begin, end) in _INTERVALS.items():
        stated = jobs[name].to_numpy()
        without_zone = clocks[end] - clocks[begin]
        with_zone = times[end] - times[begin]
        fits_without = _is_credible(without_zone, stated)
        fits_with = _is_credible(with_zone, stated)
        evidence.supporting += (fits_with & ~fits_without).sum()
        evidence.refuting += (fits_without & ~fits_with).sum()
        evidence.affected += (np.abs(with_zone - without_zone) > TOLERANCE).sum()
    return evidence


def _is_skipped(clock: np.ndarray, unix: np.ndarray, zone: str) -> np.ndarray:
    """Say which clock times lie in an hour that the zone skipped, so that no clock showed them."""
    shown = pd.to_datetime(unix, unit="s", utc=True).tz_convert(zone).tz_localize(None)
    moved = (shown - pd.to_datetime(clock, unit="s")).total_seconds()
    return np.abs(moved) > 1


def _is_credible(seconds: np.ndarray, stated: np.ndarray) -> np.ndarray:
    """Say which durations agree with the stated ones, or at least are not negative."""
    return np.where(np.isnan(stated), seconds >= 0, _is_near(seconds, stated))


def _in_zone(clock: np.ndarray, zone: str) -> Readings:
    return in_zone(pd.Series(pd.to_datetime(clock, unit="s")), zone)
