"""Read the submit, start and end times of a file's jobs, and use them to check one another."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from somebus_sim.jobs.logs.cleaning.findings import Finding
from somebus_sim.jobs.logs.values import clocks
from somebus_sim.jobs.logs.values.cells import SMALL_SAMPLE, Cells
from somebus_sim.jobs.logs.values.clock_changes import resolve_repeated_hour
from somebus_sim.jobs.logs.values.dates import NUMERIC_FORMATS
from somebus_sim.jobs.logs.values.quantities import has_no_value
from somebus_sim.jobs.logs.values.zones import Readings
from somebus_sim.support.errors import InputError

Columns = dict[str, np.ndarray]

_ONE_COLON = re.compile(r"\d+:\d\d")
_MINUTE = 60  # seconds; a duration without seconds matches its start and end this closely


def read_times(
    cells: Cells, names: Sequence[str], may_be_relative: bool = False
) -> dict[str, Readings]:
    """Read some columns of times. `may_be_relative` allows seconds from the start of the log."""
    reader = cells.reader
    unknown = np.full(len(cells), np.nan)
    readings = dict.fromkeys(names, Readings(unknown, unknown))
    may_be_numbers = reader.time_format is None or reader.time_format in NUMERIC_FORMATS
    spelled_otherwise = []
    for name in names:
        if name not in cells:
            continue
        if may_be_numbers and cells.holds_numbers(name):
            source = f"{cells.path}, {cells.heading(name)}"
            clocks.refuse_unclear_numbers(cells.sample(name), reader, source)
            numbers = cells.numbers(name)
            readings[name] = clocks.from_numbers(numbers, reader, source, may_be_relative)
            continue
        iso_times = clocks.from_iso(cells[name], reader)
        if iso_times is None:
            spelled_otherwise.append(name)
        else:
            readings[name] = iso_times
    if spelled_otherwise:
        readings |= _read_together(cells, spelled_otherwise)
    if "submit" in names:
        clocks.refuse_bare_dates(cells.sample("submit", SMALL_SAMPLE), cells.path)
    return readings


def _read_together(cells: Cells, names: Sequence[str]) -> dict[str, Readings]:
    """Read columns of text as one, since any of them may show whether the day comes first."""
    columns = {name: cells.distinct(name) for name in names}
    all_texts = pa.concat_arrays([texts for texts, _ in columns.values()])
    found = clocks.from_texts(all_texts.to_pandas(), cells.reader, cells.path)
    is_bad = np.isnan(found.early) & ~has_no_value(all_texts)
    readings = {}
    offset = 0
    for name, (texts, own_places) in columns.items():
        places = offset + own_places.astype(int)
        readings[name] = Readings(found.early[places], found.late[places], found.is_local)
        cells.mark_unreadable(name, is_bad[places])
        offset += len(texts)
    return readings


def job_times(
    cells: Cells, readings: dict[str, Readings], run: np.ndarray, wait: np.ndarray | None = None
) -> tuple[Columns, Columns]:
    """Return the jobs' Unix times, and the `needed` rows that `Cells.report_unreadable` takes.

    `run` and `wait` are the seconds that the log states, which no change of clocks alters.
    """
    if wait is None:
        wait = np.full(len(run), np.nan)
    times = resolve_repeated_hour(readings, run, wait)
    submit = times["submit"]
    start = times["start"]
    end = times["end"]

    is_local = any(reading.is_local for reading in readings.values())
    if is_local and cells.reader.timezone is None:
        on_clock = {"submit": submit, "start": start, "end": end, "run": run, "wait": wait}
        cells.reader.local_times.append(pd.DataFrame(on_clock, copy=False))

    if any(cells.is_unreadable(name).any() for name in ("submit", "start", "end")):
        # Such a time often follows from the others.
        implied_start = np.where(np.isnan(submit + wait), end - run, submit + wait)
        start = np.where(cells.is_unreadable("start"), implied_start, start)
        submit = np.where(cells.is_unreadable("submit"), start - wait, submit)
        end = np.where(cells.is_unreadable("end"), start + run, end)

    # Without these, a job that is over would pass for one that still waits or runs.
    needed = {
        "submit": np.isnan(submit),
        "start": np.isnan(start),
        "end": np.isnan(end) & np.isnan(run),
        "run": np.isnan(end) & ("end" not in cells) & ("state" not in cells),
    }
    return times | {"submit": submit, "start": start, "end": end}, needed


def has_hours_first(
    cells: Cells, run: str, limit: str, start_to_end: np.ndarray, is_sacct: bool
) -> bool:
    """Decide whether `1:30` in the columns `run` and `limit` is hours and minutes.

    The seconds from each job's start to its end settle it where they can. Otherwise it is minutes
    and seconds if sacct could have written it so, and anything else is refused.
    """
    short = {name: list(filter(_ONE_COLON.fullmatch, cells.sample(name))) for name in (run, limit)}
    if short[run]:
        as_minutes = cells.seconds(run)
        as_hours = cells.seconds(run, hours_first=True)
        # For a job of a minute, both readings would be close enough.
        is_telling = (as_minutes != as_hours) & (as_hours >= 2 * _MINUTE)
        is_telling &= np.isfinite(start_to_end)
        minutes_fit = (is_telling & (abs(as_minutes - start_to_end) <= _MINUTE)).sum()
        hours_fit = (is_telling & (abs(as_hours - start_to_end) <= _MINUTE)).sum()
        if hours_fit > minutes_fit:
            text = "duration read as hours and minutes, as the start and end times show"
            finding = Finding(text, left_out=False)
            cells.reader.findings.add(finding, int(is_telling.sum()), examples=short[run][:1])
            return True
        if minutes_fit > hours_fit:
            return False

    for name, values in short.items():
        for value in values:
            if not is_sacct or len(value) != len("MM:SS"):
                raise InputError(
                    f"{cells.path}: {value!r} in {cells.heading(name)} may be hours and "
                    "minutes, or minutes and seconds; save durations as H:MM:SS"
                )
    return False
