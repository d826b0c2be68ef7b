"""The paper's method: group jobs by expected run time, and train neural networks for each group."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim import models
from somebus_sim.jobs.prediction.accuracy import FLOORS
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.predictors.base import FEWEST_OUTCOMES, Options, Predictor
from somebus_sim.jobs.prediction.quantiles import GROUPS, run_groups
from somebus_sim.jobs.prediction.similar import applications
from somebus_sim.models.hardware import one_thread
from somebus_sim.models.saving.network import FrozenNetwork

_REQUEST = ("time_limit", "processors", "memory", "gpus", "executable_size", "estimate")
_INPUTS = {
    "run": (
        *(*_REQUEST, "last_two", "free", "machine.queued", "user.run_1", "user.run_2"),
        *("user.usual_use", "user.brief_share", "user.since_end", "user_limit.run_1"),
        *("user_limit.recent_run", "user_request.recent_run", "user_application.recent_run"),
        *("application.recent_run", "twin.run_1", "twin.run_2", "twin.recent_run"),
        *("twin.usual_run", "twin.spread", "twin.finished", "twin.open", "twin.oldest_running"),
    ),
    "wait": (
        *(*_REQUEST, "free", "spare", "spare_after_queue", "fits_by_limits", "fits_by_estimates"),
        *("queue_fits_by_estimates", "backfill_room", "machine.queued", "machine.queued_work"),
        *("machine.recent_wait", "queue.recent_wait", "queue.queued", "size.recent_wait"),
        *("size.oldest_queued", "shape.recent_wait", "shape.oldest_queued", "own.queued"),
        *("own.recent_wait", "own.oldest_queued", "own.headroom", "own_shape.day_drain"),
    ),
}
_SMALLEST_GROUP = 40  # jobs; a smaller group shares the network of the nearest large one
_LATEST_ROWS, _STEPS, _MARQUARDT_ROWS = 60_000, 3000, 15_000


@dataclass(frozen=True)
class _GroupNetwork:
    """A trained network, with the ranges seen in training, to which its use is clipped."""

    network: FrozenNetwork
    input_range: np.ndarray
    target_range: np.ndarray
    jobs: int
    scaled_error: float


class Feedforward(Predictor):
    """A feedforward network for each target (run time, wait) and each group of jobs.

    Jobs are grouped by the rough `estimate` of their run time, as the true one is not yet known.
    """

    _estimator = "FeedforwardRegressor"
    _recurrent = False

    def fit(self, timeline: Timeline, moment: float, options: Options) -> None:
        """Train the networks on the latest outcomes known before the Unix time `moment`."""
        self._logarithmic = options.loss.startswith("log")
        self._inputs = {target: _INPUTS[target] for target in timeline.outcomes}
        self._served_by: dict[str, np.ndarray] = {}
        tasks = {}
        for target, outcomes in timeline.outcomes.items():
            used = training_rows(timeline, target, moment)
            groups = _groups(timeline)
            self._served_by[target] = _nearest_large(np.bincount(groups[used], minlength=4))
            groups = self._served_by[target][groups]
            values = np.log(np.maximum(outcomes, FLOORS[target])) if self._logarithmic else outcomes
            for group in np.unique(self._served_by[target]):
                members = (timeline.asked < moment) if self._recurrent else used
                rows = np.flatnonzero(members & (groups == group))
                most = _MARQUARDT_ROWS if options.optimizer == "lm" else _LATEST_ROWS
                rows = rows[rows >= rows[used[rows]][-most:][0]]
                x = self._input_matrix(timeline, target, rows)
                y = np.where(used[rows], values[rows], 0)
                settings = _settings(options, len(rows))
                tasks[f"{target} {group}"] = (self._estimator, settings, x, y, used[rows])
        stage = f"Training {type(self).__name__.lower()}"
        fitted = options.runner.map(_fit_group, list(tasks.values()), stage)
        self._networks = dict(zip(tasks, fitted, strict=True))

    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return one predicted time in seconds for each job and target."""
        found = {}
        for target, served_by in self._served_by.items():
            groups, values = served_by[_groups(timeline)], np.zeros(len(timeline.jobs))
            for group in np.unique(groups[rows]):
                fitted = self._networks[f"{target} {group}"]
                needed = np.arange(len(groups)) if self._recurrent else rows
                own = needed[groups[needed] == group]
                x = self._input_matrix(timeline, target, own).clip(*fitted.input_range)
                outputs = fitted.network.predict(x, sequence=int((own < timeline.logged).sum()))
                values[own] = outputs[:, 0].clip(*fitted.target_range)
            seconds = np.exp(values[rows]) if self._logarithmic else values[rows]
            if target == "run":
                seconds = np.fmin(seconds, timeline.jobs["time_limit"].to_numpy()[rows])
            elif self._logarithmic:
                seconds[seconds < 1.1 * FLOORS[target]] = 0  # training raised zeros to the floor
            found[target] = seconds[:, None]
        return found

    def _input_matrix(self, timeline: Timeline, target: str, rows: np.ndarray) -> np.ndarray:
        """Return the networks' inputs: features on a log scale, time of day, and a weekend flag.

        An unknown earlier run time is replaced by the rough `estimate`.
        """
        names = self._inputs[target]
        values = timeline.columns(names, rows).astype(float)
        is_run_time = ["run_" in name or name.endswith(("_run", "_two")) for name in names]
        values = np.where(is_run_time & (values < 0), values[:, [names.index("estimate")]], values)
        hour, weekday = timeline.columns(("hour", "weekday"), rows).T.astype(float)
        angle = hour * math.tau / 24
        sizes = np.log1p(values.clip(0))
        return np.column_stack([sizes, np.sin(angle), np.cos(angle), weekday >= 5])

    def training_errors(self) -> list[dict[str, Any]]:
        """Return each network's mean squared training error, on targets scaled to [−1, 1]."""
        return [
            {
                "target": key.split()[0],
                "group": GROUPS[int(key.split()[1])],
                "jobs": fitted.jobs,
                "scaled_mse": fitted.scaled_error,
            }
            for key, fitted in self._networks.items()
        ]

    def to_record(self) -> dict[str, Any]:
        """Return the networks, their inputs and the groups that they serve, for a model file."""
        return {
            "logarithmic": self._logarithmic,
            "inputs": self._inputs,
            "served_by": self._served_by,
            "networks": {key: asdict(fitted) for key, fitted in self._networks.items()},
        }

    def restore(self, record: dict[str, Any]) -> None:
        """Load the networks that `to_record` returned."""
        self._logarithmic, self._inputs = record["logarithmic"], record["inputs"]
        self._served_by = record["served_by"]
        self._networks = {
            key: _GroupNetwork(**fitted | {"network": FrozenNetwork(**fitted["network"])})
            for key, fitted in record["networks"].items()
        }


class Elman(Feedforward):
    """Like `Feedforward`, but each network is recurrent and reads its jobs in order of arrival."""

    _estimator = "ElmanRegressor"
    _recurrent = True


def training_rows(timeline: Timeline, target: str, moment: float) -> np.ndarray:
    """Return a mask of the jobs to train on, among those whose outcome was known before `moment`.

    Cancelled jobs and each application's longest and shortest run are left out as outliers, unless
    that would leave too few jobs.
    """
    jobs, known = timeline.jobs, timeline.known[target] < moment
    kept = known & ~((jobs["state"] == "cancelled") & (jobs["end"] < moment)).to_numpy()
    ended = kept & (timeline.known["run"] < moment)
    # Where a log names no applications, a user's jobs count as one.
    application = applications(jobs["name"]).where(jobs["name"] != "", jobs["user"])
    runs = pd.Series(timeline.outcomes["run"])[ended].groupby(application[ended].to_numpy())
    several = runs.size() > 2
    kept[[*runs.idxmin()[several], *runs.idxmax()[several]]] = False
    return kept if kept.sum() >= FEWEST_OUTCOMES else known


def _groups(timeline: Timeline) -> np.ndarray:
    return run_groups(timeline.columns(("estimate",), np.arange(len(timeline.jobs)))[:, 0])


def _nearest_large(counts: np.ndarray) -> np.ndarray:
    """Return for each group the nearest one, possibly itself, with enough jobs for a network."""
    large = np.flatnonzero(counts >= min(_SMALLEST_GROUP, counts.max()))
    return large[np.abs(np.arange(len(counts))[:, None] - large).argmin(axis=1)]


def _settings(options: Options, rows: int) -> dict[str, Any]:
    batch = 256 if rows > 5000 else 64
    return {
        "optimizer": options.optimizer,
        "loss": "absolute" if "absolute" in options.loss else "squared",
        "learning_rate": 0.1 if options.optimizer == "sgd" else 0.01,
        "batch_size": batch,
        "max_epochs": 30 if options.optimizer == "lm" else min(100, _STEPS * batch // rows + 1),
        "patience": 10,
        "random_state": options.seed,
        "accelerator": options.hardware["device"],
        "dtype": options.hardware["dtype"],
        **options.settings,
    }


def _fit_group(
    task: tuple[str, dict[str, Any], np.ndarray, np.ndarray, np.ndarray],
) -> _GroupNetwork:
    name, settings, x, y, used = task
    estimator = getattr(models, name)(**settings)
    with one_thread():
        network = estimator.fit(x, y, *([] if used.all() else [used])).freeze()
    errors = (network.predict(x)[:, 0] - y)[used] * estimator.target_scaler_.scale_[0]
    return _GroupNetwork(
        network,
        np.array([x[used].min(axis=0), x[used].max(axis=0)]),
        np.array([y[used].min(), y[used].max()]),
        int(used.sum()),
        float(np.mean(errors**2)),
    )
