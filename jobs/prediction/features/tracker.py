"""Follow one cluster's events in order, and describe each job at the moment of its submission.

Every job belongs to several groups of similar jobs, such as those of its user. Each group keeps a
summary of its run times (`run_history`) or of its queue (`queue_history`), which the events update.
A new job's features are read from its groups' summaries and from the machine's `load`. They can
therefore hold nothing that happened later.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.jobs.prediction.features import (
    load,
    queue_history,
    records,
    releases,
    requests,
    run_history,
)
from somebus_sim.jobs.prediction.features.records import (
    ABSENT,
    QUEUED,
    RUNNING,
    UNKNOWN,
    new_groups,
)
from somebus_sim.jobs.prediction.similar import NO_JOB, Grouping, SimilarJobs
from somebus_sim.support.compilation import compiled, inlined

# The kinds of event.
SUBMIT = 0
START = 1
END = 2
DROP = 3  # removes a job whose start or end the log seems to have lost, and learns nothing from it
PROBE = 4  # describes a job as SUBMIT does, but leaves it out of the queue

FIRST_GUESS = 3600.0  # seconds; the run time of a job with neither a limit nor a history


def _for_each(groupings: Iterable[str], features: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{grouping}.{feature}" for grouping in groupings for feature in features)


REQUEST_FEATURES = requests.FEATURES
LOAD_FEATURES = load.FEATURES
RUN_FEATURES = _for_each(run_history.GROUPINGS, run_history.FEATURES)
QUEUE_FEATURES = _for_each(queue_history.GROUPINGS, queue_history.FEATURES)
FEATURES = (*LOAD_FEATURES, *RUN_FEATURES, *QUEUE_FEATURES, *REQUEST_FEATURES)

# Compiled code knows a grouping by its position.
_USERS_RUNS = list(run_history.GROUPINGS).index("user")
_USERS_QUEUE = list(queue_history.GROUPINGS).index("own")


class _Cluster(NamedTuple):
    """The state that the events change."""

    jobs: np.ndarray  # `JOB` records
    run_groups: np.ndarray
    run_group_of: np.ndarray  # by job and grouping
    next_started: np.ndarray  # by grouping and job: the next job of its group to start
    queue_groups: np.ndarray  # the first is the whole machine
    queue_group_of: np.ndarray
    next_submitted: np.ndarray
    # A job that lists several partitions also waits in the groups of its other partitions. Those of
    # job j are the rows of `other_queues` from `other_queue_bounds[j]` up to the next job's.
    other_queues: np.ndarray
    other_queue_bounds: np.ndarray
    releases_by_limits: np.ndarray
    releases_by_estimates: np.ndarray
    size: np.ndarray  # one number, the machine's processors
    size_is_stated: bool  # if not, the size is the most processors in use so far


class _Output(NamedTuple):
    """Views of the feature matrix as records, so that compiled code can set a feature by name."""

    row_of: np.ndarray  # by job: its row, or for a job that is not described a last, spare row
    load: np.ndarray
    runs: np.ndarray  # by row and grouping
    queues: np.ndarray


class FeatureTracker:
    """Computes the features of one cluster's jobs from the events that are given to `apply`.

    Args:
        processors: The machine's size, or `None` if the log does not state it.
        described: For each row of `features`, the job to describe there, or `NO_JOB`. By default
            each job has its own row.

    Attributes:
        features: A column for each of `FEATURES`. A row is filled at its job's SUBMIT or PROBE.
            What was not known then stays `UNKNOWN`.
    """

    def __init__(
        self,
        jobs: pd.DataFrame,
        processors: int | None,
        timezone: str,
        described: np.ndarray | None = None,
    ) -> None:
        if described is None:
            described = np.arange(len(jobs))
        table, owners = _with_one_partition_a_row(jobs)
        similar = SimilarJobs(table)
        self._cluster = _empty_cluster(jobs, similar, owners, processors)

        # Rows that are never written take no memory.
        self._matrix = np.zeros((len(described) + 1, len(FEATURES)), np.float32)
        self.features = self._matrix[:-1]
        filled = np.flatnonzero(described != NO_JOB)
        self.features[filled] = UNKNOWN
        wanted = table.assign(application=similar.column("application")).iloc[described[filled]]
        self._columns(REQUEST_FEATURES)[filled] = requests.describe(wanted, timezone)

        row_of = np.full(len(jobs), len(described))
        row_of[described[filled]] = filled
        self._output = _Output(
            row_of=row_of,
            load=self._columns(LOAD_FEATURES).view(_record_type(load.FEATURES)),
            runs=self._columns(RUN_FEATURES).view(_record_type(run_history.FEATURES)),
            queues=self._columns(QUEUE_FEATURES).view(_record_type(queue_history.FEATURES)),
        )

    def _columns(self, adjacent_features: Sequence[str]) -> np.ndarray:
        first = FEATURES.index(adjacent_features[0])
        return self._matrix[:, first : first + len(adjacent_features)]

    def apply(self, kinds: np.ndarray, rows: np.ndarray, times: np.ndarray) -> None:
        """Apply events in order, each given by its kind, its job's row and its Unix time."""
        _apply(self._cluster, kinds, rows, times, self._output)


def _record_type(names: Sequence[str]) -> np.dtype:
    return np.dtype([(name, np.float32) for name in names])


def _with_one_partition_a_row(jobs: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Give each job that lists several partitions the first, and append a row for each other.

    The second result holds for each appended row the row of its job.
    """
    table = jobs.reset_index(drop=True)
    lists = table["partition"][table["partition"].str.contains(",", regex=False)]
    if lists.empty:
        return table, np.zeros(0, int)
    partitions = lists.map(partitions_in).explode().astype(str)
    is_first = ~partitions.index.duplicated()
    table.loc[lists.index, "partition"] = partitions[is_first]
    others = partitions[~is_first]
    appended = table.loc[others.index].assign(partition=others.array)
    return pd.concat([table, appended], ignore_index=True), others.index.to_numpy()


def _empty_cluster(
    jobs: pd.DataFrame, similar: SimilarJobs, owners: np.ndarray, processors: int | None
) -> _Cluster:
    """Return the state before the first event.

    `similar` and `owners` are those of the table with one partition a row.
    """
    run_group_of = _group_numbers(similar, run_history.GROUPINGS.values())[: len(jobs)]
    all_queues = _group_numbers(similar, queue_history.GROUPINGS.values())
    queue_group_of = all_queues[: len(jobs)]
    is_by_partition = ["partition" in grouping for grouping in queue_history.GROUPINGS.values()]
    return _Cluster(
        jobs=records.job_records(jobs),
        run_groups=new_groups(run_group_of, run_history.GROUP, run_history.ROWS),
        run_group_of=run_group_of,
        next_started=np.full(run_group_of.T.shape, NO_JOB, np.int32),
        queue_groups=new_groups(all_queues, queue_history.GROUP, queue_history.ROWS),
        queue_group_of=queue_group_of,
        next_submitted=np.full(queue_group_of.T.shape, NO_JOB, np.int32),
        other_queues=np.ascontiguousarray(all_queues[len(jobs) :, is_by_partition]),
        other_queue_bounds=np.searchsorted(owners, np.arange(len(jobs) + 1)),
        releases_by_limits=releases.new_calendar(),
        releases_by_estimates=releases.new_calendar(),
        size=np.array([processors or 1], float),
        size_is_stated=bool(processors),
    )


def _group_numbers(similar: SimilarJobs, groupings: Iterable[Grouping]) -> np.ndarray:
    """Return a matrix of jobs by groupings. The numbers index one array of all groups."""
    columns = []
    earlier_groups = 0
    for grouping in groupings:
        numbers = similar.groups(grouping) + earlier_groups
        columns.append(numbers.astype(np.int32))
        earlier_groups = numbers.max(initial=0) + 1
    return np.column_stack(columns)


@compiled(records, run_history, queue_history, releases, load)
def _apply(
    cluster: _Cluster, kinds: np.ndarray, rows: np.ndarray, times: np.ndarray, out: _Output
) -> None:
    for event in range(len(kinds)):
        kind = kinds[event]
        row = rows[event]
        now = times[event]
        if kind in (SUBMIT, PROBE):
            estimate = _describe(cluster, row, now, out)
            if kind == SUBMIT:
                _submit(cluster, row, estimate)
        else:
            _withdraw(cluster, row)
            if kind == START:
                _start(cluster, row, now)
            elif kind == END:
                _end(cluster, row, now)


@inlined
def _describe(cluster: _Cluster, row: int, now: float, out: _Output) -> float:
    """Write a job's features, and return a rough estimate of its run time in seconds."""
    jobs = cluster.jobs
    job = jobs[row]
    out_row = out.row_of[row]
    load_out = out.load[out_row, 0]
    if not cluster.size_is_stated:
        in_use = cluster.queue_groups[0]["running_processors"]
        cluster.size[0] = max(cluster.size[0], in_use, job["requested"])

    ceiling = job["limit"] if job["limit"] > 0 else np.inf
    estimate = job["limit"] if job["limit"] > 0 else FIRST_GUESS
    # Groupings go from broad to close, so the closest one with a finished job sets the estimate.
    for grouping, number in enumerate(cluster.run_group_of[row]):
        group = cluster.run_groups[number]
        successors = cluster.next_started[grouping]
        run_history.describe(group, job, now, jobs, successors, out.runs[out_row, grouping])
        if group["finished"]:
            estimate = min(run_history.mean_of_last_two(group, jobs), ceiling)
            if grouping == _USERS_RUNS:
                load_out["last_two"] = estimate
    load_out["estimate"] = estimate

    for grouping, number in enumerate(cluster.queue_group_of[row]):
        group = cluster.queue_groups[number]
        successors = cluster.next_submitted[grouping]
        queue_out = out.queues[out_row, grouping]
        queue_history.describe(group, job, now, cluster.size[0], jobs, successors, queue_out)
    own_queue = cluster.queue_groups[cluster.queue_group_of[row, _USERS_QUEUE]]
    load.describe(cluster, job, own_queue, now, load_out)
    return estimate


@inlined
def _submit(cluster: _Cluster, row: int, estimate: float) -> None:
    job = cluster.jobs[row]
    job["status"] = QUEUED
    job["estimate"] = np.ceil(estimate)
    for group in cluster.run_group_of[row]:
        run_history.submitted(cluster.run_groups[group], row)
    for grouping, group in enumerate(cluster.queue_group_of[row]):
        queue_history.submitted(cluster.queue_groups[group], row, cluster.next_submitted[grouping])
    _count_queued(cluster, row, 1)


@inlined
def _start(cluster: _Cluster, row: int, now: float) -> None:
    job = cluster.jobs[row]
    job["status"] = RUNNING
    job["start"] = now
    for grouping, group in enumerate(cluster.run_group_of[row]):
        cluster.run_groups[group]["open"] += 1  # leaving the queue has just lowered it
        run_history.started(cluster.run_groups[group], row, cluster.next_started[grouping])
    for group in cluster.queue_group_of[row]:
        queue_history.started(cluster.queue_groups[group], row, job)
    _count_running(cluster, row, 1)


@inlined
def _end(cluster: _Cluster, row: int, now: float) -> None:
    job = cluster.jobs[row]
    if job["run"] > 0:  # a job that never ran says nothing about run times
        job["end"] = now
        for group in cluster.run_group_of[row]:
            run_history.finished(cluster.run_groups[group], row, job)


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
