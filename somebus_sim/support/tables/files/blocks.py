"""Split a text table of millions of rows into columns, one block of lines at a time.

Arrow splits the lines that have the right number of separators and no quotes, which are nearly all.
Only the irregular lines are left to Python. A bad line is reported, and the reading goes on.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.support.tables.files.layout import Layout, Line, split_row
from somebus_sim.support.tables.files.text_files import BYTE_ORDER_MARK

LINE = " line"
"""The name of the column of line numbers. No simplified heading has a space."""

BLOCK_SIZE = 4_000_000  # characters; a longer line is cut, so that it cannot fill the memory
MAX_LINES_A_ROW = 200  # so that an open quote cannot take the rest of the file
SHOWN = 40  # characters of a bad line in a message
_FILLER = ' \t,;|"'  # a line with nothing else is an empty row

Row = tuple[int, list[str]]
"""The line on which a row begins, and its cells."""

Report = Callable[[int, str, str], None]
"""Is told of each bad line: its number, the problem in words, and a name for its kind."""


class Block(NamedTuple):
    """Some lines of a file, and their line numbers."""

    numbers: np.ndarray
    lines: pa.Array

    def where(self, is_chosen: np.ndarray) -> "Block":
        """Return the chosen lines."""
        return Block(self.numbers[is_chosen], self.lines.filter(is_chosen))

    def to_list(self) -> list[Line]:
        """Return each line with its number."""
        return list(zip(self.numbers.tolist(), self.lines.to_pylist(), strict=True))


def line_blocks(file: TextIO, size: int) -> Iterator[Block]:
    """Yield the lines that are not empty, about `size` characters at a time."""
    first_number = 1
    for start in iter(lambda: file.read(size), ""):
        text = start + file.readline(BLOCK_SIZE)
        text = text.replace(BYTE_ORDER_MARK, "")
        lines = pc.split_pattern(pa.array([text]), "\n").flatten()
        filled = np.flatnonzero(pc.binary_length(pc.ascii_ltrim(lines, _FILLER)))
        if len(filled):
            yield Block(first_number + filled, lines.take(filled))
        first_number += len(lines) - 1


class Splitter:
    """Splits the lines of a table into columns, by the rules of CSV or at fixed widths.

    A format with other rules overrides `irregular_lines` and `rows_in`.
    """

    def __init__(self, layout: Layout, report: Report) -> None:
        self.layout = layout
        self.width = len(layout.headings)
        self.report = report

    def columns(self, blocks: Iterator[Block], wanted: Mapping[str, int]) -> Iterator[pa.Table]:
        """Yield tables with the text of the `wanted` columns, given by place, and their `LINE`."""
        split = self._fixed_width if self.layout.spans else self._delimited
        for block in _read_ahead(self._whole_rows(blocks)):
            table = split(block, wanted)
            cells = {name: pc.utf8_trim_whitespace(table[name]) for name in wanted}
            yield pa.table(cells | {LINE: table[LINE]})

    def irregular_lines(self, lines: pa.Array, has_wrong_width: np.ndarray) -> np.ndarray:
        """Say which lines cannot simply be cut at each separator."""
        if self.layout.separator == " ":
            return np.ones(len(lines), bool)
        return has_wrong_width | np.asarray(pc.match_substring(lines, '"'))

    def rows_in(self, lines: list[Line]) -> Iterator[Row]:
        """Yield the rows that the irregular lines hold. Their widths are checked afterwards."""
        position = 0
        while position < len(lines):
            number = lines[position][0]
            cells, lines_taken = self._quoted_row(lines, position)
            position += lines_taken
            # Programs differ on whether they write the empty cells at the end of a row.
            if len(cells) > self.width / 2 and not any(cells[self.width :]):
                padded = cells + [""] * self.width
                cells = padded[: self.width]
            yield number, cells

    def _quoted_row(self, lines: list[Line], position: int) -> tuple[list[str], int]:
        """Return the cells of the row that begins at `position`, and how many lines it takes."""
        separator = self.layout.separator
        text = lines[position][1]
        if not _has_open_quote(text):
            return split_row(text, separator), 1

        parts = [text]
        for _, line in lines[position + 1 : position + 1 + MAX_LINES_A_ROW]:
            if line.count(separator) >= self.width - 1:
                break  # it is a row of its own, which a stray quote must not swallow
            parts.append(line)
            if _has_open_quote(line):
                cells = split_row("\n".join(parts), separator)
                if len(cells) == self.width:
                    return cells, len(parts)
                break

        # The quote is never closed, so it is part of the text.
        cells = text.split(separator)
        if len(cells) == self.width:
            return cells, 1
        return [text], 1

    def _whole_rows(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Yield the lines below the header, in blocks that do not end in the middle of a row."""
        held = Block(np.zeros(0, int), pa.array([], pa.string()))
        for block in blocks:
            is_data = block.numbers > self.layout.header_line
            # Files that were joined end to end repeat the header.
            is_data &= np.asarray(pc.not_equal(block.lines, self.layout.header_text))
            data = block.where(is_data)
            numbers = np.concatenate([held.numbers, data.numbers])
            lines = pa.concat_arrays([held.lines, data.lines])
            cut = self._last_boundary(lines)
            held = Block(numbers[cut:], lines[cut:])
            if cut:
                yield Block(numbers[:cut], lines[:cut])
        yield held

    def _last_boundary(self, lines: pa.Array) -> int:
        """Return a late position at which a row surely begins: one between two complete lines."""
        tail = lines[-MAX_LINES_A_ROW:]
        separators = np.asarray(pc.count_substring(tail, self.layout.separator))
        is_complete = separators == self.width - 1
        boundaries = 1 + np.flatnonzero(is_complete[:-1] & is_complete[1:])
        return len(lines) - len(tail) + int(boundaries.max(initial=0))

    def _delimited(self, block: Block, wanted: Mapping[str, int]) -> pa.Table:
        cells = pc.split_pattern(block.lines, self.layout.separator)
        offsets = np.asarray(cells.offsets)  # where each line's cells begin in `cells.values`
        is_irregular = self.irregular_lines(block.lines, np.diff(offsets) != self.width)
        starts = offsets[:-1][~is_irregular]
        columns = {name: cells.values.take(starts + place) for name, place in wanted.items()}
        regular = pa.table(columns | {LINE: block.numbers[~is_irregular]})

        rows = self._checked(self.rows_in(block.where(is_irregular).to_list()))
        if not rows:
            return regular
        columns = {name: [row[place] for row in rows.values()] for name, place in wanted.items()}
        irregular = pa.table(columns | {LINE: list(rows)}, regular.schema)
        return pa.concat_tables([regular, irregular]).sort_by(LINE)

    def _checked(self, rows: Iterator[Row]) -> dict[int, list[str]]:
        """Return the rows that have a cell for each column, by line, and report the others."""
        separator = self.layout.separator
        whole = {}
        for number, cells in rows:
            if len(cells) == self.width:
                whole[number] = cells
            elif len(cells) < self.width:
                start = separator.join(cells)[:SHOWN]
                problem = f"it has only {len(cells)} of the {self.width} fields: {start!r}"
                self.report(number, problem, "too few fields")
            else:
                problem = (
                    f"it has {len(cells)} fields, not {self.width}, "
                    f"so a field holds a {separator!r}"
                )
                self.report(number, problem, "too many fields")
        return whole

    def _fixed_width(self, block: Block, wanted: Mapping[str, int]) -> pa.Table:
        spans = self.layout.spans
        # C's printf pads a column to a number of bytes, not of letters.
        line_length = spans[-1][1] + 1
        padded = pc.ascii_rpad(block.lines, line_length).cast(pa.binary())
        lines_up = np.ones(len(padded), bool)
        for _, end in spans:
            after_cell = pc.binary_slice(padded, end, end + 1)
            lines_up &= np.asarray(pc.equal(after_cell, b" "))
        for number in block.numbers[~lines_up]:
            self.report(number, "it does not line up with the rule under the header", "unaligned")

        is_rule = np.asarray(pc.match_substring_regex(block.lines, "^[- ]*$"))
        is_row = lines_up & ~is_rule
        rows = padded.filter(is_row)
        columns = {LINE: block.numbers[is_row]}
        for name, place in wanted.items():
            columns[name] = pc.binary_slice(rows, *spans[place]).cast(pa.string())
        return pa.table(columns)


def _has_open_quote(text: str) -> bool:
    return text.count('"') % 2 == 1


def _read_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Fetch the next block on another thread, while the caller splits this one."""
    with ThreadPoolExecutor(1) as pool:
        block = next(blocks, None)
        while block is not None:
            coming = pool.submit(next, blocks, None)
            yield block
            block = coming.result()
