"""Neural networks for jobs, after Goritskaya and Popova.

Jobs are divided into four classes by their expected run time, and each class gets a network for
run times and another for waits.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from somebus_sim import models
from somebus_sim.jobs.prediction.accuracy import FLOORS
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.predictors.base import FEWEST_OUTCOMES, Options, Predictor
from somebus_sim.jobs.prediction.similar import applications
from somebus_sim.models.hardware import one_thread
from somebus_sim.models.saving.network import FrozenNetwork

RUN_CLASSES = ("under 100 s", "100 to 1,000 s", "1,000 to 5,000 s", "over 5,000 s")

_REQUEST = ("time_limit", "processors", "memory", "gpus", "executable_size", "estimate")
_INPUTS = {
    "run": (
        *_REQUEST,
        "last_two",
        "free",
        "machine.queued",
        "user.run_1",
        "user.run_2",
        "user.usual_use",
        "user.brief_share",
        "user.since_end",
        "user_limit.run_1",
        "user_limit.recent_run",
        "user_request.recent_run",
        "user_application.recent_run",
        "application.recent_run",
        "twin.run_1",
        "twin.run_2",
        "twin.recent_run",
        "twin.usual_run",
        "twin.spread",
        "twin.finished",
        "twin.open",
        "twin.oldest_running",
    ),
    "wait": (
        *_REQUEST,
        "free",
        "spare",
        "spare_after_queue",
        "fits_by_limits",
        "fits_by_estimates",
        "queue_fits_by_estimates",
        "backfill_room",
        "machine.queued",
        "machine.queued_work",
        "machine.recent_wait",
        "queue.recent_wait",
        "queue.queued",
        "size.recent_wait",
        "size.oldest_queued",
        "shape.recent_wait",
        "shape.oldest_queued",
        "own.queued",
        "own.recent_wait",
        "own.oldest_queued",
        "own.headroom",
        "own_shape.day_drain",
    ),
}
_EARLIER_RUN_TIMES = ("run_1", "run_2", "recent_run", "usual_run", "last_two")  # endings of names
_SATURDAY = 5

_SMALLEST_CLASS = 40  # jobs; a smaller class shares the network of the nearest large one
_NEAR_FLOOR = 1.1  # a predicted wait within this factor of the floor stands for none

# These bound the time of training.
_MOST_ROWS = 60_000
_MOST_ROWS_FOR_LM = 15_000  # each Levenberg-Marquardt step reads all rows
_MOST_STEPS = 3000
_MOST_EPOCHS = 100
_MOST_EPOCHS_FOR_LM = 30
_MANY_ROWS = 5000  # beyond this, batches are larger


class _Task(NamedTuple):
    """One network to train. Only the rows that are `is_target` count in its loss."""

    estimator: str
    settings: dict[str, Any]
    x: np.ndarray
    y: np.ndarray
    is_target: np.ndarray


@dataclass(frozen=True)
class _TrainedNetwork:
    """A trained network, with the ranges seen in training, to which its use is clipped."""

    network: FrozenNetwork
    input_range: np.ndarray
    target_range: np.ndarray
    jobs: int
    scaled_error: float


class Feedforward(Predictor):
    """A feedforward network for each target (run time, wait) and each class of jobs.

    A job's class comes from the rough `estimate` of its run time, as the true one is not yet known.
    """

    _estimator = "FeedforwardRegressor"
    _is_recurrent = False

    def __init__(self) -> None:
        self._is_logarithmic = True
        self._inputs: dict[str, tuple[str, ...]] = {}
        self._served_by: dict[str, np.ndarray] = {}  # for each class, the one whose network it uses
        self._networks: dict[str, _TrainedNetwork] = {}  # by target and class, as in "run 2"

    def fit(self, timeline: Timeline, moment: float, options: Options) -> None:
        """Train the networks on the latest outcomes known before the Unix time `moment`."""
        self._is_logarithmic = options.loss.startswith("log")
        self._inputs = {target: _INPUTS[target] for target in timeline.outcomes}
        self._served_by = {}
        classes = _expected_classes(timeline)
        tasks = {}
        for target in timeline.outcomes:
            is_target = training_rows(timeline, target, moment)
            counts = np.bincount(classes[is_target], minlength=len(RUN_CLASSES))
            served_by = self._served_by[target] = _nearest_large(counts)
            # A recurrent network reads every job that has arrived, even if its outcome is unknown.
            is_read = (timeline.asked < moment) if self._is_recurrent else is_target
            for number in np.unique(served_by):
                rows = np.flatnonzero(is_read & (served_by[classes] == number))
                tasks[f"{target} {number}"] = self._task(timeline, target, rows, is_target, options)
        stage = f"Training {type(self).__name__.lower()}"
        trained = options.runner.map(_train, list(tasks.values()), stage)
        self._networks = dict(zip(tasks, trained, strict=True))

    def _task(
        self,
        timeline: Timeline,
        target: str,
        rows: np.ndarray,
        is_target: np.ndarray,
        options: Options,
    ) -> _Task:
        most = _MOST_ROWS_FOR_LM if options.optimizer == "lm" else _MOST_ROWS
        latest_targets = rows[is_target[rows]][-most:]
        rows = rows[rows >= latest_targets[0]]
        outcomes = timeline.outcomes[target][rows]
        if self._is_logarithmic:
            outcomes = np.log(np.maximum(outcomes, FLOORS[target]))
        return _Task(
            estimator=self._estimator,
            settings=_settings(options, len(rows)),
            x=self._input_matrix(timeline, target, rows),
            y=np.where(is_target[rows], outcomes, 0),
            is_target=is_target[rows],
        )

    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return one predicted time in seconds for each job and target."""
        found = {}
        for target in self._served_by:
            outputs = self._outputs(timeline, target, rows)
            seconds = np.exp(outputs) if self._is_logarithmic else outputs
            if target == "run":
                seconds = np.fmin(seconds, timeline.jobs["time_limit"].to_numpy()[rows])
            elif self._is_logarithmic:
                # Training raised waits of zero to the floor.
                seconds[seconds < _NEAR_FLOOR * FLOORS[target]] = 0
            found[target] = seconds[:, None]
        return found

    def _outputs(self, timeline: Timeline, target: str, rows: np.ndarray) -> np.ndarray:
        """Return for each of `rows` the output of its class's network."""
        classes = self._served_by[target][_expected_classes(timeline)]
        read = np.arange(len(classes)) if self._is_recurrent else rows
        outputs = np.zeros(len(classes))
        for number in np.unique(classes[rows]):
            trained = self._networks[f"{target} {number}"]
            own = read[classes[read] == number]
            x = self._input_matrix(timeline, target, own).clip(*trained.input_range)
            # Each hypothetical job follows the log's jobs, and not the other hypothetical ones.
            logged = int((own < timeline.logged).sum())
            predicted = trained.network.predict(x, sequence_length=logged)[:, 0]
            outputs[own] = predicted.clip(*trained.target_range)
        return outputs[rows]

    def _input_matrix(self, timeline: Timeline, target: str, rows: np.ndarray) -> np.ndarray:
        """Return the networks' inputs: features on a log scale, time of day, and a weekend flag.

        An unknown earlier run time is replaced by the rough `estimate`.
        """
        names = self._inputs[target]
        values = timeline.columns(names, rows).astype(float)
        estimate = values[:, [names.index("estimate")]]
        is_run_time = np.array([name.endswith(_EARLIER_RUN_TIMES) for name in names])
        values = np.where(is_run_time & (values < 0), estimate, values)

        hour, weekday = timeline.columns(("hour", "weekday"), rows).T.astype(float)
        angle = hour * math.tau / 24
        logarithms = np.log1p(values.clip(0))
        return np.column_stack([logarithms, np.sin(angle), np.cos(angle), weekday >= _SATURDAY])

    def training_errors(self) -> list[dict[str, Any]]:
        """Return each network's mean squared training error, on targets scaled to [−1, 1]."""
        errors = []
        for key, trained in self._networks.items():
            target, number = key.split()
            errors.append(
                {
                    "target": target,
                    "group": RUN_CLASSES[int(number)],
                    "jobs": trained.jobs,
                    "scaled_mse": trained.scaled_error,
                }
            )
        return errors

    def to_record(self) -> dict[str, Any]:
        """Return the networks, their inputs and the classes that they serve, for a model file."""
        return {
            "logarithmic": self._is_logarithmic,
            "inputs": self._inputs,
            "served_by": self._served_by,
            "networks": {key: asdict(trained) for key, trained in self._networks.items()},
        }

    def restore(self, record: dict[str, Any]) -> None:
        """Load the networks that `to_record` returned."""
        self._is_logarithmic = record["logarithmic"]
        self._inputs = record["inputs"]
        self._served_by = record["served_by"]
        self._networks = {}
        for key, fields in record["networks"].items():
            network = FrozenNetwork(**fields["network"])
            self._networks[key] = _TrainedNetwork(**{**fields, "network": network})


class Elman(Feedforward):
    """Like `Feedforward`, but each network is recurrent and reads its jobs in order of arrival."""

    _estimator = "ElmanRegressor"
    _is_recurrent = True


def run_classes(seconds: np.ndarray) -> np.ndarray:
    """Return for each run time the index of its range in `RUN_CLASSES`."""
    return np.select([seconds > 5000, seconds > 1000, seconds >= 100], [3, 2, 1], default=0)


def training_rows(timeline: Timeline, target: str, moment: float) -> np.ndarray:
    """Return a mask of the jobs to train on, among those whose outcome was known before `moment`.

    Cancelled jobs and each application's longest and shortest run are left out as outliers, unless
    that would leave too few jobs.
    """
    jobs = timeline.jobs
    is_known = timeline.known[target] < moment
    was_cancelled = ((jobs["state"] == "cancelled") & (jobs["end"] < moment)).to_numpy()
    is_kept = is_known & ~was_cancelled

    # Where a log names no applications, a user's jobs count as one.
    application = applications(jobs["name"]).where(jobs["name"] != "", jobs["user"]).to_numpy()
    has_ended = is_kept & (timeline.known["run"] < moment)
    runs = pd.Series(timeline.outcomes["run"])[has_ended].groupby(application[has_ended])
    has_others = runs.size() > 2
    is_kept[runs.idxmin()[has_others].to_numpy(int)] = False
    is_kept[runs.idxmax()[has_others].to_numpy(int)] = False
    return is_kept if is_kept.sum() >= FEWEST_OUTCOMES else is_known


def _expected_classes(timeline: Timeline) -> np.ndarray:
    estimates = timeline.columns(("estimate",), np.arange(len(timeline.jobs)))
    return run_classes(estimates[:, 0])


def _nearest_large(counts: np.ndarray) -> np.ndarray:
    """Return for each class the nearest one, possibly itself, with enough jobs for a network."""
    large = np.flatnonzero(counts >= min(_SMALLEST_CLASS, counts.max()))
    distances = np.abs(np.arange(len(counts))[:, None] - large)
    return large[distances.argmin(axis=1)]


def _settings(options: Options, rows: int) -> dict[str, Any]:
    """Return the estimator's arguments for so many rows. The user's own settings come last."""
    batch_size = 256 if rows > _MANY_ROWS else 64
    if options.optimizer == "lm":
        epochs = _MOST_EPOCHS_FOR_LM
    else:
        epochs = min(_MOST_EPOCHS, _MOST_STEPS * batch_size // rows + 1)
    return {
        "optimizer": options.optimizer,
        "loss": "absolute" if "absolute" in options.loss else "squared",
        "learning_rate": 0.1 if options.optimizer == "sgd" else 0.01,
        "batch_size": batch_size,
        "max_epochs": epochs,
        "patience": 10,
        "random_state": options.seed,
        "accelerator": options.hardware["device"],
        "dtype": options.hardware["dtype"],
        **options.settings,
    }


def _train(task: _Task) -> _TrainedNetwork:
    estimator = getattr(models, task.estimator)(**task.settings)
    with one_thread():
        if task.is_target.all():
            estimator.fit(task.x, task.y)
        else:
            estimator.fit(task.x, task.y, task.is_target)
        network = estimator.freeze()

    errors = (network.predict(task.x)[:, 0] - task.y)[task.is_target]
    scaled_errors = errors * estimator.target_scaler_.scale_[0]
    x = task.x[task.is_target]
    y = task.y[task.is_target]
    return _TrainedNetwork(
        network=network,
        input_range=np.array([x.min(axis=0), x.max(axis=0)]),
        target_range=np.array([y.min(), y.max()]),
        jobs=len(y),
        scaled_error=float(np.mean(scaled_errors**2)),
    )
