"""The scheduler's plan: what it expects to be free on each unit, as a step function of time.

Steps are added only as far ahead as some reservation needs them. Beyond the last step resources
only come free, so a job that fits up to there fits for good. That keeps a decision cheap with
thousands of running jobs, and yet every expected end is exact.
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.jobs.scheduler.compiled import ordering
from somebus_sim.jobs.scheduler.compiled.ordering import Agenda
from somebus_sim.jobs.scheduler.compiled.running import (
    Placer,
    add_resources,
    copy_resources,
    has_processors,
    may_use,
    place,
    write_holding,
)
from somebus_sim.jobs.scheduler.problem import (
    NONE,
    PROCESSORS,
    RESOURCE_COUNT,
    TOLERANCE,
    WHOLE_NODE,
    end_of_batch,
)
from somebus_sim.support.compilation import inlined

PRESENT = 0  # the first step


class Plan(NamedTuple):
    """The plan of one decision.

    Attributes:
        steps: How many steps there are so far, which is 0 until the plan is drawn up.
        times: When each step begins.
        free: What is free on each unit during each step.
        holdings: What a job has on each unit: a row for each slot of `Running`, and after those a
            row for each reservation.
        releases: The rows of `holdings` that come free after the last step.
        least: Scratch.
    """

    steps: np.ndarray
    times: np.ndarray
    free: np.ndarray
    holdings: np.ndarray
    releases: Agenda
    least: np.ndarray


def new_plan(units: int, holders: int) -> Plan:
    """Return an empty plan, for at most this many running jobs and reservations together."""
    steps = holders + 1
    return Plan(
        steps=np.zeros(1, np.int64),
        times=np.empty(steps),
        free=np.empty((steps, units, RESOURCE_COUNT)),
        holdings=np.empty((holders, units, RESOURCE_COUNT)),
        releases=ordering.new_agenda(holders),
        least=np.empty((units, RESOURCE_COUNT)),
    )


@inlined
def draw_up(plan: Plan, now: float, free: np.ndarray, expected_ends: Agenda) -> None:
    """Begin a plan in which nothing is reserved."""
    plan.steps[0] = 1
    plan.times[PRESENT] = now
    copy_resources(free, plan.free[PRESENT])
    ordering.copy_agenda(expected_ends, plan.releases)


@inlined
def fits(plan: Plan, placer: Placer, job: int, first: int, duration: float) -> bool:
    """Say whether a job fits for this long from the step `first`, and if so `place` it."""
    least = plan.least
    copy_resources(plan.free[first], least)
    end = plan.times[first] + duration
    step = first + 1
    while step < plan.steps[0] and plan.times[step] < end:
        for unit in range(len(least)):
            for resource in range(RESOURCE_COUNT):
                least[unit, resource] = min(least[unit, resource], plan.free[step, unit, resource])
        step += 1
    return place(placer, job, least)


@inlined
def book(plan: Plan, row: int, first: int, duration: float) -> None:
    """Take a row of `holdings` out of the plan, for this long from the step `first`."""
    end = plan.times[first] + duration
    stop = first
    while stop < plan.steps[0] and plan.times[stop] < end:
        stop += 1
    if stop == plan.steps[0]:
        ordering.add(plan.releases, end, row)
    elif plan.times[stop] > end:
        _insert_step(plan, stop, end)
    for step in range(first, stop):
        add_resources(plan.free[step], plan.holdings[row], -1)


@inlined
def reserve(
    plan: Plan,
    placer: Placer,
    job: int,
    row: int,
    duration: float,
    window: float,
    as_slurm_does: bool,
) -> None:
    """Book a job for the first time at which it fits, or for the last of Slurm's batch.

    What it will hold goes into this `row` of `holdings`.
    """
    holding = plan.holdings[row]
    horizon = plan.times[PRESENT] + window
    first_release = np.inf
    chosen = NONE
    step = PRESENT
    while _reach_next_step(plan, step, horizon):
        step += 1
        if first_release == np.inf and _is_release(plan, placer, job, step):
            first_release = plan.times[step]
        if not has_processors(placer, job, plan.free[step]):
            continue
        if not _is_release(plan, placer, job, step) or not fits(plan, placer, job, step, duration):
            continue
        chosen = step
        write_holding(placer, job, holding)
        if not as_slurm_does:
            break
        horizon = min(horizon, end_of_batch(first_release, plan.times[step]))
    if chosen == NONE:
        return

    if as_slurm_does:
        for unit in range(len(holding)):
            if placer.is_node[unit] and holding[unit, PROCESSORS]:
                holding[unit, PROCESSORS] = WHOLE_NODE
    book(plan, row, chosen, duration)


@inlined
def _reach_next_step(plan: Plan, step: int, horizon: float) -> bool:
    """Say whether a step follows this one no later than `horizon`, and add it if it is new."""
    following = step + 1
    if following < plan.steps[0]:
        return plan.times[following] <= horizon
    time = ordering.soonest(plan.releases)
    if time == np.inf or time > horizon:
        return False
    plan.steps[0] += 1
    plan.times[following] = time
    copy_resources(plan.free[step], plan.free[following])
    while ordering.soonest(plan.releases) == time:
        add_resources(plan.free[following], plan.holdings[ordering.pop(plan.releases)], 1)
    return True


@inlined
def _insert_step(plan: Plan, position: int, time: float) -> None:
    """Split the step before `position` in two, at this time."""
    for step in range(plan.steps[0], position - 1, -1):
        plan.times[step] = plan.times[step - 1]
        copy_resources(plan.free[step - 1], plan.free[step])
    plan.times[position] = time
    plan.steps[0] += 1


@inlined
def _is_release(plan: Plan, placer: Placer, job: int, step: int) -> bool:
    """Say whether a unit of the job gets more of some resource at this step."""
    for unit in range(len(plan.least)):
        if not may_use(placer, job, unit):
            continue
        for resource in range(RESOURCE_COUNT):
            before = max(plan.free[step - 1, unit, resource], -1.0)  # a reserved node is far below
            if plan.free[step, unit, resource] > before + TOLERANCE:
                return True
    return False
