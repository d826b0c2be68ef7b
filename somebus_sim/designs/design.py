"""The design: one machine and its workload."""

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
    """A value that was derived from other fields rather than given by the user.

    The type marks it, so that it is derived again when `dataclasses.replace` changes those fields.
    """


@dataclass(frozen=True, kw_only=True)
class Design:
    """A SOME-Bus multiprocessor and its workload.

    A fixed number of messages circulate. A processor serves a message and then sends it over one or
    two channels to the processor that serves it next. An impossible design raises `InputError` at
    construction.

    Attributes:
        nodes: The number of processors. It must be a square in the `2d` topology.
        threads: The number of messages that each node starts with.
        t_over_r: The mean transfer time T divided by the mean service time R.
        pattern: The name in `PATTERNS` of the rule by which a node picks destinations.
        mode: `asynchronous`, or `client-server`, in which every request gets a reply.
        topology: `2d`, a grid with a bus for each row and each column, or `1d`, a single bus.
        transfer: The distribution of transfer times: `uniform`, `exponential` or `constant`. By
            default the preset chooses.
        bypass: Whether a message may cut through the corner node, where it changes buses in `2d`.
            It then passes straight on if the next channel is idle, instead of being stored first.
        service_time: R, the mean clock cycles that a processor spends on one message.
        hot_size: The fraction of the nodes that form the hot region of the `hot-region` pattern.
        hot_share: The fraction of the messages that are aimed at the hot region.
        traffic: A matrix of weights by source and destination, as an array or a file. It replaces
            the pattern, which becomes `matrix`.
        preset: `architecture` for the machine as Akay, Aci and Abut (2015) describe it, or `opnet`
            for a calibration to their published runs.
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
        pattern = "uniform" if isinstance(self.pattern, _Implied) else self.pattern
        checked: dict[str, Any] = {
            "nodes": check_integer("nodes", self.nodes, 2, MAX_NODES),
            "threads": check_integer("threads", self.threads, 1, MAX_THREADS),
            "t_over_r": check_number("T/R", self.t_over_r, 0, MAX_T_OVER_R),
            "pattern": check_pattern(pattern),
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
        """The modelling assumptions that the design's `preset` stands for."""
        return PRESETS[self.preset]

    @property
    def protocol(self) -> Mode:
        """The trips that a message makes in the design's `mode`."""
        return MODES[self.mode]

    @property
    def transfer_time(self) -> float:
        """The mean time for which a message holds a channel, in clock cycles."""
        return self.rules.hold * self.t_over_r * self.service_time

    @property
    def hardware_cost(self) -> int:
        """The number of transmitters plus the number of receivers in the machine."""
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
    """A design together with its pattern function and its `Mode`, to send to a worker process.

    A design holds only their names, and the worker lacks any that the user has registered.
    """

    design: Design
    pattern: Callable[..., Any]
    mode: Mode

    @classmethod
    def of(cls, design: Design) -> Self:
        """Pack the design with the pattern and mode that are registered in this process."""
        return cls(design, PATTERNS[design.pattern], design.protocol)

    def unpack(self) -> Design:
        """Register the pattern and the mode in this process, and return the design."""
        PATTERNS[self.design.pattern], MODES[self.design.mode] = self.pattern, self.mode
        return self.design


def cached(size: int) -> Callable[[Callable[[Design], Value]], Callable[[Design], Value]]:
    """Return a decorator that caches the last `size` results of a function of a design.

    The key includes the pattern function and the mode, so registering new ones under an old name
    never gives a stale result.
    """

    def decorate(function: Callable[[Design], Value]) -> Callable[[Design], Value]:
        lookup = functools.lru_cache(size)(lambda packed: function(packed.design))
        return functools.wraps(function)(lambda design: lookup(Portable.of(design)))

    return decorate


def hardware_cost(topology: str, nodes: int) -> int:
    """Return the number of transmitters plus the number of receivers in such a machine."""
    if topology == "1d":
        return nodes + nodes * nodes
    return 2 * nodes + 2 * nodes * math.isqrt(nodes)


@functools.lru_cache(maxsize=100_000)
def shape_fault(nodes: Any, topology: str, pattern: str) -> str:
    """Say why no such machine can be built, or return an empty string if one can."""
    try:
        Design(nodes=nodes, topology=topology, pattern=pattern, threads=1, t_over_r=1)
    except InputError as error:
        return str(error)
    return ""
