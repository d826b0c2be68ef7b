"""Judge a search's runs: which have succeeded, and what their results are as numbers.

A result's unit is worked out from all the runs, so every new run may change the numbers of others.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from somebus_sim.experiments.search.history.folder import Record
from somebus_sim.experiments.search.history.results import ResultColumn
from somebus_sim.support.errors import InputError
from somebus_sim.support.numbers.quantities import ColumnUnit, Quantity
from somebus_sim.support.tables.table import UNIT_SUFFIX

_NAMES_SHOWN = 20  # of the results that a run gave, in place of one that it lacks

Results = Mapping[str, Any]


class Verdict(NamedTuple):
    """A run's results as numbers where they can be, or else the reason why it has failed."""

    results: Results
    failure: str = ""


class Verdicts(NamedTuple):
    """The verdicts on all the runs.

    Attributes:
        given: Those on the earlier runs that the search was given.
        made: Those on its own runs.
        units: The unit of each result that has one.
        conflict: Why the given runs cannot be compared with its own, or an empty text.
    """

    given: list[Verdict]
    made: list[Verdict]
    units: dict[str, ColumnUnit]
    conflict: str = ""


def judge(
    given: list[Record],
    made: list[Record],
    needed: list[str],
    status_fault: Callable[[int | None], str],
) -> Verdicts:
    """Judge all the runs.

    Args:
        given: The earlier runs that the search was given.
        made: Its own runs.
        needed: The results without which a run has failed.
        status_fault: Gives the reason why a run with some exit status has failed, if it has.
    """

    def crash(record: Record) -> str:
        return status_fault(record.get("status")) or record["failure"]

    given_results = [record["results"] for record in given if not crash(record)]
    made_results = [record["results"] for record in made if not crash(record)]
    conflicts = [_unit_conflict(name, given_results, made_results) for name in needed]
    conflict = next(filter(None, conflicts), "")

    # Given runs that do not fit must not outvote the simulator's, which would then fail.
    voters = made_results if conflict else given_results + made_results
    names = dict.fromkeys(name for results in given_results + made_results for name in results)
    columns = {name: _column(name, voters) for name in names}

    def verdict(record: Record) -> Verdict:
        if crash(record):
            return Verdict({}, crash(record))
        return _verdict(record["results"], columns, needed)

    return Verdicts(
        given=[verdict(record) for record in given],
        made=[verdict(record) for record in made],
        units={name: column.unit for name, column in columns.items() if column.unit.name},
        conflict=conflict,
    )


def _verdict(printed: Results, columns: Mapping[str, ResultColumn], needed: list[str]) -> Verdict:
    """Read the results of a run that has not crashed."""
    results = dict(printed)
    faults = {}
    for name, value in printed.items():
        try:
            results[name] = columns[name].number(value)
        except InputError as error:
            faults[name] = str(error)

    numeric = [name for name in results if name not in faults]
    for name in needed:
        if results.get(name) is None:
            others = f"; it gave {', '.join(numeric[:_NAMES_SHOWN])}" if numeric else ""
            return Verdict({}, f"it gave no {name}{others}")
        if name in faults:
            return Verdict({}, f"its {name} cannot be used: {faults[name]}")
    if not numeric:
        return Verdict({}, "it gave no result")

    for name in faults:
        if columns[name].unit.name:  # in a column of one unit, any other number would mislead
            results[name] = math.nan
    return Verdict(results)


def _column(name: str, runs: Iterable[Results]) -> ResultColumn:
    return ResultColumn(results[name] for results in runs if name in results)


def _unit_conflict(name: str, given: list[Results], made: list[Results]) -> str:
    """Return why a result of the given runs cannot be compared with that of the runs made."""
    if not given:
        return ""
    given_column = _column(name, given)
    made_column = _column(name, made)
    if not (given_column.shows_its_unit and made_column.shows_its_unit):
        return ""
    given_unit = given_column.unit.name
    made_unit = made_column.unit.name
    if Quantity(1, given_unit).to(made_unit) is not None:
        return ""
    if not given_unit:
        return (
            f"the simulator gives {name} in {made_unit}, but the runs of `start=` have no unit "
            f"for it; give it in their cells, or in a column {name}{UNIT_SUFFIX}"
        )
    how = f"in {made_unit}" if made_unit else "without a unit"
    return f"the runs of `start=` have {name} in {given_unit}, but the simulator gives it {how}"
