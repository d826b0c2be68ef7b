"""Tell which server wrote each line of PBS accounting.

A job's id ends in the server to which it was submitted. That need not be the one that ran it, since
a server also logs the jobs that its peers hand over. So lines are first gathered into the logs of
single servers, and each log is named after the server from which most of its jobs came. The
daily files of one folder are one log.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from somebus_sim.jobs.logs.formats.pbs.records import Event
from somebus_sim.jobs.logs.reader import Reader

_DAILY = re.compile(r"\d{8}(\.\w+)?")  # how a server names its own files
_PEER_SHARE = 1 / 3  # a server with more of a log's jobs than this may be no mere peer


def assign_clusters(files: dict[Path, list[Event]], reader: Reader) -> None:
    """Give each event its `cluster`."""
    logs: defaultdict[object, list[Event]] = defaultdict(list)
    for path, events in files.items():
        for stretch in _stretches(events):
            if _DAILY.fullmatch(path.name) and len(stretch) == len(events):
                logs[path.parent] += stretch
            else:  # a quiet day may hold only the end of a peer's job, which began the day before
                logs[next(_logs_continued(stretch, logs), _home(stretch))] += stretch
    for events in logs.values():
        _assign(events, reader)


def _stretches(events: list[Event]) -> Iterator[list[Event]]:
    """Cut a file where the time jumps back, unless it is by winter time's hour or very often."""
    steps = np.diff([event["clock"] for event in events])
    jumps = (1 + np.flatnonzero((steps < -5) & (abs(steps + 3600) > 300))).tolist()
    if len(jumps) > max(len({event["job_id"] for event in events}) / 4, 1):
        jumps = []
    bounds = itertools.pairwise([0, *jumps, len(events)])
    return (events[begin:end] for begin, end in bounds if begin < end)


def _logs_continued(stretch: list[Event], logs: dict[object, list[Event]]) -> Iterator[object]:
    """Yield the logs in which the stretch's first job was running when they ended."""
    first = stretch[0]
    for key, events in logs.items():
        if first["kind"] != "Q" and events[-1]["clock"] <= first["clock"]:
            last = next((e for e in reversed(events) if e["job_id"] == first["job_id"]), None)
            if last is not None and last["kind"] != "M":
                yield key


def _home(events: list[Event]) -> str:
    jobs = _jobs_by_server(events)
    return max(jobs, key=lambda server: (bool(server), jobs[server]))


def _assign(events: list[Event], reader: Reader) -> None:
    jobs, home = _jobs_by_server(events), _home(events)
    hosts = defaultdict(set)
    for event in events:
        if "host" in event:
            hosts[_server(event)].add(re.sub(r"\d+", "", event["host"]))
    # Many jobs that ran only on hosts with other names are from another log, mixed in by time.
    apart = {
        name
        for name, count in jobs.items()
        if hosts[name] and hosts[home] and not hosts[name] & hosts[home]
        if count > min(_PEER_SHARE * jobs.total(), 100)
    }
    for event in events:
        event["cluster"] = _server(event) if _server(event) in apart else home
    peers = {e["job_id"]: None for e in events if _server(e) not in ("", e["cluster"])}
    reader.note("job from a peer server, counted on the one that logged it", peers, left_out=False)


def _jobs_by_server(events: list[Event]) -> Counter[str]:
    return Counter({event["job_id"]: _server(event) for event in events}.values())


def _server(event: Event) -> str:
    return event["job_id"].partition(".")[2]
