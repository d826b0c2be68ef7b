"""Tell a table's failed runs from the others."""

import re

import numpy as np
import pandas as pd

from somebus_sim.experiments.surrogates.data.inputs import read_numbers
from somebus_sim.support.errors import InputError, counted, warn
from somebus_sim.support.expressions import Vocabulary, read_expression
from somebus_sim.support.numbers.quantities import ColumnUnit
from somebus_sim.support.tables.table import Table

_MISSING = "(missing)"  # the name of a quantity that is 1 where a target is missing
_MISSING_AS_A_CONDITION = re.compile(r"(?i)(?:^|(?<=\bor)\s)\s*missing\s*(?=$|\bor\b)")
# What programs write in place of a result: -1, a row of nines, or the largest value of a type.
_USUAL_SENTINELS = {
    -1.0,
    *(sign * (10.0**digits - 1) for sign in (-1, 1) for digits in range(3, 13)),
    *(2.0**bits - 1 for bits in (31, 32, 63, 64)),
}
_FEWEST_LEVELS = 10  # distinct values of a target, to judge what lies far from them
_FEWEST_REPEATS = 3
_FAR = 20  # times the range of the other values


def failed_rows(table: Table, rule: str, targets: list[str]) -> tuple[np.ndarray, list[str]]:
    """Return which rows meet the rule, and the columns that it names."""
    is_missing = np.any([_lacks_a_number(table, name) for name in targets], axis=0)
    if rule.strip().lower() == "missing":
        return is_missing, []
    texts = {
        name: table.texts(name, optional=True)
        for name in table.columns
        if name not in targets and _holds_text(table, name)
    }
    units = {
        name: _with_numbers(table, name).unit(name, is_result=True) or ColumnUnit()
        for name in table.columns
        if name not in texts
    }
    rule = _MISSING_AS_A_CONDITION.sub(f" `{_MISSING}`>0 ", rule.strip())
    names = [*table.columns, _MISSING] if _MISSING in rule else table.columns
    words = Vocabulary(names, dict.fromkeys(texts, ()), units, table.find)
    condition = read_expression(rule, words, is_condition=True)

    def values(name: str) -> np.ndarray:
        if name == _MISSING:
            return is_missing
        return texts[name] if name in texts else _numbers_or_nan(table, name)

    return condition.excess(values) == 0, [name for name in condition.names if name != _MISSING]


def _holds_text(table: Table, name: str) -> bool:
    if table.holds_numbered_labels(name):
        return True
    return not (table.holds_numbers(name) or table.unit(name))


def _with_numbers(table: Table, name: str) -> Table:
    return table.rows(~_lacks_a_number(table, name))


def _numbers_or_nan(table: Table, name: str) -> np.ndarray:
    """Return a column's numbers, with infinity where a cell says so and NaN for other words."""
    numbers = np.full(len(table.cells), np.nan)
    numbers[~_lacks_a_number(table, name)] = read_numbers(_with_numbers(table, name), name)[0]
    spelled = pd.Series(table.texts(name, optional=True)).str.lower()
    numbers[spelled.str.match(r"\+?inf")] = np.inf
    numbers[spelled.str.match("-inf")] = -np.inf
    return numbers


def _lacks_a_number(table: Table, name: str) -> np.ndarray:
    """Say which cells have no digit, as is so for blanks, `inf` and words such as `timeout`."""
    return ~pd.Series(table.texts(name, optional=True)).str.contains(r"\d").to_numpy(bool)


def default_rule(table: Table, targets: list[str], blank_is_failure: bool) -> str | None:
    """Return the rule for failure that the table itself shows, if any."""
    if blank_is_failure and any(table.blanks(name).any() for name in targets):
        return "missing"
    return _sentinel_rule(table, targets)


def _sentinel_rule(table: Table, targets: list[str]) -> str | None:
    """Return a rule for failure if some runs have a result such as -1 or 9999, far from the rest.

    Any other value that recurs far from the rest may be a time limit or a true result, so it only
    gets a warning.
    """
    conditions = []
    for name in targets:
        values = _numbers_or_nan(table, name)
        for value in _outlying_ends(values[np.isfinite(values)]):
            count = int(np.count_nonzero(values == value))
            condition = _at_or_beyond(table, name, value)
            finding = f"{table.source}: {name!r} is {value:g} in {counted(count, 'row')}"
            if value in _USUAL_SENTINELS:
                conditions.append(condition)
                warn(f"{finding}, which count as failed runs; if not, give `failed='missing'`")
            elif count >= _FEWEST_REPEATS:
                warn(f"{finding}; if those runs failed, give `failed={condition!r}`")
    return " or ".join(conditions) or None


def _at_or_beyond(table: Table, name: str, value: float) -> str:
    """Return the condition that a column has an outlying value, or one further out."""
    quantity = name if name.isidentifier() else f"`{name}`"
    relation = "<=" if value < 0 else ">="
    unit = _with_numbers(table, name).unit(name, is_result=True) or ColumnUnit()
    return f"{quantity}{relation}{value:.20g}{unit.name}"


def _outlying_ends(values: np.ndarray) -> list[float]:
    """Return the least value if only it is negative, and the greatest if it is far from others."""
    levels = np.unique(values)
    if len(levels) < _FEWEST_LEVELS:
        return []
    least, second = levels[:2]
    next_to_greatest, greatest = levels[-2:]
    width = next_to_greatest - second
    # A quantity that can be negative, such as a slack, also has values at or just above zero.
    has_gap_at_zero = second > width / _FAR**2 and not (second == 1 and levels[2] == 2)
    ends = []
    if least < 0 and least % 1 == 0 and has_gap_at_zero:
        ends.append(least)
    if greatest > 0 and greatest - next_to_greatest > _FAR * width:
        ends.append(greatest)
    return ends


def check_some_succeeded(is_failed: np.ndarray, rule: str, source: str) -> None:
    """Refuse a rule that every row meets, and warn of one that none does."""
    if is_failed.all():
        raise InputError(f"{source}: every run has failed by the rule {rule!r}")
    if not is_failed.any():
        warn(
            f"{source}: no run has failed by the rule {rule!r}, so every design counts as feasible"
        )
