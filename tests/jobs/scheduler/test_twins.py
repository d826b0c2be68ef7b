"""The compiled scheduler against the reference, and fair share against its formulas."""

import numpy as np
import pytest

from somebus_sim.jobs.scheduler import reference
from somebus_sim.jobs.scheduler.compiled import fair_share
from somebus_sim.jobs.scheduler.compiled import simulation as compiled
from somebus_sim.jobs.scheduler.problem import (
    BACKFILL_RULES,
    NONE,
    Jobs,
    Machine,
    Policy,
    Problem,
    Shares,
)


def random_problem(seed):
    random = np.random.default_rng(seed)
    count, kinds, units = 40, 14, random.integers(1, 5)

    def by_kind(*options):
        return random.choice(options, kinds)[kind]

    kind = random.integers(0, kinds, count)
    demand = np.column_stack([by_kind(1, 2, 3, 4, 8), by_kind(0, 0, 0, 1, 2), by_kind(0, 100, 700)])
    is_running = np.arange(count) < random.integers(0, 4)
    parent = np.where(
        random.random(count) < 0.15, random.integers(0, np.arange(count) + 1) - 1, NONE
    )
    jobs = Jobs(
        arrival=random.integers(-50, 500, count).astype(float),
        run=random.integers(1, 200, count).astype(float),
        limit=by_kind(150.0, 300.0),
        estimate=by_kind(20.0, 90.0, 150.0),
        demand=demand.astype(float),
        nodes=by_kind(1.0, 2.0, np.inf),
        place=by_kind(0, 1, 2),
        priority=by_kind(0.0, 0.0, 30.0),
        association=by_kind(2, 3, 4, 5),
        groups=np.column_stack([by_kind(NONE, 0, 1), by_kind(NONE, NONE, 2)]),
        parent=np.where(is_running, NONE, parent),
        started=np.where(is_running, -30.0, np.nan),
        kind=kind,
    )
    capacity = np.column_stack(
        [random.choice([4.0, 8], units), np.full(units, 2), np.full(units, 1500)]
    )
    places = random.random((3, units)) < 0.6
    places[np.arange(3), random.integers(0, units, 3)] = True
    limits = np.array(
        [[np.inf, np.inf, np.inf, 2], [6, np.inf, np.inf, np.inf], [np.inf, 2, 900, 9]]
    )
    outage = capacity * (random.random((units, 1)) < 0.4)
    times, changes = np.array([100.0, 260.0]), np.array([-outage, outage])
    machine = Machine(capacity, random.random(units) < 0.6, places, limits, times, changes)
    usage = np.array([0, 0, 0, 0, 0, 50.0]) * random.integers(0, 2)
    tree = np.array([NONE, NONE, 0, 0, 1, NONE]), np.array([0.5, 0.3, 0.25, 0.75, 1, 0.2])
    policy = Policy(
        backfill=seed % len(BACKFILL_RULES),
        depth=random.choice([3, 500]),
        interval=random.choice([0, 0, 30]),
        window=random.choice([np.inf, 120]),
        age_weight=random.choice([0, 100]),
        max_age=200,
        share_weight=random.choice([0, 50, 1000]),
        half_life=300,
        period=random.choice([1, 60]),
        is_fair_tree=random.random() < 0.5,
    )
    return Problem(jobs, machine, Shares(*tree, np.arange(6) >= 2, usage), policy, 0.0)


@pytest.mark.parametrize("rule", range(len(BACKFILL_RULES)))
def test_the_two_engines_agree(rule):
    for seed in range(rule, 100, len(BACKFILL_RULES)):
        problem = random_problem(seed)
        np.testing.assert_array_equal(compiled.schedule(problem), reference.schedule(problem), seed)


def test_fair_tree_ranks_by_account_first_and_the_classic_formula_halves():
    # Account 0 has used three times as much as account 1, though its user 3 has used nothing.
    tree = np.array([NONE, NONE, 0, 0, 1]), np.array([0.5, 0.5, 0.5, 0.5, 1]), np.arange(5) >= 2
    shares = Shares(*tree, np.array([0, 0, 300.0, 0, 100]))
    classic = [2 ** (-0.75 / 0.25), 2 ** (-0.375 / 0.25), 2 ** (-0.25 / 0.5)]
    for is_tree, expected in ((True, [1 / 3, 2 / 3, 1]), (False, classic)):
        usage = fair_share.new_usage(shares, 0.0)
        fair_share.update_factors(usage, shares, Policy(is_fair_tree=is_tree), 0.0)
        assert usage.factor[2:] == pytest.approx(expected)
    fair_share.charge(usage, 2, 700.0, half_life=700, more=0)
    assert usage.used[2] == pytest.approx(150)
