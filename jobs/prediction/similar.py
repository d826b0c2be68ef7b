"""Find the jobs that are similar to a job. Features, forecasts and advice all look them up here.

A *grouping* names the columns on which similar jobs agree. The jobs of one cluster that agree on
all of them form a *group*. Besides the job table's own columns, a grouping may name those of
`_DERIVED_COLUMNS`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

Grouping = tuple[str, ...]

# Runs of the same work, which should take about as long as each other.
SAME_WORK = ("user", "application", "processors", "limit_if_unnamed")
# Those of them that also asked for the same time limit.
SAME_WORK_AND_LIMIT = ("user", "application", "processors", "time_limit")

NO_JOB = -1  # stands for a row number where there is no such job

_FEWEST_OF_A_NAME = 6  # runs; a rarer name is taken for one of a numbered series
_LARGEST_GROUP_NUMBER = 2**32  # times the distinct values of a column, it still fits 64 bits


def applications(names: pd.Series) -> pd.Series:
    """Return job names with their numbers masked, so that `fit_017` and `fit_018` become equal.

    A name without letters is left as it is, because its number is all that identifies it.
    """
    places, distinct = names.factorize()
    texts = pa.array(distinct, pa.large_string())
    has_letters = pc.match_substring_regex(texts, r"[\p{L}\p{Nl}\p{No}]")
    without_numbers = pc.replace_substring_regex(texts, r"\p{Nd}+", "#")
    masked = pc.if_else(has_letters, without_numbers, texts)
    return masked.take(places).to_pandas().set_axis(names.index)


_DERIVED_COLUMNS: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "application": lambda jobs: applications(jobs["name"]),
    # Sizes and limits, rounded up to a power of two processors or hours.
    "size_class": lambda jobs: np.ceil(np.log2(jobs["processors"])),
    "limit_class": lambda jobs: np.ceil(np.log2(jobs["time_limit"] / 3600)),
    "memory_per_processor": lambda jobs: jobs["memory"] / jobs["processors"],
    # Without a name, only the limit tells a user's applications apart.
    "limit_if_unnamed": lambda jobs: jobs["time_limit"].where(jobs["name"] == ""),
}


@dataclass(frozen=True)
class Runs:
    """For each of several jobs, the latest similar jobs that had ended.

    The methods take a `column` with a value for each row of the job table, and return a summary
    for each job. They skip unknown values, and give NaN for a job that has none.

    Attributes:
        rows: Row numbers in the job table. Each job has a line of the matrix, which starts with
            the run that ended last and is filled up with `NO_JOB`.
    """

    rows: np.ndarray

    @property
    def count(self) -> np.ndarray:
        """How many runs each job has."""
        return (self.rows != NO_JOB).sum(axis=1)

    def latest(self, count: int) -> "Runs":
        """Keep at most `count` runs of each job."""
        return Runs(self.rows[:, :count])

    def count_of(self, column: ArrayLike, values: np.ndarray) -> np.ndarray:
        """Return how many of each job's runs have its one of the `values`."""
        return (self._values(column) == values[:, None]).sum(axis=1)

    def total(self, column: ArrayLike) -> np.ndarray:
        """Return the sum, which is zero for a job without runs."""
        return np.nansum(self._values(column), axis=1)

    def largest(self, column: ArrayLike) -> np.ndarray:
        """Return the maximum."""
        return np.fmax.reduce(self._values(column), axis=1)

    def quantile(self, column: ArrayLike, probability: float, fewest: int = 1) -> np.ndarray:
        """Return the value nearest to a quantile, or NaN for a job with under `fewest` values."""
        ascending, known = self._sorted_values(column)
        places = np.round(probability * (known - 1)).astype(int)
        found = ascending[np.arange(len(known)), places]
        return np.where(known >= fewest, found, np.nan)

    def quantiles(self, column: ArrayLike, probabilities: np.ndarray) -> np.ndarray:
        """Return a row of quantiles for each job, in which each of its values weighs alike."""
        ascending, known = self._sorted_values(column)
        places = (probabilities * known[:, None]).astype(int)
        return np.take_along_axis(ascending, places, axis=1)

    def median(self, column: ArrayLike) -> np.ndarray:
        """Return the middle value, or the mean of the two in the middle."""
        ascending, known = self._sorted_values(column)
        jobs = np.arange(len(known))
        return (ascending[jobs, (known - 1) // 2] + ascending[jobs, known // 2]) / 2

    def _values(self, column: ArrayLike) -> np.ndarray:
        values = np.asarray(column, float)[self.rows]
        values[self.rows == NO_JOB] = np.nan
        return values

    def _sorted_values(self, column: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return each job's values in ascending order with NaN last, and how many are known."""
        ascending = np.sort(self._values(column), axis=1)
        return ascending, (~np.isnan(ascending)).sum(axis=1)


class SimilarJobs:
    """An index of a job table by any grouping. Rows are addressed by their position.

    Args:
        ended: The Unix time at which each job ended, or NaN or infinity for a job that `latest`
            must not return. By default, the jobs that ran for some time count from their end.
    """

    def __init__(self, jobs: pd.DataFrame, ended: ArrayLike | None = None) -> None:
        self._jobs = jobs
        self._ended = ended
        # Each of these is filled when it is first needed.
        self._columns: dict[str, pd.Series] = {}
        self._codes: dict[str, np.ndarray] = {}
        self._histories: dict[Grouping, _GroupHistories] = {}

    def column(self, name: str) -> pd.Series:
        """Return a column that a grouping may name."""
        if name not in _DERIVED_COLUMNS:
            return self._jobs[name]
        if name not in self._columns:
            self._columns[name] = _DERIVED_COLUMNS[name](self._jobs)
        return self._columns[name]

    def groups(self, grouping: Grouping) -> np.ndarray:
        """Return the number of each job's group. Groups count from 0, by their first jobs."""
        numbers = np.zeros(len(self._jobs), int)
        for name in ("cluster", *grouping):
            if name not in self._codes:
                self._codes[name] = pd.factorize(self.column(name), use_na_sentinel=False)[0]
            if numbers.max(initial=0) > _LARGEST_GROUP_NUMBER:
                numbers = pd.factorize(numbers)[0]
            codes = self._codes[name]
            numbers = numbers * (codes.max(initial=0) + 1) + codes
        return pd.factorize(numbers)[0]

    def latest(
        self,
        grouping: Grouping,
        rows: np.ndarray,
        count: int,
        before: ArrayLike,
        since: float = -np.inf,
    ) -> Runs:
        """Return for each of `rows` the last `count` jobs of its group that ended in a period.

        The period starts at the Unix time `since`, and stops short of `before`, which is one time
        or one for each row. So nothing from a job's future is among its runs.
        """
        if grouping not in self._histories:
            self._histories[grouping] = _GroupHistories(self.groups(grouping), self._end_times())
        return self._histories[grouping].latest(rows, count, before, since)

    def _end_times(self) -> np.ndarray:
        if self._ended is None:
            return self._jobs["end"].where(self._jobs["run"] > 0).to_numpy()
        return np.asarray(self._ended, float)


class _GroupHistories:
    """The jobs that ended, sorted by group and then by end, for binary search."""

    def __init__(self, groups: np.ndarray, ended: np.ndarray) -> None:
        by_end = np.flatnonzero(np.isfinite(ended))
        by_end = by_end[np.argsort(ended[by_end], kind="stable")]
        self._end_times = ended[by_end]
        # A job's key is one integer that holds its group and then its rank by end.
        self._first_keys = groups * (len(by_end) + 1)
        keys = self._first_keys[by_end] + np.arange(len(by_end))
        order = np.argsort(keys)
        self._keys = keys[order]
        self._rows = np.append(by_end[order], NO_JOB)  # the place -1 means no job

    def latest(self, rows: np.ndarray, count: int, before: ArrayLike, since: float) -> Runs:
        first = self._place(rows, since)
        stop = self._place(rows, before)
        places = stop[:, None] - 1 - np.arange(count)
        places[places < first[:, None]] = -1
        return Runs(self._rows[places])

    def _place(self, rows: np.ndarray, moment: ArrayLike) -> np.ndarray:
        """Return where a job that ended at `moment` would stand in the group of each of `rows`."""
        rank = np.searchsorted(self._end_times, np.asarray(moment))
        return np.searchsorted(self._keys, self._first_keys[rows] + rank)


def earlier_runs(jobs: pd.DataFrame, job: pd.DataFrame, latest: int = 20) -> pd.DataFrame:
    """Return the latest finished runs of the same work as a new `job`, the newest first.

    `job` is a job table of one row, and `jobs` is the log as it stood at its submission.
    """
    own = jobs[jobs["user"] == job["user"].iloc[0]]
    similar = SimilarJobs(pd.concat([own, job], ignore_index=True))
    runs = similar.latest(SAME_WORK, np.array([len(own)]), latest, before=np.inf)
    return own.iloc[runs.rows[runs.rows != NO_JOB]]


def runs_named(jobs: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the jobs that a user means by `name`.

    These are the jobs of exactly that name if there are enough, or else all of its application.
    """
    has_name = jobs["name"] == name
    if has_name.sum() >= _FEWEST_OF_A_NAME:
        return jobs[has_name]
    application = applications(pd.Series([name])).iloc[0]
    return jobs[applications(jobs["name"]) == application]


def closest_job(jobs: pd.DataFrame, stated: Mapping[str, Any]) -> pd.Series | None:
    """Return the user's latest job that agrees best with a request, or `None` for a new user.

    `stated` holds the `user`, and any other columns that the request gives.
    """
    closest = jobs[jobs["user"] == stated["user"]]
    if closest.empty:
        return None
    for column in ("name", "partition", "processors", "time_limit"):  # the most telling first
        if column in stated:
            agrees = closest[column] == stated[column]
            if agrees.any():
                closest = closest[agrees]
    return closest.iloc[-1]
