"""Read one line of PBS or Torque accounting, `time;type;id;key=value …`, as an event."""

import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from somebus_sim.jobs.logs.formats.pbs.resources import megabytes, request_of, seconds
from somebus_sim.jobs.logs.values.quantities import count, duration

Event = dict[str, Any]
"""A line's values, under the job table's names or else those in `_FIELDS`.

Each event has its `kind`, its `job_id`, the local `clock` time of its line as seconds since 1970,
and under `asked` the texts of its `Resource_List`.
"""

# The kinds of line that tell of a job.
QUEUED = "Q"
STARTED = "S"
ENDED = "E"
DELETED = "D"
RERUN = "R"
ABORTED = "A"
MOVED = "M"
ALTERED = "a"
SUSPENDED = "z"
RESUMED = "r"
JOB_EVENTS = {QUEUED, STARTED, ENDED, DELETED, RERUN, ABORTED, MOVED, ALTERED, SUSPENDED, RESUMED}

RECORD = re.compile(
    r"\s*(?P<date>\d\d/\d\d/\d{4}) (?P<time>\d\d:\d\d:\d\d)(?:\.\d+)?;"
    r"(?P<kind>\w);(?P<id>[^;]*);?(?P<pairs>.*)"
)
# OpenPBS quotes a value that has a space, and escapes nothing. So a quote opens a value only if
# another closes it before any field that the server itself writes.
_NOT_AT_A_SERVERS_FIELD = r"(?! (?:ctime|qtime|queue|start|end|Resource_List\.\w+)=)"
_IN_DOUBLE_QUOTES = rf'"((?:{_NOT_AT_A_SERVERS_FIELD}[^"])*)"(?!\S)'
_IN_SINGLE_QUOTES = rf"'((?:{_NOT_AT_A_SERVERS_FIELD}[^'])*)'(?!\S)"
_PAIR = re.compile(rf"(?:^|\s)([\w.]+)=(?:{_IN_DOUBLE_QUOTES}|{_IN_SINGLE_QUOTES}|(\S*))")
_RESOURCE_LIST = "resource_list."

# For each key in lower case, the event's name for it and the function that reads it.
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
    "run_count": ("is_pbs_pro", bool),  # Torque has no such key
    "total_execution_slots": ("slots", count),
    "unique_node_count": ("nodes", count),
    "resources_used.walltime": ("run", seconds),
    "resources_used.cput": ("cpu_time", seconds),
    "resources_used.mem": ("memory_used", megabytes),
}


def event_of(record: re.Match[str]) -> tuple[Event, dict[str, str]]:
    """Return the event of a line that matches `RECORD`, and the pairs that could not be read.

    A line without a valid date raises `ValueError`.
    """
    # Of the three groups for a value, only one has matched.
    pairs = {key.lower(): "".join(groups) for key, *groups in _PAIR.findall(record["pairs"])}
    event: Event = {
        "kind": record["kind"],
        "job_id": record["id"].strip(),
        "clock": _midnight(record["date"]) + _time_of_day(record["time"]),
    }
    unreadable = {}
    for key, text in pairs.items():
        if key not in _FIELDS or text == "UNSET":
            continue
        name, convert = _FIELDS[key]
        try:
            event[name] = convert(text)
        except ValueError:
            unreadable[key] = text

    if "start" in unreadable and "end" in event and "run" in event:
        event["start"] = event["end"] - event["run"]
    if "submit" not in event and "queued" in event:
        event["submit"] = event["queued"]
    if pairs.get("exec_host"):
        event = _allocation(pairs["exec_host"]) | event
    event["asked"], unreadable_requests = _resource_list(pairs)
    return event, unreadable | unreadable_requests


@functools.lru_cache(maxsize=1000)
def _midnight(date: str) -> float:
    try:
        return datetime.strptime(date, "%m/%d/%Y").replace(tzinfo=UTC).timestamp()
    except ValueError:
        raise ValueError(f"{date} is no date with the month first") from None


@functools.lru_cache(maxsize=1000)  # a server writes many lines in one second
def _time_of_day(text: str) -> float:
    return duration(text)


def _allocation(exec_host: str) -> Event:
    """Read a list of hosts and their processors, such as `a/0-3+b/0-3`."""
    hosts = []
    slots = 0
    for entry in exec_host.split("+"):
        host, _, processors = entry.partition("/")
        hosts.append(host)
        slots += _count_slots(processors)
    return {"host": hosts[0], "nodes": len(set(hosts)), "slots": slots}


def _count_slots(processors: str) -> int:
    """Count the processors in OpenPBS's `0*8`, or in Torque's `0-3,8`."""
    multiple = re.fullmatch(r"\d*\*(\d+)", processors)
    if multiple:
        return int(multiple[1])
    spans = re.findall(r"(\d+)(?:-(\d+))?", processors)
    return sum(int(last or first) - int(first) + 1 for first, last in spans) or 1


def _resource_list(pairs: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the requests that can be read, by name, and the pairs of those that cannot."""
    asked = {}
    for key, text in pairs.items():
        if key.startswith(_RESOURCE_LIST):
            asked[key.removeprefix(_RESOURCE_LIST)] = text.lower()
    if _is_readable(asked):
        return asked, {}
    bad_names = [name for name, text in asked.items() if not _is_readable({name: text})]
    unreadable = {_RESOURCE_LIST + name: asked.pop(name) for name in bad_names}
    return asked, unreadable


def _is_readable(asked: dict[str, str]) -> bool:
    try:
        request_of(asked)
    except ValueError:
        return False
    return True
