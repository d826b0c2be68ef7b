"""Decide which waiting jobs start now.

Reservations are worked out only once some job behind them could start, since most decisions find
none that could.
"""

import numpy as np

from somebus_sim.jobs.scheduler.compiled import plan, queue, running
from somebus_sim.jobs.scheduler.compiled.plan import PRESENT
from somebus_sim.jobs.scheduler.compiled.queue import ROOT
from somebus_sim.jobs.scheduler.compiled.state import GREEDY, NEVER, SHORTEST, SLURM, State, start
from somebus_sim.jobs.scheduler.problem import NONE, PROCESSORS
from somebus_sim.support.compilation import inlined


@inlined
def try_in_order(state: State, rule: int) -> None:
    """Try the queue in order of priority, and leave the `contenders` for an EASY rule.

    The rules `SLURM` and `GREEDY` backfill on the way. Under the others, a job that cannot start
    closes its units to the jobs behind it.
    """
    status = state.status[0]
    status["blocked"] = 0
    status["reservations"] = 0
    status["contenders"] = 0
    state.plan.steps[0] = 0
    state.is_closed[:] = False
    is_easy = rule not in (NEVER, SLURM, GREEDY)

    waiting = state.queue
    free = state.running.free
    has_room = running.has_free_processor(free)
    position = 0
    failures = 0
    while has_room and position < waiting.status[0]["lines"] and failures < state.policy.depth:
        line = waiting.order[position]
        job = waiting.lines[line]["first_job"]
        if _is_over_a_limit(state, job):
            position += 1
            continue

        has_processors = running.has_processors(state.placer, job, free)
        if has_processors and _place_in_turn(state, job, rule):
            start_placed(state, job)  # which brings another job to this position
            has_room = running.has_free_processor(free)
            continue

        is_head = _close_units(state, job)
        if rule == SLURM or (is_easy and is_head):
            state.blocked[status["blocked"]] = job
            status["blocked"] += 1
        if is_easy and has_processors:
            state.contenders[status["contenders"]] = line
            status["contenders"] += 1
        position += 1
        failures += 1


@inlined
def _place_in_turn(state: State, job: int, rule: int) -> bool:
    """Place a job, unless it does not fit or would be in the way of the jobs ahead of it."""
    if rule == SLURM and state.status[0]["blocked"]:
        return _fits_behind_blocked(state, job)

    available = state.plan.least
    running.copy_resources(state.running.free, available)
    if rule != GREEDY:
        for unit in range(len(available)):
            if state.is_closed[unit]:
                available[unit, PROCESSORS] = 0.0
    placer = state.placer
    return running.has_processors(placer, job, available) and running.place(placer, job, available)


@inlined
def _close_units(state: State, job: int) -> bool:
    """Close a job's units, and say whether any was still open."""
    was_open = False
    for unit in range(len(state.is_closed)):
        if running.may_use(state.placer, job, unit) and not state.is_closed[unit]:
            state.is_closed[unit] = True
            was_open = True
    return was_open


@inlined
def _is_over_a_limit(state: State, job: int) -> bool:
    groups = state.jobs.groups[job]
    demand = state.jobs.demand[job]
    return running.is_over_a_limit(state.running.in_use, state.machine.limits, groups, demand)


@inlined
def _fits_behind_blocked(state: State, job: int) -> bool:
    """Place a job that delays none of Slurm's reservations, of which only the needed are made."""
    status = state.status[0]
    _draw_up_plan(state)
    while fits_now(state, job, state.records[job]["estimate"]):
        if status["reservations"] == status["blocked"]:
            return True
        _reserve_next(state)
    return False


@inlined
def reserve_for_heads(state: State) -> None:
    """Make the reservations of EASY backfilling, unless that has been done."""
    status = state.status[0]
    if state.plan.steps[0]:
        return
    if status["blocked"] == 1:
        head = state.blocked[0]
        ends = state.running.expected_ends
        window = state.policy.window
        plan.begin(state.plan, status["now"], state.running.free)
        plan.reserve_alone(state.plan, state.placer, head, ends, state.bookmark, window)
        return
    _draw_up_plan(state)
    while status["reservations"] < status["blocked"]:
        _reserve_next(state)


@inlined
def _draw_up_plan(state: State) -> None:
    if not state.plan.steps[0]:
        now = state.status[0]["now"]
        plan.draw_up(state.plan, now, state.running.free, state.running.expected_ends)


@inlined
def _reserve_next(state: State) -> None:
    """Make the reservation of the first blocked job that has none yet."""
    index = state.status[0]["reservations"]
    job = state.blocked[index]
    row = len(state.running.slots) + index
    duration = state.records[job]["estimate"]
    window = state.policy.window
    plan.reserve(state.plan, state.placer, job, row, duration, window, state.rule == SLURM)
    state.status[0]["reservations"] += 1


@inlined
def fits_now(state: State, job: int, estimate: float) -> bool:
    """Say whether a job could run this long without delaying a reservation, and if so place it."""
    return plan.fits(state.plan, state.placer, job, PRESENT, estimate)


@inlined
def start_placed(state: State, job: int) -> None:
    """Start a waiting job where it was last placed."""
    queue.leave(state.queue, state.policy, job)
    slot = start(state, job, state.status[0]["now"])
    if state.plan.steps[0]:
        plan.book(state.plan, slot, PRESENT, state.records[job]["estimate"])


@inlined
def choose(state: State) -> int:
    """Return the job that the rule `EARLIEST` or `SHORTEST` backfills next, or `NONE`."""
    status = state.status[0]
    best = NONE
    kept = 0
    for index in range(status["contenders"]):
        number = state.contenders[index]
        line = state.queue.lines[number]
        least = state.queue.shortest[line["origin"] + ROOT]
        if least == np.inf:
            continue
        if best == NONE or _is_better(state, line["first_job"], least, best):
            job = _best_of_line(state, number)
            if job == NONE:
                continue  # nothing comes free during a decision, so the line is dropped
            if best == NONE or _is_better(state, job, least, best):
                best = job
        state.contenders[kept] = number
        kept += 1
    status["contenders"] = kept
    return best


@inlined
def _is_better(state: State, job: int, estimate: float, best: int) -> bool:
    """Say whether the rule would prefer a job to `best`, if it had this estimate."""
    if state.rule == SHORTEST and estimate != state.records[best]["estimate"]:
        return estimate < state.records[best]["estimate"]
    return queue.is_ahead(state.queue, state.policy, job, best)


@inlined
def _best_of_line(state: State, number: int) -> int:
    """Return the first job of a line that can be backfilled, or the shortest, or else `NONE`."""
    line = state.queue.lines[number]
    origin = line["origin"]
    shortest = state.queue.shortest
    any_job = line["first_job"]  # they differ in nothing but their estimates
    known_to_fit = shortest[origin + ROOT]
    if _is_over_a_limit(state, any_job) or not fits_now(state, any_job, known_to_fit):
        return NONE

    node = ROOT
    while node < line["first_leaf"]:
        node *= 2
        on_the_left = shortest[origin + node]
        if on_the_left <= known_to_fit:
            continue
        is_of_interest = state.rule != SHORTEST and on_the_left < np.inf
        if is_of_interest and fits_now(state, any_job, on_the_left):
            known_to_fit = on_the_left
        else:
            node += 1
    return state.queue.job_at[origin + node]


@inlined
def list_candidates(state: State) -> None:
    """Put every job that can be backfilled into `candidates`."""
    status = state.status[0]
    status["candidates"] = 0
    for number in state.contenders[: status["contenders"]]:
        line = state.queue.lines[number]
        if _is_over_a_limit(state, line["first_job"]):
            continue
        for leaf in range(line["origin"] + line["front"], line["origin"] + line["back"]):
            job = state.queue.job_at[leaf]
            estimate = state.queue.shortest[leaf]
            if estimate < np.inf and fits_now(state, job, estimate):
                state.queue.tickets[job]["priority"] = queue.priority(
                    state.queue, state.policy, job
                )
                state.candidates[status["candidates"]] = job
                status["candidates"] += 1
