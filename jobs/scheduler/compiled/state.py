"""Everything that the compiled simulation reads and changes, and what a job's start or end does."""

import math
from typing import NamedTuple

import numpy as np

from somebus_sim.jobs.scheduler import backfill
from somebus_sim.jobs.scheduler.compiled import fair_share, ordering, queue
from somebus_sim.jobs.scheduler.compiled.nodes import bit_sets, placement, plan, running, sweep
from somebus_sim.jobs.scheduler.problem import (
    EVENT,
    FATE,
    LIMIT,
    NONE,
    PIECE,
    START,
    TOLERANCE,
    Policy,
    Problem,
)
from somebus_sim.support.compilation import inlined

# The backfill rules. Compiled code applies the built-in ones, and returns to Python for any other.
NEVER, EARLIEST, SHORTEST, IN_PYTHON, SLURM, GREEDY = range(6)
# Between two looks at the room for events, each job may end, start and be preempted.
EVENTS_A_JOB = 3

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
        ("victims", "i8"),
        ("booked", "i8"),  # how many of the blocked jobs are in the plan
    ]
)
# The first fields are those of `Jobs`.
_GIVEN = ("arrival", "run", "limit", "estimate", "started", "charge")
_GIVEN_NUMBERS = ("association", "limit_set", "rank")
_JOB = np.dtype(
    [
        *((name, "f8") for name in _GIVEN),
        *((name, "i4") for name in _GIVEN_NUMBERS),
        ("view", "i4"),  # the one in which it sees the machine, if it may preempt
        ("start", "f8"),
        ("first_start", "f8"),
        ("time_left", "f8"),
        ("cautious_estimate", "f8"),
        ("conditions", "i4"),  # how many of its arrival and its parent's end are still to come
        ("first_child", "i4"),  # the jobs that depend on it, as a linked list
        ("next_sibling", "i4"),
        ("next_component", "i4"),  # of its heterogeneous job, as a linked list
        ("slot", "i4"),  # while a heterogeneous job is being placed
        ("is_component", "?"),
        ("is_suspended", "?"),
    ],
    align=True,
)
_CHANGE = np.dtype([("time", "f8"), ("row", "i8")])


class State(NamedTuple):
    """The state of a simulation.

    Attributes:
        rule: The backfill rule, as one of the constants above.
        status: One record of times and counters.
        jobs: A record for each job.
        demand, try_groups, limit_sets, most_tries, fates, known_pieces: As in the problem.
        claimed: That of `NodeSets`, as bit sets.
        change_times, changes: The machine's `capacity_events` as records, and its `changes`.
        arrivals: The jobs that are to join the queue, in order of arrival.
        returns: The preempted jobs, by the times at which they come back.
        events: The starts, preemptions and ends so far.
        last_two: For each user, the latest job that has ended and the one before, or `NONE`.
        in_use: The counters of the limits.

    These serve one decision:
        closed: The units for which a job of higher priority is waiting.
        tries: How many jobs of each group backfilling has tried.
        blocked: The jobs that are to get bookings.
        contenders: The lines of the queue whose jobs might fit now, but for the jobs ahead of them.
        candidates: The jobs that a rule in Python is asked about.
        victims, victim_keys: The slots of the jobs that one might preempt, and each slot's order.
    """

    policy: Policy
    rule: int
    status: np.ndarray
    jobs: np.ndarray
    demand: np.ndarray
    try_groups: np.ndarray
    limit_sets: np.ndarray
    most_tries: np.ndarray
    fates: np.ndarray
    known_pieces: np.ndarray
    claimed: np.ndarray
    change_times: np.ndarray
    changes: np.ndarray
    arrivals: np.ndarray
    returns: ordering.Agenda
    events: np.ndarray
    last_two: np.ndarray
    in_use: np.ndarray
    queue: queue.Queue
    running: running.Running
    placer: placement.Placer
    plan: plan.Plan
    sweep: sweep.Sweep
    usage: fair_share.Usage
    closed: np.ndarray
    tries: np.ndarray
    blocked: np.ndarray
    contenders: np.ndarray
    candidates: np.ndarray
    victims: np.ndarray
    victim_keys: np.ndarray


def new_state(problem: Problem) -> State:
    """Return the state before the first event."""
    jobs = problem.jobs
    units = len(problem.machine.capacity)
    associations = len(problem.shares.parent)
    rule = _rule_number(problem.backfill)
    status = np.zeros(1, _STATUS)
    status["now"] = problem.begin
    status["next_round"] = np.inf

    records = _job_records(problem)
    line_of_job = queue.lines_of(problem, books_each_kind=rule == SLURM)
    waiting = queue.new_queue(jobs, line_of_job, associations)
    idle = running.new_running(problem)
    most_blocked = int(min(len(waiting.lines), problem.policy.depth)) + 1
    return State(
        policy=_policy_with_fixed_types(problem.policy),
        rule=rule,
        status=status,
        jobs=records,
        demand=_fixed(jobs.demand, float),
        try_groups=_fixed(jobs.try_groups, np.int64),
        limit_sets=_fixed(problem.limits.sets, LIMIT),
        most_tries=_fixed(problem.limits.tries, float),
        fates=_fixed(problem.preemption.fates, FATE),
        known_pieces=_fixed(problem.pieces, PIECE),
        claimed=bit_sets.packed(problem.node_sets.claimed),
        change_times=_change_times(problem),
        changes=_fixed(problem.machine.changes, float),
        arrivals=_arrivals(records),
        returns=ordering.new_agenda(len(records)),
        events=np.empty((EVENTS_A_JOB + 2) * len(records), EVENT),
        last_two=np.full((associations, 2), NONE),
        in_use=np.zeros(problem.limits.sets["counter"].max(initial=NONE) + 1),
        queue=waiting,
        running=idle,
        placer=placement.new_placer(problem),
        plan=_new_plan(problem, most_blocked),
        sweep=sweep.new_sweep(problem.machine),
        usage=fair_share.new_usage(problem.shares, problem.begin),
        closed=bit_sets.packed(np.zeros(units, bool)),
        tries=np.zeros(len(problem.limits.tries)),
        blocked=np.empty(most_blocked, np.int64),
        contenders=np.empty(most_blocked, np.int64),
        candidates=np.empty(len(records), np.int64),
        victims=np.empty(len(idle.slots), np.int64),
        victim_keys=np.empty((len(idle.slots), 3)),
    )


def _fixed(array: np.ndarray, dtype: np.dtype | type) -> np.ndarray:
    """Give an array one type and layout, since Numba would compile anew for any other."""
    return np.require(array, dtype, ["C_CONTIGUOUS", "WRITEABLE"])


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


def _job_records(problem: Problem) -> np.ndarray:
    jobs = problem.jobs
    records = np.zeros(len(jobs.run), _JOB)
    for name in (*_GIVEN, *_GIVEN_NUMBERS):
        records[name] = getattr(jobs, name)
    records["start"] = np.nan
    records["first_start"] = np.nan
    records["time_left"] = jobs.run

    # A heterogeneous job neither preempts nor is preempted, so it gets the rank after the last.
    records["rank"][jobs.gang != NONE] = len(problem.preemption.fates)
    _, view_of_rank = running.views_of(problem)
    records["view"] = view_of_rank[records["rank"]]
    records["next_component"] = NONE
    for components in jobs.gangs():
        records["is_component"][components] = True
        records["next_component"][components[:-1]] = components[1:]
        records["arrival"][components[0]] = jobs.arrival[components].max()
    _link_children(records, jobs.parent)
    return records


def _link_children(records: np.ndarray, parent: np.ndarray) -> None:
    first_child = records["first_child"]
    next_sibling = records["next_sibling"]
    first_child[:] = NONE
    children = np.flatnonzero(parent != NONE)
    records["conditions"] = 1
    records["conditions"][children] += 1
    for child in reversed(children):
        next_sibling[child] = first_child[parent[child]]
        first_child[parent[child]] = child


def _arrivals(records: np.ndarray) -> np.ndarray:
    """Return the jobs that join the queue. A heterogeneous job's first component stands for all."""
    is_coming = np.isnan(records["started"])
    later_components = records["next_component"][records["next_component"] != NONE]
    is_coming[later_components] = False
    coming = np.flatnonzero(is_coming)
    return coming[np.argsort(records["arrival"][coming], kind="stable")]


def _change_times(problem: Problem) -> np.ndarray:
    times, rows = problem.machine.capacity_events()
    records = np.zeros(len(times), _CHANGE)
    records["time"] = times
    records["row"] = rows
    return records


def _new_plan(problem: Problem, most_blocked: int) -> plan.Plan:
    """Return a plan with room for the bookings of the widest jobs."""
    most_bookings = most_blocked + int(np.count_nonzero(problem.jobs.gang != NONE))
    widest_first = np.sort(placement.most_pieces(problem))[::-1]
    return plan.new_plan(problem.machine, most_bookings, int(widest_first[:most_bookings].sum()))


@inlined
def start(state: State, slot: int, began: float) -> None:
    """Start the job that occupies a slot. It runs from the time `began`."""
    active = state.running.slots[slot]
    job = active["job"]
    record = state.jobs[job]
    if not record["is_suspended"]:
        record["start"] = began
    if math.isnan(record["first_start"]):
        record["first_start"] = began
    active["began"] = began
    active["end"] = began + record["time_left"]
    active["overruns"] = 0
    ordering.add(state.running.ends, active["end"], slot)
    expect_end(state, slot, began + max(record["estimate"], record["cautious_estimate"]))
    _count(state, job, 1)
    record_event(state, min(began, state.status[0]["now"]), job, START)


@inlined
def stop(state: State, slot: int) -> None:
    """Take a running job off the machine."""
    active = state.running.slots[slot]
    ordering.remove(state.running.ends, active["end"], slot)
    forget_expected_end(state, slot)
    _count(state, active["job"], -1)
    running.vacate(state.running, slot)


@inlined
def expect_end(state: State, slot: int, time: float) -> None:
    """Expect the running job in this slot to end at this time."""
    state.running.slots[slot]["expected_end"] = time
    ordering.add(state.running.expected_ends, time, slot)
    sweep.count_expected_end(state.sweep, state.running, slot, 1)


@inlined
def forget_expected_end(state: State, slot: int) -> None:
    """Take back the expected end of the running job in this slot."""
    time = state.running.slots[slot]["expected_end"]
    ordering.remove(state.running.expected_ends, time, slot)
    sweep.count_expected_end(state.sweep, state.running, slot, -1)


@inlined
def _count(state: State, job: int, sign: int) -> None:
    """Count a job towards its limits and its user's usage, or with −1 no longer."""
    _count_in_limits(state, job, sign)
    if state.policy.share_weight:
        record = state.jobs[job]
        now = state.status[0]["now"]
        user = record["association"]
        fair_share.charge(state.usage, state.policy, user, now, sign * record["charge"])


@inlined
def _count_in_limits(state: State, job: int, sign: int) -> None:
    limits = state.limit_sets[state.jobs[job]["limit_set"]]
    for index in range(len(limits)):
        limit = limits[index]
        if limit["counter"] != NONE:
            amount = limit["factor"] * state.demand[job, limit["resource"]]
            state.in_use[limit["counter"]] += sign * amount


@inlined
def is_over_a_limit(state: State, job: int) -> bool:
    """Say whether starting a waiting job, with any further components, would pass a limit."""
    component = job
    is_over = _is_over_alone(state, component)
    while not is_over and state.jobs[component]["next_component"] != NONE:
        _count_in_limits(state, component, 1)
        component = state.jobs[component]["next_component"]
        is_over = _is_over_alone(state, component)

    counted = job
    while counted != component:
        _count_in_limits(state, counted, -1)
        counted = state.jobs[counted]["next_component"]
    return is_over


@inlined
def _is_over_alone(state: State, job: int) -> bool:
    limits = state.limit_sets[state.jobs[job]["limit_set"]]
    for index in range(len(limits)):
        limit = limits[index]
        if limit["counter"] == NONE:
            break
        in_use = state.in_use[limit["counter"]]
        amount = limit["factor"] * state.demand[job, limit["resource"]]
        if amount and in_use > TOLERANCE and in_use + amount > limit["most"] + TOLERANCE:
            return True
    return False


@inlined
def record_event(state: State, time: float, job: int, kind: int) -> None:
    """Add an event to those that the simulation returns."""
    event = state.events[state.status[0]["events"]]
    event["time"] = time
    event["job"] = job
    event["kind"] = kind
    state.status[0]["events"] += 1
