"""The runs of one search, judged by its question, and kept on disk so that it can resume."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import pandas as pd

from somebus_sim.experiments.search.commands import Command, Outcome
from somebus_sim.experiments.search.files import input_digests
from somebus_sim.experiments.search.folder import Folder, Record
from somebus_sim.experiments.search.questions import OWN_COLUMNS
from somebus_sim.experiments.search.results import UNIT_SUFFIX, ResultColumn, with_units_joined
from somebus_sim.experiments.search.spaces import Design
from somebus_sim.experiments.search.strategy import Strategy
from somebus_sim.support.errors import InputError, simplified, warn
from somebus_sim.support.outputs import write_table
from somebus_sim.support.quantities import ColumnUnit, Quantity

FIRST_FAILURES = 5  # if so many runs fail and none succeeds, the search stops
_MOST_RESULTS = 200
_LONGEST_TEXT = 200  # characters of a result


class History:
    """The finished runs. With a `folder`, those of an earlier start of the search come back.

    Runs are stored as they ended. Whether each has succeeded, and its results as numbers, are
    worked out from all of them, for the question and the exit statuses that hold at present.

    Attributes:
        made: The runs that the search has made.
        units: The unit of each result that has one.
        first_output: What the first run printed.
    """

    def __init__(self, strategy: Strategy, command: Command | None, folder: Folder | None) -> None:
        self.made: list[Record] = []
        self.units: dict[str, ColumnUnit] = {}
        self.first_output = ""
        self._strategy = strategy
        self._command = command
        self._folder = folder
        self._identity: dict[str, Any] = {}
        self._given: list[Record] = []
        self._verdicts: list[tuple[dict[str, Any], str]] = []  # each run's results and failure
        self._start_fault = ""

    def resume(self, identity: dict[str, Any]) -> None:
        """Take up the folder's runs. They must have been made with the same `identity`."""
        self._identity = identity
        folder = self._folder
        if folder is None:
            return
        changed = [name for name, own in identity.items() if folder.identity.get(name, own) != own]
        if folder.runs and not changed:
            self.made = [*map(self._named, folder.runs)]
            self._judge()
        if folder.was_fruitless and (changed or self.all_failed):
            folder.set_aside()
            self.made = []
        elif changed and folder.runs:
            raise self._mismatch(f"with another {changed[0]}")
        elif self.all_failed and len(self.made) >= FIRST_FAILURES:
            raise InputError(
                f"no run in {folder.path} answers this question: of the first, {self.first_failure}"
            )
        if not self.made and (folder.path / "runs.csv").exists():
            raise InputError(
                f"{folder.path}/runs.csv is not from a search that can resume; change --out, and "
                f"give it as --start"
            )
        self._given = [*map(self._named, folder.start)]
        self._judge()
        if self.made:
            warn(f"resuming after {len(self.made):,} runs")
        if folder.was_fruitless:
            folder.store("fruitless", False)

    def start_from(self, records: list[Record], source: str) -> None:
        """Take earlier runs, in place of any that an earlier start of the search was given."""
        self._given = [*map(self._named, records)]
        self._judge()
        failures = [failure for _, failure in self._verdicts[: len(records)]]
        if all(failures):
            warn(f"{source}: every run counts as failed; of the first, {failures[0]}")
        if self._folder:
            self._folder.store("start", records)

    @property
    def input_files(self) -> dict[str, set[str | None]]:
        """The digests that the runs found of each file that their command names and reads."""
        return input_digests(each.get("files", {}) for each in self.made)

    def check_files(self, present: Mapping[str, str | None]) -> None:
        """Refuse to go on unless the `input_files` still have the digests that the runs found."""
        for name, digests in self.input_files.items():
            if digests != {present[name]}:
                raise self._mismatch(f"that was run before {name} changed")

    def _mismatch(self, difference: str) -> InputError:
        out = self._folder.path if self._folder else ""
        return InputError(
            f"{out} holds a search {difference}; change --out, and if its runs still hold, give "
            f"--start {out}/runs.csv"
        )

    def add(self, number: int, design: Design, outcome: Outcome, seconds: float) -> None:
        """Store a run. The `design` is as the simulator got it."""
        singles = {name: each for name, each in outcome.results.items() if _is_single(each)}
        record = {
            "run": number,
            "design": design,
            "results": {str(name): _plain(value) for name, value in singles.items()},
            "failure": outcome.failure,
            "seconds": seconds,
            "status": outcome.status,
            "files": dict(outcome.files),
        }
        self._refuse_other_files(record, outcome.output)
        if not self.made:
            self.first_output = outcome.output
        if folder := self._folder:
            if folder.identity != self._identity:
                folder.store("search", self._identity)
                folder.identity = self._identity
            folder.store_output(f"{number:04}", outcome.output)
            folder.store(str(number), record)
        self.made.append(self._named(record))
        self._judge()
        if folder:
            write_table(self.as_written(self.table()), folder.path / "runs.csv")

    def _refuse_other_files(self, record: Record, output: str) -> None:
        """Stop if a file has changed since the other runs, and keep this run apart from them."""
        inputs = input_digests(each.get("files", {}) for each in (*self.made, record))
        changed = [name for name, digests in inputs.items() if len(digests) > 1]
        if not changed:
            return
        if self._folder:
            name = f"{record['run']:04}-with-other-files"
            self._folder.store_output(name, output)
            self._folder.store(name, record)
        raise InputError(
            f"{changed[0]} changed during the search, so its runs no longer compare; restore the "
            f"file and resume, or change --out"
        )

    def give_up(self) -> None:
        """Let the next start begin afresh, unless these runs answer the question that it asks."""
        if self._folder:
            self._folder.store("fruitless", True)

    @property
    def all_failed(self) -> bool:
        """Whether runs were made, and none succeeded."""
        made = self._verdicts[len(self._given) :]
        return bool(self.made) and all(failure for _, failure in made)

    @property
    def first_failure(self) -> str:
        """Why the first run failed, with the option that may be missing."""
        failure = self._verdicts[len(self._given)][1]
        status = self.made[0].get("status")
        if failure.startswith("its exit status"):
            option = "--success-status" if status is None else f"--success-status {status}"
            failure += f"; if that means success, give {option}"
        return failure

    def failures_with_status(self, status: int) -> int:
        """Return how many runs have failed because they had this exit status."""
        if self._command is None or not self._command.status_fault(status):
            return 0
        return sum(each.get("status") == status for each in self.made)

    def strategy(self) -> Strategy:
        """Return the question in the units of the results, or raise `InputError` if ambiguous."""
        if self._start_fault:
            raise InputError(self._start_fault)
        if all(failure for _, failure in self._verdicts):
            return self._strategy  # no run has shown a unit yet, and there is nothing to rank
        return self._strategy.in_units(self.units)

    def table(self) -> pd.DataFrame:
        """Return a row for each run, the given ones first. Inputs and results are numbers."""
        records = [*self._given, *self.made]
        failures = [failure for _, failure in self._verdicts]
        parts = [
            pd.DataFrame({"run": pd.array([each["run"] for each in records], "Int64")}),
            self._strategy.space.frame([each["design"] for each in records]),
            pd.DataFrame([{} if failure else results for results, failure in self._verdicts]),
        ]
        table = pd.concat(parts, axis=1)
        table = table.assign(
            **{name: math.nan for name in self._strategy.results if name not in table},
            status=["failed" if failure else "ok" for failure in failures],
            failure=failures,
            run_seconds=[round(each.get("seconds", math.nan), 3) for each in records],
        )
        return table.sort_values("run", na_position="first", kind="stable", ignore_index=True)

    def with_units(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Return runs with each input's unit in its cells, and each result's in a column."""
        space = self._strategy.space
        runs = space.spelled_table(runs, space.units)
        for name, unit in self.units.items():
            if name in runs and name + UNIT_SUFFIX not in runs:
                runs.insert(list(runs).index(name) + 1, name + UNIT_SUFFIX, unit.name)
        return runs

    def as_written(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Return runs `with_units`, and with every input as the user typed it."""
        space = self._strategy.space
        return space.spelled_table(self.with_units(runs), {*space.names} - {*space.units})

    def _named(self, record: Record) -> Record:
        """Return a stored run with its inputs as the space has them, and the question's names."""
        space = self._strategy.space
        needed = {simplified(name): name for name in self._strategy.results}
        inputs = {*map(simplified, space.names)}
        plain = {name: _plain(value) for name, value in record["results"].items()}
        results: dict[str, Any] = {}
        for name, value in with_units_joined(plain).items():
            key = simplified(name)
            if key in needed:
                is_exact = name == needed[key]
                if is_exact or needed[key] not in plain:
                    results[needed[key]] = value
            elif key not in inputs and len(results) < _MOST_RESULTS:
                results[f"{name}_result" if name in OWN_COLUMNS else name] = value
        try:
            design = {name: space.own_value(name, record["design"][name]) for name in space.names}
        except InputError as error:
            raise self._mismatch(f"with other kinds of values: {error}") from None
        return record | {"design": design, "results": results}

    def _judge(self) -> None:
        """Work out the results' units, and then each run's numbers or the cause of its failure."""
        given = [each["results"] for each in self._given if not each["failure"]]
        made = [each["results"] for each in self.made if not self._crash(each)]
        faults = (_start_fault(name, given, made) for name in self._strategy.results)
        self._start_fault = next(filter(None, faults), "")
        # Given runs that do not fit must not outvote the simulator's, which would then fail.
        voters = made if self._start_fault else [*given, *made]
        names = dict.fromkeys(name for results in (*given, *made) for name in results)
        columns = {name: _column(name, voters) for name in names}
        self.units = {name: each.unit for name, each in columns.items() if each.unit.name}
        self._verdicts = [self._verdict(each, columns) for each in (*self._given, *self.made)]

    def _crash(self, record: Record) -> str:
        """Return why a run has failed, whatever its results are."""
        status_fault = self._command.status_fault(record.get("status")) if self._command else ""
        return status_fault or record["failure"]

    def _verdict(
        self, record: Record, columns: Mapping[str, ResultColumn]
    ) -> tuple[dict[str, Any], str]:
        if crash := self._crash(record):
            return {}, crash
        results = dict(record["results"])
        faults = {}
        for name, value in record["results"].items():
            try:
                results[name] = columns[name].number(value)
            except InputError as error:
                faults[name] = str(error)
        usable = [name for name in results if name not in faults]
        for name in self._strategy.results:
            if results.get(name) is None:
                others = f"; it gave {', '.join(usable[:20])}" if usable else ""
                return {}, f"it gave no {name}{others}"
            if name in faults:
                return {}, f"its {name} cannot be used: {faults[name]}"
        for name in faults:
            if columns[name].unit.name:  # in a column of one unit, any other number would mislead
                results[name] = math.nan
        return results, "" if usable else "it gave no result"


def _column(name: str, runs: Iterable[Mapping[str, Any]]) -> ResultColumn:
    return ResultColumn(results[name] for results in runs if name in results)


def _start_fault(name: str, given: list[dict[str, Any]], made: list[dict[str, Any]]) -> str:
    """Return why a result of the given runs cannot be compared with that of the runs made."""
    theirs = _column(name, given)
    ours = _column(name, made)
    if not (theirs.shows_its_unit and ours.shows_its_unit):
        return ""
    if Quantity(1, theirs.unit.name).to(ours.unit.name) is not None:
        return ""
    if not theirs.unit.name:
        return (
            f"the simulator gives {name} in {ours.unit.name}, but the runs of --start have no "
            f"unit for it; give it in their cells, or in a column {name}{UNIT_SUFFIX}"
        )
    own = f"in {ours.unit.name}" if ours.unit.name else "without a unit"
    return (
        f"the runs of --start have {name} in {theirs.unit.name}, but the simulator gives it {own}"
    )


def _is_single(value: Any) -> bool:
    return isinstance(value, str) or getattr(value, "ndim", isinstance(value, Iterable)) == 0


def _plain(value: Any) -> float | str | None:
    """Return a result as a journal can hold it."""
    if hasattr(value, "item"):  # a number of NumPy's or torch's
        value = value.item()
    if isinstance(value, Real):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    return None if value is None else str(value)[:_LONGEST_TEXT]
