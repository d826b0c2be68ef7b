"""How well the simulator agrees with measured runs."""

import itertools
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.designs.design import Design
from somebus_sim.designs.presets import PRESETS
from somebus_sim.designs.traffic_matrix import TrafficMatrix, read_traffic
from somebus_sim.experiments.interconnect.validation_report import FILES, write_validation
from somebus_sim.experiments.simulators.registry import SIMULATORS
from somebus_sim.experiments.simulators.runs import read_runs
from somebus_sim.names import MEASURES
from somebus_sim.simulation import Plan
from somebus_sim.support.errors import InputError, check_choice, warn
from somebus_sim.support.outputs import StrPath
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource, source_name
from somebus_sim.sweeps import simulate_all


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
    """Simulate the design of each measured run, and write a report to the folder `out`.

    `preset` defaults to the table's own column. Without one, it is `opnet` for the published runs
    and `architecture` for any others. See `simulate` for the other arguments.
    """
    plan: dict[str, Any] = {"cycles": cycles, "warmup": warmup, "replications": replications}
    plan |= {"engine": engine, "seed": seed}
    with Runner(workers, progress, scheduler).resumable(out, FILES, [data, traffic]) as runner:
        runs = _with_preset(read_runs(data, encoding=encoding), preset, source_name(data))
        designs = _designs(runs, None if traffic is None else read_traffic(traffic))
        runs = _with_simulated(runs, designs, Plan(**plan), runner)
        settings = {"data": source_name(data), "preset": ", ".join(runs["preset"].unique()), **plan}
        found = Validation(runs, agreement(runs), settings)
        if out is not None:
            write_validation(found, out)
    return found


def _with_preset(runs: pd.DataFrame, preset: str | None, source: str) -> pd.DataFrame:
    if preset:
        if "preset" in runs:  # a sweep's transfer times were those of its own preset
            runs = runs.drop(columns="transfer", errors="ignore")
        return runs.assign(preset=check_choice("preset", preset, PRESETS))
    implied, is_certain = SIMULATORS["somebus"].implied(runs)
    if "preset" in implied and not is_certain:
        warn(
            f"{source} does not state its preset, so {implied['preset']} is assumed; to change "
            "that, give --preset"
        )
    return runs.assign(preset=implied["preset"]) if "preset" in implied else runs


def _with_simulated(
    runs: pd.DataFrame, designs: list[Design], plan: Plan, runner: Runner
) -> pd.DataFrame:
    place = {design: number for number, design in enumerate(dict.fromkeys(designs))}
    table = simulate_all(list(place), plan, runner).iloc[[place[each] for each in designs]]
    return runs.assign(**{f"{name}_simulated": table[name].to_numpy() for name in MEASURES})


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
