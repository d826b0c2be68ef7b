"""One machine and its workload."""

import math
from dataclasses import dataclass

from somebus_sim.errors import InputError, check_choice, check_integer, check_number
from somebus_sim.names import MODES, TOPOLOGIES, TRANSFERS
from somebus_sim.rules.patterns import PATTERNS, check_pattern

MAX_NODES = 4096
MAX_THREADS = 1024
MAX_MESSAGES = 262_144
MAX_T_OVER_R = 1000
SERVICE_TIME = 100.0


@dataclass(frozen=True, kw_only=True)
class Design:
    """A SOME-Bus machine. An impossible one raises `InputError` at construction.

    Attributes:
        nodes: Processors; a square number in 2D.
        threads: Messages that each node starts with.
        t_over_r: Mean transfer time T over mean service time R, which is 100 cycles.
        pattern: Where a node sends its messages.
        mode: `asynchronous`, or `client-server`, in which every request gets a reply.
        topology: `2d` or `1d`.
        transfer: The distribution of transfer times: `uniform`, `exponential` or `constant`.
        bypass: Whether a message may cut through the corner node in 2D.
    """

    nodes: int
    threads: int
    t_over_r: float
    pattern: str = "uniform"
    mode: str = "asynchronous"
    topology: str = "2d"
    transfer: str = "uniform"
    bypass: bool = True

    def __post_init__(self) -> None:
        checked = {
            "nodes": check_integer("nodes", self.nodes, 2, MAX_NODES),
            "threads": check_integer("threads", self.threads, 1, MAX_THREADS),
            "t_over_r": check_number("T/R", self.t_over_r, 0, MAX_T_OVER_R),
            "pattern": check_pattern(self.pattern),
            "mode": check_choice("mode", self.mode, MODES),
            "topology": check_choice("topology", self.topology, TOPOLOGIES),
            "transfer": check_choice("transfer distribution", self.transfer, TRANSFERS),
            "bypass": check_choice("bypass", self.bypass, ("True", "False")) == "True",
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        self._check_shape()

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
        PATTERNS[self.pattern](0, self)  # a pattern refuses a machine that it does not fit
