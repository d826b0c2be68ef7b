"""Put a cluster's usage into words: what was wasted, by whom, and what the log does not show."""

import math

import pandas as pd

from somebus_sim.jobs.logs.log import SYNTHETIC, JobLog, is_partly_measured
from somebus_sim.jobs.usage import waste
from somebus_sim.jobs.usage.hours import counts_nodes
from somebus_sim.support.errors import counted

_NEARLY_ALL = 0.995  # which is printed as 100%
_HIGHEST_WITH_DECIMAL = 10  # hours
_USERS_NAMED = 3


def hours_text(hours: float) -> str:
    """Write a number of hours, with a decimal only if it is small."""
    if hours >= _HIGHEST_WITH_DECIMAL:
        return f"{hours:,.0f}"
    return f"{hours:.2g}"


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
    amount = f"{hours_text(wasted)} ({wasted / held:.0%})"
    if math.isclose(total[waste.INFERRED], wasted):
        return f"{start}, of which {amount} may have been wasted."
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
            known.append(f"{total[column] / held:.1%} went {where_to}")

    sentences = []
    if known:
        sentences.append(f"Of the hours held, {_listed(known)}.")
    if unknown:
        sentences.append(f"The hours lost to {_listed(unknown)} are unknown.")
    return " ".join(sentences)


def _to_timeouts(total: dict[str, float]) -> str:
    inferred = total[waste.INFERRED]
    if not inferred:
        return "to jobs that timed out"
    if math.isclose(inferred, total[waste.TIMEOUTS]):
        return "to jobs that ran until their time limit (inferred timeouts)"
    return "to jobs that timed out (some of them inferred)"


def _listed(items: list[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def largest_waste(ranking: pd.DataFrame, unit: str) -> str:
    """Name the users who wasted most. `ranking` is from `ranked_by_waste`."""
    named = ranking[ranking["user"] != ""].head(_USERS_NAMED).to_dict("records")
    if not named:
        return ""
    first, *others = named
    is_inferred = first[waste.INFERRED] > first[waste.WASTED] / 2
    kind = "inferred waste" if is_inferred else "waste"
    sentence = (
        f"The largest {kind} is that of {first['user']}: {hours_text(first[waste.WASTED])} {unit}, "
        f"or {first['share_of_waste']:.0%} of all waste"
    )
    if others:
        followers = [f"{row['user']} ({row['share_of_waste']:.0%})" for row in others]
        sentence += f", followed by {_listed(followers)}"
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
        found.append(f"The log gives {_listed(missing)}.")

    if hours["gpu_hours_held"].sum() > 0:
        found.append(
            "A log does not show how busy the GPUs were, so no job with GPUs counts as idle."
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
    if share == 0:
        found.append("The log does not say how any job ended, so failures are unknown.")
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
