"""How well the simulator agrees with measured runs."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.design.design import Design
from somebus_sim.design.presets import PRESETS
from somebus_sim.design.traffic_matrix import read_traffic
from somebus_sim.experiments.paper.validation_report import FILES, write_validation
from somebus_sim.experiments.simulators.attachments import source_of_each_run
from somebus_sim.experiments.simulators.registry import SIMULATORS
from somebus_sim.experiments.simulators.runs import runs_of
from somebus_sim.names import MEASURES
from somebus_sim.runs.simulation import Plan
from somebus_sim.runs.sweeps import simulate_all
from somebus_sim.support.errors import InputError, check_choice, recording_warnings, warn
from somebus_sim.support.outputs import StrPath
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import Table, TableSource, open_table, source_name


@dataclass(frozen=True)
class Validation:
    """A comparison of measured runs with simulations of the same designs.

    Attributes:
        runs: The measured runs, with a column `<measure>_simulated` added for each measure.
            `settled_simulated` says whether the simulation reached a steady state.
        agreement: For each `measure`, `pattern` and `mode`, the scores `r2`, `median_error`
            (relative, as a fraction) and `median_ratio` (simulated over measured). The rows for the
            pattern or mode `all` pool the others.
        settings: The arguments that made the comparison.
    """

    runs: pd.DataFrame
    agreement: pd.DataFrame
    settings: dict[str, Any]


@recording_warnings()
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
    """Simulate the designs of measured runs, and report how well the results agree.

    See `simulate` and `sweep` for the arguments that are not listed here.

    Args:
        data: A table of runs that `read_runs` can read.
        out: A folder for the report and its tables.
        preset: The preset to simulate with; by default the one in the table's `preset` column.
            Without that column, it is `opnet` for the published runs and otherwise `architecture`.
        traffic: The traffic matrix of all runs whose pattern is `matrix`. By default each run gets
            the matrix that a sweep's table names for it. A placement is always found in that way.
        encoding: The table's text encoding; by default UTF-8.
    """
    plan_settings: dict[str, Any] = {
        "cycles": cycles,
        "warmup": warmup,
        "replications": replications,
        "engine": engine,
        "seed": seed,
    }
    with Runner(workers, progress, scheduler).resumable(out, FILES, [data, traffic]) as runner:
        table = open_table(data, encoding)
        runs = _with_preset(runs_of(table), preset, source_name(data))
        designs = _designs(runs, table, traffic)
        runs = _with_simulated(runs, designs, Plan(**plan_settings), runner)

        presets = ", ".join(runs["preset"].unique())
        settings = {"data": source_name(data), "preset": presets, **plan_settings}
        validation = Validation(runs, agreement(runs), settings)
        if out is not None:
            write_validation(validation, out)
    return validation


def agreement(runs: pd.DataFrame) -> pd.DataFrame:
    """Score the simulated measures against the measured ones, by pattern and mode.

    R² is the coefficient of determination. Unlike a squared correlation, it is lowered by a bias.
    """
    rows = []
    for pattern in ["all", *runs["pattern"].unique()]:
        for mode in ["all", *runs["mode"].unique()]:
            group = runs
            if pattern != "all":
                group = group[group["pattern"] == pattern]
            if mode != "all":
                group = group[group["mode"] == mode]
            if group.empty:
                continue
            for measure in MEASURES:
                labels = {"measure": measure, "pattern": pattern, "mode": mode, "runs": len(group)}
                rows.append(labels | _scores(group[measure], group[f"{measure}_simulated"]))
    return pd.DataFrame(rows)


def _scores(measured: pd.Series, simulated: pd.Series) -> dict[str, float]:
    variance = measured.var(ddof=0) if measured.nunique() > 1 else np.nan
    mean_squared_error = ((simulated - measured) ** 2).mean()
    ratios = simulated / measured.where(measured > 0)
    return {
        "r2": 1 - mean_squared_error / variance,
        "median_error": (ratios - 1).abs().median(),
        "median_ratio": ratios.median(),
    }


def _with_preset(runs: pd.DataFrame, preset: str | None, source: str) -> pd.DataFrame:
    """Return the runs with the preset to simulate them with, in the column `preset`."""
    if preset:
        if "preset" in runs:  # its transfer column came from the preset that is being replaced
            runs = runs.drop(columns="transfer", errors="ignore")
        return runs.assign(preset=check_choice("preset", preset, PRESETS))
    if "preset" in runs:
        return runs

    implied, is_certain = SIMULATORS["somebus"].implied(runs)
    if not is_certain:
        warn(
            f"{source} does not state its preset, so the one named {implied['preset']} is "
            "assumed; to change that, give `preset=`"
        )
    return runs.assign(preset=implied["preset"])


def _designs(runs: pd.DataFrame, table: Table, traffic: Any) -> list[Design]:
    """Return each run's design. `table` is what the runs were read from, and names their files."""
    if traffic is None:
        matrices = source_of_each_run(table, "traffic")
    else:
        given = read_traffic(traffic)
        matrices = [given if pattern == "matrix" else None for pattern in runs["pattern"]]
    placements = source_of_each_run(table, "placement")
    rows = runs.filter([field.name for field in fields(Design)]).to_dict("records")

    designs = []
    for line, row, matrix, placement in zip(runs.index, rows, matrices, placements, strict=True):
        try:
            designs.append(Design(**row, traffic=matrix, placement=placement))
        except InputError as error:
            raise InputError(f"cannot simulate the run on line {line}: {error}") from None
    return designs


def _with_simulated(
    runs: pd.DataFrame, designs: list[Design], plan: Plan, runner: Runner
) -> pd.DataFrame:
    """Add the simulated measures to the runs. A design that recurs is simulated once."""
    distinct_designs = list(dict.fromkeys(designs))
    results = simulate_all(distinct_designs, plan, runner)
    row_of = {design: row for row, design in enumerate(distinct_designs)}
    results = results.iloc[[row_of[design] for design in designs]]
    names = (*MEASURES, "settled")
    simulated = {f"{name}_simulated": results[name].to_numpy() for name in names}
    return runs.assign(**simulated)
