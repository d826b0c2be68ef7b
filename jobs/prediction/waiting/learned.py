"""A quantile forest for the wait that is still ahead of a job, learned from moments in the queue.

It sees the scheduler model's forecasts among its features, and so learns to correct them. Before it
answers, it predicts and then learns the moments since it was trained. That keeps its leaves
current, and shows how wide its ranges must now be.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.prediction.accuracy import FLOORS
from somebus_sim.jobs.prediction.quantiles import quantile_at
from somebus_sim.jobs.prediction.waiting.base import SimulatedStarts
from somebus_sim.jobs.prediction.waiting.queues import JOBS_READ, Queue, in_order
from somebus_sim.models.forests.forest import Forest, ForestSettings
from somebus_sim.support.running.runner import Runner

_SETTINGS = ForestSettings(min_leaf=4, nearness=0.25, floor=FLOORS["wait"])
# Times that the wait ahead is often close to.
_ANCHORS = [
    "played",
    "played_by_limits",
    "age",
    "batch.drain_hour",
    "batch.drain_shift",
    "batch.until_last_wait",
]
_MOMENTS, _RECENT_MOMENTS, _FEWEST_JOBS_BETWEEN, _FEWEST_ROWS = 1000, 300, 8, 200
# A ladder of ranges, from narrow to wide: the share cut off at each end, and a further stretch.
_TAILS = np.array([*np.geomspace(0.15, 0.005, 20), *[0.005] * 10])
_STRETCHES = np.array([*[1.0] * 20, *np.geomspace(1.2, 10, 10)]) * 1.005
_COVERAGE, _CALIBRATED_ON, _HALF_LIFE, _WEIGHT_OF_TRAINING = 0.9, 0.25, 100, 40.0  # in moments


@dataclass(frozen=True)
class LearnedStarts(SimulatedStarts):
    """The forest, and what is needed to go on from it.

    Attributes:
        features: The names of the forest's inputs.
        trained_until: The Unix time before which it knows every start.
        spacing: The number of submissions from one moment to the next.
        needed: For each range of the ladder, the share of the latest training moments' jobs for
            which it was the narrowest to hold the start.
    """

    forest: Forest
    features: list[str]
    trained_until: float
    spacing: int
    needed: np.ndarray

    @classmethod
    def train(cls, log: JobLog, seed: int, runner: Runner) -> "LearnedStarts | None":
        """Learn from the log, or return `None` if too few of its jobs ever waited."""
        now, spacing = (
            log.last_event,
            max(min(len(log.jobs), JOBS_READ) // _MOMENTS, _FEWEST_JOBS_BETWEEN),
        )
        parts = [
            part
            for name in log.clusters
            for part in Queue(log, name).examples(-np.inf, now, spacing, _MOMENTS)
        ]
        if not parts or np.isfinite((examples := in_order(parts))["ahead"]).sum() < _FEWEST_ROWS:
            return None
        features = [name for name in examples if name not in ("now", "ahead")]

        def grown(until: float) -> "LearnedStarts":
            rows = np.flatnonzero(examples["now"] + examples["ahead"] <= until)
            x, outcomes = _matrix(examples, features), examples["ahead"].to_numpy()[rows]
            data = x, np.arange(len(features)), rows, _anchors(examples)[rows], outcomes
            forest = Forest.grow(_SETTINGS, *data, np.random.SeedSequence(seed), runner.cores)
            return cls(
                forest,
                features,
                until,
                spacing,
                np.eye(len(_TAILS))[np.abs(_TAILS - 0.05).argmin()],
            )

        split = np.quantile(examples["now"].unique(), 1 - _CALIBRATED_ON)
        if (examples["now"] + examples["ahead"] <= split).sum() < _FEWEST_ROWS / 2:
            return grown(now)
        _, needed = grown(split).followed(examples[examples["now"] > split], now)
        return replace(grown(now), needed=needed / needed.sum()) if needed.any() else grown(now)

    def lessons(self, queue: Queue, now: float) -> list[pd.DataFrame]:
        """Return examples from the moments since the forest was trained."""
        return list(queue.examples(self.trained_until, now, self.spacing, _RECENT_MOMENTS))

    def ahead(self, examples: pd.DataFrame, now: float) -> tuple[np.ndarray, np.ndarray]:
        """Return quantiles and calibrated ranges, and learn from each example in turn."""
        quantiles, needed = self.followed(examples, now)
        shares = np.cumsum(needed + _WEIGHT_OF_TRAINING * self.needed)
        rung = int(np.searchsorted(shares, _COVERAGE * shares[-1]))
        return quantiles, np.column_stack(_range(quantiles, rung))

    def followed(self, examples: pd.DataFrame, now: float) -> tuple[np.ndarray, np.ndarray]:
        """Predict examples in turn, learn each start as it comes, and tally the ranges needed."""
        asked, ahead = examples["now"].to_numpy(), examples["ahead"].to_numpy()
        known, anchors = asked + ahead, _anchors(examples)
        updates = np.argsort(known, kind="stable")[: np.isfinite(known).sum()]
        learned = np.searchsorted(known[updates], asked, "right")
        forest = replace(self.forest, memory=self.forest.memory.copy())
        x, rows = _matrix(examples, self.features), np.arange(len(examples))
        quantiles = forest.walk(
            x, rows, anchors, learned, updates, anchors[updates], ahead[updates]
        )
        # A job that still waits can already have outlasted a range, but cannot yet fall below one.
        needed, so_far = np.zeros(len(examples), int), np.minimum(ahead, now - asked)
        for rung in range(len(_TAILS) - 1):
            low, high = _range(quantiles, rung)
            needed += (ahead < low) | (so_far > high)
        _, moment, sizes = np.unique(asked, return_inverse=True, return_counts=True)
        weights = 0.5 ** ((moment.max() - moment) / _HALF_LIFE) / sizes[moment]
        is_telling = np.isfinite(ahead) | (so_far > quantile_at(quantiles, 0.5))
        return quantiles, np.bincount(needed, weights * is_telling, len(_TAILS))

    def to_record(self) -> dict[str, Any]:
        """Return the model for a model file."""
        own = {name: value for name, value in vars(self).items() if name != "forest"}
        return own | {"forest": self.forest.to_record()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Rebuild the model from what `to_record` returned."""
        forest = Forest.from_record(record["forest"], np.arange(len(record["features"])))
        needed = record["needed"].reshape(len(_TAILS))
        return cls(forest, record["features"], record["trained_until"], record["spacing"], needed)


def _matrix(examples: pd.DataFrame, features: list[str]) -> np.ndarray:
    values = examples.reindex(columns=features).to_numpy(float).clip(-1e30, 1e30)
    return np.ascontiguousarray(np.nan_to_num(values, nan=-1.0), np.float32)


def _anchors(examples: pd.DataFrame) -> np.ndarray:
    """Return the anchors after an infinite ceiling. An unknown one repeats the one before it."""
    values = examples[_ANCHORS].ffill(axis=1).fillna(0).clip(lower=0)
    return np.column_stack([np.full(len(values), np.inf), values])


def _range(quantiles: np.ndarray, rung: int) -> tuple[np.ndarray, np.ndarray]:
    low, high = (quantile_at(quantiles, share) for share in (_TAILS[rung], 1 - _TAILS[rung]))
    return np.floor(low / _STRETCHES[rung]), np.ceil(high * _STRETCHES[rung])
