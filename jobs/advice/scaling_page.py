"""The report on how an application scales."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from somebus_sim.jobs.logs.inspection import log_name
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.usage.waste import has_known_end
from somebus_sim.support.errors import counted
from somebus_sim.support.numbers.time_units import TimeUnit
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.cells import percent_text
from somebus_sim.support.reports.page import Page

if TYPE_CHECKING:
    from somebus_sim.jobs.advice.scaling import Scaling

FILES = ("report.html", "scaling.csv", "run.json")
_TERMS = {
    "speedup": "how many times faster a run is than at the smallest size.",
    "efficiency": "the speedup, as a share of what the added processors could give at best.",
}
_FRACTIONS = ("Efficiency", "Efficiency, at least", "Efficiency, at most")
_POINTS_OF_A_CURVE = 60
_MOST_TICKS = 8


def write_scaling(
    scaling: "Scaling", log: JobLog, runs: pd.DataFrame, settings: dict[str, Any], out: StrPath
) -> None:
    """Write the report, its table and `run.json` into the folder `out`."""
    page = Page(f"How the application “{scaling.application}” scales", settings, _TERMS)
    whose = "" if scaling.user is None else f" by {scaling.user}"
    page.summarize(
        question=f"How many processors are worth using for {scaling.application}? These are its "
        f"runs{whose} in {log_name(log)}.",
        finding=finding(scaling),
        caveat=_caveat(scaling, runs),
        trust=_trust(scaling, runs),
    )
    unit = TimeUnit.suiting(scaling.table["observed"])
    caption = "The runs that were used."
    if not scaling.doubt:
        caption = "The runs, and the law that was fitted to them. Each band is its 90% interval."
    page.figure(_figure(scaling, runs, unit), caption)
    page.heading("Each size")
    page.table(_table(scaling, unit), "scaling.csv has every interval.", percent=_FRACTIONS)
    record = provenance("jobs advise scaling", settings)
    write_folder(out, FILES, page.render(), scaling.table, record)


def finding(scaling: "Scaling") -> str:
    """Say how far the application scales, or why its runs do not tell."""
    if scaling.doubt:
        return f"No consistent scaling: {scaling.doubt}."
    smallest, largest = scaling.table["processors"].iloc[[0, -1]]
    if scaling.efficient_up_to is None:
        reach = f"stays above {scaling.threshold:.0%} up to {largest:,} processors, the most seen"
    else:
        beyond = counted(scaling.efficient_up_to, "processor")
        reach = f"falls under {scaling.threshold:.0%} beyond {beyond}, so use no more than that"
    return f"Efficiency, relative to {counted(smallest, 'processor')}, {reach}."


def law_text(scaling: "Scaling") -> str:
    """Name the law with its parameters, such as `Amdahl (5.0% of the work is serial)`."""
    parts = []
    for name, value in scaling.parameters.items():
        if name == "serial":
            parts.append(f"{percent_text(value)} of the work is serial")
        elif name == "overhead":
            parts.append(f"each processor adds {100 * value:.2g}% of the time on one")
        else:
            parts.append(f"{name} {value:.3g}")
    return f"{scaling.law} ({', '.join(parts)})"


def _caveat(scaling: "Scaling", runs: pd.DataFrame) -> str:
    if scaling.doubt:
        text = "No size is advised."
        if runs["user"].nunique() > 1:
            text += " If users run different problems, ask about one user's runs."
        return text
    smallest, largest = scaling.table["processors"].iloc[[0, -1]]
    sizes = np.unique([smallest, scaling.efficient_up_to or largest, largest])
    at_sizes = scaling.fitted_law.figures_at(sizes)
    unit = TimeUnit.suiting(at_sizes["run"])
    first, *larger = at_sizes.to_dict("records")
    sentences = [f"A run takes {unit.text(first['run'])} on {counted(smallest, 'processor')}."]
    for size, row in zip(sizes[1:], larger, strict=True):
        sentences.append(
            f"On {size:,} it takes {unit.text(row['run'])}, and "
            f"{row['cost'] / first['cost']:,.1f} times as many processor-hours."
        )
    return " ".join([*sentences, "Nothing is known beyond these sizes."])


def _trust(scaling: "Scaling", runs: pd.DataFrame) -> str:
    text = f"This rests on {counted(len(runs), 'run')} at {len(scaling.table)} sizes"
    if not scaling.doubt:
        text += f", and on this law: {law_text(scaling)}"
    text += ". A log does not record the size of the problem, which may differ between the runs."
    if not has_known_end(runs).all():
        text += " Runs whose end the log does not give are taken to have completed."
    return text


def _table(scaling: "Scaling", unit: TimeUnit) -> pd.DataFrame:
    rows = scaling.table
    table = pd.DataFrame({"Processors": rows["processors"], "Runs": rows["runs"]})
    table[f"Median run, {unit.symbol}"] = rows["observed"] / unit.seconds
    if scaling.doubt:
        return table
    table[f"By the law, {unit.symbol}"] = rows["run"] / unit.seconds
    table["Speedup"] = rows["speedup"]
    table["Efficiency"] = rows["efficiency"]
    table["Efficiency, at least"] = rows["efficiency_low"]
    table["Efficiency, at most"] = rows["efficiency_high"]
    table["Cost, processor-hours"] = rows["cost"]
    return table


def _figure(scaling: "Scaling", runs: pd.DataFrame, unit: TimeUnit) -> figures.Chart:
    """Plot the runs and, unless there is a doubt, the law in a panel for each of its figures."""
    titles = {
        "efficiency": "Efficiency, %",
        "run": f"Run time, {unit.name}",
        "speedup": "Speedup",
        "cost": "Cost, processor-hours",
    }
    names = ["run"] if scaling.doubt else list(titles)
    figure, axes = figures.panels([titles[name] for name in names])
    panels = dict(zip(names, axes, strict=True))
    sizes = scaling.table["processors"]

    times = panels["run"]
    lengths = runs["run"] / unit.seconds
    cloud: dict[str, Any] = {"s": 8, "c": figures.GREY, "alpha": 0.5, "rasterized": True}
    times.scatter(runs["processors"], lengths, label="one run", **cloud)
    medians = scaling.table["observed"] / unit.seconds
    times.plot(sizes, medians, "o", color=figures.RED, label="median of the runs")
    times.set_yscale("log")
    if not scaling.doubt:
        _draw_law(scaling, panels, unit)

    ticks = sizes[:: len(sizes) // _MOST_TICKS + 1]
    for panel in axes:
        panel.set(xscale="log", xlabel="Processors")
        panel.set_xticks(ticks, ticks)
        panel.set_xticks([], minor=True)
    return figure


def _draw_law(scaling: "Scaling", panels: dict[str, Axes], unit: TimeUnit) -> None:
    law = scaling.fitted_law
    sizes = np.geomspace(law.sizes[0], law.sizes[-1], _POINTS_OF_A_CURVE)
    curves = law.figures_at(sizes)
    factors = {"run": 1 / unit.seconds, "efficiency": 100}
    for name, panel in panels.items():
        shown = curves * factors.get(name, 1)
        panel.plot(sizes, shown[name], color=figures.BLUE, label="fitted law")
        low = shown[f"{name}_low"]
        high = shown[f"{name}_high"]
        panel.fill_between(sizes, low, high, color=figures.BLUE, alpha=0.2)

    efficiency = panels["efficiency"]
    label = "least efficiency accepted"
    efficiency.axhline(100 * scaling.threshold, color=figures.GREY, linestyle="--", label=label)
    efficiency.set_ylim(bottom=0)
