"""Say what job sbatch's options would become on a cluster, and whether it could ever start."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from somebus_sim.jobs.logs.formats.slurm import resources
from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.jobs.logs.values.quantities import duration as read_duration
from somebus_sim.jobs.scheduler.settings.slurm_output import Configuration, Row
from somebus_sim.jobs.sites.sbatch.options import Options
from somebus_sim.jobs.sites.sbatch.sizing import Node, Size, size_on
from somebus_sim.support.text import duration

_NOUNS = {"cpu": "processors", "mem": "megabytes of memory", "gpu": "GPUs", "node": "nodes"}


@dataclass(frozen=True)
class Admission:
    """A job with the site's defaults filled in. `refusal` says why it could never start.

    `time_limit` and `longest`, the most that it may ask for, are seconds or infinity.
    """

    partition: str
    account: str
    qos: str
    time_limit: float
    longest: float
    size: Size
    refusal: str


@dataclass(frozen=True)
class Rules:
    """A cluster's rules for new jobs.

    Attributes:
        default_accounts: By user.
        nodes: By partition. A partition that is not listed has nodes of any size.
    """

    stated: Configuration
    default_accounts: Mapping[str, str] = field(default_factory=dict)
    nodes: Mapping[str, Counter[Node]] = field(default_factory=dict)

    @classmethod
    def of(cls, stated: Configuration, default_accounts: Mapping[str, str]) -> "Rules":
        """Take the rules from Slurm's configuration."""
        nodes: dict[str, Counter[Node]] = {
            row["partitionname"]: Counter() for row in stated.partitions
        }
        for row in stated.nodes:
            for name in filter(nodes.__contains__, row.get("partitions", "").split(",")):
                nodes[name][Node.of(row)] += 1
        return cls(stated, default_accounts, nodes)

    @property
    def partitions(self) -> dict[str, Row]:
        """The partitions, by name."""
        return {row["partitionname"]: row for row in self.stated.partitions}

    def admit(self, user: str, stated: Mapping[str, str]) -> Admission:
        """Judge a job. One that lists several partitions needs only one that takes it."""
        usual = next(
            (name for name, row in self.partitions.items() if row.get("default") == "YES"), ""
        )
        tried = [
            self._in(name, user, Options(stated))
            for name in partitions_in(stated.get("partition", usual))[:20]
        ]
        unknown = [each for each in tried if each.partition not in self.partitions]
        taken = [each for each in tried if not each.refusal]
        if unknown or not taken:
            return (unknown or tried)[0]
        return replace(taken[0], partition=",".join(each.partition for each in taken))

    def _in(self, name: str, user: str, options: Options) -> Admission:
        row, where = self.partitions.get(name, {}), f"partition {name}"
        account = options.stated.get("account", self.default_accounts.get(user, "")).lower()
        own = [a for a in self.stated.associations if (a["user"], a["account"]) == (user, account)]
        association = next(
            (a for wanted in (name, "") for a in own if a.get("partition", "") == wanted), {}
        )
        allowed = association.get("qos", "").split(",")
        usual_qos = association.get("def qos") or (allowed[0] if len(allowed) == 1 else "normal")
        qos = options.stated.get("qos", usual_qos).lower()
        by_name = {each["name"]: each for each in self.stated.qos}
        flags = by_name.get(qos, {}).get("flags", "")
        # As in Slurm, a limit is taken from the first of these that sets it.
        limits = [by_name.get(row.get("qos", ""), {}), by_name.get(qos, {}), association]
        limits[:2] = limits[:2][:: -1 if "OverPartQOS" in flags else 1]
        limits *= self.stated.enforces("limits")
        partition_time = _span(row.get("maxtime", ""))
        longest = min(
            math.inf if "PartitionTimeLimit" in flags else partition_time,
            _span(_first(limits, "maxwall")),
        )
        limit = options.seconds() or min(_span(row.get("defaulttime", "")), partition_time, longest)
        has_own_memory = any(row.get(n, "").isdecimal() for n in ("defmempercpu", "defmempernode"))
        nodes = self.nodes.get(name, Counter({Node(): 10**7}))
        general = self.stated.general
        memory = {
            n: (row if has_own_memory else general).get(n, "")
            for n in ("defmempercpu", "defmempernode")
        }
        size = size_on(nodes, options, general | memory, where)
        if (options.seconds("time-min") or math.inf) <= longest:  # Slurm then lowers the limit
            limit = min(limit, longest)
        tasks = int(general.get("maxarraysize", 10**10))
        is_enforced = bool(self.stated.associations) and self.stated.enforces("associations")
        most_nodes = row.get("maxnodes", "")
        refusals = {
            f"there is no {where[:60]}"
            if name
            else "it names no partition, and there is no default": not row,
            f"{where} takes no new jobs": row.get("state") in ("DRAIN", "INACTIVE"),
            f"you have no account {account[:60]} there": is_enforced and not association,
            f"you may not use the QOS {qos[:60]}": is_enforced
            and self.stated.enforces("qos")
            and qos not in allowed,
            f"{where} is closed to your account": not _is_open(
                row, "accounts", self._lineage(account)
            ),
            f"{where} is closed to the QOS {qos[:60]}": not _is_open(row, "qos", {qos}),
            size.refusal: bool(size.refusal),
            f"an array's indices must be below {tasks:,}": "array" in options.stated
            and options.last_task() >= tasks,
            f"{where} allows {most_nodes} nodes a job": most_nodes.isdecimal()
            and size.nodes > int(most_nodes)
            and "PartitionMaxNodes" not in flags,
            (
                f"its time limit is over the {duration(min(longest, 1e12))} that it may "
                f"have in {where}"
            ): limit > longest,
            **_over_limits(size, resources(_first(limits, "maxtres"))),
        }
        refusal = next((text for text, holds in refusals.items() if holds), "")
        return Admission(name, account, qos, limit, longest, size, refusal)

    def _lineage(self, account: str) -> set[str]:
        """Return an account and those above it."""
        parents = {
            a["account"]: a.get("parentname") or a.get("par name", "")
            for a in self.stated.associations
            if not a["user"]
        }
        found = {account}
        while (account := parents.get(account, "")) and account not in found:
            found.add(account)
        return found


def _span(text: str) -> float:
    return math.inf if math.isnan(seconds := read_duration(text)) else seconds


def _first(rows: list[Row], name: str) -> str:
    return next((row[name] for row in rows if row.get(name)), "")


def _is_open(partition: Row, what: str, names: set[str]) -> bool:
    allowed, denied = ({*partition.get(rule + what, "").split(",")} for rule in ("allow", "deny"))
    return not (denied & names) - {""} and bool(allowed & {"", "ALL", *names})


def _over_limits(size: Size, most: Mapping[str, float]) -> dict[str, bool]:
    needs = {"cpu": size.processors, "mem": size.memory or 0, "gpu": size.gpus, "node": size.nodes}
    return {
        f"one job may have at most {most[name]:,.0f} {_NOUNS[name]}": need > most[name]
        for name, need in needs.items()
        if most.get(name)
    }
