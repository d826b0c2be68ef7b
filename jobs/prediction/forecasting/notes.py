"""Say why a job's forecast is missing or in doubt: in a short note, and in a sentence."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog, stuck_after
from somebus_sim.jobs.prediction.forecasting import reasons
from somebus_sim.jobs.scheduler.obstacles import obstacles
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings

STUCK = "stuck far past its limit"
SUSPENDED = "suspended"
PAST_LIMIT = "past its limit"
NEVER = "can never run"
HELD = "held"
TOO_LARGE = "larger than the machine"
DEFERRED = "not yet eligible"
NOT_ELIGIBLE = "not eligible"
REQUEST_UNKNOWN = "request unknown"
WAIT_UNKNOWN = "wait unknown"
DEPENDENT = "dependent"
THROTTLED = "throttled"
BLOCKED = "blocked"
ROUGH = "rough start"
# A job with any other note gets no start, or no finish.
NOTES_WITH_TIMES = ("", PAST_LIMIT, DEFERRED, REQUEST_UNKNOWN, DEPENDENT, THROTTLED, ROUGH)

_SENTENCES = {
    STUCK: "It seems to run far past its limit, so its end was probably lost.",
    SUSPENDED: "It is suspended, until an operator or the scheduler resumes it.",
    PAST_LIMIT: "It is past its limit, and may be killed at any moment.",
    HELD: "It is held, and waits on its owner or an operator to release it.",
    TOO_LARGE: "It can never run: it is larger than the machine.",
    WAIT_UNKNOWN: "The model or the log has no waits, so only its run time is predicted.",
    DEFERRED: "It may not start before its begin time.",
    NOT_ELIGIBLE: "It is not eligible, and the log does not say what it waits for.",
    REQUEST_UNKNOWN: "The log does not say what it asks for, so its times are rough.",
}


def job_notes(
    jobs: pd.DataFrame, log: JobLog, now: float, settings: ClusterSettings | None, knows_waits: bool
) -> pd.DataFrame:
    """Return each job's `note` and `why`, which are empty where there is nothing to say."""
    is_waiting = jobs["start"].isna()
    queue = log.queue_state(jobs)
    why_never = _why_never(jobs, queue, log, settings)
    why_blocked = queue["reason"].map(reasons.open_ended_cause).where(queue["priority"].notna(), "")
    machine_size = jobs["cluster"].map(log.processors).astype(float)
    # The first that applies gives the note.
    applies = {
        STUCK: stuck_after(jobs) < now,
        SUSPENDED: jobs["state"] == "suspended",
        PAST_LIMIT: jobs["start"] + jobs["time_limit"] < now,
        NEVER: is_waiting & (why_never != ""),
        HELD: jobs["hold"] == "held",
        TOO_LARGE: is_waiting & (jobs["processors"] > machine_size),
        BLOCKED: why_blocked != "",
        WAIT_UNKNOWN: is_waiting & (not knows_waits),
        DEFERRED: is_waiting & (jobs["eligible"] > now),
        NOT_ELIGIBLE: jobs["hold"] != "",
        REQUEST_UNKNOWN: is_waiting & jobs["processors"].isna(),
    }
    note = pd.Series(np.select(list(applies.values()), list(applies), ""), jobs.index, object)
    why = note.map(_SENTENCES).astype(object).fillna("")
    why = why.mask(note == NEVER, "It can never run: " + why_never + ".")
    why = why.mask(note == BLOCKED, why_blocked)
    return pd.DataFrame({"note": note, "why": why})


def _why_never(
    jobs: pd.DataFrame, queue: pd.DataFrame, log: JobLog, settings: ClusterSettings | None
) -> pd.Series:
    """Say why each job can never run, by Slurm's reason or else by the settings, or give ""."""
    why = queue["reason"].map(reasons.permanent_cause).astype(object)
    why[_has_outdated_limit_reason(jobs, queue, log)] = ""
    if settings is None or jobs.empty:
        return why
    # Slurm knows its own rules better than the settings do, so they only explain its reason.
    is_judged_by_slurm = queue["priority"].notna() & settings.is_from_slurm
    is_at_a_limit = queue["reason"].map(reasons.is_limit).astype(bool)
    found = obstacles(jobs, settings)
    why = why.mask((why == "") & ~is_judged_by_slurm, found["size"])
    return why.mask((why == "") & (is_at_a_limit | ~is_judged_by_slurm), found["rule"])


def _has_outdated_limit_reason(jobs: pd.DataFrame, queue: pd.DataFrame, log: JobLog) -> pd.Series:
    """Find the jobs for which accounting keeps `PartitionTimeLimit` after the limit was shortened.

    A reason that comes with a priority is from the live queue, and so is current.
    """
    may_be_outdated = (queue["reason"] == "PartitionTimeLimit") & queue["priority"].isna()
    if not may_be_outdated.any():
        return may_be_outdated
    started = log.jobs[log.jobs["start"].notna()]
    longest_granted = started.groupby("partition")["time_limit"].max()
    return may_be_outdated & (jobs["time_limit"] <= jobs["partition"].map(longest_granted))
