"""The parts of a cluster's settings: its nodes, partitions, limits, reservations and so on.

Each is a frozen dataclass. Times are in seconds and memory is in megabytes.
"""

import math
from dataclasses import dataclass

from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.logs.values.name_lists import host_names, named_counts
from somebus_sim.jobs.logs.values.quantities import typed_duration, typed_megabytes
from somebus_sim.jobs.scheduler.settings import fields
from somebus_sim.jobs.scheduler.settings.fields import Checked, amount, setting
from somebus_sim.support.errors import InputError, check_truth

ANY = "*"  # the name that stands for all the others

# What becomes of a job that is preempted. `OFF` means that it never is.
OFF = "off"
REQUEUE = "requeue"
CANCEL = "cancel"
SUSPEND = "suspend"

time_limit = fields.or_unlimited(typed_duration)
count_limit = fields.or_unlimited(fields.number(low=1))
_quota = fields.or_unlimited(amount)
_memory = fields.or_unlimited(typed_megabytes)
_preempt_mode = fields.one_of(OFF, REQUEUE, CANCEL, SUSPEND)


@dataclass(frozen=True)
class NodeGroup(Checked):
    """Nodes that are alike.

    Attributes:
        down: How many of them are down or draining now. Only forecasts leave these out.
        processors, gpus, memory: What each node has. An infinite amount is not counted. `gpus` is
            `None` if it is not stated; `ClusterSettings.per_node` says what then holds.
        gpu_types: The names by which jobs may ask for those `gpus`.
        gpus_by_type: For nodes that have several types, a list such as `a100:2,v100:4`. It takes
            the place of `gpus` and `gpu_types`.
        partitions: Those to which the nodes belong. `ANY` stands for those that no group names.
        threads: The processors of one core, which is never shared by two jobs.
        weight: Of the nodes that suit a job equally, those of the lowest weight are taken.
        names, down_names: The host lists of the nodes, and of those that are down.
    """

    count: int = setting(1, fields.whole_number(0))
    down: int = setting(0, fields.whole_number(0))
    processors: int = setting(1, fields.whole_number(1))
    gpus: float | None = setting(None, _quota)
    memory: float = setting(math.inf, _memory)
    partitions: tuple[str, ...] = setting((ANY,), fields.names)
    gpu_types: tuple[str, ...] = setting((), fields.labels)
    features: tuple[str, ...] = setting((), fields.labels)
    threads: int = setting(1, fields.whole_number(1))
    weight: float = setting(1.0, amount)
    names: str = setting("", fields.hosts)
    down_names: str = setting("", fields.hosts)
    gpus_by_type: str = setting("", fields.counts)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gpus_by_type and (self.gpus is not None or self.gpu_types):
            raise InputError("nodes that state gpus_by_type take neither gpus nor gpu_types")

    def named_nodes(self) -> tuple[str, ...]:
        """Return the names of the first nodes. Any further nodes have none."""
        return host_names(self.names)[: self.count]

    def stated_gpus(self) -> float | None:
        """Return the GPUs of one node, of all types, or `None` if they are not stated."""
        if self.gpus_by_type:
            return sum(self.typed_gpus().values())
        return self.gpus

    def typed_gpus(self) -> dict[str, float]:
        """Return how many GPUs of each type one node has, by the types' names in lower case."""
        if self.gpus_by_type:
            return dict(named_counts(self.gpus_by_type))
        gpus = math.inf if self.gpus is None else self.gpus
        return {gpu_type.lower(): gpus for gpu_type in self.gpu_types}

    def has_gpu_type(self, gpu_type: str) -> bool:
        """Say whether it has GPUs of a type. As in Slurm's accounting, case does not matter."""
        return gpu_type.lower() in self.typed_gpus()

    def gpus_of_type(self, gpu_type: str) -> float:
        """Return how many GPUs of a type its nodes have together, or 0 if that is not stated."""
        if self.stated_gpus() is None:
            return 0
        return self.count * self.typed_gpus().get(gpu_type.lower(), 0)


@dataclass(frozen=True)
class Partition(Checked):
    """A partition's rules, as in Slurm.

    Attributes:
        tier: The jobs of a higher tier are always tried first.
        preempt_mode: What becomes of its jobs when one of a higher tier needs their place.
        grace_time: How long a preempted job may still run.
        qos: The partitions and jobs that have one QOS count towards their limits together.
        down: Whether it starts no job now. Only forecasts take this into account.
        billing_processors, billing_gpus, billing_memory: What a processor, a GPU and a megabyte
            add to a job's usage in each second.
    """

    priority: float = setting(1.0, amount)
    tier: float = setting(1.0, fields.number(0, 65_535))
    max_time: float = setting(math.inf, time_limit)
    max_nodes: float = setting(math.inf, count_limit)
    whole_nodes: bool = setting(False, check_truth)
    preempt_mode: str = setting(OFF, _preempt_mode)
    grace_time: float = setting(0.0, fields.delay)
    qos: str = setting("", fields.text)
    down: bool = setting(False, check_truth)
    billing_processors: float = setting(1.0, amount)
    billing_gpus: float = setting(0.0, amount)
    billing_memory: float = setting(0.0, amount)


@dataclass(frozen=True)
class Qos(Checked):
    """A quality of service, as in Slurm.

    Attributes:
        preempts: The QOS whose jobs give way to its own.
        preempt_mode, grace_time: What becomes of its own jobs when they give way, and how soon.
        usage_factor: Its jobs' usage counts this many times in fair share.
        over_partition_qos: Whether its limits come before those of a job's partition.
        over_partition_time, over_partition_nodes: Whether its jobs may pass their partition's
            `max_time` and `max_nodes`.
    """

    priority: float = setting(0.0, amount)
    max_time: float = setting(math.inf, time_limit)
    preempts: tuple[str, ...] = setting((), fields.labels)
    preempt_mode: str = setting(REQUEUE, _preempt_mode)
    grace_time: float = setting(0.0, fields.delay)
    usage_factor: float = setting(1.0, amount)
    over_partition_qos: bool = setting(False, check_truth)
    over_partition_time: bool = setting(False, check_truth)
    over_partition_nodes: bool = setting(False, check_truth)


@dataclass(frozen=True)
class Account(Checked):
    """An account in the fair-share tree. One without a `parent` is at the top.

    Its `users` take part in fair share even if they have no job in the log.
    """

    shares: float = setting(1.0, amount)
    parent: str = setting("", fields.text)
    users: tuple[str, ...] = setting((), fields.labels)


@dataclass(frozen=True)
class User(Checked):
    """A user in the fair-share tree. `priority` is that of Slurm's association."""

    shares: float = setting(1.0, amount)
    priority: float = setting(0.0, amount)


@dataclass(frozen=True)
class Limit(Checked):
    """The most that a group of jobs may have running at once. `None` means not stated.

    `gpus_by_type` is a list such as `a100:2,v100:4`.
    """

    processors: float | None = setting(None, _quota)
    gpus: float | None = setting(None, _quota)
    memory: float | None = setting(None, _memory)
    jobs: float | None = setting(None, _quota)
    nodes: float | None = setting(None, _quota)
    gpus_by_type: str | None = setting(None, fields.counts)

    def typed_gpus(self) -> dict[str, int]:
        """Return the most GPUs of each type that is limited."""
        return named_counts(self.gpus_by_type or "")


@dataclass(frozen=True)
class License(Checked):
    """A licence, of which the running jobs may hold `count` together."""

    count: float = setting(math.inf, _quota)


@dataclass(frozen=True)
class Outage(Checked):
    """A period, between two Unix times, in which a `share` of the processors starts no job."""

    begin: float = setting(0.0, fields.moment, word="from")
    end: float = setting(0.0, fields.moment, word="until")
    share: float = setting(1.0, fields.number(0, 1))


@dataclass(frozen=True)
class Reservation(Checked):
    """A period, between two Unix times, in which some nodes run only the jobs that name it.

    Unlike an outage it is known beforehand, so no other job starts that would run into it. If
    several periods have one name, those after the first are filed as `NAME#2` and so on.

    Attributes:
        nodes: A host list, or `ANY` for all nodes.
        repeat: The time after which it comes again.
    """

    begin: float = setting(0.0, fields.moment, word="from")
    end: float = setting(0.0, fields.moment, word="until")
    nodes: str = setting(ANY, fields.hosts)
    repeat: float = setting(math.inf, time_limit)


@dataclass(frozen=True)
class Priority(Checked):
    """Slurm's multifactor priority.

    Attributes:
        age, size, partition, qos, fair_share, association: The weights of its factors.
        processors, gpus, memory: The weights of a job's share of these in its partition.
        relative_to_time: Whether a job's size is divided by its time limit.
        unnormalized: Which of the factors `partition`, `qos`, `association` and `resources` are
            taken as they are, and not scaled to at most 1.
        bills_largest: Whether a job's usage is that of its costliest resource, or else of all.
    """

    age: float = setting(0.0, amount)
    size: float = setting(0.0, amount)
    partition: float = setting(0.0, amount)
    qos: float = setting(0.0, amount)
    fair_share: float = setting(0.0, amount)
    favor_small: bool = setting(False, check_truth)
    algorithm: str = setting("fair-tree", fields.one_of("fair-tree", "classic"))
    max_age: float = setting(7.0 * DAY, typed_duration)
    half_life: float = setting(7.0 * DAY, typed_duration)
    period: float = setting(300.0, typed_duration)
    association: float = setting(0.0, amount)
    processors: float = setting(0.0, amount)
    gpus: float = setting(0.0, amount)
    memory: float = setting(0.0, amount)
    relative_to_time: bool = setting(False, check_truth)
    unnormalized: tuple[str, ...] = setting(
        (), fields.some_of("partition", "qos", "association", "resources")
    )
    bills_largest: bool = setting(False, check_truth)
