"""Score the waits that each policy gives, and set a what-if beside the cluster as it is."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings

LOGGED, CHANGED = "logged", "changed"  # the names of two policies that are not estimates/backfill
_SHORTEST_RUN = 10  # seconds; briefer jobs would dominate the slowdown
_FEWEST_WEEKS, _RESAMPLES, _NOTICEABLE = 8, 1000, 60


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
        settings: The cluster as it is, unless the plain replay of one pool was used.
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
    held_out: dict[str, Any] | None = None
    what_if: pd.DataFrame | None = None

    @property
    def logged_mean_wait(self) -> float | None:
        """The mean wait of the same jobs in the log, in seconds, if it has waits."""
        return float(self.waits[LOGGED].mean()) if LOGGED in self.waits else None


@dataclass(frozen=True)
class Outcome:
    """What one policy gave: each job's `wait` and `run`, and the processors that it had.

    `size` takes a partition's name, or `None` for the machine. `load` shortens the period.
    """

    wait: pd.Series
    run: pd.Series
    size: Callable[[str | None], float]
    load: float = 1.0

    @property
    def slowdown(self) -> pd.Series:
        """Each job's bounded slowdown."""
        return ((self.wait + self.run) / self.run.clip(_SHORTEST_RUN)).clip(1)


def scored(
    jobs: pd.DataFrame, outcomes: dict[str, Outcome], adjusted: dict[str, int], **more: Any
) -> Replay:
    """Score each policy, overall and by group."""
    first = next(iter(outcomes.values()))
    waits = {policy: outcome.wait for policy, outcome in outcomes.items()}
    groups = {"processors": _size_classes(jobs["processors"])}
    groups |= {name: jobs[name] for name in ("partition", "account", "user")}
    everyone = pd.Series("", jobs.index, name="all")
    tables = {name: _scores(jobs, outcomes, values) for name, values in groups.items()}
    if CHANGED in outcomes:
        more["what_if"] = _differences(jobs, first, outcomes[CHANGED], {"all": everyone} | groups)
    return Replay(
        _scores(jobs, outcomes, everyone).drop(columns="all"),
        tables["processors"],
        tables["user"],
        jobs[["job_id", "submit", "run", "processors", "time_limit", "user"]].assign(**waits),
        adjusted,
        int(first.size(None)),
        tables["partition"],
        tables["account"],
        **more,
    )


def _scores(jobs: pd.DataFrame, outcomes: dict[str, Outcome], groups: pd.Series) -> pd.DataFrame:
    tables = []
    for policy, outcome in outcomes.items():
        submit = (jobs["submit"] - jobs["submit"].min()) / outcome.load
        span = (submit + outcome.wait + outcome.run).max()
        work = (
            (outcome.run * jobs["allocated"])
            .where(outcome.wait.notna())
            .groupby(groups, observed=True)
            .sum()
        )
        size = (
            work.index.map(outcome.size).to_numpy(float)
            if groups.name == "partition"
            else outcome.size(None)
        )
        by_group = outcome.wait.groupby(groups, observed=True)
        columns = {
            "jobs": by_group.count(),
            "mean_bounded_slowdown": outcome.slowdown.groupby(groups, observed=True).mean(),
            "mean_wait": by_group.mean(),
            **{f"p{share}_wait": by_group.quantile(share / 100) for share in (50, 95, 99)},
            "max_wait": by_group.max(),
            "utilization": work / (size * span),
        }
        tables.append(pd.DataFrame({"policy": policy, **columns}).reset_index())
    return pd.concat(tables, ignore_index=True)


def _size_classes(processors: pd.Series) -> pd.Series:
    tops = 4 ** np.arange(16)
    labels = ["1", *(f"{low + 1:,} to {high:,}" for low, high in itertools.pairwise(tops))]
    return pd.cut(processors, [0, *tops], labels=labels).cat.remove_unused_categories()


def _differences(
    jobs: pd.DataFrame, before: Outcome, after: Outcome, groups: dict[str, pd.Series]
) -> pd.DataFrame:
    """Compare the jobs that ran both ways. Whole weeks are resampled, since waits come in runs."""
    block = pd.factorize((jobs["submit"] - jobs["submit"].min()) // (7 * DAY))[0]
    if block.max() + 1 < _FEWEST_WEEKS:
        block = np.arange(len(jobs)) * _FEWEST_WEEKS // len(jobs)
    blocks, ran = block.max() + 1, (before.wait.notna() & after.wait.notna()).to_numpy()
    draws = np.random.default_rng(0).multinomial(blocks, np.full(blocks, 1 / blocks), _RESAMPLES).T
    tables = []
    for by, labels in groups.items():
        group, names = pd.factorize(labels[ran], sort=True)

        def by_block(
            values: Any, cells: np.ndarray = group * blocks + block[ran], rows: int = len(names)
        ) -> np.ndarray:
            return np.bincount(cells, np.asarray(values, float)[ran], rows * blocks).reshape(
                rows, blocks
            )

        counts, change = by_block(ran), after.wait - before.wait
        table = {"by": by, "group": names.astype(str), "jobs": counts.sum(axis=1).astype(int)}
        for name in ("wait", "slowdown"):
            old, new = by_block(getattr(before, name)), by_block(getattr(after, name))
            resampled = pd.DataFrame(
                (new - old) @ draws / np.where(counts @ draws, counts @ draws, np.nan)
            )
            table |= {
                f"{name}_before": old.sum(axis=1) / table["jobs"],
                f"{name}_after": new.sum(axis=1) / table["jobs"],
            }
            table |= {
                f"{name}_{end}": resampled.quantile(p, axis=1)
                for end, p in (("low", 0.05), ("high", 0.95))
            }
        least = min(_NOTICEABLE, 0.1 * before.wait.mean())
        table |= {"gain": by_block(change < -least).sum(axis=1) / table["jobs"]}
        table |= {"lose": by_block(change > least).sum(axis=1) / table["jobs"]}
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True)
