"""What the formats share while files are read: the options, and a record of what was found."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from somebus_sim.jobs.logs.log import MAX_JOBS
from somebus_sim.support.errors import InputError
from somebus_sim.support.tables.text_files import open_text

MALFORMED = "malformed line"
_LONGEST_PIECE = 4_000_000  # a longer line is read in pieces, so that it cannot fill the memory
_PLACES_SHOWN = 10


class Reader:
    """The user's options for reading, and a tally of what was odd or left out."""

    def __init__(
        self, encoding: str | None, columns: str | Sequence[str] | None, timezone: str | None
    ) -> None:
        self.encoding = encoding
        self.columns = columns.split(",") if isinstance(columns, str) else list(columns or [])
        self.timezone = timezone
        self.logged_timezone = "UTC"
        self.sizes: dict[str, int] = {}
        self.exported = 0.0  # the latest time that a running job's elapsed time points to
        self._records = 0
        self._counts: Counter[tuple[str, bool]] = Counter()
        self._places: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)

    def lines(self, path: Path) -> Iterator[tuple[int, str]]:
        """The lines that hold something, with their numbers."""
        with open_text(path, self.encoding) as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_PIECE), ""), 1):
                if line.strip(' \t\n,;|"'):
                    yield number, line.rstrip("\n").lstrip("\ufeff")

    def count_records(self, more: int = 1) -> None:
        """Count job records, and refuse more than `MAX_JOBS`."""
        self._records += more
        if self._records > MAX_JOBS:
            raise InputError(
                f"the logs hold more than the limit of {MAX_JOBS:,} job records; "
                "export a shorter period"
            )

    def note(self, finding: str, where: Collection[str], left_out: bool = True) -> None:
        """Count a finding once for each of the places or job ids in `where`."""
        if len(where):
            self._counts[finding, left_out] += len(where)
            places = self._places[finding, left_out]
            places += islice(where, _PLACES_SHOWN - len(places))

    def malformed(self, path: Path, line: int, problem: str) -> None:
        """Count a line that cannot be read, with its cause."""
        self.note(MALFORMED, [f"{path.name}, line {line}: {problem}"])

    def notes(self) -> pd.DataFrame:
        """Return the findings as `JobLog.notes` has them."""
        rows = [(*key, count, self._where(key)) for key, count in self._counts.items()]
        return pd.DataFrame(rows, columns=["finding", "left_out", "count", "where"])

    def summary(self, only: str | None = None) -> list[str]:
        """Return a sentence for each kind of record that was left out."""
        return [
            f"left out {count:,} × {key[0]} ({self._where(key)})"
            for key, count in self._counts.items()
            if key[1] and only in (None, key[0])
        ]

    def _where(self, key: tuple[str, bool]) -> str:
        return "; ".join(self._places[key]) + ("; …" if self._counts[key] > _PLACES_SHOWN else "")
