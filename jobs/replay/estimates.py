"""The `auto` estimates of a replay: run times from a forest that learns as the replay goes on."""

import itertools
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import LONGEST_STAY
from somebus_sim.jobs.prediction.features.tracker import END, START, SUBMIT, FeatureTracker
from somebus_sim.jobs.prediction.predictors.time_forest import TimeForest
from somebus_sim.jobs.prediction.quantiles import quantile_at
from somebus_sim.jobs.scheduler import problem
from somebus_sim.jobs.scheduler.compiled.simulation import Simulation
from somebus_sim.support.running.runner import Runner

_FIRST_FIT = 100  # until this many jobs have ended, the estimates stay the time limits
_GROWTH = 1.25  # the forest is fitted again whenever the ended jobs have grown by this factor
_TREES = 48
# A high quantile for running jobs keeps reservations from slipping, and leaves more to backfill.
_CAUTIOUS_QUANTILE = 0.98
# The exponent of a waiting job's power mean, for a tiny job and as it rises with the job's share
# of the machine. It stops at 1, which is the arithmetic mean.
_LEAST_EXPONENT = -0.2
_EXPONENT_SLOPE = 2
_NOT_ZERO = 1e-6  # an exponent of exactly 0 would divide by zero
_STEPS_BETWEEN_REPORTS = 500


@dataclass(frozen=True)
class ForestEstimates:
    """Estimates that are learned only from the jobs which have ended in the simulation."""

    timezone: str = "UTC"
    seed: int = 0
    runner: Runner = field(default_factory=lambda: Runner(1))

    def supply(self, simulation: Simulation, jobs: pd.DataFrame, size: int) -> list[np.ndarray]:
        """Advance a simulation to each second with submissions, and estimate those jobs.

        `size` is the machine's processors. The events of each step are returned.
        """
        submit = jobs["submit"].to_numpy()
        run = jobs["run"].to_numpy()
        limit = jobs["time_limit"].fillna(LONGEST_STAY).to_numpy().clip(1)
        share_of_machine = jobs["processors"].to_numpy() / size
        _, firsts = np.unique(np.floor(submit), return_index=True)

        tracker = FeatureTracker(jobs, size, self.timezone)
        has_started = np.zeros(len(jobs), bool)
        ended: list[int] = []
        all_events = []
        forest = None
        next_fit = _FIRST_FIT
        for step, (first, stop) in enumerate(itertools.pairwise([*firsts.tolist(), len(jobs)])):
            if step % _STEPS_BETWEEN_REPORTS == 0:
                self.runner.report("Replaying with auto", first, len(jobs))
            rows = np.arange(first, stop)
            new_events = simulation.advance(np.floor(submit[first]))
            all_events.append(new_events)
            events = _without_restarts(new_events, has_started)
            _track(tracker, events, rows, submit[rows])

            unlearned = events["job"][events["kind"] == problem.END]
            ended.extend(unlearned.tolist())
            if len(ended) >= next_fit:
                forest = self._fit(tracker, run, np.array(ended))
                next_fit = int(len(ended) * _GROWTH)
                unlearned = np.zeros(0, int)
            if forest is None:
                continue

            # The forest takes in all the newly ended jobs before it predicts any of the rows.
            learned_before = np.full(len(rows), len(unlearned))
            quantiles = forest.walk(tracker.features, run, rows, unlearned, learned_before)
            expected = _power_means(quantiles, share_of_machine[rows])
            cautious = quantile_at(quantiles, _CAUTIOUS_QUANTILE)
            simulation.estimates[rows] = np.minimum(np.ceil(expected), limit[rows])
            simulation.cautious_estimates[rows] = np.minimum(np.ceil(cautious), limit[rows])
        self.runner.report("Replaying with auto", len(jobs), len(jobs))
        return all_events

    def _fit(self, tracker: FeatureTracker, run: np.ndarray, ended: np.ndarray) -> TimeForest:
        seed = np.random.SeedSequence([self.seed, len(ended)])
        cores = self.runner.cores
        return TimeForest.grow("run", tracker.features, run, ended, seed, cores, trees=_TREES)


def _without_restarts(events: np.ndarray, has_started: np.ndarray) -> np.ndarray:
    """Keep only each job's first start and its end, and note the starts in `has_started`."""
    is_kept = events["kind"] == problem.END
    for row in np.flatnonzero(events["kind"] == problem.START):
        job = events["job"][row]
        is_kept[row] = not has_started[job]
        has_started[job] = True
    return events[is_kept]


def _track(
    tracker: FeatureTracker, events: np.ndarray, rows: np.ndarray, submit: np.ndarray
) -> None:
    """Tell the tracker of the simulation's events, and then that these rows are submitted."""
    kinds = np.where(events["kind"] == problem.START, START, END)
    tracker.apply(
        np.concatenate([kinds, np.full(len(rows), SUBMIT)]),
        np.concatenate([events["job"], rows]),
        np.concatenate([events["time"], submit]),
    )


def _power_means(quantiles: np.ndarray, share_of_machine: np.ndarray) -> np.ndarray:
    """Reduce each job's quantiles to a power mean, whose exponent rises with the job's size.

    A small job gets a low estimate, because its short runs weigh most in the slowdown. A large job
    gets a high one, because its overrun blocks everyone.
    """
    exponents = np.minimum(_EXPONENT_SLOPE * share_of_machine + _LEAST_EXPONENT, 1) + _NOT_ZERO
    powers = quantiles.clip(1) ** exponents[:, None]
    return powers.mean(axis=1) ** (1 / exponents)
