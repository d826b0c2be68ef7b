"""The report of `explore`."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba

from somebus_sim.experiments.evaluation import display
from somebus_sim.experiments.search.spaces.dimensions import choices_text
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.bars import BarPanel, bars
from somebus_sim.support.reports.cells import exact_text, percent_text
from somebus_sim.support.reports.drawing import tick_text
from somebus_sim.support.reports.figures import BLUE, GREY
from somebus_sim.support.reports.page import Page

if TYPE_CHECKING:
    from somebus_sim.experiments.search.queries.exploration import Exploration

_INPUTS_DRAWN = 12
_TARGETS_DRAWN = 20
_TARGETS_IN_A_NOTEBOOK = 5
_INPUTS_NAMED = 3  # in the opening sentence
_MAX_MARKERS = 16  # a curve with more points is drawn as a plain line
_MAX_TICKS = 6  # an input with no more values gets a tick at each
_ROOM_FOR_INTERVALS = 1.6  # a scale reaches at most this factor beyond the predictions
_FAILING = "likely to fail"
_FAILING_OPACITY = 0.3
_TERMS = {
    "variance": "how much a result differs between designs. Inputs that act together both count, "
    "so their shares can sum to over 100%.",
}


def render_exploration(found: "Exploration") -> str:
    """Return the report as HTML."""
    targets = found.model.targets[:_TARGETS_DRAWN]
    page = _opening(found, targets)
    for target in targets:
        page.heading(target)
        _add_curves(page, found, target)
        _add_map(page, found, target)
    if len(found.model.errors):
        page.heading("The model's errors")
        display.add_errors(page, found.model.errors)
    return page.render()


def notebook_view(found: "Exploration") -> str:
    """Return each input's influence and the response curves, for a notebook."""
    targets = found.model.targets[:_TARGETS_IN_A_NOTEBOOK]
    page = _opening(found, targets)
    for target in targets:
        _add_curves(page, found, target)
    return page.render_for_notebook()


def _opening(found: "Exploration", targets: list[str]) -> Page:
    """Return a page with the summary, each input's influence and the base design."""
    model = found.model
    settings = found.settings | {"choices": choices_text(found.settings["choices"] or {})}
    page = Page("How the results respond", settings, _TERMS)
    page.summarize(
        question=_question(found),
        finding=_finding(found),
        caveat=_caveat(found),
        trust=_trust(found),
    )
    if len(model.targets) > len(targets) or len(found.influence) > _INPUTS_DRAWN:
        page.warning("Not every target and input is drawn; curves.csv and influence.csv hold all.")

    panels = []
    for target in targets:
        shares = found.influence[target].nlargest(_INPUTS_DRAWN)
        panels.append(bars(shares, target, text=percent_text, longest=1))
    page.figure(panels, "The share of the variance that involves each input.")

    units = {column.name: column.unit or "" for column in model.columns}
    values = [f"{name} {exact_text(value)}{units[name]}" for name, value in found.base.items()]
    page.paragraph(f"Curves and maps pass through this design: {', '.join(values)}.")
    return page


def _question(found: "Exploration") -> str:
    file = found.settings["model_file"]
    name = "the pretrained model" if file == "pretrained" else f"the model {file or ''}".strip()
    text = f"Which inputs matter most? Asked of {name}, {display.origin_text(found.model.settings)}"
    if found.settings["choices"]:
        text += f", with {choices_text(found.settings['choices'])}"
    return f"{text}."


def _finding(found: "Exploration") -> str:
    if found.failing_share == 1:
        return "Every design here is likely to fail, so no input's influence is known."
    shares = found.influence.max()
    shares = shares[shares > 0]
    if shares.empty:
        return "No input changes the results."

    parts = []
    strongest_inputs = found.influence[shares.index].idxmax()
    for name in strongest_inputs.value_counts().index[:_INPUTS_NAMED]:
        own = shares[strongest_inputs == name]
        if len(own) == 1:
            share = f"{percent_text(own.max())} of its variance"
            parts.append(f"{own.index[0]} depends most on {name} ({share})")
        else:
            span = f"{percent_text(own.min())} to {percent_text(own.max())} of their variance"
            results = f"{len(own)} of the {len(found.model.targets)} results"
            parts.append(f"{results} depend most on {name} ({span})")
    text = f"In the ranges explored, {', and '.join(parts)}."
    if len(found.model.targets) == 1:
        text += _span_text(found, found.model.targets[0])
    return text


def _span_text(found: "Exploration", target: str) -> str:
    """Say between which values the strongest input moves a target."""
    strongest = found.influence[target].idxmax()
    predicted = found.curves.loc[found.curves["input"] == strongest, "predicted"]
    if predicted.nunique() < 2:
        return ""
    width = predicted.max() - predicted.min()
    span = f"about {_rough_text(predicted.min(), width)} and {_rough_text(predicted.max(), width)}"
    amount = f"{span} {display.unit_of(found.model, target)}".strip()
    ending = ", or makes the run fail" if predicted.isna().any() else ""
    return f" In one typical design, {strongest} moves it between {amount}{ending}."


def _rough_text(value: float, width: float) -> str:
    """Write an end of a predicted span with two digits, or more if the span is narrow."""
    scale = min(abs(value), width) or width
    decimals = 1 - math.floor(math.log10(scale))
    return f"{round(value, decimals):,.12g}"


def _caveat(found: "Exploration") -> str:
    text = "Other ranges would give other shares, and another design other curves."
    if found.failing_share > 0:
        share = percent_text(found.failing_share)
        return f"Of all designs in the ranges, {share} are likely to fail, and are left out. {text}"
    return text


def _trust(found: "Exploration") -> str:
    text = f"These are predictions, not runs. {display.accuracy_text(found.model.errors)}"
    if "failed" in found.model.settings:
        accuracy = percent_text(found.model.settings["failed"]["accuracy"])
        text += f" Whether a run fails was predicted rightly for {accuracy}."
    return text


def _add_curves(page: Page, found: "Exploration", target: str) -> None:
    curves = found.curves[found.curves["target"] == target]
    if curves.empty:
        return
    # An input that does not apply to the base design has no curve.
    influence = found.influence.loc[curves["input"].unique(), target]
    y_label = _label(found, target)
    panels: list[Axes | BarPanel] = []
    for name in influence.nlargest(_INPUTS_DRAWN).index:
        rows = curves[curves["input"] == name]
        if isinstance(rows["value"].iloc[0], str):
            panels.append(_category_bars(rows, f"By {name}"))
        else:
            panel = _curve(rows, f"By {name}")
            panel.set(xlabel=_label(found, name), ylabel=y_label)
            panels.append(panel)
    page.figure(
        panels,
        f"{y_label} as one input varies, with 90% intervals. The strongest input comes first. "
        "Each panel has its own scale, and a very wide interval runs off it.",
    )


def _label(found: "Exploration", name: str) -> str:
    unit = display.unit_of(found.model, name)
    return f"{name}, {unit}" if unit else name


def _limits(rows: pd.DataFrame) -> tuple[float, float]:
    """Return a range that holds the predictions, and as much of their intervals as leaves room."""
    least = rows["predicted"].min()
    most = rows["predicted"].max()
    if least > 0:
        floor = least / _ROOM_FOR_INTERVALS
        ceiling = most * _ROOM_FOR_INTERVALS
    else:
        room = (_ROOM_FOR_INTERVALS - 1) * max(abs(least), abs(most))
        floor = least - room
        ceiling = most + room
    return np.fmax(rows["low"].min(), floor), np.fmin(rows["high"].max(), ceiling)


def _category_bars(rows: pd.DataFrame, title: str) -> BarPanel:
    rows = rows.set_index("value")
    _, top = _limits(rows)
    intervals = (rows["low"], rows["high"])
    longest = np.fmax(top, 0)
    return bars(rows["predicted"], title, intervals=intervals, longest=longest, missing=_FAILING)


def _curve(rows: pd.DataFrame, title: str) -> Axes:
    _, (panel,) = figures.panels([title])
    rows = rows.astype({"value": float}).sort_values("value")
    x = rows["value"].to_numpy()
    band: dict[str, Any] = {"color": BLUE, "alpha": 0.25, "label": "90% interval"}
    if len(rows) <= _MAX_MARKERS:  # nothing is known of the values between these
        panel.vlines(x, rows["low"], rows["high"], linewidth=7, **band)
        panel.plot(x, rows["predicted"], "o:", color=BLUE, markersize=4, label="predicted")
    else:
        panel.fill_between(x, rows["low"], rows["high"], linewidth=0, **band)
        panel.plot(x, rows["predicted"], color=BLUE, label="predicted")
    panel.set_xscale(figures.scale_for(x) if len(rows) <= _MAX_MARKERS else "linear")
    if len(rows) <= _MAX_TICKS:
        panel.set_xticks(x)
    _shade_failures(panel, x, rows["predicted"].isna().to_numpy())

    bottom, top = _limits(rows)
    if bottom < top:
        panel.set_yscale(figures.scale_for([bottom, top]))
        panel.set_ylim(bottom, top)
    elif rows["predicted"].isna().all():
        panel.set_yticks([])
    return panel


def _shade_failures(panel: Axes, x: np.ndarray, is_failing: np.ndarray) -> None:
    """Shade the values that fail, up to halfway to their neighbours."""
    if not is_failing.any():
        return
    edges = np.concatenate([x[:1], (x[:-1] + x[1:]) / 2, x[-1:]])
    panel.fill_between(
        np.repeat(edges, 2)[1:-1],
        0,
        1,
        where=np.repeat(is_failing, 2).tolist(),
        transform=panel.get_xaxis_transform(),
        color=GREY,
        alpha=_FAILING_OPACITY,
        linewidth=0,
        label=_FAILING,
    )


def _add_map(page: Page, found: "Exploration", target: str) -> None:
    cells = found.maps[found.maps["target"] == target]
    if cells["predicted"].isna().all():
        return
    cells = cells.assign(width=cells["high"] - cells["low"])
    x_label = _label(found, cells["x_input"].iloc[0])
    y_label = _label(found, cells["y_input"].iloc[0])
    chart, (of_predictions, of_widths) = figures.panels(["Predicted", "Width of the 90% interval"])
    _draw_map(of_predictions, cells.pivot(index="y", columns="x", values="predicted"), "viridis")
    _draw_map(of_widths, cells.pivot(index="y", columns="x", values="width"), "plasma")
    for panel in chart.axes:
        panel.set(xlabel=x_label, ylabel=y_label)
    page.figure(chart, f"{_label(found, target)} against its two strongest numeric inputs.")


def _draw_map(panel: Axes, grid: pd.DataFrame, colours: str) -> None:
    """Draw a cell for each pair of values, so that the axes show none that was not predicted."""
    layout: dict[str, Any] = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
    image = panel.imshow(grid, cmap=colours, norm=figures.scale_for(grid), **layout)
    panel.figure.colorbar(image)
    is_failing = grid.isna().to_numpy()
    if is_failing.any():
        shade = np.where(is_failing[:, :, None], to_rgba(GREY, _FAILING_OPACITY), 0)
        panel.imshow(shade, **layout)
        panel.fill([], [], color=GREY, alpha=_FAILING_OPACITY, label=_FAILING)
    panel.grid(False)
    _name_cells(panel.xaxis, grid.columns)
    _name_cells(panel.yaxis, grid.index)


def _name_cells(axis: Axis, values: pd.Index) -> None:
    """Put ticks at a few of the cells, with the first and the last among them."""
    count = len(values) if len(values) <= _MAX_TICKS else _MAX_TICKS - 2
    positions = np.linspace(0, len(values) - 1, count).round().astype(int)
    shown = values[positions].to_numpy(float)
    if count < len(values):  # a range, whose ticks need no more digits than its cells' width has
        decimals = -np.floor(np.log10(np.diff(values).min()))
        shown = shown.round(int(decimals))
    axis.set_ticks(positions, [tick_text(value) for value in shown])
