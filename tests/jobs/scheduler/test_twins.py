"""The compiled scheduler against the reference, event by event."""

import functools

import numpy as np
import pytest

from helpers.scheduler import PUBLISHED, pool_problem
from somebus_sim.jobs import BACKFILLS
from somebus_sim.jobs.scheduler.compiled import simulation as compiled
from somebus_sim.jobs.scheduler.compiled.nodes import bit_sets
from somebus_sim.jobs.scheduler.problem import (
    FATE,
    JOB_COUNT,
    LIMIT,
    NODE_COUNT,
    NONE,
    PIECE,
    PREEMPTION,
    START,
    Jobs,
    Limits,
    Machine,
    NodeSets,
    Policy,
    Preemption,
    Problem,
    Shares,
    no_preemption,
)
from somebus_sim.jobs.scheduler.reference import simulation as reference

RULES = ["none", "fcfs", "shortest", "slurm", "greedy", "fickle"]


def fickle(candidates):
    """Choose by everything that a rule is shown, and sometimes decline."""
    score = int(candidates.waited.sum() + candidates.estimate[0] + candidates.processors[-1])
    return None if score % 7 == 0 else score % len(candidates.waited)


@pytest.fixture(autouse=True)
def register_fickle(monkeypatch):
    monkeypatch.setitem(BACKFILLS, "fickle", fickle)


def random_jobs(random, uses, count=40, kinds=14):
    kind = random.integers(0, kinds, count)
    size = kind % random.choice([3, kinds])  # kinds may differ only in their estimates and users

    def by_kind(*options):
        return random.choice(options, kinds)[kind]

    def by_size(*options):
        return random.choice(options, kinds)[size]

    tick = random.choice([1, 10])  # coarse times make many events coincide
    is_running = np.arange(count) < random.integers(0, 5)
    has_parent = (random.random(count) < 0.15) & ~is_running
    earlier_job = random.integers(0, np.arange(count) + 1) - 1
    is_component = (random.random(count) < 0.2) & uses("gangs")
    resources = [by_size(1, 2, 3, 4, 8), by_size(0, 0, 0, 1, 2), by_size(0, 100, 700)]
    demand = np.column_stack([*resources, by_size(0.25, 1), np.ones(count)])
    rank = by_size(0, 0, 1, 2) if uses("preemption") else np.zeros(count, int)
    association = by_kind(2, 3, 4, 5)
    return Jobs(
        arrival=tick * random.integers(-50 // tick, 500 // tick, count).astype(float),
        run=tick * random.integers(1, 200 // tick, count).astype(float),
        limit=by_kind(150.0, 300.0),
        estimate=by_kind(20.0, 90.0, 150.0),
        demand=demand,
        nodes=by_size(1.0, 2.0, np.inf),
        widest=by_size(np.inf, np.inf, 4, 2),
        is_exclusive=by_size(False, False, False, uses("exclusive nodes")),
        node_set=by_size(0, 1, 2, 3),
        tier=rank if uses("tiers") else np.zeros(count),
        priority=by_size(0.0, 0.0, 30.0),
        association=association,
        limit_set=by_size(0, 0, 1, 2, 3),
        try_groups=by_size(0, 1)[:, None] if uses("tries") else np.zeros((count, 0), int),
        rank=rank,
        gang=np.where(is_component, random.integers(0, 4, count), NONE),
        charge=demand[:, 0] * by_size(1, 0.5),
        parent=np.where(has_parent, earlier_job, NONE),
        started=np.where(is_running, -30.0, np.nan),
    )


def random_machine(random, uses):
    units = random.integers(1, 6)
    capacity = np.tile([0.0, 2, 1500], (units, 1))
    capacity[:, 0] = random.choice([4, 8], units)
    is_node = random.random(units) < random.choice([0.5, 1])
    outage = capacity[:, 0] * (random.random(units) < 0.4) * random.choice([0.5, 1])
    reservations = 3 if uses("reservations") else 0
    begins = 10.0 * random.integers(-5, 70, reservations)
    return Machine(
        capacity=capacity,
        is_node=is_node,
        threads=np.where(is_node, random.choice([1, 1, 2], units), 1),
        weight=random.choice([1, 1, 2], units),
        change_times=np.array([100.0, 260.0]),
        changes=np.array([-outage, outage]),
        periods=np.column_stack([begins, begins + random.choice([30, 200], reservations)]),
        reserved=random.random((reservations, units)) < 0.5,
    )


def random_node_sets(random, uses, units, count=4):
    allowed = random.random((count, units)) < 0.6
    allowed[np.arange(count), random.integers(0, units, count)] = True
    required = allowed & (random.random((count, units)) < 0.15) & uses("required nodes")
    claimed = allowed | (random.random((count, units)) < 0.3)
    return NodeSets(allowed, required, claimed, in_reservation=np.arange(count) == 3)


def some_limits():
    """Return limits on jobs, processors, GPUs, memory and nodes, and a licence of two kinds."""
    none = (NONE, 0, 0, 0)
    sets = [
        [none, none, none],
        [(0, JOB_COUNT, 1, 2), (5, JOB_COUNT, 2, 3), none],
        [(1, 0, 1, 6), (0, JOB_COUNT, 1, np.inf), (5, JOB_COUNT, 1, 3)],
        [(2, 1, 1, 2), (3, 2, 1, 900), (4, NODE_COUNT, 1, 1)],
    ]
    return Limits(np.array(sets, LIMIT), tries=np.array([1, 3]))


def random_preemption(random, uses):
    if not uses("preemption"):
        return no_preemption()
    fates = np.zeros(3, FATE)
    fates["outcome"] = random.integers(0, 3, 3)
    fates["handover"] = random.choice([0, 10], 3)
    fates["pause"] = random.choice([0, 30], 3)
    return Preemption(np.tril(random.random((3, 3)) < 0.8, -1), fates)


def random_policy(random, uses):
    return Policy(
        depth=random.choice([3, 500, np.inf]),
        interval=random.choice([0, 0, 30]),
        window=random.choice([np.inf, 120]),
        least_age=40 if uses("least age") else 0,
        least_priority=20 if uses("least priority") else 0,
        age_weight=random.choice([0, 100]),
        max_age=200,
        share_weight=random.choice([0, 0, 50, 1000]),
        half_life=300,
        period=random.choice([1, 60]),
        is_fair_tree=random.random() < 0.5,
        decides_at_each_event=random.random() < 0.5,
        extends_in_steps=random.random() < 0.5,
        estimates_by_last_two=random.random() < 0.3,
    )


def random_problem(seed, rule):
    """Return a problem that uses few of the model's features, about half of them, or most."""
    random = np.random.default_rng(seed)
    share_used = random.choice([0.1, 0.5, 0.8])

    @functools.cache
    def uses(feature):
        return bool(random.random() < share_used)

    shares = Shares(
        parent=np.array([NONE, NONE, 0, 0, 1, NONE, 1]),
        share=np.array([0.5, 0.3, 0.25, 0.75, 0.5, 0.2, 0.5]),
        users=np.array([0, 0, 1, 1, 1, 1, 3]),
        usage=np.array([0, 0, 0, 0, 0, 50.0, 0]) * random.integers(0, 2),
    )
    jobs = random_jobs(random, uses)
    machine = random_machine(random, uses)
    units = len(machine.capacity)
    pieces = []
    if uses("known nodes") and not np.isnan(jobs.started[1]):
        pieces = [(1, NONE, 1), (1, random.integers(units), jobs.demand[1, 0])]
    node_sets = random_node_sets(random, uses, units)
    required_nodes = node_sets.required.sum(axis=1)[jobs.node_set]
    return Problem(
        jobs=jobs._replace(nodes=np.maximum(jobs.nodes, required_nodes)),
        machine=machine,
        node_sets=node_sets,
        limits=some_limits(),
        preemption=random_preemption(random, uses),
        shares=shares,
        policy=random_policy(random, uses),
        begin=0.0,
        backfill=rule,
        pieces=np.array(pieces, PIECE),
    )


def on_many_units(problem, count=130):
    """Put units that no job may use before the problem's own, so that bit sets need three words."""

    def widened(array, axis=-1):
        padding = [(0, 0)] * array.ndim
        padding[axis] = (count - array.shape[axis], 0)
        return np.pad(array, padding)

    machine = problem.machine
    shift = count - len(machine.capacity)
    pieces = problem.pieces.copy()
    pieces["unit"][pieces["unit"] != NONE] += shift
    wide = machine._replace(
        capacity=widened(machine.capacity, axis=0),
        is_node=widened(machine.is_node),
        threads=widened(machine.threads).clip(1),
        weight=widened(machine.weight),
        changes=widened(machine.changes),
        reserved=widened(machine.reserved),
    )
    *of_units, in_reservation = problem.node_sets
    node_sets = NodeSets(*map(widened, of_units), in_reservation)
    return problem._replace(machine=wide, node_sets=node_sets, pieces=pieces)


def events_of(twin, problem, pauses, cautious=0.0):
    """Return the events up to each pause, and then the jobs' first and last starts."""
    simulation = twin.Simulation(problem)
    simulation.cautious_estimates[:] = cautious
    events = [simulation.advance(until).tolist() for until in pauses]
    starts = np.nan_to_num([simulation.first_starts, simulation.starts], nan=np.inf)
    return [*events, starts.tolist()]


def check_agreement(seed, rule):
    """Compare the twins on one problem, and return the number of preemptions in it."""
    problem = random_problem(seed, rule)
    pauses = (200, np.inf)
    cautious = 100.0 if seed % 4 == 0 else 0.0
    expected = events_of(reference, problem, pauses, cautious)
    assert events_of(compiled, problem, pauses, cautious) == expected, f"seed {seed}"
    assert events_of(compiled, on_many_units(problem), pauses, cautious) == expected, f"seed {seed}"
    return [kind for *_, kind in expected[0] + expected[1]].count(PREEMPTION)


@pytest.mark.parametrize("rule", RULES)
def test_the_twins_agree_on_random_clusters(rule):
    seeds = range(RULES.index(rule), 90, len(RULES))
    assert sum(check_agreement(seed, rule) for seed in seeds) > 0


@pytest.fixture
def interpreted_scheduler(monkeypatch):
    """Run the compiled twin as plain Python. Another number of resources takes long to compile."""
    monkeypatch.setattr(compiled, "_run", compiled._run.py_func)
    monkeypatch.setattr(bit_sets, "trailing_zeros", lambda bits: f"{bits:b}"[::-1].index("1"))


@pytest.mark.parametrize("rule", ["fcfs", "slurm"])
def test_the_twins_agree_with_further_resources(rule, interpreted_scheduler):
    differences = 0
    for seed in range(8):
        plain = random_problem(seed, rule)
        jobs = plain.jobs
        # Jobs of an even number of processors ask for one type of GPU, and the rest for another.
        is_even = jobs.demand[:, 0] % 2 == 0
        typed = jobs.demand[:, [1]] * np.column_stack([is_even, ~is_even])
        demand = np.hstack([jobs.demand[:, :3], typed, jobs.demand[:, 3:]])
        capacity = np.pad(plain.machine.capacity, [(0, 0), (0, 2)], constant_values=1)
        problem = plain._replace(
            jobs=jobs._replace(demand=demand), machine=plain.machine._replace(capacity=capacity)
        )
        expected = events_of(reference, problem, [np.inf])
        assert events_of(compiled, problem, [np.inf]) == expected, f"seed {seed}"
        differences += expected != events_of(reference, plain, [np.inf])
    assert differences > 0


@pytest.mark.parametrize("policy", [Policy(), PUBLISHED], ids=["usual", "published"])
@pytest.mark.parametrize("rule", ["fcfs", "shortest", "slurm", "fickle"])
def test_the_twins_agree_with_thousands_of_running_jobs(rule, policy):
    random = np.random.default_rng(0)
    running = 2000
    waiting = 8
    submit = np.append(np.zeros(running), np.arange(1, waiting + 1))
    # The wide jobs fit after some hundred ends, and the narrow ones end at about that time.
    run = np.append(1000 + random.permutation(running), random.integers(1130, 1180, waiting))
    processors = np.append(np.ones(running), [170, 150, *random.integers(1, 6, waiting - 2)])
    problem = pool_problem(running + 12, submit, run, processors, policy=policy, backfill=rule)
    started = np.where(submit == 0, 0.0, np.nan)
    problem = problem._replace(jobs=problem.jobs._replace(started=started))

    expected = events_of(reference, problem, [1002])
    assert events_of(compiled, problem, [1002]) == expected
    backfilled = [job for _, job, kind in expected[0] if kind == START and job >= running]
    assert 0 < len(backfilled) < waiting - 2
