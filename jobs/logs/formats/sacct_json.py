"""Slurm's `sacct --json`, whose fields change type from version to version."""

import json
import math
from pathlib import Path
from typing import Any

import pandas as pd

from somebus_sim.jobs.logs.formats import slurm
from somebus_sim.jobs.logs.formats.reader import Reader
from somebus_sim.support.errors import InputError
from somebus_sim.support.tables.text_files import open_text

MAX_BYTES = 1_000_000_000
_NO_VALUE = 2**32 - 2  # Slurm's marks for "unset" and "infinite" are this and the next


def recognizes(lines: list[str]) -> bool:
    """Say whether a file that starts with these lines is JSON."""
    return lines[0].lstrip().startswith("{")


def read(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return a row for each job in the files."""
    records = []
    for path in paths:
        for place, job in enumerate(_load(path, reader), 1):
            reader.count_records()
            try:
                records.append(_record(job))
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                problem = f"lacks {error}" if isinstance(error, KeyError) else "has a wrong field"
                reader.note("malformed record", [f"{path.name}, job {place}: {problem}"])
    return slurm.settle(pd.DataFrame(records), reader) if records else pd.DataFrame()


def _load(path: Path, reader: Reader) -> list[Any]:
    with open_text(path, reader.encoding) as file:
        if path.stat().st_size > MAX_BYTES or len(text := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise InputError(
                f"{path} is over the limit of 1 GB for JSON; export with:\n{slurm.EXPORT_COMMAND}"
            )
    try:
        jobs = json.loads(text).get("jobs")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(jobs, list):
        raise InputError(f"{path} has no list of jobs, so it is not from sacct --json")
    return jobs


def _record(job: dict[str, Any]) -> dict[str, Any]:
    time, state, resources = job["time"], job["state"], job.get("tres", {})
    current = state["current"] if isinstance(state, dict) else state
    reason = state.get("reason") or "" if isinstance(state, dict) else ""
    requested = resources.get("requested") or []
    moments = {name: _number(time.get(name)) or math.nan for name in ("start", "end", "eligible")}
    hold = slurm.hold(reason, True) or ("" if moments["eligible"] > 0 else "not eligible")
    asked = _number(job.get("required", {}).get("CPUs"))
    return moments | {
        "job_id": _job_id(job),
        "submit": _number(time["submission"]),
        "elapsed": _number(time.get("elapsed")),
        "time_limit": 60 * _number(time.get("limit")),
        "processors": asked if asked > 0 else _amount(requested, "cpu", math.nan),
        "allocated": _amount(resources.get("allocated") or [], "cpu", math.nan),
        "memory": _amount(requested, "mem", math.nan),
        "gpus": _amount(requested, "gres/gpu", 0),
        "state": slurm.state(current if isinstance(current, str) else next(iter(current), "")),
        "hold": "held" if job.get("hold") else hold,
        **{
            name: str(job.get(name) or "")
            for name in ("user", "name", "partition", "qos", "account", "cluster")
        },
    }


def _job_id(job: dict[str, Any]) -> str:
    """The id as the text export spells it, so that the two kinds of export can be mixed."""
    array, parts = job.get("array") or {}, job.get("het") or {}
    if array.get("job_id") and (task := _number(array.get("task_id"))) >= 0:
        return f"{array['job_id']}_{task:.0f}"
    if array.get("job_id") and (tasks := array.get("task")):
        if tasks.startswith("0x"):  # a bit for each pending task
            bits = f"{int(tasks, 16):b}"[::-1]
            tasks = ",".join(str(task) for task, bit in enumerate(bits) if bit == "1")
        return f"{array['job_id']}_[{tasks}]"
    if parts.get("job_id") and (offset := _number(parts.get("job_offset"))) >= 0:
        return f"{parts['job_id']}+{offset:.0f}"
    return str(job["job_id"])


def _number(value: Any) -> float:
    if isinstance(value, dict):
        value = value["number"] if value.get("set", True) and not value.get("infinite") else None
    return math.nan if value is None or value in (_NO_VALUE, _NO_VALUE + 1) else float(value)


def _amount(resources: list[dict[str, Any]], kind: str, default: float) -> float:
    amounts = {
        "/".join(filter(None, (each["type"], each.get("name")))): float(each["count"])
        for each in resources
    }
    typed = [amount for name, amount in amounts.items() if name.startswith(f"{kind}:")]
    return amounts.get(kind, sum(typed) if typed else default)
