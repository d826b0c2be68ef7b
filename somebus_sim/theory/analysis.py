"""A design's measures from queueing theory."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from somebus_sim.design.design import Design, warn_of_unused
from somebus_sim.design.servers import server_name
from somebus_sim.names import Measures
from somebus_sim.theory.approximate import Solution, approximate
from somebus_sim.theory.network import Network, network_of
from somebus_sim.theory.open_network import solve_open


@dataclass(frozen=True, kw_only=True)
class Analysis(Measures):
    """The five measures of a design in its steady state, as queueing theory gives them.

    Utilizations are fractions, and times are clock cycles. `Result` defines the measures.

    Attributes:
        exact: Whether the measures come from exact mean value analysis or from an approximation.
        processor_utilization_bound: An upper bound on the processor utilization, from the capacity
            of the servers and the number of messages.
        bottleneck: The name of the busiest processor or channel, or of one of them if several tie.
        saturated: In open mode, whether that link is offered all that it can carry, or more. The
            latency and the waiting time then have no bound, and are NaN.
        saturation_load: In open mode, the load at which the busiest link is full. It is exact.
        idle_latency: In open mode, the mean latency on an idle network. It is exact without
            broadcasts.
        routers: In open mode, the mean number of routers that a message for one node passes.
    """

    exact: bool
    processor_utilization_bound: float
    bottleneck: str
    saturated: bool = False
    saturation_load: float = math.nan
    idle_latency: float = math.nan
    routers: float = math.nan


def analyze(design: Design, *, approximately: bool = False) -> Analysis:
    """Compute a design's measures by queueing theory, without simulating it.

    In open mode each link is a queue with a constant service time. The closed modes use mean value
    analysis, which is exact if the queueing network has product form and is small enough.
    That needs a bus, exponential transfer times and no cut-through. Otherwise Schweitzer's
    approximation is used.

    Args:
        design: The machine and its workload.
        approximately: Use the approximation even where exact analysis is possible.
    """
    if design.is_open:
        return _analyze_open(design)
    from somebus_sim.theory.exact import exact

    warn_of_unused([design])
    network = network_of(design)
    solved = None if approximately or design.rules.services else exact(network, design)
    solution = solved or approximate_one(network, design)
    values = measures_of(network, design, solution, np.array([design.threads]))
    measures: dict[str, Any] = {name: float(value[0]) for name, value in values.items()}
    return Analysis(
        **measures,
        exact=solved is not None,
        processor_utilization_bound=utilization_bound(network, design),
        bottleneck=server_name(design, network.example[solution.utilization.argmax()]),
    )


def _analyze_open(design: Design) -> Analysis:
    solved = solve_open(design)
    return Analysis(
        channel_utilization=float(solved.utilization.clip(max=1).mean()),
        channel_waiting_time=solved.mean_wait,
        network_latency=solved.latency,
        processor_utilization=math.nan,
        input_waiting_time=math.nan,
        exact=False,
        processor_utilization_bound=math.nan,
        bottleneck=server_name(design, solved.busiest),
        saturated=solved.is_saturated,
        saturation_load=solved.saturation_load,
        idle_latency=solved.idle_latency,
        routers=solved.routers,
    )


def approximate_one(network: Network, design: Design) -> Solution:
    """Solve the network approximately, at the design's own threads and T/R."""
    return approximate(network, design, np.array([design.threads]), np.array([design.t_over_r]))


def measures_of(
    network: Network, design: Design, solution: Solution, threads: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the five measures of each workload of a solution, as fractions and clock cycles."""
    # With non-exponential transfer times, the approximation can put a utilization slightly above 1.
    busy = solution.utilization / np.maximum(solution.utilization.max(axis=1, keepdims=True), 1)
    values = {}
    for kind, wait, own in (
        ("channel", "channel", network.is_channel),
        ("processor", "input", ~network.is_channel),
    ):
        values[f"{kind}_utilization"] = np.average(busy[:, own], 1, network.servers[own])
        waited = np.average(solution.wait[:, own], 1, solution.flow[:, own])
        values[f"{wait}_waiting_time"] = waited * design.service_time
    # Little's law gives the latency from the mean number of messages that are on their way.
    at_processors = (solution.flow * (1 + solution.wait))[:, ~network.is_channel].sum(axis=1)
    resting = solution.at_client if design.protocol.returns_home else at_processors
    travelling = design.nodes * threads - resting
    latency = travelling / (solution.rounds @ network.copies) * design.service_time
    return values | {"network_latency": np.where(travelling > 1e-8 * resting, latency, 0.0)}


def utilization_bound(network: Network, design: Design) -> float:
    """Return an upper bound on the mean processor utilization, found by a linear program.

    No server can be busy more than all the time, and no chain can circulate faster than it would if
    its messages never waited.
    """
    from scipy import optimize, sparse

    service = np.where(network.is_channel, design.transfer_time / design.service_time, 1.0)
    shape = (len(network.servers), len(network.homes))
    work = network.visits * service[network.station]
    quickest = np.bincount(network.chain, work)
    if not design.network.is_bus:
        passing = design.hop_delay / design.service_time - service
        quickest += np.bincount(
            network.chain, network.visits * (network.passing_share * passing)[network.station]
        )
    elif design.bypass and network.corner_share.any():
        # With cut-through, the two transfers of a trip can overlap completely.
        trips = np.bincount(network.chain, work * ~network.is_channel[network.station])
        quickest = trips * (1 + service.max(initial=0, where=network.is_channel))
    loads = sparse.csr_array(
        (work * network.copies[network.chain], (network.station, network.chain)), shape
    )
    best = optimize.linprog(
        -loads[~network.is_channel].sum(axis=0),
        A_ub=loads,
        b_ub=network.servers,
        bounds=[(0, most) for most in network.homes * design.threads / quickest],
    )
    return float(-best.fun / design.nodes)
