"""A user's own traffic: a row for each source, and in it a weight for each destination."""

import hashlib
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.errors import InputError
from somebus_sim.tables.grids import read_grid
from somebus_sim.tables.table import Table


@dataclass(frozen=True)
class TrafficMatrix:
    name: str = field(compare=False)
    digest: str
    weights: np.ndarray = field(compare=False, repr=False)


def read_traffic(source: Any, *, encoding: str | None = None) -> TrafficMatrix:
    """A matrix from a table file, with or without labels, or from an array."""
    if isinstance(source, TrafficMatrix):
        return source
    if isinstance(source, str | PathLike):
        table, name = (
            _without_labels(read_grid(Path(source), encoding), str(source)),
            Path(source).name,
        )
    else:
        try:
            table, name = (
                Table(pd.DataFrame(np.array(source, object)), "the matrix", "row"),
                "array",
            )
        except ValueError:
            raise InputError("a traffic matrix needs rows and columns of numbers") from None
    rows, columns = table.cells.shape
    if rows != columns or rows < 2:
        raise InputError(
            f"{table.source} has {rows} rows and {columns} columns of weights, but a traffic "
            "matrix needs one of each for every node; write 0 where there is no traffic"
        )
    weights = np.column_stack([table.numbers(column) for column in table.columns])
    for row, column in np.argwhere(weights < 0)[:1]:
        raise table.fault(row, table.columns[column], "a weight cannot be negative")
    for row in np.flatnonzero(~weights.any(axis=1))[:1]:
        place = f"{table.source}, {table.row_word} {table.cells.index[row]}"
        raise InputError(f"{place}: node {row} has only zeros, so it has nowhere to send")
    weights /= weights.max(axis=1, keepdims=True)
    weights /= weights.sum(axis=1, keepdims=True)
    weights.flags.writeable = False
    return TrafficMatrix(name, hashlib.sha256(weights.data).hexdigest(), weights)


def _without_labels(grid: pd.DataFrame, source: str) -> Table:
    def is_number(cells: pd.Series) -> pd.Series:
        return cells.str.fullmatch(r"[-+−]?[\d.,' ]+(?:[eE][-+]?\d+)?\s?%?")

    def counts_nodes(cells: pd.Series) -> bool:
        return any(list(cells) == [str(n + first) for n in range(len(cells))] for first in (0, 1))

    # Titles, and a header of names, are the first rows with no number.
    while len(grid) > 1 and not is_number(grid.iloc[0]).any():
        grid = grid.iloc[1:]
    grid = grid.loc[:, (grid != "").any()]
    if not is_number(grid.iloc[1:, 0]).any() and len(grid) > 1:
        grid = grid.iloc[:, 1:]
    if grid.size and len(grid) == grid.shape[1]:
        if (
            counts_nodes(grid.iloc[0, 1:])
            and counts_nodes(grid.iloc[1:, 0])
            and not is_number(grid.iloc[0]).iloc[0]
        ):
            grid = grid.iloc[1:, 1:]
    elif len(grid) == grid.shape[1] + 1 and counts_nodes(grid.iloc[0]):
        grid = grid.iloc[1:]
    elif len(grid) == grid.shape[1] - 1 and counts_nodes(grid.iloc[:, 0]):
        grid = grid.iloc[:, 1:]
    return Table(
        grid.set_axis([f"to node {n}" for n in range(grid.shape[1])], axis=1), source, "line"
    )
