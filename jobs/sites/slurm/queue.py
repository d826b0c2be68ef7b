"""Bring accounting's view of the waiting jobs in line with the queue's.

The accounting database lags by seconds or more, and never learns that some jobs have left. The
queue is right about which jobs wait, and about why.
"""

import math
from collections.abc import Container, Iterable, Iterator

from somebus_sim.jobs.logs.formats.slurm import task_spans
from somebus_sim.jobs.sites.slurm.commands import Record, squeue

# sacct's name for each of squeue's fields.
_FIELDS = {
    **{"JobArrayID": "JobID", "Cluster": "Cluster", "UserName": "User", "Account": "Account"},
    **{"Partition": "Partition", "QOS": "QOS", "SubmitTime": "Submit", "EligibleTime": "Eligible"},
    **{"StartTime": "Start", "TimeLimit": "Timelimit", "NumCPUs": "ReqCPUS", "NumNodes": "NNodes"},
    **{"tres-alloc": "ReqTRES", "State": "State", "Reason": "Reason", "Name": "JobName"},
    **{"PriorityLong": "QueuePriority", "Dependency": "Dependency"},
}


def queued_jobs() -> dict[str, Record]:
    """Return the jobs that wait or run now, by id, each as a record of sacct's fields."""
    return waiting_or_running(controllers_jobs())


def controllers_jobs() -> dict[str, Record]:
    """Return every job that slurmctld knows, which includes those that have just ended."""
    answer = squeue([*_FIELDS], "--states=all")
    records = ({_FIELDS[name]: text for name, text in job.items()} for job in answer)
    return {job["JobID"]: job | {"Timelimit": _with_hours(job["Timelimit"])} for job in records}


def waiting_or_running(jobs: dict[str, Record]) -> dict[str, Record]:
    """Keep the jobs whose state `reconciled` can take from the queue."""
    return {job_id: job for job_id, job in jobs.items() if job["State"] in ("PENDING", "RUNNING")}


def _with_hours(limit: str) -> str:
    """Spell squeue's `5:00` as sacct does, `00:05:00`."""
    if ":" not in limit:
        return "UNLIMITED" if limit == "UNLIMITED" else ""
    return "00:00:00"[: max(8 - len(limit), 0)] + limit


def reconciled(
    living: Iterable[Record],
    ended: Container[tuple[str, str]],
    queue: dict[str, Record],
    visible_user: str | None,
) -> Iterator[Record]:
    """Yield a record for each job and task that has not ended.

    Args:
        living: Accounting's records without an end.
        ended: The id and submit time of each of its other records.
        queue: What `queued_jobs` gave, before accounting was asked.
        visible_user: The one user whose jobs the queue shows, or `None` if it shows all.
    """
    pending: dict[str, Record] = {}
    started = {}
    for record in living:
        if record["State"] == "PENDING" and visible_user in (None, record["User"]):
            array, spans = task_spans(record["JobID"])
            tasks = [f"{array}_{task}" for span in spans for task in span] or [array]
            pending |= dict.fromkeys(tasks, record)
        else:
            started[record["JobID"]] = int(record["Submit"])
            yield record
    for job_id, job in queue.items():
        # After a requeue, accounting may still take the lost run for a running one.
        is_requeued = job["State"] == "PENDING" and int(job["Submit"]) > started.get(
            job_id, math.inf
        )
        if (is_requeued or job_id not in started) and (job_id, job["Submit"]) not in ended:
            known = pending.get(job_id, {})
            record = job | known if known.get("Submit") == job["Submit"] else job
            throttle = known.get("JobID", "").partition("%")[2].rstrip("]")
            yield record | _present_state(job) | {"JobID": job_id, "Throttle": throttle}


def _present_state(job: Record) -> Record:
    if job["State"] == "RUNNING":
        return {
            "State": "RUNNING",
            "Start": job["Start"],
            "End": "Unknown",
            "AllocCPUS": job["ReqCPUS"],
        }
    is_eligible = job["Eligible"].isdecimal() and "held" not in job["Reason"].lower()
    times = {
        "Eligible": job["Eligible"] if is_eligible else "Unknown",
        "Start": "Unknown",
        "End": "Unknown",
    }
    times["ExpectedStart"] = job["Start"] if job["Start"].isdecimal() else ""
    return {name: job[name] for name in ("State", "Reason", "Partition", "Timelimit")} | times
