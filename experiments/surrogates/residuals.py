"""A surrogate of the simulator that learns only where the queueing approximation is wrong."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import delayed

from somebus_sim.designs.design import Design
from somebus_sim.experiments.surrogates.predictors import Learned, threads_for
from somebus_sim.names import MEASURES
from somebus_sim.queueing.analysis import measures_of
from somebus_sim.queueing.approximate import approximate, merged
from somebus_sim.queueing.network import Network, network_of

FAMILY = ["topology", "pattern", "mode"]  # each has models of its own
_SHAPE = [*FAMILY, "nodes"]


@dataclass(frozen=True)
class Theory:
    """The approximation's `values` and the `floors` of their logarithms, by measure and design."""

    values: np.ndarray
    floors: np.ndarray
    features: pd.DataFrame

    @classmethod
    def of(cls, designs: pd.DataFrame) -> Self:
        threads, ratio = (designs[name].to_numpy(float) for name in ("threads", "t_over_r"))
        values, busiest = np.empty((len(MEASURES), len(designs))), np.empty((2, len(designs)))

        def solve(design: Design, network: Network, rows: np.ndarray) -> None:
            solution = approximate(network, design, threads[rows], ratio[rows])
            found = measures_of(network, design, solution, threads[rows])
            values[:, rows] = [found[name] for name in MEASURES]
            for place, kind in enumerate((network.is_channel, ~network.is_channel)):
                busiest[place, rows] = solution.utilization[:, kind].max(axis=1)

        # Building a network holds the interpreter's lock, so that comes before the threads.
        shapes = designs.groupby(_SHAPE).indices
        work = [delayed(solve)(*_machine(*shape), rows) for shape, rows in shapes.items()]
        threads_for(len(designs))(work)
        # A wait may be exactly zero, so a small part of its service time is added.
        floors = np.full_like(values, 1e-9)
        floors[1] += ratio**2 / 4
        floors[4] += 0.25
        features = {
            # It tends to a limit as machines grow, as the approximation's error does.
            "size": designs["nodes"].to_numpy(float) ** -0.5,
            "threads": np.log(threads),
            "t_over_r": np.log(ratio.clip(1e-3)),
            "balance": np.tanh(np.log(busiest[0].clip(1e-9) / busiest[1]) * np.sqrt(threads) / 2),
            "load": values[3],
        }
        return cls(values, floors, pd.DataFrame(features))

    def residuals(self, measured: np.ndarray) -> np.ndarray:
        return np.log((measured + self.floors) / (self.values + self.floors))


@functools.lru_cache(maxsize=2048)
def _machine(topology: str, pattern: str, mode: str, nodes: float) -> tuple[Design, Network]:
    design = Design(
        topology=topology, pattern=pattern, mode=mode, nodes=int(nodes), threads=1, t_over_r=1
    )
    return design, merged(network_of(design), design)


@dataclass(frozen=True)
class Residuals:
    families: dict[str, Learned]

    def predict(self, designs: pd.DataFrame) -> np.ndarray:
        """As `Learned.predict`."""
        theory, logs = Theory.of(designs), np.empty((len(MEASURES), 3, len(designs)))
        for family, rows in designs.groupby(FAMILY).indices.items():
            logs[..., rows] = self.families[" ".join(family)].predict(theory.features.iloc[rows])
        floors = theory.floors[:, None]
        return (theory.values[:, None] + floors) * np.exp(logs.clip(-5, 5)) - floors

    def to_record(self) -> dict[str, Any]:
        return {"families": {name: each.to_record() for name, each in self.families.items()}}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls({name: Learned.from_record(each) for name, each in record["families"].items()})
