"""Split what `scontrol` and `sacctmgr` print about a cluster into records."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from somebus_sim.support.errors import InputError

# The files in which `export_jobs` saves the output of those commands.
CONFIGURATION_FILES = ("config.txt", "partitions.txt", "nodes.txt", "qos.psv", "associations.psv")

Row = dict[str, str]


class Configuration(NamedTuple):
    """A cluster's configuration in Slurm's own fields, whose names are put in lower case."""

    general: Row
    partitions: list[Row]
    nodes: list[Row]
    qos: list[Row]
    associations: list[Row]

    @classmethod
    def of(cls, texts: Mapping[str, str], folder: Path = Path()) -> Self:
        """Read the texts of `CONFIGURATION_FILES`, by name. An error names them in `folder`."""
        settings = re.findall(r"^(\w+) *= *(.*?) *$", texts["config.txt"], re.MULTILINE)
        general = {name.lower(): value for name, value in settings}
        associations = table_rows(texts.get("associations.psv", ""))
        if "clustername" in general:  # one database may serve several clusters
            cluster = general["clustername"]
            associations = [row for row in associations if row.get("cluster", cluster) == cluster]
        return cls(
            general,
            _records(texts["partitions.txt"], "partitionname", folder / "partitions.txt"),
            _records(texts["nodes.txt"], "nodename", folder / "nodes.txt"),
            table_rows(texts.get("qos.psv", "")),
            associations,
        )

    def enforces(self, what: str) -> bool:
        """Say whether Slurm enforces `limits`, `qos` or `associations`."""
        enforced = self.general.get("accountingstorageenforce", "all")
        return any(word in enforced for word in (what, "safe", "all"))


def _records(text: str, first_field: str, path: Path) -> list[Row]:
    """Read scontrol's `Field=value` records, whether each is on one line or on several."""
    rows: list[Row] = []
    for name, value in re.findall(r"(?:^|\s)(\w+)=(\S*)", text):
        if name.lower() == first_field:
            rows.append({})
        if rows:
            rows[-1].setdefault(name.lower(), value)
    if not rows:
        raise InputError(f"{path} lists nothing; export the cluster's configuration again")
    return rows


def table_rows(text: str) -> list[Row]:
    """Read what `sacctmgr -P` prints."""
    rows = csv.DictReader(text.splitlines(), delimiter="|", quoting=csv.QUOTE_NONE, restval="")
    return [{key.lower(): value.strip() for key, value in row.items() if key} for row in rows]
