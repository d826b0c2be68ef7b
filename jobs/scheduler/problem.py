"""What the scheduler model is given, as arrays. All times are in seconds.

The machine is made of *units*. A unit is one node, or a pool of like nodes that is treated as one
store of resources. The three resources are processors, GPUs and megabytes of memory.
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.support.compilation import inlined

NONE = -1
BACKFILL_RULES = ("none", "fcfs", "shortest", "slurm", "greedy")
NO_BACKFILL, EASY, SHORTEST, SLURM, GREEDY = range(5)
SLACK = 1e-6  # a share of a GPU or of memory is not a whole number, so sums are not exact
GRACE = 60.0  # a job that is past its limit is expected to end this much later


@inlined
def end_of_batch(first_release: float, moment: float) -> float:
    """Return the end of the batch of releases that holds `moment`.

    Slurm does not try a waiting job after each expected end. It takes the ends in batches, of 30 s
    and then of twice as long each time, and plans the job for the last end of a batch.
    """
    origin, length = (first_release // 30 + 1) * 30, 30.0
    while origin + length < moment:
        length *= 2
    return origin + length


class Jobs(NamedTuple):
    """An entry for each job.

    Attributes:
        arrival: When it becomes eligible, apart from its `parent`.
        run: How long it holds its resources.
        estimate: How long the scheduler expects it to. After that it expects the `limit`.
        demand: Its processors, GPUs and memory. The last two are spread as the processors are.
        nodes: The most nodes over which it may be spread.
        place: Its row in `Machine.places`.
        priority: The part of its priority that never changes.
        association: Its leaf in `Shares`.
        groups: Its rows in `Machine.limits`, filled up with `NONE`.
        parent: The job that must end before it is eligible, or `NONE`.
        started: For a job that already runs, its start, and else NaN.
        kind: A number that it shares only with jobs that are alike from `estimate` to `groups`.
            Once one job of a kind cannot start, the scheduler passes over the rest.
    """

    arrival: np.ndarray
    run: np.ndarray
    limit: np.ndarray
    estimate: np.ndarray
    demand: np.ndarray
    nodes: np.ndarray
    place: np.ndarray
    priority: np.ndarray
    association: np.ndarray
    groups: np.ndarray
    parent: np.ndarray
    started: np.ndarray
    kind: np.ndarray

    def take(self, rows: np.ndarray) -> "Jobs":
        """Return some of the jobs, without their dependencies."""
        return Jobs(*(each[rows] for each in self))._replace(parent=np.full(len(rows), NONE))


class Machine(NamedTuple):
    """The resources, and the limits on their use.

    Attributes:
        capacity: The three resources of each unit.
        is_node: Which units are single nodes.
        places: For each partition, or list of partitions, which units belong to it.
        limits: For each group of jobs, the most processors, GPUs, memory and jobs that may run.
        change_times: When the capacity changes, in order. The scheduler does not foresee it.
        changes: What is then added to the capacity.
    """

    capacity: np.ndarray
    is_node: np.ndarray
    places: np.ndarray
    limits: np.ndarray
    change_times: np.ndarray
    changes: np.ndarray


class Shares(NamedTuple):
    """The tree of accounts and their users, in which parents come before their children.

    Attributes:
        parent: Each one's parent, or `NONE` at the top.
        share: Its fraction of its own and its siblings' shares.
        is_user: Whether it is a user, and so a leaf.
        usage: The decayed processor-seconds of each user at the start.
    """

    parent: np.ndarray
    share: np.ndarray
    is_user: np.ndarray
    usage: np.ndarray


class Policy(NamedTuple):
    """How the queue is ordered and backfilled.

    Attributes:
        backfill: A place in `BACKFILL_RULES`.
        depth: How many jobs may fail to start before the scheduler stops looking.
        interval: The time between two rounds of backfilling, or 0 for a round at every event.
        window: No reservation is made further ahead than this.
        period: The time between two updates of age and fair share.
        is_fair_tree: Whether fair share is Slurm's Fair Tree, or else its classic formula.
    """

    backfill: int = EASY
    depth: int = 500
    interval: float = 0.0
    window: float = np.inf
    age_weight: float = 0.0
    max_age: float = 7 * 86_400.0
    share_weight: float = 0.0
    half_life: float = 7 * 86_400.0
    period: float = 300.0
    is_fair_tree: bool = True


class Problem(NamedTuple):
    """Jobs to schedule from the Unix time `begin` on."""

    jobs: Jobs
    machine: Machine
    shares: Shares
    policy: Policy
    begin: float
