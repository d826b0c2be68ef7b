"""Read a table's inputs: numbers, numbers with units, categories, and those that may not apply."""

import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd

from somebus_sim.experiments.surrogates.data.columns import Column
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.numbers.quantities import ColumnUnit
from somebus_sim.support.tables.labels import folded
from somebus_sim.support.tables.table import Table

_LARGEST = 1e100  # the square of a number must not overflow
_MOST_SWITCH_LEVELS = 16


def read_inputs(table: Table, names: list[str]) -> tuple[pd.DataFrame, dict[str, Column]]:
    """Return the inputs and their descriptions. One that does not apply holds a stand-in value."""
    blanks = {name: table.blanks(name) for name in names}
    values = {}
    columns = {}
    # Only a column without blanks can explain another's, so those are read first.
    for name in names:
        if not blanks[name].any():
            values[name], columns[name] = _read_whole(table, name)
    switches = dict(values)
    for name in names:
        if name in values:
            continue
        is_blank = blanks[name]
        switch = _switch(is_blank, switches)
        if switch is None:
            values[name], columns[name] = _read_whole(table, name)
            continue
        present, column = _read_whole(table.rows(~is_blank), name)
        absent_for = sorted(set(switches[switch][is_blank].tolist()))
        columns[name] = replace(column, switch=switch, absent_for=absent_for)
        values[name] = np.full(len(is_blank), column.stand_in, present.dtype)
        values[name][~is_blank] = present
    return pd.DataFrame(values, columns=names), {name: columns[name] for name in names}


def _read_whole(table: Table, name: str) -> tuple[np.ndarray, Column]:
    values, unit = read_input(table, name)
    return values, Column.learn(name, pd.Series(values)).in_unit(unit)


def _switch(is_blank: np.ndarray, others: dict[str, np.ndarray]) -> str | None:
    """Return the input whose values explain every blank, if there is one."""
    if is_blank.all():
        return None
    for name, values in others.items():
        levels = pd.Series(is_blank).groupby(values).agg(blank_share="mean", rows="size")
        explains = levels["blank_share"].isin([0, 1]).all()
        # A level with a single row would explain any one blank.
        is_repeated = (levels["rows"][levels["blank_share"] > 0] > 1).all()
        if explains and is_repeated and len(levels) <= _MOST_SWITCH_LEVELS:
            return name
    return None


def read_numbers(table: Table, name: str) -> tuple[np.ndarray, ColumnUnit | None]:
    """Return a column's numbers, and their unit if its cells have units."""
    unit = table.unit(name, is_result=True)
    values = table.numbers(name) if unit is None else table.quantities(name, unit.name)
    is_huge = abs(values) > _LARGEST
    table.refuse(is_huge, name, lambda row: f"{values[row]:g} is beyond the limit of {_LARGEST:g}")
    return values, unit


def read_input(table: Table, name: str) -> tuple[np.ndarray, ColumnUnit | None]:
    """Return an input's numbers and their unit, or else its categories."""
    if is_numeric(table, name):
        return read_numbers(table, name)
    if (table.texts(name, optional=True) == "").mean() > 0.5:
        raise InputError(f"{table.source}: {name!r} is mostly empty; leave it out with `inputs=`")
    return _categories(table, name), None


def is_numeric(table: Table, name: str) -> bool:
    """Say whether an input holds numbers, with or without units, rather than categories."""
    if table.holds_numbered_labels(name):
        return False
    # Among sizes, a word that recurs, such as `none`, is a choice rather than a gap.
    words = table.blanks(name) & (table.texts(name, optional=True) != "")
    return table.holds_numbers(name) or (table.unit(name) is not None and words.sum() < 2)


def _categories(table: Table, name: str) -> np.ndarray:
    """Return the cells, with the commonest spelling for all that differ only in case or spacing."""
    texts = pd.Series(table.texts(name))
    commonest: dict[str, str] = {}
    meanings = {}
    for text in texts.value_counts().index:
        composed = unicodedata.normalize("NFC", text)
        meanings[text] = commonest.setdefault(folded(text), composed)
        if meanings[text] != composed:
            warn(f"{table.source}, column {name!r}: {text!r} is taken for {meanings[text]!r}")
    return texts.map(meanings).to_numpy(object)
