"""The time limit to request, for a chosen risk of being killed."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from somebus_sim.errors import InputError, SomebusWarning, check_seed, check_share
from somebus_sim.experiments.jobs.inspection import require_history
from somebus_sim.experiments.jobs.model import JobModel
from somebus_sim.experiments.jobs.points import quantile_at
from somebus_sim.experiments.jobs.predictors import calibration
from somebus_sim.experiments.jobs.predictors.base import FEWEST_OUTCOMES
from somebus_sim.experiments.jobs.predictors.time_forest import TimeForest
from somebus_sim.experiments.jobs.present import JobRequest, Present
from somebus_sim.job_logs.features.groups import applications
from somebus_sim.job_logs.features.timeline import Timeline
from somebus_sim.job_logs.log import JobLog
from somebus_sim.job_logs.reading import LogFiles
from somebus_sim.outputs import StrPath
from somebus_sim.running.runner import Runner

# A ladder of limits from tight to generous: a tail, in multiples of the risk, and a margin.
_TAILS = np.array([4, 3, 2.4, 2, 1.6, 1.3, 1, 1, 0.7, 0.5, 0.3, *[0.2] * 5])
_MARGINS = np.array([*[1.05] * 7, 1.1, 1.1, 1.15, 1.2, 1.3, 1.5, 2, 3, 5])
_REPEAT_MARGINS = np.array([*[1.0] * 7, 1.05, 1.1, 1.3, 2, *[np.inf] * 5])
_START, _RATE = 7.5, 0.1
_CALIBRATED_FROM, _MOST_CALIBRATED = 0.8, 20_000
_AT_LIMIT, _LONGER, _GRACE = 0.98, 1.5, 300
_HISTORY = ("run_1", "run_2", "run_3", "use_1")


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
) -> LimitAdvice:
    """The limit is learned from the log. `model` predicts the waits; by default one is trained."""
    chance, seed = check_risk(risk), check_seed(seed)
    present = Present.for_advice(model, log, now, seed)
    require_history(present.log)
    job = present.complete(request)
    present.require_application(request)
    timeline = present.timeline(job)
    first = max(int(_CALIBRATED_FROM * timeline.logged), timeline.logged - _MOST_CALIBRATED)
    if timeline.fewest_known(timeline.asked[first]) < FEWEST_OUTCOMES:
        first = timeline.logged
        warnings.warn("the log is too short to calibrate the risk", SomebusWarning, stacklevel=2)
    found, requested = advised_limits(timeline, first, chance, seed).iloc[-1], job["time_limit"][0]
    advised, before, after = float(found["advised"]), None, None
    waits = present.distributions(pd.concat([job, job.assign(time_limit=advised)]))[0].get("wait")
    if waits is not None:
        before, after = quantile_at(waits, 0.5).round().tolist()
    if found["keeps_hitting"]:
        reason = "its latest runs reached this limit; how much longer they need, the log cannot say"
    elif advised == requested:
        reason = "runs like it come near the limit too often for a shorter one"
    else:
        reason = "runs like it end within this time, but for the risk"
    saved = None if before is None or after is None else before - after
    known = None if math.isnan(requested) else float(requested)
    return LimitAdvice(
        known, advised, chance, reason, round(float(found["run"])), before, after, saved
    )


def check_risk(risk: float | str) -> float:
    if not 0.01 <= (chance := check_share("the risk", risk)) <= 0.5:
        raise InputError(f"the risk must lie from 1% to 50%, not {risk}")
    return chance


def advised_limits(timeline: Timeline, first: int, risk: float, seed: int) -> pd.DataFrame:
    """For each row from `first` on, from what was known at its submission.

    Among the jobs whose limit is shortened, kills move the advice up the ladder and survivals down.
    """
    rows, run = np.arange(first, len(timeline.jobs)), timeline.outcomes["run"]
    asked, requested = timeline.asked[rows], timeline.jobs["time_limit"].to_numpy()[rows]
    earlier, news = (
        timeline.known_between("run", *span)
        for span in ((-math.inf, asked[0]), (asked[0], asked[-1]))
    )
    forest = TimeForest.grow(
        "run", timeline.features, run, earlier, np.random.SeedSequence(seed), Runner().cores
    )
    quantiles = forest.walk(
        timeline.features, run, rows, news, np.searchsorted(timeline.known["run"][news], asked)
    )
    ladder = np.array([quantile_at(quantiles, 1 - min(risk * tail, 0.9)) for tail in _TAILS])
    ladder = np.fmin(ladder, _repeated_bound(timeline, rows, risk) * _REPEAT_MARGINS[:, None])
    ladder = np.fmin(_whole_minutes(ladder * _MARGINS[:, None] + 1), requested)
    # A job that its own request would have killed says nothing about the advice.
    counted = np.where(run[rows] > requested, np.inf, timeline.known["run"][rows])
    needed, shorter = (ladder < run[rows]).sum(axis=0), (ladder != requested).sum(axis=0)
    levels, _ = calibration.adapt(
        needed, asked, counted, risk, _START, _RATE, (0, len(_TAILS) - 0.5), shorter
    )
    advised, keeps_hitting = (
        ladder[levels.astype(int), np.arange(len(rows))],
        np.zeros(len(rows), bool),
    )
    for group in ("user_application", "twin"):
        *latest, use = timeline.columns([f"{group}.{name}" for name in _HISTORY], rows).T
        # Where a run went far past its limit, limits are not enforced.
        shortest = np.min(latest, axis=0) * (latest[0] * (1 - 1 / use.clip(1)) < _GRACE)
        is_alike = (timeline.jobs["name"].to_numpy()[rows] != "") | (group == "twin")
        hits = is_alike & (
            np.minimum(shortest, quantile_at(quantiles, 0.5)) >= _AT_LIMIT * requested
        )
        advised = np.where(hits, _whole_minutes(np.maximum(_LONGER * requested, shortest)), advised)
        keeps_hitting |= hits
    return pd.DataFrame(
        {"advised": advised, "keeps_hitting": keeps_hitting, "run": quantile_at(quantiles, 0.5)},
        rows,
    )


def _repeated_bound(timeline: Timeline, rows: np.ndarray, risk: float) -> np.ndarray:
    """The quantile of the very same request's latest runs, where it has run often enough.

    A leaf of the forest also holds other jobs, which lengthens its tail.
    """
    jobs = timeline.jobs.assign(
        name=applications(timeline.jobs["name"]), known=timeline.known["run"]
    )
    jobs["group"] = jobs.groupby(
        ["user", "name", "processors", "time_limit"], dropna=False
    ).ngroup()
    ended = jobs[np.isfinite(jobs["known"])].sort_values("known", kind="stable")
    windows = ended.groupby("group")["run"].rolling(round(4 / risk), math.ceil(1.5 / risk))
    ended = ended.assign(bound=windows.quantile(1 - risk / 2, "higher").droplevel(0))
    asked = jobs.loc[rows, ["group"]].assign(known=timeline.asked[rows])
    bounds = ended[["group", "known", "bound"]]
    return pd.merge_asof(asked, bounds, on="known", by="group", allow_exact_matches=False)[
        "bound"
    ].to_numpy()


def _whole_minutes(seconds: np.ndarray) -> np.ndarray:
    return 60 * np.ceil(seconds / 60)
