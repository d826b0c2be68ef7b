"""Forecast when jobs will start and finish."""

from dataclasses import replace

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.inspection import as_log
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.prediction.forecasting.dependencies import Precedence
from somebus_sim.jobs.prediction.forecasting.notes import (
    NEVER,
    NOTES_WITH_TIMES,
    limit_advice,
    reasons,
)
from somebus_sim.jobs.prediction.forecasting.snapshot import JobRequest, Snapshot
from somebus_sim.jobs.prediction.model import JobModel
from somebus_sim.jobs.prediction.quantiles import beyond, quantile_at, sum_of
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings
from somebus_sim.jobs.scheduler.settings.slurm_config import read_settings
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.outputs import StrPath

_SHOWN = ["job_id", "cluster", "user", "name", "partition", "state", "processors", "time_limit"]
_CAPPED = 75  # of the hundred quantiles, those that the scheduler's own expected start bounds
_PROMPTLY = 60
_PARTS = {"median": "", "low": "_low", "high": "_high", "predicted": "_most_accurate"}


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
            plays the queue with them, and a job that they rule out is flagged.

    Returns:
        A row for each job. `wait`, `run` and `flow` (their sum) are medians in seconds. Each comes
            with `_low` and `_high` for a 90% interval, and with `_most_accurate`, the point
            prediction that `evaluate_jobs` scores. `start` and `finish` are the medians as clock
            times, also with `_low` and `_high`. `note` says in a word why a job's times are missing
            or in doubt, and `why` in a sentence.
    """
    settings, log = None if config is None else read_settings(config), as_log(log)
    if settings is not None and len(log.clusters) > 1:
        raise InputError(f"--config needs one --cluster of {', '.join(log.clusters)}")
    snapshot = Snapshot.of(model, log, now, seed, workers)
    if request is None:
        jobs = snapshot.log.jobs[snapshot.log.jobs["end"].isna()]
        found = snapshot.distributions(jobs, jobs.index.to_numpy())
        as_new = {target: quantiles[: len(jobs)] for target, quantiles in found.items()}
        as_submitted = {target: quantiles[len(jobs) :] for target, quantiles in found.items()}
    else:
        jobs = snapshot.complete(request)
        as_new = as_submitted = snapshot.distributions(jobs)
    rows, jobs = jobs.index, jobs.reset_index(drop=True)
    jobs = jobs.join(reasons(jobs, snapshot.log, snapshot.now, settings))
    if "wait" not in as_new:
        warn(
            "the model or the log has no waits, so a job that has not started gets only a run time"
        )
        jobs.loc[jobs["start"].isna(), "note"] = "wait unknown"
    times = _conditioned_on_elapsed(jobs, as_new, as_submitted, snapshot.now)
    ranges = pd.DataFrame(np.nan, jobs.index, ["low", "high"])
    if request is None and "wait" in as_new:
        _follow_the_queue(snapshot, settings, jobs, rows, times, ranges)
        _follow_other_jobs(snapshot, jobs, times, ranges, as_new["wait"])
    jobs["why"] = (jobs["why"] + " " + limit_advice(jobs, snapshot.log)).str.strip()
    answers = _answers(snapshot, jobs, times, ranges)
    answers.attrs["model"] = snapshot.model.name
    return answers


def _follow_the_queue(
    snapshot: Snapshot,
    settings: ClusterSettings | None,
    jobs: pd.DataFrame,
    rows: pd.Index,
    times: dict[str, np.ndarray],
    ranges: pd.DataFrame,
) -> None:
    """Put the start model's `times` and `ranges` in place. `rows` are the jobs' in the log."""
    if snapshot.model.start_model is None:
        return
    log = snapshot.log
    if len(hopeless := rows[jobs["note"].isin([NEVER, "larger than the machine"])]):
        # They hold up no other job.
        log = replace(
            log,
            jobs=log.jobs.assign(hold=log.jobs["hold"].mask(log.jobs.index.isin(hopeless), NEVER)),
        )
    places, ahead, bounds = snapshot.model.start_model.predict(log, snapshot.now, settings)
    own = rows.get_indexer(snapshot.log.jobs.index[places])
    # Slurm plans with the time limits, so a job seldom starts later than it expects.
    expected = snapshot.log.queue_state(jobs.loc[own])["expected_start"].to_numpy() - snapshot.now
    latest = np.where(expected > 0, expected, np.inf)[:, None]
    ahead[:, :_CAPPED] = np.minimum(ahead[:, :_CAPPED], latest)
    bounds[:, 0] = np.minimum(bounds[:, 0], quantile_at(ahead, 0.25))
    waited = snapshot.now - jobs["submit"].to_numpy()[own, None]
    times["wait"][own], ranges.loc[own] = waited + ahead, waited + bounds
    times["flow"][own] = sum_of(times["wait"][own], times["run"][own])


def _follow_other_jobs(
    snapshot: Snapshot,
    jobs: pd.DataFrame,
    times: dict[str, np.ndarray],
    ranges: pd.DataFrame,
    fresh_wait: np.ndarray,
) -> None:
    """Update the notes and `times` of the jobs that a dependency or a throttle holds back."""
    order = Precedence(jobs, snapshot.log.queue_state(jobs), times, fresh_wait, snapshot.now)
    order.settle()
    moved, submit = order.is_changed, jobs["submit"].to_numpy()[:, None]
    jobs["note"], jobs["why"] = (
        pd.Series(texts, dtype=object) for texts in (order.note, order.why)
    )
    times["wait"][moved], times["flow"][moved] = (
        (order.start - submit)[moved],
        (order.finish - submit)[moved],
    )
    ranges.loc[moved] = np.nan


def _conditioned_on_elapsed(
    jobs: pd.DataFrame,
    as_new: dict[str, np.ndarray],
    as_submitted: dict[str, np.ndarray],
    now: float,
) -> dict[str, np.ndarray]:
    """Return quantiles of each job's times, given how long it has already waited and run.

    `as_new` holds the predictions for the same jobs if they were submitted now, and `as_submitted`
    the predictions from their features at their real submission.
    """
    submit, start, eligible, limit = (
        jobs[name].to_numpy() for name in ("submit", "start", "eligible", "time_limit")
    )
    endless, nothing = np.full(len(jobs), np.inf), np.zeros((len(jobs), 1))
    run = beyond(as_new["run"], np.nan_to_num(now - start), np.fmin(limit, endless))
    # A held or deferred job joined the queue late, so the forecast at its submission is stale.
    joined = np.fmax(submit, eligible)
    is_late = (joined > submit + _PROMPTLY)[:, None]
    queued = np.where(is_late, as_new.get("wait", nothing), as_submitted.get("wait", nothing))
    wait = (joined - submit)[:, None] + beyond(queued, np.maximum(now - joined, 0), endless)
    wait = np.where(np.isnan(start)[:, None], wait, np.maximum(start - submit, 0)[:, None])
    return {"wait": wait, "run": run, "flow": sum_of(wait, run)}


def _answers(
    snapshot: Snapshot, jobs: pd.DataFrame, times: dict[str, np.ndarray], ranges: pd.DataFrame
) -> pd.DataFrame:
    # Nothing can happen before now, however wide the interval.
    waited = jobs["start"].fillna(np.fmax(jobs["eligible"], snapshot.now)) - jobs["submit"]
    ran = (snapshot.now - jobs["start"]).fillna(0)
    wait, run, flow = (
        snapshot.model.predictor.estimates(name, times[name]) for name in ("wait", "run", "flow")
    )
    wait.update(ranges)
    wait["predicted"] = wait["predicted"].clip(wait["low"], wait["high"])
    wait, run = wait.clip(lower=waited, axis=0), run.clip(lower=ran, axis=0)
    wait = wait.mask(jobs["start"].notna(), waited, axis=0)
    # The three times are calibrated separately, so flow could come out below wait plus run.
    flow = flow.clip(lower=wait.add(run["low"].fillna(ran), axis=0))
    has_times = jobs["note"].isin(NOTES_WITH_TIMES)
    estimates = {
        "run": run.where(has_times | jobs["start"].isna()),
        "wait": wait.where(has_times | jobs["start"].notna()),
        "flow": flow.where(has_times),
    }
    answers = jobs[[*_SHOWN, "note", "why"]].copy()
    for target, values in estimates.items():
        for part, suffix in _PARTS.items():
            answers[target + suffix] = values[part].round()
    for moment, target in (("start", "wait"), ("finish", "flow")):
        for suffix in ("", "_low", "_high"):
            answers[moment + suffix] = _clock(jobs["submit"] + answers[target + suffix], snapshot)
    return answers.assign(now=_clock(pd.Series(snapshot.now, jobs.index), snapshot))


def _clock(moments: pd.Series, snapshot: Snapshot) -> pd.Series:
    times = pd.to_datetime(moments.round().clip(upper=9e9), unit="s", utc=True)
    return times.dt.tz_convert(snapshot.log.timezone)
