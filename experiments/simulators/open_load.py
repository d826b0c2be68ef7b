"""This project's own simulator in open mode, as the surrogates see it."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.designs.design import Design
from somebus_sim.designs.modes import OPEN
from somebus_sim.designs.sources import READERS
from somebus_sim.designs.units import check_size, flit_bytes
from somebus_sim.experiments.simulators.attachments import label_columns
from somebus_sim.experiments.simulators.base import Simulator
from somebus_sim.experiments.simulators.somebus import SomeBus
from somebus_sim.names import OPEN_COLUMNS, OPEN_MEASURES
from somebus_sim.support.errors import InputError, simplified
from somebus_sim.support.tables.table import Table
from somebus_sim.theory.analysis import analyze

_SHAPE = ("topology", "nodes", "pattern", "broadcast_share", "hot_size", "hot_share", *READERS)
_MOST_SHAPES = 100


@functools.lru_cache(1000)
def _saturation_load(**shape: Any) -> float:
    try:
        return analyze(Design(mode=OPEN, load=0, **shape)).saturation_load
    except InputError:  # theory does not cover every design
        return np.inf


class OpenLoad(SomeBus):
    """Any network under open load. Its tables are sweeps, in which saturated runs have no times."""

    inputs = OPEN_COLUMNS
    settings = ("broadcast_share", "hot_size", "hot_share", "clock", "bandwidth", *READERS)
    measures = {name: SomeBus.measures[name] for name in OPEN_MEASURES}
    results = (*OPEN_MEASURES, "throughput", *(f"latency_p{n}" for n in (50, 90, 95, 99)))
    headings = {}
    defaults = {"topology": "2d", "pattern": "uniform", "mode": OPEN}
    typical = Design(nodes=64, mode=OPEN, load=0.1).to_dict()
    blank_is_failure = True
    _smallest = {"nodes": 4, "mode": OPEN, "load": 0.1, "clock": 1e9}

    def recognizes(self, table: Table) -> bool:
        """Say whether the table has our columns, and runs in open mode."""
        return all(map(table.find, (*self.inputs, *self.measures))) and self._is_open(table).any()

    def read(self, table: Table) -> pd.DataFrame:
        """Return the design columns and the measures. Runs in other modes are an error."""
        for row in np.flatnonzero(~self._is_open(table))[:1]:
            raise table.fault(
                row, None, "open and closed modes need models of their own; sweep them apart"
            )
        runs = Simulator.read(self, table).drop(columns=list(READERS), errors="ignore")
        return runs.assign(**label_columns(table))

    def implied(self, runs: pd.DataFrame) -> tuple[dict[str, Any], bool]:
        """Assume nothing, as the table has every input."""
        return {}, True

    def in_own_terms(self, designs: Table, fixed: Mapping[str, Any]) -> Table:
        """Also turn clocks, bandwidths and sizes that have units into plain numbers."""
        designs = super().in_own_terms(designs, fixed)
        cells, rates = designs.cells.copy(), {}
        for name, unit in (("clock", "Hz"), ("bandwidth", "b/s")):
            rates[name] = np.full(len(cells), fixed.get(name))
            if heading := designs.find(name):
                cells[heading] = rates[name] = designs.quantities(heading, unit, unit)
        if (heading := designs.find("message_size")) and not designs.holds_numbers(heading):
            rows = zip(designs.texts(heading), *rates.values(), strict=True)
            cells[heading] = [int(check_size(size, flit_bytes(*own))) for size, *own in rows]
        return Table(cells, designs.source, designs.row_word)

    def sure_failures(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which designs theory finds saturated, where that is quick to work out."""
        names, limits = [n for n in _SHAPE if n in designs], np.full(len(designs), np.inf)
        shapes = designs.groupby(names).indices
        if len(shapes) <= _MOST_SHAPES and (designs["nodes"] <= 1024).all():
            for shape, rows in shapes.items():
                fields = self._attachments.resolve(dict(zip(names, shape, strict=True)))
                limits[rows] = _saturation_load(**fields)
        return designs["load"].to_numpy() >= limits

    def run(self, design: Mapping[str, Any], seed: int) -> Mapping[str, Any]:
        """Simulate one design. One that saturates is a failure, from which a search learns."""
        if (found := super().run(design, seed))["saturated"]:
            raise InputError(f"saturated: the {found['bottleneck']} is full")
        return found

    @staticmethod
    def _is_open(table: Table) -> Any:
        modes = table.texts(str(table.find("mode")), optional=True)
        return pd.Series(modes).map(simplified).eq(OPEN).to_numpy()
