"""Our own simulator as the subject of a search. The fields that a design leaves out are typical."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.design.modes import OPEN, SHARED_MEMORY
from somebus_sim.design.router import UNBOUNDED
from somebus_sim.experiments.search.problem import AnySpace, vocabulary
from somebus_sim.experiments.search.running.evaluators import Evaluator, Outcome
from somebus_sim.experiments.search.running.files import Watch
from somebus_sim.experiments.search.spaces.dimensions import Choices, Dimension, read_dimension
from somebus_sim.experiments.search.spaces.space import Space
from somebus_sim.experiments.search.spaces.spellings import Design
from somebus_sim.experiments.simulators.base import Simulator
from somebus_sim.experiments.simulators.buffers import has_routers, warn_of_unbounded
from somebus_sim.experiments.simulators.networks import implied_node_counts
from somebus_sim.experiments.simulators.open_load import OpenLoad
from somebus_sim.experiments.simulators.registry import standard_name
from somebus_sim.experiments.simulators.sized import SharedMemory, SizedMessages
from somebus_sim.experiments.simulators.somebus import SomeBus
from somebus_sim.names import CLOSED_FIELDS, COHERENCE_FIELDS, OPEN_FIELDS
from somebus_sim.support.errors import CommaList, InputError, name_list, simplified
from somebus_sim.support.expressions import Vocabulary

_FIELDS = name_list([*SomeBus().design_columns, *OpenLoad().design_columns, *COHERENCE_FIELDS])
_DELAYS = ("hop_delay", "link_delay", "global_delay")
# These take only whole numbers.
_COUNTS = (
    "nodes",
    "threads",
    "message_size",
    "request_size",
    "sharers",
    "lookup_time",
    "receive_limit",
    "concentration",
    "radix",
    "virtual_channels",
    "buffer",
    "packet_size",
    "failed_links",
    *_DELAYS,
)
_FIELDS_WITH_UNITS = ("clock", "bandwidth", "message_size", "request_size", *_DELAYS)
_USUALLY_OPEN = ("message_size", "broadcast_share", "bandwidth")  # unless a closed mode is implied
_DEFAULT_BUFFER = "default buffer"  # a key of a search's identity
_WORKLOAD_FILES = ("traffic", "placement")  # whether these are valid depends on the node count


def field_named(name: str) -> str:
    """Return the field of a design that a name stands for, or raise `InputError`."""
    if standard_name(name) not in _FIELDS:
        raise InputError(f"our simulator has no input {name!r}, only {', '.join(_FIELDS)}")
    return standard_name(name)


def field_dimensions(choices: Choices) -> dict[str, Dimension]:
    """Read a user's choices for fields of a design, whose names may be loose."""
    dimensions = {}
    for name, given in choices.items():
        field = field_named(name)
        if isinstance(given, CommaList) and field not in _COUNTS:
            given.refuse_decimal_commas(field)
        dimensions[field] = read_dimension(field, given, is_whole=field in _COUNTS)
    return dimensions


@dataclass(frozen=True)
class OwnSimulator(Evaluator):
    """Runs designs on our simulator.

    Attributes:
        simulator: Its description, for the closed modes or for open mode.
        default_buffer: The buffer of a design that sets none, if it is not the simulator's default.
    """

    simulator: SomeBus
    default_buffer: str | None = None

    @classmethod
    def for_space(cls, space: Space) -> Self:
        """Choose the kind of mode that a space's inputs ask for, or raise `InputError`."""
        modes = {simplified(mode) for mode in space.notation.categories.get("mode", [])}
        simulator = _simulator_for(modes, space.names)
        for name in space.names:
            if name not in simulator.design_columns:
                raise InputError(f"{name} {_where_it_belongs(name, simulator)}")
        return cls(simulator)

    def restricted(self, space: AnySpace) -> AnySpace:
        """Return the part of a space that can be built, or raise `InputError` for a wrong value."""
        units = space.notation.units
        for name in units:
            if name not in _FIELDS_WITH_UNITS:
                raise InputError(f"write the values of {name} without a unit")
        # The numbers of the other inputs are checked design by design.
        examples = space.notation.spelled_table(space.examples, units)
        for name in (*space.notation.categories, *units):
            if name not in _WORKLOAD_FILES:
                self._check_values(name, examples[name].unique())
        return replace(space, simulator=_PartialDesigns(self.simulator, list(units)))

    def vocabulary(self, space: Space) -> Vocabulary:
        """Return the quantities that objectives and constraints may name."""
        known = [*self._results(space.names), *self.simulator.derived, *space.names]
        return vocabulary(known, space.notation.categories, space.notation.units)

    def defaults(self, space: Space) -> dict[str, Any]:
        """Return the values of the inputs that a space does not set, where all designs agree."""
        completed = _completed(space.examples, self.simulator).drop(columns=space.names)
        agreed = completed.loc[:, completed.nunique() == 1]
        return {name: column.tolist()[0] for name, column in agreed.items()}

    def identity(self) -> dict[str, Any]:
        """Return the simulator's name, and what a design without a buffer has."""
        return {"simulator": "somebus", _DEFAULT_BUFFER: self.default_buffer or "default"}

    def continuing(self, identity: Mapping[str, Any], space: Space, source: object) -> Self:
        """Return the evaluator for a stored search, whose buffers are unbounded if unnamed."""
        if identity.get("simulator") != "somebus":
            return self
        if identity.get(_DEFAULT_BUFFER, UNBOUNDED) != UNBOUNDED:
            return self
        if has_routers(space.notation.categories.get("topology", ())):
            warn_of_unbounded(source)
        return replace(self, default_buffer=UNBOUNDED)

    def execute(self, design: Design, number: int, seed: int) -> Outcome:
        """Simulate one design, and note the files of links, traffic or placement that it read."""
        watch = Watch(
            str(design[name]) for name in ("topology", *_WORKLOAD_FILES) if name in design
        )
        table = _completed(pd.DataFrame([design]), self.simulator)
        if self.default_buffer and "buffer" not in table:
            table["buffer"] = self.default_buffer
        measured = self.simulator.run(table.to_dict("records")[0], seed)
        results = {name: measured[name] for name in self._results(design)}
        for name, compute in self.simulator.derived.items():
            results[name] = compute(table)[0]
        return Outcome(results, files=watch.uses())

    def _results(self, inputs: Iterable[str]) -> tuple[str, ...]:
        results = self.simulator.results
        if "clock" not in inputs:
            return results
        times = [name for name in ("network_latency", "miss_time") if name in results]
        return (*(f"{name}_ns" for name in times), *results)

    def _check_values(self, name: str, values: Iterable[Any]) -> None:
        for value in values:
            fault = self.simulator.value_fault(name, value)
            if fault:
                raise InputError(fault)


def _simulator_for(modes: set[str], names: Sequence[str]) -> SomeBus:
    """Return our simulator in the kind of mode that these simplified modes and inputs ask for."""
    open_fields = [name for name in names if name in OPEN_FIELDS]
    if OPEN in modes or open_fields:
        if modes - {OPEN}:
            cause = f"{open_fields[0]} needs open mode" if open_fields else "open mode stands apart"
            raise InputError(f"{cause}, so the closed modes need a search of their own")
        return OpenLoad()
    if simplified(SHARED_MEMORY) in modes or set(names) & set(COHERENCE_FIELDS):
        if modes - {simplified(SHARED_MEMORY)}:
            raise InputError(
                "shared memory stands apart, so other modes need a search of their own"
            )
        return SharedMemory()
    is_closed = modes or set(names) & set(CLOSED_FIELDS)
    if not is_closed and set(names) & set(_USUALLY_OPEN):
        return OpenLoad()
    return SizedMessages() if "message_size" in names else SomeBus()


def _where_it_belongs(name: str, simulator: SomeBus) -> str:
    """Say why a search on this simulator cannot set a field."""
    if name in COHERENCE_FIELDS:
        return "can be set only in shared-memory mode"
    if isinstance(simulator, OpenLoad):
        return "can be set only in the closed modes"
    if name == "t_over_r":
        return "follows from the message size, so it cannot be set too"
    return "can be set only in open mode, or with a message_size"


class _PartialDesigns(Simulator):
    """Says which designs our simulator can run, when they state only some of their fields.

    Args:
        simulator: The description of our simulator, which takes whole designs.
        ignored: Inputs that are checked already, and whose numbers are not in its own units.
    """

    sparse_input = "nodes"

    def __init__(self, simulator: SomeBus, ignored: list[str]) -> None:
        self._simulator = simulator
        self._ignored = ignored

    def faults(self, designs: pd.DataFrame) -> np.ndarray:
        """Return why each design cannot be built or is sure to fail, or an empty text."""
        designs = _completed(designs.drop(columns=self._ignored), self._simulator)
        faults = self._simulator.faults(designs)
        possible = np.flatnonzero(faults == "")
        if len(possible):
            saturated = possible[self._simulator.sure_failures(designs.iloc[possible])]
            faults[saturated] = "theory finds that this load saturates the network"
        return faults

    def nearest_possible(self, designs: pd.DataFrame, levels: np.ndarray) -> np.ndarray:
        """Return the nearest node count in `levels` that suits each design."""
        return self._simulator.nearest_possible(_completed(designs, self._simulator), levels)


def _completed(designs: pd.DataFrame, simulator: SomeBus) -> pd.DataFrame:
    """Give the inputs that the designs lack their typical values."""
    missing = [name for name in simulator.inputs if name not in designs]
    completed = designs.assign(**{name: simulator.typical[name] for name in missing})
    if "nodes" in missing:  # a file of links or a shape fixes its own count
        completed["nodes"] = implied_node_counts(completed, simulator.typical["nodes"])
    return completed
