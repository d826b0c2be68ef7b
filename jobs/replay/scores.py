"""Score the waits that each policy gives, and set a what-if beside the cluster as it is."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.replay.calibration import HeldOutFit
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings

# The names of the two policies that are not of the form estimates/backfill.
LOGGED = "logged"
CHANGED = "changed"

_SHORTEST_RUN = 10  # seconds; briefer jobs would dominate the slowdown
_PERCENTILES = (50, 95, 99)  # of the wait
_LARGEST_IN_CLASS = 4 ** np.arange(16)  # processors
_FEWEST_BLOCKS = 8  # a log with fewer weeks is cut into this many equal parts
_RESAMPLES = 1000
# A job gains or loses if its wait moves by a minute, or by a tenth of the mean wait if less.
_NOTICEABLE_SECONDS = 60
_NOTICEABLE_SHARE = 0.1


@dataclass(frozen=True)
class Replay:
    """The result of `replay_jobs`.

    A policy is named `estimates/backfill`, such as `request/fcfs`. A what-if is the policy
    `changed`, and the waits that the log itself records are the policy `logged`.

    Attributes:
        metrics: A row for each `policy`, with its mean bounded slowdown, its waits in seconds and
            its utilization as a fraction.
        by_size: The same for each class of `processors`.
        by_user: The same for each `user`.
        waits: A row for each job, with its wait in seconds under each policy.
        adjusted: How many jobs were left out or changed before the replay, by reason.
        machine_size: The processors of the simulated machine.
        by_partition: The scores for each `partition`. With settings, its utilization is that of
            the partition's own processors.
        by_account: The scores for each `account`.
        settings: The cluster as it is, or `None` for one pool of processors without what-ifs.
        held_out: After calibration, the fit on the last 30% of the jobs: `jobs`, `mean_wait`,
            `logged_mean_wait`, `daily_rank_correlation`, and the `unexplained` share of the wait.
        what_if: For the whole cluster and each partition, size, account and user: the mean wait
            and slowdown `before` and `after` the changes, the `low` and `high` ends of a 90%
            interval for their difference, and the shares of the jobs that gain and lose.
    """

    metrics: pd.DataFrame
    by_size: pd.DataFrame
    by_user: pd.DataFrame
    waits: pd.DataFrame
    adjusted: dict[str, int]
    machine_size: int
    by_partition: pd.DataFrame = field(default_factory=pd.DataFrame)
    by_account: pd.DataFrame = field(default_factory=pd.DataFrame)
    settings: ClusterSettings | None = None
    held_out: HeldOutFit | None = None
    what_if: pd.DataFrame | None = None

    @property
    def logged_mean_wait(self) -> float | None:
        """The mean wait of the same jobs in the log, in seconds, if it has waits."""
        return float(self.waits[LOGGED].mean()) if LOGGED in self.waits else None


@dataclass(frozen=True)
class Outcome:
    """What one policy gave: each job's `wait` and `run`, and the `cluster` if it is known."""

    wait: pd.Series
    run: pd.Series
    cluster: ClusterSettings | None

    @property
    def slowdown(self) -> pd.Series:
        """Each job's bounded slowdown."""
        return ((self.wait + self.run) / self.run.clip(_SHORTEST_RUN)).clip(1)


def scored(
    jobs: pd.DataFrame, outcomes: dict[str, Outcome], adjusted: dict[str, int], machine_size: int
) -> Replay:
    """Score each policy, overall and by group. A what-if is compared with the first policy."""
    groupings = {
        "all": pd.Categorical.from_codes(np.zeros(len(jobs), int), [""]),
        "processors": _size_classes(jobs["processors"]),
        "partition": pd.Categorical(jobs["partition"]),
        "account": pd.Categorical(jobs["account"]),
        "user": pd.Categorical(jobs["user"]),
    }
    parts: dict[str, list[pd.DataFrame]] = {by: [] for by in groupings}
    for policy, outcome in outcomes.items():
        by_job = _measures(jobs, outcome)
        for by, groups in groupings.items():
            parts[by].append(_scores(by_job, policy, outcome.cluster, by, groups))
    tables = {by: pd.concat(parts[by], ignore_index=True) for by in groupings}

    what_if = None
    if CHANGED in outcomes:
        as_it_is = next(iter(outcomes.values()))
        what_if = _what_if(jobs, as_it_is, outcomes[CHANGED], groupings)
    requests = jobs[["job_id", "submit", "run", "processors", "time_limit", "user"]]
    waits = {policy: outcome.wait for policy, outcome in outcomes.items()}
    return Replay(
        metrics=tables["all"].drop(columns="all"),
        by_size=tables["processors"],
        by_user=tables["user"],
        waits=requests.assign(**waits),
        adjusted=adjusted,
        machine_size=machine_size,
        by_partition=tables["partition"],
        by_account=tables["account"],
        what_if=what_if,
    )


def _size_classes(processors: pd.Series) -> pd.Categorical:
    labels = ["1"]
    for low, high in itertools.pairwise(_LARGEST_IN_CLASS):
        labels.append(f"{low + 1:,} to {high:,}")
    classes = pd.cut(processors.to_numpy(), [0, *_LARGEST_IN_CLASS], labels=labels)
    return classes.remove_unused_categories()


def _measures(jobs: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """Return each job's wait, slowdown, work, and end in seconds after the first submission."""
    load = 1.0 if outcome.cluster is None else outcome.cluster.load
    submit = (jobs["submit"] - jobs["submit"].min()) / load
    return pd.DataFrame(
        {
            "wait": outcome.wait,
            "slowdown": outcome.slowdown,
            "work": (outcome.run * jobs["allocated"]).where(outcome.wait.notna()),
            "end": submit + outcome.wait + outcome.run,
        }
    )


def _scores(
    by_job: pd.DataFrame,
    policy: str,
    cluster: ClusterSettings | None,
    by: str,
    groups: pd.Categorical,
) -> pd.DataFrame:
    """Return one policy's scores, with a row for each of the `groups` in the column `by`."""
    grouped = by_job.groupby(pd.Series(groups, by_job.index), observed=True)
    waits = grouped["wait"]
    counts = waits.count()
    names = counts.index
    if by != "processors":  # only the classes of size have an order of their own
        names = names.astype(str)

    # The columns are plain arrays, since aligning them would take as long as computing them.
    columns: dict[str, Any] = {by: names, "policy": policy, "jobs": counts.to_numpy()}
    columns["mean_bounded_slowdown"] = grouped["slowdown"].mean().to_numpy()
    columns["mean_wait"] = waits.mean().to_numpy()
    quantiles = waits.quantile(np.array(_PERCENTILES) / 100).to_numpy().reshape(len(names), -1)
    for column, percentile in enumerate(_PERCENTILES):
        columns[f"p{percentile}_wait"] = quantiles[:, column]
    columns["max_wait"] = waits.max().to_numpy()

    columns["utilization"] = np.nan
    if cluster is not None:
        span = by_job["end"].max()
        partitions = names if by == "partition" else [None]
        processors = np.array([cluster.total("processors", name) for name in partitions])
        utilization = grouped["work"].sum() / (processors * span)
        columns["utilization"] = utilization.to_numpy()
    return pd.DataFrame(columns)


def _what_if(
    jobs: pd.DataFrame, before: Outcome, after: Outcome, groupings: dict[str, pd.Categorical]
) -> pd.DataFrame:
    """Compare the jobs that ran both ways, with intervals from a block bootstrap.

    Whole weeks are resampled rather than single jobs, since long waits come in spells.
    """
    block, _ = pd.factorize((jobs["submit"] - jobs["submit"].min()) // (7 * DAY))
    if block.max() + 1 < _FEWEST_BLOCKS:
        block = np.arange(len(jobs)) * _FEWEST_BLOCKS // len(jobs)
    blocks = block.max() + 1
    generator = np.random.default_rng(0)
    times_drawn = generator.multinomial(blocks, np.full(blocks, 1 / blocks), _RESAMPLES).T

    noticeable = min(_NOTICEABLE_SECONDS, _NOTICEABLE_SHARE * before.wait.mean())
    by_job = pd.DataFrame(
        {
            "jobs": 1,
            "wait_before": before.wait,
            "wait_after": after.wait,
            "slowdown_before": before.slowdown,
            "slowdown_after": after.slowdown,
            "gain": after.wait - before.wait < -noticeable,
            "lose": after.wait - before.wait > noticeable,
        }
    )
    ran = (before.wait.notna() & after.wait.notna()).to_numpy()
    tables = []
    for by, groups in groupings.items():
        table = _differences(by_job[ran], groups[ran], block[ran], times_drawn)
        table.insert(0, "by", by)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _differences(
    by_job: pd.DataFrame, groups: pd.Categorical, block: np.ndarray, times_drawn: np.ndarray
) -> pd.DataFrame:
    """Return the means of `by_job` for each group, and 90% intervals for the differences.

    `times_drawn` says for each block how often each resample contains it.
    """
    group, names = pd.factorize(groups, sort=True)
    sums = {}  # each a matrix of groups by blocks
    for column in by_job:
        sums[column] = np.zeros((len(names), len(times_drawn)))
        np.add.at(sums[column], (group, block), by_job[column].to_numpy(float))
    counts = sums["jobs"].sum(axis=1)
    resampled_counts = sums["jobs"] @ times_drawn
    resampled_counts[resampled_counts == 0] = np.nan

    table = pd.DataFrame({"group": names.astype(str), "jobs": counts.astype(int)})
    for measure in ("wait", "slowdown"):
        old = sums[f"{measure}_before"]
        new = sums[f"{measure}_after"]
        resampled = pd.DataFrame((new - old) @ times_drawn / resampled_counts)
        table[f"{measure}_before"] = old.sum(axis=1) / counts
        table[f"{measure}_after"] = new.sum(axis=1) / counts
        table[f"{measure}_low"] = resampled.quantile(0.05, axis=1)
        table[f"{measure}_high"] = resampled.quantile(0.95, axis=1)
    for fate in ("gain", "lose"):
        table[fate] = sums[fate].sum(axis=1) / counts
    return table
