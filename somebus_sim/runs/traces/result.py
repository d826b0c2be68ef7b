"""Replay a trace of messages, with their dependencies, on a network."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.design.placement import read_placement
from somebus_sim.design.units import in_nanoseconds
from somebus_sim.engines.kernel.histograms import (
    whole_percentiles,
)
from somebus_sim.engines.kernel.servers import Usage
from somebus_sim.machines.files import read_machine
from somebus_sim.machines.links.fabric import Fabric
from somebus_sim.machines.machine import Machine
from somebus_sim.machines.timing.replay import MACHINE_CLOCK, link_table
from somebus_sim.names import BY_FLOWS, BY_PACKETS, NETWORK_FIELDS, ROUTER_FIELDS
from somebus_sim.runs.replications import Replications
from somebus_sim.runs.results import server_table
from somebus_sim.runs.simulation import Plan
from somebus_sim.runs.traces.replay import open_trace
from somebus_sim.runs.traces.sites import OnDesign, OnMachine
from somebus_sim.support.errors import check_choice, recording_warnings, warnings_of_run
from somebus_sim.support.outputs import StrPath, claim, table_writer
from somebus_sim.support.tables.table import TableSource, source_name
from somebus_sim.topologies.registry import check_topology

_NETWORK_FIELDS = (
    "topology",
    "nodes",
    "hop_delay",
    "clock",
    "bandwidth",
    "buffer",
    "receive_limit",
    *ROUTER_FIELDS,
    *NETWORK_FIELDS,
)


@dataclass(frozen=True, kw_only=True)
class TraceResult:
    """A replayed trace. Times are clock cycles, or on a machine nanoseconds.

    A message's latency runs from when it may be sent until its last flit arrives. Messages between
    two ranks on one node have none. Where the network draws routes at random, the trace is replayed
    several times. The times are then means, and the percentiles are over all the replays.

    Attributes:
        trace: The file's name.
        messages: The number of messages delivered.
        completion_time: The cycle at which the last one arrived.
        network_latency: The mean latency.
        latency_p50: The median latency.
        latency_p90: Its 90th percentile.
        latency_p95: Its 95th percentile.
        latency_p99: Its 99th percentile.
        latency_max: The longest latency.
        bottleneck: The name of the busiest link.
        bottleneck_utilization: The fraction of the completion time for which it was busy.
        design: The network, as a design without load. It is `None` on a machine.
        machine: The machine, if the trace ran on one.
        nodes: The number of nodes.
        ranks_per_node: On a machine, the ranks on each node.
        detail: The level of detail: `packet`, or `flow`.
        link_efficiency: At the flow level, the share of the links' bandwidth that the routers give.
        placement: The name of the placement, if there was one.
        seed: The random seed, which decides between equal routes.
        replications: The number of replays.
        completion_time_min: The least completion time of a replay.
        completion_time_max: The greatest.
        network_latency_min: The least mean latency of a replay.
        network_latency_max: The greatest.
        warnings: The warnings of the run, for its report.
    """

    trace: str
    messages: int
    completion_time: float
    network_latency: float
    latency_p50: float
    latency_p90: float
    latency_p95: float
    latency_p99: float
    latency_max: int
    bottleneck: str
    bottleneck_utilization: float
    design: Any
    machine: Machine | None
    nodes: int
    ranks_per_node: int | None
    detail: str
    link_efficiency: float | None
    placement: str | None
    seed: int
    replications: int
    completion_time_min: int
    completion_time_max: int
    network_latency_min: float
    network_latency_max: float
    warnings: list[str] = field(default_factory=list, repr=False, compare=False)
    _servers: Usage = field(repr=False, compare=False)
    _fabric: Fabric | None = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as one flat row."""
        row = dict(vars(self))
        del row["design"], row["machine"], row["warnings"], row["_servers"], row["_fabric"]
        for name in ("ranks_per_node", "link_efficiency"):
            if row[name] is None:
                del row[name]
        times = {name: value for name, value in row.items() if "latency" in name or "time" in name}
        if self.machine is not None:
            row |= {"machine": self.machine.name, "topology": str(self.machine.topology)}
            return row | in_nanoseconds(times, MACHINE_CLOCK)
        design = self.design.to_dict()
        row |= {name: value for name, value in design.items() if name in _NETWORK_FIELDS}
        row["flit_bytes"] = self.design.flit_bytes
        return row | in_nanoseconds(times, self.design.clock)

    def servers(self) -> pd.DataFrame:
        """Return a table with a row for each link, as `Result.servers` does."""
        if self._fabric is not None:
            return link_table(self._fabric, self._servers)
        return server_table(self.design, self._servers)


@recording_warnings()
def replay_trace(
    source: TableSource,
    *,
    machine: Machine | StrPath | None = None,
    ranks_per_node: int | None = None,
    detail: str | None = None,
    topology: StrPath | None = None,
    nodes: int | None = None,
    hop_delay: Any = None,
    clock: Any = None,
    bandwidth: Any = None,
    placement: Any = None,
    messages: StrPath | None = None,
    encoding: str | None = None,
    engine: str = "compiled",
    seed: int = 0,
    replications: int | None = None,
    **network: Any,
) -> TraceResult:
    """Send each message of a trace at its time, or once those that it depends on have arrived.

    See `Design` for the arguments that are not listed here.

    Args:
        source: A Netrace file, or a table with the columns `source`, `destination`, and `bytes` or
            `flits`. It may also have `time`, `id`, `after` and `delay`. A destination may be
            `all`, or a list of nodes.
        machine: A machine or its file, in place of the fields of a design. The ranks fill one node
            after another, and a time without a unit is in nanoseconds.
        ranks_per_node: On a machine, the ranks on each node; by default the machine's.
        detail: `packet` or `flow`. By default a design gets `packet`, unless real routers would
            have to carry very many flits in long messages. A machine always gets `flow`.
        topology: The network of a design; by default `2d`.
        nodes: The machine's nodes; by default the fewest that the trace and the topology allow.
        placement: The node of each of the trace's ranks, as a sequence or a file.
        messages: A CSV file to write, with the cycles at which each message was sent and arrived
            in the first replay.
        encoding: The text encoding of the files; by default UTF-8.
        engine: `compiled` or `simpy`.
        seed: The random seed.
        replications: How often to replay the trace. By default once if no route is drawn at random,
            and otherwise from 32 times for a short trace to twice for a long one.
        **network: Further fields of `Design` that describe the network, such as `routing` or
            `buffer`.
    """
    plan = Plan(replications=replications, engine=engine, seed=seed)
    for name in network:
        check_choice("field of a network", name, _NETWORK_FIELDS)
    if detail is not None:
        detail = check_choice("level of detail", detail, (BY_PACKETS, BY_FLOWS))
    network |= {"hop_delay": hop_delay, "clock": clock, "bandwidth": bandwidth}
    network = {name: value for name, value in network.items() if value is not None}
    if topology is not None:
        network["topology"] = check_topology(topology, encoding)
    rank_placement = None if placement is None else read_placement(placement, encoding)
    site: OnDesign | OnMachine
    if machine is None:
        site = OnDesign(network, nodes, ranks_per_node, detail)
    else:
        site = OnMachine(read_machine(machine, encoding), network, nodes, ranks_per_node, detail)

    with claim(messages, inputs=[source, placement, *site.files]):
        trace = open_trace(source, encoding, site.clock, site.flit_bytes)
        replay = site.replay(trace, rank_placement, plan)
        with table_writer(messages) as write_rows:
            first = replay.observe(0, write_rows if messages is not None else None)
            draws = Replications(lambda number: replay.observe(number) if number else first)
            draws.extend(replay.replications)

    links = draws.totals["links"]
    completion_times, latencies, longest_latencies = draws.samples.T
    longest_latency = int(longest_latencies.max())
    # A bin of the histogram may reach beyond the longest latency.
    percentiles: dict[str, Any] = {
        name: min(latency, float(longest_latency))
        for name, latency in whole_percentiles(draws.totals["histogram"]).items()
    }
    return TraceResult(
        trace=source_name(source),
        messages=trace.count,
        completion_time=_mean_time(completion_times),
        network_latency=float(latencies.mean()),
        **percentiles,
        latency_max=longest_latency,
        bottleneck=site.link_name(int(links.utilization.argmax())),
        bottleneck_utilization=float(links.utilization.max()),
        **site.result_fields(),
        detail=BY_PACKETS if replay.flows is None else BY_FLOWS,
        link_efficiency=None if replay.flows is None else replay.flows.link_efficiency,
        placement=rank_placement.name if rank_placement else None,
        seed=plan.seed,
        replications=len(draws),
        completion_time_min=int(completion_times.min()),
        completion_time_max=int(completion_times.max()),
        network_latency_min=float(latencies.min()),
        network_latency_max=float(latencies.max()),
        warnings=warnings_of_run(),
        _servers=links,
    )


def _mean_time(cycles: np.ndarray) -> float:
    """Return the mean of some times, as an integer if it is one."""
    mean = float(cycles.mean())
    return int(mean) if mean.is_integer() else mean
