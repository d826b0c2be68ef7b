"""What can be said without learning. Their flow time takes the wait for zero."""

import numpy as np

from somebus_sim.jobs.features.timeline import Timeline
from somebus_sim.jobs.prediction.predictors.base import Predictor


class Request(Predictor):
    """The time limit; for a job without one, the last run times of jobs like it."""

    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        return {"run": _first_known(timeline, rows, ("time_limit", "estimate"))}


class LastTwo(Predictor):
    """The mean run time of the user's two latest finished jobs, capped by the time limit."""

    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        return {"run": _first_known(timeline, rows, ("last_two", "time_limit", "estimate"))}


class NoWait(Predictor):
    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        return {"wait": np.zeros((len(rows), 1))} if "wait" in timeline.outcomes else {}


def _first_known(timeline: Timeline, rows: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    values = timeline.columns(names, rows).astype(float)
    return np.take_along_axis(values, (values > 0).argmax(axis=1)[:, None], axis=1)
