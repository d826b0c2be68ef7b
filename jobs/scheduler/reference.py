"""The scheduler model in plain Python. It is slow, and it defines what the compiled one must do.

At each moment, jobs end, the capacity changes, jobs become eligible, and then the queue is tried in
order of priority. A job that a limit holds back is passed over. A job that does not fit gets a
reservation, if the backfill rule gives it one, and no later job may delay a reservation. Between
two rounds of backfilling, no later job may use its partition at all.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from somebus_sim.jobs.scheduler.problem import (
    EASY,
    GRACE,
    NO_BACKFILL,
    NONE,
    SHORTEST,
    SLACK,
    SLURM,
    Problem,
    end_of_batch,
)


@dataclass
class _Booking:
    """Resources of each unit that a job holds, or has reserved, from `begin` until `end`."""

    begin: float
    end: float
    amounts: np.ndarray
    whole_nodes: np.ndarray | bool = False  # the units on which nothing else may run


def schedule(problem: Problem) -> np.ndarray:
    """Return each job's start, or NaN for one that never starts."""
    return _Scheduler(problem).run()


class _Scheduler:
    def __init__(self, problem: Problem) -> None:
        self.jobs, self.machine, self.shares, self.policy, self.now = problem
        self.capacity = self.machine.capacity.copy()
        self.starts = np.full(len(self.jobs.run), np.nan)
        self.running: dict[int, _Booking] = {}
        self.reserved: list[_Booking] = []
        self.queue: dict[int, float] = {}  # when each became eligible, in that order
        self.usage, self.used_until = self.shares.usage.copy(), self.now
        self.factors, self.updated = np.zeros(len(self.usage)), -math.inf

    def run(self) -> np.ndarray:
        jobs, interval = self.jobs, self.policy.interval
        for job in np.flatnonzero(~np.isnan(jobs.started)).tolist():
            amounts = self._placed(job, self._available(self.now, self.now))
            if amounts is None:  # it does run, so its first unit is overfilled
                amounts = np.zeros_like(self.capacity)
                amounts[self.machine.places[jobs.place[job]].argmax()] = jobs.demand[job]
            self._start(job, amounts, jobs.started[job])
        coming = sorted(
            np.flatnonzero(np.isnan(jobs.started)).tolist(), key=lambda job: jobs.arrival[job]
        )
        changes = list(zip(self.machine.change_times, self.machine.changes, strict=True))
        blocked: list[int] = []
        ended, next_round = {NONE}, math.inf
        while True:
            ends = sorted((self.starts[job] + jobs.run[job], job) for job in self.running)
            times = [*(each[0] for each in ends[:1] + changes[:1]), *jobs.arrival[coming[:1]]]
            if (moment := min([*times, next_round])) == math.inf:
                return self.starts
            self.now = max(moment, self.now)
            self._charge_usage()
            for job in (job for end, job in ends if end <= self.now):
                del self.running[job]
                ended.add(job)
                children = sorted(each for each in blocked if jobs.parent[each] == job)
                self.queue |= dict.fromkeys(children, self.now)
            while changes and changes[0][0] <= self.now:
                self.capacity += changes.pop(0)[1]
            while coming and jobs.arrival[coming[0]] <= self.now:
                if jobs.parent[job := coming.pop(0)] in ended:
                    self.queue[job] = jobs.arrival[job]
                else:
                    blocked.append(job)
            tick = math.ceil(self.now / interval) * interval if interval else self.now
            self._decide(backfills=tick <= self.now and self.policy.backfill != NO_BACKFILL)
            next_round = tick if self.queue and tick > self.now else math.inf

    def _charge_usage(self) -> None:
        rate = math.log(2) / self.policy.half_life
        kept = math.exp(-rate * (self.now - self.used_until))
        self.usage, self.used_until = self.usage * kept, self.now
        for job in self.running:
            self.usage[self.jobs.association[job]] += self.jobs.demand[job, 0] * (1 - kept) / rate

    def _fair_shares(self) -> np.ndarray:
        """Follow Slurm's documentation of Fair Tree, or of the classic algorithm."""
        parent, share, is_user, _ = self.shares
        paths: list[list[int]] = []
        for node in range(len(parent)):
            paths.append([*(paths[parent[node]] if parent[node] != NONE else []), node])
        used = [self.usage[[node in path for path in paths]].sum() for node in range(len(paths))]
        total = self.usage.sum() or 1.0
        if self.policy.is_fair_tree:
            above = [used[each] if each != NONE else total for each in parent]
            levels = [
                round(u / (a or 1) / s, 9) for u, a, s in zip(used, above, share, strict=True)
            ]
            depth = max(map(len, paths))
            keys = [[levels[n] for n in path] + [0] * (depth - len(path)) for path in paths]
            users = [key for key, is_leaf in zip(keys, is_user, strict=True) if is_leaf]
            return np.array([1 - sum(other < key for other in users) / len(users) for key in keys])
        factors = []
        for path in paths:
            effective = used[path[0]] / total
            for node in path[1:]:
                effective = used[node] / total + (effective - used[node] / total) * share[node]
            factors.append(round(2 ** (-effective / share[path].prod()), 9))
        return np.array(factors)

    def _priority(self, job: int) -> float:
        age = min(max(self.updated - self.queue[job], 0) / self.policy.max_age, 1)
        fairness = self.policy.share_weight * self.factors[self.jobs.association[job]]
        return self.jobs.priority[job] + self.policy.age_weight * age + fairness

    def _decide(self, backfills: bool) -> None:
        jobs, policy, rule = self.jobs, self.policy, self.policy.backfill
        if self.queue and self.now >= self.updated + policy.period:
            self.factors, self.updated = self._fair_shares(), self.now
        for job, booking in self.running.items():
            if booking.end <= self.now:
                booking.end = max(self.starts[job] + jobs.limit[job], self.now + GRACE)
        self.reserved = []
        failed: set[int] = set()
        closed = np.zeros(len(self.capacity), bool)
        for job in sorted(self.queue, key=lambda job: -self._priority(job)):
            if len(failed) == policy.depth:
                break
            if jobs.kind[job] in failed or self._is_over_a_limit(job):
                continue
            if backfills and rule != SHORTEST:
                is_started = self._try(
                    job, self._available(self.now, self.now + jobs.estimate[job])
                )
            else:
                is_started = self._try(job, self._available(self.now, self.now) * ~closed[:, None])
            if not is_started:
                failed.add(jobs.kind[job])
                own = self.machine.places[jobs.place[job]]
                is_head = rule in (EASY, SHORTEST) and (own & ~closed).any()
                if backfills and (rule == SLURM or is_head):
                    self._reserve(job)
                closed |= own
        if backfills and rule == SHORTEST:
            for job in sorted(self.queue, key=lambda job: (jobs.estimate[job], jobs.kind[job])):
                if not self._is_over_a_limit(job):
                    self._try(job, self._available(self.now, self.now + jobs.estimate[job]))

    def _is_over_a_limit(self, job: int) -> bool:
        """Say whether starting it would pass a limit. A group may always run one job."""
        for group in set(self.jobs.groups[job]) - {NONE}:
            members = [each for each in self.running if group in self.jobs.groups[each]]
            wanted = [*self.jobs.demand[[*members, job]].sum(axis=0), len(members) + 1]
            if members and (wanted > self.machine.limits[group] + SLACK).any():
                return True
        return False

    def _available(self, begin: float, end: float) -> np.ndarray:
        """Return what is free on each unit from `begin` until `end`."""
        bookings = [*self.running.values(), *self.reserved]
        moments = [begin, *(each.begin for each in bookings if begin < each.begin < end)]
        least = np.full_like(self.capacity, np.inf)
        for moment in moments:
            current = [
                b for b in bookings if b.begin <= moment and (moment < b.end or moment == self.now)
            ]
            free = self.capacity - sum(each.amounts for each in current)
            for booking in current:
                free[booking.whole_nodes, 0] = -1
            least = np.minimum(least, free)
        return least

    def _placed(self, job: int, available: np.ndarray) -> np.ndarray | None:
        """Put a job on the fullest unit that holds it all, or else on those with most room."""
        demand = self.jobs.demand[job]
        shares = ((available + SLACK)[:, demand > 0] / demand[demand > 0]).min(axis=1)
        room = np.floor(shares.clip(0, 1) * demand[0]) * self.machine.places[self.jobs.place[job]]
        taken, nodes = np.zeros(len(room)), 0
        for unit in np.lexsort((available[:, 0], -room)):
            if nodes < self.jobs.nodes[job]:
                taken[unit] = min(room[unit], demand[0] - taken.sum())
                nodes += self.machine.is_node[unit]
        return np.outer(taken / demand[0], demand) if taken.sum() == demand[0] else None

    def _try(self, job: int, available: np.ndarray) -> bool:
        if (amounts := self._placed(job, available)) is not None:
            self._start(job, amounts, self.now)
            del self.queue[job]
        return amounts is not None

    def _start(self, job: int, amounts: np.ndarray, start: float) -> None:
        self.starts[job] = start
        self.running[job] = _Booking(-math.inf, start + self.jobs.estimate[job], amounts)

    def _reserve(self, job: int) -> None:
        own, estimate = self.machine.places[self.jobs.place[job]], self.jobs.estimate[job]
        bookings = [*self.running.values(), *self.reserved]
        moments = sorted(
            {self.now, *(t for b in bookings for t in (b.begin, b.end) if t > self.now)}
        )
        releases = [
            moment
            for before, moment in itertools.pairwise(moments)
            if (self._available(moment, moment) > self._available(before, before) + SLACK)[
                own
            ].any()
            and moment <= self.now + self.policy.window
        ]
        fitting = {t: self._placed(job, self._available(t, t + estimate)) for t in releases}
        if not (begins := [t for t in releases if fitting[t] is not None]):
            return
        is_slurm = self.policy.backfill == SLURM
        latest = end_of_batch(releases[0], begins[0]) if is_slurm else begins[0]
        begin = max(t for t in begins if t <= latest)
        amounts = np.array(fitting[begin])
        # Slurm reserves whole nodes.
        is_whole = is_slurm and self.machine.is_node & (amounts[:, 0] > 0)
        self.reserved.append(_Booking(begin, begin + estimate, amounts, is_whole))
