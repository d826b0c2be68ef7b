"""What the service knows of the cluster, apart from its jobs."""

from dataclasses import dataclass
from typing import Any, Self

from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings
from somebus_sim.jobs.scheduler.settings.slurm_config import settings_of
from somebus_sim.jobs.scheduler.settings.slurm_output import Configuration, table_rows
from somebus_sim.jobs.sites.sbatch.admission import Rules

USERS = "users.psv"


@dataclass(frozen=True)
class Site:
    """A cluster's rules for new jobs, its processors, and its settings unless it is a demo."""

    rules: Rules
    processors: int
    settings: ClusterSettings | None = None

    @classmethod
    def of(cls, document: dict[str, Any]) -> Self:
        """Read what a source stored: Slurm's texts, or a demo's processors and partitions."""
        if "partitions" in document:
            rows = [{"partitionname": name} for name in document["partitions"]]
            rows[0]["default"] = "YES"
            return cls(Rules(Configuration({}, rows, [], [], [])), document["processors"])
        stated = Configuration.of(document)
        accounts = {row["user"]: row["def acct"] for row in table_rows(document[USERS])}
        settings = settings_of(stated, "Slurm's configuration")
        # A QOS or an operator may lift these for one job, and Slurm itself says when they bind.
        kept = {
            key: v for key, v in settings.values.items() if key[-1] not in ("max_time", "max_nodes")
        }
        return cls(
            Rules.of(stated, accounts), int(settings.total("processors")), ClusterSettings(kept)
        )
