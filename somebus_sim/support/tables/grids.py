"""Read a delimited text file or a workbook into a grid of text cells."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from somebus_sim.support.errors import InputError
from somebus_sim.support.tables.binary_files import WORKBOOKS, sheet_rows
from somebus_sim.support.tables.formulas import unprotected
from somebus_sim.support.tables.limits import MAX_BYTES, MAX_ROWS, check_size
from somebus_sim.support.tables.text_files import open_text

# A tie goes to the earlier separator. Commas and spaces come last, as they also occur in cells.
_SEPARATORS = "\t;|, "
_ROWS_SAMPLED = 200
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
    return grid.loc[:, grid.to_numpy().astype(bool).any(axis=0)]


def _text_rows(path: Path, encoding: str | None) -> Iterator[tuple[int, Sequence[str]]]:
    with open_text(path, encoding) as file:
        if path.stat().st_size > MAX_BYTES or len(text := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")
    if (rule := _MARKDOWN_RULE.search(head := text[:100_000])) and _rules_a_header(head, rule):
        return _markdown_rows(text, text.count("\n", 0, rule.start()), path)
    # Files joined end to end keep their byte-order marks.
    return _rows(io.StringIO(text.replace("\ufeff", "")), _separator(text, path), path, "'" in text)


def streamed_rows(path: Path, encoding: str | None) -> Iterator[tuple[int, Sequence[str]]]:
    """Yield the line and the cells of each row of a delimited text file of any length."""
    with open_text(path, encoding) as file:
        head = file.read(100_000) + file.readline(MAX_BYTES)
        lines = (line.lstrip("\ufeff") for line in itertools.chain(io.StringIO(head), file))
        yield from _rows(lines, _separator(head, path), path, True)


def _separator(text: str, path: Path) -> str:
    try:
        return max(_SEPARATORS, key=lambda candidate: _regular_rows(text, candidate))
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}") from None


def _rules_a_header(text: str, rule: re.Match[str]) -> bool:
    """Say whether a line of dashes lies next to a table's first row, and is no row of its own."""
    above, below = (
        text[: rule.start()].splitlines()[-2:],
        text[rule.end() :].lstrip().split("\n")[0],
    )
    has_bars = ["|" in line for line in ["", "", *above][-2:]]
    return not all(has_bars) and (has_bars[1] or "|" in below)


def _markdown_rows(text: str, rule: int, path: Path) -> Iterator[tuple[int, Sequence[str]]]:
    """Yield the rows of the table that has its rule on the line `rule`, counted from 0."""
    lines, has_ended = text.split("\n"), False
    for number in range(max(rule - 1, 0), len(lines)):
        line = lines[number].strip()
        if has_ended and (line.startswith("|") or _MARKDOWN_RULE.match(line)):
            raise InputError(f"{path}, line {number + 1}: a second table begins; keep only one")
        is_border = not line.strip("+-=| ")
        has_ended |= number > rule and not is_border and "|" not in line
        if "|" in line and not has_ended and not _MARKDOWN_RULE.match(line):
            cells = re.split(r"(?<!\\)\|", line.removeprefix("|").removesuffix("|"))
            bare = [re.sub(r"^(\*\*|`)(.+)\1$", r"\2", cell.strip()) for cell in cells]
            if any(bare):
                yield number + 1, [cell.replace("\\|", "|") for cell in bare]


def _regular_rows(text: str, separator: str) -> int:
    """Count how many of the first rows this separator cuts into the same number of cells."""
    lines = (line for line in io.StringIO(text[:4_000_000]) if line.strip(_SEPARATORS + '"\n'))
    sample = itertools.islice(lines, _ROWS_SAMPLED)
    rows = csv.reader(sample, delimiter=separator, skipinitialspace=True)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    # Spaces in a title must not outvote a true separator.
    return max(widths.values(), default=0) // (2 if separator == " " else 1)


def _rows(
    lines: Iterable[str], separator: str, path: Path, may_be_protected: bool
) -> Iterator[tuple[int, Sequence[str]]]:
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for row in reader:
            cells = tuple(map(str.strip, row))  # tuples cost the garbage collector less
            if any(cells):
                yield line, tuple(map(unprotected, cells)) if may_be_protected else cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; is a quote left open?") from None
