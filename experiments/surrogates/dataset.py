"""Which of a table's columns a model learns from, and which it learns."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.designs.design import Design
from somebus_sim.experiments.simulators.runs import holds_runs, own_name, runs_of
from somebus_sim.experiments.surrogates.columns import ENDS
from somebus_sim.names import MEASURES
from somebus_sim.support.errors import InputError, name_list, simplified, warn
from somebus_sim.support.tables.table import Table, TableSource, open_table

MIN_DESIGNS = 10
MAX_INPUTS = MAX_TARGETS = MAX_CATEGORIES = 200
MAX_ENCODED, MAX_ENCODED_CELLS = 500, 50_000_000  # with a column for each category
_LARGEST = 1e100  # squares must not overflow
_IDENTIFIER = re.compile(
    r"(run|row|job|sample|design|experiment)?(id|index|no|nr|number)?|unnamed\d*"
)
_REPEAT = re.compile(
    r"((random|rng)?seed|rep|replicate|replication|repeat|repetition|run|trial)(id|no|nr|number)?"
)
_DESIGN_FIELDS = [field.name for field in fields(Design) if field.name != "traffic"]
Names = str | Iterable[str] | None


@dataclass(frozen=True)
class Dataset:
    """Attributes:
    fixed: Inputs that have one value in every row, and are left out of `inputs`.
    is_machine: Whether inputs and fixed values together describe SOME-Bus designs.
    """

    inputs: pd.DataFrame
    targets: pd.DataFrame
    fixed: dict[str, Any]
    is_machine: bool
    source: str

    def describe(self) -> dict[str, Any]:
        return {"data": self.source, "inputs": list(self.inputs), "targets": list(self.targets)}


def read_dataset(
    source: TableSource, inputs: Names, targets: Names, encoding: str | None
) -> Dataset:
    table, is_runs = _with_own_names(open_table(source, encoding), strict=not (inputs and targets))
    target_names = _find(table, targets, "targets") if targets is not None else None
    input_names = _find(table, inputs, "inputs") if inputs is not None else None
    measures = [name for name in table.columns if own_name(name) in MEASURES]
    if target_names is None:
        target_names = [name for name in measures if name not in (input_names or ())]
        if not target_names:
            raise InputError(
                f"{table.source}: name the columns to predict with --targets; {_columns(table)}. "
                "For a scheduler's log, use `somebus jobs`"
            )
    if input_names is None:
        input_names = [name for name in table.columns if name not in target_names]
        if is_runs:
            input_names = [name for name in _DESIGN_FIELDS if name in input_names]
    for name in set(input_names) & set(target_names):
        raise InputError(f"{name!r} cannot be both an input and a target")
    _check_limit("inputs", len(input_names), MAX_INPUTS)
    _check_limit("targets", len(target_names), MAX_TARGETS)
    for name in {*input_names, *target_names} & {t + e for t in target_names for e in ENDS[1:]}:
        raise InputError(f"{name!r} is the name of an interval's end; rename it or leave it out")
    y = pd.DataFrame({name: _numbers(table, name) for name in target_names})
    x = pd.DataFrame({name: _input(table, name) for name in input_names})
    fixed = {
        name: column.iloc[:1].tolist()[0] for name, column in x.items() if column.nunique() == 1
    }
    x = _without_identifiers(x.drop(columns=list(fixed)), table.source, inputs is not None)
    if inputs is None and not is_runs:
        _warn_of_measures(x, table, target_names)
    for name in [*(() if is_runs else fixed), *y.columns[y.nunique() == 1]]:
        _warn(f"{table.source}: {name!r} is constant, so nothing can be learned from it")
    _check_size(x, table.source)
    if is_runs:
        settings = table.cells.filter(_DESIGN_FIELDS).drop(columns=[*x, *y], errors="ignore")
        is_runs = bool((settings.nunique() == 1).all()) and {*x} <= {*_DESIGN_FIELDS}
        fixed |= {k: v.iloc[:1].tolist()[0] for k, v in settings.items() if is_runs}
    if targets is not None:  # as the user wrote them, where that is the published heading
        y = y.rename(
            columns={
                own_name(name): name.strip()
                for name in name_list(targets)
                if is_runs and simplified(name) != simplified(own_name(name))
            }
        )
    if is_runs:
        is_runs = "matrix" not in set(table.cells["pattern"])  # the table does not hold the matrix
        # The published runs name neither their topology nor the preset that imitates them.
        usual = {"topology": "2d"} | ({} if "topology" in table.columns else {"preset": "opnet"})
        fixed |= {key: value for key, value in usual.items() if key not in table.columns}
    name = "a data frame" if isinstance(source, pd.DataFrame) else Path(source).name
    return Dataset(x, y, fixed, is_runs, name)


def _with_own_names(table: Table, strict: bool) -> tuple[Table, bool]:
    """A table of SOME-Bus runs is checked, repaired and renamed."""
    if not holds_runs(table):
        return table, False
    try:
        runs = runs_of(table).drop(columns="repaired")
    except InputError:
        if strict:
            raise
        return table, False  # another simulator's, with values of its own
    others = table.cells.loc[:, [own_name(name) not in runs for name in table.columns]]
    cells = pd.concat([runs.reset_index(drop=True), others.reset_index(drop=True)], axis=1)
    return Table(cells.set_axis(table.cells.index), table.source, table.row_word), True


def _find(table: Table, names: str | Iterable[str], kind: str) -> list[str]:
    found, left = [], [names] if isinstance(names, str) else list(map(str, names))
    while left:
        name = left.pop(0)
        column = table.find(name, own_name(name))
        # A comma list cuts a name such as "Delay, ns" in two.
        if column is None and left and (column := table.find(f"{name},{left[0]}")):
            left.pop(0)
        if column is None:
            raise InputError(f"{table.source} has no column {name!r}; {_columns(table)}")
        found.append(column)
    if not found:
        raise InputError(f"--{kind} needs at least one column; {_columns(table)}")
    return name_list(found)


def _columns(table: Table) -> str:
    return f"its columns are {', '.join(repr(name[:40]) for name in table.columns[:40])}"


def _numbers(table: Table, name: str) -> np.ndarray:
    values = table.numbers(name)
    for position in np.flatnonzero(abs(values) > _LARGEST)[:1]:
        raise table.fault(
            position, name, f"{values[position]:g} is beyond the limit of {_LARGEST:g}"
        )
    return values


def _input(table: Table, name: str) -> np.ndarray:
    if table.holds_numbers(name):
        return _numbers(table, name)
    if (table.texts(name, optional=True) == "").mean() > 0.5:
        raise InputError(f"{table.source}: {name!r} is mostly empty; leave it out with --inputs")
    texts = pd.Series(table.texts(name))
    spellings: dict[str, str] = {}
    for text in texts.value_counts().index:
        spellings.setdefault(text.casefold(), text)
        if (usual := spellings[text.casefold()]) != text:
            _warn(f"{table.source}, column {name!r}: {text!r} is taken for {usual!r}")
    return texts.map(lambda text: spellings[text.casefold()]).to_numpy()


def _without_identifiers(x: pd.DataFrame, source: str, chosen: bool) -> pd.DataFrame:
    """Plain identifiers go, unless the inputs were `chosen`; the others get a warning."""
    for name in list(x):
        column, is_text = x[name], x[name].dtype.kind != "f"
        if len(x.columns) == 1 or not (is_text or (column % 1 == 0).all()):
            continue
        # A seed would put the runs of one design into different folds.
        is_plain = _REPEAT.fullmatch(simplified(name)) or (
            column.is_unique and (is_text or _IDENTIFIER.fullmatch(simplified(name)))
        )
        if is_plain and not chosen:
            _warn(f"{source}: {name!r} looks like an identifier, and is left out of --inputs")
            x = x.drop(columns=name)
        elif is_plain or (column.is_unique and np.ptp(column) == len(column) - 1):
            _warn(f"{source}: {name!r} looks like an identifier; leave it out with --inputs")
    return x


def _warn_of_measures(x: pd.DataFrame, table: Table, targets: list[str]) -> None:
    # Where a few levels of the other inputs tell the rows apart, a finer column is an outcome.
    coarse = x.loc[:, x.nunique() <= len(x) / 3]
    is_grid = len(coarse.columns) > 0 and len(coarse.drop_duplicates()) > len(x) / 3
    # Simulators write their settings first, and then their outcomes.
    before = x.columns.intersection(table.columns[: min(map(table.columns.index, targets))])
    for name in x.select_dtypes(float):
        is_late = len(before) > 0 and name not in before
        if own_name(name) in MEASURES or is_late or (is_grid and name not in coarse):
            _warn(
                f"{table.source}: {name!r} becomes an input, but looks like a measure; if it is "
                "one, add it to --targets or give --inputs"
            )


def _check_size(x: pd.DataFrame, source: str) -> None:
    designs = len(x.drop_duplicates()) if len(x.columns) else 1
    if designs < MIN_DESIGNS:
        raise InputError(f"{source}: a model needs {MIN_DESIGNS} different designs, not {designs}")
    widths = {
        name: 1 if column.dtype.kind == "f" else column.nunique() for name, column in x.items()
    }
    for name, width in widths.items():
        _check_limit(f"categories in {name!r}", width, MAX_CATEGORIES)
    _check_limit("numeric inputs and categories", sum(widths.values()), MAX_ENCODED)
    _check_limit(
        "rows times inputs and categories", sum(widths.values()) * len(x), MAX_ENCODED_CELLS
    )


def _check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"a table may have at most {limit:,} {what}, not {count:,}")


def _warn(message: str) -> None:
    warn(message)
