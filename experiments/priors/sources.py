"""Where a prior's estimates come from: the interface, a table's own columns, and a function."""

import functools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.experiments.priors.time_limit import time_limit
from somebus_sim.support.errors import InputError
from somebus_sim.support.expressions import Vocabulary, parse_expression
from somebus_sim.support.running.pools import Failure
from somebus_sim.support.running.runner import Runner

UNNAMED = ""  # the name of a result that is given as a bare number
# Two results that are no estimates, but say how far one holds.
UTILIZATION = "utilization of the busiest link"
PROCESSOR_UTILIZATION = "utilization of the busiest processor"

# A function's call is given up after so many times the longest call that did answer.
_PATIENCE = 1000
_LEAST_SECONDS = 10  # but not sooner than this
_MOST_SECONDS = 300  # nor later, which is also the limit until a call has answered

Row = dict[str, Any]


class Results(NamedTuple):
    """What a source says of some designs.

    Attributes:
        values: A row for each design, and a column for each result. It is NaN where there is none.
        first_fault: Why the first design without results has none, or an empty text.
    """

    values: pd.DataFrame
    first_fault: str = ""


class Source(ABC):
    """Something that estimates the results of designs cheaply.

    Attributes:
        kind: Its name in a model file.
        inputs: The names of the inputs that it knows, or `None` if it takes whatever it is given.
        is_slow: Whether it is asked design by design, and so cannot score thousands at a time.
        extra_columns: The columns that it needs besides a design's inputs, with their units.
    """

    kind: str
    inputs: tuple[str, ...] | None = None
    is_slow = False
    extra_columns: Mapping[str, str | None] = {}
    _last: tuple[pd.DataFrame, Results] | None = None

    def ask(self, designs: pd.DataFrame, runner: Runner) -> Results:
        """Return the `results`. One prediction needs them several times, so the last are kept."""
        last = self._last
        if last is None or not last[0].equals(designs):
            last = (designs, self.results(designs, runner))
            self._last = last
        return last[1]

    @property
    @abstractmethod
    def description(self) -> str:
        """What it is called in messages."""

    @abstractmethod
    def results(self, designs: pd.DataFrame, runner: Runner) -> Results:
        """Return the estimates for some designs, whose columns have the source's own names."""

    @abstractmethod
    def to_record(self) -> dict[str, Any]:
        """Return what a model file holds of it, which is never code."""


class Formulas(Source):
    """Columns of the table itself, or arithmetic on them.

    Args:
        texts: The formula for each target, or a single one under the name `UNNAMED`.
        columns: The columns that they name.
        extra_columns: Those that are not among a design's inputs, each with its unit or `None`.
    """

    kind = "formulas"

    def __init__(
        self, texts: Mapping[str, str], columns: list[str], extra_columns: Mapping[str, str | None]
    ) -> None:
        self.texts = dict(texts)
        self.columns = columns
        self.extra_columns = dict(extra_columns)

    @property
    def description(self) -> str:
        """The formulas."""
        return ", ".join(self.texts.values())

    def results(self, designs: pd.DataFrame, runner: Runner) -> Results:
        """Evaluate the formulas."""
        lacking = [name for name in self.columns if name not in designs]
        if lacking:
            raise InputError(
                f"the model corrects the column {lacking[0]!r}, so each design needs a value for "
                "it; use `predict` with a table that has this column"
            )
        values = {name: evaluated(text, designs) for name, text in self.texts.items()}
        return Results(pd.DataFrame(values))

    def to_record(self) -> dict[str, Any]:
        """Return the formulas as text."""
        return {"texts": self.texts, "columns": self.columns, "extra_columns": self.extra_columns}


def evaluated(formula: str, designs: pd.DataFrame) -> Any:
    """Return the values of a column, or of arithmetic on columns."""
    if formula in designs:
        return designs[formula].to_numpy()
    return parse_expression(formula, vocabulary_of(designs), is_condition=False).values(designs.get)


def vocabulary_of(designs: pd.DataFrame) -> Vocabulary:
    """Return the columns of a table as the names that a formula may use."""
    numeric = designs.select_dtypes(["number", "bool"])
    categories = {name: () for name in designs if name not in numeric}
    return Vocabulary(list(designs.columns), categories)


class DesignByDesign(Source):
    """A source that runs each design by itself, and only once.

    Attributes:
        max_runs: The most designs that it runs for one question.
    """

    is_slow = True
    max_runs = 20_000

    def __init__(self) -> None:
        self._outcomes: dict[str, Row | Failure] = {}

    @property
    @abstractmethod
    def run(self) -> Callable[[Row], Row]:
        """A function from a design to its results, which can be sent to a worker."""

    def results(self, designs: pd.DataFrame, runner: Runner) -> Results:
        """Run the designs that are new. One that raises an error has no results."""
        rows = rows_of(designs)
        keys = [repr(sorted(row.items())) for row in rows]
        new = {key: row for key, row in zip(keys, rows, strict=True) if key not in self._outcomes}
        if len(new) > self.max_runs:
            raise InputError(
                f"the prior, {self.description}, would have to run {len(new):,} designs, and its "
                f"limit is {self.max_runs:,}; ask about fewer, or use a model of it as the prior"
            )
        if new:
            outcomes = runner.try_map(self.run, list(new.values()), "Estimating")
            self._outcomes.update(zip(new, outcomes, strict=True))

        values = []
        first_fault = ""
        for key in keys:
            outcome = self._outcomes[key]
            if isinstance(outcome, Failure):
                first_fault = first_fault or str(outcome)
                outcome = {}
            values.append(outcome)
        return Results(pd.DataFrame(values, index=range(len(keys)), dtype=float), first_fault)


class Function(DesignByDesign):
    """A user's function, which takes a design as a dict and returns a number or a dict of them.

    Args:
        name: What the function is called.
        function: The function, or `None` in a model that was opened without it.
    """

    kind = "function"
    max_runs = 1_000_000

    def __init__(self, name: str, function: Callable[[Row], Any] | None = None) -> None:
        super().__init__()
        self.name = name
        self.function = function
        self._longest_seconds: float | None = None

    @property
    def description(self) -> str:
        """The function's name."""
        return f"the function {self.name}"

    @property
    def run(self) -> Callable[[Row], Row]:
        """The function, with its answer as a dict of numbers."""
        function = self.function
        if function is None:
            raise InputError(
                f"the model corrects {self.description}, which a file cannot hold; open it in "
                f"Python with load_surrogate(path, prior={self.name})"
            )
        return functools.partial(self._call, function)

    def _call(self, function: Callable[[Row], Any], design: Row) -> Row:
        """Call the function, but give up if it hangs, as an iteration may beyond saturation."""
        longest = self._longest_seconds
        limit = _MOST_SECONDS if longest is None else _PATIENCE * longest
        start = time.perf_counter()
        with time_limit(min(max(limit, _LEAST_SECONDS), _MOST_SECONDS)):
            answer = function(dict(design))
        self._longest_seconds = max(longest or 0, time.perf_counter() - start)
        return _numbers_of(answer)

    def results(self, designs: pd.DataFrame, runner: Runner) -> Results:
        """Call the function in this process, since it is expected to be quick."""
        return super().results(designs, Runner(workers=1))

    def to_record(self) -> dict[str, Any]:
        """Return only the function's name."""
        return {"name": self.name}


def _numbers_of(answer: Any) -> Row:
    if not hasattr(answer, "items"):
        number = _number_in(answer)
        if number is None:
            raise InputError(f"it returned {str(answer)[:40]}, not a number or a dict of numbers")
        return {UNNAMED: number}
    numbers = {str(name): _number_in(value) for name, value in answer.items()}
    return {name: number for name, number in numbers.items() if number is not None}


def _number_in(value: Any) -> float | None:
    """Return a number, also from an array or a tensor of one, as another model's answer is."""
    if hasattr(value, "item") and math.prod(np.shape(value)) == 1:
        value = value.item()
    return float(value) if isinstance(value, Real) else None


def rows_of(designs: pd.DataFrame) -> list[Row]:
    """Return the designs as dicts, with whole numbers as integers."""
    rows = []
    for row in designs.to_dict("records"):
        rows.append({name: as_typed(value) for name, value in row.items()})
    return rows


def as_typed(value: Any) -> Any:
    """Return a whole float as an integer, and any other value as it is."""
    is_whole = isinstance(value, float) and math.isfinite(value) and value.is_integer()
    return int(value) if is_whole else value
