"""The fields of each Slurm job that are fetched, and kept in an export or the store."""

from somebus_sim.jobs.sites.slurm.commands import Record

FIELDS = (
    *("JobID", "Cluster", "User", "Account", "Partition", "QOS", "Submit", "Eligible", "Start"),
    *("End", "Elapsed", "Timelimit", "ReqCPUS", "AllocCPUS", "NNodes", "ReqTRES", "AllocTRES"),
    *("MaxRSS", "TRESUsageInTot", "NTasks", "TotalCPU", "State", "Reason", "JobName"),
)
# A job's steps are folded into its record: `MaxRSS` is its largest task, `TRESUsageInTot` its total
# and `NodeRSS` its fullest node. Only the queue knows the others, and only for the jobs that wait.
_ADDED = ("NodeRSS", "QueuePriority", "ExpectedStart", "Throttle", "Dependency")
COLUMNS = (*(name for name in FIELDS[:-1] if name != "NTasks"), *_ADDED, "JobName")
ADDED_IN_VERSION_2 = ("TRESUsageInTot", "NodeRSS")


def has_ended(record: Record) -> bool:
    """Say whether a record is final."""
    return record.get("End", "").isdecimal() and record["State"] not in ("PENDING", "RUNNING")


def cells_of(record: Record) -> list[str]:
    """Return a record's `COLUMNS`, so that they can be joined by bars into one line."""
    *cells, name = (record.get(name, "") for name in COLUMNS)
    texts = [*(cell.replace("|", "/") for cell in cells), name]
    return [text.replace("\r", " ").replace("\n", " ") for text in texts]
