"""From log files, in any format, to one job table."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.jobs.logs.cleaning.pieces import IS_SLURM, SIBLING, whole_jobs
from somebus_sim.jobs.logs.cleaning.plausibility import possible_records, settle_times
from somebus_sim.jobs.logs.columns.layout import find_layout
from somebus_sim.jobs.logs.formats import any_table, swf
from somebus_sim.jobs.logs.formats.mapping import check_mapping, map_advice
from somebus_sim.jobs.logs.formats.pbs import accounting as pbs
from somebus_sim.jobs.logs.formats.sacct import json_records as sacct_json
from somebus_sim.jobs.logs.formats.sacct import text as sacct_text
from somebus_sim.jobs.logs.formats.sacct.text_file import has_header
from somebus_sim.jobs.logs.log import COLUMNS, QUEUE_COLUMNS, JobLog, job_table
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.clock_changes import zone_shown_by
from somebus_sim.jobs.logs.values.clocks import check_time_format
from somebus_sim.jobs.logs.values.zones import check_timezone
from somebus_sim.support.errors import InputError, check_integer, warn
from somebus_sim.support.registries import wrong_entry
from somebus_sim.support.tables.binary_files import PARQUET

LogFiles: TypeAlias = str | PathLike[str] | Iterable[str | PathLike[str]]


class LogFormat(Protocol):
    """A kind of log file. A module or an object with these two functions will do."""

    def recognizes(self, lines: list[str], /) -> bool:
        """Say whether a file that starts with these lines is of this format."""

    def read(self, paths: list[Path], reader: Reader, /) -> pd.DataFrame:
        """Return a row for each job, with any of the columns of `JobLog.jobs`."""


# The first that recognizes a file reads it.
FORMATS: list[LogFormat] = [sacct_json, pbs, any_table, swf, sacct_text]


def read_log(
    files: LogFiles,
    *,
    columns: str | Sequence[str] | None = None,
    timezone: str | None = None,
    machine_size: int | None = None,
    cluster: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    mapping: str | Mapping[str, str] | None = None,
    time_format: str | None = None,
) -> JobLog:
    """Read Slurm, PBS or SWF logs or any table of jobs: files, compressed or not, or folders.

    Args:
        files: One path or several.
        columns: The fields of a `sacct` export that has no header.
        timezone: The zone of the log's clock times, such as `Europe/Stockholm`.
        machine_size: Its processors. By default the header gives it, or else peak use.
        cluster: Keep only this cluster's jobs.
        encoding: The encoding of the text, if it is not UTF-8.
        delimiter: The text between two fields, if the header does not show it.
        mapping: For a site's own table, the heading that holds each column of the job table, as
            in `{"submit": "queued_at", "time_limit": "wall:minutes"}`.
        time_format: A strftime format for the times, or `seconds`, or `serial` for serial days.
    """
    reader = Reader(
        encoding,
        columns.split(",") if isinstance(columns, str) else list(columns or []),
        timezone and check_timezone(timezone),
        _check_delimiter(delimiter),
        check_mapping(mapping),
        time_format and check_time_format(time_format),
    )
    log = _read(list_files(files), reader)
    log = log if cluster is None else log.only(cluster)
    if machine_size is not None:
        if len(log.clusters) > 1:
            raise InputError(f"--machine-size needs one --cluster of {', '.join(log.clusters)}")
        log.processors[log.clusters[0]] = check_integer("machine size", machine_size, 1, 10**9)
    return log


def read_export(text: str, timezone: str) -> JobLog:
    """Read a sacct export that is held in memory."""
    reader = Reader(timezone=timezone, delimiter="|")
    reader.texts[path := Path("(Slurm's jobs)")] = text
    return _read([path], reader)


def read_sacct_records(text: str) -> pd.DataFrame:
    """Read sacct's text, with bars and Unix times, into a row for each of its records.

    The columns are those of the job table and the `QUEUE_COLUMNS`. The records of a job that was
    requeued or resized stay apart, since its next may come later. `log_of_records` joins them.
    """
    records = job_table(pd.DataFrame())
    reader = Reader(timezone="UTC", delimiter="|")
    if "\n" in text.strip():  # more than a header
        path = Path("(Slurm's jobs)")
        reader.texts[path] = text
        records = job_table(sacct_text.read([path], reader)).reset_index(drop=True)
    for line in reader.summary(reader.warnings):
        warn(line)
    records["wait"] = records["start"] - records["submit"]
    queue = pd.concat(reader.queues) if reader.queues else pd.DataFrame()
    return records.join(JobLog(records, queue=queue).queue_state(records))


def log_of_records(records: pd.DataFrame, timezone: str) -> JobLog:
    """Return the log for rows such as `read_sacct_records` gives, with one row for each job."""
    reader = Reader(timezone=timezone)
    waiting = records[records["state"] == "pending"].sort_values("submit", kind="stable")
    queue = waiting[["cluster", "job_id", *QUEUE_COLUMNS]].reset_index(drop=True)
    jobs = job_table(records)
    if len(jobs):
        jobs = possible_records(jobs.assign(**{SIBLING: 0, IS_SLURM: True}), reader)
        jobs = _in_order(whole_jobs(jobs, reader))
        settle_times(jobs, reader)
    for line in reader.summary(reader.warnings):
        warn(line)
    return JobLog(jobs, timezone=timezone, queue=queue)


def _read(paths: list[Path], reader: Reader) -> JobLog:
    records = _records(paths, reader)
    is_zone_known = reader.is_zone_known and not reader.local_times
    if shown := zone_shown_by(reader):
        del records  # so that a large log is not held twice
        reader = replace(reader, timezone=shown)  # which keeps only the options
        records = _records(paths, reader)
        finding = (
            f"change of clocks, so the times are read as in {shown}; "
            "if the cluster is elsewhere, give --timezone"
        )
        reader.note(finding, [paths[0].name], left_out=False, warns=True)
    jobs = possible_records(records, reader)
    del records
    jobs = _in_order(whole_jobs(jobs, reader))
    settle_times(jobs, reader)
    for line in reader.summary(reader.warnings):
        warn(line)
    queue = pd.concat(reader.queues, ignore_index=True) if reader.queues else pd.DataFrame()
    zone, files = reader.timezone or reader.logged_timezone, tuple(map(str, paths))
    return JobLog(jobs, reader.sizes, zone, reader.notes(), files, queue, is_zone_known)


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


def _check_delimiter(delimiter: str | None) -> str | None:
    if delimiter is not None and (not delimiter or {*delimiter} & {*'\r\n"'}):
        raise InputError(f"{delimiter!r} cannot be a delimiter; try '|', ';' or '\\t'")
    return "\t" if delimiter in ("\\t", "tab") else delimiter


def _records(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return what the formats read, before the records of one job are joined."""
    _check_formats()
    by_format, tables = defaultdict(list), []
    for path in paths:
        if kind := _format_of(path, reader):
            by_format[kind].append(path)
    for kind, group in by_format.items():
        records = _read_as(kind, group, reader)
        is_slurm = records[IS_SLURM].eq(True) if IS_SLURM in records else False
        marks = {SIBLING: records.get(SIBLING, 0), IS_SLURM: is_slurm}
        tables.append(job_table(records).assign(**marks))
        pa.default_memory_pool().release_unused()  # the text, which Arrow would keep for reuse
    if not sum(map(len, tables)):
        found = "".join(f"; {line}" for line in reader.summary())
        raise InputError(f"{', '.join(map(str, paths[:3]))}: found no jobs{found}")
    return tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True)


def _check_formats() -> None:
    for place, kind in enumerate(FORMATS):
        has_methods = all(callable(getattr(kind, name, None)) for name in ("recognizes", "read"))
        is_class = isinstance(kind, type)
        needs_instance = is_class and inspect.isfunction(inspect.getattr_static(kind, "read", None))
        if needs_instance or not has_methods:
            expected = "an object with the methods recognizes(lines) and read(paths, reader)"
            raise wrong_entry(f"FORMATS[{place}]", expected, kind)


def _read_as(kind: LogFormat, paths: list[Path], reader: Reader) -> pd.DataFrame:
    records = kind.read(paths, reader)
    if not isinstance(records, Iterable) or isinstance(records, str):
        raise wrong_entry("what a log format reads", "a data frame with a row a job", records)
    return pd.DataFrame(records).reset_index(drop=True)


def _format_of(path: Path, reader: Reader) -> LogFormat | None:
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a pipe or a device; save the log to a file first")
    if path.suffix.lower() in PARQUET:
        return any_table
    if not (first := reader.first_lines(path)):
        reader.note("empty file", where=[str(path)])
        return None
    lines = [line for _, line in first]
    if reader.mapping:
        return any_table
    for kind in FORMATS:
        if kind.recognizes(lines):
            return kind
    if reader.columns or has_header(lines, reader.delimiter):
        return sacct_text
    layout = find_layout(path, first, (), reader.delimiter)
    is_table = len(layout.headings) >= 3 and layout.separator != " "
    raise InputError(
        f"{path} is not a log in a known format: Slurm's sacct, PBS accounting, SWF (18 numbers a "
        "line), or a table of jobs with --map. "
        + (map_advice(layout.headings) if is_table else f"It starts with {lines[0][:60]!r}")
    )


def _in_order(jobs: pd.DataFrame) -> pd.DataFrame:
    """Return the job table's own columns, in order of submission."""
    if not (np.diff(jobs["submit"]) > 0).all():
        # Within a second the ids decide, since a file's own order may follow the jobs' ends.
        keys = jobs[["submit", "cluster"]]
        if jobs["job_id"].str.contains("_", regex=False).any():  # 104_1 comes before 105
            arrays = jobs["job_id"].str.replace("_.*", "", regex=True)
            keys = keys.assign(array_digits=arrays.str.len(), array=arrays)
        keys = keys.assign(digits=jobs["job_id"].str.len())
        keys = keys.assign(job_id=jobs["job_id"], sibling=jobs[SIBLING]).reset_index(drop=True)
        order = pc.sort_indices(pa.Table.from_pandas(keys), [(name, "ascending") for name in keys])
        # A column at a time, so that a large table is never held twice.
        jobs = pd.DataFrame(
            {name: jobs.pop(name).array.take(order.to_numpy()) for name in COLUMNS}, copy=False
        )
    return jobs[list(COLUMNS)].reset_index(drop=True)
