"""The report on how an application scales."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

if TYPE_CHECKING:
    from somebus_sim.jobs.advice.scaling import Scaling

FILES = ("report.html", "scaling.csv", "run.json")
_TITLES = {
    "run": "Run time, s",
    "speedup": "Speedup",
    "efficiency": "Efficiency",
    "cost": "Cost, processor-hours",
}
_POINTS_OF_A_CURVE = 60
_MOST_TICKS = 8


def write_scaling(
    scaling: "Scaling", runs: pd.DataFrame, settings: dict[str, Any], out: StrPath
) -> None:
    """Write the report, its table and `run.json` into the folder `out`."""
    page = Page(f"How {scaling.application} scales", settings)
    caption = "Completed runs. A band holds the law's median with 90% confidence."
    page.summarize(
        question="How does the run time change with the number of processors?",
        finding=scaling.verdict,
        caveat="Only completed runs count.",
        trust="Runs of one name may have done different work.",
    )
    page.figure(_figure(scaling, runs), caption)
    page.table(scaling.table, "Speedup and efficiency are relative to the smallest size.")
    record = provenance("jobs advise scaling", settings)
    write_folder(out, FILES, page.render(), scaling.table, record)


def _figure(scaling: "Scaling", runs: pd.DataFrame) -> figures.Chart:
    """Plot the runs and, unless there is a doubt, the law in a panel for each of its figures."""
    names = ["run"] if scaling.doubt else list(_TITLES)
    figure, axes = figures.panels([_TITLES[name] for name in names])
    panels = dict(zip(names, axes, strict=True))
    sizes = scaling.table["processors"]

    times = panels["run"]
    times.scatter(
        runs["processors"], runs["run"], s=8, c="#999", alpha=0.5, rasterized=True, label="runs"
    )
    times.plot(sizes, scaling.table["observed"], "o", color=figures.RED, label="median")
    times.set_yscale("log")
    if not scaling.doubt:
        _draw_law(scaling, panels)

    ticks = sizes[:: len(sizes) // _MOST_TICKS + 1]
    for panel in axes:
        panel.set(xscale="log", xlabel="Processors")
        panel.set_xticks(ticks, ticks)
        panel.set_xticks([], minor=True)
    return figure


def _draw_law(scaling: "Scaling", panels: dict[str, Axes]) -> None:
    law = scaling.fitted_law
    sizes = np.geomspace(law.sizes[0], law.sizes[-1], _POINTS_OF_A_CURVE)
    curves = law.figures_at(sizes)
    for name, panel in panels.items():
        panel.plot(sizes, curves[name], color=figures.BLUE, label="law")
        panel.fill_between(sizes, curves[f"{name}_low"], curves[f"{name}_high"], alpha=0.2)
    panels["efficiency"].axhline(scaling.threshold, color="#777", linestyle="--")
