"""PBS and Torque accounting: follow each job through the events that the server logged."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.formats.pbs.clocks import moments_of
from somebus_sim.jobs.logs.formats.pbs.records import LINE, Event, event_of, request_of
from somebus_sim.jobs.logs.formats.pbs.servers import assign_clusters
from somebus_sim.jobs.logs.formats.slurm import JOB_ID, task_spans
from somebus_sim.jobs.logs.history import history_text, request_stage
from somebus_sim.jobs.logs.log import job_table, without_unmeasured_nodes
from somebus_sim.jobs.logs.reader import Reader

QUEUED, STARTED, ENDED, DELETED, RERUN = "Q", "S", "E", "D", "R"
ABORTED, MOVED, ALTERED, SUSPENDED, RESUMED = "A", "M", "a", "z", "r"
_JOB_EVENTS = {QUEUED, STARTED, ENDED, DELETED, RERUN, ABORTED, MOVED, ALTERED, SUSPENDED, RESUMED}
_LEFT_AS = {DELETED: "cancelled", ABORTED: "failed", MOVED: "moved"}
# The two servers give the same exit statuses different meanings.
_TORQUE_EXITS = {-10: "out_of_memory", -11: "timeout", -29: "timeout"}
_PRO_EXITS = {-26: "out_of_memory", -27: "out_of_memory", -29: "timeout"}
_KILLED = (128 + 9, 128 + 15, 256 + 9, 256 + 15)  # by SIGKILL or SIGTERM
_OF_ONE_RUN = ("start", "end", "run", "exit", "slots", "nodes", "memory_used", "cpu_time")
Job = dict[str, Any]


def recognizes(lines: list[str]) -> bool:
    """Say whether a file that starts with these lines is PBS accounting."""
    return any(LINE.match(line) for line in lines[:20])


def read(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return a row for each job in the files."""
    files = {path: list(_events(path, reader)) for path in paths}
    assign_clusters(files, reader)
    events = [event for own in files.values() for event in own]
    if not events:
        return pd.DataFrame()
    moments = moments_of(events, reader)
    jobs: list[Job] = []
    latest: dict[tuple[str, str], Job] = {}
    tasks: dict[tuple[str, str], list[str]] = {}
    for place in np.argsort(moments, kind="stable"):
        for event in _for_each_task(events[place], tasks, latest, reader):
            job = latest.get(key := (event["cluster"], event["job_id"]))
            if job is None and event["kind"] in (ALTERED, SUSPENDED, RESUMED, MOVED):
                continue  # the job came before the log's first day, and the line says too little
            if job is None or _is_recycled(job, event):
                jobs.append(job := {"state": "pending", "asked": {}, "history": []})
                latest[key] = job
                reader.count_records()
            _apply(job, event, moments[place])
    untimed = [job["job_id"] for job in jobs if "submit" not in job]
    reader.note("job that was submitted before the log begins, and did not run", untimed)
    rows = pd.DataFrame([_row(job) for job in jobs if "submit" in job])
    return without_unmeasured_nodes(job_table(rows))


def _events(path: Path, reader: Reader) -> Iterator[Event]:
    for number, line in reader.lines(path):
        if not (match := LINE.match(line)):
            reader.malformed(path, number, f"expected time;type;id;key=value …, not {line[:40]!r}")
        elif match[3] not in _JOB_EVENTS:
            reader.note("record of another kind", [f"{path.name}, line {number}"])
        else:
            try:
                event = event_of(match)
            except ValueError as error:
                reader.malformed(path, number, str(error), "value")
                continue
            for key, text in event.pop("unreadable").items():
                reader.unreadable(key, [f"{path.name}, line {number}: {text[:40]!r}"])
            yield event


def _for_each_task(
    event: Event,
    tasks: dict[tuple[str, str], list[str]],
    latest: dict[tuple[str, str], Job],
    reader: Reader,
) -> Iterator[Event]:
    """Yield the event, or if it is of a whole array, a copy for each subjob that it concerns."""
    if "[]" not in (job_id := event["job_id"]):
        yield event
        return
    reader.note("record of a whole job array", [job_id])
    key = event["cluster"], job_id
    if key not in tasks and re.fullmatch(JOB_ID, spelled := f"0_[{event.get('tasks')}]"):
        spans = task_spans(spelled)[1]
        reader.count_records(number := sum((s.stop - s.start) // s.step for s in spans))
        reader.count_records(-number)  # each is counted again as its job is made
        tasks[key] = [job_id.replace("[]", f"[{task}]") for span in spans for task in span]
    # The array starts with its first subjob. When it ends, those that never started are gone.
    kind = {STARTED: QUEUED, ENDED: DELETED}.get(event["kind"], event["kind"])
    shared = {name: value for name, value in event.items() if name not in _OF_ONE_RUN}
    for task in tasks.get(key, []):
        job = latest.get((key[0], task))
        if (
            (job["state"] == "pending" or event["kind"] == DELETED)
            if job
            else event["kind"] == QUEUED
        ):
            yield shared | {"job_id": task, "kind": kind}


def _is_recycled(job: Job, event: Event) -> bool:
    """Say whether the event is of a new job that has the id of one that has ended."""
    unstated = math.inf if event["kind"] == QUEUED and job["state"] != "moved" else 0
    return "end" in job and event.get("submit", unstated) > job["end"]


def _apply(job: Job, event: Event, moment: float) -> None:
    """Take the event's values into the job, and then do what its kind calls for."""
    kind = event["kind"]
    if "exit" in job and kind not in (ENDED, RERUN):
        return  # a line of the second in which the job ended, or of a file given twice
    if kind == QUEUED and job["state"] == "running":
        return
    if kind == STARTED and job["state"] == "running" and event.get("start", 0) > job["start"]:
        _lose_run(job, moment)  # it was rerun without a record
    before, submit = _request(job), job.get("submit", math.inf)
    asked = job["asked"] | event["asked"]
    if kind == ALTERED and "select" in event["asked"]:  # the server sums the new chunks again
        asked = {
            k: v
            for k, v in asked.items()
            if k in event["asked"] or k not in ("ncpus", "mem", "ngpus", "nodect")
        }
    job.update(event, asked=asked)
    if "[" in job["job_id"] and "submit" in job:  # a subjob has waited since its array came
        job["submit"] = min(submit, job["submit"])
    if kind == QUEUED:
        job.pop("end", None)
        job.setdefault("submit", moment)
        job.update(state="pending", hold="not eligible" if event.get("eligible") == 0 else "")
    elif kind == STARTED:
        job.pop("end", None)
        job.update(state="running", start=event.get("start", moment), hold="")
    elif kind == RERUN:
        _lose_run(job, moment)
    elif kind == ALTERED:
        job["history"] += request_stage(before, _request(job), moment)
    elif kind in (SUSPENDED, RESUMED):
        job["state"] = "suspended" if kind == SUSPENDED else "running"
    elif kind == ENDED:
        job.update(state=_end_state(job), end=event.get("end", moment), hold="")
    else:
        job.update(state=_LEFT_AS[kind], end=moment, hold="")
    for name in ("start", "eligible"):
        if job.get(name) == 0:
            del job[name]
    if "start" not in job or "end" not in job:
        job.pop("run", None)
    elif "run" not in event:
        job["run"] = job["end"] - job["start"]


def _lose_run(job: Job, moment: float) -> None:
    is_new = all(stage.get("start") != job.get("start") for stage in job["history"])
    if 0 < job.get("start", 0) <= moment and is_new:
        job["history"].append(
            {"until": moment, "start": job["start"], "allocated": _allocated(job)}
        )
    job["state"] = "pending"
    for name in _OF_ONE_RUN:
        job.pop(name, None)


def _request(job: Job) -> dict[str, Any]:
    return request_of(tuple(job["asked"].items()), job.get("slots"))


def _allocated(job: Job) -> float:
    # OpenPBS lists a host once for each chunk, and may leave out how many processors that has.
    return np.fmax(job.get("slots", math.nan), _request(job)["processors"])


def _end_state(job: Job) -> str:
    exits = _PRO_EXITS if "select" in job["asked"] or "is_pbs_pro" in job else _TORQUE_EXITS
    if (status := job.get("exit", 0)) in exits:
        return exits[status]
    # Old servers, and Moab, kill a job at its limit as they would kill a deleted one.
    ran = job.get("run", job.get("end", 0) - (job.get("start") or math.inf))
    if (status in _KILLED or (status and job["state"] == "cancelled")) and ran >= _request(job)[
        "time_limit"
    ]:
        return "timeout"
    if job["state"] == "cancelled":
        return "cancelled"
    return "failed" if status else "completed" if "exit" in job else "unknown"


def _row(job: Job) -> Job:
    request = _request(job)
    row = job | request | {"history": history_text(job["history"]), "asked": None}
    row["allocated"] = _allocated(job) if "slots" in job and "start" in job else math.nan
    return row | {"nodes": job.get("nodes", request["asked_nodes"])}
