"""Follow one cluster's events in order, and describe each job at the moment of its submission.

Every job belongs to several groups of similar jobs, such as those of its user. Each group keeps a
summary of its run times (`run_history`) or of its queue (`queue_history`), which the events update.
A new job's features are read from its groups' summaries and from the machine's `load`. They can
therefore hold nothing that happened later.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.features import load, queue_history, records, releases, run_history
from somebus_sim.jobs.prediction.features.records import (
    ABSENT,
    NO_JOB,
    QUEUED,
    RUNNING,
    UNKNOWN,
    new_groups,
)
from somebus_sim.jobs.prediction.features.requests import REQUEST_FEATURES, request_features
from somebus_sim.jobs.prediction.similar import (
    QUEUE_GROUPS,
    RUN_GROUPS,
    group_numbers,
    grouping_keys,
)
from somebus_sim.support.compilation import compiled, inlined

SUBMIT, START, END, DROP, PROBE = range(5)

LOAD_FEATURES = load.FEATURES
RUN_FEATURES = tuple(f"{group}.{name}" for group in RUN_GROUPS for name in run_history.FEATURES)
QUEUE_FEATURES = tuple(
    f"{group}.{name}" for group in QUEUE_GROUPS for name in queue_history.FEATURES
)
FEATURES = (*LOAD_FEATURES, *RUN_FEATURES, *QUEUE_FEATURES, *REQUEST_FEATURES)

_USERS_RUNS, _USERS_QUEUE = list(RUN_GROUPS).index("user"), list(QUEUE_GROUPS).index("own")
_BY_PARTITION = [n for n, columns in enumerate(QUEUE_GROUPS.values()) if "partition" in columns]
_FIRST_GUESS = 3600.0  # seconds, for a job with neither a limit nor a history


class _Cluster(NamedTuple):
    """The state that the events change. A grouping is one way to group jobs, such as by user."""

    jobs: np.ndarray
    run_groups: np.ndarray
    run_group_of: np.ndarray  # by job and grouping
    next_started: np.ndarray  # by grouping and job: the next job of its group to start
    queue_groups: np.ndarray  # the first is the whole machine
    queue_group_of: np.ndarray
    next_submitted: np.ndarray
    # A job with a list of partitions also waits in the groups `other_queues[first:last]`.
    other_queues: np.ndarray
    other_queue_bounds: np.ndarray  # by job, and one more: its first, and so the next job's
    releases_by_limits: np.ndarray
    releases_by_estimates: np.ndarray
    size: np.ndarray  # one number, the machine's processors
    size_is_stated: bool  # if not, the size is the most processors in use so far


class _NamedFeatures(NamedTuple):
    """Views of the feature matrix as records, so that compiled code can set a feature by name."""

    place: np.ndarray  # by job: its row, or for a job that is not described a last, spare row
    load: np.ndarray
    runs: np.ndarray
    queues: np.ndarray


class FeatureTracker:
    """Computes the features of one cluster's jobs from the events that are given to `play`.

    `processors` is the machine's size, or `None` if the log does not state it. `described` gives
    for each row of `features` the job to describe there, or `NO_JOB`; by default it is all jobs.

    Attributes:
        features: A column for each of `FEATURES`. A row is filled
            by its job's one SUBMIT or PROBE. What was not known then stays `UNKNOWN`.
    """

    def __init__(
        self,
        jobs: pd.DataFrame,
        processors: int | None,
        timezone: str,
        described: np.ndarray | None = None,
    ) -> None:
        described = np.arange(len(jobs)) if described is None else described
        keys, listed_by = grouping_keys(jobs)
        run_group_of = group_numbers(keys[: len(jobs)], RUN_GROUPS)
        every_queue = group_numbers(keys, QUEUE_GROUPS)
        queue_group_of, other_queues = every_queue[: len(jobs)], every_queue[len(jobs) :]
        self._cluster = _Cluster(
            jobs=records.job_records(jobs),
            run_groups=new_groups(run_group_of, run_history.GROUP, run_history.ROWS),
            run_group_of=run_group_of,
            next_started=np.full(run_group_of.T.shape, NO_JOB, np.int32),
            queue_groups=new_groups(every_queue, queue_history.GROUP, queue_history.ROWS),
            queue_group_of=queue_group_of,
            next_submitted=np.full(queue_group_of.T.shape, NO_JOB, np.int32),
            other_queues=np.ascontiguousarray(other_queues[:, _BY_PARTITION]),
            other_queue_bounds=np.searchsorted(listed_by, np.arange(len(jobs) + 1)),
            releases_by_limits=releases.new_calendar(),
            releases_by_estimates=releases.new_calendar(),
            size=np.array([processors or 1], float),
            size_is_stated=bool(processors),
        )
        # Rows that are never written take no memory.
        self._matrix = np.zeros((len(described) + 1, len(FEATURES)), np.float32)
        self.features, filled = self._matrix[:-1], np.flatnonzero(described != NO_JOB)
        self.features[filled] = UNKNOWN
        self._columns(REQUEST_FEATURES)[filled] = request_features(
            keys.iloc[described[filled]], timezone
        )
        place = np.full(len(jobs), len(described))
        place[described[filled]] = filled
        self._named = _NamedFeatures(
            place=place,
            load=self._columns(LOAD_FEATURES).view(_record(load.FEATURES)),
            runs=self._columns(RUN_FEATURES).view(_record(run_history.FEATURES)),
            queues=self._columns(QUEUE_FEATURES).view(_record(queue_history.FEATURES)),
        )

    def _columns(self, neighbours: Sequence[str]) -> np.ndarray:
        return self._matrix[:, FEATURES.index(neighbours[0]) :][:, : len(neighbours)]

    def apply(self, kinds: np.ndarray, rows: np.ndarray, times: np.ndarray) -> None:
        """Apply events in order, each given by its kind, its job's row and its Unix time.

        Besides SUBMIT, START and END there are two kinds. PROBE computes a job's features as SUBMIT
        does, but leaves the job out of the queue. DROP removes a job whose start or end the log
        seems to have lost, and learns nothing from it.
        """
        _play(self._cluster, kinds, rows, times, self._named)


def _record(names: Sequence[str]) -> np.dtype:
    return np.dtype([(name, np.float32) for name in names])


@compiled(records, run_history, queue_history, releases, load)
def _play(
    cluster: _Cluster, kinds: np.ndarray, rows: np.ndarray, times: np.ndarray, out: _NamedFeatures
) -> None:
    for event in range(len(kinds)):
        kind, row, now = kinds[event], rows[event], times[event]
        if kind in (SUBMIT, PROBE):
            estimate = _describe(cluster, row, now, out)
            if kind == SUBMIT:
                _submit(cluster, row, estimate)
            continue
        _withdraw(cluster, row)
        if kind == START:
            _start(cluster, row, now)
        elif kind == END and cluster.jobs[row]["run"] > 0:
            cluster.jobs[row]["end"] = now
            for group in cluster.run_group_of[row]:
                run_history.finished(cluster.run_groups[group], row, cluster.jobs[row])


@inlined
def _describe(cluster: _Cluster, row: int, now: float, out: _NamedFeatures) -> float:
    """Write a job's features, and return a rough estimate of its run time in seconds."""
    jobs, job, place = cluster.jobs, cluster.jobs[row], out.place[row]
    load_out = out.load[place, 0]
    if not cluster.size_is_stated:
        in_use = cluster.queue_groups[0]["running_processors"]
        cluster.size[0] = max(cluster.size[0], in_use, job["asked"])
    ceiling = job["limit"] if job["limit"] > 0 else np.inf
    estimate = job["limit"] if job["limit"] > 0 else _FIRST_GUESS
    # Groupings go from broad to close, so the closest one with a finished job sets the estimate.
    for grouping, number in enumerate(cluster.run_group_of[row]):
        group, successors = cluster.run_groups[number], cluster.next_started[grouping]
        run_history.describe(group, job, now, jobs, successors, out.runs[place, grouping])
        if group["finished"]:
            estimate = min(run_history.mean_of_last_two(group, jobs), ceiling)
            if grouping == _USERS_RUNS:
                load_out["last_two"] = estimate
    load_out["estimate"], size = estimate, cluster.size[0]
    for grouping, number in enumerate(cluster.queue_group_of[row]):
        group, successors = cluster.queue_groups[number], cluster.next_submitted[grouping]
        queue_history.describe(group, job, now, size, jobs, successors, out.queues[place, grouping])
    own_queue = cluster.queue_groups[cluster.queue_group_of[row, _USERS_QUEUE]]
    load.describe(cluster, job, own_queue, now, load_out)
    return estimate


@inlined
def _submit(cluster: _Cluster, row: int, estimate: float) -> None:
    job = cluster.jobs[row]
    job["status"], job["estimate"] = QUEUED, np.ceil(estimate)
    for group in cluster.run_group_of[row]:
        run_history.submitted(cluster.run_groups[group], row)
    for grouping, group in enumerate(cluster.queue_group_of[row]):
        queue_history.submitted(cluster.queue_groups[group], row, cluster.next_submitted[grouping])
    _count_queued(cluster, row, 1)


@inlined
def _start(cluster: _Cluster, row: int, now: float) -> None:
    job = cluster.jobs[row]
    job["status"], job["start"] = RUNNING, now
    for grouping, group in enumerate(cluster.run_group_of[row]):
        cluster.run_groups[group]["open"] += 1  # leaving the queue has just lowered it
        run_history.started(cluster.run_groups[group], row, cluster.next_started[grouping])
    for group in cluster.queue_group_of[row]:
        queue_history.started(cluster.queue_groups[group], row, job)
    _count_running(cluster, row, 1)


@inlined
def _withdraw(cluster: _Cluster, row: int) -> None:
    """Take a job out of the queue or off the machine, wherever it is."""
    job = cluster.jobs[row]
    if job["status"] == ABSENT:
        return
    for group in cluster.run_group_of[row]:
        cluster.run_groups[group]["open"] -= 1
    if job["status"] == RUNNING:
        _count_running(cluster, row, -1)
    else:
        _count_queued(cluster, row, -1)
    job["status"] = ABSENT


@inlined
def _count_queued(cluster: _Cluster, row: int, sign: int) -> None:
    """Add a job to each queue in which it waits, or with a `sign` of −1 take it out."""
    for group in cluster.queue_group_of[row]:
        queue_history.count_queued(cluster.queue_groups[group], cluster.jobs[row], sign)
    for other in range(cluster.other_queue_bounds[row], cluster.other_queue_bounds[row + 1]):
        for group in cluster.other_queues[other]:
            queue_history.count_queued(cluster.queue_groups[group], cluster.jobs[row], sign)


@inlined
def _count_running(cluster: _Cluster, row: int, sign: int) -> None:
    """Add a job's processors to those in use, or with a `sign` of −1 take them away."""
    job = cluster.jobs[row]
    for group in cluster.queue_group_of[row]:
        queue_history.count_running(cluster.queue_groups[group], job, sign)
    longest = job["limit"] if job["limit"] > 0 else job["estimate"]
    processors = sign * job["allocated"]
    releases.book(cluster.releases_by_limits, job["start"], longest, processors)
    releases.book(cluster.releases_by_estimates, job["start"], job["estimate"], processors)
