"""The compiled scheduler against the reference, event by event."""

import numpy as np
import pytest

from helpers.scheduler import PUBLISHED, pool_problem
from somebus_sim.jobs import BACKFILLS
from somebus_sim.jobs.scheduler import reference
from somebus_sim.jobs.scheduler.compiled import simulation as compiled
from somebus_sim.jobs.scheduler.problem import NONE, Jobs, Machine, Policy, Problem, Shares

RULES = ["none", "fcfs", "shortest", "slurm", "greedy", "fickle"]


def fickle(candidates):
    """Choose by everything that a rule is shown, and sometimes decline."""
    score = int(candidates.waited.sum() + candidates.estimate[0] + candidates.processors[-1])
    return None if score % 7 == 0 else score % len(candidates.waited)


@pytest.fixture(autouse=True)
def register_fickle(monkeypatch):
    monkeypatch.setitem(BACKFILLS, "fickle", fickle)


def random_jobs(random, count=40, kinds=14):
    kind = random.integers(0, kinds, count)
    size = kind % random.choice([3, kinds])  # kinds may differ only in their estimates and users

    def by_kind(*options):
        return random.choice(options, kinds)[kind]

    def by_size(*options):
        return random.choice(options, kinds)[size]

    tick = random.choice([1, 10])  # coarse times make many events coincide
    is_running = np.arange(count) < random.integers(0, 4)
    has_parent = (random.random(count) < 0.15) & ~is_running
    earlier_job = random.integers(0, np.arange(count) + 1) - 1
    demand = [by_size(1, 2, 3, 4, 8), by_size(0, 0, 0, 1, 2), by_size(0, 100, 700)]
    return Jobs(
        arrival=tick * random.integers(-50 // tick, 500 // tick, count).astype(float),
        run=tick * random.integers(1, 200 // tick, count).astype(float),
        limit=by_kind(150.0, 300.0),
        estimate=by_kind(20.0, 90.0, 150.0),
        demand=np.column_stack(demand).astype(float),
        nodes=by_size(1.0, 2.0, np.inf),
        partition=by_size(0, 1, 2),
        priority=by_size(0.0, 0.0, 30.0),
        association=by_kind(2, 3, 4, 5),
        groups=np.column_stack([by_size(NONE, 0, 1), by_size(NONE, NONE, 2)]),
        parent=np.where(has_parent, earlier_job, NONE),
        started=np.where(is_running, -30.0, np.nan),
    )


def random_machine(random):
    units = random.integers(1, 5)
    capacity = np.tile([0.0, 2, 1500], (units, 1))
    capacity[:, 0] = random.choice([4, 8], units)
    partitions = random.random((3, units)) < 0.6
    partitions[np.arange(3), random.integers(0, units, 3)] = True
    limits = [[np.inf, np.inf, np.inf, 2], [6, np.inf, np.inf, np.inf], [np.inf, 2, 900, 9]]
    outage = capacity * (random.random((units, 1)) < 0.4)
    return Machine(
        capacity=capacity,
        is_node=random.random(units) < 0.6,
        partitions=partitions,
        limits=np.array(limits),
        change_times=np.array([100.0, 260.0]),
        changes=np.array([-outage, outage]),
    )


def random_problem(seed, rule):
    random = np.random.default_rng(seed)
    shares = Shares(
        parent=np.array([NONE, NONE, 0, 0, 1, NONE]),
        share=np.array([0.5, 0.3, 0.25, 0.75, 1, 0.2]),
        is_user=np.arange(6) >= 2,
        usage=np.array([0, 0, 0, 0, 0, 50.0]) * random.integers(0, 2),
    )
    policy = Policy(
        depth=random.choice([3, 500, np.inf]),
        interval=random.choice([0, 0, 30]),
        window=random.choice([np.inf, 120]),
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
    return Problem(random_jobs(random), random_machine(random), shares, policy, 0.0, rule)


def events_of(twin, problem, pauses, cautious=0.0):
    simulation = twin.Simulation(problem)
    simulation.cautious_estimates[:] = cautious
    return [simulation.advance(until).tolist() for until in pauses]


def check_agreement(seed, rule):
    problem = random_problem(seed, rule)
    pauses = (200, np.inf)
    cautious = 100.0 if seed % 4 == 0 else 0.0
    expected = events_of(reference, problem, pauses, cautious)
    assert events_of(compiled, problem, pauses, cautious) == expected, f"seed {seed}"


@pytest.mark.parametrize("rule", RULES)
def test_the_twins_agree_on_random_clusters(rule):
    for seed in range(RULES.index(rule), 150, len(RULES)):
        check_agreement(seed, rule)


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
    backfilled = [job for _, job, is_start in expected[0] if is_start and job >= running]
    assert 0 < len(backfilled) < waiting - 2
