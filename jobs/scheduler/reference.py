"""The scheduler model in plain Python. It is slow, and it defines what the compiled one must do.

The events are that a job ends, the capacity changes, a job outlives its estimate, and a job
arrives. Those of one moment happen in that order. The scheduler then decides which jobs start:

1. It tries the queue in order of priority, and passes over the jobs that a limit holds back.
2. A job that does not fit closes its partition to the jobs behind it.
3. In a round of backfilling, those jobs may start all the same if they delay no reservation.
   `backfill.py` says which jobs get reservations.
"""

import bisect
import math

import numpy as np

from somebus_sim.jobs.scheduler.backfill import BACKFILLS, SLURM, Candidates, Rule, ask
from somebus_sim.jobs.scheduler.problem import (
    EVENT,
    NONE,
    PROCESSORS,
    TOLERANCE,
    WHOLE_NODE,
    Problem,
    Shares,
    end_of_batch,
    extended_end,
    next_round,
)

_DIGITS = 9  # fair share is rounded, so that users with the same usage tie


class Simulation:
    """A simulation of one problem. `compiled.simulation.Simulation` describes the interface."""

    def __init__(self, problem: Problem) -> None:
        self._jobs = problem.jobs
        self._machine = problem.machine
        self._shares = problem.shares
        self._policy = problem.policy
        self._backfill = problem.backfill
        self._now = problem.begin
        self._next_round = math.inf

        count = len(self._jobs.run)
        self.starts = np.full(count, np.nan)
        self.estimates = self._jobs.estimate.copy()
        self.cautious_estimates = np.zeros(count)
        self._events: list[tuple[float, int, bool]] = []
        self._events_returned = 0

        # What is still to come.
        is_running = ~np.isnan(self._jobs.started)
        self._already_running = np.flatnonzero(is_running).tolist()
        self._coming = np.flatnonzero(~is_running).tolist()
        self._coming.sort(key=lambda job: self._jobs.arrival[job])
        self._changes = list(zip(self._machine.change_times, self._machine.changes, strict=True))

        # The jobs that have arrived.
        self._awaiting_parent: list[int] = []
        self._queue: dict[int, float] = {}  # when each became eligible, in that order
        self._holdings: dict[int, np.ndarray] = {}  # what each running job has on each unit
        self._ends: dict[int, float] = {}
        self._expected_ends: dict[int, float] = {}
        self._overruns = np.zeros(count, int)
        self._ended: dict[int, float] = {}
        self._free = self._machine.capacity.copy()

        # What priorities are made from.
        self._usage = self._shares.usage.copy()
        self._fair_share = np.zeros(len(self._usage))
        self._priorities_updated = -math.inf

    def advance(self, until: float = math.inf) -> np.ndarray:
        """Simulate up to, but not including, the time `until`, and return the new events."""
        while self._already_running:
            self._resume(self._already_running.pop(0))
        while True:
            moment = max(self._now, min(self._next_event(), self._next_round))
            if moment >= until:
                break
            self._charge_usage(moment - self._now)
            self._now = moment
            self._handle_one_event()
            if self._policy.decides_at_each_event or self._next_event() > self._now:
                self._decide()
        new_events = self._events[self._events_returned :]
        self._events_returned = len(self._events)
        return np.array(new_events, EVENT)

    # Events

    def _next_event(self) -> float:
        times = [math.inf, *self._ends.values()]
        if self._changes:
            times.append(self._changes[0][0])
        if self._policy.extends_in_steps:
            times.extend(self._expected_ends.values())
        if self._coming:
            times.append(self._jobs.arrival[self._coming[0]])
        return min(times)

    def _handle_one_event(self) -> None:
        ending = _first_due(self._ends, self._now)
        overrunning = _first_due(self._expected_ends, self._now)
        if ending is not None:
            self._finish(ending)
        elif self._changes and self._changes[0][0] <= self._now:
            _, change = self._changes.pop(0)
            self._free += change
        elif overrunning is not None and self._policy.extends_in_steps:
            self._extend(overrunning)
        elif self._coming and self._jobs.arrival[self._coming[0]] <= self._now:
            self._arrive(self._coming.pop(0))

    def _arrive(self, job: int) -> None:
        parent = self._jobs.parent[job]
        if parent == NONE or parent in self._ended:
            self._enqueue(job, self._jobs.arrival[job])
        else:
            self._awaiting_parent.append(job)

    def _enqueue(self, job: int, eligible: float) -> None:
        self._queue[job] = eligible
        if not self._policy.estimates_by_last_two:
            return
        user = self._jobs.association
        known = [other for other, end in self._ended.items() if end < self._now]
        own = sorted(other for other in known if user[other] == user[job])
        if len(own) >= 2:
            self.estimates[job] = min(self._jobs.run[own[-2:]].mean(), self._jobs.limit[job])

    def _start(self, job: int, holding: np.ndarray, start: float) -> None:
        self.starts[job] = start
        self._queue.pop(job, None)
        self._holdings[job] = holding
        self._free -= holding
        self._ends[job] = start + self._jobs.run[job]
        self._expected_ends[job] = start + max(self.estimates[job], self.cautious_estimates[job])
        self._events.append((start, job, True))

    def _resume(self, job: int) -> None:
        """Place a job that is already running. If it does not fit, it overfills its first unit."""
        holding = self._place(job, self._free)
        if holding is None:
            holding = np.zeros_like(self._free)
            holding[self._units_of(job).argmax()] = self._jobs.demand[job]
        self._start(job, holding, self._jobs.started[job])

    def _extend(self, job: int) -> None:
        end_of_limit = self.starts[job] + self._jobs.limit[job]
        end = extended_end(self._policy, self._now, end_of_limit, self._overruns[job])
        self._overruns[job] += 1
        del self._expected_ends[job]  # so that it comes last among equal times
        self._expected_ends[job] = end

    def _finish(self, job: int) -> None:
        self._free += self._holdings.pop(job)
        del self._ends[job]
        del self._expected_ends[job]
        self._ended[job] = self._now
        self._events.append((self._now, job, False))
        for child in sorted(self._awaiting_parent):
            if self._jobs.parent[child] == job:
                self._awaiting_parent.remove(child)
                self._enqueue(child, self._now)

    # Priorities

    def _charge_usage(self, seconds: float) -> None:
        """Let past usage decay for this long, and add that of the running jobs."""
        rate = math.log(2) / self._policy.half_life
        kept = math.exp(-rate * seconds)
        running = list(self._holdings)
        processors = self._jobs.demand[running, PROCESSORS]
        self._usage *= kept
        np.add.at(self._usage, self._jobs.association[running], processors * (1 - kept) / rate)

    def _update_priorities(self) -> None:
        algorithm = fair_tree if self._policy.is_fair_tree else classic_fair_share
        self._fair_share = algorithm(self._shares, self._usage)
        self._priorities_updated = self._now

    def _priority(self, job: int) -> float:
        """Return Slurm's multifactor priority, as of the last update."""
        waited = max(self._priorities_updated - self._queue[job], 0)
        age = self._policy.age_weight * min(waited / self._policy.max_age, 1)
        fair_share = self._policy.share_weight * self._fair_share[self._jobs.association[job]]
        return self._jobs.priority[job] + age + fair_share

    def _by_priority(self) -> list[int]:
        return sorted(self._queue, key=lambda job: -self._priority(job))

    # Decisions

    def _decide(self) -> None:
        if self._queue and self._now >= self._priorities_updated + self._policy.period:
            self._update_priorities()
        if not self._policy.extends_in_steps:
            for job, end in list(self._expected_ends.items()):
                if end <= self._now:
                    self._extend(job)

        round_time = next_round(self._policy, self._now)
        if round_time > self._now:
            self._start_in_order()
        elif self._backfill in BACKFILLS:
            heads, tried = self._start_in_order()
            self._backfill_by_rule(BACKFILLS[self._backfill], heads, tried)
        else:
            self._backfill_in_order(reserves=self._backfill == SLURM)

        awaits_round = bool(self._queue) and round_time > self._now
        self._next_round = round_time if awaits_round else math.inf

    def _start_in_order(self) -> tuple[list[int], set[tuple[float, ...]]]:
        """Start jobs without backfilling.

        Return the heads, which are the jobs that closed some unit, and the kinds that failed.
        """
        is_closed = np.zeros(len(self._free), bool)
        heads = []
        failed: set[tuple[float, ...]] = set()
        for job in self._by_priority():
            if not self._is_tried(job, failed):
                continue
            holding = self._place(job, np.where(is_closed[:, None], 0, self._free))
            if holding is not None:
                self._start(job, holding, self._now)
                continue
            failed.add(self._kind(job))
            if not is_closed[self._units_of(job)].all():
                heads.append(job)
            is_closed |= self._units_of(job)
        return heads, failed

    def _backfill_by_rule(
        self, rule: Rule, heads: list[int], tried: set[tuple[float, ...]]
    ) -> None:
        """Do EASY backfilling: reserve for the heads, and start the jobs that the rule chooses."""
        if not heads:
            return
        plan = self._new_plan()
        for head in heads:
            self._reserve(plan, head, as_slurm_does=False)
        while True:
            allowed = [job for job in self._by_priority() if not self._is_over_a_limit(job)]
            seen = [job for job in allowed if self._kind(job) in tried]
            fitting = [job for job in seen if self._place_in_plan(plan, job, 0) is not None]
            if not fitting:
                return
            candidates = Candidates(
                waited=self._now - np.array([self._queue[job] for job in fitting]),
                estimate=self.estimates[fitting],
                processors=self._jobs.demand[fitting, PROCESSORS],
            )
            position = ask(rule, candidates)
            if position is None:
                return
            self._try_to_backfill(plan, fitting[position])

    def _backfill_in_order(self, reserves: bool) -> None:
        """Start each job that delays no reservation. Each of the others may get one."""
        plan = None  # it is drawn up when the first job needs a reservation
        failed: set[tuple[float, ...]] = set()
        for job in self._by_priority():
            if not self._is_tried(job, failed) or self._try_to_backfill(plan, job):
                continue
            failed.add(self._kind(job))
            if reserves:
                plan = plan or self._new_plan()
                self._reserve(plan, job, as_slurm_does=True)

    def _try_to_backfill(self, plan: "_Plan | None", job: int) -> bool:
        if plan is None:
            holding = self._place(job, self._free)
        else:
            holding = self._place_in_plan(plan, job, 0)
        if holding is None:
            return False
        if plan is not None:
            plan.book(0, self.estimates[job], holding)
        self._start(job, holding, self._now)
        return True

    def _is_tried(self, job: int, failed: set[tuple[float, ...]]) -> bool:
        """Say whether the scheduler tries to start a job, after these kinds have failed."""
        if len(failed) >= self._policy.depth or self._kind(job) in failed:
            return False
        return not self._is_over_a_limit(job)

    def _kind(self, job: int) -> tuple[float, ...]:
        jobs = self._jobs
        request = (jobs.estimate[job], *jobs.demand[job], jobs.nodes[job], jobs.partition[job])
        return (*request, jobs.priority[job], jobs.association[job], *jobs.groups[job])

    def _is_over_a_limit(self, job: int) -> bool:
        """Say whether starting the job would pass a limit. A group may always run one job."""
        for group in set(self._jobs.groups[job]) - {NONE}:
            running = [other for other in self._holdings if group in self._jobs.groups[other]]
            resources = self._jobs.demand[[*running, job]].sum(axis=0)
            wanted = np.append(resources, len(running) + 1)
            if running and (wanted > self._machine.limits[group] + TOLERANCE).any():
                return True
        return False

    # Placement and reservations

    def _units_of(self, job: int) -> np.ndarray:
        return self._machine.partitions[self._jobs.partition[job]]

    def _place(self, job: int, available: np.ndarray) -> np.ndarray | None:
        """Return what a job would hold on each unit, or `None` if it does not fit.

        It goes on the fullest unit that holds all of it, or else on those with the most room.
        """
        demand = self._jobs.demand[job]
        wanted = demand[PROCESSORS]
        is_needed = demand > 0
        fractions = (available[:, is_needed] + TOLERANCE) / demand[is_needed]
        room = np.floor(fractions.min(axis=1).clip(0, 1) * wanted)  # in the job's processors
        room[~self._units_of(job)] = 0

        taken = np.zeros(len(room))
        nodes = 0
        for unit in np.lexsort((available[:, PROCESSORS], -room)):
            if self._machine.is_node[unit]:
                if nodes >= self._jobs.nodes[job]:
                    continue
                nodes += 1
            taken[unit] = min(room[unit], wanted - taken.sum())
        if taken.sum() < wanted:
            return None
        holding = np.outer(taken / wanted, demand)
        holding[:, PROCESSORS] = taken  # free of rounding errors
        return holding

    def _place_in_plan(self, plan: "_Plan", job: int, step: int) -> np.ndarray | None:
        """Place a job on what stays free for all its estimated time, from a step of the plan."""
        return self._place(job, plan.least_free(step, self.estimates[job]))

    def _new_plan(self) -> "_Plan":
        return _Plan(self._now, self._free, self._expected_ends, self._holdings)

    def _reserve(self, plan: "_Plan", job: int, as_slurm_does: bool) -> None:
        """Book a job for the first time at which it fits, or for the last of Slurm's batch."""
        horizon = self._now + self._policy.window
        releases = plan.releases(self._units_of(job), horizon)
        chosen = None
        for step in releases:
            if plan.times[step] > horizon:
                break
            holding = self._place_in_plan(plan, job, step)
            if holding is None:
                continue
            chosen = (step, holding)
            if not as_slurm_does:
                break
            horizon = min(horizon, end_of_batch(plan.times[releases[0]], plan.times[step]))
        if chosen is None:
            return
        step, holding = chosen
        if as_slurm_does:
            is_taken = self._machine.is_node & (holding[:, PROCESSORS] > 0)
            holding[is_taken, PROCESSORS] = WHOLE_NODE
        plan.book(step, self.estimates[job], holding)


class _Plan:
    """What the scheduler expects to be free on each unit: `free[step]`, from `times[step]` on.

    Step 0 is the present. A job that is expected to end at this very moment, and has not yet done
    so, frees its resources in step 1, which then has the same time.
    """

    def __init__(
        self, now: float, free: np.ndarray, ends: dict[int, float], holdings: dict[int, np.ndarray]
    ) -> None:
        """Begin with what is `free` now, and add each running job's holding from its end on."""
        released: dict[float, np.ndarray] = {}
        for job in sorted(ends, key=ends.__getitem__):
            released[ends[job]] = released.get(ends[job], 0) + holdings[job]
        self.times = [now, *released]
        self.free = np.cumsum([free, *released.values()], axis=0)

    def releases(self, units: np.ndarray, horizon: float) -> list[int]:
        """Return the steps up to the time `horizon` at which these units get more of something."""
        free = np.maximum(self.free, -1)[:, units]  # nothing comes free on a reserved node
        rises = (free[1:] > free[:-1] + TOLERANCE).any(axis=(1, 2))
        steps = (np.flatnonzero(rises) + 1).tolist()
        return [step for step in steps if self.times[step] <= horizon]

    def least_free(self, first: int, duration: float) -> np.ndarray:
        """Return what stays free for this long from the step `first`."""
        stop = bisect.bisect_left(self.times, self.times[first] + duration)
        return self.free[first:stop].min(axis=0)

    def book(self, first: int, duration: float, holding: np.ndarray) -> None:
        """Take resources out of the plan for this long from the step `first`."""
        end = self.times[first] + duration
        stop = bisect.bisect_left(self.times, end)
        if end not in self.times:
            self.times.insert(stop, end)
            self.free = np.insert(self.free, stop, self.free[stop - 1], axis=0)
        self.free[first:stop] -= holding


def _first_due(times: dict[int, float], now: float) -> int | None:
    """Return the job with the earliest time, if that time has come. Ties go to the older entry."""
    if not times:
        return None
    job = min(times, key=times.__getitem__)
    return job if times[job] <= now else None


def fair_tree(shares: Shares, usage: np.ndarray) -> np.ndarray:
    """Return each user's factor by Slurm's Fair Tree algorithm, as its manual describes it.

    Siblings are ranked by their usage over their share, and all the users of a better account come
    before those of a worse one. The factor is the fraction of users who are not ahead.
    """
    paths = _paths(shares)
    totals = _totals(paths, usage)
    overuse = []
    for entry, parent in enumerate(shares.parent):
        of_siblings = usage.sum() if parent == NONE else totals[parent]
        overuse.append(round(totals[entry] / (of_siblings or 1) / shares.share[entry], _DIGITS))

    depth = max(len(path) for path in paths)
    keys = []
    for path in paths:
        padding = [0] * (depth - len(path))
        keys.append([overuse[entry] for entry in path] + padding)
    users = sorted(keys[user] for user in np.flatnonzero(shares.is_user))
    ahead = np.array([bisect.bisect_left(users, key) for key in keys])
    return 1 - ahead / len(users)


def classic_fair_share(shares: Shares, usage: np.ndarray) -> np.ndarray:
    """Return each user's factor by Slurm's classic formula, 2 ** (−effective usage / share)."""
    paths = _paths(shares)
    fractions = _totals(paths, usage) / (usage.sum() or 1)
    factors = []
    for path in paths:
        effective = fractions[path[0]]
        for entry in path[1:]:
            effective = fractions[entry] + (effective - fractions[entry]) * shares.share[entry]
        factors.append(round(2 ** (-effective / shares.share[path].prod()), _DIGITS))
    return np.array(factors)


def _paths(shares: Shares) -> list[list[int]]:
    """Return for each entry of the tree the way down to it from the top."""
    paths: list[list[int]] = []
    for entry, parent in enumerate(shares.parent):
        above = [] if parent == NONE else paths[parent]
        paths.append([*above, entry])
    return paths


def _totals(paths: list[list[int]], usage: np.ndarray) -> np.ndarray:
    """Return for each entry of the tree the usage of all the users below it."""
    totals = np.zeros(len(paths))
    for path, used in zip(paths, usage, strict=True):
        totals[path] += used
    return totals
