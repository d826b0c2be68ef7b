"""One cluster's state, advanced event by event, and each job's features as it is submitted."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.jobs.features import queue_history, records, releases, run_history
from somebus_sim.jobs.features.groups import QUEUE_GROUPS, RUN_GROUPS, group_numbers
from somebus_sim.jobs.features.records import ABSENT, NO_JOB, QUEUED, RUNNING, UNKNOWN
from somebus_sim.jobs.features.requests import REQUEST_FEATURES, request_features
from somebus_sim.support.compilation import compiled, inlined

# PROBE describes a job at any moment, and changes nothing.
SUBMIT, START, END, DROP, PROBE = range(5)

LOAD_FEATURES = (
    *("estimate", "last_two", "share", "free", "spare", "spare_after_queue"),
    *("fits_by_limits", "fits_by_estimates", "queue_fits_by_limits", "queue_fits_by_estimates"),
    *("own_fits_by_estimates", "head_fits_by_limits", "head_share", "backfill_room"),
)
RUN_FEATURES = tuple(f"{group}.{name}" for group in RUN_GROUPS for name in run_history.FEATURES)
QUEUE_FEATURES = tuple(
    f"{group}.{name}" for group in QUEUE_GROUPS for name in queue_history.FEATURES
)
FEATURES = (*LOAD_FEATURES, *RUN_FEATURES, *QUEUE_FEATURES, *REQUEST_FEATURES)

_RUNS_AT, _QUEUES_AT = len(LOAD_FEATURES), len(LOAD_FEATURES) + len(RUN_FEATURES)
_RUN_WIDTH, _QUEUE_WIDTH = len(run_history.FEATURES), len(queue_history.FEATURES)
_REQUESTS_AT = len(FEATURES) - len(REQUEST_FEATURES)
_USER, _OWN = list(RUN_GROUPS).index("user"), list(QUEUE_GROUPS).index("own")
_FIRST_GUESS = 3600.0


class _State(NamedTuple):
    jobs: np.ndarray
    run_groups: np.ndarray
    run_group_of: np.ndarray  # by job and grouping
    next_started: np.ndarray  # by grouping and job: the next of its group to start
    queue_groups: np.ndarray
    queue_group_of: np.ndarray
    next_submitted: np.ndarray
    by_limits: np.ndarray
    by_estimates: np.ndarray
    size: np.ndarray  # the processors, and whether they are only the peak use so far


class Ledger:
    """Attributes:
    features: A row a job, in the order of `FEATURES`, complete after its SUBMIT or PROBE.
    """

    def __init__(self, jobs: pd.DataFrame, processors: int | None, timezone: str) -> None:
        table = np.zeros(len(jobs), records.JOB)
        table["submit"] = jobs["submit"]
        table["limit"] = jobs["time_limit"].fillna(UNKNOWN)
        # Whole numbers, so that the sums return to exactly zero.
        table["asked"] = np.ceil(jobs["processors"].fillna(1))
        table["allocated"] = np.ceil(jobs["allocated"].fillna(jobs["processors"]).fillna(1))
        table["start"] = UNKNOWN
        table["run"] = jobs["run"].fillna(UNKNOWN)
        table["failed"] = ~jobs["state"].isin(["completed", "unknown", ""])
        by_run, by_queue = group_numbers(jobs, RUN_GROUPS), group_numbers(jobs, QUEUE_GROUPS)
        self._state = _State(
            table,
            run_history.new_groups(by_run.max() + 1),
            by_run,
            np.full(by_run.shape[::-1], NO_JOB, np.int32),
            queue_history.new_groups(by_queue.max() + 1),
            by_queue,
            np.full(by_queue.shape[::-1], NO_JOB, np.int32),
            releases.new_calendar(),
            releases.new_calendar(),
            np.array([processors or 1, not processors], float),
        )
        self.features = np.full((len(jobs), len(FEATURES)), UNKNOWN, np.float32)
        self.features[:, _REQUESTS_AT:] = request_features(jobs, timezone)

    def play(self, kinds: np.ndarray, rows: np.ndarray, times: np.ndarray) -> None:
        """Apply events, which go on from the last that were played."""
        _play(self._state, kinds, rows, times, self.features)


@compiled(records, run_history, queue_history, releases)
def _play(
    state: _State, kinds: np.ndarray, rows: np.ndarray, times: np.ndarray, features: np.ndarray
) -> None:
    for event in range(len(kinds)):
        kind, row, now = kinds[event], rows[event], times[event]
        if kind in (SUBMIT, PROBE):
            estimate = _describe(state, row, now, features[row])
            if kind == SUBMIT:
                _submit(state, row, estimate)
            continue
        _withdraw(state, row)
        if kind == START:
            _start(state, row, now)
        elif kind == END and state.jobs[row]["run"] > 0:
            state.jobs[row]["end"] = now
            for number in state.run_group_of[row]:
                run_history.finished(state.run_groups[number], row, state.jobs[row])


@inlined
def _submit(state: _State, row: int, estimate: float) -> None:
    job = state.jobs[row]
    job["status"], job["estimate"] = QUEUED, np.ceil(estimate)
    for number in state.run_group_of[row]:
        run_history.submitted(state.run_groups[number], row)
    for grouping, number in enumerate(state.queue_group_of[row]):
        queue_history.submitted(state.queue_groups[number], row, state.next_submitted[grouping])
        queue_history.count_queued(state.queue_groups[number], job, 1)


@inlined
def _start(state: _State, row: int, now: float) -> None:
    job = state.jobs[row]
    job["status"], job["start"] = RUNNING, now
    for grouping, number in enumerate(state.run_group_of[row]):
        state.run_groups[number]["open"] += 1
        run_history.started(state.run_groups[number], row, state.next_started[grouping])
    for number in state.queue_group_of[row]:
        queue_history.started(state.queue_groups[number], row, job)
    _count_running(state, row, 1)


@inlined
def _withdraw(state: _State, row: int) -> None:
    """Take a job out of the queue or off the machine, wherever it is."""
    job = state.jobs[row]
    if job["status"] == ABSENT:
        return
    for number in state.run_group_of[row]:
        state.run_groups[number]["open"] -= 1
    if job["status"] == RUNNING:
        _count_running(state, row, -1)
    else:
        for number in state.queue_group_of[row]:
            queue_history.count_queued(state.queue_groups[number], job, -1)
    job["status"] = ABSENT


@inlined
def _count_running(state: _State, row: int, sign: int) -> None:
    job = state.jobs[row]
    for number in state.queue_group_of[row]:
        queue_history.count_running(state.queue_groups[number], job, sign)
    releases.book(state.by_limits, job["start"], _limit(job), sign * job["allocated"])
    releases.book(state.by_estimates, job["start"], job["estimate"], sign * job["allocated"])


@inlined
def _limit(job: Any) -> float:
    return job["limit"] if job["limit"] > 0 else job["estimate"]


@inlined
def _describe(state: _State, row: int, now: float, out: np.ndarray) -> float:
    """Write a job's features, and return a rough estimate of its run time."""
    jobs, job = state.jobs, state.jobs[row]
    for place in range(_REQUESTS_AT):
        out[place] = UNKNOWN
    if state.size[1]:
        state.size[0] = max(
            state.size[0], state.queue_groups[0]["running_processors"], job["asked"]
        )
    ceiling = job["limit"] if job["limit"] > 0 else np.inf
    estimate = job["limit"] if job["limit"] > 0 else _FIRST_GUESS
    for grouping, number in enumerate(state.run_group_of[row]):
        group, block = state.run_groups[number], out[_RUNS_AT + grouping * _RUN_WIDTH :]
        run_history.describe(group, job, now, jobs, state.next_started[grouping], block)
        if group["finished"]:
            estimate = min(run_history.mean_of_last_two(group, jobs), ceiling)
            if grouping == _USER:
                out[1] = estimate
    out[0] = estimate
    for grouping, number in enumerate(state.queue_group_of[row]):
        group, block = state.queue_groups[number], out[_QUEUES_AT + grouping * _QUEUE_WIDTH :]
        successors = state.next_submitted[grouping]
        queue_history.describe(group, job, now, state.size[0], jobs, successors, block)
    _describe_load(state, row, now, out)
    return estimate


@inlined
def _describe_load(state: _State, row: int, now: float, out: np.ndarray) -> None:
    job, size, machine = state.jobs[row], state.size[0], state.queue_groups[0]
    free = size - machine["running_processors"]
    lacking, queued = job["asked"] - free, machine["queued_processors"]
    out[2], out[3] = job["asked"] / size, max(free, 0.0) / size
    out[4], out[5] = max(free, 0.0) / job["asked"], max(free, 0.0) / (job["asked"] + queued)
    out[6] = releases.time_until(state.by_limits, now, lacking)
    out[7] = releases.time_until(state.by_estimates, now, lacking)
    out[8] = releases.time_until(state.by_limits, now, lacking + queued)
    out[9] = releases.time_until(state.by_estimates, now, lacking + queued)
    own = state.queue_groups[state.queue_group_of[row, _OWN]]["queued_processors"]
    out[10] = releases.time_until(state.by_estimates, now, lacking + own)
    if machine["first_queued"] != NO_JOB:
        head = state.jobs[machine["first_queued"]]
        out[11] = releases.time_until(state.by_limits, now, head["asked"] - free)
        out[12] = head["asked"] / size
        # Above 1, the job would end before the head of the queue can start.
        out[13] = out[11] / (job["limit"] if job["limit"] > 0 else max(out[0], 1.0))
