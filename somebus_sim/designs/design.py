"""One machine and its workload."""

import functools
import math
from dataclasses import dataclass
from typing import Any

from somebus_sim.designs.patterns import PATTERNS, check_pattern
from somebus_sim.designs.presets import PRESETS, Preset
from somebus_sim.names import MODES, TOPOLOGIES, TRANSFERS
from somebus_sim.support.errors import InputError, check_choice, check_integer, check_number

MAX_NODES = 4096
MAX_THREADS = 1024
MAX_MESSAGES = 262_144
MAX_T_OVER_R = 1000


@dataclass(frozen=True, kw_only=True)
class Design:
    """A SOME-Bus machine. An impossible one raises `InputError` at construction.

    Attributes:
        nodes: Processors; a square number in 2D.
        threads: Messages that each node starts with.
        t_over_r: Mean transfer time T over mean service time R.
        pattern: Where a node sends its messages.
        mode: `asynchronous`, or `client-server`, in which every request gets a reply.
        topology: `2d` or `1d`.
        transfer: The distribution of transfer times: `uniform`, `exponential` or `constant`.
            By default the preset's.
        bypass: Whether a message may cut through the corner node in 2D.
        service_time: R, in cycles.
        hot_size, hot_share: The hot region's share of the nodes, and of the messages aimed at it.
        traffic: A matrix of weights by source and destination, as an array or a file. It replaces
            the pattern, which becomes `matrix`.
        preset: `architecture`, or `opnet` for a calibration to the published runs.
    """

    nodes: int
    threads: int
    t_over_r: float
    pattern: str = "uniform"
    mode: str = "asynchronous"
    topology: str = "2d"
    transfer: str | None = None
    bypass: bool = True
    service_time: float = 100.0
    hot_size: float = 0.125
    hot_share: float = 0.25
    traffic: Any = None
    preset: str = "architecture"

    def __post_init__(self) -> None:
        preset = check_choice("preset", self.preset, PRESETS)
        transfer = PRESETS[preset].transfer if self.transfer is None else self.transfer
        checked: dict[str, Any] = {
            "nodes": check_integer("nodes", self.nodes, 2, MAX_NODES),
            "threads": check_integer("threads", self.threads, 1, MAX_THREADS),
            "t_over_r": check_number("T/R", self.t_over_r, 0, MAX_T_OVER_R),
            "pattern": check_pattern(self.pattern),
            "mode": check_choice("mode", self.mode, MODES),
            "topology": check_choice("topology", self.topology, TOPOLOGIES),
            "transfer": check_choice("transfer distribution", transfer, TRANSFERS),
            "bypass": check_choice("bypass", self.bypass, ("True", "False")) == "True",
            "service_time": check_number("the service time", self.service_time, 1, 100_000),
            "hot_size": check_number("the hot region's size", self.hot_size, 1e-4, 1),
            "hot_share": check_number("the hot region's share", self.hot_share, 0, 1),
            "preset": preset,
        }
        if self.traffic is not None:
            from somebus_sim.designs.traffic_matrix import read_traffic

            if checked["pattern"] not in ("uniform", "matrix"):
                raise InputError(f"give a traffic matrix or the pattern {self.pattern}, not both")
            checked |= {"traffic": read_traffic(self.traffic), "pattern": "matrix"}
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        self._check_shape()

    @property
    def rules(self) -> Preset:
        return PRESETS[self.preset]

    @property
    def transfer_time(self) -> float:
        """The mean cycles for which a message holds a channel."""
        return self.rules.hold * self.t_over_r * self.service_time

    @property
    def hardware_cost(self) -> int:
        """Transmitters plus receivers."""
        return hardware_cost(self.topology, self.nodes)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"traffic": self.traffic and self.traffic.name}

    def _check_shape(self) -> None:
        side = math.isqrt(self.nodes)
        if self.topology == "2d" and side * side != self.nodes:
            nearest = " or ".join(str(k * k) for k in (side, side + 1) if k > 1)
            raise InputError(
                f"a 2d machine needs a square number of nodes, not {self.nodes}; "
                f"try {nearest}, or the 1d topology"
            )
        if self.nodes * self.threads > MAX_MESSAGES:
            raise InputError(
                f"nodes times threads may be at most {MAX_MESSAGES:,}, "
                f"not {self.nodes * self.threads:,}"
            )
        if 0 < self.t_over_r * self.service_time < 1e-3:
            raise InputError("T must be 0 or at least 0.001 cycles; raise T/R or the service time")
        PATTERNS[self.pattern](0, self)  # a pattern refuses a machine that it does not fit


def hardware_cost(topology: str, nodes: int) -> int:
    if topology == "1d":
        return nodes + nodes * nodes
    return 2 * nodes + 2 * nodes * math.isqrt(nodes)


@functools.lru_cache(maxsize=100_000)
def shape_fault(nodes: Any, topology: str, pattern: str) -> str:
    """Why no such machine can be built, or nothing if one can."""
    try:
        Design(nodes=nodes, topology=topology, pattern=pattern, threads=1, t_over_r=1)
    except InputError as error:
        return str(error)
    return ""
