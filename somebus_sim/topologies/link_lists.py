"""A user's own network, from a table with a row for each two-way link."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.tables.pairs import read_pairs
from somebus_sim.support.tables.table import Table
from somebus_sim.topologies.topology import Topology

MAX_ROUTERS = 8192  # the table of their distances then takes 134 MB
MAX_LINKS = 100_000
_LONGEST_NUMBER = 8  # digits of a node's number
_HEADINGS = (("from", "source", "src"), ("to", "destination", "target", "dst"))

End = int | str  # of a link: a node's number, or a switch's name
Link = tuple[End, End]


@dataclass(frozen=True)
class LinkList:
    """A checked list of links. Like a class of topologies, it is called with a number of nodes.

    Attributes:
        path: The file that it came from.
        names: The name of each router.
        router_of: The router of each node.
        links: The pairs of routers that are joined.
    """

    path: Path = field(compare=False)
    names: tuple[str, ...]
    router_of: tuple[int, ...]
    links: tuple[tuple[int, int], ...]

    @property
    def needs(self) -> str:
        """The one node count that fits, in words."""
        return f"the {len(self.router_of)} nodes that it lists"

    def fits(self, nodes: int) -> bool:
        """Say whether the list has this many nodes."""
        return nodes == len(self.router_of)

    def __call__(self, nodes: int) -> Topology:
        """Return the network."""
        return _ListedNetwork(self)


class _ListedNetwork(Topology):
    def __init__(self, listed: LinkList) -> None:
        super().__init__(len(listed.router_of))
        self._listed = listed

    def links(self) -> tuple[tuple[int, int], ...]:
        return self._listed.links

    def router_of(self) -> np.ndarray:
        return np.array(self._listed.router_of)

    def router_name(self, router: int) -> str:
        return self._listed.names[router]


def read_links(path: Path, encoding: str | None = None) -> LinkList:
    """Read links whose ends are nodes, written as numbers from 0, or switches, written as names.

    A node whose only link leads to a switch hangs on that switch. Any other has its own router.
    """
    table = read_pairs(path, encoding, _HEADINGS)
    if len(table.cells) > MAX_LINKS:
        raise InputError(f"{path} has more than the limit of {MAX_LINKS:,} links")
    rows = _rows_of(table)
    links = _without_return_links(rows)
    degrees = Counter(end for link in links for end in link)
    link_list = _with_routers(links, degrees, path)
    if len(link_list.names) > MAX_ROUTERS:
        raise InputError(f"{path} has more than the limit of {MAX_ROUTERS:,} routers")
    _check_connected(rows, table)
    for end, degree in degrees.items():
        if degree == 1 and isinstance(end, str):
            warn(f"{path}: the switch {end!r} has one link, so no route uses it; is it mistyped?")
    return link_list


def _rows_of(table: Table) -> list[Link]:
    """Return the two ends of each row. Names that differ only in case are one switch."""
    first_spellings: dict[str, str] = {}

    def read_end(text: str, row: int) -> End:
        # A spreadsheet or a data frame may have added `.0` to a whole number.
        name = first_spellings.setdefault(text.casefold(), text.removesuffix(".0"))
        if name.isdecimal() and len(name) <= _LONGEST_NUMBER:
            return int(name)
        begins_like_number = name[:1] in "+-−." or name[0].isdigit()
        if begins_like_number and not any(character.isalpha() for character in name):
            raise table.fault(row, None, f"{name!r} is neither a node's number nor a name")
        return name

    starts, ends = (table.texts(column) for column in table.columns)
    rows = []
    for row, (start_text, end_text) in enumerate(zip(starts, ends, strict=True)):
        start = read_end(start_text, row)
        end = read_end(end_text, row)
        if start == end:
            raise table.fault(row, None, f"the link joins {_described(start)} to itself")
        rows.append((start, end))
    return rows


def _described(end: End) -> str:
    return f"node {end}" if isinstance(end, int) else end


def _without_return_links(rows: list[Link]) -> list[Link]:
    """Take `a,b` and `b,a` for one link. A row that is repeated as it stands adds another."""
    unmatched: Counter[Link] = Counter()
    links = []
    for start, end in rows:
        if unmatched[end, start]:
            unmatched[end, start] -= 1
        else:
            unmatched[start, end] += 1
            links.append((start, end))
    return links


def _with_routers(links: list[Link], degrees: Counter[End], path: Path) -> LinkList:
    """Number the routers: first those that nodes have to themselves, and then the switches."""
    nodes = sorted(end for end in degrees if isinstance(end, int))
    if len(nodes) < 2:
        raise InputError(f"{path} needs two nodes or more; write nodes as numbers from 0")
    missing_nodes = set(range(len(nodes))) - set(nodes)
    if missing_nodes:
        raise InputError(
            f"{path}: node {min(missing_nodes)} has no link; number the nodes from 0, without gaps"
        )

    switch_of: dict[End, End] = {}
    for start, end in links:
        for node, other in ((start, end), (end, start)):
            if isinstance(node, int) and isinstance(other, str) and degrees[node] == 1:
                switch_of[node] = other

    routers: list[End] = [node for node in nodes if node not in switch_of]
    routers += [end for end in degrees if isinstance(end, str)]
    number_of = {router: number for number, router in enumerate(routers)}
    router_links = [
        (number_of[start], number_of[end])
        for start, end in links
        if start in number_of and end in number_of
    ]
    return LinkList(
        path=path,
        names=tuple(f"router {end}" if isinstance(end, int) else end for end in routers),
        router_of=tuple(number_of[switch_of.get(node, node)] for node in nodes),
        links=tuple(router_links),
    )


def _check_connected(rows: list[Link], table: Table) -> None:
    """Raise `InputError` at the first row that has no path to node 0."""
    from scipy.cluster.hierarchy import DisjointSet  # it is slow to import

    components = DisjointSet(end for link in rows for end in link)
    for start, end in rows:
        components.merge(start, end)
    for row, (start, _) in enumerate(rows):
        if not components.connected(0, start):
            raise table.fault(row, None, f"no path leads from node 0 to {_described(start)}")
