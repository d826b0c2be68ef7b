"""Predict every job that waits or runs, and store the answers and each new prediction.

A prediction is not replaced at every poll. It stands until a new one differs clearly from it. So
the answers are steady, and the store grows slowly.
"""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.formats.slurm import placeholder_of
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.prediction.forecasting.forecasts import predict_jobs
from somebus_sim.jobs.prediction.model import JobModel
from somebus_sim.jobs.prediction.waiting.learned import LearnedStarts
from somebus_sim.jobs.service.learning.model import with_private_names
from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.predictions import add_predictions, replace_answers
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.jobs.service.store.schema import PREDICTION, RUN_TIMES, TIMES
from somebus_sim.jobs.service.worker.explanations import explain_waits, lasting_holds
from somebus_sim.jobs.service.worker.loads import Loads
from somebus_sim.support.text import iso_time

# A prediction stands while it moves by less than this share of the time ahead, or by seconds.
_TOLERANCE = 0.1
_NEGLIGIBLE_SECONDS = 2.0
# For this share of the time ahead it is young, and stands unless it halves or doubles.
_YOUNG_SHARE = 0.02
_EPOCH = pd.Timestamp(0, tz="UTC")


class Forecaster:
    """Renews the store's answers, and remembers the predictions that stand."""

    def __init__(self) -> None:
        self._standing = pd.DataFrame(columns=[*PREDICTION, "note"])

    def publish(self, store: Store, present: Present, model: JobModel) -> pd.Series:
        """Predict the jobs of the `present`, and replace all of the answers at once.

        Returns:
            The Unix time of each job's start, by its row in the log.
        """
        log = present.log
        jobs = log.jobs[log.jobs["end"].isna()].drop_duplicates("job_id", keep="last")
        jobs = jobs.join(log.queue_state(jobs))
        holds = lasting_holds(present.site.rules, jobs)
        predictions = _predict(present, model, jobs, holds != "")

        old = self._standing.set_index("job_id").reindex(jobs["job_id"]).set_axis(jobs.index)
        stands = _still_stands(old, predictions, present.now)
        for name in ("made", *TIMES, *RUN_TIMES):
            predictions[name] = predictions[name].mask(stands, old[name].astype(float))
        has_times = predictions["start"].notna() | predictions["run"].notna()

        loads = Loads(present, jobs)
        forecasts = jobs.join(predictions[["note", "why", "finish"]])
        reasons = explain_waits(present, forecasts, holds, loads)
        shown = _from_now_on(predictions, present.now).assign(user=jobs["user"], **reasons)
        answers = _answers(shown, log.timezone)
        learned = {
            "run": model.name == "auto",
            "start": isinstance(model.start_model, LearnedStarts),
        }
        documents = {
            "cluster": loads.document(predictions),
            "forecast": {
                "now": present.now,
                "learned": learned,
                "jobs": model.jobs,
                "left_out": present.site.settings.left_out if present.site.settings else (),
                "cluster": present.site.rules.general.get("clustername", ""),
            },
        }
        with store.transaction():
            add_predictions(store, predictions[has_times & ~stands])
            replace_answers(store, answers)
            store.put(documents)
        self._standing = predictions
        return predictions["start"].astype(float)


def _predict(
    present: Present, model: JobModel, jobs: pd.DataFrame, is_stuck: pd.Series
) -> pd.DataFrame:
    """Return for each job the columns `PREDICTION`, and the `note` and `why` of `predict_jobs`."""
    predictions = jobs[["job_id", "submit", "state"]].assign(
        made=present.now,
        slurm_start=jobs["expected_start"],
        model=f"{model.name} {model.trained_until:.0f}",
    )
    if jobs.empty:
        return predictions.assign(note="", why="", **dict.fromkeys([*TIMES, *RUN_TIMES], np.nan))
    log = _log_for_the_model(present.log, jobs[is_stuck | _depends_on_another_user(jobs)])
    found = predict_jobs(model, log, now=present.now, config=present.site.settings)
    found.index = log.jobs.index[log.jobs["end"].isna()]
    for name in TIMES:
        found[name] = (found[name] - _EPOCH).dt.total_seconds()
    return predictions.join(found[[*TIMES, *RUN_TIMES, "note", "why"]])


def _log_for_the_model(log: JobLog, withheld: pd.DataFrame) -> JobLog:
    """Hide the job names, and hold the jobs whose start cannot, or must not, be predicted."""
    table = with_private_names(log.jobs)
    table.loc[withheld.index, "hold"] = withheld["hold"].replace("", "not eligible")
    queue = log.queue.copy()
    is_withheld = queue["job_id"].isin(withheld["job_id"])
    queue.loc[is_withheld, "dependency"] = ""
    queue.loc[is_withheld, "throttle"] = np.nan
    return replace(log, jobs=table, queue=queue)


def _depends_on_another_user(jobs: pd.DataFrame) -> np.ndarray:
    """Find the jobs whose start would tell their user when another user's job ends."""
    numbers = jobs["job_id"].str.replace(r"\D.*", "", regex=True)
    owners = dict(zip(numbers, jobs["user"], strict=True))
    # A component of a heterogeneous job also goes by a number of its own.
    owners |= dict(zip(jobs["job_id"].map(placeholder_of), jobs["user"], strict=True))
    found = []
    for dependency, user in zip(jobs["dependency"], jobs["user"], strict=True):
        parents = re.findall(r":(\d+)", dependency)
        found.append(any(owners.get(parent, user) != user for parent in parents))
    return np.array(found, bool)


def _still_stands(old: pd.DataFrame, new: pd.DataFrame, now: float) -> pd.Series:
    """Say for which jobs the old prediction is as good as the new one."""
    circumstances = ["submit", "state", "note", "model"]
    stands = (old[circumstances].astype(object) == new[circumstances].astype(object)).all(axis=1)
    # Slurm's first estimate is stored with a new prediction, so that the two can be compared.
    stands &= old["slurm_start"].notna() | new["slurm_start"].isna()
    age = now - old["made"].astype(float)
    for name in ("start", "finish"):
        old_ahead = old[name].astype(float) - now
        new_ahead = new[name] - now
        tolerance = np.maximum(_TOLERANCE * new_ahead, _NEGLIGIBLE_SECONDS)
        is_near = (old_ahead - new_ahead).abs() <= tolerance
        is_young = (age < _YOUNG_SHARE * old_ahead) & (new_ahead / old_ahead).between(0.5, 2)
        is_overdue = old_ahead < 0
        is_same = (old_ahead == new_ahead) | (old_ahead.isna() & new_ahead.isna())
        stands &= is_same | ((is_near | is_young) & ~is_overdue)
    return stands


def _from_now_on(predictions: pd.DataFrame, now: float) -> pd.DataFrame:
    """Cut off the part of each range that has passed since its prediction was made."""
    shown = predictions.copy()
    is_waiting = predictions["state"] == "pending"
    for name in TIMES:
        is_ahead = is_waiting | name.startswith("finish")
        shown[name] = shown[name].mask(is_ahead & (shown[name] < now), now)
    return shown


def _answers(predictions: pd.DataFrame, zone: str) -> list[tuple[str, str, str, str]]:
    """Return the rows of the store's table `answers`."""
    rows = []
    for job in predictions.to_dict("records"):
        body = {name: iso_time(job[name], zone) for name in (*TIMES, "slurm_start")}
        body["predicted_at"] = iso_time(job["made"], zone)
        body["cause"] = job["cause"]
        body["why"] = job["why"]
        rows.append((job["job_id"], job["user"], job["state"], json.dumps(body)))
    return rows
