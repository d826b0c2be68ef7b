"""The folder of a search: its journal of runs, their outputs, and any searches set aside."""

import itertools
import re
from pathlib import Path
from typing import Any

from somebus_sim.experiments.search.running.commands import ERRORS_HEADING, Command
from somebus_sim.experiments.search.running.evaluators import Evaluator
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.outputs import write_files
from somebus_sim.support.running.journal import Journal

FILES = ("runs.csv", "best.csv", "surrogate.model", "report.html", "run.json")
Record = dict[str, Any]
"""A run as it is stored: its number, design, results as printed, failure, exit status and files."""

_OUTPUTS = "runs"
_JOURNAL = ".runs.csv.resume"
_STATUSES_IN_FORMAT_1 = re.compile(r", success_status \w*[\[({][-\d, ]*[\])}]")


class Folder:
    """What is stored of a search.

    Attributes:
        path: The folder.
        identity: The simulator and the inputs with which the runs were made.
        runs: The runs that were made.
        start: The earlier runs that the search was given.
        was_given_up: Whether the search stopped because its first runs all failed.
    """

    def __init__(self, path: Path, evaluator: Evaluator) -> None:
        self.path = path
        self._journal = Journal(path / _JOURNAL)
        stored = self._journal.outcomes
        self.identity: dict[str, Any] = stored.get("search", {})
        self.runs: list[Record] = [each for key, each in stored.items() if key.isdecimal()]
        self.start: list[Record] = stored.get("start", [])
        self.was_given_up: bool = stored.get("fruitless", False)
        if isinstance(evaluator, Command):
            self._upgrade(evaluator)

    def store(self, key: str, value: Any) -> None:
        """Add a run, by its number, or a fact about the search to the journal."""
        self._journal.add(key, value)

    def store_given_up(self, is_given_up: bool) -> None:
        """Record whether the search has stopped because its first runs all failed."""
        self.store("fruitless", is_given_up)

    def store_output(self, name: str, output: str) -> None:
        """Keep what a run printed."""
        if output:
            (self.path / _OUTPUTS).mkdir(exist_ok=True)
            write_files({self._output_file(name): output})

    def set_aside(self) -> None:
        """Move the whole search into a folder `earlier-N`, so that another can start here."""
        folders = (self.path / f"earlier-{number}" for number in itertools.count(1))
        earlier = next(folder for folder in folders if not folder.exists())
        try:
            earlier.mkdir()
            # The journal goes last, so that an interrupted move is taken up again.
            for name in (*FILES, _OUTPUTS, _JOURNAL):
                if (self.path / name).exists():
                    (self.path / name).rename(earlier / name)
        except OSError as error:
            raise InputError(f"cannot write {earlier}: {error.strerror}") from None
        warn(f"the search starts afresh, and the runs that failed are in {earlier}")
        self.identity = {}
        self.runs = []
        self.start = []
        self.was_given_up = False

    def _output_file(self, name: str) -> Path:
        return self.path / _OUTPUTS / f"{name}.txt"

    def _upgrade(self, command: Command) -> None:
        """Read the first format, which had no exit statuses and dropped a part of some results."""
        if "simulator" in self.identity:
            self.identity["simulator"] = _STATUSES_IN_FORMAT_1.sub("", self.identity["simulator"])
        if self.identity.get("simulator") != command.description:
            return
        for record in self.runs:
            output = self._output_file(f"{record['run']:04}")
            is_in_the_first_format = "status" not in record
            if not is_in_the_first_format or record["failure"] or not output.exists():
                continue
            _, _, text = output.read_text("utf-8").partition("\n")  # the command comes first
            printed, _, complaints = text.partition(ERRORS_HEADING)
            results = command.results_in(printed, complaints)
            record["results"] |= {name: each for name, each in results.items() if each is not None}
