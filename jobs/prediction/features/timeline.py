"""A log as training data: features, outcomes, and the time at which each outcome became known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.history import attempts
from somebus_sim.jobs.logs.log import LONGEST_STAY, OUTCOMES, JobLog, stuck_after
from somebus_sim.jobs.prediction.features.records import UNKNOWN
from somebus_sim.jobs.prediction.features.tracker import (
    DROP,
    END,
    FEATURES,
    PROBE,
    START,
    SUBMIT,
    FeatureTracker,
)
from somebus_sim.jobs.prediction.similar import NO_JOB

_HIDDEN_COLUMNS = ["job_id", "hold", "eligible", *OUTCOMES]  # no feature may rest on these
_COLUMN_NUMBERS = {name: number for number, name in enumerate(FEATURES)}


@dataclass(frozen=True)
class Timeline:
    """The features and outcomes of every job, with the times that keep the future out of training.

    Attributes:
        jobs: The job table.
        features: A row for each job and a column for each of `FEATURES`, as of its submission.
        asked: The Unix second in which each job's prediction is asked for, which is that of its
            submission. A prediction may use only what happened before that second.
        outcomes: For `run` and, if the log has waits, `wait`: each job's time in seconds, or NaN.
        known: The Unix time at which each of those outcomes became known, or infinity.
        logged: How many rows come from the log. Any rows after them are hypothetical jobs.
    """

    jobs: pd.DataFrame
    features: np.ndarray
    asked: np.ndarray
    outcomes: dict[str, np.ndarray]
    known: dict[str, np.ndarray]
    logged: int

    @classmethod
    def of(cls, log: JobLog) -> Self:
        """Compute the timeline of a log."""
        return cls._computed(log, log.jobs, since=-np.inf)

    @classmethod
    def with_requests(
        cls, log: JobLog, requests: pd.DataFrame, now: float, since: float = -np.inf
    ) -> Self:
        """Compute the timeline of a log, followed by hypothetical jobs.

        Args:
            requests: A job table. Each job is described as if it alone were submitted just after
                the Unix time `now`, which is not before the log's last event.
            since: Jobs that ended before this Unix time get no features, which saves most of the
                memory on a long log.
        """
        requests = requests.assign(submit=np.floor(now) + 1, history="")
        requests[["start", "end", "wait", "run", "allocated"]] = np.nan
        return cls._computed(log, pd.concat([log.jobs, requests], ignore_index=True), since)

    @classmethod
    def _computed(cls, log: JobLog, jobs: pd.DataFrame, since: float) -> Self:
        has_run = jobs["run"] > 0
        if log.has_waits:
            has_run &= jobs["wait"].notna()
        outcomes = {"run": jobs["run"].where(has_run).to_numpy()}
        known = {"run": np.where(has_run, jobs["end"], np.inf)}
        if log.has_waits:
            outcomes["wait"] = jobs["wait"].to_numpy()
            known["wait"] = np.where(jobs["wait"].notna(), jobs["start"], np.inf)
        asked = np.floor(jobs["submit"].to_numpy())
        return cls(jobs, _features(log, jobs, since), asked, outcomes, known, len(log.jobs))

    def columns(self, names: Sequence[str], rows: np.ndarray) -> np.ndarray:
        """Return the named features of the given rows, as a matrix of rows by names."""
        return self.features[np.ix_(rows, column_numbers(names))]

    def outcome(self, target: str) -> tuple[np.ndarray, np.ndarray]:
        """Return each job's `run`, `wait` or `flow` time in seconds, and when it became known.

        Flow time runs from submission to the end: the wait, the run, and any time suspended.
        """
        if target != "flow":
            return self.outcomes[target], self.known[target]
        flow = self.outcomes["run"] + self.outcomes["wait"]
        suspended = (self.jobs["end"] - self.jobs["submit"]).to_numpy() - flow
        flow += np.where(suspended >= 1, suspended, 0)  # less than a second is rounding
        return flow, np.maximum(self.known["run"], self.known["wait"])

    def known_between(self, target: str, since: float, until: float) -> np.ndarray:
        """Return the rows whose outcome became known in [`since`, `until`), earliest first."""
        known = self.known[target]
        rows = np.flatnonzero((since <= known) & (known < until))
        return rows[np.argsort(known[rows], kind="stable")]

    def fewest_known(self, moment: float) -> int:
        """Count the run times and the waits known before `moment`, and return the lesser count."""
        return min(int((known < moment).sum()) for known in self.known.values())


def column_numbers(names: Sequence[str]) -> np.ndarray:
    """Return the position of each named feature in `FEATURES`."""
    return np.array([_COLUMN_NUMBERS[name] for name in names])


def job_features(log: JobLog) -> pd.DataFrame:
    """Return each job's features as of its submission, indexed like `log.jobs`.

    Durations are in seconds, and a feature that was not known at the time is NaN.
    """
    features = pd.DataFrame(Timeline.of(log).features, log.jobs.index, list(FEATURES))
    return features.mask(features == UNKNOWN)


def _features(log: JobLog, jobs: pd.DataFrame, since: float) -> np.ndarray:
    """Compute the features of `jobs`, which are the log's and then any hypothetical ones."""
    is_hypothetical = np.arange(len(jobs)) >= len(log.jobs)
    is_wanted = ~(jobs["end"] < since).to_numpy()
    jobs = jobs.drop(columns=_HIDDEN_COLUMNS).assign(is_hypothetical=is_hypothetical)
    clusters = jobs.groupby("cluster", sort=False).indices
    if len(clusters) == 1:  # saves a copy of the matrix
        return _features_of_cluster(log, jobs, is_wanted)
    features = np.zeros((len(jobs), len(FEATURES)), np.float32)
    for rows in clusters.values():
        own = _features_of_cluster(log, jobs.iloc[rows], is_wanted[rows])
        features[rows[is_wanted[rows]]] = own[is_wanted[rows]]
    return features


def _features_of_cluster(log: JobLog, jobs: pd.DataFrame, is_wanted: np.ndarray) -> np.ndarray:
    # A requeued job enters the queue once for each attempt, and is described at its first.
    entries, first_entries = attempts(jobs)
    described = np.where(is_wanted, first_entries, NO_JOB)
    size = log.processors.get(jobs["cluster"].iloc[0])
    tracker = FeatureTracker(entries, size, log.timezone, described)
    tracker.apply(*_events(entries, log.has_waits))
    return tracker.features


def _events(jobs: pd.DataFrame, has_waits: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the kinds, rows and times of one cluster's events, in order for the tracker.

    Within one second, submissions come first, because the log does not say which other events of
    that second they could have seen.
    """
    times_by_kind = _event_times(jobs, has_waits)
    kinds = np.repeat([kind for kind, _ in times_by_kind], len(jobs))
    rows = np.tile(np.arange(len(jobs)), len(times_by_kind))
    times = np.concatenate([when for _, when in times_by_kind])

    happens = ~np.isnan(times)
    kinds = kinds[happens]
    rows = rows[happens]
    times = times[happens]

    is_submission = np.isin(kinds, (SUBMIT, PROBE))
    within_second = np.where(is_submission, rows, times)
    order = np.lexsort((within_second, ~is_submission, np.floor(times)))  # the last key leads
    return kinds[order], rows[order], times[order]


def _event_times(jobs: pd.DataFrame, has_waits: bool) -> list[tuple[int, pd.Series]]:
    """Return each kind of event with its Unix time for each job, or NaN where it has none."""
    submit = jobs["submit"]
    end = jobs["end"]
    joins_queue = ~jobs["is_hypothetical"]
    if has_waits:
        start = jobs["start"]
        # A job that ran after an unknown wait cannot be placed in time.
        has_started = start.notna() | jobs["run"].notna()
        joins_queue &= ~(has_started & jobs["wait"].isna())
    else:
        start = submit.where(jobs["run"].notna() | end.isna())

    forgotten_at = submit + LONGEST_STAY
    is_forgotten = ~(start.fillna(end) <= forgotten_at)
    stuck_at = stuck_after(jobs.assign(start=start))
    is_stuck = ~(end <= stuck_at)
    return [
        (SUBMIT, submit.where(joins_queue)),
        (PROBE, submit.where(~joins_queue)),
        (DROP, forgotten_at.where(joins_queue & is_forgotten)),
        (START, start.where(joins_queue)),
        (DROP, stuck_at.where(joins_queue & is_stuck)),
        (END, end.where(joins_queue)),
    ]
