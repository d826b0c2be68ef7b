"""Problems and settings for the scheduler model."""

import numpy as np

from helpers.jobs import log_of
from somebus_sim.jobs import ClusterSettings
from somebus_sim.jobs.scheduler.problem import NONE, Jobs, Machine, Policy, Problem, Shares

PUBLISHED = Policy(depth=np.inf, decides_at_each_event=True, extends_in_steps=True)
TWO_NODES = "nodes.n.count=2 nodes.n.processors=4"


def settings_of(text):
    """Return the settings that are written as `key=value key=value`."""
    values = {}
    for item in text.split():
        key, value = item.split("=")
        values[tuple(key.split("."))] = value
    return ClusterSettings().with_values(values)


def jobs_of(count, **columns):
    """Return a job table. By default one arrives each second, and takes 4 processors for 100 s."""
    usual = {"submit": np.arange(count), "wait": 0, "run": 100, "time_limit": 100, "processors": 4}
    return log_of(usual | columns).jobs


def pool_problem(size, submit, run, processors, *, estimate=None, limit=None, **changes):
    """Return jobs on one pool of processors. Estimates and limits are by default the run times."""
    count = len(submit)
    estimate = run if estimate is None else estimate
    demand = np.zeros((count, 3))
    demand[:, 0] = processors
    jobs = Jobs(
        arrival=np.array(submit, float),
        run=np.array(run, float),
        limit=np.array(estimate if limit is None else limit, float),
        estimate=np.array(estimate, float),
        demand=demand,
        nodes=np.full(count, np.inf),
        partition=np.zeros(count, int),
        priority=np.zeros(count),
        association=np.zeros(count, int),
        groups=np.full((count, 1), NONE),
        parent=np.full(count, NONE),
        started=np.full(count, np.nan),
    )
    machine = Machine(
        capacity=np.array([[size, 0.0, 0.0]]),
        is_node=np.array([False]),
        partitions=np.array([[True]]),
        limits=np.zeros((0, 4)),
        change_times=np.zeros(0),
        changes=np.zeros((0, 1, 3)),
    )
    one_user = Shares(np.array([NONE]), np.ones(1), np.array([True]), np.zeros(1))
    return Problem(jobs, machine, one_user, PUBLISHED, begin=0.0)._replace(**changes)
