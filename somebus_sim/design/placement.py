"""A placement: the node on which each rank of an application runs."""

import hashlib
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.support.errors import InputError, simplified
from somebus_sim.support.tables.grids import read_grid
from somebus_sim.support.tables.pairs import pairs_in
from somebus_sim.support.tables.table import Table

_HEADINGS = (("rank", "process", "task"), ("node", "host"))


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
        if (last := max(self.nodes)) >= nodes:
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
    grid = read_grid(path := Path(source), encoding)
    if len(grid) == 1:
        nodes = " ".join(grid.iloc[0]).split()
        grid = pd.DataFrame(nodes, grid.index.repeat(len(nodes)))
    if grid.shape[1] > 1:
        table = pairs_in(grid, path, _HEADINGS)
    else:
        header = np.flatnonzero(grid.iloc[:, 0].map(simplified).isin(_HEADINGS[1]))
        body = grid.iloc[header[0] + 1 :] if len(header) else grid
        table = Table(body.set_axis(["node"], axis=1), str(path), "line")
    return Placement(path.name, _nodes_by_rank(table), path)


def _nodes_by_rank(table: Table) -> tuple[int, ...]:
    nodes = table.counts("node")
    if not len(nodes):
        raise InputError(f"{table.source} places no rank")
    ranks = table.counts("rank") if "rank" in table.cells else np.arange(len(nodes))
    for row in np.flatnonzero(pd.Index(ranks).duplicated())[:1]:
        raise table.fault(row, "rank", f"rank {ranks[row]} is placed twice")
    for rank in np.setdiff1d(np.arange(len(ranks)), ranks)[:1]:
        raise InputError(f"{table.source}: rank {rank} has no node; ranks count from 0")
    return tuple(nodes[np.argsort(ranks)].tolist())
