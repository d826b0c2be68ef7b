"""Recognize a job that its time limit will kill, and say how much it should ask for.

A run that its limit cut off shows only a lower bound of the time that the job needs. Forecasts,
advice and the usage report all go by the rules here.
"""

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.quantiles import quantile_at
from somebus_sim.jobs.prediction.similar import NO_JOB, SAME_WORK, Runs, SimilarJobs
from somebus_sim.models.forests.forest import PROBABILITIES
from somebus_sim.support.errors import counted
from somebus_sim.support.text import duration

AT_LIMIT = 0.98  # a run that used this share of its limit is taken to have reached it
GRACE = 300  # seconds; a site that lets jobs run longer than this past a limit does not enforce it
FEWEST_RUNS = 3  # one or two may be accidents
_RUNS_JUDGED = 5  # for a job that keeps timing out
_LATEST_RUNS = 8  # if most of these reached a limit, older runs do not count
_RUNS_COUNTED = 20
_NEAR_SIZE = 2  # runs at up to this many times as many or as few processors hint at a run time
USUAL_RISK = 0.05  # of a kill, for a user who states none
MOST = 0.5  # if over this share of its runs took its limit, a job is predicted to end there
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
        sizes: The processors of the runs by which each job is judged.
        is_own_size: Whether that is the job's own number of processors.
        runs: Each job's latest runs in that table.
        telling: Those of the runs that show whether the work fits the job's limit. None do if the
            site lets them run on past their limits.
        reached, share: How many of the telling runs took the limit or more, and their share. It is
            0 if there are too few.
    """

    def __init__(self, jobs: pd.DataFrame, past: pd.DataFrame) -> None:
        past = past[past["user"].isin(jobs["user"].unique())]
        table = pd.concat([past[_COLUMNS], jobs[_COLUMNS]], ignore_index=True)
        rows = np.arange(len(past), len(table))
        self.sizes = _nearest_sizes(table, rows)
        self.is_own_size = np.isnan(self.sizes) | (self.sizes == jobs["processors"].to_numpy())
        table.loc[rows, "processors"] = self.sizes
        self.table = table
        self.runs = SimilarJobs(table).latest(SAME_WORK, rows, _RUNS_COUNTED, before=np.inf)

        self._limits = jobs["time_limit"].to_numpy()[:, None]
        self._count(np.full(len(jobs), _LATEST_RUNS))
        self._count(np.where(self.share > MOST, _LATEST_RUNS, _RUNS_COUNTED))

    def _count(self, counts: np.ndarray) -> None:
        """Judge each job by so many of its latest runs."""
        table = self.table
        rows = np.where(np.arange(_RUNS_COUNTED) < counts[:, None], self.runs.rows, NO_JOB)
        reaches = table["run"].to_numpy()[rows] >= AT_LIMIT * self._limits
        has_finished = ~is_cut_off(table) & ~table["state"].isin(_BROKEN_OFF)
        is_telling = (rows != NO_JOB) & (reaches | has_finished.to_numpy()[rows])
        is_telling[is_unenforced(table, Runs(rows))] = False

        self.telling = Runs(np.where(is_telling, rows, NO_JOB))
        self.reached = (reaches & is_telling).sum(axis=1)
        telling = self.telling.count
        self.share = np.where(telling >= FEWEST_RUNS, self.reached / telling.clip(min=1), 0)


def _nearest_sizes(table: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """Return for each of `rows` the nearest size at which its work has enough runs, or its own."""
    any_size = tuple(column for column in SAME_WORK if column != "processors")
    work = SimilarJobs(table).groups(any_size)
    jobs = pd.DataFrame({"work": work, "processors": table["processors"]})
    counts = jobs[table["end"].notna() & (table["run"] > 0)].value_counts(sort=False)
    known = counts[counts >= FEWEST_RUNS].index.to_frame(index=False, name=["work", "size"])

    pairs = jobs.iloc[rows].reset_index(names="row").merge(known, on="work")
    ratio = pairs["size"] / pairs["processors"]
    pairs["distance"] = np.maximum(ratio, 1 / ratio)
    pairs = pairs[pairs["distance"] <= _NEAR_SIZE].sort_values(["distance", "size"])
    nearest = pairs.drop_duplicates("row").set_index("row")["size"]
    return nearest.reindex(rows).fillna(table["processors"]).to_numpy()


def is_unenforced(jobs: pd.DataFrame, runs: Runs) -> np.ndarray:
    """Say for each job whether one of its `runs` in the table `jobs` went on far past its limit."""
    return runs.largest(jobs["run"] - jobs["time_limit"]) > GRACE


def needed_if_killed(past: pd.DataFrame, jobs: pd.DataFrame) -> np.ndarray:
    """Return quantiles of the seconds that each job needs if most of its runs took its limit.

    A model has learned from jobs whose limits suited them, so it expects such a job to end in time.
    The quantiles are those of the job's earlier runs in `past`, and a run that was cut off counts
    with a longer time. Any other job gets a row of NaN.
    """
    overruns = _Overruns(jobs, past)
    run = overruns.table["run"]
    whole_run = run.mask(is_cut_off(overruns.table), EXTENSION * run)
    needed = overruns.telling.quantiles(whole_run, PROBABILITIES)
    # More processors at best speed a job up in proportion, and fewer do not speed it up.
    needed *= np.fmin(overruns.sizes / jobs["processors"].to_numpy(), 1)[:, None]
    reaches = quantile_at(needed, 0.5) >= AT_LIMIT * jobs["time_limit"].to_numpy()
    is_killed = (overruns.share > MOST) & reaches
    return np.where(is_killed[:, None], needed, np.nan)


def with_early_ends(needed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Give the result of `needed_if_killed` the lowest quantiles that a model has `predicted`.

    Such a job may yet crash, or do less work this time, so its range must still begin early.
    """
    return np.where(PROBABILITIES < 1 - _PROBABLE, np.minimum(predicted, needed), needed)


def timeout_warnings(
    jobs: pd.DataFrame, past: pd.DataFrame, risk: float = MOST, advised: np.ndarray | None = None
) -> pd.Series:
    """Warn each job of which over the share `risk` of the runs took its limit; give others "".

    `advised` are the limits to ask for instead. By default they follow from the runs alone.
    """
    overruns = _Overruns(jobs, past)
    table = overruns.table
    limits = jobs["time_limit"].to_numpy()
    if advised is None:
        advised = _limits_instead_of_new_ones(overruns, limits, min(risk, USUAL_RISK))
    longest_runs = overruns.telling.largest(table["run"])
    telling = overruns.telling.count
    is_limit_known = overruns.telling.count_of(table["time_limit"], limits) > 0
    tolerated = np.where(overruns.is_own_size, risk, MOST)  # another size is weak evidence

    sentences = np.full(len(jobs), "", object)
    for place in np.flatnonzero(overruns.share > tolerated).tolist():
        sentences[place] = (
            f"Its limit of {duration(limits[place])} "
            f"{_threat(overruns, place, is_limit_known[place])} "
            f"{overruns.reached[place]} of {telling[place]} recent jobs like it ran at least that "
            f"long, and the longest for {duration(longest_runs[place])}."
        )
        if advised[place] > limits[place]:
            sentences[place] += f" Ask for {duration(advised[place])}."

    longer = limits_after_timeouts(table, overruns.runs, limits)
    timeouts = overruns.runs.latest(_RUNS_JUDGED).count
    for place in np.flatnonzero(overruns.is_own_size & ~np.isnan(longer)).tolist():
        sentences[place] = (
            f"Its limit will probably kill it. The last {timeouts[place]} jobs like it timed out; "
            f"ask for {duration(longer[place])} or more."
        )
    return pd.Series(sentences, jobs.index, object)


def _threat(overruns: _Overruns, place: int, is_limit_known: bool) -> str:
    """Say how likely one job's limit is to kill it, in the words that lead to the evidence."""
    share = overruns.share[place]
    if not overruns.is_own_size[place]:
        return f"may kill it: with {counted(int(overruns.sizes[place]), 'processor')},"
    if share <= MOST:
        return "may kill it:"
    verb = "will probably" if share >= _PROBABLE else "may well"
    # Users who lower a limit have often made the job smaller too.
    condition = "" if is_limit_known else ", unless it does less work"
    return f"{verb} kill it{condition}:"


def _limits_instead_of_new_ones(overruns: _Overruns, limits: np.ndarray, risk: float) -> np.ndarray:
    """Return the advice that needs no forest, which is for a limit that a job has seldom had."""
    table = overruns.table
    is_limit_new = overruns.runs.count_of(table["time_limit"], limits) < FEWEST_RUNS
    longer = limits_for_longer_runs(table, overruns.runs, limits, risk)
    return np.where(is_limit_new & overruns.is_own_size, longer, np.nan)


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


def limits_for_longer_runs(
    jobs: pd.DataFrame, runs: Runs, requested: np.ndarray, risk: float
) -> np.ndarray:
    """Return a longer limit for each job whose request is too short for the risk, or NaN.

    This is for a job that has seldom requested this limit, so that only its `runs` show its need.
    """
    high_run = runs.quantile(jobs["run"], 1 - risk, fewest=FEWEST_RUNS)
    is_too_short = high_run >= AT_LIMIT * requested
    longer = limit_beyond(jobs, runs, requested, probability=1 - risk)
    return np.where(is_too_short & ~is_unenforced(jobs, runs), longer, np.nan)


def limit_beyond(
    jobs: pd.DataFrame, runs: Runs, requested: np.ndarray, probability: float
) -> np.ndarray:
    """Return a limit well above both the request and a quantile of the `runs`."""
    within_limit = np.fmin(jobs["run"], jobs["time_limit"])
    too_short = np.fmax(requested, runs.quantile(within_limit, probability))
    return longer_limit(too_short, took=runs.quantile(jobs["run"], probability))


def longer_limit(too_short: np.ndarray, took: np.ndarray) -> np.ndarray:
    """Return the limit to try after one that was `too_short`, for runs that `took` so long."""
    return whole_minutes(np.maximum(EXTENSION * too_short, _MARGIN * took))


def whole_minutes(seconds: np.ndarray) -> np.ndarray:
    """Round seconds up to whole minutes, which is how schedulers take a limit."""
    return 60 * np.ceil(seconds / 60)
