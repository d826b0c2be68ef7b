"""What the ledger keeps about a job."""

import numpy as np
import pandas as pd

from somebus_sim.support.compilation import inlined

UNKNOWN = -1.0  # below every real value, so that a tree can split it off
NO_JOB = -1
ABSENT, QUEUED, RUNNING = range(3)

JOB = np.dtype(
    [
        *((name, "f8") for name in ("submit", "limit", "asked", "allocated")),
        # Set by the ledger, as they become known.
        *((name, "f8") for name in ("estimate", "start", "end")),
        # Read only once the job has ended.
        ("run", "f8"),
        ("failed", "f8"),
        ("status", "i8"),
    ]
)


def job_records(jobs: pd.DataFrame) -> np.ndarray:
    """Return the rows of a job table as `JOB` records, none of which has been submitted yet."""
    table = np.zeros(len(jobs), JOB)
    table["submit"], table["start"] = jobs["submit"], UNKNOWN
    table["limit"], table["run"] = jobs["time_limit"].fillna(UNKNOWN), jobs["run"].fillna(UNKNOWN)
    # Processors are whole numbers, so that their sums return to exactly zero.
    table["asked"] = np.ceil(jobs["processors"].fillna(1))
    table["allocated"] = np.ceil(jobs["allocated"].fillna(jobs["processors"]).fillna(1))
    table["failed"] = ~jobs["state"].isin(["completed", "unknown", ""])
    return table


@inlined
def blend(mean: float, value: float, rate: float, count: int) -> float:
    """A mean that starts as the plain one and goes on to forget at `rate`."""
    return mean + (value - mean) * max(rate, 1.0 / count)


@inlined
def first_with(status: int, row: int, successors: np.ndarray, jobs: np.ndarray) -> int:
    """Follow a chain of jobs from `row` to the first that still has `status`."""
    while row != NO_JOB and jobs[row]["status"] != status:
        row = successors[row]
    return row
