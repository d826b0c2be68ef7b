"""The files that `validate` writes."""

from typing import TYPE_CHECKING

import pandas as pd

from somebus_sim.design.design import Design
from somebus_sim.design.modes import MODES
from somebus_sim.names import MEASURES, label
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

if TYPE_CHECKING:
    from somebus_sim.experiments.paper.validation import Validation

FILES = ("report.html", "metrics.csv", "runs.csv", "run.json")
_LAW_TOLERANCE = 1.1  # the laws hold in the steady state, and a short run may break them slightly
_SCORE_CAPTIONS = {
    "r2": "R²: 1 is perfect, and below 0 is worse than the mean of the measured values.",
    "median_error": "The median relative error.",
    "median_ratio": "The median of simulated over measured.",
}


def write_validation(validation: "Validation", out: StrPath) -> None:
    """Write the report, its two tables and `run.json` into the folder `out`."""
    record = provenance("validate", validation.settings)
    write_folder(out, FILES, _page(validation), validation.agreement, validation.runs, record)


def broken_laws(runs: pd.DataFrame) -> pd.DataFrame:
    """Mark the runs that break Little's law or the utilization law by more than 10%.

    No closed queueing network in its steady state could give such results, whatever its routing.
    """
    utilization = runs["processor_utilization"]
    service_time = runs.get("service_time", Design.service_time)

    # Little's law gives the time from one service of a message to its next. A latency covers at
    # most one such time for each of the mode's trips.
    time_between_services = runs["threads"] * service_time / utilization
    trips = runs["mode"].map({name: len(mode.trips) for name, mode in MODES.items()})
    is_too_slow = runs["network_latency"] > _LAW_TOLERANCE * trips * time_between_services

    # Each service sends one message. At worst, one channel carries both of its hops.
    max_channel_utilization = 2 * runs["t_over_r"] * utilization
    is_too_busy = runs["channel_utilization"] > _LAW_TOLERANCE * max_channel_utilization

    return pd.DataFrame({"Little's law": is_too_slow, "The utilization law": is_too_busy})


def _page(validation: "Validation") -> str:
    runs = validation.runs
    scores = validation.agreement.assign(measure=validation.agreement["measure"].map(label))
    page = Page("The simulator against measured runs", validation.settings)
    page.summarize(
        question="Does the simulator agree with these runs?",
        finding=f"Over {len(runs):,} runs, simulated with the preset {validation.settings['preset']}, the "
        f"median error is {_overall_errors(scores)}.",
        caveat="Single runs differ by more than the median.",
        trust="Each run was simulated again.",
    )
    page.figure(
        _scatter_plots(runs, coloured_by="pattern"),
        "Where the simulator agrees, a run lies on the line.",
    )
    repaired_count = runs["repaired"].sum()
    if repaired_count:
        page.notice(f"In {repaired_count} rows channel utilization and latency were swapped back.")

    page.heading("Agreement")
    for score, caption in _SCORE_CAPTIONS.items():
        table = scores.pivot_table(score, ["pattern", "mode", "runs"], "measure", sort=False)
        page.table(table.reset_index().rename(columns=label), caption)

    page.heading("By mode")
    page.figure(_scatter_plots(runs, coloured_by="mode"), "Each run, by mode.")

    page.heading("What no steady state explains")
    counts = broken_laws(runs).groupby([runs["pattern"], runs["mode"]], sort=False).sum()
    page.table(
        counts.reset_index().rename(columns=label),
        "Measured runs that break a law by over 10%: a latency longer than a message's whole "
        "round, or channels busier than 2T for each service would make them.",
    )
    return page.render()


def _overall_errors(scores: pd.DataFrame) -> str:
    """Return each measure's median error over all the runs, as a part of a sentence."""
    overall = scores.query("pattern == 'all' and mode == 'all'")
    errors = overall.set_index("measure")["median_error"].dropna()
    if errors.empty:
        return "unknown, since every measured value is zero"
    return ", ".join(f"{error:.0%} for {measure.lower()}" for measure, error in errors.items())


def _scatter_plots(runs: pd.DataFrame, coloured_by: str) -> figures.Chart:
    """Plot simulated against measured values, in a panel for each measure."""
    figure, panels = figures.panels([label(measure) for measure in MEASURES])
    palette = figures.styles(runs[coloured_by])
    for panel, measure in zip(panels, MEASURES, strict=True):
        panel.axline((0, 0), slope=1, color="#777", linewidth=1)
        for category, group in runs.groupby(coloured_by, sort=False):
            panel.scatter(
                group[measure],
                group[f"{measure}_simulated"],
                s=9,
                c=palette[category].colour,
                alpha=0.6,
                linewidths=0,
                label=category,
                rasterized=True,
            )
        panel.set(xlabel="Measured", ylabel="Simulated")
    return figure
