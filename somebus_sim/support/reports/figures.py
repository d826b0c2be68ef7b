"""Charts of lines and points, drawn without pyplot so that they touch no global state."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from somebus_sim.support.reports.drawing import FONT_POINTS, INK, PANEL_INCHES, RULE

# These follow Okabe and Ito's colours for colour-blind readers, with a brightness that stands out
# from both a white and a dark page.
COLOURS = ("#1f7fc9", "#d55e00", "#009e73", "#c9669f", "#b88a00", "#8a6fdf", "#7d8794")
BLUE = COLOURS[0]
RED = COLOURS[1]
GREEN = COLOURS[2]
GREY = COLOURS[-1]
# The three counts have no common factor, so 7 × 4 × 9 names get different styles.
_DASHES = ("-", "--", ":", "-.")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*", "<")
_MARKER_POINTS = 3.5
_MOST_MARKERS = 14  # on one line; more would hide it
_WIDE_RATIO = 30  # positive values that span more than this get a logarithmic scale


@dataclass(frozen=True)
class Chart:
    """Panels that a page shows side by side, or on a phone one below the other.

    Whatever has a `label=` in any of them is named in the chart's legend.
    """

    axes: list[Axes]


@dataclass(frozen=True)
class Style:
    """How the data of one name are drawn."""

    name: str
    colour: str
    dashes: str
    marker: str

    def line(self, panel: Axes, x: ArrayLike, y: ArrayLike, **options: Any) -> None:
        """Draw a line with a few markers, and name it in the legend."""
        options.setdefault("markevery", np.size(x) // _MOST_MARKERS + 1)
        self._plot(panel, x, y, options)

    def points(self, panel: Axes, x: ArrayLike, y: ArrayLike, **options: Any) -> None:
        """Draw points without a line, and name them in the legend."""
        cloud = {"linestyle": "", "alpha": 0.6, "markeredgewidth": 0, "rasterized": True}
        self._plot(panel, x, y, cloud | options)

    def _plot(self, panel: Axes, x: ArrayLike, y: ArrayLike, options: dict[str, Any]) -> None:
        own: dict[str, Any] = {
            "label": self.name,
            "color": self.colour,
            "linestyle": self.dashes,
            "marker": self.marker,
            "markersize": _MARKER_POINTS,
        }
        panel.plot(x, y, **(own | options))


def styles(names: Iterable[str]) -> dict[str, Style]:
    """Give each distinct name a style of its own, in order of first appearance."""
    by_name = {}
    for position, name in enumerate(dict.fromkeys(names)):
        lap, place = divmod(position, len(COLOURS))
        dashes = _DASHES[lap % len(_DASHES)]
        marker = _MARKERS[position % len(_MARKERS)]
        by_name[name] = Style(str(name), COLOURS[place], dashes, marker)
    return by_name


def panels(titles: Sequence[str]) -> tuple[Chart, list[Axes]]:
    """Return a chart with a panel for each title, and the list of those panels."""
    axes = []
    for title in titles:
        panel = Figure(figsize=PANEL_INCHES, layout="constrained").add_subplot()
        panel.set_title(str(title))
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=FONT_POINTS, colors=INK)
        panel.grid(color=RULE, linewidth=0.6)
        panel.set_axisbelow(True)
        axes.append(panel)
    return Chart(axes), axes


def scale_for(values: ArrayLike) -> Literal["log", "linear"]:
    """Return the scale on which the values can be seen: logarithmic if they differ very much."""
    numbers = np.asarray(values, dtype=float)
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) and numbers.min() > 0 and numbers.max() > _WIDE_RATIO * numbers.min():
        return "log"
    return "linear"


def whole_ticks(axis: Axis) -> None:
    """Put an axis's ticks at round whole numbers, as for a count."""
    axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))


def draw_lines(panel: Axes, rows: pd.DataFrame, x: str, y: str, palette: dict[str, Style]) -> None:
    """Plot `y` against `x` for each `model`. A model with one point gets a horizontal line."""
    for model, line in rows.groupby("model", sort=False):
        style = palette[model]
        if len(line) == 1:
            panel.axhline(line[y].iloc[0], linestyle="--", color=style.colour, label=style.name)
        else:
            style.line(panel, line[x], line[y])


def draw_diagonal(panel: Axes, values: ArrayLike, name: str) -> None:
    """Give both axes the scale that suits these values, and draw the line on which x equals y."""
    scale = scale_for(values)
    panel.set(xscale=scale, yscale=scale)
    numbers = pd.Series(np.ravel(values), dtype=float)
    ends = [numbers.min(), numbers.max()]
    panel.plot(ends, ends, color=GREY, linewidth=1, label=name)


def actual_against_predicted(by_title: dict[str, pd.DataFrame], colour: str = BLUE) -> Chart:
    """Return a scatter plot of `predicted` against `actual` for each titled table."""
    chart, axes = panels(list(by_title))
    for panel, rows in zip(axes, by_title.values(), strict=True):
        style: dict[str, Any] = {"s": 9, "c": colour, "alpha": 0.5, "linewidths": 0}
        panel.scatter(rows["actual"], rows["predicted"], rasterized=True, **style)
        draw_diagonal(panel, rows[["actual", "predicted"]], "exact prediction")
        panel.set(xlabel="Actual", ylabel="Predicted")
    return chart
