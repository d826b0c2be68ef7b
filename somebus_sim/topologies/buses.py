"""The SOME-Bus, in which a node has a channel of its own that all the nodes on its bus hear."""

from functools import cached_property

import numpy as np

from somebus_sim.topologies.routes import ARRIVED, Choices, Routes, Trees
from somebus_sim.topologies.switched import Grid
from somebus_sim.topologies.topology import Parts, Topology


class Bus(Topology):
    """One bus. Channel n is node n's, and it reaches every node."""

    is_bus = True

    def buses(self) -> list[np.ndarray]:
        """Return, for each dimension, a row of the nodes on each of its buses."""
        return [np.arange(self.nodes)[None]]

    def links(self) -> np.ndarray:
        """Return none, as there are no routers."""
        return np.zeros((0, 2), int)

    @property
    def parts(self) -> Parts:
        """A channel for each node and dimension, with a receiver at each node of its bus."""
        channels = self.nodes * len(self.buses())
        return Parts(channels, channels * self.radix, 0, 0)

    @property
    def bisection(self) -> int:
        """The channels on which the lower half of the nodes reach the upper half."""
        lower = [each < self.nodes // 2 for each in self.buses()]
        return sum(int(each[~each.all(axis=1)].sum()) for each in lower)

    def link_place(self, link: int) -> tuple[str, int]:
        """Return a channel's kind and its node."""
        return "channel", link

    @cached_property
    def trees(self) -> Trees:
        """One transmission, which is simulated as a message to any other node."""
        roots = np.arange(self.nodes)[:, None]
        return Trees.of(roots, (roots + 1) % self.nodes, np.array([-1]), cuts_through=True)

    @cached_property
    def routes(self) -> Routes:
        """The places are the nodes, and then the bus."""
        way = np.tile(np.array([*range(self.nodes), ARRIVED], np.int32), (self.nodes, 1))
        return Routes(way, np.full(self.nodes, self.nodes, np.int32), Choices().array())


class BusGrid(Bus, Grid):
    """A bus for each row and each column of a square.

    Node n has channel 2n on its row's bus, and 2n + 1 on its column's. A message for another row
    and column changes buses at a corner node, and takes either bus first with equal chance.
    """

    def buses(self) -> list[np.ndarray]:
        """Return the rows and the columns."""
        grid = np.arange(self.nodes).reshape(self.radix, self.radix)
        return [grid, grid.T]

    def link_place(self, link: int) -> tuple[str, int]:
        """Return a channel's kind and its node."""
        return ("row channel", "column channel")[link % 2], link // 2

    @cached_property
    def trees(self) -> Trees:
        """The root sends on both its buses, and the other nodes of one of them send on theirs."""
        side, shifts = self.radix, np.arange(1, self.radix)
        rows, columns = divmod(np.arange(self.nodes)[:, None], side)

        def shifted(along: np.ndarray, across: np.ndarray) -> np.ndarray:
            row_first = (rows + across) % side * side + (columns + along) % side
            column_first = (rows + along) % side * side + (columns + across) % side
            return np.stack([row_first, column_first], axis=1).reshape(2 * self.nodes, -1)

        sources = shifted(np.r_[0, 0, shifts], np.zeros(side + 1, int))
        targets = shifted(np.r_[1, 0, shifts], np.r_[0, np.ones(side, int)])
        return Trees.of(sources, targets, np.r_[-1, -1, 0 * shifts], cuts_through=True)

    @cached_property
    def routes(self) -> Routes:
        """The places are the nodes, the rows' buses and the columns' buses."""
        side, nodes, choices = self.radix, np.arange(self.nodes, dtype=np.int32), Choices()
        (rows, columns), lines = divmod(nodes, side), nodes[:side]
        either = np.array([choices.code([2 * n, 2 * n + 1]) for n in range(self.nodes)], np.int32)
        in_row, in_column = rows[:, None] == rows, columns[:, None] == columns
        from_node = np.where(in_row == in_column, either, 2 * nodes + in_column)
        from_row = 2 * (lines * side + columns[:, None]) + 1
        from_column = 2 * (rows[:, None] * side + lines)
        from_row[nodes, rows] = from_column[nodes, columns] = ARRIVED
        leads_to = self.nodes + np.column_stack([rows, side + columns]).ravel()
        return Routes(np.hstack([from_node, from_row, from_column]), leads_to, choices.array())
