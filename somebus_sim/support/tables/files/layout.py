"""Find how a text table is laid out: the separator between its cells, and its header.

If the caller knows some of the headings to expect, the header is the line that has most of them.
Otherwise the separator is the one that gives the most regular rows, and the header is the first row
that is as wide as the data.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from somebus_sim.support.errors import InputError, simplified
from somebus_sim.support.tables.files.limits import check_columns

Line = tuple[int, str]
"""A line's number, counted from 1, and its text."""

# A tie goes to the earlier separator. Commas and spaces come last, as they also occur in cells.
_MARKS = "\t;|,"
_SEPARATORS = _MARKS + " "
_LONGEST_SEPARATOR = 10  # characters
_ROWS_SAMPLED = 200
_CHARACTERS_SAMPLED = 4_000_000  # enough for that many rows of the widest traffic matrix
_TITLE_LINES = 50  # the header lies within so many lines of the start
_LONGEST_HEADER = 100_000  # characters that are searched for known headings
_FEWEST_KNOWN = 2  # one known word could as well stand in a title
_RULE_OF_DASHES = re.compile(r"-+( -+)+ ?")


@dataclass(frozen=True)
class Layout:
    """The columns of a text file.

    Attributes:
        headings: The columns' names, as the file spells them.
        separator: The text between two cells. A space stands for any number of spaces.
        header_line: The header's line number, or 0 if the file has no header.
        header_text: The header as it is written.
        spans: If the columns have fixed widths, the bytes at which each begins and ends.
    """

    headings: list[str]
    separator: str
    header_line: int = 0
    header_text: str = ""
    spans: tuple[tuple[int, int], ...] = ()

    @property
    def names(self) -> list[str]:
        """The headings without their case, spaces and punctuation."""
        return [simplified(heading) for heading in self.headings]


def find_layout(
    lines: Sequence[Line], source: object, known: Collection[str] = (), separator: str | None = None
) -> Layout:
    """Find the header among the first lines of a file. Titles may stand above it.

    Args:
        lines: The file's first lines that are not empty.
        source: What messages call the file.
        known: The simplified headings that the header may have.
        separator: The text between two cells, if the user has named it.
    """
    texts = [text for _, text in lines]
    most_separators = max(text.count(mark) for text in texts for mark in _MARKS)
    check_columns(source, most_separators + 1)

    counts = [len(found) for found in known_headings(texts, known, separator)]
    if max(counts) >= _FEWEST_KNOWN:
        position = counts.index(max(counts))
        separator = separator or _header_separator(texts[position], known)
    else:
        separator = separator or usual_separator("\n".join(texts), source)
        position = header_position(_filled_cells(texts, separator))

    number, header = lines[position]
    line_below = "".join(texts[position + 1 : position + 2])
    if separator == " " and _RULE_OF_DASHES.fullmatch(line_below):
        spans = tuple(dashes.span() for dashes in re.finditer("-+", line_below))
        headings = [header[begin:end].strip() for begin, end in spans]
        return Layout(headings, separator, number, header, spans)
    headings = [cell.strip() for cell in split_row(header, separator)]
    return Layout(headings, separator, number, header)


def known_headings(
    lines: Sequence[str], known: Collection[str], separator: str | None = None
) -> list[set[str]]:
    """Return, for each line that could be the header, the `known` names among its cells."""
    starts = [line[:_LONGEST_HEADER] for line in lines[:_TITLE_LINES]]
    return [_known_in(line, separator or _header_separator(line, known), known) for line in starts]


def usual_separator(text: str, source: object) -> str:
    """Return the separator that cuts the most lines into the same number of cells."""
    try:
        return max(_SEPARATORS, key=lambda candidate: _regular_rows(text, candidate))
    except csv.Error as error:
        raise InputError(f"{source} is not a table: {error}") from None


def header_position(is_filled: np.ndarray) -> int:
    """Return the first row that is as wide as the data, given which cells of a grid are filled."""
    lower_half = is_filled[len(is_filled) // 2 :]
    data_columns = np.flatnonzero(lower_half.mean(axis=0) > 0.5)
    if len(data_columns) > 1:  # the column of row labels that pandas and R write has no name
        data_columns = data_columns[1:]
    return int(is_filled[:, data_columns].all(axis=1).argmax())


def split_row(text: str, separator: str) -> list[str]:
    """Split one row of CSV into its cells."""
    if len(separator) > 1:  # the csv module takes only one character
        return [cell.strip().strip('"') for cell in text.split(separator)]
    rows = csv.reader([text.strip(" ")], delimiter=separator, skipinitialspace=True)
    try:
        return next(rows, [])
    except csv.Error:  # a cell is too long for the csv module
        return text.split(separator)


def _known_in(line: str, separator: str, known: Collection[str]) -> set[str]:
    names = {simplified(cell) for cell in split_row(line, separator)}
    return names.intersection(known)


def _header_separator(line: str, known: Collection[str]) -> str:
    """Return the separator with which a line has the most `known` headings."""
    candidates = [mark for mark in _MARKS if mark in line]
    # Some programs take any text as their separator. It is then the header's only punctuation.
    punctuation = re.findall(r'[^\w "]+', line)
    is_repeated = len(punctuation) >= 2 and len(set(punctuation)) == 1
    if is_repeated and len(punctuation[0]) <= _LONGEST_SEPARATOR:
        candidates.insert(0, punctuation[0])
    return max(candidates, key=lambda each: len(_known_in(line, each, known)), default=" ")


def _regular_rows(text: str, separator: str) -> int:
    """Count how many of the first rows this separator cuts into the same number of cells."""
    lines = io.StringIO(text[:_CHARACTERS_SAMPLED])
    filled = (line for line in lines if line.strip(_SEPARATORS + '"\n'))
    sample = itertools.islice(filled, _ROWS_SAMPLED)
    rows = csv.reader(sample, delimiter=separator, skipinitialspace=True)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    count = max(widths.values(), default=0)
    if separator == " ":  # spaces in a title must not outvote a true separator
        return count // 2
    return count


def _filled_cells(lines: Sequence[str], separator: str) -> np.ndarray:
    """Return a grid that says which cells of the lines hold something."""
    rows = [split_row(line, separator) for line in lines]
    is_filled = np.zeros((len(rows), max(map(len, rows))), bool)
    for position, row in enumerate(rows):
        is_filled[position, : len(row)] = [cell.strip() != "" for cell in row]
    return is_filled
