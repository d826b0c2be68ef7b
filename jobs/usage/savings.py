"""Find the changes to users' habits that would free the most of the machine."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog, is_partly_measured, memory_needed
from somebus_sim.jobs.prediction.similar import applications
from somebus_sim.jobs.scheduler.traces import held_processors
from somebus_sim.jobs.usage.hours import whole_cpu_time
from somebus_sim.support.text import duration, memory_size

COLUMNS = ["user", "name", "kind", "jobs", "processor_hours", "change"]
_KEYS = ["user", "application"]
_COVERED, _HEADROOM = 0.95, 1.2  # a smaller request covers this share of the jobs, with headroom
_SLIGHT = 0.001  # of all the hours held
_FEWEST_JOBS, _WORTHWHILE = 3, 0.75  # and is at most this share of the old one


def savings(log: JobLog, hours: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each change to one user's application, the most valuable first.

    `processor_hours` is what it would have freed. Memory is converted at the cluster's mean memory
    for a processor. A shorter time limit frees only hours in the scheduler's plan, so those changes
    follow all others that are not slight. Two changes to the same jobs may free the same hours.
    """
    jobs = log.jobs.loc[hours.index]
    jobs = jobs.assign(application=applications(jobs["name"]), held=held_processors(jobs))
    stated = hours[hours["memory_gb_hours_held"] > 0].sum()
    each = 1024 * stated["memory_gb_hours_held"] / max(stated["processor_hours_held"], 1e-9)
    # A job that ran out of memory, or whose total is unknown, may have needed all it asked for.
    is_killed = jobs["state"] == "out_of_memory"
    peak = memory_needed(jobs).mask(is_killed | is_partly_measured(jobs), jobs["memory"])
    jobs = jobs.assign(busy=whole_cpu_time(jobs) / jobs["run"].clip(lower=1), peak=peak)
    is_done = jobs["state"] == "completed"
    done = jobs[is_done]
    hours_run = jobs["run"] / 3600
    freeing = [
        _lost(jobs, hours["processor_hours_lost_to_timeouts"], "timeouts"),
        _lost(jobs, hours["processor_hours_lost_to_failures"], "failures"),
        _smaller(done[~(done["gpus"] > 0)], "held", "busy", hours_run, "processors"),
        _smaller(jobs[is_done | is_killed], "memory", "peak", hours_run / each, "memory"),
    ]
    planning = _smaller(done, "time_limit", "run", done["held"] / 3600, "time limit")
    found = pd.concat([*freeing, planning], ignore_index=True)
    is_slight = found["processor_hours"] < _SLIGHT * hours["processor_hours_held"].sum()
    rank = 2 * is_slight + (found["kind"] == "time limit")
    found = found.iloc[np.lexsort((-found["processor_hours"], rank))].reset_index()[COLUMNS]
    return found.astype({"jobs": int, "processor_hours": float})


def _lost(jobs: pd.DataFrame, lost: pd.Series, kind: str) -> pd.DataFrame:
    groups = jobs.assign(lost=lost)[lost > 0].groupby(_KEYS, as_index=False)
    found = groups.agg(
        name=("name", "last"), jobs=("lost", "size"), processor_hours=("lost", "sum")
    )
    advice = {
        "timeouts": (
            "Ask for more time, or save checkpoints: these jobs were killed at their limit."
        ),
        "failures": "Try a short run first: these jobs failed or ran out of memory.",
    }
    return found.assign(kind=kind, change=advice[kind])


def _smaller(
    jobs: pd.DataFrame, asked: str, needed: str, price: pd.Series, kind: str
) -> pd.DataFrame:
    """Find the requests that could be smaller. `price` is the processor-hours in a unit of one."""
    jobs = jobs.dropna(subset=[asked, needed]).copy()
    jobs["price"] = price.reindex(jobs.index)
    groups = jobs.groupby([*_KEYS, asked], as_index=False)
    found = groups.agg(name=("name", "last"), jobs=("price", "size"), price=("price", "sum"))
    need = groups[needed].quantile(_COVERED, "higher")[needed]
    # A job that keeps three processors busy needs three, and not four.
    enough = np.ceil(need - 0.05 if kind == "processors" else _HEADROOM * need).clip(lower=1)
    found["enough"] = 60 * np.ceil(enough / 60) if kind == "time limit" else enough
    found = found[(found["jobs"] >= _FEWEST_JOBS) & (found["enough"] <= _WORTHWHILE * found[asked])]
    spelled = {"processors": "{:,.0f}".format, "memory": memory_size, "time limit": duration}[kind]
    changes = [
        f"Lower the {kind} from {spelled(old)} to {spelled(new)}."
        for old, new in zip(found[asked], found["enough"], strict=True)
    ]
    freed = (found[asked] - found["enough"]) * found["price"]
    return found.assign(kind=kind, change=changes, processor_hours=freed)[freed > 0]
