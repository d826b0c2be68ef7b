"""What Slurm's text and JSON exports share: states, job arrays and the life of a job."""

import re

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.formats.reader import Reader

EXPORT_COMMAND = (
    "SLURM_BITSTR_LEN=0 sacct --allusers --allocations --duplicates --parsable2 "
    "--starttime now-90days --format JobID,Cluster,User,Account,Partition,QOS,Submit,Eligible,"
    "Start,End,Elapsed,Timelimit,ReqCPUS,AllocCPUS,ReqTRES,State,Reason,JobName > jobs.log"
)
TASKS = r"\d+(?:-\d+(?::[1-9]\d*)?)?"
_ARRAY = re.compile(rf"(\d+)_\[({TASKS}(?:,{TASKS})*)(?:%\d+)?\]")
_STATES = {
    **dict.fromkeys(("pd", "requeue_hold", "resv_del_hold"), "pending"),
    **dict.fromkeys(("r", "completing", "configuring", "stopped"), "running"),
    **{"cd": "completed", "f": "failed", "ca": "cancelled", "to": "timeout", "s": "suspended"},
}


def state(text: str) -> str:
    """`cancelled` for `CANCELLED by 1234`."""
    if not (match := re.fullmatch(r"([a-z_]*)(?: by .*)?\+?", text.lower())):
        raise ValueError(text)
    return _STATES.get(match[1], match[1])


def settle(records: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """Jobs, from records with `elapsed` and `state`, which outranks times that Slurm fills in."""
    start, end, elapsed = records["start"], records["end"], records["elapsed"]
    guessed = np.select([end.notna(), start.notna()], ["unknown", "running"], "pending")
    states = records["state"].where(records["state"] != "", guessed)
    pending, running = states == "pending", states.isin(["running", "suspended"])
    # Before Slurm 22.05, a job cancelled in the queue got its end as its start.
    withdrawn = (states == "cancelled") & (start == end) & ~(elapsed > 0)
    start = start.mask(pending | withdrawn)
    reader.exported = np.nanmax([reader.exported, (start + elapsed)[running].max()])
    run = elapsed.fillna(end - start).where(start.notna() & ~running)
    end = end.fillna(start + run).fillna(records["submit"]).mask(pending | running)
    jobs = records.assign(state=states, start=start, end=end, run=run)
    jobs["allocated"] = jobs["allocated"].where(start.notna())
    jobs["hold"] = jobs["hold"].where(pending, "")
    return _expand_arrays(jobs, reader)


def oldest_first(exports: list[pd.DataFrame]) -> pd.DataFrame:
    """Of two records of a job that has not moved on, that of the later export then comes last."""
    return pd.concat(
        sorted(exports, key=lambda jobs: jobs[["submit", "start", "end"]].max().fillna(0).max())
    )


def hold(reason: str, has_eligible_time: bool) -> str:
    """Why a pending job is not competing for the machine, if it is not."""
    if "held" in reason.lower():
        return "held"
    if "neversatisfied" in reason.lower():
        return "not eligible"
    waits_for_other = reason.lower().startswith(("dependency", "begintime"))
    return "not eligible" if waits_for_other and not has_eligible_time else ""


def _expand_arrays(jobs: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """A row for each task of `123_[9-100%5]`."""
    ids = jobs["job_id"].astype(object).to_numpy(copy=True)
    for row in np.flatnonzero(jobs["job_id"].astype(str).str.endswith("]")):
        if match := _ARRAY.fullmatch(ids[row]):
            spans = [_span(*map(int, re.split("[-:]", span))) for span in match[2].split(",")]
            reader.count_records(sum((span.stop - span.start) // span.step for span in spans))
            ids[row] = [f"{match[1]}_{task}" for span in spans for task in span]
    return jobs.assign(job_id=ids).explode("job_id", ignore_index=True)


def _span(first: int, last: int = 0, step: int = 1) -> range:
    return range(first, max(first, last) + 1, step)
