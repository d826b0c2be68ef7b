"""Split what `scontrol` and `sacctmgr` print about a cluster into records."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from somebus_sim.support.errors import InputError

Row = dict[str, str]


class Configuration(NamedTuple):
    """Slurm's own fields, by their names in lower case."""

    general: Row
    partitions: list[Row]
    nodes: list[Row]
    qos: list[Row]
    associations: list[Row]

    @classmethod
    def of(cls, texts: Mapping[str, str], folder: Path = Path()) -> Self:
        """Read the texts of `CONFIGURATION_FILES`, by name. An error names them in `folder`."""
        lines = re.findall(r"^(\w+) *= *(.*?) *$", texts["config.txt"], re.M)
        general = {key.lower(): value for key, value in lines}
        associations = [
            row
            for row in table_rows(texts.get("associations.psv", ""))
            if row.get("cluster") in (None, general.get("clustername", row.get("cluster")))
        ]
        return cls(
            general,
            _records(texts["partitions.txt"], "partitionname", folder / "partitions.txt"),
            _records(texts["nodes.txt"], "nodename", folder / "nodes.txt"),
            table_rows(texts.get("qos.psv", "")),
            associations,
        )

    def enforces(self, what: str) -> bool:
        """Say whether Slurm enforces `limits`, `qos` or `associations`."""
        return bool(
            re.search(f"{what}|safe|all", self.general.get("accountingstorageenforce", what))
        )


def _records(text: str, first_field: str, path: Path) -> list[Row]:
    """Read scontrol's `Field=value` records, whether each is on one line or on several."""
    rows: list[Row] = []
    for key, value in re.findall(r"(?:^|\s)(\w+)=(\S*)", text):
        rows += [{}] * (key.lower() == first_field)
        if rows:
            rows[-1].setdefault(key.lower(), value)
    if not rows:
        raise InputError(f"{path} lists nothing; save it again with `somebus jobs export --config`")
    return rows


def table_rows(text: str) -> list[Row]:
    """Read what `sacctmgr -P` prints."""
    rows = csv.DictReader(text.splitlines(), delimiter="|", quoting=csv.QUOTE_NONE, restval="")
    return [{key.lower(): value.strip() for key, value in row.items() if key} for row in rows]
