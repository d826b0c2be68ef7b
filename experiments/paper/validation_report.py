"""The files that `validate` writes."""

from typing import TYPE_CHECKING

import pandas as pd

from somebus_sim.design.design import Design
from somebus_sim.design.modes import MODES
from somebus_sim.design.presets import PRESETS
from somebus_sim.experiments.evaluation.display import with_unit
from somebus_sim.names import MEASURES, label
from somebus_sim.support.errors import counted
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.cells import percent_text
from somebus_sim.support.reports.page import Page
from somebus_sim.support.text import listed

if TYPE_CHECKING:
    from somebus_sim.experiments.paper.validation import Validation

FILES = ("report.html", "metrics.csv", "runs.csv", "run.json")
_LAW_TOLERANCE = 1.1  # the laws hold in the steady state, and a short run may break them slightly
_CLOSE = 0.1  # a median error up to which a measure is said to agree
_MOST = 0.5  # of the runs; so many can decide a median
_SCORE_CAPTIONS = {
    "median_error": "The median error, as a share of the measured value.",
    "median_ratio": "The median of simulated over measured.",
    "r2": "R²: 1 is perfect, and below 0 is worse than the mean of the measured values.",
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
    settings = validation.settings
    overall = scores.query("pattern == 'all' and mode == 'all'").set_index("measure")
    page = Page("The simulator against measured runs", settings)
    page.summarize(
        question=(
            f"Does our simulator, with the preset “{settings['preset']}”, give the results of "
            f"the {counted(len(runs), 'run')} in {settings['data']}?"
        ),
        finding=_finding(overall, _unsteady_share(runs)),
        caveat=_caveat(scores),
        trust=_trust(runs),
    )
    page.figure(_scatter_plots(runs, coloured_by="pattern"), "Each run, by pattern.")

    page.heading("Agreement")
    for score, caption in _SCORE_CAPTIONS.items():
        table = scores.pivot_table(score, ["pattern", "mode", "runs"], "measure", sort=False)
        percent = list(table.columns) if score == "median_error" else []
        page.table(table.reset_index().rename(columns=label), caption, percent=percent)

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


def _unsteady_share(runs: pd.DataFrame) -> float:
    """Return the share of the runs that should be in a steady state, but on one side are not."""
    starts_cold = runs["preset"].map(lambda name: PRESETS[name].starts_cold)
    is_unsteady = broken_laws(runs).any(axis=1) | runs["settled_simulated"].eq(False)
    return float((is_unsteady & ~starts_cold).mean())


def _finding(overall: pd.DataFrame, unsteady_share: float) -> str:
    """Answer the question, and give each measure's median error over all the runs."""
    errors = overall["median_error"].dropna().sort_values()
    if errors.empty:
        return "The errors are unknown, since every measured value is zero."
    close = (errors <= _CLOSE).sum()
    if close == len(errors):
        answer = f"Yes, to within {_CLOSE:.0%} in a typical run."
    elif unsteady_share > _MOST:
        answer = "This test cannot tell, since most of its runs are not in a steady state."
    elif close:
        answer = f"It is typically within {_CLOSE:.0%} for only {close} of {len(errors)} measures."
    else:
        answer = f"No: none of the measures is typically within {_CLOSE:.0%}."
    parts = [f"{percent_text(error)} for {name.lower()}" for name, error in errors.items()]
    return f"{answer} The median error is {listed(parts)}."


def _caveat(scores: pd.DataFrame) -> str:
    """Name the group of runs with which the simulator agrees least."""
    groups = scores.query("pattern != 'all' and mode != 'all'").dropna(subset="median_error")
    if groups.empty:
        return "Only these designs were compared."
    worst = groups.loc[groups["median_error"].idxmax()]
    return (
        f"Single groups differ: the worst is {worst['pattern']} traffic in {worst['mode']} "
        f"mode, with a median error of {percent_text(worst['median_error'])} for "
        f"{worst['measure'].lower()}."
    )


def _trust(runs: pd.DataFrame) -> str:
    broken_count = broken_laws(runs).any(axis=1).sum()
    if broken_count:
        return (
            f"{broken_count:,} of the measured runs break a law of queueing, so no simulation of a "
            "steady state could match them."
        )
    return "The measured runs obey the laws of queueing. Both sides vary by chance from run to run."


def _scatter_plots(runs: pd.DataFrame, coloured_by: str) -> figures.Chart:
    """Plot simulated against measured values, in a panel for each measure."""
    chart, panels = figures.panels([with_unit(measure) for measure in MEASURES])
    palette = figures.styles(runs[coloured_by])
    for panel, measure in zip(panels, MEASURES, strict=True):
        simulated = f"{measure}_simulated"
        for category, group in runs.groupby(coloured_by, sort=False):
            palette[category].points(panel, group[measure], group[simulated])
        figures.draw_diagonal(panel, runs[[measure, simulated]], "exact agreement")
        panel.set(xlabel="Measured", ylabel="Simulated")
    return chart
