"""Schweitzer's approximate mean value analysis, solved by Newton's method.

The wait at a station comes from the Pollaczek-Khinchine formula, applied to the station's load less
the part that the arriving message causes itself. A message cuts through a corner with the
probability that the onward channel is idle. Little's law then gives one equation for each chain.
Together they say that the gradient of a convex function of the throughputs is zero, so Newton's
method suits them. The module `network` defines stations, chains and rounds.
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.design.design import Design
from somebus_sim.support.compilation import compiled, inlined
from somebus_sim.theory.network import Network

_SQUARED_VARIATION = {"uniform": 1 / 3, "exponential": 1.0, "constant": 0.0}


class Solution(NamedTuple):
    """A solved network. Each array has a row for each workload, and times are in units of R.

    Attributes:
        rounds: Each chain's throughput, in rounds per unit of time.
        utilization: The fraction of the time that each station's servers are busy.
        flow: The visits per unit of time to all the servers of each station.
        wait: The mean waiting time at each station.
        at_client: The mean number of messages that are between rounds at their home processor.
    """

    rounds: np.ndarray
    utilization: np.ndarray
    flow: np.ndarray
    wait: np.ndarray
    at_client: np.ndarray


def approximate(
    network: Network, design: Design, threads: np.ndarray, t_over_r: np.ndarray
) -> Solution:
    """Solve `design` at each pair of `threads` and `t_over_r`."""
    variation = _SQUARED_VARIATION[str(design.transfer)]
    service = np.where(network.is_channel, design.rules.hold * t_over_r[:, None], 1.0)
    residual = np.where(network.is_channel, (1 + variation) / 2, 1.0) * network.merging_share
    # A message that passes on to another link leaves after a hop delay, not after its transfer.
    lag = service + network.passing_share * (design.hop_delay / design.service_time - service)
    cuts = network.corner_share * design.bypass
    rounds, flow, wait = _solve(network, threads.astype(float), service, lag, residual, cuts)
    waiting = (1 + wait[:, network.client]) * (network.client >= 0)
    at_client = (rounds * network.copies * waiting).sum(axis=1)
    return Solution(rounds, flow * service / network.servers, flow, wait, at_client)


def merged(network: Network, design: Design) -> Network:
    """Return a smaller, equivalent network, in which like chains and like stations are merged.

    They count as alike if they behave the same under two arbitrary trial workloads.
    """
    probe = approximate(network, design, np.array([3, 7]), np.array([0.83, 1.37]))
    by_chain = np.vstack([probe.rounds, probe.wait[:, network.client], network.homes]).T
    shares = [network.is_channel, network.corner_share, network.own_share]
    shares += [network.passing_share, network.merging_share]
    by_station = np.vstack([probe.utilization, *shares]).T
    (_, chains, chain_of), (_, stations, station_of) = (
        np.unique(traits.round(7), axis=0, return_index=True, return_inverse=True)
        for traits in (by_chain, by_station)
    )
    copies = np.bincount(chain_of, network.copies)
    pairs = chain_of[network.chain] * len(stations) + station_of[network.station]
    pairs, pair_of = np.unique(pairs, return_inverse=True)
    chain, station = np.divmod(pairs, len(stations))
    visits = np.bincount(pair_of, network.visits * network.copies[network.chain]) / copies[chain]
    client = np.where(network.client >= 0, station_of[network.client], -1)[chains]
    count = np.bincount(station_of, network.servers)
    return Network(
        *(network.homes[chains], copies, client, count),
        *(network.is_channel[stations], network.example[stations]),
        *(network.corner_share[stations], network.passing_share[stations]),
        *(network.merging_share[stations], network.own_share[stations]),
        *(chain, station, visits),
    )


@compiled()
def _solve(
    net: Network,
    threads: np.ndarray,
    service: np.ndarray,
    lag: np.ndarray,
    residual: np.ndarray,
    cuts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    chains, stations = len(net.homes), len(net.servers)
    rounds = np.empty((len(threads), chains))
    flow, wait = np.empty((2, len(threads), stations))
    stay, slope, moved = np.empty((3, stations))
    excess, step, direction, product = np.empty((4, chains))
    for row in range(len(threads)):
        x, own, time = rounds[row], net.own_share / threads[row], service[row]
        weight = np.maximum(1 - own, 0) * time / net.servers  # the load that one visit adds
        messages = net.homes * threads[row]
        _sum_by_chain(net, lag[row], product)
        x[:] = messages / product
        _sum_by_station(net, x, flow[row])
        x *= 0.5 / max((flow[row] * time / net.servers).max(), 0.5)
        for _ in range(300):
            _sum_by_station(net, x, flow[row])
            for s in range(stations):
                seen, through = flow[row, s] * weight[s], cuts[s] * time[s]
                wait[row, s] = residual[s] * time[s] * seen / (1 - seen)
                stay[s] = lag[row, s] + wait[row, s] - through * (1 - seen)
                slope[s] = (residual[s] * time[s] / (1 - seen) ** 2 + through) * weight[s]
            _sum_by_chain(net, stay, product)
            worst = 0.0
            for c in range(chains):
                excess[c] = messages[c] / x[c] - product[c]
                worst = max(worst, abs(excess[c]) / product[c])
            if worst < 1e-9:
                break
            # Find the Newton step by conjugate gradients with a diagonal preconditioner.
            step[:], direction[:], last, first = 0.0, 0.0, 1.0, 0.0
            for _ in range(min(chains, 50)):
                size = 0.0
                for c in range(chains):
                    size += net.copies[c] * (excess[c] * x[c]) ** 2 / messages[c]
                first = max(first, size)
                if size <= 1e-8 * first:
                    break
                for c in range(chains):
                    direction[c] = excess[c] * x[c] ** 2 / messages[c] + size / last * direction[c]
                _sum_by_station(net, direction, moved)
                moved *= slope
                _sum_by_chain(net, moved, product)
                curvature, last = 0.0, size
                for c in range(chains):
                    product[c] += direction[c] * messages[c] / x[c] ** 2
                    curvature += net.copies[c] * direction[c] * product[c]
                for c in range(chains):
                    step[c] += size / curvature * direction[c]
                    excess[c] -= size / curvature * product[c]
            # Damp the step, to keep every utilization below 1 and every throughput above 0.
            _sum_by_station(net, step, moved)
            reach = 0.7
            for s in range(stations):
                reach = max(reach, moved[s] * weight[s] / (1 - flow[row, s] * weight[s]))
            for c in range(chains):
                reach = max(reach, -step[c] / x[c])
            for c in range(chains):
                x[c] += 0.7 / reach * step[c]
    return rounds, flow, wait


@inlined
def _sum_by_station(net: Network, by_chain: np.ndarray, by_station: np.ndarray) -> None:
    """Set each station's value to the sum of the chains' values, weighted by their visits."""
    for station in range(len(by_station)):
        by_station[station] = 0.0
    for pair, chain in enumerate(net.chain):
        by_station[net.station[pair]] += by_chain[chain] * net.copies[chain] * net.visits[pair]


@inlined
def _sum_by_chain(net: Network, by_station: np.ndarray, by_chain: np.ndarray) -> None:
    """Set each chain's value to the sum of the stations' values, weighted by its visits."""
    for chain in range(len(by_chain)):
        by_chain[chain] = 0.0
    for pair, chain in enumerate(net.chain):
        by_chain[chain] += by_station[net.station[pair]] * net.visits[pair]
