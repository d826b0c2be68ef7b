"""Say in a plain sentence why each job waits. Of other users' jobs it gives only counts."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import pandas as pd

from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.jobs.prediction.forecasting import notes
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.support.errors import counted
from somebus_sim.support.text import clock_time, memory_size

Job = dict[str, Any]


class Explanation(NamedTuple):
    """Why a job waits: the `cause` in a word, and `why` in a sentence or two."""

    cause: str
    why: str


# These are keyed by patterns for Slurm's reasons. No model can foresee the end of the first ones.
_UNFORESEEABLE = {
    "ReqNodeNotAvail|Nodes required|NodeDown": Explanation(
        "other", "Nodes that it needs are down, drained or reserved."
    ),
    "Partition(Down|Inactive)": Explanation("other", "Its partition is down."),
    "Reservation": Explanation("other", "It waits for its reservation."),
    r"(QOS|Assoc)Grp\w*(?<!Run)Minutes|(QOS|Assoc)GrpWall": Explanation(
        "limit", "A limit holds it: the budget of its account or QOS is used up."
    ),
}
_FIXED_EXPLANATIONS = {
    "Licenses": Explanation("other", "It waits for a licence."),
    "Prolog|Cleaning|WaitingForScheduling": Explanation("other", "Slurm is about to start it."),
    **_UNFORESEEABLE,
}
UNFORESEEABLE = "|".join(_UNFORESEEABLE)
_LIMIT_REASON = re.compile(r"(QOS|Assoc)\w*(Limit|Per|Grp)")
# What a limit is on, by a word in Slurm's reason.
_LIMITED = {
    "Jobs": "running jobs",
    "Run": "time in use",
    "Cpu": "processors",
    "Mem": "memory",
    "Node": "nodes",
    "GRES": "GPUs",
}
_NOUNS = {"processors": "processor", "gpus": "GPU", "jobs": "running job"}
# The scopes of the limits that count only one user's jobs, with the column that names the group.
_OWN_SCOPES = {"user": "account", "user_in_qos": "qos", "user_in_partition": "partition"}
_COMPETING_NOTES = ("", notes.REQUEST_UNKNOWN)  # a job with another note holds up no other job
_PARENTS_NAMED = 3
_LATEST_TIME = 9e9  # the Unix time that `predict_jobs` gives for "never"


class _Group(NamedTuple):
    """The jobs of one user that a limit counts together."""

    scope: str
    user: str
    name: str  # of the account, QOS or partition


@dataclass
class _Usage:
    """What a group's running jobs hold, and the Unix time at which the first should end."""

    held: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    first_finish: float = math.inf


class _Place(NamedTuple):
    """How many jobs are ahead of a job, in the partition in which they are fewest."""

    ahead: int
    partition: str


def explain_waits(present: Present, jobs: pd.DataFrame) -> pd.DataFrame:
    """Return an `Explanation` for each job that waits or runs.

    Beside the job table's columns, `jobs` has the `QUEUE_COLUMNS`, and the `note`, `why` and
    `finish` of `predict_jobs`.
    """
    rows = jobs.to_dict("records")
    explainer = _Explainer(present, rows)
    explanations = [explainer.explain(job) for job in rows]
    return pd.DataFrame(explanations, index=jobs.index, columns=Explanation._fields)


class _Explainer:
    def __init__(self, present: Present, jobs: list[Job]) -> None:
        self._settings = present.site.settings
        self._zone = ZoneInfo(present.log.timezone)
        self._now = datetime.fromtimestamp(present.now, self._zone)
        self._jobs = {job["job_id"]: job for job in jobs}
        self._usage = _usage_by_group(jobs)
        self._places = _places_in_the_queue(jobs)

    def explain(self, job: Job) -> Explanation:
        """Explain a job by Slurm's `reason` and the model's `note`, the firmest obstacle first."""
        reason = job["reason"]
        note = job["note"]
        if job["state"] != "pending":
            return Explanation("", job["why"])
        if note in (notes.NEVER, notes.TOO_LARGE):
            return Explanation("never", job["why"])
        if note == notes.HELD or "held" in reason.lower():
            return Explanation("hold", _hold(job))
        if note == notes.DEPENDENT or reason == "Dependency":
            return Explanation("dependency", self._dependency(job))
        if note == notes.DEFERRED or reason == "BeginTime":
            begin = self._clock(job["eligible"]) or "its begin time"
            return Explanation("begin", f"It may not start before {begin}.")
        if note == notes.THROTTLED or reason == "JobArrayTaskLimit":
            return Explanation("limit", _throttle(job))
        for pattern, explanation in _FIXED_EXPLANATIONS.items():
            if re.match(pattern, reason):
                return explanation
        if job["job_id"] not in self._places:
            return Explanation("other", job["why"])
        cause, clause = self._competition(job)
        return Explanation(cause, f"{clause[0].upper()}{clause[1:]}. {job['why']}".strip())

    def _competition(self, job: Job) -> tuple[str, str]:
        """Return the cause and a clause for a job that is eligible to start."""
        reason = job["reason"]
        ahead, partition = self._places[job["job_id"]]
        where = f"in `{partition}`" if partition else "in the queue"
        verb = "is" if ahead == 1 else "are"
        jobs_ahead = f"{counted(ahead, 'job')} {verb} ahead {where}"

        limit = self._own_limit(job) or _limit_in_reason(reason)
        if limit:
            return "limit", f"{jobs_ahead}; {limit}" if ahead else limit
        if reason not in ("", "None", "Priority", "Resources"):
            return "other", f"Slurm gives the reason {reason}"
        if reason == "Priority" and not ahead:
            return "priority", "a job of higher priority in another partition needs the same nodes"
        if ahead and reason != "Resources":
            return "priority", f"{jobs_ahead}, by priority" if job["priority"] > 0 else jobs_ahead

        demand = _demand(job)
        needs = _amount("processors", demand["processors"])
        if demand["gpus"]:
            needs += f" and {_amount('gpus', demand['gpus'])}"
        place = jobs_ahead if ahead else f"it is next {where}"
        return "resources", f"{place}; it waits for resources to come free ({needs})"

    def _own_limit(self, job: Job) -> str:
        """Return a clause about a limit on the user that the job would exceed, if there is one."""
        if self._settings is None:
            return ""
        for group in _groups(job):
            usage = self._usage[group]
            for resource, needed in _demand(job).items():
                most = self._limit(group, resource)
                if usage.held[resource] + needed > most:
                    limit = f"your limit of {_amount(resource, most)}"
                    when = self._clock(usage.first_finish)
                    return f"{limit} frees at about {when}" if when else f"{limit} is reached"
        return ""

    def _limit(self, group: _Group, resource: str) -> float:
        assert self._settings is not None
        names = [group.name]
        if group.scope == "user":  # a limit may be on the user in one account, or in all
            names = [f"{group.name}/{group.user}", group.user]
        return min(self._settings.limit(group.scope, resource, name) for name in names)

    def _dependency(self, job: Job) -> str:
        parent_ids = re.findall(r":(\d+(?:_\d+)?)", job["dependency"])
        if not parent_ids:  # a singleton
            return "It depends on your earlier job of the same name."
        sentence = f"It depends on job {', '.join(parent_ids[:_PARENTS_NAMED])}"
        if len(parent_ids) > _PARENTS_NAMED:
            sentence += " and others"
        parent = self._jobs.get(parent_ids[0])
        if len(parent_ids) == 1 and parent is not None and parent["user"] == job["user"]:
            finish = self._clock(parent["finish"])
            if finish:
                sentence += f", which should end at about {finish}"
        return f"{sentence}."

    def _clock(self, moment: float) -> str:
        """Write a Unix time as people say it, or nothing if it is unknown."""
        if math.isnan(moment) or moment >= _LATEST_TIME:
            return ""
        return clock_time(datetime.fromtimestamp(moment, self._zone), self._now)


def _usage_by_group(jobs: list[Job]) -> defaultdict[_Group, _Usage]:
    usage: defaultdict[_Group, _Usage] = defaultdict(_Usage)
    for job in jobs:
        if job["state"] == "pending":
            continue
        for group in _groups(job):
            for resource, amount in _demand(job).items():
                usage[group].held[resource] += amount
            usage[group].first_finish = min(usage[group].first_finish, job["finish"])
    return usage


def _places_in_the_queue(jobs: list[Job]) -> dict[str, _Place]:
    """Return the place of each job that is eligible to start, by its id."""
    competing = [j for j in jobs if j["state"] == "pending" and j["note"] in _COMPETING_NOTES]
    # Jobs of equal or unknown priority stay in the order of submission.
    competing.sort(key=lambda job: _positive(job["priority"]), reverse=True)
    places = {}
    lengths: Counter[str] = Counter()
    for job in competing:
        partitions = partitions_in(job["partition"])
        places[job["job_id"]] = min(_Place(lengths[name], name) for name in partitions)
        for name in partitions:
            lengths[name] += 1
    return places


def _groups(job: Job) -> list[_Group]:
    return [_Group(scope, job["user"], job[column]) for scope, column in _OWN_SCOPES.items()]


def _demand(job: Job) -> dict[str, float]:
    """Return what a job counts for in each kind of limit."""
    return {
        "processors": _positive(job["allocated"]) or _positive(job["processors"]),
        "gpus": _positive(job["gpus"]),
        "memory": _positive(job["memory"]),
        "jobs": 1,
    }


def _positive(number: float) -> float:
    """Return the number, or 0 if it is unknown."""
    return number if number > 0 else 0.0


def _amount(resource: str, amount: float) -> str:
    if resource == "memory":
        return f"{memory_size(amount)} of memory"
    return counted(int(amount), _NOUNS[resource])


def _hold(job: Job) -> str:
    if "Admin" in job["reason"]:
        return "An operator has put it on hold, and only an operator can release it."
    return f"It is on hold, until you release it with `scontrol release {job['job_id']}`."


def _throttle(job: Job) -> str:
    limit = "a limit"
    if job["throttle"] > 0:
        limit += f" of {counted(int(job['throttle']), 'running task')}"
    return f"Its array has {limit}, and the earlier tasks come first."


def _limit_in_reason(reason: str) -> str:
    """Return a clause for a reason of Slurm's such as `QOSGrpCpuLimit`, if it names a limit."""
    if not _LIMIT_REASON.match(reason):
        return ""
    if "PerUser" in reason or reason.startswith("AssocMax"):
        clause = "you are at your limit"
    elif reason.startswith("QOS") and "Account" not in reason:
        clause = "its QOS is at its limit"
    else:
        clause = "your account is at its limit"
    for word, noun in _LIMITED.items():
        if word in reason:
            return f"{clause} on {noun} ({reason})"
    return f"{clause} ({reason})"
