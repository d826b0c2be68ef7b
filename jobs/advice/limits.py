"""Advise the time limit to request, for a chosen risk that the job is killed at that limit."""

import math
from dataclasses import dataclass

import pandas as pd

from somebus_sim.jobs.advice.limit_calibration import AT_LIMIT, advised_limits
from somebus_sim.jobs.logs.inspection import require_history
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.prediction.forecasting.snapshot import JobRequest, Snapshot
from somebus_sim.jobs.prediction.model import JobModel
from somebus_sim.jobs.prediction.predictors.base import FEWEST_OUTCOMES
from somebus_sim.jobs.prediction.quantiles import quantile_at
from somebus_sim.jobs.prediction.similar import runs_named
from somebus_sim.support.errors import InputError, check_seed, check_share, warn
from somebus_sim.support.outputs import StrPath
from somebus_sim.support.running.runner import core_limit

_CALIBRATED_FROM, _MOST_CALIBRATED = 0.8, 20_000


@dataclass(frozen=True)
class LimitAdvice:
    """The result of `advise_limit`. Times are in seconds, and `None` where they are unknown.

    Attributes:
        risk: The accepted probability that the job is killed at the advised limit.
        reason: Why the `advised` limit is shorter than the `requested` one, the same or longer.
        run: The predicted median run time.
        wait_requested, wait_advised, wait_saved: The predicted median wait with each limit, and
            their difference.
    """

    requested: float | None
    advised: float
    risk: float
    reason: str
    run: float
    wait_requested: float | None
    wait_advised: float | None
    wait_saved: float | None


def advise_limit(
    log: JobLog | LogFiles,
    request: JobRequest,
    *,
    risk: float | str = 0.05,
    model: JobModel | StrPath | None = None,
    now: str | float | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> LimitAdvice:
    """Advise a time limit that the job will exceed with a probability of about `risk`.

    `risk` is a fraction, or text such as `5%`. The limit is learned from the log itself. `model`
    serves only to predict the waits, and by default an `auto` model is trained for that.
    """
    chance, seed = check_risk(risk), check_seed(seed)
    snapshot = Snapshot.for_advice(model, log, now, seed, workers)
    require_history(snapshot.log)
    job = snapshot.complete(request)
    snapshot.require_application(request)
    timeline = snapshot.timeline(job)
    first = max(int(_CALIBRATED_FROM * timeline.logged), timeline.logged - _MOST_CALIBRATED)
    if timeline.fewest_known(timeline.asked[first]) < FEWEST_OUTCOMES:
        first = timeline.logged
        warn("the log is too short to calibrate the risk")
    with core_limit(workers):
        found = advised_limits(timeline, first, chance, seed).iloc[-1]
    requested = job["time_limit"][0]
    advised, before, after, saved = float(found["advised"]), None, None, None
    waits = snapshot.distributions(pd.concat([job, job.assign(time_limit=advised)])).get("wait")
    if waits is not None:
        before, after = quantile_at(waits, 0.5).round().tolist()
        saved = before - after
    reached = _share_reaching_limit(snapshot.log.jobs, job.iloc[0], advised)
    if found["keeps_hitting"]:
        reason = (
            "most of its latest runs reached the requested limit; if that killed them, they may "
            "need even more"
        )
    elif advised != requested:
        reason = f"runs like it end within this time, but for a risk of {chance:.0%}"
    elif reached is not None and reached > 2 * chance:
        reason = f"{reached:.0%} of its latest runs reached even this limit; consider a longer one"
    else:
        reason = f"the log cannot show that a shorter limit keeps the risk under {chance:.0%}"
    known = None if math.isnan(requested) else float(requested)
    run = round(float(found["run"]))
    return LimitAdvice(known, advised, chance, reason, run, before, after, saved)


def check_risk(risk: float | str) -> float:
    """Return a risk as a fraction, or raise `InputError` unless it lies from 1% to 50%."""
    if not 0.01 <= (chance := check_share("the risk", risk)) <= 0.5:
        raise InputError(f"the risk must lie from 1% to 50%, not {risk}")
    return chance


def _share_reaching_limit(jobs: pd.DataFrame, job: pd.Series, limit: float) -> float | None:
    """Return the fraction of the last 20 similar runs that reached `limit`, or `None` if few."""
    alike = jobs[(jobs["user"] == job["user"]) & (jobs["processors"] == job["processors"])]
    latest = runs_named(alike, job["name"])["run"].dropna().tail(20)
    return float((latest >= AT_LIMIT * limit).mean()) if len(latest) >= 3 and job["name"] else None
