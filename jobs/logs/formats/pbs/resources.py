"""Read what a PBS job asks for, from its `Resource_List`.

OpenPBS asks for chunks, as in `select=2:ncpus=8:mem=4gb+ncpus=1`, and Torque for nodes, as in
`nodes=2:ppn=8`. A value that cannot be read raises `ValueError`.
"""

import functools
import math
import re
from collections.abc import Callable, Mapping

from somebus_sim.jobs.logs.values.quantities import MEGABYTE, count, duration

_BYTES_A_WORD = 8


def seconds(text: str) -> float:
    """Read a duration, which is `HH:MM:SS` or plain seconds."""
    return float(text) if text.isdecimal() else duration(text, bare=1)


def megabytes(text: str) -> float:
    """Read a size, which is in bytes, or in words if it ends in `w`."""
    if text.lower().endswith("w"):
        return _BYTES_A_WORD * count(text[:-1]) / MEGABYTE
    return count(text) / MEGABYTE


def request_of(resource_list: Mapping[str, str], slots: float | None = None) -> dict[str, float]:
    """Return the `processors`, `time_limit`, `memory`, `gpus` and `nodes` that a job asks for.

    `slots` are the processors that the job was given, if it has started.
    """
    return _request_of(tuple(resource_list.items()), slots)


@functools.lru_cache(maxsize=10_000)  # most jobs repeat the request of another
def _request_of(items: tuple[tuple[str, str], ...], slots: float | None) -> dict[str, float]:
    asked = {name: text for name, text in items if text != "unset"}
    processors = _processors(asked, slots)
    chunks = asked.get("select") or _torque_nodes(asked)
    return {
        "processors": processors or count(asked.get("mppwidth") or asked.get("size", "")),  # Cray
        "time_limit": seconds(asked.get("walltime", "")),
        "memory": _memory(asked, processors),
        "gpus": _gpus(asked, chunks),
        "nodes": sum(copies for copies, _ in _chunks(asked.get("nodect") or chunks)),
    }


def _torque_nodes(asked: dict[str, str]) -> str:
    """Return Torque's request for nodes. A bare count serves only if no processors are named."""
    if asked.get("nodes"):
        return asked["nodes"]
    if "ncpus" in asked or "procs" in asked:
        return ""
    return asked.get("nodect", "")


def _processors(asked: dict[str, str], slots: float | None) -> float:
    ncpus = count(asked.get("ncpus", "0"))
    procs = count(asked.get("procs", "0"))
    if asked.get("select"):  # OpenPBS, where ncpus is the sum over the chunks
        return ncpus or _total(asked["select"], "ncpus", count, default=1)
    nodes = _torque_nodes(asked)
    # Torque adds procs to the nodes' processors, and its ncpus are on one node.
    stated = max(_total(nodes, "ppn|ncpus", count, default=1) + procs, ncpus)
    wants_whole_nodes = not procs and ncpus <= 1 and not re.search("ppn=|ncpus=", nodes)
    if slots and wants_whole_nodes:  # only the allocation shows their size
        return slots
    return stated


def _memory(asked: dict[str, str], processors: float) -> float:
    for_job = megabytes(asked.get("mem", ""))
    in_chunks = _total(asked.get("select", ""), "mem", megabytes, default=0)
    for_each_processor = megabytes(asked.get("pmem", ""))
    if not math.isnan(for_job):
        return for_job
    if in_chunks > 0:
        return in_chunks
    return for_each_processor * processors


def _gpus(asked: dict[str, str], chunks: str) -> float:
    for_job = count(asked.get("ngpus") or asked.get("gpus") or asked.get("gpu", ""))
    if math.isnan(for_job) and chunks:
        return _total(chunks, "n?gpus?", count, default=0)
    return for_job


def _chunks(text: str) -> list[tuple[int, str]]:
    """Split a request such as `2:ppn=8+host:ppn=4#shared` into its chunks, each with its copies."""
    without_properties = text.partition("#")[0]
    chunks = []
    for chunk in filter(None, without_properties.split("+")):
        first_part = chunk.partition(":")[0]
        chunks.append((int(first_part) if first_part.isdecimal() else 1, chunk))
    return chunks


def _total(text: str, resource: str, convert: Callable[[str], float], default: float) -> float:
    """Sum a resource, given as a regular expression, over the chunks. `default` is for each."""
    total = 0.0
    for copies, chunk in _chunks(text):
        stated = re.search(rf"(?:^|:)(?:{resource})=([^:]+)", chunk)
        amount = convert(stated[1]) if stated else default
        total += copies * amount
    return total
