"""The page that `validate` writes for a machine."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from somebus_sim.machines.files import value_text
from somebus_sim.machines.machine import BANDWIDTHS, TIMES, Machine
from somebus_sim.support.errors import counted
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

_COLLECTIVE = ["operation", "algorithm"]
_JOB = ["nodes", "ranks_per_node", "shape"]
_MOST_PANELS = 36
_WORST_SHOWN = 10
_SIZE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_HEADINGS = {
    "operation": "Operation",
    "algorithm": "Algorithm",
    "nodes": "Nodes",
    "ranks_per_node": "Ranks a node",
    "shape": "Shape",
    "bytes": "Bytes",
    "time_us": "Measured, µs",
    "predicted_us": "Predicted, µs",
    "error": "Error, %",
    "measurements": "Times",
    "median_error": "Median error, %",
    "worst_error": "Worst error, %",
    "median_ratio": "Predicted / measured",
    "coverage": "Inside the interval, %",
    "median_width": "High / low",
}
_PERCENTAGES = ["error", "median_error", "worst_error", "coverage"]


def render_validation(
    machine: Machine,
    times: pd.DataFrame,
    agreement: pd.DataFrame,
    overall: dict[str, float],
    settings: dict[str, Any],
) -> str:
    """Return the report on the parts of a `MachineValidation` as HTML."""
    page = Page(f"{machine.name} against measurements", settings)
    page.summarize(
        question="How well are the measured times predicted?",
        finding=finding(overall),
        caveat="Only the measured jobs and sizes are tested.",
        trust="The errors are against measurements.",
    )
    page.figure(
        _agreement_figure(times),
        "Each point is one measurement. On the line, the prediction is exact.",
    )
    caveat = fitted_caveat(times)
    if caveat:
        page.notice(caveat)

    page.heading("By collective and job")
    page.table(
        _shown(agreement),
        "An error is a share of the measured time. Where no algorithm is named, the library "
        "chose, and the prediction is that of its quickest.",
    )

    page.heading("By size")
    caption = "Points are measured and lines are predicted. A band is a 90% interval."
    if len(agreement) > _MOST_PANELS:
        caption += f" Only the first {_MOST_PANELS} of {len(agreement)} are drawn."
    page.figure(_size_figure(times), caption)

    page.heading("Largest errors")
    worst = times.loc[times["error"].abs().nlargest(_WORST_SHOWN).index]
    columns = [*_COLLECTIVE, *_JOB, "bytes", "time_us", "predicted_us", "error"]
    page.table(_shown(worst[columns]), "A negative error means that the real machine was slower.")

    page.heading("The machine")
    page.table(
        key_table(machine).rename(columns=str.capitalize),
        "The factor bounds a fitted value's 90% interval, upwards and downwards. An undetermined "
        "value is mostly a guess, as no measurement separates it from the others.",
    )
    return page.render()


def finding(overall: dict[str, float]) -> str:
    """Return the overall scores in words."""
    count = counted(int(overall["measurements"]), "measured time")
    text = (
        f"Over {count}, the median error is {overall['median_error']:.1%}, and the worst is "
        f"{overall['worst_error']:.0%}."
    )
    if "coverage" in overall:
        text += (
            f" The 90% intervals hold {overall['coverage']:.0%} of them, and at the median the "
            f"high end is {overall['median_width']:.2f} times the low."
        )
    return text


def fitted_caveat(times: pd.DataFrame) -> str:
    """Return a sentence on the measurements that are no fair test, if there are any."""
    if "was_fitted" not in times or not times["was_fitted"].any():
        return ""
    text = (
        f"The machine was calibrated on the jobs and sizes of {times['was_fitted'].sum():,} of "
        "these times, so they do not test its predictions."
    )
    other_errors = times["error"][~times["was_fitted"]]
    if len(other_errors):
        text += f" The median error of the others is {other_errors.abs().median():.1%}."
    return text


def key_table(machine: Machine) -> pd.DataFrame:
    """Return the machine's main keys with their values, and how well each is known."""
    values = {
        "topology": str(machine.topology),
        "library": machine.library or "any",
        "ports": str(machine.ports or "one for each rank"),
    }
    for key in BANDWIDTHS + TIMES:
        if key == "link_bandwidth" and machine.link_bandwidth is None:
            values[key] = "as a node's ports"
        elif getattr(machine, key):
            values[key] = value_text(key, getattr(machine, key), digits=3)
    table = pd.DataFrame({"key": list(values), "value": list(values.values())})
    if machine.calibration is None:
        return table

    factors = dict(machine.calibration.uncertainty)
    undetermined = machine.calibration.undetermined
    table["factor"] = [f"{factors[key]:.2f}" if key in factors else "" for key in values]
    table["note"] = ["undetermined" if key in undetermined else "" for key in values]
    return table


def without_empty_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out the algorithm and the shape if no row has one."""
    empty = [name for name in ("algorithm", "shape") if (table[name] == "").all()]
    return table.drop(columns=empty)


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    percentages = {name: 100 * table[name] for name in _PERCENTAGES if name in table}
    return without_empty_labels(table.assign(**percentages)).rename(columns=_HEADINGS)


def _agreement_figure(times: pd.DataFrame) -> figures.Chart:
    figure, (panel,) = figures.panels([""])
    ends = [times["time_us"].min(), times["time_us"].max()]
    panel.plot(ends, ends, color="#777", linewidth=1)
    names = (times["operation"] + " " + times["algorithm"]).str.strip()
    for name, look in figures.styles(names).items():
        rows = times[names == name]
        style: dict[str, Any] = {"s": 14, "color": look.colour, "alpha": 0.7, "linewidths": 0}
        panel.scatter(rows["time_us"], rows["predicted_us"], label=name, rasterized=True, **style)
    panel.set(xscale="log", yscale="log", xlabel="Measured, µs", ylabel="Predicted, µs")
    return figure


def _size_figure(times: pd.DataFrame) -> figures.Chart:
    """Draw time against size, in a panel for each collective and job."""
    by_title = {}
    for labels, rows in times.groupby([*_COLLECTIVE, *_JOB], sort=False):
        operation, algorithm, nodes, ranks_per_node, shape = labels
        job = f"{shape or counted(nodes, 'node')}, {counted(ranks_per_node, 'rank')} on each"
        by_title[f"{operation} {algorithm}\n{job}"] = rows.sort_values("bytes")
    titles = list(by_title)[:_MOST_PANELS]
    figure, panels = figures.panels(titles)
    for panel, title in zip(panels, titles, strict=True):
        _draw_series(panel, by_title[title])
    return figure


def _draw_series(panel: Axes, rows: pd.DataFrame) -> None:
    sizes = rows["bytes"].clip(lower=1)
    if "inside" in rows:
        ends = (rows["predicted_us_low"], rows["predicted_us_high"])
        panel.fill_between(sizes, *ends, color=figures.BLUE, alpha=0.2, linewidth=0)
    panel.plot(sizes, rows["predicted_us"], color=figures.BLUE, marker="_")
    panel.plot(sizes, rows["time_us"], "o", color=figures.RED, markersize=3)
    panel.set_xscale("log", base=2)
    panel.set(yscale="log", ylabel="Time, µs")
    panel.locator_params(axis="x", numticks=5)
    panel.xaxis.set_major_formatter(FuncFormatter(lambda size, _: _size_text(size)))
    panel.minorticks_off()


def _size_text(size: float) -> str:
    for unit in _SIZE_UNITS[:-1]:
        if size < 1024:
            return f"{size:g} {unit}"
        size /= 1024
    return f"{size:g} {_SIZE_UNITS[-1]}"
