"""Simulate one design, or compare two."""

import math
from dataclasses import dataclass, replace

import numpy as np

from somebus_sim.designs.design import Design, warn_of_unused
from somebus_sim.names import MEASURES
from somebus_sim.runs.open_load import OpenReplications, open_spans
from somebus_sim.runs.replications import ENGINES, Replications, half_width
from somebus_sim.runs.results import Result
from somebus_sim.support.errors import (
    InputError,
    check_choice,
    check_integer,
    check_seed,
    check_share,
    warn,
)
from somebus_sim.theory.spans import MAX_CYCLES, default_spans

DEFAULT_REPLICATIONS, DEFAULT_BUDGET, MAX_REPLICATIONS = 8, 500, 10_000


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How long and how often to simulate a design. The fields are the arguments of `simulate`."""

    cycles: int | None = None
    warmup: int | None = None
    replications: int | None = None
    precision: float | str | None = None
    max_replications: int | None = None
    engine: str = "compiled"
    seed: int = 0

    def __post_init__(self) -> None:
        checked: dict[str, object] = {
            name: check_integer(name, getattr(self, name), low, high)
            for name, low, high in (
                ("cycles", 1, MAX_CYCLES),
                ("warmup", 0, MAX_CYCLES),
                ("replications", 1, MAX_REPLICATIONS),
                ("max_replications", 2, MAX_REPLICATIONS),
            )
            if getattr(self, name) is not None
        }
        if self.precision is not None:
            checked["precision"] = check_share("precision", self.precision)
        elif self.max_replications is not None:
            raise InputError("--max-replications is the budget of --precision; use --replications")
        if (self.replications or 0) > (self.max_replications or MAX_REPLICATIONS):
            raise InputError("--replications exceeds --max-replications")
        checked["seed"] = check_seed(self.seed)
        checked["engine"] = check_choice("engine", self.engine, ENGINES)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def replicate(
        self, design: Design, workers: int = 1
    ) -> tuple[Replications | OpenReplications, bool | None]:
        """Run the replications. Return them, and whether any requested precision was reached."""
        kind = OpenReplications if design.is_open else Replications
        runs = kind(design, self.warmup, self.cycles, self.seed, self.engine, workers)
        count = self.replications or DEFAULT_REPLICATIONS
        if self.precision is None:
            runs.extend(count)
            return runs, None
        budget = self.max_replications or max(DEFAULT_BUDGET, count)
        count = max(count, DEFAULT_REPLICATIONS)  # fewer could look precise by luck
        while True:
            runs.extend(count := min(count, budget))
            allowed = float(self.precision) * runs.samples.mean(axis=0)
            excess = np.nanmax(half_width(runs.samples) / np.maximum(allowed, 1e-300))
            if excess <= 1 or count == budget:
                return runs, bool(excess <= 1)
            count = math.ceil(count * min(max(excess, 1.1), 2) ** 2)

    def run(self, design: Design, workers: int = 1) -> Result:
        """Simulate the design, and summarize its replications as a `Result`."""
        runs, precision_met = self.replicate(design, workers)
        opens, closes = runs.window
        return Result(
            **runs.summary(),
            design=design,
            cycles=int(closes - opens),
            warmup=int(opens),
            replications=len(runs.samples),
            settled=runs.is_settled(),
            precision_met=precision_met,
            engine=self.engine,
            seed=self.seed,
            _settling=runs.settling,
        )


def simulate(
    design: Design,
    *,
    cycles: int | None = None,
    warmup: int | None = None,
    replications: int | None = None,
    precision: float | str | None = None,
    max_replications: int | None = None,
    engine: str = "compiled",
    seed: int = 0,
    workers: int = 1,
) -> Result:
    """Simulate a design, and return its measures with their confidence intervals.

    The same seed gives the same result, with either engine and any number of workers. A run that
    has not reached the steady state gives a `SomebusWarning`. An open design beyond its capacity is
    `saturated`, and has a throughput but no latency.

    Args:
        design: The machine and its workload.
        cycles: The clock cycles to measure in each replication. The default suits the design.
        warmup: The clock cycles to run before measuring. The default suits the design.
        replications: The number of independent runs to average; by default 8.
        precision: Add replications until the half-width of every 95% interval is at most this
            fraction of its measure, written as `0.01` or `"1%"`.
        max_replications: The most replications that `precision` may use; by default 500.
        engine: `compiled`, or `simpy` for the slow but readable reference.
        seed: The random seed.
        workers: The number of processes that share the replications.
    """
    result = Plan(
        cycles=cycles,
        warmup=warmup,
        replications=replications,
        precision=precision,
        max_replications=max_replications,
        engine=engine,
        seed=seed,
    ).run(design, workers)
    warn_of_unused([design])
    if not (result.settled or result.saturated or design.rules.services):
        needed = max(result._settling, 2 * result.warmup + result.cycles / 2)  # noqa: SLF001
        needed = float(f"{needed:.2g}")
        withheld = ", so it gives no latency" * math.isnan(result.network_latency)
        warn(f"the run has not settled{withheld}; try a warm-up of {needed:,.0f} cycles")
    unseen = [name for name in MEASURES if getattr(result, name) == 0]
    if unseen and not design.is_open and design.t_over_r > 0:
        warn(f"no message waited, so {' and '.join(unseen)} is 0 or too rare for this run")
    if result.precision_met is False:
        warn(
            f"missed the precision after {result.replications} replications; raise "
            "--max-replications or --cycles"
        )
    return result


def simulate_difference(
    first: Design,
    second: Design,
    *,
    cycles: int | None = None,
    warmup: int | None = None,
    replications: int = DEFAULT_REPLICATIONS,
    engine: str = "compiled",
    seed: int = 0,
) -> dict[str, tuple[float, float]]:
    """Estimate how much each measure changes from the first design to the second.

    The designs run in pairs, for the same time and with common random numbers. That usually gives a
    narrower interval than two separate simulations would. The arguments are those of `simulate`.

    Returns:
        For each measure, the mean change and the half-width of its 95% confidence interval.
    """
    if first.is_open != second.is_open:
        raise InputError(
            "an open and a closed mode measure different things; compare like with like"
        )
    spans = [open_spans(d) if d.is_open else default_spans(d)[:2] for d in (first, second)]
    count = check_integer("replications", replications, 2, MAX_REPLICATIONS)
    plan = Plan(cycles=cycles, warmup=warmup, replications=count, engine=engine, seed=seed)
    plan = replace(
        plan,
        cycles=cycles or max(span for _, span in spans),
        warmup=max(span for span, _ in spans) if warmup is None else warmup,
    )
    if first.rules.services != second.rules.services:
        raise InputError("the two presets measure different spans, so their runs cannot be paired")
    before, after = (plan.replicate(design)[0] for design in (first, second))
    if not (first.rules.services or (before.is_settled() and after.is_settled())):
        warn("the runs have not settled; raise the warm-up")
    changes = after.samples - before.samples
    pairs = zip(changes.mean(axis=0).tolist(), half_width(changes).tolist(), strict=True)
    return dict(zip(before.measures, pairs, strict=True))
