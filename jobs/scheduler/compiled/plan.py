"""The compiled scheduler's plan: what will be free on each unit, as a step function of time."""

import math
from typing import NamedTuple

import numpy as np

from somebus_sim.jobs.scheduler.problem import SLACK, SLURM, Jobs, Machine, Policy, end_of_batch
from somebus_sim.support.compilation import inlined

RELEASES = 100  # when more jobs run, their expected ends are rounded up to this many moments
_STEPS = 400


class Plan(NamedTuple):
    """`free[step]` holds from `times[step]` on, for the first `steps[0]` steps.

    `taken` is the answer of `place`: the processors on each unit. The other arrays are scratch.
    """

    steps: np.ndarray
    times: np.ndarray
    free: np.ndarray
    least: np.ndarray
    room: np.ndarray
    taken: np.ndarray


def new_plan(units: int) -> Plan:
    """Return an empty plan."""
    free, least = np.zeros((_STEPS, units, 3)), np.zeros((units, 3))
    return Plan(
        np.zeros(1, np.int64), np.zeros(_STEPS), free, least, np.zeros(units), np.zeros(units)
    )


@inlined
def place(plan: Plan, jobs: Jobs, machine: Machine, job: int, available: np.ndarray) -> bool:
    """Say whether the job fits, on the fullest unit that holds it, or on the roomiest."""
    wanted, total = jobs.demand[job, 0], 0.0
    for unit in range(len(plan.room)):
        share = 1.0 if machine.places[jobs.place[job], unit] else 0.0
        for resource in range(3):
            if jobs.demand[job, resource] > 0 and share > 0:
                share = min(share, (available[unit, resource] + SLACK) / jobs.demand[job, resource])
        plan.room[unit], plan.taken[unit] = math.floor(max(share, 0.0) * wanted), 0.0
        total += plan.room[unit]
    nodes = 0
    while total >= wanted > 0 and nodes < jobs.nodes[job]:
        unit = 0
        for other in range(1, len(plan.room)):
            is_snugger = (
                plan.room[other] == plan.room[unit] and available[other, 0] < available[unit, 0]
            )
            if plan.room[other] > plan.room[unit] or is_snugger:
                unit = other
        plan.taken[unit] = min(plan.room[unit], wanted)
        wanted -= plan.taken[unit]
        plan.room[unit] = 0.0
        nodes += machine.is_node[unit]
    return wanted == 0


@inlined
def add(store: np.ndarray, jobs: Jobs, job: int, taken: np.ndarray, sign: int) -> None:
    """Add to `store` what a job holds with the processors `taken`, or with −1 take it away."""
    for unit in range(len(taken)):
        if taken[unit]:
            store[unit, 0] += sign * taken[unit]
            for resource in (1, 2):
                store[unit, resource] += (
                    sign * taken[unit] / jobs.demand[job, 0] * jobs.demand[job, resource]
                )


@inlined
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy the resources of each unit."""
    for unit in range(len(source)):
        for resource in range(3):
            target[unit, resource] = source[unit, resource]


@inlined
def fits_from(plan: Plan, jobs: Jobs, machine: Machine, job: int, first: int) -> bool:
    """Say whether the job fits for all its estimated time, if it starts at the step `first`."""
    copy(plan.free[first], plan.least)
    end, step = plan.times[first] + jobs.estimate[job], first + 1
    while step < plan.steps[0] and plan.times[step] < end:
        for unit in range(len(plan.least)):
            for resource in range(3):
                plan.least[unit, resource] = min(
                    plan.least[unit, resource], plan.free[step, unit, resource]
                )
        step += 1
    return place(plan, jobs, machine, job, plan.least)


@inlined
def book(plan: Plan, jobs: Jobs, machine: Machine, job: int, first: int, whole_nodes: bool) -> None:
    """Take what `place` chose out of the plan, from the step `first` to the job's estimated end."""
    end, last = plan.times[first] + jobs.estimate[job], first
    while last < plan.steps[0] and plan.times[last] < end:
        last += 1
    if plan.steps[0] < _STEPS and (last == plan.steps[0] or plan.times[last] > end):
        for step in range(plan.steps[0], last - 1, -1):
            plan.times[step] = plan.times[step - 1]
            copy(plan.free[step - 1], plan.free[step])
        plan.times[last] = end
        plan.steps[0] += 1
    for step in range(first, last):
        add(plan.free[step], jobs, job, plan.taken, -1)
        for unit in range(len(plan.taken) if whole_nodes else 0):
            if plan.taken[unit] and machine.is_node[unit]:
                plan.free[step, unit, 0] = -1.0


@inlined
def reserve(plan: Plan, jobs: Jobs, machine: Machine, policy: Policy, job: int) -> None:
    """Book the job at the first step at which it fits, or by Slurm's rule at its batch's last."""
    chosen, first_release, batch_end = 0, np.inf, np.inf
    for step in range(1, plan.steps[0]):
        if plan.times[step] > min(batch_end, plan.times[0] + policy.window):
            break
        if not _frees_resources(plan, machine, jobs.place[job], step):
            continue
        first_release = min(first_release, plan.times[step])
        if place(plan, jobs, machine, job, plan.free[step]) and fits_from(
            plan, jobs, machine, job, step
        ):
            chosen = step
            if policy.backfill != SLURM:
                break
            batch_end = min(batch_end, end_of_batch(first_release, plan.times[step]))
    if chosen and fits_from(plan, jobs, machine, job, chosen):
        book(plan, jobs, machine, job, chosen, policy.backfill == SLURM)


@inlined
def _frees_resources(plan: Plan, machine: Machine, row: int, step: int) -> bool:
    frees = False
    for unit in range(len(plan.room)):
        for resource in range(3 * machine.places[row, unit]):
            frees |= plan.free[step, unit, resource] > plan.free[step - 1, unit, resource] + SLACK
    return frees
