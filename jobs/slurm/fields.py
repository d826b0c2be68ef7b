"""The fields that are kept of each Slurm job, in an export and in the service's store."""

from somebus_sim.jobs.slurm.commands import Record

FIELDS = (
    *("JobID", "Cluster", "User", "Account", "Partition", "QOS", "Submit", "Eligible", "Start"),
    *("End", "Elapsed", "Timelimit", "ReqCPUS", "AllocCPUS", "NNodes", "ReqTRES", "AllocTRES"),
    *("MaxRSS", "TotalCPU", "State", "Reason", "JobName"),
)
# Only the queue knows these, and only for the jobs that wait.
COLUMNS = (*FIELDS[:-1], "QueuePriority", "ExpectedStart", "Throttle", "Dependency", "JobName")


def has_ended(record: Record) -> bool:
    """Say whether a record is final."""
    return record.get("End", "").isdecimal() and record["State"] not in ("PENDING", "RUNNING")


def cells_of(record: Record) -> list[str]:
    """Return a record's `COLUMNS`, so that they can be joined by bars into one line."""
    *cells, name = (record.get(name, "") for name in COLUMNS)
    texts = [*(cell.replace("|", "/") for cell in cells), name]
    return [text.replace("\r", " ").replace("\n", " ") for text in texts]
