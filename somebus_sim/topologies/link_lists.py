"""A user's own network, from a table with a row for each two-way link."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.tables.pairs import read_pairs
from somebus_sim.topologies.topology import Topology

MAX_ROUTERS, MAX_LINKS = 8192, 100_000
_ENDS = (("from", "source", "src"), ("to", "destination", "target", "dst"))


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
        return _Listed(self)


class _Listed(Topology):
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
    table = read_pairs(path, encoding, _ENDS)
    if len(table.cells) > MAX_LINKS:
        raise InputError(f"{path} has more than the limit of {MAX_LINKS:,} links")
    spellings: dict[str, str] = {}
    pairs: list[tuple[int | str, ...]] = []
    for row, texts in enumerate(zip(*map(table.texts, table.columns), strict=True)):
        ends = [spellings.setdefault(each.casefold(), each.removesuffix(".0")) for each in texts]
        for end in (each for each in ends if each[:1] in "+-−." or each[0].isdigit()):
            if not (end.isdecimal() and len(end) < 9) and not any(map(str.isalpha, end)):
                raise table.fault(row, None, f"{end!r} is neither a node's number nor a name")
        pairs.append(tuple(int(end) if end.isdecimal() else end for end in ends))
        if pairs[-1][0] == pairs[-1][1]:
            raise table.fault(row, None, f"the link joins {_named(pairs[-1][0])} to itself")
    listed = _with_routers(_one_direction(pairs), path)
    if len(listed.names) > MAX_ROUTERS:
        raise InputError(f"{path} has more than the limit of {MAX_ROUTERS:,} routers")
    if (apart := _cut_off(pairs)) is not None:
        raise table.fault(apart, None, f"no path leads from node 0 to {_named(pairs[apart][0])}")
    for name, count in Counter(end for pair in _one_direction(pairs) for end in pair).items():
        if count == 1 and isinstance(name, str):
            warn(f"{path}: the switch {name!r} has one link, so no route uses it; is it mistyped?")
    return listed


def _named(end: int | str) -> str:
    return f"node {end}" if isinstance(end, int) else end


def _one_direction(pairs: list[tuple[int | str, ...]]) -> list[tuple[int | str, ...]]:
    """Take `a,b` and `b,a` for one link. A row that is repeated as it stands adds another."""
    unmatched: Counter[tuple[int | str, ...]] = Counter()
    kept = []
    for pair in pairs:
        if unmatched[pair[::-1]]:
            unmatched[pair[::-1]] -= 1
        else:
            unmatched[pair] += 1
            kept.append(pair)
    return kept


def _with_routers(pairs: list[tuple[int | str, ...]], path: Path) -> LinkList:
    degrees = Counter(end for pair in pairs for end in pair)
    nodes = sorted(end for end in degrees if isinstance(end, int))
    if len(nodes) < 2:
        raise InputError(f"{path} needs two nodes or more; write nodes as numbers from 0")
    for missing in sorted(set(range(len(nodes))) - set(nodes))[:1]:
        raise InputError(
            f"{path}: node {missing} has no link; number the nodes from 0, without gaps"
        )
    switch_of = {
        node: other
        for pair in pairs
        for node, other in (pair, pair[::-1])
        if isinstance(node, int) and isinstance(other, str) and degrees[node] == 1
    }
    own: list[int | str] = [node for node in nodes if node not in switch_of]
    routers = {end: n for n, end in enumerate([*own, *(e for e in degrees if isinstance(e, str))])}
    return LinkList(
        path,
        tuple(f"router {end}" if isinstance(end, int) else end for end in routers),
        tuple(routers[switch_of.get(node, node)] for node in nodes),
        tuple((routers[a], routers[b]) for a, b in pairs if a in routers and b in routers),
    )


def _cut_off(pairs: list[tuple[int | str, ...]]) -> int | None:
    """Return the first row that has no path to node 0, if there is one."""
    from scipy.cluster.hierarchy import DisjointSet

    joined = DisjointSet(end for pair in pairs for end in pair)
    for pair in pairs:
        joined.merge(*pair)
    return next((row for row, pair in enumerate(pairs) if not joined.connected(0, pair[0])), None)
