"""The report on how an application scales."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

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


def write_scaling(
    found: "Scaling", runs: pd.DataFrame, settings: dict[str, Any], out: StrPath
) -> None:
    """Write the report, its table and `run.json` into the folder `out`."""
    record = provenance("jobs advise scaling", settings)
    write_folder(out, FILES, _page(found, runs, settings), found.table, record)


def _page(found: "Scaling", runs: pd.DataFrame, settings: dict[str, Any]) -> str:
    page, seen = Page(f"How {found.application} scales", settings), found.table["processors"]
    figure, axes = figures.panels(list(_TITLES.values())[: 1 if found.doubt else 4], columns=2)
    axes[0].scatter(
        runs["processors"], runs["run"], 8, "#999", alpha=0.5, rasterized=True, label="runs"
    )
    axes[0].plot(seen, found.table["observed"], "o", color=figures.RED, label="median")
    axes[0].set_yscale("log")
    if not found.doubt:
        sizes = np.geomspace(seen.min(), seen.max(), 60)
        curves = found.fitted_law.figures_at(sizes)
        for panel, name in zip(axes, _TITLES, strict=True):
            panel.plot(sizes, curves[name], color=figures.BLUE, label="law")
            panel.fill_between(sizes, curves[f"{name}_low"], curves[f"{name}_high"], alpha=0.2)
        axes[2].axhline(found.threshold, color="#777", linestyle="--")
    for panel in axes:
        panel.set(xscale="log", xlabel="Processors")
        ticks = seen[:: len(seen) // 8 + 1]
        panel.set_xticks(ticks, ticks)
        panel.set_xticks([], minor=True)
    figures.add_legend(figure)
    caption = "Completed runs. A band holds the law's median with 90% confidence."
    page.open_with(found.verdict, figure, caption)
    page.table(found.table, "Speedup and efficiency are relative to the smallest size.")
    return page.render()
