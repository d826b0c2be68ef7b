"""Tell which server wrote each line of PBS accounting. Each server is a cluster.

A job's id ends in the server to which it was submitted. That need not be the one that ran it, since
a server also logs the jobs that its peers hand over. So lines are first gathered into the logs of
single servers, and each log is named after its home: the server from which most of its jobs came.
The daily files of one folder are one log.
"""

import itertools
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from somebus_sim.jobs.logs.cleaning.findings import Findings
from somebus_sim.jobs.logs.formats.pbs.records import MOVED, QUEUED, Event
from somebus_sim.jobs.logs.log import HOUR

_DAILY_FILE = re.compile(r"\d{8}(\.\w+)?")  # how a server names its own files
_JITTER = 5  # seconds by which one server's lines may be out of order
_NEAR_AN_HOUR = 300  # seconds; a step back that is so near an hour is the end of summer time
_FEWEST_JOBS_A_STRETCH = 4  # on average; with more jumps than that, the file is merely unsorted
# A server with more of a log's jobs than either of these may be no mere peer.
_PEER_SHARE = 1 / 3
_PEER_JOBS = 100

_Logs = dict[object, list[Event]]  # by their folder or their home


def assign_clusters(events_by_file: dict[Path, list[Event]], findings: Findings) -> None:
    """Give each event its `cluster`."""
    logs: _Logs = defaultdict(list)
    for path, events in events_by_file.items():
        stretches = _stretches(events)
        if _DAILY_FILE.fullmatch(path.name) and len(stretches) == 1:
            logs[path.parent] += events
        else:
            for stretch in stretches:
                logs[_log_of(stretch, logs)] += stretch
    for events in logs.values():
        _assign(events, findings)


def _stretches(events: list[Event]) -> list[list[Event]]:
    """Cut a file where the time jumps back, as it does where two servers' logs were joined."""
    steps = np.diff([event["clock"] for event in events])
    is_jump = (steps < -_JITTER) & (abs(steps + HOUR) > _NEAR_AN_HOUR)
    cuts = (1 + np.flatnonzero(is_jump)).tolist()
    jobs = len({event["job_id"] for event in events})
    if len(cuts) > max(jobs / _FEWEST_JOBS_A_STRETCH, 1):
        cuts = []
    bounds = itertools.pairwise([0, *cuts, len(events)])
    return [events[begin:end] for begin, end in bounds if begin < end]


def _log_of(stretch: list[Event], logs: _Logs) -> object:
    """Return the key of an earlier log that the stretch continues, or else the stretch's home.

    A quiet day may hold only the end of a peer's job, which began the day before.
    """
    first = stretch[0]
    if first["kind"] == QUEUED:
        return _home(stretch)
    for key, events in logs.items():
        if events[-1]["clock"] > first["clock"]:
            continue
        of_same_job = (event for event in reversed(events) if event["job_id"] == first["job_id"])
        latest = next(of_same_job, None)
        if latest is not None and latest["kind"] != MOVED:
            return key
    return _home(stretch)


def _assign(events: list[Event], findings: Findings) -> None:
    home = _home(events)
    separate = _separate_servers(events, home)
    from_peers: dict[str, None] = {}  # a set that keeps its order
    for event in events:
        server = _server(event)
        event["cluster"] = server if server in separate else home
        if server and server != event["cluster"]:
            from_peers[event["job_id"]] = None
    findings.kept("job from a peer server, counted on the one that logged it", from_peers)


def _separate_servers(events: list[Event], home: str) -> set[str]:
    """Find the servers whose logs were mixed in: they have many jobs, on hosts with other names."""
    host_names = defaultdict(set)
    for event in events:
        if "host" in event:
            host_names[_server(event)].add(re.sub(r"\d+", "", event["host"]))
    jobs = _jobs_by_server(events)
    most_of_a_peer = min(_PEER_SHARE * jobs.total(), _PEER_JOBS)
    separate = set()
    for server, names in host_names.items():
        has_own_hosts = home in host_names and names.isdisjoint(host_names[home])
        if has_own_hosts and jobs[server] > most_of_a_peer:
            separate.add(server)
    return separate


def _home(events: list[Event]) -> str:
    jobs = _jobs_by_server(events)
    named = [server for server in jobs if server]  # an id need not name its server
    return max(named, key=lambda server: jobs[server], default="")


def _jobs_by_server(events: list[Event]) -> Counter[str]:
    server_of_job = {event["job_id"]: _server(event) for event in events}
    return Counter(server_of_job.values())


def _server(event: Event) -> str:
    return event["job_id"].partition(".")[2]
