"""Where one simulated machine is busy: a table and pictures of its processors and links."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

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
from somebus_sim.support.errors import recording_warnings
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page
from somebus_sim.support.text import plain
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
_BUSIEST_SHOWN = 12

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
        is_on_machine = isinstance(result, TraceResult) and result.machine is not None
        page = _machine_page(result, servers) if is_on_machine else _page(result, servers)
        write_folder(out, FILES, page, servers, record)


def _machine_page(result: Result | TraceResult, links: pd.DataFrame) -> str:
    """Return the page of a trace on a machine, whose links are too many kinds for a map."""
    row = result.to_dict()
    settings = ("machine", "topology", "nodes", "ranks_per_node", "trace", "placement", "detail")
    page = Page("Where the machine is busy", {name: row.get(name) for name in settings})
    busiest = links.nlargest(_BUSIEST_SHOWN, "utilization")
    figure, (panel,) = figures.panels(["Utilization"])
    panel.barh(busiest["name"][::-1], busiest["utilization"][::-1])
    page.summarize(
        question="Where is the machine busy?",
        finding=f"The last message arrives after {row['completion_time_ns']:,.0f} ns. The bottleneck is "
        f"the {result.bottleneck}, which is busy {result.bottleneck_utilization:.1%} of the time.",
        caveat="This is one design under one workload.",
        trust="The results are simulated.",
    )
    page.figure(figure, "The share of the time that each link is busy. servers.csv has all.")
    return page.render()


def _page(result: Result | TraceResult, servers: pd.DataFrame) -> str:
    row = result.to_dict()
    network = result.design.network
    page = Page("Where the machine is busy", {name: row.get(name) for name in _SETTINGS_SHOWN})
    if row.get("saturated"):
        page.notice("The network is saturated: its queues grow without end, so it has no latency.")
    elif not row.get("settled", True):
        page.notice("This run does not show a steady state.")

    caption = (
        "The share of the time that each is busy. Nodes are numbered row by row from the top left."
    )
    if len(network.ends):
        caption += " A link bends to its right on its way."
    page.summarize(
        question="Where is the machine busy?",
        finding=f"The bottleneck is the {result.bottleneck}, which is busy "
        f"{result.bottleneck_utilization:.1%} of the time. Where many servers are about as busy, "
        "chance decides which is named.",
        caveat="This is one design under one workload.",
        trust="The results are simulated.",
    )
    page.figure(_heat_maps(servers, "utilization", network), caption)

    page.heading("Measures")
    measures = []
    for name in ("completion_time", *SHARED_MEMORY_MEASURES):
        if name in row:
            half_width = row.get(f"{name}_half_width") or math.nan
            measures.append((label(name), row[name], half_width))
    page.table(pd.DataFrame(measures, columns=["Measure", "Value", "± (95%)"]), "Times are cycles.")

    if servers["waiting_time"].notna().any():
        page.heading("Waiting time")
        figure = _heat_maps(servers, "waiting_time", network)
        page.figure(figure, "The mean wait at each, in cycles.")

    page.heading("The busiest")
    busiest = servers.nlargest(_BUSIEST_SHOWN, "utilization")
    busiest = busiest[["name", "utilization", "waiting_time", "visits"]]
    page.table(busiest.rename(columns=label), "servers.csv has all.")
    return page.render()


def _heat_maps(servers: pd.DataFrame, column: str, network: Topology) -> figures.Chart:
    """Colour the servers by one of their columns, in a panel for each kind of server."""
    kinds = servers["kind"].unique()
    figure, panels = figures.panels([label(kind) for kind in kinds])
    highest = servers[column].max() or 1  # a colour scale cannot run from 0 to 0

    for panel, kind in zip(panels, kinds, strict=True):
        values = servers.loc[servers["kind"] == kind, column]
        if kind == "link":
            image = _draw_links(panel, values.fillna(0).to_numpy(), network)
        else:
            image = _draw_grid(panel, values.to_numpy())
        image.set_cmap("viridis")
        image.set_clim(0, highest)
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
        axis.set_major_locator(MaxNLocator(integer=True))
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
    panel.scatter(x, y, s=dot_area, c="#444", zorder=3)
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
