"""A BookSim2 file on our own simulator, as the subject of a search or as its prior."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from somebus_sim.booksim.designs import design_of
from somebus_sim.booksim.keys import DEFAULTS, IGNORED, KEYS, Configuration
from somebus_sim.design.design import Design as Machine
from somebus_sim.experiments.search.problem import vocabulary
from somebus_sim.experiments.search.running.evaluators import Evaluator, Outcome
from somebus_sim.experiments.search.running.files import Watch
from somebus_sim.experiments.search.running.own_simulator import field_dimensions, field_named
from somebus_sim.experiments.search.spaces.dimensions import Choices, Dimension, read_dimension
from somebus_sim.experiments.search.spaces.space import Space
from somebus_sim.experiments.search.spaces.spellings import Design
from somebus_sim.experiments.simulators.open_load import OpenLoad
from somebus_sim.runs.simulation import Plan
from somebus_sim.support.errors import CommaList, InputError, held_warnings, warn
from somebus_sim.support.expressions import Vocabulary
from somebus_sim.theory.analysis import analyze

_RESULTS = (*OpenLoad.results, "hardware_cost")
_ESTIMATE_REPLICATIONS = 2  # an estimate need not be precise


def input_named(name: str) -> str:
    """Return the key of BookSim2, or else the field of a design, that a name stands for."""
    if name.lower() in KEYS:
        return name.lower()
    try:
        return field_named(name)
    except InputError as error:
        raise InputError(f"BookSim2 has no key {name}, and {error}") from None


def input_dimensions(choices: Choices) -> dict[str, Dimension]:
    """Read a user's choices for keys of BookSim2 and for fields of a design."""
    dimensions: dict[str, Dimension] = {}
    for spelling, given in choices.items():
        name = input_named(spelling)
        if name not in KEYS:
            dimensions |= field_dimensions({name: given})
            continue
        if name in IGNORED:
            warn(f"{name} cannot change the results")
        is_whole = not isinstance(DEFAULTS.get(name), float)
        if isinstance(given, CommaList) and not is_whole:
            given.refuse_decimal_commas(name)
        dimensions[name] = read_dimension(name, given, is_whole)
    return dimensions


@dataclass(frozen=True)
class BookSimFile(Evaluator):
    """Runs a file's design, with new values for some of its keys or fields."""

    configuration: Configuration

    @classmethod
    def for_space(cls, path: Path, encoding: str | None, space: Space) -> Self:
        """Read the file, and raise `InputError` if no example of the space can be built."""
        evaluator = cls(Configuration.read(path, encoding))
        examples = space.notation.spelled_table(space.examples, space.notation.units)
        faults = []
        for design in examples.to_dict("records"):
            try:
                evaluator._build(design)
            except InputError as error:
                faults.append(error)
            else:
                return evaluator
        raise faults[0]

    def vocabulary(self, space: Space) -> Vocabulary:
        """Return the quantities that objectives and constraints may name."""
        known = [*_RESULTS, *space.names]
        return vocabulary(known, space.notation.categories, space.notation.units)

    def identity(self) -> dict[str, Any]:
        """Return the simulator's name, and what the file says."""
        statements = sorted(self.configuration.statements.items())
        text = " ".join(f"{key}={statement.value}" for key, statement in statements)
        return {"simulator": "somebus", "BookSim2 file": text}

    def execute(self, design: Design, number: int, seed: int) -> Outcome:
        """Simulate one design. One that saturates is a failure, from which a search learns."""
        machine = self._build(design)
        watch = Watch(map(str, machine.files))
        row = self._measured(machine, seed)
        if row.get("saturated"):
            raise InputError(f"saturated from a load of {row['saturation_load']:.3g}")
        return Outcome({name: row[name] for name in _RESULTS if name in row}, files=watch.uses())

    def _measured(self, machine: Machine, seed: int) -> dict[str, Any]:
        return Plan(seed=seed).run(machine).to_dict()

    def _build(self, design: Design) -> Machine:
        keys = {name: value for name, value in design.items() if name in KEYS}
        fields = {name: value for name, value in design.items() if name not in KEYS}
        return design_of(self.configuration.changed(keys), fields)


class BookSimEstimate(BookSimFile):
    """Estimates a file's design by short runs of our simulator."""

    def _measured(self, machine: Machine, seed: int) -> dict[str, Any]:
        with held_warnings():
            return Plan(replications=_ESTIMATE_REPLICATIONS, seed=seed).run(machine).to_dict()


class BookSimTheory(BookSimFile):
    """Estimates a file's design by queueing theory."""

    def _measured(self, machine: Machine, seed: int) -> dict[str, Any]:
        with held_warnings():
            return asdict(analyze(machine)) | {"hardware_cost": machine.hardware_cost}
