"""Slurm's `sacct --json`, whose fields change type from version to version and may be null."""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from somebus_sim.jobs.logs.formats import slurm
from somebus_sim.jobs.logs.formats.json_stream import JsonStream
from somebus_sim.jobs.logs.reader import Reader

_MALFORMED = "malformed record"
_NO_VALUES = (2**32 - 2, 2**32 - 1, 2**64 - 2, 2**64 - 1)  # Slurm's "unset" and "infinite"
# From 23.11 a state is a list: a base state, then flags. With these the base means nothing.
_DECIDING_FLAGS = ("RESIZING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "SPECIAL_EXIT", "REVOKED")
_RECORDS_AT_ONCE = 20_000


def recognizes(lines: list[str]) -> bool:
    """Say whether a file that starts with these lines is JSON."""
    first = next((line for line in lines if not line.startswith("sacct: ")), "")
    return re.match(r"\s*(\{|\[\s*(\{|$))", first) is not None


def read(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return a row for each job record in the files."""
    exports = []
    for path in paths:
        records, parts = _records(path, reader), []
        while batch := list(itertools.islice(records, _RECORDS_AT_ONCE)):
            parts.append(pd.DataFrame(batch))
        if parts:
            exports.append(slurm.settle(pd.concat(parts, ignore_index=True), reader))
    return slurm.oldest_first(exports) if exports else pd.DataFrame()


def _records(path: Path, reader: Reader) -> Iterator[dict[str, Any]]:
    with reader.open(path) as file:
        for place, job in enumerate(JsonStream(file, path).jobs(), 1):
            reader.count_records()
            try:
                yield _record(job)
            except KeyError as error:
                reader.note(_MALFORMED, [f"{path.name}, job {place}: lacks {error}"], warns=True)
            except (AttributeError, OverflowError, TypeError, ValueError) as error:
                problem = f"has a field of the wrong type ({str(error)[:60]})"
                reader.note(_MALFORMED, [f"{path.name}, job {place}: {problem}"], warns=True)


def _record(job: dict[str, Any]) -> dict[str, Any]:
    time, state = job["time"], job["state"]
    current = state["current"] if isinstance(state, dict) else state
    words = [current] if isinstance(current, str) else current or [""]
    word = next((flag for flag in _DECIDING_FLAGS if flag in words), words[0])
    hold = slurm.hold(_at(state, "reason") or "") or "not eligible"
    asked, given = (_amounts(_at(job, "tres", name)) for name in ("requested", "allocated"))
    stated = asked or given
    cpus = _number(_at(job, "required", "CPUs"))
    steps = job.get("steps") or []
    # What the tasks of a step used is under "requested", and memory is in bytes there.
    peaks = (_amounts(_at(step, "tres", "requested", "max")).get("mem", 0) for step in steps)
    return {
        **{name: _number(time.get(name)) or math.nan for name in ("start", "end", "eligible")},
        "job_id": _job_id(job),
        "submit": _number(time["submission"]),
        "elapsed": _number(time.get("elapsed")),
        "time_limit": 60 * _number(time.get("limit")),
        "processors": cpus if cpus > 0 else asked.get("cpu", math.nan),
        "allocated": given.get("cpu", math.nan),
        "nodes": given.get("node") or _number(job.get("allocation_nodes")),
        "memory": stated.get("mem", math.nan),
        "gpus": stated.get("gpu", math.nan),
        "memory_used": max(peaks, default=0) / 2**20 or math.nan,
        "cpu_time": _cpu_time(job) or sum(map(_cpu_time, steps)) or math.nan,
        "state": slurm.state(word),
        "reason": _text(_at(state, "reason")),
        "throttle": _number(_at(job, "array", "limits", "max", "running", "tasks")) or math.nan,
        "hold": "held" if job.get("hold") else hold,
        **{
            name: _text(job.get(name) or _at(job, "association", name))
            for name in ("user", "name", "account", "cluster")
        },
        **{name: _text(job.get(name)) for name in ("partition", "qos")},
    }


def _at(value: Any, *keys: str) -> Any:
    """Follow keys into nested objects, any of which may be missing or null."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _text(value: Any) -> str:
    # JSON can hold half of a surrogate pair, which is no letter.
    return str(value or "").encode(errors="replace").decode().strip()


def _job_id(job: dict[str, Any]) -> str:
    """Return the id as the text export spells it, so that the two kinds of export can be mixed."""
    array, parts = (_number(_at(job, name, "job_id")) for name in ("array", "het"))
    if array > 0 and (task := _number(_at(job, "array", "task_id"))) >= 0:
        return f"{array:.0f}_{task:.0f}"
    if array > 0 and (tasks := _at(job, "array", "task")):
        if tasks.startswith("0x"):  # a bit for each pending task
            bits = f"{int(tasks, 16):b}"[::-1]
            tasks = ",".join(str(task) for task, bit in enumerate(bits) if bit == "1")
        if not re.fullmatch(slurm.JOB_ID, job_id := f"{array:.0f}_[{tasks}]"):
            raise ValueError(f"the tasks {tasks!r}")
        return job_id
    if parts > 0 and (offset := _number(_at(job, "het", "job_offset"))) >= 0:
        return f"{parts:.0f}+{offset:.0f}"
    return str(int(_number(job["job_id"])))


def _number(value: Any) -> float:
    if isinstance(value, dict):
        value = (
            value.get("number") if value.get("set", True) and not value.get("infinite") else None
        )
    return math.nan if value is None or value in _NO_VALUES else float(value)


def _amounts(resources: list[dict[str, Any]] | None) -> dict[str, float]:
    named = [
        ("/".join(filter(None, (each["type"], each.get("name")))), _number(each.get("count")))
        for each in resources or []
    ]
    return slurm.summed_by_kind(pair for pair in named if pair[1] >= 0) if named else {}


def _cpu_time(record: dict[str, Any]) -> float:
    """Return the processor seconds of a job or step, in whole milliseconds as the text has them."""
    seconds, rest = (_number(_at(record, "time", "total", n)) for n in ("seconds", "microseconds"))
    return seconds + (rest // 1000 / 1000 if rest > 0 else 0) if seconds >= 0 else 0
