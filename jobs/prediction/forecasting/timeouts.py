"""Recognize a job that its time limit will kill, and say how much it should ask for.

A run that its limit cut off shows only a lower bound of the time that the job needs. Forecasts,
advice and the usage report all go by the rules here.
"""

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.similar import NO_JOB, SAME_WORK, Runs, SimilarJobs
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
_COLUMNS = ["cluster", "user", "name", "processors", "time_limit", "state", "run", "end"]
# A run that ended in one of these ways does not show how long its work takes.
_BROKEN_OFF = ("failed", "cancelled", "out_of_memory", "node_fail", "preempted")


def ended_at_limit(jobs: pd.DataFrame) -> pd.Series:
    """Say which runs ended when their limit would have killed them, whatever their state."""
    limit = jobs["time_limit"]
    return jobs["run"].between(AT_LIMIT * limit, limit + GRACE)


def is_cut_off(jobs: pd.DataFrame) -> pd.Series:
    """Say which runs were ended by their limit. Not every log has a state for that."""
    return (jobs["state"] == "timeout") | ended_at_limit(jobs)


def share_at_risk(runs: pd.DataFrame, limit: float) -> float:
    """Return the share of some runs that a limit in seconds might have killed, or 0 without any.

    A run that was cut off might have taken any time, so it counts at every limit.
    """
    is_at_risk = is_cut_off(runs) | (runs["run"] > limit)
    is_telling = is_at_risk | ~runs["state"].isin(_BROKEN_OFF)
    return float(is_at_risk[is_telling].mean()) if is_telling.any() else 0.0


class _Overruns:
    """How the latest runs of the same work compare with the limits of some unfinished `jobs`.

    Attributes:
        table: The `past` jobs of their users, followed by the jobs themselves.
        runs: Each job's latest runs in that table.
        is_telling: Which of those runs show whether the work fits the job's limit. None do if the
            site lets them run on past their limits.
        reached, share: How many of the telling runs took the limit or more, and their share. It is
            0 if there are too few.
    """

    def __init__(self, jobs: pd.DataFrame, past: pd.DataFrame) -> None:
        past = past[past["user"].isin(jobs["user"].unique())]
        table = pd.concat([past[_COLUMNS], jobs[_COLUMNS]], ignore_index=True)
        rows = np.arange(len(past), len(table))
        runs = SimilarJobs(table).latest(SAME_WORK, rows, _RUNS_COUNTED, before=np.inf)
        self.table = table
        self.runs = runs

        limits = jobs["time_limit"].to_numpy()[:, None]
        reaches = table["run"].to_numpy()[runs.rows] >= AT_LIMIT * limits
        has_finished = ~is_cut_off(table) & ~table["state"].isin(_BROKEN_OFF)
        self.is_telling = (runs.rows != NO_JOB) & (reaches | has_finished.to_numpy()[runs.rows])
        self.is_telling[is_unenforced(table, runs)] = False

        telling = self.is_telling.sum(axis=1)
        self.reached = (reaches & self.is_telling).sum(axis=1)
        self.share = np.where(telling >= FEWEST_RUNS, self.reached / telling.clip(min=1), 0)

    def telling_rows(self, place: int) -> np.ndarray:
        """Return the rows in `table` of one job's telling runs."""
        return self.runs.rows[place, self.is_telling[place]]


def is_unenforced(jobs: pd.DataFrame, runs: Runs) -> np.ndarray:
    """Say for each job whether one of its `runs` in the table `jobs` went on far past its limit."""
    return runs.largest(jobs["run"] - jobs["time_limit"]) > GRACE


def needed_if_killed(past: pd.DataFrame, job: pd.DataFrame) -> np.ndarray | None:
    """Return quantiles of the seconds that a new `job` needs, if its limit will probably kill it.

    A model has learned from jobs whose limits suited them, so it expects such a job to end in time.
    The quantiles are those of the job's earlier runs in `past`, and a run that was cut off counts
    with a longer time. For any other job the result is `None`.
    """
    overruns = _Overruns(job, past)
    if overruns.share[0] < _PROBABLE:
        return None
    runs = overruns.table.iloc[overruns.telling_rows(0)]
    needed = runs["run"].mask(is_cut_off(runs), EXTENSION * runs["run"])
    return np.quantile(needed, PROBABILITIES)


def timeout_warnings(jobs: pd.DataFrame, past: pd.DataFrame) -> pd.Series:
    """Return a sentence for each job that its limit is likely to kill, and "" for the others."""
    overruns = _Overruns(jobs, past)
    limits = jobs["time_limit"].to_numpy()
    run_times = overruns.table["run"].to_numpy()
    earlier_limits = overruns.table["time_limit"].to_numpy()

    sentences = np.full(len(jobs), "", object)
    for place in np.flatnonzero(overruns.share > 0.5).tolist():
        rows = overruns.telling_rows(place)
        verb = "will probably" if overruns.share[place] >= _PROBABLE else "may well"
        # Users who lower a limit have often made the job smaller too.
        condition = "" if limits[place] in earlier_limits[rows] else ", unless it does less work"
        sentences[place] = (
            f"Its limit of {duration(limits[place])} {verb} kill it{condition}: "
            f"{overruns.reached[place]} of {len(rows)} recent jobs like it ran at least that long, "
            f"and the longest for {duration(run_times[rows].max())}."
        )

    longer = limits_after_timeouts(overruns.table, overruns.runs, limits)
    timeouts = overruns.runs.latest(_RUNS_JUDGED).count
    for place in np.flatnonzero(~np.isnan(longer)).tolist():
        sentences[place] = (
            f"Its limit will probably kill it. The last {timeouts[place]} jobs like it timed out; "
            f"ask for {duration(longer[place])} or more."
        )
    return pd.Series(sentences, jobs.index, object)


def overrun_text(runs: pd.DataFrame, limit: float, share: float) -> str:
    """Return a clause if over this `share` of some runs took as long as a limit, or else ""."""
    reached = (runs["run"] >= AT_LIMIT * limit).sum()
    may_run_on = (runs["run"] - runs["time_limit"]).max() > GRACE
    if len(runs) < FEWEST_RUNS or reached <= share * len(runs) or may_run_on:
        return ""
    return f"{reached} of its last {len(runs)} runs took at least that long"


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
