"""Bar charts. The browser lays them out, so a name of any length or script stays whole."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from somebus_sim.support.reports.cells import brief_text, with_minus
from somebus_sim.support.reports.figures import BLUE, COLOURS


@dataclass(frozen=True)
class Span:
    """A bar or a whisker, in percent of its panel's width."""

    left: float
    width: float
    colour: str


@dataclass(frozen=True)
class Line:
    """One line of a bar chart: a bar or a stack of them, and its value in words."""

    bars: list[Span]
    whisker: Span | None
    value: str

    @property
    def right(self) -> float:
        """Where its value is written."""
        if self.whisker is not None and self.whisker.width > 0:
            return 100  # beside the whisker, it would pass for the end of the interval
        return round(max(span.left + span.width for span in self.bars), 2)


@dataclass(frozen=True)
class BarPanel:
    """Bars on one scale. Each group is a name with its lines."""

    title: str
    groups: list[tuple[str, list[Line]]]
    colours: dict[str, str]
    x_label: str = ""
    y_label: str = ""

    @property
    def longest_value(self) -> int:
        """The number of characters that must fit to the right of the longest bar."""
        drawn = [line for _, lines in self.groups for line in lines if line.right > 0]
        return max((len(line.value) for line in drawn), default=0)


def bars(
    values: pd.DataFrame | pd.Series,
    title: str = "",
    *,
    text: Callable[[float], str] = brief_text,
    stacked: bool = False,
    intervals: tuple[pd.Series, pd.Series] | None = None,
    longest: float | None = None,
    missing: str = "unknown",
) -> BarPanel:
    """Return horizontal bars with a group for each row, and in it a bar for each column.

    `Page.figure` takes one such panel, or a list of them.

    Args:
        values: The numbers. The index names the groups, and the columns are named in the legend.
        title: The panel's title, which should give the unit unless `text` does.
        text: Writes a number beside its bar, as `percent_text` does.
        stacked: Lay a row's bars end to end, and write their sum. None may then be negative.
        intervals: The low and high end of a whisker for each row, if there is one column.
        longest: The value at which the scale ends; by default the largest. What is longer is cut.
        missing: What to write in place of a missing number.
    """
    table = pd.DataFrame(values).astype(float)
    colours = {}
    if isinstance(values, pd.DataFrame):
        colours = {str(name): _fill(position) for position, name in enumerate(table.columns)}
    fills = list(colours.values()) or [BLUE]

    ends = [table.sum(axis=1) if stacked else table, *(intervals or []), [0]]
    numbers = np.concatenate([np.ravel(each).astype(float) for each in ends])
    numbers = numbers[np.isfinite(numbers)]
    scale = _Scale(numbers.min(), numbers.max() if longest is None else longest)

    def words(value: float) -> str:
        return missing if np.isnan(value) else with_minus(text(value))

    groups = []
    for position, (name, row) in enumerate(table.iterrows()):
        whisker = None
        if intervals is not None:
            low, high = intervals
            whisker = scale.span(low.iloc[position], high.iloc[position], "")
        if stacked:
            lines = [_stack(row, fills, scale, words)]
        else:
            lines = []
            for value, fill in zip(row, fills, strict=True):
                lines.append(Line([scale.span(0, value, fill)], whisker, words(value)))
        groups.append((str(name), lines))
    return BarPanel(title, groups, colours)


@dataclass(frozen=True)
class _Scale:
    low: float
    high: float

    def span(self, start: float, stop: float, colour: str) -> Span:
        """Return the span between two values. A missing one counts as zero."""
        ends = np.clip(np.nan_to_num([start, stop]), self.low, self.high)
        left, right = 100 * (np.sort(ends) - self.low) / (self.high - self.low or 1)
        return Span(round(left, 2), round(right - left, 2), colour)


def _stack(row: pd.Series, fills: list[str], scale: _Scale, text: Callable[[float], str]) -> Line:
    spans = []
    start = 0.0
    for value, fill in zip(row.fillna(0), fills, strict=True):
        if value > 0:
            spans.append(scale.span(start, start + value, fill))
        start += value
    return Line(spans or [scale.span(0, 0, "none")], None, text(row.sum(min_count=1)))


def _fill(position: int) -> str:
    """Return a column's colour. Once the colours are used up, they return in paler shades."""
    lap, place = divmod(position, len(COLOURS))
    opacity = 255 // (lap + 1)
    return f"{COLOURS[place]}{opacity:02x}"
