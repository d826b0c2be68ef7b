"""What sets a partition apart: the largest jobs that it runs, its speed, and preemption."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.jobs.prediction.forecasting.timeouts import is_cut_off
from somebus_sim.jobs.prediction.similar import SimilarJobs
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings
from somebus_sim.jobs.scheduler.settings.entries import (
    CANCEL,
    OFF,
    REQUEUE,
    SUSPEND,
    Partition,
    Qos,
)
from somebus_sim.jobs.scheduler.translation.preemption import is_preemptible

_SAME_PROBLEM = ("user", "application", "processors")
_ITERATIONS = 20  # of the alternating fit, which settles in a few
_FEWEST_RUNS = 20  # a partition with fewer is taken to have the usual speed
# Jobs of one batch are correlated, so the usual two standard errors would be too lenient.
_STANDARD_ERRORS = 5
_FATES = {
    REQUEUE: "stopped at any time, and put back in the queue",
    CANCEL: "cancelled at any time",
    SUSPEND: "suspended at any time",
}


def largest_jobs(jobs: pd.DataFrame) -> pd.DataFrame:
    """Return by partition the largest `processors` and `time_limit`, and the count of `jobs`.

    Only jobs that started are considered. Limits are in seconds.
    """
    lists_several = jobs["partition"].str.contains(",")
    started = jobs[jobs["start"].notna() & ~lists_several]
    by_partition = started.groupby("partition")
    return by_partition[["processors", "time_limit"]].max().assign(jobs=by_partition.size())


def slowness(jobs: pd.DataFrame, partitions: pd.Series) -> np.ndarray:
    """Return the factor by which each of `partitions` multiplies run times; above 1 is slower.

    The evidence is the groups of similar jobs that ran in several partitions. A group may favour
    one partition, so the log run time is fitted as the sum of a group's effect and a partition's,
    by backfitting. All factors are 1 unless some partition clearly differs.
    """
    completed = jobs[(jobs["state"] == "completed") & (jobs["run"] > 0) & ~is_cut_off(jobs)]
    if completed["partition"].nunique() < 2:
        return np.ones(len(partitions))
    completed = completed.assign(group=SimilarJobs(completed).groups(_SAME_PROBLEM))
    compared = completed[completed.groupby("group")["partition"].transform("nunique") > 1]
    if len(compared) < _FEWEST_RUNS:
        return np.ones(len(partitions))

    log_run = np.log(compared["run"])
    partition_effect = pd.Series(0.0, compared.index)
    for _ in range(_ITERATIONS):
        group_effect = (log_run - partition_effect).groupby(compared["group"]).transform("mean")
        residual = log_run - group_effect
        partition_effect = residual.groupby(compared["partition"]).transform("mean")

    effects = residual.groupby(compared["partition"]).agg(["mean", "sem", "size"])
    effects = effects[effects["size"] >= _FEWEST_RUNS]
    if not (effects["mean"].abs() > _STANDARD_ERRORS * effects["sem"]).any():
        return np.ones(len(partitions))
    return np.exp(partitions.map(effects["mean"]).fillna(0).to_numpy(float))


def interrupted_shares(jobs: pd.DataFrame) -> pd.Series:
    """Return by partition the share of the started jobs that were preempted or requeued."""
    started = jobs[jobs["start"].notna()]
    has_lost_a_run = started["history"].str.contains('"start"', regex=False)
    is_interrupted = has_lost_a_run | (started["state"] == "preempted")
    return is_interrupted.groupby(started["partition"]).mean()


def preemption_warning(job: pd.DataFrame, settings: ClusterSettings | None) -> str:
    """Return a sentence if others may preempt a job, which is a job table of one row, or ""."""
    if settings is None:
        return ""
    qos = job["qos"].iloc[0]
    for name in partitions_in(job["partition"].iloc[0]):
        if not is_preemptible(job.assign(partition=name), settings)[0]:
            continue
        mode = settings.partitions.get(name, Partition()).preempt_mode
        if mode != OFF:
            return f"In {name} it can be preempted: it may be {_FATES[mode]}."
        mode = settings.qos.get(qos, Qos()).preempt_mode
        return f"With the QOS {qos} it can be preempted: it may be {_FATES[mode]}."
    return ""
