"""This project's own simulator in open mode, as the surrogates see it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.designs.design import Design
from somebus_sim.designs.modes import OPEN
from somebus_sim.experiments.simulators.base import Simulator
from somebus_sim.experiments.simulators.somebus import SomeBus
from somebus_sim.names import OPEN_COLUMNS, OPEN_MEASURES
from somebus_sim.support.errors import InputError, simplified
from somebus_sim.support.tables.table import Table


class OpenLoad(SomeBus):
    """Any network under open load. Its tables are sweeps, in which saturated runs have no times."""

    inputs = OPEN_COLUMNS
    settings = ("broadcast_share", "hot_size", "hot_share", "clock", "bandwidth")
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
        return Simulator.read(self, table)

    def implied(self, runs: pd.DataFrame) -> tuple[dict[str, Any], bool]:
        """Assume nothing, as the table has every input."""
        return {}, True

    def run(self, design: Mapping[str, Any], seed: int) -> Mapping[str, Any]:
        """Simulate one design. One that saturates is a failure, from which a search learns."""
        if (found := super().run(design, seed))["saturated"]:
            raise InputError(f"saturated: the {found['bottleneck']} is full")
        return found

    @staticmethod
    def _is_open(table: Table) -> Any:
        modes = table.texts(str(table.find("mode")), optional=True)
        return pd.Series(modes).map(simplified).eq(OPEN).to_numpy()
