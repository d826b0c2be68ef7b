"""What the formats share while files are read: the options, and a record of what was found."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.jobs.logs.log import MAX_JOBS
from somebus_sim.support.errors import InputError
from somebus_sim.support.tables.binary_files import WORKBOOKS, sheet_rows
from somebus_sim.support.tables.text_files import open_text

MALFORMED = "malformed line"
_BLOCK = 4_000_000  # characters; a longer line is read in pieces, so it cannot fill the memory
_PLACES_SHOWN = 10
_PLACES_A_CAUSE = 3
_MOST_MALFORMED = 1_000_000


@dataclass
class Reader:
    """The user's options for reading, as `read_log` describes them, and a tally of findings.

    Attributes:
        logged_timezone: The zone that the files themselves state.
        sizes: The processors of each cluster, where the files state them.
        exported: The latest Unix time that a running job's elapsed time points to.
        queues: Parts of `JobLog.queue`.
        records: How many job records have been read.
        warnings: The findings that the user must hear of, whatever the command.
        local_times: For each file whose times name no zone, its jobs' times as the clock showed
            them, while no `timezone` is known.
        mended: The file and line of each record whose extra separators were taken as free text.
        is_zone_known: As in `JobLog`.
        texts: The content of the paths that are read from memory.
    """

    encoding: str | None = None
    columns: list[str] = field(default_factory=list)
    timezone: str | None = None
    delimiter: str | None = None
    mapping: dict[str, str] = field(default_factory=dict)
    time_format: str | None = None

    def __post_init__(self) -> None:
        self.logged_timezone = "UTC"
        self.sizes: dict[str, int] = {}
        self.exported = 0.0
        self.queues: list[pd.DataFrame] = []
        self.local_times: list[pd.DataFrame] = []
        self.mended: set[tuple[Path, int]] = set()
        self.is_zone_known = True
        self.warnings = {MALFORMED}
        self.records = 0
        self._counts: Counter[tuple[str, bool]] = Counter()
        self._places: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)
        self._causes: Counter[str] = Counter()
        self.texts: dict[Path, str] = {}

    def open(self, path: Path) -> AbstractContextManager[TextIO]:
        """Open a text file, or a workbook as text with tabs between its cells."""
        if path not in self.texts and path.suffix.lower() not in WORKBOOKS:
            return open_text(path, self.encoding)
        if path not in self.texts:
            writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
            written = 0
            for number, cells in sheet_rows(path):
                writer.writerows([*[[]] * (number - written - 1), cells])
                written = number
            self.texts[path] = text.getvalue()
        return io.StringIO(self.texts[path])

    def blocks(self, path: Path, size: int = _BLOCK) -> Iterator[tuple[np.ndarray, pa.Array]]:
        """Yield the lines that hold something, with their numbers, about `size` letters at once."""
        with self.open(path) as file:
            first = 1
            while text := file.read(size):
                # Files that were joined end to end keep their byte-order marks.
                text = (text + file.readline(_BLOCK)).replace("\ufeff", "")
                lines = pc.split_pattern(pa.array([text]), "\n").flatten()
                filled = np.flatnonzero(pc.binary_length(pc.ascii_ltrim(lines, ' \t,;|"')))
                if len(filled):
                    yield first + filled, lines.take(filled)
                first += len(lines) - 1

    def lines(self, path: Path) -> Iterator[tuple[int, str]]:
        """Yield each line that holds something, with its number."""
        for numbers, lines in self.blocks(path, 100_000):
            yield from zip(numbers.tolist(), lines.to_pylist(), strict=True)

    def first_lines(self, path: Path) -> list[tuple[int, str]]:
        """Return up to 500 lines from the start of a file, by which to tell its format."""
        first, letters = [], 0
        for entry in islice(self.lines(path), 500):
            first.append(entry)
            if (letters := letters + len(entry[1])) > _BLOCK // 2:
                break
        return first

    def count_records(self, more: int = 1) -> None:
        """Count job records, and refuse more than `MAX_JOBS`."""
        self.records += more
        if self.records > MAX_JOBS:
            raise InputError(
                f"the logs hold more than the limit of {MAX_JOBS:,} job records; "
                "export a shorter period"
            )

    def note(self, finding: str, where: Any, left_out: bool = True, warns: bool = False) -> None:
        """Count a finding once for each of the places or job ids in `where`."""
        self.tally(finding, len(where), where, left_out)
        if warns:
            self.warnings.add(finding)

    def tally(self, finding: str, count: int, examples: Iterable[Any], left_out: bool) -> None:
        """Count a finding `count` times, and keep the first few `examples` of it."""
        if count:
            self._counts[finding, left_out] += count
            places = self._places[finding, left_out]
            places += map(str, islice(examples, _PLACES_SHOWN - len(places)))

    def malformed(
        self, path: Path, line: int, problem: str, cause: str = "", count: int = 1
    ) -> None:
        """Count lines that cannot be read. Each kind of `cause` gets its first examples shown."""
        self._causes[cause] += 1
        is_shown = self._causes[cause] <= _PLACES_A_CAUSE
        self.tally(MALFORMED, count, [f"{path.name}, line {line}: {problem}"] * is_shown, True)
        if self._causes.total() > _MOST_MALFORMED:
            raise InputError(f"{path} is mostly no log: {self.summary([MALFORMED])[0]}")

    def unreadable(self, field: str, places: Iterable[str], count: int = 1) -> None:
        """Count values of a field that cannot be read, and whose jobs are kept without them."""
        finding = f"unreadable {field}, taken as unknown"
        self.tally(finding, count, places, left_out=False)
        self.warnings.add(finding)

    def notes(self) -> pd.DataFrame:
        """Return the findings as `JobLog.notes` has them."""
        rows = [(*key, count, self._where(key)) for key, count in self._counts.items()]
        return pd.DataFrame(rows, columns=["finding", "left_out", "count", "where"])

    def summary(self, findings: Iterable[str] | None = None) -> list[str]:
        """Return a line for each of these findings, or by default for all that left jobs out."""
        return [
            f"{'left out ' * key[1]}{count:,} × {key[0]} ({self._where(key)})"
            for key, count in self._counts.items()
            if (key[1] if findings is None else key[0] in findings)
        ]

    def _where(self, key: tuple[str, bool]) -> str:
        places = self._places[key]
        return "; ".join(places) + ("; …" if self._counts[key] > len(places) else "")
