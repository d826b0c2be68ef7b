"""What is known of a cluster apart from its jobs: its size, its settings and its rules."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.jobs.logs.values.name_lists import host_names
from somebus_sim.jobs.prediction.forecasting.capacity import Capacity
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings
from somebus_sim.jobs.scheduler.settings.slurm.config import settings_of
from somebus_sim.jobs.scheduler.settings.slurm.output import Configuration, table_rows
from somebus_sim.jobs.sites.sbatch.admission import Rules

# The parts of Slurm's configuration that only the service reads.
USERS = "users.psv"  # each user's default account
LIMIT_FACTORS = "limit_factors.psv"  # by which a QOS multiplies the limits of associations
USAGE = "usage.txt"  # what is used of each budget

# A limit that is advised leaves this time, and this share of the gap, in which to submit the job.
_SECONDS_TO_SUBMIT = 120
_SHARE_TO_SUBMIT = 0.02
_MOST_GAPS = 2  # of one job, the nearest ones


class Gap(NamedTuple):
    """The longest time `limit` with which a job ends `before` a maintenance or a reservation."""

    limit: float
    before: str


@dataclass(frozen=True)
class Site:
    """A cluster.

    Attributes:
        rules: What it accepts as a new job.
        processors, gpus: Its size.
        settings: How it schedules. A demo has none.
    """

    rules: Rules
    processors: int
    gpus: int
    settings: ClusterSettings | None = None

    @classmethod
    def of(cls, described: dict[str, Any]) -> Self:
        """Read `Poll.site`, which holds Slurm's configuration or a demo's size and partitions."""
        if "partitions" in described:
            return cls._of_demo(described)
        configuration = Configuration.of(described)
        default_accounts = {row["user"]: row["def acct"] for row in table_rows(described[USERS])}
        factors = {row["name"]: row for row in table_rows(described.get(LIMIT_FACTORS, ""))}
        for qos in configuration.qos:
            qos.update(factors.get(qos["name"], {}))
        settings = settings_of(configuration, "Slurm's configuration")
        # A QOS or an operator may lift a partition's limits for one job. The scheduler model is
        # therefore not told of them, and Slurm's own reason says when they hold a job back.
        firm = settings.without_job_size_limits()
        return cls(
            rules=Rules(configuration, default_accounts, described.get(USAGE, "")),
            processors=int(settings.total("processors")),
            gpus=int(settings.total("gpus")),
            settings=firm,
        )

    @classmethod
    def _of_demo(cls, described: dict[str, Any]) -> Self:
        # An earlier release stored only the names. They serve until the next poll.
        whole_machine = Capacity(described["processors"])
        capacities = dict.fromkeys(described["partitions"], whole_machine)
        for name, fields in described.get("capacities", {}).items():
            capacities[name] = Capacity(**fields)
        rules = Rules.of_demo(capacities)
        return cls(rules, described["processors"], int(described.get("gpus") or 0))

    @property
    def counts_cache(self) -> bool:
        """Whether the memory that jobs are said to use includes the page cache."""
        general = self.rules.general
        is_by_cgroups = "cgroup" in general.get("jobacctgathertype", "")
        return (
            is_by_cgroups and "no_file_cache" not in general.get("jobacctgatherparams", "").lower()
        )

    def hides(self, what: str) -> bool:
        """Say whether `PrivateData` keeps users from each other's `jobs` or `reservations`."""
        return what in self.rules.general.get("privatedata", "").lower()

    def nodes_of(self, partitions: str) -> set[str]:
        """Return the names of the nodes in a list of partitions."""
        return set().union(*map(self.rules.members, partitions_in(partitions)))

    def overlapping(self, partitions: str) -> str:
        """Return the list of the partitions that share a node with one in a list."""
        if self.rules.is_demo:  # whose partitions are all one pool
            return ",".join(self.rules.partitions)
        nodes = self.nodes_of(partitions)
        return ",".join(name for name in self.rules.partitions if nodes & self.rules.members(name))

    def gaps(self, partitions: str, now: float, time_limit: float) -> list[Gap]:
        """Return the gaps before the reservations into which a job would run if it started now.

        A gap tells when its reservation begins. So none is given if the site keeps reservations
        private, and only those before a maintenance if it keeps jobs private.
        """
        if self.hides("reservations"):
            return []
        nodes = self.nodes_of(partitions)
        gaps = set()
        for row in self.rules.accounting.configuration.reservations:
            is_maintenance = "MAINT" in row.get("flags", "")
            if not row.get("starttime", "").isdecimal():
                continue
            ahead = int(row["starttime"]) - now
            limit = (ahead - max(_SECONDS_TO_SUBMIT, _SHARE_TO_SUBMIT * ahead)) // 60 * 60
            is_in_the_way = limit > 0 and ahead < time_limit
            is_in_the_way &= not nodes.isdisjoint(host_names(row.get("nodes", "")))
            if is_in_the_way and (is_maintenance or not self.hides("jobs")):
                gaps.add(Gap(limit, "the maintenance" if is_maintenance else "a reservation"))
        return sorted(gaps)[:_MOST_GAPS]
