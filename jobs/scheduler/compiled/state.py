"""Everything that the compiled simulation reads and changes, and what a job's start or end does."""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from somebus_sim.jobs.scheduler import backfill
from somebus_sim.jobs.scheduler.compiled import fair_share, ordering, plan, queue, running
from somebus_sim.jobs.scheduler.problem import (
    EVENT,
    NONE,
    PROCESSORS,
    Jobs,
    Machine,
    Policy,
    Problem,
)
from somebus_sim.support.compilation import inlined

# The backfill rules. Compiled code applies the built-in ones, and returns to Python for any other.
NEVER, EARLIEST, SHORTEST, IN_PYTHON, SLURM, GREEDY = range(6)

_STATUS = np.dtype(
    [
        ("now", "f8"),
        ("next_round", "f8"),  # of backfilling, if the queue waits for one
        ("has_begun", "i8"),
        ("arrivals", "i8"),  # how many of each have happened
        ("changes", "i8"),
        ("events", "i8"),
        ("events_learned", "i8"),  # how many events `last_two` takes into account
        ("blocked", "i8"),  # the lengths of the arrays of these names
        ("contenders", "i8"),
        ("candidates", "i8"),
        ("reservations", "i8"),  # how many of the blocked jobs are in the plan
    ]
)
_JOB = np.dtype(
    [
        ("start", "f8"),
        ("estimate", "f8"),
        ("cautious_estimate", "f8"),
        ("conditions", "i8"),  # how many of its arrival and its parent's end are still to come
        ("first_child", "i8"),  # the jobs that depend on it, as a linked list
        ("next_sibling", "i8"),
    ]
)
_Arrays = TypeVar("_Arrays", Jobs, Machine)


class State(NamedTuple):
    """The state of a simulation.

    Attributes:
        rule: The backfill rule, as one of the constants above.
        status: One record of times and counters.
        records: A record for each job.
        arrivals: The jobs that are not running at the beginning, in order of arrival.
        events: The starts and ends so far.
        last_two: For each user, the latest job that has ended and the one before, or `NONE`.

    These serve one decision:
        is_closed: The units for which a job of higher priority is waiting.
        blocked: The jobs that are to get reservations.
        contenders: The lines of the queue whose jobs would fit now, but for the jobs ahead of them.
        candidates: The jobs that a rule in Python is asked about.
    """

    jobs: Jobs
    machine: Machine
    policy: Policy
    rule: int
    status: np.ndarray
    records: np.ndarray
    arrivals: np.ndarray
    events: np.ndarray
    last_two: np.ndarray
    queue: queue.Queue
    running: running.Running
    placer: running.Placer
    bookmark: plan.Bookmark
    plan: plan.Plan
    usage: fair_share.Usage
    is_closed: np.ndarray
    blocked: np.ndarray
    contenders: np.ndarray
    candidates: np.ndarray


def new_state(problem: Problem) -> State:
    """Return the state before the first event."""
    jobs = _with_fixed_types(problem.jobs)
    machine = _with_fixed_types(problem.machine)
    policy = _policy_with_fixed_types(problem.policy)
    rule = _rule_number(problem.backfill)
    associations = len(problem.shares.parent)

    status = np.zeros(1, _STATUS)
    status["now"] = problem.begin
    status["next_round"] = np.inf
    coming = np.flatnonzero(np.isnan(jobs.started))

    line_of_job = queue.lines_of(jobs, policy, reserves_for_each_kind=rule == SLURM)
    waiting = queue.new_queue(jobs, line_of_job, associations)
    idle = running.new_running(jobs, machine)
    most_blocked = int(min(len(waiting.lines), policy.depth)) + 1
    return State(
        jobs=jobs,
        machine=machine,
        policy=policy,
        rule=rule,
        status=status,
        records=_job_records(jobs),
        arrivals=coming[np.argsort(jobs.arrival[coming], kind="stable")],
        events=np.empty(2 * len(jobs.run), EVENT),
        last_two=np.full((associations, 2), NONE),
        queue=waiting,
        running=idle,
        placer=running.new_placer(jobs, machine),
        bookmark=plan.new_bookmark(len(machine.capacity)),
        plan=plan.new_plan(len(machine.capacity), len(idle.slots) + most_blocked),
        usage=fair_share.new_usage(problem.shares, problem.begin),
        is_closed=np.zeros(len(machine.capacity), bool),
        blocked=np.empty(most_blocked, np.int64),
        contenders=np.empty(most_blocked, np.int64),
        candidates=np.empty(len(jobs.run), np.int64),
    )


def _with_fixed_types(arrays: _Arrays) -> _Arrays:
    """Give each array one type and layout, since Numba would compile anew for any other."""
    types = {"is_node": bool, "partitions": bool}
    indices = ("partition", "association", "groups", "parent")
    fixed = []
    for name, array in zip(arrays._fields, arrays, strict=True):
        dtype: Any = np.int64 if name in indices else types.get(name, float)
        fixed.append(np.require(array, dtype, ["C_CONTIGUOUS", "WRITEABLE"]))
    return type(arrays)(*fixed)


def _policy_with_fixed_types(policy: Policy) -> Policy:
    types = Policy.__annotations__.values()
    return Policy._make(convert(value) for convert, value in zip(types, policy, strict=True))


def _rule_number(name: str) -> int:
    if name not in backfill.BACKFILLS:
        return {backfill.SLURM: SLURM, backfill.GREEDY: GREEDY}[name]
    built_in = (
        (backfill.never, NEVER),
        (backfill.earliest, EARLIEST),
        (backfill.shortest, SHORTEST),
    )
    for function, number in built_in:
        if backfill.BACKFILLS[name] is function:
            return number
    return IN_PYTHON


def _job_records(jobs: Jobs) -> np.ndarray:
    records = np.zeros(len(jobs.run), _JOB)
    records["start"] = np.nan
    records["estimate"] = jobs.estimate
    records["conditions"] = 1
    first_child = records["first_child"]
    next_sibling = records["next_sibling"]
    first_child[:] = NONE
    children = np.flatnonzero(jobs.parent != NONE)
    records["conditions"][children] += 1
    for child in reversed(children):
        next_sibling[child] = first_child[jobs.parent[child]]
        first_child[jobs.parent[child]] = child
    return records


@inlined
def start(state: State, job: int, time: float) -> int:
    """Start a job where it was last placed, and return its slot."""
    active = state.running
    slot = active.spare_slots[active.ends.size[0]]
    active.slots[slot]["job"] = job
    active.slots[slot]["overruns"] = 0
    record = state.records[job]
    record["start"] = time
    expected_run = max(record["estimate"], record["cautious_estimate"])
    ordering.add(active.ends, time + state.jobs.run[job], slot)
    running.write_holding(state.placer, job, state.plan.holdings[slot])
    expect_end(state, slot, time + expected_run)
    _count(state, job, slot, 1)
    _record_event(state, time, job, True)
    return slot


@inlined
def finish(state: State) -> int:
    """End the running job that is the first to end, and return it."""
    active = state.running
    slot = ordering.pop(active.ends)
    expected_end = active.slots[slot]["expected_end"]
    ordering.remove(active.expected_ends, expected_end, slot)
    plan.count_expected_end(state.bookmark, expected_end, state.plan.holdings[slot], -1)
    active.spare_slots[active.ends.size[0]] = slot
    job = active.slots[slot]["job"]
    _count(state, job, slot, -1)
    _record_event(state, state.status[0]["now"], job, False)
    return job


@inlined
def expect_end(state: State, slot: int, time: float) -> None:
    """Expect the running job in this slot to end at this time."""
    state.running.slots[slot]["expected_end"] = time
    ordering.add(state.running.expected_ends, time, slot)
    plan.count_expected_end(state.bookmark, time, state.plan.holdings[slot], 1)


@inlined
def pop_expected_end(state: State) -> int:
    """Take back the soonest expected end, and return the slot of its job."""
    time = ordering.soonest(state.running.expected_ends)
    slot = ordering.pop(state.running.expected_ends)
    plan.count_expected_end(state.bookmark, time, state.plan.holdings[slot], -1)
    return slot


@inlined
def _count(state: State, job: int, slot: int, sign: int) -> None:
    """Count a job towards the machine, its limits and its user's usage, or with −1 no longer."""
    demand = state.jobs.demand[job]
    running.add_resources(state.running.free, state.plan.holdings[slot], -sign)
    running.count_in_groups(state.running.in_use, state.jobs.groups[job], demand, sign)
    if state.policy.share_weight:
        user = state.jobs.association[job]
        now = state.status[0]["now"]
        fair_share.charge(state.usage, state.policy, user, now, sign * demand[PROCESSORS])


@inlined
def _record_event(state: State, time: float, job: int, is_start: bool) -> None:
    event = state.events[state.status[0]["events"]]
    event["time"] = time
    event["job"] = job
    event["is_start"] = is_start
    state.status[0]["events"] += 1
