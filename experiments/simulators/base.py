"""What the surrogates need to know about the program that made a table."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.registries import wrong_entry
from somebus_sim.support.running.runner import Runner
from somebus_sim.support.tables.table import Table


class Simulator:
    """A description of a simulator: its columns, its valid designs, and how to run one.

    To support another simulator, subclass this and add an instance to `SIMULATORS`. A table that
    has all of its `inputs` and `measures` is then recognized as that simulator's runs. Override
    only what you need. The base class itself describes a table of unknown origin.

    Attributes:
        inputs: The columns that describe a design.
        settings: Further columns of a design, which a table may lack. A model predicts only for the
            values of these that it was trained on.
        measures: For each result column, the least and the greatest value that it can have.
        headings: For any column's name, another heading that it may have in a table.
        defaults: Values for the inputs that a user may leave out.
        typical: A design for `explore` to draw its curves through.
        derived: Functions, by name, that compute a quantity such as a cost from a data frame of
            designs, without running them.
        sparse_input: An input of which only a few values are valid, given the rest of a design,
            such as a node count that must be square. A search moves it to the nearest valid value.
        blank_is_failure: Whether a run that lacks a measure has failed, if the user gives no rule.
        advice: Text to append to the error message when a model cannot predict a design.
    """

    inputs: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    measures: Mapping[str, tuple[float, float]] = {}
    headings: Mapping[str, str] = {}
    defaults: Mapping[str, Any] = {}
    typical: Mapping[str, Any] = {}
    derived: Mapping[str, Callable[[pd.DataFrame], Any]] = {}
    sparse_input: str | None = None
    blank_is_failure = False
    advice = ""

    def __init_subclass__(cls) -> None:
        """Refuse attributes of the wrong type here, where the mistake is, and not at their use."""
        for attribute in ("inputs", "settings"):
            names = vars(cls).get(attribute)
            if isinstance(names, str):
                expected = f'a tuple, as in ("{names}",)'
                raise wrong_entry(f"{cls.__name__}.{attribute}", expected, names)
        measures = vars(cls).get("measures", {})
        if not isinstance(measures, property) and not _are_bounds(measures):
            expected = 'a dict of least and greatest values, as in {"speed": (0, math.inf)}'
            raise wrong_entry(f"{cls.__name__}.measures", expected, measures)

    @property
    def design_columns(self) -> tuple[str, ...]:
        """The `inputs`, and then the `settings`."""
        return (*self.inputs, *self.settings)

    def recognizes(self, table: Table) -> bool:
        """Say whether the table has the columns of this simulator's runs."""
        needed = [name for name in (*self.inputs, *self.measures) if name not in self.defaults]
        return bool(needed) and all(self._heading(table, name) for name in needed)

    def read(self, table: Table) -> pd.DataFrame:
        """Return the table's design columns and measures under this simulator's names for them.

        An override may check the values too, and raise `InputError`.
        """
        columns = {}
        for name in (*self.design_columns, *self.measures):
            heading = self._heading(table, name)
            if heading:
                columns[name] = table.cells[heading]
        return pd.DataFrame(columns)

    def _heading(self, table: Table, name: str) -> str | None:
        return table.find(name, self.headings.get(name, name))

    def meaning(self, name: str, text: str) -> str:
        """Return the category of the input `name` that an abbreviation stands for."""
        return text

    def is_complete(self, runs: pd.DataFrame) -> bool:
        """Say whether the table holds all that is needed to run its designs again."""
        return True

    def attachments(self, runs: Table) -> dict[str, Any]:
        """Return what the runs only name, such as a workload, as plain values and NumPy arrays.

        A model file keeps them. Raise `InputError` if one cannot be found.
        """
        return {}

    def with_attachments(self, attachments: Mapping[str, Any]) -> Self:
        """Return the simulator that runs designs with these `attachments`."""
        return self

    def implied(self, runs: pd.DataFrame) -> tuple[dict[str, Any], bool]:
        """Return values for design columns that the runs lack, and whether they are certain."""
        values = {name: value for name, value in self.defaults.items() if name not in runs}
        return values, False

    def unrecorded(self, values: Mapping[str, Collection[Any]], source: str) -> dict[str, Any]:
        """Return the settings that a stored model lacks, because its runs had no choice of them.

        Args:
            values: For each of the model's inputs, the categories or the one value that it had.
            source: The model's file, for a message.
        """
        return {}

    def check_unlearned(self, designs: Table, learned: Mapping[str, np.ndarray]) -> None:
        """Raise `InputError` if a user's designs set something beyond the `learned` inputs."""

    def inputs_of(self, design: Any, names: list[str]) -> dict[str, Any]:
        """Convert one of the simulator's own design objects to a dict of the inputs `names`."""
        raise InputError("this is no model of such designs; give its own inputs by name")

    def in_own_terms(self, designs: Table, fixed: Mapping[str, Any]) -> Table:
        """Return a user's designs as the simulator's tables would hold them, such as in its units.

        `fixed` holds the inputs that had one value in all of the model's runs.
        """
        return designs

    def sure_failures(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which of some valid designs are known to fail without being run."""
        return np.zeros(len(designs), bool)

    def value_fault(self, name: str, value: float) -> str:
        """Say why no design can have this value of an input, or return an empty string."""
        return ""

    def fault(self, design: Mapping[str, Any]) -> str:
        """Say why a design is impossible, or return an empty string if it is possible."""
        return ""

    def faults(self, designs: pd.DataFrame) -> np.ndarray:
        """Return the `fault` of each row. Override this if many can be checked faster at once."""
        if type(self).fault is Simulator.fault:  # not overridden, so no design has a fault
            return np.full(len(designs), "", object)
        return np.array([self.fault(row) for row in designs.to_dict("records")], object)

    def nearest_possible(self, designs: pd.DataFrame, levels: np.ndarray) -> np.ndarray:
        """For each design, return the nearest of `levels` that its `sparse_input` can have."""
        name = str(self.sparse_input)
        is_possible = [self.faults(designs.assign(**{name: level})) == "" for level in levels]
        distances = abs(designs[name].to_numpy() - levels[:, None])  # by level and design
        distances = np.where(is_possible, distances, np.inf)
        return levels[distances.argmin(axis=0)]

    @property
    def can_run(self) -> bool:
        """Whether the simulator defines `run`."""
        return type(self).run is not Simulator.run

    def run(self, design: Mapping[str, Any], seed: int) -> Mapping[str, Any]:
        """Simulate one design, and return its measures. `suggest` checks its answers with this."""
        raise NotImplementedError

    def run_all(self, designs: pd.DataFrame, seed: int, runner: Runner) -> pd.DataFrame:
        """Return a row of measures for each design, from `run` on the runner's workers."""
        run_design = partial(self.run, seed=seed)
        results = runner.map(run_design, designs.to_dict("records"), "Simulating")
        for result in results:
            if not hasattr(result, "items"):
                raise wrong_entry(f"the result of {type(self).__name__}.run", "a dict", result)
        return pd.DataFrame(results)


def _are_bounds(measures: Any) -> bool:
    """Say whether `measures` maps each name to a pair of values."""
    if not isinstance(measures, Mapping):
        return False
    return all(np.shape(bounds) == (2,) for bounds in measures.values())


def warn_of_guesses(source: str, guessed: Mapping[str, Any]) -> None:
    """Warn that values were assumed for the design columns that a table lacks."""
    if guessed:
        values = " and ".join(f"{name} {value}" for name, value in guessed.items())
        warn(
            f"{source} does not state the {' or '.join(guessed)} of its runs, so their designs are "
            f"simulated with {values}; to change that, add a column of that name"
        )
