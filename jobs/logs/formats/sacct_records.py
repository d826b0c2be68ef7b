"""Cut the lines of `sacct --parsable` into records, though job names may hold bars and newlines."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from somebus_sim.jobs.logs.formats.reader import Reader
from somebus_sim.jobs.logs.formats.slurm import TASKS

JOB_ID = re.compile(rf"\d+(?:[_+]\d+|_\[{TASKS}(?:,{TASKS})*(?:%\d+)?\])?(?P<step>\.[\w+-]+)?")
_FREE_TEXT = {"comment", "admincomment", "systemcomment", "submitline", "workdir", "constraints"}
_FREE_TEXT |= {"extra", "stdout", "stderr", "stdin", "container"}
_MAX_NAME_LINES = 20


class Layout:
    """The columns of an export, by their simplified names."""

    def __init__(self, names: list[str], separator: str) -> None:
        self.names, self.separator = names, separator
        self.id_at = names.index("jobid" if "jobid" in names else "jobidraw")
        # With two free-text columns, nothing tells which of them holds a stray bar.
        recoverable = "jobname" in names and not _FREE_TEXT & set(names)
        self.name_at = names.index("jobname") if recoverable else None

    def cut(self, line: str) -> list[str]:
        """Split a line at the separator."""
        if self.separator != "|" or line.startswith('"'):  # Slurm never quotes; spreadsheets do
            return next(csv.reader([line[:100_000]], delimiter=self.separator), [])
        return line.split("|")

    def starts_record(self, cells: list[str]) -> bool:
        """Say whether the cells have a job id where a record has it."""
        enough = len(cells) > max(self.id_at, 1)
        return enough and JOB_ID.fullmatch(cells[self.id_at].strip()) is not None

    def fit(self, cells: list[str]) -> list[str] | None:
        """`cells` as one a column, or `None` if that would take guessing."""
        extra = len(cells) - len(self.names)
        if extra <= 0 or self.name_at is None:
            return cells if extra == 0 else None
        name = slice(self.name_at, self.name_at + extra + 1)
        return [*cells[: name.start], self.separator.join(cells[name]), *cells[name.stop :]]


def records(
    lines: Iterator[tuple[int, str]], layout: Layout, path: Path, reader: Reader
) -> Iterator[tuple[int, list[str]]]:
    """Each record's line number and cells."""
    for number, cells in _rejoined(lines, layout, path, reader):
        if fitted := layout.fit(cells):
            yield number, fitted
        else:
            reader.malformed(path, number, f"{len(cells)} fields, not {len(layout.names)}")


def _rejoined(
    lines: Iterator[tuple[int, str]], layout: Layout, path: Path, reader: Reader
) -> Iterator[tuple[int, list[str]]]:
    first, joined = 0, 0
    held: list[str] = []
    for number, line in lines:
        cells = layout.cut(line)
        if held and joined < _MAX_NAME_LINES and _continues(held, cells, layout):
            held = [*held[:-1], f"{held[-1]}\n{cells[0]}", *cells[1:]]
            joined += 1
            finding = "line taken as the rest of a job name"
            reader.note(finding, [f"{path.name}, line {number}"], left_out=False)
            continue
        if held:
            yield first, held
        first, held, joined = number, cells, 0
    if held:
        yield first, held


def _continues(held: list[str], cells: list[str], layout: Layout) -> bool:
    """Whether `held` breaks off inside the job's name, and `cells` is no record of its own."""
    if layout.name_at is None or len(held) <= layout.name_at:
        return False
    width = len(layout.names)
    if len(cells) >= width and layout.name_at > 0:
        return False
    is_open = len(held) < width or layout.name_at == width - 1
    if layout.name_at < layout.id_at:  # the id follows the name, so it cannot mark a record's start
        return is_open and len(held) == layout.name_at + 1
    return is_open and layout.starts_record(held) and not layout.starts_record(cells)
