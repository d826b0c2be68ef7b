"""Where one simulated machine is busy: a table and pictures of its processors and links."""

import math

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from somebus_sim.names import DESIGN_COLUMNS, MEASURES, OPEN_COLUMNS, label
from somebus_sim.runs.results import Result
from somebus_sim.runs.traces import TraceResult
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page
from somebus_sim.support.text import plain
from somebus_sim.topologies.topology import Topology

FILES = ("report.html", "servers.csv", "run.json")
_SETTINGS = (*DESIGN_COLUMNS, *OPEN_COLUMNS, "preset", "traffic", "trace", "placement")
_MOST_LINKS_DRAWN = 20_000


def write_servers(result: Result | TraceResult, out: StrPath) -> None:
    """Write a report on how busy each processor and link was in a simulation or a replayed trace.

    The folder `out` receives `report.html` with pictures, `servers.csv` and `run.json`.
    """
    with claim(out, FILES):
        record = provenance(
            "simulate" if isinstance(result, Result) else "trace", plain(result.to_dict())
        )
        servers = result.servers()
        write_folder(out, FILES, _page(result, servers), servers, record)


def _page(result: Result | TraceResult, servers: pd.DataFrame) -> str:
    row, network = result.to_dict(), result.design.network
    shown = (*_SETTINGS, "cycles", "warmup", "replications", "seed")
    page = Page("Where the machine is busy", {name: row.get(name) for name in shown})
    if row.get("saturated"):
        page.notice("The network is saturated: its queues grow without end, so it has no latency.")
    elif not row.get("settled", True):
        page.notice("This run does not show a steady state.")
    page.open_with(
        f"The bottleneck is the {result.bottleneck}, which is busy "
        f"{result.bottleneck_utilization:.1%} of the time. Where many servers are about as busy, "
        "chance decides which is named.",
        _picture(servers, "utilization", network),
        "The share of the time that each is busy. Nodes are numbered row by row from the top left."
        + " A link bends to its right on its way." * bool(len(network.ends)),
    )
    page.heading("Measures")
    measures = [
        (label(name), row[name], row.get(f"{name}_half_width") or math.nan)
        for name in ("completion_time", *MEASURES)
        if name in row
    ]
    page.table(pd.DataFrame(measures, columns=["Measure", "Value", "± (95%)"]), "Times are cycles.")
    if servers["waiting_time"].notna().any():
        page.heading("Waiting time")
        page.figure(_picture(servers, "waiting_time", network), "The mean wait at each, in cycles.")
    page.heading("The busiest")
    busiest = servers.nlargest(12, "utilization")[["name", "utilization", "waiting_time", "visits"]]
    page.table(busiest.rename(columns=label), "servers.csv has all.")
    return page.render()


def _picture(servers: pd.DataFrame, name: str, network: Topology) -> Figure:
    """Draw a heat map for each kind of server that nodes have, and the links between routers."""
    by_kind = dict(list(servers.groupby("kind", sort=False)[name]))
    figure, axes = figures.panels([label(kind) for kind in by_kind], 2 if len(by_kind) == 4 else 3)
    most = servers[name].max() or 1
    for panel, (kind, values) in zip(axes, by_kind.items(), strict=True):
        if kind == "link":
            image = panel.add_collection(_arcs(network, values.fillna(0).to_numpy()))
            x, y = network.positions().T
            panel.scatter(x, y, min(12, 800 / network.nodes), "#444", zorder=3)
            panel.set_axis_off()
        else:
            side = math.ceil(math.sqrt(len(values)))
            grid = np.pad(values, (0, -len(values) % side), constant_values=np.nan)
            image = panel.imshow(grid.reshape(-1, side))  # type: ignore[assignment]
            for axis in (panel.xaxis, panel.yaxis):
                axis.set_major_locator(MaxNLocator(integer=True))
        image.set(cmap="viridis", clim=(0, most))
        figure.colorbar(image, shrink=0.8)
        panel.grid(False)
    return figure


def _arcs(network: Topology, values: np.ndarray) -> LineCollection:
    """Bend each link, so that opposite and overlapping ones stay apart. The busiest lie on top."""
    drawn = np.argsort(values, kind="stable")[-_MOST_LINKS_DRAWN:]
    starts, stops = (network.positions() @ [1, 1j])[network.ends[drawn].T, None]
    along = np.linspace(0, 1, 13)
    points = starts + (stops - starts) * along * (1 - 0.4j * (1 - along))
    lines, width = np.stack([points.real, points.imag], axis=-1), min(2, 25 / len(drawn) ** 0.5)
    return LineCollection(list(lines), array=values[drawn], linewidths=width, rasterized=True)
