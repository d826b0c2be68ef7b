"""The files that `explore` writes."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.axes import Axes

from somebus_sim.experiments.surrogates.model import Surrogate
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.bars import bars
from somebus_sim.support.reports.figures import BLUE
from somebus_sim.support.reports.page import Page

if TYPE_CHECKING:
    from somebus_sim.experiments.search.queries.exploration import Exploration

FILES = ("report.html", "curves.csv", "influence.csv", "maps.csv", "run.json")
_INPUTS_DRAWN = 12
_TARGETS_DRAWN = 20
_TARGETS_IN_THE_FINDING = 5
_MAX_MARKERS = 16  # a curve with more points is drawn as a plain line


def write_exploration(
    found: "Exploration", model: Surrogate, settings: dict[str, Any], out: StrPath
) -> None:
    """Write the report, its three tables and `run.json` into the folder `out`."""
    page = _page(found, model, settings)
    influence = found.influence.reset_index(names="input")
    record = provenance("explore", settings)
    write_folder(out, FILES, page, found.curves, influence, found.maps, record)


def notebook_view(found: "Exploration") -> str:
    """Return each input's influence and the response curves, for a notebook."""
    page = Page("How the targets respond", {})
    targets = list(found.influence.columns[:_TARGETS_IN_THE_FINDING])
    _add_influence(page, found, targets)
    for target in targets:
        _add_curves(page, found, target)
    return page.render_for_notebook()


def _page(found: "Exploration", model: Surrogate, settings: dict[str, Any]) -> str:
    page = Page("How the targets respond", settings)
    targets = model.targets[:_TARGETS_DRAWN]
    _add_influence(page, found, targets)
    base = ", ".join(f"{name} {_shown(value)}" for name, value in found.base.items())
    page.paragraph(f"Curves and maps pass through this design: {base}.")
    if len(model.targets) > _TARGETS_DRAWN or len(found.influence) > _INPUTS_DRAWN:
        page.notice("Not every target and input is drawn; the tables beside this page hold all.")

    for target in targets:
        page.heading(target)
        _add_curves(page, found, target)
        cells = found.maps[found.maps["target"] == target]
        if len(cells):
            page.figure(_map(cells), f"{target} against its two strongest numeric inputs.")
    if len(model.errors):
        page.heading("The model's errors")
        page.table(model.errors, "On designs that it had not seen.")
    return page.render()


def _add_influence(page: Page, found: "Exploration", targets: list[str]) -> None:
    strongest_inputs = found.influence.max(axis=1).nlargest(_INPUTS_DRAWN).index
    page.summarize(
        question="Which inputs matter?",
        finding=_finding(found.influence[targets[:_TARGETS_IN_THE_FINDING]]),
        caveat="The curves pass through one design.",
        trust="These are a model's predictions.",
    )
    page.figure(
        [bars(100 * found.influence.loc[strongest_inputs, name], name) for name in targets],
        "The share of each target's variance, over the whole space, that involves an input. "
        "Inputs that act together both count, so the shares can sum to over 100.",
    )


def _add_curves(page: Page, found: "Exploration", target: str) -> None:
    curves = found.curves[found.curves["target"] == target]
    if len(curves):
        # An input that does not apply to the base design has no curve.
        influence = found.influence.loc[curves["input"].unique(), target]
        names = list(influence.nlargest(_INPUTS_DRAWN).index)
        page.figure(_curves(curves, names), f"{target} against each input, with 90% intervals.")


def _finding(influence: pd.DataFrame) -> str:
    parts = []
    for target, shares in influence.items():
        if shares.max() > 0:
            parts.append(f"{shares.idxmax()} for {target} ({shares.max():.0%} of its variance)")
        else:
            parts.append(f"none for {target}, which does not vary")
    return f"The input that matters most is {'; '.join(parts)}."


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _curves(curves: pd.DataFrame, names: list[str]) -> figures.Chart:
    """Draw a panel for each input, all on one vertical scale."""
    figure, axes = figures.panels(names)
    for panel, name in zip(axes, names, strict=True):
        rows = curves[curves["input"] == name]
        if isinstance(rows["value"].iloc[0], str):
            _draw_categories(panel, rows)
        else:
            _draw_line(panel, rows)
    return figure


def _draw_categories(panel: Axes, rows: pd.DataFrame) -> None:
    positions = range(len(rows))
    labels = list(rows["value"])
    panel.vlines(positions, rows["low"], rows["high"], BLUE, linewidth=7, alpha=0.3)
    panel.plot(positions, rows["predicted"], "o", color=BLUE)
    panel.set_xticks(positions, labels, rotation=20, ha="right")
    panel.margins(x=0.2)


def _draw_line(panel: Axes, rows: pd.DataFrame) -> None:
    rows = rows.astype({"value": float}).sort_values("value")
    style = "o-" if len(rows) <= _MAX_MARKERS else "-"
    panel.fill_between(rows["value"], rows["low"], rows["high"], color=BLUE, alpha=0.2, lw=0)
    panel.plot(rows["value"], rows["predicted"], style, color=BLUE, ms=3)


def _map(cells: pd.DataFrame) -> figures.Chart:
    figure, axes = figures.panels(["Predicted", "Width of the 90% interval"])
    cells = cells.assign(width=cells["high"] - cells["low"])
    x_label = cells["x_input"].iloc[0]
    y_label = cells["y_input"].iloc[0]
    for panel, name, colours in ((axes[0], "predicted", "viridis"), (axes[1], "width", "Oranges")):
        grid = cells.pivot(index="y", columns="x", values=name)
        mesh = panel.pcolormesh(grid.columns, grid.index, grid, cmap=colours, rasterized=True)
        panel.figure.colorbar(mesh, ax=panel)
        panel.set(xlabel=x_label, ylabel=y_label)
    return figure
