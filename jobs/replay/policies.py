"""Replay a log under several policies, or with changes to the cluster, and score each."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import pandas as pd

from somebus_sim.jobs.logs.inspection import as_log
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.replay import calibration
from somebus_sim.jobs.replay.estimates import ForestEstimates
from somebus_sim.jobs.replay.report.findings import mismatch
from somebus_sim.jobs.replay.report.page import FILES, write_replay
from somebus_sim.jobs.replay.scoring.outcomes import logged_outcome, simulated_outcome
from somebus_sim.jobs.replay.scoring.scores import CHANGED, LOGGED, NEEDS_THE_FUTURE, Replay, scored
from somebus_sim.jobs.replay.simulation import typical_replay
from somebus_sim.jobs.replay.workload import (
    Workload,
    under_changes,
    without_oversized_jobs,
    workload_of,
)
from somebus_sim.jobs.scheduler.backfill import check_backfill
from somebus_sim.jobs.scheduler.settings.changes import Changes, changed, parse_changes
from somebus_sim.jobs.scheduler.settings.cluster import ESTIMATES, ClusterSettings, published_pool
from somebus_sim.jobs.scheduler.settings.reading import read_settings
from somebus_sim.jobs.scheduler.settings.toml_files import Key
from somebus_sim.jobs.scheduler.traces import outages, with_latencies
from somebus_sim.jobs.scheduler.translation.machine import is_pooled
from somebus_sim.support.errors import (
    InputError,
    check_choice,
    check_integer,
    check_seed,
    name_list,
    recording_warnings,
    warn,
)
from somebus_sim.support.outputs import StrPath, claim
from somebus_sim.support.running.runner import Progress, Runner

_LARGEST_MACHINE = 10**9  # processors
_MOST_JOBS = 0.5  # a share; a column that is missing for more decides the result


@recording_warnings()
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

    The machine is one pool of processors, unless `config` or `calibrate` describes it. Each
    policy is compared with the cluster's present one, and a what-if with the first.

    Args:
        estimates: The run times that the scheduler expects: the time limit (`request`, the
            default), the true run time (`exact`), the mean of the user's last two (`last2`) or a
            prediction (`auto`).
        backfill: `none`, EASY backfilling in order of priority (`fcfs`) or `shortest` first,
            Slurm's own (`slurm`), `greedy` without reservations, or any other rule in `BACKFILLS`.
            By default it is the cluster's own, or else `fcfs`.
        machine_size: The processors of the one pool, by default those of the logged machine.
        config: The cluster's settings, as `read_settings` takes them.
        calibrate: Infer the settings from the first 70% of the log, and test them on the rest.
        changes: What-ifs such as `"partitions.gpu.nodes=+2"`, which are made together.
        out: A folder for the report and its tables.
    """
    sources = _chosen("estimates", estimates, _check_estimates)
    rules = _chosen("backfill", backfill, check_backfill)
    if sum([config is not None, bool(calibrate), machine_size is not None]) > 1:
        raise InputError("give only one of `config=`, `calibrate=True` and `machine_size=`")
    what_ifs = parse_changes(changes)
    _refuse_ignored_changes(what_ifs)
    stated = None if config is None else read_settings(config)
    seed = check_seed(seed)
    runner = Runner(workers, progress)
    log = as_log(log)
    if len(log.clusters) > 1:
        raise InputError(f"a replay needs one `cluster=` of {', '.join(log.clusters)}")

    with claim(out, FILES, log.files):
        if calibrate:
            settings = calibration.calibrate(log, runner)
        elif stated is not None:
            settings = _completed_from_log(stated, log)
        else:
            settings = published_pool(_pool_size(log, machine_size))
        is_plain_pool = not calibrate and stated is None

        workload = workload_of(log, settings)
        if not is_plain_pool:
            # A limit that was inferred is only a usual level, which a job may well have passed.
            workload = without_oversized_jobs(workload, settings, warns_of_rules=not calibrate)
        sources = sources or [settings.estimates]
        rules = rules or [settings.backfill]
        policies = _policies(settings, sources, rules, what_ifs, workload.jobs)
        first_policy = next(iter(policies))
        present = {first_policy: policies[first_policy]} if what_ifs else _present_policy(settings)
        logged_size = None if machine_size is None else log.size(log.clusters[0])
        is_resized = machine_size != logged_size
        forest = ForestEstimates(log.timezone, seed, runner)
        found = _replay(workload, policies, present, forest, is_resized)

        if is_resized:
            found = replace(found, logged_machine_size=logged_size)
        if what_ifs or not is_plain_pool:
            found = replace(found, settings=policies[first_policy])
        if what_ifs:
            texts = [f"{'.'.join(key)}={text}" for key, text in what_ifs.items()]
            found = replace(found, changes=texts, changed_settings=policies[CHANGED])
        if calibrate:
            fit = calibration.held_out_fit(log, workload.jobs, found.waits[first_policy], settings)
            found = replace(found, held_out=fit)
        doubt = mismatch(found)
        if doubt:
            warn(doubt)
        _warn_of_gaps(log, workload)

        if out is not None:
            record = {
                "logs": log.files,
                "estimates": sources,
                "backfill": rules,
                "seed": seed,
                "changes": found.changes or None,
                "config": None if isinstance(config, ClusterSettings | None) else str(config),
                "calibrate": bool(calibrate),
                "machine_size": found.machine_size,
            }
            write_replay(found, log, record, out)
    return found


def _check_estimates(name: str, value: str) -> str:
    return check_choice(name, value, ESTIMATES)


def _chosen(
    argument: str, names: str | Iterable[str] | None, check: Callable[[str, str], str]
) -> list[str]:
    """Return the checked names without repeats. For `None` the list is empty."""
    if names is None:
        return []
    checked = name_list(check(argument, name) for name in name_list(names))
    if not checked:
        raise InputError(f"`{argument}=` needs at least one name")
    return checked


def _refuse_ignored_changes(what_ifs: Mapping[Key, str]) -> None:
    """Refuse to take anything down, since the answer would be that this does no harm."""
    for key in what_ifs:
        if key[-1] in ("down", "down_names"):
            raise InputError(
                f"{'.'.join(key)} holds only for the present moment, so a replay ignores it; "
                "lower nodes.NAME.count, or add a reservation or an outage"
            )


def _pool_size(log: JobLog, machine_size: int | None) -> int:
    size = log.size(log.clusters[0]) if machine_size is None else machine_size
    return check_integer("the machine's size", size, 1, _LARGEST_MACHINE)


def _completed_from_log(settings: ClusterSettings, log: JobLog) -> ClusterSettings:
    """Add to Slurm's own configuration what only the log shows: its outages and latencies.

    Whatever the caller has set is kept.
    """
    if not settings.is_from_slurm:
        return settings
    logged = with_latencies(ClusterSettings(), log.jobs)
    return replace(
        settings,
        outages={**outages(log.jobs), **settings.outages},
        start_delay=settings.start_delay or logged.start_delay,
        turnaround=settings.turnaround or logged.turnaround,
        is_from_slurm=False,  # so that they stay as they are if they are given to another replay
    )


def _policies(
    settings: ClusterSettings,
    sources: list[str],
    rules: list[str],
    what_ifs: Mapping[Key, str],
    jobs: pd.DataFrame,
) -> dict[str, ClusterSettings]:
    """Return the settings of each policy by its name. What-ifs change the first policy."""
    policies = {}
    for source, rule in itertools.product(sources, rules):
        policies[f"{source}/{rule}"] = replace(settings, estimates=source, backfill=rule)
    if not what_ifs:
        return policies

    as_it_is = next(iter(policies.values()))
    policies[CHANGED] = changed(as_it_is, what_ifs, jobs)
    if policies[CHANGED].published != as_it_is.published:
        raise InputError("a what-if cannot change published, which decides what jobs are compared")
    if is_pooled(policies[CHANGED]) != is_pooled(as_it_is):  # both must be modelled alike
        return {name: replace(policy, pooled=True) for name, policy in policies.items()}
    return policies


def _present_policy(settings: ClusterSettings) -> dict[str, ClusterSettings]:
    """Return the cluster's own policy by its name."""
    source = "request" if settings.estimates == NEEDS_THE_FUTURE else settings.estimates
    return {f"{source}/{settings.backfill}": replace(settings, estimates=source)}


def _replay(
    workload: Workload,
    policies: dict[str, ClusterSettings],
    present: dict[str, ClusterSettings],
    forest: ForestEstimates,
    is_resized: bool,
) -> Replay:
    """Simulate and score each policy. `is_resized` says that the logged machine was another."""
    jobs = workload.jobs
    ((present_name, as_it_is),) = present.items()
    to_simulate = present | policies
    simulated = {}
    for done, (name, settings) in enumerate(to_simulate.items()):
        forest.runner.report("Replaying", done, len(to_simulate))
        own = under_changes(workload, as_it_is, settings) if name == CHANGED else workload
        fates = typical_replay(own.jobs, settings, forest)
        simulated[name] = simulated_outcome(jobs, fates, settings)
        workload = replace(workload, adjusted=own.adjusted)
    forest.runner.report("Replaying", len(to_simulate), len(to_simulate))

    before = simulated[present_name]
    after = simulated.get(CHANGED)
    if after is not None and after.wait.equals(before.wait) and after.run.equals(before.run):
        _warn_of_no_effect(as_it_is, policies[CHANGED])
    outcomes = {name: simulated[name] for name in policies}
    if jobs["wait"].notna().any():
        logged_cluster = None if is_resized else replace(as_it_is, load=1.0)
        outcomes[LOGGED] = logged_outcome(jobs, logged_cluster)
    return scored(workload, outcomes, {present_name: before}, int(as_it_is.total("processors")))


def _warn_of_gaps(log: JobLog, workload: Workload) -> None:
    """Warn of the columns that a replay needs, and that the log lacks for most jobs."""
    if workload.jobs["time_limit"].isna().mean() > _MOST_JOBS:
        warn("most jobs have no time limit, so backfilling by requests can do little")
    if log.jobs["processors"].isna().mean() > _MOST_JOBS:
        warn("most jobs have no processor count, so each of those is given one processor")


def _warn_of_no_effect(before: ClusterSettings, after: ClusterSettings) -> None:
    present = set(before.to_toml().splitlines())
    new_lines = [line for line in after.to_toml().splitlines() if line and line not in present]
    if new_lines:
        warn(f"the changes move no job; they set {'; '.join(new_lines)}")
    elif after == before:
        warn("the changes move no job; they round to the present settings")
    else:
        warn("the changes move no job; they set only default values")
