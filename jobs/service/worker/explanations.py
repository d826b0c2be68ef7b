"""Say in a plain sentence why each job waits. Of other users' jobs it gives only counts."""

import functools
import math
import re
from collections import Counter, defaultdict
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import pandas as pd

from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.jobs.logs.values.name_lists import host_names, named_counts
from somebus_sim.jobs.prediction.forecasting import notes, reasons
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.jobs.service.worker.loads import RESOURCES, Load, Loads
from somebus_sim.jobs.sites.sbatch.admission import Rules
from somebus_sim.jobs.sites.sbatch.limits import amount_text
from somebus_sim.jobs.sites.sbatch.sizing import counts_memory
from somebus_sim.support.errors import counted
from somebus_sim.support.text import clock_time, duration

Job = dict[str, Any]


class Explanation(NamedTuple):
    """Why a job waits: the `cause` in a word, and `why` in a sentence or two."""

    cause: str
    why: str


# These are keyed by patterns for Slurm's reasons.
_FIXED_EXPLANATIONS = {
    "Licenses": Explanation("other", "It waits for a licence."),
    "Reservation$": Explanation("other", "It waits for its reservation."),
    "Prolog|Cleaning|WaitingForScheduling": Explanation("other", "Slurm is about to start it."),
}
_MAINTENANCE = "Nodes that it needs are under maintenance, or will be within its time limit."
# What a limit is on, by a word in Slurm's reason.
_LIMITED = {
    "Jobs": "running jobs",
    "Run": "time in use",
    "Cpu": "processors",
    "Mem": "memory",
    "Node": "nodes",
    "GRES": "GPUs",
}
# For the reasons that name a limit on one user: sacctmgr's column, and the resource.
_OWN_LIMITS = {
    "AssocMaxJobsLimit": ("maxjobs", ""),
    "QOSMaxJobsPerUserLimit": ("maxjobspu", ""),
    "QOSMaxCpuPerUserLimit": ("maxtrespu", "cpu"),
    "QOSMaxMemoryPerUser": ("maxtrespu", "mem"),
    "QOSMaxNodePerUserLimit": ("maxtrespu", "node"),
}
# What decides whether a limit holds a job for ever.
_REQUEST = ["user", "account", "qos", "partition", "processors", "min_nodes", "memory", "gpus"]
_REQUEST += ["gpu_type", "licenses", "time_limit"]
# A job with another note holds up no other job.
_COMPETING_NOTES = ("", notes.REQUEST_UNKNOWN, notes.ROUGH)
_PARENTS_NAMED = 3
_LATEST_TIME = 9e9  # the Unix time that `predict_jobs` gives for "never"


class _Place(NamedTuple):
    """How many jobs are ahead of a job, in the partition in which they are fewest."""

    ahead: int
    partition: str


def lasting_holds(rules: Rules, jobs: pd.DataFrame) -> pd.Series:
    """Say for each waiting job which limit it exceeds even alone, or give "".

    Slurm gives such a job the same reason as one that only waits for its user's other jobs.
    """
    causes = pd.Series("", jobs.index, object)
    waiting = jobs[jobs["state"] == "pending"]
    for rows in waiting.groupby(_REQUEST, dropna=False).groups.values():
        causes[rows] = _lasting_hold(rules, jobs.loc[rows[0]].to_dict())
    return causes


def _lasting_hold(rules: Rules, job: Job) -> str:
    demand = {
        "cpu": _positive(job["processors"]),
        "node": _positive(job["min_nodes"]) or 1,
        "mem": _positive(job["memory"]) if counts_memory(rules.general) else 0,
        "gres/gpu": _positive(job["gpus"]),
    }
    if job["gpu_type"] and "," not in job["gpu_type"]:
        demand[f"gres/gpu:{job['gpu_type']}"] = demand["gres/gpu"]
    for name, count in named_counts(job["licenses"]).items():
        demand[f"license/{name.lower()}"] = count

    causes = []
    for partition in partitions_in(job["partition"]):
        for qos in job["qos"].split(","):
            limits = rules.limits(job["user"], job["account"], qos, partition)
            holds = limits.holds(demand, _positive(job["time_limit"]))
            causes.append(next((hold.cause for hold in holds if hold.lasting), ""))
    return causes[0] if all(causes) else ""


def explain_waits(
    present: Present, jobs: pd.DataFrame, holds: pd.Series, loads: Loads
) -> pd.DataFrame:
    """Return an `Explanation` for each job that waits or runs.

    Beside the job table's columns, `jobs` has the `QUEUE_COLUMNS`, and the `note`, `why` and
    `finish` of `predict_jobs`. `holds` are the jobs' `lasting_holds`.
    """
    rows = jobs.assign(lasting_hold=holds).to_dict("records")
    explainer = _Explainer(present, rows, loads)
    explanations = [explainer.explain(job) for job in rows]
    return pd.DataFrame(explanations, index=jobs.index, columns=Explanation._fields)


class _Explainer:
    def __init__(self, present: Present, jobs: list[Job], loads: Loads) -> None:
        self._site = present.site
        self._loads = loads
        self._zone = ZoneInfo(present.log.timezone)
        self._now = datetime.fromtimestamp(present.now, self._zone)
        self._jobs = {job["job_id"]: job for job in jobs}
        self._running: defaultdict[str, list[Job]] = defaultdict(list)  # by user
        for job in jobs:
            if job["state"] != "pending":
                self._running[job["user"]].append(job)
        # Many jobs of a long queue get the same clause.
        self._own_limit = functools.cache(self._find_own_limit)
        self._gaps = functools.cache(present.site.gaps)
        self._has_lost_nodes = functools.cache(self._find_lost_nodes)
        self._places = _places_in_the_queue(jobs)

    def explain(self, job: Job) -> Explanation:
        """Explain a job by Slurm's `reason` and the model's `note`, the firmest obstacle first."""
        reason = job["reason"]
        note = job["note"]
        if job["state"] != "pending":
            return Explanation("", job["why"])
        if job["lasting_hold"] and reasons.is_limit(reason):
            return Explanation("never", f"It can never run: {job['lasting_hold']} ({reason}).")
        if note in (notes.NEVER, notes.TOO_LARGE):
            return Explanation("never", job["why"])
        if note == notes.HELD or "held" in reason.lower():
            return Explanation("hold", _hold(job))
        if job["lasting_hold"]:
            sentence = f"Slurm gives no such reason yet, but {job['lasting_hold']}."
            return Explanation("limit", f"A limit should hold it for ever. {sentence}")
        if note == notes.DEPENDENT or reason == "Dependency":
            return Explanation("dependency", self._dependency(job))
        if reason == "Reservation" and note in (notes.DEFERRED, notes.NOT_ELIGIBLE):
            return Explanation("other", "It waits for its reservation to begin.")
        if note == notes.DEFERRED or reason == "BeginTime":
            begin = self._clock(job["eligible"]) or "its begin time"
            return Explanation("begin", f"It may not start before {begin}.")
        if note == notes.THROTTLED or reason == "JobArrayTaskLimit":
            return Explanation("limit", _throttle(job))
        if reasons.open_ended_cause(reason):
            cause = "limit" if reasons.is_limit(reason) else "other"
            return Explanation(cause, reasons.open_ended_cause(reason))
        cause, sentence = self._obstacle(job)
        return Explanation(cause, f"{sentence} {job['why']}".strip())

    def _obstacle(self, job: Job) -> Explanation:
        """Explain a job that is eligible to start."""
        reason = job["reason"]
        for pattern, fixed in _FIXED_EXPLANATIONS.items():
            if re.match(pattern, reason):
                return fixed
        if reasons.lacks_nodes(reason):
            explanation = self._unavailable_nodes(job)
            if explanation is not None:
                return explanation
        if job["job_id"] in self._places:
            cause, clause = self._competition(job)
            sentence = f"{clause[0].upper()}{clause[1:]}. {self._room(job, cause)}"
            return Explanation(cause, sentence.strip())
        if reasons.is_limit(reason):
            cause = "limit"
            clause = _limit_in_reason(reason)
        elif reasons.is_blocked(reason):
            cause = "other"
            clause = f"Slurm gives the reason {reason}"
        else:
            return Explanation("other", "")
        return Explanation(cause, f"{clause[0].upper()}{clause[1:]}.")

    def _unavailable_nodes(self, job: Job) -> Explanation | None:
        """Explain a job whose nodes Slurm finds unavailable, unless it merely waits its turn.

        Slurm says the same of nodes that are down, and of nodes that it keeps for another job. The
        states of the nodes tell the two apart.
        """
        limit = _positive(job["time_limit"]) or math.inf
        gaps = self._gaps(job["partition"], self._now.timestamp(), limit)
        reason = job["reason"].lower()
        has_start = not math.isnan(job["finish"])
        is_kept_for_a_job = reason.startswith("nodes required")
        if gaps and "reserved" in reason and not (is_kept_for_a_job and has_start):
            shorter = duration(gaps[0].limit)
            sentence = (
                f"Its time limit would run into {gaps[0].before}. If {shorter} is enough, it fits "
                f"before: `scontrol update JobId={job['job_id']} TimeLimit={shorter}`."
            )
            return Explanation("other", sentence)
        # Slurm itself tells the job's owner this much, even if it keeps reservations private.
        if "maintenance" in reason:
            return Explanation("other", _MAINTENANCE)

        required = job["required_nodes"]
        has_lost_nodes = self._has_lost_nodes(job["partition"], required)
        if not has_lost_nodes and not self._busy_nodes.isdisjoint(host_names(required)):
            sentence = f"Other jobs are running on the nodes that it asks for ({required})."
            return Explanation("resources", sentence)
        if is_kept_for_a_job and has_start:
            return None
        if has_lost_nodes or reason.startswith("nodedown"):
            return Explanation("other", "Nodes that it needs are down, drained or reserved.")
        return Explanation("other", "Nodes that it needs are kept for other jobs or a reservation.")

    def _find_lost_nodes(self, partitions: str, required_nodes: str) -> bool:
        """Say whether any node that a job could need is down, drained or reserved."""
        needed = set(host_names(required_nodes)) or self._site.nodes_of(partitions)
        return not needed.isdisjoint(self._site.rules.unavailable)

    @functools.cached_property
    def _busy_nodes(self) -> set[str]:
        running = [job for job in self._jobs.values() if job["state"] != "pending"]
        return {node for job in running for node in host_names(job["node_list"])}

    def _competition(self, job: Job) -> tuple[str, str]:
        """Return the cause and a clause for a job that competes with the others."""
        reason = job["reason"]
        ahead, partition = self._places[job["job_id"]]
        where = f"in `{partition}`" if partition else "in the queue"
        verb = "is" if ahead == 1 else "are"
        jobs_ahead = f"{counted(ahead, 'job')} {verb} ahead {where}"

        if reasons.is_limit(reason):
            limit = self._own_limit(reason, job["user"], job["account"], job["qos"], partition)
            return "limit", f"{jobs_ahead}; {limit}" if ahead else limit
        if reason not in ("", "None", "Priority", "Resources") and not reasons.lacks_nodes(reason):
            return "other", f"Slurm gives the reason {reason}"
        if reason not in ("", "None", "Resources") and not ahead:
            return "priority", "jobs in another partition come first on the nodes that it needs"
        if ahead and reason != "Resources":
            return "priority", f"{jobs_ahead}, by priority" if job["priority"] > 0 else jobs_ahead

        needs = counted(int(_positive(job["processors"])), "processor")
        if job["gpus"] > 0:
            needs += f" and {counted(int(job['gpus']), (job['gpu_type'] + ' GPU').strip())}"
        place = jobs_ahead if ahead else f"it is next {where}"
        return "resources", f"{place}; it waits for resources to come free ({needs})"

    def _room(self, job: Job, cause: str) -> str:
        """Say how full a competing job's partition is, if that bears on its wait."""
        partition = self._places[job["job_id"]].partition
        load = self._loads.partitions.get(partition)
        if load is None:  # the partition is newer than the last poll of the configuration
            return ""
        name = f"The partition `{partition}`" if partition else "The cluster"
        if load.is_full:
            full = f"{name} is full: {load.use_text(load.scarcest)}."
            if cause == "resources" and not any(job[each] > load.free(each) for each in RESOURCES):
                return f"{full} The rest may not suit it, or be kept for other work."
            return full
        if cause != "resources":
            return ""
        for resource in ("gpus", "processors"):
            if job[resource] > load.free(resource) and load.working(resource):
                return f"{name} has too little room for it: {load.use_text(resource)}."
        return self._why_not_in_free_room(job, load)

    def _why_not_in_free_room(self, job: Job, load: Load) -> str:
        use = load.use_text("processors")
        if self._site.rules.is_demo:
            return f"Only {use}, so it may be held by a rule that the log does not show."
        if job["reason"] != "Resources":  # Slurm has not tried it yet
            return ""
        return f"Only {use}, so it lacks something else, such as memory or the right nodes."

    def _find_own_limit(
        self, reason: str, user: str, account: str, qos: str, partition: str
    ) -> str:
        """Return a clause for the limit that Slurm names, with its value if it is per user."""
        rules = self._site.rules
        column, resource = _OWN_LIMITS.get(reason, ("", ""))
        found = rules.limits(user, account, qos, partition).first(column, resource)
        if found is None:
            return _limit_in_reason(reason)
        most, limiting_qos = found
        amount = amount_text(resource, most) if resource else counted(int(most), "running job")

        finishes = []
        for job in self._running[user]:
            partition_qos = rules.partitions.get(job["partition"], {}).get("qos")
            if limiting_qos:
                counts = limiting_qos in (job["qos"], partition_qos)
            else:
                counts = job["account"] == account
            if counts and not math.isnan(job["finish"]):
                finishes.append(job["finish"])
        when = self._clock(min(finishes, default=math.nan))
        return f"your limit of {amount} " + (f"frees at about {when}" if when else "is reached")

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


def _positive(number: float) -> float:
    """Return the number, or 0 if it is unknown."""
    return number if number > 0 else 0.0


def _hold(job: Job) -> str:
    if job["reason"].endswith("RESV_DEL_HOLD"):
        return "Its reservation was deleted, so it is on hold until it is given another."
    if "Admin" in job["reason"]:
        return "An operator has put it on hold, and only an operator can release it."
    state = job["reason"].partition("Held in ")[2]
    held = f"It was requeued and put on hold ({state})" if state else "It is on hold"
    return f"{held}, until you release it with `scontrol release {job['job_id']}`."


def _throttle(job: Job) -> str:
    limit = "a limit"
    if job["throttle"] > 0:
        limit += f" of {counted(int(job['throttle']), 'running task')}"
    return f"Its array has {limit}, and the earlier tasks come first."


def _limit_in_reason(reason: str) -> str:
    """Return a clause for a reason of Slurm's such as `QOSGrpCpuLimit`."""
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
