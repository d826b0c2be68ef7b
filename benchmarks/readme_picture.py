"""Draw the README's picture: `python benchmarks/readme_picture.py [FILE]`, or `make picture`."""

import sys
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from somebus_sim import design_grid, sweep
from somebus_sim.experiments import load_surrogate
from somebus_sim.jobs import evaluate_jobs, example_log

PICTURE = Path(__file__).parents[1] / "docs/pictures/overview.svg"
BLUE, RED, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#555555"
MACHINE = {
    "topology": "2d",
    "nodes": 64,
    "threads": 6,
    "pattern": "uniform",
    "mode": "asynchronous",
}
# Each curve: how it differs from MACHINE, its colour, its label and where the label stands.
CURVES = [
    ({}, BLUE, "6 threads a node", (0.1, 0.89)),
    ({"threads": 2}, GREEN, "2 threads a node", (0.1, 0.49)),
    ({"pattern": "hot-region"}, RED, "6 threads, traffic to a hot region", (0.1, 0.22)),
]
JOBS_SHOWN = 36


def draw_interconnect(panel: Axes) -> None:
    """The pretrained surrogate's curves, over fresh simulations of the same machines."""
    model = load_surrogate()
    ratios = np.linspace(0.1, 2, 60)
    for change, colour, label, (x, y) in CURVES:
        machine = MACHINE | change
        line = model.predict(pd.DataFrame({**machine, "t_over_r": ratios}))
        runs = sweep(design_grid(**machine, t_over_r=np.arange(1, 11) / 5), workers=1)
        panel.plot(ratios, line["processor_utilization"], color=colour, linewidth=2)
        panel.plot(runs["t_over_r"], runs["processor_utilization"], "o", color=colour, mfc="white")
        panel.text(x, y, label, color=colour, fontweight="bold")
    panel.plot([], [], color=GREY, linewidth=2, label="predicted by the model")
    panel.plot([], [], "o", color=GREY, mfc="white", label="simulated")
    panel.set(xlim=(0, 2.05), ylim=(0, 1), xticks=np.arange(5) / 2)
    panel.set(xlabel="Time to send a message, over time to process it (T/R)")
    panel.set(ylabel="Time that the processors are busy")
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    add_title(panel, "How will this interconnect perform?", "A SOME-Bus machine of 64 nodes")


def draw_jobs(panel: Axes) -> None:
    """A random sample of the jobs that were held out, in order of their predicted run time."""
    rows = evaluate_jobs(example_log(), ["auto"], workers=1).predictions
    rows = rows[rows["target"] == "run"].set_index("job_id")
    jobs = rows[rows["model"] == "auto"].sample(JOBS_SHOWN, random_state=0).sort_values("predicted")
    limits = rows.loc[rows["model"] == "request", "predicted"][jobs.index]
    places = np.arange(JOBS_SHOWN)
    panel.vlines(places, jobs["low"], jobs["high"], color="#CFE4F2", linewidth=6, label="90% range")
    panel.plot(places, jobs["predicted"], "_", color=BLUE, mew=2.5, label="predicted")
    panel.plot(places, jobs["actual"], "o", color="#222222", markersize=3.5, label="actual")
    panel.plot(places, limits, "v", color=RED, markersize=4.5, label="user's limit")
    panel.set(
        yscale="log", xticks=[], xlabel=f"{JOBS_SHOWN} random jobs, each predicted in advance"
    )
    panel.text(-1, 6.5, "Some jobs crash early, so ranges reach far down.", color=GREY, size=9)
    panel.set_ylim(bottom=5)
    ticks = {10: "10 s", 60: "1 min", 600: "10 min", 3600: "1 h", 6 * 3600: "6 h", 86400: "1 day"}
    panel.set_yticks(list(ticks), list(ticks.values()))
    panel.yaxis.set_minor_locator(NullLocator())
    add_title(panel, "How long will this job run?", "The synthetic example log")


def add_title(panel: Axes, question: str, subject: str) -> None:
    panel.set_title(question, loc="left", fontsize=13, fontweight="bold", pad=22)
    panel.text(0, 1.035, subject, transform=panel.transAxes, color=GREY)


def main(path: Path) -> None:
    mpl.rcParams |= {"font.size": 10, "svg.hashsalt": "somebus"}  # the same file on every run
    figure = Figure(figsize=(10.5, 4.3), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.15, h_pad=0.12)
    for panel, draw in zip(figure.subplots(1, 2), (draw_interconnect, draw_jobs), strict=True):
        draw(panel)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", alpha=0.25)
        panel.set_axisbelow(True)
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.16), "ncols": 4}
        panel.legend(**place, frameon=False, columnspacing=1, handletextpad=0.4)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else PICTURE)
