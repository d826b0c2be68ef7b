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
    has_resources,
    may_use,
    place,
    write_holding,
)
from somebus_sim.jobs.scheduler.problem import (
    PROCESSORS,
    RESOURCE_COUNT,
    TOLERANCE,
    WHOLE_NODE,
    end_of_batch,
)
from somebus_sim.support.compilation import called, inlined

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
        least, openings: Scratch.
    """

    steps: np.ndarray
    times: np.ndarray
    free: np.ndarray
    holdings: np.ndarray
    releases: Agenda
    least: np.ndarray
    openings: np.ndarray


class Bookmark(NamedTuple):
    """Where the last search for EASY's reservation ended, so that the next one can begin there.

    The reservation seldom moves far between two decisions, but thousands of running jobs may be
    expected to end before it.

    Attributes:
        time: The time of the last reservation, as the only entry.
        released: What the running jobs that are expected to end by then hold on each unit.
    """

    time: np.ndarray
    released: np.ndarray


def new_bookmark(units: int) -> Bookmark:
    """Return a bookmark that lies before every expected end."""
    return Bookmark(time=np.full(1, -np.inf), released=np.zeros((units, RESOURCE_COUNT)))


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
        openings=np.empty(steps, np.int64),
    )


@inlined
def begin(plan: Plan, now: float, free: np.ndarray) -> None:
    """Begin a plan that knows only the present."""
    plan.steps[0] = 1
    plan.times[PRESENT] = now
    copy_resources(free, plan.free[PRESENT])
    plan.releases.size[0] = 0


@inlined
def draw_up(plan: Plan, now: float, free: np.ndarray, expected_ends: Agenda) -> None:
    """Begin a plan that knows when the running jobs are expected to end."""
    begin(plan, now, free)
    ordering.copy_agenda(expected_ends, plan.releases)


@called
def fits(plan: Plan, placer: Placer, job: int, first: int, duration: float) -> bool:
    """Say whether a job fits for this long from the step `first`, and if so `place` it."""
    least = plan.least
    copy_resources(plan.free[first], least)
    end = plan.times[first] + duration
    step = first + 1
    while _is_before(plan, step, end):
        for unit in range(len(least)):
            for resource in range(RESOURCE_COUNT):
                least[unit, resource] = min(least[unit, resource], plan.free[step, unit, resource])
        step += 1
    return has_processors(placer, job, least) and place(placer, job, least)


@inlined
def book(plan: Plan, row: int, first: int, duration: float) -> None:
    """Take a row of `holdings` out of the plan, for this long from the step `first`."""
    end = plan.times[first] + duration
    stop = first
    while _is_before(plan, stop, end):
        stop += 1
    if stop == plan.steps[0]:
        ordering.add(plan.releases, end, row)
    elif plan.times[stop] > end:
        _insert_step(plan, stop, end)
    for step in range(first, stop):
        add_resources(plan.free[step], plan.holdings[row], -1)


@called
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
    count = _list_openings(plan, placer, job, duration, window, as_slurm_does)
    for index in range(count - 1, -1, -1):
        step = plan.openings[index]
        if not fits(plan, placer, job, step, duration):
            continue
        holding = plan.holdings[row]
        write_holding(placer, job, holding)
        for unit in range(len(holding)):
            if as_slurm_does and placer.is_node[unit] and holding[unit, PROCESSORS]:
                holding[unit, PROCESSORS] = WHOLE_NODE
        book(plan, row, step, duration)
        return


@inlined
def _list_openings(
    plan: Plan, placer: Placer, job: int, duration: float, window: float, as_slurm_does: bool
) -> int:
    """Write into `openings` the steps for which a job might be booked, and return their number.

    The first is the first step at which it fits. By Slurm's rule, the later steps of that batch
    follow, as far as the job's units have enough resources between them for all its duration.
    """
    horizon = plan.times[PRESENT] + window
    first_release = np.inf
    count = 0
    step = PRESENT
    shortage = PRESENT  # the steps from `step` up to this one are known to have enough
    while _reach_next_step(plan, step, horizon):
        step += 1
        if first_release == np.inf and _is_release(plan, placer, job, step):
            first_release = plan.times[step]

        end = plan.times[step] + duration
        shortage = max(shortage, step)
        while _is_before(plan, shortage, end) and has_resources(placer, job, plan.free[shortage]):
            shortage += 1
        if _is_before(plan, shortage, end) or not _is_release(plan, placer, job, step):
            continue
        if count == 0 and not fits(plan, placer, job, step, duration):
            continue

        plan.openings[count] = step
        count += 1
        if not as_slurm_does:
            break
        if count == 1:
            horizon = min(horizon, end_of_batch(first_release, plan.times[step]))
    return count


@inlined
def reserve_alone(
    plan: Plan, placer: Placer, job: int, expected_ends: Agenda, bookmark: Bookmark, window: float
) -> None:
    """Do as `reserve` does for EASY, on a plan just begun that will get no other reservation.

    This is the usual case, and one further step is then enough. Before the reservation and after
    it resources only come free, which cannot stop any job from being backfilled.
    """
    step = PRESENT + 1
    free = plan.free[step]
    copy_resources(plan.free[PRESENT], free)
    add_resources(free, bookmark.released, 1)

    # Go back in time from the bookmark until the job lacks processors. It cannot fit any earlier.
    still_running = ordering.count_later(expected_ends, bookmark.time[0])
    while still_running < expected_ends.size[0] and has_processors(placer, job, free):
        add_resources(free, plan.holdings[expected_ends.items[still_running]], -1)
        still_running += 1

    # Then go forward until it fits.
    horizon = plan.times[PRESENT] + window
    for position in range(still_running - 1, -1, -1):
        time = expected_ends.times[position]
        if time > horizon:
            return
        add_resources(free, plan.holdings[expected_ends.items[position]], 1)
        if position and expected_ends.times[position - 1] == time:
            continue
        if has_processors(placer, job, free) and place(placer, job, free):
            write_holding(placer, job, plan.least)
            add_resources(free, plan.least, -1)
            plan.times[step] = time
            plan.steps[0] += 1
            _move_bookmark(bookmark, time, expected_ends, plan.holdings)
            return


@inlined
def _move_bookmark(
    bookmark: Bookmark, time: float, expected_ends: Agenda, holdings: np.ndarray
) -> None:
    old = ordering.count_later(expected_ends, bookmark.time[0])
    new = ordering.count_later(expected_ends, time)
    sign = 1 if time > bookmark.time[0] else -1
    for position in range(min(old, new), max(old, new)):
        add_resources(bookmark.released, holdings[expected_ends.items[position]], sign)
    bookmark.time[0] = time


@inlined
def count_expected_end(bookmark: Bookmark, time: float, holding: np.ndarray, sign: int) -> None:
    """Note that a `holding` is expected to come free at this time, or with −1 no longer."""
    if time <= bookmark.time[0]:
        add_resources(bookmark.released, holding, sign)


@inlined
def _is_before(plan: Plan, step: int, time: float) -> bool:
    """Say whether there is such a step, and it begins before this time."""
    return step < plan.steps[0] and plan.times[step] < time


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
