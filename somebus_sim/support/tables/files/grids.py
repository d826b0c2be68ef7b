"""Read a delimited text file or a workbook into a grid of text cells."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from somebus_sim.support.errors import InputError
from somebus_sim.support.tables.files.binary_files import WORKBOOKS, sheet_rows
from somebus_sim.support.tables.files.formulas import unprotected
from somebus_sim.support.tables.files.layout import usual_separator
from somebus_sim.support.tables.files.limits import MAX_BYTES, MAX_ROWS, check_bytes, check_size
from somebus_sim.support.tables.files.text_files import BYTE_ORDER_MARK, open_text

Row = tuple[int, Sequence[str]]
"""A row's line number and its cells."""

_CODE_FENCE = "```"  # stands above and below a table that was copied from a Markdown page
_HEAD = 100_000  # characters; a table's header lies within them
_MARKDOWN_RULE = re.compile(
    r"^[ \t]*+\|?(?: *+:?-++:? *+[|+])++(?: *+:?-++:?)?[ \t\r]*+$", re.MULTILINE
)


def read_grid(path: Path, encoding: str | None) -> pd.DataFrame:
    """Return a file's cells as stripped text, indexed by line, without empty rows or columns."""
    lines = sheet_rows(path) if path.suffix.lower() in WORKBOOKS else _text_rows(path, encoding)
    rows = dict(itertools.islice(lines, MAX_ROWS + 1))
    if not rows:
        raise InputError(f"{path} is empty")
    return grid_of(rows, path)


def grid_of(rows: Mapping[int, Sequence[str]], path: Path) -> pd.DataFrame:
    """Return rows of cells, by line, as a grid without empty columns."""
    width = max(map(len, rows.values()))
    check_size(path, len(rows), width)
    padded = [(*row, *[""] * (width - len(row))) for row in rows.values()]
    grid = pd.DataFrame(padded, index=list(rows), dtype=object)
    is_filled = grid.to_numpy().astype(bool)
    return grid.loc[:, is_filled.any(axis=0)]


def _text_rows(path: Path, encoding: str | None) -> Iterator[Row]:
    with open_text(path, encoding) as file:
        check_bytes(path, path.stat().st_size)
        text = file.read(MAX_BYTES + 1)
    check_bytes(path, len(text))  # the file may be compressed
    head = text[:_HEAD]
    rule = _MARKDOWN_RULE.search(head)
    if rule and _underlines_a_header(head, rule):
        return _markdown_rows(text, text.count("\n", 0, rule.start()), path)
    lines = io.StringIO(text.replace(BYTE_ORDER_MARK, ""))
    return _rows(lines, usual_separator(text, path), path, may_be_protected="'" in text)


def streamed_rows(path: Path, encoding: str | None) -> Iterator[Row]:
    """Yield the line and the cells of each row of a delimited text file of any length."""
    with open_text(path, encoding) as file:
        head = file.read(_HEAD) + file.readline(MAX_BYTES)
        marked = itertools.chain(io.StringIO(head), file)
        lines = (line.lstrip(BYTE_ORDER_MARK) for line in marked)
        yield from _rows(lines, usual_separator(head, path), path, may_be_protected=True)


def _underlines_a_header(text: str, rule: re.Match[str]) -> bool:
    """Say whether a line of dashes lies next to a table's first row, and is no row of its own."""
    lines_above = ["", "", *text[: rule.start()].splitlines()]
    line_below = text[rule.end() :].lstrip().partition("\n")[0]
    if "|" in lines_above[-1]:
        return "|" not in lines_above[-2]
    return "|" in line_below


def _markdown_rows(text: str, rule: int, path: Path) -> Iterator[Row]:
    """Yield the rows of the table that has its rule on the line `rule`, counted from 0."""
    lines = text.split("\n")
    has_ended = False
    for number in range(max(rule - 1, 0), len(lines)):
        line = lines[number].strip()
        is_rule = _MARKDOWN_RULE.match(line)
        if has_ended:
            if line.startswith("|") or is_rule:
                raise InputError(f"{path}, line {number + 1}: a second table begins; keep only one")
        elif "|" not in line:
            is_border = not line.strip("+-= ")
            has_ended = number > rule and not is_border
        elif not is_rule:
            cells = _markdown_cells(line)
            if any(cells):
                yield number + 1, cells


def _markdown_cells(line: str) -> list[str]:
    """Split a row at its bars, except escaped ones, and drop any bold or code marks."""
    cells = re.split(r"(?<!\\)\|", line.removeprefix("|").removesuffix("|"))
    bare = [re.sub(r"^(\*\*|`)(.+)\1$", r"\2", cell.strip()) for cell in cells]
    return [cell.replace("\\|", "|") for cell in bare]


def _rows(
    lines: Iterable[str], separator: str, path: Path, may_be_protected: bool
) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1  # where the row begins; a quoted cell may span several
    try:
        for row in reader:
            cells = tuple(map(str.strip, row))  # tuples cost the garbage collector less
            if may_be_protected and "'" in "".join(cells):
                cells = tuple(map(unprotected, cells))
            if any(cells) and not (len(cells) == 1 and cells[0].startswith(_CODE_FENCE)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; is a quote left open?") from None
