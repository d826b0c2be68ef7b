"""What the scheduler model is given, and the rules that both of its simulators share.

The machine is made of *units*. A unit is one node, or a pool of like nodes that is treated as one
store of resources. The resources are processors, GPUs and megabytes of memory, in that order.
Where a node has several types of GPU, each of those types is a further resource. All times are in
seconds.
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.support.compilation import inlined

NONE = -1  # stands for no job, group or parent

# The columns of a job's demand: the resources of units, and then two that only limits count.
PROCESSORS, GPUS, MEMORY = range(3)
NODE_COUNT = -2
JOB_COUNT = -1
UNIT_RESOURCES = slice(NODE_COUNT)

# A job's share of a GPU or of memory on one unit is a fraction, so sums are not exact.
TOLERANCE = 1e-6
# Slurm books whole nodes. Booking more processors than any node has keeps other jobs off it.
WHOLE_NODE = 1e10

# What happens to a job.
END, START, PREEMPTION = range(3)
EVENT = np.dtype([("time", "f8"), ("job", "i8"), ("kind", "i1")], align=True)

# One limit on a job. While it runs, the job adds `factor` times one `resource` of its demand to the
# `counter`. It does not start if that would take the counter above `most`.
LIMIT = np.dtype([("counter", "i8"), ("resource", "i8"), ("factor", "f8"), ("most", "f8")])

# What becomes of a preempted job: it runs again from its beginning, or goes on, or is over.
RESTARTS, RESUMES, IS_CANCELLED = range(3)
# `handover` is how long a preempted job takes to leave its place, and `pause` how long it then
# stays out of the queue.
FATE = np.dtype([("outcome", "i8"), ("handover", "f8"), ("pause", "f8")])

# The processors that a running job is known to have on a unit.
PIECE = np.dtype([("job", "i8"), ("unit", "i8"), ("processors", "f8")])

_WEEK = 7 * 86_400.0
_GRACE = 60.0  # a job that is past its limit is expected to end this much later
# What is added to an estimate at each successive overrun (Tsafrir, Etsion and Feitelson, 2007).
_EXTENSIONS = 60.0 * np.array([1, 5, 15, 30, 60, 120, 300, 600, 1200, 3000, 6000])
_FIRST_BATCH = 30.0  # the length of the first batch of ends in Slurm's backfilling


class Jobs(NamedTuple):
    """The jobs, in order of submission. Each array has an entry for each job.

    Jobs are of one *kind* if they are alike in everything from `estimate` to `gang`. Once one job
    of a kind cannot start, the scheduler passes over the others. So an array of many tasks counts
    as one job towards `Policy.depth`, and gets one booking.

    Attributes:
        arrival: When it becomes eligible to start, unless it still waits for its `parent`.
        run: How long it holds its resources.
        limit: Its time limit.
        estimate: How long the scheduler expects it to run.
        demand: The resources that it holds, and then its nodes and the number 1, as limits count
            them. GPUs and memory are spread as the processors are.
        nodes: The most nodes over which it may be spread.
        widest: The most processors that it may have on one node.
        is_exclusive: Whether it needs idle nodes, and takes all of their processors.
        node_set: Its row in `NodeSets`.
        tier: The jobs of a higher tier come first, whatever their priority.
        priority: The part of its priority that never changes.
        association: Its user's entry in `Shares`.
        limit_set: Its row in `Limits.sets`.
        try_groups: Its entries in `Limits.tries`.
        rank: Its entry in `Preemption`.
        gang: A number that it shares with the other components of a heterogeneous job, or `NONE`.
        charge: What it adds to its user's usage in each second.
        parent: The job that must end before it is eligible, or `NONE`.
        started: Its start, if it is already running when the simulation begins, and else NaN.
    """

    arrival: np.ndarray
    run: np.ndarray
    limit: np.ndarray
    estimate: np.ndarray
    demand: np.ndarray
    nodes: np.ndarray
    widest: np.ndarray
    is_exclusive: np.ndarray
    node_set: np.ndarray
    tier: np.ndarray
    priority: np.ndarray
    association: np.ndarray
    limit_set: np.ndarray
    try_groups: np.ndarray
    rank: np.ndarray
    gang: np.ndarray
    charge: np.ndarray
    parent: np.ndarray
    started: np.ndarray

    def take(self, rows: np.ndarray) -> "Jobs":
        """Return some of the jobs, without their dependencies."""
        chosen = Jobs._make(column[rows] for column in self)
        return chosen._replace(parent=np.full(len(rows), NONE))

    def gangs(self) -> list[np.ndarray]:
        """Return the components of each heterogeneous job that has yet to start.

        The first component waits in the queue for all of them, from when the last has arrived.
        """
        rows = np.flatnonzero((self.gang != NONE) & np.isnan(self.started))
        if len(rows) == 0:
            return []
        rows = rows[np.argsort(self.gang[rows], kind="stable")]
        return np.split(rows, np.flatnonzero(np.diff(self.gang[rows])) + 1)


class Machine(NamedTuple):
    """The units.

    Attributes:
        capacity: The resources of each unit.
        is_node: Which units are single nodes.
        threads: A job gets a multiple of this many of a unit's processors.
        weight: Of the units that suit a job equally, those of the lowest weight are taken.
        change_times: When an outage begins or ends, in order. The scheduler does not foresee it.
        changes: The processors that each unit then loses or gets back.
        periods: The beginning and the end of each reservation, which the scheduler does foresee.
        reserved: The units of each reservation.
    """

    capacity: np.ndarray
    is_node: np.ndarray
    threads: np.ndarray
    weight: np.ndarray
    change_times: np.ndarray
    changes: np.ndarray
    periods: np.ndarray
    reserved: np.ndarray

    @property
    def resource_count(self) -> int:
        """How many resources each unit has."""
        return self.capacity.shape[1]

    def capacity_events(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the times at which the machine changes, and each one's row in `changes`.

        The end of a reservation changes no capacity, so its row is `NONE`.
        """
        times = np.concatenate([self.change_times, self.periods[:, 1]])
        rows = np.concatenate([np.arange(len(self.changes)), np.full(len(self.periods), NONE)])
        order = np.argsort(times, kind="stable")
        return times[order], rows[order]


class NodeSets(NamedTuple):
    """Where jobs may run. The first three arrays have a row for each set, with a column a unit.

    Attributes:
        allowed: The units that suit the job.
        required: Those of them that it must get.
        claimed: Those that it closes to later jobs while it waits. They include the allowed ones.
        in_reservation: Whether the job runs in a reservation, so that none keeps it out.
    """

    allowed: np.ndarray
    required: np.ndarray
    claimed: np.ndarray
    in_reservation: np.ndarray


class Limits(NamedTuple):
    """The limits on what may run at once, which include licences, and on backfilling.

    Attributes:
        sets: Rows of `LIMIT` records. A short row ends in records whose counter is `NONE`.
        tries: For each group of jobs, how many of them Slurm's backfilling tries in one round.
    """

    sets: np.ndarray
    tries: np.ndarray


class Preemption(NamedTuple):
    """Which jobs give way to which. Those of the lowest rank are preempted first.

    Attributes:
        preempts: For each rank, which of the lower ranks it may preempt.
        fates: A `FATE` record for each rank.
    """

    preempts: np.ndarray
    fates: np.ndarray


def no_preemption() -> Preemption:
    """Return a single rank, which preempts nothing."""
    return Preemption(np.zeros((1, 1), bool), np.zeros(1, FATE))


class Shares(NamedTuple):
    """The fair-share tree of accounts and their users. Parents come before their children.

    Attributes:
        parent: Each entry's account, or `NONE` at the top.
        share: Its fraction of its own and its siblings' shares.
        users: How many users it stands for. That is 0 for an account, and may be more than 1 for
            the users of an account who have no jobs.
        usage: The decayed usage of each user when the simulation begins.
    """

    parent: np.ndarray
    share: np.ndarray
    users: np.ndarray
    usage: np.ndarray


class Policy(NamedTuple):
    """How the scheduler orders its queue, how far it looks, and when it acts.

    Attributes:
        depth: How many kinds of job may fail to start before the scheduler stops looking.
        interval: The time between two rounds of backfilling, or 0 to backfill at every decision.
        window: No booking is made further ahead than this.
        least_age, least_priority: A job that has less of either claims no units and gets no
            booking.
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
    least_age: float = 0.0
    least_priority: float = 0.0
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
    """Jobs to schedule from the Unix time `begin` on, with the `backfill` rule of that name.

    `pieces` are `PIECE` records, in order of their jobs. A piece whose unit is `NONE` lies outside
    the machine. A running job without any pieces is placed by the model.
    """

    jobs: Jobs
    machine: Machine
    node_sets: NodeSets
    limits: Limits
    preemption: Preemption
    shares: Shares
    policy: Policy
    begin: float
    backfill: str = "fcfs"
    pieces: np.ndarray = np.zeros(0, PIECE)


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
