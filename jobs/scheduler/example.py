"""A synthetic log, made by running the jobs of invented users through the scheduler."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY, SYNTHETIC, JobLog, job_table
from somebus_sim.jobs.scheduler.easy import Scheduler
from somebus_sim.support.errors import check_integer, check_seed

_PARTITIONS = {"batch": 256, "small": 64}
_APPLICATIONS = ("climate", "fold", "lattice", "flow", "align", "render", "nbody", "train")
_LIMITS = 60 * np.array([10, 30, 60, 120, 240, 480, 720, 1440, 2880])
_USERS, _LOAD = 24, 0.72
_FIRST_DAY = pd.Timestamp("2025-01-06", tz="UTC").timestamp()


def example_log(jobs: int = 5000, *, seed: int = 0) -> JobLog:
    """Return a synthetic log of `jobs` jobs on a machine with two partitions.

    The log ends at its last submission, so some jobs are still waiting or running.
    """
    count = check_integer("jobs", jobs, 10, 1_000_000)
    generator = np.random.default_rng(check_seed(seed))
    table = _requests(count, generator)
    table["submit"] = _arrivals(table, generator)
    for partition, rows in table.groupby("partition"):
        columns = (rows[name].to_numpy() for name in ("submit", "run", "time_limit", "processors"))
        submit, run, limit, processors = columns
        scheduler = Scheduler(submit, run, limit, processors, _PARTITIONS[partition], "fcfs")
        scheduler.advance()
        table.loc[rows.index, "start"] = scheduler.starts
    table = table.assign(
        job_id=np.arange(1001, 1001 + count).astype(str),
        wait=table["start"] - table["submit"],
        end=table["start"] + table["run"],
        eligible=table["submit"],
        allocated=table["processors"],
        cluster=SYNTHETIC,
    )
    log = JobLog(job_table(table), {SYNTHETIC: sum(_PARTITIONS.values())})
    return log.as_of(table["submit"].max())


def _requests(count: int, generator: np.random.Generator) -> pd.DataFrame:
    """Draw jobs in batches of similar ones. Each user's one application follows Amdahl's law."""
    work = generator.lognormal(np.log(40_000), 1.2, _USERS)
    serial = generator.uniform(0.003, 0.06, _USERS)
    caution = generator.uniform(1.3, 6, _USERS)
    activity = 1 / np.arange(2, _USERS + 2)
    batch = np.repeat(np.arange(count), generator.geometric(0.45, count))[:count]
    user = generator.choice(_USERS, count, p=activity / activity.sum())[batch]
    processors = (2 ** generator.integers(1, 8, count))[batch]
    typical = work[user] * (serial[user] + (1 - serial[user]) / processors)
    limit = _LIMITS[np.searchsorted(_LIMITS[:-1], typical * caution[user])]
    run = typical * generator.lognormal(0, 0.2, count)[batch] * generator.lognormal(0, 0.1, count)
    crashed = generator.random(count) < np.where(generator.random(count) < 0.1, 0.8, 0.03)[batch]
    run = np.ceil(np.where(crashed, generator.uniform(2, 60, count), np.minimum(run, limit)))
    small = (processors <= 32) & (generator.random(count) < 0.45)[batch]
    return pd.DataFrame(
        {
            "batch": batch,
            "user": [f"user{number + 1:02}" for number in user],
            "name": np.array(_APPLICATIONS * 3)[user],
            "partition": np.where(small, "small", "batch"),
            "processors": processors,
            "time_limit": limit,
            "run": run,
            "state": np.select([crashed, run >= limit], ["failed", "timeout"], "completed"),
        }
    )


def _arrivals(jobs: pd.DataFrame, generator: np.random.Generator) -> np.ndarray:
    """Draw each job's submission time, in Unix seconds.

    Batches arrive at random, more often by day, at the rate that keeps the busier partition at a
    utilization of `_LOAD`.
    """
    work = (jobs["run"] * jobs["processors"]).groupby(jobs["partition"]).sum()
    span = (work / pd.Series(_PARTITIONS)).max() / _LOAD
    even = np.sort(generator.uniform(0, span, jobs["batch"].max() + 1))
    by_day = even + 0.7 * DAY / (2 * np.pi) * np.sin(2 * np.pi * even / DAY)
    return _FIRST_DAY + np.floor(by_day)[jobs["batch"]]
