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
from somebus_sim.jobs.prediction.model import JobModel, load_job_model, retrained, train_job_model
from somebus_sim.jobs.prediction.predictors import PREDICTORS
from somebus_sim.jobs.prediction.similar import runs_named
from somebus_sim.support.errors import InputError, check_integer, warn
from somebus_sim.support.outputs import StrPath
from somebus_sim.support.running.runner import Runner

_STALE = 3600  # seconds after its last event at which a log counts as out of date
_INHERITED = ("name", "partition", "qos", "account", "memory", "gpus", "executable_size")


@dataclass(frozen=True, kw_only=True)
class JobRequest:
    """A job that is about to be submitted.

    Fields that are left out are taken from the user's most recent similar job.

    Attributes:
        time_limit: Seconds, or text such as `2:00:00`, `1-00:00:00`, `90m` or `unlimited`.
        memory: Megabytes in all, or text such as `512M` or `4G`.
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

    def stated(self) -> dict[str, Any]:
        """Check and return the fields that were given. The limit is in seconds, NaN for none."""
        values = {name: value for name, value in vars(self).items() if value is not None}
        for name, value in values.items():
            if name == "time_limit":
                endless = str(value).lower() == "unlimited"
                values[name] = np.nan if endless else typed_duration("the time limit", value)
                if isinstance(value, str) and value.isdecimal() and int(value) < 600:
                    warn(f"the time limit is read as {value} seconds; for minutes write {value}m")
            elif name in ("processors", "gpus"):
                values[name] = check_integer(name, value, int(name == "processors"), 10**9)
            elif name == "memory":
                values[name] = typed_megabytes(name, value)
            else:
                values[name] = str(value)
        return values


@dataclass(frozen=True)
class Snapshot:
    """A trained model, and a log as it stood at the Unix time `now`."""

    model: JobModel
    log: JobLog
    now: float

    @classmethod
    def for_advice(cls, model: JobModel | StrPath | None, *others: Any) -> Self:
        """Call `of`, but require an `auto` model, the only kind that predicts distributions."""
        snapshot = cls.of("auto" if model is None else model, *others)
        if snapshot.model.name != "auto":
            raise InputError(f"advice needs an auto model, not {snapshot.model.name}")
        return snapshot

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
        log, runner = as_log(log), Runner(workers)
        last = log.last_event
        moment = last if now is None else moment_in(log, now)
        log = log.as_of(moment)
        if log.jobs.empty:
            raise InputError(f"--now is {log.clock(moment)}, before the log's first job")
        if not isinstance(model, JobModel):
            if str(model).lower() in PREDICTORS and not Path(model).is_file():
                model = train_job_model(log, str(model), seed=seed, workers=runner.workers)
            else:
                model = load_job_model(model)
        # A log that names no cluster may be of any.
        are_named = all([*model.clusters, *log.clusters])
        is_elsewhere = are_named and set(model.clusters).isdisjoint(log.clusters)
        if now is not None and not is_elsewhere and model.trained_until > moment + 1:
            warn("the model knows jobs that ended after --now, so it is trained again without them")
            model = retrained(model, log, runner)
        ending = f"the log ends at {log.clock(last)}"
        if now is None and time.time() - last > _STALE:
            warn(f"{ending}, so the answers are for then; export it again, or set --now")
        if moment - last > _STALE:
            warn(f"{ending}, so it misses what happened between then and --now")
        if is_elsewhere:
            warn(f"the model was trained on another cluster ({', '.join(model.clusters)})")
        if log.scored.sum() < FEWEST_JOBS:
            warn(
                "the log has few finished jobs; an export of several weeks gives the history that "
                "predictions rest on"
            )
        return cls(model, log, moment)

    def complete(self, request: JobRequest) -> pd.DataFrame:
        """Return the request as `completed` does, submitted now."""
        return completed(self.log, request, self.now)

    def require_application(self, request: JobRequest) -> None:
        """Raise `InputError` if the request names an application that has no finished run."""
        finished = self.log.jobs[self.log.scored]
        if request.name is not None and runs_named(finished, str(request.name)).empty:
            if (finished["name"] == "").all():
                raise InputError("the log names no jobs; leave out --name")
            raise InputError(
                f"the log has no finished run of {request.name!r}, and this advice needs a few; "
                "leave out --name to judge by the user's other jobs"
            )

    def timeline(self, requests: pd.DataFrame, since: float = -np.inf) -> Timeline:
        """Return the log's timeline with `requests` appended, as if each were submitted now."""
        probes = requests.assign(submit=np.floor(self.now) + 1, history="")
        probes[["start", "end", "wait", "run", "allocated"]] = np.nan
        return Timeline.of(self.log, probes, since)

    def distributions(
        self, requests: pd.DataFrame, logged: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Return quantiles in seconds, by target, for `requests` as if each were submitted now.

        `logged` may name rows of the log. Their quantiles follow those of the requests, and are
        predicted from the features that they had at their real submission.
        """
        timeline = self.timeline(requests, self.model.predictor.reads_jobs_since)
        rows = np.arange(timeline.logged, len(timeline.jobs))
        rows = rows if logged is None else np.concatenate([rows, logged])
        asked = np.full(len(rows), np.floor(self.now) + 1)
        return self.model.predictor.distributions(timeline, rows, asked)


def completed(log: JobLog, request: JobRequest, now: float) -> pd.DataFrame:
    """Return the request as a one-row job table, with its gaps filled from a similar job."""
    jobs, stated = log.jobs, request.stated()
    if len(log.clusters) > 1:
        raise InputError(f"a new job needs one --cluster of {', '.join(log.clusters)}")
    named = [("user", stated["user"])]
    if "partition" in stated:
        named += [("partition", each) for each in partitions_in(stated["partition"])]
    for name, value in named:
        if not (jobs[name] == value).any():
            warn(f"the log has no job with the {name} {value!r}, so the answer is rough")
    alike = jobs[jobs["user"] == stated["user"]]
    for name in ("name", "partition", "processors", "time_limit"):
        if name in stated and (same := alike[name] == stated[name]).any():
            alike = alike[same]
    if len(alike):
        usual = alike.iloc[-1][[*_INHERITED, "processors", "time_limit"]].to_dict()
    else:
        usual = {name: jobs[name].mode()[0] for name in ("partition", "qos")}
        if "processors" not in stated:
            raise InputError(f"{stated['user']!r} has no jobs in the log, so give --processors")
    job = {**usual, **stated, "job_id": "new", "state": "new", "cluster": log.clusters[0]}
    size = log.size(job["cluster"])
    if job["processors"] > size:
        if job["cluster"] in log.processors:
            raise InputError(f"the machine has {size:,} processors, so the job cannot start")
        warn(f"the log's peak use is {size:,} processors, so the job may never start")
    return job_table(pd.DataFrame([job | {"submit": now}]))
