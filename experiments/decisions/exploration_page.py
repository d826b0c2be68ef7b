"""The files that `explore` writes."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.figure import Figure

from somebus_sim.experiments.surrogates.model import Surrogate
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.figures import BLUE, literal
from somebus_sim.support.reports.page import Page

if TYPE_CHECKING:
    from somebus_sim.experiments.decisions.exploration import Exploration

FILES = ("report.html", "curves.csv", "influence.csv", "maps.csv", "run.json")
_INPUTS_DRAWN, _TARGETS_DRAWN = 12, 20


def write_exploration(
    found: "Exploration", model: Surrogate, settings: dict[str, Any], out: StrPath
) -> None:
    """Write the report, its three tables and `run.json` into the folder `out`."""
    tables = found.curves, found.influence.reset_index(names="input"), found.maps
    record = provenance("explore", settings)
    write_folder(out, FILES, _page(found, model, settings), *tables, record)


def _page(found: "Exploration", model: Surrogate, settings: dict[str, Any]) -> str:
    page, targets = Page("How the targets respond", settings), model.targets[:_TARGETS_DRAWN]
    leading = found.influence.max(axis=1).nlargest(_INPUTS_DRAWN).index
    strongest = "; ".join(
        f"{shares.idxmax()} for {target} ({shares.max():.0%} of its variance)"
        if shares.max() > 0
        else f"none for {target}, which does not vary"
        for target, shares in found.influence[targets[:5]].items()
    )
    page.open_with(
        f"The input that matters most is {strongest}.",
        figures.share_bars(found.influence.loc[leading, targets]),
        "The share of each target's variance, over the whole space, that involves an input. "
        "Inputs that act together both count, so the shares can sum to over 100.",
    )
    base = ", ".join(
        f"{k} {v:g}" if isinstance(v, float) else f"{k} {v}" for k, v in found.base.items()
    )
    page.paragraph(f"Curves and maps pass through this design: {base}.")
    if len(model.targets) > _TARGETS_DRAWN or len(found.influence) > _INPUTS_DRAWN:
        page.notice("Not every target and input is drawn; the tables beside this page hold all.")
    for target in targets:
        page.heading(target)
        curves = found.curves[found.curves["target"] == target]
        names = list(found.influence[target].nlargest(_INPUTS_DRAWN).index)
        page.figure(_curves(curves, names), f"{target} against each input, with 90% intervals.")
        if len(rows := found.maps[found.maps["target"] == target]):
            page.figure(_map(rows), f"{target} against its two strongest numeric inputs.")
    if len(model.errors):
        page.heading("The model's errors")
        page.table(model.errors, "On designs that it had not seen.")
    return page.render()


def _curves(curves: pd.DataFrame, names: list[str]) -> Figure:
    figure, axes = figures.panels(names)
    for panel, name in zip(axes, names, strict=True):
        rows = curves[curves["input"] == name]
        if isinstance(rows["value"].iloc[0], str):
            places = range(len(rows))
            panel.vlines(places, rows["low"], rows["high"], BLUE, linewidth=7, alpha=0.3)
            panel.plot(places, rows["predicted"], "o", color=BLUE)
            panel.set_xticks(places, map(literal, rows["value"]), rotation=20, ha="right")
            panel.margins(x=0.2)
        else:
            rows = rows.astype({"value": float}).sort_values("value")
            x, style = rows["value"], "o-" if len(rows) < 17 else "-"
            panel.fill_between(x, rows["low"], rows["high"], color=BLUE, alpha=0.2, lw=0)
            panel.plot(x, rows["predicted"], style, color=BLUE, ms=3)
        if panel is not axes[0]:
            panel.sharey(axes[0])
    left = axes[0].dataLim.x0
    axes[0].update_datalim([(left, curves["low"].min()), (left, curves["high"].max())])
    axes[0].autoscale_view()
    return figure


def _map(rows: pd.DataFrame) -> Figure:
    figure, axes = figures.panels(["Predicted", "Width of the 90% interval"])
    figure.set_size_inches(9, 3.4)
    rows = rows.assign(width=rows["high"] - rows["low"])
    for panel, name, colours in ((axes[0], "predicted", "viridis"), (axes[1], "width", "Oranges")):
        grid = rows.pivot(index="y", columns="x", values=name)
        mesh = panel.pcolormesh(grid.columns, grid.index, grid, cmap=colours, rasterized=True)
        figure.colorbar(mesh, ax=panel)
        panel.set(xlabel=literal(rows["x_input"].iloc[0]), ylabel=literal(rows["y_input"].iloc[0]))
    return figure
