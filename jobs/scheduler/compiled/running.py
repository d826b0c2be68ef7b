"""The running jobs, what they hold, and where a further job would go."""

import math
from typing import NamedTuple

import numpy as np

from somebus_sim.jobs.scheduler.compiled.ordering import Agenda, new_agenda
from somebus_sim.jobs.scheduler.problem import (
    JOB_COUNT,
    NONE,
    PROCESSORS,
    RESOURCE_COUNT,
    TOLERANCE,
    Jobs,
    Machine,
)
from somebus_sim.support.compilation import called, inlined

_SLOT = np.dtype([("job", "i8"), ("expected_end", "f8"), ("overruns", "i8")])


class Running(NamedTuple):
    """The running jobs. Each has a numbered *slot*, which is used again once the job has ended.

    Attributes:
        slots: A record for each slot.
        spare_slots: The free slots, from the index that is the number of running jobs on.
        ends: The slots by the true ends of their jobs.
        expected_ends: The slots by the ends that the scheduler expects.
        free: What is free on each unit.
        in_use: What each group of jobs holds, laid out like `Machine.limits`.
    """

    slots: np.ndarray
    spare_slots: np.ndarray
    ends: Agenda
    expected_ends: Agenda
    free: np.ndarray
    in_use: np.ndarray


class Placer(NamedTuple):
    """What is needed to place jobs on units. The first five arrays are those of the problem.

    Attributes:
        room: Scratch: how many of a job's processors each unit could take.
        taken: The answer of `place`: how many it does take.
    """

    demand: np.ndarray
    nodes: np.ndarray
    partition: np.ndarray
    partitions: np.ndarray
    is_node: np.ndarray
    room: np.ndarray
    taken: np.ndarray


def new_running(jobs: Jobs, machine: Machine) -> Running:
    """Return an idle machine."""
    # Each job takes a processor, except that those which already run may overfill the machine.
    processors = machine.capacity[:, PROCESSORS].sum()
    processors += machine.changes[..., PROCESSORS].clip(0).sum()
    already_running = np.count_nonzero(~np.isnan(jobs.started))
    slots = int(min(len(jobs.run), processors + already_running)) + 1
    return Running(
        slots=np.zeros(slots, _SLOT),
        spare_slots=np.arange(slots),
        ends=new_agenda(slots),
        expected_ends=new_agenda(slots),
        free=machine.capacity.copy(),
        in_use=np.zeros(machine.limits.shape),
    )


def new_placer(jobs: Jobs, machine: Machine) -> Placer:
    """Return a placer for these jobs."""
    units = len(machine.capacity)
    return Placer(
        demand=jobs.demand,
        nodes=jobs.nodes,
        partition=jobs.partition,
        partitions=machine.partitions,
        is_node=machine.is_node,
        room=np.zeros(units),
        taken=np.zeros(units),
    )


@inlined
def may_use(placer: Placer, job: int, unit: int) -> bool:
    """Say whether a job may run on a unit."""
    return placer.partitions[placer.partition[job], unit]


@inlined
def has_processors(placer: Placer, job: int, available: np.ndarray) -> bool:
    """Say whether the job's units have enough processors between them. If not, it cannot fit."""
    return _total(placer, job, available, PROCESSORS) >= placer.demand[job, PROCESSORS]


@inlined
def has_resources(placer: Placer, job: int, available: np.ndarray) -> bool:
    """Say the same of every resource."""
    for resource in range(RESOURCE_COUNT):
        needed = placer.demand[job, resource]
        if needed > 0 and _total(placer, job, available, resource) < needed:
            return False
    return True


@inlined
def _total(placer: Placer, job: int, available: np.ndarray, resource: int) -> float:
    total = 0.0
    for unit in range(len(available)):
        if may_use(placer, job, unit):
            total += max(available[unit, resource], 0.0) + TOLERANCE
    return total


@called
def place(placer: Placer, job: int, available: np.ndarray) -> bool:
    """Say whether a job fits in the `available` resources, and put its processors in `taken`.

    It goes on the fullest unit that holds all of it, or else on those with the most room.
    """
    room = placer.room
    for unit in range(len(room)):
        room[unit] = _room(placer, job, available, unit)
        placer.taken[unit] = 0.0

    missing = placer.demand[job, PROCESSORS]
    nodes = 0
    while missing > 0:
        unit = _roomiest(room, available)
        if room[unit] == 0:
            return False
        if placer.is_node[unit]:
            nodes += 1
        if nodes <= placer.nodes[job] or not placer.is_node[unit]:
            placer.taken[unit] = min(room[unit], missing)
            missing -= placer.taken[unit]
        room[unit] = 0.0
    return True


@inlined
def _room(placer: Placer, job: int, available: np.ndarray, unit: int) -> float:
    """Return how many of a job's processors a unit could take, with their GPUs and memory."""
    if not may_use(placer, job, unit) or available[unit, PROCESSORS] <= 0:
        return 0.0
    fraction = 1.0
    for resource in range(RESOURCE_COUNT):
        needed = placer.demand[job, resource]
        if needed > 0:
            fraction = min(fraction, (available[unit, resource] + TOLERANCE) / needed)
    return float(math.floor(max(fraction, 0.0) * placer.demand[job, PROCESSORS]))


@inlined
def _roomiest(room: np.ndarray, available: np.ndarray) -> int:
    """Return the unit with the most room. Of several, it is the one with fewest free processors."""
    best = 0
    for unit in range(1, len(room)):
        is_fuller = available[unit, PROCESSORS] < available[best, PROCESSORS]
        if room[unit] > room[best] or (room[unit] == room[best] and is_fuller):
            best = unit
    return best


@inlined
def overfill(placer: Placer, job: int) -> None:
    """Put all of a job on its first unit, whether it fits or not."""
    missing = placer.demand[job, PROCESSORS]
    for unit in range(len(placer.taken)):
        placer.taken[unit] = missing if may_use(placer, job, unit) else 0.0
        missing -= placer.taken[unit]


@inlined
def write_holding(placer: Placer, job: int, holding: np.ndarray) -> None:
    """Write into `holding` the resources on each unit that go with the processors in `taken`."""
    for unit in range(len(holding)):
        taken = placer.taken[unit]
        fraction = taken / placer.demand[job, PROCESSORS] if taken else 0.0
        for resource in range(RESOURCE_COUNT):
            holding[unit, resource] = fraction * placer.demand[job, resource]
        holding[unit, PROCESSORS] = taken  # free of rounding errors


@inlined
def add_resources(store: np.ndarray, amounts: np.ndarray, sign: int) -> None:
    """Add `amounts` to the resources of each unit, or with a `sign` of −1 take them away."""
    for unit in range(len(store)):
        for resource in range(RESOURCE_COUNT):
            store[unit, resource] += sign * amounts[unit, resource]


@inlined
def copy_resources(source: np.ndarray, target: np.ndarray) -> None:
    """Copy the resources of each unit."""
    for unit in range(len(source)):
        for resource in range(RESOURCE_COUNT):
            target[unit, resource] = source[unit, resource]


@inlined
def has_free_processor(free: np.ndarray) -> bool:
    """Say whether any job at all could start."""
    most = 0.0
    for unit in range(len(free)):
        most = max(most, free[unit, PROCESSORS])
    return most + TOLERANCE >= 1


@inlined
def count_in_groups(in_use: np.ndarray, groups: np.ndarray, demand: np.ndarray, sign: int) -> None:
    """Count a job with this `demand` towards its groups' limits, or with −1 no longer."""
    for group in groups:
        if group != NONE:
            in_use[group, JOB_COUNT] += sign
            for resource in range(RESOURCE_COUNT):
                in_use[group, resource] += sign * demand[resource]


@inlined
def is_over_a_limit(
    in_use: np.ndarray, limits: np.ndarray, groups: np.ndarray, demand: np.ndarray
) -> bool:
    """Say whether a further job of these groups would pass a limit. A group may always run one."""
    for group in groups:
        if group == NONE or not in_use[group, JOB_COUNT]:
            continue
        if in_use[group, JOB_COUNT] + 1 > limits[group, JOB_COUNT] + TOLERANCE:
            return True
        for resource in range(RESOURCE_COUNT):
            if in_use[group, resource] + demand[resource] > limits[group, resource] + TOLERANCE:
                return True
    return False
