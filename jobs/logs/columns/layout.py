"""Find a file's header, and how its lines are divided into cells."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from somebus_sim.support.errors import InputError, simplified

MAX_COLUMNS = 10_000
_SEPARATORS = "|\t;,"  # on a tie the earlier wins, since commas also occur inside cells
_TITLE_LINES = 50


@dataclass(frozen=True)
class Layout:
    """The columns of a file.

    Attributes:
        headings: The columns' names, as the file spells them.
        separator: The text between two cells. A space stands for any number of spaces.
        header: The header's line number and text. The number is 0 if the file has no header.
        spans: In fixed-width output, the bytes at which each column begins and ends.
        free_text: The places of the columns whose text may hold separators and line breaks
            without quotes, as sacct writes them. It is `None` for a table that quotes such text.
    """

    headings: list[str]
    separator: str
    header: tuple[int, str] = (0, "")
    spans: tuple[tuple[int, int], ...] = ()
    free_text: tuple[int, ...] | None = None

    @property
    def names(self) -> list[str]:
        """The headings without their case, spaces and punctuation."""
        return [simplified(heading) for heading in self.headings]


def split_quoted(line: str, separator: str) -> list[str]:
    """Split a line of CSV into its cells."""
    if len(separator) > 1:
        return [cell.strip().strip('"') for cell in line.split(separator)]
    try:
        return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a cell is too long for the csv module
        return line.split(separator)


def separator_of(line: str) -> str:
    """Return the separator that a header shows."""
    between = set(re.findall(r'[^\w "]+', line[:20_000]))
    if len(between) == 1 and len(only := between.pop()) <= 10 and line.count(only) >= 2:
        return only
    commonest = max(_SEPARATORS, key=re.sub(r'"[^"]*"', "", line).count)
    return commonest if commonest in line else " "


def known_headings(line: str, known: Collection[str], delimiter: str | None = None) -> set[str]:
    """Return those of the simplified names `known` that are cells of the line."""
    start = line[:100_000]
    return {*map(simplified, split_quoted(start, delimiter or separator_of(start)))} & {*known}


def find_layout(
    path: Path, lines: list[tuple[int, str]], known: Collection[str], delimiter: str | None
) -> Layout:
    """Take as the header the first line with most of the `known` names. Titles may precede it."""
    first = lines[:_TITLE_LINES]
    if max(line.count(each) for _, line in first for each in _SEPARATORS) >= MAX_COLUMNS:
        raise InputError(f"{path} has more than the limit of {MAX_COLUMNS:,} columns")
    separators = [delimiter or separator_of(line) for _, line in first]
    rows = [split_quoted(line, each) for (_, line), each in zip(first, separators, strict=True)]
    matches = [len({*map(simplified, row)} & {*known}) for row in rows]
    if max(matches) < 2:  # then the header is the first row that is as wide as the data
        usual = Counter(map(len, rows)).most_common(1)[0][0]
        matches = [sum(map(bool, row)) * (len(row) == usual) for row in rows]
    at = matches.index(max(matches))
    rule = lines[at + 1] if at + 1 < len(lines) else (0, "")
    if separators[at] == " " and re.fullmatch(r"-+( -+)+ ?", rule[1]):
        spans = tuple(match.span() for match in re.finditer("-+", rule[1]))
        headings = [lines[at][1][begin:end].strip() for begin, end in spans]
        return Layout(headings, " ", lines[at], spans)
    return Layout([cell.strip() for cell in rows[at]], separators[at], lines[at])
