"""Score the stored predictions against what happened, beside Slurm's and the users' own."""

import json
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.service.store import Store

_JOBS_SCORED = 5000
_FLOOR = 10.0  # seconds; shorter times count as equal
_RECENT, _FEWEST_RECENT = 200, 50
_LEAST_COVERAGE, _MOST_LOST_ACCURACY = 0.7, 0.15
# With min(), SQLite takes the other columns from the row that has the minimum.
_FIRST = """SELECT p.*, min(made) FROM json_each(?) JOIN predictions p ON job_id = value
WHERE {} GROUP BY job_id, submit"""


def accuracies(predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return the shorter of each two times over the longer."""
    both = np.maximum([predicted, actual], _FLOOR)
    return both.min(axis=0) / both.max(axis=0)


def track_record(store: Store, log: JobLog) -> dict[str, Any]:
    """Score each of the latest jobs by the first prediction that was made for it.

    `start_beside_slurm` takes the first for which `squeue --start` had an answer too.
    """
    jobs = log.jobs[log.jobs["start"].notna() & (log.jobs["history"] == "")]  # not the requeued
    started, ended = (
        jobs.nlargest(_JOBS_SCORED, "start"),
        jobs[jobs["run"] > 0].nlargest(_JOBS_SCORED, "end"),
    )
    waiting = "state = 'pending' AND start NOT NULL"
    starts = _paired(store, started, waiting, "start")
    beside = _paired(store, started, f"{waiting} AND slurm_start NOT NULL", "start")
    runs = _paired(store, ended, "run NOT NULL", "run")
    concerns = _drift(starts, "start times") + _drift(runs, "run times")
    return {
        "start": _scores(starts),
        "start_beside_slurm": _scores(beside, "slurm_start"),
        "run": _scores(runs, "time_limit"),
        "drift": bool(concerns),
        "concerns": concerns,
    }


def _paired(store: Store, jobs: pd.DataFrame, condition: str, target: str) -> pd.DataFrame:
    """Return the `actual`, `predicted`, `low` and `high` seconds, in the order of the outcomes."""
    ids = json.dumps(jobs["job_id"].unique().tolist())
    made = pd.read_sql_query(_FIRST.format(condition), store.sql, params=[ids])
    made = made.drop(columns=["state", "model"]).set_index("job_id").astype(float).reset_index()
    known = jobs[["job_id", "submit", "time_limit"]].assign(actual=jobs[target])[::-1]
    pairs = known.merge(made.astype({"job_id": known["job_id"].dtype}), on=["job_id", "submit"])
    names = {target: "predicted", f"{target}_low": "low", f"{target}_high": "high"}
    pairs = pairs.rename(columns=names)
    if target == "start":
        times = ["actual", "slurm_start", *names.values()]
        pairs[times] = pairs[times].sub(pairs["made"], axis=0)
    return pairs


def _scores(pairs: pd.DataFrame, rival: str | None = None) -> dict[str, Any]:
    pairs = pairs.dropna(subset=rival) if rival and pairs[rival].notna().any() else pairs
    found = {"jobs": len(pairs), "coverage": _is_covered(pairs).mean()}
    for prefix, column in (("", "predicted"), ("rival_", rival)):
        if column is not None:
            errors = (pairs[column] - pairs["actual"]).abs()
            found |= {
                f"{prefix}mean_error": errors.mean(),
                f"{prefix}median_error": errors.median(),
            }
    return found


def _is_covered(pairs: pd.DataFrame) -> pd.Series:
    return pairs["actual"].between(
        pairs["low"] - 1, pairs["high"] + 1
    )  # Slurm counts whole seconds


def _drift(pairs: pd.DataFrame, what: str) -> list[str]:
    """Say how the latest predictions fall short of their promise, or of the earlier ones."""
    count = min(_RECENT, len(pairs) // 2)
    if count < _FEWEST_RECENT:
        return []
    scores = accuracies(pairs["predicted"].to_numpy(), pairs["actual"].to_numpy())
    before, lately, covered = (
        scores[:-count].mean(),
        scores[-count:].mean(),
        _is_covered(pairs)[-count:].mean(),
    )
    concerns = {
        f"Only {covered:.0%} of the last {count} {what} lay in their 90% range.": covered
        < _LEAST_COVERAGE,
        f"The accuracy of {what} has fallen from {before:.2f} to {lately:.2f}.": lately
        < before - _MOST_LOST_ACCURACY,
    }
    return [text for text, holds in concerns.items() if holds]
