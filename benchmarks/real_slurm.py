"""Run the same jobs on three real Slurm clusters, and set replays and what-ifs beside them.

Usage, as root, after `make slurm`: real_slurm.py FOLDER [SEED]. It takes about twelve minutes. The
exports stay in FOLDER, and a second run only replays them.
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.service import as_user
from helpers.slurm import running_cluster, wait_for

ACCOUNTS = {"nobody": "physics", "daemon": "physics", "games": "biology"}  # every Debian has them
SETTINGS = {
    **{"PriorityType": "priority/multifactor", "PriorityCalcPeriod": 1, "PriorityMaxAge": 10},
    **{"PriorityWeightAge": 1000, "PriorityWeightFairshare": 10_000, "PriorityDecayHalfLife": 10},
    "AccountingStorageEnforce": "associations,limits",
    "JobAcctGatherType": "jobacct_gather/none",
    "SchedulerParameters": "sched_interval=1,batch_sched_delay=0,bf_interval=2,bf_resolution=2",
}
# The nodes of the partition `short`, the running jobs that `daemon` may have, and the what-if.
CASES = {
    "as-is": ("ac", 3, None),
    "tighter-limit": ("ac", 2, "limits.user.daemon.jobs=2"),
    "another-node": ("ace", 3, "partitions.short.nodes=3"),
}
JOBS = 320


def busy_cluster(short: str = "ac"):
    partitions = {"short": short, "long": "bd"}
    return running_cluster(partitions=partitions, settings=SETTINGS, accounts=ACCOUNTS)


def submit_jobs(slurm, count: int, seed: int, most_jobs: int = 3) -> list[str]:
    """Submit jobs at random times, a little faster than the cluster can run them."""
    random, begin, ids = np.random.default_rng(seed), time.monotonic(), []
    slurm("sacctmgr", "-i", "modify", "user", "daemon", "set", f"MaxJobs={most_jobs}")
    for arrival in np.cumsum(random.exponential(1.7, count)):
        user, is_long = random.choice([*ACCOUNTS]), random.random() < 0.4
        options = [f"-c{random.choice([1, 1, 2, 4, 4, 8])}", f"-t{random.integers(1, 4)}"]
        options += ["-plong", *["--gres=gpu:1"] * int(random.random() < 0.3)] if is_long else []
        script = f"sleep {random.integers(4, 20)}"
        time.sleep(max(begin + arrival - time.monotonic(), 0))
        ids.append(slurm.submit(script, *options, user=as_user(user)))
    return ids


def run_jobs(folder: Path, case: str, seed: int) -> None:
    short, most_jobs, _ = CASES[case]
    with busy_cluster(short) as slurm:
        submit_jobs(slurm, JOBS, seed, most_jobs)
        wait_for(lambda: not slurm("squeue", "-h"), 1800)
        time.sleep(6)
        export = (
            "jobs",
            "export",
            "--since=1d",
            f"--out={folder}/{case}.log",
            f"--config={folder}/{case}",
        )
        program = Path(sys.executable).with_name("somebus")
        subprocess.run([program, *export], env=slurm.environment, check=True, capture_output=True)


def compare(folder: Path) -> None:
    from somebus_sim.jobs import replay_jobs

    print("Mean wait in seconds: real, replayed with its own configuration, predicted from as-is")
    for case, (_, _, change) in CASES.items():
        own = replay_jobs(folder / f"{case}.log", config=folder / case)
        line = f"{case}: {own.logged_mean_wait:.1f}, {own.metrics['mean_wait'][0]:.1f}"
        if change:
            what_if = replay_jobs(folder / "as-is.log", config=folder / "as-is", changes=[change])
            line += f", {what_if.metrics['mean_wait'][1]:.1f}"
        print(line)


if __name__ == "__main__":
    (kept := Path(sys.argv[1]).resolve()).mkdir(parents=True, exist_ok=True)
    missing = [case for case in CASES if not (kept / f"{case}.log").exists()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda case: run_jobs(kept, case, int([*sys.argv, 0][2])), missing))
    compare(kept)
