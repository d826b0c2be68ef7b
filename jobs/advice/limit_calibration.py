"""Advise a time limit for each job of a log, from what was known at its submission.

A model's quantile alone would not keep the promised risk, because the model is never quite right.
So every job gets a ladder of candidate limits, from tight to generous, and all jobs take the same
rung. The log is then played in order: the rung rises after an advised limit would have killed a
job, and sinks a little after a job would have survived. The share of kills settles at the risk.

`_RUNGS` has a row for each rung, and `_ladder` says how its columns are used. The rung moves by
fractions, and is rounded down when it is used.
"""

import math

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.predictors import conformal
from somebus_sim.jobs.prediction.predictors.time_forest import TimeForest
from somebus_sim.jobs.prediction.quantiles import quantile_at
from somebus_sim.jobs.prediction.similar import applications
from somebus_sim.support.running.runner import Runner

_RUNGS = pd.DataFrame(
    {
        "tail": [4, 3, 2.4, 2, 1.6, 1.3, 1, 1, 0.7, 0.5, 0.3, *[0.2] * 5],
        "repeat_factor": [*[1.0] * 7, 1.05, 1.1, 1.3, 2, *[np.inf] * 5],
        "margin": [*[1.05] * 7, 1.1, 1.1, 1.15, 1.2, 1.3, 1.5, 2, 3, 5],
    }
)
_FIRST_RUNG, _CLIMB_RATE = 7.5, 0.1
AT_LIMIT = 0.98  # a run that used this share of its limit is taken to have reached it
_EXTENSION = 1.5  # the request is multiplied by this for a job that keeps reaching it
_GRACE = 300  # seconds; a site that lets jobs run longer than this past a limit does not enforce it


class _EarlierRuns:
    """For each of `rows`, the finished runs with the same user, application and processors.

    Only runs that ended before the row's submission count and, with `same_limit`, only those that
    requested the same limit. The column `known` is the Unix time at which a run ended.
    """

    def __init__(self, timeline: Timeline, rows: np.ndarray, same_limit: bool) -> None:
        jobs = timeline.jobs.assign(
            name=applications(timeline.jobs["name"]), known=timeline.known["run"]
        )
        jobs["overrun"] = jobs["run"] - jobs["time_limit"]
        # Without a name, only the limit tells a user's applications apart.
        jobs["limit"] = jobs["time_limit"].where((jobs["name"] == "") | same_limit)
        jobs["group"] = jobs.groupby(["user", "name", "processors", "limit"], dropna=False).ngroup()
        self._ended = jobs[np.isfinite(jobs["known"])].sort_values("known", kind="stable")
        self._asked = jobs.loc[rows, ["group"]].assign(known=timeline.asked[rows])

    def quantile(
        self, share: float, *, latest: int, fewest: int = 1, of: str = "run"
    ) -> np.ndarray:
        """Return a quantile over the `latest` runs, or NaN where there are not `fewest` runs."""
        windows = self._ended.groupby("group")[of].rolling(latest, fewest)
        values = windows.quantile(share, "nearest").droplevel(0)
        history = self._ended[["group", "known"]].assign(value=values)
        found = pd.merge_asof(
            self._asked, history, on="known", by="group", allow_exact_matches=False
        )
        return found["value"].to_numpy()


def advised_limits(timeline: Timeline, first: int, risk: float, seed: int) -> pd.DataFrame:
    """Return the advice for each row of the timeline from `first` on.

    The columns are the `advised` limit and the median `run` time, in seconds, and `keeps_hitting`,
    which marks a job that is advised a longer limit. The ladder only shortens limits. A longer one
    is advised where the site enforces limits, and most of the last 8 similar runs reached it.
    """
    rows = np.arange(first, len(timeline.jobs))
    requested = timeline.jobs["time_limit"].to_numpy()[rows]
    forecast = _run_time_quantiles(timeline, rows, seed)
    repeats, similar = (_EarlierRuns(timeline, rows, same_limit) for same_limit in (True, False))

    # The forest is unreliable for a job that has seldom requested this limit. The advice must then
    # cover the job's longest similar runs or, for a new application, the request itself.
    limit_is_new = np.isnan(repeats.quantile(0.5, latest=3, fewest=3))
    longest = similar.quantile(1 - risk, latest=20)
    is_new_application = np.isnan(longest) & (timeline.jobs["name"].to_numpy()[rows] != "")
    least = np.where(limit_is_new, np.where(is_new_application, requested, longest), 0)

    ladder = _ladder(forecast, repeats, risk, least, requested)
    advised = ladder[_chosen_rungs(ladder, timeline, rows, risk), np.arange(len(rows))]

    median = quantile_at(forecast, 0.5)
    is_enforced = ~(similar.quantile(1, latest=8, of="overrun") > _GRACE)
    most_reach_it = similar.quantile(0.25, latest=8, fewest=3) >= AT_LIMIT * requested
    keeps_hitting = is_enforced & most_reach_it & (limit_is_new | (median >= AT_LIMIT * requested))
    longer = np.maximum(_EXTENSION * requested, 1.05 * similar.quantile(0.9, latest=8))
    trusts_similar = limit_is_new & ~np.isnan(longest)
    advice = {
        "advised": np.where(keeps_hitting, whole_minutes(longer), advised),
        "keeps_hitting": keeps_hitting,
        "run": np.where(trusts_similar, similar.quantile(0.5, latest=20), median),
    }
    return pd.DataFrame(advice, rows)


def _run_time_quantiles(timeline: Timeline, rows: np.ndarray, seed: int) -> np.ndarray:
    """Grow a forest on the runs that ended before `rows`, and let it learn later ones in turn."""
    asked, features, run = timeline.asked[rows], timeline.features, timeline.outcomes["run"]
    earlier = timeline.known_between("run", -math.inf, asked[0])
    seeds, cores = np.random.SeedSequence(seed), Runner().cores
    forest = TimeForest.grow("run", features, run, earlier, seeds, cores)
    return forest.predict(timeline, rows, asked, since=asked[0])


def _ladder(
    forecast: np.ndarray, repeats: _EarlierRuns, risk: float, least: np.ndarray, most: np.ndarray
) -> np.ndarray:
    """Return the candidate limits in seconds, in a row for each rung and a column for each job.

    A rung's limit is the shorter of two estimates, times its `margin`. One is the forest's quantile
    that leaves `tail` times the risk above it. The other is a high quantile of the job's own
    earlier runs, times `repeat_factor`; the highest rungs ignore that one. The estimate is raised
    to `least`, and the limit is capped at `most`.
    """
    by_forest = [quantile_at(forecast, 1 - min(risk * tail, 0.9)) for tail in _RUNGS["tail"]]
    # A leaf of the forest also holds other jobs, so a job's own repeats may give a tighter limit.
    repeated = repeats.quantile(1 - risk / 2, latest=round(4 / risk), fewest=math.ceil(1.5 / risk))
    limits = np.fmax(np.fmin(by_forest, repeated * _RUNGS[["repeat_factor"]].to_numpy()), least)
    return np.fmin(whole_minutes(limits * _RUNGS[["margin"]].to_numpy() + 1), most)


def _chosen_rungs(
    ladder: np.ndarray, timeline: Timeline, rows: np.ndarray, risk: float
) -> np.ndarray:
    """Return the rung for each job, calibrated on the jobs whose limit the advice shortens."""
    run, requested = timeline.outcomes["run"][rows], timeline.jobs["time_limit"].to_numpy()[rows]
    rungs_that_kill = (ladder < run).sum(axis=0)
    rungs_that_shorten = (ladder != requested).sum(axis=0)
    # A job that its own request would have killed says nothing about the advice.
    known = np.where(run > requested, np.inf, timeline.known["run"][rows])
    asked, bounds = timeline.asked[rows], (0, len(_RUNGS) - 0.5)
    rungs, _ = conformal.adapt(
        rungs_that_kill, asked, known, risk, _FIRST_RUNG, _CLIMB_RATE, bounds, rungs_that_shorten
    )
    return rungs.astype(int)


def whole_minutes(seconds: np.ndarray) -> np.ndarray:
    """Round seconds up to whole minutes, which is how schedulers take a limit."""
    return 60 * np.ceil(seconds / 60)
