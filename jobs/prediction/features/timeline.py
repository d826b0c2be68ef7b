"""A log as training data: features, outcomes, and the time at which each outcome became known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.history import attempts
from somebus_sim.jobs.logs.log import LONGEST_STAY, OUTCOMES, JobLog, stuck_after
from somebus_sim.jobs.prediction.features.records import NO_JOB, UNKNOWN
from somebus_sim.jobs.prediction.features.tracker import (
    DROP,
    END,
    FEATURES,
    PROBE,
    START,
    SUBMIT,
    FeatureTracker,
)

_UNSEEN = ["job_id", "hold", "eligible", *OUTCOMES]  # no feature may rest on these
_COLUMN = {name: place for place, name in enumerate(FEATURES)}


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
        logged: How many rows come from the log. Any rows after them are probes.
    """

    jobs: pd.DataFrame
    features: np.ndarray
    asked: np.ndarray
    outcomes: dict[str, np.ndarray]
    known: dict[str, np.ndarray]
    logged: int

    @classmethod
    def of(cls, log: JobLog, probes: pd.DataFrame | None = None, since: float = -np.inf) -> Self:
        """Compute the timeline of a log.

        `probes` are hypothetical jobs, none of them submitted before the log's last event. They
        become the last rows, and get features without joining the queue or having outcomes.
        Jobs that ended before the Unix time `since` get no features, which saves most of the
        memory on a long log.
        """
        jobs = log.jobs if probes is None else pd.concat([log.jobs, probes], ignore_index=True)
        is_probe = np.arange(len(jobs)) >= len(log.jobs)
        parts = jobs.groupby("cluster", sort=False).indices
        features = np.zeros((len(jobs), len(FEATURES)), np.float32)
        for cluster, rows in parts.items():
            own = jobs if len(parts) == 1 else jobs.iloc[rows]
            # A requeued job enters the tracker once for each attempt, and is described at its first.
            entries, firsts = attempts(own.drop(columns=_UNSEEN).assign(is_probe=is_probe[rows]))
            is_wanted = ~(own["end"] < since).to_numpy()
            described = np.where(is_wanted, firsts, NO_JOB)
            tracker = FeatureTracker(entries, log.processors.get(cluster), log.timezone, described)
            tracker.apply(*_events(entries, entries["is_probe"].to_numpy(), log.has_waits))
            if len(parts) == 1:
                features = tracker.features
            else:
                features[rows[is_wanted]] = tracker.features[is_wanted]
        timed = jobs["wait"].notna() | (not log.has_waits)
        values = {"run": (jobs["run"].where(timed & (jobs["run"] > 0)), jobs["end"])}
        if log.has_waits:
            values["wait"] = (jobs["wait"], jobs["start"])
        return cls(
            jobs,
            features,
            np.floor(jobs["submit"].to_numpy()),
            {name: value.to_numpy() for name, (value, _) in values.items()},
            {name: np.where(value.notna(), at, np.inf) for name, (value, at) in values.items()},
            len(log.jobs),
        )

    def columns(self, names: Sequence[str], rows: np.ndarray) -> np.ndarray:
        """Return the named features of the given rows, as a matrix of rows by names."""
        return self.features[np.ix_(rows, column_numbers(names))]

    def outcome(self, target: str) -> tuple[np.ndarray, np.ndarray]:
        """Return each job's `run`, `wait` or `flow` time in seconds, and when it became known.

        Flow time runs from submission to the end: the wait, the run, and any time suspended.
        """
        parts = ("run", "wait") if target == "flow" else (target,)
        values = np.sum([self.outcomes[name] for name in parts], axis=0)
        if target == "flow":
            suspended = (self.jobs["end"] - self.jobs["submit"]).to_numpy() - values
            values += np.where(suspended >= 1, suspended, 0)
        return values, np.max([self.known[name] for name in parts], axis=0)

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
    return np.array([_COLUMN[name] for name in names])


def job_features(log: JobLog) -> pd.DataFrame:
    """Return each job's features as of its submission, indexed like `log.jobs`.

    Durations are in seconds, and a feature that was not known at the time is NaN.
    """
    features = pd.DataFrame(Timeline.of(log).features, log.jobs.index, list(FEATURES))
    return features.mask(features == UNKNOWN)


def _events(
    jobs: pd.DataFrame, is_probe: np.ndarray, has_waits: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the kinds, rows and times of one cluster's events, in order for `FeatureTracker.play`.

    Within one second, submissions come first, because the log does not say which other events of
    that second they could have seen.
    """
    submit, end = jobs["submit"], jobs["end"]
    start = jobs["start"] if has_waits else submit.where(jobs["run"].notna() | end.isna())
    # A job that ran after an unknown wait has no start time, so it is only probed.
    placed = ~is_probe & ~(has_waits & jobs["wait"].isna() & (start.notna() | jobs["run"].notna()))
    forgotten, stuck = submit + LONGEST_STAY, stuck_after(jobs.assign(start=start))
    moments = [
        (SUBMIT, submit.where(placed)),
        (PROBE, submit.where(~placed)),
        (DROP, forgotten.where(placed & ~(start.fillna(end) <= forgotten))),
        (START, start.where(placed)),
        (DROP, stuck.where(placed & ~(end <= stuck))),
        (END, end.where(placed)),
    ]
    kinds = np.repeat([kind for kind, _ in moments], len(jobs))
    rows = np.tile(np.arange(len(jobs)), len(moments))
    times = np.concatenate([when for _, when in moments])
    kinds, rows, times = (each[~np.isnan(times)] for each in (kinds, rows, times))
    is_submission = np.isin(kinds, (SUBMIT, PROBE))
    order = np.lexsort((np.where(is_submission, rows, times), ~is_submission, np.floor(times)))
    return kinds[order], rows[order], times[order]
