"""The traffic matrices and placements of a sweep, as a surrogate keeps them.

To a model each is a category, with a label. The label is the file's name, followed by the checksum
where several have the same name.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.designs.placement import Placement
from somebus_sim.designs.sources import READERS, Source, checksum, find_source
from somebus_sim.designs.traffic_matrix import TrafficMatrix
from somebus_sim.support.tables.table import Table

IN_ORDER = "in order"  # the label of having no placement, so that rank i runs on node i


@dataclass(frozen=True)
class Attachments:
    """For `traffic` and for `placement`, what each label stands for."""

    sources: dict[str, dict[str, Source]] = field(default_factory=dict)

    @classmethod
    def find(cls, runs: Table) -> Self:
        """Read the files that a table names. Its labels must be those of `label_columns`."""
        folder = Path(runs.source).parent
        sources: dict[str, dict[str, Source]] = {}
        for name in READERS.keys() & set(runs.columns):
            rows = pd.DataFrame(
                {part: _texts(runs, name + part) for part in ("", "_file", "_checksum")}
            )
            rows = rows[_uses_matrix(runs) & (rows[""] != IN_ORDER)].drop_duplicates("")
            sources[name] = {
                label: find_source(name, file or label, wanted, folder)
                for label, file, wanted in rows.itertuples(index=False)
            }
        return cls(sources)

    def to_record(self) -> dict[str, Any]:
        """Return plain values and arrays, for a model file."""
        return {
            name: {label: vars(source) | {"path": None} for label, source in sorted(own.items())}
            for name, own in sorted(self.sources.items())
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Undo `to_record`."""
        matrices = record.get("traffic", {})
        placements = record.get("placement", {})
        return cls(
            {
                "traffic": {label: TrafficMatrix(**own) for label, own in matrices.items()},
                "placement": {
                    label: Placement(own["name"], tuple(own["nodes"]), None)
                    for label, own in placements.items()
                },
            }
        )

    def resolve(self, design: Mapping[str, Any]) -> dict[str, Any]:
        """Return a row's fields for `Design`, with what its labels stand for."""
        fields = dict(design)
        uses_matrix = fields.get("pattern") == "matrix"
        for name, known in self.sources.items():
            fields[name] = known.get(fields.get(name, "")) if uses_matrix else None
        return fields

    def label(self, name: str, text: str, wanted: str) -> str:
        """Return the label of the matrix or placement with the name `text` and a checksum."""
        known = self.sources.get(name, {})
        for label, source in known.items():
            if checksum(source) == wanted:
                return label
        if not text:  # a pattern takes any matrix, since it uses none
            return IN_ORDER if name == "placement" else next(iter(known), "")
        return f"{text} {wanted}".strip()

    def labelled(self, designs: Table) -> Table:
        """Return a user's designs with labels in place of names and checksums."""
        cells = designs.cells.copy()
        for name, known in self.sources.items():
            if known and (heading := designs.find(name)):
                pairs = zip(_texts(designs, name), _texts(designs, f"{name}_checksum"), strict=True)
                cells[heading] = [self.label(name, *pair) for pair in pairs]
        return Table(cells, designs.source, designs.row_word)


def label_columns(runs: Table) -> dict[str, np.ndarray]:
    """Return the labels of the runs' matrices and placements, if any run has one."""
    uses_matrix = _uses_matrix(runs)
    columns = {}
    for name in READERS:
        labels = pd.Series(_texts(runs, name))
        if not labels[uses_matrix].any():
            continue
        checksums = pd.Series(_texts(runs, f"{name}_checksum"))
        is_ambiguous = checksums.groupby(labels).transform("nunique") > 1
        labels = labels.mask(is_ambiguous, labels + " " + checksums).replace("", IN_ORDER)
        # Beside a pattern the label does not apply, unless there is only one: then it is a setting.
        used = labels[uses_matrix].unique()
        columns[name] = labels.where(uses_matrix, used[0] if len(used) == 1 else "").to_numpy()
    return columns


def _uses_matrix(runs: Table) -> np.ndarray:
    return pd.Series(_texts(runs, "pattern")).str.casefold().eq("matrix").to_numpy()


def _texts(table: Table, name: str) -> np.ndarray:
    heading = table.find(name)
    if heading is None:
        return np.full(len(table.cells), "", object)
    return table.texts(heading, optional=True)
