"""What Slurm's text and JSON exports share: states, resources, job arrays and a job's life."""

import functools
import math
import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from somebus_sim.jobs.logs.cleaning.pieces import IS_SLURM, REQUEUED
from somebus_sim.jobs.logs.log import QUEUE_COLUMNS
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.cells import Cells
from somebus_sim.jobs.logs.values.quantities import MEGABYTE, NOTHING, count, counts, megabytes

EXPORT_ADVICE = (
    "On the cluster, `somebus jobs export --out jobs.log` writes a log. By hand, use:\n"
    "SLURM_BITSTR_LEN=0 sacct --allusers --duplicates --parsable2 --starttime now-90days --format "
    "JobID,Cluster,User,Account,Partition,QOS,Submit,Eligible,Start,End,Elapsed,Timelimit,ReqCPUS,"
    "AllocCPUS,NNodes,NTasks,ReqTRES,MaxRSS,TRESUsageInTot,TotalCPU,State,Reason,JobName"
    " > jobs.log"
)
_PER_CORE_FLAG = 2**31  # some versions print memory a core as this plus the size, "a node"
_TASKS = r"\d+(?:-\d+(?::[1-9]\d*)?)?"
JOB_ID = rf"\d+(?:[_+]\d+|_\[{_TASKS}(?:,{_TASKS})*(?:%\d+)?\])?"
_ARRAY = re.compile(r"(\d+)_\[([\d,:-]+)(?:%\d+)?\]")
_RUNNING = ("r", "completing", "configuring", "stopped", "signaling", "stage_out", "cg", "cf")
_STATES = {
    **dict.fromkeys(("pd", "resv_del_hold", "expediting"), "pending"),
    **dict.fromkeys(_RUNNING, "running"),
    **dict.fromkeys(("rq", "requeue_hold", "requeue_fed", "special_exit"), REQUEUED),
    **{"cd": "completed", "f": "failed", "ca": "cancelled", "to": "timeout", "s": "suspended"},
    **{"nf": "node_fail", "pr": "preempted", "oom": "out_of_memory", "rs": "resizing"},
}
# Fixed-width output cuts these short.
_LONG_STATES = ("out_of_memory", "requeue_hold", "resv_del_hold", "special_exit", "configuring")
# Old releases print the number that stands for "gpu" in place of its name.
_GRES_GPU = re.compile(r"(?:per_\w+:)?(?:gres[:/])?(?:gpu|7696487)((?:[:=][^:=]*)*)")


def state(text: str) -> str:
    """Return the job table's word for a state, such as `cancelled` for `CANCELLED by 1234`."""
    if not (match := re.fullmatch(r"([a-z_]*)(?: by .*| b?y?\+|(\+))?", text.lower())):
        raise ValueError(text)
    word = next((s for s in _LONG_STATES if match[2] and s.startswith(match[1])), match[1])
    return _STATES.get(word, word)


def hold(reason: str) -> str:
    """Say what keeps a pending job from competing for the machine, if it has no eligible time.

    Accounting keeps the last reason that it was told, which may long have ceased to hold.
    """
    if "held" in reason.lower():
        return "held"
    waits_for_other = reason.lower().startswith(("dependency", "begintime"))
    return "not eligible" if waits_for_other else ""


@functools.lru_cache(maxsize=2**17)
def resources(text: str) -> Mapping[str, float]:
    """Read a list of trackable resources, such as `cpu=8,mem=24G,gres/gpu:a100=2`."""
    pairs = (item.split("=") for item in text.lower().split(",") if item not in NOTHING)
    return (
        summed_by_kind(
            (name, megabytes(amount) if name == "mem" else count(amount))
            for name, amount in pairs
            if name in ("cpu", "mem", "node") or "gpu" in name
        )
        if text.lower() not in NOTHING
        else {}
    )


def summed_by_kind(amounts: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Return the amounts by name, and under `gpu` the GPUs, whether or not they have a type."""
    found = dict(amounts)
    typed = [amount for name, amount in found.items() if name.startswith("gres/gpu:")]
    return found | {"gpu": found.get("gres/gpu", found.get("gpu", sum(typed)))}


def requested_memory(
    cells: Cells, name: str, processors: np.ndarray, nodes: np.ndarray, bare: float = MEGABYTE
) -> np.ndarray:
    """Read a column of sizes as the whole job's megabytes. A plain number has `bare` bytes.

    Before Slurm 21.08, `ReqMem` ends in `c` for a core or in `n` for a node.
    """
    size = cells.parse(name, lambda texts: counts(pc.utf8_rtrim(texts, "cn?"), bare) / MEGABYTE)
    texts, places = cells.distinct(name)
    is_per_core = np.asarray(pc.ends_with(texts, "c"))[places]
    is_per_node = np.asarray(pc.ends_with(texts, "n"))[places]
    is_flagged = (size >= _PER_CORE_FLAG) & (size < 2 * _PER_CORE_FLAG)
    copies = np.select([is_flagged | is_per_core, is_per_node], [processors, nodes], 1)
    return (size - is_flagged * _PER_CORE_FLAG) * copies


def gres_gpus(text: str) -> float:
    """Count the GPUs in a list such as `gpu`, `gpu:2`, `gpu:a100:2(IDX:0-1)` or `gres/gpu=2`."""
    total = 0.0
    for item in re.sub(r"\(.*?\)", "", text.lower()).split(","):
        if match := _GRES_GPU.fullmatch(item.strip()):
            *kind, last = re.split("[:=]", match[1])
            # No node has hundreds of GPUs, so such a number alone is a type, such as 980.
            is_count = last.isdecimal() and (len(kind) > 1 or int(last) < 100 or "per_job" in item)
            total += int(last) if is_count else 1
    return math.nan if text.lower() in ("", "unknown") else total


def settle(records: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """Turn records with `elapsed` and `state` into jobs. The state outranks Slurm's own times."""
    start, end, elapsed = records["start"], records["end"], records.pop("elapsed")
    states = records["state"].mask(records["state"] == "", "unknown")
    # These words are flags, which a record that has not ended may carry too.
    is_open = end.isna() & states.isin(["unknown", REQUEUED, "resizing"])
    states = states.mask(is_open, "pending").mask(is_open & start.notna(), "running")
    pending, running = states == "pending", states.isin(["running", "suspended"])
    # Before Slurm 22.05, a job cancelled in the queue got its end as its start.
    withdrawn = (states == "cancelled") & (start == end) & ~(elapsed > 0)
    start = start.mask(pending | withdrawn)
    reader.exported = np.nanmax([reader.exported, (start + elapsed)[running].max()])
    run = elapsed.fillna(end - start).where(start.notna() & ~running)
    end = end.fillna(start + run).fillna(records["submit"]).mask(pending | running)
    jobs = records.assign(
        state=states,
        start=start,
        end=end,
        run=run,
        allocated=records["allocated"].where(start.notna()),
        hold=records["hold"].where(pending & records["eligible"].isna(), ""),
        **{IS_SLURM: True},
    )
    if (is_revoked := states == "revoked").any():
        reader.note("copy of a job that ran on another cluster", jobs["job_id"][is_revoked])
        jobs = jobs[~is_revoked]
    waiting = jobs[jobs["state"] == "pending"].reindex(
        columns=["cluster", "job_id", *QUEUE_COLUMNS]
    )
    throttles = waiting["job_id"].astype(str).str.extract(r"%(\d+)]$")[0].astype(float)
    waiting["throttle"] = waiting["throttle"].fillna(throttles)
    jobs = _expand_arrays(jobs.drop(columns=list(QUEUE_COLUMNS), errors="ignore"), reader)
    reader.queues.append(_expand_arrays(waiting, Reader()))
    return jobs


def joined(exports: list[pd.DataFrame], reader: Reader) -> pd.DataFrame:
    """Join exports, so that of two records of a job that has not moved on, the newer is last."""
    if len(exports) == 1:
        return _without_stand_ins(exports[0], reader)
    in_order = sorted(exports, key=_last_event)
    return _without_stand_ins(pd.concat(in_order, ignore_index=True), reader)


def _last_event(jobs: pd.DataFrame) -> float:
    return jobs[["submit", "start", "end"]].max().fillna(0).max()


def _without_stand_ins(jobs: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """Drop the plain `27` that accounting shows for an array until it knows `27_1` and the rest."""
    keys = ["cluster", "job_id", "submit"]
    withdrawn = jobs.loc[(jobs["state"] == "cancelled") & jobs["start"].isna(), keys]
    tasks = withdrawn[withdrawn["job_id"].str.contains("_", regex=False)]
    if tasks.empty:
        return jobs
    arrays = tasks.assign(job_id=tasks["job_id"].str.replace("_.*", "", regex=True))
    is_stand_in = pd.MultiIndex.from_frame(withdrawn).isin(pd.MultiIndex.from_frame(arrays))
    reader.note("early record of a job array", withdrawn["job_id"][is_stand_in])
    return jobs.drop(withdrawn.index[is_stand_in])


def task_spans(job_id: str) -> tuple[str, list[range]]:
    """Return the array and the tasks that an id such as `123_[9-100%5]` stands for."""
    if not (match := _ARRAY.fullmatch(job_id)):
        return job_id, []
    return match[1], [_span(*map(int, re.split("[-:]", span))) for span in match[2].split(",")]


def _span(first: int, last: int = 0, step: int = 1) -> range:
    return range(first, max(first, last) + 1, step)


def _expand_arrays(jobs: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """Give each task of a record such as `123_[9-100%5]` a row."""
    if not (is_array := jobs["job_id"].str.endswith("]").to_numpy(bool)).any():
        return jobs
    copies, tasks = np.ones(len(jobs), int), []
    for row, job_id in zip(np.flatnonzero(is_array), jobs["job_id"][is_array], strict=True):
        array, spans = task_spans(job_id)
        reader.count_records(sum((span.stop - span.start) // span.step for span in spans))
        copies[row] = sum(map(len, spans))
        tasks += [f"{array}_{task}" for span in spans for task in span]
    jobs = jobs.take(np.repeat(np.arange(len(jobs)), copies)).reset_index(drop=True)
    jobs.loc[np.repeat(is_array, copies), "job_id"] = tasks
    return jobs
