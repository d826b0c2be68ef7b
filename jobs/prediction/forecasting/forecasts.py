"""Forecast when jobs will start and finish.

The model first predicts each job's wait and run time. The forecast then allows for the time that
has already passed, for the present state of the queue, and for the jobs that it depends on.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.inspection import as_log
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.prediction.forecasting import timeouts
from somebus_sim.jobs.prediction.forecasting.dependencies import Dependencies
from somebus_sim.jobs.prediction.forecasting.notes import (
    BLOCKED,
    NEVER,
    NOT_ELIGIBLE,
    NOTES_WITH_TIMES,
    ROUGH,
    TOO_LARGE,
    job_notes,
)
from somebus_sim.jobs.prediction.forecasting.snapshot import JobRequest, Snapshot, completed
from somebus_sim.jobs.prediction.forecasting.waits import Waits, waits_in_queue, waits_of_new_jobs
from somebus_sim.jobs.prediction.model import JobModel
from somebus_sim.jobs.prediction.quantiles import given_longer_than, sum_of
from somebus_sim.jobs.prediction.waiting.base import SimulatedStarts
from somebus_sim.jobs.prediction.waiting.queues import Queue
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings
from somebus_sim.jobs.scheduler.settings.reading import read_settings
from somebus_sim.jobs.scheduler.translation.machine import periods_named
from somebus_sim.models.forests.forest import PROBABILITIES
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.outputs import StrPath

_SHOWN = ["job_id", "cluster", "user", "name", "partition", "state", "processors", "time_limit"]
# For each column of a predictor's estimates, the ending of its name in the answer.
_SUFFIXES = {"median": "", "low": "_low", "high": "_high", "predicted": "_most_accurate"}
_JOINED_PROMPTLY = 60  # seconds after its submission within which a job counts as never held
_MAY_OVERSHOOT = 0.8  # the quantiles of a killed job above this probability may exceed its limit
_LAST_UNIX_TIME = 9e9  # pandas holds no later one


@dataclass
class _Forecast:
    """The jobs that are asked about and their times, which each step of a forecast refines.

    Attributes:
        jobs: A job table numbered from 0, with each job's `note` and `why`.
        times: Quantiles in seconds of each job's `wait`, its `run` time, and their sum, the `flow`
            time.
        wait_intervals: The `low` and `high` wait, for the jobs whose interval does not come from
            the model's own calibration. The others have NaN.
    """

    jobs: pd.DataFrame
    times: dict[str, np.ndarray]
    wait_intervals: pd.DataFrame


def predict_jobs(
    model: JobModel | StrPath,
    log: JobLog | LogFiles,
    request: JobRequest | None = None,
    *,
    now: str | float | None = None,
    config: ClusterSettings | StrPath | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> pd.DataFrame:
    """Forecast a new job, `request`, or without one every job that is pending or running.

    Args:
        model: A trained model, its file, or a name such as `auto`. A named model is first trained
            on the log, with `seed` and `workers`.
        now: The time of the forecast, by default that of the log's last event.
        config: The cluster's settings, as `read_settings` takes them. The scheduler model then
            simulates the queue with them, and a job that they rule out is flagged.

    Returns:
        A row for each job. `wait`, `run` and `flow` (their sum) are medians in seconds. Each comes
            with `_low` and `_high` for a 90% interval, and with `_most_accurate`, the point
            prediction that `evaluate_jobs` scores. `start` and `finish` are the medians as clock
            times, also with `_low` and `_high`. `note` says in a word why a job's times are missing
            or in doubt, and `why` in a sentence.
    """
    settings = None if config is None else read_settings(config)
    log = as_log(log)
    if settings is not None and len(log.clusters) > 1:
        raise InputError(f"`config=` needs one `cluster=` of {', '.join(log.clusters)}")
    snapshot = Snapshot.of(model, log, now, seed, workers)
    if settings is not None and settings.reservations:
        snapshot = _with_reservations_awaited(snapshot, settings)

    if request is None:
        forecast = _forecast_unfinished_jobs(snapshot, settings)
    else:
        forecast = _forecast_new_job(snapshot, settings, request)

    jobs = forecast.jobs
    # Only an operator can lengthen a submitted job's limit, so a small risk is not worth its words.
    risk = timeouts.MOST if request is None else timeouts.USUAL_RISK
    warnings = timeouts.timeout_warnings(jobs, snapshot.log.jobs, risk)
    jobs["why"] = (jobs["why"] + " " + warnings).str.strip()
    answers = _answers(snapshot, forecast)
    answers.attrs["model"] = snapshot.model.name
    return answers


def _with_reservations_awaited(snapshot: Snapshot, settings: ClusterSettings) -> Snapshot:
    """Make each job that awaits its reservation eligible when that begins.

    Slurm gives such a job no eligible time, as if nobody knew when it could start.
    """
    log = snapshot.log
    named = log.jobs[(log.jobs["hold"] == NOT_ELIGIBLE) & (log.jobs["reservation"] != "")]
    awaiting = named[log.queue_state(named)["reason"] == "Reservation"]
    if awaiting.empty:
        return snapshot
    jobs = log.jobs.copy()
    for name, rows in awaiting.groupby("reservation").groups.items():
        begins = [period.begin for period in periods_named(settings, str(name))]
        ahead = [begin for begin in begins if begin > snapshot.now]
        if ahead:
            jobs.loc[rows, "eligible"] = min(ahead)
            jobs.loc[rows, "hold"] = ""
    return Snapshot(snapshot.model, replace(log, jobs=jobs), snapshot.now)


def _forecast_new_job(
    snapshot: Snapshot, settings: ClusterSettings | None, request: JobRequest
) -> _Forecast:
    job = completed(snapshot.log, request, snapshot.now)
    as_new = snapshot.distributions(job)
    # A new job is submitted now, so its two predictions are the same.
    forecast = _first_forecast(snapshot, settings, job, as_new, as_submitted=as_new)
    if settings is not None:
        if forecast.jobs["note"].iloc[0] == "":
            _allow_for_settings(forecast, snapshot, job, settings)
        return forecast

    excess, is_sure = snapshot.excess(request, job)
    if excess and is_sure:
        forecast.jobs["note"] = NEVER
        forecast.jobs["why"] = f"As far as the log shows, it can never run: {excess}."
    elif excess:
        warn(f"the job may never start: {excess}")
    return forecast


def _forecast_unfinished_jobs(snapshot: Snapshot, settings: ClusterSettings | None) -> _Forecast:
    rows = np.flatnonzero(snapshot.log.jobs["end"].isna())
    jobs = snapshot.log.jobs.iloc[rows].reset_index(drop=True)
    # One pass over the log predicts each job twice: first as if it were submitted now, and in the
    # second half of the rows from what was known at its real submission.
    both = snapshot.distributions(jobs, logged=rows)
    as_new = {target: quantiles[: len(jobs)] for target, quantiles in both.items()}
    as_submitted = {target: quantiles[len(jobs) :] for target, quantiles in both.items()}

    forecast = _first_forecast(snapshot, settings, jobs, as_new, as_submitted)
    if "wait" in as_new:
        if snapshot.model.start_model is not None or settings is not None:
            _allow_for_queue(forecast, rows, snapshot, settings)
        _allow_for_dependencies(forecast, snapshot, as_new["wait"])
    return forecast


def _first_forecast(
    snapshot: Snapshot,
    settings: ClusterSettings | None,
    jobs: pd.DataFrame,
    as_new: dict[str, np.ndarray],
    as_submitted: dict[str, np.ndarray],
) -> _Forecast:
    """Condition the model's predictions on how long each job has already waited and run.

    `as_new` holds the predictions for the same jobs if they were submitted now, and `as_submitted`
    the predictions from their features at their real submission.
    """
    knows_waits = "wait" in as_new
    jobs = jobs.join(job_notes(jobs, snapshot.log, snapshot.now, settings, knows_waits))
    if not knows_waits:
        warn(
            "the model or the log has no waits, so a job that has not started gets only a run time"
        )

    run_so_far = (snapshot.now - jobs["start"]).fillna(0).to_numpy()
    run = _allow_for_kills(as_new["run"], jobs, snapshot.log)
    run = given_longer_than(run, run_so_far, ceiling=jobs["time_limit"].fillna(np.inf).to_numpy())
    no_wait = np.zeros((len(jobs), 1))
    wait = _whole_waits(
        jobs, as_new.get("wait", no_wait), as_submitted.get("wait", no_wait), snapshot.now
    )
    times = {"wait": wait, "run": run, "flow": sum_of(wait, run)}
    return _Forecast(jobs, times, pd.DataFrame(np.nan, jobs.index, ["low", "high"]))


def _allow_for_kills(predicted: np.ndarray, jobs: pd.DataFrame, log: JobLog) -> np.ndarray:
    """Raise the `predicted` run times of the jobs that are expected to reach their limits."""
    needed = timeouts.needed_if_killed(log.jobs, jobs)
    needed = timeouts.with_early_ends(needed, predicted)
    limits = jobs["time_limit"].to_numpy()[:, None]
    # A scheduler kills a job a little after its limit, which the end of the range must allow for.
    latest = limits + np.where(PROBABILITIES > _MAY_OVERSHOOT, timeouts.GRACE, 0)
    until_killed = np.clip(predicted, np.minimum(needed, limits), latest)
    return np.where(np.isnan(needed), predicted, until_killed)


def _whole_waits(
    jobs: pd.DataFrame, as_new: np.ndarray, as_submitted: np.ndarray, now: float
) -> np.ndarray:
    """Return quantiles of each job's wait from its submission, given what has happened by `now`."""
    submit = jobs["submit"].to_numpy()
    start = jobs["start"].to_numpy()
    joined = np.fmax(submit, jobs["eligible"].to_numpy())
    # A held or deferred job joined the queue late, so the prediction at its submission is stale.
    joined_late = joined > submit + _JOINED_PROMPTLY
    in_queue = np.where(joined_late[:, None], as_new, as_submitted)
    in_queue = given_longer_than(
        in_queue, np.maximum(now - joined, 0), ceiling=np.full(len(jobs), np.inf)
    )

    predicted = (joined - submit)[:, None] + in_queue
    actual = np.maximum(start - submit, 0)[:, None]
    return np.where(np.isnan(start)[:, None], predicted, actual)


def _allow_for_queue(
    forecast: _Forecast, rows: np.ndarray, snapshot: Snapshot, settings: ClusterSettings | None
) -> None:
    """Let the start model predict the waiting jobs. `rows` are the forecast's jobs in the log."""
    log = snapshot.log
    cannot_start = rows[forecast.jobs["note"].isin([NEVER, TOO_LARGE, BLOCKED])]
    if len(cannot_start):
        # With a hold, they keep no other job waiting.
        hold = log.jobs["hold"].copy()
        hold.iloc[cannot_start] = NEVER
        log = replace(log, jobs=log.jobs.assign(hold=hold))
    for cluster in log.jobs["cluster"][log.jobs["state"] == "pending"].unique():
        queue = Queue(log, cluster, settings)
        start_model = snapshot.model.start_model or SimulatedStarts.calibrated(queue, snapshot.now)
        found = waits_in_queue(start_model, queue, log, snapshot.now, settings)
        if found is not None:
            rows_in_log, waits = found
            _take_waits(forecast, np.searchsorted(rows, rows_in_log), waits, snapshot.now)


def _allow_for_settings(
    forecast: _Forecast, snapshot: Snapshot, job: pd.DataFrame, settings: ClusterSettings
) -> None:
    """Predict a new job's wait from the queue, which is simulated with the cluster's limits."""
    start_model = snapshot.model.start_model
    if start_model is None:
        queue = Queue(snapshot.log, job["cluster"].iloc[0], settings)
        start_model = SimulatedStarts.calibrated(queue, snapshot.now)
    waits = waits_of_new_jobs(start_model, snapshot.log, job, snapshot.now, settings)
    waits.give_up(np.isinf(waits.by_limits))
    _take_waits(forecast, np.zeros(1, int), waits, snapshot.now)


def _take_waits(forecast: _Forecast, waiting: np.ndarray, waits: Waits, now: float) -> None:
    """Give the forecast's jobs `waiting` the waits that are still ahead of them."""
    jobs = forecast.jobs
    waited = now - jobs["submit"].to_numpy()[waiting, None]
    times = forecast.times
    times["wait"][waiting] = waited + waits.quantiles
    times["flow"][waiting] = sum_of(times["wait"][waiting], times["run"][waiting])
    forecast.wait_intervals.loc[waiting] = waited + waits.intervals

    is_doubtful = waits.doubts != ""
    notes = np.where(np.isnan(waits.intervals[:, 0]), BLOCKED, ROUGH)
    jobs.loc[waiting[is_doubtful], "note"] = notes[is_doubtful]
    jobs.loc[waiting[is_doubtful], "why"] = waits.doubts[is_doubtful]


def _allow_for_dependencies(
    forecast: _Forecast, snapshot: Snapshot, wait_as_new: np.ndarray
) -> None:
    """Update the notes and times of the jobs that a dependency or a throttle holds back."""
    jobs = forecast.jobs
    queue = snapshot.log.queue_state(jobs)
    resolved = Dependencies(jobs, queue, forecast.times, wait_as_new, snapshot.now)
    resolved.resolve()
    jobs["note"] = pd.Series(resolved.note, dtype=object)
    jobs["why"] = pd.Series(resolved.why, dtype=object)

    moved = resolved.is_moved
    submit = jobs["submit"].to_numpy()[moved, None]
    forecast.times["wait"][moved] = resolved.start[moved] - submit
    forecast.times["flow"][moved] = resolved.finish[moved] - submit
    forecast.wait_intervals.loc[moved] = np.nan


def _answers(snapshot: Snapshot, forecast: _Forecast) -> pd.DataFrame:
    """Return the table that `predict_jobs` describes."""
    jobs = forecast.jobs
    answers = jobs[[*_SHOWN, "note", "why"]].copy()
    for target, estimates in _estimates(snapshot, forecast).items():
        for column, suffix in _SUFFIXES.items():
            answers[target + suffix] = estimates[column].round()

    timezone = snapshot.log.timezone
    for moment, target in (("start", "wait"), ("finish", "flow")):
        for suffix in ("", "_low", "_high"):
            answers[moment + suffix] = _clock(jobs["submit"] + answers[target + suffix], timezone)
    return answers.assign(now=_clock(pd.Series(snapshot.now, jobs.index), timezone))


def _estimates(snapshot: Snapshot, forecast: _Forecast) -> dict[str, pd.DataFrame]:
    """Summarize each target's quantiles, consistently with each other and with the past."""
    jobs = forecast.jobs
    has_started = jobs["start"].notna()
    predictor = snapshot.model.predictor

    # Nothing can happen before now, however wide the interval.
    earliest_start = jobs["start"].fillna(np.fmax(jobs["eligible"], snapshot.now))
    least_wait = earliest_start - jobs["submit"]
    wait = predictor.estimates("wait", forecast.times["wait"])
    wait.update(forecast.wait_intervals)
    wait["predicted"] = wait["predicted"].clip(wait["low"], wait["high"])
    wait = wait.clip(lower=least_wait, axis=0)
    wait = wait.mask(has_started, least_wait, axis=0)  # a running job's wait is known

    run_so_far = (snapshot.now - jobs["start"]).fillna(0)
    run = predictor.estimates("run", forecast.times["run"]).clip(lower=run_so_far, axis=0)

    # The three times are calibrated separately, so flow could come out below wait plus run.
    least_flow = wait.add(run["low"].fillna(run_so_far), axis=0)
    flow = predictor.estimates("flow", forecast.times["flow"]).clip(lower=least_flow)

    # Some notes mean that a finish cannot be forecast. A held job still keeps its predicted run
    # time, and a suspended one keeps its known wait.
    has_times = jobs["note"].isin(NOTES_WITH_TIMES)
    return {
        "run": run.where(has_times | ~has_started),
        "wait": wait.where(has_times | has_started),
        "flow": flow.where(has_times),
    }


def _clock(moments: pd.Series, timezone: str) -> pd.Series:
    times = pd.to_datetime(moments.round().clip(upper=_LAST_UNIX_TIME), unit="s", utc=True)
    return times.dt.tz_convert(timezone)
