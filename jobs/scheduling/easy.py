"""An event-driven batch scheduler: first come, first served, with or without EASY backfilling.

The head of the queue gets a reservation at the time when, by the estimates, it will fit. Another
job may start before it only if that does not delay the reservation.
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.jobs.features.ledger import END, START
from somebus_sim.jobs.scheduling import waiting as index
from somebus_sim.jobs.scheduling.backfill import (
    BACKFILLS,
    Candidates,
    Rule,
    earliest,
    never,
    shortest,
)
from somebus_sim.support.compilation import compiled, inlined
from somebus_sim.support.errors import InputError, check_choice

# The compiled loop applies the built-in rules itself, through an index. For any other it pauses.
_NEVER, _EARLIEST, _SHORTEST, _PAUSE = range(4)
_BUILT_IN: dict[Rule, int] = {never: _NEVER, earliest: _EARLIEST, shortest: _SHORTEST}
# What is added to an estimate each time that it is overrun (Tsafrir, Etsion and Feitelson, 2007).
_RAISES = 60.0 * np.array([1, 5, 15, 30, 60, 120, 300, 600, 1200, 3000, 6000])

_AMOUNTS = ("submit", "run", "limit", "processors", "start", "due")
_JOB = np.dtype([(name, "f8") for name in _AMOUNTS] + [("overruns", "i8"), ("user", "i8")])
_ENTRY = np.dtype([("time", "f8"), ("job", "i8")])
_EVENT = np.dtype([("time", "f8"), ("job", "i8"), ("kind", "i8")])
_ARRIVED, _HEAD, _RUNNING, _FREE, _EVENTS, _EVENTS_LEARNED = range(6)


class _State(NamedTuple):
    jobs: np.ndarray
    estimates: np.ndarray
    cautious: np.ndarray
    waiting: index.Waiting
    # The running jobs, latest first, by their true ends and by their estimated ones.
    ends: np.ndarray
    dues: np.ndarray
    events: np.ndarray
    counts: np.ndarray
    last_two: np.ndarray  # by user: the two latest jobs that have ended; empty if it is not used


class Scheduler:
    """Jobs come in order of submission. Each fits the machine and runs no longer than its limit.

    Attributes:
        estimates: A job's is read when it arrives, so it can be set until then.
        cautious: Once a job runs, reservations count on this estimate, where it is longer.
    """

    def __init__(
        self,
        submit: np.ndarray,
        run: np.ndarray,
        limit: np.ndarray,
        processors: np.ndarray,
        size: int,
        backfill: str,
    ) -> None:
        jobs = np.zeros(len(submit), _JOB)
        jobs["submit"], jobs["run"], jobs["limit"] = submit, run, limit
        jobs["processors"], jobs["start"] = processors, np.nan
        self.estimates = jobs["limit"].copy()
        self.cautious = np.zeros(len(jobs))
        self._rule = BACKFILLS[check_choice("backfill", backfill, BACKFILLS)]
        self._state = _State(
            jobs,
            self.estimates,
            self.cautious,
            index.new_waiting(jobs["processors"]),
            np.zeros(min(len(jobs), size), _ENTRY),
            np.zeros(min(len(jobs), size), _ENTRY),
            np.zeros(2 * len(jobs), _EVENT),
            np.array([0, 0, 0, size, 0, 0]),
            np.full((0, 2), -1),
        )

    @property
    def starts(self) -> np.ndarray:
        return self._state.jobs["start"]

    def advance(self, until: float = np.inf) -> np.ndarray:
        """Play all that happens before `until`, and return the starts and ends among it."""
        before = self._state.counts[_EVENTS]
        while (now := _advance(self._state, _BUILT_IN.get(self._rule, _PAUSE), until)) < until:
            self._backfill_by_rule(now)
        return self._state.events[before : self._state.counts[_EVENTS]]

    def estimate_by_last_two(self, users: np.ndarray) -> None:
        """Estimate each job by the mean of its user's two latest jobs that have ended."""
        self._state.jobs["user"] = users
        self._state = self._state._replace(last_two=np.full((users.max() + 1, 2), -1))

    def _backfill_by_rule(self, now: float) -> None:
        state, (window, spare) = self._state, _reservation(self._state, now)
        rows = np.arange(state.counts[_HEAD], state.counts[_ARRIVED])
        while True:
            rows = rows[np.isnan(self.starts[rows])]
            needed, is_brief = state.jobs["processors"][rows], self.estimates[rows] <= window
            if not len(
                rows := rows[(needed <= state.counts[_FREE]) & (is_brief | (needed <= spare))]
            ):
                return
            jobs = state.jobs[rows]
            chosen = self._rule(
                Candidates(now - jobs["submit"], self.estimates[rows], jobs["processors"])
            )
            if chosen is None:
                return
            if chosen not in range(len(rows)):
                raise InputError(f"a backfill rule must give a candidate's position, not {chosen}")
            spare = _start_early(state, rows[int(chosen)], now, window, spare)


@compiled(index, allocates=False)
def _advance(state: _State, backfill: int, until: float) -> float:
    """Play events up to `until` and return it, or pause sooner and return the time of the pause."""
    jobs, counts = state.jobs, state.counts
    while True:
        last = counts[_RUNNING] - 1
        arrival = jobs[counts[_ARRIVED]]["submit"] if counts[_ARRIVED] < len(jobs) else np.inf
        end = state.ends[last]["time"] if last >= 0 else np.inf
        due = state.dues[last]["time"] if last >= 0 else np.inf
        now = min(arrival, end, due)
        if now >= until:
            return until
        # Each event is followed by a decision, as in the published replays.
        if end == now:
            _finish(state, now)
        elif due == now:
            _raise_estimate(state, now)
        else:
            if len(state.last_two):
                _estimate_by_last_two(state, counts[_ARRIVED], now)
            index.enter(state.waiting, counts[_ARRIVED], state.estimates[counts[_ARRIVED]])
            counts[_ARRIVED] += 1
        _start_heads(state, now)
        if backfill == _NEVER or counts[_HEAD] == counts[_ARRIVED]:
            continue
        if index.next_to_backfill(state.waiting, counts[_FREE], np.inf, 0.0, False) != index.NONE:
            if backfill == _PAUSE:
                return now
            _backfill(state, now, backfill == _SHORTEST)


@inlined
def _estimate_by_last_two(state: _State, row: int, now: float) -> None:
    jobs, counts = state.jobs, state.counts
    while counts[_EVENTS_LEARNED] < counts[_EVENTS]:
        event = state.events[counts[_EVENTS_LEARNED]]
        if event["time"] >= now:
            break
        pair, job = state.last_two[jobs[event["job"]]["user"]], event["job"]
        if event["kind"] == END and job > pair[1]:
            pair[0], pair[1] = max(job, pair[0]), min(job, pair[0])
        counts[_EVENTS_LEARNED] += 1
    pair = state.last_two[jobs[row]["user"]]
    if pair[1] >= 0:
        mean = (jobs[pair[0]]["run"] + jobs[pair[1]]["run"]) / 2
        state.estimates[row] = min(mean, jobs[row]["limit"])


@inlined
def _start_heads(state: _State, now: float) -> None:
    counts = state.counts
    while counts[_HEAD] < counts[_ARRIVED]:
        head = state.jobs[counts[_HEAD]]
        if np.isnan(head["start"]):
            if head["processors"] > counts[_FREE]:
                return
            _start(state, counts[_HEAD], now)
        counts[_HEAD] += 1


@inlined
def _reservation(state: _State, now: float) -> tuple[float, float]:
    """Return the seconds until the head of the queue fits, and the processors left over then."""
    counts = state.counts
    spare, reserved = counts[_FREE] - state.jobs[counts[_HEAD]]["processors"], now
    for place in range(counts[_RUNNING] - 1, -1, -1):
        if spare >= 0 and state.dues[place]["time"] > reserved:
            break
        reserved = state.dues[place]["time"]
        spare += state.jobs[state.dues[place]["job"]]["processors"]
    return reserved - now, spare


@inlined
def _backfill(state: _State, now: float, shortest_first: bool) -> None:
    counts, (window, spare) = state.counts, _reservation(state, now)
    while True:
        job = index.next_to_backfill(state.waiting, counts[_FREE], spare, window, shortest_first)
        if job == index.NONE:
            return
        spare = _start_early(state, job, now, window, spare)


@inlined
def _start_early(state: _State, row: int, now: float, window: float, spare: float) -> float:
    """Start a job out of turn, and return the processors that the reservation still spares."""
    _start(state, row, now)
    return spare - state.jobs[row]["processors"] if state.estimates[row] > window else spare


@inlined
def _start(state: _State, row: int, now: float) -> None:
    job, counts = state.jobs[row], state.counts
    job["start"], job["due"] = now, now + max(state.estimates[row], state.cautious[row])
    index.enter(state.waiting, row, np.inf)
    _insert(state.ends, counts[_RUNNING], now + job["run"], row)
    _insert(state.dues, counts[_RUNNING], job["due"], row)
    counts[_RUNNING] += 1
    counts[_FREE] -= job["processors"]
    _record(state, START, row, now)


@inlined
def _finish(state: _State, now: float) -> None:
    state.counts[_RUNNING] -= 1
    last = place = state.counts[_RUNNING]
    row = state.ends[last]["job"]
    while state.dues[place]["job"] != row:
        place -= 1
    for later in range(place, last):
        state.dues[later] = state.dues[later + 1]
    state.counts[_FREE] += state.jobs[row]["processors"]
    _record(state, END, row, now)


@inlined
def _raise_estimate(state: _State, now: float) -> None:
    last = state.counts[_RUNNING] - 1
    row = state.dues[last]["job"]
    job = state.jobs[row]
    step = _RAISES[min(job["overruns"], len(_RAISES) - 1)]
    job["due"] = min(now + step, job["start"] + job["limit"])
    job["overruns"] += 1
    _insert(state.dues, last, job["due"], row)


@inlined
def _insert(entries: np.ndarray, count: int, time: float, job: int) -> None:
    while count and entries[count - 1]["time"] <= time:
        entries[count] = entries[count - 1]
        count -= 1
    entries[count]["time"], entries[count]["job"] = time, job


@inlined
def _record(state: _State, kind: int, job: int, now: float) -> None:
    event = state.events[state.counts[_EVENTS]]
    event["kind"], event["job"], event["time"] = kind, job, now
    state.counts[_EVENTS] += 1
