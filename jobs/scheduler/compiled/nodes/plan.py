"""The bookings of one decision and the site's reservations, and the room that they leave a job.

`reference.plan` explains bookings and their spare resources. Here each unit has a linked list of
the pieces that are booked on it, so a job pays only for the units that it looks at.
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.jobs.scheduler.compiled import ordering
from somebus_sim.jobs.scheduler.compiled.nodes import bit_sets, placement
from somebus_sim.jobs.scheduler.compiled.nodes.placement import Placer, Request
from somebus_sim.jobs.scheduler.compiled.nodes.running import Running
from somebus_sim.jobs.scheduler.compiled.ordering import Agenda
from somebus_sim.jobs.scheduler.problem import NONE, PROCESSORS, WHOLE_NODE, Machine
from somebus_sim.support.compilation import called, inlined

_STATUS = np.dtype(
    [
        ("bookings", "i8"),
        ("drafted", "i8"),  # where the pieces of the drafted booking end
        ("first_reservation", "i8"),  # the first that is not over
    ]
)
_UNIT = np.dtype(
    [
        ("latest", "i8"),  # the piece that was booked last on it
        ("search", "i8"),  # in this search, a booking that begins at `blocked_until` left no room
        ("blocked_until", "f8"),
    ]
)
_RESERVATION = np.dtype(
    [
        ("begin", "f8"),
        ("end", "f8"),
        ("soonest_begin", "f8"),  # of it and all the later ones
    ]
)


class Period(NamedTuple):
    """When a job would run. The bookings that begin `after` that time are still to come."""

    begin: float
    end: float
    after: float


class Plan(NamedTuple):
    """The bookings and reservations.

    Attributes:
        status: One record of counters.
        pieces: A record for each booked piece.
        first_pieces: Where the pieces of each booking begin, and then where those of the last end.
        units: A record for each unit.
        changes: When each booking n begins, as the item 2n, and when it ends, as 2n + 1.
        reservations: A record for each, in order of their ends.
        reserved: The units of each reservation, as a bit set.
    """

    status: np.ndarray
    pieces: np.ndarray
    first_pieces: np.ndarray
    units: np.ndarray
    changes: Agenda
    reservations: np.ndarray
    reserved: np.ndarray


def _piece_type(resource_count: int) -> np.dtype:
    fields = [
        ("unit", "i8"),
        ("earlier", "i8"),  # the piece that was booked before it on its unit
        ("begin", "f8"),
        ("held", "f8", (resource_count,)),
        ("spare", "f8", (resource_count,)),
    ]
    return np.dtype(fields)


def new_plan(machine: Machine, most_bookings: int, most_pieces: int) -> Plan:
    """Return a plan without bookings."""
    units = np.zeros(len(machine.capacity), _UNIT)
    units["latest"] = NONE
    order = np.argsort(machine.periods[:, 1], kind="stable")
    reservations = np.zeros(len(order), _RESERVATION)
    reservations["begin"] = machine.periods[order, 0]
    reservations["end"] = machine.periods[order, 1]
    reservations["soonest_begin"] = np.minimum.accumulate(reservations["begin"][::-1])[::-1]
    return Plan(
        status=np.zeros(1, _STATUS),
        pieces=np.empty(most_pieces, _piece_type(machine.resource_count)),
        first_pieces=np.zeros(most_bookings + 1, np.int64),
        units=units,
        changes=ordering.new_agenda(2 * most_bookings),
        reservations=reservations,
        reserved=bit_sets.packed(machine.reserved[order]),
    )


@inlined
def clear(plan: Plan, now: float) -> None:
    """Drop all bookings, and the reservations that are over."""
    status = plan.status[0]
    for index in range(plan.first_pieces[status["bookings"]]):
        plan.units[plan.pieces[index]["unit"]]["latest"] = NONE
    status["bookings"] = 0
    plan.changes.size[0] = 0
    while reservation_end(plan, status["first_reservation"]) <= now:
        status["first_reservation"] += 1


@inlined
def reservation_end(plan: Plan, index: int) -> float:
    """Return the end of a reservation, which is infinite past the last one."""
    return plan.reservations[index]["end"] if index < len(plan.reservations) else np.inf


@inlined
def present(now: float, duration: float) -> Period:
    """Return the period of a job that starts now. No booking has begun yet."""
    return Period(now, now + duration, -np.inf)


@called
def fits(
    plan: Plan, placer: Placer, job: int, free: np.ndarray, among: np.ndarray, period: Period
) -> bool:
    """Say whether the job of the search fits on some of the units `among`, and if so place it."""
    request = placer.requests[job]
    survey(plan, placer, request, free, among, period)
    return placement.choose(placer, request)


@called
def fits_now(
    plan: Plan,
    placer: Placer,
    job: int,
    free: np.ndarray,
    open_units: np.ndarray,
    idle: np.ndarray,
    period: Period,
) -> bool:
    """Do as `fits` does for the `open_units`, but look at only as many `idle` ones as it needs."""
    request = placer.requests[job]
    # The survey lists its units before it notes any room, so that set can serve as scratch.
    partly_used = placer.roomy
    bit_sets.write_difference(open_units, idle, partly_used)
    survey(plan, placer, request, free, partly_used, period)
    _survey_idle_units(plan, placer, request, free, idle, period)
    return placement.choose(placer, request)


@inlined
def fits_the_only_unit(
    plan: Plan, placer: Placer, job: int, free: np.ndarray, period: Period
) -> bool:
    """Do as `fits` does on a machine of one unit, such as a plain pool, without any choosing."""
    request = placer.requests[job]
    wanted = request["demand"][PROCESSORS]
    if not bit_sets.contains(placer.usable, 0):
        return False
    if _room(plan, placer, request, 0, free[0], period) < wanted:
        return False
    placement.forget_choice(placer)
    placement.take(placer, 0, wanted)
    return True


@inlined
def _survey_idle_units(
    plan: Plan, placer: Placer, request: Request, free: np.ndarray, idle: np.ndarray, period: Period
) -> None:
    """Note the room of idle units.

    Of like nodes that no booking touches, a job takes the first. So once those would hold all of
    it, the others are passed over. That keeps a large, half-empty machine quick.
    """
    next_kind = 0
    untouched = 0
    unit = bit_sets.next_common(placer.usable, idle, 0)
    while unit != NONE:
        if unit >= next_kind:
            next_kind = placer.units[unit]["next_kind"]
            untouched = 0
        most = placement.room_within(placer, request, unit, free[unit])
        room = _room(plan, placer, request, unit, free[unit], period)
        placement.note_room(placer, unit, room, free[unit, PROCESSORS])
        if room == most:
            untouched += 1
        is_enough = most == 0 or untouched * most >= request["demand"][PROCESSORS]
        may_skip = is_enough and not request["requires_units"]
        unit = bit_sets.next_common(placer.usable, idle, next_kind if may_skip else unit + 1)


@inlined
def survey(
    plan: Plan,
    placer: Placer,
    request: Request,
    free: np.ndarray,
    among: np.ndarray,
    period: Period,
) -> None:
    """Note the room of the usable units `among`, and take the others to have none."""
    count = bit_sets.list_common(placer.usable, among, placer.listed)
    placement.forget_room(placer)
    for unit in placer.listed[:count]:
        room = _room(plan, placer, request, unit, free[unit], period)
        if room:
            placement.note_room(placer, unit, room, free[unit, PROCESSORS])


@inlined
def revisit(
    plan: Plan, placer: Placer, request: Request, free: np.ndarray, unit: int, period: Period
) -> None:
    """Note the room of one unit anew."""
    room = _room(plan, placer, request, unit, free[unit], period)
    placement.note_room(placer, unit, room, free[unit, PROCESSORS])


@inlined
def _room(
    plan: Plan, placer: Placer, request: Request, unit: int, free: np.ndarray, period: Period
) -> float:
    """Return the room that a unit has for a job throughout a period, at whose start `free` is."""
    room = placement.room_within(placer, request, unit, free)
    if room == 0 or (not request["in_reservation"] and _is_reserved(plan, unit, period)):
        return 0.0
    record = plan.units[unit]
    index = record["latest"]
    if index == NONE:
        return room

    # A search only moves forward in time, so a booking stays in the way until it begins.
    search = placer.status[0]["searches"]
    if record["search"] == search and period.after < record["blocked_until"]:
        return 0.0
    blocked_until = -np.inf
    while index != NONE:
        piece = plan.pieces[index]
        if max(period.after, blocked_until) < piece["begin"] < period.end:
            spare_room = placement.room_within(placer, request, unit, piece["spare"])
            room = min(room, spare_room)
            if spare_room == 0:
                blocked_until = piece["begin"]
        index = piece["earlier"]
    record["search"] = search
    record["blocked_until"] = blocked_until
    return room


@inlined
def _is_reserved(plan: Plan, unit: int, period: Period) -> bool:
    for index in range(plan.status[0]["first_reservation"], len(plan.reservations)):
        reservation = plan.reservations[index]
        if reservation["soonest_begin"] >= period.end:
            break
        overlaps = reservation["begin"] < period.end and period.begin < reservation["end"]
        if overlaps and bit_sets.contains(plan.reserved[index], unit):
            return True
    return False


@inlined
def draft(
    plan: Plan, placer: Placer, job: int, free: np.ndarray, begin: float, takes_whole_nodes: bool
) -> None:
    """Write down the chosen units as the next booking, in place of any earlier draft."""
    index = plan.first_pieces[plan.status[0]["bookings"]]
    for unit in placer.chosen[: placer.status[0]["chosen"]]:
        piece = plan.pieces[index]
        piece["unit"] = unit
        piece["begin"] = begin
        placement.write_holding(placer, placer.requests[job], unit, piece["held"])
        if takes_whole_nodes and placer.units[unit]["is_node"]:
            piece["held"][PROCESSORS] = WHOLE_NODE
        for resource in range(len(piece["held"])):
            piece["spare"][resource] = free[unit, resource] - piece["held"][resource]
        index += 1
    plan.status[0]["drafted"] = index


@inlined
def book_draft(plan: Plan, duration: float) -> None:
    """Make the drafted booking, for this long."""
    status = plan.status[0]
    number = status["bookings"]
    first = plan.first_pieces[number]
    begin = plan.pieces[first]["begin"]
    end = begin + duration
    for index in range(first, status["drafted"]):
        piece = plan.pieces[index]
        unit = plan.units[piece["unit"]]
        _take_from_spares(plan, piece["unit"], piece["held"], begin, end, 1)
        piece["earlier"] = unit["latest"]
        unit["latest"] = index
    plan.first_pieces[number + 1] = status["drafted"]
    status["bookings"] += 1
    ordering.add(plan.changes, begin, 2 * number)
    ordering.add(plan.changes, end, 2 * number + 1)


@inlined
def count_start(plan: Plan, running: Running, slot: int, end: float, sign: int) -> None:
    """Allow for a job that runs from now until `end`, or with a `sign` of −1 no longer."""
    index = running.slots[slot]["first_piece"]
    while index != NONE:
        piece = running.pieces[index]
        _take_from_spares(plan, piece["unit"], piece["held"], -np.inf, end, sign)
        index = piece["next"]


@inlined
def _take_from_spares(
    plan: Plan, unit: int, held: np.ndarray, begin: float, end: float, sign: int
) -> None:
    index = plan.units[unit]["latest"]
    while index != NONE:
        piece = plan.pieces[index]
        if begin <= piece["begin"] < end:
            placement.add_resources(piece["spare"], held, -sign)
        index = piece["earlier"]
