"""Read PBS and Torque accounting, which has a line for each event in the life of a job."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.formats.pbs.clocks import moments_of
from somebus_sim.jobs.logs.formats.pbs.job import OF_ONE_RUN, Job
from somebus_sim.jobs.logs.formats.pbs.records import (
    ALTERED,
    DELETED,
    ENDED,
    JOB_EVENTS,
    MOVED,
    QUEUED,
    RECORD,
    RESUMED,
    STARTED,
    SUSPENDED,
    Event,
    event_of,
)
from somebus_sim.jobs.logs.formats.pbs.servers import assign_clusters
from somebus_sim.jobs.logs.formats.slurm import JOB_ID, task_count, task_spans
from somebus_sim.jobs.logs.log import job_table, without_unmeasured_nodes
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.support.tables.files.blocks import SHOWN

_LINES_TRIED = 20  # to recognize the format
_SAY_TOO_LITTLE = (ALTERED, SUSPENDED, RESUMED, MOVED)  # to make a job that is not known yet
_WHOLE_ARRAY = "[]"  # as in 12[].server, whose subjobs are 12[1].server and so on
# An array starts with its first subjob. When it ends, those that never started are gone.
_FOR_WAITING_SUBJOBS = {STARTED: QUEUED, ENDED: DELETED}


def recognizes(lines: list[str]) -> bool:
    """Say whether a file that starts with these lines is PBS accounting."""
    return any(RECORD.match(line) for line in lines[:_LINES_TRIED])


def read(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return a row for each job in the files."""
    events_by_file = {path: list(_events(path, reader)) for path in paths}
    assign_clusters(events_by_file, reader.findings)
    events = [event for own in events_by_file.values() for event in own]
    if not events:
        return pd.DataFrame()

    moments = moments_of(events, reader)
    tracker = _Tracker(reader)
    for place in np.argsort(moments, kind="stable"):
        tracker.apply(events[place], moments[place])

    too_early = [job.values["job_id"] for job in tracker.jobs if "submit" not in job.values]
    finding = "job that was submitted before the log begins, and did not run"
    reader.findings.left_out(finding, too_early)
    rows = [job.row() for job in tracker.jobs if "submit" in job.values]
    return without_unmeasured_nodes(job_table(pd.DataFrame(rows)))


def _events(path: Path, reader: Reader) -> Iterator[Event]:
    findings = reader.findings
    for number, line in reader.lines(path):
        record = RECORD.match(line)
        if not record:
            problem = f"expected time;type;id;key=value …, not {line[:SHOWN]!r}"
            findings.malformed(path, number, problem)
            continue
        if record["kind"] not in JOB_EVENTS:
            findings.left_out("record of another kind", [f"{path.name}, line {number}"])
            continue
        try:
            event, unreadable = event_of(record)
        except ValueError as error:
            findings.malformed(path, number, str(error), cause="date")
            continue
        for key, text in unreadable.items():
            findings.unreadable(key, [f"{path.name}, line {number}: {text[:SHOWN]!r}"])
        yield event


class _Tracker:
    """Hands each event, in order of time, to the job or the subjobs that it concerns."""

    def __init__(self, reader: Reader) -> None:
        self.jobs: list[Job] = []
        self._reader = reader
        # Both have a cluster and an id as their keys.
        self._latest_job: dict[tuple[str, str], Job] = {}
        self._subjob_ids: dict[tuple[str, str], list[str]] = {}

    def apply(self, event: Event, moment: float) -> None:
        if _WHOLE_ARRAY not in event["job_id"]:
            self._apply_to_job(event, moment)
            return
        self._reader.findings.left_out("record of a whole job array", [event["job_id"]])
        shared = {name: value for name, value in event.items() if name not in OF_ONE_RUN}
        shared["kind"] = _FOR_WAITING_SUBJOBS.get(event["kind"], event["kind"])
        for subjob_id in self._subjobs_of(event):
            subjob = self._latest_job.get((event["cluster"], subjob_id))
            if subjob is None:
                is_concerned = event["kind"] == QUEUED
            else:
                is_concerned = subjob.state == "pending" or event["kind"] == DELETED
            if is_concerned:
                self._apply_to_job(shared | {"job_id": subjob_id}, moment)

    def _apply_to_job(self, event: Event, moment: float) -> None:
        key = (event["cluster"], event["job_id"])
        job = self._latest_job.get(key)
        if job is None and event["kind"] in _SAY_TOO_LITTLE:
            return  # the job came before the log's first day
        if job is None or job.is_replaced_by(event):
            self._reader.count_records()
            job = Job()
            self.jobs.append(job)
            self._latest_job[key] = job
        job.apply(event, moment)

    def _subjobs_of(self, event: Event) -> list[str]:
        """Return the ids of an array's subjobs, once one of its events has given their indices."""
        array_id = event["job_id"]
        key = (event["cluster"], array_id)
        as_in_slurm = f"0_[{event.get('tasks')}]"  # both spell indices as 1-9:2
        if key not in self._subjob_ids and re.fullmatch(JOB_ID, as_in_slurm):
            _, spans = task_spans(as_in_slurm)
            self._reader.check_room_for(task_count(spans))
            indices = (index for span in spans for index in span)
            self._subjob_ids[key] = [array_id.replace(_WHOLE_ARRAY, f"[{n}]") for n in indices]
        return self._subjob_ids.get(key, [])
