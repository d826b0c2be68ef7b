"""A log as features, outcomes, and the moment at which each outcome became known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from somebus_sim.jobs.features.ledger import DROP, END, FEATURES, PROBE, START, SUBMIT, Ledger
from somebus_sim.jobs.features.records import UNKNOWN
from somebus_sim.jobs.logs.log import LONGEST_STAY, JobLog, stuck_after

_COLUMN = {name: place for place, name in enumerate(FEATURES)}


@dataclass(frozen=True)
class Timeline:
    """Attributes:
    jobs: The job table.
    features: A row a job, in the order of `FEATURES`: what was known at its submission.
    asked: The second of each row's question. Only what came before that second is known.
    outcomes: For `run` and, if the log has it, `wait`: each job's value, or NaN.
    known: When each of those became known, or infinity.
    logged: How many of the rows are the log's, and not probes.
    """

    jobs: pd.DataFrame
    features: np.ndarray
    asked: np.ndarray
    outcomes: dict[str, np.ndarray]
    known: dict[str, np.ndarray]
    logged: int

    @classmethod
    def of(cls, log: JobLog, probes: pd.DataFrame | None = None) -> Self:
        """`probes` are further jobs, none submitted before the log's last event, to describe.

        They come last, and neither join the queue nor have outcomes.
        """
        jobs = log.jobs if probes is None else pd.concat([log.jobs, probes], ignore_index=True)
        is_probe = np.arange(len(jobs)) >= len(log.jobs)
        parts = jobs.groupby("cluster", sort=False).indices
        features = np.empty((len(jobs), len(FEATURES)), np.float32)
        for cluster, rows in parts.items():
            own = jobs.iloc[rows]
            ledger = Ledger(own, log.processors.get(cluster), log.timezone)
            ledger.play(*_events(own, is_probe[rows], log.has_waits))
            if len(parts) == 1:
                features = ledger.features
            else:
                features[rows] = ledger.features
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
        return self.features[np.ix_(rows, column_numbers(names))]

    def outcome(self, target: str) -> tuple[np.ndarray, np.ndarray]:
        """Each job's run, wait or flow time, and when it became known."""
        parts = ("run", "wait") if target == "flow" else (target,)
        values, known = zip(
            *((self.outcomes[name], self.known[name]) for name in parts), strict=True
        )
        return np.sum(values, axis=0), np.max(known, axis=0)

    def known_between(self, target: str, since: float, until: float) -> np.ndarray:
        """The rows whose outcome became known from `since` to before `until`, in that order."""
        known = self.known[target]
        rows = np.flatnonzero((since <= known) & (known < until))
        return rows[np.argsort(known[rows], kind="stable")]

    def fewest_known(self, moment: float) -> int:
        return min(int((known < moment).sum()) for known in self.known.values())


def column_numbers(names: Sequence[str]) -> np.ndarray:
    return np.array([_COLUMN[name] for name in names])


def job_features(log: JobLog) -> pd.DataFrame:
    """What was known in the second of each job's submission, indexed like `log.jobs`."""
    features = pd.DataFrame(Timeline.of(log).features, log.jobs.index, list(FEATURES))
    return features.mask(features == UNKNOWN)


def _events(
    jobs: pd.DataFrame, is_probe: np.ndarray, has_waits: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    submit, end = jobs["submit"], jobs["end"]
    start = jobs["start"] if has_waits else submit.where(jobs["run"].notna() | end.isna())
    # A job that ran after an unknown wait cannot be placed in time.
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
    # Within a second, submissions come first: the log does not say what they could have seen.
    asks = np.isin(kinds, (SUBMIT, PROBE))
    order = np.lexsort((np.where(asks, rows, times), ~asks, np.floor(times)))
    return kinds[order], rows[order], times[order]
