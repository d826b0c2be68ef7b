"""Count the hours that each finished job requested, held, used and wasted, and add them up."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import (
    HOUR,
    NODES_AS_PROCESSORS,
    JobLog,
    fits_one_node,
    is_partly_measured,
)
from somebus_sim.jobs.scheduler.traces import eligible_times, held_processors
from somebus_sim.jobs.usage.waste import wasted_hours

MEGABYTES_A_GIGABYTE = 1024
# Each efficiency, and the start of the names of the columns from which it is worked out.
_EFFICIENCIES = {"processor_efficiency": "processor_hours", "memory_efficiency": "memory_gb_hours"}
# The classes of size by which waits are reported, each with its most processors.
_SIZES = {"1": 1, "2–8": 8, "9–64": 64, "65–512": 512, "513–4,096": 4096, "over 4,096": np.inf}


def job_hours(log: JobLog) -> pd.DataFrame:
    """Return the hours of each job that ran and ended, indexed like `log.jobs`.

    A resource is *requested* for the time limit and *held* for the run time. What was *used* is the
    CPU time, and the peak memory for the run time. What the log does not say is NaN.
    """
    jobs = log.jobs[log.jobs["run"].notna()]
    run = jobs["run"] / HOUR
    limit = jobs["time_limit"] / HOUR
    held = held_processors(jobs) * run
    gigabytes = jobs["memory"] / MEGABYTES_A_GIGABYTE
    used = comparable_cpu_time(log)[jobs.index] / HOUR
    hours = pd.DataFrame(
        {
            "processor_hours_requested": jobs["processors"].fillna(1) * limit,
            "processor_hours_held": held,
            "processor_hours_used": used,
            "gpu_hours_requested": jobs["gpus"] * limit,
            "gpu_hours_held": jobs["gpus"] * run,
            "memory_gb_hours_requested": gigabytes * limit,
            "memory_gb_hours_held": gigabytes * run,
            "memory_gb_hours_used": jobs["memory_used"] / MEGABYTES_A_GIGABYTE * run,
        }
    )
    return hours.join(wasted_hours(jobs, held, used))


def counts_nodes(log: JobLog) -> bool:
    """Say whether the log lacks counts of processors, so that its nodes stand in for them."""
    return NODES_AS_PROCESSORS in set(log.notes.get("finding", ()))


def comparable_cpu_time(log: JobLog) -> pd.Series:
    """Return each job's CPU time, or NaN where it cannot be set against the processors held."""
    jobs = log.jobs
    may_be_of_first_node = is_partly_measured(jobs) & fits_one_node(jobs)
    is_never_measured = not (jobs["cpu_time"] > 0).any()  # such a site logs zeros
    return jobs["cpu_time"].mask(may_be_of_first_node | counts_nodes(log) | is_never_measured)


def summed(hours: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """Add up `job_hours` for each group. The group that held the most comes first.

    An efficiency is used over held hours, among the jobs for which both are known.
    """
    groups = groups[hours.index]
    table = hours.groupby(groups).sum(min_count=1)
    table.insert(0, "jobs", hours.groupby(groups).size())
    for efficiency, resource in _EFFICIENCIES.items():
        measured = hours[[f"{resource}_used", f"{resource}_held"]].dropna()
        totals = measured.groupby(groups).sum()
        held = totals[f"{resource}_held"]
        table[efficiency] = totals[f"{resource}_used"] / held.where(held > 0)
    return table.sort_values("processor_hours_held", ascending=False, kind="stable").reset_index()


def waits(log: JobLog) -> pd.DataFrame:
    """Return the seconds that jobs waited once they were eligible, by partition and size."""
    jobs = log.jobs[log.jobs["wait"].notna()]
    size = pd.cut(jobs["processors"].fillna(1), [0, *_SIZES.values()], labels=list(_SIZES))
    waited = (jobs["start"] - eligible_times(jobs)).clip(lower=0)
    groups = waited.groupby([jobs["partition"], size], observed=True)
    table = groups.agg(jobs="size", median_wait="median", mean_wait="mean")
    table["p90_wait"] = groups.quantile(0.9)
    return table.reset_index().astype({"processors": str})
