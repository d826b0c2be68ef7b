"""List the changes to a job's request that are worth trying, from its user's own history."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from somebus_sim.jobs.advice.limits import limit_for
from somebus_sim.jobs.advice.memory import memory_for
from somebus_sim.jobs.advice.partitions import slowness
from somebus_sim.jobs.advice.placement import nearby_sizes
from somebus_sim.jobs.prediction.forecasting.snapshot import Snapshot
from somebus_sim.jobs.prediction.forecasting.timeouts import whole_minutes
from somebus_sim.jobs.sites.sbatch.admission import Admission, Rules
from somebus_sim.support.errors import counted
from somebus_sim.support.text import duration, memory_size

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
    found = limit_for(own.log, job, risk, longest)
    change = None
    if found.advised and found.advised != found.requested:
        is_longer = found.advised > (found.requested or math.inf)
        text = "a longer limit" if is_longer else "a shorter limit"
        change = Change(text, {"time": duration(found.advised)})
    return _advice(found.requested, found.advised, found.reason, change), change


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
    if name is None:
        return
    for other, factor in nearby_sizes(own.log, job).items():
        scaled = {
            n: int(options[n]) * other / base.size.processors
            for n in ({name, "nodes"} & {*options})
            if options[n].isdecimal()
        }
        if scaled[name].is_integer():
            changed = {n: str(math.ceil(count)) for n, count in sorted(scaled.items())}
            if factor > 1 and math.isfinite(base.time_limit):
                changed["time"] = duration(float(whole_minutes(base.time_limit * factor)))
            yield Change(counted(other, "processor"), changed, factor)
