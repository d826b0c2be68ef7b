"""Slurm's `sacct --json`, whose fields change type from version to version and may be null."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.formats import slurm
from somebus_sim.jobs.logs.formats.sacct.json_stream import JsonStream
from somebus_sim.jobs.logs.formats.sacct.steps import STEP_COLUMNS, memory_of_jobs
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.quantities import MEGABYTE

_MALFORMED = "malformed record"
_NO_VALUES = (2**32 - 2, 2**32 - 1, 2**64 - 2, 2**64 - 1)  # Slurm's "unset" and "infinite"
# From 23.11 a state is a list: a base state, then flags. With these the base means nothing.
_DECIDING_FLAGS = ("RESIZING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "SPECIAL_EXIT", "REVOKED")
_RECORDS_AT_ONCE = 20_000
_WRONG_TYPE = (AttributeError, KeyError, OverflowError, TypeError, ValueError)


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
            parts.append(_table(batch))
        if parts:
            exports.append(slurm.settle(pd.concat(parts, ignore_index=True), reader))
    return slurm.joined(exports, reader) if exports else pd.DataFrame()


def _table(records: list[dict[str, Any]]) -> pd.DataFrame:
    """Return the records as rows, with the memory that their `steps` used."""
    steps = [step | {"job": row} for row, job in enumerate(records) for step in job.pop("steps")]
    jobs = pd.DataFrame(records)
    nodes = np.asarray(jobs["nodes"], float)
    return jobs.join(memory_of_jobs(pd.DataFrame(steps, columns=list(STEP_COLUMNS)), nodes))


def _records(path: Path, reader: Reader) -> Iterator[dict[str, Any]]:
    with reader.open(path) as file:
        for place, job in enumerate(JsonStream(file, path).jobs(), 1):
            reader.count_records()
            fields = _Fields(job, [])
            where = f"{path.name}, job {place}"
            try:
                record = _record(fields)
            except KeyError as error:
                reader.note(_MALFORMED, [f"{where}: lacks {error}"], warns=True)
            except _WRONG_TYPE as error:
                problem = f"has a field of the wrong type ({str(error)[:60]})"
                reader.note(_MALFORMED, [f"{where}: {problem}"], warns=True)
            else:
                for name in dict.fromkeys(fields.unreadable):
                    reader.unreadable(name, [where])
                yield record


@dataclass(frozen=True)
class _Fields:
    """The optional values of a job or a step. `unreadable` gathers the paths of the wrong ones."""

    source: Any
    unreadable: list[str]

    def read(self, path: str, convert: Callable[[Any], Any]) -> Any:
        """Convert the value at a path such as `time.limit`. A wrong one counts as null."""
        try:
            return convert(_at(self.source, *path.split(".")))
        except _WRONG_TYPE:
            self.unreadable.append(path)
            return convert(None)

    def number(self, path: str) -> float:
        return self.read(path, _number)

    def amounts(self, path: str) -> dict[str, float]:
        return self.read(path, _amounts)


def _record(fields: _Fields) -> dict[str, Any]:
    job = fields.source
    submit = _number(job["time"]["submission"])
    reason = _text(_at(job["state"], "reason"))
    asked = fields.amounts("tres.requested")
    given = fields.amounts("tres.allocated")
    stated = asked or given
    cpus = fields.number("required.CPUs")
    steps = [_Fields(step, fields.unreadable) for step in fields.read("steps", _objects)]
    return {
        **_times(fields),
        "job_id": _job_id(job),
        "submit": submit,
        "time_limit": 60 * fields.number("time.limit"),
        "processors": cpus if cpus > 0 else asked.get("cpu", math.nan),
        "allocated": given.get("cpu", math.nan),
        "nodes": given.get("node") or fields.number("allocation_nodes"),
        "memory": stated.get("mem", math.nan),
        "gpus": stated.get("gpu", math.nan),
        "steps": [_step(step) for step in steps],
        "cpu_time": _cpu_time(fields, steps),
        "state": fields.read("state", _state),
        "reason": reason,
        "throttle": fields.number("array.limits.max.running.tasks") or math.nan,
        "hold": "held" if job.get("hold") else slurm.hold(reason) or "not eligible",
        **{
            name: _text(job.get(name) or _at(job, "association", name))
            for name in ("user", "name", "account", "cluster")
        },
        **{name: _text(job.get(name)) for name in ("partition", "qos")},
    }


def _times(fields: _Fields) -> dict[str, float]:
    """Read a job's times. An unreadable start or end follows from the other and the run time."""
    start = fields.number("time.start") or math.nan
    end = fields.number("time.end") or math.nan
    elapsed = fields.number("time.elapsed")
    if "time.start" in fields.unreadable:
        start = end - elapsed
        if math.isnan(start):
            raise ValueError("its start")
    if "time.end" in fields.unreadable:
        end = start + elapsed
    eligible = fields.number("time.eligible") or math.nan
    return {"start": start, "end": end, "eligible": eligible, "elapsed": elapsed}


def _state(state: Any) -> str:
    current = state["current"] if isinstance(state, dict) else state
    words = [current] if isinstance(current, str) else current or [""]
    return slurm.state(next((flag for flag in _DECIDING_FLAGS if flag in words), words[0]))


def _step(step: _Fields) -> dict[str, Any]:
    """Return a step's `STEP_COLUMNS`, apart from its job."""

    def megabytes(statistic: str) -> float:
        # What the tasks of a step used is under "requested", and memory is in bytes there.
        return step.amounts(f"tres.requested.{statistic}").get("mem", math.nan) / MEGABYTE

    return {
        "name": _text(_at(step.source, "step", "name")),
        "start": step.number("time.start") or math.nan,
        "end": step.number("time.end") or math.nan,
        "tasks": step.number("tasks.count"),
        "processors": step.amounts("tres.allocated").get("cpu", math.nan),
        "nodes": step.number("nodes.count"),
        "total": megabytes("total"),
        "average": megabytes("average"),
        "largest": megabytes("max"),
    }


def _objects(value: Any) -> list[Any]:
    if not isinstance(value or [], list):
        raise TypeError(value)
    return value or []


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


def _cpu_time(job: _Fields, steps: list[_Fields]) -> float:
    """Return a job's processor seconds, in whole milliseconds as the text has them."""
    microseconds = _cpu_microseconds(job) or sum(map(_cpu_microseconds, steps))
    return microseconds // 1000 / 1000 or math.nan


def _cpu_microseconds(record: _Fields) -> float:
    seconds = record.number("time.total.seconds")
    rest = record.number("time.total.microseconds")
    return 1e6 * seconds + (rest if rest > 0 else 0) if seconds >= 0 else 0
