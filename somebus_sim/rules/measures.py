"""From what a run counted to the five measures."""

from dataclasses import dataclass

from somebus_sim.errors import InputError
from somebus_sim.rules.queues import Server, Window


@dataclass
class Tally:
    """What one run counted inside its window."""

    window: Window
    processors: list[Server]
    channels: list[Server]
    latency: float = 0.0
    deliveries: int = 0


def measure(tally: Tally) -> dict[str, float]:
    cycles = tally.window.closes - tally.window.opens
    visits = [sum(server.visits for server in kind) for kind in (tally.processors, tally.channels)]
    if min(tally.deliveries, *visits) == 0:
        raise InputError(
            f"a run of {cycles:,.0f} cycles is too short to measure this design: "
            "no message was both served and delivered; raise cycles"
        )
    return {
        "channel_utilization": _utilization(tally.channels, cycles),
        "channel_waiting_time": _mean_wait(tally.channels),
        "network_latency": tally.latency / tally.deliveries,
        "processor_utilization": _utilization(tally.processors, cycles),
        "input_waiting_time": _mean_wait(tally.processors),
    }


def _utilization(servers: list[Server], cycles: float) -> float:
    return sum(server.busy for server in servers) / (len(servers) * cycles)


def _mean_wait(servers: list[Server]) -> float:
    return sum(server.waited for server in servers) / sum(server.visits for server in servers)
