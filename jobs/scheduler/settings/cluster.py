"""A cluster's settings, as frozen dataclasses. Times are in seconds and memory is in megabytes.

In a file or a what-if, a setting is named by a dotted *key*. For instance `nodes.gpu.count` is
`settings.nodes["gpu"].count`. In Python a key is the tuple of its words.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from somebus_sim.jobs.logs.values.name_lists import host_list, host_names
from somebus_sim.jobs.scheduler.backfill import check_backfill
from somebus_sim.jobs.scheduler.settings import fields
from somebus_sim.jobs.scheduler.settings.entries import (
    ANY,
    Account,
    License,
    Limit,
    NodeGroup,
    Outage,
    Partition,
    Priority,
    Qos,
    Reservation,
    User,
    count_limit,
    time_limit,
)
from somebus_sim.jobs.scheduler.settings.fields import Checked, amount, fields_of, setting
from somebus_sim.jobs.scheduler.settings.toml_files import Key, toml_text
from somebus_sim.support.errors import InputError, check_truth

ROOT = "root"  # the account above all others
ESTIMATES = ("request", "exact", "last2", "auto")
RESOURCES = ("processors", "gpus", "memory", "nodes", "jobs")  # what a limit can count
# For each scope of a limit, the columns of the job table by which jobs are counted together.
# The limit's name is a value of the first column.
SCOPES = {
    "user": ("user",),
    "account": ("account",),
    "qos": ("qos",),
    "partition": ("partition",),
    "user_in_qos": ("qos", "user"),
    "account_in_qos": ("qos", "account"),
    "user_in_partition": ("partition", "user"),
    "account_in_partition": ("partition", "account"),
    "association": ("user",),
}
USUAL_DEPTH = 500  # the default of Slurm's bf_max_job_test
MOST_DEPTH = 100_000
USUAL_REQUEUE_DELAY = 121.0  # Slurm waits for the old run's credential to expire, and a second more

# The attributes of `ClusterSettings` that hold named entries, and the type of those entries.
_SECTIONS: dict[str, type] = {
    "nodes": NodeGroup,
    "partitions": Partition,
    "qos": Qos,
    "accounts": Account,
    "users": User,
    "limits": Limit,
    "licenses": License,
    "outages": Outage,
    "reservations": Reservation,
}


@dataclass(frozen=True)
class ClusterSettings(Checked):
    """The nodes, partitions, limits, priorities and backfill rule of a cluster.

    Attributes:
        users: By name, which is `ACCOUNT/USER` for a user who has several accounts.
        limits: By their scope, which is one of `SCOPES`, and their name. A user's name may end in
            `@PARTITION`, for an association with one partition.
        limit_precedence: Whether a job is held, as in Slurm, only to the first limit of each kind
            that its partition, its QOS and its association state. Otherwise all of them hold.
        backfill_depth, backfill_interval, backfill_window: Slurm's `bf_max_job_test`,
            `bf_interval` and `bf_window`.
        backfill_per_user: Slurm's `bf_max_job_user`.
        backfill_per_partition: Its `bf_max_job_part`.
        backfill_per_user_in_partition: Its `bf_max_job_user_part`.
        backfill_per_association: Its `bf_max_job_assoc`.
        reserve_after: Its `bf_min_age_reserve`.
        reserve_from_priority: Its `bf_min_prio_reserve`.
        requeue_delay: How long a requeued job must wait before it may start again.
        estimates: Where a replay gets the run times that the scheduler expects.
        published: Whether a replay follows the conventions of the published studies of EASY
            backfilling, in how it cleans the jobs and when the scheduler decides.
        load: Above 1, a replay moves the submissions that much closer together.
        start_delay, turnaround: How long the scheduler takes to act on a submission, and on an end.
        unexplained_delay: A replay holds each job back for this share of its time limit.
        pooled: Whether each group of nodes is one pool, even on a small machine.
        usable: The share of the processors that the scheduler can keep in use.
        is_from_slurm: Whether these were read from Slurm's configuration, which tells nothing of
            outages and latencies.
        left_out: What that configuration uses and the model lacks, in words.
    """

    nodes: Mapping[str, NodeGroup] = field(default_factory=dict)
    partitions: Mapping[str, Partition] = field(default_factory=dict)
    qos: Mapping[str, Qos] = field(default_factory=dict)
    accounts: Mapping[str, Account] = field(default_factory=dict)
    users: Mapping[str, User] = field(default_factory=dict)
    limits: Mapping[tuple[str, str], Limit] = field(default_factory=dict)
    outages: Mapping[str, Outage] = field(default_factory=dict)
    priority: Priority = field(default_factory=Priority)
    backfill: str = setting("fcfs", check_backfill)
    backfill_depth: float = setting(USUAL_DEPTH, fields.or_unlimited(fields.number(1, MOST_DEPTH)))
    backfill_interval: float = setting(0.0, fields.delay)
    backfill_window: float = setting(math.inf, time_limit)
    estimates: str = setting("request", fields.one_of(*ESTIMATES))
    published: bool = setting(False, check_truth)
    load: float = setting(1.0, fields.number(0.01, 100))
    start_delay: float = setting(0.0, fields.delay)
    turnaround: float = setting(0.0, fields.delay)
    unexplained_delay: float = setting(0.0, amount)
    pooled: bool = setting(False, check_truth)
    usable: float = setting(1.0, fields.number(0.01, 1))
    licenses: Mapping[str, License] = field(default_factory=dict)
    reservations: Mapping[str, Reservation] = field(default_factory=dict)
    limit_precedence: bool = setting(False, check_truth)
    backfill_per_user: float = setting(math.inf, count_limit)
    backfill_per_partition: float = setting(math.inf, count_limit)
    backfill_per_user_in_partition: float = setting(math.inf, count_limit)
    backfill_per_association: float = setting(math.inf, count_limit)
    reserve_after: float = setting(0.0, fields.delay)
    reserve_from_priority: float = setting(0.0, amount)
    requeue_delay: float = setting(USUAL_REQUEUE_DELAY, fields.delay)
    is_from_slurm: bool = field(default=False, compare=False)
    left_out: tuple[str, ...] = field(default=(), compare=False)

    # Questions about the cluster

    def groups_in(self, partition: str) -> list[str]:
        """Return the groups of nodes on which a partition's jobs run."""
        for wanted in (partition, ANY):
            groups = [name for name, group in self.nodes.items() if wanted in group.partitions]
            if groups:
                return groups
        return [] if partition else list(self.nodes)  # a job without a partition runs anywhere

    def per_node(self, group: str, resource: str) -> float:
        """Return the `processors`, `gpus`, `memory` or `nodes` of one node of a group."""
        if resource == "nodes":
            return 1
        nodes = self.nodes.get(group, NodeGroup())
        if resource != "gpus":
            return getattr(nodes, resource)
        stated = nodes.stated_gpus()
        if stated is not None:
            return stated
        # Once any group counts its GPUs, those that state none have none.
        counts_gpus = any(
            each.stated_gpus() not in (None, math.inf) for each in self.nodes.values()
        )
        return 0.0 if counts_gpus else math.inf

    def total(self, resource: str, partition: str | None = None) -> float:
        """Return the `processors`, `gpus`, `memory` or `nodes` of a partition or the machine."""
        groups = list(self.nodes) if partition is None else self.groups_in(partition)
        present = [group for group in groups if self.nodes[group].count]
        return float(
            sum(self.nodes[name].count * self.per_node(name, resource) for name in present)
        )

    def gpus_of_type(self, gpu_type: str, partition: str | None = None) -> float:
        """Return how many GPUs of one type a partition or the machine has."""
        groups = list(self.nodes) if partition is None else self.groups_in(partition)
        return float(sum(self.nodes[name].gpus_of_type(gpu_type) for name in groups))

    def limit(self, scope: str, resource: str, *names: str) -> float:
        """Return the limit on a resource for the first of `names` that states one, or infinity."""
        for name in names:
            stated = getattr(self.limits.get((scope, name)), resource, None)
            if stated is not None:
                return stated
        return math.inf

    def working(self) -> Self:
        """Return a copy without the nodes that are down, unless all are."""
        nodes = {name: _working_nodes(group) for name, group in self.nodes.items()}
        working = replace(self, nodes=nodes)
        return working if working.total("processors") else self

    def without_job_size_limits(self) -> Self:
        """Return a copy in which no partition or QOS has a `max_time` or `max_nodes`."""
        partitions = {}
        for name, partition in self.partitions.items():
            partitions[name] = replace(partition, max_time=math.inf, max_nodes=math.inf)
        qos = {name: replace(each, max_time=math.inf) for name, each in self.qos.items()}
        return replace(self, partitions=partitions, qos=qos)

    # Settings by their keys

    def get(self, *key: str) -> Any:
        """Return the value that holds for a key, whether it is stated or not."""
        attribute = field_of(key).attribute
        match key:
            case ("nodes", group, "gpus"):
                return self.per_node(group, "gpus")
            case ("limits", scope, name, resource) if resource in RESOURCES:
                return self.limit(scope, resource, name, ANY)
        return getattr(self._entry(key[:-1]), attribute)

    def with_values(self, values: Mapping[Key, Any]) -> Self:
        """Return a copy with these values, each of which is checked and may be given as text."""
        updates: dict[Key, dict[str, Any]] = defaultdict(dict)
        for key, value in values.items():
            known = field_of(key)
            updates[key[:-1]][known.attribute] = known.check(".".join(key), value)

        own = updates.pop((), {})
        own["priority"] = replace(self.priority, **updates.pop(("priority",), {}))
        for section in _SECTIONS:
            own[section] = dict(getattr(self, section))
        for path, attributes in updates.items():
            own[path[0]][_entry_name(path)] = replace(self._entry(path), **attributes)
        return replace(self, **own)

    def without(self, *front: str) -> Self:
        """Return a copy in which the keys that begin with these words have their defaults."""
        kept = {key: value for key, value in self._stated() if key[: len(front)] != front}
        empty = type(self)(is_from_slurm=self.is_from_slurm, left_out=self.left_out)
        return empty.with_values(kept)

    def to_toml(self) -> str:
        """Return the text of a settings file."""
        return toml_text(self._stated())

    def _entry(self, path: Key) -> Any:
        """Return the dataclass that holds the keys which are `path` and one more word."""
        if not path:
            return self
        if path == ("priority",):
            return self.priority
        return getattr(self, path[0]).get(_entry_name(path)) or _SECTIONS[path[0]]()

    def _stated(self) -> Iterator[tuple[Key, Any]]:
        """Yield the settings that differ from their defaults, and at least one of each entry."""
        paths: list[Key] = [(), ("priority",)]
        for section in _SECTIONS:
            for name in getattr(self, section):
                paths.append((section, *name) if section == "limits" else (section, name))
        for path in paths:
            entry = self._entry(path)
            must_appear = path != ("priority",)
            for word, known in fields_of(type(entry)).items():
                value = getattr(entry, known.attribute)
                if value is not None and (must_appear or value != known.default):
                    must_appear = False
                    yield (*path, word), value


def _working_nodes(group: NodeGroup) -> NodeGroup:
    """Return a group without the nodes that are down. Those that are not named are the last."""
    down = set(host_names(group.down_names)).intersection(group.named_nodes())
    count = max(group.count - max(group.down, len(down)), 0)
    names = [name for name in group.named_nodes() if name not in down]
    return replace(group, count=count, down=0, names=host_list(names[:count]), down_names="")


def _entry_name(path: Key) -> str | Key:
    """Return what an entry is filed under in its section: a name, or a limit's scope and name."""
    return path[1:] if path[0] == "limits" else path[1]


def is_known(key: Key) -> bool:
    """Say whether a key names a setting."""
    group = _group_of(key)
    return group is not None and key[-1] in fields_of(group)


def field_of(key: Key) -> fields.Field:
    """Return the field that a key names, or raise `InputError`."""
    group = _group_of(key)
    if group is None or not is_known(key):
        raise InputError(f"unknown setting {'.'.join(key)!r}; the keys are:{known_keys()}")
    return fields_of(group)[key[-1]]


def _group_of(key: Key) -> type | None:
    match key:
        case (_,):
            return ClusterSettings
        case ("priority", _):
            return Priority
        case ("limits", scope, _, _) if scope in SCOPES:
            return Limit
        case (section, _, _) if section != "limits":
            return _SECTIONS.get(section)
    return None


def known_keys() -> str:
    """List the keys briefly for a message, each group on a new line."""
    groups: dict[str, type] = {"priority": Priority}
    for section, group in _SECTIONS.items():
        groups["limits.SCOPE.NAME" if section == "limits" else f"{section}.NAME"] = group
    lines = [", ".join(fields_of(ClusterSettings))]
    for front, group in groups.items():
        lines.append(front + ".{" + ",".join(fields_of(group)) + "}")
    lines.append(f"where SCOPE is one of {', '.join(SCOPES)}")
    return "".join(f"\n  {line}" for line in lines)


def one_pool(processors: int) -> ClusterSettings:
    """Return a machine with no partitions, limits or priorities, and with EASY backfilling."""
    return ClusterSettings(nodes={"all": NodeGroup(count=processors)})


def published_pool(processors: int) -> ClusterSettings:
    """Return the one pool of the published replays, whose scheduler looks at the whole queue."""
    return replace(one_pool(processors), published=True, backfill_depth=math.inf)
