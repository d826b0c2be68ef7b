"""Evaluate models: train on the first 70% of a log's jobs, and predict each of the rest."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.inspection import as_log, require_history, warn_of_gaps
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.prediction.accuracy import score_jobs
from somebus_sim.jobs.prediction.evaluation.comparison import with_baselines
from somebus_sim.jobs.prediction.evaluation.findings import FEW_TEST_JOBS, summary_of
from somebus_sim.jobs.prediction.evaluation.report import FILES, write_evaluation
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.predictors import BASELINES, PREDICTORS
from somebus_sim.jobs.prediction.predictors.base import FEWEST_OUTCOMES, Options
from somebus_sim.models.hardware import check_hardware
from somebus_sim.support.errors import InputError, check_choice, name_list, recording_warnings, warn
from somebus_sim.support.outputs import StrPath, claim
from somebus_sim.support.running.runner import Progress, Runner

_TRAINING_PERCENT = 70  # of the jobs that can be scored; the rest are the test jobs


@dataclass(frozen=True)
class JobEvaluation:
    """The result of `evaluate_jobs`.

    Attributes:
        predictions: A row for each test job, model and target, with times in seconds. `row` is the
            job's position in the job table.
        metrics: A row of scores for each model and target. A learned model's `verdict` says whether
            it is `better` than the most accurate `baseline`, `worse` or `unclear`, from the
            interval `gain_low` to `gain_high` of its `gain` in accuracy.
        training_errors: Each network's mean squared error on its targets scaled to [−1, 1].
        summary: The report's `finding`, `caveat` and `trust`.
    """

    predictions: pd.DataFrame
    metrics: pd.DataFrame
    training_errors: pd.DataFrame
    summary: dict[str, str] = field(default_factory=dict)


@recording_warnings()
def evaluate_jobs(
    log: JobLog | LogFiles,
    models: str | Iterable[str] | None = None,
    *,
    out: StrPath | None = None,
    loss: str = "log-absolute",
    optimizer: str = "adam",
    seed: int = 0,
    device: str = "cpu",
    dtype: str = "float64",
    workers: int | None = None,
    progress: Progress | None = None,
) -> JobEvaluation:
    """Score `models` (by default all) and the baselines on the last 30% of the finished jobs.

    Each job is predicted from what was known before its submission. If `out` is given, a report is
    written to that folder.
    """
    runner = Runner(workers, progress)
    options = Options(seed, loss, optimizer, runner=runner, hardware=check_hardware(device, dtype))
    named = [check_choice("model", name, PREDICTORS) for name in name_list(models or PREDICTORS)]
    log = as_log(log)
    require_history(log)
    warn_of_gaps(log)
    test_rows = held_out_rows(log)
    if len(test_rows) < FEW_TEST_JOBS:
        warn(f"only {len(test_rows)} jobs are tested, so the scores are rough")
    names = name_list([*named, *BASELINES])
    if not log.has_requests:
        names.remove("request")
    with claim(out, FILES, log.files):
        evaluation = backtest(Timeline.of(log), test_rows, names, options)
        metrics = with_baselines(evaluation.metrics, evaluation.predictions)
        evaluation = replace(evaluation, metrics=metrics, summary=summary_of(metrics))
        if out is not None:
            settings = {"logs": log.files, "models": names, **options.record()}
            write_evaluation(log, evaluation, settings, out)
    return evaluation


def held_out_rows(log: JobLog) -> np.ndarray:
    """Return the rows of the test jobs, which are the last 30% of those that can be scored."""
    scored = np.flatnonzero(log.scored)
    return scored[len(scored) * _TRAINING_PERCENT // 100 :]


def backtest(
    timeline: Timeline, rows: np.ndarray, names: list[str], options: Options
) -> JobEvaluation:
    """Predict each of `rows` as of its submission with each named model, and score the results."""
    known = timeline.fewest_known(timeline.asked[rows[0]])
    if known < FEWEST_OUTCOMES:
        raise InputError(
            f"only {known} jobs had finished when the test jobs began to arrive, and "
            f"{FEWEST_OUTCOMES} are needed; export a longer period"
        )
    labels = timeline.jobs.loc[rows, ["job_id", "cluster", "submit"]].assign(row=rows)
    tables = []
    errors = []
    for name in names:
        predictor = PREDICTORS[name]()
        answers = predictor.backtest(timeline, rows[0], options)
        if not answers and names[0] == name:
            warn(f"{name} has nothing to predict in this log")
        for target, estimates in answers.items():
            outcomes, _ = timeline.outcome(target)
            table = labels.assign(model=name, target=target, actual=outcomes[rows])
            tables.append(table.join(estimates))
        errors += [{"model": name, **row} for row in predictor.training_errors()]
    predictions = pd.concat(tables, ignore_index=True)
    return JobEvaluation(predictions, score_jobs(predictions), pd.DataFrame(errors))
