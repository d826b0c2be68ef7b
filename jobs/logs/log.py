"""The job table that every format is read into."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from somebus_sim.support.errors import InputError

COLUMNS = (
    *("job_id", "submit", "wait", "run", "processors", "time_limit", "user", "state"),
    *("start", "end", "eligible", "hold", "allocated", "memory", "gpus", "executable_size"),
    *("name", "partition", "qos", "account", "cluster"),
)
TEXT_COLUMNS = ("job_id", "user", "state", "hold", "name", "partition", "qos", "account", "cluster")
NUMBER_COLUMNS = tuple(name for name in COLUMNS if name not in TEXT_COLUMNS)
MAX_JOBS = 5_000_000
SYNTHETIC = "synthetic"  # the cluster of the example log
DAY = 86_400
# Beyond this a job with no limit counts as stuck, and a waiting one as forgotten.
LONGEST_STAY = 60 * DAY


@dataclass(frozen=True)
class JobLog:
    """Jobs in order of submission, and what reading them found.

    Attributes:
        jobs: A row a job. `submit`, `start`, `end` and `eligible` are Unix times; `wait`, `run`
            and `time_limit` are seconds; `memory` is megabytes. An unknown number is NaN and an
            unknown text is empty. `run` is known only once the job has ended.
        processors: The size of each cluster for which it is known.
        timezone: The zone of the log's clock times.
        notes: A row for each `finding`: whether it was `left_out`, its `count`, and `where`.
        files: What was read.
    """

    jobs: pd.DataFrame
    processors: dict[str, int] = field(default_factory=dict)
    timezone: str = "UTC"
    notes: pd.DataFrame = field(default_factory=pd.DataFrame)
    files: tuple[str, ...] = ()

    @property
    def has_waits(self) -> bool:
        """Whether the log says how long its jobs waited."""
        return bool(self.jobs["wait"].notna().any() or self.jobs["run"].isna().all())

    @property
    def has_requests(self) -> bool:
        """Whether any job has a time limit."""
        return bool(self.jobs["time_limit"].notna().any())

    @property
    def clusters(self) -> list[str]:
        """The names of the clusters, in the order of their first jobs."""
        return list(self.jobs["cluster"].unique())

    @property
    def last_event(self) -> float:
        """The Unix time of the latest submission, start or end."""
        return float(self.jobs[["submit", "start", "end"]].max().max())

    @property
    def scored(self) -> np.ndarray:
        """Which jobs started after a known wait and ran for some time."""
        timed = self.jobs["wait"].notna() | (not self.has_waits)
        return ((self.jobs["run"] > 0) & timed).to_numpy()

    def size(self, cluster: str) -> int:
        """A cluster's processors as stated, or else the most that were in use at once."""
        if cluster in self.processors:
            return self.processors[cluster]
        jobs = self.jobs[self.jobs["cluster"] == cluster]
        start = jobs["start"] if self.has_waits else jobs["submit"]
        used = jobs["allocated"].fillna(jobs["processors"]).fillna(1).where(start.notna(), 0)
        end = np.fmin(jobs["end"], stuck_after(jobs.assign(start=start)))
        changes = pd.concat([used, -used]).groupby(np.concatenate([start, end])).sum()
        return int(np.ceil(np.max(changes.cumsum().to_numpy(), initial=1)))

    def as_of(self, moment: float) -> Self:
        """The log as it stood at the end of the second `moment`."""
        jobs = self.jobs[self.jobs["submit"] < np.floor(moment) + 1].copy()
        unfinished = jobs["end"] >= np.floor(moment) + 1
        unstarted = jobs["start"] >= np.floor(moment) + 1
        jobs.loc[unfinished, ["run", "end"]] = np.nan
        jobs.loc[unstarted, ["wait", "start", "allocated"]] = np.nan
        jobs.loc[unfinished, "state"] = "running"
        jobs.loc[unstarted | (unfinished & jobs["start"].isna()), "state"] = "pending"
        if moment < self.last_event:  # a hold's end was not known then, and its start is not logged
            deferred = jobs["eligible"] >= np.floor(moment) + 1
            jobs.loc[deferred, ["eligible", "hold"]] = np.nan, "not eligible"
        return replace(self, jobs=jobs)

    def only(self, cluster: str) -> Self:
        """Return the log of one cluster."""
        if cluster not in self.clusters:
            known = ", ".join(map(repr, self.clusters))
            raise InputError(f"the log has no cluster {cluster!r}; choose from {known}")
        jobs = self.jobs[self.jobs["cluster"] == cluster]
        return replace(self, jobs=jobs.reset_index(drop=True))

    def clock(self, moment: float) -> str:
        """A Unix time as the log's users would read it."""
        return f"{pd.Timestamp(round(moment), unit='s', tz=self.timezone):%Y-%m-%d %H:%M:%S}"


def job_table(records: pd.DataFrame) -> pd.DataFrame:
    """`records` with exactly the table's columns and types."""
    table = records.reindex(columns=list(COLUMNS))
    texts = {name: table[name].astype(object).fillna("").astype(str) for name in TEXT_COLUMNS}
    return table.assign(**texts).astype(dict.fromkeys(NUMBER_COLUMNS, float))


def stuck_after(jobs: pd.DataFrame) -> pd.Series:
    """The time after which a job that still seems to run is taken for a lost record."""
    return jobs["start"] + (2 * jobs["time_limit"] + DAY).fillna(LONGEST_STAY)
