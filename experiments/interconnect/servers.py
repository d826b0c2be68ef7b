"""Where one simulated machine is busy: a table and heat maps of its processors and channels."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from somebus_sim.names import DESIGN_COLUMNS, MEASURES, label
from somebus_sim.results import Result
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

FILES = ("report.html", "servers.csv", "run.json")


def write_servers(result: Result, out: StrPath) -> None:
    """Write a report on how busy each processor and channel of a simulated machine was.

    The folder `out` receives `report.html` with heat maps, `servers.csv` and `run.json`.
    """
    with claim(out, FILES):
        record = provenance("simulate", result.to_dict())
        write_folder(out, FILES, _page(result), result.servers(), record)


def _page(result: Result) -> str:
    servers, row = result.servers(), result.to_dict()
    shown = (*DESIGN_COLUMNS, "preset", "traffic", "cycles", "warmup", "replications", "seed")
    page = Page("Where the machine is busy", {name: row[name] for name in shown})
    if not result.settled:
        page.notice("This run does not show a steady state.")
    page.open_with(
        f"The bottleneck is the {result.bottleneck}, which is busy "
        f"{result.bottleneck_utilization:.1%} of the time. Where many servers are about as busy, "
        "chance decides which is named.",
        _heat_maps(servers, "utilization"),
        "The share of the time that each is busy. Nodes are numbered row by row from the top left.",
    )
    page.heading("Measures")
    measures = [
        (label(name), row[name], result.half_widths.get(name, math.nan)) for name in MEASURES
    ]
    page.table(pd.DataFrame(measures, columns=["Measure", "Value", "± (95%)"]), "Times are cycles.")
    page.heading("Waiting time")
    page.figure(_heat_maps(servers, "waiting_time"), "The mean wait at each, in cycles.")
    page.heading("The busiest")
    page.table(servers.nlargest(12, "utilization").rename(columns=label), "servers.csv has all.")
    return page.render()


def _heat_maps(servers: pd.DataFrame, name: str) -> Figure:
    by_kind = dict(list(servers.groupby("kind", sort=False)[name]))
    figure, axes = figures.panels([label(kind) for kind in by_kind])
    for panel, values in zip(axes, by_kind.values(), strict=True):
        side = math.ceil(math.sqrt(len(values)))
        grid = np.pad(values, (0, -len(values) % side), constant_values=np.nan).reshape(-1, side)
        image = panel.imshow(grid, "viridis", vmin=0, vmax=1 if name == "utilization" else None)
        figure.colorbar(image, shrink=0.8)
        panel.grid(False)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
    return figure
