"""The runs of one search, which are kept on disk so that it can resume."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import pandas as pd

from somebus_sim.experiments.search.history.folder import Folder, Record
from somebus_sim.experiments.search.history.results import (
    OWN_COLUMNS,
    with_units_joined,
)
from somebus_sim.experiments.search.history.verdicts import Verdicts, judge
from somebus_sim.experiments.search.problem import Problem
from somebus_sim.experiments.search.running.evaluators import Evaluator, Outcome
from somebus_sim.experiments.search.running.files import input_digests
from somebus_sim.experiments.search.spaces.spellings import Design
from somebus_sim.support.errors import InputError, counted, simplified, warn
from somebus_sim.support.numbers.quantities import ColumnUnit
from somebus_sim.support.outputs import write_table
from somebus_sim.support.tables.table import UNIT_SUFFIX

FIRST_FAILURES = 5  # if so many runs fail and none succeeds, the search stops
# These two keep the table of runs small, however much a simulator prints.
_MAX_RESULTS = 200
_MAX_RESULT_LENGTH = 200  # characters


class History:
    """The finished runs. With a `folder`, those of an earlier start of the search come back.

    Runs are stored as they ended. Whether each has succeeded is worked out afresh, for the problem
    and the exit statuses that hold at present.

    Attributes:
        made: The runs that the search has made.
        first_output: What the first run printed.
        identity: What must stay the same for the search to resume.
    """

    def __init__(self, problem: Problem, evaluator: Evaluator, folder: Folder | None) -> None:
        self.made: list[Record] = []
        self.first_output = ""
        self.identity = evaluator.identity() | {"set of inputs": sorted(problem.space.names)}
        self._problem = problem
        self._notation = problem.space.notation
        self._evaluator = evaluator
        self._folder = folder
        self._given: list[Record] = []
        self._verdicts = Verdicts(given=[], made=[], units={})
        if folder is not None:
            self._resume(folder)

    def _resume(self, folder: Folder) -> None:
        """Take up the folder's runs, or raise `InputError` if new ones would not compare."""
        changed = [
            key for key, now in self.identity.items() if folder.identity.get(key, now) != now
        ]
        if not changed:
            self.made = [self._adopted(record) for record in folder.runs]
            self._judge()

        if folder.was_given_up and (changed or self.all_failed):
            folder.set_aside()
            self.made = []
        elif changed and folder.runs:
            raise self._mismatch(f"with another {changed[0]}")
        elif self.all_failed and len(self.made) >= FIRST_FAILURES:
            raise InputError(
                f"no run in {folder.path} answers this problem: of the first, {self.first_failure}"
            )
        if not self.made and (folder.path / "runs.csv").exists():
            raise InputError(
                f"{folder.path}/runs.csv is not from a search that can resume; change `out=`, and "
                f"give it as `start=`"
            )

        self._given = [self._adopted(record) for record in folder.start]
        self._judge()
        if self.made:
            warn(f"resuming after {counted(len(self.made), 'run')}")
        if folder.was_given_up:
            folder.store_given_up(False)

    def start_from(self, records: list[Record], source: str) -> None:
        """Take earlier runs, in place of any that an earlier start of the search was given."""
        self._given = [self._adopted(record) for record in records]
        self._judge()
        failures = [verdict.failure for verdict in self._verdicts.given]
        if all(failures):
            warn(f"{source}: every run counts as failed; of the first, {failures[0]}")
        if self._folder:
            self._folder.store("start", records)

    def add(self, number: int, design: Design, outcome: Outcome, seconds: float) -> None:
        """Store a run. The `design` is as the simulator got it."""
        results = {}
        for name, value in outcome.results.items():
            if _is_scalar(value):
                results[str(name)] = _storable(value)
        record = {
            "run": number,
            "design": design,
            "results": results,
            "failure": outcome.failure,
            "seconds": seconds,
            "status": outcome.status,
            "files": dict(outcome.files),
        }
        self._refuse_other_files(record, outcome.output)
        if not self.made:
            self.first_output = outcome.output

        folder = self._folder
        if folder:
            if folder.identity != self.identity:
                folder.store("search", self.identity)
                folder.identity = self.identity
            folder.store_output(f"{number:04}", outcome.output)
            folder.store(str(number), record)
        self.made.append(self._adopted(record))
        self._judge()
        if folder:
            write_table(self.as_written(self.table()), folder.path / "runs.csv")

    def give_up(self) -> None:
        """Let the next start begin afresh, unless these runs answer the problem that it states."""
        if self._folder:
            self._folder.store_given_up(True)

    # The files that the runs read

    @property
    def input_files(self) -> dict[str, set[str | None]]:
        """The digests that the runs found of each file that they were given to read."""
        return input_digests(record.get("files", {}) for record in self.made)

    def check_files(self, present: Mapping[str, str | None]) -> None:
        """Refuse to go on unless the `input_files` still have the digests that the runs found."""
        for name, digests in self.input_files.items():
            if digests != {present[name]}:
                raise self._mismatch(f"that was run before {name} changed")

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
            f"file and resume, or change `out=`"
        )

    def _mismatch(self, difference: str) -> InputError:
        out = self._folder.path if self._folder else ""
        return InputError(
            f"{out} holds a search {difference}; change `out=`, and if its runs still hold, give "
            f'`start="{out}/runs.csv"`'
        )

    # What the runs have shown

    @property
    def units(self) -> dict[str, ColumnUnit]:
        """The unit of each result that has one."""
        return self._verdicts.units

    @property
    def all_failed(self) -> bool:
        """Whether runs were made, and none succeeded."""
        return bool(self.made) and all(verdict.failure for verdict in self._verdicts.made)

    @property
    def first_failure(self) -> str:
        """Why the first run failed, with the argument that may be missing."""
        failure = self._verdicts.made[0].failure
        if not failure.startswith("its exit status"):
            return failure
        status = self.made[0].get("status")  # the first format did not store it
        statuses = "" if status is None else [status]
        return f"{failure}; if that means success, give `success_status={statuses}`"

    def failures_with_status(self, status: int) -> int:
        """Return how many runs have failed because they had this exit status."""
        if not self._evaluator.status_fault(status):
            return 0
        return sum(record.get("status") == status for record in self.made)

    def problem(self) -> Problem:
        """Return the problem in the units of the results, or raise `InputError` if ambiguous."""
        if self._verdicts.conflict:
            raise InputError(self._verdicts.conflict)
        if all(verdict.failure for verdict in self._verdicts.given + self._verdicts.made):
            return self._problem  # no run has shown a unit yet, and there is nothing to rank
        return self._problem.in_units(self.units | self._notation.units)

    def table(self) -> pd.DataFrame:
        """Return a row for each run, the given ones first. Inputs and results are numbers."""
        records = self._given + self.made
        verdicts = self._verdicts.given + self._verdicts.made
        numbers = pd.DataFrame({"run": pd.array([each["run"] for each in records], "Int64")})
        designs = self._notation.frame([each["design"] for each in records])
        results = pd.DataFrame([each.results for each in verdicts])
        table = pd.concat([numbers, designs, results], axis=1)
        table = table.assign(
            **{name: math.nan for name in self._problem.results if name not in table},
            status=["failed" if each.failure else "ok" for each in verdicts],
            failure=[each.failure for each in verdicts],
            run_seconds=[round(each.get("seconds", math.nan), 3) for each in records],
        )
        return table.sort_values("run", na_position="first", kind="stable", ignore_index=True)

    def with_units(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Return runs with each input's unit in its cells, and each result's in a column."""
        runs = self._notation.spelled_table(runs, self._notation.units)
        for name, unit in self.units.items():
            if name in runs and name + UNIT_SUFFIX not in runs:
                runs.insert(list(runs.columns).index(name) + 1, name + UNIT_SUFFIX, unit.name)
        return runs

    def as_written(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Return runs `with_units`, and with every input as the user typed it."""
        without_units = set(self._problem.space.names) - set(self._notation.units)
        return self._notation.spelled_table(self.with_units(runs), without_units)

    def _judge(self) -> None:
        needed = self._problem.results
        self._verdicts = judge(self._given, self.made, needed, self._evaluator.status_fault)

    def _adopted(self, record: Record) -> Record:
        """Return a stored run with its inputs as the space has them, and the problem's names."""
        design = {}
        for name in self._problem.space.names:
            try:
                design[name] = self._notation.read(name, record["design"][name])
            except InputError as error:
                raise self._mismatch(f"with other kinds of values: {error}") from None
        return record | {"design": design, "results": self._renamed(record["results"])}

    def _renamed(self, printed: Mapping[str, Any]) -> dict[str, Any]:
        """Spell the needed results as the problem does, and leave out echoes of the inputs."""
        printed = {name: _storable(value) for name, value in printed.items()}
        needed = {simplified(name): name for name in self._problem.results}
        inputs = {simplified(name) for name in self._problem.space.names}
        results: dict[str, Any] = {}
        for name, value in with_units_joined(printed).items():
            key = simplified(name)
            if key in needed:
                # An exact spelling beats a loose one.
                if name == needed[key] or needed[key] not in printed:
                    results[needed[key]] = value
            elif key not in inputs and len(results) < _MAX_RESULTS:
                results[f"{name}_result" if name in OWN_COLUMNS else name] = value
        return results


def _is_scalar(value: Any) -> bool:
    if hasattr(value, "ndim"):  # an array of NumPy's or torch's
        return bool(value.ndim == 0)
    return isinstance(value, str) or not isinstance(value, Iterable)


def _storable(value: Any) -> float | str | None:
    """Return a result as a journal can hold it."""
    if hasattr(value, "item"):  # a number of NumPy's or torch's
        value = value.item()
    if isinstance(value, Real):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    return None if value is None else str(value)[:_MAX_RESULT_LENGTH]
