"""This project's own simulator, as the surrogates see it."""

import contextlib
import functools
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.designs.design import MAX_MESSAGES, Design, hardware_cost, shape_fault
from somebus_sim.designs.modes import OPEN
from somebus_sim.designs.patterns import check_pattern
from somebus_sim.designs.sources import READERS, checksum
from somebus_sim.experiments.simulators import published_runs
from somebus_sim.experiments.simulators.attachments import Attachments, label_columns
from somebus_sim.experiments.simulators.base import Simulator
from somebus_sim.experiments.simulators.runs import HEADINGS, runs_of
from somebus_sim.experiments.simulators.theory import Theory
from somebus_sim.names import DESIGN_COLUMNS, MEASURES, OPEN_FIELDS, UTILIZATIONS
from somebus_sim.runs.simulation import Plan
from somebus_sim.runs.sweeps import simulate_all
from somebus_sim.support.errors import InputError
from somebus_sim.support.running.runner import Runner
from somebus_sim.support.tables.table import Table
from somebus_sim.topologies.registry import check_topology, listed_nodes

_NOT_COLUMNS = ("clock", *OPEN_FIELDS)
_FIELDS = tuple(field.name for field in fields(Design) if field.name not in _NOT_COLUMNS)
# These decide whether a machine can be built.
_SHAPE = ("nodes", "topology", "pattern", "traffic", "placement")


def _hardware_costs(designs: pd.DataFrame) -> list[int]:
    cost = functools.cache(hardware_cost)  # a file of links is read for each call
    return list(map(cost, designs["topology"], designs["nodes"].astype(int).tolist()))


def nodes_of(topologies: Iterable[str], otherwise: int | None) -> list[int | None]:
    """Return the node count that each file of links fixes, and `otherwise` for other topologies."""

    @functools.cache
    def count(topology: str) -> int | None:
        return (
            listed_nodes(check_topology(topology)) if Path(topology).is_file() else None
        ) or otherwise

    return list(map(count, topologies))


class SomeBus(Simulator):
    """Our simulator in its closed modes. Its tables are sweeps, or the published runs.

    Attributes:
        results: What a search may aim at.
    """

    inputs = tuple(name for name in _FIELDS if name in DESIGN_COLUMNS)
    settings = tuple(name for name in _FIELDS if name not in DESIGN_COLUMNS)
    measures = {name: (0, 1 if name in UTILIZATIONS else np.inf) for name in MEASURES}
    results: tuple[str, ...] = MEASURES
    headings = HEADINGS
    defaults = {"topology": "2d", "pattern": "uniform", "mode": "asynchronous"}
    typical = Design(nodes=64, threads=6, t_over_r=0.5).to_dict()
    derived = {"hardware_cost": _hardware_costs}
    sparse_input = "nodes"
    _smallest: Mapping[str, Any] = {"nodes": 4, "threads": 1, "t_over_r": 1}
    advice = "; use `somebus simulate` or `somebus sweep`"

    def __init__(self, attachments: Attachments | None = None) -> None:
        self._attachments = attachments or Attachments()

    def recognizes(self, table: Table) -> bool:
        """Say whether the table has the ten columns of the published runs."""
        return all(table.find(name, heading) for name, heading in HEADINGS.items())

    def read(self, table: Table) -> pd.DataFrame:
        """Check and repair the runs, as `read_runs` does."""
        return runs_of(table).drop(columns="repaired").assign(**label_columns(table))

    def meaning(self, name: str, text: str) -> str:
        """Spell out the paper's abbreviations of the patterns, such as `HR`."""
        with contextlib.suppress(InputError):
            return check_pattern(text) if name == "pattern" else text
        return text

    def is_complete(self, runs: pd.DataFrame) -> bool:
        """Say no if a run used a traffic matrix that the table does not name."""
        return "traffic" in runs or "matrix" not in set(runs["pattern"])

    def attachments(self, runs: Table) -> dict[str, Any]:
        """Return the traffic matrices and placements that the runs name."""
        return Attachments.find(runs).to_record()

    def with_attachments(self, attachments: Mapping[str, Any]) -> Self:
        """Return the simulator that knows these traffic matrices and placements."""
        return type(self)(Attachments.from_record(attachments)) if attachments else self

    def implied(self, runs: pd.DataFrame) -> tuple[dict[str, Any], bool]:
        """Assume the `opnet` preset for the published runs, and the defaults for any others."""
        missing = [name for name in ("topology", "preset") if name not in runs]
        if len(missing) == 2 and published_runs.is_published(runs):
            return {"topology": "2d", "preset": "opnet"}, True
        return {name: self.typical[name] for name in missing}, False

    def inputs_of(self, design: Design, names: list[str]) -> dict[str, Any]:
        """Return the fields `names` of a `Design`, whose other fields must have their defaults."""
        asked = design.to_dict()
        if design.is_open != (self.typical["mode"] == OPEN):
            raise InputError(f"the model was not trained on mode {design.mode}{self.advice}")
        inputs = {name: value for name, value in asked.items() if name in names}
        sources = {name: getattr(design, name) for name in READERS if name in names}
        rebuilt = Design(**inputs | sources).to_dict()
        for name, value in asked.items():
            if name in (*rebuilt, *READERS) and rebuilt.get(name) != value:
                raise InputError(f"the model was not trained on {name} {value}{self.advice}")
        for name, source in sources.items():
            named = (source.name, checksum(source)) if source else ("", "")
            inputs[name] = self._attachments.label(name, *named)
        return inputs

    def in_own_terms(self, designs: Table, fixed: Mapping[str, Any]) -> Table:
        """Label any traffic matrices, and fill in the node counts that files of links imply."""
        designs = self._attachments.labelled(designs)
        if designs.find("nodes") or "nodes" in fixed or not (heading := designs.find("topology")):
            return designs
        counts = nodes_of(designs.texts(heading), None)
        return (
            designs
            if None in counts
            else Table(designs.cells.assign(nodes=counts), designs.source, designs.row_word)
        )

    def value_fault(self, name: str, value: float) -> str:
        """Try the value in a small machine. Node counts pass, as they depend on other inputs."""
        design = {**self._smallest, name: value}
        if name == "topology":
            (design["nodes"],) = nodes_of([str(value)], design["nodes"])
        return "" if name == "nodes" else self.fault(design)

    def fault(self, design: Mapping[str, Any]) -> str:
        """Return the reason why `Design` refuses these fields, or an empty string."""
        try:
            Design(**self._attachments.resolve(design))
        except InputError as error:
            return str(error)
        return ""

    def faults(self, designs: pd.DataFrame) -> np.ndarray:
        """Return each row's fault, without the cost of building a `Design` for every row.

        Each combination of nodes, topology and pattern is checked once. The values of a numeric
        column are checked one by one only if its least, greatest or most fractional value fails.
        """
        names = [name for name in _SHAPE if name in designs]
        faults = np.full(len(designs), "", object)
        for shape, rows in designs.groupby(names).indices.items():
            faults[rows] = self._shape_fault(dict(zip(names, shape, strict=True)))
        faults[designs["nodes"] * designs.get("threads", 1) > MAX_MESSAGES] = (
            f"nodes times threads may be at most {MAX_MESSAGES:,}"
        )
        for name, column in designs.select_dtypes("number").items():
            extremes = [column.min(), column.max(), column.iloc[(column % 1).argmax()]]
            if any(self.value_fault(name, value) for value in extremes):
                own = column.map({each: self.value_fault(name, each) for each in column.unique()})
                faults = np.where(own == "", faults, own)
        return faults

    def nearest_possible(self, designs: pd.DataFrame, levels: np.ndarray) -> np.ndarray:
        """Return the nearest node count in `levels` that suits each topology and pattern."""
        nodes = designs["nodes"].to_numpy(copy=True)
        names = [name for name in _SHAPE if name in designs and name != "nodes"]
        for values, rows in designs.groupby(names).indices.items():
            shape = dict(zip(names, values, strict=True))
            sizes = np.array([n for n in levels if not self._shape_fault(shape | {"nodes": n})])
            if len(sizes):
                wanted, place = np.unique(nodes[rows], return_inverse=True)
                nodes[rows] = sizes[abs(wanted[:, None] - sizes).argmin(axis=1)][place]
        return nodes

    def _shape_fault(self, shape: dict[str, Any]) -> str:
        return shape_fault(**self._attachments.resolve({**self._smallest, **shape}))

    def run(self, design: Mapping[str, Any], seed: int) -> Mapping[str, Any]:
        """Simulate one design with the default spans and replications."""
        return Plan(seed=seed).run(Design(**self._attachments.resolve(design))).to_dict()

    def run_all(self, designs: pd.DataFrame, seed: int, runner: Runner) -> pd.DataFrame:
        """Sweep the designs, which also warns of runs that have not settled."""
        rows = designs.to_dict("records")
        machines = [Design(**self._attachments.resolve(row)) for row in rows]
        return simulate_all(machines, Plan(seed=seed), runner)

    def theory(self, designs: pd.DataFrame) -> Theory:
        """Solve each design's queueing network approximately."""
        return Theory.of(designs)
