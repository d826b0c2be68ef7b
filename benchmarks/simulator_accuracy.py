"""The simulator against exact theory, the approximation against it, and it against the paper."""

import warnings

import numpy as np
import pandas as pd
from measure import PUBLISHED

from somebus_sim import MEASURES, Design, analyze, design_grid, simulate, sweep
from somebus_sim.experiments import validate
from somebus_sim.experiments.paper.validation import agreement
from somebus_sim.experiments.paper.validation_report import broken_laws

warnings.simplefilter("ignore")
pd.set_option("display.width", 200, "display.max_columns", 20, "display.precision", 3)
MEASURES = list(MEASURES)


def theory(designs, **options):
    return pd.DataFrame([vars(analyze(design, **options)) for design in designs])[MEASURES]


exact = [
    Design(nodes=n, threads=k, t_over_r=t, topology=shape, transfer="exponential", bypass=False)
    for shape in ("1d", "2d")
    for n, k, t in [(4, 2, 0.2), (16, 4, 0.5), (64, 6, 1.0), (256, 2, 2.0)]
]
runs = pd.concat(
    [sweep([design], cycles=2 * 10**8 // design.nodes) for design in exact], ignore_index=True
)
print(
    "Largest error of long runs, %",
    (100 * (runs[MEASURES] / theory(exact) - 1).abs().max()).round(2),
    sep="\n",
)

truth = theory(exact[1:2]).iloc[0]
results = [simulate(exact[1], seed=seed) for seed in range(300)]
for name in MEASURES:
    held = np.mean([abs(getattr(r, name) - truth[name]) <= r.half_widths[name] for r in results])
    print(f"Intervals that hold the exact {name}: {held:.1%}")

grid = design_grid(
    topology=("1d", "2d"), nodes=(16, 64), threads=(1, 4, 16), t_over_r=(0.1, 0.5, 1, 2)
)
errors = 100 * (theory(grid, approximately=True) / sweep(grid)[MEASURES] - 1).abs()
print(
    "Error of the approximation, %", errors.replace(np.inf, np.nan).quantile([0.5, 0.9]), sep="\n"
)

runs = validate(PUBLISHED, replications=5).runs
chose = np.random.default_rng(0).permutation(len(runs)) % 2 == 0  # the half that chose the switches
usual = runs["pattern"].isin(["uniform", "perfect-shuffle"])
for name, rows in {"uniform and perfect-shuffle": usual, "all": usual | True}.items():
    halves = {"both": rows, "chosen on": rows & chose, "held out": rows & ~chose}
    scores = {
        half: agreement(runs[own]).head(5).set_index("measure")["r2"]
        for half, own in halves.items()
    }
    print(f"R² of opnet, {name}", pd.DataFrame(scores).T, sep="\n")
print(
    agreement(runs)
    .query("pattern != 'all' and mode != 'all'")
    .pivot(index=["pattern", "mode"], columns="measure", values="median_ratio")
)
print(broken_laws(runs).sum())
