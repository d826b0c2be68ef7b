"""Make one job of the several records that a log may hold for it.

Exports that overlap repeat a record. Slurm also ends a record and begins another, with a new submit
time, whenever it requeues, preempts or resizes a job. Those pieces are not finished jobs.
"""

from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.history import history_text, request_stage, stages_of
from somebus_sim.jobs.logs.log import DAY, LONGEST_STAY, MEMORY_USED
from somebus_sim.jobs.logs.reader import Reader

REQUEUED, RESIZING = "requeued", "resizing"
# Two further columns that a format may give. A table's rows that share an id are numbered as
# siblings. In Slurm, two jobs that are alive at once never share an id.
SIBLING, IS_SLURM = "sibling", "is_slurm"
_MAY_BE_REQUEUED = ("preempted", "node_fail", "boot_fail", "timeout", "unknown")
_PROMPTLY = 60  # seconds by which the end of one record and the submit time of the next may differ
Record = dict[str, Any]


def whole_jobs(records: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """Return a row for each job, in no particular order. This empties `records`."""
    is_piece = records["state"].isin([REQUEUED, RESIZING])
    involved = (records["job_id"].duplicated(keep=False) | is_piece).to_numpy()
    if not involved.any():
        return records
    last_event = records[["submit", "start", "end"]].max().max()
    rows = _latest_records(records[involved], reader)
    rows = rows.sort_values(["cluster", "job_id", SIBLING, "submit"])
    continues = _continues(rows, rows.shift())
    is_alone = ~continues & ~np.roll(continues, -1) & ~rows["state"].isin([REQUEUED, RESIZING])
    names = list(rows)
    jobs: list[Record] = []
    cells = zip(*(column.tolist() for _, column in rows[~is_alone].items()), strict=True)
    for values, goes_on in zip(cells, continues[~is_alone], strict=True):
        piece = dict(zip(names, values, strict=True))
        if goes_on:
            jobs[-1] = _joined(jobs[-1], piece)
        else:
            jobs.append(piece | {"history": stages_of(piece["history"])})
    finding = "further record of a requeued or resized job, joined to its first"
    reader.note(finding, rows["job_id"][continues], left_out=False)
    jobs = [_without_sequel(job, last_event) for job in jobs]
    unseen = [job["job_id"] for job in jobs if job["state"] == REQUEUED]
    reader.note("requeued job whose next run is not in the log", unseen, left_out=False)
    joined = [job | {"history": history_text(job["history"])} for job in jobs]
    changed = pd.concat([rows[is_alone], pd.DataFrame(joined, columns=names).astype(rows.dtypes)])
    # A column at a time, so that a large table is never held twice.
    columns = {
        name: pd.concat([records.pop(name)[~involved], changed[name]], ignore_index=True)
        for name in names
    }
    return pd.DataFrame(columns, copy=False)


def _latest_records(records: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """Of the records with one id and submit time, keep the one that saw most of the job's life."""
    ranked = records.sort_values(["end", "start"], na_position="first", kind="stable")
    outdated = ranked.duplicated(["cluster", "job_id", "submit", SIBLING], keep="last")
    reader.note("repeated or outdated record of a job", ranked.loc[outdated, "job_id"])
    return ranked[~outdated]


def _continues(rows: pd.DataFrame, before: pd.DataFrame) -> np.ndarray:
    """Say which records carry on the job of the record before them, rather than reuse its id."""
    keys = ["cluster", "job_id", "user", SIBLING]
    pause = rows["submit"] - before["end"]
    was_cut = before["state"].isin([REQUEUED, RESIZING]) & (pause < LONGEST_STAY)
    # A requeue stamps the new submit time as soon as the nodes are clear.
    came_back = before["state"].isin(_MAY_BE_REQUEUED) & pause.between(-_PROMPTLY, DAY)
    came_back &= (before["state"] != "unknown") | (pause <= _PROMPTLY)
    was_alive = before["end"].isna() & (rows["submit"] - before["submit"] < LONGEST_STAY)
    is_covered = (before["history"] != "") & (pause < 0)  # a job table has already joined it
    by_slurm = rows[IS_SLURM] & (came_back | was_alive | is_covered)
    return ((rows[keys] == before[keys]).all(axis=1) & (was_cut | by_slurm)).to_numpy(bool)


def _joined(job: Record, piece: Record) -> Record:
    """Return the job as it stood after one more record."""
    kept = {"submit": job["submit"], "history": job["history"]}
    if job["history"] and piece["submit"] < job["end"] - _PROMPTLY:
        return job
    if job["state"] == RESIZING or piece["start"] == job["start"]:
        kept |= {name: job[name] for name in ("start", "eligible", "processors", "memory", "gpus")}
        kept |= {n: np.fmax(job[n], piece[n]) for n in ("allocated", "nodes", *MEMORY_USED)}
        kept["cpu_time"] = np.nansum([job["cpu_time"], piece["cpu_time"]]) or np.nan
        # Slurm counts the new record from the job's start or from the resize, by its version.
        kept["run"] = piece["run"] + (job["run"] if piece["start"] > job["start"] else 0)
        return piece | kept
    until = np.fmin(job["end"], piece["submit"])
    kept["history"] = job["history"] + _lost_run(job, until) + request_stage(job, piece, until)
    return piece | kept


def _lost_run(job: Record, until: float) -> list[Record]:
    run = {"until": until, "start": job["start"], "allocated": job["allocated"]}
    return [run] if job["start"] <= until else []


def _without_sequel(job: Record, last_event: float) -> Record:
    """Make sure that a piece whose next record is missing does not pass for a finished job."""
    if job["state"] == RESIZING:
        return job | {"state": "running", "end": np.nan, "run": np.nan}
    if job["state"] != REQUEUED:
        return job
    if job["end"] < last_event - DAY:
        return job | {"run": np.nan}
    # `sacct --starttime` leaves the new record out until it is eligible.
    unknown = dict.fromkeys(("start", "wait", "end", "run", "eligible", "allocated"), np.nan)
    history = job["history"] + _lost_run(job, job["end"])
    return job | unknown | {"state": "pending", "hold": "not eligible", "history": history}
