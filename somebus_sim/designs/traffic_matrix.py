"""A user's own traffic: a row for each source, and in it a weight for each destination."""

import hashlib
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.support.errors import InputError, simplified
from somebus_sim.support.tables.grids import read_grid
from somebus_sim.support.tables.table import Table

_TOTALS = ("total", "grandtotal", "sum", "all")


@dataclass(frozen=True)
class TrafficMatrix:
    name: str = field(compare=False)
    digest: str
    weights: np.ndarray = field(compare=False, repr=False)
    path: Path | None = field(compare=False, repr=False)


def read_traffic(source: Any, *, encoding: str | None = None) -> TrafficMatrix:
    """A matrix from a table file, with or without labels, or from an array."""
    if isinstance(source, TrafficMatrix):
        return source
    path = Path(source) if isinstance(source, str | PathLike) else None
    if path is not None:
        table = _without_labels(read_grid(path, encoding), str(path))
    else:
        try:
            table = Table(pd.DataFrame(np.array(source, object)), "the matrix", "row")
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
    name = path.name if path else "array"
    return TrafficMatrix(name, hashlib.sha256(weights.data).hexdigest(), weights, path)


def _without_labels(grid: pd.DataFrame, source: str) -> Table:
    grid = _below_titles(grid)
    top, side = grid.iloc[0], grid.iloc[1:, 0]
    has_top = not _are_numbers(top).any() and len(grid) > 1
    has_side = not _are_numbers(side).any() and len(grid) > 1
    if not _are_numbers(top).iloc[0] and (
        _counts_nodes(top.iloc[1:]) or set(top.iloc[1:]) == set(side) != {"1"}
    ):
        has_top = has_side = True
    elif has_top:
        has_side |= len(grid) == grid.shape[1] and _counts_nodes(side)
    else:
        has_top = len(grid) == grid.shape[1] + 1 and _counts_nodes(top)
        has_side |= len(grid) == grid.shape[1] - 1 and _counts_nodes(grid.iloc[:, 0])
    if has_top:
        grid = grid.loc[:, ~top.map(simplified).isin(_TOTALS)]
    if has_side:
        grid = grid[~grid.iloc[:, 0].map(simplified).isin(_TOTALS)]
    weights = grid.iloc[int(has_top) :, int(has_side) :]
    if has_top and has_side:
        weights = _in_column_order(weights, list(grid.iloc[1:, 0]), list(grid.iloc[0, 1:]), source)
    if len(weights) != weights.shape[1] and len(counts := (weights != "").sum(axis=1)):
        for line in counts.index[counts != (usual := counts.mode().iloc[0])][:1]:
            raise InputError(f"{source}, line {line}: {counts[line]} weights, not {usual}")
    names = [f"to node {node}" for node in range(weights.shape[1])]
    return Table(weights.set_axis(names, axis=1), source, "line")


def _below_titles(grid: pd.DataFrame) -> pd.DataFrame:
    """A title starts with text, and has fewer cells than the last row has weights."""
    weights = _are_numbers(grid.iloc[-1]).sum()
    while len(grid) > 1:
        cells = grid.iloc[0][grid.iloc[0] != ""]
        if _are_numbers(cells).iloc[0] or len(cells) >= max(weights - 1, 2):
            break
        grid = grid.iloc[1:]
    return grid.loc[:, (grid != "").any()]


def _in_column_order(
    weights: pd.DataFrame, sources: list[str], targets: list[str], source: str
) -> pd.DataFrame:
    if len(set(sources)) == len(sources) and set(sources) <= set(targets):
        for missing in (name for name in targets if name not in sources):
            raise InputError(f"{source}: the node {missing!r} has a column but no row")
        return weights.iloc[pd.Index(sources).get_indexer(targets)]
    return weights


def _are_numbers(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(r"[-+−]?(?:[\d.,' ]+(?:[eE][-+]?\d+)?\s?%?|(?i:nan|inf|#?n/a))")


def _counts_nodes(cells: pd.Series) -> bool:
    return any(list(cells) == [str(n + first) for n in range(len(cells))] for first in (0, 1))
