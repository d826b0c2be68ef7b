"""Set a machine's times beside measured ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.calibration.measurements.reading import read_measurements, source_list
from somebus_sim.experiments.calibration.observations import (
    SECONDS_A_MICROSECOND,
    SERIES_COLUMNS,
    Observations,
    observations_of,
    with_known_algorithms,
)
from somebus_sim.experiments.calibration.report import render_validation
from somebus_sim.machines.files import read_machine
from somebus_sim.machines.machine import Machine
from somebus_sim.machines.timing.intervals import collective_interval
from somebus_sim.support.errors import recording_warnings
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder
from somebus_sim.support.tables.table import TableSource, source_name

FILES = ("report.html", "times.csv", "agreement.csv", "run.json")


@dataclass(frozen=True)
class MachineValidation:
    """A comparison of measured times with those of a machine.

    Attributes:
        times: The measurements, each with its `predicted_us` and its `error`, which is a signed
            fraction of the measured time. A calibrated machine adds the 90% interval from
            `predicted_us_low` to `predicted_us_high`, whether the time is `inside` it, and whether
            its job and size lie within what the machine `was_fitted` to.
        agreement: The scores of each collective on each job. `median_error` and `worst_error` are
            absolute fractions, and `median_ratio` is predicted over measured. With intervals,
            `coverage` is the share of times inside them, and `median_width` is high over low.
        overall: The same scores for all the measurements.
    """

    times: pd.DataFrame
    agreement: pd.DataFrame
    overall: dict[str, float]


@recording_warnings()
def validate_machine(
    machine: Machine | StrPath,
    files: TableSource | Iterable[TableSource],
    *,
    nodes: int | Iterable[int] | None = None,
    ranks_per_node: int | Iterable[int] | None = None,
    operation: str | None = None,
    encoding: str | None = None,
    out: StrPath | None = None,
) -> MachineValidation:
    """Predict measured times with a machine, and report how well the two agree.

    See `read_measurements` for the arguments that are not listed here.

    Args:
        machine: A machine or its file. It need not be calibrated.
        files: Output of nccl-tests or of the OSU benchmarks, tables, or data frames.
        out: A folder for the report and its tables.
    """
    machine = read_machine(machine)
    sources = source_list(files)
    with claim(out, FILES, inputs=[*sources, *machine.files]):
        measurements = read_measurements(
            sources,
            nodes=nodes,
            ranks_per_node=ranks_per_node,
            operation=operation,
            encoding=encoding,
        )
        validation = compare(machine, with_known_algorithms(measurements))
        if out is not None:
            settings = {"machine": machine.name, "data": [source_name(each) for each in sources]}
            tables = (validation.times, validation.agreement)
            page = render_validation(machine, *tables, validation.overall, settings)
            write_folder(out, FILES, page, *tables, provenance("validate", settings))
    return validation


def compare(machine: Machine, measurements: pd.DataFrame) -> MachineValidation:
    """Do the same for measurements that have been read."""
    parts = [_predictions(machine, each) for each in observations_of(measurements)]
    times = measurements.drop(columns="library").join(pd.concat(parts))
    rows = []
    for labels, series in times.groupby(SERIES_COLUMNS, sort=False):
        rows.append(dict(zip(SERIES_COLUMNS, labels, strict=True)) | scores(series))
    return MachineValidation(times, pd.DataFrame(rows), scores(times))


def _predictions(machine: Machine, observations: Observations) -> pd.DataFrame:
    predicted = observations.predicted(machine)
    measured = observations.seconds
    columns: dict[str, Any] = {
        "predicted_us": predicted / SECONDS_A_MICROSECOND,
        "error": predicted / measured - 1,
    }
    if machine.calibration is not None:
        setting = observations.setting(machine)
        low, high, _ = collective_interval(setting, observations.question, observations.sizes)
        columns["predicted_us_low"] = low / SECONDS_A_MICROSECOND
        columns["predicted_us_high"] = high / SECONDS_A_MICROSECOND
        columns["inside"] = (low <= measured) & (measured <= high)
        columns["was_fitted"] = _was_fitted(machine, observations)
    return pd.DataFrame(columns, index=observations.rows)


def _was_fitted(machine: Machine, observations: Observations) -> np.ndarray:
    """Say for each size whether the calibration had this collective on this job around it."""
    sizes = observations.sizes
    was_fitted = np.zeros(len(sizes), bool)
    for series in machine.calibration.measured:
        job = (series.operation, series.algorithm, series.nodes, series.ranks_per_node)
        if job == observations.question:
            was_fitted |= (series.smallest <= sizes) & (sizes <= series.largest)
    return was_fitted


def scores(times: pd.DataFrame) -> dict[str, float]:
    """Return the scores of some rows of `MachineValidation.times`."""
    errors = times["error"]
    results = {
        "measurements": len(times),
        "median_error": float(errors.abs().median()),
        "worst_error": float(errors.abs().max()),
        "median_ratio": float(errors.median() + 1),
    }
    if "inside" in times:
        widths = times["predicted_us_high"] / times["predicted_us_low"]
        results["coverage"] = float(times["inside"].mean())
        results["median_width"] = float(widths.median())
    return results
