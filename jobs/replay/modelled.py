"""Replay a log on the scheduler model: with a cluster's settings, or inferred ones, and changes."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.inspection import FEWEST_JOBS
from somebus_sim.jobs.logs.log import DAY, JobLog
from somebus_sim.jobs.replay.calibration import calibrate
from somebus_sim.jobs.replay.estimates import logged_estimates
from somebus_sim.jobs.replay.playing import expected_lengths, played_waits
from somebus_sim.jobs.replay.scores import CHANGED, LOGGED, Outcome, Replay, scored
from somebus_sim.jobs.scheduler.settings.changes import changed
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings, Key
from somebus_sim.jobs.scheduler.traces import held_processors
from somebus_sim.jobs.scheduler.translation import is_pooled, longest_times, obstacles
from somebus_sim.support.errors import InputError, counted, warn
from somebus_sim.support.running.runner import Runner

_FITTED = 0.7


def calibrated(log: JobLog, runner: Runner) -> tuple[ClusterSettings, float]:
    """Infer settings from the log as it stood at 70% of its jobs, and return that Unix time too."""
    split = float(log.jobs["submit"].iloc[int(_FITTED * len(log.jobs))])
    if (known := int((fitted := log.as_of(split - 1)).scored.sum())) < FEWEST_JOBS:
        raise InputError(
            f"--calibrate needs {FEWEST_JOBS} jobs that had finished when 70% of the log was "
            f"submitted, and there are {known}; export a longer period"
        )
    return calibrate(fitted, runner), split


def replay_on_model(
    log: JobLog,
    settings: ClusterSettings,
    policies: list[tuple[str, str]],
    changes: Mapping[Key, str],
    split: float | None,
    seed: int,
    runner: Runner,
) -> Replay:
    """Replay under each policy, and the first with the changes. `split` is from `calibrated`."""
    rows = np.flatnonzero(log.jobs["run"] > 0)
    jobs = log.jobs.iloc[rows].assign(row=rows).reset_index(drop=True)
    if jobs.empty:
        raise InputError("the log has no finished job")
    fits = _report_contradictions(jobs, settings, is_inferred=split is not None)
    adjusted = {
        "left out: not finished, or no run time": len(log.jobs) - len(jobs),
        "left out: too large for its partition": int((~fits).sum()),
    }
    jobs = jobs[fits].reset_index(drop=True)
    jobs = jobs.assign(processors=jobs["processors"].fillna(1), allocated=held_processors(jobs))
    cases = {
        f"{kind}/{rule}": settings.with_values({("estimates",): kind, ("backfill",): rule})
        for kind, rule in policies
    }
    as_it_is = next(iter(cases.values()))
    if changes:
        cases[CHANGED] = changed(as_it_is, changes, jobs)
        if is_pooled(cases[CHANGED]) != is_pooled(as_it_is):  # both must be modelled alike
            cases = {name: own.with_values({("pooled",): True}) for name, own in cases.items()}
    outcomes, estimates = {}, {}
    for done, (name, own) in enumerate(cases.items()):
        runner.report("Replaying", done, len(cases))
        if (kind := own.get("estimates")) not in estimates:
            estimates[kind] = logged_estimates(log, kind, seed, runner)[jobs["row"]]
        played = _under_changes(jobs, as_it_is, own, adjusted) if name == CHANGED else jobs
        waits = played_waits(played, own, estimates[kind][played.index])
        wait, run = (
            pd.Series(waits, played.index).reindex(jobs.index),
            played["run"].reindex(jobs.index),
        )
        outcomes[name] = Outcome(wait, run, partial(own.total, "processors"), own.get("load"))
    runner.report("Replaying", len(cases), len(cases))
    if changes and outcomes[CHANGED].wait.equals(next(iter(outcomes.values())).wait):
        present = as_it_is.to_toml().splitlines()
        lines = [line for line in cases[CHANGED].to_toml().splitlines() if line not in present]
        cause = f"they set {'; '.join(lines)}" if lines else "they round to the present settings"
        warn(f"the changes move no job; {cause}")
    if jobs["wait"].notna().any():
        outcomes[LOGGED] = Outcome(jobs["wait"], jobs["run"], partial(settings.total, "processors"))
    held_out = (
        None if split is None else _fit(jobs, next(iter(outcomes.values())).wait, split, settings)
    )
    return scored(jobs, outcomes, adjusted, settings=as_it_is, held_out=held_out)


def _report_contradictions(
    jobs: pd.DataFrame, settings: ClusterSettings, is_inferred: bool
) -> np.ndarray:
    """Name the jobs that ran although the settings forbid it, and say which fit at all."""
    found = obstacles(jobs, settings)
    fits = (found["size"] == "").to_numpy()
    # A limit that was inferred is only a usual level, which a job may well have passed.
    fates = {"size": "left out"} if is_inferred else {"size": "left out", "rule": "replayed anyway"}
    for column, fate in fates.items():
        if (wrong := found[column][found[column] != ""]).size:
            job_id = jobs["job_id"][wrong.index[0]]
            text = f"the settings contradict the log: job {job_id} ran, but {wrong.iloc[0]}"
            if not fits.any():
                raise InputError(f"{text}, and no job fits")
            warn(f"{text}; {counted(len(wrong), 'such job')} {fate}")
    return fits


def _under_changes(
    jobs: pd.DataFrame, before: ClusterSettings, after: ClusterSettings, adjusted: dict[str, int]
) -> pd.DataFrame:
    """Cut the jobs to a lowered maximum time, and leave out those that could no longer run."""
    old, new = longest_times(jobs, before), longest_times(jobs, after)
    longest = np.where(new < old, new, math.inf)
    limit = jobs["time_limit"].mask(
        (longest < math.inf) & ~(jobs["time_limit"] <= longest), longest
    )
    cut = jobs.assign(
        logged_limit=jobs["time_limit"], time_limit=limit, run=np.minimum(jobs["run"], longest)
    )
    is_refused = ((obstacles(cut, after) != "") & (obstacles(cut, before) == "")).any(axis=1)
    if is_refused.all():
        raise InputError("after the changes, no job of the log could run")
    effects = {
        "after the changes: killed at the new maximum time": int((jobs["run"] > longest).sum()),
        "after the changes: could not run": int(is_refused.sum()),
    }
    if is_refused.any():
        warn(
            f"after the changes, {counted(int(is_refused.sum()), 'job')} could not run at all, "
            f"such as {jobs['job_id'][is_refused].iloc[0]}; only the others are compared"
        )
    adjusted |= {rule: count for rule, count in effects.items() if count}
    return cut[~is_refused]


def _fit(
    jobs: pd.DataFrame, waits: pd.Series, split: float, settings: ClusterSettings
) -> dict[str, Any]:
    delays = settings.get("unexplained_delay") * expected_lengths(jobs)
    both = pd.DataFrame({"played": waits, "logged": jobs["wait"], "delay": delays})
    both = both[jobs["submit"] >= split].dropna()
    daily = both.groupby(jobs["submit"] // DAY).mean().rank()
    varies = (daily[["played", "logged"]].nunique() > 2).all()
    return {
        "jobs": len(both),
        "mean_wait": float(both["played"].mean()),
        "logged_mean_wait": float(both["logged"].mean()),
        "daily_rank_correlation": float(daily["played"].corr(daily["logged"])) if varies else None,
        "unexplained": float(both["delay"].sum() / max(both["played"].sum(), 1)),
    }
