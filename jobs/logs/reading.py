"""From log files, in any format, to one job table."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.formats import job_csv, pbs, sacct_json, sacct_text, swf
from somebus_sim.jobs.logs.formats.clocks import check_timezone
from somebus_sim.jobs.logs.formats.reader import MALFORMED, Reader
from somebus_sim.jobs.logs.log import JobLog, job_table, stuck_after
from somebus_sim.support.errors import InputError, check_integer, warn

LogFiles: TypeAlias = str | PathLike[str] | Iterable[str | PathLike[str]]


class LogFormat(Protocol):
    """A kind of log file. A module or an object with these two functions will do."""

    def recognizes(self, lines: list[str], /) -> bool:
        """Say whether a file that starts with these lines is of this format."""

    def read(self, paths: list[Path], reader: Reader, /) -> pd.DataFrame:
        """Return a row for each job, with any of the columns of `JobLog.jobs`."""


# The first that recognizes a file reads it.
FORMATS: list[LogFormat] = [sacct_json, pbs, job_csv, swf, sacct_text]
_LINES_SAMPLED = 500
_YEAR_2200 = 7.3e9


def read_log(
    files: LogFiles,
    *,
    columns: str | Sequence[str] | None = None,
    timezone: str | None = None,
    machine_size: int | None = None,
    cluster: str | None = None,
    encoding: str | None = None,
) -> JobLog:
    """Read SWF, Slurm `sacct` or PBS accounting files, plain or compressed, or folders of them.

    Args:
        columns: The fields of a `sacct` export that has no header.
        timezone: The zone of the log's clock times, such as `Europe/Stockholm`.
        machine_size: Its processors. By default the header gives it, or else peak use.
        cluster: Keep only this cluster's jobs.
    """
    reader = Reader(encoding, columns, timezone and check_timezone(timezone))
    paths = list_files(files)
    by_format = defaultdict(list)
    for path in paths:
        if kind := _format_of(path, reader):
            by_format[kind].append(path)
    tables = [job_table(kind.read(group, reader)) for kind, group in by_format.items()]
    if not sum(map(len, tables)):
        found = "".join(f"; {line}" for line in reader.summary())
        raise InputError(f"{', '.join(map(str, paths[:3]))}: found no jobs{found}")
    jobs = _in_order(_latest_records(_plausible(pd.concat(tables), reader), reader))
    _check_times(jobs, reader)
    for line in reader.summary(MALFORMED):
        warn(line)
    zone = reader.timezone or reader.logged_timezone
    log = JobLog(jobs, reader.sizes, zone, reader.notes(), tuple(map(str, paths)))
    log = log if cluster is None else log.only(cluster)
    if machine_size is not None:
        if len(log.clusters) > 1:
            raise InputError(f"--machine-size needs one --cluster of {', '.join(log.clusters)}")
        log.processors[log.clusters[0]] = check_integer("machine size", machine_size, 1, 10**9)
    return log


def list_files(files: LogFiles) -> list[Path]:
    """Return the named files, with each folder replaced by the files in it."""
    named = [files] if isinstance(files, str | PathLike) else list(files)
    paths: list[Path] = []
    for path in map(Path, named):
        inside = sorted(path.glob("[!.]*")) if path.is_dir() else []
        paths += [each for each in inside if each.is_file()] or [path]
    if not paths:
        raise InputError("name at least one log file")
    return paths


def _format_of(path: Path, reader: Reader) -> LogFormat | None:
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a pipe or a device; save the log to a file first")
    first = [line for _, line in itertools.islice(reader.lines(path), _LINES_SAMPLED)]
    if not first:
        reader.note("empty file", where=[str(path)])
        return None
    for kind in FORMATS:
        if kind.recognizes(first):
            return kind
    if reader.columns:
        return sacct_text
    raise InputError(
        f"{path} is not a log in a known format: SWF (18 numbers a line), Slurm's sacct with "
        f"--parsable2 or --json, or PBS accounting. It starts with {first[0][:60]!r}"
    )


def _plausible(jobs: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    jobs = jobs.assign(start=jobs["start"].fillna(jobs["submit"] + jobs["wait"]))
    timed = jobs["submit"].between(0, _YEAR_2200) & ~(jobs[["start", "end"]] > _YEAR_2200).any(
        axis=1
    )
    reader.note("no usable submit, start or end time", jobs.loc[~timed, "job_id"])
    if not timed.any():
        raise InputError("no job in the log has a submit time between 1970 and 2200")
    positive = {name: jobs[name].where(jobs[name] > 0) for name in ("time_limit", "allocated")}
    processors = jobs["processors"].where(jobs["processors"] > 0).fillna(positive["allocated"])
    return jobs.assign(**positive, processors=processors)[timed]


def _latest_records(jobs: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """Of the records of one job, keep the one that saw most of its life."""
    progress = jobs.assign(seen=jobs[["submit", "start", "end"]].max(axis=1))
    ranked = progress.sort_values(["end", "start", "seen"], na_position="first", kind="stable")
    outdated = ranked.duplicated(["cluster", "job_id", "submit"], keep="last")
    reader.note("repeated or outdated record of a job", ranked.loc[outdated, "job_id"])
    return ranked[~outdated].drop(columns="seen")


def _in_order(jobs: pd.DataFrame) -> pd.DataFrame:
    # Within a second the ids decide, since a file's own order may follow the jobs' ends.
    order = jobs.assign(digits=jobs["job_id"].str.len())
    order = order.sort_values(["submit", "cluster", "digits", "job_id"], ignore_index=True)
    return order.drop(columns="digits")


def _check_times(jobs: pd.DataFrame, reader: Reader) -> None:
    ids = jobs["job_id"]
    backwards = jobs["run"] < 0
    reader.note("negative run time, taken as unknown", ids[backwards], left_out=False)
    jobs.loc[backwards, "run"] = np.nan
    early = jobs["start"] < jobs["submit"]
    reader.note("negative wait, taken as unknown", ids[early], left_out=False)
    jobs["wait"] = (jobs["start"] - jobs["submit"]).mask(early)
    # Clocks change and jobs are suspended; an outcome is known no earlier than either time says.
    earliest = np.fmax(jobs["start"], jobs["submit"]) + jobs["run"].fillna(0)
    jobs["end"] = np.fmax(jobs["end"], earliest).where(jobs["end"].notna() | jobs["run"].notna())
    last = max(jobs[["submit", "start", "end"]].max().max(), reader.exported)
    stuck = jobs["end"].isna() & (stuck_after(jobs) < last)
    reader.note("still running far beyond its limit, so left out of the load", ids[stuck], False)
