"""Replay a trace of messages, with their dependencies, on a network."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.designs.design import MAX_NODES, Design
from somebus_sim.designs.placement import read_placement
from somebus_sim.designs.units import in_nanoseconds
from somebus_sim.rules.open_load import EVERY_NODE, Counts, histogram_of, percentiles
from somebus_sim.rules.routing import server_name
from somebus_sim.rules.scripts import STAYS, Batch
from somebus_sim.runs.open_load import new_machine
from somebus_sim.runs.results import server_table
from somebus_sim.runs.simulation import Plan
from somebus_sim.support.errors import InputError
from somebus_sim.support.outputs import StrPath, claim, table_writer
from somebus_sim.support.tables.table import TableSource, source_name
from somebus_sim.topologies.registry import check_topology, kind_of
from somebus_sim.workloads.netrace import Netrace, is_netrace
from somebus_sim.workloads.trace_tables import TraceTable

_ROWS_AT_ONCE = 100_000


@dataclass(frozen=True, kw_only=True)
class TraceResult:
    """A replayed trace. Times are clock cycles.

    A message's latency runs from when it may be sent until its last flit arrives. Messages between
    two ranks on one node have none.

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
        design: The network, as a design without load.
        placement: The name of the placement, if there was one.
        seed: The random seed, which decides between equal routes.
    """

    trace: str
    messages: int
    completion_time: int
    network_latency: float
    latency_p50: float
    latency_p90: float
    latency_p95: float
    latency_p99: float
    latency_max: int
    bottleneck: str
    bottleneck_utilization: float
    design: Design
    placement: str | None
    seed: int
    _servers: np.ndarray = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as one flat row."""
        row = {
            name: value for name, value in vars(self).items() if name not in ("design", "_servers")
        }
        network = ("topology", "nodes", "hop_delay", "clock", "bandwidth")
        row |= {name: value for name, value in self.design.to_dict().items() if name in network}
        times = {name: row[name] for name in row if "latency" in name or "time" in name}
        return (
            row | {"flit_bytes": self.design.flit_bytes} | in_nanoseconds(times, self.design.clock)
        )

    def servers(self) -> pd.DataFrame:
        """Return a table with a row for each link, as `Result.servers` does."""
        return server_table(self.design, self._servers)


def replay_trace(
    source: TableSource,
    *,
    topology: StrPath = "2d",
    nodes: int | None = None,
    hop_delay: int = Design.hop_delay,
    clock: Any = None,
    bandwidth: Any = None,
    placement: Any = None,
    messages: StrPath | None = None,
    encoding: str | None = None,
    engine: str = "compiled",
    seed: int = 0,
) -> TraceResult:
    """Send each message of a trace at its time, or once those that it depends on have arrived.

    See `Design` for the arguments that are not listed here.

    Args:
        source: A Netrace file, or a table with the columns `source`, `destination`, and `bytes` or
            `flits`. It may also have `time`, `id`, `after` and `delay`.
        nodes: The machine's nodes; by default the fewest that the trace and the topology allow.
        placement: The node of each of the trace's ranks, as a sequence or a file.
        messages: A CSV file to write, with the cycles at which each message was sent and arrived.
        encoding: The text encoding of the files; by default UTF-8.
        engine: `compiled` or `simpy`.
        seed: The random seed.
    """
    plan, name = Plan(engine=engine, seed=seed), check_topology(topology, encoding)
    sizes = [size for size in range(2, MAX_NODES + 1) if kind_of(name).fits(size)] or [
        MAX_NODES + 1
    ]
    links = {"topology": name, "hop_delay": hop_delay, "clock": clock, "bandwidth": bandwidth}
    design = Design(nodes=sizes[0] if nodes is None else nodes, mode="open", load=0, **links)
    homes = None if placement is None else read_placement(placement, encoding)
    with claim(messages, inputs=[source, placement, *design.files]):
        trace: Netrace | TraceTable
        if not isinstance(source, pd.DataFrame) and is_netrace(Path(source)):
            trace = Netrace(Path(source), design.flit_bytes)
        else:
            trace = TraceTable(source, encoding, design.clock, design.flit_bytes)
        if nodes is None:
            needed = max(homes.nodes) + 1 if homes else trace.ranks
            design = replace(design, nodes=next((n for n in sizes if n >= needed), sizes[-1]))
        trace.check_fits(
            *((len(homes.nodes), "the placement") if homes else (design.nodes, "the machine"))
        )
        batches = trace.batches()
        if homes:
            homes.check_fits(design.nodes)
            batches = _placed(batches, np.array(homes.nodes))
        counts = Counts.empty(design)
        machine = new_machine(design, plan.engine, counts, plan.seed, 0, trace.has_broadcasts)
        found = _summary(machine.play(batches), trace, messages)
    servers = counts.link_use(end := found["completion_time"]) / [[end], [1], [1]]
    return TraceResult(
        trace=source_name(source),
        **found,
        bottleneck=server_name(design, servers[0].argmax()),
        bottleneck_utilization=float(servers[0].max()),
        design=design,
        placement=homes.name if homes else None,
        seed=plan.seed,
        _servers=servers,
    )


def _placed(batches: Iterator[Batch], homes: np.ndarray) -> Iterator[Batch]:
    for batch in batches:
        ranks, targets = batch.messages["source"], batch.messages["target"]
        stays = (homes[ranks] == homes[targets]) & (ranks != targets)
        targets[:] = np.where(
            targets == EVERY_NODE, EVERY_NODE, np.where(stays, STAYS, homes[targets])
        )
        ranks[:] = homes[ranks]
        yield batch


def _summary(
    played: Iterator[np.ndarray], trace: Netrace | TraceTable, out: StrPath | None
) -> dict[str, Any]:
    count, end, longest, total = 0, 0, 0, 0.0
    histogram = histogram_of(np.zeros(0, int))
    with table_writer(out) as add:
        for rows in (
            each[n : n + _ROWS_AT_ONCE]
            for each in played
            for n in range(0, len(each), _ROWS_AT_ONCE)
        ):
            latencies = (rows["arrived"] - rows["sent"])[rows["target"] != STAYS]
            count, end = count + len(rows), max(end, int(rows["arrived"].max()))
            longest, total = (
                max(longest, int(latencies.max(initial=0))),
                total + latencies.sum(dtype=float),
            )
            histogram = histogram + histogram_of(latencies)
            if out is not None:
                add(_message_table(rows, trace.ids(rows)))
        if not histogram.any():
            raise InputError("no message of the trace crosses the network")
    found = {"messages": count, "completion_time": end, "latency_max": longest}
    bounded = {name: min(value, float(longest)) for name, value in percentiles(histogram).items()}
    return found | {"network_latency": float(total / histogram.sum())} | bounded


def _message_table(rows: np.ndarray, ids: np.ndarray) -> pd.DataFrame:
    targets = np.where(rows["target"] == STAYS, rows["source"], rows["target"])
    table = pd.DataFrame({"id": ids, "source": rows["source"], "destination": targets})
    table = table.assign(flits=rows["size"], sent=rows["sent"], arrived=rows["arrived"])
    return table.replace({"destination": {EVERY_NODE: "all"}})
