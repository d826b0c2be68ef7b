"""The queueing approximation of many SOME-Bus designs, as a base for a model to improve on."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from joblib import delayed

from somebus_sim.designs.design import Design
from somebus_sim.names import MEASURES
from somebus_sim.support.running.runner import threads_for
from somebus_sim.theory.analysis import measures_of
from somebus_sim.theory.approximate import approximate, merged
from somebus_sim.theory.network import Network, network_of

_FAMILY = ["topology", "pattern", "mode"]
_SHAPE = [*_FAMILY, "nodes"]


@dataclass(frozen=True)
class Theory:
    """An approximation of some designs' measures.

    Attributes:
        values: The approximate measures, in a row for each measure and a column for each design.
        floors: What is added to each value, so that a value of zero has a logarithm.
        features: For each design, the numbers from which a model learns the approximation's error.
        families: The rows of each family of designs. Every family has models of its own.
    """

    values: np.ndarray
    floors: np.ndarray
    features: pd.DataFrame
    families: dict[str, np.ndarray]

    @classmethod
    def of(cls, designs: pd.DataFrame) -> Self:
        """Solve the designs by approximate mean value analysis."""
        threads, ratio = (designs[name].to_numpy(float) for name in ("threads", "t_over_r"))
        values, busiest = np.empty((len(MEASURES), len(designs))), np.empty((2, len(designs)))

        def solve(design: Design, network: Network, rows: np.ndarray) -> None:
            solution = approximate(network, design, threads[rows], ratio[rows])
            found = measures_of(network, design, solution, threads[rows])
            values[:, rows] = [found[name] for name in MEASURES]
            for place, kind in enumerate((network.is_channel, ~network.is_channel)):
                busiest[place, rows] = solution.utilization[:, kind].max(axis=1)

        # Building a network holds the GIL, so all are built before the threads start.
        shapes = designs.groupby(_SHAPE).indices
        work = [delayed(solve)(*_machine(*shape), rows) for shape, rows in shapes.items()]
        threads_for(len(designs))(work)
        # A waiting time may be exactly zero, so its floor is a small part of a service time.
        floors = np.full_like(values, 1e-9)
        floors[1] += ratio**2 / 4
        floors[4] += 0.25
        features = {
            # Like the approximation's error, 1 / sqrt(nodes) levels off as machines grow.
            "size": designs["nodes"].to_numpy(float) ** -0.5,
            "threads": np.log(threads),
            "t_over_r": np.log(ratio.clip(1e-3)),
            "balance": np.tanh(np.log(busiest[0].clip(1e-9) / busiest[1]) * np.sqrt(threads) / 2),
            "load": values[3],
        }
        families = {" ".join(key): rows for key, rows in designs.groupby(_FAMILY).indices.items()}
        return cls(values, floors, pd.DataFrame(features), families)

    def residuals(self, measured: np.ndarray) -> np.ndarray:
        """Return the logarithm of measured over approximate values, which is what models learn."""
        return np.log((measured + self.floors) / (self.values + self.floors))


@functools.lru_cache(maxsize=2048)
def _machine(topology: str, pattern: str, mode: str, nodes: float) -> tuple[Design, Network]:
    design = Design(
        topology=topology, pattern=pattern, mode=mode, nodes=int(nodes), threads=1, t_over_r=1
    )
    return design, merged(network_of(design), design)
