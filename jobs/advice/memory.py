"""Advise the least memory to request, for a chosen risk that the job runs out of it.

As for time limits, each job gets a ladder of candidates, and the log is played in order to find the
rung at which the risk holds. A candidate comes from the peaks of the user's latest similar jobs.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from somebus_sim.jobs.advice.limits import check_risk
from somebus_sim.jobs.logs.inspection import as_log, moment_in
from somebus_sim.jobs.logs.log import MEMORY_USED, JobLog, is_partly_measured, memory_needed
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.prediction.forecasting.snapshot import JobRequest, completed
from somebus_sim.jobs.prediction.predictors import conformal
from somebus_sim.jobs.prediction.similar import applications
from somebus_sim.support.errors import InputError

# From the closest to the broadest: what similar jobs share, and what their peaks are compared by.
# Where the request has changed it is not known which comparison holds, so the highest counts.
_GROUPS = (
    (["user", "name", "processors", "memory"], ["processors"]),
    (["user", "name", "each"], ["processors"]),
    (["user", "name"], ["processors", "memory", "whole"]),
    (["user"], ["processors"]),  # other applications can only show that the request is too low
)
_LATEST, _FEWEST = 10, 3
_RUNGS = np.array([*np.linspace(-1.5, 1, 26), *np.geomspace(1.15, 12, 18)])
_FIRST_RUNG, _CLIMB_RATE = 21.5, 0.1
_HEADROOM = 1.02
_AFTER_KILL = 1.5  # a job that was killed for its memory is taken to need so much more
_JOBS_PLAYED = 100_000
_SUMMARY = ["runs", "partial", "top", "middle", "peak"]


@dataclass(frozen=True)
class MemoryAdvice:
    """The result of `advise_memory`. Sizes are megabytes for the whole job, or `None` if unknown.

    Attributes:
        risk: The accepted probability that the job needs more than the `advised` memory.
        peak: The highest peak among the similar jobs that the advice rests on.
        advised_per_processor: The share of each processor, as Slurm's `--mem-per-cpu` takes it.
    """

    requested: float | None
    advised: float | None
    risk: float
    reason: str
    peak: float | None
    advised_per_processor: float | None


def advise_memory(
    log: JobLog | LogFiles,
    request: JobRequest,
    *,
    risk: float | str = 0.05,
    now: str | float | None = None,
) -> MemoryAdvice:
    """Advise the least memory that the job will exceed with a probability of about `risk`."""
    chance, log = check_risk(risk), as_log(log)
    moment = log.last_event if now is None else moment_in(log, now)
    log = log.as_of(moment)
    if log.jobs[list(MEMORY_USED)].isna().all(axis=None):
        raise InputError(
            "the log does not say how much memory jobs used; export it with its steps, MaxRSS and "
            "TRESUsageInTot, on a cluster that sets JobAcctGatherType"
        )
    return memory_for(log, completed(log, request, moment + 1), chance)


def memory_for(log: JobLog, job: pd.DataFrame, risk: float) -> MemoryAdvice:
    """Do as `advise_memory` does, for a one-row job table that follows the log."""
    jobs = log.jobs
    is_read = (np.arange(len(jobs))[::-1] < _JOBS_PLAYED) | (jobs["user"] == job["user"].iloc[0])
    found = advised_memory(pd.concat([jobs[is_read], job], ignore_index=True), risk).iloc[-1]
    requested, advised, peak = (
        None if math.isnan(size) else float(size)
        for size in (job["memory"].iloc[0], found["advised"], np.ceil(found["peak"]))
    )
    if found["partial"] > 0:
        reason = (
            "for jobs like it the log gives the peak of one task or node, and not the total, so no "
            "cut is advised"
        )
    elif peak is None:
        reason = f"fewer than {_FEWEST} measured jobs are like it, so the request stands"
        if advised != requested:
            reason = "no measured jobs are like it, but the user's others needed more than this"
    else:
        reason = f"judging by {found['runs']:.0f} jobs like it, that leaves a risk of {risk:.0%}"
    processors = job["processors"].fillna(1).iloc[0]
    share = None if advised is None else float(math.ceil(advised / processors))
    return MemoryAdvice(requested, advised, risk, reason, peak, share)


def advised_memory(jobs: pd.DataFrame, risk: float) -> pd.DataFrame:
    """Return for each row of a job table the `advised` megabytes, as known at its submission.

    `runs` counts the similar jobs, `partial` those of them whose total is unknown, and `peak` is
    their highest total. With no similar job, or any partial one, the advice is never below the
    request.
    """
    processors = jobs["processors"].fillna(1)
    total = memory_needed(jobs)
    is_killed = jobs["state"] == "out_of_memory"
    # Where the total is unknown, a part of it still shows whether a request is too low.
    needed = total.fillna(np.fmax(jobs["task_memory_used"], jobs["node_memory_used"]))
    is_partial = is_partly_measured(jobs)
    needed = needed.mask(is_killed, np.fmax(needed, jobs["memory"]) * _AFTER_KILL)
    keys = jobs.assign(
        name=applications(jobs["name"]),
        each=jobs["memory"] / processors,
        processors=processors,
        whole=1.0,
        needed=needed,
        partial=is_partial.astype(float),
    )
    found = pd.DataFrame(np.nan, jobs.index, [*_SUMMARY, "group"])
    for number, (columns, units) in enumerate(_GROUPS):
        own = _latest_sizes(keys, columns, units).assign(group=number)
        found = found.mask(found["runs"].isna(), own)
    # Few runs, and runs that differ, leave more doubt about the next one.
    doubt = (0.1 + 0.3 * np.log(found["top"] / found["middle"]) + 2 / found["runs"]).to_numpy()
    top, requested = found["top"].to_numpy(), jobs["memory"].to_numpy()
    is_like = (found["group"] < len(_GROUPS) - 1).to_numpy()
    least = np.where(is_like, found["middle"], np.fmax(found["middle"], requested))
    ladder = np.fmax(top * np.exp(_RUNGS[:, None] * doubt), least) * _HEADROOM
    ladder = np.fmin(np.ceil(ladder), np.where(top > requested, np.ceil(2 * top), requested))
    ladder = np.where(np.isnan(top) | (~is_like & np.isnan(requested)), requested, ladder)
    has_partial = (found["partial"] > 0).to_numpy()
    ladder = np.where(has_partial, np.where(top > requested, ladder.max(axis=0), requested), ladder)
    is_scored = needed.notna() & (is_killed | ~is_partial) & ~np.isnan(ladder[0])
    rungs, _ = conformal.adapt(
        (ladder < needed.to_numpy()).sum(axis=0),
        jobs["submit"].to_numpy(),
        jobs["end"].where(is_scored).fillna(np.inf).to_numpy(),
        risk,
        _FIRST_RUNG,
        _CLIMB_RATE,
        (0, len(_RUNGS) - 0.5),
    )
    advised = ladder[rungs.astype(int), np.arange(len(jobs))]
    return (
        found[["runs", "partial", "peak"]]
        .where(pd.Series(is_like, jobs.index), axis=0)
        .assign(advised=advised)
    )


def _latest_sizes(jobs: pd.DataFrame, columns: list[str], units: list[str]) -> pd.DataFrame:
    """Sum up the latest jobs of each job's group that ended before it came.

    `peak` is their highest, and `top` and `middle` are what they needed, scaled to the job itself.
    """
    jobs = jobs.assign(group=jobs.groupby(columns, dropna=False).ngroup())
    ended = jobs.dropna(subset=["end", "needed"]).sort_values("end", kind="stable")
    if ended.empty:
        return pd.DataFrame(np.nan, jobs.index, _SUMMARY)
    sizes = ended[units].where(ended[units] > 0).rdiv(ended["needed"], axis=0)
    latest = (
        sizes.assign(peak=ended["memory_used"], runs=1.0, partial=ended["partial"])
        .groupby(ended["group"])
        .rolling(_LATEST, 1)
    )
    sums = latest.max().join(latest.median().add_prefix("usual "))
    sums[["runs", "partial"]] = latest.sum()[["runs", "partial"]]
    history = ended[["group", "end"]].join(sums[sums["runs"] >= _FEWEST].droplevel(0))
    found = pd.merge_asof(
        jobs[["submit", "group"]],
        history,
        left_on="submit",
        right_on="end",
        by="group",
        allow_exact_matches=False,
    ).set_axis(jobs.index)
    top, middle = (
        (found[[prefix + unit for unit in units]] * jobs[units].to_numpy()).max(axis=1)
        for prefix in ("", "usual ")
    )
    return found[["runs", "partial", "peak"]].assign(top=top, middle=middle)
