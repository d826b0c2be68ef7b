"""Advise how many processors to request, and where a job would finish first."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from somebus_sim.jobs.advice.limit_calibration import AT_LIMIT, whole_minutes
from somebus_sim.jobs.advice.limits import check_risk
from somebus_sim.jobs.advice.partitions import largest_jobs, slowness
from somebus_sim.jobs.advice.scaling import advise_scaling
from somebus_sim.jobs.logs.inspection import FEWEST_JOBS, as_log
from somebus_sim.jobs.logs.log import JobLog, partitions_in
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.logs.values.quantities import typed_duration
from somebus_sim.jobs.prediction.forecasting.snapshot import JobRequest, Snapshot
from somebus_sim.jobs.prediction.model import JobModel
from somebus_sim.jobs.prediction.quantiles import quantile_at, sum_of
from somebus_sim.jobs.prediction.similar import runs_named
from somebus_sim.models.forests.forest import PROBABILITIES, QUANTILES
from somebus_sim.support.errors import InputError, check_seed, name_list, warn
from somebus_sim.support.outputs import StrPath

Model = JobModel | StrPath | None
_DRAWS = 20_000
_USUAL_PARTITION = 10  # jobs; a rarer one is compared only if it is named


def advise_size(
    log: JobLog | LogFiles,
    request: JobRequest,
    *,
    deadline: float | str | None = None,
    risk: float | str = 0.1,
    model: Model = None,
    now: str | float | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> pd.DataFrame:
    """Compare the processor counts at which the request's application has run before.

    Args:
        deadline: The time from now by which the job should finish, in seconds or as text.
        risk: The accepted probability of exceeding the time limit or missing the deadline.

    Returns:
        A row for each size, with the times that `advise_place` gives and the `cost` in
            processor-hours. `best` marks the earliest expected finish. With a deadline, `on_time`
            is the probability of meeting it, and `best` marks the cheapest size that meets it
            within the risk, if there is one.
    """
    chance, seed = check_risk(risk), check_seed(seed)
    seconds = None if deadline is None else typed_duration("the deadline", deadline)
    if request.name is None:
        raise InputError("name the application with --name")
    snapshot = Snapshot.for_advice(model, log, now, seed, workers)
    history = snapshot.log.jobs
    partition = snapshot.complete(replace(request, processors=1))["partition"]
    # Partitions differ in speed, so convert all times to this partition's before fitting the law.
    factors = slowness(history, pd.concat([partition, history["partition"]]))
    times = {name: history[name] * factors[0] / factors[1:] for name in ("run", "time_limit")}
    even = replace(snapshot.log, jobs=history.assign(**times))
    try:
        scaling = advise_scaling(even, request.name, user=request.user, seed=seed)
    except InputError:
        scaling = advise_scaling(even, request.name, seed=seed)
        warn(f"{request.user} has too few runs, so everyone's count")
    if scaling.doubt:
        raise InputError(f"no size can be advised. {scaling.verdict}")
    law, most = scaling.fitted_law, snapshot.log.size(snapshot.log.clusters[0])
    most = min(most, largest_jobs(history)["processors"].get(request.partition, most))
    if not len(sizes := law.sizes[law.sizes <= most]):
        raise InputError(
            f"{request.name!r} has run on no size up to the {most:,.0f} processors here"
        )
    jobs = pd.concat([snapshot.complete(replace(request, processors=int(size))) for size in sizes])
    runs = law.times(sizes)[0][:, None] * np.exp(np.quantile(law.residuals, PROBABILITIES))
    runs *= slowness(history, jobs["partition"])[:, None] / factors[0]
    if request.time_limit is None:
        jobs["time_limit"] = whole_minutes(1.2 * runs[:, -1])
    waits = _waits(snapshot.distributions(jobs))
    labels = jobs[["processors", "time_limit"]].astype({"processors": int})
    table = _finishes(labels, waits, runs, seed)
    table["cost"] = sizes * runs.mean(axis=1) / 3600
    killed = runs > jobs["time_limit"].to_numpy()[:, None]
    choice = table["expected_flow"].where(killed.mean(axis=1) <= chance)
    if seconds is not None:
        in_time = (waits[:, :, None] + runs[:, None, :] <= seconds) & ~killed[:, None, :]
        table["on_time"] = in_time.mean(axis=(1, 2))
        choice = table["cost"].where(table["on_time"] >= 1 - chance)
    if choice.isna().all():
        bound = "the time limit" if (killed.mean(axis=1) > chance).all() else "the deadline"
        warn(f"no size ends within {bound} with a chance of {1 - chance:.0%}")
    return table.assign(best=choice.rank(method="first") == 1)


def advise_place(
    logs: JobLog | LogFiles | Mapping[str, JobLog | LogFiles],
    request: JobRequest,
    *,
    partitions: str | Iterable[str] | None = None,
    models: Model | Mapping[str, Model] = None,
    now: str | float | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> pd.DataFrame:
    """Compare the clusters and partitions that have run a job as large and long as `request`.

    Args:
        logs: One log, or several by name.
        partitions: The partitions to compare, by default the request's or all in regular use.
        models: One model, or one for each name in `logs`. By default they are trained.

    Returns:
        A row for each `cluster` and `partition`, the best first. `wait`, `run` and `flow` (their
            sum) are medians in seconds, `flow_low` and `flow_high` bound a 90% interval, and
            `expected_flow` is the mean. `first` is the probability of finishing before all the
            other rows, and `best` marks the highest.
    """
    sites, seed = logs if isinstance(logs, Mapping) else {"": logs}, check_seed(seed)
    stated = partitions_in(request.partition) if request.partition else []
    named, places, waits, runs = name_list(partitions or stated), [], [], []
    for site, source in sites.items():
        log, model = as_log(source), models.get(site) if isinstance(models, Mapping) else models
        for cluster in log.clusters:
            label = " ".join(filter(None, name_list([site, cluster])))
            own = log.only(cluster)
            if len(log.clusters) > 1 and own.scored.sum() < FEWEST_JOBS:
                warn(f"{label} has too few jobs, and is left out")
                continue
            if not own.has_waits:
                raise InputError(f"{label or 'the log'} has no waits, which this advice needs")
            snapshot = Snapshot.for_advice(model, own, now, seed, workers)
            if len(jobs := _candidates(snapshot, request, named, label)):
                request = _with_size_and_limit(request, jobs.iloc[0])
                found = snapshot.distributions(jobs)
                places.append(jobs[["partition", "processors", "time_limit"]].assign(cluster=label))
                waits.append(_waits(found))
                # The job is the same in each partition, so only their speeds may differ.
                factors = slowness(snapshot.log.jobs, jobs["partition"])[:, None]
                runs.append((found["run"] / factors).mean(axis=0) * factors)
    if not places:
        raise InputError("no such partition has run a job this large and long")
    labels = pd.concat(places)[["cluster", "partition", "processors", "time_limit"]]
    for name in sorted(set(named) - set(labels["partition"])):
        warn(f"the partition {name!r} has run no job")
    table = _finishes(labels, np.vstack(waits), np.vstack(runs), seed)
    table = table.sort_values(
        ["first", "expected_flow"], ascending=[False, True], ignore_index=True
    )
    return table.assign(best=table.index == 0)


def _with_size_and_limit(request: JobRequest, job: pd.Series) -> JobRequest:
    """Fix the request's processors and limit at those of `job`.

    Otherwise each log would fill them in differently, and different jobs would be compared.
    """
    processors, limit = map(int, job[["processors", "time_limit"]].astype(float).fillna(0))
    return replace(
        request, processors=processors or request.processors, time_limit=limit or request.time_limit
    )


def _candidates(
    snapshot: Snapshot, request: JobRequest, named: list[str], label: str
) -> pd.DataFrame:
    """Return the requested job once for each partition that is to be compared."""
    jobs = snapshot.log.jobs
    if (request.processors or 0) > snapshot.log.size(snapshot.log.clusters[0]):
        warn(f"{label or 'the machine'} is too small for the job")
        return jobs[:0]
    job = snapshot.complete(replace(request, partition=None))
    if request.name is not None:
        earlier = runs_named(jobs[snapshot.log.scored], str(request.name))
        runs = earlier.loc[earlier["processors"] == job["processors"][0], "run"].tail(20)
        if earlier.empty:
            warn(
                f"{label or 'the log'} has no finished run of {request.name!r}, so its run time "
                "is a guess"
            )
        elif runs.median() >= AT_LIMIT * job["time_limit"][0]:
            warn("runs like this one reach its time limit, and would be killed")
    most, asked = largest_jobs(jobs), job.iloc[0][["processors", "time_limit"]]
    fits = ~(most[asked.index] < asked.astype(float)).any(axis=1)
    wanted = most.index.isin(named) if named else most["jobs"] >= _USUAL_PARTITION
    for name in most.index[wanted & ~fits]:
        outcome = "the answer is rough" if named else "is left out"
        warn(f"{label} {name} has run no job this large or long, and {outcome}".strip())
    chosen = most.index[wanted & (fits | bool(named))]
    return job.loc[[0] * len(chosen)].assign(partition=chosen.to_numpy())


def _waits(found: dict[str, np.ndarray]) -> np.ndarray:
    if "wait" not in found:
        raise InputError("this advice needs a log and a model with waits")
    return found["wait"]


def _finishes(labels: pd.DataFrame, waits: np.ndarray, runs: np.ndarray, seed: int) -> pd.DataFrame:
    """Add to `labels` each option's predicted times, and its probability of finishing first.

    The options' waits are drawn independently. Their run times are drawn together, because a run
    that is long in one place would be long in all.
    """
    generator, flows = np.random.default_rng(seed), sum_of(waits, runs)
    draws = np.take_along_axis(waits, generator.integers(QUANTILES, size=(len(waits), _DRAWS)), 1)
    draws = draws + runs[:, generator.integers(QUANTILES, size=_DRAWS)]
    wins = draws == draws.min(axis=0)
    times = {"wait": (waits, 0.5), "run": (runs, 0.5), "flow": (flows, 0.5)}
    times |= {"flow_low": (flows, 0.05), "flow_high": (flows, 0.95)}
    return labels.reset_index(drop=True).assign(
        **{name: quantile_at(*pair).round() for name, pair in times.items()},
        expected_flow=(waits.mean(axis=1, dtype=float) + runs.mean(axis=1)).round(),
        first=(wins / wins.sum(axis=0)).mean(axis=1),
    )
