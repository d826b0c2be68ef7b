"""`somebus simulate` and `somebus sweep`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import somebus_sim
from somebus_sim import experiments
from somebus_sim.cli import terminal
from somebus_sim.cli.commands import Answer, command
from somebus_sim.cli.options import SPAN, Values, comma_lists, option
from somebus_sim.names import MEASURES, UTILIZATIONS, label
from somebus_sim.support.errors import CommaList, InputError, counted

_PATTERNS = (
    "uniform, hot-region, bit-reverse, perfect-shuffle, bit-complement, transpose, tornado or "
    "neighbor."
)
# Each design option's type, default in `simulate`, default in `sweep`, and help.
_DESIGN: dict[str, tuple[type, Any, str | None, str]] = {
    "nodes": (int, None, None, "Processors, a square in 2d; by default 64, or 16,64 in a sweep."),
    "threads": (int, 6, "4,6,8,10", "Messages that each node starts with."),
    "t_over_r": (float, 0.5, "0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9,1", "Transfer time T over R."),
    "service_time": (float, 100, "100", "R, the mean cycles of work on one message."),
    "pattern": (str, "uniform", None, f"{_PATTERNS} A sweep takes the first four by default."),
    "hot_size": (float, 0.125, "0.125", "The hot region's share of the nodes."),
    "hot_share": (float, 0.25, "0.25", "The share of the messages that aim at it."),
    "mode": (str, "asynchronous", "asynchronous,client-server", "asynchronous or client-server."),
    "topology": (str, "2d", "2d", "2d or 1d."),
    "preset": (str, "architecture", "architecture", "architecture, or opnet as in the paper."),
    "transfer": (str, None, None, "uniform, exponential or constant times; else the preset's."),
}
_ONE = {name: option(kind, one, text) for name, (kind, one, _, text) in _DESIGN.items()}
_MANY = {name: option(str, many, text) for name, (_, _, many, text) in _DESIGN.items()}
_RUN = f"{SPAN} precision max_replications seed"
Bypass = Annotated[bool, Option(help="Let messages cut through the corner node.")]
Traffic = Annotated[Path | None, Option(help="A matrix of weights, in place of a pattern.")]


@command(design=_ONE, reading="encoding", run=_RUN)
def simulate(
    design: Values,
    reading: Values,
    run: Values,
    out: Annotated[Path | None, Option(help="A folder for heat maps of the servers.")] = None,
    bypass: Bypass = True,
    traffic: Traffic = None,
    workers: Annotated[int, Option(help="How many processes share the replications.")] = 1,
) -> Answer:
    """Simulate one design."""
    from somebus_sim.support.outputs import claim

    matrix = traffic and somebus_sim.read_traffic(traffic, **reading)
    if design["nodes"] is None:
        design["nodes"] = len(matrix.weights) if matrix else 64
    machine = somebus_sim.Design(**design, bypass=bypass, traffic=matrix)
    with claim(out, ["report.html", "servers.csv", "run.json"], [traffic]):
        pass  # refuse a bad --out before the run, not after it
    result = somebus_sim.simulate(machine, **run, workers=workers)
    if out is not None:
        experiments.write_servers(result, out)
    return Answer(result.to_dict(), _result_text(result) + terminal.report(out))


def _result_text(result: "somebus_sim.Result") -> str:
    widths = result.half_widths
    rows = (
        [
            label(name) + ("" if name in UTILIZATIONS else ", cycles"),
            _measure_text(name, getattr(result, name)),
            f"± {_measure_text(name, widths[name])}" if widths else "",
        ]
        for name in MEASURES
    )
    p50, p90, p99 = (
        f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        for value in (result.latency_p50, result.latency_p90, result.latency_p99)
    )
    cut = result.cut_through_share
    return (
        terminal.table(["Measure", "Value", "95% interval" if widths else ""], rows)
        + f"\n\nLatency percentiles: {p50} (50th), {p90} (90th), {p99} (99th)\n"
        f"Throughput: {result.throughput:.4g} messages a cycle\n"
        + (f"Cut through the corner: {cut:.1%}\n" if cut > 0 else "")
        + f"Bottleneck: {result.bottleneck}, busy {result.bottleneck_utilization:.1%} of the time\n"
        f"Hardware cost: {result.design.hardware_cost:,} transmitters and receivers\n"
        f"{counted(result.replications, 'replication')} of {result.cycles:,} cycles, after a "
        f"warm-up of {result.warmup:,}"
    )


def _measure_text(name: str, value: float) -> str:
    if 0 < value < 0.001:
        return f"{value:.2g}"
    return f"{value:.4f}" if name in UTILIZATIONS or 0 < value < 1 else f"{value:,.2f}"


@command(design=_MANY, reading="encoding", run=f"{_RUN} workers scheduler progress")
def sweep(
    design: Values,
    reading: Values,
    run: Values,
    out: Annotated[Path, Option(help="The CSV file to write.")],
    bypass: Bypass = True,
    traffic: Traffic = None,
    skip_invalid: Annotated[
        bool, Option("--skip-invalid", help="Leave out impossible combinations.")
    ] = False,
) -> Answer:
    """Simulate every combination of the design options, each of which is a comma list.

    The defaults are the 640 designs of the paper.
    """
    levels = {
        name: texts if _DESIGN[name][0] is str else _numbers(f"--{name.replace('_', '-')}", texts)
        for name, texts in comma_lists(design).items()
    }
    matrix = traffic and somebus_sim.read_traffic(traffic, **reading)
    grid = somebus_sim.design_grid(
        **levels, traffic=matrix, bypass=bypass, skip_invalid=skip_invalid
    )
    table = somebus_sim.sweep(grid, out=out, **run)
    return Answer(table, f"Wrote {counted(len(table), 'design')} to {out}")


def _numbers(flag: str, texts: CommaList) -> list[float]:
    texts.refuse_decimal_commas(flag)
    try:
        return [int(text) if text.isdecimal() else float(text) for text in texts]
    except ValueError:
        given = ",".join(texts)
        raise InputError(f"{flag} takes numbers separated by commas, not {given!r}") from None
