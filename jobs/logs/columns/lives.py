"""Settle each job's submit, start and end times from one another and from its durations."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.values.cells import Cells
from somebus_sim.jobs.logs.values.clock_changes import in_order
from somebus_sim.jobs.logs.values.clocks import Readings

Columns = dict[str, np.ndarray]


def job_times(
    cells: Cells, readings: dict[str, Readings], run: np.ndarray, wait: np.ndarray | None = None
) -> tuple[Columns, Columns]:
    """Return the Unix times, and for each column the rows that are lost if it cannot be read.

    `run` and `wait` are the seconds that the log states, which no change of clocks alters.
    """
    if wait is None:
        wait = np.full(len(run), np.nan)
    times = in_order(readings, run, wait)
    is_local = any(reading.is_local for reading in readings.values())
    if is_local and cells.reader.timezone is None:
        stated = {name: times[name] for name in ("submit", "start", "end")}
        cells.reader.local_times.append(pd.DataFrame(stated | {"run": run, "wait": wait}))

    # An unreadable time often follows from the others.
    submit, start, end = times["submit"], times["start"], times["end"]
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
