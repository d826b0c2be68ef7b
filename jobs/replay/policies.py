"""Replay a log under several policies, and score each."""

import itertools
from collections.abc import Iterable

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.inspection import as_log
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.replay.estimates import ESTIMATES
from somebus_sim.jobs.replay.modelled import calibrated, replay_on_model
from somebus_sim.jobs.replay.page import FILES, mismatch, write_replay
from somebus_sim.jobs.replay.scores import LOGGED, Outcome, Replay, scored
from somebus_sim.jobs.replay.workload import Workload
from somebus_sim.jobs.scheduler.backfill import BACKFILLS
from somebus_sim.jobs.scheduler.problem import BACKFILL_RULES
from somebus_sim.jobs.scheduler.settings.changes import Changes, parse_changes
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings, one_pool
from somebus_sim.jobs.scheduler.settings.slurm_config import read_settings
from somebus_sim.jobs.scheduler.traces import latencies, outages
from somebus_sim.support.errors import (
    InputError,
    check_choice,
    check_integer,
    check_seed,
    name_list,
    warn,
)
from somebus_sim.support.outputs import StrPath, claim
from somebus_sim.support.running.runner import Progress, Runner

Policies = list[tuple[str, str]]


def replay_jobs(
    log: JobLog | LogFiles,
    estimates: str | Iterable[str] | None = None,
    backfill: str | Iterable[str] | None = None,
    *,
    machine_size: int | None = None,
    config: ClusterSettings | StrPath | None = None,
    calibrate: bool = False,
    changes: Changes = (),
    out: StrPath | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Replay:
    """Schedule the log's jobs again, under every combination of `estimates` and `backfill`.

    The machine is one pool of processors, unless `config` or `calibrate` describes it.

    Args:
        estimates: The run times that the scheduler expects: the time limit (`request`, the
            default), the true run time (`exact`), the mean of the user's last two (`last2`) or a
            prediction (`auto`).
        backfill: `none`, EASY backfilling in order of priority (`fcfs`) or `shortest` first,
            Slurm's own (`slurm`), `greedy` without reservations, or on one pool any other rule in
            `BACKFILLS`. By default it is the cluster's own, or else `fcfs`.
        machine_size: The processors of the one pool, by default those of the logged machine.
        config: The cluster's settings, as `read_settings` takes them.
        calibrate: Infer the settings from the first 70% of the log, and test them on the rest.
        changes: What-ifs such as `"partitions.gpu.nodes=+2"`, which are made together.
        out: A folder for the report and its tables.
    """
    kinds, rules = (
        _chosen("estimates", estimates, ESTIMATES),
        _chosen("backfill", backfill, [*BACKFILLS, *BACKFILL_RULES]),
    )
    if sum([config is not None, bool(calibrate), machine_size is not None]) > 1:
        raise InputError("give only one of --config, --calibrate and --machine-size")
    what_ifs, settings = parse_changes(changes), None if config is None else read_settings(config)
    log, seed, runner = as_log(log), check_seed(seed), Runner(workers, progress)
    if len(log.clusters) > 1:
        raise InputError(f"a replay needs one --cluster of {', '.join(log.clusters)}")
    with claim(out, FILES, log.files):
        split = None
        if calibrate:
            settings, split = calibrated(log, runner)
        elif settings is not None:
            settings = _with_traces(settings, log)
        elif what_ifs or not {*rules} <= {*BACKFILLS}:
            size = log.size(log.clusters[0]) if machine_size is None else machine_size
            settings = one_pool(check_integer("the machine's size", size, 1, 10**9))
        own = settings or one_pool(1)
        kinds, rules = kinds or [own.get("estimates")], rules or [own.get("backfill")]
        policies = list(itertools.product(kinds, rules))
        if settings is None:
            found = _replay_one_pool(log, machine_size, policies, seed, runner)
        else:
            found = replay_on_model(log, settings, policies, what_ifs, split, seed, runner)
        if doubt := mismatch(found):
            warn(doubt)
        if out is not None:
            record = {"logs": log.files, "estimates": kinds, "backfill": rules, "seed": seed}
            record |= {
                "changes": [f"{'.'.join(key)}={value}" for key, value in what_ifs.items()] or None
            }
            write_replay(found, record | {"machine_size": found.machine_size}, out)
    return found


def _chosen(kind: str, names: str | Iterable[str] | None, choices: Iterable[str]) -> list[str]:
    if names is not None and not (names := name_list(names)):
        raise InputError("give at least one of --estimates and of --backfill")
    return name_list(check_choice(kind, name, name_list(choices)) for name in names or ())


def _with_traces(settings: ClusterSettings, log: JobLog) -> ClusterSettings:
    """Add to Slurm's own configuration what only the log shows: its outages and latencies."""
    return (
        settings.with_values(outages(log.jobs) | latencies(log.jobs))
        if settings.is_from_slurm
        else settings
    )


def _replay_one_pool(
    log: JobLog, size: int | None, policies: Policies, seed: int, runner: Runner
) -> Replay:
    """Use the scheduler of the published replays, which decides after every single event."""
    workload = Workload.of(log, size)
    jobs, outcomes = workload.jobs, {}
    for estimates, backfill in policies:
        scheduler = workload.scheduler(backfill)
        if backfill != "none":  # estimates matter only for backfilling
            ESTIMATES[estimates](scheduler, workload, seed, runner)
        scheduler.advance()
        wait = pd.Series(scheduler.starts - jobs["submit"])
        outcomes[f"{estimates}/{backfill}"] = Outcome(wait, jobs["run"], lambda _: workload.size)
    if jobs["wait"].notna().any():
        # On another size of machine, the logged waits give no utilization.
        logged_size = workload.size if workload.size == log.size(log.clusters[0]) else np.nan
        outcomes[LOGGED] = Outcome(jobs["wait"], jobs["run"], lambda _: logged_size)
    return scored(jobs, outcomes, workload.adjusted)
