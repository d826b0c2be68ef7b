"""The result of a simulation."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from somebus_sim.design.design import Design
from somebus_sim.design.servers import server_name, server_place
from somebus_sim.design.units import in_nanoseconds
from somebus_sim.engines.kernel.servers import Usage
from somebus_sim.names import (
    DESIGN_COLUMNS,
    MEASURES,
    OPEN_COLUMNS,
    OPEN_MEASURES,
    SHARED_MEMORY_MEASURES,
    Measures,
)

if TYPE_CHECKING:
    import pandas as pd

# The columns of a row that follow the measures and their half-widths.
_FURTHER_CLOSED_COLUMNS = (
    "throughput",
    "latency_p50",
    "latency_p90",
    "latency_p99",
    "cut_through_share",
    "bottleneck",
    "bottleneck_utilization",
)
_FURTHER_OPEN_COLUMNS = (
    "throughput",
    "saturated",
    "saturation_load",
    "latency_p50",
    "latency_p90",
    "latency_p95",
    "latency_p99",
    "broadcast_latency",
    "bottleneck",
    "bottleneck_utilization",
)
_FURTHER_MISS_COLUMNS = ("read_miss_time", "write_miss_time", "miss_time_p99", "misses")
_RUN_COLUMNS = ("cycles", "warmup", "replications", "settled", "precision_met", "engine", "seed")


@dataclass(frozen=True, kw_only=True)
class Result(Measures):
    """The measures of a simulated design, averaged over its replications.

    Utilizations are fractions, and times are clock cycles. A channel is any link. What does not
    apply is NaN: the processors' measures in open mode, and the times of a saturated network.

    Attributes:
        channel_utilization: The mean fraction of the time that a channel is busy.
        channel_waiting_time: The mean time that a message queues for a channel.
        network_latency: The mean time from sending a message to its arrival, or in client-server
            mode to the arrival of its reply.
        miss_time: In shared memory, the mean time from a request until the thread may go on.
        processor_utilization: The mean fraction of the time that a processor is busy.
        input_waiting_time: The mean time that a message queues for a processor.
        half_widths: The half-width of each measure's 95% confidence interval. It is empty if there
            was only one replication.
        read_miss_time: The mean time of the read misses.
        write_miss_time: The mean time of the write misses.
        miss_time_p99: The 99th percentile of the miss time.
        misses: The number of misses that were measured, in all replications.
        message_counts: How many messages of each kind those misses sent. A bus invalidates all
            sharers with one.
        throughput: The messages that the whole machine serves in one cycle, or in shared memory its
            misses. In open mode, the flits that arrive in one cycle for each node, where a
            broadcast counts once.
        saturated: Whether an open design offers some link all that it can carry, or more.
        saturation_load: In open mode, the load at which that happens.
        broadcast_latency: The mean time until a broadcast has reached the last node.
        latency_p50: The median network latency.
        latency_p90: The 90th percentile of the network latency.
        latency_p95: The 95th percentile of the network latency.
        latency_p99: The 99th percentile of the network latency.
        cut_through_share: The fraction of the messages reaching a corner node that cut through it,
            or 0 if there are none.
        bottleneck: The name of the busiest processor or channel.
        bottleneck_utilization: The fraction of the time that it is busy.
        design: The design that was simulated.
        cycles: The length of the measured part of each replication.
        warmup: The length of the unmeasured part before it.
        replications: The number of independent runs.
        settled: Whether the measured part appears to lie in the steady state.
        precision_met: Whether the requested precision was reached, or `None` if none was requested.
        engine: The engine that ran the simulation.
        seed: The random seed.
        warnings: The warnings of the run, for its report.
    """

    half_widths: dict[str, float]
    throughput: float
    latency_p50: float
    latency_p90: float
    latency_p99: float
    cut_through_share: float
    bottleneck: str
    bottleneck_utilization: float
    design: Design
    cycles: int
    warmup: int
    replications: int
    settled: bool
    precision_met: bool | None
    engine: str
    seed: int
    latency_p95: float = math.nan
    saturated: bool = False
    saturation_load: float = math.nan
    broadcast_latency: float = math.nan
    miss_time: float = math.nan
    read_miss_time: float = math.nan
    write_miss_time: float = math.nan
    miss_time_p99: float = math.nan
    misses: int = 0
    message_counts: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list, repr=False, compare=False)
    _servers: Usage = field(repr=False, compare=False)

    @property
    def messages_per_miss(self) -> dict[str, float]:
        """In shared memory, the mean number of messages of each kind that a miss sends."""
        return {kind: count / self.misses for kind, count in self.message_counts.items()}

    def to_dict(self) -> dict[str, Any]:
        """Return the result as one flat row: the design columns, the measures, then the rest."""
        is_open = self.design.is_open
        first_columns = OPEN_COLUMNS if is_open else DESIGN_COLUMNS
        measures: tuple[str, ...] = OPEN_MEASURES if is_open else MEASURES
        if self.design.is_shared_memory:
            measures = SHARED_MEMORY_MEASURES
        further_columns = _FURTHER_OPEN_COLUMNS if is_open else _FURTHER_CLOSED_COLUMNS
        design = self.design.to_dict()

        row = {name: design[name] for name in first_columns}
        row |= {name: getattr(self, name) for name in measures}
        row |= {f"{name}_half_width": self.half_widths.get(name) for name in measures}
        row |= {name: getattr(self, name) for name in further_columns}
        if self.design.is_shared_memory:
            row |= {name: getattr(self, name) for name in _FURTHER_MISS_COLUMNS}
            row |= {f"{kind}_per_miss": count for kind, count in self.messages_per_miss.items()}
            row["messages_per_miss"] = sum(self.message_counts.values()) / self.misses
        row["hardware_cost"] = self.design.hardware_cost
        row |= design
        row |= {name: getattr(self, name) for name in _RUN_COLUMNS}
        row["latency_p95"] = self.latency_p95  # last in a closed mode, as in stored tables
        times = {name: value for name, value in row.items() if _is_measured_time(name)}
        return row | in_nanoseconds(times, self.design.clock)

    def servers(self) -> "pd.DataFrame":
        """Return a table with a row for each processor and channel, and each limited input.

        Its columns are `kind`, `node`, `utilization` (a fraction), `waiting_time` (the mean, in
        clock cycles), `visits` (summed over the replications) and `name`. For a link between
        routers, `node` is the router that it leaves.
        """
        return server_table(self.design, self._servers)


def _is_measured_time(column: str) -> bool:
    return column.endswith(("waiting_time", "latency", "miss_time")) or column.startswith(
        ("latency_p", "miss_time_p")
    )


def server_table(design: Design, usage: Usage) -> "pd.DataFrame":
    """Return the table that `Result.servers` describes."""
    import pandas as pd  # it is slow to import, and a simulation does not otherwise need it

    servers = range(len(usage.visits))
    places = [server_place(design, server) for server in servers]
    table = pd.DataFrame(places, columns=["kind", "node"])
    table["utilization"] = usage.utilization
    table["waiting_time"] = usage.waited / np.where(usage.visits > 0, usage.visits, np.nan)
    table["visits"] = usage.visits
    table["name"] = [server_name(design, server) for server in servers]
    return table
