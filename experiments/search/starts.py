"""Read the table of earlier runs that a search starts from."""

from typing import Any

import numpy as np

from somebus_sim.experiments.search.folder import Record
from somebus_sim.experiments.search.questions import OWN_COLUMNS
from somebus_sim.experiments.search.results import UNIT_SUFFIX
from somebus_sim.experiments.search.spaces import Space
from somebus_sim.experiments.search.strategy import Strategy
from somebus_sim.support.errors import InputError
from somebus_sim.support.quantities import read_quantity
from somebus_sim.support.tables.table import Table

_GOOD_STATES = ("ok", "success", "completed", "done", "")


def read_start(table: Table, strategy: Strategy) -> list[Record]:
    """Return a table's runs. Those with a `status` other than ok have failed."""
    space = strategy.space
    headings = {name: _heading(table, name) for name in (*space.names, *strategy.results)}
    inputs = {name: _inputs(table, headings[name], name, space) for name in space.names}
    results = {name: _results(table, headings[name]) for name in strategy.results}
    for heading in table.columns:
        is_taken = heading in (*headings.values(), *OWN_COLUMNS)
        if not is_taken and (table.holds_numbers(heading) or table.unit(heading)):
            results[heading] = _results(table, heading)
    status = table.find("status")
    states = table.texts(status, optional=True) if status else ["ok"] * len(table.cells)
    return [
        {
            "run": None,
            "design": {name: values[row] for name, values in inputs.items()},
            "results": {name: values[row] for name, values in results.items()},
            "failure": "" if state.lower() in _GOOD_STATES else f"its status was {state}",
        }
        for row, state in enumerate(states)
    ]


def _heading(table: Table, name: str) -> str:
    heading = table.find(name)
    if heading is None:
        raise InputError(f"{table.source} has no column {name!r}, which the search needs")
    return heading


def _inputs(table: Table, heading: str, name: str, space: Space) -> list[Any]:
    """Return an input's values, with their unit if they have one."""
    texts = table.texts(heading, optional=True)
    if name in space.categories:
        return texts.tolist()
    is_filled = ~table.blanks(heading)
    values = np.full(len(texts), None)
    if name in space.units:
        unit = space.units[name].name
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
    if unit := filled.unit(heading, is_result=True):
        filled.quantities(heading, unit.name)  # which names the place of any fault
        mark = filled.decimal_mark(heading)
        quantities = [read_quantity(text, mark) for text in texts[is_filled]]
        values[is_filled] = [f"{each.number!r} {each.unit}".strip() for each in quantities]
        return values.tolist()
    values[is_filled] = filled.numbers(heading)
    if heading + UNIT_SUFFIX in table.columns:
        for row, name in enumerate(table.texts(heading + UNIT_SUFFIX, optional=True)):
            if name and is_filled[row]:
                values[row] = f"{values[row]!r} {name}"
    return values.tolist()
