"""Figures, drawn without pyplot so that they need no display and touch no global state."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED = _COLOURS[:2]


def literal(text: object) -> str:
    """Text that Matplotlib will not take for mathematics."""
    return str(text).replace("$", r"\$")


def colours(names: Iterable[str]) -> dict[str, str]:
    return {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(dict.fromkeys(names))}


def panels(titles: Sequence[str], columns: int = 3) -> tuple[Figure, list[Axes]]:
    columns = min(columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    size = (7.2, 3.8) if len(titles) == 1 else (3.6 * columns, 3.1 * rows)
    figure = Figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(literal(title), fontsize=11)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    return figure, axes


def add_legend(figure: Figure) -> None:
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(
        entries.values(),
        entries.keys(),
        loc="outside lower center",
        ncols=6,
        frameon=False,
        markerscale=1.5,
    )


def draw_lines(panel: Axes, rows: pd.DataFrame, x: str, y: str, palette: dict[str, str]) -> None:
    """A line for each `model`; a model with one point is drawn as a level."""
    for model, line in rows.groupby("model", sort=False):
        style: dict[str, Any] = {"color": palette[model], "label": literal(model)}
        if len(line) == 1:
            panel.axhline(line[y].iloc[0], linestyle="--", **style)
        else:
            panel.plot(
                line[x], line[y], marker="o" if len(line) < 15 else "", markersize=3, **style
            )


def grouped_bars(values: pd.DataFrame, label: str, palette: dict[str, str]) -> Figure:
    """A group for each row and a bar for each column."""
    figure, (panel,) = panels([""])
    figure.set_figwidth(10)
    width = 0.8 / len(values.columns)
    for place, (name, column) in enumerate(values.items()):
        centres = np.arange(len(values)) - 0.4 + (place + 0.5) * width
        bars = panel.bar(centres, column, width, color=palette[name], label=literal(name))
        panel.bar_label(bars, fmt="%.0f", fontsize=8)
    panel.set_xticks(range(len(values)), [literal(name) for name in values.index])
    panel.set_ylabel(label)
    add_legend(figure)
    return figure


def actual_against_predicted(by_title: dict[str, pd.DataFrame], colour: str) -> Figure:
    figure, axes = panels(list(by_title))
    for panel, rows in zip(axes, by_title.values(), strict=True):
        ends = [rows["actual"].min(), rows["actual"].max()]
        panel.plot(ends, ends, color="#777", linewidth=1)
        panel.scatter(
            rows["actual"], rows["predicted"], 9, colour, alpha=0.5, linewidths=0, rasterized=True
        )
        panel.set(xlabel="Actual", ylabel="Predicted")
    return figure


def share_bars(shares: pd.DataFrame) -> Figure:
    """A panel for each column, with a bar in percent for each row."""
    figure, axes = panels(list(shares))
    for panel, (_, column) in zip(axes, shares.items(), strict=True):
        bars = panel.barh([literal(name) for name in column.index], 100 * column, color=BLUE)
        panel.bar_label(bars, fmt="%.0f", fontsize=8, padding=2)
        panel.set(xlim=(0, 110), xlabel="%")
        panel.invert_yaxis()
    return figure
