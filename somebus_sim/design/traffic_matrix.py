"""Read a user's own traffic: a square table of weights, by source row and destination column."""

import functools
import hashlib
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.design.placement import Placement
from somebus_sim.support.errors import InputError, simplified, warn
from somebus_sim.support.tables.grids import read_grid
from somebus_sim.support.tables.summaries import is_total_label
from somebus_sim.support.tables.table import Table

_FEWEST_SUMMED = 3  # nodes; a smaller matrix could look like totals by chance
_ROUNDING = 1e-4  # relative, for totals that were worked out before the weights were rounded
# It also matches NaN and the like, so that these are refused as weights and not taken for labels.
_NUMBER = r"[-+−]?(?:[\d.,' ]+(?:[eE][-+]?\d+)?\s?%?|(?i:nan|inf|#?n/a))"


@dataclass(frozen=True)
class TrafficMatrix:
    """A checked traffic matrix. Two are equal if their weights are.

    Attributes:
        name: The file's name, or `array`.
        digest: A checksum of the weights.
        weights: The chance that a message goes from each row's node to each column's.
        volumes: How much each node sends, where the mean is 1, less what a placement keeps inside
            the nodes.
        path: The file that it came from, if any.
    """

    name: str = field(compare=False)
    digest: str
    weights: np.ndarray = field(compare=False, repr=False)
    volumes: np.ndarray = field(compare=False, repr=False)
    path: Path | None = field(compare=False, repr=False)


def read_traffic(source: Any, *, encoding: str | None = None) -> TrafficMatrix:
    """Read a traffic matrix, such as the bytes that each rank of an application sent to each.

    Args:
        source: A table file or a square array of weights, with a row for each source node and a
            column for each destination. A file may have a title, labels on its rows and columns,
            and totals, all of which are dropped.
        encoding: The file's text encoding; by default UTF-8.
    """
    if isinstance(source, TrafficMatrix):
        return source
    path = Path(source) if isinstance(source, str | PathLike) else None
    if path is not None:
        table = Table(_weight_cells(path, encoding), str(path), "line")
    else:
        try:
            table = Table(pd.DataFrame(np.array(source, object)), "the matrix", "row")
        except ValueError:
            raise InputError("a traffic matrix needs rows and columns of numbers") from None
    table = _without_totals(table)
    return _matrix(_checked_weights(table), path.name if path else "array", path)


@functools.lru_cache(2)
def placed(matrix: TrafficMatrix, placement: Placement, nodes: int) -> TrafficMatrix:
    """Return the traffic between nodes. What two ranks on one node exchange is left out."""
    if len(placement.nodes) != len(matrix.weights):
        raise InputError(
            f"the placement {placement.name} has {len(placement.nodes)} ranks, but the traffic "
            f"matrix {matrix.name} has {len(matrix.weights)}"
        )
    homes, amounts = np.array(placement.nodes), np.zeros((nodes, nodes))
    for rank, home in enumerate(homes):
        leaves = (homes != home) | (np.arange(len(homes)) == rank)
        amounts[home] += (
            np.bincount(homes, matrix.weights[rank] * leaves, nodes) * matrix.volumes[rank]
        )
    return _matrix(amounts, matrix.name, matrix.path, amounts.sum() / matrix.volumes.sum())


def _matrix(weights: np.ndarray, name: str, path: Path | None, mean: float = 1) -> TrafficMatrix:
    peaks = weights.max(axis=1, keepdims=True)
    if not peaks.any():
        raise InputError(f"the traffic matrix {name} sends nothing over the network")
    weights /= np.where(peaks > 0, peaks, 1)  # so that the sum of huge weights cannot overflow
    sums = weights.sum(axis=1, keepdims=True)
    weights /= np.maximum(sums, 1)
    weights.flags.writeable = False
    volumes = (peaks / peaks.max() * sums).ravel()
    digest = hashlib.sha256(weights.data)
    digest.update((volumes := volumes / volumes.mean() * mean).round(12).data)
    return TrafficMatrix(name, digest.hexdigest(), weights, volumes, path)


def _without_totals(table: Table) -> Table:
    """Drop a last row and a last column that hold the sums of the others, but have no label."""
    rows, columns = table.cells.shape
    if min(rows, columns) < 2 or abs(rows - columns) > 1:
        return table
    nodes = max(rows, columns) - 1
    numbers = np.column_stack([table.numbers_or_nan(column) for column in table.columns])
    weights = numbers[:nodes, :nodes]
    if nodes < _FEWEST_SUMMED or not weights.any():
        return table
    with_totals = np.block(
        [[weights, weights.sum(axis=1, keepdims=True)], [weights.sum(axis=0), weights.sum()]]
    )
    agrees = np.isclose(numbers, with_totals[:rows, :columns], _ROUNDING, 0)
    agrees[nodes:, nodes:] |= np.isnan(numbers[nodes:, nodes:])  # the corner is often left empty
    if not agrees.all():
        return table
    warn(f"{table.source}: left out the totals of the rows or columns, so there are {nodes} nodes")
    return Table(table.cells.iloc[:nodes, :nodes], table.source, table.row_word)


def _checked_weights(table: Table) -> np.ndarray:
    rows, columns = table.cells.shape
    if rows != columns or rows < 2:
        raise InputError(
            f"{table.source} has {rows} rows and {columns} columns of weights, but a traffic "
            "matrix needs one of each for every node; write 0 where there is no traffic"
        )
    weights = np.column_stack([table.numbers(column) for column in table.columns])
    if (weights < 0).any():
        row, column = np.argwhere(weights < 0)[0]
        raise table.fault(row, table.columns[column], "a weight cannot be negative")
    return weights


def _weight_cells(path: Path, encoding: str | None) -> pd.DataFrame:
    """Return the cells of a file that hold weights, with the rows in the order of the columns."""
    grid = _without_titles(read_grid(path, encoding))
    has_header, has_row_labels = _find_labels(grid)
    if has_header:
        grid = grid.loc[:, ~grid.iloc[0].map(is_total_label)]
    if has_row_labels:
        grid = grid[~grid.iloc[:, 0].map(is_total_label)]
    if has_row_labels:
        grid = _rows_in_column_order(grid, path) if has_header else _in_order(grid, path)
    cells = grid.iloc[int(has_header) :, int(has_row_labels) :]
    if len(cells) not in (0, cells.shape[1]):  # one row that is too long or short may be the cause
        lengths = (cells != "").sum(axis=1)
        if len(odd := lengths[lengths != (usual := lengths.mode().iloc[0])]):
            raise InputError(f"{path}, line {odd.index[0]}: {odd.iloc[0]} weights, not {usual}")
    return cells.set_axis([f"to node {node}" for node in range(cells.shape[1])], axis=1)


def _without_titles(grid: pd.DataFrame) -> pd.DataFrame:
    """Drop the leading rows that start with text and are too short to be a header."""
    # The last row may begin with a node's number, which a header need not match with a cell.
    shortest_header = max(_are_numbers(grid.iloc[-1]).sum() - 1, 2)
    while len(grid) > 1:
        filled = grid.iloc[0][grid.iloc[0] != ""]
        if _are_numbers(filled).iloc[0] or len(filled) >= shortest_header:
            break
        grid = grid.iloc[1:]
    return grid.loc[:, (grid != "").any()]


def _find_labels(grid: pd.DataFrame) -> tuple[bool, bool]:
    """Say whether the first row is a header, and whether the first column labels the rows.

    Text is always a label. Numbers are labels only where they name the nodes, and where the
    weights that remain are square. So `from,0,1` above `0,5,5` and `1,5,5` has both kinds of label,
    `a,b` above two rows of two weights has a header, and so has `0,1` above them.
    """
    (rows, columns), top, side = grid.shape, grid.iloc[0], grid.iloc[1:, 0]
    top_is_text = rows > 1 and not _are_numbers(top).any()
    side_is_text = rows > 1 and not _are_numbers(side).any()
    corner_is_text = not _are_numbers(top).iloc[0]
    # Cells that are all 1 match each other too, but they are weights.
    same_labels = set(top.iloc[1:]) == set(side) and set(side) != {"1"}
    if corner_is_text and (same_labels or _are_node_numbers(top.iloc[1:])):
        return True, True
    if top_is_text:
        return True, side_is_text or (rows == columns and _are_node_numbers(side))
    top_is_numbered = rows == columns + 1 and _are_node_numbers(top)
    side_is_numbered = columns == rows + 1 and _are_node_numbers(grid.iloc[:, 0])
    return top_is_numbered, side_is_text or side_is_numbered


def _rows_in_column_order(grid: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Sort the rows as the header lists the nodes, if both use the same labels."""
    sources, targets = pd.Index(grid.iloc[1:, 0]), pd.Index(grid.iloc[0, 1:])
    if not sources.isin(targets).all():
        sources, targets = sources.map(simplified), targets.map(simplified)
    # Labels that differ, such as 0 to 3 beside 1 to 4, are harmless where each side just counts.
    both_count = _are_node_numbers(grid.iloc[1:, 0]) and _are_node_numbers(grid.iloc[0, 1:])
    if both_count or not (sources.is_unique and sources.isin(targets).any()):
        return grid
    if len(missing := targets.difference(sources, sort=False)):
        raise InputError(f"{path}: the node {missing[0]!r} has a column but no row")
    return (
        grid.iloc[[0, *(1 + sources.get_indexer(targets))]]
        if len(sources) == len(targets)
        else grid
    )


def _in_order(grid: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Refuse rows such as `n2`, `n0`, `n1` where no header says how the columns are ordered."""
    parts = grid.iloc[:, 0].str.extract(r"^(\D*)(\d{1,9})$")
    if (
        parts.notna().all(axis=None)
        and parts[0].nunique() == 1
        and not parts[1].astype(int).is_monotonic_increasing
    ):
        raise InputError(
            f"{path}: the rows are out of order, so add a header that names the columns"
        )
    return grid


def _are_numbers(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(_NUMBER)


def _are_node_numbers(cells: pd.Series) -> bool:
    """Say whether the cells count 0, 1, 2, … or 1, 2, 3, …"""
    return any(list(cells) == [str(n + first) for n in range(len(cells))] for first in (0, 1))
