"""Say why a job's forecast is missing or in doubt: in a short note, and in a sentence."""

import re

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog, stuck_after
from somebus_sim.jobs.prediction.similar import applications
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings
from somebus_sim.jobs.scheduler.translation import obstacles

NEVER, DEPENDENT, THROTTLED = "can never run", "dependent", "throttled"
NOTES_WITH_TIMES = (
    "",
    "past its limit",
    "not yet eligible",
    "request unknown",
    DEPENDENT,
    THROTTLED,
)
_SENTENCES = {
    "stuck far past its limit": "It seems to run far past its limit, so its end was probably lost.",
    "suspended": "It is suspended, until an operator or the scheduler resumes it.",
    "past its limit": "It is past its limit, and may be killed at any moment.",
    "held": "It is held, and waits on its owner or an operator to release it.",
    "larger than the machine": "It can never run: it is larger than the machine.",
    "not yet eligible": "It may not start before its begin time.",
    "not eligible": "It is not eligible, and the log does not say what it waits for.",
    "request unknown": "The log does not say what it asks for, so its times are rough.",
}
# Slurm's reasons that no waiting can cure, by patterns for their names.
_HOPELESS = {
    "DependencyNeverSatisfied": "a job that it depends on has failed",
    "PartitionTimeLimit": "its time limit is longer than its partition allows",
    "PartitionNodeLimit|PartitionConfig|BadConstraints": "its partition has no such nodes for it",
    r"(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+|MaxMemPerLimit": "it is over a limit for one job",
    "Invalid(Account|QOS)|(Account|QOS)NotAllowed": "it may not use its account or QOS there",
}
_RUNS_JUDGED, _FEWEST_RUNS, _EXTENSION = 5, 3, 1.5


def reasons(
    jobs: pd.DataFrame, log: JobLog, now: float, settings: ClusterSettings | None
) -> pd.DataFrame:
    """Return each job's `note` and `why`, which are empty where there is nothing to say."""
    waiting, never = jobs["start"].isna(), _why_never(jobs, log, settings)
    cases = {
        "stuck far past its limit": stuck_after(jobs) < now,
        "suspended": jobs["state"] == "suspended",
        "past its limit": jobs["start"] + jobs["time_limit"] < now,
        NEVER: waiting & (never != ""),
        "held": jobs["hold"] == "held",
        "larger than the machine": waiting
        & (jobs["processors"] > jobs["cluster"].map(log.processors).astype(float)),
        "not yet eligible": waiting & (jobs["eligible"] > now),
        "not eligible": jobs["hold"] != "",
        "request unknown": waiting & jobs["processors"].isna(),
    }
    note = pd.Series(np.select(list(cases.values()), list(cases), ""), jobs.index, object)
    why = (
        note.map(_SENTENCES)
        .astype(object)
        .fillna("")
        .mask(note == NEVER, "It can never run: " + never + ".")
    )
    return pd.DataFrame({"note": note, "why": why})


def _why_never(jobs: pd.DataFrame, log: JobLog, settings: ClusterSettings | None) -> pd.Series:
    state = log.queue_state(jobs)
    said = state["reason"]
    causes = {
        reason: f"{cause} ({reason})"
        for reason in said.unique()
        for pattern, cause in _HOPELESS.items()
        if re.fullmatch(pattern, reason)
    }
    found = said.map(causes).astype(object).fillna("")
    if (is_too_long := said == "PartitionTimeLimit").any():
        # Accounting keeps a reason after the user has shortened the limit.
        longest = log.jobs[log.jobs["start"].notna()].groupby("partition")["time_limit"].max()
        is_current = state["priority"].notna()
        found[
            is_too_long & ~is_current & (jobs["time_limit"] <= jobs["partition"].map(longest))
        ] = ""
    if settings is not None and len(jobs):
        for _, cause in obstacles(jobs, settings).items():
            found = found.mask(found == "", cause)
    return found


def limit_advice(jobs: pd.DataFrame, log: JobLog) -> pd.Series:
    """Return a sentence for each job whose latest like runs all timed out at so long a limit."""
    keys = ["cluster", "user", "name", "processors"]
    past = log.jobs[
        log.jobs["user"].isin(log.jobs["user"][log.jobs["state"] == "timeout"].unique())
    ]
    past = past[past["user"].isin(jobs["user"].unique()) & (past["run"] > 0)].sort_values(
        "end", kind="stable"
    )
    latest = past.assign(name=applications(past["name"])).groupby(keys).tail(_RUNS_JUDGED)
    latest = latest.assign(is_killed=latest["state"] == "timeout").groupby(keys)
    found = latest.agg(
        count=("run", "size"), always=("is_killed", "all"), limit=("time_limit", "max")
    )
    found = found[found["always"] & (found["count"] >= _FEWEST_RUNS)].reset_index()
    own = (
        jobs[keys]
        .assign(name=applications(jobs["name"]))
        .merge(found, "left", keys)
        .set_axis(jobs.index)
    )
    advice = pd.Series("", jobs.index, object)
    for row, count, limit in own.loc[
        jobs["time_limit"] <= own["limit"], ["count", "limit"]
    ].itertuples():
        hours, minutes = divmod(int(np.ceil(_EXTENSION * limit / 60)), 60)
        advice[row] = (
            f"The last {count:.0f} jobs like it timed out; ask for {hours}:{minutes:02}:00 or more."
        )
    return advice
