"""Small logs, written by the tests."""

import pandas as pd

from somebus_sim.jobs.logs.log import JobLog, job_table


def log_of(columns, size=64):
    jobs = pd.DataFrame(columns)
    jobs = jobs.assign(start=jobs["submit"] + jobs["wait"], job_id=jobs.index.astype(str))
    jobs = job_table(jobs.assign(end=jobs["start"] + jobs["run"]))
    return JobLog(jobs.assign(processors=jobs["processors"].fillna(1)), {"": size})
