"""A design as a closed queueing network: chains of messages, and the stations that they visit.

The network does not depend on the threads or on T/R. Stations and chains that are alike by symmetry
are kept once, with a count.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from somebus_sim.designs.design import Design
from somebus_sim.designs.patterns import PATTERNS, is_shared
from somebus_sim.rules import routing
from somebus_sim.rules.routing import NO_CHANNEL, channel_count, grid_side, route
from somebus_sim.support.compilation import compiled

_SMALL = 16  # up to here nodes are kept apart, so that several chains can be solved exactly


class Network(NamedTuple):
    # By chain. A round is one service in asynchronous mode, and two in client-server mode.
    homes: np.ndarray  # nodes whose messages circulate in it
    copies: np.ndarray
    client: np.ndarray  # the station of its client's processor, or -1
    # By station.
    servers: np.ndarray
    is_channel: np.ndarray
    example: np.ndarray  # a server that it stands for: processors first, then channels
    corner_share: np.ndarray  # of its visits, those that could cut through
    own_share: np.ndarray  # of its load, what an arriving message itself accounts for, times K
    # By pair of a chain and a station that it visits.
    chain: np.ndarray
    station: np.ndarray
    visits: np.ndarray  # in a round, to all the station's servers together


def network_of(design: Design) -> Network:
    return _network(replace(design, threads=1, t_over_r=1, service_time=100, transfer=None))


@functools.lru_cache(maxsize=64)
def _network(design: Design) -> Network:
    nodes, replies = design.nodes, design.mode == "client-server"
    node_class = _node_classes(design)
    _, sources, sizes = np.unique(node_class, return_index=True, return_counts=True)
    channels = channel_count(design) // nodes
    channel_class = (node_class[:, None] * channels + np.arange(channels)).ravel()
    station_of = np.concatenate([node_class, len(sizes) + channel_class])
    _, example, count = np.unique(station_of, return_index=True, return_counts=True)
    copies: np.ndarray
    if replies:
        chain_of, weights = np.arange(len(sizes)), np.ones(len(sizes))
        homes, copies, client = np.ones(len(sizes)), sizes, chain_of
    else:
        chain_of, weights, homes = _circulation(design, node_class, sources)
        copies, client = np.ones(len(homes)), np.full(len(homes), -1)
    side = grid_side(design)
    entries, (load, corners, squares) = [], np.zeros((3, len(count)))
    for chain, classes in enumerate(_members(chain_of, len(homes))):
        visits = np.zeros((2, len(station_of)))
        for source, weight in zip(sources[classes].tolist(), weights[classes], strict=True):
            _add_visits(side, source, weight * _chances(design, source), replies, visits)
        own, onward = (np.bincount(station_of, each, len(count)) for each in visits)
        seen = np.flatnonzero(own)
        entries.append((np.full(len(seen), chain), seen, own[seen]))
        # For the shares, every message is taken to circulate at the same rate.
        messages = homes[chain] * copies[chain]
        load += messages * own
        corners += messages * onward
        squares += messages * (
            np.bincount(station_of, visits[0] ** 2) if replies else own**2 / count
        )
    load = np.maximum(load, 1e-150)
    return Network(
        *(homes, copies.astype(float), client, count.astype(float), example >= nodes, example),
        *(corners / load, squares * count / load**2),
        *map(np.concatenate, zip(*entries, strict=True)),
    )


def _members(chain_of: np.ndarray, chains: int) -> list[np.ndarray]:
    order = np.argsort(chain_of, kind="stable")
    return np.split(order, np.searchsorted(chain_of[order], np.arange(chains)))[1:]


def _chances(design: Design, source: int) -> np.ndarray:
    target = PATTERNS[design.pattern](int(source), design)
    if isinstance(target, np.ndarray):
        return target / target.sum()
    return (np.arange(design.nodes) == target).astype(float)


def _node_classes(design: Design) -> np.ndarray:
    if design.nodes <= _SMALL or not is_shared(design):
        return np.arange(design.nodes)
    chances = _chances(design, 0).reshape(grid_side(design) or 1, -1)
    traits = [chances, chances.sum(axis=1, keepdims=True), chances.sum(axis=0)]
    keys = sum(
        trait.round(12) * weight for trait, weight in zip(traits, (1, np.pi, np.e), strict=True)
    )
    return np.unique(np.ravel(keys), return_inverse=True)[1]


def _circulation(
    design: Design, node_class: np.ndarray, sources: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where asynchronous messages end up.

    For each class of nodes its chain (-1 if messages leave it for good) and its share of that
    chain's services; and for each chain the expected number of nodes that feed it.
    """
    if is_shared(design):
        shares = np.bincount(node_class, _chances(design, 0))
        return np.zeros(len(sources), int), shares, np.array([float(design.nodes)])
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    if design.traffic is None:
        targets = [PATTERNS[design.pattern](source, design) for source in range(design.nodes)]
        moves = sparse.csr_array((np.ones(design.nodes), (sources, targets)), (design.nodes,) * 2)
    else:
        moves = sparse.csr_array(design.traffic.weights)
    part = connected_components(moves, connection="strong")[1]
    origins, ends = (part[each] for each in moves.nonzero())
    passing = np.isin(part, origins[origins != ends])
    chain_of = np.full(design.nodes, -1)
    _, firsts, chain_of[~passing] = np.unique(
        part[~passing], return_index=True, return_inverse=True
    )
    weights, arrivals = np.ones(design.nodes), np.ones(design.nodes)
    if not np.allclose(moves.sum(axis=0), 1, rtol=1e-12, atol=0):
        balance = np.eye(design.nodes) - moves.T.toarray()
        stays = np.linalg.solve(balance[np.ix_(passing, passing)], arrivals[passing])
        arrivals -= balance[:, passing] @ stays
        pinned = np.zeros(design.nodes, bool)
        pinned[np.flatnonzero(~passing)[firsts]] = True
        balance[pinned] = np.eye(design.nodes)[pinned]
        weights = np.linalg.solve(balance, pinned.astype(float))
    homes, totals = (
        np.bincount(chain_of[~passing], each[~passing]) for each in (arrivals, weights)
    )
    return chain_of, weights / totals[chain_of], homes


@compiled(routing)
def _add_visits(
    side: int, source: int, chances: np.ndarray, replies: bool, visits: np.ndarray
) -> None:
    """Add one round from `source` to each server's visits, and to its visits as a corner."""
    nodes = len(chances)
    for target in np.flatnonzero(chances):
        for trip in range(1 + replies):
            start, end = (target, source) if trip else (source, target)
            visits[0, start] += chances[target]
            for row_first in (True, False):
                first, onward = route(side, int(start), int(end), row_first)
                visits[0, nodes + first] += chances[target] / 2
                if onward != NO_CHANNEL:
                    visits[:, nodes + onward] += chances[target] / 2
