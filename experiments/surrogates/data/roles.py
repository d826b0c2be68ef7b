"""Decide which of a table's columns are targets, and which are inputs."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from somebus_sim.experiments.simulators.registry import is_measure, standard_name
from somebus_sim.experiments.surrogates.data.columns import ENDS
from somebus_sim.support.errors import InputError, name_list, simplified, warn
from somebus_sim.support.tables.table import Table

Names = str | Iterable[str] | None
_ROW_LABEL = re.compile(
    r"(run|row|job|sample|design|experiment)?(id|index|no|nr|number)?|unnamed\d*"
)
_REPLICATION = re.compile(
    r"((random|rng)?seed|rep|replicate|replication|repeat|repetition|run|trial)(id|no|nr|number)?"
)


def choose_columns(
    table: Table,
    inputs: list[str] | None,
    targets: list[str] | None,
    design_columns: tuple[str, ...],
) -> tuple[list[str], list[str]]:
    """Return the headings of the inputs and of the targets.

    By default the targets are the columns named as a simulator's measures. The inputs are then the
    `design_columns`, if those are known, and else all the other columns.
    """
    input_names = None if inputs is None else _find_columns(table, inputs, "inputs")
    if targets is None:
        measures = filter(is_measure, table.columns)
        target_names = [name for name in measures if name not in (input_names or ())]
    else:
        target_names = _find_columns(table, targets, "targets")
    if not target_names:
        raise InputError(
            f"{table.source}: name the columns to predict with `targets=`; {_listed(table)}. "
            "For a scheduler's log, use `somebus jobs`"
        )
    if input_names is None:
        candidates = [name for name in design_columns or table.columns if name in table.cells]
        input_names = [name for name in candidates if name not in target_names]
    both = set(input_names) & set(target_names)
    if both:
        raise InputError(f"{min(both)!r} cannot be both an input and a target")
    interval_ends = {target + end for target in target_names for end in ENDS[1:]}
    taken = interval_ends & {*input_names, *target_names}
    if taken:
        raise InputError(
            f"{min(taken)!r} is the name of an interval's end; rename it or leave it out"
        )
    return input_names, target_names


def _find_columns(table: Table, names: list[str], argument: str) -> list[str]:
    """Return the headings that the names in an argument stand for."""
    headings = []
    remaining = [str(name) for name in names]
    while remaining:
        name = remaining.pop(0)
        heading = table.find(name, standard_name(name))
        if heading is None and remaining:
            # A comma list cuts a heading such as "Delay, ns" in two.
            heading = table.find(f"{name},{remaining.pop(0)}")
        if heading is None:
            raise InputError(f"{table.source} has no column {name!r}; {_listed(table)}")
        headings.append(heading)
    if not headings:
        raise InputError(f"`{argument}=` needs at least one column; {_listed(table)}")
    return name_list(headings)


def _listed(table: Table) -> str:
    return f"its columns are {', '.join(repr(name[:40]) for name in table.columns[:40])}"


def without_identifiers(inputs: pd.DataFrame, source: str, were_named: bool) -> pd.DataFrame:
    """Drop columns that only label a row or a replication, unless the user named the inputs.

    A seed as an input would put the runs of one design into different folds. A column that merely
    counts up might be a real input, so it stays, with a warning.
    """
    for name, column in inputs.items():
        is_text = column.dtype.kind != "f"
        if len(inputs.columns) == 1 or not (is_text or (column % 1 == 0).all()):
            continue
        labels_rows = column.is_unique and (is_text or _ROW_LABEL.fullmatch(simplified(name)))
        is_identifier = labels_rows or _REPLICATION.fullmatch(simplified(name))
        finding = f"{source}: {name!r} looks like an identifier"
        if is_identifier and not were_named:
            warn(f"{finding}, and is left out of `inputs=`")
            inputs = inputs.drop(columns=name)
        elif is_identifier or (column.is_unique and np.ptp(column) == len(column) - 1):
            warn(f"{finding}; leave it out with `inputs=`")
    return inputs
