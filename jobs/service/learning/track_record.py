"""Score the stored predictions against what happened, beside Slurm's and the users' own."""

from typing import Any

import pandas as pd

from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.prediction.accuracy import accuracy
from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.predictions import first_predictions

_JOBS_SCORED = 5000  # the latest ones
_ROUNDING = 1  # second by which an interval may miss, since Slurm counts whole seconds
# Drift is judged on the most recent predictions. The bounds lie well beyond their sampling error.
_MOST_RECENT = 200
_FEWEST_RECENT = 50
_LEAST_COVERAGE = 0.7
_LARGEST_FALL_IN_ACCURACY = 0.15


def track_record(store: Store, log: JobLog) -> dict[str, Any]:
    """Return `schema.Accuracy`. Each job is scored by the first prediction that was made for it.

    `start_beside_slurm` takes the first for which `squeue --start` had an answer too.
    """
    was_requeued = log.jobs["history"] != ""
    jobs = log.jobs[log.jobs["start"].notna() & ~was_requeued]
    started = jobs.nlargest(_JOBS_SCORED, "start").iloc[::-1]
    ended = jobs[jobs["run"] > 0].nlargest(_JOBS_SCORED, "end").iloc[::-1]

    while_waiting = "state = 'pending' AND start NOT NULL"
    waits = _waits(store, started, while_waiting)
    waits_beside_slurm = _waits(store, started, f"{while_waiting} AND slurm_start NOT NULL")
    runs = _runs(store, ended)
    concerns = _drift(waits, "wait", "start times") + _drift(runs, "run", "run times")
    return {
        "start": _scores(waits),
        "start_beside_slurm": _scores_beside_rival(waits_beside_slurm),
        "run": _scores_beside_rival(runs),
        "drift": bool(concerns),
        "concerns": concerns,
    }


def _waits(store: Store, jobs: pd.DataFrame, condition: str) -> pd.DataFrame:
    """Return the seconds from each prediction to the start: the actual, ours and Slurm's."""
    found = _with_predictions(store, jobs.assign(actual=jobs["start"]), condition)
    names = {"start": "predicted", "start_low": "low", "start_high": "high", "slurm_start": "rival"}
    moments = found[["actual", *names]].rename(columns=names)
    return moments.sub(found["made"], axis=0)


def _runs(store: Store, jobs: pd.DataFrame) -> pd.DataFrame:
    """Return each job's run time: the actual, ours and the requested limit."""
    found = _with_predictions(store, jobs.assign(actual=jobs["run"]), "run NOT NULL")
    names = {"run": "predicted", "run_low": "low", "run_high": "high", "time_limit": "rival"}
    return found[["actual", *names]].rename(columns=names)


def _with_predictions(store: Store, jobs: pd.DataFrame, condition: str) -> pd.DataFrame:
    """Join each job's first prediction that meets the condition, and keep the jobs' order."""
    predictions = first_predictions(store, jobs["job_id"].unique().tolist(), condition)
    outcomes = jobs[["job_id", "submit", "time_limit", "actual"]]
    return outcomes.merge(predictions, on=["job_id", "submit"])


def _scores(pairs: pd.DataFrame) -> dict[str, Any]:
    errors = (pairs["predicted"] - pairs["actual"]).abs()
    return {
        "jobs": len(pairs),
        "coverage": _coverage(pairs),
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


def _coverage(pairs: pd.DataFrame) -> float:
    return pairs["actual"].between(pairs["low"] - _ROUNDING, pairs["high"] + _ROUNDING).mean()


def _drift(pairs: pd.DataFrame, target: str, noun: str) -> list[str]:
    """Say how the latest predictions fall short of their 90%, or of the earlier predictions."""
    count = min(_MOST_RECENT, len(pairs) // 2)
    if count < _FEWEST_RECENT:
        return []
    concerns = []
    coverage = _coverage(pairs.tail(count))
    if coverage < _LEAST_COVERAGE:
        concerns.append(f"Only {coverage:.0%} of the last {count} {noun} lay in their 90% range.")
    accuracies = accuracy(pairs["predicted"].to_numpy(), pairs["actual"].to_numpy(), target)
    before = accuracies[:-count].mean()
    lately = accuracies[-count:].mean()
    if lately < before - _LARGEST_FALL_IN_ACCURACY:
        concerns.append(f"The accuracy of {noun} has fallen from {before:.2f} to {lately:.2f}.")
    return concerns
