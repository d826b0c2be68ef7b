"""Tell a table's failed runs from the others."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.expressions import Vocabulary, read_expression
from somebus_sim.support.tables.table import Table

_MISSING = "(missing)"
_FEWEST_SENTINELS, _GAP = 3, 20


def failed_rows(table: Table, rule: str, targets: list[str]) -> tuple[np.ndarray, list[str]]:
    """Return which rows meet the rule, and the columns that it names."""
    is_missing = np.any([_lacks_a_number(table, name) for name in targets], axis=0)
    if rule.strip().lower() == "missing":
        return is_missing, []
    texts = {
        n: table.texts(n, optional=True)
        for n in table.columns
        if not (n in targets or table.holds_numbers(n) or table.unit(n))
    }
    units = {
        name: unit
        for name in table.columns
        if name not in texts and (unit := table.rows(~_lacks_a_number(table, name)).unit(name))
    }
    words = Vocabulary(table.columns, dict.fromkeys(texts, ()), units, table.find)
    rule = re.sub(
        r"(?:^|(?<=\bor)\s)\s*missing\s*(?=$|\bor\b)", f" `{_MISSING}`>0 ", rule.strip(), flags=re.I
    )
    words = replace(words, names=[*words.names, *[_MISSING] * (_MISSING in rule)])
    condition = read_expression(rule, words, is_condition=True)

    def values(name: str) -> np.ndarray:
        if name == _MISSING or name in texts:
            return texts.get(name, is_missing.astype(float))
        numbers, is_known = np.full(len(table.cells), np.nan), ~_lacks_a_number(table, name)
        numbers[is_known] = measured(table.rows(is_known), name)[0]
        spelled = pd.Series(table.texts(name, optional=True)).str.lower()
        return np.select(
            [spelled.str.match(r"\+?inf"), spelled.str.match("-inf")], [np.inf, -np.inf], numbers
        )

    return condition.excess(values) == 0, [name for name in condition.names if name != _MISSING]


def _lacks_a_number(table: Table, name: str) -> np.ndarray:
    """Say which cells have no digit, as is so for blanks, `inf` and words such as `timeout`."""
    return ~pd.Series(table.texts(name, optional=True)).str.contains(r"\d").to_numpy(bool)


def _is_unmeasured(table: Table, name: str) -> np.ndarray:
    texts = pd.Series(table.texts(name, optional=True))
    return table.blanks(name) | texts.str.fullmatch(
        r"[-+]?(inf|infinity|nan)", case=False
    ).to_numpy(bool)


def measured(table: Table, name: str) -> tuple[np.ndarray, str | None]:
    """Return a column's numbers, and their unit if its cells have units."""
    if (unit := table.unit(name)) is None:
        return table.numbers(name), None
    return table.quantities(name, unit.name), unit.name


def tells_the_outcome(table: Table, name: str, is_failed: np.ndarray) -> bool:
    """Say whether a column is written after a run, as a status or a further result is."""
    if not is_failed.any():
        return False
    texts, is_blank = table.texts(name, optional=True), _is_unmeasured(table, name)
    if (is_blank == is_failed).all() or (is_blank == ~is_failed).all():
        return True
    good, bad = set(texts[~is_failed]), set(texts[is_failed])
    return not good & bad and (len(good) == 1 or not table.holds_numbers(name))


def warn_of_sentinels(targets: pd.DataFrame, source: str) -> None:
    """Warn of a value that seems to stand for failure: a repeated one, far from all the others."""
    for name, column in targets.items():
        levels = np.unique(column)
        if len(levels) < 10:
            continue
        usual = levels[-2] - levels[1]
        for value, relation, is_apart in (
            (levels[0], "<=", levels[0] < 0 < levels[1] - usual / _GAP**2 and levels[0] % 1 == 0),
            (levels[-1], ">=", levels[-1] - levels[-2] > _GAP * usual),
        ):
            if is_apart and (count := (column == value).sum()) >= _FEWEST_SENTINELS:
                warn(
                    f"{source}: {name!r} is {value:g} in {count} rows; if those runs "
                    f"failed, give --failed '{name}{relation}{value:g}'"
                )


def check_some_succeeded(is_failed: np.ndarray, rule: str, source: str) -> None:
    """Refuse a rule that every row meets, and warn of one that none does."""
    if is_failed.all():
        raise InputError(f"{source}: every run has failed by the rule {rule!r}")
    if not is_failed.any():
        warn(
            f"{source}: no run has failed by the rule {rule!r}, so every design counts as feasible"
        )
