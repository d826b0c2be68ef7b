"""An event-driven batch scheduler: first come, first served, with or without EASY backfilling.

The head of the queue gets a reservation at the time when, by the estimates, it will fit. Another
job may start before it only if that does not delay the reservation.
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.jobs.scheduler import waiting as index
from somebus_sim.jobs.scheduler.backfill import (
    BACKFILLS,
    Candidates,
    Rule,
    earliest,
    never,
    shortest,
)
from somebus_sim.support.compilation import compiled, inlined
from somebus_sim.support.errors import InputError, check_choice

START, END = 1, 2  # the kinds of event, numbered as `FeatureTracker.apply` takes them
# The compiled loop applies the built-in rules itself. For any other rule it returns to Python.
_NEVER, _EARLIEST, _SHORTEST, _PAUSE = range(4)
_BUILT_IN: dict[Rule, int] = {never: _NEVER, earliest: _EARLIEST, shortest: _SHORTEST}
# Seconds added to an estimate at each successive overrun (Tsafrir, Etsion and Feitelson, 2007).
_EXTENSIONS = 60.0 * np.array([1, 5, 15, 30, 60, 120, 300, 600, 1200, 3000, 6000])

_AMOUNTS = ("submit", "run", "limit", "processors", "start")
_JOB = np.dtype([(name, "f8") for name in _AMOUNTS] + [("overruns", "i8"), ("user", "i8")])
_ENTRY = np.dtype([("time", "f8"), ("job", "i8")])
_EVENT = np.dtype([("time", "f8"), ("job", "i8"), ("kind", "i8")])
_ARRIVED, _HEAD, _RUNNING, _FREE, _EVENTS, _EVENTS_LEARNED = range(6)


class _State(NamedTuple):
    """Everything that the compiled event loop reads and changes.

    Attributes:
        ends, expected_ends: The running jobs, sorted by their true and by their estimated end
            times. The job that ends soonest comes last.
        events: The starts and ends so far, in order.
        counts: The loop's counters, indexed by `_ARRIVED`, `_HEAD` and so on.
        last_two: For each user, the two most recently submitted jobs that have ended. It is empty
            unless estimates are made from them.
    """

    jobs: np.ndarray
    estimates: np.ndarray
    cautious: np.ndarray
    waiting: index.Waiting
    ends: np.ndarray
    expected_ends: np.ndarray
    events: np.ndarray
    counts: np.ndarray
    last_two: np.ndarray


class Scheduler:
    """A simulated scheduler for a machine of `size` processors, with a rule from `BACKFILLS`.

    The arrays hold one entry for each job, in order of submission, and times are in seconds. Every
    job must fit the machine and run no longer than its limit.

    Attributes:
        estimates: The run time expected of each job, by default its limit. An entry is read when
            its job arrives, so it can be changed until then.
        cautious: A second estimate for each job, by default zero. Once the job is running,
            reservations assume the longer of the two.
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
        """The start time of each job in seconds, or NaN if it has not started yet."""
        return self._state.jobs["start"]

    def advance(self, until: float = np.inf) -> np.ndarray:
        """Simulate up to, but not including, the time `until`, and return the new events.

        Each event is a record of its `time`, its `job` and its `kind`, which is `START` or `END`.
        """
        before = self._state.counts[_EVENTS]
        while (now := _advance(self._state, _BUILT_IN.get(self._rule, _PAUSE), until)) < until:
            self._backfill_by_rule(now)
        return self._state.events[before : self._state.counts[_EVENTS]]

    def estimate_by_last_two(self, users: np.ndarray) -> None:
        """Estimate each job's run time as the mean of its user's last two finished jobs.

        `users` holds each job's user as a number from 0.
        """
        self._state.jobs["user"] = users
        self._state = self._state._replace(last_two=np.full((users.max() + 1, 2), -1))

    def _backfill_by_rule(self, now: float) -> None:
        """Start the jobs that a custom rule chooses, until it declines or no candidate is left."""
        state, (window, spare) = self._state, _reservation(self._state, now)
        rows = np.arange(state.counts[_HEAD], state.counts[_ARRIVED])
        while True:
            rows = rows[np.isnan(self.starts[rows])]
            needed, is_brief = state.jobs["processors"][rows], self.estimates[rows] <= window
            rows = rows[(needed <= state.counts[_FREE]) & (is_brief | (needed <= spare))]
            if not len(rows):
                return
            waited, needed = now - state.jobs["submit"][rows], state.jobs["processors"][rows]
            chosen = self._rule(Candidates(waited, self.estimates[rows], needed))
            if chosen is None:
                return
            if np.ndim(chosen) or chosen not in range(len(rows)):
                raise InputError(f"a backfill rule must give a candidate's position, not {chosen}")
            spare = _start_early(state, rows[int(chosen)], now, window, spare)


@compiled(index, allocates=False)
def _advance(state: _State, backfill: int, until: float) -> float:
    """Simulate up to `until` and return it, or return the earlier time at which a rule must run.

    The scheduler decides after every single event, even among events of the same second, as the
    published simulations do.
    """
    jobs, counts = state.jobs, state.counts
    while True:
        last = counts[_RUNNING] - 1
        arrival = jobs[counts[_ARRIVED]]["submit"] if counts[_ARRIVED] < len(jobs) else np.inf
        end = state.ends[last]["time"] if last >= 0 else np.inf
        due = state.expected_ends[last]["time"] if last >= 0 else np.inf
        now = min(arrival, end, due)
        if now >= until:
            return until
        if end == now:
            _finish(state, now)
        elif due == now:
            _extend_estimate(state, now)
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
    """Update `last_two` with the jobs that ended before `now`, then estimate the job `row`."""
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
    """Start jobs from the head of the queue for as long as they fit."""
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
        if spare >= 0 and state.expected_ends[place]["time"] > reserved:
            break
        reserved = state.expected_ends[place]["time"]
        spare += state.jobs[state.expected_ends[place]["job"]]["processors"]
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
    """Backfill a job, and return how many processors are still spare at the reservation."""
    _start(state, row, now)
    return spare - state.jobs[row]["processors"] if state.estimates[row] > window else spare


@inlined
def _start(state: _State, row: int, now: float) -> None:
    job, counts = state.jobs[row], state.counts
    job["start"], due = now, now + max(state.estimates[row], state.cautious[row])
    index.enter(state.waiting, row, np.inf)
    _insert(state.ends, counts[_RUNNING], now + job["run"], row)
    _insert(state.expected_ends, counts[_RUNNING], due, row)
    counts[_RUNNING] += 1
    counts[_FREE] -= job["processors"]
    _record(state, START, row, now)


@inlined
def _finish(state: _State, now: float) -> None:
    state.counts[_RUNNING] -= 1
    last = place = state.counts[_RUNNING]
    row = state.ends[last]["job"]
    while state.expected_ends[place]["job"] != row:
        place -= 1
    for later in range(place, last):
        state.expected_ends[later] = state.expected_ends[later + 1]
    state.counts[_FREE] += state.jobs[row]["processors"]
    _record(state, END, row, now)


@inlined
def _extend_estimate(state: _State, now: float) -> None:
    """Give more time, up to its limit, to the running job that has just outlived its estimate."""
    last = state.counts[_RUNNING] - 1
    row = state.expected_ends[last]["job"]
    job = state.jobs[row]
    step = _EXTENSIONS[min(job["overruns"], len(_EXTENSIONS) - 1)]
    job["overruns"] += 1
    _insert(state.expected_ends, last, min(now + step, job["start"] + job["limit"]), row)


@inlined
def _insert(entries: np.ndarray, count: int, time: float, job: int) -> None:
    """Insert a job among the first `count` entries, which are sorted by descending time."""
    while count and entries[count - 1]["time"] <= time:
        entries[count] = entries[count - 1]
        count -= 1
    entries[count]["time"], entries[count]["job"] = time, job


@inlined
def _record(state: _State, kind: int, job: int, now: float) -> None:
    event = state.events[state.counts[_EVENTS]]
    event["kind"], event["job"], event["time"] = kind, job, now
    state.counts[_EVENTS] += 1
