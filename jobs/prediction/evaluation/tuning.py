"""Tune the networks that predict jobs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from somebus_sim.jobs.logs.inspection import FEWEST_JOBS, as_log, require_history
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.prediction.accuracy import accuracy
from somebus_sim.jobs.prediction.evaluation.backtest import held_out_rows
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.predictors import PREDICTORS
from somebus_sim.jobs.prediction.predictors.base import FEWEST_OUTCOMES, Options
from somebus_sim.models.hardware import check_hardware
from somebus_sim.models.registry import model_spec
from somebus_sim.models.tuning.campaign import Campaign
from somebus_sim.models.tuning.results import FILES, Tuning
from somebus_sim.support.errors import InputError, check_choice, recording_warnings
from somebus_sim.support.outputs import StrPath, claim
from somebus_sim.support.running.runner import Progress, Runner

_FOLD_STARTS = (0.6, 0.8)  # fractions of the training jobs; a fold ends where the next starts


@dataclass(frozen=True)
class _Objective:
    """The error of a network's settings, by time-series cross-validation."""

    model: str
    timeline: Timeline
    folds: list[np.ndarray]
    options: Options

    def errors(self, settings: dict[str, Any]) -> Iterator[float]:
        """Yield one minus the mean accuracy on each fold, after training on the jobs before it."""
        for rows in self.folds:
            asked = self.timeline.asked[rows]
            predictor = PREDICTORS[self.model]()
            predictor.fit(self.timeline, asked[0], replace(self.options, settings=settings))
            accuracies = []
            for target, predicted in predictor.distributions(self.timeline, rows, asked).items():
                actual = self.timeline.outcomes[target][rows]
                accuracies.append(np.nanmean(accuracy(predicted[:, 0], actual, target)))
            yield 1 - float(np.nanmean(accuracies))


@recording_warnings()
def tune_jobs(
    log: JobLog | LogFiles,
    model: str,
    *,
    out: StrPath | None = None,
    search: str = "tpe",
    trials: int | None = None,
    timeout: float | None = None,
    storage: StrPath | None = None,
    loss: str = "log-absolute",
    optimizer: str = "adam",
    seed: int = 0,
    device: str = "cpu",
    dtype: str = "float64",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Tuning:
    """Search for the best hyperparameters of the `feedforward` or `elman` model.

    Each trial is scored by time-series cross-validation within the training period, so the test
    jobs of `evaluate_jobs` stay unseen. The search options are those of `tune`, and `timeout` is in
    seconds. Pass the result to `train_job_model` as `tuned`.
    """
    name = check_choice("network", model, ("feedforward", "elman"))
    hardware = check_hardware(device, dtype, is_local=scheduler is None)
    options = Options(seed, loss, optimizer, runner=Runner(1), hardware=hardware)
    campaign = Campaign(name, model_spec(name), search, trials, timeout, storage, out, options.seed)
    log = as_log(log)
    require_history(log)
    with claim(out, FILES, log.files):
        timeline = Timeline.of(log)
        objective = _Objective(name, timeline, _folds(log, timeline), options)
        settings = {
            "kind": "jobs",
            "logs": log.files,
            **options.record(),
            "error": "1 less the mean accuracy of run time and wait",
        }
        return campaign.run({"jobs": objective}, Runner(workers, progress, scheduler), settings)


def _folds(log: JobLog, timeline: Timeline) -> list[np.ndarray]:
    """Return the rows of each fold. All of them end before the first test job is submitted."""
    first_test_job = held_out_rows(log)[0]
    has_ended = timeline.known["run"] < timeline.asked[first_test_job]
    rows = np.flatnonzero(has_ended & log.scored)
    _, *folds = np.split(rows, [int(share * len(rows)) for share in _FOLD_STARTS])
    if (
        len(rows) < FEWEST_JOBS
        or timeline.fewest_known(timeline.asked[folds[0][0]]) < FEWEST_OUTCOMES
    ):
        raise InputError(f"only {len(rows)} jobs end in the training period; export a longer one")
    return folds
