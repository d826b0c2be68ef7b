"""What a simulation found."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from somebus_sim.designs.design import Design
from somebus_sim.names import DESIGN_COLUMNS, MEASURES

if TYPE_CHECKING:
    import pandas as pd

_FURTHER = (
    *("throughput", "latency_p50", "latency_p90", "latency_p99", "cut_through_share"),
    *("bottleneck", "bottleneck_utilization"),
)
_RUN = ("cycles", "warmup", "replications", "settled", "precision_met", "engine", "seed")


@dataclass(frozen=True, kw_only=True)
class Measures:
    """Utilizations are fractions and times are clock cycles."""

    channel_utilization: float
    channel_waiting_time: float
    network_latency: float
    processor_utilization: float
    input_waiting_time: float


@dataclass(frozen=True, kw_only=True)
class Result(Measures):
    """The five measures, averaged over replications, and the run that gave them.

    Attributes:
        half_widths: Of each measure's 95% confidence interval; empty for one replication.
        throughput: Messages served in a cycle, by the whole machine.
        cut_through_share: Of the messages that turn a corner, or 0 if none does.
        settled: Whether the measured span seems to lie in the steady state.
        precision_met: Whether the precision that was asked for was reached, or `None`.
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
    _servers: np.ndarray = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """One flat row: the design columns, the measures, then the rest."""
        design = self.design.to_dict()
        return {
            **{name: design[name] for name in DESIGN_COLUMNS},
            **{name: getattr(self, name) for name in MEASURES},
            **{f"{name}_half_width": self.half_widths.get(name) for name in MEASURES},
            **{name: getattr(self, name) for name in _FURTHER},
            "hardware_cost": self.design.hardware_cost,
            **design,
            **{name: getattr(self, name) for name in _RUN},
        }

    def servers(self) -> "pd.DataFrame":
        """The `utilization` and mean `waiting_time` of each `kind` of server at each `node`."""
        import pandas as pd

        from somebus_sim.rules.routing import server_place

        places = [server_place(self.design, server) for server in range(self._servers.shape[1])]
        utilization, waited, visits = self._servers
        return pd.DataFrame(places, columns=["kind", "node"]).assign(
            utilization=utilization,
            waiting_time=waited / np.where(visits > 0, visits, np.nan),
            visits=visits.astype(int),
        )
