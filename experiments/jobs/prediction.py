"""When jobs will start and finish."""

import warnings

import numpy as np
import pandas as pd

from somebus_sim.errors import SomebusWarning
from somebus_sim.experiments.jobs.model import JobModel
from somebus_sim.experiments.jobs.points import TARGETS, beyond, sum_of
from somebus_sim.experiments.jobs.present import JobRequest, Present
from somebus_sim.experiments.outputs import StrPath
from somebus_sim.job_logs.log import JobLog, stuck_after
from somebus_sim.job_logs.reading import LogFiles

_SHOWN = ["job_id", "cluster", "user", "name", "partition", "state", "processors", "time_limit"]
_PARTS = {"median": "", "low": "_low", "high": "_high", "predicted": "_most_accurate"}


def predict_jobs(
    model: JobModel | StrPath,
    log: JobLog | LogFiles,
    request: JobRequest | None = None,
    *,
    now: str | float | None = None,
) -> pd.DataFrame:
    """A row for `request`, or without one for each job that is pending or running.

    `wait`, `run` and `flow` are medians in seconds, each with `_low` and `_high` for a 90% interval
    and with `_most_accurate`, the point that `evaluate_jobs` scores. `start` and `finish` are the
    medians as clock times, also with `_low` and `_high`. `note` says why a job has none.
    `now` defaults to the log's last event.
    """
    present = Present.of(model, log, now)
    if request is None:
        jobs = present.log.jobs[present.log.jobs["end"].isna()]
        found = present.distributions(jobs, jobs.index.to_numpy())
    else:
        jobs = present.complete(request)
        found = present.distributions(jobs)
    if "wait" not in found:
        message = "the model predicts no waits, so a job that has not started gets only a run time"
        warnings.warn(message, SomebusWarning, stacklevel=2)
    jobs = jobs.reset_index(drop=True)
    return _answers(present, jobs, _given_the_past(jobs, found, present.now))


def _given_the_past(
    jobs: pd.DataFrame, found: dict[str, np.ndarray], now: float
) -> dict[str, np.ndarray]:
    """Each job's times, knowing how long it has already waited and run."""
    submit, start, eligible, limit = (
        jobs[name].to_numpy() for name in ("submit", "start", "eligible", "time_limit")
    )
    count, endless = len(jobs), np.full(len(jobs), np.inf)
    run = beyond(found["run"][:count], np.nan_to_num(now - start), np.fmin(limit, endless))
    waits = found.get("wait", np.zeros((count, 1)))
    # A waiting job keeps the place that it had at submission; a deferred one joins the queue later.
    as_new, as_submitted = waits[:count], waits[len(waits) - count :]
    wait = beyond(as_submitted, now - submit, endless)
    deferred = (eligible - submit)[:, None] + as_new
    wait = np.where((eligible > now)[:, None], deferred, wait)
    wait = np.where(np.isnan(start)[:, None], wait, np.maximum(start - submit, 0)[:, None])
    times = {"wait": wait, "run": run, "flow": sum_of(wait, run)}
    return times if "wait" in found else times | {"unknown": np.isnan(start)}


def _answers(present: Present, jobs: pd.DataFrame, times: dict[str, np.ndarray]) -> pd.DataFrame:
    started, deferred = jobs["start"].notna(), jobs["eligible"] > present.now
    stuck = stuck_after(jobs) < present.now
    note = jobs["hold"].mask(deferred & (jobs["hold"] != "held"), "not yet eligible")
    note = note.mask(jobs["start"] + jobs["time_limit"] < present.now, "past its limit")
    note = note.mask(stuck, "stuck far past its limit")
    blocked = (
        (jobs["hold"] == "held") | ((jobs["hold"] != "") & ~deferred) | times.get("unknown", False)
    )
    # Nothing can happen before now, however wide the interval.
    waited = jobs["start"].fillna(present.now).mask(deferred, jobs["eligible"]) - jobs["submit"]
    ran = (present.now - jobs["start"]).fillna(0)
    least = {"wait": waited, "run": ran, "flow": waited + ran}
    answers = jobs[_SHOWN].assign(note=note)
    for target in TARGETS:
        estimates = present.model._predictor.estimates(target, times[target])
        estimates = estimates.clip(lower=least[target], axis=0).round()
        if target == "wait":
            estimates.loc[started, :] = waited[started].to_numpy()[:, None].repeat(4, axis=1)
        else:
            estimates.loc[stuck, :] = np.nan
        if target != "run":
            estimates.loc[blocked, :] = np.nan
        for part, suffix in _PARTS.items():
            answers[target + suffix] = estimates[part]
    for moment, target in (("start", "wait"), ("finish", "flow")):
        for suffix in ("", "_low", "_high"):
            answers[moment + suffix] = _clock(jobs["submit"] + answers[target + suffix], present)
    return answers.assign(now=_clock(pd.Series(present.now, jobs.index), present))


def _clock(moments: pd.Series, present: Present) -> pd.Series:
    times = pd.to_datetime(moments.round().clip(upper=9e9), unit="s", utc=True)
    return times.dt.tz_convert(present.log.timezone)
