"""Put a `Problem` together from rows of the job table and a cluster's settings."""

import math

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import LONGEST_STAY
from somebus_sim.jobs.scheduler.backfill import SLURM
from somebus_sim.jobs.scheduler.problem import (
    NONE,
    UNIT_RESOURCES,
    Jobs,
    Limits,
    Policy,
    Problem,
)
from somebus_sim.jobs.scheduler.settings.cluster import USUAL_DEPTH, ClusterSettings
from somebus_sim.jobs.scheduler.traces import eligible_times
from somebus_sim.jobs.scheduler.translation import priorities
from somebus_sim.jobs.scheduler.translation.limits import limits_of, try_groups
from somebus_sim.jobs.scheduler.translation.lookups import distinct, rows_by_number
from somebus_sim.jobs.scheduler.translation.machine import Units, periods_named
from somebus_sim.jobs.scheduler.translation.preemption import preemption_of
from somebus_sim.jobs.scheduler.translation.requests import requests_of


def problem_of(jobs: pd.DataFrame, settings: ClusterSettings) -> Problem:
    """Describe rows of the job table as waiting from their `eligible` times.

    A job that does not fit its nodes never starts; `obstacles` finds those. Each job's estimate is
    its time limit.
    """
    units = Units(settings)
    requests = requests_of(jobs, settings, units)
    arrival = _not_before_reservations(eligible_times(jobs), jobs, settings) + settings.start_delay
    begin = float(arrival.min())
    machine = units.machine(begin, horizon=arrival.max() + LONGEST_STAY)
    demand = requests.demand
    if settings.usable < 1:  # the largest jobs take all that is usable
        usable = (requests.node_sets.allowed @ machine.capacity)[requests.node_set]
        demand[:, UNIT_RESOURCES] = np.minimum(demand[:, UNIT_RESOURCES], usable)

    time_limit = jobs["time_limit"].fillna(LONGEST_STAY).to_numpy(copy=True)
    association, shares = priorities.fair_share_tree(jobs, settings)
    limits = limits_of(jobs, settings)
    groups, tries = try_groups(jobs, settings)
    rank, preemption = preemption_of(jobs, settings)
    in_reservation = requests.node_sets.in_reservation[requests.node_set]
    arrays = Jobs(
        arrival=arrival,
        run=jobs["run"].to_numpy() + settings.turnaround,
        limit=time_limit,
        estimate=np.maximum(time_limit, 1.0),
        demand=demand,
        nodes=requests.nodes,
        widest=requests.widest,
        is_exclusive=requests.is_exclusive,
        node_set=requests.node_set,
        tier=priorities.tiers(jobs, settings, in_reservation),
        priority=priorities.fixed_priorities(jobs, settings, demand, time_limit),
        association=association,
        limit_set=limits.limit_set,
        try_groups=groups,
        rank=rank,
        gang=np.full(len(jobs), NONE) if settings.published else _gangs(jobs),
        charge=priorities.charges(jobs, settings, demand),
        parent=np.full(len(jobs), NONE),
        started=np.full(len(jobs), np.nan),
    )
    return Problem(
        jobs=arrays,
        machine=machine,
        node_sets=requests.node_sets,
        limits=Limits(limits.sets, tries),
        preemption=preemption,
        shares=shares,
        policy=_policy(settings),
        begin=begin,
        backfill=settings.backfill,
    )


def _policy(settings: ClusterSettings) -> Policy:
    depth = np.floor(settings.backfill_depth)
    if settings.backfill == SLURM and depth == np.inf:  # Slurm's backfilling always has a depth
        depth = USUAL_DEPTH
    return Policy(
        depth=depth,
        interval=settings.backfill_interval,
        window=settings.backfill_window,
        least_age=settings.reserve_after,
        least_priority=settings.reserve_from_priority,
        age_weight=settings.priority.age,
        max_age=settings.priority.max_age,
        share_weight=settings.priority.fair_share,
        half_life=settings.priority.half_life,
        period=settings.priority.period,
        is_fair_tree=settings.priority.algorithm == "fair-tree",
        decides_at_each_event=settings.published,
        extends_in_steps=settings.published,
    )


def _not_before_reservations(
    eligible: np.ndarray, jobs: pd.DataFrame, settings: ClusterSettings
) -> np.ndarray:
    """Let a job that names a reservation wait for its next period, unless one is under way."""
    if not settings.reservations:
        return eligible
    arrival = eligible.copy()
    numbers, names = distinct(jobs, ["reservation"])
    for (name,), rows in zip(names, rows_by_number(numbers), strict=True):
        own = eligible[rows]
        begin = np.full(len(rows), np.inf)
        for period in periods_named(settings, name):
            shift = np.zeros(len(rows))
            if math.isfinite(period.repeat):
                shift = period.repeat * np.maximum((own - period.end) // period.repeat + 1, 0)
            is_to_come = period.end + shift > own
            begin = np.minimum(begin, np.where(is_to_come, period.begin + shift, np.inf))
        arrival[rows] = np.where(np.isfinite(begin), np.maximum(own, begin), own)
    return arrival


def _gangs(jobs: pd.DataFrame) -> np.ndarray:
    """Number the heterogeneous jobs, whose components have ids such as `12+0` and `12+1`."""
    gang = np.full(len(jobs), NONE)
    is_component = jobs["job_id"].str.contains("+", regex=False).to_numpy(bool)
    if not is_component.any():
        return gang
    components = jobs[is_component]
    leaders = components["job_id"].str.partition("+")[0]
    # Slurm reuses its ids, so each first component begins another job.
    is_first = components["job_id"].str.endswith("+0")
    repeats = is_first.groupby([leaders, components["user"]]).cumsum()
    gang[is_component] = repeats.groupby([leaders, components["user"], repeats]).ngroup()
    return gang
