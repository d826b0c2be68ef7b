"""Predict the wait of jobs that are not submitted, quickly however long the queue is.

A short queue is simulated with each job added. That takes too long for a long queue, whose forecast
already says when jobs like the new one will start.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import LONGEST_STAY, partitions_in
from somebus_sim.jobs.prediction.forecasting.waits import Waits, waits_of_new_jobs
from somebus_sim.jobs.prediction.waiting.base import StartPredictor
from somebus_sim.jobs.service.learning.model import with_private_names
from somebus_sim.jobs.service.store.present import Present

_MOST_ENDED_JOBS = 10_000  # that a simulation reads
_MOST_ENDED_IN_A_LONG_QUEUE = 1000
# A queue is long if it has more jobs than this, or if their number times that of the nodes is more.
_MOST_SIMULATED = 1000
_MOST_PLACEMENTS = 200_000
# The median of so many jobs is steady, and tells of no single one.
_NEIGHBOURS = 15
# How far a job is from another if they differ in a column. Twice the size or limit counts 0.7.
_DISTANCES = {"gpu_type": 4, "constraints": 2, "qos": 2, "licenses": 2, "exclusive": 1, "user": 1}
_FRONT_TO_BACK = 3  # the distance of the job that has waited longest, since a new one is last
_FROM_NEIGHBOURS = "The queue is long, and the start is that of the most similar jobs in it"
_OTHERS_LEFT_OUT = "The queue is long, and the jobs of other partitions are left out"


def new_waits(
    present: Present, model: StartPredictor, starts: pd.Series, new_jobs: pd.DataFrame
) -> Waits:
    """Predict each of `new_jobs` as if it alone joined the queue now.

    `starts` are the Unix times that are predicted for the waiting jobs, by their rows in the log.
    The rows of `new_jobs` may instead be the components of one heterogeneous job, with ids such as
    `new+0` and `new+1`, and then there is one prediction.
    """
    jobs = present.log.jobs
    waiting = jobs[(jobs["state"] == "pending") & (jobs["hold"] == "")]
    running = jobs[jobs["start"].notna() & jobs["end"].isna()]
    settings = present.site.settings
    nodes = settings.total("nodes") if settings is not None else 1
    if len(waiting) <= _MOST_SIMULATED and len(waiting) * nodes <= _MOST_PLACEMENTS:
        active = running.index.union(waiting.index)
        return _simulated(present, model, new_jobs, active, _MOST_ENDED_JOBS)

    is_heterogeneous = new_jobs["job_id"].str.contains("+", regex=False).any()
    new_jobs = new_jobs.assign(job_id="new")  # each row is now predicted by itself
    ahead = (starts.reindex(waiting.index) - present.now).clip(lower=0)
    waiting = waiting.assign(ahead=ahead)[ahead.notna()]
    rivals = [waiting[shares_a_partition(waiting, text)] for text in new_jobs["partition"]]
    has_neighbours = np.array([len(each) >= _NEIGHBOURS for each in rivals])
    medians = np.zeros(len(new_jobs))
    latest = np.zeros(len(new_jobs))
    for row in np.flatnonzero(has_neighbours):
        nearest = _neighbours(new_jobs.iloc[row], rivals[row])["ahead"]
        medians[row] = nearest.median()
        latest[row] = nearest.quantile(0.75)
    if not has_neighbours.all():
        few = pd.concat([each for each in rivals if len(each) < _NEIGHBOURS]).index
        alone = new_jobs[~has_neighbours]
        overlapping = present.site.overlapping(",".join(alone["partition"]))
        is_near = shares_a_partition(running, overlapping) | running["user"].isin(alone["user"])
        active = running.index[is_near].union(few.unique())
        simulated = _simulated(present, model, alone, active, _MOST_ENDED_IN_A_LONG_QUEUE)
        medians[~has_neighbours] = np.where(
            np.isinf(simulated.by_limits), np.inf, simulated.medians
        )
        latest[~has_neighbours] = simulated.intervals[:, 1]
    doubts = np.where(has_neighbours, _FROM_NEIGHBOURS, _OTHERS_LEFT_OUT)
    if is_heterogeneous:  # it starts no sooner than its last component would
        last = [medians.argmax()]
        return Waits.rough(medians[last], latest.max(keepdims=True), doubts[last])
    return Waits.rough(medians, latest, doubts)


def shares_a_partition(jobs: pd.DataFrame, partitions: str) -> pd.Series:
    """Say which jobs list one of some partitions."""
    wanted = set(partitions_in(partitions))
    lists = [text for text in jobs["partition"].unique() if wanted & set(partitions_in(text))]
    return jobs["partition"].isin(lists)


def _simulated(
    present: Present,
    model: StartPredictor,
    new_jobs: pd.DataFrame,
    active: pd.Index,
    most_ended: int,
) -> Waits:
    """Simulate the rows `active` of the log, which wait or run, with each new job in turn."""
    jobs = present.log.jobs
    ended = jobs.index[jobs["end"].notna()][-most_ended:]
    log = replace(present.log, jobs=with_private_names(jobs.loc[ended.union(active)]))
    return waits_of_new_jobs(model, log, new_jobs, present.now, present.site.settings)


def _neighbours(job: pd.Series, rivals: pd.DataFrame) -> pd.DataFrame:
    """Return the waiting jobs that are most like a new one."""
    distance = _FRONT_TO_BACK * (1 - rivals["submit"].rank(pct=True))
    for column, weight in _DISTANCES.items():
        distance += weight * (rivals[column] != job[column])
    for column, unknown in (("processors", 1), ("gpus", 0), ("time_limit", LONGEST_STAY)):
        own = unknown if pd.isna(job[column]) else job[column]
        distance += (np.log1p(rivals[column].fillna(unknown)) - np.log1p(own)).abs()
    return rivals.loc[distance.nsmallest(_NEIGHBOURS).index]
