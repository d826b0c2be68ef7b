"""Simulate one design, or compare two."""

import math
from dataclasses import dataclass, replace

import numpy as np

from somebus_sim.designs.design import Design
from somebus_sim.designs.patterns import is_regular
from somebus_sim.names import MEASURES
from somebus_sim.queueing.analysis import utilization_bound
from somebus_sim.queueing.network import network_of
from somebus_sim.replications import ENGINES, Replications, half_width
from somebus_sim.results import Result
from somebus_sim.rules.measures import latency_percentile, latency_unit
from somebus_sim.rules.queues import Window
from somebus_sim.rules.routing import server_name
from somebus_sim.spans import MAX_CYCLES, default_spans
from somebus_sim.support.errors import (
    InputError,
    check_choice,
    check_integer,
    check_seed,
    check_share,
    counted,
    warn,
)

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

    def replicate(self, design: Design, workers: int = 1) -> tuple[Replications, bool | None]:
        """Run the replications. Return them, and whether any requested precision was reached."""
        spans = default_spans(design)
        warmup = spans.warmup if self.warmup is None else self.warmup
        window = Window(float(warmup), float(warmup + (self.cycles or spans.cycles)))
        measured = window.closes - window.opens
        if measured < 2 * spans.round_time and (self.cycles or not design.rules.services):
            raise InputError(
                f"a run of {counted(int(measured), 'cycle')} is too short to measure this design, "
                f"whose messages take {spans.round_time:,.0f} to go round; raise cycles"
            )
        runs = Replications(design, window, self.seed, self.engine, workers)
        count = self.replications or DEFAULT_REPLICATIONS
        if self.precision is None:
            runs.extend(count)
            return runs, None
        budget = self.max_replications or max(DEFAULT_BUDGET, count)
        count = max(count, DEFAULT_REPLICATIONS)  # fewer could look precise by luck
        while True:
            runs.extend(count := min(count, budget))
            allowed = float(self.precision) * runs.samples.mean(axis=0)
            excess = np.max(half_width(runs.samples) / np.maximum(allowed, 1e-300))
            if excess <= 1 or count == budget:
                return runs, bool(excess <= 1)
            count = math.ceil(count * min(max(excess, 1.1), 2) ** 2)

    def run(self, design: Design, workers: int = 1) -> Result:
        """Simulate the design, and summarize its replications as a `Result`."""
        runs, precision_met = self.replicate(design, workers)
        samples, (opens, closes) = runs.samples, runs.window
        servers = runs.servers / [[(closes - opens) * len(samples)], [1], [1]]
        widths = half_width(samples).tolist() if len(samples) > 1 else []
        p50, p90, p99 = (
            latency_percentile(runs.histogram, latency_unit(design), share)
            for share in (0.5, 0.9, 0.99)
        )
        return Result(
            **dict(zip(MEASURES, samples.mean(axis=0).tolist(), strict=True)),
            half_widths=dict(zip(MEASURES, widths, strict=False)),
            throughput=float(servers[2, : design.nodes].sum() / len(samples) / (closes - opens)),
            latency_p50=p50,
            latency_p90=p90,
            latency_p99=p99,
            cut_through_share=runs.cuts / max(runs.corners, 1),
            bottleneck=server_name(design, servers[0].argmax()),
            bottleneck_utilization=float(servers[0].max()),
            design=design,
            cycles=int(closes - opens),
            warmup=int(opens),
            replications=len(samples),
            settled=_is_settled(runs),
            precision_met=precision_met,
            engine=self.engine,
            seed=self.seed,
            _servers=servers,
        )


def _is_settled(runs: Replications) -> bool:
    """Say whether the runs appear to have reached the steady state.

    A slow transient shows no drift within a short window. So the warm-up must also be long enough
    by queueing theory, and the utilization must respect its theoretical bound.
    """
    design, (opens, closes) = runs.design, runs.window
    if opens + 0.05 * (closes - opens) < 0.3 * default_spans(design).settling:
        return False
    if not is_regular(design):  # messages may leak from one part of the machine to another, slowly
        busy = runs.samples[:, MEASURES.index("processor_utilization")].mean()
        if busy > 1.05 * utilization_bound(network_of(design), design):
            return False
    return not runs.drifts()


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
    has not reached the steady state gives a `SomebusWarning`.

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
    if not result.settled and not design.rules.services:
        needed = max(default_spans(design).settling, 2 * result.warmup + result.cycles / 2)
        warn(f"the run has not settled; try a warm-up of {float(f'{needed:.2g}'):,.0f} cycles")
    unseen = [name for name in MEASURES if getattr(result, name) == 0]
    if unseen and design.t_over_r > 0:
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
    spans = [default_spans(design) for design in (first, second)]
    count = check_integer("replications", replications, 2, MAX_REPLICATIONS)
    plan = Plan(cycles=cycles, warmup=warmup, replications=count, engine=engine, seed=seed)
    plan = replace(
        plan,
        cycles=cycles or max(each.cycles for each in spans),
        warmup=max(each.warmup for each in spans) if warmup is None else warmup,
    )
    if first.rules.services != second.rules.services:
        raise InputError("the two presets measure different spans, so their runs cannot be paired")
    before, after = (plan.replicate(design)[0] for design in (first, second))
    if not (first.rules.services or (_is_settled(before) and _is_settled(after))):
        warn("the runs have not settled; raise the warm-up")
    changes = after.samples - before.samples
    pairs = zip(changes.mean(axis=0).tolist(), half_width(changes).tolist(), strict=True)
    return dict(zip(MEASURES, pairs, strict=True))
