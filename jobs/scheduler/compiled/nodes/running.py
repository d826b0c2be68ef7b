"""The running jobs, their pieces, and what they leave free.

A job that may preempt others sees their pieces as free. So what is free is kept in several *views*,
one for each set of ranks that some job may preempt. In the view `PLAIN`, nothing is preempted.
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.jobs.scheduler.compiled.nodes import bit_sets, placement
from somebus_sim.jobs.scheduler.compiled.nodes.placement import Placer
from somebus_sim.jobs.scheduler.compiled.ordering import Agenda, new_agenda
from somebus_sim.jobs.scheduler.problem import NONE, PROCESSORS, Problem
from somebus_sim.support.compilation import called, inlined

PLAIN = 0

_STATUS = np.dtype(
    [
        ("slots", "i8"),  # how many are in use
        ("spare_piece", "i8"),  # the first of the list of unused pieces
    ]
)
_SLOT = np.dtype(
    [
        ("job", "i8"),
        ("rank", "i8"),  # its column in `Running.is_victim`
        ("first_piece", "i8"),
        ("pieces", "i8"),
        ("began", "f8"),
        ("end", "f8"),
        ("expected_end", "f8"),
        ("overruns", "i8"),
    ]
)


class Running(NamedTuple):
    """The running jobs. Each has a numbered *slot*, which is used again once the job has ended.

    Attributes:
        status: One record of counters.
        slots: A record for each slot.
        spare_slots: The free slots, from the index that is the number of slots in use on.
        pieces: A record for each piece. Those of one job are a linked list.
        ends: The slots by the true ends of their jobs.
        expected_ends: The slots by the ends that the scheduler expects.
        is_victim: For each view, the ranks that it takes to be preempted. The last column is for
            the jobs that never are.
        free: For each view, what is free on each unit.
        open: For each view, the units with a free processor.
        processors: What each unit has in all.
        idle: The units that have all of them free.
    """

    status: np.ndarray
    slots: np.ndarray
    spare_slots: np.ndarray
    pieces: np.ndarray
    ends: Agenda
    expected_ends: Agenda
    is_victim: np.ndarray
    free: np.ndarray
    open: np.ndarray
    processors: np.ndarray
    idle: np.ndarray


def views_of(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Return `Running.is_victim`, and the view of each rank."""
    ranks = len(problem.preemption.preempts) + 1  # with that of the jobs which take no part
    preempts = np.zeros((ranks, ranks), bool)
    preempts[:-1, :-1] = problem.preemption.preempts
    views = {(False,) * ranks: PLAIN}
    view_of_rank = [views.setdefault(tuple(row), len(views)) for row in preempts.tolist()]
    return np.array(list(views)), np.array(view_of_rank)


def _piece_type(resource_count: int) -> np.dtype:
    return np.dtype([("unit", "i8"), ("next", "i8"), ("held", "f8", (resource_count,))])


def new_running(problem: Problem) -> Running:
    """Return an idle machine."""
    capacity = problem.machine.capacity
    # Each piece takes a processor. But a job takes its place before its victims have left it, and
    # the jobs that already run may overfill the machine.
    places = 2 * capacity[:, PROCESSORS].sum()
    already_running = np.count_nonzero(~np.isnan(problem.jobs.started))
    slots = int(min(len(problem.jobs.run), places + already_running)) + 1
    most_pieces = min(placement.most_pieces(problem).sum(), places)
    piece_count = int(most_pieces) + already_running + len(problem.pieces) + 1
    pieces = np.zeros(piece_count, _piece_type(problem.machine.resource_count))
    pieces["next"] = np.arange(1, len(pieces) + 1)

    is_victim, _ = views_of(problem)
    free = np.tile(capacity.astype(float), (len(is_victim), 1, 1))
    return Running(
        status=np.zeros(1, _STATUS),
        slots=np.zeros(slots, _SLOT),
        spare_slots=np.arange(slots),
        pieces=pieces,
        ends=new_agenda(slots),
        expected_ends=new_agenda(slots),
        is_victim=is_victim,
        free=free,
        open=bit_sets.packed(free[..., PROCESSORS] > 0),
        processors=free[PLAIN, :, PROCESSORS].copy(),
        idle=bit_sets.packed(np.ones(len(capacity), bool)),
    )


@called
def occupy(running: Running, placer: Placer, job: int, rank: int) -> int:
    """Give a job the units that were last chosen, and return its slot."""
    status = running.status[0]
    number = running.spare_slots[status["slots"]]
    status["slots"] += 1
    slot = running.slots[number]
    slot["job"] = job
    slot["rank"] = rank
    slot["first_piece"] = NONE
    slot["pieces"] = placer.status[0]["chosen"]
    for unit in placer.chosen[: slot["pieces"]]:
        index = status["spare_piece"]
        piece = running.pieces[index]
        status["spare_piece"] = piece["next"]
        piece["next"] = slot["first_piece"]
        slot["first_piece"] = index
        piece["unit"] = unit
        placement.write_holding(placer, placer.requests[job], unit, piece["held"])
        _add_to_free(running, rank, unit, piece["held"], -1)
    return number


@inlined
def vacate(running: Running, number: int) -> None:
    """Free a slot and its pieces."""
    status = running.status[0]
    slot = running.slots[number]
    index = slot["first_piece"]
    while index != NONE:
        piece = running.pieces[index]
        _add_to_free(running, slot["rank"], piece["unit"], piece["held"], 1)
        following = piece["next"]
        piece["next"] = status["spare_piece"]
        status["spare_piece"] = index
        index = following
    status["slots"] -= 1
    running.spare_slots[status["slots"]] = number


@inlined
def _add_to_free(running: Running, rank: int, unit: int, held: np.ndarray, sign: int) -> None:
    for view in range(len(running.free)):
        if not running.is_victim[view, rank]:
            placement.add_resources(running.free[view, unit], held, sign)
    _update_sets(running, unit)


@inlined
def _update_sets(running: Running, unit: int) -> None:
    for view in range(len(running.free)):
        bit_sets.put(running.open[view], unit, running.free[view, unit, PROCESSORS] > 0)
    is_idle = running.free[PLAIN, unit, PROCESSORS] == running.processors[unit]
    bit_sets.put(running.idle, unit, is_idle)


@inlined
def change_capacity(running: Running, processors: np.ndarray) -> None:
    """Add processors to each unit, as when an outage ends."""
    for unit in range(len(processors)):
        for view in range(len(running.free)):
            running.free[view, unit, PROCESSORS] += processors[unit]
        _update_sets(running, unit)


@inlined
def add_holding(running: Running, slot: int, store: np.ndarray, sign: int) -> None:
    """Add what a running job holds to the resources of each unit, or with −1 take it away."""
    index = running.slots[slot]["first_piece"]
    while index != NONE:
        piece = running.pieces[index]
        placement.add_resources(store[piece["unit"]], piece["held"], sign)
        index = piece["next"]


@inlined
def runs_on(running: Running, slot: int, units: np.ndarray) -> bool:
    """Say whether a running job has a piece on any of these units."""
    index = running.slots[slot]["first_piece"]
    while index != NONE:
        if bit_sets.contains(units, running.pieces[index]["unit"]):
            return True
        index = running.pieces[index]["next"]
    return False


@inlined
def has_open_unit(running: Running, closed: np.ndarray) -> bool:
    """Say whether any job at all could start on the units that are not `closed`."""
    has_any = False
    for view in range(len(running.open)):
        has_any |= not bit_sets.is_within(running.open[view], closed)
    return has_any
