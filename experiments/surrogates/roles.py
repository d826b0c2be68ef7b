"""Decide which of a table's columns are targets, and which are inputs."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from somebus_sim.experiments.simulators.registry import is_measure, standard_name
from somebus_sim.experiments.surrogates.columns import ENDS
from somebus_sim.experiments.surrogates.failures import tells_the_outcome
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
    table: Table, inputs: Names, targets: Names, design_columns: tuple[str, ...]
) -> tuple[list[str], list[str]]:
    """Return the headings of the inputs and of the targets.

    By default the targets are the columns named as a simulator's measures. The inputs are then the
    `design_columns`, if those are known, and else all the other columns.
    """
    target_names = None if targets is None else _find_columns(table, targets, "targets")
    input_names = None if inputs is None else _find_columns(table, inputs, "inputs")
    if target_names is None:
        target_names = [n for n in table.columns if is_measure(n) and n not in (input_names or ())]
    if not target_names:
        raise InputError(
            f"{table.source}: name the columns to predict with --targets; {_listed(table)}. "
            "For a scheduler's log, use `somebus jobs`"
        )
    if input_names is None:
        candidates = [name for name in design_columns or table.columns if name in table.cells]
        input_names = [name for name in candidates if name not in target_names]
    if both := set(input_names) & set(target_names):
        raise InputError(f"{min(both)!r} cannot be both an input and a target")
    interval_ends = {target + end for target in target_names for end in ENDS[1:]}
    if taken := interval_ends & {*input_names, *target_names}:
        raise InputError(
            f"{min(taken)!r} is the name of an interval's end; rename it or leave it out"
        )
    return input_names, target_names


def _find_columns(table: Table, names: str | Iterable[str], option: str) -> list[str]:
    found, remaining = [], [names] if isinstance(names, str) else list(map(str, names))
    while remaining:
        name = remaining.pop(0)
        column = table.find(name, standard_name(name))
        # A comma list cuts a heading such as "Delay, ns" in two, so try it with the next piece.
        if column is None and remaining and (column := table.find(f"{name},{remaining[0]}")):
            remaining.pop(0)
        if column is None:
            raise InputError(f"{table.source} has no column {name!r}; {_listed(table)}")
        found.append(column)
    if not found:
        raise InputError(f"--{option} needs at least one column; {_listed(table)}")
    return name_list(found)


def _listed(table: Table) -> str:
    return f"its columns are {', '.join(repr(name[:40]) for name in table.columns[:40])}"


def without_outcomes(
    table: Table,
    inputs: list[str],
    targets: list[str],
    in_rule: list[str],
    is_failed: np.ndarray,
    were_named: bool,
) -> list[str]:
    """Drop the columns that tell how a run ended, unless the user named the inputs."""
    suspects = [name for name in inputs if tells_the_outcome(table, name, is_failed)]
    # Simulators write their settings first, so a number there is one even if the rule bounds it.
    leading = table.columns[: min(map(table.columns.index, targets))]
    bounded = [n for n in in_rule if n in leading and n not in suspects and table.holds_numbers(n)]
    settings = [n for n in inputs if n in bounded or n not in (*suspects, *in_rule)]
    # If runs with the same settings both failed and succeeded, another setting decided that.
    if settings and _mostly_have_a_good_twin(table.cells[settings], is_failed):
        settings += [name for name in suspects if name in leading and name not in in_rule][:1]
    for name in (name for name in inputs if name not in settings):
        if were_named and name in suspects:
            warn(f"{table.source}: {name!r} tells which runs failed; leave it out of --inputs")
        elif (
            not were_named
            and (name in suspects) != (name in in_rule)
            and (name in suspects or table.holds_numbers(name))
        ):
            warn(f"{table.source}: {name!r} tells which runs failed, and is left out of --inputs")
    return [name for name in inputs if were_named or name in settings]


def _mostly_have_a_good_twin(settings: pd.DataFrame, is_failed: np.ndarray) -> bool:
    keys = pd.util.hash_pandas_object(settings.astype(str), index=False).to_numpy()
    # As many must have failed as a whole level of an input holds, or it may have been chance.
    has_twin = (
        np.isin(keys[is_failed], keys[~is_failed]),
        np.isin(keys[~is_failed], keys[is_failed]),
    )
    return all(len(each) and each.mean() > 0.9 for each in has_twin)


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
        if is_identifier and not were_named:
            warn(f"{source}: {name!r} looks like an identifier, and is left out of --inputs")
            inputs = inputs.drop(columns=name)
        elif is_identifier or (column.is_unique and np.ptp(column) == len(column) - 1):
            warn(f"{source}: {name!r} looks like an identifier; leave it out with --inputs")
    return inputs
