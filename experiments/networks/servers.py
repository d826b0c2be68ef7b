"""Where one simulated machine is busy: a table and pictures of its processors and links."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap

from somebus_sim.experiments.evaluation.display import measure_unit
from somebus_sim.names import (
    COHERENCE_FIELDS,
    DESIGN_COLUMNS,
    NETWORK_FIELDS,
    OPEN_COLUMNS,
    ROUTER_FIELDS,
    SHARED_MEMORY_MEASURES,
    label,
)
from somebus_sim.runs.results import Result
from somebus_sim.runs.traces.result import TraceResult
from somebus_sim.support.errors import counted, recording_warnings
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.bars import bars
from somebus_sim.support.reports.cells import brief_text, percent_text
from somebus_sim.support.reports.page import Page
from somebus_sim.support.text import listed, plain
from somebus_sim.topologies.topology import Topology

FILES = ("report.html", "servers.csv", "run.json")

_SETTINGS_SHOWN = (
    *DESIGN_COLUMNS,
    *OPEN_COLUMNS,
    *NETWORK_FIELDS,
    "buffer",
    *ROUTER_FIELDS,
    *COHERENCE_FIELDS,
    "receive_limit",
    "preset",
    "traffic",
    "trace",
    "placement",
    "cycles",
    "warmup",
    "replications",
    "seed",
)
_MACHINE_SETTINGS = (
    "machine",
    "topology",
    "nodes",
    "ranks_per_node",
    "trace",
    "placement",
    "detail",
)
_BUSIEST_SHOWN = 12
_BUSY = 0.5  # a server that is idle most of the time is not called a bottleneck
_NEARLY_AS_BUSY = 0.95  # of the bottleneck's utilization; chance may decide between such servers
_NANOSECONDS_IN = {"s": 1e9, "ms": 1e6, "µs": 1e3}
_TERMS = {
    "utilization": "the share of the time that a processor or link is busy.",
    "1d": "the SOME-Bus on which each node has one channel, which every node hears.",
    "2d": "the SOME-Bus on which each node has a channel to its row and one to its column.",
}

# The darkest fifth of viridis would vanish on a dark page.
_HEAT_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0.2, 1)))

_MAX_LINKS_DRAWN = 20_000  # more would only cover each other
_POINTS_PER_ARC = 13
_ARC_BEND = 0.4  # the middle of an arc lies a quarter of this, in link lengths, off the line


@recording_warnings()
def write_servers(result: Result | TraceResult, out: StrPath) -> None:
    """Write a report on how busy each processor and link was in a simulation or a replayed trace.

    The folder `out` receives `report.html` with pictures, `servers.csv` and `run.json`.
    """
    with claim(out, FILES):
        command = "simulate" if isinstance(result, Result) else "trace"
        record = provenance(command, plain(result.to_dict()))
        servers = result.servers()
        write_folder(out, FILES, _page(result, servers), servers, record)


def _page(result: Result | TraceResult, servers: pd.DataFrame) -> str:
    row = result.to_dict()
    is_on_machine = isinstance(result, TraceResult) and result.machine is not None
    shown = _MACHINE_SETTINGS if is_on_machine else _SETTINGS_SHOWN
    settings = {"T/R" if name == "t_over_r" else name: row.get(name) for name in shown}
    page = Page("Where the machine is busy", settings, _TERMS)
    finding, caveat = _bottleneck_texts(servers, row)
    page.summarize(
        question=_question(row),
        finding=f"{finding} {_time_text(row)}",
        caveat=caveat,
        trust=_trust(result),
    )
    page.warning(*result.warnings)

    busiest = servers.nlargest(_BUSIEST_SHOWN, "utilization")
    if is_on_machine:  # its links are of too many kinds for a map
        chart = bars(busiest.set_index("name")["utilization"], text=percent_text)
        page.figure(chart, "The utilization of the busiest links. servers.csv has all.")
        return page.render()

    _add_maps(page, row, servers, result.design.network)
    page.heading("The busiest")
    table = busiest[["name", "utilization", "waiting_time", "visits"]].rename(columns=label)
    page.table(table, "Times are cycles. servers.csv has all.", percent=["Utilization"])
    return page.render()


def _question(row: dict[str, Any]) -> str:
    machine = f"a {row['topology']} network"
    if "machine" in row:
        machine = f"the machine {row['machine']}"
    if "trace" in row:
        workload = f"the trace {row['trace']}"
    elif row["mode"] == "open":
        workload = f"{row['pattern']} traffic of {row['load']:g} flits per node per cycle"
    else:
        threads = counted(row["threads"], "thread")
        workload = f"{row['pattern']} traffic ({row['mode']}, {threads}, T/R {row['t_over_r']:g})"
    return f"What limits {machine} of {counted(row['nodes'], 'node')} under {workload}?"


def _bottleneck_texts(servers: pd.DataFrame, row: dict[str, Any]) -> tuple[str, str]:
    """Return what limits the run, and the caveat to that."""
    name = row["bottleneck"]
    highest = row["bottleneck_utilization"]
    busy = f"busy {percent_text(highest)} of the time"
    if highest < _BUSY:
        calm = f"nearly full: the busiest, the {name}, is {busy}."
        burst = _burst_text(servers, row)
        if burst:
            return burst, f"Over the whole run, nothing is {calm}"
        caveat = "These are means over the whole run. A short burst may still fill a link."
        return f"Nothing is {calm}", caveat

    tied = servers[servers["utilization"] >= _NEARLY_AS_BUSY * highest]
    if len(tied) > 1:
        counts = {"link": len(tied)} if "machine" in row else tied["kind"].value_counts()
        group = listed(counted(count, label(kind).lower()) for kind, count in counts.items())
        return (
            f"The bottleneck is shared by {group}, each {busy} or nearly so.",
            f"Speeding up only one of them, such as the {name}, gains little.",
        )
    second = percent_text(servers["utilization"].nlargest(2).iloc[-1])
    return (
        f"The bottleneck is the {name}, which is {busy}.",
        f"Speeding it up helps until another fills. The next busiest is at {second}.",
    )


def _time_text(row: dict[str, Any]) -> str:
    """Give the main time of a run: a trace's end, or else the mean latency."""
    if row.get("saturated"):
        return "The network is saturated: its queues grow without end, so it has no latency."
    if "trace" in row:
        name = "completion_time"
        start = "The last message arrives after"
    else:
        name = "network_latency"
        start = "The mean network latency is"
    if row.get(f"{name}_ns") is not None:
        return f"{start} {_nanoseconds_text(row[f'{name}_ns'])}."
    return f"{start} {brief_text(row[name])} cycles."


def _nanoseconds_text(nanoseconds: float) -> str:
    for unit, size in _NANOSECONDS_IN.items():
        if nanoseconds >= size:
            return f"{brief_text(nanoseconds / size)} {unit}"
    return f"{brief_text(nanoseconds)} ns"


def _burst_text(servers: pd.DataFrame, row: dict[str, Any]) -> str:
    """Name a link at which a trace loses much of its time, although the link is mostly idle."""
    is_trace_in_cycles = "trace" in row and "machine" not in row
    if is_trace_in_cycles and servers["waiting_time"].notna().any():
        waited = servers["waiting_time"] * servers["visits"]
        worst = servers.loc[waited.fillna(0).idxmax()]
        if worst["waiting_time"] > row["network_latency"]:
            return (
                f"Bursts fill the {worst['name']}: messages wait "
                f"{brief_text(worst['waiting_time'])} cycles there on average, which is "
                f"{percent_text(waited.max() / waited.sum())} of all waiting."
            )
    return ""


def _trust(result: Result | TraceResult) -> str:
    if isinstance(result, TraceResult):
        text = f"The trace was simulated {result.detail} by {result.detail}"
        if result.replications == 1:
            return f"{text}, once, with no other traffic on the network."
        least = result.completion_time_min
        most = result.completion_time_max
        span = f"{least:,} to {most:,} cycles"
        if result.machine is not None:
            span = f"{_nanoseconds_text(least)} to {_nanoseconds_text(most)}"
        return f"{text}. In {result.replications} replays it took from {span}."

    text = (
        f"It comes from {counted(result.replications, 'simulated run')} of {result.cycles:,} cycles"
    )
    half_width = result.half_widths.get("network_latency", math.nan)
    if half_width > 0:
        text += f", and the latency is good to ±{percent_text(half_width / result.network_latency)}"
    if not (result.settled or result.saturated):
        text += ", but shows no steady state, so it may be far off"
    return f"{text}."


def _add_maps(page: Page, row: dict[str, Any], servers: pd.DataFrame, network: Topology) -> None:
    """Add the pictures of the utilizations and the waits, and the measures between them."""
    caption = "Utilization, in percent. Nodes are numbered row by row from the top left."
    if len(network.ends):
        caption += " One-way links keep right, like cars."
    in_percent = servers.assign(utilization=100 * servers["utilization"])
    maps = _heat_maps(in_percent, "utilization", network, in_percent["utilization"].max())
    page.figure(maps, caption)

    page.heading("Measures")
    measures = []
    for name in ("completion_time", *SHARED_MEMORY_MEASURES):
        if name in row:
            unit = measure_unit(name)
            factor = 1 if unit else 100
            half_width = row.get(f"{name}_half_width") or math.nan
            measures.append((label(name), factor * row[name], factor * half_width, unit or "%"))
    table = pd.DataFrame(measures, columns=["Measure", "Value", "±", "Unit"])
    if table["±"].notna().any():
        page.table(table, "Each value, and how far off it may be with 95% confidence.")
    else:
        page.table(table.drop(columns="±"), "The results of the whole run.")

    if servers["waiting_time"].notna().any():
        page.heading("Waiting time")
        caption = "The mean wait, in cycles. Each panel has its own scale."
        page.figure(_heat_maps(servers, "waiting_time", network), caption)


def _heat_maps(
    servers: pd.DataFrame, column: str, network: Topology, highest: float | None = None
) -> figures.Chart:
    """Colour the servers by one of their columns, in a panel for each kind of server.

    The colours end at `highest`, or else at each panel's own highest value.
    """
    kinds = servers["kind"].unique()
    figure, panels = figures.panels([label(kind) for kind in kinds])

    for panel, kind in zip(panels, kinds, strict=True):
        values = servers.loc[servers["kind"] == kind, column]
        if kind == "link":
            image = _draw_links(panel, values.fillna(0).to_numpy(), network)
        else:
            image = _draw_grid(panel, values.to_numpy())
        image.set_cmap(_HEAT_COLOURS)
        top = highest or values.fillna(0).max()
        image.set_clim(0, top or 1)  # a colour scale cannot run from 0 to 0
        panel.figure.colorbar(image, shrink=0.8)
        panel.grid(False)
    return figure


def _draw_grid(panel: Axes, values: np.ndarray) -> ScalarMappable:
    """Draw a cell for each node, row by row in a square."""
    side = math.ceil(math.sqrt(len(values)))
    empty_cells = -len(values) % side  # at the end of the last row
    cells = np.pad(values, (0, empty_cells), constant_values=np.nan)
    image = panel.imshow(cells.reshape(-1, side))
    for axis in (panel.xaxis, panel.yaxis):
        figures.whole_ticks(axis)
    return image


def _draw_links(panel: Axes, values: np.ndarray, network: Topology) -> ScalarMappable:
    """Draw the routers and the links between them. The busiest links lie on top."""
    drawn = np.argsort(values, kind="stable")[-_MAX_LINKS_DRAWN:]
    arcs = _arcs(network.positions(), network.ends[drawn])
    # Lines and dots get thinner as there are more of them.
    line_width = min(2, 25 / len(drawn) ** 0.5)
    dot_area = min(12, 800 / network.nodes)

    lines = LineCollection(list(arcs), array=values[drawn], linewidths=line_width, rasterized=True)
    panel.add_collection(lines)
    x, y = network.positions().T
    panel.scatter(x, y, s=dot_area, c=figures.GREY, zorder=3)
    panel.set_axis_off()
    return lines


def _arcs(positions: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the x and y of points along each link, which bends to its right.

    The bend keeps opposite and overlapping links apart. `ends` has each link's two routers.
    """
    # With points as complex numbers, multiplying by -1j turns a direction to the right.
    routers = positions[:, 0] + 1j * positions[:, 1]
    starts = routers[ends[:, 0], None]
    stops = routers[ends[:, 1], None]
    forward = np.linspace(0, 1, _POINTS_PER_ARC)
    sideways = _ARC_BEND * forward * (1 - forward)
    points = starts + (stops - starts) * (forward - 1j * sideways)
    return np.stack([points.real, points.imag], axis=-1)
