"""Read Slurm's queue, and correct accounting's records of unfinished jobs by it.

The accounting database lags by seconds or more, and never learns that some jobs have left. The
queue, which the controller `slurmctld` holds, is right about which jobs wait and why.
"""

from collections.abc import Container, Iterable, Iterator

from somebus_sim.jobs.sites.slurm.commands import Record, squeue
from somebus_sim.jobs.sites.slurm.records import Key, key_of, task_ids

# For each of squeue's fields, the name that a record gives it.
_FIELDS = {
    "JobArrayID": "JobID",
    "Cluster": "Cluster",
    "UserName": "User",
    "Account": "Account",
    "Partition": "Partition",
    "QOS": "QOS",
    "SubmitTime": "Submit",
    "EligibleTime": "Eligible",
    "StartTime": "Start",
    "TimeLimit": "Timelimit",
    "NumCPUs": "ReqCPUS",
    "NumNodes": "NNodes",
    "tres-alloc": "ReqTRES",
    "State": "State",
    "Reason": "Reason",
    "Name": "JobName",
    "PriorityLong": "QueuePriority",
    "Dependency": "Dependency",
}
_NO_TIME = "00:00:00"


def controllers_jobs() -> dict[str, Record]:
    """Return every job that the controller knows, by id. It keeps ended jobs for some minutes."""
    jobs = {}
    for printed in squeue(list(_FIELDS), "--states=all"):
        job = {_FIELDS[name]: text for name, text in printed.items()}
        job["Timelimit"] = _with_hours(job["Timelimit"])
        jobs[job["JobID"]] = job
    return jobs


def waiting_or_running(jobs: dict[str, Record]) -> dict[str, Record]:
    """Keep the jobs that wait or run, and not those that are suspended or between two states."""
    return {job_id: job for job_id, job in jobs.items() if job["State"] in ("PENDING", "RUNNING")}


def queued_jobs() -> dict[str, Record]:
    """Return the jobs that wait or run now, by id."""
    return waiting_or_running(controllers_jobs())


def _with_hours(limit: str) -> str:
    """Write squeue's `5:00` as sacct does, `00:05:00`."""
    if limit == "UNLIMITED":
        return limit
    if ":" not in limit:  # such as NOT_SET
        return ""
    missing = max(len(_NO_TIME) - len(limit), 0)
    return _NO_TIME[:missing] + limit


def reconciled(
    unfinished: Iterable[Record],
    ended: Container[Key],
    queue: dict[str, Record],
    visible_user: str | None = None,
) -> Iterator[Record]:
    """Yield one record for each job and each task that has not ended.

    Args:
        unfinished: Accounting's records without an end.
        ended: The keys of its other records.
        queue: What `queued_jobs` gave, before accounting was asked.
        visible_user: The one user whose jobs the queue shows, or `None` if it shows all.
    """
    # Accounting is believed about the jobs that have started, and those that the queue hides.
    pending: dict[str, Record] = {}
    believed: dict[str, Record] = {}
    for record in unfinished:
        if record["State"] == "PENDING" and visible_user in (None, record["User"]):
            pending |= dict.fromkeys(task_ids(record["JobID"]), record)
        else:
            believed[record["JobID"]] = record
            yield record

    for job_id, job in queue.items():
        if key_of(job) in ended:
            continue
        if job_id not in believed or _was_requeued(job, believed[job_id]):
            yield _merged(job, pending.get(job_id, {}))


def _was_requeued(queued: Record, accounted: Record) -> bool:
    """Say whether a job waits again, while accounting still takes its lost run for running."""
    return queued["State"] == "PENDING" and int(queued["Submit"]) > int(accounted["Submit"])


def _merged(queued: Record, accounted: Record) -> Record:
    """Return a job's record with accounting's request, if it has one, and the queue's state."""
    record = dict(queued)
    if accounted.get("Submit") == queued["Submit"]:
        record |= accounted
    record["JobID"] = queued["JobID"]
    record["State"] = queued["State"]
    record["End"] = "Unknown"
    # Only accounting shows an array's limit on running tasks, as the 2 of `27_[1-9%2]`.
    record["Throttle"] = accounted.get("JobID", "").partition("%")[2].rstrip("]")
    if queued["State"] == "RUNNING":
        record["Start"] = queued["Start"]
        record["AllocCPUS"] = queued["ReqCPUS"]
        return record

    for name in ("Reason", "Partition", "Timelimit"):
        record[name] = queued[name]
    is_eligible = queued["Eligible"].isdecimal() and "held" not in queued["Reason"].lower()
    record["Eligible"] = queued["Eligible"] if is_eligible else "Unknown"
    # For a job that waits, squeue's start time is the backfill scheduler's estimate.
    record["ExpectedStart"] = queued["Start"] if queued["Start"].isdecimal() else ""
    record["Start"] = "Unknown"
    return record
