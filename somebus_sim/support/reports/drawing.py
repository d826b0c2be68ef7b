"""Turn Matplotlib's panels into pictures that read well on a phone, in the dark and on paper.

A picture holds only the data and the ticks. Titles, axis labels and the legend become text of the
page, where the browser wraps them and has a font for every script.
"""

import io
import re
import warnings
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.collections import Collection, LineCollection, PathCollection
from matplotlib.colors import to_hex, to_rgba
from matplotlib.container import Container
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.ticker import (
    FixedLocator,
    FuncFormatter,
    LogFormatter,
    LogLocator,
    MaxNLocator,
    NullLocator,
    ScalarFormatter,
)

from somebus_sim.support.text import visible

INK = "#1c2430"
"""The colour of text. What is drawn in it turns light in the dark theme, unless rasterized."""
RULE = "#d8dde5"
"""The colour of grid lines, which follows the theme likewise."""
FONT_POINTS = 9
"""The size of a picture's text, which comes to about 12 pixels on a phone."""
PANEL_INCHES = (3.5, 2.4)
"""The size of a picture that fills a phone's width."""

_WIDE_INCHES = (7.6, 3.0)  # of the second picture that a lone panel gets, for a larger screen
_RASTER_DPI = 170
_MOST_TICKS = 5
_LETTERS_ON_AN_AXIS = 36  # side by side, below a phone's picture
_FEW_DECADES = 100  # a logarithmic axis that spans less also gets ticks at 2 and 5
_ONE_DECADE = 10  # and one that spans less than this gets evenly spaced numbers
_SVG_STYLE: Any = {"svg.hashsalt": "somebus", "svg.fonttype": "none"}  # the same page on every run
_NO_METADATA = dict.fromkeys(["Date", "Creator", "Format", "Type"])
_THEME_COLOURS = {INK: "--ink", "#000000": "--ink", RULE: "--rule", "#ffffff": "--paper"}
_AUTOMATIC_LABEL = re.compile(r"(_child\d+|_container\d+|_nolegend_)?")
_DASHES = {"--": "6 3", ":": "1.5 2.5", "-.": "7 2.5 1.5 2.5"}
_KEY_CENTRE = (16, 7)  # of a legend's small picture, in pixels
_KEY_MARKER_PIXELS = 7
_WIDEST_LINE = 4  # points; a wider one looks like a bar
_PATH_COMMANDS = {Path.MOVETO: "M", Path.LINETO: "L", Path.CURVE3: "Q", Path.CURVE4: "C"}


@dataclass(frozen=True)
class Picture:
    """A drawn panel. `wide_svg` replaces `svg` on a large screen, if there is one."""

    title: str
    x_label: str
    y_label: str
    svg: Markup
    wide_svg: Markup | None


def draw(panel: Axes, is_alone: bool) -> Picture:
    """Draw a panel, which has a figure to itself."""
    title = panel.get_title()
    x_label = panel.get_xlabel()
    y_label = panel.get_ylabel()
    panel.set(title="", xlabel="", ylabel="")
    for axes in panel.figure.axes:  # a colour bar has axes too
        axes.tick_params(labelsize=FONT_POINTS)
        _choose_ticks(axes.xaxis)
        _choose_ticks(axes.yaxis)
    for text in panel.figure.findobj(Text):
        text.set_parse_math(False)
        text.set_fontsize(max(float(text.get_fontsize()), FONT_POINTS))

    description = ", ".join(filter(None, [title, y_label, x_label])) or "Chart"
    svg = _svg(panel, description)
    wide_svg = None
    if is_alone:
        panel.figure.set_size_inches(_WIDE_INCHES)  # type: ignore[union-attr]
        wide_svg = _svg(panel, description)
    return Picture(title, x_label, y_label, svg, wide_svg)


def _choose_ticks(axis: Axis) -> None:
    """Give an axis plain numbers, such as 20k, unless its ticks were chosen by hand."""
    formatter = axis.get_major_formatter()
    is_logarithmic = axis.get_scale() == "log"
    is_numbered = isinstance(formatter, LogFormatter | ScalarFormatter)
    if is_numbered:
        axis.set_major_formatter(FuncFormatter(lambda value, _: tick_text(value)))
    if axis.get_scale() != "linear":
        axis.set_minor_locator(NullLocator())
    if is_logarithmic and axis.isDefault_majloc:
        low, high = sorted(axis.get_view_interval())
        if high < _ONE_DECADE * low:
            axis.set_major_locator(MaxNLocator(_MOST_TICKS, steps=[1, 2, 5, 10]))
        elif high < _FEW_DECADES * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=2 * _MOST_TICKS))
        else:
            axis.set_major_locator(LogLocator(numticks=_MOST_TICKS + 1))
    if is_numbered and isinstance(axis, XAxis):
        _thin_out(axis)


def _thin_out(axis: XAxis) -> None:
    """Drop each tick whose number would run into that of its left neighbour."""
    ends = np.sort(axis.get_view_interval())
    ticks = np.sort(axis.get_majorticklocs())
    ticks = ticks[(ends[0] <= ticks) & (ticks <= ends[1])]
    scale = axis.get_transform().transform
    left, right = scale(ends)
    places = _LETTERS_ON_AN_AXIS * (scale(ticks) - left) / (right - left)
    kept = []
    free_from = -np.inf
    for tick, place in zip(ticks, places, strict=True):
        half_width = (len(tick_text(tick)) + 1) / 2
        if place - half_width >= free_from:
            kept.append(tick)
            free_from = place + half_width
    if len(kept) < len(ticks):
        axis.set_major_locator(FixedLocator(kept))


def tick_text(value: float) -> str:
    """Write a tick's number briefly: 0.25, 1,500, 20k or 3M."""
    size = abs(value)
    for factor, suffix, start in ((1e9, "G", 1e9), (1e6, "M", 1e6), (1e3, "k", 1e4)):
        if start <= size < 1e12:
            return f"{value / factor:.10g}{suffix}"
    return f"{value + 0:,.10g}"


def _svg(panel: Axes, description: str) -> Markup:
    """Return the panel's figure as an element of a page."""
    file = io.StringIO()
    with matplotlib.rc_context(_SVG_STYLE), warnings.catch_warnings():
        # The browser draws the letters, so Matplotlib's font need not have them.
        warnings.filterwarnings("ignore", "Glyph .* missing from|.* does not support .* natively")
        panel.figure.savefig(  # type: ignore[union-attr]
            file, format="svg", dpi=_RASTER_DPI, metadata=_NO_METADATA, transparent=True
        )
    document = file.getvalue()
    view_box = re.findall(r'viewBox="([^"]*)"', document)[0]
    body = document.partition("</defs>")[2]  # what comes before would style the whole page
    body = re.sub(r'<g id="[^"]*"', "<g", body)  # every picture has the same ones
    body = re.sub(r"font-family: [^;\"]*;? ?", "", body)
    body = re.sub(r"<text ", '<text fill="currentColor" ', body)
    body = re.sub(r'style="[^"]*"', lambda match: _themed(match[0]), body)
    body = re.sub(r"\s*\n\s*", " ", body)
    start = Markup('<svg viewBox="{}" role="img" aria-label="{}">').format(view_box, description)
    return start + Markup(visible(body))  # Matplotlib has escaped its texts


def _themed(style: str) -> str:
    """Replace the colours that differ between the light and the dark theme by variables."""
    for colour, variable in _THEME_COLOURS.items():
        style = style.replace(colour, f"var({variable})")
    return style


def legend(panel: Axes) -> dict[str, Markup]:
    """Return each label in a panel, with a small picture of how its data are drawn."""
    keys = {}
    artists: list[Any] = [*panel.lines, *panel.collections, *panel.patches, *panel.containers]
    for artist in artists:
        name = str(artist.get_label() or "")
        # Matplotlib's own legend would drop any name that starts with an underscore.
        if not _AUTOMATIC_LABEL.fullmatch(name) and name not in keys:
            keys[name] = _key(artist)
    return keys


def _key(artist: Artist | Container) -> Markup:
    if isinstance(artist, Container):  # of bars, or of a line with error bars
        return _key(artist.get_children()[0])
    if isinstance(artist, Line2D):
        return _line_key(artist)
    if isinstance(artist, LineCollection) and np.max(artist.get_linewidth()) > _WIDEST_LINE:
        return area_key(_colour(artist.get_edgecolor()))
    if isinstance(artist, LineCollection):
        return _key_picture(_stroke(_colour(artist.get_edgecolor()), "-"))
    if isinstance(artist, PathCollection):
        edge = _colour(artist.get_edgecolor())
        return _key_picture(_marker(artist.get_paths()[0], _colour(artist.get_facecolor()), edge))
    if isinstance(artist, Collection):
        return area_key(_colour(artist.get_facecolor()))
    return area_key(_colour([artist.get_facecolor()]))  # type: ignore[attr-defined]


def area_key(colour: str) -> Markup:
    """Return the legend's picture for a bar or a band."""
    return _key_picture(f'<rect x="6" y="1" width="20" height="12" style="fill: {colour}"/>')


def _line_key(line: Line2D) -> Markup:
    colour = _colour([line.get_color()])
    shapes = ""
    if line.get_linestyle() != "None":
        shapes += _stroke(colour, str(line.get_linestyle()))
    marker = MarkerStyle(line.get_marker())
    outline = marker.get_path().transformed(marker.get_transform())
    shapes += _marker(outline, _colour([line.get_markerfacecolor()]), colour)
    return _key_picture(shapes)


def _stroke(colour: str, line_style: str) -> str:
    dashes = _DASHES.get(line_style, "none")
    style = f"stroke: {colour}; stroke-width: 2; stroke-dasharray: {dashes}"
    return f'<path d="M0 7H32" style="{style}"/>'


def _marker(outline: Path, fill: str, edge: str) -> str:
    """Draw a marker, whose outline is about one unit wide, in the middle of a legend's picture."""
    steps = []
    for coordinates, command in outline.iter_segments(simplify=False):
        if command == Path.CLOSEPOLY:
            steps.append("Z")
        else:
            points = coordinates.reshape(-1, 2) * (1, -1) * _KEY_MARKER_PIXELS + _KEY_CENTRE
            steps.append(_PATH_COMMANDS[command] + " ".join(f"{x:.1f}" for x in points.flat))
    if not steps:
        return ""
    return f'<path d="{"".join(steps)}" style="fill: {fill}; stroke: {edge}"/>'


def _colour(colours: Any) -> str:
    """Return the first of some colours, as a style sheet writes it."""
    if len(colours) == 0:
        return "none"
    return to_hex(colours[0], keep_alpha=to_rgba(colours[0])[3] < 1)


def _key_picture(shapes: str) -> Markup:
    return Markup(f'<svg width="32" height="14" aria-hidden="true">{_themed(shapes)}</svg>')
