"""The job table that every format is read into."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.history import last_change, rolled_back
from somebus_sim.support.errors import InputError

COLUMNS = (
    *("job_id", "submit", "wait", "run", "processors", "time_limit", "user", "state"),
    *("start", "end", "eligible", "hold", "allocated", "memory", "gpus", "executable_size"),
    *("name", "partition", "qos", "account", "cluster"),
    *("nodes", "memory_used", "cpu_time", "history"),
    *("node_memory_used", "task_memory_used"),
)
TEXT_COLUMNS = (
    *("job_id", "user", "state", "hold", "name", "partition", "qos", "account", "cluster"),
    "history",
)
QUEUE_COLUMNS = ("reason", "dependency", "priority", "expected_start", "throttle")
MEMORY_USED = ("memory_used", "node_memory_used", "task_memory_used")
OUTCOMES = ("nodes", *MEMORY_USED, "cpu_time")  # like the run time, unknown until the job ends
NUMBER_COLUMNS = tuple(name for name in COLUMNS if name not in TEXT_COLUMNS)
MAX_JOBS = 5_000_000
NODES_AS_PROCESSORS = "file without processor counts, whose nodes serve as processors"
SYNTHETIC = "synthetic"  # the cluster of the example log
DAY = 86_400
# Beyond this a job with no limit counts as stuck, and a waiting one as forgotten.
LONGEST_STAY = 60 * DAY
_CPU_SLACK = 1.05  # a full node may show a little more CPU time than the run time allows


@dataclass(frozen=True)
class JobLog:
    """Jobs in order of submission, and what reading them found.

    Attributes:
        jobs: A row a job. `submit`, `start`, `end` and `eligible` are Unix times; `wait`, `run`,
            `time_limit` and `cpu_time` are seconds. Memory is in megabytes: `memory` is the request
            and `memory_used` the peak, both for the whole job; `node_memory_used` is the peak of
            its fullest node, and `task_memory_used` that of its largest task. An unknown number is
            NaN and an unknown text is empty. `run`, `nodes`, `cpu_time` and the peaks are known
            only once the job has ended. `history` holds a job's lost runs and earlier requests, as
            JSON.
        processors: The size of each cluster for which it is known.
        timezone: The zone of the log's clock times.
        notes: A row for each `finding`: whether it was `left_out`, its `count`, and `where`.
        files: What was read.
        queue: What the scheduler said of the jobs that waited at the log's end, by `cluster` and
            `job_id`: their `reason`, `dependency`, `priority`, `expected_start` and the `throttle`
            of their array.
        is_zone_known: Is false if the log's clock times named no zone, and none was given.
    """

    jobs: pd.DataFrame
    processors: dict[str, int] = field(default_factory=dict)
    timezone: str = "UTC"
    notes: pd.DataFrame = field(default_factory=pd.DataFrame)
    files: tuple[str, ...] = ()
    queue: pd.DataFrame = field(default_factory=pd.DataFrame)
    is_zone_known: bool = True

    def __post_init__(self) -> None:
        # A table that was built for an earlier release lacks the newer columns.
        blanks = dict.fromkeys(OUTCOMES, np.nan) | {"history": ""}
        if missing := {name: blank for name, blank in blanks.items() if name not in self.jobs}:
            object.__setattr__(self, "jobs", self.jobs.assign(**missing))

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
        return float(max(self.jobs[["submit", "start", "end"]].max().max(), last_change(self.jobs)))

    @property
    def scored(self) -> np.ndarray:
        """Which jobs started after a known wait and ran for some time."""
        timed = self.jobs["wait"].notna() | (not self.has_waits)
        return ((self.jobs["run"] > 0) & timed).to_numpy()

    def size(self, cluster: str) -> int:
        """A cluster's processors as stated, or else the most that were in use at once."""
        if cluster in self.processors:
            return self.processors[cluster]
        needed = ["submit", "start", "end", "allocated", "processors", "time_limit"]
        jobs = self.jobs.loc[self.jobs["cluster"] == cluster, needed]
        start = jobs["start"] if self.has_waits else jobs["submit"]
        used = jobs["allocated"].fillna(jobs["processors"]).fillna(1).where(start.notna(), 0)
        end = np.fmin(jobs["end"], stuck_after(jobs.assign(start=start)))
        # The ends come first, so that within one second processors are freed before they are taken.
        times, changes = np.concatenate([end, start]), np.concatenate([-used, used])
        order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
        return int(np.ceil(changes[order].cumsum().max(initial=1)))

    def as_of(self, moment: float) -> Self:
        """The log as it stood at the end of the second `moment`."""
        if moment >= self.last_event:
            return self
        jobs = self.jobs[self.jobs["submit"] < np.floor(moment) + 1]
        jobs = rolled_back(jobs, np.floor(moment) + 1).copy()
        unfinished = jobs["end"] >= np.floor(moment) + 1
        unstarted = jobs["start"] >= np.floor(moment) + 1
        jobs.loc[unfinished, ["run", "end", *OUTCOMES]] = np.nan
        jobs.loc[unstarted, ["wait", "start", "allocated"]] = np.nan
        jobs.loc[unfinished, "state"] = "running"
        jobs.loc[unstarted | (unfinished & jobs["start"].isna()), "state"] = "pending"
        # A hold's end was not known then, and its start is not logged.
        deferred = jobs["eligible"] >= np.floor(moment) + 1
        jobs.loc[deferred, ["eligible", "hold"]] = np.nan, "not eligible"
        return replace(self, jobs=jobs, queue=pd.DataFrame())

    def queue_state(self, jobs: pd.DataFrame) -> pd.DataFrame:
        """Return what `queue` says of some rows of the job table, which may be nothing."""
        keys = ["cluster", "job_id"]
        said = self.queue.reindex(columns=[*keys, *QUEUE_COLUMNS]).astype(dict.fromkeys(keys, str))
        found = jobs[keys].astype(str).merge(said.drop_duplicates(keys, keep="last"), "left", keys)
        found = found[list(QUEUE_COLUMNS)].set_axis(jobs.index).where(jobs["state"] == "pending")
        texts = {name: found[name].astype(object).fillna("") for name in ("reason", "dependency")}
        return found.assign(**texts).astype(dict.fromkeys(QUEUE_COLUMNS[2:], float))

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
    for name in TEXT_COLUMNS:
        is_text = isinstance(table[name].dtype, pd.StringDtype)
        texts = table[name] if is_text else table[name].astype(object)
        table[name] = texts.astype(str).where(texts.notna(), "") if name in records else ""
    for name in NUMBER_COLUMNS:  # a format of the user's own may give times as pandas has them
        if table[name].dtype.kind == "M":
            table[name] = pd.to_datetime(table[name], utc=True) - pd.Timestamp(0, tz="UTC")
        if table[name].dtype.kind == "m":
            table[name] = table[name].dt.total_seconds()
        try:
            table[name] = table[name].astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(f"the column {name} must hold numbers or times: {error}") from None
    return table


def partitions_in(text: str) -> list[str]:
    """Return the partitions in which a job waits. Slurm lists several as `short,long`."""
    return list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip())) or [""]


def memory_needed(jobs: pd.DataFrame) -> pd.Series:
    """Return the least request, in megabytes for the whole job, that covers what each job used.

    A request is shared out evenly among the nodes, so the fullest node decides.
    """
    # The peak of the fullest node is an upper bound, which is no reason to ask for more.
    requested = jobs["memory"].where(jobs["memory"] > 0)
    evenly = (jobs["node_memory_used"] * jobs["nodes"]).clip(upper=requested)
    return np.fmax(jobs["memory_used"], evenly).where(jobs["memory_used"] > 0)


def is_partly_measured(jobs: pd.DataFrame) -> pd.Series:
    """Say for which jobs the log gives the memory of one task or node, and not the total."""
    has_part = jobs["task_memory_used"].notna() | jobs["node_memory_used"].notna()
    return has_part & jobs["memory_used"].isna()


def fits_one_node(jobs: pd.DataFrame) -> pd.Series:
    """Say which jobs had several nodes, but no more CPU time than one of them could give."""
    processors = jobs["allocated"].fillna(jobs["processors"])
    one_node = jobs["run"] * processors / jobs["nodes"]
    return (jobs["nodes"] > 1) & (jobs["cpu_time"] <= _CPU_SLACK * one_node)


def without_unmeasured_nodes(jobs: pd.DataFrame) -> pd.DataFrame:
    """Take `memory_used` for that of one node, where nothing shows that the others were measured.

    PBS sees only the first node of a job whose processes reach the others by ssh.
    """
    is_one_node = fits_one_node(jobs)
    return jobs.assign(
        node_memory_used=jobs["memory_used"].where(is_one_node),
        memory_used=jobs["memory_used"].mask(is_one_node),
    )


def stuck_after(jobs: pd.DataFrame) -> pd.Series:
    """The time after which a job that still seems to run is taken for a lost record."""
    return jobs["start"] + (2 * jobs["time_limit"] + DAY).fillna(LONGEST_STAY)
