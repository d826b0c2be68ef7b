"""What a log shows of each partition's capacity, for a cluster whose settings are not known.

A partition is taken to have the most that its jobs have held at once. So no job that did run is
ever too large for it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import partitions_in, stuck_after
from somebus_sim.jobs.prediction.forecasting.timeouts import whole_minutes
from somebus_sim.jobs.scheduler.traces import held_processors, in_use
from somebus_sim.support.errors import counted
from somebus_sim.support.text import duration, memory_size

# Where a log says nothing of memory, these megabytes are still more than any machine has.
_MOST_MEMORY_OF_A_NODE = 64 * 1024**2
_MOST_MEMORY_OF_A_PROCESSOR = 1024**2
_MOST_GPUS_OF_A_PROCESSOR = 8  # where it says nothing of GPUs; a log may count a node as one


class Demand(NamedTuple):
    """A job's totals. Memory is in megabytes and the limit in seconds. NaN exceeds nothing."""

    processors: float
    nodes: float
    gpus: float
    memory: float
    time_limit: float


@dataclass(frozen=True)
class Capacity:
    """The most that a partition's jobs have held at once. It is `None` if the log does not say.

    Attributes:
        jobs: How many jobs have run in it.
        memory: In megabytes.
        time_limit: The longest in seconds. It is `None` if a job has run without a limit.
    """

    processors: float
    nodes: float | None = None
    gpus: float | None = None
    memory: float | None = None
    time_limit: float | None = None
    jobs: int = 0

    def excess(self, demand: Demand, where: str) -> str:
        """Return a clause on what a job needs too much of, or "". `where` names the partition."""
        most_gpus = self.gpus
        if most_gpus is None:
            most_gpus = _MOST_GPUS_OF_A_PROCESSOR * demand.processors
        if demand.gpus > most_gpus and not self.gpus:
            return f"it needs {_count(demand.gpus, 'GPU')}, and the log shows none in {where}"
        if demand.gpus > most_gpus:
            return f"it needs {_count(demand.gpus, 'GPU')}, {_at_most(most_gpus, where)}"
        most_nodes = self.nodes or self.processors  # a node has a processor at least
        if demand.nodes > max(most_nodes, 1):
            seen = _count(most_nodes, "node" if self.nodes else "processor")
            return f"it needs {_count(demand.nodes, 'node')}, {_at_most(seen, where)}"
        if demand.processors > self.processors:
            needed = _count(demand.processors, "processor")
            return f"it needs {needed}, {_at_most(self.processors, where)}"
        if demand.memory > (self.memory or _most_memory_for(demand)):
            needed = f"it needs {memory_size(demand.memory)} of memory"
            if self.memory is None:
                return f"{needed}, which is more than any machine has for a job of its size"
            return f"{needed}, {_at_most(memory_size(self.memory), where)}"
        if demand.time_limit > (self.time_limit or math.inf):
            longest = duration(self.time_limit)
            return f"its time limit is over {longest}, the longest that the log shows in {where}"
        return ""

    def unknown(self, demand: Demand) -> list[str]:
        """Name what a job asks for and the log says nothing of."""
        names = []
        if demand.gpus > 0 and self.gpus is None:
            names.append("GPUs")
        if demand.memory > 0 and self.memory is None:
            names.append("memory")
        return names


def _count(amount: float, noun: str) -> str:
    return counted(math.ceil(amount), noun)


def _at_most(amount: float | str, where: str) -> str:
    text = amount if isinstance(amount, str) else f"{amount:,.0f}"
    return f"and the log shows at most {text} in use at once in {where}"


def _most_memory_for(demand: Demand) -> float:
    by_nodes = _MOST_MEMORY_OF_A_NODE * np.fmax(demand.nodes, 1)
    return np.fmax(by_nodes, _MOST_MEMORY_OF_A_PROCESSOR * demand.processors)


def partition_phrase(name: str) -> str:
    """Name a partition in a sentence. A log without partitions has one, whose name is empty."""
    return f"partition {name}" if name else "the cluster"


def capacity_of(jobs: pd.DataFrame, machine_size: int, partition: str | None = None) -> Capacity:
    """Return the capacity of one partition of a cluster's `jobs`, or else of the whole cluster.

    A partition in which nothing has run gets that of the cluster.
    """
    ran = jobs[jobs["start"].notna() | jobs["run"].notna()]
    lists = [text for text in ran["partition"].unique() if partition in partitions_in(text)]
    own = ran[ran["partition"].isin(lists)] if lists else ran
    processors = np.fmax(held_processors(own), own["processors"])
    most_processors = max(machine_size, processors.to_numpy().max(initial=0))
    if len(own) < len(ran):
        most_processors = min(most_processors, _peak(own, processors) or math.inf)

    # A job that states no memory gets a default, for which the usual request stands in.
    stated_memory = own["memory"].where(own["memory"] > 0)
    usual_memory = (stated_memory / processors).dropna().median()
    has_nodes = own["nodes"][own["run"] > 0].notna().all()
    has_limits = len(own) > 0 and own["time_limit"].notna().all()
    return Capacity(
        processors=float(most_processors),
        nodes=_peak(own, np.fmax(own["nodes"], own["min_nodes"])) if has_nodes else None,
        gpus=(_peak(own, own["gpus"]) or 0.0) if jobs["gpus"].notna().any() else None,
        memory=_peak(own, stated_memory.fillna(usual_memory * processors)),
        time_limit=float(whole_minutes(own["time_limit"].max())) if has_limits else None,
        jobs=len(own) if lists else 0,
    )


def _peak(jobs: pd.DataFrame, amounts: pd.Series) -> float | None:
    """Return the most of some amounts that the jobs held at once, or `None` if they held none."""
    if not (amounts > 0).any():
        return None
    spans = jobs.assign(start=jobs["start"].fillna(jobs["submit"]))
    spans["end"] = np.fmin(spans["start"] + spans["run"], stuck_after(spans))
    one_group = np.zeros(len(spans), int)
    held = in_use(spans, amounts.fillna(0).to_numpy(), one_group, spans["start"].to_numpy())
    # A job of no length is never in use, and yet it has run.
    return float(np.ceil(max(held.max().round(6), amounts.max())))
