"""Time the service's forecast and its answers for 2,000 nodes and 20,000 waiting jobs.

Usage: large.py. The cluster and its jobs are made up, and put straight into a store. The times are
CPU times, after a first call that compiles.
"""

import asyncio
import sys
import tempfile
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from helpers.store import HOUR, job, polled
from somebus_sim.jobs.service.learning.model import UNTRAINED
from somebus_sim.jobs.service.options import WorkerOptions
from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.listing import Query
from somebus_sim.jobs.service.web.access import Viewer
from somebus_sim.jobs.service.web.answers import Answers
from somebus_sim.jobs.service.worker.checks import Question, check_job
from somebus_sim.jobs.service.worker.forecasts import Forecaster
from somebus_sim.jobs.sites.sbatch.trial import Trial

NODES = 2000
GPU_NODES = 200
DEBUG_NODES = 10
WAITING = 20_000
ENDED = 30_000
USERS = 300


def partition_of(node: int) -> str:
    if node < GPU_NODES:
        return "gpu"
    return "debug" if node < GPU_NODES + DEBUG_NODES else "cpu"


def large_site() -> dict[str, str]:
    nodes = []
    for node in range(NODES):
        gres = "gpu:a100:4" if node < GPU_NODES else "(null)"
        size = f"CPUTot=64 RealMemory=256000 Gres={gres}"
        nodes.append(f"NodeName=n{node} {size} State=MIXED Partitions={partition_of(node)}")
    users = [f"user{number}" for number in range(USERS)]
    return {
        "config.txt": "SchedulerType = sched/backfill\nDefMemPerCPU = 2000\n"
        "SelectTypeParameters = CR_CORE_MEMORY",
        "partitions.txt": "PartitionName=cpu Default=YES\nPartitionName=gpu\nPartitionName=debug",
        "nodes.txt": "\n".join(nodes),
        "associations.psv": "\n".join(["Account|User", *(f"lab|{user}" for user in users)]),
        "users.psv": "\n".join(["User|Def Acct", *(f"{user}|lab" for user in users)]),
    }


def large_queue() -> list[dict]:
    """Two jobs run on each node. Few of the users have most of the jobs."""
    rng = np.random.default_rng(0)
    jobs = []

    def add(partition: str, processors: int, **more) -> None:
        user = f"user{rng.zipf(1.3) % USERS}"
        limit = HOUR * int(rng.choice([2, 4, 12, 24]))
        more |= {"partition": partition, "memory": 2000 * processors}
        more["gpus"] = 2 if partition == "gpu" else 0
        jobs.append(job(len(jobs), user, processors, limit, **more))

    for number in range(ENDED):
        add("cpu", 32, start=30 * (number - ENDED) - 2 * HOUR, run=int(rng.integers(60, 2 * HOUR)))
    for node in [*range(NODES)] * 2:
        add(partition_of(node), 32, start=-int(rng.integers(HOUR)), node_list=f"n{node}")
    for number in range(WAITING):
        said = {"reason": "Priority", "priority": WAITING - number}
        if number % 10:
            add("cpu", 2 ** int(rng.integers(9)), **said)
        else:
            add("gpu", 16, **said)
    return jobs


def timed(name: str, work) -> object:
    began = time.process_time()
    result = work()
    print(f"{name}: {time.process_time() - began:.2f} s", flush=True)
    return result


def main() -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as folder:
        jobs = large_queue()
        present = polled(Store(small), [*jobs[:200], jobs[-1]], site=large_site())
        starts = Forecaster().publish(Store(small), present, UNTRAINED)
        check_job(present, UNTRAINED, Question("user1", {}), starts)

        store = Store(folder)
        present = polled(store, jobs, site=large_site())
        starts = timed("A forecast", lambda: Forecaster().publish(store, present, UNTRAINED))
        answers = Answers(store, SimpleNamespace(options=WorkerOptions(folder), problems={}))
        viewer = Viewer("user1", sees_all=False)
        timed("A list of 1,000 jobs", lambda: asyncio.run(answers.jobs(viewer, Query(limit=1000))))
        for user, partition, node in (
            ("user99", "cpu", 500),
            ("user1", "cpu", 500),
            ("user99", "debug", GPU_NODES),
        ):
            options = {"partition": partition, "ntasks": "16", "time": "600", "job-name": "fit"}
            trial = Trial(wait=HOUR, processors=16, nodes=f"n{node}", partition=partition)
            question = Question(user, options, trial=trial)
            own = (present.log.jobs["user"] == user).sum()
            name = f"A check in {partition}, by a user with {own:,} jobs"
            timed(name, lambda question=question: check_job(present, UNTRAINED, question, starts))


if __name__ == "__main__":
    main()
