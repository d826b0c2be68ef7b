"""A cheap simulator as a search's prior: a user's command, or our own on a BookSim2 file."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from somebus_sim.experiments.priors.sources import Results, Source, rows_of
from somebus_sim.experiments.search.history.results import ResultColumn, with_units_joined
from somebus_sim.experiments.search.running.evaluators import Evaluator, Outcome, timed_run
from somebus_sim.experiments.search.spaces.spellings import Design, Notation
from somebus_sim.support.errors import InputError
from somebus_sim.support.numbers.quantities import ColumnUnit, Quantity
from somebus_sim.support.running.pools import Failure
from somebus_sim.support.running.runner import Runner

# The number of its first run. It lies above any budget, so that a file that is named after a cheap
# run never replaces that of an expensive one.
_FIRST_NUMBER = 10_001


class CheapSimulator(Source):
    """Estimates designs by running them, as a search runs those of its own simulator.

    Args:
        evaluator: What makes the runs.
        description: What it is called in messages.
        notation: How the search's inputs are written.
        seed: The random seed of every run.
        inputs: The names of the inputs that it knows, or `None` if it takes any.

    Attributes:
        units: The unit of each result that has one, which the first answers decide.
    """

    kind = "cheap simulator"
    is_slow = True

    def __init__(
        self,
        evaluator: Evaluator,
        description: str,
        notation: Notation,
        seed: int,
        inputs: tuple[str, ...] | None = None,
    ) -> None:
        self.inputs = inputs
        self.units: dict[str, ColumnUnit] = {}
        self._evaluator = evaluator
        self._description = description
        self._notation = notation
        self._seed = seed
        self._next_number = _FIRST_NUMBER

    @property
    def description(self) -> str:
        """What it is called in messages."""
        return self._description

    def results(self, designs: pd.DataFrame, runner: Runner) -> Results:
        """Run the designs on the search's workers. One that fails has no results."""
        rows = rows_of(designs)
        if self._evaluator.takes_text:
            rows = [self._notation.spelled(row, row) for row in rows]
        tasks = list(enumerate(rows, self._next_number))
        self._next_number += len(tasks)
        folder = Path.cwd() if runner.scheduler is None else None
        work = functools.partial(_checked_run, self._evaluator, self._seed, folder)

        printed = []
        first_fault = ""
        for outcome in runner.try_map(work, tasks, "Estimating"):
            if isinstance(outcome, Failure):  # its worker died
                outcome = Outcome({}, str(outcome))
            first_fault = first_fault or outcome.failure
            printed.append(with_units_joined(outcome.results))
        names = dict.fromkeys(name for results in printed for name in results)
        columns = {name: self._numbers(name, printed) for name in names}
        return Results(pd.DataFrame(columns, index=range(len(rows)), dtype=float), first_fault)

    def to_record(self) -> dict[str, Any]:
        """Refuse, since a model file names nothing to run."""
        raise InputError(f"a model file cannot hold {self.description}")

    def _numbers(self, name: str, printed: list[dict[str, Any]]) -> list[float | None]:
        """Return one result of some runs in its unit. It is missing where it cannot be read."""
        values = [results.get(name) for results in printed]
        column = ResultColumn(values)
        if column.unit.name:
            self.units.setdefault(name, column.unit)
        unit = self.units.get(name, ColumnUnit())
        numbers = []
        for value in values:
            try:
                numbers.append(Quantity(column.number(value), column.unit.name).to(unit.name))
            except InputError:
                numbers.append(math.nan)
        return numbers


def _checked_run(
    evaluator: Evaluator, seed: int, folder: Path | None, task: tuple[int, Design]
) -> Outcome:
    """Make one run on a worker. Keep only its results, or else why it failed."""
    number, design = task
    outcome, _ = timed_run(evaluator, design, number, seed, folder)
    failure = evaluator.status_fault(outcome.status) or outcome.failure
    return Outcome({} if failure else _as_floats(outcome.results), failure)


def _as_floats(results: Mapping[str, Any]) -> dict[str, Any]:
    """Return the results with each whole number as a float, which is how a search holds them."""
    return {name: float(each) if isinstance(each, int) else each for name, each in results.items()}
