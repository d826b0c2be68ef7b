"""Figures, drawn without pyplot so that they need no display and touch no global state."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from somebus_sim.support.text import visible

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED = _COLOURS[:2]
_GROUP_WIDTH = 0.8  # of the distance between two groups of bars
_MOST_MARKERS = 14  # on one line; more would hide it


def literal(text: object) -> str:
    """Escape text, so that Matplotlib does not read it as mathematics."""
    return visible(str(text)).replace("$", r"\$")


def colours(names: Iterable[str]) -> dict[str, str]:
    """Give each distinct name a colour, in order of first appearance."""
    return {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(dict.fromkeys(names))}


def panels(titles: Sequence[str], columns: int = 3) -> tuple[Figure, list[Axes]]:
    """Return a figure with a grid of panels, one for each title, and the list of those panels."""
    columns = min(columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    size = (7.2, 3.8) if len(titles) == 1 else (3.6 * columns, 3.1 * rows)
    figure = Figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(rows, columns, number + 1) for number in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(literal(title), fontsize=11)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    return figure, axes


def add_legend(figure: Figure) -> None:
    """Add one legend below the figure, for the labels of all its panels."""
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    style: dict[str, Any] = {"ncols": 6, "frameon": False, "markerscale": 1.5}
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", **style)


def draw_lines(panel: Axes, rows: pd.DataFrame, x: str, y: str, palette: dict[str, str]) -> None:
    """Plot `y` against `x` for each `model`. A model with one point gets a horizontal line."""
    for model, line in rows.groupby("model", sort=False):
        style: dict[str, Any] = {"color": palette[model], "label": literal(model)}
        if len(line) == 1:
            panel.axhline(line[y].iloc[0], linestyle="--", **style)
        else:
            marker = "o" if len(line) <= _MOST_MARKERS else ""
            panel.plot(line[x], line[y], marker=marker, markersize=3, **style)


def grouped_bars(values: pd.DataFrame, label: str, palette: dict[str, str]) -> Figure:
    """Return a bar chart with a group for each row, and in it a bar for each column."""
    figure, (panel,) = panels([""])
    figure.set_figwidth(10)
    width = _GROUP_WIDTH / len(values.columns)
    left_edges = np.arange(len(values)) - _GROUP_WIDTH / 2
    for position, (name, column) in enumerate(values.items()):
        centres = left_edges + (position + 0.5) * width
        bars = panel.bar(centres, column, width, color=palette[name], label=literal(name))
        panel.bar_label(bars, fmt="%.0f", fontsize=8)
    panel.set_xticks(range(len(values)), [literal(name) for name in values.index])
    panel.set_ylabel(label)
    add_legend(figure)
    return figure


def actual_against_predicted(by_title: dict[str, pd.DataFrame], colour: str) -> Figure:
    """Return a scatter plot of `predicted` against `actual` for each titled table."""
    figure, axes = panels(list(by_title))
    for panel, rows in zip(axes, by_title.values(), strict=True):
        ends = [rows["actual"].min(), rows["actual"].max()]
        panel.plot(ends, ends, color="#777", linewidth=1)
        style: dict[str, Any] = {"s": 9, "c": colour, "alpha": 0.5, "linewidths": 0}
        panel.scatter(rows["actual"], rows["predicted"], rasterized=True, **style)
        panel.set(xlabel="Actual", ylabel="Predicted")
    return figure


def share_bars(shares: pd.DataFrame) -> Figure:
    """Draw fractions as percentages, with a panel for each column and a bar for each row."""
    figure, axes = panels(list(shares))
    for panel, (_, column) in zip(axes, shares.items(), strict=True):
        bars = panel.barh([literal(name) for name in column.index], 100 * column, color=BLUE)
        panel.bar_label(bars, fmt="%.0f", fontsize=8, padding=2)
        panel.set(xlim=(0, 110), xlabel="%")
        panel.invert_yaxis()
    return figure
