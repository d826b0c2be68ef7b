"""Simulate one design."""

import math
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from somebus_sim.design import Design
from somebus_sim.engines.reference import Machine
from somebus_sim.errors import check_integer, check_seed
from somebus_sim.names import DESIGN_COLUMNS, MEASURES
from somebus_sim.rules.chance import Chance
from somebus_sim.rules.measures import measure
from somebus_sim.rules.queues import Window

DEFAULT_CYCLES = 40_000
WARMUP_A_THREAD = 1_500
MAX_CYCLES = 1_000_000_000  # times stay exact up to 2**33 cycles
MAX_REPLICATIONS = 10_000


@dataclass(frozen=True, kw_only=True)
class Result:
    """The five measures, averaged over replications, and the run that gave them.

    Utilizations are fractions and times are clock cycles.
    """

    channel_utilization: float
    channel_waiting_time: float
    network_latency: float
    processor_utilization: float
    input_waiting_time: float
    design: Design
    cycles: int
    warmup: int
    replications: int
    seed: int

    def to_dict(self) -> dict[str, Any]:
        """One flat row: the design columns, the measures, then the rest."""
        fields = asdict(self)
        row = fields.pop("design") | fields
        return {name: row[name] for name in (*DESIGN_COLUMNS, *MEASURES)} | row


@dataclass(frozen=True)
class Plan:
    """How long and how often to run. `None` asks for the default."""

    cycles: int | None
    warmup: int | None
    replications: int | None
    seed: int

    def __post_init__(self) -> None:
        for name, low, high in (
            ("cycles", 1, MAX_CYCLES),
            ("warmup", 0, MAX_CYCLES),
            ("replications", 1, MAX_REPLICATIONS),
        ):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, check_integer(name, value, low, high))
        object.__setattr__(self, "seed", check_seed(self.seed))

    def run(self, design: Design) -> Result:
        pace = math.ceil(max(1, design.t_over_r))  # slow transfers stretch every time scale
        cycles = self.cycles or DEFAULT_CYCLES * pace
        warmup = WARMUP_A_THREAD * design.threads * pace if self.warmup is None else self.warmup
        window = Window(warmup, warmup + cycles)
        runs = [
            measure(Machine(design, Chance(design, self.seed, replication), window).run())
            for replication in range(self.replications or 1)
        ]
        return Result(
            **{name: fmean(run[name] for run in runs) for name in MEASURES},
            design=design,
            cycles=cycles,
            warmup=warmup,
            replications=len(runs),
            seed=self.seed,
        )


def simulate(
    design: Design,
    *,
    cycles: int | None = None,
    warmup: int | None = None,
    replications: int | None = None,
    seed: int = 0,
) -> Result:
    """Run `design` for `warmup` cycles, then measure it for `cycles` more.

    The measures are averaged over independent `replications`. One seed gives one result.
    """
    return Plan(cycles, warmup, replications, seed).run(design)
