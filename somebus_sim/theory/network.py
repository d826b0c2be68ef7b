"""Describe a design as a closed queueing network, which mean value analysis can then solve.

A server is one processor or one channel. A station stands for all the servers that are alike by
symmetry. A chain is a class of messages that follow the same routes and whose number is fixed. A
round is one pass of a message through all the trips of its mode.

Building the network takes three steps: group the nodes by symmetry, find the chains, and count how
often a round of each chain visits each station. None of this depends on the threads or on T/R.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from somebus_sim.design.design import Design, cached
from somebus_sim.design.patterns import destinations, is_shared
from somebus_sim.design.servers import link_count, routed_side
from somebus_sim.engines.kernel import routing
from somebus_sim.engines.kernel.routing import bus_route
from somebus_sim.support.compilation import compiled
from somebus_sim.theory.flows import Flows
from somebus_sim.topologies.routes import ARRIVED

_SMALL = 16  # Up to this many nodes none are grouped, so that the chains can be solved exactly.
# Nodes of a switched network are not truly alike, so they are grouped only to save memory.
_SMALL_SWITCHED = 256


class Network(NamedTuple):
    """A closed queueing network, as flat arrays that compiled code can read.

    Attributes:
        homes: For each chain, how many nodes' messages circulate in it.
        copies: For each chain, how many identical chains it stands for.
        client: For each chain, the station of its home processor, or -1 if its messages wander.
        servers: For each station, how many servers it stands for.
        is_channel: For each station, whether its servers are channels rather than processors.
        example: For each station, one of its servers. Processors are numbered before channels.
        corner_share: For each station, the share of its visits that could cut through a corner.
        passing_share: For each station, the share of its visits that go on to another link of a
            switched network.
        merging_share: For each station, the chance that two visits come from different links. Two
            that come over the same link are already apart, and neither waits for the other.
        own_share: For each station, the share of its load that an arriving message causes itself,
            if every node has one thread. A message never waits behind that load.
        chain: For each pair of a chain and a station that it visits, the chain.
        station: For each such pair, the station.
        visits: For each such pair, the visits in one round to all of the station's servers.
    """

    homes: np.ndarray
    copies: np.ndarray
    client: np.ndarray
    servers: np.ndarray
    is_channel: np.ndarray
    example: np.ndarray
    corner_share: np.ndarray
    passing_share: np.ndarray
    merging_share: np.ndarray
    own_share: np.ndarray
    chain: np.ndarray
    station: np.ndarray
    visits: np.ndarray


class _Chain(NamedTuple):
    starts: dict[int, float]  # The nodes where rounds start, and the share that starts at each.
    homes: float
    copies: float = 1.0
    client: int = -1


def network_of(design: Design) -> Network:
    """Return a design's queueing network. Designs that differ only in load share a cached one."""
    return _build(
        replace(
            design, threads=1, t_over_r=1, service_time=100, transfer=None, hop_delay=1, clock=None
        )
    )


@cached(64)
def _build(design: Design) -> Network:
    """Count each chain's visits to each station.

    `own_share` is the chance that two visits to a server are by the same message, which is the sum
    of each message's squared visits over the square of all visits.
    """
    group_of = _symmetry_groups(design)
    station_of = _stations(design, group_of)
    _, example, servers = np.unique(station_of, return_index=True, return_counts=True)
    chains, visited, visit_counts = _chains(design, group_of), [], []
    flows = None if design.network.is_bus else Flows(design.network.routes)
    load, corner_load, own_load = np.zeros((3, len(servers)))
    for chain in chains:
        if flows is None:
            by_server, corners_by_server = _visits_in_a_round(design, chain, len(station_of))
        else:
            by_server = _visits_on_links(design, chain, flows)
            corners_by_server = 0 * by_server
        by_station = np.bincount(station_of, by_server)
        visited.append(np.flatnonzero(by_station))
        visit_counts.append(by_station[visited[-1]])
        # For the two shares, every message is taken to circulate at the same rate.
        messages = chain.homes * chain.copies
        load += messages * by_station
        corner_load += messages * np.bincount(station_of, corners_by_server)
        if design.protocol.returns_home:  # a message keeps to the servers around its own home
            own_load += messages * np.bincount(
                station_of, _squared_visits(design, chain, by_server)
            )
        else:  # it visits all of a station's servers equally often
            own_load += messages * by_station**2 / servers
    load = np.maximum(load, 1e-150)  # so that a station without visits has shares of 0, not 0 / 0
    passing, merging = np.zeros(len(servers)), np.ones(len(servers))
    if flows is not None:
        links, (routes, loads) = station_of[design.nodes :], (design.network.routes, flows.loads)
        passing[links] = routes.table[0, routes.leads_to] != ARRIVED
        alike = ((flows.feeds[:, 1:] / np.maximum(loads, 1e-150)[:, None]) ** 2).sum(axis=1)
        merging[links] = np.maximum(1 - alike, 1e-3)
    return Network(
        homes=np.array([chain.homes for chain in chains], float),
        copies=np.array([chain.copies for chain in chains], float),
        client=np.array([chain.client for chain in chains]),
        servers=servers.astype(float),
        is_channel=example >= design.nodes,
        example=example,
        corner_share=corner_load / load,
        passing_share=passing,
        merging_share=merging,
        own_share=own_load * servers / load**2,
        chain=np.repeat(np.arange(len(chains)), [len(stations) for stations in visited]),
        station=np.concatenate(visited),
        visits=np.concatenate(visit_counts),
    )


def _symmetry_groups(design: Design) -> np.ndarray:
    """Number the nodes so that two share a number only if they carry the same traffic."""
    most = _SMALL if design.network.is_bus else _SMALL_SWITCHED
    if design.nodes <= most or not is_shared(design):
        return np.arange(design.nodes)
    # Nodes are alike if they, their rows and their columns receive equal shares of the messages.
    received = _received(design).reshape(routed_side(design) or 1, -1)
    by_row, by_column = received.sum(axis=1, keepdims=True), received.sum(axis=0)
    # Irrational factors fold the three shares into one key without confusing them.
    keys = received.round(12) + np.pi * by_row.round(12) + np.e * by_column.round(12)
    return np.unique(keys.ravel(), return_inverse=True)[1]


def _received(design: Design) -> np.ndarray:
    """Return each node's share of the messages, for a pattern that all sources have in common."""
    reached, weights = destinations(design, 0)
    return np.bincount(reached, weights / weights.sum(), design.nodes)


def _stations(design: Design, group_of: np.ndarray) -> np.ndarray:
    """Return each server's station: first one for each group's processors, then its channels."""
    if not design.network.is_bus:
        return np.concatenate([group_of, group_of.max() + 1 + np.arange(link_count(design))])
    channels_a_node = link_count(design) // design.nodes
    channel_groups = group_of[:, None] * channels_a_node + np.arange(channels_a_node)
    return np.concatenate([group_of, group_of.max() + 1 + channel_groups.ravel()])


def _chains(design: Design, group_of: np.ndarray) -> list[_Chain]:
    """Find the chains. The first node of each symmetry group stands for the whole group."""
    _, first_nodes, sizes = np.unique(group_of, return_index=True, return_counts=True)
    if not design.network.is_bus and len(sizes) < design.nodes:  # no node can stand for another
        if not design.protocol.returns_home:
            return [_Chain(dict(enumerate(_received(design))), design.nodes)]
        groups = (np.flatnonzero(group_of == g).tolist() for g in range(len(sizes)))
        return [
            _Chain(dict.fromkeys(own, 1 / len(own)), 1, len(own), g) for g, own in enumerate(groups)
        ]
    if design.protocol.returns_home:  # each node's own messages are a chain
        return [_Chain({node: 1.0}, 1, sizes[g], g) for g, node in enumerate(first_nodes.tolist())]
    if is_shared(design):  # all messages mix, and a round starts where the last one ended
        shares = np.bincount(group_of, _received(design))
        return [_Chain(dict(zip(first_nodes.tolist(), shares, strict=True)), design.nodes)]
    from somebus_sim.theory.circulation import circulation  # SciPy's graphs are slow to import

    class_of, shares, homes = circulation(design)
    chains = [_Chain({}, count) for count in homes]
    for node in np.flatnonzero(class_of >= 0).tolist():
        chains[class_of[node]].starts[node] = shares[node]
    return chains


def _visits_in_a_round(design: Design, chain: _Chain, servers: int) -> np.ndarray:
    """Return two rows: the visits to each server, and those of them that follow a corner."""
    visits = np.zeros((2, servers))
    for home, share in chain.starts.items():
        for sources, targets, chances in _trips(design, home):
            _count_trips(
                routed_side(design), design.nodes, sources, targets, share * chances, visits
            )
    return visits


def _visits_on_links(design: Design, chain: _Chain, flows: Flows) -> np.ndarray:
    """Return the visits to each server of a switched network, and add the chain to `flows`."""
    messages, nodes = chain.homes * chain.copies, design.nodes
    trips = (
        (sources, targets, messages * share * chances)
        for home, share in chain.starts.items()
        for sources, targets, chances in _trips(design, home)
    )
    if len(chain.starts) <= _SMALL:
        sources, targets, amounts = map(np.concatenate, zip(*trips, strict=True))
        sent, loads = (
            np.bincount(sources, amounts, nodes),
            flows.add_pairs(sources, targets, amounts),
        )
    else:
        demand = np.zeros((nodes, nodes))
        for sources, targets, amounts in trips:
            np.add.at(demand, (targets, sources), amounts)
        sent, loads = demand.sum(axis=0), flows.add_matrix(demand)
    return np.concatenate([sent, loads]) / messages


def _squared_visits(design: Design, chain: _Chain, visits: np.ndarray) -> np.ndarray:
    """Return the mean square of one message's visits to each server.

    If the chain averages many homes, one of them is followed. It shows how much a message keeps to
    a few of the processors, of the nodes' two kinds of link, and of the other links.
    """
    if len(chain.starts) == 1:
        return visits**2
    one = chain._replace(starts={max(chain.starts): 1.0})
    own = _visits_on_links(design, one, Flows(design.network.routes))
    kinds = np.minimum(np.arange(len(visits)) // design.nodes, 3)
    return visits * (np.bincount(kinds, own**2) / np.bincount(kinds, own).clip(1e-150))[kinds]


def _trips(design: Design, home: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each trip of a round, yield its possible sources and targets, and each pair's chance."""
    sources, targets, chances = np.array([home]), np.array([home]), np.ones(1)
    for goal in design.protocol.trips:
        if goal == "sender":
            sources, targets = targets, sources
        elif goal == "home":
            sources, targets = targets, np.full(len(targets), home)
        else:
            chance_at = np.bincount(targets, chances)
            options = {node: destinations(design, node) for node in np.unique(targets).tolist()}
            sources = np.repeat(list(options), [len(reached) for reached, _ in options.values()])
            targets = np.concatenate([reached for reached, _ in options.values()])
            onward = [weights / weights.sum() for _, weights in options.values()]
            chances = chance_at[sources] * np.concatenate(onward)
        yield sources, targets, chances


@compiled(routing)
def _count_trips(
    side: int,
    nodes: int,
    sources: np.ndarray,
    targets: np.ndarray,
    chances: np.ndarray,
    visits: np.ndarray,
) -> None:
    """Add to `visits` the processor that sends each trip, and the channels of its two routes."""
    for trip, chance in enumerate(chances):
        visits[0, sources[trip]] += chance
        for row_first in (True, False):
            first, onward = bus_route(side, sources[trip], targets[trip], row_first)
            visits[0, nodes + first] += chance / 2
            if onward != ARRIVED:
                visits[:, nodes + onward] += chance / 2
