"""Score the waits that each policy gives, overall and by group, and gather the result."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.replay.calibration import HeldOutFit
from somebus_sim.jobs.replay.scoring.comparison import Resamples, compared
from somebus_sim.jobs.replay.scoring.outcomes import RESTARTED, Outcome, lost_work
from somebus_sim.jobs.replay.workload import Workload
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings
from somebus_sim.support.errors import InputError

# The names of the two policies that are not of the form estimates/backfill.
LOGGED = "logged"
CHANGED = "changed"

NEEDS_THE_FUTURE = "exact"  # the estimates that no scheduler can have

_INTERVALS = ["wait_low", "wait_high", "slowdown_low", "slowdown_high"]
_PERCENTILES = (50, 95, 99)  # of the wait
_LARGEST_IN_CLASS = 4 ** np.arange(16)  # processors


@dataclass(frozen=True)
class Replay:
    """The result of `replay_jobs`.

    A policy is named `estimates/backfill`, such as `request/fcfs`. A what-if is the policy
    `changed`, and the waits that the log itself records are the policy `logged`.

    All waits and slowdowns cover the same jobs: those that start under every replayed policy.

    Attributes:
        metrics: A row for each `policy`, with its mean bounded slowdown, its waits in seconds and
            its utilization as a fraction. `lost_jobs` do not finish, and `lost_hours` are the
            processor-hours of all its lost work.
        by_size: The scores for each class of `processors`.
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
            interval for their difference, and the shares of the jobs that gain and lose. Of
            `all_jobs`, `jobs` are compared. `lost_jobs` and `lost_hours` are given for both sides.
        lost_work: For each `policy` and `reason`, the `jobs` and `processor_hours` that are lost,
            and their shares of all. It is empty if no policy loses any.
        comparison: A row for each replayed policy and for the `present` one, which comes first.
            It says whether a policy is `deployable`, and gives its main scores, with 90% intervals
            for the differences from the present policy.
        changes: The what-ifs, each as `KEY=VALUE`.
        changed_settings: The cluster after them.
        logged_machine_size: The processors of the logged machine, if another size was asked for.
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
    lost_work: pd.DataFrame = field(default_factory=pd.DataFrame)
    comparison: pd.DataFrame = field(default_factory=pd.DataFrame)
    changes: list[str] = field(default_factory=list)
    changed_settings: ClusterSettings | None = None
    logged_machine_size: int | None = None

    @property
    def logged_mean_wait(self) -> float | None:
        """The mean wait of the same jobs in the log, in seconds, if it has waits."""
        logged = self.metrics.loc[self.metrics["policy"] == LOGGED, "mean_wait"].dropna()
        return float(logged.iloc[0]) if len(logged) else None

    @property
    def present_policy(self) -> str:
        """The policy with which the others are compared."""
        return str(self.comparison["policy"][0])

    @property
    def best_policy(self) -> str:
        """The deployable policy with the lowest bounded slowdown, if it clearly beats the present.

        Otherwise it is the present policy. It is never a what-if.
        """
        rows = self.comparison[self.comparison["policy"] != CHANGED]
        winners = rows[rows["deployable"] & (rows["slowdown_high"] < 0)]
        if winners.empty:
            return self.present_policy
        return str(winners.loc[winners["mean_bounded_slowdown"].idxmin(), "policy"])


def scored(
    workload: Workload, outcomes: dict[str, Outcome], present: dict[str, Outcome], machine_size: int
) -> Replay:
    """Score each policy, overall and by group, and compare it with the present one.

    `present` holds that one policy, which need not be among the `outcomes` that were asked for.
    """
    jobs = workload.jobs
    simulated = {name: each for name, each in (present | outcomes).items() if name != LOGGED}
    is_shared = pd.concat([each.wait.notna() for each in simulated.values()], axis=1).all(axis=1)
    if not is_shared.any():
        when = "after the changes" if CHANGED in outcomes else "under these settings"
        raise InputError(f"{when}, no job of the log could run")

    groupings = {
        "all": pd.Categorical.from_codes(np.zeros(len(jobs), int), [""]),
        "processors": _size_classes(jobs["processors"]),
        "partition": pd.Categorical(jobs["partition"]),
        "account": pd.Categorical(jobs["account"]),
        "user": pd.Categorical(jobs["user"]),
    }
    tables = _score_tables(jobs, outcomes, is_shared, groupings)
    losses = lost_work(jobs, simulated, workload.too_large)
    overall = tables["all"]
    if not present.keys() <= outcomes.keys():
        of_present = _score_tables(jobs, present, is_shared, {"all": groupings["all"]})["all"]
        overall = pd.concat([overall, of_present], ignore_index=True)
    overall = _with_losses(overall.drop(columns="all"), losses)

    draws = Resamples.of(jobs)
    (before,) = present.values()
    what_if = None
    if CHANGED in outcomes:
        parts = {}
        for by, groups in groupings.items():
            parts[by] = compared(before, outcomes[CHANGED], is_shared, groups, draws)
        what_if = pd.concat(parts, names=["by"]).reset_index("by").reset_index(drop=True)
    differences = []
    for outcome in list(simulated.values())[1:]:
        whole = compared(before, outcome, is_shared, groupings["all"], draws)
        differences.append(whole[_INTERVALS].iloc[0])

    requests = jobs[["job_id", "submit", "run", "processors", "time_limit", "user"]]
    waits = {policy: outcome.wait for policy, outcome in outcomes.items()}
    return Replay(
        metrics=overall.head(len(outcomes)),
        by_size=tables["processors"],
        by_user=tables["user"],
        waits=requests.assign(**waits),
        adjusted=workload.adjusted,
        machine_size=machine_size,
        by_partition=tables["partition"],
        by_account=tables["account"],
        what_if=what_if,
        lost_work=losses,
        comparison=_comparison(overall, differences, simulated),
    )


def _score_tables(
    jobs: pd.DataFrame,
    outcomes: dict[str, Outcome],
    is_shared: pd.Series,
    groupings: dict[str, pd.Categorical],
) -> dict[str, pd.DataFrame]:
    """Return for each grouping a table with a row for each policy and group."""
    parts: dict[str, list[pd.DataFrame]] = {by: [] for by in groupings}
    for policy, outcome in outcomes.items():
        by_job = _measures(jobs, outcome, is_shared)
        for by, groups in groupings.items():
            parts[by].append(_scores(by_job, policy, outcome.cluster, by, groups))
    return {by: pd.concat(parts[by], ignore_index=True) for by in groupings}


def _with_losses(overall: pd.DataFrame, losses: pd.DataFrame) -> pd.DataFrame:
    """Add to each policy's scores the jobs that do not finish, and all the hours that are lost."""
    lost_jobs = losses[losses["reason"] != RESTARTED].groupby("policy")["jobs"].sum()
    lost_hours = losses.groupby("policy")["processor_hours"].sum()
    return overall.assign(
        lost_jobs=lost_jobs.reindex(overall["policy"], fill_value=0).to_numpy(int),
        lost_hours=lost_hours.reindex(overall["policy"], fill_value=0).to_numpy(float),
    )


def _comparison(
    overall: pd.DataFrame, differences: list[pd.Series], simulated: dict[str, Outcome]
) -> pd.DataFrame:
    """Return the simulated policies' scores, and for all but the first their `differences`."""
    table = overall.set_index("policy").loc[list(simulated)].reset_index()
    estimates = [each.cluster and each.cluster.estimates for each in simulated.values()]
    table.insert(1, "present", table.index == 0)
    table.insert(2, "deployable", [source != NEEDS_THE_FUTURE for source in estimates])
    intervals = pd.DataFrame(differences, table.index[1:], _INTERVALS, dtype=float)
    return table.join(intervals)


def _size_classes(processors: pd.Series) -> pd.Categorical:
    labels = ["1"]
    for low, high in itertools.pairwise(_LARGEST_IN_CLASS):
        labels.append(f"{low + 1:,} to {high:,}")
    classes = pd.cut(processors.to_numpy(), [0, *_LARGEST_IN_CLASS], labels=labels)
    return classes.remove_unused_categories()


def _measures(jobs: pd.DataFrame, outcome: Outcome, is_shared: pd.Series) -> pd.DataFrame:
    """Return each job's wait, slowdown, work, and end in seconds after the first submission.

    Only the shared jobs get a wait and a slowdown, but every job that ran has used the machine.
    """
    load = 1.0 if outcome.cluster is None else outcome.cluster.load
    submit = (jobs["submit"] - jobs["submit"].min()) / load
    return pd.DataFrame(
        {
            "wait": outcome.wait.where(is_shared),
            "slowdown": outcome.slowdown.where(is_shared),
            "work": (outcome.run * jobs["allocated"]).where(outcome.wait.notna()),
            "end": submit + outcome.wait + outcome.suspended + outcome.run,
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
