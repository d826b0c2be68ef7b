"""The sources of run-time estimates for a replay. Each one sets a scheduler's estimates."""

import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.features.tracker import END, SUBMIT, FeatureTracker
from somebus_sim.jobs.prediction.predictors.time_forest import TimeForest
from somebus_sim.jobs.prediction.quantiles import quantile_at
from somebus_sim.jobs.replay.workload import Workload
from somebus_sim.jobs.scheduler.easy import Scheduler
from somebus_sim.support.running.runner import Runner

_FIRST_FOREST, _GROWTH, _TREES = 100, 1.25, 48
# A high quantile for running jobs keeps reservations from slipping, and leaves more to backfill.
_CAUTIOUS_QUANTILE = 0.98


def _request(scheduler: Scheduler, workload: Workload, seed: int, runner: Runner) -> None:
    """Keep the requested time limits, which are a scheduler's default estimates."""


def _exact(scheduler: Scheduler, workload: Workload, seed: int, runner: Runner) -> None:
    scheduler.estimates[:] = workload.jobs["run"]


def _last_two(scheduler: Scheduler, workload: Workload, seed: int, runner: Runner) -> None:
    scheduler.estimate_by_last_two(pd.factorize(workload.jobs["user"])[0])


def _auto(scheduler: Scheduler, workload: Workload, seed: int, runner: Runner) -> None:
    """Predict run times with a forest that learns online, while advancing the scheduler.

    Features and outcomes come from the replay itself, one second of submissions at a time. Jobs
    keep their requested limits until `_FIRST_FOREST` jobs have finished. After that the forest is
    refitted whenever the number of finished jobs has grown by the factor `_GROWTH`.
    """
    jobs, tracker = workload.jobs, FeatureTracker(workload.jobs, workload.size, workload.timezone)
    submit, run, limit = (jobs[name].to_numpy() for name in ("submit", "run", "limit"))
    firsts = [*np.unique(np.floor(submit), return_index=True)[1].tolist(), len(jobs)]
    ended, count = np.empty(len(jobs), int), 0
    shares = jobs["processors"].to_numpy() / workload.size
    forest, next_refit = None, _FIRST_FOREST
    for step, (first, stop) in enumerate(itertools.pairwise(firsts)):
        if step % 500 == 0:
            runner.report("Replaying with auto", first, len(jobs))
        events, rows = scheduler.advance(np.floor(submit[first])), np.arange(first, stop)
        tracker.apply(
            np.concatenate([events["kind"], np.full(len(rows), SUBMIT)]),
            np.concatenate([events["job"], rows]),
            np.concatenate([events["time"], submit[rows]]),
        )
        updates = events["job"][events["kind"] == END]
        ended[count : count + len(updates)], count = updates, count + len(updates)
        if count >= next_refit:
            own = np.random.SeedSequence([seed, count])
            forest = TimeForest.grow(
                "run", tracker.features, run, ended[:count], own, runner.cores, trees=_TREES
            )
            next_refit, updates = int(count * _GROWTH), updates[:0]
        if forest is not None:
            learned_before = np.full(len(rows), len(updates))
            quantiles = forest.walk(tracker.features, run, rows, updates, learned_before)
            expected = _point_estimates(quantiles, shares[rows])
            cautious = quantile_at(quantiles, _CAUTIOUS_QUANTILE)
            scheduler.estimates[rows] = np.minimum(np.ceil(expected), limit[rows])
            scheduler.cautious[rows] = np.minimum(np.ceil(cautious), limit[rows])
    runner.report("Replaying with auto", len(jobs), len(jobs))


def _point_estimates(quantiles: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Reduce each job's quantiles to a power mean, whose exponent rises with the job's size.

    `shares` are fractions of the machine. A small job gets a low estimate, because its short runs
    weigh most in the slowdown. A large job gets a high one, because its overrun blocks everyone.
    """
    powers = np.minimum(2 * shares - 0.2, 1) + 1e-6  # never exactly zero
    return (quantiles.clip(1) ** powers[:, None]).mean(axis=1) ** (1 / powers)


def logged_estimates(log: JobLog, kind: str, seed: int, runner: Runner) -> np.ndarray:
    """Return an estimate for each job of a log, from what was known at its real submission.

    NaN stands for the job's time limit.
    """
    if kind in ("request", "exact"):
        return log.jobs["time_limit" if kind == "request" else "run"].to_numpy()
    timeline, found = Timeline.of(log), np.full(len(log.jobs), np.nan)
    if kind == "last2":
        means = timeline.columns(["last_two"], np.arange(len(found)))[:, 0]
        return np.where(means > 0, means, found)
    shares, first = (
        log.jobs["processors"].fillna(1).to_numpy() / log.size(log.clusters[0]),
        _FIRST_FOREST,
    )
    while first < len(found):
        rows, now = np.arange(first, min(int(first * _GROWTH), len(found))), timeline.asked[first]
        if len(known := timeline.known_between("run", -np.inf, now)) >= _FIRST_FOREST:
            data = (
                timeline.features,
                timeline.outcomes["run"],
                known,
                np.random.SeedSequence([seed, first]),
            )
            forest = TimeForest.grow("run", *data, runner.cores, trees=_TREES)
            quantiles = forest.predict(timeline, rows, timeline.asked[rows], now)
            found[rows] = np.ceil(_point_estimates(quantiles, shares[rows]))
        first = rows[-1] + 1
    return found


ESTIMATES: dict[str, Callable[[Scheduler, Workload, int, Runner], None]] = {
    "request": _request,
    "exact": _exact,
    "last2": _last_two,
    "auto": _auto,
}
