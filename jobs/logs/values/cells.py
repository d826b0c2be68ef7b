"""The columns of a log, and their meaning as text, numbers and durations."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.jobs.logs.cleaning.findings import EXAMPLES_A_CAUSE
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.quantities import NO_VALUE, counts, durations, has_no_value
from somebus_sim.support.errors import InputError
from somebus_sim.support.numbers.numerals import decimal_mark, parse_numbers
from somebus_sim.support.numbers.quantities import decimal_mark_of
from somebus_sim.support.tables.files.blocks import LINE, SHOWN
from somebus_sim.support.tables.table import Table

SMALL_SAMPLE = 200  # cells that show whether a column holds numbers, and their decimal mark
_LARGE_SAMPLE = 10_000  # cells that show a column's rarer spellings too
_TEXT = pa.string()
_PANDAS_TEXT = pa.large_string()  # pandas would copy any other kind into this one
_TIMES = ("submit", "start", "end")
_COUNTS = ("processors", "allocated", "nodes")
_POINTS_AS_THOUSANDS = r"^\d{1,3}(\.\d{3})+$"


class Cells:
    """The columns of one file, by name. A column that the file lacks is unknown in every row.

    The text stays in Arrow, and each distinct text is converted only once, so that millions of rows
    are quick. A cell that cannot be read is unknown, and is remembered for `report_unreadable`.

    Attributes:
        path: The file.
        reader: The reading to which the file belongs.
        lines: The line number of each row.
        headings: How the file spells the name of each column, for messages.
    """

    def __init__(
        self,
        table: pa.Table,
        path: Path,
        reader: Reader,
        headings: Mapping[str, str] | None = None,
    ) -> None:
        self.path = path
        self.reader = reader
        self.lines = np.asarray(table[LINE])
        self.headings = headings or {}
        self._columns = {name: table[name] for name in table.column_names}
        self._unreadable: dict[str, np.ndarray] = {}

    @classmethod
    def from_blocks(
        cls,
        blocks: Iterable[pa.Table],
        path: Path,
        reader: Reader,
        headings: Mapping[str, str],
        mostly_distinct: Collection[str],
    ) -> Self:
        """Join blocks of rows. A text that recurs is stored once, except in `mostly_distinct`."""
        tables = []
        for block in blocks:
            reader.count_records(len(block))
            columns = {}
            for name in block.column_names:
                is_plain = name == LINE or name in mostly_distinct
                columns[name] = block[name] if is_plain else block[name].dictionary_encode()
            tables.append(pa.table(columns))
        return cls(pa.concat_tables(tables), path, reader, headings)

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        return self._columns[name]

    def __len__(self) -> int:
        return len(self.lines)

    def heading(self, name: str) -> str:
        """Return what the file calls a column."""
        return self.headings.get(name, name)

    def first_of(self, *names: str) -> str:
        """Return the first of these columns that the file has, or else the first name."""
        return next((name for name in names if name in self), names[0])

    def keep(self, is_kept: np.ndarray) -> None:
        """Keep only some rows. This must be done before any column is read."""
        if is_kept.all():
            return
        self.lines = self.lines[is_kept]
        # As plain text, since the texts of the other rows would stay among the distinct ones.
        self._columns = {name: self._as_text(name).filter(is_kept) for name in self._columns}

    def text(self, name: str) -> pd.Series:
        """Return a column as text, which is empty where it is unknown."""
        if name not in self:
            return pa.repeat(pa.scalar("", _PANDAS_TEXT), len(self)).to_pandas()
        return self._as_text(name, _PANDAS_TEXT).to_pandas()

    def distinct(self, name: str) -> tuple[pa.Array, np.ndarray]:
        """Return a column's distinct texts, and for each row the place of its text among them."""
        if name not in self:
            return pa.array([""]), np.zeros(len(self), np.int8)
        column = self[name]
        if not pa.types.is_dictionary(column.type):
            column = self._as_text(name).dictionary_encode()
        column = column.combine_chunks()
        return column.dictionary, np.asarray(column.indices)

    def sample(self, name: str, most: int = _LARGE_SAMPLE) -> list[str]:
        """Return up to `most` of a column's known values as text, from all over the file."""
        if name not in self:
            return []
        column = self[name].drop_null()
        step = len(column) // _LARGE_SAMPLE + 1
        cells = column.take(np.arange(0, len(column), step))
        texts = (str(cell.as_py()) for cell in cells)
        known = (text for text in texts if text.lower() not in NO_VALUE)
        return list(itertools.islice(known, most))

    def holds_numbers(self, name: str) -> bool:
        """Say whether most known cells are numbers, rather than clock times or words."""
        sample = self.sample(name, SMALL_SAMPLE)
        candidates = np.array([text for text in sample if ":" not in text], object)
        numbers = max(np.isfinite(parse_numbers(candidates, mark)).sum() for mark in ".,")
        return 2 * numbers > len(sample)

    def labels(self, name: str, meaning: Callable[[str], str]) -> pd.Series:
        """Return the text that `meaning` gives each cell. It raises `ValueError` for a bad one."""
        found, places = self._meanings(name, meaning, unknown="")
        return pa.array(found, _PANDAS_TEXT).take(places).to_pandas()

    def amounts(self, name: str, meaning: Callable[[str], float]) -> np.ndarray:
        """Do as `labels` does, where the meaning of a cell is a number."""
        found, places = self._meanings(name, meaning, unknown=math.nan)
        return np.array(found, float)[places]

    def parse(self, name: str, convert: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
        """Convert a column with a function of many texts, which gives NaN for a bad one."""
        texts, places = self.distinct(name)
        values = convert(texts)
        is_bad = np.isnan(values) & ~has_no_value(texts)
        self.mark_unreadable(name, is_bad[places])
        return values[places]

    def counts(self, *names: str) -> np.ndarray:
        """Return the first of these columns that the file has, with K read as 1,024."""
        return self.parse(self.first_of(*names), counts)

    def seconds(
        self, name: str, bare: float | None = None, hours_first: bool = False
    ) -> np.ndarray:
        """Return a column of durations. `read_duration` describes the options."""
        if name in self and pa.types.is_duration(self[name].type):
            return self[name].to_pandas().dt.total_seconds().to_numpy()
        return self.parse(name, lambda texts: durations(texts, bare, hours_first))

    def numbers(self, name: str) -> np.ndarray:
        """Return a column of numbers, which may have decimal commas or grouped thousands."""
        if name in self and _is_numeric(self[name].type):
            return np.asarray(self[name].cast(pa.float64(), safe=False))
        return self.parse(name, lambda texts: self._numbers_in(texts, name))

    def mark_unreadable(self, name: str, is_bad: np.ndarray) -> None:
        """Remember that a column's cells in these rows have no meaning."""
        if is_bad.any():
            self._unreadable[name] = self.is_unreadable(name) | is_bad

    def is_unreadable(self, name: str) -> np.ndarray:
        """Say in which rows a column, if it has been read, has a cell without a meaning."""
        return self._unreadable.get(name, np.zeros(len(self), bool))

    def report_unreadable(
        self, needed: Mapping[str, np.ndarray], mended_lines: Collection[int] = ()
    ) -> np.ndarray:
        """Add the cells that could not be read to the findings, and say which rows are kept.

        Args:
            needed: For some columns, the rows that cannot be placed in time without that column.
            mended_lines: The lines whose extra separators were taken to be free text. There an
                unreadable cell shows that the columns have shifted, so the row is left out.
        """
        is_mended = np.isin(self.lines, list(mended_lines))
        is_kept = np.ones(len(self), bool)
        for name, is_bad in self._unreadable.items():
            is_lost = is_bad & is_kept & (is_mended | needed.get(name, False))
            self._report_lost_rows(name, np.flatnonzero(is_lost))
            is_kept &= ~is_lost
        for name, is_bad in self._unreadable.items():
            rows = np.flatnonzero(is_bad & is_kept)
            examples = [
                f"{self.path.name}, line {self.lines[row]}: {self._shown(name, row)}"
                for row in rows[:EXAMPLES_A_CAUSE]
            ]
            self.reader.findings.unreadable(self.heading(name), examples, len(rows))
        return is_kept

    def _report_lost_rows(self, name: str, rows: np.ndarray) -> None:
        examples = rows[:EXAMPLES_A_CAUSE]
        for row in examples:
            problem = f"cannot read {self._shown(name, row)} as {self.heading(name)}"
            if name in _TIMES:
                problem += "; is `time_format=` needed?"
            count = 1
            if row == examples[-1]:  # the last example stands for the rest too
                count += len(rows) - len(examples)
            self.reader.findings.malformed(self.path, self.lines[row], problem, name, count)

    def _shown(self, name: str, row: int) -> str:
        return repr(str(self[name][row].as_py())[:SHOWN])

    def _as_text(self, name: str, text_type: pa.DataType = _TEXT) -> pa.ChunkedArray:
        try:
            return self[name].cast(text_type).fill_null("")
        except pa.ArrowException:
            kind = self[name].type
            raise InputError(f"{self.path}: {self.heading(name)} holds {kind}, not text") from None

    def _meanings(
        self, name: str, meaning: Callable[[str], Any], unknown: Any
    ) -> tuple[list[Any], np.ndarray]:
        """Return the meaning of each distinct text, and for each row the place of its text."""
        texts, places = self.distinct(name)
        found = [unknown] * len(texts)
        is_bad = np.zeros(len(texts), bool)
        for place, text in enumerate(texts.to_pylist()):
            if not text:
                continue
            try:
                found[place] = meaning(text)
            except ValueError:
                is_bad[place] = True
        self.mark_unreadable(name, is_bad[places])
        return found, places

    def _numbers_in(self, texts: pa.Array, name: str) -> np.ndarray:
        """Read the distinct texts of a column as numbers."""
        texts = pc.if_else(has_no_value(texts), None, texts)
        numbers = _plain_numbers(texts)
        if numbers is None:
            # Each text is given the first line on which it stands, for the table's messages.
            first_rows = np.unique(self.distinct(name)[1], return_index=True)[1]
            heading = self.heading(name)
            column = pd.DataFrame(
                {heading: texts.to_pylist()}, self.lines[first_rows], dtype=object
            )
            mark = self._decimal_mark()
            table = Table(column, str(self.path), "line", mark)
            numbers = table.numbers_or_nan(heading)
            if mark is None and name in _COUNTS:
                _refuse_points_in_counts(table, heading)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def _decimal_mark(self) -> str | None:
        """Return the decimal mark that the first rows show in any column."""
        cells = []
        for column in self._columns.values():
            if not pa.types.is_nested(column.type):
                cells += column[:SMALL_SAMPLE].to_pylist()
        texts = [cell for cell in cells if isinstance(cell, str)]
        return decimal_mark(texts) or decimal_mark_of(texts)  # the latter reads `1,5 h` too


def _refuse_points_in_counts(table: Table, heading: str) -> None:
    """Refuse a count such as 1.024, where nothing else in the file shows what a point means."""
    numbers = table.numbers_or_nan(heading)
    table.refuse(
        np.nan_to_num(numbers) % 1 != 0,
        heading,
        lambda row: f"{numbers[row]:.3f} is not a whole number; leave out any thousands separator",
    )


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _plain_numbers(texts: pa.Array) -> np.ndarray | None:
    """Let Arrow read numbers that are spelled as programs spell them, or else return `None`."""
    with_point = texts.filter(pc.match_substring(texts, "."))
    if len(with_point):
        may_be_thousands = pc.match_substring_regex(with_point, _POINTS_AS_THOUSANDS)
        if pc.all(may_be_thousands).as_py():
            return None
    try:
        return np.asarray(texts.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
