"""Score the stored predictions against what happened, beside Slurm's and the users' own.

An error is known once the job has started or ended. A range is judged once its own end has passed,
whether or not the job has started by then. To judge a range as soon as its job starts would count
the early starts first, and leave out the jobs that are late.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from somebus_sim.jobs.logs.log import HOUR
from somebus_sim.jobs.prediction.accuracy import accuracy
from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.predictions import first_predictions
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.support.errors import counted

_JOBS_SCORED = 5000  # the latest ones
_ROUNDING = 1  # second by which an interval may miss, since Slurm counts whole seconds
# Drift is judged on the most recent predictions. The bounds lie well beyond their sampling error.
_MOST_RECENT = 200
_FEWEST_RECENT = 50
_LEAST_COVERAGE = 0.7
_LARGEST_FALL_IN_ACCURACY = 0.15

_PROMISED_COVERAGE = 0.9
_TRUSTED_COVERAGE = 0.85  # from here on, the ranges hold about as often as they promise
_FEWEST_BATCHES = 20  # for trust; two in so many are expected to miss
_SIGNIFICANCE = 0.05  # at which too low a coverage is not put down to bad luck


def track_record(store: Store, present: Present) -> dict[str, Any]:
    """Return `schema.Accuracy`. Each job is scored by the first prediction that was made for it.

    `start_beside_slurm` takes the first for which `squeue --start` had an answer too.
    """
    was_requeued = present.log.jobs["history"] != ""
    jobs = present.log.jobs[~was_requeued]
    started = jobs[jobs["start"].notna()].nlargest(_JOBS_SCORED, "start").iloc[::-1]
    ended = jobs[jobs["run"] > 0].nlargest(_JOBS_SCORED, "end").iloc[::-1]
    # No range allows for a hold that came after it.
    waiting = jobs[(jobs["state"] == "pending") & (jobs["hold"] == "")]
    running = jobs[jobs["state"] == "running"]

    while_waiting = "state = 'pending' AND start NOT NULL"
    with_slurm = f"{while_waiting} AND slurm_start NOT NULL"
    queued = pd.concat([started, waiting])
    waits = _waits(store, queued, while_waiting, present.now)
    waits_beside_slurm = _waits(store, queued, with_slurm, present.now)
    runs = _runs(store, pd.concat([ended, running]), present.now)
    concerns = _drift(waits, "wait", "start times") + _drift(runs, "run", "run times")
    trust, verdict = _verdict(waits)
    return {
        "trust": trust,
        "verdict": verdict,
        "start": _scores(waits),
        "start_beside_slurm": _scores_beside_rival(waits_beside_slurm),
        "run": _scores_beside_rival(runs),
        "drift": bool(concerns),
        "concerns": concerns,
    }


def _waits(store: Store, jobs: pd.DataFrame, condition: str, now: float) -> pd.DataFrame:
    """Return the seconds from each prediction to the start: the actual, ours and Slurm's.

    The `actual` ones are NaN while the job waits, and `elapsed` are those until `now`.
    """
    found = _with_predictions(store, jobs.assign(actual=jobs["start"], elapsed=now), condition)
    names = {"start": "predicted", "start_low": "low", "start_high": "high", "slurm_start": "rival"}
    moments = found[["actual", "elapsed", *names]].rename(columns=names)
    # The jobs that a user submits together meet the same fate, and so are one piece of evidence.
    batch = found.groupby(["user", found["submit"] // HOUR]).ngroup()
    return moments.sub(found["made"], axis=0).assign(batch=batch)


def _runs(store: Store, jobs: pd.DataFrame, now: float) -> pd.DataFrame:
    """Return each job's run time: the actual, ours and the requested limit.

    The `actual` one is NaN while the job runs, and `elapsed` is the time since its start.
    """
    jobs = jobs.assign(actual=jobs["run"], elapsed=now - jobs["start"])
    found = _with_predictions(store, jobs, "run NOT NULL")
    names = {"run": "predicted", "run_low": "low", "run_high": "high", "time_limit": "rival"}
    return found[["actual", "elapsed", *names]].rename(columns=names)


def _with_predictions(store: Store, jobs: pd.DataFrame, condition: str) -> pd.DataFrame:
    """Join each job's first prediction that meets the condition, and keep the jobs' order."""
    predictions = first_predictions(store, jobs["job_id"].unique().tolist(), condition)
    outcomes = jobs[["job_id", "submit", "user", "time_limit", "actual", "elapsed"]]
    return outcomes.merge(predictions, on=["job_id", "submit"])


def _scores(pairs: pd.DataFrame) -> dict[str, Any]:
    errors = (pairs["predicted"] - pairs["actual"]).abs().dropna()
    ranges = _ended_ranges(pairs)
    return {
        "jobs": len(errors),
        "ranges": len(ranges),
        "coverage": _has_held(ranges).mean(),
        "median_width": (pairs["high"] - pairs["low"]).median(),
        "mean_error": errors.mean(),
        "median_error": errors.median(),
    }


def _scores_beside_rival(pairs: pd.DataFrame) -> dict[str, Any]:
    """Score us and the rival on the same jobs, unless the rival has no answer for any."""
    if pairs["rival"].notna().any():
        pairs = pairs.dropna(subset="rival")
    errors = (pairs["rival"] - pairs["actual"]).abs()
    rivals = {"rival_mean_error": errors.mean(), "rival_median_error": errors.median()}
    return _scores(pairs) | rivals


def _ended_ranges(pairs: pd.DataFrame) -> pd.DataFrame:
    """Keep the predictions whose range has ended, with the one that ended last at the bottom."""
    since_end = pairs["elapsed"] - pairs["high"]
    ranges = pairs.assign(since_end=since_end)[since_end > _ROUNDING]
    return ranges.sort_values("since_end", ascending=False, kind="stable")


def _has_held(ranges: pd.DataFrame) -> pd.Series:
    return ranges["actual"].between(ranges["low"] - _ROUNDING, ranges["high"] + _ROUNDING)


def _verdict(waits: pd.DataFrame) -> tuple[str, str]:
    """Say whether to trust the ranges of starts: `yes`, `no` or `unknown`, and why."""
    ranges = _ended_ranges(waits)
    if ranges.empty:
        return "unknown", (
            "It is too early to say whether to trust the ranges of starts. A range is judged once "
            "its end has passed, and none has yet."
        )
    has_held = _has_held(ranges)
    coverage = has_held.mean()
    finding = f"{has_held.sum():,} of {counted(len(ranges), 'job')} started within the 90% range"
    finding += f" ({coverage:.0%})"
    batches = ranges["batch"].nunique()
    if coverage >= _TRUSTED_COVERAGE and batches >= _FEWEST_BATCHES:
        return "yes", f"You can trust the ranges of starts: {finding}."

    test = binomtest(round(coverage * batches), batches, _PROMISED_COVERAGE, alternative="less")
    if coverage < _TRUSTED_COVERAGE and test.pvalue < _SIGNIFICANCE:
        early = (ranges["actual"] < ranges["low"] - _ROUNDING).sum()
        late = (~has_held).sum() - early
        return "no", (
            f"Do not rely on the ranges of starts: only {finding}. Of the others, {early:,} "
            f"started earlier, and {late:,} waited longer."
        )
    doubt = "That is too few to judge by"
    if batches < len(ranges):
        doubt += ", since jobs that were submitted together tend to start together"
    return "unknown", (
        f"It is too early to say whether to trust the ranges of starts. So far, {finding}. {doubt}."
    )


def _drift(pairs: pd.DataFrame, target: str, noun: str) -> list[str]:
    """Say how the latest predictions fall short of their 90%, or of the earlier predictions."""
    concerns = []
    has_held = _has_held(_ended_ranges(pairs)).to_numpy()
    count = _recent_count(has_held)
    if count and has_held[-count:].mean() < _LEAST_COVERAGE:
        coverage = has_held[-count:].mean()
        concerns.append(f"Only {coverage:.0%} of the last {count} {noun} lay in their 90% range.")

    known = pairs.dropna(subset="actual")
    accuracies = accuracy(known["predicted"].to_numpy(), known["actual"].to_numpy(), target)
    count = _recent_count(accuracies)
    if count:
        before = accuracies[:-count].mean()
        lately = accuracies[-count:].mean()
        if lately < before - _LARGEST_FALL_IN_ACCURACY:
            concerns.append(f"The accuracy of {noun} has fallen from {before:.2f} to {lately:.2f}.")
    return concerns


def _recent_count(scores: np.ndarray) -> int:
    """Return how many of the latest scores show a drift, or 0 if they are too few."""
    count = min(_MOST_RECENT, len(scores) // 2)
    return count if count >= _FEWEST_RECENT else 0
