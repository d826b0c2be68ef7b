"""The files that `validate` writes."""

from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.figure import Figure

from somebus_sim.designs.modes import MODES
from somebus_sim.names import MEASURES, label
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

if TYPE_CHECKING:
    from somebus_sim.experiments.paper.validation import Validation

FILES = ("report.html", "metrics.csv", "runs.csv", "run.json")
_TOLERANCE = 1.1  # the laws hold in the steady state, and a short run may break them slightly


def write_validation(found: "Validation", out: StrPath) -> None:
    """Write the report, its two tables and `run.json` into the folder `out`."""
    record = provenance("validate", found.settings)
    write_folder(out, FILES, _page(found), found.agreement, found.runs, record)


def broken_laws(runs: pd.DataFrame) -> pd.DataFrame:
    """Mark the runs that break Little's law or the utilization law by more than 10%.

    No closed queueing network in its steady state could give such results, whatever its routing.
    """
    busy = runs["processor_utilization"]
    round_time = runs["threads"] * runs.get("service_time", 100) / busy
    services = runs["mode"].map({name: len(mode.trips) for name, mode in MODES.items()})
    most_carried = 2 * runs["t_over_r"] * busy  # as if one channel carried both hops of a message
    too_slow = runs["network_latency"] > _TOLERANCE * services * round_time
    too_busy = runs["channel_utilization"] > _TOLERANCE * most_carried
    return pd.DataFrame({"Little's law": too_slow, "The utilization law": too_busy})


def _page(found: "Validation") -> str:
    runs, scores = found.runs, found.agreement.assign(measure=found.agreement["measure"].map(label))
    page = Page("The simulator against measured runs", found.settings)
    errors = scores.query("pattern == 'all' and mode == 'all'").set_index("measure")["median_error"]
    errors = errors.dropna()
    summary = ", ".join(f"{error:.0%} for {name.lower()}" for name, error in errors.items())
    page.open_with(
        f"Over {len(runs):,} runs, simulated with the preset {found.settings['preset']}, the "
        f"median error is {summary or 'unknown, since every measured value is zero'}.",
        _scatter(runs, "pattern"),
        "Each run, by pattern. Where the simulator agrees, a run lies on the line.",
    )
    if repaired := runs["repaired"].sum():
        page.notice(f"In {repaired} rows channel utilization and latency were swapped back.")
    page.heading("Agreement")
    captions = {
        "r2": "R²: 1 is perfect, and below 0 is worse than the mean of the measured values.",
        "median_error": "The median relative error.",
        "median_ratio": "The median of simulated over measured.",
    }
    for score, caption in captions.items():
        table = scores.pivot_table(score, ["pattern", "mode", "runs"], "measure", sort=False)
        page.table(table.reset_index().rename(columns=label), caption)
    page.heading("By mode")
    page.figure(_scatter(runs, "mode"), "Each run, by mode.")
    page.heading("What no steady state explains")
    broken = broken_laws(runs).groupby([runs["pattern"], runs["mode"]], sort=False).sum()
    page.table(
        broken.reset_index().rename(columns=label),
        "Measured runs that break a law by over 10%: a latency longer than a message's whole "
        "round, or channels busier than 2T for each service would make them.",
    )
    return page.render()


def _scatter(runs: pd.DataFrame, coloured_by: str) -> Figure:
    figure, axes = figures.panels([label(measure) for measure in MEASURES])
    palette = figures.colours(runs[coloured_by])
    for panel, measure in zip(axes, MEASURES, strict=True):
        panel.axline((0, 0), slope=1, color="#777", linewidth=1)
        for level, own in runs.groupby(coloured_by, sort=False):
            x, y = own[measure], own[f"{measure}_simulated"]
            panel.scatter(x, y, 9, palette[level], alpha=0.6, lw=0, label=level, rasterized=True)
        panel.set(xlabel="Measured", ylabel="Simulated")
    figures.add_legend(figure)
    return figure
