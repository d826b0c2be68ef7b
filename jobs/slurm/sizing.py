"""Work out the nodes, processors, memory and GPUs that sbatch's options come to on some nodes."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from somebus_sim.jobs.logs.formats.slurm import gres_gpus
from somebus_sim.jobs.slurm.configuration import Row
from somebus_sim.jobs.slurm.sbatch_values import Options
from somebus_sim.jobs.slurm.script import MEMORY_OPTIONS
from somebus_sim.support.errors import InputError, counted
from somebus_sim.support.text import memory_size


class Node(NamedTuple):
    """What a node offers. Memory is in megabytes."""

    processors: float = math.inf
    memory: float = math.inf
    gres: str = "*"
    features: str = "*"

    @classmethod
    def of(cls, row: Row) -> "Node":
        """Read one of `scontrol show nodes`."""
        sizes = float(row.get("cpuefctv") or row["cputot"]), float(row["realmemory"])
        return cls(*sizes, row.get("gres") or "(null)", row.get("availablefeatures", ""))

    def gpus(self, kind: str) -> float:
        """Count its GPUs of one type, or with an empty `kind` of any."""
        items = re.sub(r"\(.*?\)", "", self.gres).split(",")
        own = [item for item in items if not kind or kind in item.split(":")[1:]]
        return math.inf if self.gres == "*" else gres_gpus(",".join(own) or "(null)")

    def meets(self, constraint: str) -> bool:
        """Say whether it has features such as `a&b` or `a|b`. Any harder constraint passes."""
        if self.features == "*" or not is_plain_constraint(constraint):
            return True
        found = (name in self.features.split(",") for name in re.split("[&,|]", constraint))
        return any(found) if "|" in constraint else all(found)


def is_plain_constraint(constraint: str) -> bool:
    """Say whether a constraint only lists features, of which all or any one are needed."""
    return bool(re.fullmatch(r"[\w.&,-]+|[\w.|-]+", constraint))


@dataclass(frozen=True)
class Size:
    """A job's totals, with its memory in megabytes, and the `refusal` if no nodes can hold it."""

    nodes: int
    tasks: int
    processors: int
    gpus: int
    memory: float | None
    refusal: str


def size_on(nodes: Counter[Node], options: Options, defaults: Row, where: str) -> Size:
    """Place a job on as few of the `nodes` as it allows. `defaults` holds Slurm's `DefMemPer…`."""
    if len(given := [name for name in MEMORY_OPTIONS if name in options.stated]) > 1:
        raise InputError(f"sbatch takes only one of --{' and --'.join(given)}")
    (least, most), per_node = options.nodes(), options.count("ntasks-per-node")
    asked = {
        name: options.gpus(name) for name in ("gres", "gpus-per-node", "gpus-per-task", "gpus")
    }
    kind = next((kind for kind, _ in asked.values() if kind), "")
    gres, node_gpus, task_gpus, job_gpus = (count for _, count in asked.values())
    node_gpus = max(node_gpus, gres)
    tasks = options.count("ntasks") or max(
        per_node * max(least, 1),
        options.count("ntasks-per-gpu") * (job_gpus or node_gpus * max(least, 1)),
        job_gpus // task_gpus if task_gpus else 0,
        least,
        1,
    )
    least = max(min(least, tasks), math.ceil(tasks / per_node) if per_node else 1)
    each = options.count("cpus-per-task") or 1
    gpu_cpus = options.count("cpus-per-gpu")
    node_memory, cpu_memory, gpu_memory = map(options.megabytes, MEMORY_OPTIONS)
    if not given:
        node_memory, cpu_memory = (
            float(text) if (text := defaults.get(name, "")).isdecimal() else None
            for name in ("defmempernode", "defmempercpu")
        )
    constraint = options.stated.get("constraint", "")
    usable = Counter({node: count for node, count in nodes.items() if node.meets(constraint)})
    gpus_each = max(node_gpus, task_gpus, math.ceil(job_gpus / most), job_gpus > 0)
    needs = {
        "processors": max(each, gpu_cpus * gpus_each, options.count("mincpus")),
        "memory": max(node_memory or 0, (cpu_memory or 0) * each, (gpu_memory or 0) * gpus_each),
        "gpus": gpus_each,
    }

    def room(node: Node) -> float:
        """Return how many tasks the node can hold."""
        if any(offered < needs[name] for name, offered in _offers(node, kind).items()):
            return 0
        shares = (node.processors, each), (node.memory, (cpu_memory or 0) * each)
        limits = (
            min(has, 1e15) // need for has, need in (*shares, (node.gpus(kind), task_gpus)) if need
        )
        return min(per_node or math.inf, *limits)

    fitting = sorted(filter(room, usable), key=lambda node: (-room(node), -node.gpus(kind)))
    taken: Counter[Node] = Counter()
    tasks_left, gpus_left = float(tasks), float(job_gpus)
    for node in fitting:
        for_gpus = gpus_left / min(node.gpus(kind), 1e15) if gpus_left > 0 else 0
        wanted = math.ceil(max(tasks_left / room(node), for_gpus, least - taken.total(), 0))
        if count := int(min(wanted, usable[node], most - taken.total())):
            taken[node] = count
            tasks_left, gpus_left = (
                tasks_left - count * room(node),
                gpus_left - count * node.gpus(kind),
            )
    count = max(taken.total(), least)
    gpus = max(job_gpus, node_gpus * count, task_gpus * tasks)
    processors = max(max(tasks, count) * each, gpu_cpus * gpus)
    whole = (
        sum(node.processors * n for node, n in taken.items()),
        sum(node.memory * n for node, n in taken.items()),
    )
    if "exclusive" in options.stated and math.isfinite(whole[0]):
        processors = max(processors, int(whole[0]))
    memory = whole[1] if node_memory == 0 else (node_memory or 0) * count
    memory += (cpu_memory or 0) * processors + (gpu_memory or 0) * gpus
    refusal = ""
    if not fitting:
        refusal = _lack(usable, needs, kind, constraint, where)
    elif tasks_left > 0 or gpus_left > 0 or taken.total() < least:
        available = sum(usable[node] for node in fitting)
        refusal = (
            f"it does not fit on {counted(int(most), 'node')} of {where}"
            if most <= available and least <= available
            else (
                f"it needs more than the {counted(available, 'node')} of {where} that "
                f"could serve it"
            )
        )
    return Size(count, tasks, processors, gpus, memory if 0 < memory < math.inf else None, refusal)


def _offers(node: Node, kind: str) -> dict[str, float]:
    return {"processors": node.processors, "memory": node.memory, "gpus": node.gpus(kind)}


def _lack(
    nodes: Counter[Node], needs: dict[str, float], kind: str, constraint: str, where: str
) -> str:
    if not nodes:
        return (
            f"no node of {where} has the features {constraint}"
            if constraint
            else f"{where} has no nodes"
        )
    for name, need in needs.items():
        if (most := max(_offers(node, kind)[name] for node in nodes)) < need:
            if name == "memory":
                return (
                    f"it needs {memory_size(need)} of memory on a node, and those of {where} "
                    f"have at most {memory_size(most)}"
                )
            what = counted(int(need), f"{kind} GPU".strip() if name == "gpus" else "processor")
            return f"it needs {what} on a node, and those of {where} have at most {most:.0f}"
    return f"no node of {where} has the processors, memory and GPUs together"
