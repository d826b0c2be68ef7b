"""A cluster's settings, as frozen dataclasses. Times are in seconds and memory is in megabytes.

In a file or a what-if, a setting is named by a dotted *key*. For instance `nodes.gpu.count` is
`settings.nodes["gpu"].count`. In Python a key is the tuple of its words.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.logs.values.quantities import typed_duration, typed_megabytes
from somebus_sim.jobs.scheduler.backfill import check_backfill
from somebus_sim.jobs.scheduler.settings import fields
from somebus_sim.jobs.scheduler.settings.fields import Checked, amount, fields_of, setting
from somebus_sim.jobs.scheduler.settings.toml_files import Key, toml_text
from somebus_sim.support.errors import InputError, check_truth

ANY = "*"  # the name that stands for all the others
ESTIMATES = ("request", "exact", "last2", "auto")
RESOURCES = ("processors", "gpus", "memory", "jobs")  # what a limit can count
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
}
USUAL_DEPTH = 500  # the default of Slurm's bf_max_job_test
MOST_DEPTH = 100_000

_time_limit = fields.or_unlimited(typed_duration)
_count_limit = fields.or_unlimited(fields.number(low=1))
_memory = fields.or_unlimited(typed_megabytes)


@dataclass(frozen=True)
class NodeGroup(Checked):
    """Nodes that are alike.

    Attributes:
        down: How many of them are down now. Only forecasts leave these out.
        processors, gpus, memory: What each node has. An infinite amount is not counted. `gpus` is
            `None` if it is not stated; `ClusterSettings.per_node` says what then holds.
        partitions: Those to which the nodes belong. `ANY` stands for those that no group names.
    """

    count: int = setting(1, fields.whole_number(0))
    down: int = setting(0, fields.whole_number(0))
    processors: int = setting(1, fields.whole_number(1))
    gpus: float | None = setting(None, fields.or_unlimited(amount))
    memory: float = setting(math.inf, _memory)
    partitions: tuple[str, ...] = setting((ANY,), fields.names)


@dataclass(frozen=True)
class Partition(Checked):
    """A partition's rules, as in Slurm. The jobs of a higher `tier` are always tried first."""

    priority: float = setting(1.0, amount)
    tier: float = setting(1.0, fields.number(0, 65_535))
    max_time: float = setting(math.inf, _time_limit)
    max_nodes: float = setting(math.inf, _count_limit)
    whole_nodes: bool = setting(False, check_truth)


@dataclass(frozen=True)
class Qos(Checked):
    """A quality of service, as in Slurm."""

    priority: float = setting(0.0, amount)
    max_time: float = setting(math.inf, _time_limit)


@dataclass(frozen=True)
class Account(Checked):
    """An account in the fair-share tree. One without a `parent` is at the top."""

    shares: float = setting(1.0, amount)
    parent: str = setting("", fields.text)


@dataclass(frozen=True)
class User(Checked):
    """A user in the fair-share tree."""

    shares: float = setting(1.0, amount)


@dataclass(frozen=True)
class Limit(Checked):
    """The most that a group of jobs may have running at once. `None` means not stated."""

    processors: float | None = setting(None, _count_limit)
    gpus: float | None = setting(None, _count_limit)
    memory: float | None = setting(None, _memory)
    jobs: float | None = setting(None, _count_limit)


@dataclass(frozen=True)
class Outage(Checked):
    """A period, between two Unix times, in which a `share` of the processors starts no job."""

    begin: float = setting(0.0, fields.moment, word="from")
    end: float = setting(0.0, fields.moment, word="until")
    share: float = setting(1.0, fields.number(0, 1))


@dataclass(frozen=True)
class Priority(Checked):
    """Slurm's multifactor priority. The first five settings are the weights of its factors."""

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


# The attributes of `ClusterSettings` that hold named entries, and the type of those entries.
_SECTIONS: dict[str, type] = {
    "nodes": NodeGroup,
    "partitions": Partition,
    "qos": Qos,
    "accounts": Account,
    "users": User,
    "limits": Limit,
    "outages": Outage,
}


@dataclass(frozen=True)
class ClusterSettings(Checked):
    """The nodes, partitions, limits, priorities and backfill rule of a cluster.

    Attributes:
        users: By name, which is `ACCOUNT/USER` for a user who has several accounts.
        limits: By their scope, which is one of `SCOPES`, and their name.
        backfill_depth, backfill_interval, backfill_window: Slurm's `bf_max_job_test`,
            `bf_interval` and `bf_window`.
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
    backfill_window: float = setting(math.inf, _time_limit)
    estimates: str = setting("request", fields.one_of(*ESTIMATES))
    published: bool = setting(False, check_truth)
    load: float = setting(1.0, fields.number(0.01, 100))
    start_delay: float = setting(0.0, fields.delay)
    turnaround: float = setting(0.0, fields.delay)
    unexplained_delay: float = setting(0.0, amount)
    pooled: bool = setting(False, check_truth)
    usable: float = setting(1.0, fields.number(0.01, 1))
    is_from_slurm: bool = field(default=False, compare=False)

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
        stated = getattr(self.nodes.get(group, NodeGroup()), resource)
        if stated is not None:
            return stated
        # Once any group counts its GPUs, those that state none have none.
        counts_gpus = any(each.gpus not in (None, math.inf) for each in self.nodes.values())
        return 0.0 if counts_gpus else math.inf

    def total(self, resource: str, partition: str | None = None) -> float:
        """Return the `processors`, `gpus`, `memory` or `nodes` of a partition or the machine."""
        groups = list(self.nodes) if partition is None else self.groups_in(partition)
        present = [group for group in groups if self.nodes[group].count]
        return float(
            sum(self.nodes[name].count * self.per_node(name, resource) for name in present)
        )

    def limit(self, scope: str, resource: str, *names: str) -> float:
        """Return the limit on a resource for the first of `names` that states one, or infinity."""
        for name in names:
            stated = getattr(self.limits.get((scope, name)), resource, None)
            if stated is not None:
                return stated
        return math.inf

    def working(self) -> Self:
        """Return a copy without the nodes that are down, unless all are."""
        nodes = {}
        for name, group in self.nodes.items():
            nodes[name] = replace(group, count=max(group.count - group.down, 0), down=0)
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
            case ("limits", scope, name, resource):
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
        return type(self)(is_from_slurm=self.is_from_slurm).with_values(kept)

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
