"""One machine and its workload."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

from somebus_sim.designs.modes import MODES, Mode
from somebus_sim.designs.patterns import PATTERNS, check_pattern, destinations
from somebus_sim.designs.presets import PRESETS, Preset
from somebus_sim.names import TOPOLOGIES, TRANSFERS
from somebus_sim.support.errors import (
    InputError,
    check_choice,
    check_integer,
    check_number,
    check_truth,
)

MAX_NODES = 4096
MAX_THREADS = 1024
MAX_MESSAGES = 262_144
MAX_T_OVER_R = 1000
Value = TypeVar("Value")


class _Implied(str):
    """A value that the user did not give. `dataclasses.replace` has it worked out again."""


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
        transfer: str = _Implied(PRESETS[preset].transfer)
        if self.transfer is not None and not isinstance(self.transfer, _Implied):
            transfer = check_choice("transfer distribution", self.transfer, TRANSFERS)
        checked: dict[str, Any] = {
            "nodes": check_integer("nodes", self.nodes, 2, MAX_NODES),
            "threads": check_integer("threads", self.threads, 1, MAX_THREADS),
            "t_over_r": check_number("T/R", self.t_over_r, 0, MAX_T_OVER_R),
            "pattern": "uniform"
            if isinstance(self.pattern, _Implied)
            else check_pattern(self.pattern),
            "mode": check_choice("mode", self.mode, MODES),
            "topology": check_choice("topology", self.topology, TOPOLOGIES),
            "transfer": transfer,
            "bypass": check_truth("bypass", self.bypass),
            "service_time": check_number("the service time", self.service_time, 1, 100_000),
            "hot_size": check_number("the hot region's size", self.hot_size, 1e-4, 1),
            "hot_share": check_number("the hot region's share", self.hot_share, 0, 1),
            "preset": preset,
        }
        if self.traffic is not None:
            from somebus_sim.designs.traffic_matrix import read_traffic

            if checked["pattern"] not in ("uniform", "matrix"):
                raise InputError(f"give a traffic matrix or the pattern {self.pattern}, not both")
            checked |= {"traffic": read_traffic(self.traffic), "pattern": _Implied("matrix")}
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        self._check_shape()

    @property
    def rules(self) -> Preset:
        return PRESETS[self.preset]

    @property
    def protocol(self) -> Mode:
        """The trips that a message makes in the design's `mode`."""
        return MODES[self.mode]

    @property
    def transfer_time(self) -> float:
        """The mean cycles for which a message holds a channel."""
        return self.rules.hold * self.t_over_r * self.service_time

    @property
    def hardware_cost(self) -> int:
        """Transmitters plus receivers."""
        return hardware_cost(self.topology, self.nodes)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain values, with the traffic matrix given by its name."""
        plain = {"pattern": str(self.pattern), "transfer": str(self.transfer)}
        return vars(self) | plain | {"traffic": self.traffic and self.traffic.name}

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
        destinations(self, 0)  # a pattern refuses a machine that it does not fit


class Portable(NamedTuple):
    """A design with the code of its pattern and mode, which a worker may not have registered."""

    design: Design
    pattern: Callable[..., Any]
    mode: Mode

    @classmethod
    def of(cls, design: Design) -> Self:
        """Pack the design with what its names stand for in this process."""
        return cls(design, PATTERNS[design.pattern], design.protocol)

    def unpack(self) -> Design:
        """Register the pattern and the mode in this process, and return the design."""
        PATTERNS[self.design.pattern], MODES[self.design.mode] = self.pattern, self.mode
        return self.design


def cached(size: int) -> Callable[[Callable[[Design], Value]], Callable[[Design], Value]]:
    """Cache a function of a design. A pattern or mode that is registered anew is not mistaken."""

    def decorate(function: Callable[[Design], Value]) -> Callable[[Design], Value]:
        lookup = functools.lru_cache(size)(lambda packed: function(packed.design))
        return functools.wraps(function)(lambda design: lookup(Portable.of(design)))

    return decorate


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
