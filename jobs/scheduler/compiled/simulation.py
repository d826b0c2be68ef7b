"""The scheduler model, compiled. `reference.py` says what it does, and the two agree.

It is quick for two reasons. The queue holds only the first job of each kind, so a large array costs
no more than one job. And reservations are worked out only once a later job could start.
"""

import math
from typing import NamedTuple

import numpy as np

from somebus_sim.jobs.scheduler import problem
from somebus_sim.jobs.scheduler.compiled import fair_share, plan
from somebus_sim.jobs.scheduler.compiled.fair_share import Usage, comes_before, sort_by_keys
from somebus_sim.jobs.scheduler.problem import (
    EASY,
    GRACE,
    NO_BACKFILL,
    NONE,
    SHORTEST,
    SLACK,
    SLURM,
    Jobs,
    Machine,
    Policy,
    Problem,
    Shares,
)
from somebus_sim.support.compilation import compiled, inlined

_JOB = np.dtype(
    [(name, "f8") for name in ("start", "eligible")]
    + [(name, "i8") for name in ("turn", "next_of_kind", "slot", "blockers")]
)
_ENTRY = np.dtype([("time", "f8"), ("job", "i8")])
_COUNTS = np.dtype(
    [(name, "i8") for name in ("kinds", "running", "turns", "unplanned")] + [("updated", "f8")]
)


class _State(NamedTuple):
    counts: np.ndarray
    records: np.ndarray
    free: np.ndarray
    in_use: np.ndarray  # by group, like the limits
    # The kinds that have a waiting job, in order of their `keys`, which are those of their first.
    queue: np.ndarray
    keys: np.ndarray
    first: np.ndarray
    last: np.ndarray
    # The running jobs, latest first, by their true ends and by their expected ones.
    ends: np.ndarray
    dues: np.ndarray
    holdings: np.ndarray  # by slot: the processors that its job has on each unit
    slots: np.ndarray  # those from the count of running jobs on are free
    # Scratch for one decision.
    closed: np.ndarray
    unplanned: np.ndarray  # the jobs whose reservations are not yet in the plan
    by_length: np.ndarray
    lengths: np.ndarray
    plan: plan.Plan
    usage: Usage


def schedule(given: Problem) -> np.ndarray:
    """Return each job's start, or NaN for one that never starts."""
    jobs, machine, shares, policy, begin = given
    kinds, kind = np.unique(jobs.kind, return_inverse=True)
    jobs, count, units = jobs._replace(kind=kind), len(kind), len(machine.capacity)
    records = np.zeros(count, _JOB)
    records["start"], records["blockers"] = np.nan, 1 + (jobs.parent != NONE)
    is_running = ~np.isnan(jobs.started)
    most = machine.capacity[:, 0].sum() + machine.changes[..., 0].clip(0).sum() + is_running.sum()
    most, counts = int(min(count, most)) + 1, np.zeros(1, _COUNTS)
    counts["updated"] = -np.inf
    queue, first, last, by_length = np.full((4, len(kinds)), NONE)
    state = _State(
        *(counts, records, machine.capacity.copy(), np.zeros_like(machine.limits)),
        *(queue, np.zeros((len(kinds), 2)), first, last),
        *(np.zeros(most, _ENTRY), np.zeros(most, _ENTRY), np.zeros((most, units)), np.arange(most)),
        *(
            np.zeros(units, bool),
            np.zeros(policy.depth, np.int64),
            by_length,
            np.zeros((len(kinds), 2)),
        ),
        *(plan.new_plan(units), fair_share.new_usage(shares, float(begin))),
    )
    coming = np.flatnonzero(~is_running)[np.argsort(jobs.arrival[~is_running], kind="stable")]
    children = np.argsort(jobs.parent, kind="stable")
    bounds = np.searchsorted(jobs.parent[children], np.arange(count + 1))
    typed = Policy._make(
        kind(value) for kind, value in zip(Policy.__annotations__.values(), policy, strict=True)
    )
    _run(state, jobs, machine, shares, typed, float(begin), coming, children, bounds)
    return records["start"].copy()


@compiled(fair_share, plan, problem, allocates=False)
def _run(
    state: _State,
    jobs: Jobs,
    machine: Machine,
    shares: Shares,
    policy: Policy,
    now: float,
    coming: np.ndarray,
    children: np.ndarray,
    bounds: np.ndarray,
) -> None:
    counts = state.counts[0]
    for job in range(len(jobs.run)):
        if not math.isnan(jobs.started[job]):
            if not plan.place(state.plan, jobs, machine, job, state.free):
                state.plan.taken[:] = 0
                unit = 0
                while not machine.places[jobs.place[job], unit]:
                    unit += 1
                state.plan.taken[unit] = jobs.demand[job, 0]
            _start(state, jobs, policy, job, jobs.started[job], now)
    arrived, changed, next_round = 0, 0, np.inf
    while True:
        end = state.ends[counts["running"] - 1]["time"] if counts["running"] else np.inf
        arrival = jobs.arrival[coming[arrived]] if arrived < len(coming) else np.inf
        change = machine.change_times[changed] if changed < len(machine.change_times) else np.inf
        now = max(now, min(end, arrival, change, next_round))
        if now == np.inf:
            return
        while counts["running"] and state.ends[counts["running"] - 1]["time"] <= now:
            job = _finish(state, jobs, policy, now)
            for child in children[bounds[job] : bounds[job + 1]]:
                _unblock(state, jobs, policy, child, now)
        while changed < len(machine.change_times) and machine.change_times[changed] <= now:
            for unit in range(len(state.free)):
                for resource in range(3):
                    state.free[unit, resource] += machine.changes[changed, unit, resource]
            changed += 1
        while arrived < len(coming) and jobs.arrival[coming[arrived]] <= now:
            _unblock(state, jobs, policy, coming[arrived], jobs.arrival[coming[arrived]])
            arrived += 1
        if counts["kinds"] and now >= counts["updated"] + policy.period:
            _update_priorities(state, jobs, shares, policy, now)
        _extend_overdue(state, jobs, now)
        tick = math.ceil(now / policy.interval) * policy.interval if policy.interval else now
        _decide(state, jobs, machine, policy, now, tick <= now and policy.backfill != NO_BACKFILL)
        next_round = tick if counts["kinds"] and tick > now else np.inf


@inlined
def _unblock(state: _State, jobs: Jobs, policy: Policy, job: int, moment: float) -> None:
    """Note that the job has arrived, or that its parent has ended. After both, queue it."""
    record, counts, kind = state.records[job], state.counts[0], jobs.kind[job]
    record["blockers"] -= 1
    if record["blockers"]:
        return
    record["eligible"], record["turn"], record["next_of_kind"] = moment, counts["turns"], NONE
    counts["turns"] += 1
    if state.first[kind] != NONE:
        state.records[state.last[kind]]["next_of_kind"] = job
    else:
        state.first[kind] = job
        _set_key(state, jobs, policy, kind)
        place = counts["kinds"]
        while place and comes_before(state.keys, kind, state.queue[place - 1]):
            state.queue[place] = state.queue[place - 1]
            place -= 1
        state.queue[place] = kind
        counts["kinds"] += 1
    state.last[kind] = job


@inlined
def _set_key(state: _State, jobs: Jobs, policy: Policy, kind: int) -> None:
    job = state.first[kind]
    age = min(
        max(state.counts[0]["updated"] - state.records[job]["eligible"], 0) / policy.max_age, 1
    )
    fairness = policy.share_weight * state.usage.factor[jobs.association[job]]
    state.keys[kind, 0] = -(jobs.priority[job] + policy.age_weight * age + fairness)
    state.keys[kind, 1] = state.records[job]["turn"]


@inlined
def _update_priorities(
    state: _State, jobs: Jobs, shares: Shares, policy: Policy, now: float
) -> None:
    state.counts[0]["updated"] = now
    if policy.share_weight:
        fair_share.update_factors(state.usage, shares, policy, now)
    if policy.share_weight or policy.age_weight:
        queue = state.queue[: state.counts[0]["kinds"]]
        for kind in queue:
            _set_key(state, jobs, policy, kind)
        sort_by_keys(queue, state.keys)


@inlined
def _decide(
    state: _State, jobs: Jobs, machine: Machine, policy: Policy, now: float, backfills: bool
) -> None:
    counts, rule = state.counts[0], policy.backfill
    state.closed[:], state.plan.steps[0], counts["unplanned"] = False, 0, 0
    place, failures = 0, 0
    while place < counts["kinds"] and failures < policy.depth and _has_room(state):
        job = state.first[state.queue[place]]
        if _is_over_a_limit(state, jobs, machine, job):
            place += 1
        elif not _try(state, jobs, machine, policy, place, now, backfills and rule != SHORTEST):
            is_head = False
            for unit in range(len(state.closed)):
                if machine.places[jobs.place[job], unit]:
                    is_head, state.closed[unit] = is_head or not state.closed[unit], True
            if backfills and (rule == SLURM or (is_head and rule in (EASY, SHORTEST))):
                state.unplanned[counts["unplanned"]] = job
                counts["unplanned"] += 1
            place, failures = place + 1, failures + 1
    if backfills and rule == SHORTEST and _has_room(state):
        _backfill_shortest(state, jobs, machine, policy, now)


@inlined
def _backfill_shortest(
    state: _State, jobs: Jobs, machine: Machine, policy: Policy, now: float
) -> None:
    count = 0
    for kind in state.queue[: state.counts[0]["kinds"]]:
        if plan.place(state.plan, jobs, machine, state.first[kind], state.free):
            state.lengths[kind, 0], state.lengths[kind, 1] = jobs.estimate[state.first[kind]], kind
            state.by_length[count] = kind
            count += 1
    sort_by_keys(state.by_length[:count], state.lengths)
    for kind in state.by_length[:count]:
        while state.first[kind] != NONE and not _is_over_a_limit(
            state, jobs, machine, state.first[kind]
        ):
            place = 0
            while state.queue[place] != kind:
                place += 1
            if not _try(state, jobs, machine, policy, place, now, True):
                break


@inlined
def _has_room(state: _State) -> bool:
    most = 0.0
    for unit in range(len(state.free)):
        most = max(most, state.free[unit, 0])
    return most >= 1 - SLACK


@inlined
def _is_over_a_limit(state: _State, jobs: Jobs, machine: Machine, job: int) -> bool:
    for group in jobs.groups[job]:
        if group != NONE and state.in_use[group, 3]:
            for resource in range(4):
                wanted = jobs.demand[job, resource] if resource < 3 else 1.0
                if state.in_use[group, resource] + wanted > machine.limits[group, resource] + SLACK:
                    return True
    return False


@inlined
def _try(
    state: _State,
    jobs: Jobs,
    machine: Machine,
    policy: Policy,
    place: int,
    now: float,
    may_pass: bool,
) -> bool:
    """Start the job at this place of the queue, if it fits and delays no job that it must not."""
    counts, kind, future = state.counts[0], state.queue[place], state.plan
    job = state.first[kind]
    if not plan.place(future, jobs, machine, job, state.free):
        return False
    if counts["unplanned"] and not future.steps[0]:
        _plan_releases(state, jobs, now)
    for earlier in state.unplanned[: counts["unplanned"]]:
        plan.reserve(future, jobs, machine, policy, earlier)
    counts["unplanned"] = 0
    if not may_pass:
        plan.copy(state.free, future.least)
        for unit in range(len(state.closed)):
            future.least[unit, 0] *= not state.closed[unit]
        if not plan.place(future, jobs, machine, job, future.least):
            return False
    elif future.steps[0] and not plan.fits_from(future, jobs, machine, job, 0):
        return False
    if future.steps[0]:
        plan.book(future, jobs, machine, job, 0, False)
    _start(state, jobs, policy, job, now, now)
    # The next job of its kind has no higher priority, so the kind moves down the queue, or out.
    state.first[kind] = state.records[job]["next_of_kind"]
    if state.first[kind] != NONE:
        _set_key(state, jobs, policy, kind)
    while place + 1 < counts["kinds"] and (
        state.first[kind] == NONE or comes_before(state.keys, state.queue[place + 1], kind)
    ):
        state.queue[place] = state.queue[place + 1]
        place += 1
    state.queue[place] = kind
    counts["kinds"] -= state.first[kind] == NONE
    return True


@inlined
def _plan_releases(state: _State, jobs: Jobs, now: float) -> None:
    future, running, step = state.plan, state.counts[0]["running"], 0
    future.times[0], stride = now, running // plan.RELEASES + 1
    plan.copy(state.free, future.free[0])
    for place in range(running - 1, -1, -1):
        due, job = state.dues[place - place % stride]["time"], state.dues[place]["job"]
        if due > future.times[step]:
            step += 1
            future.times[step] = due
            plan.copy(future.free[step - 1], future.free[step])
        plan.add(future.free[step], jobs, job, state.holdings[state.records[job]["slot"]], 1)
    future.steps[0] = step + 1


@inlined
def _start(state: _State, jobs: Jobs, policy: Policy, job: int, start: float, now: float) -> None:
    running = state.counts[0]["running"]
    slot = state.slots[running]
    state.records[job]["start"], state.records[job]["slot"] = start, slot
    for unit in range(len(state.free)):
        state.holdings[slot, unit] = state.plan.taken[unit]
    _insert(state.ends, running, start + jobs.run[job], job)
    _insert(state.dues, running, start + jobs.estimate[job], job)
    _count(state, jobs, policy, job, now, 1)


@inlined
def _finish(state: _State, jobs: Jobs, policy: Policy, now: float) -> int:
    last = state.counts[0]["running"] - 1
    job, place = state.ends[last]["job"], last
    while state.dues[place]["job"] != job:
        place -= 1
    for later in range(place, last):
        state.dues[later] = state.dues[later + 1]
    state.slots[last] = state.records[job]["slot"]
    _count(state, jobs, policy, job, now, -1)
    return job


@inlined
def _count(state: _State, jobs: Jobs, policy: Policy, job: int, now: float, sign: int) -> None:
    """Count a job as running, or with a `sign` of −1 no longer."""
    state.counts[0]["running"] += sign
    plan.add(state.free, jobs, job, state.holdings[state.records[job]["slot"]], -sign)
    for group in jobs.groups[job]:
        for resource in range(4 if group != NONE else 0):
            state.in_use[group, resource] += sign * (
                jobs.demand[job, resource] if resource < 3 else 1
            )
    more = sign * jobs.demand[job, 0]
    fair_share.charge(state.usage, jobs.association[job], now, policy.half_life, more)


@inlined
def _extend_overdue(state: _State, jobs: Jobs, now: float) -> None:
    last = state.counts[0]["running"] - 1
    while last >= 0 and state.dues[last]["time"] <= now:
        job = state.dues[last]["job"]
        _insert(
            state.dues, last, max(state.records[job]["start"] + jobs.limit[job], now + GRACE), job
        )


@inlined
def _insert(entries: np.ndarray, count: int, time: float, job: int) -> None:
    while count and (entries[count - 1]["time"], entries[count - 1]["job"]) < (time, job):
        entries[count] = entries[count - 1]
        count -= 1
    entries[count]["time"], entries[count]["job"] = time, job
