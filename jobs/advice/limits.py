"""The time limit to request, for a chosen risk of being killed."""

import math
from dataclasses import dataclass

import pandas as pd

from somebus_sim.jobs.advice.limit_ladder import AT_LIMIT, advised_limits
from somebus_sim.jobs.features.groups import runs_named
from somebus_sim.jobs.logs.inspection import require_history
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.prediction.model import JobModel
from somebus_sim.jobs.prediction.points import quantile_at
from somebus_sim.jobs.prediction.predictors.base import FEWEST_OUTCOMES
from somebus_sim.jobs.prediction.snapshot import JobRequest, Snapshot
from somebus_sim.support.errors import InputError, check_seed, check_share, warn
from somebus_sim.support.outputs import StrPath
from somebus_sim.support.running.runner import core_limit

_CALIBRATED_FROM, _MOST_CALIBRATED = 0.8, 20_000


@dataclass(frozen=True)
class LimitAdvice:
    """Times are seconds, and `None` where unknown.

    Attributes:
        reason: Why the `advised` limit is shorter than the `requested` one, the same or longer.
        run: The median run time.
        wait_requested, wait_advised, wait_saved: Median waits with each limit, and the gain.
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
    """The limit is learned from the log. `model` predicts the waits; by default one is trained."""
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
    advised, before, after = float(found["advised"]), None, None
    waits = snapshot.distributions(pd.concat([job, job.assign(time_limit=advised)]))[0].get("wait")
    if waits is not None:
        before, after = quantile_at(waits, 0.5).round().tolist()
    reached = _reached(snapshot.log.jobs, job.iloc[0], advised)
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
    saved = None if before is None or after is None else before - after
    known = None if math.isnan(requested) else float(requested)
    return LimitAdvice(
        known, advised, chance, reason, round(float(found["run"])), before, after, saved
    )


def check_risk(risk: float | str) -> float:
    if not 0.01 <= (chance := check_share("the risk", risk)) <= 0.5:
        raise InputError(f"the risk must lie from 1% to 50%, not {risk}")
    return chance


def _reached(jobs: pd.DataFrame, job: pd.Series, limit: float) -> float | None:
    alike = runs_named(
        jobs[(jobs["user"] == job["user"]) & (jobs["processors"] == job["processors"])], job["name"]
    )
    latest = alike["run"].dropna().tail(20)
    return float((latest >= AT_LIMIT * limit).mean()) if len(latest) >= 3 and job["name"] else None
