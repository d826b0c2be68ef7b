"""A design's measures from queueing theory."""

from dataclasses import dataclass

import numpy as np

from somebus_sim.designs.design import Design
from somebus_sim.queueing.approximate import Solution, approximate
from somebus_sim.queueing.network import Network, network_of
from somebus_sim.results import Measures
from somebus_sim.rules.routing import server_name


@dataclass(frozen=True, kw_only=True)
class Analysis(Measures):
    """The five measures of a design in its steady state, as queueing theory gives them.

    Utilizations are fractions, and times are clock cycles. `Result` defines the measures.

    Attributes:
        exact: Whether the measures come from exact mean value analysis or from an approximation.
        processor_utilization_bound: An upper bound on the processor utilization, from the capacity
            of the servers and the number of messages.
        bottleneck: The name of the busiest processor or channel, or of one of them if several tie.
    """

    exact: bool
    processor_utilization_bound: float
    bottleneck: str


def analyze(design: Design, *, approximately: bool = False) -> Analysis:
    """Compute a design's measures by mean value analysis, without simulating it.

    The analysis is exact if the queueing network has product form and is small enough. That needs
    exponential transfer times and no cut-through. Otherwise Schweitzer's approximation is used.

    Args:
        design: The machine and its workload.
        approximately: Use the approximation even where exact analysis is possible.
    """
    from somebus_sim.queueing.exact import exact

    network = network_of(design)
    solved = None if approximately or design.rules.services else exact(network, design)
    solution = solved or approximate_one(network, design)
    values = measures_of(network, design, solution, np.array([design.threads]))
    return Analysis(
        **{name: float(value[0]) for name, value in values.items()},
        exact=solved is not None,
        processor_utilization_bound=utilization_bound(network, design),
        bottleneck=server_name(design, network.example[solution.utilization.argmax()]),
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
    if design.bypass and network.corner_share.any():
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
