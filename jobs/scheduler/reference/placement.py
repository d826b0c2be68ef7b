"""Choose the units on which a job runs. A *holding* is what a job has of each resource on each."""

import numpy as np

from somebus_sim.jobs.scheduler.problem import PROCESSORS, TOLERANCE, UNIT_RESOURCES, Problem


def place(problem: Problem, job: int, available: np.ndarray, free: np.ndarray) -> np.ndarray | None:
    """Return a job's holding within the `available` resources, or `None` if it does not fit.

    It takes its required units first, and then those with the most room for it. Of units with equal
    room it takes the lightest, and of those the one with the fewest `free` processors.
    """
    jobs = problem.jobs
    machine = problem.machine
    room = _room(problem, job, available)
    is_required = problem.node_sets.required[jobs.node_set[job]]
    if (room[is_required] == 0).any():
        return None

    wanted = jobs.demand[job, PROCESSORS]
    taken = np.zeros(len(room))
    nodes = 0
    for unit in np.lexsort((free[:, PROCESSORS], machine.weight, -room, ~is_required)):
        if machine.is_node[unit]:
            if nodes >= jobs.nodes[job]:
                continue
            nodes += 1
        taken[unit] = min(room[unit], wanted - taken.sum())
    if taken.sum() < wanted:
        return None
    return holding_of(problem, job, taken)


def _room(problem: Problem, job: int, available: np.ndarray) -> np.ndarray:
    """Return how many of a job's processors each unit could take, with their GPUs and memory."""
    jobs = problem.jobs
    is_node = problem.machine.is_node
    demand = jobs.demand[job, UNIT_RESOURCES]
    is_needed = demand > 0
    fractions = (available[:, is_needed] + TOLERANCE) / demand[is_needed]
    room = np.floor(fractions.min(axis=1).clip(0, 1) * demand[PROCESSORS])

    room[is_node] = np.minimum(room[is_node], jobs.widest[job])
    if jobs.is_exclusive[job]:
        is_in_use = available[:, PROCESSORS] < problem.machine.capacity[:, PROCESSORS]
        room[is_node & is_in_use] = 0
    room[~allowed_units(problem, job)] = 0
    return room


def holding_of(problem: Problem, job: int, taken: np.ndarray) -> np.ndarray:
    """Return the holding of a job that uses these processors. It gets whole cores or nodes."""
    machine = problem.machine
    demand = problem.jobs.demand[job, UNIT_RESOURCES]
    holding = np.outer(taken / demand[PROCESSORS], demand)
    holding[:, PROCESSORS] = np.ceil(taken / machine.threads) * machine.threads
    if problem.jobs.is_exclusive[job]:
        is_whole = machine.is_node & (taken > 0)
        holding[is_whole, PROCESSORS] = machine.capacity[is_whole, PROCESSORS]
    return holding


def allowed_units(problem: Problem, job: int) -> np.ndarray:
    """Say which units suit a job."""
    return problem.node_sets.allowed[problem.jobs.node_set[job]]


def units_of(holding: np.ndarray) -> np.ndarray:
    """Say on which units a holding lies."""
    return holding[:, PROCESSORS] > 0
