"""`somebus simulate`, `analyze` and `sweep`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import somebus_sim
from somebus_sim import experiments
from somebus_sim.cli.shared import terminal
from somebus_sim.cli.shared.commands import Answer, command
from somebus_sim.cli.shared.options import SPAN, SkipInvalid, Values
from somebus_sim.cli.simulator.designs import (
    EVERY,
    design_options,
    many_designs,
    network_lines,
    one_design,
)
from somebus_sim.names import SHARED_MEMORY_MEASURES, UTILIZATIONS, Measures, label
from somebus_sim.support.errors import counted

_RUN = f"{SPAN} precision max_replications seed"
_SWEEP_DEFAULTS = {
    "nodes": "16,64; in open mode 64",
    "threads": "4,6,8,10",
    "t_over_r": "0.1,0.2,…,1",
    "pattern": "the first four; in open mode uniform",
    "mode": "asynchronous,client-server",
}
ServersOut = Annotated[Path | None, Option(help="A folder for pictures of where it is busy.")]


@command(design=design_options(EVERY), run=_RUN)
def simulate(
    design: Values,
    run: Values,
    out: ServersOut = None,
    workers: Annotated[int, Option(help="How many processes share the replications.")] = 1,
) -> Answer:
    """Simulate one design."""
    machine = one_design(design)
    check_servers_out(out, machine.files)
    result = somebus_sim.simulate(machine, **run, workers=workers)
    if out is not None:
        experiments.write_servers(result, out)
    return Answer(result.to_dict(), _result_text(result) + terminal.report(out))


@command(design=design_options(EVERY))
def analyze(design: Values) -> Answer:
    """Work out one design by queueing theory, without simulating it."""
    from somebus_sim.design.units import in_nanoseconds

    machine = one_design(design)
    analysis = somebus_sim.analyze(machine)
    fields = asdict(analysis)
    times = {name: value for name, value in fields.items() if name.endswith(("time", "latency"))}
    record = machine.to_dict() | fields | in_nanoseconds(times, machine.clock)
    return Answer(record, _analysis_text(analysis, machine))


@command(
    design=design_options(EVERY, lists=True, **_SWEEP_DEFAULTS),
    run=f"{_RUN} workers scheduler progress",
)
def sweep(
    design: Values,
    run: Values,
    out: Annotated[Path, Option(help="The CSV file to write.")],
    skip_invalid: SkipInvalid = False,
) -> Answer:
    """Simulate every combination of the design options, each of which is a comma list.

    The defaults are the 640 designs of the paper.
    """
    table = somebus_sim.sweep(many_designs(design, skip_invalid), out=out, **run)
    return Answer(table, f"Wrote {counted(len(table), 'design')} to {out}")


def check_servers_out(out: Path | None, inputs: list[Any]) -> None:
    """Refuse a bad `--out` before the run, not after it."""
    from somebus_sim.support.outputs import claim

    with claim(out, ["report.html", "servers.csv", "run.json"], inputs):
        pass


def _result_text(result: "somebus_sim.Result") -> str:
    design = result.design
    lines = [_measure_table(result, design, result.half_widths), ""]
    if result.saturated:
        lines.append(_saturation_text(result, is_measured=not design.is_ideal))
    elif not math.isnan(result.latency_p50):
        lines.append(percentile_text(result))
    if not math.isnan(result.broadcast_latency):
        lines.append(f"Broadcast latency: {time_text(result.broadcast_latency, design.clock)}")
    if design.is_open:
        flits = counted(design.message_size, "flit")
        if design.transfer_time != design.message_size:
            flits = f"on average {design.transfer_time:.4g} flits"
        lines.append(f"Throughput: {result.throughput:.4g} flits per node per cycle")
        lines.append(f"Saturation load: {result.saturation_load:.3g} flits per node per cycle")
        lines.append(f"Messages: {flits} of {design.flit_bytes:.4g} bytes")
    elif design.is_shared_memory:
        lines += _miss_lines(result)
    else:
        lines.append(f"Throughput: {result.throughput:.4g} messages a cycle")
    if result.cut_through_share > 0:
        lines.append(f"Cut through the corner: {result.cut_through_share:.1%}")
    replications = counted(result.replications, "replication")
    lines += [
        f"Bottleneck: {result.bottleneck}, busy {result.bottleneck_utilization:.1%} of the time",
        *network_lines(design),
        f"Hardware cost: {design.hardware_cost:,} transmitters and receivers",
        f"{replications} of {result.cycles:,} cycles, after a warm-up of {result.warmup:,}",
    ]
    return "\n".join(lines)


def _miss_lines(result: "somebus_sim.Result") -> list[str]:
    design = result.design
    times = {
        "reads": result.read_miss_time,
        "writes": result.write_miss_time,
        "99th percentile": result.miss_time_p99,
    }
    time_parts = [
        f"{name} {time_text(time, design.clock)}"
        for name, time in times.items()
        if not math.isnan(time)
    ]
    count_parts = [
        f"{kind.replace('_', '-')} {count:.3g}" for kind, count in result.messages_per_miss.items()
    ]
    return [
        f"Miss times: {', '.join(time_parts)}",
        f"Messages a miss: {', '.join(count_parts)}",
        f"Sizes: {counted(design.request_size, 'flit')}, or {design.message_size:,} with a block",
        f"Throughput: {result.throughput:.4g} misses a cycle",
    ]


def _analysis_text(analysis: "somebus_sim.Analysis", design: "somebus_sim.Design") -> str:
    lines = [_measure_table(analysis, design, half_widths={}), ""]
    if analysis.saturated:
        lines.append(_saturation_text(analysis, is_measured=False))
    else:
        lines.append(f"Bottleneck: {analysis.bottleneck}")
    if design.is_open:
        lines.append(f"Saturation load: {analysis.saturation_load:.4g} flits per node per cycle")
        lines.append(f"Latency when idle: {time_text(analysis.idle_latency, design.clock)}")
    if design.is_shared_memory:
        lines.append(f"Miss time when idle: {time_text(analysis.idle_miss_time, design.clock)}")
    lines += network_lines(design)
    lines.append("The measures are exact." if analysis.exact else "The waits are approximate.")
    if analysis.is_bound:
        lines.append(
            "This is a bound, for unbounded buffers. Real routers wait longer and saturate sooner; "
            "`somebus simulate` measures them."
        )
    return "\n".join(lines)


def _saturation_text(result: "somebus_sim.Result | somebus_sim.Analysis", is_measured: bool) -> str:
    if is_measured:
        return "The network is saturated: some nodes fall behind, so it has no latency."
    return (
        f"The network is saturated: the {result.bottleneck} is full from a load of "
        f"{result.saturation_load:.4g}, so the latency has no bound."
    )


def _measure_table(
    measures: Measures, design: "somebus_sim.Design", half_widths: dict[str, float]
) -> str:
    """Return a row for each measure that applies. With a clock, a time has a second row."""
    time_scales = {", cycles": 1.0}
    if design.clock:
        time_scales[", ns"] = 1e9 / design.clock
    rows = []
    for name in SHARED_MEMORY_MEASURES:
        value = getattr(measures, name)
        if math.isnan(value):
            continue
        scales = {"": 1.0} if name in UTILIZATIONS else time_scales
        for unit, scale in scales.items():
            interval = ""
            if half_widths:
                interval = f"± {_measure_text(name, scale * half_widths[name])}"
            rows.append([label(name) + unit, _measure_text(name, scale * value), interval])
    interval_heading = "95% interval" if half_widths else ""
    return terminal.table(["Measure", "Value", interval_heading], rows)


def _measure_text(name: str, value: float) -> str:
    if 0 < value < 0.001:
        return f"{value:.2g}"
    if name in UTILIZATIONS or 0 < value < 1:
        return f"{value:.4f}"
    return f"{value:,.2f}"


def percentile_text(result: "somebus_sim.Result | somebus_sim.TraceResult") -> str:
    """Return the line that gives a result's percentiles of latency, in cycles."""
    parts = []
    for percent in (50, 90, 95, 99):
        latency = getattr(result, f"latency_p{percent}")
        parts.append(f"{_short(latency)} ({percent}th)")
    return f"Latency percentiles: {', '.join(parts)}"


def time_text(cycles: float, clock: float | None) -> str:
    """Return a time in cycles, and in nanoseconds too if there is a clock."""
    if clock is None:
        return f"{_short(cycles)} cycles"
    return f"{_short(cycles)} cycles ({_short(cycles * 1e9 / clock)} ns)"


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
