"""Read one line of PBS or Torque accounting, `time;type;id;key=value …`, as an event."""

import functools
import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from somebus_sim.jobs.logs.values.quantities import count, duration

LINE = re.compile(r"\s*(\d\d/\d\d/\d{4}) (\d\d:\d\d:\d\d)(?:\.\d+)?;(\w);([^;]*);?(.*)")
# OpenPBS quotes a value that has a space, and escapes nothing. So a quote opens a value only if
# another closes it before any field that the server itself writes.
_INSIDE = r"(?:(?! (?:ctime|qtime|queue|start|end|Resource_List\.\w+)=)[^{0}])*"
_PAIR = re.compile(
    rf"""(?:^|\s)([\w.]+)=(?:"({_INSIDE.format('"')})"(?!\S)|'({_INSIDE.format("'")})'(?!\S)|(\S*))"""
)
_SIZE = re.compile(r"(\d+(?:\.\d+)?)([kmgtp]?)([bw]?)")
Event = dict[str, Any]


def event_of(match: re.Match[str]) -> Event:
    """Return a line's values under the job table's names, or raise `ValueError` with the cause.

    Beside them stand its `kind`, its local `clock` time, and what only PBS has, such as `exit`.
    A value that cannot be read is left out, and `unreadable` has its key and text.
    """
    pairs = {key.lower(): "".join(value) for key, *value in _PAIR.findall(match[5])}
    clock = _midnight(match[1]) + duration(match[2])
    event: Event = {"clock": clock, "kind": match[3], "job_id": match[4].strip()}
    unreadable = {}
    for key, text in pairs.items():
        if key in _FIELDS and text != "UNSET":
            name, convert = _FIELDS[key]
            try:
                event[name] = convert(text)
            except ValueError:
                unreadable[key] = text
    if "start" in unreadable and "end" in event and "run" in event:
        event["start"] = event["end"] - event["run"]
    if "submit" not in event and "queued" in event:
        event["submit"] = event["queued"]
    if hosts := pairs.get("exec_host"):
        slots = [entry.partition("/") for entry in hosts.split("+")]
        event["host"] = slots[0][0]
        event.setdefault("nodes", len({host for host, _, _ in slots}))
        event.setdefault("slots", sum(_slots(numbers) for _, _, numbers in slots))
    asked = {
        key.removeprefix("resource_list."): text.lower()
        for key, text in pairs.items()
        if key.startswith("resource_list.")
    }
    if not _is_readable(asked):
        for name, text in list(asked.items()):
            if not _is_readable({name: text}):
                unreadable[f"resource_list.{name}"] = asked.pop(name)
    return event | {"asked": asked, "unreadable": unreadable}


def _is_readable(asked: dict[str, str]) -> bool:
    try:
        request_of(tuple(asked.items()), None)
    except ValueError:
        return False
    return True


@functools.lru_cache(maxsize=1000)
def _midnight(date: str) -> float:
    try:
        return datetime.strptime(date, "%m/%d/%Y").replace(tzinfo=UTC).timestamp()
    except ValueError:
        raise ValueError(f"{date} is no date with the month first") from None


def _slots(numbers: str) -> int:
    """Count the processors in OpenPBS's `0*8`, or in Torque's `0-3,8`."""
    if match := re.fullmatch(r"\d*\*(\d+)", numbers):
        return int(match[1])
    spans = re.findall(r"(\d+)(?:-(\d+))?", numbers)
    return sum(int(last or first) - int(first) + 1 for first, last in spans) or 1


def _seconds(text: str) -> float:
    return duration(text) if ":" in text else count(text)


def _megabytes(text: str) -> float:
    """Read a size, which is in bytes, or in words of eight bytes if it ends in `w`."""
    if not text:
        return math.nan
    if not (match := _SIZE.fullmatch(text.lower())):
        raise ValueError(text)
    return count(match[1] + match[2]) * (8 if match[3] == "w" else 1) / 2**20


_FIELDS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "user": ("user", str),
    "jobname": ("name", str),
    "job_name": ("name", str),
    "queue": ("partition", str),
    "account": ("account", str),
    "array_indices": ("tasks", str),
    "hold_types": ("hold", lambda text: "" if text == "n" else "held"),
    "ctime": ("submit", float),
    "qtime": ("queued", float),
    "etime": ("eligible", float),
    "start": ("start", float),
    "end": ("end", float),
    "exit_status": ("exit", int),
    "run_count": ("is_pbs_pro", bool),
    "total_execution_slots": ("slots", count),
    "unique_node_count": ("nodes", count),
    "resources_used.walltime": ("run", _seconds),
    "resources_used.cput": ("cpu_time", _seconds),
    "resources_used.mem": ("memory_used", _megabytes),
}


@functools.lru_cache(maxsize=10_000)
def request_of(resources: tuple[tuple[str, str], ...], slots: float | None) -> dict[str, float]:
    """Return what a `Resource_List` asks for. `slots` are the processors that the job was given."""
    asked = {name: text for name, text in resources if text != "unset"}
    select, node_count = asked.get("select", ""), asked.get("nodect", "")
    nodes = asked.get("nodes") or ("" if asked.keys() & {"ncpus", "procs"} else node_count)
    ncpus, procs = (count(asked.get(name, "0")) for name in ("ncpus", "procs"))
    if select:  # OpenPBS, where ncpus is the sum over the chunks
        processors = ncpus or _total(select, "ncpus", count, 1)
    else:  # Torque adds procs to the nodes' processors, and its ncpus are on one node
        processors = max(_total(nodes, "ppn|ncpus", count, 1) + procs, ncpus)
        if slots and not procs and ncpus <= 1 and not re.search("ppn=|ncpus=", nodes):
            processors = slots  # whole nodes, whose size only the allocation shows
    gpus = count(asked.get("ngpus") or asked.get("gpus") or asked.get("gpu", ""))
    sizes = (
        _megabytes(asked.get("mem", "")),
        _total(select, "mem", _megabytes, 0) or math.nan,
        _megabytes(asked.get("pmem", "")) * processors,
    )
    return {
        "processors": processors or count(asked.get("mppwidth") or asked.get("size", "")),
        "time_limit": _seconds(asked.get("walltime", "")),
        "memory": next((size for size in sizes if not math.isnan(size)), math.nan),
        "gpus": gpus
        if gpus >= 0 or not (select or nodes)
        else _total(select or nodes, "n?gpus?", count, 0),
        "asked_nodes": _total(node_count or select or nodes, "", count, 1),
    }


def _total(chunks: str, resource: str, convert: Callable[[str], float], default: int) -> float:
    """Sum a resource over chunks such as `2:ppn=8+host:ppn=4`."""
    total = 0.0
    for chunk in filter(None, chunks.partition("#")[0].split("+")):
        copies, amount = (
            chunk.partition(":")[0],
            re.search(rf"(?:^|:)(?:{resource})=([^:]+)", chunk),
        )
        total += (int(copies) if copies.isdecimal() else 1) * (
            convert(amount[1]) if amount else default
        )
    return total
