"""An open design's link loads, which are exact, and its waits, which are approximate."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from somebus_sim.design.design import Design, cached
from somebus_sim.design.patterns import destinations, is_shared, node_loads
from somebus_sim.engines.kernel.routing import next_link
from somebus_sim.theory.flows import Flows
from somebus_sim.topologies.routes import ARRIVED


class OpenSolution(NamedTuple):
    """A solved design. Times are cycles. Waits and `latency` are NaN if it is saturated.

    Attributes:
        utilization: The flits a cycle that are offered to each link, which may exceed 1.
        busiest: The link with the most traffic.
        saturation_load: The load at which that link is full.
        mean_wait: The mean wait for a link.
        routers: The mean number of routers that a message for one node passes.
        idle_latency: The mean latency on an idle network.
        latency: The mean latency at the design's load.
        relaxation: About how long the slowest queue takes to forget that it began empty.
        link_visits: The mean number of links that a message takes, with all steps of a broadcast.
    """

    utilization: np.ndarray
    busiest: int
    saturation_load: float
    mean_wait: float
    routers: float
    idle_latency: float
    latency: float
    relaxation: float
    link_visits: float

    @property
    def is_saturated(self) -> bool:
        """Whether some link is offered all that it can carry, or more."""
        return math.isnan(self.latency)


@cached(8)
def solve_open(design: Design) -> OpenSolution:
    """Treat each link as a queue with a constant service time.

    Messages that come over one link are already a service time apart, and never wait for one
    another. So the wait is that of the M/D/1 queue, less what each feeding link has taken off.
    """
    fixed = {"load": 1, "message_size": 1, "hop_delay": 1, "clock": None, "bandwidth": None}
    unit = replace(design, **fixed)  # type: ignore[arg-type]
    (feeds, unicast), sent = _flows_at_unit_load(unit), node_loads(unit).sum()
    size, loads, busiest = (
        design.message_size,
        feeds.sum(axis=1),
        int(feeds.sum(axis=1).round(9).argmax()),
    )
    used, routers = design.load * loads, unicast.sum() / sent - 1
    waits, relaxation = np.full(len(loads), np.nan), math.inf
    if (most := used[busiest]) < 1 - 1e-9:
        rates, whole = design.load * feeds, np.maximum(used, 1e-300)
        waits = (used * size - (rates**2).sum(axis=1) / whole) / (2 * (1 - used))
        spaced = (rates[:, 1:] ** 2 / (1 - rates[:, 1:])).sum(axis=1) * (size - 1) / (2 * whole)
        waits, relaxation = (waits - spaced).clip(0), size * most / (1 - most) ** 2
    latencies = []
    for own in (np.zeros(len(loads)), waits):
        latency = size + routers * design.hop_delay + unicast @ own / sent
        if share := design.broadcast_share:
            latency += share * (_broadcast_latency(design, loads @ own / loads.sum()) - latency)
        latencies.append(float(latency))
    return OpenSolution(
        *(used, busiest, float(1 / loads[busiest]), float(loads @ waits / loads.sum())),
        *(
            float(routers),
            latencies[0],
            latencies[1],
            float(relaxation),
            loads.sum() / sent,
        ),
    )


@cached(4)
def _flows_at_unit_load(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Return the `feeds` of all traffic, and the link loads if no message were a broadcast."""
    sent, flows = node_loads(design), Flows(design.network.routes)
    demand = np.zeros((design.nodes, design.nodes))
    for source in [slice(None)] if is_shared(design) else range(design.nodes):
        reached, weights = destinations(design, source if isinstance(source, int) else 0)
        demand.T[source, reached] = weights / weights.sum()
    demand *= sent
    unicast = flows.add_matrix(demand)
    if share := design.broadcast_share:
        trees, demand[:] = design.network.trees, 0
        count = len(trees.sources) // design.nodes
        for tree, (sources, targets) in enumerate(zip(trees.sources, trees.targets, strict=True)):
            demand[targets, sources] += share * sent[tree // count] / count
        flows.feeds *= 1 - share
        flows.add_matrix(demand)
    return flows.feeds, unicast


def _broadcast_latency(design: Design, wait: float) -> float:
    """Follow node 0's tree, in which every link makes a message wait for `wait` cycles."""
    trees, routes, size = design.network.trees, design.network.routes, design.message_size
    sent, last = np.zeros(trees.sources.shape[1]), 0.0
    free_at: dict[int, float] = {}  # steps of one node queue for its link
    for step, (node, target) in enumerate(zip(trees.sources[0], trees.targets[0], strict=True)):
        link = next_link(routes, int(node), int(target), 0)
        start = max(sent[step] + wait, free_at.get(link, 0))
        free_at[link] = start + size
        while (link := next_link(routes, routes.leads_to.item(link), int(target), 0)) != ARRIVED:
            start += design.hop_delay + wait
        onward = start + (design.hop_delay if trees.cuts_through else size)
        sent[trees.first_step[step + 1] : trees.first_step[step + 2]], last = (
            onward,
            max(last, start + size),
        )
    return last
