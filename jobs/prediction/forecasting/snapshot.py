"""The state of a cluster at one moment, from which forecasts and advice are made."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.inspection import FEWEST_JOBS, as_log, moment_in
from somebus_sim.jobs.logs.log import JobLog, job_table, partitions_in
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.logs.values.quantities import typed_duration, typed_megabytes
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.forecasting.capacity import Demand, capacity_of, partition_phrase
from somebus_sim.jobs.prediction.model import JobModel, load_job_model, retrained, train_job_model
from somebus_sim.jobs.prediction.predictors import PREDICTORS
from somebus_sim.jobs.prediction.similar import closest_job, runs_named
from somebus_sim.support.errors import InputError, check_integer, warn
from somebus_sim.support.outputs import StrPath
from somebus_sim.support.running.runner import Runner

_STALE = 3600  # seconds after its last event at which a log counts as out of date
_LARGEST_COUNT = 10**9  # of processors or GPUs
_PROBABLY_MINUTES = 600  # a bare limit below this many seconds was probably meant as minutes
_JOBS_THAT_SHOW_CAPACITY = 1000  # with fewer, a partition may never have been full
# The columns that a request takes from a similar job, unless it states them.
_INHERITED = [
    "name",
    "processors",
    "time_limit",
    "partition",
    "qos",
    "account",
    "memory",
    "gpus",
    "executable_size",
]


@dataclass(frozen=True, kw_only=True)
class JobRequest:
    """A job that is about to be submitted.

    Fields that are left out are taken from the user's most recent similar job.

    Attributes:
        time_limit: Seconds, or text such as `2:00:00`, `1-00:00:00`, `90m` or `unlimited`.
        memory: Megabytes in all, or text such as `512M` or `4G`.
        gpu_type, constraints: As Slurm spells them, such as `a100` and `intel&ib`. They count only
            together with the cluster's settings.
    """

    user: str
    processors: int | None = None
    time_limit: float | str | None = None
    partition: str | None = None
    name: str | None = None
    qos: str | None = None
    account: str | None = None
    memory: float | str | None = None
    gpus: int | None = None
    gpu_type: str | None = None
    constraints: str | None = None

    def stated(self) -> dict[str, Any]:
        """Check and return the fields that were given. The limit is in seconds, NaN for none."""
        return {
            name: _checked(name, value) for name, value in vars(self).items() if value is not None
        }


def _checked(field: str, value: Any) -> Any:
    if field == "time_limit":
        return _limit_in_seconds(value)
    if field == "processors":
        return check_integer(field, value, 1, _LARGEST_COUNT)
    if field == "gpus":
        return check_integer(field, value, 0, _LARGEST_COUNT)
    if field == "memory":
        return typed_megabytes(field, value)
    if field == "gpu_type":
        return str(value).lower()  # as in the job table
    return str(value)


def _limit_in_seconds(limit: float | str) -> float:
    if str(limit).lower() == "unlimited":
        return np.nan
    seconds = typed_duration("the time limit", limit)
    if isinstance(limit, str) and limit.isdecimal() and seconds < _PROBABLY_MINUTES:
        warn(f"the time limit is read as {limit} seconds; for minutes write {limit}m")
    return seconds


@dataclass(frozen=True)
class Snapshot:
    """A trained model, and a log as it stood at the Unix time `now`."""

    model: JobModel
    log: JobLog
    now: float

    @classmethod
    def of(
        cls,
        model: JobModel | StrPath,
        log: JobLog | LogFiles,
        now: str | float | None,
        seed: int = 0,
        workers: int | None = None,
    ) -> Self:
        """Cut the log at `now`, load the model, and warn of whatever weakens its predictions.

        A model that is given by name is trained on what was known at `now`. So is one that has
        learned what happened on this cluster after `now`.
        """
        whole_log = as_log(log)
        runner = Runner(workers)
        moment = whole_log.last_event if now is None else moment_in(whole_log, now)
        log = whole_log.as_of(moment)
        if log.jobs.empty:
            raise InputError(f"`now=` is {log.clock(moment)}, before the log's first job")

        model = _loaded_or_trained(model, log, seed, runner)
        if _is_of_another_cluster(model, log):
            warn(f"the model was trained on another cluster ({', '.join(model.clusters)})")
        elif now is not None and model.trained_until > moment + 1:
            warn(
                "the model knows jobs that ended after `now=`, so it is trained again without them"
            )
            model = retrained(model, log, runner)

        _warn_if_stale(whole_log, None if now is None else moment)
        if log.scored.sum() < FEWEST_JOBS:
            warn(
                "the log has few finished jobs; an export of several weeks gives the history that "
                "predictions rest on"
            )
        return cls(model, log, moment)

    @classmethod
    def for_advice(
        cls,
        model: JobModel | StrPath | None,
        log: JobLog | LogFiles,
        now: str | float | None,
        seed: int,
        workers: int | None,
    ) -> Self:
        """Call `of`, but require an `auto` model, the only kind that predicts distributions."""
        snapshot = cls.of("auto" if model is None else model, log, now, seed, workers)
        if snapshot.model.name != "auto":
            raise InputError(f"advice needs an auto model, not {snapshot.model.name}")
        return snapshot

    def complete(self, request: JobRequest) -> pd.DataFrame:
        """Return the request as `completed` does, submitted now. Warn if it may never start."""
        job = completed(self.log, request, self.now)
        excess, _ = self.excess(request, job)
        if excess:
            warn(f"the job may never start: {excess}")
        return job

    def excess(self, request: JobRequest, job: pd.DataFrame) -> tuple[str, bool]:
        """Return a clause if a request states more than its partitions have ever given, or "".

        The second result says whether they have run enough jobs for that to show their capacity.
        """
        stated = request.stated()
        demand = Demand(
            processors=stated.get("processors", 1),
            nodes=1,
            gpus=stated.get("gpus", 0),
            memory=stated.get("memory", 0),
            time_limit=stated.get("time_limit", 0),
        )
        size = self.log.size(job["cluster"].iloc[0])
        clauses = []
        is_sure = True
        for name in partitions_in(job["partition"].iloc[0]):
            capacity = capacity_of(self.log.jobs, size, name)
            clauses.append(capacity.excess(demand, partition_phrase(name)))
            is_sure &= capacity.jobs >= _JOBS_THAT_SHOW_CAPACITY
        return clauses[0] if all(clauses) else "", is_sure

    def require_application(self, request: JobRequest) -> None:
        """Raise `InputError` if the request names an application that has no finished run."""
        finished = self.log.jobs[self.log.scored]
        if request.name is None or not runs_named(finished, str(request.name)).empty:
            return
        if (finished["name"] == "").all():
            raise InputError("the log names no jobs; leave out `name=`")
        raise InputError(
            f"the log has no finished run of {request.name!r}, and this advice needs a few; "
            "leave out `name=` to judge by the user's other jobs"
        )

    def distributions(
        self, requests: pd.DataFrame, logged: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Return quantiles in seconds, by target, for `requests` as if each were submitted now.

        `logged` may name rows of the log. Their quantiles follow those of the requests, and are
        predicted from the features that they had at their real submission.
        """
        predictor = self.model.predictor
        timeline = Timeline.with_requests(self.log, requests, self.now, predictor.reads_jobs_since)
        rows = np.arange(timeline.logged, len(timeline.jobs))
        if logged is not None:
            rows = np.concatenate([rows, logged])
        asked = np.full(len(rows), np.floor(self.now) + 1)
        return predictor.distributions(timeline, rows, asked)


def _loaded_or_trained(
    model: JobModel | StrPath, log: JobLog, seed: int, runner: Runner
) -> JobModel:
    if isinstance(model, JobModel):
        return model
    if str(model).lower() in PREDICTORS and not Path(model).is_file():
        return train_job_model(log, str(model), seed=seed, workers=runner.workers)
    return load_job_model(model)


def _is_of_another_cluster(model: JobModel, log: JobLog) -> bool:
    # A log that names no cluster may be of any.
    are_all_named = all([*model.clusters, *log.clusters])
    return are_all_named and set(model.clusters).isdisjoint(log.clusters)


def _warn_if_stale(log: JobLog, stated_now: float | None) -> None:
    last_event = log.last_event
    ending = f"the log ends at {log.clock(last_event)}"
    if stated_now is None:
        if time.time() - last_event > _STALE:
            warn(f"{ending}, so the answers are for then; export it again, or set `now=`")
    elif stated_now - last_event > _STALE:
        warn(f"{ending}, so it misses what happened between then and `now=`")


def completed(log: JobLog, request: JobRequest, now: float) -> pd.DataFrame:
    """Return the request as a one-row job table, with its gaps filled from a similar job."""
    stated = request.stated()
    if len(log.clusters) > 1:
        raise InputError(f"a new job needs one `cluster=` of {', '.join(log.clusters)}")
    _warn_if_unseen(log, "user", [stated["user"]])
    if "partition" in stated:
        _warn_if_unseen(log, "partition", partitions_in(stated["partition"]))

    similar_job = closest_job(log.jobs, stated)
    if similar_job is not None:
        job = similar_job[_INHERITED].to_dict() | _inherited_wishes(similar_job, stated)
    elif "processors" in stated:
        job = {column: log.jobs[column].mode()[0] for column in ("partition", "qos")}
    else:
        raise InputError(f"{stated['user']!r} has no jobs in the log, so give `processors=`")
    job.update(stated, job_id="new", state="new", cluster=log.clusters[0], submit=now)

    size = log.size(job["cluster"])
    if job["processors"] > size and job["cluster"] in log.processors:
        raise InputError(f"the machine has {size:,} processors, so the job cannot start")
    return job_table(pd.DataFrame([job]))


def _inherited_wishes(similar_job: pd.Series, stated: dict[str, Any]) -> dict[str, str]:
    """Return what a similar job asked of its nodes, as far as that can hold for a request too."""
    if stated.get("partition", similar_job["partition"]) != similar_job["partition"]:
        return {}
    wishes = {"constraints": similar_job["constraints"]}
    if stated.get("gpus") != 0:
        wishes["gpu_type"] = similar_job["gpu_type"]
    return wishes


def _warn_if_unseen(log: JobLog, column: str, values: list[str]) -> None:
    for value in values:
        if not (log.jobs[column] == value).any():
            warn(f"the log has no job with the {column} {value!r}, so the answer is rough")
