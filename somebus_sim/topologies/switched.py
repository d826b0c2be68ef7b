"""The classic switched networks, numbered and routed as in BookSim2."""

import math

import numpy as np

from somebus_sim.topologies.topology import Topology


class Grid(Topology):
    """Routers in a square, numbered row by row. A message moves along its row, then its column."""

    needs = "a square number of nodes"

    @staticmethod
    def fits(nodes: int) -> bool:
        """Say whether the count is a square."""
        return math.isqrt(nodes) ** 2 == nodes

    @property
    def radix(self) -> int:
        """The side of the square."""
        return math.isqrt(self.nodes)

    def line(self) -> list[tuple[int, int]]:
        """Return the links within one row or column."""
        raise NotImplementedError

    def along(self, here: int, goals: np.ndarray) -> np.ndarray:
        """Return the next place within a row or column, on the way to each of `goals`."""
        raise NotImplementedError

    def links(self) -> np.ndarray:
        """Repeat `line` in every row and column."""
        line, lines = np.array(self.line()), np.arange(self.radix)[:, None, None]
        return np.concatenate([lines * self.radix + line, line * self.radix + lines])

    def next_routers(self, router: int, targets: np.ndarray) -> np.ndarray:
        """Route in dimension order."""
        (row, column), (rows, columns) = divmod(router, self.radix), divmod(targets, self.radix)
        in_row = row * self.radix + self.along(column, columns)
        return np.where(columns != column, in_row, self.along(row, rows) * self.radix + column)

    def positions(self) -> np.ndarray:
        """Put router 0 at the top left."""
        rows, columns = divmod(np.arange(self.nodes), self.radix)
        return np.column_stack([columns, -rows])


class Mesh(Grid):
    """Each router is joined to the next in its row and in its column."""

    def line(self) -> list[tuple[int, int]]:
        """Form a chain."""
        return [(place, place + 1) for place in range(self.radix - 1)]

    def along(self, here: int, goals: np.ndarray) -> np.ndarray:
        """Take one step towards the goal."""
        return here + np.sign(goals - here)


class Torus(Grid):
    """A mesh whose rows and columns are closed into rings."""

    def line(self) -> list[tuple[int, int]]:
        """Form a ring."""
        return [(place, (place + 1) % self.radix) for place in range(self.radix)]

    def along(self, here: int, goals: np.ndarray) -> np.ndarray:
        """Go the shorter way round, and either way if both are as long."""
        twice = 2 * ((goals - here) % self.radix)
        return (here + np.where([twice <= self.radix, twice < self.radix], 1, -1)) % self.radix


class FlattenedButterfly(Grid):
    """Each router is joined to all the others in its row and in its column."""

    def line(self) -> list[tuple[int, int]]:
        """Join every pair."""
        return [(low, high) for high in range(self.radix) for low in range(high)]

    def along(self, here: int, goals: np.ndarray) -> np.ndarray:
        """Go straight to the goal."""
        return goals


class Hypercube(Topology):
    """Routers are joined if their addresses differ in one bit."""

    needs = "a number of nodes that is a power of two"
    radix = 2

    @staticmethod
    def fits(nodes: int) -> bool:
        """Say whether the count is a power of two."""
        return nodes.bit_count() == 1

    def links(self) -> list[tuple[int, int]]:
        """Join each router to those with one more bit set."""
        bits = [2**place for place in range(self.nodes.bit_length() - 1)]
        return [(low, low | bit) for bit in bits for low in range(self.nodes) if not low & bit]

    def next_routers(self, router: int, targets: np.ndarray) -> np.ndarray:
        """Correct the lowest wrong bit."""
        wrong = router ^ targets
        return router ^ (wrong & -wrong)


class FatTree(Topology):
    """A 4-ary tree with a quarter as many routers in every level as there are nodes."""

    needs = "a number of nodes that is a power of four"
    radix = 4

    @staticmethod
    def fits(nodes: int) -> bool:
        """Say whether the count is a power of four."""
        return nodes.bit_count() == 1 and nodes.bit_length() % 2 == 1

    def router_of(self) -> np.ndarray:
        """Hang four nodes on each router of level 0."""
        return np.arange(self.nodes) // 4

    def links(self) -> list[tuple[int, int]]:
        """Join each router below the top level to its four parents."""
        below_top = range(self.nodes // 4 * (self.nodes.bit_length() // 2 - 1))
        return [(router, parent) for router in below_top for parent in self._parents(router)]

    def next_routers(self, router: int, targets: np.ndarray) -> np.ndarray:
        """Go up at random until the target lies below, and then down."""
        level, place = divmod(router, self.nodes // 4)
        down = self._with_digit(router, max(level - 1, 0), targets * 4 // 4**level % 4)
        is_below = targets // 4**level == place // 4**level
        return np.where(is_below, down - self.nodes // 4, self._parents(router)[:, None])

    def positions(self) -> np.ndarray:
        """Put each level in a row."""
        levels, places = divmod(np.arange(self._routers), self.nodes // 4)
        return np.column_stack([places, levels * self.nodes / 4 / (levels.max() + 1)])

    def _parents(self, router: int) -> np.ndarray:
        return self._with_digit(router, router * 4 // self.nodes, np.arange(4)) + self.nodes // 4

    @staticmethod
    def _with_digit(router: int, place: int, digits: np.ndarray) -> np.ndarray:
        return router + (digits - router // 4**place % 4) * 4**place


class Crossbar(Topology):
    """One router, on which every node hangs."""

    def router_of(self) -> np.ndarray:
        """Hang every node on router 0."""
        return np.zeros(self.nodes, int)

    def links(self) -> list[tuple[int, int]]:
        """Return none, as there is no second router."""
        return []
