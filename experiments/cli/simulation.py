"""`somebus simulate` and `somebus sweep`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import somebus_sim
from somebus_sim.errors import counted
from somebus_sim.experiments.cli import terminal
from somebus_sim.experiments.cli.options import Json, Seed, Workers, comma_list, number_list
from somebus_sim.names import MEASURES, UTILIZATIONS, label

Pattern = Annotated[str, Option(help="uniform, hot-region, bit-reverse or perfect-shuffle.")]
Mode = Annotated[str, Option(help="asynchronous or client-server.")]
Topology = Annotated[str, Option(help="2d or 1d.")]
Transfer = Annotated[str, Option(help="Transfer times: uniform, exponential or constant.")]
Bypass = Annotated[bool, Option(help="Let messages cut through the corner node.")]
Cycles = Annotated[int | None, Option(help="Cycles to measure.", show_default="40,000")]
Warmup = Annotated[int | None, Option(help="Cycles to run first.", show_default="1,500 a thread")]
Replications = Annotated[int | None, Option(help="Independent runs to average.", show_default="1")]


def simulate(
    nodes: Annotated[int, Option(help="Processors; a square number in 2d.")] = 64,
    threads: Annotated[int, Option(help="Messages that each node starts with.")] = 6,
    t_over_r: Annotated[float, Option(help="Mean transfer time over mean service time.")] = 0.5,
    pattern: Pattern = "uniform",
    mode: Mode = "asynchronous",
    topology: Topology = "2d",
    transfer: Transfer = "uniform",
    bypass: Bypass = True,
    cycles: Cycles = None,
    warmup: Warmup = None,
    replications: Replications = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Simulate one design."""
    design = somebus_sim.Design(
        nodes=nodes,
        threads=threads,
        t_over_r=t_over_r,
        pattern=pattern,
        mode=mode,
        topology=topology,
        transfer=transfer,
        bypass=bypass,
    )
    row = somebus_sim.simulate(
        design, cycles=cycles, warmup=warmup, replications=replications, seed=seed
    ).to_dict()
    if as_json:
        terminal.say_json(row)
        return
    terminal.say_table(
        ["Measure", "Value"],
        (
            [label(name), f"{row[name]:.4f}"]
            if name in UTILIZATIONS
            else [f"{label(name)}, cycles", f"{row[name]:,.2f}"]
            for name in MEASURES
        ),
    )


def sweep(
    out: Annotated[Path, Option(help="The CSV file to write.")],
    nodes: Annotated[str, Option(help="Processors.")] = "16,64",
    threads: Annotated[str, Option(help="Messages that each node starts with.")] = "4,6,8,10",
    t_over_r: Annotated[
        str, Option(help="Mean transfer time over mean service time.")
    ] = "0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9,1",
    pattern: Pattern = "uniform,hot-region,bit-reverse,perfect-shuffle",
    mode: Mode = "asynchronous,client-server",
    topology: Topology = "2d",
    transfer: Transfer = "uniform",
    bypass: Bypass = True,
    cycles: Cycles = None,
    warmup: Warmup = None,
    replications: Replications = None,
    skip_invalid: Annotated[
        bool, Option("--skip-invalid", help="Leave out impossible combinations.")
    ] = False,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Simulate every combination of the options, each a comma list.

    The defaults are the 640 designs of the paper.
    """
    from somebus_sim.experiments.outputs import claim, csv_text, write_files

    levels: dict[str, Any] = {
        "nodes": number_list("--nodes", nodes),
        "threads": number_list("--threads", threads),
        "t_over_r": number_list("--t-over-r", t_over_r),
        "pattern": comma_list(pattern),
        "mode": comma_list(mode),
        "topology": comma_list(topology),
        "transfer": comma_list(transfer),
    }
    designs = somebus_sim.design_grid(**levels, bypass=bypass, skip_invalid=skip_invalid)
    with claim(out), terminal.progress_bars() as progress:
        table = somebus_sim.sweep(
            designs,
            cycles=cycles,
            warmup=warmup,
            replications=replications,
            seed=seed,
            workers=workers,
            progress=progress,
        )
        write_files({out: csv_text(table)})
    terminal.say(f"Wrote {counted(len(table), 'design')} to {out}")
