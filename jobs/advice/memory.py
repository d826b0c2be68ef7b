"""Advise the least memory to request, for a chosen risk that the job runs out of it.

The peaks of the user's latest similar jobs give candidate requests, from tight to generous. The
log's earlier jobs then show which candidate keeps the risk. Sizes are megabytes for the whole job.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.jobs.advice.risk import check_risk, choose_candidates, known_or_none, percent
from somebus_sim.jobs.logs.inspection import as_log, moment_in
from somebus_sim.jobs.logs.log import MEMORY_USED, JobLog, is_partly_measured, memory_needed
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.prediction.forecasting.snapshot import JobRequest, completed
from somebus_sim.jobs.prediction.similar import Grouping, SimilarJobs
from somebus_sim.support.errors import InputError


class _Comparison(NamedTuple):
    """Which earlier jobs are compared with a job, and how their needs are scaled to it.

    Attributes:
        scales: The columns to which the need may be proportional; `whole` stands for none. If
            there are several it is not known which holds, so the highest result counts.
    """

    grouping: Grouping
    scales: tuple[str, ...]


# From the closest to the broadest. The first that finds enough runs decides.
_COMPARISONS = (
    _Comparison(("user", "application", "processors", "memory"), scales=("processors",)),
    _Comparison(("user", "application", "memory_per_processor"), scales=("processors",)),
    _Comparison(("user", "application"), scales=("processors", "memory", "whole")),
    _Comparison(("user",), scales=("processors",)),
)
_LATEST_RUNS = 10
_FEWEST_RUNS = 3  # fewer show nothing
_MOST_CALIBRATED = 100_000  # of other users' jobs, to bound the time

# A candidate is the highest need of the similar jobs, times exp(margin × uncertainty).
_MARGINS = np.array([*np.linspace(-1.5, 1, 26), *np.geomspace(1.15, 12, 18)])
_FIRST_LEVEL = 21.5  # the margin 0.6
# The uncertainty has a base, a part for runs that differ, and a part that falls with their number.
# These weights were chosen on the first 70% of the logs in the manual.
_BASE_UNCERTAINTY = 0.1
_WEIGHT_OF_VARIATION = 0.3
_WEIGHT_OF_FEW_RUNS = 2

_HEADROOM = 1.02  # so that a job that repeats its peak exactly is not killed
_MOST_OVER_PEAK = 2  # advice that raises a request stays within this factor of the highest need
_AFTER_KILL = 1.5  # a job that was killed for its memory is taken to need so much more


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
    risk = check_risk(risk)
    log = as_log(log)
    moment = log.last_event if now is None else moment_in(log, now)
    log = log.as_of(moment)
    if log.jobs[list(MEMORY_USED)].isna().all(axis=None):
        raise InputError(
            "the log does not say how much memory jobs used; export it with its steps, MaxRSS and "
            "TRESUsageInTot, on a cluster that sets JobAcctGatherType"
        )
    return memory_for(log, completed(log, request, moment + 1), risk)


def memory_for(log: JobLog, job: pd.DataFrame, risk: float) -> MemoryAdvice:
    """Do as `advise_memory` does, for a job table of one row that follows the log."""
    is_recent = np.arange(len(log.jobs)) >= len(log.jobs) - _MOST_CALIBRATED
    is_own = log.jobs["user"] == job["user"].iloc[0]
    jobs = pd.concat([log.jobs[is_recent | is_own], job], ignore_index=True)
    found = advised_memory(jobs, risk).iloc[-1]

    requested = known_or_none(job["memory"].iloc[0])
    advised = known_or_none(found["advised"])
    peak = known_or_none(np.ceil(found["peak"]))
    if found["partly_measured"] > 0:
        reason = (
            "for jobs like it the log gives the peak of one task or node, and not the total, so no "
            "cut is advised"
        )
    elif peak is not None:
        runs = int(found["runs"])
        reason = f"judging by {runs} jobs like it, that leaves a risk of {percent(risk)}"
    elif advised != requested:
        reason = "no measured jobs are like it, but the user's others needed more than this"
    else:
        reason = f"fewer than {_FEWEST_RUNS} measured jobs are like it, so the request stands"

    per_processor = None
    if advised is not None:
        per_processor = float(math.ceil(advised / job["processors"].fillna(1).iloc[0]))
    return MemoryAdvice(requested, advised, risk, reason, peak, per_processor)


def advised_memory(jobs: pd.DataFrame, risk: float) -> pd.DataFrame:
    """Advise each row of a job table, from what was known at its submission.

    Returns:
        The `advised` megabytes, and what they rest on: the number of `runs` of the application,
            how many of them were only `partly_measured`, and their highest `peak`. With no such
            run, or any partly measured one, the advice is never below the request.
    """
    jobs = jobs.assign(
        processors=jobs["processors"].fillna(1),
        whole=1.0,
        needed=_needs(jobs),
        is_partly_measured=is_partly_measured(jobs),
    )
    evidence = _evidence(jobs)
    candidates = _candidate_requests(evidence, jobs["memory"].to_numpy())

    # A part of the total cannot show that a candidate sufficed.
    is_need_known = (jobs["state"] == "out_of_memory") | ~jobs["is_partly_measured"]
    is_scored = is_need_known & jobs["needed"].notna() & ~np.isnan(candidates[0])
    advised = choose_candidates(
        candidates,
        jobs["needed"].to_numpy(),
        asked=jobs["submit"].to_numpy(),
        known=jobs["end"].where(is_scored).fillna(np.inf).to_numpy(),
        risk=risk,
        first_level=_FIRST_LEVEL,
    )
    shown = evidence[["runs", "partly_measured", "peak"]]
    return shown.where(evidence["is_same_application"], axis=0).assign(advised=advised)


def _needs(jobs: pd.DataFrame) -> pd.Series:
    """Return the memory that each job needed, as far as the log shows it."""
    # Where the total is unknown, a part of it still shows whether a request is too low.
    largest_part = np.fmax(jobs["task_memory_used"], jobs["node_memory_used"])
    needed = memory_needed(jobs).fillna(largest_part)
    if_killed = _AFTER_KILL * np.fmax(needed, jobs["memory"])
    return needed.mask(jobs["state"] == "out_of_memory", if_killed)


def _evidence(jobs: pd.DataFrame) -> pd.DataFrame:
    """Sum up for each job the closest earlier runs of which there are enough, or else give NaN.

    `highest` and `usual` are their largest and their median need, scaled to the job itself.
    """
    similar = SimilarJobs(jobs, ended=jobs["end"].where(jobs["needed"].notna()))
    submit = jobs["submit"].to_numpy()
    names = ("runs", "partly_measured", "peak", "highest", "usual")
    evidence = {name: np.full(len(jobs), np.nan) for name in names}
    evidence["is_same_application"] = np.zeros(len(jobs), bool)

    for grouping, scales in _COMPARISONS:
        rows = np.flatnonzero(np.isnan(evidence["runs"]))
        runs = similar.latest(grouping, rows, _LATEST_RUNS, before=submit[rows])
        highest = usual = np.full(len(rows), np.nan)
        for scale in scales:
            per_unit = jobs["needed"] / jobs[scale].where(jobs[scale] > 0)
            units = jobs[scale].to_numpy()[rows]
            highest = np.fmax(highest, runs.largest(per_unit) * units)
            usual = np.fmax(usual, runs.median(per_unit) * units)
        found = {
            "runs": runs.count,
            "partly_measured": runs.total(jobs["is_partly_measured"]),
            "peak": runs.largest(jobs["memory_used"]),
            "highest": highest,
            "usual": usual,
            "is_same_application": np.full(len(rows), "application" in grouping),
        }
        has_enough = runs.count >= _FEWEST_RUNS
        for name, values in found.items():
            evidence[name][rows[has_enough]] = values[has_enough]
    return pd.DataFrame(evidence, jobs.index)


def _candidate_requests(evidence: pd.DataFrame, requested: np.ndarray) -> np.ndarray:
    """Return megabytes, in a row for each of `_MARGINS` and a column for each job."""
    highest = evidence["highest"].to_numpy()
    usual = evidence["usual"].to_numpy()
    is_same_application = evidence["is_same_application"].to_numpy()
    is_request_too_low = highest > requested

    variation = np.log(evidence["highest"] / evidence["usual"]).to_numpy()
    uncertainty = (
        _BASE_UNCERTAINTY
        + _WEIGHT_OF_VARIATION * variation
        + _WEIGHT_OF_FEW_RUNS / evidence["runs"].to_numpy()
    )
    candidates = highest * np.exp(_MARGINS[:, None] * uncertainty)

    # Other applications can only show that the request is too low.
    least = np.where(is_same_application, usual, np.fmax(usual, requested))
    most = np.where(is_request_too_low, np.ceil(_MOST_OVER_PEAK * highest), requested)
    candidates = np.fmin(np.ceil(np.fmax(candidates, least) * _HEADROOM), most)

    has_no_evidence = np.isnan(highest) | (~is_same_application & np.isnan(requested))
    candidates = np.where(has_no_evidence, requested, candidates)

    # If a part of the total was already too much, nothing shows how much would do.
    cautious = np.where(is_request_too_low, candidates.max(axis=0), requested)
    return np.where(evidence["partly_measured"].to_numpy() > 0, cautious, candidates)
