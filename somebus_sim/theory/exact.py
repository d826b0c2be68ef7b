"""Exact mean value analysis (Reiser and Lavenberg, 1980)."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from somebus_sim.design.design import Design
from somebus_sim.support.compilation import compiled
from somebus_sim.theory.approximate import Solution
from somebus_sim.theory.network import Network

_MOST_STEPS, _MOST_STORED = 3e9, 3e7


def exact(network: Network, design: Design) -> Solution | None:
    """Solve the network exactly, or return `None` if it has no product form or is too large.

    Chains that share a station must be solved together, for every combination of their populations,
    so time and memory grow exponentially with the number of such chains.
    """
    cuts = design.bypass and network.corner_share.any()
    if not design.network.is_bus:  # a message keeps its length from link to link
        return None
    if design.t_over_r > 0 and (cuts or design.transfer != "exponential"):
        return None
    if (network.copies > 1).any() or not _has_fixed_populations(network, design):
        return None
    chains, stations = len(network.homes), len(network.servers)
    service = np.where(network.is_channel, design.transfer_time / design.service_time, 1.0)
    visits = sparse.csr_array(
        (network.visits, (network.chain, network.station)), (chains, stations)
    )
    group_of = connected_components(sparse.block_array([[None, visits], [visits.T, None]]))[1]
    rounds, queued, at_client, steps = np.zeros(chains), np.zeros(stations), 0.0, 0.0
    for group in np.unique(group_of[:chains]):
        own, used = (np.flatnonzero(each == group) for each in np.split(group_of, [chains]))
        messages = np.rint(network.homes[own] * design.threads).astype(np.int64)
        stored = math.prod((messages[:-1] + 1).tolist()) * len(used)
        if stored > _MOST_STORED:
            return None
        steps += stored * messages[-1] * len(own)
        if steps > _MOST_STEPS:
            return None
        each = visits[own][:, used].toarray()
        rounds[own], stay = _recurse(each, service[used], network.servers[used], messages)
        queued[used] = rounds[own] @ (each * (stay - service[used]))
        at_client += rounds[own] @ (stay * (used == network.client[own, None])).sum(axis=1)
    flow = rounds @ visits
    utilization, wait = flow * service / network.servers, queued / np.maximum(flow, 1e-300)
    parts = (rounds, utilization, flow, wait, at_client)
    return Solution(*(np.asarray(each)[None] for each in parts))


def _has_fixed_populations(network: Network, design: Design) -> bool:
    """Say whether each chain has a known number of messages.

    It does not if messages start at transient nodes and can drain into one of several chains.
    """
    is_visited = np.bincount(network.station, minlength=len(network.servers)) > 0
    processors = is_visited & ~network.is_channel
    return len(network.homes) == 1 or network.servers[processors].sum() == design.nodes


@compiled()
def _recurse(
    visits: np.ndarray, service: np.ndarray, count: np.ndarray, messages: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add one message at a time. Return each chain's throughput and its time at each station."""
    strides = np.cumprod(messages + 1) // (messages + 1)
    queues = np.zeros((strides[-1] + 1, len(service)))  # a ring buffer of recent populations
    rounds, stay = np.zeros(len(messages)), np.zeros(visits.shape)
    for mix in range(1, strides[-1] * (messages[-1] + 1)):
        queue = queues[mix % len(queues)]
        queue[:] = 0
        for chain in range(len(messages)):
            present = mix // strides[chain] % (messages[chain] + 1)
            if present > 0:
                found, time = queues[(mix - strides[chain]) % len(queues)], 0.0
                for s in range(len(service)):
                    stay[chain, s] = service[s] * (1 + found[s])
                    time += visits[chain, s] * stay[chain, s]
                rounds[chain] = present / time
                for s in range(len(service)):
                    queue[s] += rounds[chain] * visits[chain, s] * stay[chain, s] / count[s]
    return rounds, stay
