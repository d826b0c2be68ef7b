"""The memory that Slurm jobs used, worked out from their steps.

Slurm measures each task of each step. `MaxRSS` is the peak of a step's largest task, `AveRSS` the
mean of its tasks' peaks, and `mem` in `TRESUsageInTot` their sum. It keeps no total for a job.
"""

import contextlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.jobs.logs.log import MEMORY_USED
from somebus_sim.jobs.logs.values.cells import Cells
from somebus_sim.jobs.logs.values.job_times import read_times
from somebus_sim.jobs.logs.values.quantities import MEGABYTE, counts
from somebus_sim.support.errors import InputError

STEP_COLUMNS = (
    "job",  # the row of the step's job
    "name",  # such as `batch`; only those in `_OWN_STEPS` matter
    "start",
    "end",
    "tasks",
    "processors",
    "nodes",
    "total",  # the sum of the tasks' peaks, in megabytes
    "average",  # their mean
    "largest",  # their maximum
)
# The steps that Slurm adds to a job by itself. `extern` has a task on each node, the others one.
_OWN_STEPS = ("batch", "extern", "interactive")
# Slurm samples memory every 30 s by default, so a shorter step may well have no figure.
_SAMPLING_INTERVAL = 30
_JOBS_AT_ONCE = 100_000  # the sums over their steps take ten times the steps' own memory
_INSTANT = 0.5  # seconds that a step is taken to last if it starts and ends in the same second


def step_figures(cells: Cells) -> pd.DataFrame:
    """Read the `STEP_COLUMNS` from sacct's text, apart from `job` and `name`."""
    start = end = np.full(len(cells), np.nan)
    # A few steps may not show how their dates are spelled. They then count as running together.
    with contextlib.suppress(InputError):
        readings = read_times(cells, ("start", "end"))
        start = readings["start"].early
        end = readings["end"].late
    if "end" not in cells:
        end = start + np.fmax(cells.seconds("elapsed"), cells.counts("elapsedraw"))
    return pd.DataFrame(
        {
            "start": start,
            "end": end,
            "processors": cells.counts("alloccpus", "ncpus"),
            "nodes": cells.counts("nnodes", "allocnodes"),
            **memory_figures(cells),
        },
        copy=False,
    )


def memory_figures(cells: Cells) -> dict[str, np.ndarray]:
    """Read each row's count of `tasks`, and their `total`, `average` and `largest` megabytes."""
    texts, places = cells.distinct("tresusageintot")
    return {
        "tasks": cells.counts("ntasks"),
        "total": _tracked_bytes(texts)[places] / MEGABYTE,
        "average": cells.counts("averss") / MEGABYTE,
        "largest": cells.counts("maxrss") / MEGABYTE,
    }


def _tracked_bytes(texts: pa.Array) -> np.ndarray:
    """Read the memory in lists such as `cpu=00:01:00,mem=1800M,vmem=2G`."""
    sizes = pc.extract_regex(texts, "(?:^|,)mem=(?P<size>[^,]*)").flatten()[0]
    return counts(sizes)


def total_of(figures: pd.DataFrame) -> pd.Series:
    """Return the sum over the tasks, from the best of the `memory_figures` that a row has."""
    total = figures["total"].fillna(figures["average"] * figures["tasks"])
    # This is an upper bound, which is exact if the tasks are alike.
    total = total.fillna(figures["largest"] * figures["tasks"])
    return total.clip(lower=figures["largest"])


def memory_of_jobs(steps: pd.DataFrame, job_nodes: np.ndarray) -> pd.DataFrame:
    """Return the columns `MEMORY_USED` for jobs that had `job_nodes` nodes each.

    `steps` has the `STEP_COLUMNS`, and its `job` is a position in `job_nodes`.
    """
    used = pd.DataFrame(np.nan, pd.RangeIndex(len(job_nodes)), list(MEMORY_USED))
    for first in range(0, len(job_nodes), _JOBS_AT_ONCE):
        own_steps = steps[steps["job"].between(first, first + _JOBS_AT_ONCE, inclusive="left")]
        if len(own_steps):
            found = _memory_of(own_steps, job_nodes)
            used.iloc[found.index] = found
    return used


def _memory_of(steps: pd.DataFrame, job_nodes: np.ndarray) -> pd.DataFrame:
    """Do as `memory_of_jobs` does, for the jobs that have some of these steps."""
    is_own = steps["name"].isin(_OWN_STEPS)
    sizes = _step_sizes(steps, is_own)
    has_no_figure = steps[["total", "average", "largest"]].isna().all(axis=1)
    is_brief = steps["end"] - steps["start"] < _SAMPLING_INTERVAL
    # Without a figure, `extern` holds only the process that keeps the allocation.
    is_negligible = has_no_figure & (is_brief | (steps["name"] == "extern"))
    sizes.loc[is_negligible] = 0.0

    used = _highest_sums(steps, sizes[["memory_used", "node_memory_used"]].fillna(0))
    used["task_memory_used"] = sizes["task_memory_used"].groupby(steps["job"]).max()
    has_unknown_step = sizes.isna().groupby(steps["job"]).any()
    used = used.mask(has_unknown_step)

    # Processes that reach the other nodes without srun, as by ssh, are in none of these steps.
    has_launched = used.index.isin(steps["job"][~is_own])
    has_unseen_nodes = (job_nodes[used.index] > 1) & ~has_launched
    used.loc[has_unseen_nodes, ["memory_used", "node_memory_used"]] = np.nan
    return used.where(used > 0)[list(MEMORY_USED)]


def _step_sizes(steps: pd.DataFrame, is_own: pd.Series) -> pd.DataFrame:
    """Return each step's memory in all, on its fullest node and in its largest task."""
    nodes = steps["nodes"].where(steps["nodes"] > 0, 1)
    tasks = steps["tasks"].where(steps["tasks"] > 0)
    tasks = tasks.mask(tasks.isna() & (steps["processors"] == 1), 1)
    own_tasks = nodes.where(steps["name"] == "extern", 1)
    tasks = tasks.mask(tasks.isna() & is_own, own_tasks)
    total = total_of(steps.assign(tasks=tasks))
    tasks_a_node = np.ceil(tasks.fillna(steps["processors"]) / nodes)
    fullest = (steps["largest"] * tasks_a_node).fillna(total / nodes)
    return pd.DataFrame(
        {
            "memory_used": total,
            "node_memory_used": np.minimum(fullest, total),
            "task_memory_used": steps["largest"],
        }
    )


def _highest_sums(steps: pd.DataFrame, sizes: pd.DataFrame) -> pd.DataFrame:
    """Return for each job the most that the `sizes` of steps which ran together add up to."""
    is_timed = steps["end"] >= steps["start"]  # any other step may overlap them all
    begins = steps["start"].where(is_timed, -np.inf)
    ends = np.maximum(steps["end"], begins + _INSTANT).where(is_timed, np.inf)
    # The ends come first, so that a step which follows another in the same second is not added.
    owners = np.concatenate([steps["job"], steps["job"]])
    order = np.lexsort((np.concatenate([ends, begins]), owners))
    owners = owners[order]
    highest = {}
    for name, size in sizes.items():
        changes = pd.Series(np.concatenate([-size, size])[order])
        in_use = changes.groupby(owners).cumsum()
        highest[name] = in_use.groupby(owners).max()
    return pd.DataFrame(highest)
