"""Read the Standard Workload Format (SWF) of the Parallel Workloads Archive, version 2.2.

A job is a line of 18 numbers, in which −1 is unknown. A line that starts with a semicolon is a
comment, or a part of the header such as `; MaxProcs: 128`.
"""

import contextlib
import math
import re
from array import array
from pathlib import Path

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.cleaning.findings import Findings
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.zones import check_timezone
from somebus_sim.support.errors import InputError
from somebus_sim.support.numbers.quantities import read_quantity
from somebus_sim.support.tables.files.blocks import SHOWN

FIELDS = (
    "job",
    "submit",
    "wait",
    "run",
    "allocated",
    "cpu",  # seconds, as the mean over the processors
    "used_memory",  # kilobytes for each processor
    "processors",
    "limit",
    "memory",  # kilobytes for each processor
    "status",
    "user",
    "group",
    "executable",
    "queue",
    "partition",
    "after",
    "think",
)
UNKNOWN = -1
_CANCELLED = 5
# A job that was preempted has a row for each part. 2 marks one that is continued, and 3 and 4 the
# last part of a job that completed or failed.
_PART_STATUSES = (2, 3, 4)
_STATES = {0: "failed", 1: "completed", 3: "completed", 4: "failed", _CANCELLED: "cancelled"}
_SEPARATORS = (None, ";", ",")  # white space, or what a spreadsheet has put in its place
_HEADER_LINE = re.compile(r'[\s"]*;\s*(?P<key>\w+)\s*:\s*(?P<value>.*?)[\s",;]*')
_KILOBYTES_A_MEGABYTE = 1024


def recognizes(lines: list[str]) -> bool:
    """Say whether a file that starts with these lines is SWF."""
    return any(_numbers(line) for line in lines) or all(line.startswith(";") for line in lines)


def read(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return a row for each job in the files."""
    return pd.concat([_read_file(path, reader) for path in paths])


def _read_file(path: Path, reader: Reader) -> pd.DataFrame:
    header, rows = _header_and_rows(path, reader)
    cluster = ", ".join(header[key] for key in ("installation", "computer") if key in header)
    nodes = _header_number(header, "maxnodes")
    processors = _header_number(header, "maxprocs") or nodes
    if processors:
        reader.sizes[cluster] = processors
    with contextlib.suppress(InputError):
        reader.logged_timezone = check_timezone(header.get("timezonestring", ""))

    origin = _header_number(header, "unixstarttime")
    rows["submit"] = origin + rows["submit"].where(rows["submit"] >= 0)
    jobs = _jobs(_with_parts_joined(rows, reader.findings))
    # SWF counts no nodes, but its header may say how many processors each has.
    node_size = max(processors / nodes, 1) if nodes else math.nan
    return jobs.assign(cluster=cluster, nodes=np.ceil(jobs["allocated"] / node_size))


def _header_and_rows(path: Path, reader: Reader) -> tuple[dict[str, str], pd.DataFrame]:
    """Return the header's values by their keys in lower case, and the `FIELDS` of each line."""
    header = {}
    values = array("d")  # far smaller than a list of floats
    line_numbers = array("q")
    for line_number, line in reader.lines(path):
        if line.lstrip(' \t"').startswith(";"):
            entry = _HEADER_LINE.fullmatch(line)
            if entry:
                header[entry["key"].lower()] = entry["value"]
            continue
        numbers = _numbers(line) or _numbers(line.partition(";")[0])  # a comment may follow
        if numbers:
            reader.count_records()
            values.extend(numbers)
            line_numbers.append(line_number)
        else:
            reader.findings.malformed(path, line_number, _fault(line))

    rows = pd.DataFrame(np.reshape(values, (-1, len(FIELDS))), columns=list(FIELDS))
    is_unreadable = ~np.isfinite(rows)
    for name in FIELDS:
        bad_lines = np.asarray(line_numbers)[is_unreadable[name]]
        examples = (f"{path.name}, line {number}" for number in bad_lines)
        reader.findings.unreadable(name.replace("_", " "), examples, len(bad_lines))
    return header, rows.mask(is_unreadable, UNKNOWN)


def _numbers(line: str) -> list[float] | None:
    """Return the fields of a job's line, with NaN for one that is no number, or else `None`."""
    for separator in _SEPARATORS:
        cells = line.split(separator)
        if len(cells) != len(FIELDS):
            continue
        try:
            numbers = list(map(float, cells))  # the quick way, for nearly every line
        except ValueError:
            numbers = list(map(_number, cells))
        if math.isfinite(sum(numbers)):
            return numbers
        job, submit, *_ = numbers
        is_mostly_numbers = 2 * sum(map(math.isfinite, numbers)) > len(FIELDS)
        if math.isfinite(job + submit) and is_mostly_numbers:
            return numbers
    return None


def _number(cell: str) -> float:
    """Read a field to which a spreadsheet may have added quotes, or a decimal comma."""
    try:
        number, unit = read_quantity(cell.strip('"'))
    except InputError:
        return math.nan
    return math.nan if unit else number


def _fault(line: str) -> str:
    """Say why a line is no job."""
    cells = max((line.split(separator) for separator in _SEPARATORS), key=len)
    if len(cells) != len(FIELDS):
        return f"it has {len(cells)} fields, not {len(FIELDS)}: {line[:SHOWN]!r}"
    word = next((cell for cell in cells if not math.isfinite(_number(cell))), line)
    return f"{word[:SHOWN]!r} is not a number"


def _header_number(header: dict[str, str], key: str) -> int:
    """Return the whole number with which a value of the header starts, or else 0."""
    digits = re.match(r"\d+", header.get(key, ""))
    return int(digits[0]) if digits else 0


def _with_parts_joined(rows: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    """Make one job of the rows that share a number. `paused` is the time between its parts."""
    rows = rows.assign(paused=0.0)
    shares_number = rows["job"].duplicated(keep=False)
    # Beside the parts, a log may have a row for the whole job, which then stands for them all.
    summaries = rows[shares_number & ~rows["status"].isin(_PART_STATUSES)]
    summaries = summaries.drop_duplicates("job", keep="last")
    parts = rows[shares_number & ~rows["job"].isin(summaries["job"])]

    joined = parts.drop_duplicates("job").set_index("job")
    totals = parts[["run", "wait"]].clip(lower=0).groupby(parts["job"]).sum()
    joined["run"] = totals["run"]
    joined["paused"] = totals["wait"] - joined["wait"].clip(lower=0)
    joined["cpu"] = parts["cpu"].where(parts["cpu"] >= 0).groupby(parts["job"]).sum(min_count=1)
    joined["status"] = parts.groupby("job")["status"].max()
    joined["used_memory"] = parts.groupby("job")["used_memory"].max()

    further = rows.loc[rows["job"].duplicated(), "job"]
    findings.left_out("further row of a job, joined to its first", _labels(further))
    return pd.concat([rows[~shares_number], summaries, joined.reset_index()], ignore_index=True)


def _jobs(rows: pd.DataFrame) -> pd.DataFrame:
    """Turn SWF's fields into the columns of the job table."""
    known = rows.where(rows >= 0)
    wait = rows["wait"].where(rows["wait"] != UNKNOWN)  # other negative waits are counted later
    has_allocation = rows["allocated"] > 0
    never_started = ~has_allocation & ((rows["status"] == _CANCELLED) | known["run"].isna())
    is_unfinished = (rows["status"] == UNKNOWN) & known["run"].isna()
    is_pending = is_unfinished & wait.isna()
    is_running = is_unfinished & wait.notna() & ~never_started
    end = rows["submit"] + wait.fillna(0) + known["run"].fillna(0) + rows["paused"]
    state = rows["status"].map(_STATES).fillna("unknown")
    requested = known["processors"].where(rows["processors"] > 0).fillna(known["allocated"])
    held = known["allocated"].where(has_allocation).fillna(requested)
    return pd.DataFrame(
        {
            "job_id": _labels(rows["job"]),
            "submit": rows["submit"],
            "start": (rows["submit"] + wait).mask(never_started),
            "end": end.mask(is_pending | is_running),
            "run": known["run"].mask(never_started),
            "processors": requested,
            "allocated": known["allocated"],
            "time_limit": known["limit"],
            "memory": known["memory"] * requested / _KILOBYTES_A_MEGABYTE,
            "memory_used": known["used_memory"] * held / _KILOBYTES_A_MEGABYTE,
            "cpu_time": known["cpu"] * held,
            "state": state.mask(is_pending, "pending").mask(is_running, "running"),
            "user": _labels(known["user"]),
            "account": _labels(known["group"]),
            "name": _labels(known["executable"]),
            "qos": _labels(known["queue"]),
            "partition": _labels(known["partition"]),
        }
    )


def _labels(numbers: pd.Series) -> pd.Series:
    """Write numbers as text, without a decimal point where they are whole."""
    return numbers.map({number: f"{number:.15g}" for number in numbers.dropna().unique()})
