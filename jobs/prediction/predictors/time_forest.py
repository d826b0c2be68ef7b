"""A quantile forest for one of a job's times: what it splits on, and what its leaves refer to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from somebus_sim.jobs.features import ledger
from somebus_sim.jobs.features.timeline import column_numbers
from somebus_sim.jobs.prediction.points import FLOORS
from somebus_sim.models.forests.forest import Forest, ForestSettings

_INPUTS = {
    "run": (*ledger.REQUEST_FEATURES, "estimate", "last_two", *ledger.RUN_FEATURES),
    "wait": (*ledger.REQUEST_FEATURES, *ledger.LOAD_FEATURES, *ledger.QUEUE_FEATURES),
}
# Times that an outcome tends to repeat. The first is a ceiling, and a wait has none.
_ANCHORS = {
    "run": (
        *("time_limit", "user.run_1", "user_request.run_1"),
        *("twin.run_1", "twin.run_2", "twin.run_last_ended", "twin.oldest_running"),
    ),
    "wait": (
        *("fits_by_limits", "queue_fits_by_estimates", "own.wait_1"),
        *("own_shape.oldest_queued", "own_shape.day_drain", "own_shape.hour_drain"),
    ),
}
_NEARNESS = {"run": 0.07, "wait": 0.12}


@dataclass(frozen=True)
class TimeForest:
    """Its methods take a ledger's features, and `outcomes` for the same rows."""

    target: str
    anchors: Sequence[str]
    forest: Forest

    @classmethod
    def grow(
        cls,
        target: str,
        features: np.ndarray,
        outcomes: np.ndarray,
        rows: np.ndarray,
        seed: np.random.SeedSequence,
        threads: int,
        **settings: Any,
    ) -> Self:
        """`rows` are in the order in which their outcomes became known."""
        forest = Forest.grow(
            ForestSettings(floor=FLOORS[target], nearness=_NEARNESS[target], **settings),
            features,
            column_numbers(_INPUTS[target]),
            rows,
            _anchors(target, _ANCHORS[target], features, rows),
            outcomes[rows],
            seed,
            threads,
        )
        return cls(target, _ANCHORS[target], forest)

    def walk(
        self,
        features: np.ndarray,
        outcomes: np.ndarray,
        rows: np.ndarray,
        updates: np.ndarray,
        learned_before: np.ndarray,
    ) -> np.ndarray:
        """See `Forest.walk`."""
        own, theirs = (
            _anchors(self.target, self.anchors, features, each) for each in (rows, updates)
        )
        return self.forest.walk(
            features, rows, own, learned_before, updates, theirs, outcomes[updates]
        )

    def copy(self) -> Self:
        """One that can learn without changing this one."""
        return replace(self, forest=replace(self.forest, memory=self.forest.memory.copy()))

    def to_record(self) -> dict[str, Any]:
        forest = self.forest.to_record()
        return {"target": self.target, "anchors": self.anchors, "inputs": ledger.FEATURES, **forest}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        column_numbers(record["anchors"])
        # Features go by name, so that a later release can add some.
        forest = Forest.from_record(record, column_numbers(record["inputs"]))
        return cls(record["target"], record["anchors"], forest)


def _anchors(
    target: str, names: Sequence[str], features: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """An unknown anchor takes the value of the one before it, or else the rough estimate."""
    values = features[rows[:, None], column_numbers(["estimate", *names])]
    ceiling = np.full(len(rows), np.inf, np.float32)
    if target == "run":
        ceiling = np.where(values[:, 1] > 0, values[:, 1], ceiling)
        values = np.delete(values, 1, axis=1)
        values[:, 1] = np.minimum(values[:, 1], ceiling)  # that job may have had a longer limit
    latest = np.maximum.accumulate((values >= 0) * np.arange(values.shape[1]), axis=1)
    filled = np.take_along_axis(values, latest, axis=1)
    filled[:, 0] = ceiling
    return filled
