"""A file's columns, and their meaning as text, numbers, durations and times."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.jobs.logs.columns.splitting import LINE
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values import clocks
from somebus_sim.jobs.logs.values.quantities import (
    NO_LIMIT,
    NOTHING,
    counts,
    duration_with_units,
    durations,
)
from somebus_sim.support.errors import InputError
from somebus_sim.support.tables.numerals import decimal_mark, is_ambiguous, parse_numbers

_UNKNOWN = pa.array(sorted(NOTHING | NO_LIMIT))
_SAMPLE = 200
_EXAMPLES = 3
_TIMES = ("submit", "start", "end")


class Cells:
    """Columns by name. One that the file lacks is unknown in every row.

    Each distinct text is converted once. A cell that cannot be read is unknown, and is remembered
    for `report_unreadable`.
    """

    def __init__(self, table: pa.Table, path: Path, reader: Reader) -> None:
        self.path, self.reader = path, reader
        self.lines = np.asarray(table[LINE])
        self._unreadable: dict[str, np.ndarray] = {}
        self.headings: dict[str, str] = {}
        self._columns = {name: table[name] for name in table.column_names}

    @classmethod
    def of(
        cls, blocks: Iterable[pa.Table], plain: Sequence[str], path: Path, reader: Reader
    ) -> Self:
        """Join blocks of rows. Each distinct text is stored once, except in `plain` columns."""
        tables = []
        for block in blocks:
            reader.count_records(len(block))
            columns = {
                name: column if name in (*plain, LINE) else column.dictionary_encode()
                for name, column in zip(block.column_names, block.columns, strict=True)
            }
            tables.append(pa.table(columns))
        return cls(pa.concat_tables(tables), path, reader)

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def keep(self, is_kept: np.ndarray) -> None:
        """Keep only some rows. This must be done before any column is read."""
        if not is_kept.all():
            self.lines = self.lines[is_kept]
            # Without this, the texts of the other rows would stay among the distinct ones.
            self._columns = {name: self._as_text(name).filter(is_kept) for name in self._columns}

    def first_of(self, *names: str) -> str:
        """Return the first of these columns that the file has."""
        return next((name for name in names if name in self), names[0])

    def distinct(self, name: str) -> tuple[pa.Array, np.ndarray]:
        """Return a column's distinct texts, and for each row the place of its own among them."""
        if name not in self:
            return pa.array([""]), np.zeros(len(self.lines), np.int8)
        column = self._columns[name]
        if not pa.types.is_dictionary(column.type):
            column = self._as_text(name).dictionary_encode()
        column = column.combine_chunks()
        return column.dictionary, np.asarray(column.indices)

    def text(self, name: str) -> pd.Series:
        """Return a column as text, which is empty where it is unknown."""
        if name not in self:
            return pa.repeat("", len(self.lines)).to_pandas()
        return self._as_text(name).to_pandas()

    def _as_text(self, name: str) -> pa.ChunkedArray:
        try:
            return self._columns[name].cast(pa.string()).fill_null("")
        except pa.ArrowException:
            kind = self._columns[name].type
            raise InputError(f"{self.path}: {self._heading(name)} holds {kind}, not text") from None

    def labels(self, name: str, meaning: Callable[[str], str]) -> pd.Series:
        """Return the `meaning` of each cell, which is a text."""
        found, places = self._meanings(name, meaning, "")
        return pa.array(found, pa.string()).take(places).to_pandas()

    def amounts(self, name: str, meaning: Callable[[str], float]) -> np.ndarray:
        """Return the `meaning` of each cell, which is a number."""
        found, places = self._meanings(name, meaning, math.nan)
        return np.array(found, float)[places]

    def _meanings(
        self, name: str, meaning: Callable[[str], Any], unknown: Any
    ) -> tuple[list[Any], np.ndarray]:
        texts, places = self.distinct(name)
        found, is_wrong = [unknown] * len(texts), np.zeros(len(texts), bool)
        for place, text in enumerate(texts.to_pylist()):
            try:
                found[place] = meaning(text) if text else unknown
            except ValueError:
                is_wrong[place] = True
        self._mark_unreadable(name, is_wrong[places])
        return found, places

    def parse(self, name: str, convert: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
        """Convert a column with a function of many texts, which gives NaN for a wrong one."""
        texts, places = self.distinct(name)
        values = convert(texts)
        self._mark_unreadable(name, (np.isnan(values) & ~is_unknown(texts))[places])
        return values[places]

    def numbers(self, name: str) -> np.ndarray:
        """Return a column of numbers, also with decimal commas or grouped thousands."""
        if name in self and self._is_typed(name):
            return np.asarray(self._columns[name].cast(pa.float64(), safe=False))
        return self.parse(name, lambda texts: self._spelled_numbers(name, texts))

    def _spelled_numbers(self, name: str, texts: pa.Array) -> np.ndarray:
        texts = pc.if_else(is_unknown(texts), None, texts)
        if not pc.all(pc.match_substring_regex(texts, r"^-?\d+$|^\d{1,3}(\.\d{3})+$")).as_py():
            try:
                return _finite(np.asarray(texts.cast(pa.float64())))
            except pa.ArrowInvalid:
                pass
        cells = np.array(texts.fill_null("nan").to_pylist(), object)
        if (mark := decimal_mark(cells) or self._decimal_mark()) is None:
            for cell in filter(is_ambiguous, cells):
                raise InputError(
                    f"{self.path}: {cell!r} in {self._heading(name)} may have a decimal comma or a "
                    "thousands separator; save the table with neither"
                )
        return _finite(parse_numbers(cells, mark or "."))

    def _decimal_mark(self) -> str | None:
        texts = (each for each in self._columns.values() if not pa.types.is_nested(each.type))
        return decimal_mark(
            cell for each in texts for cell in each[:_SAMPLE].to_pylist() if isinstance(cell, str)
        )

    def _is_typed(self, name: str) -> bool:
        kind = self._columns[name].type
        return any(
            f(kind) for f in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        )

    def sample(self, name: str) -> list[str]:
        """Return some of a column's known values as text, from all over the file."""
        if name not in self:
            return []
        column = self._columns[name].drop_null()
        texts = column.take(np.arange(0, len(column), len(column) // (50 * _SAMPLE) + 1))
        known = (str(cell) for cell in texts.to_pylist())
        return [cell for cell in known if cell.lower() not in NOTHING | NO_LIMIT]

    def holds_numbers(self, name: str) -> bool:
        """Say whether most known cells are numbers, rather than clock times or words."""
        cells = np.array(self.sample(name)[:_SAMPLE], object)
        found = (np.isfinite(parse_numbers(cells, mark)).sum() for mark in ".,")
        return 2 * max(found) > len(cells)

    def seconds(self, name: str, short: str = "MM:SS", bare: float = math.nan) -> np.ndarray:
        """Return durations. `short` is what `1:30` means, and `bare` the seconds in a plain 1."""
        if name in self and pa.types.is_duration(self._columns[name].type):
            return self._columns[name].to_pandas().dt.total_seconds().to_numpy()
        return self.parse(name, lambda texts: _seconds(texts, short, bare))

    def times(self, names: Sequence[str], reads_serial_days: bool) -> dict[str, clocks.Readings]:
        """Return the readings of some columns of times."""
        reader = self.reader
        blank = np.full(len(self.lines), np.nan)
        readings = dict.fromkeys(names, clocks.Readings(blank, blank))
        spelled = []
        for name in filter(self.__contains__, names):
            if reader.time_format in (None, *clocks.NUMERIC) and self.holds_numbers(name):
                source = f"{self.path}, {self._heading(name)}"
                clocks.refuse_unclear_numbers(self.sample(name), reader, source)
                numbers = self.numbers(name)
                readings[name] = clocks.from_numbers(numbers, reader, source, reads_serial_days)
            elif standard := clocks.from_iso(self._columns[name], reader):
                readings[name] = standard
            else:
                spelled.append(name)
        if spelled:
            readings |= self._spelled_times(spelled)
        clocks.refuse_bare_dates(self.sample("submit"), self.path)
        return readings

    def _spelled_times(self, names: Sequence[str]) -> dict[str, clocks.Readings]:
        """Read columns together, since one may show whether another has the day or month first."""
        columns = {name: self.distinct(name) for name in names}
        texts = pa.concat_arrays([own for own, _ in columns.values()])
        found = clocks.from_texts(texts.to_pandas(), self.reader, self.path)
        is_wrong = np.isnan(found.early) & ~is_unknown(texts)
        readings = {}
        passed = 0
        for name, (own, places) in columns.items():
            rows = passed + places.astype(int)
            readings[name] = clocks.Readings(found.early[rows], found.late[rows], found.is_local)
            self._mark_unreadable(name, is_wrong[rows])
            passed += len(own)
        return readings

    def is_unreadable(self, *names: str) -> np.ndarray:
        """Say in which rows one of these columns, as read so far, has a cell without a meaning."""
        rows = np.zeros(len(self.lines), bool)
        for name in self._unreadable.keys() & set(names):
            rows |= self._unreadable[name]
        return rows

    def _mark_unreadable(self, name: str, is_wrong: np.ndarray) -> None:
        if is_wrong.any():
            self._unreadable[name] = self.is_unreadable(name) | is_wrong

    def report_unreadable(self, needed: Mapping[str, np.ndarray]) -> np.ndarray:
        """Tell the reader of the cells that could not be read, and return which rows are kept.

        `needed` says for some columns in which rows the job cannot be placed in time without them.
        """
        is_kept = np.ones(len(self.lines), bool)
        # In a record that had to be mended, an unreadable cell shows that the columns have shifted.
        mended = [line for path, line in self.reader.mended if path == self.path]
        is_mended = np.isin(self.lines, mended)
        for name, is_wrong in self._unreadable.items():
            rows = np.flatnonzero(is_wrong & (is_mended | needed.get(name, False)) & is_kept)
            is_kept[rows] = False
            shown = rows[:_EXAMPLES]
            for row in shown:
                problem = f"cannot read {self._shown(name, row)} as {self._heading(name)}"
                if name in _TIMES:
                    problem += "; is --time-format needed?"
                count = len(rows) - len(shown) + 1 if row == shown[-1] else 1
                self.reader.malformed(self.path, self.lines[row], problem, name, count)
        for name, is_wrong in self._unreadable.items():
            rows = np.flatnonzero(is_wrong & is_kept)
            places = [
                f"{self.path.name}, line {self.lines[row]}: {self._shown(name, row)}"
                for row in rows[:_EXAMPLES]
            ]
            self.reader.unreadable(self._heading(name), places, len(rows))
        return is_kept

    def _shown(self, name: str, row: int) -> str:
        return repr(str(self._columns[name][row].as_py())[:40])

    def _heading(self, name: str) -> str:
        return self.headings.get(name, name)


def is_unknown(texts: pa.Array) -> np.ndarray:
    """Say which texts stand for no value, such as `Unknown` or `UNLIMITED`."""
    return np.asarray(pc.is_in(pc.utf8_lower(texts), _UNKNOWN))


def _seconds(texts: pa.Array, short: str, bare: float) -> np.ndarray:
    seconds = np.fmax(durations(texts, short), bare * counts(texts))
    has_unit = pc.match_substring_regex(texts, "^[0-9][^:]*[A-Za-z]$")
    for place in np.flatnonzero(has_unit):
        seconds[place] = duration_with_units(texts[place].as_py())
    return seconds


def _finite(numbers: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(numbers), numbers, np.nan)
