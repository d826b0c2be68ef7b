"""Find the first time at which a job fits, by sweeping through the expected future.

The sweep takes the expected ends, the beginnings and ends of bookings, and the ends of reservations
in order of time. Each changes a few units, and only their room is noted anew. The room of the
others can only have shrunk, so the sum of what is noted is an upper bound. A placement is tried
only when that sum suffices.
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.jobs.scheduler.compiled import ordering
from somebus_sim.jobs.scheduler.compiled.nodes import bit_sets, placement
from somebus_sim.jobs.scheduler.compiled.nodes import plan as plans
from somebus_sim.jobs.scheduler.compiled.nodes import running as running_jobs
from somebus_sim.jobs.scheduler.compiled.nodes.placement import Placer, Request
from somebus_sim.jobs.scheduler.compiled.nodes.plan import Period, Plan
from somebus_sim.jobs.scheduler.compiled.nodes.running import Running
from somebus_sim.jobs.scheduler.problem import NONE, PROCESSORS, Machine, end_of_batch
from somebus_sim.support.compilation import called, inlined

_STATUS = np.dtype(
    [
        ("job", "i8"),
        ("view", "i8"),
        ("duration", "f8"),
        ("ends", "i8"),  # how many entries of each agenda lie ahead
        ("changes", "i8"),
        ("reservation", "i8"),  # the first whose end lies ahead
        ("first_end", "f8"),  # the first expected end that it has passed on the job's units
        ("bookmark", "f8"),
    ]
)


class Sweep(NamedTuple):
    """A sweep for one job.

    EASY's first booking seldom moves far between two decisions, but thousands of running jobs may
    be expected to end before it. So the next sweep begins at its time, the *bookmark*.

    Attributes:
        status: One record, which says how far it has come.
        free: What is then expected to be free on each usable unit.
        released: What the running jobs that are expected to end by the bookmark hold on each unit.
        nowhere: An empty set of units.
    """

    status: np.ndarray
    free: np.ndarray
    released: np.ndarray
    nowhere: np.ndarray


def new_sweep(machine: Machine) -> Sweep:
    """Return a sweep whose bookmark lies before every expected end."""
    status = np.zeros(1, _STATUS)
    status["bookmark"] = -np.inf
    return Sweep(
        status=status,
        free=np.zeros(machine.capacity.shape),
        released=np.zeros(machine.capacity.shape),
        nowhere=bit_sets.packed(np.zeros(len(machine.capacity), bool)),
    )


@inlined
def aim(sweep: Sweep, job: int, view: int, duration: float) -> None:
    """Say for which job the next sweep is, in which view, and for how long the job will run."""
    status = sweep.status[0]
    status["job"] = job
    status["view"] = view
    status["duration"] = duration


@called
def begin(
    sweep: Sweep, plan: Plan, placer: Placer, running: Running, now: float, uses_bookmark: bool
) -> None:
    """Begin a sweep. The bookmark may be used only in the plain view, and without any booking."""
    status = sweep.status[0]
    request = placer.requests[status["job"]]
    status["ends"] = running.expected_ends.size[0]
    status["changes"] = plan.changes.size[0]
    status["reservation"] = plan.status[0]["first_reservation"]
    status["first_end"] = np.inf
    placement.begin_search(placer, request, sweep.nowhere)
    placement.copy_resources(running.free[status["view"]], sweep.free)

    among = running.open[status["view"]]
    if uses_bookmark:
        _go_to_bookmark(sweep, placer, running, request)
        among = placer.usable
    plans.survey(plan, placer, request, sweep.free, among, _period(sweep, now))


@inlined
def _go_to_bookmark(sweep: Sweep, placer: Placer, running: Running, request: Request) -> None:
    """Go to the bookmark, and back until the job lacks processors. It cannot fit any earlier."""
    status = sweep.status[0]
    free = sweep.free
    processors = 0.0
    for unit in placer.listed[: bit_sets.list_common(placer.usable, placer.usable, placer.listed)]:
        placement.add_resources(free[unit], sweep.released[unit], 1)
        processors += max(free[unit, PROCESSORS], 0.0)

    ends = running.expected_ends
    status["ends"] = ordering.count_later(ends, status["bookmark"])
    while status["ends"] < ends.size[0] and processors >= request["demand"][PROCESSORS]:
        index = running.slots[ends.items[status["ends"]]]["first_piece"]
        status["ends"] += 1
        while index != NONE:
            piece = running.pieces[index]
            unit = piece["unit"]
            if bit_sets.contains(placer.usable, unit):
                processors -= max(free[unit, PROCESSORS], 0.0)
                placement.add_resources(free[unit], piece["held"], -1)
                processors += max(free[unit, PROCESSORS], 0.0)
            index = piece["next"]


@inlined
def move_bookmark(sweep: Sweep, running: Running, time: float) -> None:
    """Move the bookmark to a time."""
    status = sweep.status[0]
    ends = running.expected_ends
    old = ordering.count_later(ends, status["bookmark"])
    new = ordering.count_later(ends, time)
    sign = 1 if time > status["bookmark"] else -1
    for position in range(min(old, new), max(old, new)):
        running_jobs.add_holding(running, ends.items[position], sweep.released, sign)
    status["bookmark"] = time


@inlined
def count_expected_end(sweep: Sweep, running: Running, slot: int, sign: int) -> None:
    """Note a running job's expected end for the bookmark, or with a `sign` of −1 take it back."""
    if running.slots[slot]["expected_end"] <= sweep.status[0]["bookmark"]:
        running_jobs.add_holding(running, slot, sweep.released, sign)


@called
def next_fit(
    sweep: Sweep, plan: Plan, placer: Placer, running: Running, earliest: float, horizon: float
) -> float:
    """Go on to the next time at which the job fits, place it, and return that time or infinity.

    The times that are tried are `earliest`, unless it is minus infinity, and then those up to the
    `horizon` at which something comes free on the job's units.
    """
    job = sweep.status[0]["job"]
    awaits_earliest = earliest > -np.inf
    while True:
        time = _next_time(sweep, plan, running)
        if awaits_earliest and time > earliest:
            time = earliest
            awaits_earliest = False
        elif time > horizon or time == np.inf:
            return np.inf
        elif not _pass_events(sweep, plan, placer, running, time) or awaits_earliest:
            continue
        if not placement.has_enough_room(placer, placer.requests[job]):
            continue
        if plans.fits(plan, placer, job, sweep.free, placer.roomy, _period(sweep, time)):
            return time


@inlined
def last_end_of_batch(
    sweep: Sweep, placer: Placer, running: Running, time: float, horizon: float
) -> float:
    """Return the last expected end on the job's units in Slurm's batch, or else `time`."""
    status = sweep.status[0]
    if status["first_end"] > time:
        return time
    ends = running.expected_ends
    batch_end = min(end_of_batch(status["first_end"], time), horizon)
    for position in range(ordering.count_later(ends, batch_end), status["ends"]):
        slot = ends.items[position]
        is_victim = running.is_victim[status["view"], running.slots[slot]["rank"]]
        if not is_victim and running_jobs.runs_on(running, slot, placer.usable):
            return ends.times[position]
    return time


@inlined
def _period(sweep: Sweep, time: float) -> Period:
    return Period(time, time + sweep.status[0]["duration"], time)


@inlined
def _next_time(sweep: Sweep, plan: Plan, running: Running) -> float:
    status = sweep.status[0]
    end = ordering.time_before(running.expected_ends, status["ends"])
    change = ordering.time_before(plan.changes, status["changes"])
    return min(end, change, plans.reservation_end(plan, status["reservation"]))


@inlined
def _pass_events(sweep: Sweep, plan: Plan, placer: Placer, running: Running, time: float) -> bool:
    """Pass all that happens at this time, and say whether anything came free on the job's units."""
    status = sweep.status[0]
    request = placer.requests[status["job"]]
    period = _period(sweep, time)
    is_release = False
    while ordering.time_before(running.expected_ends, status["ends"]) == time:
        status["ends"] -= 1
        slot = running.expected_ends.items[status["ends"]]
        if running.is_victim[status["view"], running.slots[slot]["rank"]]:
            continue  # its pieces count as free already
        if release(sweep, plan, placer, running, slot, period):
            is_release = True
            status["first_end"] = min(status["first_end"], time)
    while ordering.time_before(plan.changes, status["changes"]) == time:
        status["changes"] -= 1
        change = plan.changes.items[status["changes"]]
        is_release |= _pass_booking(sweep, plan, placer, request, change, period)
    while plans.reservation_end(plan, status["reservation"]) == time:
        is_release |= _pass_reservation(sweep, plan, placer, request, period)
        status["reservation"] += 1
    return is_release


@inlined
def release(
    sweep: Sweep, plan: Plan, placer: Placer, running: Running, slot: int, period: Period
) -> bool:
    """Take a running job to have left, and say whether it had any of the usable units."""
    request = placer.requests[sweep.status[0]["job"]]
    had_any = False
    index = running.slots[slot]["first_piece"]
    while index != NONE:
        piece = running.pieces[index]
        if bit_sets.contains(placer.usable, piece["unit"]):
            had_any = True
            placement.add_resources(sweep.free[piece["unit"]], piece["held"], 1)
            plans.revisit(plan, placer, request, sweep.free, piece["unit"], period)
        index = piece["next"]
    return had_any


@inlined
def _pass_booking(
    sweep: Sweep, plan: Plan, placer: Placer, request: Request, change: int, period: Period
) -> bool:
    """Pass the beginning or the end of a booking, and say whether usable units came free."""
    booking = change // 2
    is_end = change % 2 == 1
    has_any = False
    for index in range(plan.first_pieces[booking], plan.first_pieces[booking + 1]):
        piece = plan.pieces[index]
        if bit_sets.contains(placer.usable, piece["unit"]):
            has_any = True
            placement.add_resources(sweep.free[piece["unit"]], piece["held"], 1 if is_end else -1)
            plans.revisit(plan, placer, request, sweep.free, piece["unit"], period)
    return is_end and has_any


@inlined
def _pass_reservation(
    sweep: Sweep, plan: Plan, placer: Placer, request: Request, period: Period
) -> bool:
    """Pass the end of a reservation, and say whether it had kept the job off any unit."""
    if request["in_reservation"]:
        return False
    reserved = plan.reserved[sweep.status[0]["reservation"]]
    count = bit_sets.list_common(placer.usable, reserved, placer.listed)
    for unit in placer.listed[:count]:
        plans.revisit(plan, placer, request, sweep.free, unit, period)
    return count > 0
