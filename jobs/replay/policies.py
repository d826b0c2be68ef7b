"""Replay a log under several policies, and score each."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.inspection import as_log
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.replay.estimates import ESTIMATES
from somebus_sim.jobs.replay.page import FILES, LOGGED, write_replay
from somebus_sim.jobs.scheduling.backfill import BACKFILLS
from somebus_sim.jobs.scheduling.workload import Workload
from somebus_sim.support.errors import InputError, check_choice, check_seed, name_list
from somebus_sim.support.outputs import StrPath, claim
from somebus_sim.support.running.runner import Progress, Runner

_SHORTEST_RUN = 10  # seconds; briefer jobs would dominate the slowdown


@dataclass(frozen=True)
class Replay:
    """The result of `replay_jobs`.

    A policy is named `estimates/backfill`, such as `request/fcfs`. The waits that the log itself
    records appear as the policy `logged`.

    Attributes:
        metrics: A row for each `policy`, with its mean bounded slowdown, its waits in seconds and
            its utilization as a fraction.
        by_size, by_user: The same for each class of `processors`, and for each `user`.
        waits: A row for each job, with its wait in seconds under each policy.
        adjusted: How many jobs were left out or changed before the replay, by reason.
        machine_size: The processors of the simulated machine.
    """

    metrics: pd.DataFrame
    by_size: pd.DataFrame
    by_user: pd.DataFrame
    waits: pd.DataFrame
    adjusted: dict[str, int]
    machine_size: int


def replay_jobs(
    log: JobLog | LogFiles,
    estimates: str | Iterable[str] = "request",
    backfill: str | Iterable[str] = "fcfs",
    *,
    machine_size: int | None = None,
    out: StrPath | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Replay:
    """Schedule the log's jobs again, under every combination of `estimates` and `backfill`.

    Args:
        estimates: The run times that the scheduler expects: the time limit (`request`), the true
            run time (`exact`), the mean of the user's last two (`last2`) or a prediction (`auto`).
        backfill: `none`, EASY backfilling in order of arrival (`fcfs`) or `shortest` first, or any
            other rule in `BACKFILLS`.
        machine_size: The processors to simulate, by default those of the logged machine.
        out: A folder for the report and its tables.
    """
    kinds = name_list(check_choice("estimates", name, ESTIMATES) for name in name_list(estimates))
    orders = name_list(check_choice("backfill", name, BACKFILLS) for name in name_list(backfill))
    if not (kinds and orders):
        raise InputError("give at least one of --estimates and of --backfill")
    log, seed, runner = as_log(log), check_seed(seed), Runner(workers, progress)
    with claim(out, FILES, log.files):
        found = _replayed(log, machine_size, itertools.product(kinds, orders), seed, runner)
        if out is not None:
            settings = {"logs": log.files, "estimates": kinds, "backfill": orders, "seed": seed}
            write_replay(found, settings | {"machine_size": found.machine_size}, out)
    return found


def _replayed(
    log: JobLog, size: int | None, policies: Iterable[tuple[str, str]], seed: int, runner: Runner
) -> Replay:
    workload = Workload.of(log, size)
    jobs, waits = workload.jobs, {}
    for estimates, backfill in policies:
        scheduler = workload.scheduler(backfill)
        if backfill != "none":  # estimates matter only for backfilling
            ESTIMATES[estimates](scheduler, workload, seed, runner)
        scheduler.advance()
        waits[f"{estimates}/{backfill}"] = scheduler.starts - jobs["submit"]
    if jobs["wait"].notna().any():
        waits[LOGGED] = jobs["wait"]
    found = Replay(
        _scores(workload, waits, pd.Series(0, jobs.index, name="all")).drop(columns="all"),
        _scores(workload, waits, _size_classes(jobs["processors"])),
        _scores(workload, waits, jobs["user"]),
        jobs[["job_id", "submit", "run", "processors", "time_limit", "user"]].assign(**waits),
        workload.adjusted,
        workload.size,
    )
    if workload.size != log.size(log.clusters[0]):  # the logged waits are of another machine
        for table in (found.metrics, found.by_size, found.by_user):
            table.loc[table["policy"] == LOGGED, "utilization"] = np.nan
    return found


def _scores(workload: Workload, waits: dict[str, pd.Series], groups: pd.Series) -> pd.DataFrame:
    jobs, tables = workload.jobs, []
    for policy, wait in waits.items():
        slowdown = ((wait + jobs["run"]) / jobs["run"].clip(_SHORTEST_RUN)).clip(1)
        span = (jobs["submit"] + wait + jobs["run"]).max() - jobs["submit"].min()
        work = (jobs["run"] * jobs["processors"]).where(wait.notna())
        by_group = wait.groupby(groups)
        columns = {
            "jobs": by_group.count(),
            "mean_bounded_slowdown": slowdown.groupby(groups).mean(),
            "mean_wait": by_group.mean(),
            **{f"p{share}_wait": by_group.quantile(share / 100) for share in (50, 95, 99)},
            "max_wait": by_group.max(),
            "utilization": work.groupby(groups).sum() / (workload.size * span),
        }
        tables.append(pd.DataFrame({"policy": policy, **columns}).reset_index())
    return pd.concat(tables, ignore_index=True)


def _size_classes(processors: pd.Series) -> pd.Series:
    tops = 4 ** np.arange(16)
    labels = ["1", *(f"{low + 1:,} to {high:,}" for low, high in itertools.pairwise(tops))]
    return pd.cut(processors, [0, *tops], labels=labels).cat.remove_unused_categories()
