"""The job table itself, as `somebus jobs inspect --out` writes it or as a site builds it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.formats.clocks import unix_times
from somebus_sim.jobs.logs.formats.reader import Reader
from somebus_sim.jobs.logs.log import NUMBER_COLUMNS, TEXT_COLUMNS, job_table
from somebus_sim.support.errors import InputError, simplified
from somebus_sim.support.tables.table import Table, open_table

_NEEDED = ("job_id", "submit", "run", "processors")
_MOMENTS = ("submit", "start", "end", "eligible")


def recognizes(lines: list[str]) -> bool:
    """Say whether a file that starts with these lines is a job table."""
    headings = ({simplified(cell) for cell in re.split(r"[,;|\t]", line)} for line in lines[:20])
    return any({"submit", "run"} <= names for names in headings)


def read(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return a row for each job in the files."""
    return pd.concat([_jobs(open_table(path, reader.encoding), reader) for path in paths])


def _jobs(table: Table, reader: Reader) -> pd.DataFrame:
    if missing := [name for name in _NEEDED if not table.find(name)]:
        raise InputError(f"{table.source} lacks the columns {', '.join(missing)}")
    reader.count_records(len(table.cells))
    values = {}
    for name in (*TEXT_COLUMNS, *NUMBER_COLUMNS):
        if not (column := table.find(name)):
            continue
        if name in TEXT_COLUMNS:
            values[name] = table.texts(column, optional=True)
        elif name in _MOMENTS and table.cells[column].astype(str).str.contains(":").any():
            values[name] = _clock_times(table, column, reader)
        else:
            values[name] = table.numbers(column, optional=True)
    jobs = job_table(pd.DataFrame(values))
    return jobs.assign(state=jobs["state"].str.lower())


def _clock_times(table: Table, column: str, reader: Reader) -> np.ndarray:
    texts = table.texts(column, optional=True)
    times = unix_times(pd.Series(texts), reader.timezone, table.source)["early"].to_numpy()
    for position in np.flatnonzero(np.isnan(times) & (texts != ""))[:1]:
        raise table.fault(position, column, f"{texts[position][:40]!r} is not a time")
    return times
