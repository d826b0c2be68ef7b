"""Start a waiting job now, if need be by preempting others, or book units for it for later."""

import numpy as np

from somebus_sim.jobs.scheduler.compiled import ordering, queue
from somebus_sim.jobs.scheduler.compiled import state as states
from somebus_sim.jobs.scheduler.compiled.nodes import placement, plan, running, sweep
from somebus_sim.jobs.scheduler.compiled.nodes.running import PLAIN
from somebus_sim.jobs.scheduler.compiled.state import SLURM, State
from somebus_sim.jobs.scheduler.problem import (
    NONE,
    PREEMPTION,
    RESUMES,
    TOLERANCE,
)
from somebus_sim.support.compilation import called, inlined

# Starting now


@inlined
def fits_now(state: State, job: int, view: int, closed: np.ndarray, estimate: float) -> bool:
    """Say whether a job could run this long on units that are not `closed`, and if so place it."""
    placement.begin_search(state.placer, state.placer.requests[job], closed)
    period = plan.present(state.status[0]["now"], estimate)
    free = state.running.free[view]
    if len(free) == 1:
        return plan.fits_the_only_unit(state.plan, state.placer, job, free, period)
    open_units = state.running.open[view]
    idle = state.running.idle
    return plan.fits_now(state.plan, state.placer, job, free, open_units, idle, period)


@inlined
def start_placed(state: State, job: int, preempts: bool) -> None:
    """Start a waiting job where it was last placed, and preempt the victims that are in its way."""
    slot = _occupy(state, job)
    handover = _make_room(state) if preempts else 0.0
    queue.leave(state.queue, state.policy, job)
    states.start(state, slot, state.status[0]["now"] + handover)


@inlined
def _occupy(state: State, job: int) -> int:
    record = state.jobs[job]
    slot = running.occupy(state.running, state.placer, job, record["rank"])
    end = state.status[0]["now"] + record["estimate"]
    plan.count_start(state.plan, state.running, slot, end, 1)
    return slot


@called
def start_together(state: State, first: int, closed: np.ndarray) -> bool:
    """Start all the components of a heterogeneous job, or none, and say which."""
    now = state.status[0]["now"]
    unplaced = first
    while unplaced != NONE:
        record = state.jobs[unplaced]
        if not fits_now(state, unplaced, PLAIN, closed, record["estimate"]):
            break
        record["slot"] = _occupy(state, unplaced)
        unplaced = record["next_component"]

    all_fit = unplaced == NONE
    if all_fit:
        queue.leave(state.queue, state.policy, first)
    job = first
    while job != unplaced:
        record = state.jobs[job]
        if all_fit:
            states.start(state, record["slot"], now)
        else:
            plan.count_start(
                state.plan, state.running, record["slot"], now + record["estimate"], -1
            )
            running.vacate(state.running, record["slot"])
        job = record["next_component"]
    return all_fit


# Preemption


@called
def fits_by_preempting(state: State, job: int, closed: np.ndarray) -> bool:
    """Take one victim after another to have left, until the job fits, and then place it.

    Those victims are then the first `victims`, with the last of them moved to the front.
    """
    record = state.jobs[job]
    placer = state.placer
    request = placer.requests[job]
    period = plan.present(state.status[0]["now"], record["estimate"])
    count = _list_victims(state, record["view"], placer.allowed[request["node_set"]])

    free = state.sweep.free
    sweep.aim(state.sweep, job, PLAIN, record["estimate"])
    placement.copy_resources(state.running.free[PLAIN], free)
    placement.begin_search(placer, request, closed)
    plan.survey(state.plan, placer, request, free, state.running.open[PLAIN], period)
    for last in range(count):
        slot = state.victims[last]
        sweep.release(state.sweep, state.plan, placer, state.running, slot, period)
        if not placement.has_enough_room(placer, request):
            continue
        if plan.fits(state.plan, placer, job, free, placer.roomy, period):
            for position in range(last, 0, -1):
                state.victims[position] = state.victims[position - 1]
            state.victims[0] = slot
            state.status[0]["victims"] = last + 1
            return True
    return False


@inlined
def _list_victims(state: State, view: int, units: np.ndarray) -> int:
    """Write the slots of the view's victims on these units into `victims`, and count them."""
    active = state.running
    count = 0
    for number in active.ends.items[: active.ends.size[0]]:
        slot = active.slots[number]
        if active.is_victim[view, slot["rank"]] and running.runs_on(active, number, units):
            state.victim_keys[number, 0] = slot["rank"]
            state.victim_keys[number, 1] = slot["pieces"]
            state.victim_keys[number, 2] = slot["job"]
            state.victims[count] = number
            count += 1
    ordering.sort_by_keys(state.victims[:count], state.victim_keys)
    return count


@called
def _make_room(state: State) -> float:
    """Preempt the victims that overfill a chosen unit, and return the longest handover."""
    now = state.status[0]["now"]
    longest = 0.0
    for number in state.victims[: state.status[0]["victims"]]:
        if not _is_in_the_way(state, number):
            continue
        slot = state.running.slots[number]
        record = state.jobs[slot["job"]]
        fate = state.fates[record["rank"]]
        if fate["outcome"] == RESUMES:
            record["is_suspended"] = True
            record["time_left"] = min(record["time_left"], slot["end"] - now)
        ordering.add(state.returns, now + fate["handover"] + fate["pause"], slot["job"])
        states.record_event(state, now, slot["job"], PREEMPTION)
        states.stop(state, number)
        longest = max(longest, fate["handover"])
    return longest


@inlined
def _is_in_the_way(state: State, slot: int) -> bool:
    active = state.running
    index = active.slots[slot]["first_piece"]
    while index != NONE:
        piece = active.pieces[index]
        if state.placer.units[piece["unit"]]["taken"] > 0:
            for resource in range(len(piece["held"])):
                is_short = active.free[PLAIN, piece["unit"], resource] < -TOLERANCE
                if is_short and piece["held"][resource] > 0:
                    return True
        index = piece["next"]
    return False


# Booking


@inlined
def book_next(state: State) -> None:
    """Make the booking of the first blocked job that has none yet."""
    status = state.status[0]
    job = state.blocked[status["booked"]]
    status["booked"] += 1
    if state.jobs[job]["is_component"]:
        _book_together(state, job)
    else:
        _book(state, job)


@inlined
def _book(state: State, job: int) -> None:
    record = state.jobs[job]
    is_slurm = state.rule == SLURM
    is_first = state.plan.status[0]["bookings"] == 0
    uses_bookmark = is_first and not is_slurm and record["view"] == PLAIN
    time = _first_fit(state, job, -np.inf, uses_bookmark)
    if time == np.inf:
        return
    plan.draft(state.plan, state.placer, job, state.sweep.free, time, is_slurm)
    if uses_bookmark:
        sweep.move_bookmark(state.sweep, state.running, time)
    if is_slurm:
        last = sweep.last_end_of_batch(
            state.sweep, state.placer, state.running, time, _horizon(state)
        )
        if last > time and _next_fit(state, last, last) == last:
            plan.draft(state.plan, state.placer, job, state.sweep.free, last, is_slurm)
    plan.book_draft(state.plan, record["estimate"])


@called
def _book_together(state: State, first: int) -> None:
    """Book each component from the time at which the last of them would fit if it were alone."""
    now = state.status[0]["now"]
    common = now
    job = first
    while job != NONE:
        common = max(common, _first_fit(state, job, now, False))
        job = state.jobs[job]["next_component"]
    if common == np.inf:
        return

    job = first
    while job != NONE:
        time = _first_fit(state, job, common, False)
        if time < np.inf:
            plan.draft(state.plan, state.placer, job, state.sweep.free, time, state.rule == SLURM)
            plan.book_draft(state.plan, state.jobs[job]["estimate"])
        job = state.jobs[job]["next_component"]


@inlined
def _first_fit(state: State, job: int, earliest: float, uses_bookmark: bool) -> float:
    record = state.jobs[job]
    now = state.status[0]["now"]
    sweep.aim(state.sweep, job, record["view"], record["estimate"])
    sweep.begin(state.sweep, state.plan, state.placer, state.running, now, uses_bookmark)
    return _next_fit(state, earliest, _horizon(state))


@inlined
def _next_fit(state: State, earliest: float, horizon: float) -> float:
    return sweep.next_fit(state.sweep, state.plan, state.placer, state.running, earliest, horizon)


@inlined
def _horizon(state: State) -> float:
    return state.status[0]["now"] + state.policy.window
