"""List the changes to a job's request that are worth trying, from its user's own history."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.advice.limit_calibration import advised_limits, whole_minutes
from somebus_sim.jobs.advice.memory import memory_for
from somebus_sim.jobs.advice.partitions import slowness
from somebus_sim.jobs.advice.scaling import advise_scaling
from somebus_sim.jobs.prediction.forecasting.snapshot import Snapshot
from somebus_sim.jobs.prediction.similar import runs_named
from somebus_sim.jobs.sites.sbatch.admission import Admission, Rules
from somebus_sim.support.errors import InputError, counted
from somebus_sim.support.text import duration, memory_size

_CALIBRATED_FROM, _FEWEST_FOR_A_FOREST = 0.7, 50
_FEWEST_RUNS, _ROUGH_MARGIN = 3, 1.5
_SIZE_OPTIONS = ("ntasks", "nodes", "cpus-per-task")


@dataclass(frozen=True)
class Change:
    """New values for some of sbatch's options. `slowness` multiplies the run time."""

    text: str
    options: dict[str, str]
    slowness: float = 1.0

    @property
    def lines(self) -> list[str]:
        """The lines to paste into the script."""
        return [f"#SBATCH --{name}={value}" for name, value in self.options.items()]


def time_advice(
    own: Snapshot, job: pd.DataFrame, longest: float, risk: float
) -> tuple[dict[str, Any], Change | None]:
    """Advise a time limit of at most `longest` seconds. `own` holds one user's jobs."""
    requested, finished = job["time_limit"][0], own.log.jobs[own.log.scored]
    like = runs_named(finished, job["name"][0])
    like = like[like["processors"] == job["processors"][0]].tail(20)
    advised, reason = (
        requested,
        f"fewer than {_FEWEST_RUNS} of your jobs are like it, so the request stands",
    )
    timeline = own.timeline(job)
    first = int(_CALIBRATED_FROM * timeline.logged)
    if timeline.fewest_known(timeline.asked[first]) >= _FEWEST_FOR_A_FOREST:
        advised = advised_limits(timeline, first, risk, 0)["advised"].iloc[-1]
        reason = f"judging by your earlier jobs, that leaves a risk of {risk:.0%}"
        if advised == requested:
            reason = f"your earlier jobs do not show that less keeps the risk under {risk:.0%}"
    elif len(like) >= _FEWEST_RUNS:
        rough = float(whole_minutes(_ROUGH_MARGIN * like["run"].max()))
        advised = rough if (like["state"] == "timeout").any() else np.fmin(rough, requested)
        reason = (
            f"the longest of your {len(like)} jobs like it took {duration(like['run'].max())}, "
            f"and so few give no exact risk"
        )
    if advised > longest:
        advised, reason = longest, "that is the longest that it may have"
    change = None
    if advised > 0 and advised != requested:
        change = Change(
            "a longer limit" if advised > requested else "a shorter limit",
            {"time": duration(advised)},
        )
    return _advice(requested, advised, reason, change), change


def memory_advice(
    own: Snapshot, job: pd.DataFrame, base: Admission, options: dict[str, str], risk: float
) -> tuple[dict[str, Any], Change | None]:
    """Advise the memory, in the form of request that the script already uses."""
    found = memory_for(own.log, job, risk)
    if not found.advised or found.advised == found.requested:
        return _advice(found.requested, found.advised, found.reason, None), None
    size = base.size
    copies = {"mem-per-cpu": size.processors, "mem-per-gpu": max(size.gpus, 1), "mem": size.nodes}
    # Unless the script fixes the tasks on a node, Slurm may give one node more than its share.
    has_free_tasks = "ntasks" in options and "ntasks-per-node" not in options
    has_task_a_node = options.get("ntasks") == str(size.nodes)
    may_be_uneven = size.nodes > 1 and has_free_tasks and not has_task_a_node
    default = "mem-per-cpu" if may_be_uneven else "mem"
    name = next((name for name in copies if name in options), default)
    is_cut = found.advised < (found.requested or math.inf)
    if is_cut and name == "mem" and may_be_uneven:
        reason = (
            "--mem is for each node, and Slurm may share the tasks out unevenly, so the request "
            "stands; with --mem-per-cpu or --ntasks-per-node it could be less"
        )
        return _advice(found.requested, found.requested, reason, None), None
    text = "less memory" if is_cut else "more memory"
    change = Change(text, {name: memory_size(found.advised / copies[name])})
    return _advice(found.requested, found.advised, found.reason, change), change


def _advice(
    requested: float | None, advised: float | None, reason: str, change: Change | None
) -> dict[str, Any]:
    return {
        "requested": requested,
        "advised": advised,
        "reason": reason,
        "lines": change.lines if change else [],
    }


def other_partitions(own: Snapshot, base: Admission, rules: Rules) -> Iterator[Change]:
    """Yield a change for each other partition that is up and open to all."""
    names = [
        name
        for name, row in rules.partitions.items()
        if name
        and name != base.partition
        and row.get("state", "UP") == "UP"
        and "YES" not in (row.get("hidden"), row.get("rootonly"), row.get("reqresv"))
        and row.get("allowgroups", "ALL") == "ALL"
    ]
    present, *factors = slowness(own.log.jobs, pd.Series([base.partition, *names]))
    for name, factor in zip(names, factors, strict=True):
        yield Change(f"the partition {name}", {"partition": name}, factor / present)


def other_sizes(
    own: Snapshot, job: pd.DataFrame, base: Admission, options: dict[str, str]
) -> Iterator[Change]:
    """Yield the nearest sizes at which the job has run, if its runs follow a scaling law."""
    name = next((name for name in _SIZE_OPTIONS if options.get(name, "").isdecimal()), None)
    with suppress(InputError):
        scaling, size = advise_scaling(own.log, job["name"][0], workers=1), base.size.processors
        law = scaling.fitted_law
        if name is None or scaling.doubt or not law.sizes[0] <= size <= law.sizes[-1]:
            return
        for other in (*law.sizes[law.sizes < size][-1:], *law.sizes[law.sizes > size][:1]):
            before, after = law.times(np.array([size, other]))[0]
            scaled = {
                n: int(options[n]) * other / size
                for n in ({name, "nodes"} & {*options})
                if options[n].isdecimal()
            }
            if scaled[name].is_integer():
                changed = {n: str(math.ceil(count)) for n, count in sorted(scaled.items())}
                if after > before and math.isfinite(base.time_limit):
                    changed["time"] = duration(
                        float(whole_minutes(base.time_limit * after / before))
                    )
                yield Change(counted(int(other), "processor"), changed, after / before)
