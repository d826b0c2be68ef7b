"""A log of one application with a known scaling law, for the tests of advice."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog, job_table

LEVELS = np.array([2, 4, 8, 16, 32, 64])
SIZES = np.random.default_rng(2).permutation(np.tile(LEVELS, 80))


def amdahl_time(processors):
    return 40_000 * (0.05 + 0.95 / processors)


def solver_log(time=amdahl_time, wait=lambda jobs: 0.0, limit=50_000):
    """Return 480 runs of `solver`, in the partitions `slow` and `quick`, which never overlap."""
    noise = np.random.default_rng(0).lognormal(0, 0.15, len(SIZES))
    jobs = pd.DataFrame(
        {
            "submit": 60_000.0 * np.arange(len(SIZES)),
            "run": np.minimum(time(SIZES) * noise, limit).round(),
            "processors": SIZES,
            "partition": np.random.default_rng(1).choice(["slow", "quick"], len(SIZES)),
            "time_limit": limit,
            "user": "ann",
            "name": "solver",
            "state": "completed",
        }
    )
    jobs["wait"] = wait(jobs)
    jobs["start"] = jobs["submit"] + jobs["wait"]
    jobs["end"] = jobs["start"] + jobs["run"]
    return JobLog(job_table(jobs), {"": 64})
