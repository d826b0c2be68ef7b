"""The classic switched networks (Dally and Towles, 2004), numbered and routed as in BookSim2."""

import math

import numpy as np

from somebus_sim.topologies.topology import Topology

_ARITY = 4  # the children, and the parents, of a fat tree's router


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

    def line_links(self) -> list[tuple[int, int]]:
        """Return the links within one row or column, as pairs of positions in it."""
        raise NotImplementedError

    def next_positions(self, position: int, goals: np.ndarray) -> np.ndarray:
        """Return the next position within a row or column, on the way to each of the `goals`."""
        raise NotImplementedError

    def links(self) -> np.ndarray:
        """Repeat `line_links` in every row and column."""
        side = self.radix
        pairs = np.array(self.line_links())
        in_rows = [row * side + pairs for row in range(side)]
        in_columns = [pairs * side + column for column in range(side)]
        return np.array(in_rows + in_columns)

    def next_routers(self, router: int, targets: np.ndarray) -> np.ndarray:
        """Route in dimension order."""
        side = self.radix
        row, column = divmod(router, side)
        target_rows, target_columns = divmod(targets, side)
        along_row = row * side + self.next_positions(column, target_columns)
        along_column = self.next_positions(row, target_rows) * side + column
        return np.where(target_columns != column, along_row, along_column)

    def positions(self) -> np.ndarray:
        """Put router 0 at the top left."""
        rows, columns = divmod(np.arange(self.nodes), self.radix)
        return np.column_stack([columns, -rows])


class Mesh(Grid):
    """Each router is joined to the next in its row and in its column."""

    def line_links(self) -> list[tuple[int, int]]:
        """Form a chain."""
        return [(position, position + 1) for position in range(self.radix - 1)]

    def next_positions(self, position: int, goals: np.ndarray) -> np.ndarray:
        """Take one step towards the goal."""
        return position + np.sign(goals - position)


class Torus(Grid):
    """A mesh whose rows and columns are closed into rings."""

    def line_links(self) -> list[tuple[int, int]]:
        """Form a ring."""
        return [(position, (position + 1) % self.radix) for position in range(self.radix)]

    def next_positions(self, position: int, goals: np.ndarray) -> np.ndarray:
        """Go the shorter way round. The result has two rows, which differ only on a tie."""
        hops_forward = (goals - position) % self.radix
        hops_backward = self.radix - hops_forward
        forward_on_tie = np.where(hops_forward <= hops_backward, 1, -1)
        backward_on_tie = np.where(hops_forward < hops_backward, 1, -1)
        return (position + np.array([forward_on_tie, backward_on_tie])) % self.radix


class FlattenedButterfly(Grid):
    """Each router is joined to all the others in its row and in its column."""

    def line_links(self) -> list[tuple[int, int]]:
        """Join every pair."""
        return [(low, high) for high in range(self.radix) for low in range(high)]

    def next_positions(self, position: int, goals: np.ndarray) -> np.ndarray:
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
        pairs = []
        for dimension in range(self.nodes.bit_length() - 1):
            bit = 2**dimension
            pairs += [(router, router | bit) for router in range(self.nodes) if not router & bit]
        return pairs

    def next_routers(self, router: int, targets: np.ndarray) -> np.ndarray:
        """Correct the lowest wrong bit."""
        wrong_bits = router ^ targets
        lowest_wrong_bit = wrong_bits & -wrong_bits
        return router ^ lowest_wrong_bit


class FatTree(Topology):
    """A 4-ary n-tree (Petrini and Vanneschi, 1997).

    Every level has a quarter as many routers as there are nodes. They are numbered level by level,
    from the nodes upwards. Write a router's position within its level in base 4: its parents then
    lie at the positions that differ from it at most in the digit whose index is its level.
    """

    needs = "a number of nodes that is a power of four"
    radix = _ARITY

    @staticmethod
    def fits(nodes: int) -> bool:
        """Say whether the count is a power of four."""
        return nodes.bit_count() == 1 and nodes.bit_length() % 2 == 1

    def router_of(self) -> np.ndarray:
        """Hang four nodes on each router of level 0."""
        return np.arange(self.nodes) // _ARITY

    def links(self) -> list[tuple[int, int]]:
        """Join each router below the top level to its four parents."""
        routers_below_top = self._width * (self._levels - 1)
        pairs = []
        for router in range(routers_below_top):
            pairs += [(router, parent) for parent in self._parents(router)]
        return pairs

    def next_routers(self, router: int, targets: np.ndarray) -> np.ndarray:
        """Go up at random until the target lies below, and then down."""
        level, position = divmod(router, self._width)
        parents = self._parents(router)[:, None]
        if level == 0:
            return parents.repeat(len(targets), axis=1)
        is_below = targets // _ARITY**level == position // _ARITY**level
        child_positions = _with_digit(position, level - 1, _digit(targets, level - 1))
        children = (level - 1) * self._width + child_positions
        return np.where(is_below, children, parents)

    def positions(self) -> np.ndarray:
        """Put each level in a row, so that the picture is about square."""
        levels, positions = divmod(np.arange(self._width * self._levels), self._width)
        return np.column_stack([positions, levels * self._width / self._levels])

    @property
    def _width(self) -> int:
        """The number of routers in a level."""
        return self.nodes // _ARITY

    @property
    def _levels(self) -> int:
        return round(math.log(self.nodes, _ARITY))

    def _parents(self, router: int) -> np.ndarray:
        level, position = divmod(router, self._width)
        return (level + 1) * self._width + _with_digit(position, level, np.arange(_ARITY))


def _digit(numbers: int | np.ndarray, index: int) -> np.ndarray:
    """Return a digit of numbers in base 4. The lowest has the index 0."""
    return np.asarray(numbers) // _ARITY**index % _ARITY


def _with_digit(number: int, index: int, digits: np.ndarray) -> np.ndarray:
    """Return the numbers that result from putting each of the `digits` at this index."""
    return number + (digits - _digit(number, index)) * _ARITY**index


class Crossbar(Topology):
    """One router, on which every node hangs."""

    def router_of(self) -> np.ndarray:
        """Hang every node on router 0."""
        return np.zeros(self.nodes, int)

    def links(self) -> list[tuple[int, int]]:
        """Return none, as there is no second router."""
        return []
