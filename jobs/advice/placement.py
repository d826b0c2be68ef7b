"""Advise how many processors to request, and where a job would finish first.

Both compare a few options for one job, each with a predicted wait and a predicted run time.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from somebus_sim.jobs.advice.partitions import interrupted_shares, largest_jobs, slowness
from somebus_sim.jobs.advice.risk import check_risk, percent
from somebus_sim.jobs.advice.scaling import Scaling, advise_scaling
from somebus_sim.jobs.logs.inspection import FEWEST_JOBS, as_log
from somebus_sim.jobs.logs.log import JobLog, partitions_in
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.logs.values.quantities import typed_duration
from somebus_sim.jobs.prediction.forecasting.snapshot import JobRequest, Snapshot
from somebus_sim.jobs.prediction.forecasting.timeouts import (
    AT_LIMIT,
    needed_if_killed,
    timeout_warnings,
    whole_minutes,
)
from somebus_sim.jobs.prediction.model import JobModel
from somebus_sim.jobs.prediction.quantiles import HIGH, LOW, quantile_at, sum_of
from somebus_sim.jobs.prediction.similar import earlier_runs, runs_named
from somebus_sim.models.forests.forest import PROBABILITIES, QUANTILES
from somebus_sim.support.errors import InputError, check_seed, name_list, warn
from somebus_sim.support.outputs import StrPath

Model = JobModel | StrPath | None

_DRAWS = 20_000  # gives the probability of finishing first to within one percent
_AFTER_ALL = 1e9  # seconds added to a run that is killed, so that it loses to any that finishes
_USUAL_PARTITION = 10  # jobs; a rarer one is compared only if it is named
_OFTEN_INTERRUPTED = 0.02  # the share of jobs, above what failing nodes alone would cause
_LIMIT_MARGIN = 1.2  # over its longest likely run, for the limit that a size is assumed to request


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
    risk = check_risk(risk)
    seed = check_seed(seed)
    seconds = None if deadline is None else typed_duration("the deadline", deadline)
    if request.name is None:
        raise InputError("name the application with `name=`")
    snapshot = Snapshot.for_advice(model, log, now, seed, workers)

    scaling = _trusted_scaling(snapshot.log, request.name, request.user, seed)
    sizes = _possible_sizes(snapshot.log, request, scaling)
    jobs = pd.concat([snapshot.complete(replace(request, processors=int(size))) for size in sizes])
    runs = _run_times_by_law(snapshot.log, scaling, jobs)
    if request.time_limit is None:
        jobs["time_limit"] = whole_minutes(_LIMIT_MARGIN * runs[:, -1])
    waits = _waits(snapshot.distributions(jobs))

    labels = jobs[["processors", "time_limit"]].astype({"processors": int})
    table = _compare_finishes(labels, waits, runs, seed)
    table["cost"] = sizes * runs.mean(axis=1) / 3600
    is_killed = _is_killed(runs, jobs)
    is_within_limit = table["killed"] <= risk
    if scaling.share_cut_off > risk:
        warn(
            f"{scaling.share_cut_off:.0%} of the runs were cut off at their limits, so the longest "
            "run times and the risk of a kill are guesses"
        )
    if seconds is None:
        ranked = table["expected_flow"].where(is_within_limit)
    else:
        flows = waits[:, :, None] + runs[:, None, :]  # every wait with every run time
        is_on_time = (flows <= seconds) & ~is_killed[:, None, :]
        table["on_time"] = is_on_time.mean(axis=(1, 2))
        ranked = table["cost"].where(table["on_time"] >= 1 - risk)
    if ranked.isna().all():
        bound = "the deadline" if is_within_limit.any() else "the time limit"
        warn(f"no size ends within {bound} with a probability of {percent(1 - risk)}")
    return table.assign(best=ranked.rank(method="first") == 1)


def _trusted_scaling(log: JobLog, name: str, user: str, seed: int) -> Scaling:
    """Fit the user's own runs, or everyone's if those are too few. A doubt is an `InputError`."""
    try:
        scaling = advise_scaling(log, name, user=user, seed=seed)
    except InputError:
        scaling = advise_scaling(log, name, seed=seed)
        warn(f"{user} has too few runs, so everyone's count")
    if scaling.doubt:
        raise InputError(f"no size can be advised. {scaling.verdict}")
    return scaling


def _possible_sizes(log: JobLog, request: JobRequest, scaling: Scaling) -> np.ndarray:
    """Return the sizes seen that fit the machine, and the request's partition if it names one."""
    most = log.size(log.clusters[0])
    most = min(most, largest_jobs(log.jobs)["processors"].get(request.partition, most))
    seen = scaling.fitted_law.sizes
    if seen[0] > most:
        raise InputError(
            f"{request.name!r} has run on no size up to the {most:,.0f} processors here"
        )
    return seen[seen <= most]


def _run_times_by_law(log: JobLog, scaling: Scaling, jobs: pd.DataFrame) -> np.ndarray:
    """Return quantiles of each job's run time, at its size and in its partition."""
    law = scaling.fitted_law
    medians = law.times(jobs["processors"].to_numpy())[0]
    factors = slowness(log.jobs, pd.Series([scaling.partition, *jobs["partition"]]))
    medians *= factors[1:] / factors[0]
    return medians[:, None] * np.quantile(scaling.scatter, PROBABILITIES)


def nearby_sizes(log: JobLog, job: pd.DataFrame) -> dict[int, float]:
    """Return the next smaller and the next larger size at which a job's application has run.

    Each size maps to the factor by which it would multiply the run time of `job`, a job table of
    one row. The result is empty unless the user's runs follow a scaling law that covers the job.
    """
    name, user, size = job[["name", "user", "processors"]].iloc[0]
    try:
        scaling = advise_scaling(log, name, user=user, workers=1)
    except InputError:
        return {}
    law = scaling.fitted_law
    if scaling.doubt or not law.sizes[0] <= size <= law.sizes[-1]:
        return {}
    next_smaller = law.sizes[law.sizes < size][-1:]
    next_larger = law.sizes[law.sizes > size][:1]
    factors = {}
    for other in (*next_smaller, *next_larger):
        before, after = law.times(np.array([size, other]))[0]
        factors[int(other)] = float(after / before)
    return factors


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
            `expected_flow` is the mean. They are the times that the job needs, and `killed` is the
            probability that its limit is too short. `first` is the probability of finishing before
            all the other rows, and `best` marks the highest.
    """
    seed = check_seed(seed)
    if not partitions and request.partition:
        partitions = partitions_in(request.partition)
    named = name_list(partitions or [])

    places = []
    waits = []
    runs = []
    for label, log, model in _clusters(logs, models):
        snapshot = Snapshot.for_advice(model, log, now, seed, workers)
        jobs = _job_in_each_partition(snapshot, request, named, label)
        if jobs.empty:
            continue
        request = _with_size_and_limit(request, jobs.iloc[0])
        predicted = snapshot.distributions(jobs)
        places.append(jobs.assign(cluster=label))
        waits.append(_waits(predicted))
        # The job is the same in each partition, so only their speeds may differ.
        factors = slowness(snapshot.log.jobs, jobs["partition"])[:, None]
        needed = needed_if_killed(snapshot.log.jobs, jobs[:1])
        if np.isnan(needed).all():
            runs.append((predicted["run"] / factors).mean(axis=0) * factors)
        else:
            earlier = earlier_runs(snapshot.log.jobs, jobs[:1])
            # At a new size it has no runs of its own.
            partitions_used = earlier["partition"] if len(earlier) else jobs["partition"]
            runs.append(needed * factors / slowness(snapshot.log.jobs, partitions_used).mean())
    if not places:
        raise InputError("no such partition has run a job this large and long")

    labels = pd.concat(places)[["cluster", "partition", "processors", "time_limit"]]
    for name in sorted(set(named) - set(labels["partition"])):
        warn(f"the partition {name!r} has run no job")
    table = _compare_finishes(labels, np.vstack(waits), np.vstack(runs), seed)
    table = table.sort_values(
        ["first", "expected_flow"], ascending=[False, True], ignore_index=True
    )
    return table.assign(best=table.index == 0)


def _clusters(
    logs: JobLog | LogFiles | Mapping[str, JobLog | LogFiles], models: Model | Mapping[str, Model]
) -> Iterator[tuple[str, JobLog, Model]]:
    """Yield the label, the log and the model of each cluster that has enough jobs."""
    sites = logs if isinstance(logs, Mapping) else {"": logs}
    for site, source in sites.items():
        log = as_log(source)
        model = models.get(site) if isinstance(models, Mapping) else models
        for cluster in log.clusters:
            label = " ".join(name_list([site, cluster])).strip()
            own = log.only(cluster)
            if len(log.clusters) > 1 and own.scored.sum() < FEWEST_JOBS:
                warn(f"{label} has too few jobs, and is left out")
                continue
            if not own.has_waits:
                raise InputError(f"{label or 'the log'} has no waits, which this advice needs")
            yield label, own, model


def _with_size_and_limit(request: JobRequest, job: pd.Series) -> JobRequest:
    """Fix the request's processors and limit at those of `job`.

    Otherwise each log would fill them in differently, and different jobs would be compared.
    """
    if job["processors"] > 0:
        request = replace(request, processors=int(job["processors"]))
    if job["time_limit"] > 0:
        request = replace(request, time_limit=float(job["time_limit"]))
    return request


def _job_in_each_partition(
    snapshot: Snapshot, request: JobRequest, named: list[str], label: str
) -> pd.DataFrame:
    """Return the requested job once for each partition that is to be compared."""
    log = snapshot.log
    if (request.processors or 0) > log.size(log.clusters[0]):
        warn(f"{label or 'the machine'} is too small for the job")
        return log.jobs[:0]
    job = snapshot.complete(replace(request, partition=None))
    _warn_of_run_time(log, job, request.name, label)

    largest = largest_jobs(log.jobs)
    is_too_large = largest["processors"] < job["processors"].iloc[0]
    is_too_long = largest["time_limit"] < job["time_limit"].iloc[0]
    fits = ~is_too_large & ~is_too_long
    if named:
        is_wanted = is_compared = largest.index.isin(named)
        consequence = "the answer is rough"
    else:
        is_wanted = largest["jobs"] >= _USUAL_PARTITION
        is_compared = is_wanted & fits
        consequence = "is left out"
    for name in largest.index[is_wanted & ~fits]:
        warn(f"{label} {name} has run no job this large or long, and {consequence}".strip())

    compared = largest.index[is_compared].to_numpy()
    shares = interrupted_shares(log.jobs).reindex(compared)
    for name, share in shares[shares >= _OFTEN_INTERRUPTED].items():
        where = f"{label} {name}".strip() or "the machine"
        warn(f"in {where}, {share:.0%} of the jobs were preempted or requeued, as this one may be")
    return job.loc[job.index.repeat(len(compared))].assign(partition=compared)


def _warn_of_run_time(log: JobLog, job: pd.DataFrame, name: str | None, label: str) -> None:
    if name is not None and runs_named(log.jobs[log.scored], name).empty:
        warn(f"{label or 'the log'} has no finished run of {name!r}, so its run time is a guess")
    sentence = timeout_warnings(job, log.jobs).iloc[0]
    if sentence:
        warn(sentence[0].lower() + sentence[1:].removesuffix("."))


def _waits(predicted: dict[str, np.ndarray]) -> np.ndarray:
    if "wait" not in predicted:
        raise InputError("this advice needs a log and a model with waits")
    return predicted["wait"]


def _compare_finishes(
    labels: pd.DataFrame, waits: np.ndarray, runs: np.ndarray, seed: int
) -> pd.DataFrame:
    """Add to `labels` each option's predicted times, and its probability of finishing first."""
    flows = sum_of(waits, runs)
    is_killed = _is_killed(runs, labels)
    mean_flow = waits.mean(axis=1, dtype=float) + runs.mean(axis=1)
    return labels.reset_index(drop=True).assign(
        wait=quantile_at(waits, 0.5).round(),
        run=quantile_at(runs, 0.5).round(),
        flow=quantile_at(flows, 0.5).round(),
        flow_low=quantile_at(flows, LOW).round(),
        flow_high=quantile_at(flows, HIGH).round(),
        expected_flow=mean_flow.round(),
        killed=is_killed.mean(axis=1),
        first=_probability_of_finishing_first(waits, runs + _AFTER_ALL * is_killed, seed),
    )


def _is_killed(runs: np.ndarray, jobs: pd.DataFrame) -> np.ndarray:
    """Say which quantiles of each job's run time reach its limit."""
    return runs >= AT_LIMIT * jobs["time_limit"].to_numpy()[:, None]


def _probability_of_finishing_first(waits: np.ndarray, runs: np.ndarray, seed: int) -> np.ndarray:
    """Estimate it for each option by sampling. Options that tie share the win.

    The options' waits are drawn independently. Their run times are drawn together, because a run
    that is long in one place would be long in all.
    """
    generator = np.random.default_rng(seed)
    wait_columns = generator.integers(QUANTILES, size=(len(waits), _DRAWS))
    run_columns = generator.integers(QUANTILES, size=_DRAWS)
    flows = np.take_along_axis(waits, wait_columns, axis=1) + runs[:, run_columns]
    is_first = flows == flows.min(axis=0)
    return (is_first / is_first.sum(axis=0)).mean(axis=1)
