"""Read Slurm's queue, and correct accounting's records of unfinished jobs by it.

The accounting database lags by seconds or more, and never learns that some jobs have left. The
queue, which the controller `slurmctld` holds, is right about which jobs wait and why.
"""

import functools
import math
import re
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress

from somebus_sim.jobs.logs.formats.slurm import gpu_types, resources
from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.jobs.logs.values.quantities import count, megabytes
from somebus_sim.jobs.scheduler.settings.slurm.nodes import processors_per_core
from somebus_sim.jobs.scheduler.settings.slurm.output import Configuration
from somebus_sim.jobs.sites.slurm import commands
from somebus_sim.jobs.sites.slurm.commands import Record
from somebus_sim.jobs.sites.slurm.records import (
    PLACEMENT_FIELDS,
    Key,
    key_of,
    task_ids,
    with_placement,
)

# For each of squeue's fields, the name that a record gives it.
_FIELDS = {
    "JobArrayID": "JobID",
    "Cluster": "Cluster",
    "UserName": "User",
    "Account": "Account",
    "Partition": "Partition",
    "QOS": "QOS",
    "SubmitTime": "Submit",
    "EligibleTime": "Eligible",
    "StartTime": "Start",
    "TimeLimit": "Timelimit",
    "NumCPUs": "ReqCPUS",
    "NumNodes": "NNodes",
    "tres-alloc": "ReqTRES",
    "State": "State",
    "Reason": "Reason",
    "Name": "JobName",
    "PriorityLong": "QueuePriority",
    "Dependency": "Dependency",
    "NodeList": "NodeList",
    "Feature": "Constraints",
    "ReqNodes": "ReqNodeList",
    "Licenses": "Licenses",
    "Reservation": "Reservation",
}
_GPU_FIELDS = ("tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task")
_SIZE_FIELDS = (
    "MinCPUs",
    "MinMemory",
    "NumTasks",
    "Threads",
    "NTPerCore",
    "cpus-per-task",
    "cpus-per-tres",
    "mem-per-tres",
)
# From this release on, squeue has a field for exclusive use. Before, `OverSubscribe` tells of it.
_EXCLUSIVE_FIELD_SINCE = "26.05"
_FOR_EACH_GPU = re.compile(r"gpu(?::[^:=,]+)?[:=](\d+)")
_NO_TIME = "00:00:00"
# The states that end a job are listed, so that one which a later Slurm adds makes no job vanish.
_ENDED_STATES = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "COMPLETING",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "STAGE_OUT",
    "TIMEOUT",
)
_HELD_STATES = ("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")
_REQUEUED_STATES = ("EXPEDITING", "REQUEUED", "REQUEUE_FED")
_KEPT_STATES = ("PENDING", "RUNNING", "SUSPENDED", "STOPPED", "RESIZING", *_ENDED_STATES)


def controllers_jobs() -> dict[str, Record]:
    """Return every job that the controller knows, by id. It keeps ended jobs for some minutes."""
    sharing = "Exclusive" if commands.release() >= _EXCLUSIVE_FIELD_SINCE else "OverSubscribe"
    listed = commands.squeue([*_FIELDS, *_GPU_FIELDS, *_SIZE_FIELDS, sharing], "--states=all")
    is_any_waiting = any(printed["State"] == "PENDING" for printed in listed)
    excluded = commands.excluded_nodes() if is_any_waiting else {}
    default_memories = functools.cache(_default_memories)  # which few sites need
    core_sizes = functools.cache(_core_sizes)  # which few jobs need

    jobs = {}
    for printed in listed:
        job = {name: printed[field] for field, name in _FIELDS.items()}
        job["Timelimit"] = _with_hours(job["Timelimit"])
        job["GpuType"] = ",".join(gpu_types(",".join(printed[field] for field in _GPU_FIELDS)))
        job["ExcNodeList"] = excluded.get(job["JobID"], "")
        job["Exclusive"] = _exclusive_use(printed)
        job |= _plain_state(job)
        if job["State"] == "PENDING":
            with suppress(ValueError):  # a value in a new form leaves the size as Slurm sums it
                job |= _full_size(printed, default_memories, core_sizes)
        jobs[job["JobID"]] = job
    return jobs


def _exclusive_use(printed: Record) -> str:
    """Return `NODE`, `USER` or the like for a job that shares its nodes less than others do."""
    if "Exclusive" in printed:
        return "" if printed["Exclusive"] == "NO" else printed["Exclusive"]
    sharing = printed["OverSubscribe"]
    if sharing in ("OK", "YES"):
        return ""
    return "NODE" if sharing == "NO" else sharing


def _full_size(
    printed: Record,
    default_memories: Callable[[], set[float]],
    core_sizes: Callable[[], dict[str, int]],
) -> Record:
    """Return a waiting job's size, with what its totals leave out until it starts.

    Those are the processors that `MaxMemPerCPU` adds, what it gets for each GPU, and the threads
    that it leaves idle on its cores.
    """
    tres = resources(printed["tres-alloc"])
    gpus = tres.get("gpu", 0)
    nodes = count(printed["NumNodes"].partition("-")[0])
    cpus_per_gpu = _FOR_EACH_GPU.search(printed["cpus-per-tres"])
    processors = max(
        count(printed["NumCPUs"]),
        count(printed["MinCPUs"]) * nodes,
        count(printed["NumTasks"]) * count(printed["cpus-per-task"].replace("N/A", "1")),
        gpus * int(cpus_per_gpu[1]) if cpus_per_gpu else 0,
    )

    memory = tres.get("mem", 0)
    least_memory = megabytes(printed["MinMemory"])
    memory_per_gpu = _FOR_EACH_GPU.search(printed["mem-per-tres"])
    # Slurm shows `DefMemPerGPU` even if the job has asked for its memory in another way.
    if memory_per_gpu and gpus and least_memory in default_memories():
        memory = gpus * int(memory_per_gpu[1])
    elif cpus_per_gpu and least_memory in default_memories():
        memory = max(memory, least_memory * processors)

    # This comes after the memory, since an idle thread brings none.
    threads_used = _threads_used(printed)
    if math.isfinite(threads_used):
        core = min(core_sizes().get(name, 1) for name in partitions_in(printed["Partition"]))
        if threads_used < core:
            processors = math.ceil(processors / threads_used) * core

    text = re.sub(r"\bcpu=\w+", f"cpu={processors:.0f}", printed["tres-alloc"])
    return {"ReqCPUS": f"{processors:.0f}", "ReqTRES": _with_memory(text, memory)}


def _threads_used(printed: Record) -> float:
    """Return the most threads of a core that a job uses, or infinity if it states no such bound."""
    bounds = [math.inf]
    if printed["Threads"].isdecimal():
        bounds.append(max(int(printed["Threads"]), 1))
    if printed["NTPerCore"].isdecimal() and int(printed["NTPerCore"]) > 0:
        cpus_per_task = count(printed["cpus-per-task"].replace("N/A", "1"))
        bounds.append(int(printed["NTPerCore"]) * cpus_per_task)
    return min(bounds)


def _with_memory(tres: str, memory: float) -> str:
    return re.sub(r"(^|,)mem=[\w.]+", rf"\1mem={memory:.0f}M", tres)


def _default_memories() -> set[float]:
    """Return the megabytes for each processor that a job may get without asking."""
    parts = [commands.CONFIGURATION[name] for name in ("config.txt", "partitions.txt")]
    text = "".join(map(commands.configuration_part, parts))
    return {0.0, *map(float, re.findall(r"DefMemPerCPU *= *(\d+)", text))}


def _core_sizes() -> dict[str, int]:
    """Return the processors of each partition's smallest core, if Slurm hands out whole cores."""
    names = ("config.txt", "partitions.txt", "nodes.txt")
    texts = {name: commands.configuration_part(commands.CONFIGURATION[name]) for name in names}
    stated = Configuration.of(texts)
    if "CR_CPU" in stated.general.get("selecttypeparameters", ""):
        return {}
    sizes: dict[str, int] = {}
    for node in stated.nodes:
        size = processors_per_core(node)
        for partition in node.get("partitions", "").split(","):
            sizes[partition] = min(size, sizes.get(partition, size))
    return sizes


def _plain_state(job: Record) -> Record:
    """Return the fields that make a job in a rare or unknown state one that waits or runs."""
    state = job["State"]
    if state in _KEPT_STATES:
        return {}
    if state in _HELD_STATES:
        return {"State": "PENDING", "Reason": f"Held in {state}"}
    if state in _REQUEUED_STATES:
        return {"State": "PENDING"}
    if job["NodeList"]:
        return {"State": "RUNNING"}
    return {"State": "PENDING", "Reason": state}


def not_ended(jobs: dict[str, Record]) -> dict[str, Record]:
    """Keep the jobs that have not ended."""
    return {job_id: job for job_id, job in jobs.items() if job["State"] not in _ENDED_STATES}


def waiting_or_running(jobs: dict[str, Record]) -> dict[str, Record]:
    """Keep the jobs that wait or run, and not those that are suspended or between two states."""
    return {job_id: job for job_id, job in jobs.items() if job["State"] in ("PENDING", "RUNNING")}


def _with_hours(limit: str) -> str:
    """Write squeue's `5:00` as sacct does, `00:05:00`."""
    if limit == "UNLIMITED":
        return limit
    if ":" not in limit:  # such as NOT_SET
        return ""
    missing = max(len(_NO_TIME) - len(limit), 0)
    return _NO_TIME[:missing] + limit


def reconciled(
    unfinished: Iterable[Record],
    ended: Container[Key],
    queue: dict[str, Record],
    visible_user: str | None = None,
) -> Iterator[Record]:
    """Yield one record for each job and each task that has not ended.

    Args:
        unfinished: Accounting's records without an end.
        ended: The keys of its other records.
        queue: The jobs that wait or run, by id.
        visible_user: The one user whose jobs the queue shows, or `None` if it shows all.
    """
    # Accounting is believed about the jobs that have started, and those that the queue hides.
    pending: dict[str, Record] = {}
    believed: dict[str, Record] = {}
    for record in unfinished:
        if record["State"] == "PENDING" and visible_user in (None, record["User"]):
            pending |= dict.fromkeys(task_ids(record["JobID"]), record)
        else:
            believed[record["JobID"]] = record
            yield _completed(record, queue.get(record["JobID"], {}))

    for job_id, job in queue.items():
        if key_of(job) in ended:
            continue
        if job_id not in believed or _was_requeued(job, believed[job_id]):
            yield _merged(job, pending.get(job_id, {}))


def _completed(accounted: Record, queued: Record) -> Record:
    """Add to a running job's record what only the queue knows, and the memory that it holds."""
    if queued.get("Submit") != accounted["Submit"]:
        return accounted
    record = with_placement(accounted, queued)
    held = resources(queued["ReqTRES"]).get("mem", 0)
    if held > resources(record["ReqTRES"]).get("mem", 0):
        record["ReqTRES"] = _with_memory(record["ReqTRES"], held)
    return record


def _was_requeued(queued: Record, accounted: Record) -> bool:
    """Say whether a job waits again, while accounting still takes its lost run for running."""
    return queued["State"] == "PENDING" and int(queued["Submit"]) > int(accounted["Submit"])


def _merged(queued: Record, accounted: Record) -> Record:
    """Return a job's record with accounting's request, if it has one, and the queue's state."""
    record = dict(queued)
    if accounted.get("Submit") == queued["Submit"]:
        record = with_placement(queued | accounted, queued)
    record["JobID"] = queued["JobID"]
    record["State"] = queued["State"]
    record["End"] = "Unknown"
    # Only accounting shows an array's limit on running tasks, as the 2 of `27_[1-9%2]`.
    record["Throttle"] = accounted.get("JobID", "").partition("%")[2].rstrip("]")
    if queued["State"] == "RUNNING":
        record["Start"] = queued["Start"]
        record["AllocCPUS"] = queued["ReqCPUS"]
        return record

    for name in ("Reason", "Partition", "Timelimit", "ReqCPUS", "ReqTRES", *PLACEMENT_FIELDS):
        record[name] = queued.get(name, "")
    is_eligible = queued["Eligible"].isdecimal() and "held" not in queued["Reason"].lower()
    record["Eligible"] = queued["Eligible"] if is_eligible else "Unknown"
    # For a job that waits, squeue's start time is the backfill scheduler's estimate.
    record["ExpectedStart"] = queued["Start"] if queued["Start"].isdecimal() else ""
    record["Start"] = "Unknown"
    return record
