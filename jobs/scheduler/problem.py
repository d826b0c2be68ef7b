"""What the scheduler model is given, and the rules that both of its simulators share.

The machine is made of *units*. A unit is one node, or a pool of like nodes that is treated as one
store of resources. The resources are processors, GPUs and megabytes of memory, in that order.
All times are in seconds.
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.support.compilation import inlined

NONE = -1  # stands for no job, group or parent

RESOURCE_COUNT = 3
PROCESSORS = 0  # the column of the processors, wherever there is one for each resource
JOB_COUNT = RESOURCE_COUNT  # the further column of a limit, which counts running jobs

# A job's share of a GPU or of memory on one unit is a fraction, so sums are not exact.
TOLERANCE = 1e-6
# Slurm reserves whole nodes. Booking more processors than any node has keeps other jobs off it.
WHOLE_NODE = 1e10

# A job starts or ends.
EVENT = np.dtype([("time", "f8"), ("job", "i8"), ("is_start", "?")], align=True)

_WEEK = 7 * 86_400.0
_GRACE = 60.0  # a job that is past its limit is expected to end this much later
# What is added to an estimate at each successive overrun (Tsafrir, Etsion and Feitelson, 2007).
_EXTENSIONS = 60.0 * np.array([1, 5, 15, 30, 60, 120, 300, 600, 1200, 3000, 6000])
_FIRST_BATCH = 30.0  # the length of the first batch of ends in Slurm's backfilling


class Jobs(NamedTuple):
    """The jobs, in order of submission. Each array has an entry for each job.

    Jobs are of one *kind* if they are alike in everything from `estimate` to `groups`. Once one job
    of a kind cannot start, the scheduler passes over the others. So an array of many tasks counts
    as one job towards `Policy.depth`, and gets one reservation.

    Attributes:
        arrival: When it becomes eligible to start, unless it still waits for its `parent`.
        run: How long it holds its resources.
        limit: Its time limit.
        estimate: How long the scheduler expects it to run.
        demand: The resources that it holds. GPUs and memory are spread as the processors are.
        nodes: The most nodes over which it may be spread.
        partition: Its row in `Machine.partitions`.
        priority: The part of its priority that never changes.
        association: Its user's entry in `Shares`.
        groups: Its rows in `Machine.limits`, filled up with `NONE`.
        parent: The job that must end before it is eligible, or `NONE`.
        started: Its start, if it is already running when the simulation begins, and else NaN.
    """

    arrival: np.ndarray
    run: np.ndarray
    limit: np.ndarray
    estimate: np.ndarray
    demand: np.ndarray
    nodes: np.ndarray
    partition: np.ndarray
    priority: np.ndarray
    association: np.ndarray
    groups: np.ndarray
    parent: np.ndarray
    started: np.ndarray

    def take(self, rows: np.ndarray) -> "Jobs":
        """Return some of the jobs, without their dependencies."""
        chosen = Jobs._make(column[rows] for column in self)
        return chosen._replace(parent=np.full(len(rows), NONE))


class Machine(NamedTuple):
    """The resources, and the limits on their use.

    Attributes:
        capacity: The resources of each unit.
        is_node: Which units are single nodes.
        partitions: For each partition, or list of partitions, which units belong to it.
        limits: For each group of jobs, the most of each resource and the most jobs that may run.
        change_times: When the capacity changes, in order. The scheduler does not foresee it.
        changes: What is then added to the capacity.
    """

    capacity: np.ndarray
    is_node: np.ndarray
    partitions: np.ndarray
    limits: np.ndarray
    change_times: np.ndarray
    changes: np.ndarray


class Shares(NamedTuple):
    """The fair-share tree of accounts and their users. Parents come before their children.

    Attributes:
        parent: Each entry's account, or `NONE` at the top.
        share: Its fraction of its own and its siblings' shares.
        is_user: Whether it is a user, and so a leaf.
        usage: The decayed processor-seconds of each user when the simulation begins.
    """

    parent: np.ndarray
    share: np.ndarray
    is_user: np.ndarray
    usage: np.ndarray


class Policy(NamedTuple):
    """How the scheduler orders its queue, how far it looks, and when it acts.

    Attributes:
        depth: How many kinds of job may fail to start before the scheduler stops looking.
        interval: The time between two rounds of backfilling, or 0 to backfill at every decision.
        window: No reservation is made further ahead than this.
        age_weight: The priority that a job has gained once it has waited for `max_age`.
        share_weight: The priority of a fair-share factor of 1.
        half_life: The time in which past usage loses half of its weight.
        period: The time between two updates of age and fair share.
        is_fair_tree: Whether fair share is Slurm's Fair Tree, or else its classic formula.
        decides_at_each_event: Whether the scheduler decides after every single event, or else
            after all the events of one moment.
        extends_in_steps: Whether it is an event when a job outlives its estimate, which is then
            raised by a step. Otherwise the next decision expects the job to run to its limit.
        estimates_by_last_two: Whether a job that joins the queue gets a new estimate: the mean run
            time of the two latest jobs of its user that have ended.
    """

    depth: float = 500
    interval: float = 0.0
    window: float = np.inf
    age_weight: float = 0.0
    max_age: float = _WEEK
    share_weight: float = 0.0
    half_life: float = _WEEK
    period: float = 300.0
    is_fair_tree: bool = True
    decides_at_each_event: bool = False
    extends_in_steps: bool = False
    estimates_by_last_two: bool = False


class Problem(NamedTuple):
    """Jobs to schedule from the Unix time `begin` on, with the `backfill` rule of that name."""

    jobs: Jobs
    machine: Machine
    shares: Shares
    policy: Policy
    begin: float
    backfill: str = "fcfs"


@inlined
def next_round(policy: Policy, now: float) -> float:
    """Return the time of the next round of backfilling, which may be `now`."""
    if not policy.interval:
        return now
    return np.ceil(now / policy.interval) * policy.interval


@inlined
def extended_end(policy: Policy, now: float, end_of_limit: float, overruns: int) -> float:
    """Return when a job is expected to end, now that it has outlived its estimate.

    `overruns` is how often it has done so before.
    """
    if policy.extends_in_steps and now < end_of_limit:
        step = _EXTENSIONS[min(overruns, len(_EXTENSIONS) - 1)]
        return min(now + step, end_of_limit)
    return max(end_of_limit, now + _GRACE)


@inlined
def end_of_batch(first_release: float, moment: float) -> float:
    """Return the end of the batch of expected ends that holds `moment`.

    Slurm does not try a waiting job after each expected end. It takes the ends in batches, each
    twice as long as the one before, and plans the job for the last end of a batch.
    """
    origin = (first_release // _FIRST_BATCH + 1) * _FIRST_BATCH
    length = _FIRST_BATCH
    while origin + length < moment:
        length *= 2
    return origin + length
