"""What stands between a surrogate's checked inputs and its answers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from somebus_sim.models.encoding import Encoding
from somebus_sim.models.saving import frozen
from somebus_sim.models.saving.frozen import Frozen
from somebus_sim.models.spread import Spread

_MANY_ROWS, _BLOCK_ROWS = 2000, 20_000


def threads_for(rows: int) -> Parallel:
    return Parallel(-1 if rows > _MANY_ROWS else 1, require="sharedmem")


@dataclass(frozen=True)
class Learned:
    """A model and its intervals for each target."""

    encoding: Encoding
    models: list[Frozen]
    spreads: list[Spread]

    def predict(self, designs: pd.DataFrame) -> np.ndarray:
        """By target, then value, low and high, then design."""
        x = self.encoding.encode(designs)

        blocks = np.array_split(x, 1 + len(x) // _BLOCK_ROWS)

        def answer(model: Frozen, spread: Spread, rows: np.ndarray) -> list[np.ndarray]:
            values = model.predict(rows).reshape(len(rows))
            return [values, *spread.interval(rows, values)]

        pairs = list(zip(self.models, self.spreads, strict=True))
        threads = threads_for(len(x))
        found = iter(threads(delayed(answer)(*pair, rows) for pair in pairs for rows in blocks))
        return np.array([np.hstack([next(found) for _ in blocks]) for _ in pairs])

    def to_record(self) -> dict[str, Any]:
        return {
            "categories": self.encoding.categories,
            "models": frozen.to_record(self.models),
            "spreads": [spread.to_record() for spread in self.spreads],
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        spreads = [Spread.from_record(each) for each in record["spreads"]]
        return cls(Encoding(record["categories"]), frozen.from_record(record["models"]), spreads)
