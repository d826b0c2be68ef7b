"""Say whether a job could run, when it would, and which change would finish it sooner."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.advice.risk import check_risk
from somebus_sim.jobs.logs.log import job_table
from somebus_sim.jobs.prediction.forecasting.snapshot import Snapshot
from somebus_sim.jobs.prediction.model import JobModel
from somebus_sim.jobs.prediction.quantiles import quantile_at, sum_of
from somebus_sim.jobs.prediction.waiting.base import SimulatedStarts, simulated_waits
from somebus_sim.jobs.prediction.waiting.queues import Queue
from somebus_sim.jobs.scheduler.translation import obstacles
from somebus_sim.jobs.service.learning.present import Present, with_private_names
from somebus_sim.jobs.service.store import TIMES
from somebus_sim.jobs.service.worker import alternatives
from somebus_sim.jobs.service.worker.alternatives import Change
from somebus_sim.jobs.sites.sbatch.admission import Admission
from somebus_sim.jobs.sites.sbatch.sizing import is_plain_constraint
from somebus_sim.support.text import duration, iso_time

_OWN_JOBS, _ENDED_JOBS, _MOST_TRIED = 2000, 10_000, 8
_LEAST_GAIN, _LEAST_SHARE_GAINED = 10.0, 0.05
_UNMODELLED = (
    *("begin", "clusters", "contiguous", "deadline", "dependency", "exclude", "extra-node-info"),
    *("gpus-per-socket", "hold", "licenses", "nice", "nodefile", "nodelist", "ntasks-per-socket"),
    *(
        "cores-per-socket",
        "sockets-per-node",
        "reservation",
        "switches",
        "threads-per-core",
        "time-min",
        "tmp",
        "tres-per-task",
    ),
)


def check_job(
    present: Present, model: JobModel, user: str, options: dict[str, str], risk: str
) -> dict[str, Any]:
    """Answer for the job that `user` would submit with sbatch's `options`."""
    chance, log, rules = check_risk(risk), present.log, present.site.rules
    mine = with_private_names(log.jobs[log.jobs["user"] == user].tail(_OWN_JOBS))
    own = Snapshot(model, replace(log, jobs=mine.reset_index(drop=True)), present.now)
    base, job = _admitted(present, user, options)
    time, limit = alternatives.time_advice(own, job, base.longest, chance)
    memory, size = alternatives.memory_advice(own, job, base, options, chance)
    changes = [change for change in (limit, size) if change is not None]
    if len(changes) == 2:
        changes.append(
            Change(" and ".join(c.text for c in changes), changes[0].options | changes[1].options)
        )
    if base.time_limit > base.longest and (time["advised"] or math.inf) < base.longest:
        changes.append(Change("the longest limit allowed", {"time": duration(base.longest)}))
    changes += alternatives.other_sizes(own, job, base, options)
    changes += alternatives.other_partitions(own, base, rules)
    # Another partition may have another default limit, and the job must stay the same.
    kept = {"time": duration(base.time_limit)} if math.isfinite(base.time_limit) else {}
    tried = [(Change("", {}), job)] * (not base.refusal)
    for change in changes:
        if "time" not in options and "partition" in change.options:
            change = replace(change, options=change.options | kept)
        admission, changed = _admitted(present, user, options | change.options)
        tried += [(change, changed)] * (not admission.refusal and len(tried) < _MOST_TRIED)
    outcomes = _outcomes(present, own, job, tried) if tried else []
    answer = {
        "can_run": not base.refusal,
        "why": f"It can never run: {base.refusal}." if base.refusal else "It can run.",
        "request": {
            **{name: getattr(base, name) for name in ("partition", "account", "qos", "time_limit")},
            **{name: value for name, value in vars(base.size).items() if name != "refusal"},
        },
        **dict.fromkeys(TIMES),
        "time_advice": time,
        "memory_advice": memory,
        "notes": _notes(options),
    }
    if not base.refusal:
        first, *outcomes = outcomes
        answer |= {name: first[name] for name in TIMES}
        least = max(_LEAST_GAIN, _LEAST_SHARE_GAINED * first["flow"])
        # The forest knows only what goes together. The scheduler model must see the gain too.
        outcomes = [
            each | {"saves": round(first["flow"] - each["flow"])}
            for each in outcomes
            if min(first[name] - each[name] for name in ("flow", "played")) >= least
        ]
    shown = ("change", "lines", "saves", *TIMES)
    ranked = sorted(outcomes, key=lambda each: each["flow"])
    return answer | {"changes": [{name: each.get(name) for name in shown} for each in ranked]}


def _admitted(
    present: Present, user: str, options: dict[str, str]
) -> tuple[Admission, pd.DataFrame]:
    """Return the cluster's verdict on a request, and the request as a one-row job table."""
    site, found = present.site, present.site.rules.admit(user, options)
    row = {name: getattr(found, name) for name in ("partition", "account", "qos")}
    if site.settings is None:  # a demo has no accounts, so the user's last job tells
        last = present.log.jobs[present.log.jobs["user"] == user].tail(1)
        row |= next(iter(last[["account", "qos"]].to_dict("records")), {})
    row |= {name: getattr(found.size, name) for name in ("processors", "gpus", "memory")}
    row |= {"job_id": "new", "user": user, "name": options.get("job-name", ""), "state": "pending"}
    row |= {"submit": present.now, "cluster": [*present.log.clusters, ""][0]}
    row["time_limit"] = found.time_limit if math.isfinite(found.time_limit) else None
    job = with_private_names(job_table(pd.DataFrame([row])))
    refusal = found.refusal
    if not refusal and found.size.processors > site.processors:
        refusal = f"the machine has only {site.processors:,} processors"
    if not refusal and site.settings is not None:
        refusal = obstacles(job, site.settings)["rule"][0]
    return replace(found, refusal=refusal), job


def _outcomes(
    present: Present, own: Snapshot, job: pd.DataFrame, tried: list[tuple[Change, pd.DataFrame]]
) -> list[dict[str, Any]]:
    """Predict each request as if it alone joined the queue now."""
    log, now, model = present.log, present.now, own.model
    probes = pd.concat([probe for _, probe in tried], ignore_index=True)
    has_ended = log.jobs["end"].notna().to_numpy()
    recent = log.jobs[~has_ended | (np.cumsum(has_ended[::-1])[::-1] <= _ENDED_JOBS)]
    jobs = pd.concat([with_private_names(recent), probes], ignore_index=True)
    queue = Queue(replace(log, jobs=jobs), job["cluster"][0], present.site.settings)
    examples = queue.one_more(now, len(probes)).assign(now=now, ahead=np.inf)
    waits, ranges = (model.start_model or SimulatedStarts()).ahead(examples, now)
    # A job does not run faster for having a shorter limit, so all share the request's run time.
    runs = own.distributions(job)["run"] * np.array([[change.slowness] for change, _ in tried])
    flows = model.predictor.estimates("flow", sum_of(waits, runs))
    wait, run = quantile_at(waits, 0.5), quantile_at(runs, 0.5)
    times = np.column_stack([wait, ranges, flows[["median", "low", "high"]]])
    times[:, 3:] = np.maximum(times[:, 3:], times[:, :3] + quantile_at(runs, 0.05)[:, None])
    return [
        {name: iso_time(now + ahead, log.timezone) for name, ahead in zip(TIMES, row, strict=True)}
        | {"change": change.text, "lines": change.lines, "flow": row[3], "played": played}
        for (change, _), row, played in zip(
            tried, times, simulated_waits(examples) + run, strict=True
        )
    ]


def _notes(options: dict[str, str]) -> list[str]:
    left_out = [name for name in _UNMODELLED if name in options]
    if "constraint" in options and not is_plain_constraint(options["constraint"]):
        left_out.append("constraint")
    notes = ["The times are those of the array's first task."] * ("array" in options)
    return notes + [f"The answer leaves out --{', --'.join(left_out)}."] * bool(left_out)
