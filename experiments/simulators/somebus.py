"""This project's own simulator in its closed modes, as the surrogates see it."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.design.design import MAX_HOP_DELAY, MAX_MESSAGES, MAX_NODES, Design, shape_fault
from somebus_sim.design.modes import OPEN
from somebus_sim.design.patterns import check_pattern
from somebus_sim.design.router import UNBOUNDED
from somebus_sim.design.sources import READERS, checksum
from somebus_sim.experiments.simulators import published_runs
from somebus_sim.experiments.simulators.attachments import Attachments, label_columns
from somebus_sim.experiments.simulators.base import Simulator
from somebus_sim.experiments.simulators.buffers import (
    buffer_column,
    given_buffers,
    has_routers,
    warn_of_unbounded,
    with_buffers_as_learned,
)
from somebus_sim.experiments.simulators.networks import (
    LEFT_OUT,
    OPTIONAL_FIELDS,
    changes_network,
    hardware_costs,
    implied_node_counts,
    network_columns,
    network_value_fault,
    receive_limits,
    without_blanks,
    without_left_out,
)
from somebus_sim.experiments.simulators.runs import HEADINGS, runs_of
from somebus_sim.names import (
    COHERENCE_FIELDS,
    DESIGN_COLUMNS,
    MEASURES,
    NETWORK_FIELDS,
    OPEN_FIELDS,
    ROUTER_FIELDS,
    UTILIZATIONS,
)
from somebus_sim.runs.simulation import Plan
from somebus_sim.runs.sweeps import simulate_all
from somebus_sim.support.errors import InputError
from somebus_sim.support.running.runner import Runner
from somebus_sim.support.tables.table import Table

# These do not change the measures of a closed mode whose transfer time T/R gives.
_OTHER_FIELDS = ("clock", "bandwidth", "message_size", *OPEN_FIELDS, *COHERENCE_FIELDS)
_DESIGN_FIELDS = tuple(field.name for field in fields(Design) if field.name not in _OTHER_FIELDS)
# A design's shape is the columns that together decide whether its machine can be built.
_SHAPE_COLUMNS = (
    "nodes",
    "topology",
    "pattern",
    "traffic",
    "placement",
    "virtual_channels",
    "buffer",
    *NETWORK_FIELDS,
)


class SomeBus(Simulator):
    """Our simulator in its closed modes. Its tables are sweeps, or the published runs.

    Attributes:
        results: The results of a run that a search may have as objectives or constraints.
    """

    inputs = tuple(name for name in _DESIGN_FIELDS if name in DESIGN_COLUMNS)
    settings = tuple(name for name in _DESIGN_FIELDS if name not in DESIGN_COLUMNS)
    measures = {name: (0, 1 if name in UTILIZATIONS else np.inf) for name in MEASURES}
    results: tuple[str, ...] = MEASURES
    headings = HEADINGS
    defaults = {"topology": "2d", "pattern": "uniform", "mode": "asynchronous"}
    typical = Design(nodes=64, threads=6, t_over_r=0.5).to_dict()
    derived = {"hardware_cost": hardware_costs}
    sparse_input = "nodes"
    advice = "; use `somebus simulate` or `somebus sweep`"
    # A valid design, in which single values or shapes are tried.
    _small_design: Mapping[str, Any] = {"nodes": 4, "threads": 1, "t_over_r": 1}

    def __init__(self, attachments: Attachments | None = None) -> None:
        self._attachments = attachments or Attachments()

    def recognizes(self, table: Table) -> bool:
        """Say whether the table has the ten columns of the published runs."""
        return all(table.find(name, heading) for name, heading in HEADINGS.items())

    def read(self, table: Table) -> pd.DataFrame:
        """Check and repair the runs, as `read_runs` does."""
        runs = runs_of(table).drop(columns="repaired")
        return self._with_networks(runs, table)

    def _read_as_written(self, table: Table) -> pd.DataFrame:
        """Read a table that lacks some columns of the published runs."""
        runs = Simulator.read(self, table)
        runs = runs.drop(columns=[*READERS, *LEFT_OUT], errors="ignore")
        return self._with_networks(runs, table)

    def _with_networks(self, runs: pd.DataFrame, table: Table) -> pd.DataFrame:
        """Add the columns that a model cannot take as they are written."""
        if table.find("receive_limit"):
            nodes = table.numbers(str(table.find("nodes", HEADINGS["nodes"])))
            runs = runs.assign(receive_limit=receive_limits(table, nodes))
        networks = network_columns(table) | buffer_column(table)
        runs = runs.assign(**label_columns(table), **networks)
        # Among numbers, a word such as `unbounded` or `5%` is a choice, and no mistake.
        read = Table(runs, table.source, table.row_word)
        for name in networks:
            if read.holds_numbers(name) and np.isnan(read.numbers_or_nan(name)).any():
                runs[name] = pd.Categorical(read.texts(name))
        return runs

    def meaning(self, name: str, text: str) -> str:
        """Spell out the paper's abbreviations of the patterns, such as `HR`."""
        if name != "pattern":
            return text
        try:
            return check_pattern(text)
        except InputError:
            return text

    def is_complete(self, runs: pd.DataFrame) -> bool:
        """Say no if a run used a traffic matrix that the table does not name."""
        return "traffic" in runs or "matrix" not in set(runs["pattern"])

    def attachments(self, runs: Table) -> dict[str, Any]:
        """Return the traffic matrices and placements that the runs name."""
        try:
            return Attachments.find(runs).to_record()
        except InputError as error:
            raise InputError(f"{error}, and train again") from None

    def with_attachments(self, attachments: Mapping[str, Any]) -> Self:
        """Return the simulator that knows these traffic matrices and placements."""
        if not attachments:
            return self
        return type(self)(Attachments.from_record(attachments))

    def implied(self, runs: pd.DataFrame) -> tuple[dict[str, Any], bool]:
        """Assume the `opnet` preset for the published runs, and the defaults for any others."""
        missing = [name for name in ("topology", "preset") if name not in runs]
        if missing == ["topology", "preset"] and published_runs.is_published(runs):
            return {"topology": "2d", "preset": "opnet"}, True
        return {name: self.typical[name] for name in missing}, False

    def unrecorded(self, values: Mapping[str, Collection[Any]], source: str) -> dict[str, Any]:
        """Give unbounded buffers to a model of switched networks that names none."""
        if "buffer" in values or not has_routers(values.get("topology", ())):
            return {}
        warn_of_unbounded(source)
        return {"buffer": UNBOUNDED}

    def inputs_of(self, design: Design, names: list[str]) -> dict[str, Any]:
        """Return the fields `names` of a `Design`, whose other fields must have their defaults."""
        is_open_simulator = self.typical["mode"] == OPEN
        if design.is_open != is_open_simulator:
            raise InputError(f"the model was not trained on mode {design.mode}{self.advice}")

        given = design.to_dict()
        inputs = {name: value for name, value in given.items() if name in names}
        sources = {name: getattr(design, name) for name in READERS if name in names}

        # A field that differs in a design built from the inputs alone is one that the model lacks.
        rebuilt = Design(**(inputs | sources)).to_dict()
        for name, value in given.items():
            is_compared = name in rebuilt or name in (*READERS, *LEFT_OUT, "receive_limit")
            if is_compared and rebuilt.get(name, LEFT_OUT.get(name)) != value:
                raise InputError(f"the model was not trained on {name} {value}{self.advice}")

        if design.has_default_buffer:
            inputs.pop("buffer", None)
        inputs = {name: value for name, value in LEFT_OUT.items() if name in names} | inputs
        if "receive_limit" in names:
            inputs.setdefault("receive_limit", design.nodes)
        for name, source in sources.items():
            if source is None:
                inputs[name] = self._attachments.label(name, "", "")
            else:
                inputs[name] = self._attachments.label(name, source.name, checksum(source))
        return inputs

    def in_own_terms(self, designs: Table, fixed: Mapping[str, Any]) -> Table:
        """Label any traffic matrices, and fill in what the designs leave to their defaults."""
        designs = self._with_node_counts(self._attachments.labelled(designs), fixed)
        heading = designs.find("receive_limit")
        if heading is not None:
            cells = designs.cells.assign(
                **{heading: receive_limits(designs, _node_counts(designs, fixed))}
            )
            designs = Table(cells, designs.source, designs.row_word)
        return with_buffers_as_learned(without_blanks(designs), fixed)

    def _with_node_counts(self, designs: Table, fixed: Mapping[str, Any]) -> Table:
        if designs.find("nodes") or "nodes" in fixed:
            return designs
        networks = pd.DataFrame(index=designs.cells.index)
        for name in ("topology", "shape", "concentration"):
            heading = designs.find(name)
            if heading is None and name in fixed:
                networks[name] = fixed[name]
            elif heading is not None and not designs.blanks(heading).any():
                read = designs.numbers if name == "concentration" else designs.texts
                networks[name] = read(heading)
        if "topology" not in networks:
            return designs
        node_counts = implied_node_counts(networks, otherwise=None)
        if None in node_counts:
            return designs
        return Table(designs.cells.assign(nodes=node_counts), designs.source, designs.row_word)

    def check_unlearned(self, designs: Table, learned: Mapping[str, np.ndarray]) -> None:
        """Refuse a routing, a parameter of the network or a workload that is new to the model."""
        if "buffer" not in learned:
            is_finite = [buffer not in (None, UNBOUNDED) for buffer in given_buffers(designs)]
            problem = f"the model was trained only on unbounded buffers{self.advice}"
            designs.refuse(np.array(is_finite), designs.find("buffer"), lambda _: problem)
        problem = f"the model was trained only on the default{self.advice}"
        heading = designs.find("receive_limit")
        if heading is not None and "receive_limit" not in learned:
            is_limited = designs.numbers(heading) < learned["nodes"]
            designs.refuse(is_limited, heading, lambda _: problem)
        for name in ("broadcast_share", "message_size", *COHERENCE_FIELDS):
            heading = designs.find(name)
            if heading is not None and name not in learned:
                is_given = ~designs.blanks(heading) & (designs.numbers_or_nan(heading) != 0)
                designs.refuse(is_given, heading, lambda _: problem)
        for name in OPTIONAL_FIELDS:
            heading = designs.find(name)
            if heading is not None and name not in learned:
                rows = np.flatnonzero(changes_network(designs, name))
                if len(rows):
                    raise designs.fault(rows[0], heading, problem)

    def value_fault(self, name: str, value: float) -> str:
        """Try the value in a small machine. Node counts pass, as they depend on other inputs."""
        if name == "nodes":
            return ""
        if name in NETWORK_FIELDS:
            return network_value_fault(name, value)
        design = {**self._small_design, name: value}
        if name in (*ROUTER_FIELDS, "buffer"):  # a bus would take less, and a short hop too
            design |= {"topology": "crossbar", "hop_delay": MAX_HOP_DELAY}
        if name == "topology":
            design["nodes"] = implied_node_counts(pd.DataFrame([design]), design["nodes"])[0]
        return self.fault(design)

    def fault(self, design: Mapping[str, Any]) -> str:
        """Return the reason why `Design` refuses these fields, or an empty string."""
        try:
            self._build(design)
        except InputError as error:
            return str(error)
        return ""

    def faults(self, designs: pd.DataFrame) -> np.ndarray:
        """Return each row's fault, without the cost of building a `Design` for every row."""
        faults = np.full(len(designs), "", object)

        columns = [name for name in _SHAPE_COLUMNS if name in designs]
        for values, rows in designs.groupby(columns).indices.items():
            faults[rows] = self._shape_fault(dict(zip(columns, values, strict=True)))

        messages = designs["nodes"] * designs.get("threads", 1)
        faults[messages > MAX_MESSAGES] = f"nodes times threads may be at most {MAX_MESSAGES:,}"

        for name, column in designs.select_dtypes("number").items():
            if self._are_all_valid(name, column):
                continue
            fault_of_value = {value: self.value_fault(name, value) for value in column.unique()}
            value_faults = column.map(fault_of_value)
            faults = np.where(value_faults == "", faults, value_faults)
        return faults

    def nearest_possible(self, designs: pd.DataFrame, levels: np.ndarray) -> np.ndarray:
        """Return the nearest node count in `levels` that suits each topology and pattern."""
        nodes = designs["nodes"].to_numpy(copy=True)
        columns = [name for name in _SHAPE_COLUMNS if name in designs and name != "nodes"]
        for values, rows in designs.groupby(columns).indices.items():
            shape = dict(zip(columns, values, strict=True))
            possible = [
                level for level in levels if not self._shape_fault(shape | {"nodes": level})
            ]
            if possible:
                nodes[rows] = _nearest(np.array(possible), nodes[rows])
        return nodes

    def run(self, design: Mapping[str, Any], seed: int) -> Mapping[str, Any]:
        """Simulate one design with the default spans and replications."""
        result = Plan(seed=seed).run(self._build(design))
        return result.to_dict()

    def run_all(self, designs: pd.DataFrame, seed: int, runner: Runner) -> pd.DataFrame:
        """Sweep the designs, which also warns of runs that have not settled."""
        machines = [self._build(row) for row in designs.to_dict("records")]
        return simulate_all(machines, Plan(seed=seed), runner)

    def _build(self, row: Mapping[str, Any]) -> Design:
        return Design(**self._arguments(row))

    def _shape_fault(self, shape: dict[str, Any]) -> str:
        row = {**self._small_design, **shape}
        return shape_fault(**self._arguments(row))

    def _arguments(self, row: Mapping[str, Any]) -> dict[str, Any]:
        return without_left_out(self._attachments.resolve(row))

    def _are_all_valid(self, name: str, values: pd.Series) -> bool:
        """Check a whole column of numbers by three of its values.

        That is enough, since a field accepts a range of numbers, or a range of whole numbers.
        """
        most_fractional = values.iloc[(values % 1).argmax()]
        extremes = (values.min(), values.max(), most_fractional)
        return not any(self.value_fault(name, value) for value in extremes)


def _node_counts(designs: Table, fixed: Mapping[str, Any]) -> Any:
    """Return the nodes of a user's designs, or else the most that any design has."""
    heading = designs.find("nodes", HEADINGS["nodes"])
    if heading is None:
        return fixed.get("nodes", MAX_NODES)
    return designs.numbers(heading)


def _nearest(candidates: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the candidate that is nearest to each value."""
    distinct_values, positions = np.unique(values, return_inverse=True)
    distances = abs(distinct_values[:, None] - candidates)
    nearest = candidates[distances.argmin(axis=1)]
    return nearest[positions]
