"""Find the changes to users' habits that would free the most of the machine.

Each change is for one application of one user, and is priced in the processor-hours that it would
have freed. Two changes to the same jobs may free the same hours.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import HOUR, JobLog, is_partly_measured, memory_needed
from somebus_sim.jobs.prediction.similar import applications
from somebus_sim.jobs.scheduler.traces import held_processors
from somebus_sim.jobs.usage import waste
from somebus_sim.jobs.usage.hours import MEGABYTES_A_GIGABYTE, comparable_cpu_time
from somebus_sim.support.text import duration, memory_size

_COLUMNS = ["user", "name", "kind", "jobs", "processor_hours", "change", "inferred"]
_GROUP = ["user", "application"]
_ON_TIMEOUTS = "Ask for more time, or save checkpoints: these jobs were killed at their limit."
_ON_INFERRED_TIMEOUTS = (
    "Check whether these jobs need more time: they ran until their limit, so a timeout is inferred."
)
_ON_FAILURES = "Try a short run first: these jobs failed or ran out of memory."
_COVERED = 0.95  # the share of the jobs that a smaller request must cover
_HEADROOM = 1.2  # on memory and time, since a job that exceeds them is killed
_BUSY_SLACK = 0.05  # a job that keeps 3.02 processors busy needs three, and not four
_FEWEST_JOBS = 3  # fewer show no habit
_WORTHWHILE = 0.75  # a new request is proposed only if it is at most this share of the old one
_SLIGHT = 0.001  # a change that frees less than this share of all hours held is listed last


class _Request(NamedTuple):
    """A part of a request that could be smaller.

    Attributes:
        kind: Its name in the table of changes.
        asked: The column with what each job asked for.
        needed: The column with what it needed.
        enough: Gives the request that covers a need.
        spelled: Writes a request for the user.
    """

    kind: str
    asked: str
    needed: str
    enough: Callable[[pd.Series], pd.Series]
    spelled: Callable[[float], str]


def _whole_processors(busy: pd.Series) -> pd.Series:
    return np.ceil(busy - _BUSY_SLACK).clip(lower=1)


def _with_headroom(need: pd.Series) -> pd.Series:
    return np.ceil(_HEADROOM * need).clip(lower=1)


def _whole_minutes(run: pd.Series) -> pd.Series:
    return 60 * np.ceil(_with_headroom(run) / 60)


_PROCESSORS = _Request("processors", "held", "busy", _whole_processors, "{:,.0f}".format)
_MEMORY = _Request("memory", "memory", "peak", _with_headroom, memory_size)
_TIME_LIMIT = _Request("time limit", "time_limit", "run", _whole_minutes, duration)


def savings(log: JobLog, hours: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each change, the most valuable first. `hours` is from `job_hours`."""
    jobs = log.jobs.loc[hours.index]
    is_completed = jobs["state"] == "completed"
    ran_out_of_memory = jobs["state"] == "out_of_memory"
    reached_limit = hours[waste.TIMEOUTS] > 0  # such a job needed all the time that it asked for
    # A job that ran out of memory, or whose total is unknown, may have needed all it asked for.
    may_need_all = ran_out_of_memory | is_partly_measured(jobs)
    jobs = jobs.assign(
        application=applications(jobs["name"]),
        held=held_processors(jobs),
        busy=comparable_cpu_time(log) / jobs["run"].clip(lower=1),
        peak=memory_needed(jobs).mask(may_need_all, jobs["memory"]),
    )

    # The processor-hours that one unit of each request costs a job.
    processor_price = jobs["run"] / HOUR
    megabyte_price = processor_price / _megabytes_a_processor(hours)
    second_price = jobs["held"] / HOUR
    has_gpus = jobs["gpus"] > 0  # their processors may be idle for good reason
    marked_timeouts = hours[waste.TIMEOUTS] - hours[waste.INFERRED]
    own_failures = hours[waste.FAILURES].where(jobs["state"].isin(waste.OWN_FAILURES))
    changes = [
        _avoided_losses(jobs, marked_timeouts, "timeouts", _ON_TIMEOUTS),
        _avoided_losses(
            jobs, hours[waste.INFERRED], "timeouts", _ON_INFERRED_TIMEOUTS, inferred=True
        ),
        _avoided_losses(jobs, own_failures, "failures", _ON_FAILURES),
        _smaller_requests(jobs[is_completed & ~has_gpus], _PROCESSORS, processor_price),
        _smaller_requests(jobs[is_completed | ran_out_of_memory], _MEMORY, megabyte_price),
        _smaller_requests(jobs[is_completed | reached_limit], _TIME_LIMIT, second_price),
    ]
    return _ranked(pd.concat(changes, ignore_index=True), hours["processor_hours_held"].sum())


def _megabytes_a_processor(hours: pd.DataFrame) -> float:
    """Return the mean memory that is held with one processor, which is the price of memory."""
    totals = hours[hours["memory_gb_hours_held"] > 0].sum()
    if not totals["processor_hours_held"]:
        return np.nan
    return MEGABYTES_A_GIGABYTE * totals["memory_gb_hours_held"] / totals["processor_hours_held"]


def _ranked(changes: pd.DataFrame, hours_held: float) -> pd.DataFrame:
    """Sort the changes. Shorter limits follow, as they free hours only in the scheduler's plan."""
    changes = changes.assign(
        is_slight=changes["processor_hours"] < _SLIGHT * hours_held,
        is_only_planned=changes["kind"] == _TIME_LIMIT.kind,
    )
    keys = ["is_slight", "is_only_planned", "processor_hours"]
    changes = changes.sort_values(keys, ascending=[True, True, False], ignore_index=True)
    return changes[_COLUMNS].astype({"jobs": int, "processor_hours": float, "inferred": bool})


def _avoided_losses(
    jobs: pd.DataFrame, lost: pd.Series, kind: str, advice: str, inferred: bool = False
) -> pd.DataFrame:
    """Add up the `lost` hours for each application of each user."""
    losers = jobs[[*_GROUP, "name"]].assign(lost=lost)[lost > 0]
    groups = losers.groupby(_GROUP, as_index=False)
    found = groups.agg(
        name=("name", "last"), jobs=("lost", "size"), processor_hours=("lost", "sum")
    )
    return found.assign(kind=kind, change=advice, inferred=inferred)


def _smaller_requests(jobs: pd.DataFrame, request: _Request, price: pd.Series) -> pd.DataFrame:
    """Find the groups of jobs with one request, where a far smaller one would have done."""
    jobs = jobs.dropna(subset=[request.asked, request.needed])
    jobs = jobs.assign(price=price.reindex(jobs.index))
    groups = jobs.groupby([*_GROUP, request.asked], as_index=False)
    found = groups.agg(name=("name", "last"), jobs=("price", "size"), price=("price", "sum"))
    need = groups[request.needed].quantile(_COVERED, "higher")[request.needed]
    found = found.assign(old=found[request.asked], new=request.enough(need))
    found["processor_hours"] = (found["old"] - found["new"]) * found["price"]

    is_worthwhile = (found["new"] <= _WORTHWHILE * found["old"]) & (found["processor_hours"] > 0)
    found = found[is_worthwhile & (found["jobs"] >= _FEWEST_JOBS)]
    sentences = [
        f"Lower the {request.kind} from {request.spelled(old)} to {request.spelled(new)}."
        for old, new in zip(found["old"], found["new"], strict=True)
    ]
    return found.assign(kind=request.kind, change=sentences, inferred=False)
