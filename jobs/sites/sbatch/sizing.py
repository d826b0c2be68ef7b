"""Work out the nodes, processors, memory and GPUs that sbatch's options come to on some nodes."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from somebus_sim.jobs.logs.formats.slurm import gres_gpus
from somebus_sim.jobs.scheduler.settings.slurm_output import Row
from somebus_sim.jobs.sites.sbatch.options import Options
from somebus_sim.jobs.sites.sbatch.script import MEMORY_OPTIONS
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

    def has(self, resources: set[str]) -> bool:
        """Say whether it has each of these generic resources."""
        return self.gres == "*" or resources <= {
            item.split(":")[0] for item in self.gres.split(",")
        }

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


class _Demand:
    """What the options ask for. A count that is not given is 0, and a size of memory `None`."""

    def __init__(self, options: Options, defaults: Row) -> None:
        for rivals in (("cpus-per-task", "cpus-per-gpu"), MEMORY_OPTIONS):
            if len(given := [name for name in rivals if name in options.stated]) > 1:
                raise InputError(f"sbatch takes only one of --{' and --'.join(given)}")
        self.node_memory, cpu_memory, gpu_memory = map(options.megabytes, MEMORY_OPTIONS)
        if not given:
            self.node_memory, cpu_memory = (
                float(text) if (text := defaults.get(name, "")).isdecimal() else None
                for name in ("defmempernode", "defmempercpu")
            )
        self.cpu_memory, self.gpu_memory = cpu_memory or 0, gpu_memory or 0
        self._counts_memory = "memory" in defaults.get("selecttypeparameters", "memory").lower()
        asked = [options.gpus(name) for name in ("gres", "gpus-per-node", "gpus-per-task", "gpus")]
        self.kind = next((kind for kind, _ in asked if kind), "")
        gres, node_gpus, self.task_gpus, self.job_gpus = (count for _, count in asked)
        self.node_gpus, self.gpu_cpus = max(node_gpus, gres), options.count("cpus-per-gpu")
        self.task_cpus, self.node_cpus = (
            options.count("cpus-per-task") or 1,
            options.count("mincpus"),
        )
        self._count_tasks(options)
        gpus = max(
            self.node_gpus, self.task_gpus, math.ceil(self.job_gpus / self.most), self.job_gpus > 0
        )
        tasks = math.ceil(self.tasks / self.least) if self.node_tasks else 1
        self.on_a_node = {
            "processors": max(self.task_cpus * tasks, self.gpu_cpus * gpus, self.node_cpus),
            "memory": max(
                self.node_memory or 0, self.cpu_memory * self.task_cpus, self.gpu_memory * gpus
            ),
            "gpus": gpus,
        }

    def _count_tasks(self, options: Options) -> None:
        (least, most), stated = options.nodes(), options.count("ntasks")
        least, per_node = max(least, 1), options.count("ntasks-per-node")
        if self.task_gpus and not (stated or per_node or self.job_gpus):
            raise InputError("sbatch takes --gpus-per-task only with --ntasks or --gpus")
        self.tasks = stated or max(
            (per_node or 1) * least,
            options.count("ntasks-per-gpu") * (self.job_gpus or self.node_gpus * least),
            self.job_gpus // self.task_gpus if self.task_gpus else 0,
        )
        if "overcommit" in options.stated:  # the tasks of a node then share one task's processors
            self.tasks, per_node = min(self.tasks, least), 0
        self.least = max(
            min(least, self.tasks), math.ceil(self.tasks / per_node) if per_node else 1
        )
        self.most, self.node_tasks = min(most, stated or math.inf), per_node

    def room(self, node: Node) -> float:
        """Return how many tasks the node can hold."""
        if any(has < self.on_a_node[name] for name, has in _offers(node, self.kind).items()):
            return 0
        memory = self.cpu_memory * self.task_cpus * self._counts_memory
        shares = zip(
            _offers(node, self.kind).values(), (self.task_cpus, memory, self.task_gpus), strict=True
        )
        return min(self.node_tasks or math.inf, *(min(has, 1e15) // n for has, n in shares if n))

    def place(self, nodes: Counter[Node]) -> tuple[Counter[Node], bool]:
        """Take the roomiest nodes first, and say whether they hold the whole job."""
        taken, tasks, gpus = Counter[Node](), float(self.tasks), float(self.job_gpus)
        for node in sorted(nodes, key=lambda node: (-self.room(node), -node.gpus(self.kind))):
            room, own_gpus = self.room(node), min(node.gpus(self.kind), 1e15)
            wanted = max(
                tasks / room, gpus / own_gpus if gpus > 0 else 0, self.least - taken.total(), 0
            )
            if count := int(min(math.ceil(wanted), nodes[node], self.most - taken.total())):
                taken[node], tasks, gpus = count, tasks - count * room, gpus - count * own_gpus
        return taken, tasks <= 0 and gpus <= 0 and taken.total() >= self.least


def size_on(nodes: Counter[Node], options: Options, defaults: Row, where: str) -> Size:
    """Place a job on as few of the `nodes` as it allows. `defaults` holds Slurm's `DefMemPer…`."""
    job, constraint = _Demand(options, defaults), options.stated.get("constraint", "")
    equipped = [node for node in nodes if node.has(options.other_resources())]
    usable = Counter({node: nodes[node] for node in equipped if node.meets(constraint)})
    fitting = Counter({node: count for node, count in usable.items() if job.room(node)})
    taken, fits = job.place(fitting)
    count, everything = max(taken.total(), job.least), taken.items()
    gpus = max(job.job_gpus, job.node_gpus * count, job.task_gpus * job.tasks)
    processors = max(
        max(job.tasks, count) * job.task_cpus, job.gpu_cpus * gpus, count * job.node_cpus
    )
    whole = sum(node.processors * n for node, n in everything)
    if options.stated.get("exclusive") == "" and math.isfinite(whole):
        processors = max(processors, int(whole))
    memory = job.cpu_memory * processors + job.gpu_memory * gpus + (job.node_memory or 0) * count
    if job.node_memory == 0:
        memory = sum(node.memory * n for node, n in everything)
    refusal = ""
    if 0 < job.job_gpus < job.least:
        refusal = f"its {counted(job.job_gpus, 'GPU')} cannot be spread over {job.least} nodes"
    elif nodes and not equipped:
        refusal = f"no node of {where} has all of --gres={options.stated['gres'][:60]}"
    elif not fitting:
        refusal = _lack(usable, job.on_a_node, job.kind, constraint, where)
    elif not fits and max(job.most, job.least) <= fitting.total():
        refusal = f"it does not fit on {counted(int(job.most), 'node')} of {where}"
    elif not fits:
        refusal = (
            f"it needs more than the {counted(fitting.total(), 'node')} of {where} that suit it"
        )
    return Size(
        count, job.tasks, processors, gpus, memory if 0 < memory < math.inf else None, refusal
    )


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
