"""The machine as the paper describes it, and as its published runs behave."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    """Attributes:
    one_transmitter: A node has one channel, and every message takes one hop, also in 2D.
    hold: A message holds a channel for this many times T.
    transfer: The default distribution of that time.
    services: By default a run measures this many times R from a cold start, not a steady state.
    waits_by_node: A mean wait gives each queue the same weight, rather than each visit.
    latency_by_bus: A latency is counted once for each bus between its two nodes in the grid.
    one_way_pairs: In asynchronous bit-reverse, both nodes of a pair send to the lower one.
    """

    one_transmitter: bool = False
    hold: float = 1.0
    transfer: str = "uniform"
    services: int | None = None
    waits_by_node: bool = False
    latency_by_bus: bool = False
    one_way_pairs: bool = False


PRESETS = {
    "architecture": Preset(),
    "opnet": Preset(
        one_transmitter=True,
        hold=2.0,
        transfer="exponential",
        services=190,
        waits_by_node=True,
        latency_by_bus=True,
        one_way_pairs=True,
    ),
}
