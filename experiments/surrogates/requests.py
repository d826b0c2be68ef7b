"""Read the designs that a user asks a surrogate about, and copy them to the answer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.design.design import Design
from somebus_sim.experiments.simulators.base import Simulator
from somebus_sim.experiments.surrogates.data.columns import Column, column_named, heading_of
from somebus_sim.support.errors import InputError
from somebus_sim.support.tables.table import Table, open_table


def table_of(
    designs: Any,
    columns: Sequence[Column],
    simulator: Simulator,
    encoding: str | None,
    others: Iterable[str] = (),
) -> Table:
    """Return a table file, a data frame, a `Design` or a dict of inputs as a table.

    A dict may hold the `others` besides the inputs.
    """
    if isinstance(designs, Design):
        designs = simulator.inputs_of(designs, [column.name for column in columns])
    if not isinstance(designs, Mapping):
        return open_table(designs, encoding, has_results=False)
    columns = [*columns, *map(Column, others)]
    row = {column_named(columns, name).name: [value] for name, value in designs.items()}
    return Table(pd.DataFrame(row, index=[0]), "the design", None)


def read_designs(
    table: Table, columns: Sequence[Column], fixed: Mapping[str, Any], simulator: Simulator
) -> pd.DataFrame:
    """Return complete and valid designs, or raise `InputError`.

    Args:
        table: What the user gave.
        columns: The model's inputs, the fixed ones included.
        fixed: The values of the inputs that did not vary in training.
        simulator: The simulator that made the training table, which gives defaults and checks.
    """
    designs = complete_designs(table, columns, fixed, simulator)
    faults = simulator.faults(designs)
    table.refuse(faults != "", None, lambda row: faults[row])
    for column in columns:
        column.warn_outside(designs[column.name].to_numpy())
    return designs


def complete_designs(
    table: Table, columns: Sequence[Column], fixed: Mapping[str, Any], simulator: Simulator
) -> pd.DataFrame:
    """Return the designs of `read_designs`, without asking whether each can be built."""
    table = simulator.in_own_terms(table, fixed)
    defaults = {**simulator.defaults, **fixed}
    values: dict[str, np.ndarray] = {}
    missing = []
    # Whether an input applies depends on its switch, so the switches are read first.
    for column in sorted(columns, key=lambda column: column.switch is not None):
        applies = np.ones(len(table.cells), bool)
        if column.switch in values:
            applies = ~column.is_absent(values)
        heading = heading_of(table, column.name)
        default = defaults.get(column.name)
        if heading is not None or not applies.any():
            values[column.name] = _read(column, table, str(heading), applies, simulator.advice)
        elif default is not None and (column.categories is None or default in column.categories):
            values[column.name] = np.full(len(table.cells), default)
        else:
            missing.append(column.name)
    if missing:
        raise InputError(f"{table.source} lacks the model's inputs {', '.join(missing)}")
    designs = pd.DataFrame(values)
    simulator.check_unlearned(table, values)
    _check_settings(designs, table, fixed, simulator)
    return designs


def read_estimates(table: Table, heading: str, unit: str | None) -> np.ndarray:
    """Return a column of a prior's estimates, with NaN for a blank or a word such as `unstable`."""
    has_digits = pd.Series(table.texts(heading, optional=True)).str.contains(r"\d").to_numpy(bool)
    values = np.full(len(has_digits), np.nan)
    if has_digits.any():
        rows = table.rows(has_digits)
        values[has_digits] = rows.quantities(heading, unit) if unit else rows.numbers(heading)
    return values


def _read(
    column: Column, table: Table, heading: str, applies: np.ndarray, advice: str
) -> np.ndarray:
    """Read an input where it applies, and give it a stand-in elsewhere."""
    if applies.all():
        return column.read(table, heading, advice)
    values = np.full(len(applies), column.stand_in, object if column.categories else float)
    if applies.any():
        values[applies] = column.read(table.rows(applies), heading)
    return values


def _check_settings(
    designs: pd.DataFrame, table: Table, fixed: Mapping[str, Any], simulator: Simulator
) -> None:
    for name in fixed.keys() & simulator.settings:
        differing = np.flatnonzero(designs[name] != fixed[name])
        if len(differing):
            problem = f"the model was trained only on {fixed[name]}{simulator.advice}"
            raise table.fault(differing[0], name, problem)


def with_numbers(table: Table, columns: Sequence[Column], targets: list[str]) -> pd.DataFrame:
    """Return the given cells, as numbers where the model knows that they are numbers.

    Any other column stays text, unless no spelling is lost, as it would be in 2.10 or 007.
    """
    numeric = {heading_of(table, name) for name in targets}
    categorical: set[str | None] = set()
    for column in columns:
        kind = numeric if column.categories is None else categorical
        kind.add(heading_of(table, column.name))
    cells = table.cells.copy()
    for name in table.columns:
        numbers = None if name in categorical else _numbers_in(table, name)
        if numbers is not None and (name in numeric or _keeps_spelling(numbers, table, name)):
            cells[name] = numbers
    return cells


def _numbers_in(table: Table, name: str) -> np.ndarray | None:
    """Return a column of text as numbers, or `None` if it is no such column."""
    if table.cells[name].dtype.kind != "O":
        return None
    try:
        if not table.holds_numbers(name):
            return None
        numbers = table.numbers(name, optional=True)
    except InputError:
        return None
    is_whole = (numbers % 1 == 0) & (abs(numbers) < 2**53)
    return numbers.astype(int) if is_whole.all() else numbers


def _keeps_spelling(numbers: np.ndarray, table: Table, name: str) -> bool:
    """Say whether the numbers, written in the usual way, give a column's cells again."""
    number_of = dict(zip(table.texts(name, optional=True), numbers.tolist(), strict=True))
    return all(
        text in ("", repr(number), repr(number).removesuffix(".0"))
        for text, number in number_of.items()
    )


def side_by_side(given: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """Join the given columns and the answers. A given one whose name is taken gets `_actual`."""
    names = {name: unused_name(f"{name}_actual", given) for name in answers}
    return pd.concat([given.rename(columns=names).reset_index(drop=True), answers], axis=1)


def unused_name(name: str, frame: pd.DataFrame) -> str:
    """Return the name, with as many underscores after it as it takes to be new in the frame."""
    while name in frame:
        name += "_"
    return name
