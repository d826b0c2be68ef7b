"""How many processors to ask for, and where a job would finish first."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from somebus_sim.errors import InputError, SomebusWarning, check_seed, name_list
from somebus_sim.experiments.advice.limits import check_risk
from somebus_sim.experiments.advice.scaling import advise_scaling, verdict
from somebus_sim.experiments.jobs.inspection import as_log
from somebus_sim.experiments.jobs.model import JobModel
from somebus_sim.experiments.jobs.points import quantile_at, sum_of
from somebus_sim.experiments.jobs.present import JobRequest, Present
from somebus_sim.job_logs.features.groups import applications
from somebus_sim.job_logs.formats.quantities import typed_duration
from somebus_sim.job_logs.log import JobLog
from somebus_sim.job_logs.reading import LogFiles
from somebus_sim.models.forests.forest import PROBABILITIES, QUANTILES
from somebus_sim.outputs import StrPath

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
) -> pd.DataFrame:
    """A row for each size at which the application has run; see `advise_place` for the columns.

    `best` marks the earliest expected finish. With a `deadline`, a duration from now, it marks the
    least `cost` among the sizes that are `on_time` but for the `risk`, if there is one.
    """
    chance, seed = check_risk(risk), check_seed(seed)
    seconds = None if deadline is None else typed_duration("the deadline", deadline)
    if request.name is None:
        raise InputError("name the application with --name")
    present = Present.for_advice(model, log, now, seed)
    try:
        scaling = advise_scaling(present.log, request.name, user=request.user, seed=seed)
    except InputError:
        scaling = advise_scaling(present.log, request.name, seed=seed)
        warnings.warn(f"{request.user} has too few runs, so everyone's count", SomebusWarning, 2)
    if scaling.doubt:
        raise InputError(f"no size can be advised. {verdict(scaling)}")
    law = scaling._fit
    sizes = law.sizes[law.sizes <= present.log.size(present.log.clusters[0])]
    runs = law.times(sizes)[0][:, None] * np.exp(np.quantile(law.residuals, PROBABILITIES))
    jobs = pd.concat([present.complete(replace(request, processors=int(size))) for size in sizes])
    if request.time_limit is None:
        jobs["time_limit"] = 60 * np.ceil(1.2 * runs[:, -1] / 60)
    waits = _waits(present.distributions(jobs)[0])
    table = _finishes(
        jobs[["processors", "time_limit"]].astype({"processors": int}), waits, runs, seed
    )
    table["cost"] = sizes * runs.mean(axis=1) / 3600
    killed = runs > jobs["time_limit"].to_numpy()[:, None]
    choice = table["expected_flow"].where(killed.mean(axis=1) <= chance)
    if seconds is not None:
        in_time = (waits[:, :, None] + runs[:, None, :] <= seconds) & ~killed[:, None, :]
        table["on_time"] = in_time.mean(axis=(1, 2))
        choice = table["cost"].where(table["on_time"] >= 1 - chance)
    if choice.isna().all():
        warnings.warn(f"no size ends in time with a chance of {1 - chance:.0%}", SomebusWarning, 2)
    return table.assign(best=choice.rank(method="first") == 1)


def advise_place(
    logs: JobLog | LogFiles | Mapping[str, JobLog | LogFiles],
    request: JobRequest,
    *,
    partitions: str | Iterable[str] | None = None,
    models: Model | Mapping[str, Model] = None,
    now: str | float | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each `cluster` and `partition` that has run such a job, the best first.

    `wait`, `run` and `flow` are medians in seconds, with `flow_low` and `flow_high` for 90%.
    `first` is the chance of finishing before all others; `best` marks the greatest.

    Args:
        logs: One log, or several by name. `models` then go by the same names.
    """
    sites, seed = logs if isinstance(logs, Mapping) else {"": logs}, check_seed(seed)
    named, places, waits, runs = name_list(partitions or request.partition or ()), [], [], []
    for site, source in sites.items():
        log, model = as_log(source), models.get(site) if isinstance(models, Mapping) else models
        for cluster in log.clusters:
            label = " ".join(filter(None, name_list([site, cluster])))
            present = Present.for_advice(model, log.only(cluster), now, seed)
            if len(jobs := _candidates(present, request, named, label)):
                found = present.distributions(jobs)[0]
                places.append(jobs[["partition", "processors", "time_limit"]].assign(cluster=label))
                waits.append(_waits(found))
                # The job is the same in each partition, so only their speeds may differ.
                speeds = _slowness(present.log.jobs).reindex(jobs["partition"], fill_value=1.0)
                speeds = speeds.to_numpy()[:, None]
                runs.append((found["run"] / speeds).mean(axis=0) * speeds)
    if sum(map(len, places)) == 0:
        raise InputError("no such partition has run a job this large and long")
    labels = pd.concat(places)[["cluster", "partition", "processors", "time_limit"]]
    for name in set(named) - set(labels["partition"]):
        warnings.warn(f"the partition {name!r} has run no job", SomebusWarning, stacklevel=2)
    table = _finishes(labels, np.vstack(waits), np.vstack(runs), seed)
    table = table.sort_values(
        ["first", "expected_flow"], ascending=[False, True], ignore_index=True
    )
    return table.assign(best=table.index == 0)


def _candidates(
    present: Present, request: JobRequest, named: list[str], label: str
) -> pd.DataFrame:
    jobs = present.log.jobs
    if (request.processors or 0) > present.log.size(present.log.clusters[0]):
        warnings.warn(f"{label or 'the machine'} is too small for the job", SomebusWarning, 3)
        return jobs[:0]
    job = present.complete(replace(request, partition=None))
    seen = jobs[jobs["start"].notna()].groupby("partition")
    most, asked = (
        seen[["processors", "time_limit"]].max(),
        job.iloc[0][["processors", "time_limit"]],
    )
    fits = ~(most < asked.astype(float)).any(axis=1)
    wanted = most.index.isin(named) if named else seen.size() >= _USUAL_PARTITION
    for name in most.index[wanted & ~fits]:
        outcome = "the answer is rough" if named else "is left out"
        warnings.warn(
            f"{label} {name} has run no job this large or long, and {outcome}".strip(),
            SomebusWarning,
            3,
        )
    chosen = most.index[wanted & (fits | bool(named))]
    return job.loc[[0] * len(chosen)].assign(partition=chosen.to_numpy())


def _slowness(jobs: pd.DataFrame) -> pd.Series:
    """By partition, where jobs that also ran elsewhere clearly took longer or shorter in it."""
    done = jobs[(jobs["state"] == "completed") & (jobs["run"] > 0)]
    done = done.assign(run=np.log(done["run"]), name=applications(done["name"]))
    alike = done.groupby(["user", "name", "processors"])
    excess = (done["run"] - alike["run"].transform("mean"))[
        alike["partition"].transform("nunique") > 1
    ]
    found = excess.groupby(done["partition"]).agg(["mean", "sem", "size"])
    # Jobs come in batches, so the usual two standard errors would be too few.
    return np.exp(found["mean"][(abs(found["mean"]) > 5 * found["sem"]) & (found["size"] >= 20)])


def _waits(found: dict[str, np.ndarray]) -> np.ndarray:
    if "wait" not in found:
        raise InputError("this advice needs a log and a model with waits")
    return found["wait"]


def _finishes(labels: pd.DataFrame, waits: np.ndarray, runs: np.ndarray, seed: int) -> pd.DataFrame:
    """Queues are taken as independent, but a run that is long in one place is long in all."""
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
