"""The model that answers for the service, and the job names that it is allowed to see."""

import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.model import JobModel, load_job_model
from somebus_sim.jobs.prediction.predictors.base import Predictor
from somebus_sim.jobs.prediction.quantiles import HIGH, LOW, quantile_at, quantiles_through
from somebus_sim.jobs.prediction.waiting.base import SimulatedStarts, StartPredictor
from somebus_sim.jobs.prediction.waiting.queues import Queue
from somebus_sim.jobs.service.store.present import Present

MODEL_FILE = "jobs.model"
_DIGITS_AS_SIGNS = str.maketrans("0123456789", "!$%&*+-/:=")
# Without training, a run time's interval reaches from this share of the estimate up to the limit.
_SHORTEST_AFTER_EARLIER_RUNS = 1 / 4
_SHORTEST_OF_A_NEW_JOB = 1 / 50
_LONGEST_WITHOUT_A_LIMIT = 10  # times the estimate


class _FromRequests(Predictor):
    """Expects a job to run as long as the user's last ones like it, or else to its limit."""

    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        features = timeline.columns(["estimate", "time_limit", "last_two"], rows)
        estimate, limit, last_two = features.T
        estimate = np.where(_is_new_request(timeline, rows), _as_before(timeline, rows), estimate)
        share = np.where(last_two > 0, _SHORTEST_AFTER_EARLIER_RUNS, _SHORTEST_OF_A_NEW_JOB)
        longest = np.where(limit > 0, limit, _LONGEST_WITHOUT_A_LIMIT * estimate)
        run = quantiles_through(share * estimate, estimate, longest)
        return {"run": run, "wait": np.zeros_like(run)}  # the scheduler model gives the waits

    def estimates(self, target: str, quantiles: np.ndarray) -> pd.DataFrame:
        median = quantile_at(quantiles, 0.5)
        low = quantile_at(quantiles, LOW)
        high = quantile_at(quantiles, HIGH)
        return pd.DataFrame({"predicted": median, "median": median, "low": low, "high": high})


def _is_new_request(timeline: Timeline, rows: np.ndarray) -> np.ndarray:
    """Find the jobs whose work has run, but never with their limit.

    Their `estimate` may come from other work that merely had the same limit. The service's names
    are private, so the grouping `application` holds only the user's own runs at that size.
    """
    names = ["application.finished", "user_request.finished"]
    of_work, of_request = timeline.columns(names, rows).T
    has_name = (timeline.jobs["name"].iloc[rows] != "").to_numpy()
    return has_name & (of_work > 0) & (of_request == 0)


def _as_before(timeline: Timeline, rows: np.ndarray) -> np.ndarray:
    """Return the mean of the last two runs of each job's work, but at most its limit."""
    names = ["application.run_1", "application.run_2", "time_limit"]
    last, previous, limit = timeline.columns(names, rows).T
    mean = np.where(previous > 0, (last + previous) / 2, last)
    return np.where(limit > 0, np.minimum(mean, limit), mean)


# The model with which the service starts, until enough jobs have ended to train one.
UNTRAINED = JobModel(
    name="requests",
    jobs=0,
    clusters=[],
    trained_until=0.0,
    settings={},
    _predictor=_FromRequests(),
    _starts=SimulatedStarts(),
)


def stored_model(state: str) -> JobModel:
    """Return the model that retraining last kept in the folder `state`, or else `UNTRAINED`."""
    path = Path(state, MODEL_FILE)
    if not path.exists():
        return UNTRAINED
    model = load_job_model(path)
    return model.with_starts(starts_of(model))


def starts_of(model: JobModel) -> StartPredictor:
    """Return what predicts the starts for a model: its own forest, or else the scheduler model."""
    return model.start_model or SimulatedStarts()


def with_calibrated_starts(model: JobModel, present: Present) -> JobModel:
    """Calibrate the scheduler model's ranges on the cluster's history, if it gives the starts.

    A forest calibrates its own.
    """
    if not isinstance(starts_of(model), SimulatedStarts) or present.log.jobs.empty:
        return model
    log = replace(present.log, jobs=with_private_names(present.log.jobs))
    queue = Queue(log, log.clusters[0], present.site.settings)
    return model.with_starts(SimulatedStarts.calibrated(queue, present.now))


def with_private_names(jobs: pd.DataFrame) -> pd.DataFrame:
    """Append to each job's name a suffix that only its user has.

    The model learns from jobs of the same name, so a prediction would otherwise tell a user which
    names others use. The suffix has no letter or digit, so it leaves the name's own pattern alone.
    """
    suffixes = {}
    for user in jobs["user"].unique():
        checksum = zlib.crc32(user.encode())
        suffixes[user] = str(checksum).translate(_DIGITS_AS_SIGNS)
    names = jobs["name"] + jobs["user"].map(suffixes).astype(jobs["name"].dtype)
    return jobs.assign(name=names.where(jobs["name"] != "", ""))
