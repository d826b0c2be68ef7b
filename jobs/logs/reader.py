"""The `Reader`, which a log format is given: it opens files, and gathers what they reveal."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TextIO

import pandas as pd

from somebus_sim.jobs.logs.cleaning.findings import Findings
from somebus_sim.jobs.logs.log import MAX_JOBS
from somebus_sim.support.errors import InputError
from somebus_sim.support.tables.files.binary_files import WORKBOOKS, sheet_text
from somebus_sim.support.tables.files.blocks import BLOCK_SIZE, Block, line_blocks
from somebus_sim.support.tables.files.layout import Line
from somebus_sim.support.tables.files.text_files import open_text

_SMALL_BLOCK = 100_000  # characters; enough where Python reads line by line
# A format is told from the start of a file: so many lines, or so many characters if that is less.
_FIRST_LINES = 500
_FIRST_CHARACTERS = 2_000_000


@dataclass
class Reader:
    """One reading of a log. Its arguments are the user's options, which `read_log` describes.

    Attributes:
        findings: What was left out or repaired.
        records: How many job records have been read.
        sizes: The processors of each cluster, where the files state them.
        queues: Parts of `JobLog.queue`.
        exported: The latest Unix time that a running job's elapsed time points to.
        logged_timezone: The zone that the files themselves state.
        is_zone_known: Is false once a file has left the zone of its clock in doubt.
        local_times: While no `timezone` is known, the jobs' times as the clock showed them, with a
            table for each file whose times name no zone.
        texts: The content of any paths that are read from memory rather than from disk.
    """

    encoding: str | None = None
    columns: list[str] = field(default_factory=list)
    timezone: str | None = None
    delimiter: str | None = None
    mapping: dict[str, str] = field(default_factory=dict)
    time_format: str | None = None

    def __post_init__(self) -> None:
        self.findings = Findings()
        self.records = 0
        self.sizes: dict[str, int] = {}
        self.queues: list[pd.DataFrame] = []
        self.exported = 0.0
        self.logged_timezone = "UTC"
        self.is_zone_known = True
        self.local_times: list[pd.DataFrame] = []
        self.texts: dict[Path, str] = {}

    def open(self, path: Path) -> AbstractContextManager[TextIO]:
        """Open a text file, which may be compressed, or a workbook as text with tabs."""
        if path.suffix.lower() in WORKBOOKS and path not in self.texts:
            self.texts[path] = sheet_text(path)
        if path in self.texts:
            return io.StringIO(self.texts[path])
        return open_text(path, self.encoding)

    def blocks(self, path: Path, size: int = BLOCK_SIZE) -> Iterator[Block]:
        """Yield the lines that are not empty, about `size` characters at a time."""
        with self.open(path) as file:
            yield from line_blocks(file, size)

    def lines(self, path: Path) -> Iterator[Line]:
        """Yield the number and the text of each line that is not empty."""
        for block in self.blocks(path, _SMALL_BLOCK):
            yield from block.to_list()

    def first_lines(self, path: Path) -> list[Line]:
        """Return the lines at the start of a file, by which to tell its format."""
        first = []
        characters = 0
        for number, text in islice(self.lines(path), _FIRST_LINES):
            first.append((number, text))
            characters += len(text)
            if characters > _FIRST_CHARACTERS:
                break
        return first

    def count_records(self, more: int = 1) -> None:
        """Count job records, and refuse more than `MAX_JOBS`."""
        self.check_room_for(more)
        self.records += more

    def check_room_for(self, more: int) -> None:
        """Raise `InputError` if so many more job records would exceed `MAX_JOBS`."""
        if self.records + more > MAX_JOBS:
            raise InputError(
                f"the logs hold more than the limit of {MAX_JOBS:,} job records; "
                "export a shorter period"
            )
