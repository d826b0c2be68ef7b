"""Read a table's inputs: numbers, numbers with units, categories, and those that may not apply."""

import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd

from somebus_sim.experiments.surrogates.columns import Column
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.quantities import ColumnUnit
from somebus_sim.support.tables.labels import folded
from somebus_sim.support.tables.table import Table

_LARGEST = 1e100  # the square of a number must not overflow
_MOST_SWITCH_LEVELS = 16


def read_inputs(table: Table, names: list[str]) -> tuple[pd.DataFrame, dict[str, Column]]:
    """Return the inputs and their descriptions. One that does not apply holds a stand-in value."""
    blanks = {name: table.blanks(name) for name in names}
    values: dict[str, np.ndarray] = {}
    columns = {}
    for name in sorted(names, key=lambda name: blanks[name].any()):
        is_blank = blanks[name]
        switches = {n: own for n, own in values.items() if not blanks[n].any()}
        switch = _switch(is_blank, switches) if is_blank.any() and not is_blank.all() else None
        own, unit = read_input(table.rows(~is_blank) if switch else table, name)
        columns[name] = Column.learn(name, pd.Series(own)).in_unit(unit)
        if switch:
            absent = sorted(set(values[switch][is_blank].tolist()))
            columns[name] = replace(columns[name], switch=switch, absent_for=absent)
            own, present = np.full(len(is_blank), columns[name].stand_in, own.dtype), own
            own[~is_blank] = present
        values[name] = own
    return pd.DataFrame(values, columns=names), {name: columns[name] for name in names}


def _switch(is_blank: np.ndarray, others: dict[str, np.ndarray]) -> str | None:
    """Return the input whose values explain every blank, if there is one."""
    for name, values in others.items():
        levels = pd.Series(is_blank).groupby(values).agg(["mean", "size"])
        is_repeated = (levels["size"][levels["mean"] > 0] > 1).all()
        if levels["mean"].isin([0, 1]).all() and is_repeated and len(levels) <= _MOST_SWITCH_LEVELS:
            return name
    return None


def read_numbers(table: Table, name: str) -> tuple[np.ndarray, ColumnUnit | None]:
    """Return a column's numbers, and their unit if its cells have units."""
    unit = table.unit(name, is_result=True)
    values = table.numbers(name) if unit is None else table.quantities(name, unit.name)
    if len(huge := np.flatnonzero(abs(values) > _LARGEST)):
        raise table.fault(huge[0], name, f"{values[huge[0]]:g} is beyond the limit of {_LARGEST:g}")
    return values, unit


def read_input(table: Table, name: str) -> tuple[np.ndarray, ColumnUnit | None]:
    """Return an input's numbers and their unit, or else its categories."""
    if is_numeric(table, name):
        return read_numbers(table, name)
    if (table.texts(name, optional=True) == "").mean() > 0.5:
        raise InputError(f"{table.source}: {name!r} is mostly empty; leave it out with --inputs")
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
