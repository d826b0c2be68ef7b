"""Simulate one design, or compare two."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from somebus_sim.design.design import Design, warn_of_unused
from somebus_sim.engines.selection import ENGINES
from somebus_sim.names import MEASURES
from somebus_sim.runs.closed_loop import ClosedRun, SharedMemoryRun
from somebus_sim.runs.open_load import OpenRun
from somebus_sim.runs.replications import DEFAULT_REPLICATIONS, Replications, half_width
from somebus_sim.runs.results import Result
from somebus_sim.runs.spans import MAX_CYCLES, default_spans
from somebus_sim.support.errors import (
    InputError,
    check_choice,
    check_integer,
    check_seed,
    check_share,
    recording_warnings,
    warn,
    warnings_of_run,
)

DEFAULT_BUDGET = 500  # the most replications that a precision may take, unless the user says
MAX_REPLICATIONS = 10_000
_BOUNDS = {
    "cycles": (1, MAX_CYCLES),
    "warmup": (0, MAX_CYCLES),
    "replications": (1, MAX_REPLICATIONS),
    "max_replications": (2, MAX_REPLICATIONS),
}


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
        for name, (low, high) in _BOUNDS.items():
            if getattr(self, name) is not None:
                self._set(name, check_integer(name, getattr(self, name), low, high))
        if self.precision is not None:
            self._set("precision", check_share("precision", self.precision))
        if self.max_replications is not None:
            if self.precision is None:
                raise InputError(
                    "`max_replications=` is the budget of `precision=`; use `replications=`"
                )
            if self.replications is not None and self.replications > self.max_replications:
                raise InputError("`replications=` exceeds `max_replications=`")
        self._set("seed", check_seed(self.seed))
        self._set("engine", check_choice("engine", self.engine, ENGINES))

    def run(self, design: Design, workers: int = 1) -> Result:
        """Simulate the design, and summarize its replications as a `Result`."""
        run, replications = self.replicate(design, workers)
        precision_met = None
        if self.precision is not None:
            precision_met = replications.extend_to_precision(float(self.precision), self._budget)
        means: dict[str, Any] = dict(zip(run.measure_names, replications.means(), strict=True))
        return Result(
            **means,
            **run.result_fields(replications),
            # A single replication has no half-widths, and so gives an empty dictionary.
            half_widths=dict(zip(run.measure_names, replications.half_widths(), strict=False)),
            design=design,
            cycles=int(run.window.length),
            warmup=int(run.window.opens),
            replications=len(replications),
            settled=run.is_settled(replications),
            precision_met=precision_met,
            engine=self.engine,
            seed=self.seed,
        )

    def replicate(
        self, design: Design, workers: int = 1
    ) -> tuple[ClosedRun | OpenRun, Replications]:
        """Set up the design's run, and make its first replications. A precision may add more."""
        run: ClosedRun | OpenRun
        if design.is_open:
            run = OpenRun(design, self.warmup, self.cycles)
        elif design.is_shared_memory:
            run = SharedMemoryRun(design, self.warmup, self.cycles)
        else:
            run = ClosedRun(design, self.warmup, self.cycles)
        replications = Replications(partial(run.observe, self.engine, self.seed), workers)
        replications.extend(min(self.replications or DEFAULT_REPLICATIONS, self._budget))
        return run, replications

    @property
    def _budget(self) -> int:
        return self.max_replications or max(DEFAULT_BUDGET, self.replications or 0)

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


@recording_warnings()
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
    plan = Plan(
        cycles=cycles,
        warmup=warmup,
        replications=replications,
        precision=precision,
        max_replications=max_replications,
        engine=engine,
        seed=seed,
    )
    result = plan.run(design, workers)
    warn_of_unused([design])
    _warn_if_unreliable(result)
    return replace(result, warnings=warnings_of_run())


def _warn_if_unreliable(result: Result) -> None:
    design = result.design
    # A preset that starts cold measures from the first cycle on purpose, and need not settle.
    if not (result.settled or result.saturated or design.rules.starts_cold):
        # Advise what theory expects, and in any case much more than was just tried.
        warmup = max(default_spans(design).settling, 2 * result.warmup + result.cycles / 2)
        rounded_warmup = float(f"{warmup:.2g}")
        problem = "the run has not settled"
        if math.isnan(result.network_latency):
            problem += ", so it gives no latency"
        warn(f"{problem}; try a warm-up of {rounded_warmup:,.0f} cycles")
    zeros = [name for name in MEASURES if getattr(result, name) == 0]
    if design.is_shared_memory and design.threads == 1:  # a lone thread has its processor to itself
        zeros = [name for name in zeros if name != "input_waiting_time"]
    if zeros and not design.is_open and design.t_over_r > 0:
        verb = "is" if len(zeros) == 1 else "are"
        warn(f"no message waited, so {' and '.join(zeros)} {verb} 0 or too rare for this run")
    if result.precision_met is False:
        warn(
            f"missed the precision after {result.replications} replications; raise "
            "`max_replications=` or `cycles=`"
        )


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
    if first.is_shared_memory != second.is_shared_memory:
        raise InputError("only shared memory has a miss time; compare like with like")
    if first.rules.services != second.rules.services:
        raise InputError("the two presets measure different spans, so their runs cannot be paired")
    count = check_integer("replications", replications, 2, MAX_REPLICATIONS)
    plan = Plan(cycles=cycles, warmup=warmup, replications=count, engine=engine, seed=seed)
    first_spans = default_spans(first)
    second_spans = default_spans(second)
    if cycles is None:
        plan = replace(plan, cycles=max(first_spans.cycles, second_spans.cycles))
    if warmup is None:
        plan = replace(plan, warmup=max(first_spans.warmup, second_spans.warmup))

    first_run, before = plan.replicate(first)
    second_run, after = plan.replicate(second)
    are_settled = first_run.is_settled(before) and second_run.is_settled(after)
    if not are_settled and not first.rules.starts_cold:
        warn("the runs have not settled; raise `warmup=`")
    changes = after.samples - before.samples
    means = changes.mean(axis=0).tolist()
    half_widths = half_width(changes).tolist()
    return {
        name: (means[column], half_widths[column])
        for column, name in enumerate(first_run.measure_names)
    }
