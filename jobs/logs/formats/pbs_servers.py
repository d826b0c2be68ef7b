"""Tell which server wrote each line of PBS accounting.

A job's id ends in the server to which it was submitted. That need not be the one that ran it, since
a server also logs the jobs that its peers hand over.
"""

import itertools
import re
from collections import Counter, defaultdict

import numpy as np

from somebus_sim.jobs.logs.formats.pbs_records import Event
from somebus_sim.jobs.logs.reader import Reader


def assign_clusters(events: list[Event], reader: Reader) -> None:
    """Give each event of one file its `cluster`."""
    # Where the time jumps back, and not by the hour of winter time, two logs were joined end to
    # end. A file with very many such jumps is merely out of order.
    steps = np.diff([event["clock"] for event in events])
    jumps = (1 + np.flatnonzero((steps < -5) & (abs(steps + 3600) > 300))).tolist()
    if len(jumps) > max(len({event["job_id"] for event in events}) / 4, 1):
        jumps = []
    for begin, end in itertools.pairwise([0, *jumps, len(events)]):
        if part := events[begin:end]:
            _assign(part, reader)


def _assign(events: list[Event], reader: Reader) -> None:
    jobs = Counter({event["job_id"]: _server(event) for event in events}.values())
    home = max(jobs, key=lambda server: (bool(server), jobs[server]))
    hosts = defaultdict(set)
    for event in events:
        if "host" in event:
            hosts[_server(event)].add(re.sub(r"\d+", "", event["host"]))
    # Jobs that ran only on hosts with other names are from another server's log, mixed in by time.
    apart = {name for name in jobs if hosts[name] and hosts[home] and not hosts[name] & hosts[home]}
    for event in events:
        event["cluster"] = _server(event) if _server(event) in apart else home
    peers = {e["job_id"]: None for e in events if _server(e) not in ("", e["cluster"])}
    reader.note("job from a peer server, counted on the one that logged it", peers, left_out=False)


def _server(event: Event) -> str:
    return event["job_id"].partition(".")[2]
