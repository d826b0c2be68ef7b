"""Read a user's table into the checked inputs and targets that a model learns from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.simulators.registry import PLAIN_TABLE, SIMULATORS, standard_name
from somebus_sim.experiments.surrogates.data import failures, leaks, roles
from somebus_sim.experiments.surrogates.data.columns import FEASIBLE, Column
from somebus_sim.experiments.surrogates.data.coverage import warn_of_unpaired
from somebus_sim.experiments.surrogates.data.inputs import read_input, read_inputs, read_numbers
from somebus_sim.experiments.surrogates.data.roles import Names
from somebus_sim.support.errors import InputError, simplified, warn
from somebus_sim.support.numbers.quantities import ColumnUnit
from somebus_sim.support.tables.table import (
    UNIT_SUFFIX,
    Table,
    TableSource,
    open_table,
    source_name,
)

MIN_DESIGNS = 10
MAX_INPUTS = 200
MAX_TARGETS = 200
MAX_CATEGORIES = 200  # in one column
# These two limits count each category as an input, as the models' encoding does.
MAX_ENCODED = 500
MAX_ENCODED_CELLS = 50_000_000


@dataclass(frozen=True)
class Dataset:
    """A table that is ready to be learned.

    Attributes:
        inputs: The inputs that vary, as numbers or as text.
        targets: The numbers to predict.
        fixed: The inputs and settings that have one value in every row.
        simulator: The name of the simulator that can run these designs again, if there is one.
        guessed: Those `fixed` values that the table does not state, and that may be wrong.
        source: The name of the file.
        columns: The description of each of the `inputs`.
        units: The unit of each column whose cells had one.
        table: The whole table, with the runs that failed and the columns that are not learned.
        rows: The position of each row in the table, from 0.
        failures: If there is a rule for failure, the inputs of the runs that failed. The other
            attributes hold only the runs that succeeded.
        attachments: What the simulator needs to run these designs, besides their columns.
        why_unconfirmable: For a known simulator's table, why its designs cannot be run again.
    """

    inputs: pd.DataFrame
    targets: pd.DataFrame
    fixed: dict[str, Any]
    simulator: str | None
    guessed: dict[str, Any]
    source: str
    columns: list[Column]
    units: dict[str, ColumnUnit]
    table: Table
    rows: np.ndarray
    failures: pd.DataFrame | None = None
    attachments: dict[str, Any] = field(default_factory=dict)
    why_unconfirmable: str = ""

    def describe(self) -> dict[str, Any]:
        """Return the names of the file and of its columns, for a record of the run."""
        return {"data": self.source, "inputs": list(self.inputs), "targets": list(self.targets)}


def read_dataset(
    source: TableSource,
    inputs: Names,
    targets: Names,
    encoding: str | None,
    failed: str | None = None,
    estimates: Iterable[str] = (),
) -> Dataset:
    """Open a table, recognize its simulator, choose its columns and check their values.

    A column that is named among the `estimates` is no input, unless `inputs` names it.
    """
    inputs = _as_list(inputs)
    targets = _as_list(targets)
    table = open_table(source, encoding)
    columns_are_named = bool(inputs and targets) or bool(failed)
    table, simulator_name = _recognized(table, columns_are_named)
    simulator = SIMULATORS[simulator_name] if simulator_name else PLAIN_TABLE
    input_names, target_names = roles.choose_columns(
        table, inputs, targets, simulator.design_columns
    )
    if inputs is None:
        reserved = {simplified(name) for name in estimates if not re.search(r"[*/^+]", name)}
        input_names = [name for name in input_names if simplified(name) not in reserved]
    named_inputs = [] if inputs is None else input_names  # these are never taken for units
    table = table.with_units_joined(
        name for name in target_names if name + UNIT_SUFFIX not in (*named_inputs, *target_names)
    )
    table.check_no_stray_units(target_names, named_inputs)
    input_names = [name for name in input_names if name in table.cells]
    _check_limit("inputs", len(input_names), MAX_INPUTS)
    _check_limit("targets", len(target_names), MAX_TARGETS)

    if failed is None:
        failed = failures.default_rule(table, target_names, simulator.blank_is_failure)
    is_failed = np.zeros(len(table.cells), bool)
    if failed is not None:
        is_failed, in_rule = failures.failed_rows(table, failed, target_names)
        failures.check_some_succeeded(is_failed, failed, table.source)
        input_names = leaks.without_outcomes(
            table, input_names, target_names, in_rule, is_failed, were_named=inputs is not None
        )
        if FEASIBLE in (*input_names, *target_names):
            raise InputError(f"{FEASIBLE!r} names the probability that a run succeeds; rename it")

    y, target_units = _read_targets(table.rows(~is_failed), target_names, failed)
    x, columns = read_inputs(table, input_names)
    fixed = _constants(x)
    x = x.drop(columns=list(fixed))
    x = roles.without_identifiers(x, table.source, were_named=inputs is not None)
    _check_size(x[~is_failed], table.source)
    if inputs is None and not simulator_name:
        x = x.drop(columns=leaks.results_among(x[~is_failed], table, target_names))
        _check_size(x[~is_failed], table.source)

    # A sweep always has settings that do not vary, so those deserve no warning.
    useless = _constants(y) if simulator_name else fixed | _constants(y)
    for name in useless:
        warn(f"{table.source}: {name!r} is constant, so nothing can be learned from it")
    data = Dataset(
        inputs=x[~is_failed].reset_index(drop=True),
        targets=y,
        fixed={name: value for name, value in fixed.items() if columns[name].switch is None},
        simulator=None,
        guessed={},
        source=source_name(source),
        columns=[columns[name] for name in x],
        units=target_units | _units_of(columns.values()),
        table=table,
        rows=np.flatnonzero(~is_failed),
        failures=None if failed is None else x[is_failed],
    )
    warn_of_unpaired(x, data.columns, table.source)
    if simulator_name is None:
        return data
    return _as_runs_of(simulator_name, data, table, targets or [])


def _as_list(names: Names) -> list[str] | None:
    if names is None:
        return None
    return [names] if isinstance(names, str) else list(names)


def _as_runs_of(name: str, data: Dataset, table: Table, typed_targets: list[str]) -> Dataset:
    """Add what the simulator `name` needs to run the table's designs again, if that is possible."""
    simulator = SIMULATORS[name]
    settings = _other_settings(table, simulator.design_columns, data)
    if settings is None:
        return replace(data, why_unconfirmable="its inputs do not describe a whole design")
    implied, is_certain = simulator.implied(table.cells)
    data = replace(
        data,
        targets=data.targets.rename(columns=_headings_as_typed(typed_targets)),
        fixed=data.fixed | settings | implied,
        guessed={} if is_certain else implied,
    )
    if not simulator.is_complete(table.cells):
        return replace(data, why_unconfirmable="its table lacks a part of the designs")
    try:
        return replace(data, simulator=name, attachments=simulator.attachments(table))
    except InputError as error:
        warn(f"{table.source}: suggest cannot confirm designs by simulation, because {error}")
        return replace(data, why_unconfirmable=str(error))


def _read_targets(
    table: Table, names: list[str], failed: str | None
) -> tuple[pd.DataFrame, dict[str, ColumnUnit]]:
    """Return the targets' numbers, and the units of those that have one."""
    numbers = {}
    units = {}
    for name in names:
        try:
            numbers[name], unit = read_numbers(table, name)
        except InputError as error:
            if not re.search("is missing|not a finite", str(error)):
                raise
            rule = "missing" if failed in (None, "missing") else f"{failed} or missing"
            advice = f"if that run failed, give `failed={rule!r}` or another rule"
            raise InputError(f"{error}; {advice}") from None
        if unit:
            units[name] = unit
    return pd.DataFrame(numbers), units


def _units_of(columns: Iterable[Column]) -> dict[str, ColumnUnit]:
    return {each.name: ColumnUnit(each.unit, each.has_mixed_units) for each in columns if each.unit}


def _recognized(table: Table, columns_are_named: bool) -> tuple[Table, str | None]:
    """Return the table as its simulator reads it, and that simulator's name if there is one."""
    name = next((name for name, each in SIMULATORS.items() if each.recognizes(table)), None)
    if name is None:
        return table, None
    try:
        runs = SIMULATORS[name].read(table)
    except InputError:
        if columns_are_named:  # another program may use the same headings for values of its own
            return table, None
        raise
    # A design column that the simulator did not read, such as an empty one, is no input either.
    known = {*runs, *SIMULATORS[name].design_columns}
    others = [heading for heading in table.columns if standard_name(heading) not in known]
    parts = [runs.reset_index(drop=True), table.cells[others].reset_index(drop=True)]
    cells = pd.concat(parts, axis=1).set_axis(table.cells.index)
    return Table(cells, table.source, table.row_word), name


def _other_settings(
    table: Table, design_columns: tuple[str, ...], data: Dataset
) -> dict[str, Any] | None:
    """Return the constant values of the design columns that are neither inputs nor targets.

    The result is `None` if these and the inputs do not describe complete designs.
    """
    if not set(data.inputs) <= set(design_columns):
        return None
    learned = {*data.inputs, *data.targets}
    names = [name for name in design_columns if name in table.cells and name not in learned]
    if any(table.blanks(name).any() for name in names):
        return None
    settings = _constants(pd.DataFrame({name: read_input(table, name)[0] for name in names}))
    return settings if len(settings) == len(names) else None


def _headings_as_typed(targets: list[str]) -> dict[str, str]:
    """Map each target's standard name to the alternative heading that the user asked for."""
    return {
        standard_name(typed): typed.strip()
        for typed in targets
        if simplified(typed) != simplified(standard_name(typed))
    }


def _constants(columns: pd.DataFrame) -> dict[str, Any]:
    """Return the value of each column that has only one, as a plain Python value."""
    return {
        name: column.head(1).tolist()[0]
        for name, column in columns.items()
        if column.nunique() == 1
    }


def _check_size(x: pd.DataFrame, source: str) -> None:
    designs = len(x.drop_duplicates()) if len(x.columns) else 1
    if designs < MIN_DESIGNS:
        raise InputError(f"{source}: a model needs {MIN_DESIGNS} different designs, not {designs}")
    encoded = 0
    for name, column in x.items():
        width = 1 if column.dtype.kind == "f" else column.nunique()
        _check_limit(f"categories in {name!r}", width, MAX_CATEGORIES)
        encoded += width
    _check_limit("numeric inputs and categories", encoded, MAX_ENCODED)
    _check_limit("rows times inputs and categories", encoded * len(x), MAX_ENCODED_CELLS)


def _check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"a table may have at most {limit:,} {what}, not {count:,}")
