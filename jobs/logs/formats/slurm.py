"""Read the values that Slurm prints: job ids, states, trackable resources (TRES) and nodes."""

import functools
import math
import re
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.jobs.logs.cleaning.pieces import REQUEUED, RESIZING
from somebus_sim.jobs.logs.values.cells import Cells
from somebus_sim.jobs.logs.values.name_lists import counts_text
from somebus_sim.jobs.logs.values.quantities import MEGABYTE, NOTHING, count, counts, megabytes

_TASKS = r"\d+(?:-\d+(?::[1-9]\d*)?)?"  # 5, 1-9, or 1-9:2 with a step
JOB_ID = rf"\d+(?:[_+]\d+|_\[{_TASKS}(?:,{_TASKS})*(?:%\d+)?\])?"
"""A regular expression for `12`, the array task `12_3`, the part `12+0`, or `12_[4-9%2]`."""

_WAITING_TASKS = re.compile(r"(?P<array>\d+)_\[(?P<tasks>[\d,:-]+)(?:%\d+)?\]")

# Slurm's short codes and short-lived states, and the job table's word for each.
_STATES = {
    **dict.fromkeys(("pd", "resv_del_hold", "expediting"), "pending"),
    **dict.fromkeys(("r", "cg", "cf", "completing", "configuring"), "running"),
    **dict.fromkeys(("stopped", "signaling", "stage_out"), "running"),
    **dict.fromkeys(("rq", "requeue_hold", "requeue_fed", "special_exit"), REQUEUED),
    "rs": RESIZING,
    "s": "suspended",
    "cd": "completed",
    "f": "failed",
    "ca": "cancelled",
    "to": "timeout",
    "nf": "node_fail",
    "pr": "preempted",
    "oom": "out_of_memory",
}
# Fixed-width output cuts a long value short and ends it with +, as in `OUT_OF_ME+`. It may also cut
# `CANCELLED by 1234` anywhere, which leaves `CANCELLED +` or `CANCELLED b+`.
_STATE = re.compile(r"(?P<word>[a-z_]*)(?: by .*| b?y?\+|(?P<cut>\+))?")
_LONG_STATES = ("out_of_memory", "requeue_hold", "resv_del_hold", "special_exit", "configuring")

# Old releases print the number that stands for "gpu" in place of its name.
_GRES_GPU = re.compile(r"(?:per_\w+:)?(?:gres[:/])?(?:gpu|7696487)(?P<details>(?:[:=][^:=]*)*)")
_MOST_GPUS_A_NODE = 99  # so a larger number alone is a type, as in gpu:980
_PER_CORE_FLAG = 2**31  # some versions print the megabytes for each core added to this
_GPU_TYPE = re.compile(r"(?:^|[,:/])gpu:([^:=,]+)([:=])?")
_LICENSE = re.compile(r"(?:^|,)license/([^=,]+)=(\d{1,12})")
_NO_TEXT = ("(null)", "n/a", "none assigned")
# The job table's `exclusive` for Slurm's words and for a table's. Any other word means sharing.
_EXCLUSIVE = {
    **dict.fromkeys(("node", "exclusive", "yes", "true", "1"), "node"),
    "user": "user",
    "mcs": "mcs",
    "topo": "topo",
}


def state(text: str) -> str:
    """Return the job table's word for a state, such as `cancelled` for `CANCELLED by 1234`."""
    match = _STATE.fullmatch(text.lower())
    if not match:
        raise ValueError(text)
    word = match["word"]
    if match["cut"] and word:
        word = next((whole for whole in _LONG_STATES if whole.startswith(word)), word)
    return _STATES.get(word, word)


def hold(reason: str) -> str:
    """Return the job table's `hold` for one of Slurm's reasons, or "" if the job merely queues.

    Accounting keeps the last reason that it was told, which may be long out of date. So callers
    use the answer only for a pending job that has no eligible time.
    """
    if "held" in reason.lower():
        return "held"
    if reason.lower().startswith(("dependency", "begintime")):
        return "not eligible"
    return ""


def placeholder_of(job_id: str) -> str:
    """Return the plain id that accounting may show for a job, in the first seconds of its life.

    If a job is cancelled at once, accounting hears of its end before it learns that it is an array
    or a heterogeneous job. Until then the tasks `27_1` and `27_2` are the one job `27`, and the
    components `27+0` and `27+1` are the jobs `27` and `28`. A plain id is its own placeholder.
    """
    leader, _, offset = job_id.partition("+")
    if offset:
        return str(int(leader) + int(offset))
    return job_id.partition("_")[0]


def task_spans(job_id: str) -> tuple[str, list[range]]:
    """Return the array and the tasks that an id such as `123_[9-100%5]` stands for."""
    match = _WAITING_TASKS.fullmatch(job_id)
    if not match:
        return job_id, []
    return match["array"], [_task_span(text) for text in match["tasks"].split(",")]


def _task_span(text: str) -> range:
    bounds, _, step = text.partition(":")
    first, _, last = bounds.partition("-")
    stop = max(int(first), int(last or first)) + 1
    return range(int(first), stop, int(step or 1))


def task_count(spans: Iterable[range]) -> int:
    """Count the tasks in some spans, even in a span that is too long for `len`."""
    return sum((span[-1] - span[0]) // span.step + 1 for span in spans)


@functools.lru_cache(maxsize=2**17)  # a log is read several times for one resource each
def resources(text: str) -> Mapping[str, float]:
    """Read a list such as `cpu=8,mem=24G,gres/gpu:a100=2`. Memory is given in megabytes."""
    if text.lower() in NOTHING:
        return {}
    amounts = {}
    for item in text.lower().split(","):
        if item in NOTHING:
            continue
        name, amount = item.split("=")
        if name == "mem":
            amounts[name] = megabytes(amount)
        elif name in ("cpu", "node") or "gpu" in name:
            amounts[name] = count(amount)
    return with_gpu_total(amounts)


def with_gpu_total(amounts: dict[str, float]) -> dict[str, float]:
    """Add to some resources the key `gpu`, with all the GPUs, whether or not they have a type."""
    for name in ("gres/gpu", "gpu"):
        if name in amounts:
            return amounts | {"gpu": amounts[name]}
    by_type = [amount for name, amount in amounts.items() if name.startswith("gres/gpu:")]
    return amounts | {"gpu": sum(by_type)}


def gres_gpus(text: str) -> float:
    """Count the GPUs in a list such as `gpu`, `gpu:2`, `gpu:a100:2(IDX:0-1)` or `gres/gpu=2`."""
    if text.lower() in ("", "unknown"):
        return math.nan
    without_indices = re.sub(r"\(.*?\)", "", text.lower())
    return float(sum(_gpus_in_item(item.strip()) for item in without_indices.split(",")))


def gres_gpus_by_type(text: str) -> dict[str, int]:
    """Count each type of GPU in a node's list such as `gpu:a100:2(S:0-1),gpu:1g.10gb:7`."""
    without_indices = re.sub(r"\(.*?\)", "", text.lower())
    counts: dict[str, int] = {}
    for item in without_indices.split(","):
        for gpu_type in gpu_types(item):
            counts[gpu_type] = counts.get(gpu_type, 0) + _gpus_in_item(item.strip())
    return counts


def _gpus_in_item(item: str) -> int:
    match = _GRES_GPU.fullmatch(item)
    if not match:
        return 0
    details = re.split("[:=]", match["details"])[1:]  # a type, a count, both or neither
    if not details or not details[-1].isdecimal():
        return 1
    number = int(details[-1])
    is_count = len(details) > 1 or number <= _MOST_GPUS_A_NODE or "per_job" in item
    return number if is_count else 1


def gpu_types(text: str) -> list[str]:
    """Return the types of GPU in a list such as `gpu:a100:2(S:0)` or `cpu=8,gres/gpu:a100=2`."""
    without_indices = re.sub(r"\(.*?\)", "", text.lower())
    types = []
    for word, before_count in _GPU_TYPE.findall(without_indices):
        is_count = word.isdecimal() and not before_count and int(word) <= _MOST_GPUS_A_NODE
        if not is_count and word != "no_consume":
            types.append(word)
    return list(dict.fromkeys(types))


def stated(text: str) -> str:
    """Return a field's text, or "" for Slurm's words for an empty one."""
    return "" if text.lower() in _NO_TEXT else text


def constraints(text: str) -> str:
    """Return a job's constraints. Our own export writes their `|` as `/`."""
    return stated(text).replace("/", "|")


def exclusive(text: str) -> str:
    """Return the job table's `exclusive` for a word such as `NODE`, `USER` or `yes`."""
    return _EXCLUSIVE.get(text.lower(), "")


def licenses_in(tres: str) -> str:
    """Return the job table's `licenses` for a list such as `cpu=8,license/matlab=2`."""
    return counts_text({name: int(number) for name, number in _LICENSE.findall(tres)})


def memory_of_job(
    cells: Cells, name: str, processors: np.ndarray, nodes: np.ndarray, unit: float = MEGABYTE
) -> np.ndarray:
    """Read a column of sizes as the whole job's megabytes. A plain number has `unit` bytes.

    Before Slurm 21.08, `ReqMem` ends in `c` if it is for each core, or in `n` for each node. It
    may also end in a question mark.
    """

    def sizes(texts: pa.Array) -> np.ndarray:
        return counts(pc.utf8_rtrim(texts, "cn?"), unit) / MEGABYTE

    size = cells.parse(name, sizes)
    texts, places = cells.distinct(name)
    is_per_core = np.asarray(pc.ends_with(texts, "c"))[places]
    is_per_node = np.asarray(pc.ends_with(texts, "n"))[places]
    has_flag = (size >= _PER_CORE_FLAG) & (size < 2 * _PER_CORE_FLAG)
    size = np.where(has_flag, size - _PER_CORE_FLAG, size)
    copies = np.select([has_flag | is_per_core, is_per_node], [processors, nodes], default=1)
    return size * copies
