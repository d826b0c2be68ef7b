"""The records that the feature tracker keeps of jobs and groups, and helpers that update them."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.similar import NO_JOB
from somebus_sim.support.compilation import inlined

UNKNOWN = -1.0  # below every real value, so that a tree can split it off

# The status of a job.
ABSENT = 0
QUEUED = 1
RUNNING = 2

JOB = np.dtype(
    [
        ("submit", "f8"),
        ("limit", "f8"),
        ("requested", "f8"),  # processors
        ("allocated", "f8"),
        # The tracker sets these as they become known.
        ("status", "i8"),
        ("estimate", "f8"),  # a rough one of the run time
        ("start", "f8"),
        ("end", "f8"),
        # These two are outcomes, so they may be read only after the job has ended.
        ("run", "f8"),
        ("failed", "f8"),
    ]
)


def job_records(jobs: pd.DataFrame) -> np.ndarray:
    """Return the rows of a job table as `JOB` records, none of which has been submitted yet."""
    records = np.zeros(len(jobs), JOB)
    records["submit"] = jobs["submit"]
    records["limit"] = jobs["time_limit"].fillna(UNKNOWN)
    # Processors are whole numbers, so that their sums return to exactly zero.
    records["requested"] = np.ceil(jobs["processors"].fillna(1))
    records["allocated"] = np.ceil(jobs["allocated"].fillna(jobs["processors"]).fillna(1))
    records["status"] = ABSENT
    records["start"] = UNKNOWN
    records["run"] = jobs["run"].fillna(UNKNOWN)
    records["failed"] = ~jobs["state"].isin(["completed", "unknown", ""])
    return records


def new_groups(group_of: np.ndarray, fields: np.dtype, row_fields: tuple[str, ...]) -> np.ndarray:
    """Return an empty record for each group in `group_of`. Its `row_fields` refer to no job."""
    groups = np.zeros(group_of.max() + 1, fields)
    groups[list(row_fields)] = NO_JOB
    return groups


@inlined
def moving_average(mean: float, value: float, rate: float, count: int) -> float:
    """Update an exponential moving average with its `count`-th value, which gets the weight `rate`.

    While there are fewer than 1 / `rate` values, the result is their plain mean.
    """
    return mean + (value - mean) * max(rate, 1.0 / count)


@inlined
def first_with(status: int, row: int, successors: np.ndarray, jobs: np.ndarray) -> int:
    """Follow a linked list of jobs from `row`, and return the first with `status`, or `NO_JOB`."""
    while row != NO_JOB and jobs[row]["status"] != status:
        row = successors[row]
    return row
