"""What a run counts, and the measures that follow from it."""

import math
from typing import NamedTuple

import numpy as np

from somebus_sim.designs.design import Design
from somebus_sim.rules.queues import Window
from somebus_sim.support.compilation import inlined
from somebus_sim.support.errors import InputError

TOTALS = np.dtype([("latency", "f8"), *((n, "i8") for n in ("deliveries", "corners", "cuts"))])
LATENCY_BINS, _BINS_TO_UNIT = 16_384, 512


class Tally(NamedTuple):
    """What a run has counted inside its measuring window, up to the clock cycle `now`."""

    window: Window
    now: float
    processors: np.ndarray
    channels: np.ndarray
    totals: np.void
    histogram: np.ndarray

    def busy(self, servers: np.ndarray) -> np.ndarray:
        """Return each server's busy cycles up to `now`, without the work booked for later."""
        return servers["busy"] - (servers["free_at"].clip(self.now, self.window.closes) - self.now)


def latency_unit(design: Design) -> float:
    """Return a typical latency in cycles, which sets the scale of the latency histogram."""
    services_on_the_way = len(design.protocol.trips) - 1
    router = 0 if design.network.is_bus else design.hop_delay
    return (design.transfer_time + router + services_on_the_way * design.service_time) or 1.0


@inlined
def latency_bin(latency: float, unit: float) -> int:
    """Return the histogram bin of a latency in cycles.

    The bins are even in the fourth root of the latency. That is quick to compute, and reaches a
    million times `unit`.
    """
    return min(int(_BINS_TO_UNIT * math.sqrt(math.sqrt(latency / unit))), LATENCY_BINS - 1)


def latency_percentile(histogram: np.ndarray, unit: float, share: float) -> float:
    """Return the latency, in cycles, below which the fraction `share` of the histogram lies."""
    reached = np.cumsum(histogram)
    place = int(np.searchsorted(reached, share * reached[-1]))
    inside = 1 - (reached[place] - share * reached[-1]) / histogram[place]
    return round(float(unit * ((place + inside) / _BINS_TO_UNIT) ** 4), 6)


def measure(tally: Tally, by_node: bool = False) -> dict[str, float]:
    """Return the five measures of a run, as fractions and clock cycles.

    With `by_node`, a mean waiting time weights all servers equally, rather than all visits.
    """
    cycles, deliveries = tally.now - tally.window.opens, int(tally.totals["deliveries"])
    if not (deliveries and tally.processors["visits"].any() and tally.channels["visits"].any()):
        raise InputError(
            f"a run of {cycles:,.0f} cycles is too short to measure this design: "
            "no message was both served and delivered; raise cycles"
        )
    return {
        "channel_utilization": float(tally.busy(tally.channels).mean() / cycles),
        "channel_waiting_time": _mean_wait(tally.channels, by_node),
        "network_latency": float(tally.totals["latency"] / deliveries),
        "processor_utilization": float(tally.busy(tally.processors).mean() / cycles),
        "input_waiting_time": _mean_wait(tally.processors, by_node),
    }


def _mean_wait(servers: np.ndarray, by_node: bool) -> float:
    visited = servers[servers["visits"] > 0]
    if by_node:
        return float(np.mean(visited["waited"] / visited["visits"]))
    return float(visited["waited"].sum() / visited["visits"].sum())
