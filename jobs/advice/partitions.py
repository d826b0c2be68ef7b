"""What a log shows about each partition: the largest jobs that it runs, and its speed."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.similar import applications


def largest_jobs(jobs: pd.DataFrame) -> pd.DataFrame:
    """Return by partition the largest `processors` and `time_limit`, and the count of `jobs`.

    Only jobs that started are considered. Limits are in seconds.
    """
    started = jobs[jobs["start"].notna() & ~jobs["partition"].str.contains(",")].groupby(
        "partition"
    )
    return started[["processors", "time_limit"]].max().assign(jobs=started.size())


def slowness(jobs: pd.DataFrame, partitions: pd.Series) -> np.ndarray:
    """Return the factor by which each of `partitions` stretches run times; above 1 is slower.

    The evidence is the kinds of job (one user, application and size) that ran in several
    partitions. A kind may favour one partition, so the effects of kind and of partition on the log
    run time are fitted alternately. All factors are 1 unless some partition clearly differs.
    """
    done = jobs[(jobs["state"] == "completed") & (jobs["run"] > 0)]
    done = done.assign(run=np.log(done["run"]), name=applications(done["name"]))
    done["kind"] = done.groupby(["user", "name", "processors"], dropna=False).ngroup()
    done = done[done.groupby("kind")["partition"].transform("nunique") > 1]
    effects, excess = pd.Series(0.0, done.index), done["run"]
    for _ in range(20):
        excess = done["run"] - (done["run"] - effects).groupby(done["kind"]).transform("mean")
        effects = excess.groupby(done["partition"]).transform("mean")
    found = excess.groupby(done["partition"]).agg(["mean", "sem", "size"]).query("size >= 20")
    # Jobs of one batch are correlated, so the usual two standard errors would be too lenient.
    if not (abs(found["mean"]) > 5 * found["sem"]).any():
        return np.ones(len(partitions))
    return np.exp(partitions.map(found["mean"]).fillna(0).to_numpy(float))
