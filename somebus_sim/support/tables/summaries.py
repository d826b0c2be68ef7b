"""Find the rows that only sum up other rows, such as the total under a spreadsheet's table.

A label alone is no proof, since `sum` and `max` also name operations and policies. So a row is a
summary only if its numbers are what the other rows give.
"""

import contextlib
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from somebus_sim.support.errors import InputError, counted, warn
from somebus_sim.support.quantities import read_quantity

if TYPE_CHECKING:
    from somebus_sim.support.tables.table import Table

_TOTAL = r"(?:grand ?|sub-?)?totals?|gesamt(?:summe|ergebnis)?|totale|totaal|итого|合計|合计|总计"
_STATISTIC = (
    r"sum|summe|somme|suma|overall|all|count|average|avg|mean|geo\.? ?mean|median|mittelwert|"
    r"moyenne|promedio|min|minimum|max|maximum|std|std\.? ?dev|stdev|sd|standard deviation"
)
_TOTAL_LABEL = re.compile(rf"(?i)\W*(?:{_TOTAL})\W*")
# A subtotal's label also names its group, as in `lru Total`.
_SUMMARY_LABEL = re.compile(rf"(?i)(?<![\w-])(?:{_TOTAL}|{_STATISTIC})(?![\w-])")
_LABEL_COLUMNS = 3  # labels stand at the left
_MOST_LABELLED = 1000  # rows; a word that recurs more often is a category
_FEWEST_SUMMED = 3  # numbers; a sum of fewer could be there by chance
_TOLERANCE = 1e-4  # relative, for a total that was worked out before its terms were rounded

_STATISTICS: list[Callable[[np.ndarray], float]] = [
    np.sum,
    np.mean,
    np.median,
    np.min,
    np.max,
    np.std,
    len,
    lambda values: np.std(values, ddof=1),
    lambda values: np.exp(np.mean(np.log(values))),
]


def is_summary_label(text: str) -> bool:
    """Say whether a text has a word such as `Total` or `Average`."""
    return _SUMMARY_LABEL.search(text) is not None


def is_sum_of(total: np.ndarray, terms: np.ndarray) -> bool:
    """Say whether a row of numbers is the sum of the rows `terms`, beyond coincidence."""
    is_telling = np.count_nonzero(terms, axis=0) >= _FEWEST_SUMMED
    return is_telling.sum() >= 2 and np.allclose(total, terms.sum(axis=0), _TOLERANCE, 0)


def without_summaries(table: "Table", unlabelled: bool = True) -> "Table":
    """Return the table without its totals and averages, and warn of any that are left out.

    Args:
        table: The table.
        unlabelled: Whether a first or last row may be a total without a label that says so.
    """
    labels = _labelled_rows(table)
    is_summary = np.zeros(len(table.cells), bool)
    if labels:
        is_summary = _labelled_summaries(table, labels)
    if unlabelled:
        data = np.flatnonzero(~is_summary)
        for row, others in ((data[-1:], data[:-1]), (data[:1], data[1:])):
            is_summary[row] = len(others) > _FEWEST_SUMMED and _is_total(table, row[0], others)
    if not is_summary.any():
        return table
    places = ", ".join(map(str, table.cells.index[is_summary][:10]))
    rows = counted(is_summary.sum(), "row")
    warn(f"{table.source}: left out {rows} of totals or averages ({table.row_word} {places})")
    return table.rows(~is_summary)


def _labelled_rows(table: "Table") -> dict[int, str]:
    """Return the labels of the rows that may be summaries, by position."""
    columns = [table.cells.index]
    columns += [table.cells[name] for name in table.columns[:_LABEL_COLUMNS]]
    labels = {}
    for column in columns:
        if column.dtype.kind != "O":
            continue
        codes, texts = pd.factorize(column.map(str))
        if not is_summary_label("\n".join(texts)):
            continue
        is_label = np.array([is_summary_label(text) for text in texts])
        rows = np.flatnonzero(is_label[codes])
        if len(rows) <= _MOST_LABELLED:
            labels |= {int(row): texts[codes[row]] for row in rows}
    return dict(sorted(labels.items()))


def _labelled_summaries(table: "Table", labels: dict[int, str]) -> np.ndarray:
    numbers = np.column_stack([_numbers(table, name) for name in table.columns])
    is_data = np.ones(len(numbers), bool)
    is_data[list(labels)] = False
    is_summary = np.zeros(len(numbers), bool)
    group_start = 0
    for row, label in labels.items():
        group = slice(group_start, row)
        # A row that has such a label and is no summary, as that of the policy `max`, is summed too.
        scopes = (numbers[is_data], numbers[group], numbers[:row][~is_summary[:row]])
        slack = np.array([_rounding(cell) for cell in table.cells.iloc[row]])
        is_summary[row] = any(_sums_up(numbers[row], slack, scope) for scope in scopes)
        if is_summary[row]:
            group_start = row + 1
        elif _TOTAL_LABEL.fullmatch(label) and list(labels.values()).count(label) == 1:
            problem = (
                f"the row is labelled {label!r}, but is not the total of the others; "
                "delete it, or rename it if it is data"
            )
            raise table.fault(row, None, problem)
    return is_summary


def _sums_up(row: np.ndarray, slack: np.ndarray, others: np.ndarray) -> bool:
    """Say whether each number of a row is some statistic of its column in the other rows."""
    filled = np.flatnonzero(np.isfinite(row) & (np.isfinite(others).sum(axis=0) >= 2))
    for column in filled:
        values = others[np.isfinite(others[:, column]), column]
        with np.errstate(all="ignore"):
            statistics = [statistic(values) for statistic in _STATISTICS]
        is_next_number = row[column] == values[-1] + 1 and (np.diff(values) == 1).all()
        if not (is_next_number or np.isclose(statistics, row[column], 1e-9, slack[column]).any()):
            return False
    # In a sweep, a design's inputs are often their least or greatest values, so the numbers must
    # also include one that no other row has.
    return any(row[column] not in others[:, column] for column in filled) or _is_one_of(row, others)


def _is_one_of(row: np.ndarray, others: np.ndarray) -> bool:
    """Say whether a row is the least, the greatest or the median of every column."""
    filled = np.isfinite(row) & np.isfinite(others).any(axis=0)
    if not filled.any():
        return False
    extremes = (np.nanmin, np.nanmax, np.nanmedian)
    return any((each(others[:, filled], axis=0) == row[filled]).all() for each in extremes)


def _is_total(table: "Table", row: int, others: np.ndarray) -> bool:
    """Say whether a row holds the sums of the others, whatever its label."""
    total, terms = [], []
    for name in table.columns:
        if not re.search(r"^\W*\d", str(table.cells[name].iloc[row])):
            continue
        numbers = np.nan_to_num(_numbers(table, name))
        if not np.isclose(numbers[row], numbers[others].sum(), _TOLERANCE, 0):
            return False
        total.append(numbers[row])
        terms.append(numbers[others])
    return bool(total) and is_sum_of(np.array(total), np.column_stack(terms))


def _numbers(table: "Table", name: str) -> np.ndarray:
    """Return a column's numbers, in one unit, with NaN for any other cell."""
    with contextlib.suppress(InputError):
        if unit := table.unit(name):
            return table.quantities_or_nan(name, unit.name)
        return table.numbers_or_nan(name)
    return np.full(len(table.cells), np.nan)


def _rounding(cell: object) -> float:
    """Return half a unit in the last digit of a cell, since a summary is often rounded."""
    with contextlib.suppress(InputError):
        number = read_quantity(str(cell)).number
        decimals = re.search(r"[.,](\d+)\D*$", str(cell))
        half_unit = 0.5 * 10.0 ** -len(decimals[1] if decimals else "")
        return max(half_unit, _TOLERANCE * abs(number))
    return 0.0
