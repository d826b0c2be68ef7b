"""Recognize a job that its time limit will kill, and say how much it should ask for.

A run that its limit cut off shows only a lower bound of the time that the job needs. Forecasts and
advice both go by the rules here.
"""

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.similar import NO_JOB, SAME_WORK, Runs, SimilarJobs, earlier_runs
from somebus_sim.models.forests.forest import PROBABILITIES
from somebus_sim.support.text import duration

AT_LIMIT = 0.98  # a run that used this share of its limit is taken to have reached it
GRACE = 300  # seconds; a site that lets jobs run longer than this past a limit does not enforce it
FEWEST_RUNS = 3  # one or two may be accidents
_RUNS_JUDGED = 5  # for a job that keeps timing out
_RUNS_COUNTED = 8  # for the share that reached a limit
_PROBABLE = 0.8  # of the earlier runs; a bare majority says little about the next one
EXTENSION = 1.5  # a killed run does not show how much more it needed, so this is a guess
_MARGIN = 1.05  # over a run time that was seen
# A run that ended in one of these ways does not show how long its work takes.
_BROKEN_OFF = ("failed", "cancelled", "out_of_memory", "node_fail", "preempted")


def is_cut_off(jobs: pd.DataFrame) -> pd.Series:
    """Say which runs were ended by their limit. Not every log has a state for that."""
    limit = jobs["time_limit"]
    ended_at_limit = jobs["run"].between(AT_LIMIT * limit, limit + GRACE)
    return (jobs["state"] == "timeout") | ended_at_limit


def share_at_risk(runs: pd.DataFrame, limit: float) -> float:
    """Return the share of some runs that a limit in seconds might have killed, or 0 without any.

    A run that was cut off might have taken any time, so it counts at every limit.
    """
    is_at_risk = is_cut_off(runs) | (runs["run"] > limit)
    is_telling = is_at_risk | ~runs["state"].isin(_BROKEN_OFF)
    return float(is_at_risk[is_telling].mean()) if is_telling.any() else 0.0


def needed_if_killed(past: pd.DataFrame, job: pd.DataFrame) -> np.ndarray | None:
    """Return quantiles of the seconds that a new `job` needs, if its limit will probably kill it.

    A model has learned from jobs whose limits suited them, so it expects such a job to end in time.
    The quantiles are those of the job's earlier runs in `past`, and a run that was cut off counts
    with a longer time. For any other job the result is `None`.
    """
    limit = job["time_limit"].iloc[0]
    runs = _telling_runs(earlier_runs(past, job, _RUNS_COUNTED), limit)
    if len(runs) < FEWEST_RUNS or _reaches(runs, limit).mean() < _PROBABLE:
        return None
    needed = runs["run"].mask(is_cut_off(runs), EXTENSION * runs["run"])
    return np.quantile(needed, PROBABILITIES)


def _reaches(runs: pd.DataFrame, limit: float) -> pd.Series:
    return runs["run"] >= AT_LIMIT * limit


def _telling_runs(runs: pd.DataFrame, limit: float) -> pd.DataFrame:
    """Keep the runs that show whether the work fits a limit. None do if limits are not enforced."""
    if (runs["run"] > runs["time_limit"] + GRACE).any():
        return runs[:0]
    has_finished = ~is_cut_off(runs) & ~runs["state"].isin(_BROKEN_OFF)
    return runs[has_finished | _reaches(runs, limit)]


def timeout_warnings(jobs: pd.DataFrame, past: pd.DataFrame) -> pd.Series:
    """Return a sentence for each job that its limit is likely to kill, and "" for the others."""
    past = past[past["user"].isin(jobs["user"].unique())]
    table = pd.concat([past, jobs], ignore_index=True)
    rows = np.arange(len(past), len(table))
    runs = SimilarJobs(table).latest(SAME_WORK, rows, _RUNS_COUNTED, before=np.inf)
    limits = jobs["time_limit"].to_numpy()
    longer = limits_after_timeouts(table, runs, limits)
    timeouts = runs.latest(_RUNS_JUDGED).count

    sentences = np.full(len(jobs), "", object)
    known: dict[tuple[int, float], str] = {}  # an array's tasks have the same runs and limit
    for place in np.flatnonzero(runs.largest(table["run"]) >= AT_LIMIT * limits):
        own_rows = runs.rows[place]
        key = (own_rows[0], limits[place])
        if key not in known:
            known[key] = _overrun_warning(table.iloc[own_rows[own_rows != NO_JOB]], limits[place])
        sentences[place] = known[key]
    for place in np.flatnonzero(~np.isnan(longer)):
        sentences[place] = (
            f"Its limit will probably kill it. The last {timeouts[place]} jobs like it timed out; "
            f"ask for {duration(longer[place])} or more."
        )
    return pd.Series(sentences, jobs.index, object)


def _overrun_warning(runs: pd.DataFrame, limit: float) -> str:
    """Return a sentence if most of a job's earlier `runs` took its `limit` or more."""
    telling = _telling_runs(runs, limit)
    reached = _reaches(telling, limit)
    if len(telling) < FEWEST_RUNS or reached.mean() <= 0.5:
        return ""
    verb = "will probably" if reached.mean() >= _PROBABLE else "may well"
    # Users who lower a limit have often made the job smaller too.
    condition = "" if (runs["time_limit"] == limit).any() else ", unless it does less work"
    return (
        f"Its limit of {duration(limit)} {verb} kill it{condition}: {reached.sum()} of "
        f"{len(telling)} recent jobs like it ran at least that long, and the longest for "
        f"{duration(telling['run'].max())}."
    )


def limits_after_timeouts(jobs: pd.DataFrame, runs: Runs, requested: np.ndarray) -> np.ndarray:
    """Return a longer limit in seconds for each job that is bound to time out, or else NaN.

    That is a job whose latest `runs` of the same work all timed out, and whose `requested` limit
    is no longer than theirs. `jobs` is the table to which the runs refer.
    """
    runs = runs.latest(_RUNS_JUDGED)
    timeouts = runs.total(jobs["state"] == "timeout")
    all_timed_out = (timeouts == runs.count) & (timeouts >= FEWEST_RUNS)
    longest_limit = runs.largest(jobs["time_limit"])
    longer = longer_limit(longest_limit, runs.largest(jobs["run"]))
    return np.where(all_timed_out & (requested <= longest_limit), longer, np.nan)


def longer_limit(too_short: np.ndarray, took: np.ndarray) -> np.ndarray:
    """Return the limit to try after one that was `too_short`, for runs that `took` so long."""
    return whole_minutes(np.maximum(EXTENSION * too_short, _MARGIN * took))


def whole_minutes(seconds: np.ndarray) -> np.ndarray:
    """Round seconds up to whole minutes, which is how schedulers take a limit."""
    return 60 * np.ceil(seconds / 60)
