"""`somebus simulate`, `analyze` and `sweep`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import somebus_sim
from somebus_sim import experiments
from somebus_sim.cli import terminal
from somebus_sim.cli.commands import Answer, command
from somebus_sim.cli.designs import EVERY, design_options, many_designs, one_design
from somebus_sim.cli.options import SPAN, SkipInvalid, Values
from somebus_sim.names import MEASURES, UTILIZATIONS, label
from somebus_sim.support.errors import counted

_RUN = f"{SPAN} precision max_replications seed"
_PAPER = {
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


def check_servers_out(out: Path | None, inputs: list[Any]) -> None:
    """Refuse a bad `--out` before the run, not after it."""
    from somebus_sim.support.outputs import claim

    with claim(out, ["report.html", "servers.csv", "run.json"], inputs):
        pass


def _result_text(result: "somebus_sim.Result") -> str:
    design, cut = result.design, result.cut_through_share
    lines = [_measure_table(result, design, result.half_widths), ""]
    if result.saturated:
        lines.append(_saturation_text(result))
    elif not math.isnan(result.latency_p50):
        lines.append(percentile_text(result))
    if not math.isnan(result.broadcast_latency):
        lines.append(f"Broadcast latency: {time_text(result.broadcast_latency, design.clock)}")
    unit = "flits a node a cycle" if design.is_open else "messages a cycle"
    lines.append(f"Throughput: {result.throughput:.4g} {unit}")
    if design.is_open:
        lines.append(
            f"Messages: {counted(design.message_size, 'flit')} of {design.flit_bytes:.4g} bytes"
        )
    if cut > 0:
        lines.append(f"Cut through the corner: {cut:.1%}")
    lines += [
        f"Bottleneck: {result.bottleneck}, busy {result.bottleneck_utilization:.1%} of the time",
        f"Hardware cost: {design.hardware_cost:,} transmitters and receivers",
        f"{counted(result.replications, 'replication')} of {result.cycles:,} cycles, after a "
        f"warm-up of {result.warmup:,}",
    ]
    return "\n".join(lines)


def _saturation_text(result: Any) -> str:
    return (
        f"The network is saturated: the {result.bottleneck} is full from a load of "
        f"{result.saturation_load:.4g}, so the latency has no bound."
    )


def _measure_table(result: Any, design: "somebus_sim.Design", widths: dict[str, float]) -> str:
    rows = []
    for name in (name for name in MEASURES if not math.isnan(getattr(result, name))):
        scales = {"": 1.0} if name in UTILIZATIONS else {", cycles": 1.0}
        if design.clock and name not in UTILIZATIONS:
            scales[", ns"] = 1e9 / design.clock
        for unit, scale in scales.items():
            width = f"± {_measure_text(name, scale * widths[name])}" if widths else ""
            rows.append(
                [label(name) + unit, _measure_text(name, scale * getattr(result, name)), width]
            )
    return terminal.table(["Measure", "Value", "95% interval" if widths else ""], rows)


def _measure_text(name: str, value: float) -> str:
    if 0 < value < 0.001:
        return f"{value:.2g}"
    return f"{value:.4f}" if name in UTILIZATIONS or 0 < value < 1 else f"{value:,.2f}"


def percentile_text(result: Any) -> str:
    """Return the line that gives a result's percentiles of latency, in cycles."""
    texts = (f"{_short(getattr(result, f'latency_p{n}'))} ({n}th)" for n in (50, 90, 95, 99))
    return f"Latency percentiles: {', '.join(texts)}"


def time_text(cycles: float, clock: float | None) -> str:
    """Return a time in cycles, and in nanoseconds too if there is a clock."""
    return f"{_short(cycles)} cycles" + (f" ({_short(cycles * 1e9 / clock)} ns)" if clock else "")


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@command(design=design_options(EVERY))
def analyze(design: Values) -> Answer:
    """Work out one design by queueing theory, without simulating it."""
    from somebus_sim.design.units import in_nanoseconds

    machine = one_design(design)
    found = somebus_sim.analyze(machine)
    lines = [_measure_table(found, machine, {}), "", f"Bottleneck: {found.bottleneck}"]
    if found.saturated:
        lines[-1] = _saturation_text(found)
    if machine.is_open:
        lines.append(f"Saturation load: {found.saturation_load:.4g} flits a node a cycle")
        lines.append(f"Latency when idle: {time_text(found.idle_latency, machine.clock)}")
    lines.append("The measures are exact." if found.exact else "The waits are approximate.")
    times = {n: value for n, value in asdict(found).items() if n.endswith(("time", "latency"))}
    record = machine.to_dict() | asdict(found) | in_nanoseconds(times, machine.clock)
    return Answer(record, "\n".join(lines))


@command(
    design=design_options(EVERY, lists=True, **_PAPER), run=f"{_RUN} workers scheduler progress"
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
