"""Say in a plain sentence why each job waits. Of other users' jobs it gives only counts."""

import math
import re
from collections import defaultdict
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd

from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.jobs.prediction.forecasting.notes import NEVER
from somebus_sim.jobs.scheduler.settings.cluster import RESOURCES
from somebus_sim.jobs.service.learning.present import Present
from somebus_sim.support.errors import counted
from somebus_sim.support.text import clock_time, memory_size

Job = dict[str, Any]
# Slurm's reasons whose end no model can foresee, by patterns for their names.
_UNFORESEEN = {
    "ReqNodeNotAvail|Nodes required|NodeDown": "Nodes that it needs are down, drained or reserved.",
    "Partition(Down|Inactive)": "Its partition is down.",
    "Reservation": "It waits for its reservation.",
    r"(QOS|Assoc)Grp\w*(?<!Run)Minutes|(QOS|Assoc)GrpWall": (
        "A limit holds it: the budget of its account or QOS is used up."
    ),
}
UNFORESEEN = "|".join(_UNFORESEEN)
_OTHERS = {
    "Licenses": "It waits for a licence.",
    "Prolog|Cleaning|WaitingForScheduling": "Slurm is about to start it.",
    **_UNFORESEEN,
}
_LIMIT = re.compile(r"(QOS|Assoc)\w*(Limit|Per|Grp)|JobArrayTaskLimit")
_NOUNS = {
    "Jobs": "running jobs",
    "Run": "time in use",
    "Cpu": "processors",
    "Mem": "memory",
    "Node": "nodes",
    "GRES": "GPUs",
}
# The limits that count only one user's jobs, each with the column that names its group.
_OWN_LIMITS = {"user": "account", "user_in_qos": "qos", "user_in_partition": "partition"}


def explanations(
    present: Present, jobs: pd.DataFrame, said: pd.DataFrame, found: pd.DataFrame
) -> pd.DataFrame:
    """Return each job's `cause` in a word, and `why` in a sentence or two.

    `said` is what the scheduler said of the jobs, and `found` holds their predictions.
    """
    table = jobs.join(said).join(found[["note", "why", "finish"]])
    queue = _Queue(present, rows := table.to_dict("records"))
    return pd.DataFrame(map(queue.explain, rows), jobs.index, ["cause", "why"])


class _Queue:
    def __init__(self, present: Present, jobs: list[Job]) -> None:
        self._present, self._zone = present, ZoneInfo(present.log.timezone)
        self._by_id = {job["job_id"]: job for job in jobs}
        self._held: defaultdict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0] * 4)
        self._frees: dict[tuple[str, ...], float] = {}
        for job in (job for job in jobs if job["state"] != "pending"):
            for key in _groups(job):
                self._held[key] = [
                    a + b for a, b in zip(self._held[key], _demand(job), strict=True)
                ]
                self._frees[key] = min(self._frees.get(key, math.inf), job["finish"])
        self._ahead: dict[str, tuple[int, str]] = {}
        counts: defaultdict[str, int] = defaultdict(int)
        competing = [
            job
            for job in jobs
            if job["state"] == "pending" and job["note"] in ("", "request unknown")
        ]
        for job in sorted(
            competing, key=lambda job: -job["priority"] if job["priority"] > 0 else 0
        ):
            names = partitions_in(job["partition"])
            self._ahead[job["job_id"]] = min((counts[name], name) for name in names)
            for name in names:
                counts[name] += 1

    def explain(self, job: Job) -> tuple[str, str]:
        reason, note, why = job["reason"], job["note"], job["why"]
        if job["state"] != "pending":
            return "", why
        if note in (NEVER, "larger than the machine"):
            return "never", why
        if note == "held" or "held" in reason.lower():
            if "Admin" in reason:
                return (
                    "hold",
                    "An operator has put it on hold, and only an operator can release it.",
                )
            return (
                "hold",
                f"It is on hold, until you release it with `scontrol release {job['job_id']}`.",
            )
        if reason == "Dependency" or note == "dependent":
            return "dependency", self._dependency(job)
        if reason == "BeginTime" or note == "not yet eligible":
            return (
                "begin",
                f"It may not start before {self._clock(job['eligible']) or 'its begin time'}.",
            )
        if note == "throttled" or reason == "JobArrayTaskLimit":
            tasks = (
                f" of {counted(int(job['throttle']), 'running task')}"
                if job["throttle"] > 0
                else ""
            )
            return "limit", f"Its array has a limit{tasks}, and the earlier tasks come first."
        for pattern, sentence in _OTHERS.items():
            if re.match(pattern, reason):
                return "limit" if "limit" in sentence else "other", sentence
        if job["job_id"] not in self._ahead:
            return "other", why
        cause, sentence = self._in_the_queue(job)
        return cause, f"{sentence[0].upper()}{sentence[1:]}. {why}".strip()

    def _in_the_queue(self, job: Job) -> tuple[str, str]:
        reason, (ahead, name) = job["reason"], self._ahead[job["job_id"]]
        where = f"in `{name}`" if name else "in the queue"
        behind = f"{counted(ahead, 'job')} {'is' if ahead == 1 else 'are'} ahead {where}"
        if limit := self._own_limit(job) or _stated_limit(reason):
            return "limit", f"{behind}; {limit}" if ahead else limit
        if reason not in ("", "None", "Priority", "Resources"):
            return "other", f"Slurm gives the reason {reason}"
        if reason == "Priority" and not ahead:
            return "priority", "a job of higher priority in another partition needs the same nodes"
        if ahead and reason != "Resources":
            return "priority", behind + (", by priority" if job["priority"] > 0 else "")
        processors, gpus, _, _ = _demand(job)
        needs = counted(int(processors), "processor") + f" and {counted(int(gpus), 'GPU')}" * (
            gpus > 0
        )
        place = behind if ahead else f"it is next {where}"
        return "resources", f"{place}; it waits for resources to come free ({needs})"

    def _own_limit(self, job: Job) -> str:
        values = self._present.site.settings.values if self._present.site.settings else {}
        for key in _groups(job) if values else ():
            scope, user, group = key
            names = (f"{group}/{user}", user) if scope == "user" else (group,)
            for resource, held, more in zip(RESOURCES, self._held[key], _demand(job), strict=True):
                most = min(values.get(("limits", scope, n, resource), math.inf) for n in names)
                if held + more > most:
                    noun = {"jobs": "running job", "gpus": "GPU"}.get(resource, "processor")
                    amount = (
                        f"{memory_size(most)} of memory"
                        if resource == "memory"
                        else counted(int(most), noun)
                    )
                    when = self._clock(self._frees.get(key, math.inf))
                    return f"your limit of {amount} " + (
                        f"frees at about {when}" if when else "is reached"
                    )
        return ""

    def _dependency(self, job: Job) -> str:
        if not (names := re.findall(r":(\d+(?:_\d+)?)", job["dependency"])):
            return "It depends on your earlier job of the same name."
        sentence = f"It depends on job {', '.join(names[:3])}" + " and others" * (len(names) > 3)
        parent = self._by_id.get(names[0], {})
        if (
            len(names) == 1
            and parent.get("user") == job["user"]
            and (when := self._clock(parent["finish"]))
        ):
            return f"{sentence}, which should end at about {when}."
        return f"{sentence}."

    def _clock(self, moment: float) -> str:
        if not moment < 9e9:
            return ""
        return clock_time(
            *(datetime.fromtimestamp(t, self._zone) for t in (moment, self._present.now))
        )


def _groups(job: Job) -> list[tuple[str, ...]]:
    return [(scope, job["user"], job[column]) for scope, column in _OWN_LIMITS.items()]


def _demand(job: Job) -> list[float]:
    """Return what a job counts for in each of `RESOURCES`."""
    processors = job["allocated"] if job["allocated"] > 0 else job["processors"]
    return [amount if amount > 0 else 0.0 for amount in (processors, job["gpus"], job["memory"], 1)]


def _stated_limit(reason: str) -> str:
    if not _LIMIT.match(reason):
        return ""
    noun = next((f" on {noun}" for word, noun in _NOUNS.items() if word in reason), "")
    is_own = "PerUser" in reason or reason.startswith("AssocMax")
    group = "its QOS" if reason.startswith("QOS") and "Account" not in reason else "your account"
    return f"{'you are at your' if is_own else f'{group} is at its'} limit{noun} ({reason})"
