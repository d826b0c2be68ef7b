"""How well the simulator agrees with measured runs."""

import itertools
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.designs.design import Design
from somebus_sim.designs.presets import PRESETS
from somebus_sim.designs.traffic_matrix import TrafficMatrix, read_traffic
from somebus_sim.experiments.simulators.runs import read_runs
from somebus_sim.names import MEASURES, label
from somebus_sim.simulation import Plan
from somebus_sim.support.errors import InputError, check_choice
from somebus_sim.support.outputs import StrPath, csv_text, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource
from somebus_sim.sweeps import simulate_all

FILES = ("report.html", "metrics.csv", "runs.csv", "run.json")
_TOLERANCE = 1.1  # a short run may miss a law of the steady state by a little


@dataclass(frozen=True)
class Validation:
    """Attributes:
    runs: The measured runs, with each measure's `_simulated` value beside it.
    agreement: `r2`, `median_error` and `median_ratio` by `measure`, `pattern` and `mode`.
    """

    runs: pd.DataFrame
    agreement: pd.DataFrame
    settings: dict[str, Any]


def validate(
    data: TableSource,
    *,
    out: StrPath | None = None,
    preset: str | None = None,
    traffic: Any = None,
    cycles: int | None = None,
    warmup: int | None = None,
    replications: int | None = None,
    engine: str = "compiled",
    encoding: str | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Validation:
    """Simulate each row's design. `preset` defaults to the table's own column, else to `opnet`."""
    plan: dict[str, Any] = {"cycles": cycles, "warmup": warmup, "replications": replications}
    plan |= {"engine": engine, "seed": seed}
    with Runner(workers, progress, scheduler).resumable(out, FILES, [data, traffic]) as runner:
        runs = read_runs(data, encoding=encoding)
        if preset or "preset" not in runs:
            if "preset" in runs:  # a sweep's transfer times were those of its own preset
                runs = runs.drop(columns="transfer", errors="ignore")
            runs["preset"] = check_choice("preset", preset or "opnet", PRESETS)
        designs = _designs(runs, None if traffic is None else read_traffic(traffic))
        place = {design: number for number, design in enumerate(dict.fromkeys(designs))}
        table = simulate_all(list(place), Plan(**plan), runner)
        for name in MEASURES:
            runs[f"{name}_simulated"] = table[name].to_numpy()[[place[each] for each in designs]]
        source = "a data frame" if isinstance(data, pd.DataFrame) else Path(data).name
        settings = {"data": source, "preset": ", ".join(runs["preset"].unique()), **plan}
        found = Validation(runs, agreement(runs), settings)
        if out is not None:
            tables = map(csv_text, (found.agreement, runs))
            write_folder(
                Path(out), FILES, (_page(found), *tables, provenance("validate", settings))
            )
    return found


def _designs(runs: pd.DataFrame, matrix: TrafficMatrix | None) -> list[Design]:
    designs = []
    for line, row in zip(
        runs.index, runs.filter([f.name for f in fields(Design)]).to_dict("records"), strict=True
    ):
        try:
            designs.append(Design(**row, traffic=matrix if row["pattern"] == "matrix" else None))
        except InputError as error:
            raise InputError(f"cannot simulate the run on line {line}: {error}") from None
    return designs


def agreement(runs: pd.DataFrame) -> pd.DataFrame:
    """R² is 1 less the squared error over the measured values' variance, so a bias lowers it."""
    rows = []
    levels = (["all", *runs[name].unique()] for name in ("pattern", "mode"))
    for pattern, mode, name in itertools.product(*levels, MEASURES):
        own = runs[
            ((runs["pattern"] == pattern) | (pattern == "all"))
            & ((runs["mode"] == mode) | (mode == "all"))
        ]
        measured, simulated = own[name], own[f"{name}_simulated"]
        if len(own):
            spread = measured.var(ddof=0) if measured.nunique() > 1 else np.nan
            ratio = simulated / measured.where(measured > 0)
            rows.append(
                {
                    **{"measure": name, "pattern": pattern, "mode": mode, "runs": len(own)},
                    "r2": 1 - ((simulated - measured) ** 2).mean() / spread,
                    "median_error": (ratio - 1).abs().median(),
                    "median_ratio": ratio.median(),
                }
            )
    return pd.DataFrame(rows)


def broken_laws(runs: pd.DataFrame) -> pd.DataFrame:
    """Which runs no closed network could have given, whatever its routing."""
    busy = runs["processor_utilization"]
    round_time = runs["threads"] * runs.get("service_time", 100) / busy
    services = np.where(runs["mode"] == "client-server", 2, 1)
    most_carried = 2 * runs["t_over_r"] * busy  # one transmitter for both hops of every message
    return pd.DataFrame(
        {
            "Little's law": runs["network_latency"] > _TOLERANCE * services * round_time,
            "The utilization law": runs["channel_utilization"] > _TOLERANCE * most_carried,
        }
    )


def _page(found: Validation) -> str:
    runs, scores = found.runs, found.agreement.assign(measure=found.agreement["measure"].map(label))
    page = Page("The simulator against measured runs", found.settings)
    page.paragraph(f"{len(runs):,} runs, simulated with the preset {found.settings['preset']}.")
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
    page.heading("Run by run")
    for name in ("pattern", "mode"):
        figure, axes = figures.panels([label(measure) for measure in MEASURES])
        palette = figures.colours(runs[name])
        for panel, measure in zip(axes, MEASURES, strict=True):
            panel.axline((0, 0), slope=1, color="#777", linewidth=1)
            for level, own in runs.groupby(name, sort=False):
                points = own[measure], own[f"{measure}_simulated"]
                panel.scatter(
                    *points,
                    9,
                    palette[level],
                    alpha=0.6,
                    linewidths=0,
                    label=level,
                    rasterized=True,
                )
            panel.set(xlabel="Measured", ylabel="Simulated")
        figures.add_legend(figure)
        page.figure(figure, f"By {name}.")
    page.heading("What no steady state explains")
    broken = broken_laws(runs).groupby([runs["pattern"], runs["mode"]], sort=False).sum()
    page.table(
        broken.reset_index().rename(columns=label),
        "Measured runs that break a law by over 10%: a latency longer than a message's whole "
        "round, or channels busier than 2T for each service would make them.",
    )
    return page.render()
