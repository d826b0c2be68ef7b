"""How well the simulator agrees with measured runs."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.designs.design import Design
from somebus_sim.designs.presets import PRESETS
from somebus_sim.designs.traffic_matrix import TrafficMatrix, read_traffic
from somebus_sim.experiments.paper.validation_report import FILES, write_validation
from somebus_sim.experiments.simulators.registry import SIMULATORS
from somebus_sim.experiments.simulators.runs import read_runs
from somebus_sim.names import MEASURES
from somebus_sim.runs.simulation import Plan
from somebus_sim.runs.sweeps import simulate_all
from somebus_sim.support.errors import InputError, check_choice, warn
from somebus_sim.support.outputs import StrPath
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource, source_name


@dataclass(frozen=True)
class Validation:
    """A comparison of measured runs with simulations of the same designs.

    Attributes:
        runs: The measured runs, with a column `<measure>_simulated` added for each measure.
        agreement: For each `measure`, `pattern` and `mode`, the scores `r2`, `median_error`
            (relative, as a fraction) and `median_ratio` (simulated over measured). The rows for the
            pattern or mode `all` pool the others.
        settings: The arguments that made the comparison.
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
    """Simulate the designs of measured runs, and report how well the results agree.

    See `simulate` and `sweep` for the arguments that are not listed here.

    Args:
        data: A table of runs that `read_runs` can read.
        out: A folder for the report and its tables.
        preset: The preset to simulate with; by default the one in the table's `preset` column.
            Without that column, it is `opnet` for the published runs and otherwise `architecture`.
        traffic: The traffic matrix of any runs whose pattern is `matrix`.
        encoding: The table's text encoding; by default UTF-8.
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
        if "preset" in runs:  # its transfer column came from the preset that is now replaced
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
    designs, columns = [], runs.filter([field.name for field in fields(Design)])
    for line, row in zip(runs.index, columns.to_dict("records"), strict=True):
        try:
            designs.append(Design(**row, traffic=matrix if row["pattern"] == "matrix" else None))
        except InputError as error:
            raise InputError(f"cannot simulate the run on line {line}: {error}") from None
    return designs


def agreement(runs: pd.DataFrame) -> pd.DataFrame:
    """Score the simulated measures against the measured ones, by pattern and mode.

    R² is the coefficient of determination. Unlike a squared correlation, it is lowered by a bias.
    """
    rows = []
    for pattern, of_pattern in [("all", runs), *runs.groupby("pattern", sort=False)]:
        by_mode = [(mode, of_pattern[of_pattern["mode"] == mode]) for mode in runs["mode"].unique()]
        for mode, own in [("all", of_pattern), *by_mode]:
            labels = {"pattern": pattern, "mode": mode, "runs": len(own)}
            if len(own):
                rows += [{"measure": name, **labels, **_scores(own, name)} for name in MEASURES]
    return pd.DataFrame(rows)


def _scores(runs: pd.DataFrame, measure: str) -> dict[str, float]:
    measured, simulated = runs[measure], runs[f"{measure}_simulated"]
    variance = measured.var(ddof=0) if measured.nunique() > 1 else np.nan
    ratio = simulated / measured.where(measured > 0)
    return {
        "r2": 1 - ((simulated - measured) ** 2).mean() / variance,
        "median_error": (ratio - 1).abs().median(),
        "median_ratio": ratio.median(),
    }
