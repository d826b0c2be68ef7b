"""The records that the tracker keeps of jobs and groups, and helpers that update them."""

import numpy as np
import pandas as pd

from somebus_sim.support.compilation import inlined

UNKNOWN = -1.0  # below every real value, so that a tree can split it off
NO_JOB = -1
ABSENT, QUEUED, RUNNING = range(3)

JOB = np.dtype(
    [
        *((name, "f8") for name in ("submit", "limit", "asked", "allocated")),
        # The tracker sets these as they become known.
        *((name, "f8") for name in ("estimate", "start", "end")),
        # These two are outcomes, so they may be read only after the job has ended.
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


def new_groups(group_of: np.ndarray, fields: np.dtype, row_fields: tuple[str, ...]) -> np.ndarray:
    """Return an empty record for each group in `group_of`. Its `row_fields` refer to no job."""
    groups = np.zeros(group_of.max() + 1, fields)
    groups[list(row_fields)] = NO_JOB
    return groups


@inlined
def blend(mean: float, value: float, rate: float, count: int) -> float:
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
