"""`somebus curves`, `collective` and `trace`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import somebus_sim
from somebus_sim import experiments
from somebus_sim.cli import terminal
from somebus_sim.cli.commands import Answer, command
from somebus_sim.cli.designs import NETWORK, TRAFFIC, design_options, many_designs
from somebus_sim.cli.options import Folder, SkipInvalid, TableOut, Values, stated
from somebus_sim.cli.simulation import ServersOut, check_servers_out, percentile_text, time_text
from somebus_sim.support.errors import CommaList, counted

_RIVALS = "2d,1d,mesh,torus,crossbar"
_OPERATIONS = "broadcast,barrier,all-reduce,all-gather,all-to-all"
_CURVES = design_options(f"{NETWORK} message_size {TRAFFIC}", lists=True, topology=_RIVALS)
_BACKGROUND = design_options(f"{NETWORK} load {TRAFFIC}", lists=True, load="0, an idle network")


@command(design=_CURVES, run="replications seed workers progress")
def curves(
    design: Values,
    run: Values,
    out: Folder = Path("curves"),
    points: Annotated[int, Option(help="How many loads each curve has.")] = 10,
    skip_invalid: SkipInvalid = False,
) -> Answer:
    """Draw latency against load, and find where each network saturates.

    Each design option is a comma list.
    """
    design["topology"] = design["topology"] or _RIVALS
    designs = many_designs(design, skip_invalid, mode="open", load=0)
    found = experiments.curves(designs, points=points, out=out, **run)
    table = found.saturation
    varying = [name for name in table.loc[:, :"broadcast_share"] if table[name].nunique() > 1]
    shown = ["topology", "pattern", *varying, *table.loc[:, "saturation_load":]]
    shown = [name for name in dict.fromkeys(shown) if name not in ("bottleneck", "hardware_cost")]
    return Answer(vars(found), terminal.frame(table[shown]) + terminal.report(out))


@command(design=_BACKGROUND, run="replications engine seed workers progress")
def collective(
    design: Values,
    run: Values,
    operation: Annotated[str, Argument(help="One operation, or a comma list.")] = _OPERATIONS,
    message_size: Annotated[
        str,
        Option(help="The vector, or in all-gather and all-to-all one block: flits, or as in 4kB."),
    ] = "4",
    algorithm: Annotated[
        str | None, Option(help="Only these of ring, recursive-doubling, dissemination and bus.")
    ] = None,
    background_size: Annotated[str, Option(help="The size of the messages of --load.")] = "4",
    out: TableOut = None,
    skip_invalid: SkipInvalid = False,
) -> Answer:
    """Time collective operations, alone or over the background traffic of --load.

    Each design option is a comma list.
    """
    designs = many_designs(design, skip_invalid, mode="open", load=0, message_size=background_size)
    algorithms = CommaList.of(algorithm) if algorithm else None
    sizes, operations = CommaList.of(message_size), CommaList.of(operation)
    table = somebus_sim.collective(
        designs, operations, sizes=sizes, algorithms=algorithms, out=out, **run
    )
    always = ["topology", "operation", "algorithm", "message_size"]
    times = [name for name in table if name.startswith("completion") and table[name].any()]
    varying = [
        n for n in table if table[n].nunique() > 1 and n not in (*always, *times, "replications")
    ]
    text = terminal.frame(table[[*always, *varying, *times]])
    return Answer(table, f"{text}\nSizes are flits, and times are cycles.")


@command(
    network=design_options(f"{NETWORK} placement encoding", nodes="as the trace needs"),
    run="engine seed",
)
def trace(
    network: Values,
    run: Values,
    file: Annotated[Path, Argument(help="A Netrace file, or a table of messages.")],
    out: ServersOut = None,
    messages: Annotated[
        Path | None, Option(help="A CSV file for when each message was sent and arrived.")
    ] = None,
) -> Answer:
    """Replay a trace of messages with their dependencies."""
    check_servers_out(out, [file, messages, network["placement"], network["topology"]])
    result = somebus_sim.replay_trace(file, messages=messages, **stated(network), **run)
    if out is not None:
        experiments.write_servers(result, out)
    busiest = result.servers().nlargest(5, "utilization")[["name", "utilization", "waiting_time"]]
    design = result.design
    text = (
        f"Delivered {counted(result.messages, 'message')} on {design.topology} with "
        f"{design.nodes:,} nodes and flits of {design.flit_bytes:.4g} bytes\n"
        f"Completion time: {time_text(result.completion_time, design.clock)}\n"
        f"Mean latency: {time_text(result.network_latency, design.clock)}\n"
        f"{percentile_text(result)}, {result.latency_max:,} (longest)\n\n"
        + terminal.frame(busiest.rename(columns={"name": "busiest links"}))
    )
    return Answer(result.to_dict() | {"busiest_links": busiest}, text + terminal.report(out))
