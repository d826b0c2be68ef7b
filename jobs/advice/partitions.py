"""What a cluster's partitions can run, and how fast."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.features.groups import applications


def largest_jobs(jobs: pd.DataFrame) -> pd.DataFrame:
    """By partition: the most `processors` and longest `time_limit` that started, and its `jobs`."""
    started = jobs[jobs["start"].notna()].groupby("partition")
    return started[["processors", "time_limit"]].max().assign(jobs=started.size())


def slowness(jobs: pd.DataFrame, partitions: pd.Series) -> np.ndarray:
    """1, unless jobs that also ran elsewhere clearly took longer or shorter in a partition."""
    done = jobs[(jobs["state"] == "completed") & (jobs["run"] > 0)]
    done = done.assign(run=np.log(done["run"]), name=applications(done["name"]))
    done["kind"] = done.groupby(["user", "name", "processors"], dropna=False).ngroup()
    done = done[done.groupby("kind")["partition"].transform("nunique") > 1]
    effects, excess = pd.Series(0.0, done.index), done["run"]
    for _ in range(20):  # a kind of job may favour one partition, so the two are fitted in turns
        excess = done["run"] - (done["run"] - effects).groupby(done["kind"]).transform("mean")
        effects = excess.groupby(done["partition"]).transform("mean")
    found = excess.groupby(done["partition"]).agg(["mean", "sem", "size"]).query("size >= 20")
    # Jobs come in batches, so the usual two standard errors would be too few.
    if not (abs(found["mean"]) > 5 * found["sem"]).any():
        return np.ones(len(partitions))
    return np.exp(partitions.map(found["mean"]).fillna(0).to_numpy(float))
