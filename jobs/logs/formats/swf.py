"""The Standard Workload Format of the Parallel Workloads Archive, version 2.2."""

import contextlib
import math
import re
from array import array
from pathlib import Path

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.zones import check_timezone
from somebus_sim.support.errors import InputError

FIELDS = (
    *("job", "submit", "wait", "run", "allocated", "cpu", "used_memory", "processors", "limit"),
    *("memory", "status", "user", "group", "executable", "queue", "partition", "after", "think"),
)
STATES = {0: "failed", 1: "completed", 3: "completed", 4: "failed", 5: "cancelled"}
_PARTS = (2, 3, 4)
_UNKNOWN = -1.0
_SEPARATORS = (None, ";", ",")  # spreadsheets save the fields with semicolons or commas
_HEADER = re.compile(r'[\s"]*;\s*(\w+)\s*:\s*(.*?)[\s",;]*')


def recognizes(lines: list[str]) -> bool:
    """Say whether a file that starts with these lines is SWF."""
    return any(_numbers(line) for line in lines) or all(line[0] == ";" for line in lines)


def read(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return a row for each job in the files."""
    return pd.concat([_read_file(path, reader) for path in paths])


def _numbers(line: str) -> list[float] | None:
    """Return the fields of a job's line, with NaN for one that is no number, or else `None`."""
    for separator in _SEPARATORS:
        cells = line.split(separator)
        if len(cells) == len(FIELDS):
            numbers = [_number(cell) for cell in cells]
            if math.isfinite(sum(numbers)):
                return numbers
            job, submit, *_ = numbers
            is_mostly_numbers = 2 * sum(map(math.isfinite, numbers)) > len(FIELDS)
            if math.isfinite(job + submit) and is_mostly_numbers:
                return numbers
    return None


def _number(cell: str) -> float:
    try:
        return float(cell.strip('"').replace(",", "."))
    except ValueError:
        return math.nan


def _fault(line: str) -> str:
    cells = max((line.split(separator) for separator in _SEPARATORS), key=len)
    if len(cells) != len(FIELDS):
        return f"it has {len(cells)} fields, not {len(FIELDS)}: {line[:40]!r}"
    words = (cell for cell in cells if not re.fullmatch(r"-?\d{1,20}(\.\d*)?", cell))
    return f"{next(words, line)[:40]!r} is not a number"


def _read_file(path: Path, reader: Reader) -> pd.DataFrame:
    values = array("d")
    line_numbers = array("q")
    header = {}
    for number, line in reader.lines(path):
        if line.lstrip(' \t"')[:1] == ";":
            if match := _HEADER.fullmatch(line):
                header[match[1].lower()] = match[2]
        elif numbers := _numbers(line) or _numbers(line.partition(";")[0]):
            reader.count_records()
            values.extend(numbers)
            line_numbers.append(number)
        else:
            reader.malformed(path, number, _fault(line))
    rows = pd.DataFrame(np.reshape(values, (-1, len(FIELDS))), columns=list(FIELDS))
    is_unreadable = ~np.isfinite(rows)
    for name in FIELDS:
        lines = np.asarray(line_numbers)[is_unreadable[name]]
        places = (f"{path.name}, line {number}" for number in lines)
        reader.unreadable(name.replace("_", " "), places, len(lines))
    rows = rows.mask(is_unreadable, _UNKNOWN)
    cluster = ", ".join(header[key] for key in ("installation", "computer") if key in header)
    if size := _whole(header, "maxprocs") or _whole(header, "maxnodes"):
        reader.sizes[cluster] = size
    with contextlib.suppress(InputError):
        reader.logged_timezone = check_timezone(header.get("timezonestring", ""))
    rows["submit"] = rows["submit"].where(rows["submit"] >= 0) + _whole(header, "unixstarttime")
    jobs = _jobs(_join_parts(rows, reader))
    # SWF counts no nodes, but its header may say how many processors each has.
    nodes, processors = _whole(header, "maxnodes"), _whole(header, "maxprocs")
    node_size = max((processors or nodes) / nodes, 1) if nodes else math.nan
    return jobs.assign(cluster=cluster, nodes=np.ceil(jobs["allocated"] / node_size))


def _whole(header: dict[str, str], key: str) -> int:
    match = re.match(r"\d+", header.get(key, ""))
    return int(match[0]) if match else 0


def _join_parts(rows: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """Rows that share a number are one job. A row that sums up the parts stands for them all."""
    rows = rows.assign(paused=0.0)
    shared = rows["job"].duplicated(keep=False)
    is_part = rows["status"].isin(_PARTS)
    summaries = rows[shared & ~is_part].drop_duplicates("job", keep="last")
    parts = rows[shared & ~rows["job"].isin(summaries["job"])]
    by_job = parts.groupby("job", sort=False)
    joined = parts.drop_duplicates("job").set_index("job")
    joined["status"] = by_job["status"].max()
    spent = parts[["run", "wait"]].clip(lower=0).groupby(parts["job"]).sum()
    joined["run"], joined["paused"] = spent["run"], spent["wait"] - joined["wait"].clip(lower=0)
    joined["cpu"] = parts["cpu"].where(parts["cpu"] >= 0).groupby(parts["job"]).sum(min_count=1)
    joined["used_memory"] = by_job["used_memory"].max()
    extra = rows.loc[rows["job"].duplicated(), "job"]
    reader.note("further row of a job, joined to its first", _labels(extra))
    return pd.concat([rows[~shared], summaries, joined.reset_index()], ignore_index=True)


def _jobs(rows: pd.DataFrame) -> pd.DataFrame:
    known = rows.where(rows >= 0)
    wait = rows["wait"].where(rows["wait"] != -1)
    unplaced = ~(rows["allocated"] > 0) & ((rows["status"] == 5) | known["run"].isna())
    unfinished = (rows["status"] == -1) & known["run"].isna()
    pending, running = unfinished & wait.isna(), unfinished & wait.notna() & ~unplaced
    end = rows["submit"] + wait.fillna(0) + known["run"].fillna(0) + rows["paused"]
    state = rows["status"].map(STATES).fillna("unknown")
    processors = known["processors"].where(rows["processors"] > 0).fillna(known["allocated"])
    used = known["allocated"].where(rows["allocated"] > 0).fillna(processors)
    return pd.DataFrame(
        {
            "job_id": _labels(rows["job"]),
            "submit": rows["submit"],
            "start": (rows["submit"] + wait).mask(unplaced),
            "end": end.mask(pending | running),
            "run": known["run"].mask(unplaced),
            "processors": processors,
            "allocated": known["allocated"],
            "time_limit": known["limit"],
            "memory": known["memory"] * processors / 1024,  # SWF has kilobytes a processor
            "memory_used": known["used_memory"] * used / 1024,
            "cpu_time": known["cpu"] * used,  # SWF has the mean over the processors
            "state": state.mask(pending, "pending").mask(running, "running"),
            "user": _labels(known["user"]),
            "account": _labels(known["group"]),
            "name": _labels(known["executable"]),
            "qos": _labels(known["queue"]),
            "partition": _labels(known["partition"]),
        }
    )


def _labels(numbers: pd.Series) -> pd.Series:
    return numbers.map({number: f"{number:.15g}" for number in numbers.dropna().unique()})
