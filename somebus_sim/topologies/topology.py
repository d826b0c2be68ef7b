"""The base of all topologies: nodes that are joined by routers and links."""

from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from somebus_sim.support.errors import InputError
from somebus_sim.topologies.routes import ARRIVED, Choices, Routes, Trees, binomial_trees


class Parts(NamedTuple):
    """What a network is built from.

    Attributes:
        links: The one-way links or bus channels, each of which has one transmitter.
        receivers: One for each link, or on a bus one for each node that hears each channel.
        ports: The ports of all routers. A port has a link in and a link out.
        crosspoints: The switching points inside all routers: for each, its ports squared.
    """

    links: int
    receivers: int
    ports: int
    crosspoints: int


class Topology:
    """A network of a given size.

    To add one, subclass this, define `links`, and put the class in `TOPOLOGIES`. Unless you
    override more, node n hangs on router n, and a message takes any shortest path.

    Attributes:
        nodes: The number of nodes.
        needs: The node counts that `fits` accepts, in words.
        is_bus: Whether this is a SOME-Bus, which has channels instead of routers and links.
    """

    needs = "another number of nodes"
    is_bus = False

    def __init__(self, nodes: int) -> None:
        self.nodes = nodes

    @staticmethod
    def fits(nodes: int) -> bool:
        """Say whether the network can have this many nodes."""
        return True

    def links(self) -> Any:
        """Return the pairs of routers that are joined, by one link in each direction."""
        raise NotImplementedError

    def router_of(self) -> np.ndarray:
        """Return the router that each node hangs on."""
        return np.arange(self.nodes)

    def next_routers(self, router: int, targets: np.ndarray) -> np.ndarray:
        """Return where a message goes from `router`, for each of the routers `targets`.

        The result has a column for each target. If it has several rows, a message takes one of the
        distinct routers in its column at random, and -1 stands for none.
        """
        neighbours = np.array([*self._links_from[router]])
        is_nearer = self._distances[neighbours][:, targets] < self._distances[router, targets]
        return np.where(is_nearer, neighbours[:, None], -1)

    @property
    def radix(self) -> int:
        """The nodes along one dimension, which `tornado` and `neighbor` traffic go round."""
        return self.nodes

    def router_name(self, router: int) -> str:
        """Return what results call a router."""
        return f"router {router}"

    def positions(self) -> np.ndarray:
        """Return the x and y of each router in a picture. By default they form a circle."""
        angles = 2 * np.pi * np.arange(self._routers) / self._routers
        return np.column_stack([np.sin(angles), np.cos(angles)])

    @cached_property
    def ends(self) -> np.ndarray:
        """The two routers of each one-way link between routers."""
        pairs = np.array(self.links(), int).reshape(-1, 2)
        return np.stack([pairs, pairs[:, ::-1]], axis=1).reshape(-1, 2)

    @property
    def parts(self) -> Parts:
        """The hardware. The links are those from the nodes, those to them, and then `ends`."""
        ports = np.bincount(np.concatenate([self.router_of(), self.ends[:, 0]]))
        links = 2 * self.nodes + len(self.ends)
        return Parts(links, links, int(ports.sum()), int((ports**2).sum()))

    def link_place(self, link: int) -> tuple[str, int]:
        """Return a link's kind, and the node or router that it belongs to."""
        kind, node = divmod(link, self.nodes)
        if kind < 2:
            return ("injection link", "ejection link")[kind], node
        return "link", int(self.ends[link - 2 * self.nodes, 0])

    def link_name(self, link: int) -> str:
        """Return a name such as `link from router 3 to router 4`."""
        kind, node = self.link_place(link)
        if kind != "link":
            return f"{kind} of node {node}"
        return "link from {} to {}".format(*map(self.router_name, self.ends[link - 2 * self.nodes]))

    @property
    def bisection(self) -> int:
        """The fewest links that part the lower-numbered half of the nodes from the rest.

        Links are counted in one direction. Those of the nodes count only on a router that serves
        both halves.
        """
        from scipy.sparse.csgraph import maximum_flow

        (low, high), count = np.split(self.router_of(), [self.nodes // 2]), self._routers
        starts = np.concatenate([self.ends[:, 0], np.full(len(low), count), high])
        stops = np.concatenate([self.ends[:, 1], low, np.full(len(high), count + 1)])
        is_shared = np.concatenate([np.isin(low, high), np.isin(high, low)])
        widths = np.concatenate([np.ones(len(self.ends)), np.where(is_shared, 1, 2**18)])
        graph = _graph(widths, np.column_stack([starts, stops]), count + 2)
        return int(maximum_flow(graph, count, count + 1).flow_value)

    @cached_property
    def trees(self) -> Trees:
        """The messages that make up a broadcast."""
        return binomial_trees(self.nodes)

    @cached_property
    def routes(self) -> Routes:
        """The routing tables. The places are the nodes, the routers, and one beyond them all."""
        nodes, targets, choices = self.nodes, np.asarray(self.router_of()), Choices()
        beyond = nodes + self._routers
        way = np.full((nodes, beyond + 1), ARRIVED, np.int32)
        way[:, :nodes] = np.arange(nodes)
        for router in range(self._routers):
            onward, is_away = nodes + np.arange(nodes), targets != router
            if is_away.any():
                onward[is_away] = self._ways_from(router, targets[is_away], choices)
            way[:, nodes + router] = onward
        leads_to = np.concatenate(
            [nodes + targets, np.full(nodes, beyond), nodes + self.ends[:, 1]]
        )
        return Routes(way, leads_to.astype(np.int32), choices.array())

    def _ways_from(self, router: int, targets: np.ndarray, choices: Choices) -> np.ndarray:
        options, own = np.atleast_2d(self.next_routers(router, targets)), self._links_from[router]
        # Few columns differ. A random weighted sum finds them much faster than comparing would.
        sums = np.random.default_rng(0).integers(2**62, size=len(options)) @ options
        _, examples, kind_of = np.unique(sums, return_index=True, return_inverse=True)
        codes = []
        for target, column in zip(targets[examples], options[:, examples].T.tolist(), strict=True):
            onward = sorted(set(column) - {-1})
            if not onward or not all(each in own for each in onward):
                raise InputError(
                    f"{type(self).__name__} has no link on its route from "
                    f"{self.router_name(router)} to {self.router_name(target)}"
                )
            codes.append(choices.code([link for each in onward for link in own[each]]))
        return np.array(codes)[kind_of]

    @cached_property
    def _routers(self) -> int:
        return int(max(self.ends.max(initial=0), np.max(self.router_of()))) + 1

    @cached_property
    def _links_from(self) -> list[dict[int, list[int]]]:
        """For each router, the links to each of its neighbours."""
        found: list[dict[int, list[int]]] = [defaultdict(list) for _ in range(self._routers)]
        for link, (start, stop) in enumerate(self.ends.tolist(), 2 * self.nodes):
            found[start][stop].append(link)
        return found

    @cached_property
    def _distances(self) -> np.ndarray:
        """The hops between any two routers."""
        from scipy.sparse.csgraph import dijkstra

        count = self._routers
        graph = _graph(np.ones(len(self.ends)), self.ends, count)
        distances = np.empty((count, count), np.int16)
        for rows in np.array_split(np.arange(count), count // 256 + 1):
            hops = dijkstra(graph, indices=rows, unweighted=True)
            for start, stop in np.argwhere(np.isinf(hops))[:1]:
                names = map(self.router_name, (rows[start], stop))
                raise InputError("the network has no path from {} to {}".format(*names))
            distances[rows] = hops
        return distances


def _graph(weights: np.ndarray, ends: np.ndarray, count: int) -> Any:
    """Return a sparse matrix of 32-bit integers, which SciPy's graph routines need."""
    from scipy import sparse

    return sparse.csr_array(
        (weights.astype(np.int32), tuple(ends.T.astype(np.int32))), (count, count)
    )
