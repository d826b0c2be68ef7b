"""Say whether a job could run, when it would, and which change would finish it sooner."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.advice.risk import check_risk
from somebus_sim.jobs.logs.log import job_table
from somebus_sim.jobs.prediction.forecasting.snapshot import Snapshot
from somebus_sim.jobs.prediction.model import JobModel
from somebus_sim.jobs.prediction.quantiles import LOW, quantile_at, sum_of
from somebus_sim.jobs.prediction.waiting.base import simulated_waits
from somebus_sim.jobs.prediction.waiting.queues import Queue
from somebus_sim.jobs.scheduler.obstacles import obstacles
from somebus_sim.jobs.service.learning.model import starts_of, with_private_names
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.jobs.service.store.schema import TIMES
from somebus_sim.jobs.service.worker.alternatives import Advice, Alternatives, Change
from somebus_sim.jobs.sites.sbatch.admission import Admission
from somebus_sim.jobs.sites.sbatch.sizing import is_plain_constraint
from somebus_sim.support.text import duration, iso_time

# These three bound the time that a check takes.
_MOST_OWN_JOBS = 2000
_MOST_ENDED_JOBS = 10_000
_MOST_CANDIDATES = 8
# A change is offered only if it gains both this many seconds and this share of the time to finish.
_LEAST_GAIN = 10.0
_LEAST_SHARE_GAINED = 0.05
# These options of sbatch bear on a job's start, but the prediction takes no account of them.
_NOT_MODELLED = (
    "begin",
    "clusters",
    "contiguous",
    "cores-per-socket",
    "deadline",
    "dependency",
    "exclude",
    "extra-node-info",
    "gpus-per-socket",
    "hold",
    "licenses",
    "nice",
    "nodefile",
    "nodelist",
    "ntasks-per-socket",
    "reservation",
    "sockets-per-node",
    "switches",
    "threads-per-core",
    "time-min",
    "tmp",
    "tres-per-task",
)


@dataclass(frozen=True)
class _Candidate:
    """A request that the cluster would accept, as a job table of one row."""

    change: Change
    job: pd.DataFrame


@dataclass(frozen=True)
class _Outcome:
    """What would become of a candidate.

    Attributes:
        times: The `TIMES`, as text.
        turnaround: The median seconds from now until it ends.
        simulated_turnaround: The same, with the wait that the scheduler model alone gives.
    """

    change: Change
    times: dict[str, str | None]
    turnaround: float
    simulated_turnaround: float


def check_job(
    present: Present, model: JobModel, user: str, options: dict[str, str], risk: str
) -> dict[str, Any]:
    """Return `schema.Check` for the job that `user` would submit with sbatch's `options`."""
    probability = check_risk(risk)
    jobs = present.log.jobs
    own_jobs = with_private_names(jobs[jobs["user"] == user].tail(_MOST_OWN_JOBS))
    own_log = replace(present.log, jobs=own_jobs.reset_index(drop=True))
    admission, job = _admit(present, user, options)
    can_run = not admission.refusal

    alternatives = Alternatives(own_log, job, options, admission)
    time_advice = alternatives.time_advice(probability)
    memory_advice = alternatives.memory_advice(probability)
    changes = [
        *_advised_changes(time_advice, memory_advice, admission),
        *alternatives.other_sizes(),
        *alternatives.other_partitions(present.site.rules),
    ]
    candidates = [_Candidate(Change(), job)] if can_run else []
    for change in changes:
        verdict, changed_job = _admit(present, user, options | change.options)
        if not verdict.refusal and len(candidates) < _MOST_CANDIDATES:
            candidates.append(_Candidate(change, changed_job))

    outcomes = _predict(present, Snapshot(model, own_log, present.now), job, candidates)
    unchanged = outcomes.pop(0) if can_run else None
    return {
        "can_run": can_run,
        "why": "It can run." if can_run else f"It can never run: {admission.refusal}.",
        "request": _request(admission),
        **(unchanged.times if unchanged else dict.fromkeys(TIMES)),
        "time_advice": time_advice.to_answer(),
        "memory_advice": memory_advice.to_answer(),
        "changes": _worthwhile_changes(outcomes, unchanged),
        "notes": _notes(options),
    }


def _admit(present: Present, user: str, options: dict[str, str]) -> tuple[Admission, pd.DataFrame]:
    """Return the cluster's verdict on a request, and the request as a job table of one row."""
    site = present.site
    log = present.log
    admission = site.rules.admit(user, options)
    row = {
        "job_id": "new",
        "user": user,
        "name": options.get("job-name", ""),
        "state": "pending",
        "submit": present.now,
        "cluster": log.clusters[0] if log.clusters else "",
        "partition": admission.partition,
        "account": admission.account,
        "qos": admission.qos,
        "processors": admission.size.processors,
        "gpus": admission.size.gpus,
        "memory": admission.size.memory,
        "time_limit": admission.time_limit if math.isfinite(admission.time_limit) else None,
    }
    if site.settings is None:  # a demo has no associations, so the user's last job tells
        own_jobs = log.jobs.loc[log.jobs["user"] == user, ["account", "qos"]]
        if len(own_jobs):
            row |= own_jobs.iloc[-1].to_dict()
    job = with_private_names(job_table(pd.DataFrame([row])))

    refusal = admission.refusal
    if not refusal and admission.size.processors > site.processors:
        refusal = f"the machine has only {site.processors:,} processors"
    if not refusal and site.settings is not None:
        refusal = obstacles(job, site.settings)["rule"].iloc[0]
    return replace(admission, refusal=refusal), job


def _advised_changes(time: Advice, memory: Advice, admission: Admission) -> list[Change]:
    """Return the advised changes alone and together, and the mildest fix for too long a limit."""
    changes = [advice.change for advice in (time, memory) if advice.change]
    if time.change and memory.change:
        text = f"{time.change.text} and {memory.change.text}"
        changes.append(Change(text, time.change.options | memory.change.options))
    if admission.time_limit > admission.longest and time.advised != admission.longest:
        changes.append(Change("the longest limit allowed", {"time": duration(admission.longest)}))
    return changes


def _predict(
    present: Present, own: Snapshot, job: pd.DataFrame, candidates: list[_Candidate]
) -> list[_Outcome]:
    """Predict each candidate as if it alone joined the queue now. `own` has the user's jobs."""
    if not candidates:
        return []
    examples = _in_the_queue(present, [candidate.job for candidate in candidates])
    waits, wait_intervals = starts_of(own.model).ahead(examples, present.now)
    # A job does not run faster for having a shorter limit, so all start from the same run time.
    run_factors = np.array([[candidate.change.run_factor] for candidate in candidates])
    runs = own.distributions(job)["run"] * run_factors
    starts = np.column_stack([quantile_at(waits, 0.5), wait_intervals])
    finishes = own.model.predictor.estimates("flow", sum_of(waits, runs))
    # The two are calibrated separately, so a finish could come out before its start.
    shortest_runs = quantile_at(runs, LOW)[:, None]
    finishes = np.maximum(finishes[["median", "low", "high"]].to_numpy(), starts + shortest_runs)
    simulated = simulated_waits(examples).to_numpy() + quantile_at(runs, 0.5)

    outcomes = []
    for row, candidate in enumerate(candidates):
        moments = present.now + np.concatenate([starts[row], finishes[row]])
        texts = [iso_time(moment, present.log.timezone) for moment in moments]
        times = dict(zip(TIMES, texts, strict=True))
        outcomes.append(_Outcome(candidate.change, times, finishes[row, 0], simulated[row]))
    return outcomes


def _in_the_queue(present: Present, new_jobs: list[pd.DataFrame]) -> pd.DataFrame:
    """Return the features that each new job would have in the present queue."""
    log = present.log
    ended = log.jobs.index[log.jobs["end"].notna()]
    recent = log.jobs.drop(ended[:-_MOST_ENDED_JOBS])
    jobs = pd.concat([with_private_names(recent), *new_jobs], ignore_index=True)
    queue = Queue(replace(log, jobs=jobs), jobs["cluster"].iloc[-1], present.site.settings)
    return queue.one_more(present.now, len(new_jobs)).assign(now=present.now, ahead=np.inf)


def _worthwhile_changes(
    outcomes: list[_Outcome], unchanged: _Outcome | None
) -> list[dict[str, Any]]:
    """Return `schema.Change` for the changes that help, the best first.

    If the job cannot run `unchanged`, every change helps.
    """
    changes = []
    for outcome in sorted(outcomes, key=lambda each: each.turnaround):
        saves = None
        if unchanged is not None:
            gain = unchanged.turnaround - outcome.turnaround
            # The forest knows only what goes together, so the scheduler model must see a gain too.
            simulated_gain = unchanged.simulated_turnaround - outcome.simulated_turnaround
            least = max(_LEAST_GAIN, _LEAST_SHARE_GAINED * unchanged.turnaround)
            if not (gain >= least and simulated_gain >= least):
                continue
            saves = round(gain)
        change = outcome.change
        changes.append(
            {"change": change.text, "lines": change.lines, "saves": saves, **outcome.times}
        )
    return changes


def _request(admission: Admission) -> dict[str, Any]:
    size = admission.size
    return {
        "partition": admission.partition,
        "account": admission.account,
        "qos": admission.qos,
        "time_limit": admission.time_limit,
        "nodes": size.nodes,
        "tasks": size.tasks,
        "processors": size.processors,
        "gpus": size.gpus,
        "memory": size.memory,
    }


def _notes(options: dict[str, str]) -> list[str]:
    notes = []
    if "array" in options:
        notes.append("The times are those of the array's first task.")
    left_out = [f"--{name}" for name in _NOT_MODELLED if name in options]
    if "constraint" in options and not is_plain_constraint(options["constraint"]):
        left_out.append("--constraint")
    if left_out:
        notes.append(f"The answer leaves out {', '.join(left_out)}.")
    return notes
