"""Prepare the jobs of a log for the simulated scheduler."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import LONGEST_STAY, JobLog
from somebus_sim.jobs.scheduler.easy import Scheduler
from somebus_sim.support.errors import InputError, check_integer


@dataclass(frozen=True)
class Workload:
    """The jobs of one cluster, cleaned so that the scheduler can replay them.

    Attributes:
        jobs: Rows of the job table, with an added `limit` in seconds. Every job fits the machine
            and ends within its `limit`.
        size: The machine's processors.
        adjusted: For each cleaning rule, how many jobs it left out or changed.
    """

    jobs: pd.DataFrame
    size: int
    timezone: str
    adjusted: dict[str, int]

    @classmethod
    def of(cls, log: JobLog, size: int | None = None) -> Self:
        """Take a log's finished jobs for a machine of `size` processors, by default its own."""
        if len(log.clusters) > 1:
            raise InputError(f"a replay needs one --cluster of {', '.join(log.clusters)}")
        size = log.size(log.clusters[0]) if size is None else size
        size = check_integer("the machine's size", size, 1, 10**9)
        ran = log.jobs[log.jobs["run"] > 0]
        jobs = ran[~(ran["processors"] > size)].reset_index(drop=True)
        if jobs.empty:
            raise InputError(f"the log has no finished job that fits {size:,} processors")
        limit = jobs["time_limit"].where(jobs["time_limit"] > 0)
        adjusted = {
            "left out: not finished, or no run time": len(log.jobs) - len(ran),
            "left out: larger than the machine": len(ran) - len(jobs),
            "no processor count: given one processor": int(jobs["processors"].isna().sum()),
            "no request: given 60 days": int(limit.isna().sum()),
            "ran longer than its request: ended there": int((jobs["run"] > limit).sum()),
        }
        processors, ends = np.ceil(jobs["processors"].fillna(1)).clip(1), limit.fillna(LONGEST_STAY)
        jobs = jobs.assign(processors=processors, allocated=processors, time_limit=limit)
        jobs = jobs.assign(limit=ends, run=jobs["run"].clip(upper=ends))
        return cls(jobs, size, log.timezone, adjusted)

    def scheduler(self, backfill: str) -> Scheduler:
        """Return a new scheduler for these jobs, with the backfill rule of that name."""
        columns = self.jobs[["submit", "run", "limit", "processors"]]
        submit, run, limit, processors = columns.to_numpy().T
        return Scheduler(submit, run, limit, processors, self.size, backfill)
