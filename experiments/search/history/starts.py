"""Read the table of earlier runs that a search starts from."""

from typing import Any

import numpy as np

from somebus_sim.experiments.search.history.folder import Record
from somebus_sim.experiments.search.history.results import OWN_COLUMNS
from somebus_sim.experiments.search.problem import Problem
from somebus_sim.experiments.search.spaces.spellings import Notation
from somebus_sim.support.errors import InputError
from somebus_sim.support.numbers.quantities import read_quantity
from somebus_sim.support.tables.table import UNIT_SUFFIX, Table

_GOOD_STATES = ("ok", "success", "completed", "done", "")


def read_start(table: Table, problem: Problem) -> list[Record]:
    """Return a table's runs. Those with a `status` other than ok have failed."""
    space = problem.space
    table = table.with_units_joined(
        heading for heading in table.columns if heading + UNIT_SUFFIX not in space.names
    )
    headings = {name: _heading(table, name) for name in (*space.names, *problem.results)}
    table.check_no_stray_units(
        results=[headings[name] for name in problem.results],
        inputs=[headings[name] for name in space.names],
    )
    inputs = {name: _inputs(table, headings[name], name, space.notation) for name in space.names}
    results = {name: _results(table, headings[name]) for name in problem.results}
    for heading in table.columns:
        is_taken = heading in (*headings.values(), *OWN_COLUMNS)
        if not is_taken and (table.holds_numbers(heading) or table.unit(heading)):
            results[heading] = _results(table, heading)

    status = table.find("status")
    states = table.texts(status, optional=True) if status else ["ok"] * len(table.cells)
    records = []
    for row, state in enumerate(states):
        record = {
            "run": None,
            "design": {name: values[row] for name, values in inputs.items()},
            "results": {name: values[row] for name, values in results.items()},
            "failure": "" if state.lower() in _GOOD_STATES else f"its status was {state}",
        }
        records.append(record)
    return records


def _heading(table: Table, name: str) -> str:
    heading = table.find(name)
    if heading is None:
        raise InputError(f"{table.source} has no column {name!r}, which the search needs")
    return heading


def _inputs(table: Table, heading: str, name: str, notation: Notation) -> list[Any]:
    """Return an input's values, with their unit if they have one."""
    texts = table.texts(heading, optional=True)
    if name in notation.categories:
        return texts.tolist()
    is_filled = ~table.blanks(heading)
    values = np.full(len(texts), None)
    if name in notation.units:
        unit = notation.units[name].name
        numbers = table.rows(is_filled).quantities(heading, unit)
        values[is_filled] = [f"{number!r}{unit}" for number in numbers.tolist()]
    else:
        values[is_filled] = table.rows(is_filled).numbers(heading)
    return values.tolist()


def _results(table: Table, heading: str) -> list[Any]:
    """Return a result's values as a run would give them: numbers, or texts with units."""
    texts = table.texts(heading, optional=True)
    is_filled = np.array([any(map(str.isdecimal, text)) for text in texts])
    filled = table.rows(is_filled)
    values = np.full(len(texts), None)
    unit = filled.unit(heading, is_result=True)
    if unit:
        filled.quantities(heading, unit.name)  # this refuses a wrong cell, and names its place
        mark = filled.decimal_mark(heading)
        quantities = [read_quantity(text, mark) for text in texts[is_filled]]
        values[is_filled] = [f"{each.number!r} {each.unit}".strip() for each in quantities]
        return values.tolist()
    values[is_filled] = filled.numbers(heading)
    return values.tolist()
