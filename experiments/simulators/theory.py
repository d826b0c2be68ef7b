"""The queueing approximation of many SOME-Bus designs, as a base for a model to improve on."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from joblib import delayed

from somebus_sim.design.design import Design
from somebus_sim.names import MEASURES
from somebus_sim.support.running.runner import threads_for
from somebus_sim.theory.analysis import measures_of
from somebus_sim.theory.approximate import approximate, merged
from somebus_sim.theory.network import Network, network_of

_FAMILY_COLUMNS = ["topology", "pattern", "mode"]
_SHAPE_COLUMNS = [*_FAMILY_COLUMNS, "nodes"]  # designs of one shape share a queueing network

# The pretrained surrogate was fitted with these values. If one changes, it must be built again.
_TINY = 1e-9  # keeps the logarithm of a zero finite
_MIN_T_OVER_R = 1e-3  # likewise, for a design whose transfers take no time
_WAIT_FLOOR = 0.25  # cycles; a wait may be exactly zero, and differences below this do not matter


@dataclass(frozen=True)
class Theory:
    """An approximation of some designs' measures.

    Attributes:
        values: The approximate measures, in a row for each measure and a column for each design.
        floors: What is added to each value, so that a value of zero has a logarithm.
        features: For each design, the numbers from which a model learns the approximation's error.
        families: The rows of each family of designs, which share a topology, a pattern and a
            mode. Every family has models of its own.
    """

    values: np.ndarray
    floors: np.ndarray
    features: pd.DataFrame
    families: dict[str, np.ndarray]

    @classmethod
    def of(cls, designs: pd.DataFrame) -> Self:
        """Solve the designs by approximate mean value analysis."""
        threads = designs["threads"].to_numpy(float)
        t_over_r = designs["t_over_r"].to_numpy(float)
        values = np.empty((len(MEASURES), len(designs)))
        busiest_channel = np.empty(len(designs))  # its utilization
        busiest_processor = np.empty(len(designs))

        def solve(design: Design, network: Network, rows: np.ndarray) -> None:
            """Fill in the arrays above for the rows of one shape."""
            solution = approximate(network, design, threads[rows], t_over_r[rows])
            measures = measures_of(network, design, solution, threads[rows])
            values[:, rows] = [measures[name] for name in MEASURES]
            busiest_channel[rows] = solution.utilization[:, network.is_channel].max(axis=1)
            busiest_processor[rows] = solution.utilization[:, ~network.is_channel].max(axis=1)

        # Building a network holds the GIL, so all are built before the threads start.
        calls = []
        for shape, rows in designs.groupby(_SHAPE_COLUMNS).indices.items():
            design, network = _queueing_network(*shape)
            calls.append(delayed(solve)(design, network, rows))
        in_threads = threads_for(len(designs))
        in_threads(calls)

        log_utilization_ratio = np.log(busiest_channel.clip(min=_TINY) / busiest_processor)
        features = {
            # Like the approximation's error, 1 / sqrt(nodes) levels off as machines grow.
            "size": designs["nodes"].to_numpy(float) ** -0.5,
            "threads": np.log(threads),
            "t_over_r": np.log(t_over_r.clip(min=_MIN_T_OVER_R)),
            # Near -1 if the processors are the bottleneck, and near 1 if the channels are. With
            # more threads, the change from one to the other is sharper.
            "balance": np.tanh(log_utilization_ratio * np.sqrt(threads) / 2),
            "load": values[MEASURES.index("processor_utilization")],
        }
        rows_by_family = designs.groupby(_FAMILY_COLUMNS).indices
        families = {" ".join(family): rows for family, rows in rows_by_family.items()}
        return cls(values, _floors(t_over_r), pd.DataFrame(features), families)

    def residuals(self, measured: np.ndarray) -> np.ndarray:
        """Return the logarithm of measured over approximate values, which is what models learn."""
        return np.log((measured + self.floors) / (self.values + self.floors))


def _floors(t_over_r: np.ndarray) -> np.ndarray:
    floors = np.full((len(MEASURES), len(t_over_r)), _TINY)
    floors[MEASURES.index("input_waiting_time")] += _WAIT_FLOOR
    # At light load, the wait for a channel grows with the square of the transfer time.
    floors[MEASURES.index("channel_waiting_time")] += _WAIT_FLOOR * t_over_r**2
    return floors


@functools.lru_cache(maxsize=2048)
def _queueing_network(
    topology: str, pattern: str, mode: str, nodes: float
) -> tuple[Design, Network]:
    """Return a design of this shape, and its queueing network with like stations merged."""
    design = Design(
        topology=topology, pattern=pattern, mode=mode, nodes=int(nodes), threads=1, t_over_r=1
    )
    return design, merged(network_of(design), design)
