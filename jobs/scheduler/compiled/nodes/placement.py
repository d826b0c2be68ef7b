"""Choose a job's units, in a search that first notes how much room each unit has for it."""

import math
from typing import Any, NamedTuple

import numpy as np

from somebus_sim.jobs.scheduler.compiled.nodes import bit_sets
from somebus_sim.jobs.scheduler.problem import (
    PROCESSORS,
    TOLERANCE,
    UNIT_RESOURCES,
    Machine,
    Problem,
)
from somebus_sim.support.compilation import inlined

Request = Any  # a record of the type that `_request_type` returns

_UNIT = np.dtype(
    [
        ("processors", "f8"),
        ("threads", "f8"),
        ("weight", "f8"),
        ("next_kind", "i8"),  # the first later unit that differs from it
        ("room", "f8"),  # for the job of the present search, if the unit is `roomy`
        ("free", "f8"),  # its free processors when that room was noted
        ("taken", "f8"),  # the processors that the job which was last placed uses on it
        ("is_node", "?"),
        ("is_required", "?"),
    ],
    align=True,
)
_STATUS = np.dtype(
    [
        ("searches", "i8"),  # how many have begun
        ("room", "f8"),  # of all the roomy units
        ("chosen", "i8"),  # the length of that array
    ]
)


class Placer(NamedTuple):
    """What is needed to place jobs on units.

    Attributes:
        status: One record of counters.
        requests: A record for each job.
        units: A record for each unit.
        allowed, required: Those of `NodeSets`, as bit sets.
        usable: The units that the present search may use.
        roomy: Those of them that have room for its job.
        listed: Scratch, for the numbers of some units.
        chosen: The units of the job that was last placed.
    """

    status: np.ndarray
    requests: np.ndarray
    units: np.ndarray
    allowed: np.ndarray
    required: np.ndarray
    usable: np.ndarray
    roomy: np.ndarray
    listed: np.ndarray
    chosen: np.ndarray


def new_placer(problem: Problem) -> Placer:
    """Return a placer for a problem's jobs."""
    machine = problem.machine
    count = len(machine.capacity)
    units = np.zeros(count, _UNIT)
    units["processors"] = machine.capacity[:, PROCESSORS]
    units["threads"] = machine.threads
    units["weight"] = machine.weight
    units["is_node"] = machine.is_node
    units["next_kind"] = _next_kinds(machine)
    return Placer(
        status=np.zeros(1, _STATUS),
        requests=_requests(problem),
        units=units,
        allowed=bit_sets.packed(problem.node_sets.allowed),
        required=bit_sets.packed(problem.node_sets.required),
        usable=bit_sets.packed(np.zeros(count, bool)),
        roomy=bit_sets.packed(np.zeros(count, bool)),
        listed=np.empty(count, np.int64),
        chosen=np.empty(count, np.int64),
    )


def _next_kinds(machine: Machine) -> np.ndarray:
    """Return for each unit where its run of like nodes ends. A pool is like no other unit."""
    traits = np.column_stack([machine.capacity, machine.threads, machine.weight])
    both_are_nodes = machine.is_node[1:] & machine.is_node[:-1]
    is_like_the_next = (traits[1:] == traits[:-1]).all(axis=1) & both_are_nodes
    ends = np.append(np.flatnonzero(~is_like_the_next) + 1, len(traits))
    return ends[np.searchsorted(ends, np.arange(len(traits)), "right")]


def _request_type(resource_count: int) -> np.dtype:
    """Return the type of a request.

    The number of resources is part of the type, so that the compiler unrolls the loops over them.
    """
    fields = [
        ("demand", "f8", (resource_count,)),
        ("nodes", "f8"),
        ("widest", "f8"),
        ("narrowest", "f8"),  # a unit with less room for the job is of no use to it
        ("node_set", "i8"),
        ("is_exclusive", "?"),
        ("in_reservation", "?"),
        ("requires_units", "?"),
    ]
    return np.dtype(fields, align=True)


def _requests(problem: Problem) -> np.ndarray:
    jobs = problem.jobs
    node_sets = problem.node_sets
    requests = np.zeros(len(jobs.run), _request_type(problem.machine.resource_count))
    requests["demand"] = jobs.demand[:, UNIT_RESOURCES]
    requests["nodes"] = jobs.nodes
    requests["widest"] = jobs.widest
    requests["narrowest"] = _narrowest_pieces(problem)
    requests["node_set"] = jobs.node_set
    requests["is_exclusive"] = jobs.is_exclusive
    requests["in_reservation"] = node_sets.in_reservation[jobs.node_set]
    requests["requires_units"] = node_sets.required.sum(axis=1)[jobs.node_set] > 0
    return requests


def _narrowest_pieces(problem: Problem) -> np.ndarray:
    """Return the fewest processors that each job has on one unit, even if its others are full."""
    jobs = problem.jobs
    sizes = problem.node_sets.allowed * problem.machine.capacity[:, PROCESSORS]
    largest = sizes.max(axis=1)[jobs.node_set]
    largest = np.where(_may_use_a_pool(problem), largest, np.minimum(largest, jobs.widest))
    on_others = (most_pieces(problem) - 1) * largest
    return np.maximum(jobs.demand[:, PROCESSORS] - on_others, 1)


def most_pieces(problem: Problem) -> np.ndarray:
    """Return the most units over which each job could be spread."""
    jobs = problem.jobs
    units = problem.node_sets.allowed.sum(axis=1)[jobs.node_set]
    most = np.minimum(units, jobs.demand[:, PROCESSORS])
    return np.where(_may_use_a_pool(problem), most, np.minimum(most, jobs.nodes))


def _may_use_a_pool(problem: Problem) -> np.ndarray:
    pools = problem.node_sets.allowed[:, ~problem.machine.is_node]
    return pools.sum(axis=1)[problem.jobs.node_set] > 0


@inlined
def begin_search(placer: Placer, request: Request, closed: np.ndarray) -> None:
    """Begin to look for a job's units, among those that suit it and are not `closed`."""
    placer.status[0]["searches"] += 1
    bit_sets.write_difference(placer.allowed[request["node_set"]], closed, placer.usable)
    forget_room(placer)


@inlined
def forget_room(placer: Placer) -> None:
    """Take no unit to have room."""
    bit_sets.clear(placer.roomy)
    placer.status[0]["room"] = 0.0


@inlined
def room_within(placer: Placer, request: Request, unit: int, available: np.ndarray) -> float:
    """Return how many of a job's processors a unit could take, with their GPUs and memory."""
    if available[PROCESSORS] < request["narrowest"] - TOLERANCE:
        return 0.0
    demand = request["demand"]
    fraction = 1.0
    for resource in range(len(demand)):
        if demand[resource] > 0 and available[resource] < demand[resource]:
            fraction = min(fraction, (available[resource] + TOLERANCE) / demand[resource])
    room = float(math.floor(fraction * demand[PROCESSORS]))

    record = placer.units[unit]
    if record["is_node"]:
        if request["is_exclusive"] and available[PROCESSORS] < record["processors"]:
            return 0.0
        room = min(room, request["widest"])
    return room if room >= request["narrowest"] else 0.0


@inlined
def note_room(placer: Placer, unit: int, room: float, free: float) -> None:
    """Note a unit's room for the job of the search, in place of what was noted before."""
    record = placer.units[unit]
    if bit_sets.contains(placer.roomy, unit):
        placer.status[0]["room"] -= record["room"]
    placer.status[0]["room"] += room
    bit_sets.put(placer.roomy, unit, room > 0)
    record["room"] = room
    record["free"] = free


@inlined
def has_enough_room(placer: Placer, request: Request) -> bool:
    """Say whether the units have enough room between them. If not, the job does not fit."""
    return placer.status[0]["room"] >= request["demand"][PROCESSORS]


@inlined
def choose(placer: Placer, request: Request) -> bool:
    """Choose among the units that have room, as `reference.placement.place` does.

    Say whether the job fits. If it does, its units are then the `chosen` ones.
    """
    required = placer.required[request["node_set"]]
    if not has_enough_room(placer, request) or not bit_sets.is_within(required, placer.roomy):
        return False
    units = placer.units
    heap = placer.listed
    count = bit_sets.list_common(placer.roomy, placer.roomy, heap)
    for unit in heap[:count]:
        units[unit]["is_required"] = request["requires_units"] and bit_sets.contains(required, unit)
    for position in range(count // 2 - 1, -1, -1):
        _sift_down(units, heap, count, position)

    forget_choice(placer)
    missing = request["demand"][PROCESSORS]
    nodes = 0
    while count:
        unit = heap[0]
        if units[unit]["is_node"]:
            nodes += 1
        if nodes <= request["nodes"] or not units[unit]["is_node"]:
            take(placer, unit, min(units[unit]["room"], missing))
            missing -= units[unit]["taken"]
            if missing <= 0:
                return True
        count -= 1
        heap[0] = heap[count]
        _sift_down(units, heap, count, 0)
    return False


@inlined
def _sift_down(units: np.ndarray, heap: np.ndarray, count: int, position: int) -> None:
    """Move an entry down a binary heap, whose best unit is at the top, to where it belongs."""
    unit = heap[position]
    while 2 * position + 1 < count:
        child = 2 * position + 1
        if child + 1 < count and _is_better(units, heap[child + 1], heap[child]):
            child += 1
        if not _is_better(units, heap[child], unit):
            break
        heap[position] = heap[child]
        position = child
    heap[position] = unit


@inlined
def _is_better(units: np.ndarray, unit: int, other: int) -> bool:
    own = units[unit]
    others = units[other]
    if own["is_required"] != others["is_required"]:
        return own["is_required"]
    if own["room"] != others["room"]:
        return own["room"] > others["room"]
    if own["weight"] != others["weight"]:
        return own["weight"] < others["weight"]
    if own["free"] != others["free"]:
        return own["free"] < others["free"]
    return unit < other


@inlined
def forget_choice(placer: Placer) -> None:
    """Let no unit be chosen."""
    status = placer.status[0]
    for unit in placer.chosen[: status["chosen"]]:
        placer.units[unit]["taken"] = 0.0
    status["chosen"] = 0


@inlined
def take(placer: Placer, unit: int, processors: float) -> None:
    """Add a unit to the chosen ones."""
    status = placer.status[0]
    placer.units[unit]["taken"] = processors
    placer.chosen[status["chosen"]] = unit
    status["chosen"] += 1


@inlined
def write_holding(placer: Placer, request: Request, unit: int, held: np.ndarray) -> None:
    """Write into `held` what a job gets of each resource on one of its chosen units."""
    record = placer.units[unit]
    demand = request["demand"]
    fraction = record["taken"] / demand[PROCESSORS]
    for resource in range(len(demand)):
        held[resource] = fraction * demand[resource]
    held[PROCESSORS] = math.ceil(record["taken"] / record["threads"]) * record["threads"]
    if request["is_exclusive"] and record["is_node"]:
        held[PROCESSORS] = record["processors"]


@inlined
def add_resources(store: np.ndarray, amounts: np.ndarray, sign: int) -> None:
    """Add `amounts` to the resources of one unit, or with a `sign` of −1 take them away."""
    for resource in range(len(amounts)):
        store[resource] += sign * amounts[resource]


@inlined
def copy_resources(source: np.ndarray, target: np.ndarray) -> None:
    """Copy the resources of every unit."""
    for unit in range(len(source)):
        for resource in range(source.shape[1]):
            target[unit, resource] = source[unit, resource]
