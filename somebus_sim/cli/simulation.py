"""`somebus simulate` and `somebus sweep`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import somebus_sim
from somebus_sim import experiments
from somebus_sim.cli import designs, terminal
from somebus_sim.cli.options import (
    Encoding,
    Json,
    Scheduler,
    Seed,
    Workers,
    comma_list,
    number_list,
)
from somebus_sim.names import MEASURES
from somebus_sim.support.errors import counted


def simulate(
    nodes: designs.Nodes = None,
    threads: Annotated[int, Option(help=designs.THREADS)] = 6,
    t_over_r: Annotated[float, Option(help=designs.T_OVER_R)] = 0.5,
    pattern: designs.Pattern = "uniform",
    mode: designs.Mode = "asynchronous",
    topology: designs.Topology = "2d",
    preset: designs.Preset = "architecture",
    transfer: designs.Transfer = None,
    bypass: designs.Bypass = True,
    service_time: Annotated[float, Option(help=designs.SERVICE_TIME)] = 100,
    hot_size: Annotated[float, Option(help=designs.HOT_SIZE)] = 0.125,
    hot_share: Annotated[float, Option(help=designs.HOT_SHARE)] = 0.25,
    traffic: designs.Traffic = None,
    encoding: Encoding = None,
    cycles: designs.Cycles = None,
    warmup: designs.Warmup = None,
    replications: designs.Replications = None,
    precision: designs.Precision = None,
    max_replications: designs.MaxReplications = None,
    engine: designs.Engine = "compiled",
    seed: Seed = 0,
    out: Annotated[
        Path | None, Option(help="A folder for heat maps and a table of every node and channel.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Simulate one design."""
    from somebus_sim.support.outputs import claim

    matrix = traffic and somebus_sim.read_traffic(traffic, encoding=encoding)
    design = somebus_sim.Design(
        nodes=(len(matrix.weights) if matrix else 64) if nodes is None else nodes,
        threads=threads,
        t_over_r=t_over_r,
        pattern=pattern,
        mode=mode,
        topology=topology,
        preset=preset,
        transfer=transfer,
        bypass=bypass,
        service_time=service_time,
        hot_size=hot_size,
        hot_share=hot_share,
        traffic=matrix,
    )
    with claim(out, ["report.html", "servers.csv", "run.json"], [traffic]):
        pass  # refuse a bad --out before the run, not after it
    result = somebus_sim.simulate(
        design,
        cycles=cycles,
        warmup=warmup,
        replications=replications,
        precision=precision,
        max_replications=max_replications,
        engine=engine,
        seed=seed,
    )
    if out is not None:
        experiments.write_servers(result, out)
    if as_json:
        terminal.say_json(result.to_dict())
    else:
        _say_result(result)


def _say_result(result: "somebus_sim.Result") -> None:
    widths = result.half_widths
    terminal.say_table(
        ["Measure", "Value", "95% interval" if widths else ""],
        (
            [
                designs.measure_label(name),
                designs.measure_text(name, getattr(result, name)),
                f"± {designs.measure_text(name, widths[name])}" if widths else "",
            ]
            for name in MEASURES
        ),
    )
    p50, p90, p99 = (
        f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        for value in (result.latency_p50, result.latency_p90, result.latency_p99)
    )
    lines = [
        f"\nLatency percentiles: {p50} (50th), {p90} (90th), {p99} (99th)",
        f"Throughput: {result.throughput:.4g} messages a cycle",
        *[f"Cut through the corner: {result.cut_through_share:.1%}"]
        * (result.cut_through_share > 0),
        f"Bottleneck: {result.bottleneck}, busy {result.bottleneck_utilization:.1%} of the time",
        f"Hardware cost: {result.design.hardware_cost:,} transmitters and receivers",
        f"{counted(result.replications, 'replication')} of {result.cycles:,} cycles, after a "
        f"warm-up of {result.warmup:,}",
    ]
    terminal.say("\n".join(lines))


def sweep(
    out: Annotated[Path, Option(help="The CSV file to write.")],
    nodes: Annotated[str | None, Option(help="Processors.", show_default="16,64")] = None,
    threads: Annotated[str, Option(help=designs.THREADS)] = "4,6,8,10",
    t_over_r: Annotated[
        str, Option(help=designs.T_OVER_R)
    ] = "0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9,1",
    pattern: Annotated[
        str | None, Option(help=designs.PATTERNS, show_default="the first four")
    ] = None,
    mode: designs.Mode = "asynchronous,client-server",
    topology: designs.Topology = "2d",
    preset: designs.Preset = "architecture",
    transfer: designs.Transfer = None,
    bypass: designs.Bypass = True,
    service_time: Annotated[str, Option(help=designs.SERVICE_TIME)] = "100",
    hot_size: Annotated[str, Option(help=designs.HOT_SIZE)] = "0.125",
    hot_share: Annotated[str, Option(help=designs.HOT_SHARE)] = "0.25",
    traffic: designs.Traffic = None,
    encoding: Encoding = None,
    cycles: designs.Cycles = None,
    warmup: designs.Warmup = None,
    replications: designs.Replications = None,
    precision: designs.Precision = None,
    max_replications: designs.MaxReplications = None,
    engine: designs.Engine = "compiled",
    skip_invalid: Annotated[
        bool, Option("--skip-invalid", help="Leave out impossible combinations.")
    ] = False,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Simulate every combination of the design options, each a comma list.

    The defaults are the 640 designs of the paper.
    """
    numbers = {"nodes": nodes, "threads": threads, "t_over_r": t_over_r}
    numbers |= {"service_time": service_time, "hot_size": hot_size, "hot_share": hot_share}
    names = {"pattern": pattern, "mode": mode, "topology": topology}
    names |= {"preset": preset, "transfer": transfer}
    levels: dict[str, Any] = {
        **{
            k: number_list(f"--{k.replace('_', '-')}", v)
            for k, v in numbers.items()
            if v is not None
        },
        **{key: comma_list(text) for key, text in names.items() if text is not None},
        "traffic": traffic and somebus_sim.read_traffic(traffic, encoding=encoding),
    }
    grid = somebus_sim.design_grid(**levels, bypass=bypass, skip_invalid=skip_invalid)
    with terminal.progress_bars() as progress:
        table = somebus_sim.sweep(
            grid,
            out=out,
            cycles=cycles,
            warmup=warmup,
            replications=replications,
            precision=precision,
            max_replications=max_replications,
            engine=engine,
            seed=seed,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    terminal.say(f"Wrote {counted(len(table), 'design')} to {out}")
