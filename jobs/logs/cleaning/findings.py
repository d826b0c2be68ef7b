"""A tally of what was left out of a log, or repaired in it, with a few examples of each."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from somebus_sim.support.errors import InputError

_MALFORMED = "malformed line"
_EXAMPLES_A_FINDING = 10
EXAMPLES_A_CAUSE = 3  # so that one common cause of bad lines does not hide the others
_MOST_MALFORMED = 1_000_000  # lines; beyond this the file is taken to be no log
_BETWEEN_EXAMPLES = "; "
_AND_MORE = "; …"


class Finding(NamedTuple):
    """Something that was noticed, and whether the records concerned were left out."""

    text: str
    left_out: bool


class Findings:
    """What reading a log has found. The user is warned of some findings, whatever the command."""

    def __init__(self) -> None:
        self._counts: Counter[Finding] = Counter()
        self._examples: defaultdict[Finding, list[str]] = defaultdict(list)
        self._malformed_by_cause: Counter[str] = Counter()
        self._warned_of = {_MALFORMED}

    def left_out(self, text: str, places: Collection[Any], *, warns: bool = False) -> None:
        """Count records that are left out. `places` has the job id or the line of each."""
        self.add(Finding(text, left_out=True), len(places), places, warns=warns)

    def kept(self, text: str, places: Collection[Any], *, warns: bool = False) -> None:
        """Count records that are kept, though something about them is worth knowing."""
        self.add(Finding(text, left_out=False), len(places), places, warns=warns)

    def unreadable(self, field: str, examples: Iterable[str], count: int = 1) -> None:
        """Count values of a field that cannot be read, and whose jobs are kept without them."""
        finding = Finding(f"unreadable {field}, taken as unknown", left_out=False)
        self.add(finding, count, examples, warns=True)

    def malformed(
        self, path: Path, line: int, problem: str, cause: str = "", count: int = 1
    ) -> None:
        """Count lines that cannot be read. Each `cause` gets its first few examples shown."""
        self._malformed_by_cause[cause] += 1
        examples = []
        if self._malformed_by_cause[cause] <= EXAMPLES_A_CAUSE:
            examples.append(f"{path.name}, line {line}: {problem}")
        finding = Finding(_MALFORMED, left_out=True)
        self.add(finding, count, examples)
        if self._malformed_by_cause.total() > _MOST_MALFORMED:
            raise InputError(f"{path} is mostly no log: {self._described(finding)}")

    def add(
        self, finding: Finding, count: int, examples: Iterable[Any], *, warns: bool = False
    ) -> None:
        """Count a finding `count` times, and keep its first few examples."""
        if not count:
            return
        self._counts[finding] += count
        known = self._examples[finding]
        known.extend(str(each) for each in islice(examples, _EXAMPLES_A_FINDING - len(known)))
        if warns:
            self._warned_of.add(finding.text)

    def add_notes(self, notes: Iterable[tuple[str, bool, int, str]]) -> None:
        """Count the rows of an earlier `notes` table, as a saved job table holds them."""
        for text, left_out, count, where in notes:
            examples = where.removesuffix(_AND_MORE).split(_BETWEEN_EXAMPLES)
            self.add(Finding(text, left_out), count, examples)

    def notes(self) -> pd.DataFrame:
        """Return the findings as `JobLog.notes` has them."""
        rows = [(*finding, count, self._where(finding)) for finding, count in self._counts.items()]
        return pd.DataFrame(rows, columns=["finding", "left_out", "count", "where"])

    def warnings(self) -> list[str]:
        """Describe each finding of which the user must be warned."""
        return [self._described(each) for each in self._counts if each.text in self._warned_of]

    def losses(self) -> list[str]:
        """Describe each finding that left records out."""
        return [self._described(each) for each in self._counts if each.left_out]

    def _described(self, finding: Finding) -> str:
        text = f"{self._counts[finding]:,} × {finding.text} ({self._where(finding)})"
        return f"left out {text}" if finding.left_out else text

    def _where(self, finding: Finding) -> str:
        examples = self._examples[finding]
        text = _BETWEEN_EXAMPLES.join(examples)
        return text + _AND_MORE if self._counts[finding] > len(examples) else text
