"""PBS and Torque accounting: a line for each event, `time;type;id;key=value …`."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.formats.quantities import count, duration
from somebus_sim.jobs.logs.formats.reader import Reader

_LINE = re.compile(r"\s*(\d\d/\d\d/\d{4} \d\d:\d\d:\d\d)(?:\.\d+)?;(\w);([^;]*);?(.*)")
_PAIR = re.compile(r"""(?:^|\s)([\w.]+)=(?:"([^"]*)"|'([^']*)'|(\S*))""")
_JOB_EVENTS = "QSEDRA"  # queued, started, ended, deleted, rerun, aborted
_TEXTS = {"user": "user", "jobname": "name", "queue": "partition", "account": "account"}
_TIMES = {"ctime": "submit", "etime": "eligible", "start": "start", "end": "end"}
_KILLED_AT_LIMIT = (-11, -29)  # Torque's exit status, and PBS Pro's


def recognizes(lines: list[str]) -> bool:
    """Say whether a file that starts with these lines is PBS accounting."""
    return any(_LINE.match(line) for line in lines[:20])


def read(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return a row for each job in the files."""
    events = [event for path in paths for event in _events(path, reader)]
    if not events:
        return pd.DataFrame()
    moments = _moments(events, reader)
    jobs: list[dict[str, Any]] = []
    latest: dict[str, dict[str, Any]] = {}
    for place in np.argsort(moments, kind="stable"):
        event = events[place]
        job = latest.get(event["job_id"])
        if job is None or _is_recycled(job, event):
            jobs.append(job := {"state": "pending"})
            latest[event["job_id"]] = job
            reader.count_records()
        _apply(job, event, moments[place])
    table = pd.DataFrame(jobs)
    return table.assign(cluster=table["job_id"].str.partition(".")[2])


def _events(path: Path, reader: Reader) -> Iterator[dict[str, Any]]:
    for number, line in reader.lines(path):
        if not (match := _LINE.match(line)):
            reader.malformed(path, number, "expected time;type;id;key=value …")
        elif match[2] not in _JOB_EVENTS:
            reader.note("record of another kind", [f"{path.name}, line {number}"])
        elif "[]" in match[3]:
            reader.note("record of a whole job array", [match[3]])
        else:
            pairs = {key.lower(): "".join(value) for key, *value in _PAIR.findall(match[4])}
            try:
                stamp = np.datetime64(f"{match[1][6:10]}-{match[1][:2]}-{match[1][3:5]}")
                wall = stamp.astype("datetime64[s]").astype(float) + duration(match[1][11:])
                yield _fields(pairs) | {"wall": wall, "kind": match[2], "job_id": match[3]}
            except ValueError as error:
                reader.malformed(path, number, f"cannot read a value: {str(error)[:60]}")


def _fields(pairs: dict[str, str]) -> dict[str, Any]:
    asked = {
        key.removeprefix("resource_list."): value
        for key, value in pairs.items()
        if key.startswith("resource_list.")
    }
    fields: dict[str, Any] = {name: pairs[key] for key, name in _TEXTS.items() if key in pairs}
    fields |= {name: float(pairs[key]) for key, name in _TIMES.items() if key in pairs}
    if "submit" not in fields and "qtime" in pairs:
        fields["submit"] = float(pairs["qtime"])
    if "exit_status" in pairs:
        fields["exit"] = int(pairs["exit_status"])
    if "resources_used.walltime" in pairs:
        fields["run"] = _seconds(pairs["resources_used.walltime"])
    if asked:
        fields |= _request(asked)
    return fields


def _request(asked: dict[str, str]) -> dict[str, float]:
    chunks = asked.get("nodes") or asked.get("select") or asked.get("nodect", "")
    stated = count(asked.get("ncpus") or asked.get("procs", ""))
    # Torque's ncpus is for one node, so there the list of nodes decides.
    processors = _total(chunks, "ppn|ncpus", 1) if "nodes" in asked or not stated > 0 else stated
    gpus = count(asked.get("ngpus") or asked.get("gpus") or asked.get("gpu", ""))
    memory, each = (count(asked.get(key, "").lower().rstrip("bw")) for key in ("mem", "pmem"))
    return {
        "processors": processors,
        "time_limit": _seconds(asked.get("walltime", "")),
        "memory": (each * processors if math.isnan(memory) else memory) / 2**20,
        "gpus": _total(chunks, "n?gpus?", 0) if math.isnan(gpus) else gpus,
    }


def _total(chunks: str, resource: str, default: int) -> float:
    """Sum a resource over `2:ppn=8+host:ppn=4`."""
    total = 0
    for chunk in chunks.split("+"):
        copies, amount = chunk.partition(":")[0], re.search(rf"\b(?:{resource})=(\d+)", chunk)
        total += (int(copies) if copies.isdecimal() else 1) * int(amount[1] if amount else default)
    return total if chunks else math.nan


def _seconds(text: str) -> float:
    return duration(text) if ":" in text else count(text)


def _moments(events: list[dict[str, Any]], reader: Reader) -> np.ndarray:
    """Each line's Unix time. Its stamp is local, but starts and ends give both kinds of time."""
    own_time = {"S": "start", "E": "end"}
    wall = pd.Series([event["wall"] for event in events])
    unix = pd.Series([event.get(own_time.get(event["kind"], ""), math.nan) for event in events])
    offsets = ((wall - unix) / 900).round() * 900
    offsets = offsets.where(offsets.abs() <= 14 * 3600)[wall.sort_values(kind="stable").index]
    # A line written late must not pass for a change of zone.
    steady = offsets.dropna().rolling(9, center=True, min_periods=1).quantile(0.5, "lower")
    offsets = steady.reindex(offsets.index).ffill().bfill().fillna(0)
    hours, minutes = divmod(abs(int(offsets.iloc[-1])) // 60, 60)
    reader.logged_timezone = f"UTC{'-' if offsets.iloc[-1] < 0 else '+'}{hours:02}:{minutes:02}"
    return (wall - offsets).sort_index().to_numpy()


def _is_recycled(job: dict[str, Any], event: dict[str, Any]) -> bool:
    return (
        "end" in job
        and event.get("submit", job["end"] if event["kind"] != "Q" else math.inf) > job["end"]
    )


def _apply(job: dict[str, Any], event: dict[str, Any], moment: float) -> None:
    kind = event["kind"]
    if "exit" in job and job["state"] != "pending" and kind in "QSD":
        return  # a line of the second in which the job ended, or of a file given twice
    job.update(event)
    if kind == "Q":
        job.setdefault("submit", moment)
        job["hold"] = "not eligible" if event.get("eligible") == 0 else ""
    elif kind == "S":
        job.update(state="running", start=event.get("start", moment), hold="")
    elif kind == "R":
        job["state"] = "pending"
        for outcome in ("start", "end", "run", "exit"):
            job.pop(outcome, None)
    elif kind in "DA":
        job.update(state="cancelled" if kind == "D" else "failed", end=moment, hold="")
    else:
        job.update(state=_end_state(job), end=event.get("end", moment), hold="")
    for name in ("start", "eligible"):
        if job.get(name) == 0:
            del job[name]
    if "start" not in job:
        job.pop("run", None)
    elif "end" in job and "run" not in event:
        job["run"] = job["end"] - job["start"]


def _end_state(job: dict[str, Any]) -> str:
    if job.get("exit") in _KILLED_AT_LIMIT:
        return "timeout"
    if job["state"] == "cancelled":
        return "cancelled"
    return "failed" if job.get("exit") else "completed"
