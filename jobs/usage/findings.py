"""Put a cluster's usage into words: what was wasted, by whom, and what the log does not show."""

import math

import pandas as pd

from somebus_sim.jobs.logs.history import has_lost_runs
from somebus_sim.jobs.logs.inspection import log_name
from somebus_sim.jobs.logs.log import SYNTHETIC, JobLog, is_partly_measured
from somebus_sim.jobs.usage import waste
from somebus_sim.jobs.usage.hours import counts_nodes
from somebus_sim.support.errors import counted
from somebus_sim.support.reports.cells import percent_text
from somebus_sim.support.text import listed

_NEARLY_ALL = 0.995  # which is printed as 100%
_HIGHEST_WITH_DECIMAL = 10  # hours


def hours_text(hours: float) -> str:
    """Write a number of hours, with a decimal only if it is small."""
    if hours >= _HIGHEST_WITH_DECIMAL:
        return f"{hours:,.0f}"
    return f"{hours:.2g}"


def question_of(log: JobLog) -> str:
    """Say what the report was asked."""
    first_day, _ = log.clock(log.jobs["submit"].min()).split()
    last_day, _ = log.clock(log.last_event).split()
    period = f"on {first_day}" if first_day == last_day else f"from {first_day} to {last_day}"
    return f"Where did the hours go in {log_name(log)}, {period}?"


def summary(
    log: JobLog, hours: pd.DataFrame, total: dict[str, float], ranking: pd.DataFrame, unit: str
) -> dict[str, str]:
    """Return the report's `finding`, its `caveat`, and how far to `trust` it."""
    jobs = log.jobs.loc[hours.index]
    trust = _on_ends(jobs, hours)
    if not hours[waste.INFERRED].any() and total[waste.TIMEOUTS] > 0:
        trust.append("A job that timed out counts in full, though it may have saved its work.")
    held = hours["processor_hours_held"]
    measured = held[hours[waste.IDLE].notna()].sum()
    if 0 < measured < _NEARLY_ALL * held.sum():
        share = percent_text(measured / held.sum())
        trust.append(f"Idleness could be measured for only {share} of the hours held.")
    return {
        "finding": f"{held_and_wasted(total, unit)} {largest_waste(ranking, unit)}".strip(),
        "caveat": parts_of_waste(total) or "No job ran for any time.",
        "trust": " ".join(trust) or "The figures are sums of what the log records for each job.",
    }


def verdict(total: dict[str, float], unit: str) -> str:
    """Say how many hours were held, and how many of them were wasted in each way."""
    return f"{held_and_wasted(total, unit)} {parts_of_waste(total)}".strip()


def held_and_wasted(total: dict[str, float], unit: str) -> str:
    """Say in one sentence how many hours were held, and how many were wasted."""
    held = total["processor_hours_held"]
    wasted = total[waste.WASTED]
    start = f"{counted(int(total['jobs']), 'job')} held {hours_text(held)} {unit}"
    if not held:
        return f"{start}."
    if math.isnan(wasted):
        return f"{start}; how many were wasted is unknown."
    if not wasted:
        return f"{start}, and the log shows no waste."
    amount = f"{hours_text(wasted)} ({percent_text(wasted / held)})"
    if math.isclose(total[waste.INFERRED], wasted):
        return f"{start}, of which {amount} may have been wasted."
    if total[waste.INFERRED]:
        return f"{start}, of which about {amount} were wasted."
    if any(math.isnan(total[part]) for part in waste.PARTS):
        return f"{start}, of which at least {amount} were wasted."
    return f"{start}, of which {amount} were wasted."


def parts_of_waste(total: dict[str, float]) -> str:
    """Give each part of the waste as a share of the hours held, or say that it is unknown."""
    held = total["processor_hours_held"]
    if not held:
        return ""
    parts = {
        waste.TIMEOUTS: ("timeouts", _to_timeouts(total)),
        waste.FAILURES: ("failures", "to jobs that failed"),
        waste.IDLE: ("idle processors", "to idle processors in the other jobs"),
    }
    known = []
    unknown = []
    for column, (name, where_to) in parts.items():
        if math.isnan(total[column]):
            unknown.append(name)
        else:
            known.append(f"{percent_text(total[column] / held)} went {where_to}")

    sentences = []
    if known:
        sentences.append(f"Of the hours held, {listed(known)}.")
    if unknown:
        sentences.append(f"The hours lost to {listed(unknown)} are unknown.")
    return " ".join(sentences)


def _to_timeouts(total: dict[str, float]) -> str:
    inferred = total[waste.INFERRED]
    if not inferred:
        return "to jobs that timed out"
    if math.isclose(inferred, total[waste.TIMEOUTS]):
        return "to jobs that ran until their time limit (inferred timeouts)"
    return "to jobs that timed out (some of them inferred)"


def largest_waste(ranking: pd.DataFrame, unit: str) -> str:
    """Name the user who wasted most. `ranking` is from `ranked_by_waste`."""
    named = ranking[ranking["user"] != ""]
    if named.empty:
        return ""
    first = named.iloc[0]
    is_inferred = first[waste.INFERRED] > first[waste.WASTED] / 2
    kind = "inferred waste" if is_inferred else "waste"
    sentence = (
        f"The largest {kind} is {first['user']}'s, at {hours_text(first[waste.WASTED])} {unit} "
        f"({percent_text(first['share_of_waste'])} of all waste)"
    )
    return f"{sentence}."


def notes(log: JobLog, hours: pd.DataFrame) -> list[str]:
    """Say what the log does not show, and what is inferred. `hours` is from `job_hours`."""
    jobs = log.jobs.loc[hours.index]
    found = []
    if counts_nodes(log):
        found.append(
            "The log counts only nodes, so these are node-hours, and CPU time is left out."
        )
    if SYNTHETIC in log.clusters:
        found.append("The log is synthetic, so its results describe no real machine.")
    found += _on_ends(jobs, hours)

    # What a log may lack, for which jobs it is known, and which figures rest on it.
    measures = {
        "processor count": (jobs["processors"], "a job without one counts as one processor"),
        "time limit": (jobs["time_limit"], "the requested hours count only those that have one"),
        "CPU time": (hours["processor_hours_used"], "the used and idle hours count only those"),
        "peak memory": (hours["memory_gb_hours_used"], "the used hours count only those"),
        "wait": (jobs["wait"], "the waits count only those"),
    }
    if counts_nodes(log):
        del measures["CPU time"]
    missing = []
    for what, (values, consequence) in measures.items():
        share = values.notna().mean()
        if share == 0:
            missing.append(f"no {what}")
        elif share < _NEARLY_ALL:
            found.append(f"The log gives the {what} of {share:.0%} of the jobs, and {consequence}.")
    if (jobs["user"] == "").all():
        missing.append("no user")
    if missing:
        found.append(f"The log gives {listed(missing)}.")

    if hours["gpu_hours_held"].sum() > 0:
        found.append(
            "A log does not show how busy the GPUs were, so no job with GPUs counts as idle."
        )
    requeued = int(has_lost_runs(jobs).sum())
    if requeued:
        found.append(
            f"Only the last run counts for the {counted(requeued, 'job')} that started again."
        )
    partly_measured = int(is_partly_measured(log.jobs).sum())
    if partly_measured:
        found.append(
            f"For {counted(partly_measured, 'job')} the log gives the memory of only one task or "
            "node. From Slurm, `somebus jobs export` writes the total wherever it was measured."
        )
    return found


def _on_ends(jobs: pd.DataFrame, hours: pd.DataFrame) -> list[str]:
    """Say how far the log tells how its jobs ended."""
    found = []
    share = waste.has_known_end(jobs).mean()
    if waste.has_placeholder_states(jobs):
        found.append("The log marks every job as failed, which is taken to mean unknown.")
    elif len(jobs) >= waste.MANY_JOBS and (jobs["state"] == "completed").all():
        found.append(
            "The log marks every job as completed, so it may leave out or hide the others."
        )
    elif share == 0:
        found.append("The log does not say how any job ended.")
    elif share < _NEARLY_ALL:
        found.append(
            f"The log says how {share:.0%} of the jobs ended, and failures count only those."
        )
    inferred = int((hours[waste.INFERRED] > 0).sum())
    if inferred:
        found.append(
            f"A timeout is inferred for {counted(inferred, 'job')} that ran until the time limit. "
            "The log does not mark this, and such a job may have finished or saved its work."
        )
    return found
