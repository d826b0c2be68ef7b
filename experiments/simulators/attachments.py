"""The attachments of a sweep: the traffic matrices and placements that its table only names.

To a model, each matrix or placement is a category with a label. The label is the file's name. If
several files have the same name, their checksums follow it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.design.placement import Placement
from somebus_sim.design.sources import READERS, Source, checksum, find_source
from somebus_sim.design.traffic_matrix import TrafficMatrix
from somebus_sim.support.tables.table import Table

IN_ORDER = "in order"  # the label of having no placement, so that rank i runs on node i


@dataclass(frozen=True)
class Attachments:
    """The matrices and placements that a surrogate keeps, so that it can simulate its designs.

    Attributes:
        sources: For the columns `traffic` and `placement`, what each label stands for.
    """

    sources: dict[str, dict[str, Source]] = field(default_factory=dict)

    @classmethod
    def find(cls, runs: Table) -> Self:
        """Read the files that a table names. Its labels must be those of `label_columns`."""
        sources = {}
        for column in READERS:
            if column in runs.columns:
                sources[column] = _find_sources(runs, column, _texts(runs, column))
        return cls(sources)

    def to_record(self) -> dict[str, Any]:
        """Return plain values and arrays, for a model file. The files' paths are left out."""
        record: dict[str, Any] = {}
        for column, by_label in sorted(self.sources.items()):
            record[column] = {}
            for label, source in sorted(by_label.items()):
                record[column][label] = vars(source) | {"path": None}
        return record

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Rebuild the attachments from what `to_record` returned."""
        matrices: dict[str, Source] = {}
        for label, stored in record.get("traffic", {}).items():
            matrices[label] = TrafficMatrix(**stored)
        placements: dict[str, Source] = {}
        for label, stored in record.get("placement", {}).items():
            placements[label] = Placement(stored["name"], tuple(stored["nodes"]), None)
        return cls({"traffic": matrices, "placement": placements})

    def resolve(self, design: Mapping[str, Any]) -> dict[str, Any]:
        """Return a row as arguments for `Design`, with each label replaced by its source."""
        arguments = dict(design)
        uses_matrix = design.get("pattern") == "matrix"
        for column, by_label in self.sources.items():
            label = design.get(column, "")
            arguments[column] = by_label.get(label) if uses_matrix else None
        return arguments

    def label(self, column: str, file_name: str, file_checksum: str) -> str:
        """Return the label of a matrix or placement. Its name and checksum may be empty."""
        by_label = self.sources.get(column, {})
        for label, source in by_label.items():
            if checksum(source) == file_checksum:
                return label
        if file_name:
            return f"{file_name} {file_checksum}".strip()
        if column == "placement":
            return IN_ORDER
        # The design has a pattern and uses no matrix, so any label that the model knows will do.
        return next(iter(by_label), "")

    def labelled(self, designs: Table) -> Table:
        """Return a user's designs with labels in place of names and checksums."""
        cells = designs.cells.copy()
        for column, by_label in self.sources.items():
            if not by_label:
                continue
            heading = designs.find(column)
            if heading is None:
                continue
            names = _texts(designs, column)
            checksums = _texts(designs, f"{column}_checksum")
            cells[heading] = [
                self.label(column, file_name, file_checksum)
                for file_name, file_checksum in zip(names, checksums, strict=True)
            ]
        return Table(cells, designs.source, designs.row_word)


def label_columns(runs: Table) -> dict[str, np.ndarray]:
    """Return the runs' labels for `traffic` and for `placement`, each only if some run has one."""
    uses_matrix = _uses_matrix(runs)
    columns = {}
    for column in READERS:
        names = pd.Series(_texts(runs, column))
        if not names[uses_matrix].any():
            continue
        checksums = pd.Series(_texts(runs, f"{column}_checksum"))
        is_ambiguous = checksums.groupby(names).transform("nunique") > 1
        labels = names.mask(is_ambiguous, names + " " + checksums)
        labels = labels.replace("", IN_ORDER)

        # Runs with a pattern get no label. But if the other runs all share one label, these get it
        # too, so that the column is a constant setting and no input.
        used_labels = labels[uses_matrix].unique()
        label_of_patterns = used_labels[0] if len(used_labels) == 1 else ""
        columns[column] = labels.where(uses_matrix, label_of_patterns).to_numpy()
    return columns


def source_of_each_run(runs: Table, column: str) -> list[Source | None]:
    """Return each run's `traffic` matrix or its `placement`, and `None` where it has none.

    Raises:
        InputError: If a file that the table names is missing, or has changed since the sweep.
    """
    labels = label_columns(runs).get(column)
    if labels is None:
        return [None] * len(runs.cells)
    by_label = _find_sources(runs, column, labels)
    return [
        by_label.get(label) if uses_matrix else None
        for label, uses_matrix in zip(labels, _uses_matrix(runs), strict=True)
    ]


def _find_sources(runs: Table, column: str, labels: np.ndarray) -> dict[str, Source]:
    """Read the file of each label once."""
    folder = Path(runs.source).parent
    files = _texts(runs, f"{column}_file")
    checksums = _texts(runs, f"{column}_checksum")
    has_source = _uses_matrix(runs) & (labels != IN_ORDER)

    by_label = {}
    for row in np.flatnonzero(has_source):
        label = labels[row]
        if label not in by_label:
            file = files[row] or label  # a table without paths has only the file's name
            by_label[label] = find_source(column, file, checksums[row], folder)
    return by_label


def _uses_matrix(runs: Table) -> np.ndarray:
    patterns = pd.Series(_texts(runs, "pattern"))
    return (patterns.str.casefold() == "matrix").to_numpy()


def _texts(table: Table, column: str) -> np.ndarray:
    """Return a column as text, or empty texts if the table lacks it."""
    heading = table.find(column)
    if heading is None:
        return np.full(len(table.cells), "", object)
    return table.texts(heading, optional=True)
