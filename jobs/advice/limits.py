"""Advise the time limit to request, for a chosen risk that the job is killed at that limit.

A forest predicts the job's run time, and high quantiles of that prediction give candidate limits,
from tight to generous. The log's recent jobs then show which candidate keeps the risk. A job that
keeps reaching its limit is advised a longer one, and a short log gets a rule of thumb.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.jobs.advice.partitions import largest_jobs
from somebus_sim.jobs.advice.risk import check_risk, choose_candidates, known_or_none, percent
from somebus_sim.jobs.logs.inspection import require_history
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.forecasting.snapshot import JobRequest, Snapshot
from somebus_sim.jobs.prediction.forecasting.timeouts import (
    AT_LIMIT,
    FEWEST_RUNS,
    is_cut_off,
    is_unenforced,
    limit_beyond,
    limits_after_timeouts,
    limits_for_longer_runs,
    longer_limit,
    share_at_risk,
    timeout_warnings,
    whole_minutes,
)
from somebus_sim.jobs.prediction.model import JobModel
from somebus_sim.jobs.prediction.predictors.time_forest import TimeForest
from somebus_sim.jobs.prediction.quantiles import quantile_at
from somebus_sim.jobs.prediction.similar import (
    SAME_WORK,
    SAME_WORK_AND_LIMIT,
    Runs,
    SimilarJobs,
    earlier_runs,
)
from somebus_sim.support.errors import check_seed, warn
from somebus_sim.support.outputs import StrPath
from somebus_sim.support.running.runner import Runner, core_limit
from somebus_sim.support.text import duration

_CALIBRATED_FROM = 0.8  # the forest grows on this share of the log, and the rest calibrates it
_MOST_CALIBRATED = 20_000  # jobs, to bound the time
_FEWEST_FOR_A_FOREST = 50  # finished jobs
_SIMILAR_RUNS = 20  # how many runs of the same work are read
_RUNS_AT_LIMIT = 8  # how many of them show whether the job keeps reaching its limit
_ROUGH_MARGIN = 1.5  # the rule of thumb's, over the longest run


class _Candidate(NamedTuple):
    """How one candidate limit is made: the shorter of two estimates, times a `margin`.

    One estimate is the forest's quantile that leaves `tail` times the risk above it. The other is
    a high quantile of the job's own earlier runs, times `repeat_factor`.
    """

    tail: float
    repeat_factor: float
    margin: float


_CANDIDATES = (
    _Candidate(tail=4.0, repeat_factor=1.0, margin=1.05),
    _Candidate(tail=3.0, repeat_factor=1.0, margin=1.05),
    _Candidate(tail=2.4, repeat_factor=1.0, margin=1.05),
    _Candidate(tail=2.0, repeat_factor=1.0, margin=1.05),
    _Candidate(tail=1.6, repeat_factor=1.0, margin=1.05),
    _Candidate(tail=1.3, repeat_factor=1.0, margin=1.05),
    _Candidate(tail=1.0, repeat_factor=1.0, margin=1.05),
    _Candidate(tail=1.0, repeat_factor=1.05, margin=1.1),
    _Candidate(tail=0.7, repeat_factor=1.1, margin=1.1),
    _Candidate(tail=0.5, repeat_factor=1.3, margin=1.15),
    _Candidate(tail=0.3, repeat_factor=2.0, margin=1.2),
    _Candidate(tail=0.2, repeat_factor=math.inf, margin=1.3),
    _Candidate(tail=0.2, repeat_factor=math.inf, margin=1.5),
    _Candidate(tail=0.2, repeat_factor=math.inf, margin=2.0),
    _Candidate(tail=0.2, repeat_factor=math.inf, margin=3.0),
    _Candidate(tail=0.2, repeat_factor=math.inf, margin=5.0),
)
_FIRST_LEVEL = 7.5  # the candidate that takes the forest's quantile at its word, plus 10%
# The risk is a bound, and a calibration that aims at it exceeds it half of the time.
_SHARE_OF_RISK = 0.7
_LARGEST_TAIL = 0.9  # a high risk times `tail` would exceed 1


@dataclass(frozen=True)
class LimitAdvice:
    """The result of `advise_limit`. Times are in seconds, and `None` if unlimited or unknown.

    Attributes:
        risk: The accepted probability that the job is killed at the advised limit.
        reason: Why the `advised` limit is shorter than the `requested` one, the same or longer.
        run: The median run time. It is the model's, unless the job has seldom requested this limit.
            Then it is that of the job's earlier runs.
        wait_requested, wait_advised, wait_saved: The predicted median wait with each limit, and
            their difference.
        warning: A sentence if the requested limit would kill the job more often than the risk.
    """

    requested: float | None
    advised: float | None
    risk: float
    reason: str
    run: float | None = None
    wait_requested: float | None = None
    wait_advised: float | None = None
    wait_saved: float | None = None
    warning: str = ""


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
    """Advise a time limit that the job will exceed with a probability of at most about `risk`.

    `risk` is a fraction, or text such as `5%`. The limit is learned from the log itself. `model`
    predicts the run time and the waits, and by default an `auto` model is trained for that.
    """
    risk = check_risk(risk)
    seed = check_seed(seed)
    snapshot = Snapshot.for_advice(model, log, now, seed, workers)
    require_history(snapshot.log)
    job = snapshot.complete(request)
    snapshot.require_application(request)
    with core_limit(workers):
        advice = limit_for(snapshot.log, job, risk, seed=seed)
    _warn_if_never_granted(snapshot.log, job, advice)
    return _with_times(advice, snapshot, job)


def _warn_if_never_granted(log: JobLog, job: pd.DataFrame, advice: LimitAdvice) -> None:
    """Warn of a longer limit that may be more than the partition allows, which no log states."""
    if advice.advised is None or advice.advised == advice.requested:
        return
    longest = largest_jobs(log.jobs)["time_limit"].get(job["partition"].iloc[0], math.inf)
    if advice.advised > longest:
        warn(
            f"no job has started in this partition with a limit over {duration(longest)}, "
            "so check that it allows the advised one"
        )


def _with_times(advice: LimitAdvice, snapshot: Snapshot, job: pd.DataFrame) -> LimitAdvice:
    """Add the model's median wait with each of the two limits, and its run time if needed."""
    limits = np.array([advice.requested, advice.advised], float)
    predicted = snapshot.distributions(pd.concat([job, job]).assign(time_limit=limits))
    if advice.run is None:
        advice = replace(advice, run=round(quantile_at(predicted["run"], 0.5)[0]))
    if "wait" not in predicted:
        return advice
    before, after = quantile_at(predicted["wait"], 0.5).round().tolist()
    return replace(advice, wait_requested=before, wait_advised=after, wait_saved=before - after)


def limit_for(
    log: JobLog, job: pd.DataFrame, risk: float, longest: float = math.inf, seed: int = 0
) -> LimitAdvice:
    """Advise the limit as `advise_limit` does, but without the times that need a model.

    Args:
        log: The jobs to learn from. They may be few, or only those of the job's user.
        job: A job table of one row, which was submitted after the log's last event.
        longest: The longest limit that the job may have, in seconds.
    """
    requested = job["time_limit"].iloc[0]
    runs = earlier_runs(log.jobs, job, _SIMILAR_RUNS)
    timeline = Timeline.with_requests(log, job, job["submit"].iloc[0])
    first = max(int(_CALIBRATED_FROM * timeline.logged), timeline.logged - _MOST_CALIBRATED)
    if timeline.fewest_known(timeline.asked[first]) >= _FEWEST_FOR_A_FOREST:
        found = advised_limits(timeline, first, risk, seed).iloc[-1]
        advised = found["advised"]
        reason = _reason(found, requested, runs, risk)
    else:
        advised, reason = _rule_of_thumb(runs, requested)
    if advised > longest:
        advised = longest
        reason = "that is the longest limit that it may have"
        at_risk = share_at_risk(runs, longest)
        if at_risk > risk:
            advised = np.nan
            reason = (
                f"even the longest limit that it may have, {duration(longest)}, may be too short "
                f"for {at_risk:.0%} of its latest runs; save checkpoints, or use more processors"
            )

    # A model would be misled by a limit that is new to the job.
    is_limit_new = (runs["time_limit"] == requested).sum() < FEWEST_RUNS
    run = round(runs["run"].median()) if is_limit_new and len(runs) else None
    warning = timeout_warnings(job, log.jobs, risk, np.array([advised])).iloc[0]
    return LimitAdvice(
        known_or_none(requested), known_or_none(advised), risk, reason, run, warning=warning
    )


def _reason(found: pd.Series, requested: float, runs: pd.DataFrame, risk: float) -> str:
    """Explain a row of `advised_limits`, given the earlier `runs` of the same work."""
    advised = found["advised"]
    if found["is_lengthened"]:
        reached = (runs["run"] >= AT_LIMIT * requested).sum()
        reason = f"{reached} of its last {len(runs)} runs took the requested limit or longer"
        if is_cut_off(runs).any():
            return f"{reason}; a run that was cut off may need even more, so the risk is not known"
        return f"{reason}, and so may this one unless it does less work"
    if advised != requested and not np.isinf(advised):
        return f"runs like it end within this time, but for a risk of {percent(risk)}"
    reached = (runs["run"] >= AT_LIMIT * advised).mean()
    if len(runs) >= FEWEST_RUNS and reached > 2 * risk:
        return f"{reached:.0%} of its latest runs reached even this limit; consider a longer one"
    if found["is_length_unknown"]:
        return "runs like it were cut off at their limits, so the log cannot show what it needs"
    return f"the log cannot show that a shorter limit keeps the risk under {percent(risk)}"


def _rule_of_thumb(runs: pd.DataFrame, requested: float) -> tuple[float, str]:
    """Return a limit and its reason from a few `runs` of the same work, without a forest."""
    if len(runs) < FEWEST_RUNS:
        return requested, f"fewer than {FEWEST_RUNS} jobs are like it, so the request stands"
    longest_run = runs["run"].max()
    reason = f"the longest of {len(runs)} jobs like it took {duration(longest_run)}"
    cut_off = runs[is_cut_off(runs)]
    if len(cut_off):
        longer = longer_limit(cut_off["time_limit"].fillna(cut_off["run"]).max(), longest_run)
        return np.maximum(longer, requested), f"{reason}, and some were cut off at their limits"
    rough = whole_minutes(_ROUGH_MARGIN * longest_run)
    if not longest_run >= AT_LIMIT * requested:  # the request has sufficed for all of them
        rough = np.fmin(rough, requested)
    return float(rough), f"{reason}, and so few give no exact risk"


def advised_limits(timeline: Timeline, first: int, risk: float, seed: int) -> pd.DataFrame:
    """Advise each row of the timeline from `first` on, from what was known at its submission.

    Returns:
        The `advised` limit in seconds, and two flags. `is_lengthened` marks a job that keeps
            reaching its limit. `is_length_unknown` marks one that keeps its request, because its
            earlier runs were cut off before their end.
    """
    jobs = timeline.jobs
    rows = np.arange(first, len(jobs))
    asked = timeline.asked[rows]
    requested = jobs["time_limit"].to_numpy()[rows]
    forecast = _run_time_quantiles(timeline, rows, seed)

    similar = SimilarJobs(jobs, ended=timeline.known["run"])
    runs = similar.latest(SAME_WORK, rows, _SIMILAR_RUNS, before=asked)
    # Enough runs for about four to lie beyond the risk, and no fewer than for one and a half.
    repeats = similar.latest(SAME_WORK_AND_LIMIT, rows, round(4 / risk), before=asked)
    high_repeat = repeats.quantile(jobs["run"], 1 - risk / 2, fewest=math.ceil(1.5 / risk))

    # The forest takes a run that was cut off for a whole one, so the job's own runs bound it.
    least = _least_safe_limits(jobs, rows, runs, risk)
    candidates = _candidate_limits(forecast, high_repeat, risk, least, requested)
    calibrated = _calibrated_limits(candidates, timeline, rows, risk)

    # The forest can tell if the user has since changed the job, so that it now ends in time. But it
    # is unreliable for a job that has seldom requested this limit.
    is_limit_new = repeats.count < FEWEST_RUNS
    may_reach_limit = quantile_at(forecast, 0.5) >= AT_LIMIT * requested
    longer = np.where(may_reach_limit, _limits_after_overruns(jobs, runs, requested), np.nan)
    longer = np.where(is_limit_new, limits_for_longer_runs(jobs, runs, requested, risk), longer)
    after_timeouts = limits_after_timeouts(jobs, runs, requested)
    longer = np.where(np.isnan(after_timeouts), longer, after_timeouts)

    is_lengthened = ~np.isnan(longer)
    advice = {
        "advised": np.where(is_lengthened, longer, calibrated),
        "is_lengthened": is_lengthened,
        "is_length_unknown": np.isinf(least),
    }
    return pd.DataFrame(advice, rows)


def _run_time_quantiles(timeline: Timeline, rows: np.ndarray, seed: int) -> np.ndarray:
    """Grow a forest on the runs that ended before `rows`, and let it learn later ones in turn."""
    asked = timeline.asked[rows]
    forest = TimeForest.grow(
        "run",
        timeline.features,
        timeline.outcomes["run"],
        rows=timeline.known_between("run", -math.inf, asked[0]),
        seed=np.random.SeedSequence(seed),
        threads=Runner().cores,
    )
    return forest.predict(timeline, rows, asked, since=asked[0])


def _least_safe_limits(jobs: pd.DataFrame, rows: np.ndarray, runs: Runs, risk: float) -> np.ndarray:
    """Return the limit that covers each job's earlier `runs` but for the risk, or NaN.

    A run that was cut off might have taken any time, so no limit covers it and the result may be
    infinite. For an application that has not run before, the result is the request itself.
    """
    needed = jobs["run"].mask(is_cut_off(jobs), np.inf)
    is_new_application = (runs.count == 0) & (jobs["name"].to_numpy()[rows] != "")
    requested = jobs["time_limit"].to_numpy()[rows]
    return np.where(is_new_application, requested, runs.quantile(needed, 1 - risk))


def _candidate_limits(
    forecast: np.ndarray, high_repeat: np.ndarray, risk: float, least: np.ndarray, most: np.ndarray
) -> np.ndarray:
    """Return limits in seconds, in a row for each of `_CANDIDATES` and a column for each job."""
    limits = []
    for candidate in _CANDIDATES:
        by_forest = quantile_at(forecast, 1 - min(risk * candidate.tail, _LARGEST_TAIL))
        # A leaf of the forest also holds other jobs, so a job's own repeats may allow less.
        estimate = np.fmin(by_forest, high_repeat * candidate.repeat_factor)
        limit = whole_minutes(np.fmax(estimate, least) * candidate.margin + 1)
        limits.append(np.fmin(limit, most))
    return np.array(limits)


def _calibrated_limits(
    candidates: np.ndarray, timeline: Timeline, rows: np.ndarray, risk: float
) -> np.ndarray:
    """Choose each job's candidate, so that the risk holds among the jobs that get less time."""
    run = timeline.outcomes["run"][rows]
    requested = timeline.jobs["time_limit"].to_numpy()[rows]
    # A job that its own request would have killed says nothing about the advice.
    known = np.where(run > requested, np.inf, timeline.known["run"][rows])
    return choose_candidates(
        candidates,
        run,
        asked=timeline.asked[rows],
        known=known,
        risk=_SHARE_OF_RISK * risk,
        first_level=_FIRST_LEVEL,
        counts_below=(candidates != requested).sum(axis=0),
    )


def _limits_after_overruns(jobs: pd.DataFrame, runs: Runs, requested: np.ndarray) -> np.ndarray:
    """Return a longer limit for each job of which most `runs` took the `requested` time, or NaN.

    Where such runs went on far past their limits, the site does not enforce limits, and a longer
    one would gain nothing.
    """
    runs = runs.latest(_RUNS_AT_LIMIT)
    lower_quartile = runs.quantile(jobs["run"], 0.25, fewest=FEWEST_RUNS)
    most_reach_it = lower_quartile >= AT_LIMIT * requested
    longer = limit_beyond(jobs, runs, requested, probability=0.9)
    return np.where(most_reach_it & ~is_unenforced(jobs, runs), longer, np.nan)
