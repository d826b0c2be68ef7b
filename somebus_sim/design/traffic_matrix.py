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
from somebus_sim.support.tables.files.grids import read_grid
from somebus_sim.support.tables.summaries import is_total_label
from somebus_sim.support.tables.table import Table

_FEWEST_SUMMED = 3  # nodes; a smaller matrix could look like totals by accident
_ROUNDING = 1e-4  # relative, for totals that were worked out before the weights were rounded
_VOLUME_DECIMALS = 12  # volumes that agree this far give one checksum
# It also matches NaN and the like, so that these are refused as weights and not taken for labels.
_NUMBER = r"[-+−]?(?:[\d.,' ]+(?:[eE][-+]?\d+)?\s?%?|(?i:nan|inf|#?n/a))"


@dataclass(frozen=True)
class TrafficMatrix:
    """A checked traffic matrix. Two are equal if their weights are.

    Attributes:
        name: The file's name, or `array`.
        digest: A checksum of the weights.
        weights: The probability that a message goes from each row's node to each column's.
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
    if isinstance(source, str | PathLike):
        path = Path(source)
        name = path.name
        table = Table(_weight_cells(path, encoding), str(path), "line")
    else:
        path = None
        name = "array"
        try:
            table = Table(pd.DataFrame(np.array(source, object)), "the matrix", "row")
        except ValueError:
            raise InputError("a traffic matrix needs rows and columns of numbers") from None
    amounts = _checked_weights(_without_totals(table))
    return _normalized(amounts, name, path, mean_volume=1)


@functools.lru_cache(2)
def placed(matrix: TrafficMatrix, placement: Placement, nodes: int) -> TrafficMatrix:
    """Return the traffic between nodes. What two ranks on one node exchange is left out."""
    if len(placement.nodes) != len(matrix.weights):
        raise InputError(
            f"the placement {placement.name} has {len(placement.nodes)} ranks, but the traffic "
            f"matrix {matrix.name} has {len(matrix.weights)}"
        )
    node_of = np.array(placement.nodes)
    amounts = np.zeros((nodes, nodes))
    for rank, node in enumerate(node_of):
        enters_network = node_of != node
        enters_network[rank] = True  # the diagonal does, as it would without a placement
        shares_by_node = np.bincount(node_of, matrix.weights[rank] * enters_network, nodes)
        amounts[node] += shares_by_node * matrix.volumes[rank]
    share_in_network = amounts.sum() / matrix.volumes.sum()
    return _normalized(amounts, matrix.name, matrix.path, mean_volume=share_in_network)


def _normalized(
    amounts: np.ndarray, name: str, path: Path | None, mean_volume: float
) -> TrafficMatrix:
    """Split the amounts into the shares within each row, and each row's volume.

    The array is changed in place, since that of a large machine takes over 100 MB.
    """
    row_peaks = amounts.max(axis=1, keepdims=True)
    if not row_peaks.any():
        raise InputError(f"the traffic matrix {name} sends nothing over the network")
    weights = amounts
    weights /= np.where(row_peaks > 0, row_peaks, 1)  # so that no sum of huge weights overflows
    row_sums = weights.sum(axis=1, keepdims=True)
    weights /= np.maximum(row_sums, 1)  # only a row of zeros has a smaller sum
    weights.flags.writeable = False

    volumes = (row_peaks / row_peaks.max() * row_sums).ravel()
    volumes = volumes / volumes.mean() * mean_volume
    digest = hashlib.sha256(weights.data)
    digest.update(volumes.round(_VOLUME_DECIMALS).data)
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
    row_totals = weights.sum(axis=1, keepdims=True)
    column_totals = weights.sum(axis=0)
    with_totals = np.block([[weights, row_totals], [column_totals, weights.sum()]])
    agrees = np.isclose(numbers, with_totals[:rows, :columns], rtol=_ROUNDING, atol=0)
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
        if has_header:
            grid = _rows_in_column_order(grid, path)
        else:
            _check_row_order(grid.iloc[:, 0], path)
    first_row = 1 if has_header else 0
    first_column = 1 if has_row_labels else 0
    cells = grid.iloc[first_row:, first_column:]
    rows, columns = cells.shape
    if rows > 0 and rows != columns:
        _check_row_lengths(cells, path)
    return cells.set_axis([f"to node {node}" for node in range(columns)], axis=1)


def _check_row_lengths(cells: pd.DataFrame, path: Path) -> None:
    """Name a row that is too long or too short, as the reason why a matrix is not square."""
    lengths = (cells != "").sum(axis=1)
    usual = lengths.mode().iloc[0]
    unusual = lengths[lengths != usual]
    if len(unusual):
        raise InputError(f"{path}, line {unusual.index[0]}: {unusual.iloc[0]} weights, not {usual}")


def _without_titles(grid: pd.DataFrame) -> pd.DataFrame:
    """Drop the leading rows that start with text and are too short to be a header."""
    # The last row may begin with a node's number, which a header need not match with a cell.
    shortest_header = max(_are_numbers(grid.iloc[-1]).sum() - 1, 2)
    while len(grid) > 1:
        first_row = grid.iloc[0]
        filled = first_row[first_row != ""]
        if _are_numbers(filled).iloc[0] or len(filled) >= shortest_header:
            break
        grid = grid.iloc[1:]
    is_column_used = (grid != "").any()
    return grid.loc[:, is_column_used]


def _find_labels(grid: pd.DataFrame) -> tuple[bool, bool]:
    """Say whether the first row is a header, and whether the first column labels the rows.

    Text is always a label. Numbers are labels only where they name the nodes, and where the
    weights that remain are square. So `from,0,1` above `0,5,5` and `1,5,5` has both kinds of label,
    `a,b` above two rows of two weights has a header, and so has `0,1` above them.
    """
    rows, columns = grid.shape
    top = grid.iloc[0]
    side = grid.iloc[1:, 0]  # the first column, below the corner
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
    sources = pd.Index(grid.iloc[1:, 0])
    targets = pd.Index(grid.iloc[0, 1:])
    # Labels that differ, such as 0 to 3 beside 1 to 4, are harmless where each side just counts.
    if _are_node_numbers(sources) and _are_node_numbers(targets):
        return grid
    if not sources.isin(targets).all():
        sources = sources.map(simplified)
        targets = targets.map(simplified)
    if not sources.is_unique or not sources.isin(targets).any():
        return grid
    without_row = targets.difference(sources, sort=False)
    if len(without_row):
        raise InputError(f"{path}: the node {without_row[0]!r} has a column but no row")
    if len(sources) != len(targets):  # the matrix is not square, and will be refused for that
        return grid
    positions_below_header = 1 + sources.get_indexer(targets)
    return grid.iloc[[0, *positions_below_header]]


def _check_row_order(labels: pd.Series, path: Path) -> None:
    """Refuse rows such as `n2`, `n0`, `n1` where no header says how the columns are ordered."""
    parts = labels.str.extract(r"^(?P<prefix>\D*)(?P<number>\d{1,9})$")
    are_numbered = parts.notna().all(axis=None) and parts["prefix"].nunique() == 1
    if are_numbered and not parts["number"].astype(int).is_monotonic_increasing:
        raise InputError(
            f"{path}: the rows are out of order, so add a header that names the columns"
        )


def _are_numbers(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(_NUMBER)


def _are_node_numbers(cells: pd.Series | pd.Index) -> bool:
    """Say whether the cells count 0, 1, 2, … or 1, 2, 3, …"""
    counting = [str(number) for number in range(len(cells) + 1)]
    return list(cells) in (counting[:-1], counting[1:])
