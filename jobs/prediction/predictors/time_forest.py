"""A quantile forest for run times or for waits, with the features and anchors that it uses.

An anchor is a feature that the outcome often repeats, such as the user's last run time. A leaf
stores each outcome relative to a nearby anchor, so that it carries over to jobs of another scale.
For run times the first anchor, the time limit, is also a ceiling. Waits have no ceiling.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from somebus_sim.jobs.prediction.accuracy import FLOORS
from somebus_sim.jobs.prediction.features import tracker
from somebus_sim.jobs.prediction.features.timeline import Timeline, column_numbers
from somebus_sim.models.forests.forest import Forest, ForestSettings
from somebus_sim.support.running.runner import Runner

_INPUTS = {
    "run": (*tracker.REQUEST_FEATURES, "estimate", "last_two", *tracker.RUN_FEATURES),
    "wait": (*tracker.REQUEST_FEATURES, *tracker.LOAD_FEATURES, *tracker.QUEUE_FEATURES),
}
_ANCHORS = {
    "run": (
        "time_limit",
        "user.run_1",
        "user_request.run_1",
        "twin.run_1",
        "twin.run_2",
        "twin.run_last_ended",
        "twin.oldest_running",
    ),
    "wait": (
        "fits_by_limits",
        "queue_fits_by_estimates",
        "own.wait_1",
        "own_shape.oldest_queued",
        "own_shape.day_drain",
        "own_shape.hour_drain",
    ),
}
# An outcome is tied to an anchor within about this fraction of it. Run times repeat more exactly.
_NEARNESS = {"run": 0.07, "wait": 0.12}


@dataclass(frozen=True)
class TimeForest:
    """A quantile forest for one `target`, `run` or `wait`, and the names of its `anchors`.

    In its methods, `features` is the feature tracker's matrix, and `outcomes` holds the target in
    seconds for the same jobs.
    """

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
        """Fit a forest to `rows`, given in the order in which their outcomes became known.

        `settings` override those of `ForestSettings`.
        """
        forest = Forest.grow(
            ForestSettings(floor=FLOORS[target], nearness=_NEARNESS[target], **settings),
            features,
            column_numbers(_INPUTS[target]),
            rows,
            _anchor_values(target, _ANCHORS[target], features, rows),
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
        """Return quantiles in seconds for `rows`, while the forest learns the rows `updates`.

        Row k is predicted after the first `learned_before[k]` of the updates have been learned.
        This changes the forest's leaves.
        """
        anchors = _anchor_values(self.target, self.anchors, features, rows)
        updates_anchors = _anchor_values(self.target, self.anchors, features, updates)
        return self.forest.walk(
            features, rows, anchors, learned_before, updates, updates_anchors, outcomes[updates]
        )

    def predict(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray, since: float
    ) -> np.ndarray:
        """Return quantiles in seconds for `rows`, and leave this forest unchanged.

        A row's prediction also uses the outcomes that became known from the Unix time `since` until
        it was `asked`.
        """
        features = timeline.features
        outcomes = timeline.outcomes[self.target]
        updates = timeline.known_between(self.target, since, asked.max(initial=0))
        learned_before = np.searchsorted(timeline.known[self.target][updates], asked)

        # What is known before the first row is asked can be learned at once, which is far quicker.
        earlier, later = np.split(updates, [learned_before.min(initial=len(updates))])
        anchors = _anchor_values(self.target, self.anchors, features, earlier)
        forest = self.forest.caught_up(
            features, rows, earlier, anchors, outcomes[earlier], Runner().cores
        )
        copy = replace(self, forest=forest)
        return copy.walk(features, outcomes, rows, later, learned_before - len(earlier))

    def to_record(self) -> dict[str, Any]:
        """Return the forest for a model file.

        The features are saved by name, so that the file still opens after a release adds more.
        """
        return {
            "target": self.target,
            "anchors": self.anchors,
            "inputs": tracker.FEATURES,
            **self.forest.to_record(),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Rebuild a forest from what `to_record` returned."""
        column_numbers(record["anchors"])  # fails now if the file names an unknown feature
        forest = Forest.from_record(record, column_numbers(record["inputs"]))
        return cls(record["target"], record["anchors"], forest)


def _anchor_values(
    target: str, names: Sequence[str], features: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return each row's ceiling (or infinity), followed by its other anchors, in seconds.

    An unknown anchor takes the value of the anchor before it, or else the rough `estimate`.
    """
    values = features[rows[:, None], column_numbers(names)]
    ceiling = np.full(len(rows), np.inf, np.float32)
    if target == "run":
        limit = values[:, 0]
        ceiling = np.where(limit > 0, limit, ceiling)
        values = values[:, 1:]
        # The user's last job may have had a longer limit.
        values[:, 0] = np.minimum(values[:, 0], ceiling)

    columns = [ceiling]
    previous = features[rows, column_numbers(["estimate"])[0]]
    for anchor in values.T:
        previous = np.where(anchor >= 0, anchor, previous)
        columns.append(previous)
    return np.column_stack(columns)
