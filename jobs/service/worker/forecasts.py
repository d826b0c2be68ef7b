"""Predict every job that waits or runs, and store the answers and each new prediction."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.prediction.forecasting.forecasts import predict_jobs
from somebus_sim.jobs.prediction.model import JobModel
from somebus_sim.jobs.prediction.waiting.learned import LearnedStarts
from somebus_sim.jobs.service.learning.present import Present, with_private_names
from somebus_sim.jobs.service.store import PREDICTION, TIMES, Store
from somebus_sim.jobs.service.worker.explanations import UNFORESEEN, explanations
from somebus_sim.jobs.service.worker.summaries import cluster_document
from somebus_sim.support.text import iso_time

_RUNS = ("run", "run_low", "run_high")
# A prediction stands until it moves by a tenth of the time ahead. For the first fiftieth of that
# time it takes a halving or a doubling. So the answers are steady, and the store grows slowly.
_TOLERANCE, _YOUNG, _LEAST_MOVE = 0.1, 0.02, 2.0


class Forecaster:
    """Remembers the predictions that stand."""

    def __init__(self) -> None:
        self._standing = pd.DataFrame(columns=[*PREDICTION, "note"])

    def publish(self, store: Store, present: Present, model: JobModel) -> None:
        """Replace the store's answers, all at once."""
        jobs = present.log.jobs[present.log.jobs["end"].isna()].drop_duplicates(
            "job_id", keep="last"
        )
        said = present.log.queue_state(jobs)
        found = _predictions(present, model, jobs, said)
        old = self._standing.set_index("job_id").reindex(jobs["job_id"]).set_axis(jobs.index)
        stands = _stands(old, found, present.now)
        for name in ("made", *TIMES, *_RUNS):
            found[name] = found[name].mask(stands, old[name].astype(float))
        answers = _answers(present, jobs, found.assign(**explanations(present, jobs, said, found)))
        issued = found.loc[~stands & found[["start", "run"]].notna().any(axis=1), list(PREDICTION)]
        learned = {
            "run": model.name == "auto",
            "start": isinstance(model.start_model, LearnedStarts),
        }
        documents = {
            "cluster": cluster_document(present, jobs, found),
            "forecast": {"now": present.now, "learned": learned, "jobs": model.jobs},
        }
        with store.transaction():
            marks = ", ".join("?" * len(PREDICTION))
            rows = issued.astype(object).to_numpy().tolist()  # SQLite stores NaN as NULL
            store.sql.executemany(f"INSERT OR IGNORE INTO predictions VALUES ({marks})", rows)
            store.sql.execute("DELETE FROM answers")
            store.sql.executemany("INSERT INTO answers VALUES (?, ?, ?, ?)", answers)
            store.put(documents)
        self._standing = found


def _predictions(
    present: Present, model: JobModel, jobs: pd.DataFrame, said: pd.DataFrame
) -> pd.DataFrame:
    """Return `PREDICTION` for each job, in Unix times and seconds, with its `note` and `why`."""
    found = jobs[["job_id", "submit", "state"]].assign(
        made=present.now,
        slurm_start=said["expected_start"],
        model=f"{model.name} {model.trained_until:.0f}",
        **dict.fromkeys([*TIMES, *_RUNS], np.nan),
        note="",
        why="",
    )
    if jobs.empty:
        return found
    log = _for_the_model(present.log, jobs, said)
    table = predict_jobs(model, log, now=present.now, config=present.site.settings)
    table = table.set_axis(log.jobs.index[log.jobs["end"].isna()]).loc[jobs.index]
    times = {name: (table[name] - pd.Timestamp(0, tz="UTC")).dt.total_seconds() for name in TIMES}
    return found.assign(**times, **table[[*_RUNS, "note", "why"]])


def _for_the_model(log: JobLog, jobs: pd.DataFrame, said: pd.DataFrame) -> JobLog:
    """Set aside the jobs whose start cannot, or must not, be predicted.

    The start of a job that depends on another user's would tell when that one ends.
    """
    owners = dict(
        zip(jobs["job_id"].str.replace(r"\D.*", "", regex=True), jobs["user"], strict=True)
    )
    is_foreign = [
        any(owners.get(number, user) != user for number in re.findall(r":(\d+)", dependency))
        for dependency, user in zip(said["dependency"], jobs["user"], strict=True)
    ]
    rows = jobs.index[said["reason"].astype(str).str.match(UNFORESEEN) | np.array(is_foreign)]
    table, queue = with_private_names(log.jobs), log.queue.copy()
    table.loc[rows, "hold"] = table.loc[rows, "hold"].replace("", "not eligible")
    if len(rows):
        is_aside = queue["job_id"].isin(jobs["job_id"][rows])
        queue["dependency"], queue["throttle"] = (
            queue["dependency"].mask(is_aside, ""),
            queue["throttle"].mask(is_aside),
        )
    return replace(log, jobs=table, queue=queue)


def _stands(old: pd.DataFrame, new: pd.DataFrame, now: float) -> pd.Series:
    alike = ["submit", "state", "note", "model"]
    stands = (old[alike].astype(object) == new[alike].astype(object)).all(axis=1)
    stands &= old["slurm_start"].notna() | new["slurm_start"].isna()
    age = now - old["made"].astype(float)
    for name in ("start", "finish"):
        before, after = old[name].astype(float) - now, new[name] - now
        is_near = (before - after).abs() <= np.maximum(_TOLERANCE * after, _LEAST_MOVE)
        is_young = (age < _YOUNG * before) & (after / before).between(0.5, 2)
        is_same = (before == after) | (before.isna() & after.isna())
        stands &= ((is_near | is_young) & (before >= 0)) | is_same
    return stands


def _answers(
    present: Present, jobs: pd.DataFrame, found: pd.DataFrame
) -> list[tuple[str, str, str, str]]:
    """Return the rows of the store's `answers`."""
    zone, rows = present.log.timezone, []
    for job, user in zip(found.to_dict("records"), jobs["user"], strict=True):
        body = {name: iso_time(job[name], zone) for name in (*TIMES, "slurm_start")}
        body |= {
            "predicted_at": iso_time(job["made"], zone),
            "cause": job["cause"],
            "why": job["why"],
        }
        rows.append((job["job_id"], user, job["state"].upper(), json.dumps(body)))
    return rows
