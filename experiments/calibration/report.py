"""The page that `validate` writes for a machine."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator

from somebus_sim.machines.files import value_text
from somebus_sim.machines.machine import BANDWIDTHS, TIMES, Machine
from somebus_sim.support.errors import counted
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page
from somebus_sim.support.text import listed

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
    "error": "Error",
    "measurements": "Times",
    "median_error": "Median error",
    "worst_error": "Worst error",
    "median_ratio": "Predicted / measured",
    "coverage": "Inside the interval",
    "median_width": "High / low",
}
_PERCENTAGES = [_HEADINGS[name] for name in ("error", "median_error", "worst_error", "coverage")]
_FEW = 4  # names in a sentence
_TERMS = {"High / low": "the high end of a 90% interval over its low end, at the median."}


def render_validation(
    machine: Machine,
    times: pd.DataFrame,
    agreement: pd.DataFrame,
    overall: dict[str, float],
    settings: dict[str, Any],
) -> str:
    """Return the report on the parts of a `MachineValidation` as HTML."""
    page = Page(f"{machine.name} against measurements", settings, _TERMS)
    page.summarize(
        question=(
            f"How well does the machine {machine.name} predict the times of "
            f"{listed(times['operation'].unique(), _FEW)} in {listed(settings['data'], _FEW)}?"
        ),
        finding=f"{_errors_text(overall)} {_direction_text(times)}",
        caveat=_caveat(times),
        trust=" ".join(filter(None, [_fairness(machine, times), _intervals_text(overall)])),
    )
    caption = "The error of each prediction. Below zero, the real machine was slower."
    page.figure(_error_figure(times), caption)

    page.heading("By collective and job")
    page.table(
        _shown(agreement),
        "An error is a share of the measured time. Where no algorithm is named, the library "
        "chose, and the prediction is that of its quickest.",
        percent=_PERCENTAGES,
    )

    page.heading("By size")
    caption = "The time of each collective and job."
    if len(agreement) > _MOST_PANELS:
        caption += f" Only the first {_MOST_PANELS} of {len(agreement)} are drawn."
    page.figure(_size_figure(times), caption)

    page.heading("Largest errors")
    worst = times.loc[times["error"].abs().nlargest(_WORST_SHOWN).index]
    columns = [*_COLLECTIVE, *_JOB, "bytes", "time_us", "predicted_us", "error"]
    caption = "A negative error means that the real machine was slower."
    page.table(_shown(worst[columns]), caption, percent=_PERCENTAGES)

    page.heading("The machine")
    caption = "Its main keys."
    if machine.calibration is not None:
        caption += (
            " The factor bounds a fitted value's 90% interval, upwards and downwards. An "
            "undetermined value is mostly a guess, as no measurement separates it from the others."
        )
    page.table(key_table(machine).rename(columns=str.capitalize), caption)
    return page.render()


def finding(overall: dict[str, float]) -> str:
    """Return the overall scores in words."""
    return f"{_errors_text(overall)} {_intervals_text(overall)}".strip()


def _errors_text(overall: dict[str, float]) -> str:
    count = counted(int(overall["measurements"]), "measured time")
    return (
        f"Across {count}, the median error is {overall['median_error']:.1%}, and the worst is "
        f"{overall['worst_error']:.0%}."
    )


def _direction_text(times: pd.DataFrame) -> str:
    """Say which way most errors go."""
    too_quick = (times["error"] < 0).sum()
    too_slow = (times["error"] > 0).sum()
    side = "quick" if too_quick >= too_slow else "slow"
    count = max(too_quick, too_slow)
    if count == len(times):
        return f"Every prediction is too {side}."
    return f"The prediction is too {side} for {count:,} of them."


def _intervals_text(overall: dict[str, float]) -> str:
    if "coverage" not in overall:
        return ""
    return (
        f"The 90% intervals hold {overall['coverage']:.0%} of the times, and at the median the "
        f"high end is {overall['median_width']:.2f} times the low."
    )


def _caveat(times: pd.DataFrame) -> str:
    """Say where the worst error is, and what was not tested."""
    worst = times.loc[times["error"].abs().idxmax()]
    side = "slower" if worst["error"] < 0 else "quicker"
    nodes = " to ".join(dict.fromkeys(f"{count:,}" for count in times["nodes"].agg(["min", "max"])))
    sizes = " to ".join(dict.fromkeys(map(_size_text, times["bytes"].agg(["min", "max"]))))
    return (
        f"The worst is {worst['operation']} of {_size_text(worst['bytes'])} on "
        f"{counted(worst['nodes'], 'node')}, where the real machine is {side}. Only messages of "
        f"{sizes} and a node count of {nodes} were tested."
    )


def _fairness(machine: Machine, times: pd.DataFrame) -> str:
    if machine.calibration is None:
        return "The machine is not calibrated, so its predictions have no intervals."
    return fitted_caveat(times) or "It is a fair test: the calibration saw none of these times."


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
    return without_empty_labels(table).rename(columns=_HEADINGS)


def _error_figure(times: pd.DataFrame) -> figures.Chart:
    """Draw the errors themselves: among times that span decades, 20% cannot be seen."""
    chart, (panel,) = figures.panels([""])
    names = (times["operation"] + " " + times["algorithm"]).str.strip()
    for name, style in figures.styles(names).items():
        rows = times[names == name]
        style.points(panel, rows["bytes"].clip(lower=1), 100 * rows["error"], markersize=5)
    panel.axhline(0, color=figures.GREY, linewidth=1, label="exact prediction")
    panel.set_ylabel("Error, % of the measured time")
    _label_sizes(panel)
    return chart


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
        panel.fill_between(
            sizes, *ends, color=figures.BLUE, alpha=0.2, linewidth=0, label="90% interval"
        )
    panel.plot(sizes, rows["predicted_us"], color=figures.BLUE, marker="_", label="predicted")
    panel.plot(sizes, rows["time_us"], "o", color=figures.RED, markersize=3, label="measured")
    panel.set(yscale=figures.scale_for(rows["time_us"]), ylabel="Time, µs")
    _label_sizes(panel)


def _label_sizes(panel: Axes) -> None:
    panel.set_xscale("log", base=2)
    panel.set_xlabel("Message size")
    panel.xaxis.set_major_locator(LogLocator(base=2, numticks=5))
    panel.xaxis.set_major_formatter(FuncFormatter(lambda size, _: _size_text(size)))


def _size_text(size: float) -> str:
    for unit in _SIZE_UNITS[:-1]:
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:g} {_SIZE_UNITS[-1]}"
