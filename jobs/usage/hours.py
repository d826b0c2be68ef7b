"""Count the hours that each finished job requested, held, used and lost, and add them up."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog, fits_one_node, is_partly_measured
from somebus_sim.jobs.scheduler.traces import eligible_times, held_processors

FAILURES = ("failed", "out_of_memory", "node_fail", "boot_fail")
# For each resource, the column of its used hours and that of its held hours in the measured jobs.
_MEASURED = {"processor": "processor_hours", "memory": "memory_gb_hours"}
_AT_LIMIT = 0.98
_SIZES = {"1": 1, "2–8": 8, "9–64": 64, "65–512": 512, "513–4,096": 4096, "over 4,096": np.inf}


def job_hours(log: JobLog) -> pd.DataFrame:
    """Return the hours of each job that ran and ended, indexed like `log.jobs`.

    A resource is *requested* for the time limit and *held* for the run time. What was *used* is the
    CPU time, and the peak memory for the run time. What the log does not say is NaN.
    """
    jobs = log.jobs[log.jobs["run"].notna()]
    run, limit = jobs["run"] / 3600, jobs["time_limit"] / 3600
    held, gigabytes = held_processors(jobs) * run, jobs["memory"] / 1024
    is_timeout = jobs["state"] == "timeout"
    if not is_timeout.any():  # SWF and many tables have no such state
        is_timeout = (jobs["state"] != "completed") & (run >= _AT_LIMIT * limit)
    is_failure = jobs["state"].isin(FAILURES) & ~is_timeout
    return pd.DataFrame(
        {
            "processor_hours_requested": jobs["processors"].fillna(1) * limit,
            "processor_hours_held": held,
            "processor_hours_used": whole_cpu_time(jobs) / 3600,
            "gpu_hours_requested": jobs["gpus"] * limit,
            "gpu_hours_held": jobs["gpus"] * run,
            "memory_gb_hours_requested": gigabytes * limit,
            "memory_gb_hours_held": gigabytes * run,
            "memory_gb_hours_used": jobs["memory_used"] / 1024 * run,
            "processor_hours_lost_to_timeouts": held * is_timeout,
            "processor_hours_lost_to_failures": held * is_failure,
        }
    )


def whole_cpu_time(jobs: pd.DataFrame) -> pd.Series:
    """Return each job's CPU time, or NaN where only its first node may have been measured."""
    return jobs["cpu_time"].mask(is_partly_measured(jobs) & fits_one_node(jobs))


def summed(hours: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """Add up `job_hours` for each group, the largest first.

    An efficiency is used over held hours, among the jobs for which both are known.
    """
    groups = groups[hours.index]
    table = hours.groupby(groups).sum(min_count=1)
    table.insert(0, "jobs", hours.groupby(groups).size())
    for resource, stem in _MEASURED.items():
        both = hours[[f"{stem}_used", f"{stem}_held"]].dropna().groupby(groups).sum()
        used, held = both.to_numpy().T
        table[f"{resource}_efficiency"] = pd.Series(used / np.where(held, held, np.nan), both.index)
    return table.sort_values("processor_hours_held", ascending=False, kind="stable").reset_index()


def waits(log: JobLog) -> pd.DataFrame:
    """Return the seconds that jobs waited once they were eligible, by partition and size."""
    jobs = log.jobs[log.jobs["wait"].notna()]
    size = pd.cut(jobs["processors"].fillna(1), [0, *_SIZES.values()], labels=list(_SIZES))
    waited = (jobs["start"] - eligible_times(jobs)).clip(lower=0)
    groups = waited.groupby([jobs["partition"], size.rename("processors")], observed=True)
    table = groups.agg(jobs="size", median_wait="median", mean_wait="mean")
    return table.assign(p90_wait=groups.quantile(0.9)).reset_index().astype({"processors": str})
