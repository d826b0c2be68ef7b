"""A placement: the node on which each rank of an application runs."""

import hashlib
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.support.errors import InputError, simplified
from somebus_sim.support.tables.files.grids import read_grid
from somebus_sim.support.tables.pairs import pairs_in
from somebus_sim.support.tables.table import Table

_RANK_HEADINGS = ("rank", "process", "task")
_NODE_HEADINGS = ("node", "host")


@dataclass(frozen=True)
class Placement:
    """A checked placement.

    Attributes:
        name: The file's name, or `array`.
        nodes: The node of each rank.
        path: The file that it came from, if any.
    """

    name: str = field(compare=False)
    nodes: tuple[int, ...] = field(repr=False)
    path: Path | None = field(compare=False, repr=False)

    @property
    def digest(self) -> str:
        """A checksum of the nodes."""
        return hashlib.sha256(repr(self.nodes).encode()).hexdigest()

    @property
    def nodes_needed(self) -> int:
        """The fewest nodes that a machine needs for this placement."""
        return max(self.nodes) + 1

    def check_fits(self, nodes: int) -> None:
        """Raise `InputError` if a rank lies on a node that the machine lacks."""
        last = max(self.nodes)
        if last >= nodes:
            raise InputError(
                f"the placement {self.name} puts rank {self.nodes.index(last)} on node {last}, but "
                f"the machine has nodes 0 to {nodes - 1}"
            )


def read_placement(source: Any, encoding: str | None = None) -> Placement:
    """Read a table of `rank` and `node`, or a file or sequence of the nodes in order of rank."""
    if isinstance(source, Placement):
        return source
    if not isinstance(source, str | PathLike):
        table = Table(pd.DataFrame({"node": list(np.ravel(source))}), "the placement", "rank")
        return Placement("array", _nodes_by_rank(table), None)
    path = Path(source)
    return Placement(path.name, _nodes_by_rank(_read_table(path, encoding)), path)


def _read_table(path: Path, encoding: str | None) -> Table:
    """Return a table with the column `node`, and with `rank` if the file has that too."""
    grid = read_grid(path, encoding)
    if len(grid) == 1:  # all the nodes are on one line
        nodes = " ".join(grid.iloc[0]).split()
        grid = pd.DataFrame(nodes, index=grid.index.repeat(len(nodes)))
    if grid.shape[1] > 1:
        return pairs_in(grid, path, (_RANK_HEADINGS, _NODE_HEADINGS))
    is_heading = grid.iloc[:, 0].map(simplified).isin(_NODE_HEADINGS)
    if is_heading.any():
        grid = grid.iloc[is_heading.argmax() + 1 :]
    return Table(grid.set_axis(["node"], axis=1), str(path), "line")


def _nodes_by_rank(table: Table) -> tuple[int, ...]:
    nodes = table.counts("node")
    if len(nodes) == 0:
        raise InputError(f"{table.source} places no rank")
    if "rank" not in table.cells:
        return tuple(nodes.tolist())
    ranks = table.counts("rank")
    is_repeated = pd.Index(ranks).duplicated()
    table.refuse(is_repeated, "rank", lambda row: f"rank {ranks[row]} is placed twice")
    missing_ranks = np.setdiff1d(np.arange(len(ranks)), ranks)
    if len(missing_ranks):
        raise InputError(f"{table.source}: rank {missing_ranks[0]} has no node; ranks count from 0")
    return tuple(nodes[np.argsort(ranks)].tolist())
