"""Two sets of modelling assumptions: the paper's description, and what its runs suggest."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    """Assumptions about how the machine works and how it is measured.

    Attributes:
        one_transmitter: Whether a node has one channel and every message takes one hop, even in 2D.
        hold: The mean time for which a message holds a channel, as a multiple of T.
        transfer: The default distribution of that time.
        services: If set, a default run has no warm-up and lasts this many mean service times. It
            then measures the start of the machine rather than its steady state.
        waits_by_node: Whether mean waiting times weight all queues equally, rather than all visits.
        latency_by_bus: Whether a latency counts double when its two nodes share no bus of the grid.
        one_way_pairs: Whether, in asynchronous bit-reverse traffic, both nodes of a pair send to
            the lower-numbered one.
    """

    one_transmitter: bool = False
    hold: float = 1.0
    transfer: str = "uniform"
    services: int | None = None
    waits_by_node: bool = False
    latency_by_bus: bool = False
    one_way_pairs: bool = False

    @property
    def starts_cold(self) -> bool:
        """Whether a default run measures the start of the machine, and not its steady state."""
        return self.services is not None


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
