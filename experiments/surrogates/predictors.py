"""The fitted models inside a surrogate, which turn checked designs into predictions."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import delayed

from somebus_sim.experiments.simulators.base import Simulator
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.intervals.conformal import ConformalInterval
from somebus_sim.models.saving import records
from somebus_sim.models.saving.frozen import Frozen
from somebus_sim.support.running.runner import threads_for

_BLOCK_ROWS = 20_000


@dataclass(frozen=True)
class Learned:
    """A fitted model for each target, and the spread that gives its prediction intervals.

    If some runs failed, `chance` predicts the probability that one succeeds.
    """

    encoding: Encoding
    models: list[Frozen]
    spreads: list[ConformalInterval]
    chance: Frozen | None = None

    def predict(self, designs: pd.DataFrame) -> np.ndarray:
        """Return an array of shape (targets, 3, designs): each prediction, its low and its high."""
        x = self.encoding.encode(designs)
        blocks = np.array_split(x, 1 + len(x) // _BLOCK_ROWS)

        def answer(model: Frozen, spread: ConformalInterval, rows: np.ndarray) -> list[np.ndarray]:
            band = spread.predict(model, rows)
            return [band.middle, band.low, band.high]

        pairs = list(zip(self.models, self.spreads, strict=True))
        threads = threads_for(len(x))
        found = iter(threads(delayed(answer)(*pair, rows) for pair in pairs for rows in blocks))
        return np.array([np.hstack([next(found) for _ in blocks]) for _ in pairs])

    def to_record(self) -> dict[str, Any]:
        """Return the plain values and arrays that a model file holds."""
        return {
            "categories": self.encoding.categories,
            "models": records.to_record(self.models),
            "spreads": [spread.to_record() for spread in self.spreads],
            "chance": records.to_record(self.chance),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Rebuild the predictor from what `to_record` returned."""
        spreads = [ConformalInterval.from_record(each) for each in record["spreads"]]
        models, chance = (records.from_record(record.get(name)) for name in ("models", "chance"))
        return cls(Encoding(record["categories"]), models, spreads, chance)


@dataclass(frozen=True)
class Residuals:
    """Models of the logarithm of the ratio between a simulator's results and its `theory`."""

    simulator: Simulator
    families: dict[str, Learned]

    def predict(self, designs: pd.DataFrame) -> np.ndarray:
        """Return the same array as `Learned.predict`."""
        theory = self.simulator.theory(designs)
        logs = np.empty((len(theory.values), 3, len(designs)))
        for family, rows in theory.families.items():
            logs[..., rows] = self.families[family].predict(theory.features.iloc[rows])
        floors = theory.floors[:, None]
        return (theory.values[:, None] + floors) * np.exp(logs.clip(-5, 5)) - floors

    def to_record(self) -> dict[str, Any]:
        """Return what a model file holds."""
        return {"families": {name: each.to_record() for name, each in self.families.items()}}


def predictor_from(record: dict[str, Any], simulator: Simulator) -> Learned | Residuals:
    """Undo the `to_record` of either kind of predictor."""
    if "families" not in record:
        return Learned.from_record(record)
    return Residuals(simulator, {n: Learned.from_record(v) for n, v in record["families"].items()})
