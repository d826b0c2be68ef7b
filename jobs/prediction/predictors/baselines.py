"""Baselines that need no training. Those that predict a run time assume a wait of zero."""

import numpy as np

from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.predictors.base import Predictor


class Request(Predictor):
    """Predicts the time limit or, for a job without one, the last run times of similar jobs."""

    _features: tuple[str, ...] = ("time_limit", "estimate")

    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return as each job's run time, in seconds, the first of `_features` that is known."""
        values = timeline.columns(self._features, rows).astype(float)
        first_known = (values > 0).argmax(axis=1, keepdims=True)
        return {"run": np.take_along_axis(values, first_known, axis=1)}


class LastTwo(Request):
    """Predicts the mean run time of the user's last two finished jobs, up to the time limit.

    This is the predictor of Tsafrir, Etsion and Feitelson (2007).
    """

    _features = ("last_two", "time_limit", "estimate")


class NoWait(Predictor):
    """Predicts that every job starts at once."""

    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return a wait of zero for each job, or nothing if the log has no waits."""
        if "wait" not in timeline.outcomes:
            return {}
        return {"wait": np.zeros((len(rows), 1))}
