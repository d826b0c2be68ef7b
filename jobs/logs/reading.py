"""Read log files, in any format, into one job table.

Each file's format gives its records. Then the records that cannot be true are set aside, those of
one job are joined, and the jobs are put in order of submission.
"""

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
from somebus_sim.jobs.logs.formats import any_table, swf
from somebus_sim.jobs.logs.formats.mapping import check_mapping, map_advice
from somebus_sim.jobs.logs.formats.pbs import accounting as pbs
from somebus_sim.jobs.logs.formats.sacct import json_records as sacct_json
from somebus_sim.jobs.logs.formats.sacct import text as sacct_text
from somebus_sim.jobs.logs.formats.sacct.text_file import has_header
from somebus_sim.jobs.logs.log import COLUMNS, QUEUE_COLUMNS, JobLog, job_table
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.clock_changes import infer_zone
from somebus_sim.jobs.logs.values.dates import check_time_format
from somebus_sim.jobs.logs.values.zones import check_timezone
from somebus_sim.support.errors import InputError, check_integer, warn
from somebus_sim.support.registries import wrong_entry
from somebus_sim.support.tables.files.binary_files import PARQUET
from somebus_sim.support.tables.files.layout import Line, find_layout

_IN_MEMORY = Path("(Slurm's jobs)")  # what messages call an export that is no file
_LARGEST_MACHINE = 10**9  # processors
_FEWEST_COLUMNS = 3  # a table of jobs needs a submit time, a run time and a size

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
    if isinstance(columns, str):
        columns = columns.split(",")
    reader = Reader(
        encoding=encoding,
        columns=list(columns or []),
        timezone=check_timezone(timezone) if timezone else None,
        delimiter=_check_delimiter(delimiter),
        mapping=check_mapping(mapping),
        time_format=check_time_format(time_format) if time_format else None,
    )
    log = _read(_list_files(files), reader)
    if cluster is not None:
        log = log.only(cluster)
    if machine_size is not None:
        if len(log.clusters) > 1:
            raise InputError(f"`machine_size=` needs one `cluster=` of {', '.join(log.clusters)}")
        size = check_integer("machine size", machine_size, 1, _LARGEST_MACHINE)
        log.processors[log.clusters[0]] = size
    return log


def read_sacct_records(text: str) -> pd.DataFrame:
    """Read sacct's text, with bars and Unix times, into a row for each of its records.

    The columns are those of the job table and the `QUEUE_COLUMNS`. The records of a job that was
    requeued or resized stay apart, since its next may come later. `log_of_records` joins them.
    """
    records = job_table(pd.DataFrame())
    reader = Reader(timezone="UTC", delimiter="|")
    if "\n" in text.strip():  # more than a header
        reader.texts[_IN_MEMORY] = text
        records = job_table(sacct_text.read([_IN_MEMORY], reader)).reset_index(drop=True)
    _warn_of_findings(reader)
    records["wait"] = records["start"] - records["submit"]
    return records.join(JobLog(records, queue=_queue(reader)).queue_state(records))


def log_of_records(records: pd.DataFrame, timezone: str) -> JobLog:
    """Return the log for rows such as `read_sacct_records` gives, with one row for each job."""
    reader = Reader(timezone=timezone)
    waiting = records[records["state"] == "pending"].sort_values("submit", kind="stable")
    queue = waiting[["cluster", "job_id", *QUEUE_COLUMNS]].reset_index(drop=True)
    jobs = job_table(records)
    if len(jobs):
        jobs = possible_records(jobs.assign(**{SIBLING: 0, IS_SLURM: True}), reader.findings)
        jobs = _jobs_of(jobs, reader)
    _warn_of_findings(reader)
    return JobLog(jobs, timezone=timezone, queue=queue)


def _read(paths: list[Path], reader: Reader) -> JobLog:
    records = _records(paths, reader)
    is_zone_known = reader.is_zone_known and not reader.local_times
    zone = _zone_shown_by_jobs(reader)
    if zone:
        del records  # so that a large log is not held twice
        reader = replace(reader, timezone=zone)  # which keeps only the options
        records = _records(paths, reader)
        finding = (
            f"change of clocks, so the times are read as in {zone}; "
            "if the cluster is elsewhere, give `timezone=`"
        )
        reader.findings.kept(finding, [paths[0].name], warns=True)
    records = possible_records(records, reader.findings)
    jobs = _jobs_of(records, reader)
    _warn_of_findings(reader)
    return JobLog(
        jobs,
        processors=reader.sizes,
        timezone=reader.timezone or reader.logged_timezone,
        notes=reader.findings.notes(),
        files=tuple(map(str, paths)),
        queue=_queue(reader),
        is_zone_known=is_zone_known,
    )


def _zone_shown_by_jobs(reader: Reader) -> str | None:
    if not reader.local_times:
        return None
    local_times = pd.concat(reader.local_times, ignore_index=True)
    reader.local_times.clear()
    return infer_zone(local_times, reader.findings)


def _jobs_of(records: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """Return the job table for some possible records. To save memory, this empties `records`."""
    jobs = _in_order(whole_jobs(records, reader.findings))
    settle_times(jobs, reader.findings, reader.exported)
    return jobs


def _warn_of_findings(reader: Reader) -> None:
    for warning in reader.findings.warnings():
        warn(warning)


def _queue(reader: Reader) -> pd.DataFrame:
    return pd.concat(reader.queues, ignore_index=True) if reader.queues else pd.DataFrame()


def _list_files(files: LogFiles) -> list[Path]:
    """Return the named files, with each folder replaced by the visible files in it."""
    named = [files] if isinstance(files, str | PathLike) else list(files)
    paths: list[Path] = []
    for path in map(Path, named):
        inside = sorted(path.glob("[!.]*")) if path.is_dir() else []
        # An empty folder stays in the list, and is refused when it is opened.
        paths += [each for each in inside if each.is_file()] or [path]
    if not paths:
        raise InputError("name at least one log file")
    return paths


def _check_delimiter(delimiter: str | None) -> str | None:
    if delimiter is None:
        return None
    if delimiter in ("\\t", "tab"):
        return "\t"
    if not delimiter or any(character in delimiter for character in '\r\n"'):
        raise InputError(f"{delimiter!r} cannot be a delimiter; try '|', ';' or '\\t'")
    return delimiter


def _records(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return what the formats read, before the records of one job are joined."""
    _check_formats()
    paths_by_format = defaultdict(list)
    for path in paths:
        log_format = _format_of(path, reader)
        if log_format is not None:
            paths_by_format[log_format].append(path)
    tables = []
    for log_format, own_paths in paths_by_format.items():
        tables.append(_read_as(log_format, own_paths, reader))
        pa.default_memory_pool().release_unused()  # the text, which Arrow would keep for reuse
    if all(table.empty for table in tables):
        names = ", ".join(map(str, paths[:3]))
        raise InputError("; ".join([f"{names}: found no jobs", *reader.findings.losses()]))
    return pd.concat(tables, ignore_index=True)


def _check_formats() -> None:
    """Refuse an entry that a user has put into `FORMATS`, if it is no `LogFormat`."""
    for place, entry in enumerate(FORMATS):
        has_methods = all(callable(getattr(entry, name, None)) for name in ("recognizes", "read"))
        # A class with static methods will do, but one with ordinary methods needs an instance.
        has_ordinary_method = inspect.isfunction(inspect.getattr_static(entry, "read", None))
        needs_instance = isinstance(entry, type) and has_ordinary_method
        if needs_instance or not has_methods:
            expected = "an object with the methods recognizes(lines) and read(paths, reader)"
            raise wrong_entry(f"FORMATS[{place}]", expected, entry)


def _read_as(log_format: LogFormat, paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return a format's records with the job table's columns, and with `SIBLING` and `IS_SLURM`."""
    found = log_format.read(paths, reader)
    if not isinstance(found, Iterable) or isinstance(found, str):
        raise wrong_entry("what a log format reads", "a data frame with a row a job", found)
    found = pd.DataFrame(found).reset_index(drop=True)
    records = job_table(found)
    records[SIBLING] = found.get(SIBLING, 0)
    records[IS_SLURM] = found[IS_SLURM].eq(True) if IS_SLURM in found else False
    return records


def _format_of(path: Path, reader: Reader) -> LogFormat | None:
    """Return the format of a file, or `None` if it is empty."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a pipe or a device; save the log to a file first")
    if path.suffix.lower() in PARQUET:
        return any_table
    first_lines = reader.first_lines(path)
    if not first_lines:
        reader.findings.left_out("empty file", [path])
        return None
    if reader.mapping:
        return any_table
    texts = [text for _, text in first_lines]
    for log_format in FORMATS:
        if log_format.recognizes(texts):
            return log_format
    if reader.columns or has_header(texts, reader.delimiter):
        return sacct_text
    raise _unknown_format(path, first_lines, reader)


def _unknown_format(path: Path, first_lines: list[Line], reader: Reader) -> InputError:
    layout = find_layout(first_lines, path, separator=reader.delimiter)
    if len(layout.headings) >= _FEWEST_COLUMNS and layout.separator != " ":
        advice = map_advice(layout.headings)
    else:
        _, first_line = first_lines[0]
        advice = f"It starts with {first_line[:60]!r}"
    return InputError(
        f"{path} is not a log in a known format: Slurm's sacct, PBS accounting, SWF (18 numbers a "
        f"line), or a table of jobs with `mapping=`. {advice}"
    )


def _in_order(jobs: pd.DataFrame) -> pd.DataFrame:
    """Return the job table's own columns, in order of submission."""
    if (np.diff(jobs["submit"]) > 0).all():
        return jobs[list(COLUMNS)].reset_index(drop=True)
    order = _submission_order(jobs)
    # A column at a time, so that a large table is never held twice.
    columns = {name: jobs.pop(name).array.take(order) for name in COLUMNS}
    return pd.DataFrame(columns, copy=False)


def _submission_order(jobs: pd.DataFrame) -> np.ndarray:
    """Sort by submit time. Within a second the ids decide, since a file may list jobs by their end.

    Ids are text, so they are sorted by their length first, which puts 99 before 100.
    """
    ids = jobs["job_id"]
    keys = jobs[["submit", "cluster"]]
    if ids.str.contains("_", regex=False).any():  # the array task 104_1 comes before the job 105
        arrays = ids.str.replace("_.*", "", regex=True)
        keys = keys.assign(array_length=arrays.str.len(), array=arrays)
    keys = keys.assign(id_length=ids.str.len(), job_id=ids, sibling=jobs[SIBLING])
    table = pa.Table.from_pandas(keys, preserve_index=False)
    return pc.sort_indices(table, [(name, "ascending") for name in keys]).to_numpy()
