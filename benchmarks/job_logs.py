"""Time and memory of reading a million sacct jobs, and of answering from them.

Name a folder to keep the logs and the models in it for the next run.
"""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measure import somebus

JOBS = 1_000_000
PENDING = 40_000
EARLY_JOBS = 100_000  # in the log of a model that is far out of date
FIRST_SUBMIT = 1_735_700_000  # 1 January 2025
SECONDS_A_JOB = 30  # so that a million jobs take a year
PROCESSORS_A_NODE = 64


def sacct_times(seconds):
    return seconds.astype("datetime64[s]").astype(str)


def sacct_durations(seconds):
    return [f"{s // 3600:02}:{s // 60 % 60:02}:{s % 60:02}" for s in seconds.tolist()]


def write_log(path: Path, jobs: int, pending: int = 0, steps: bool = False) -> None:
    """Write the log of a large site. A job in 100 is requeued, and a name in 1,000 has a bar."""
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)
    user = random.zipf(1.3, jobs) % 2000
    cpus = 2 ** random.integers(0, 8, jobs)
    nodes = cpus // PROCESSORS_A_NODE + 1
    submit = FIRST_SUBMIT + np.sort(random.integers(0, SECONDS_A_JOB * jobs, jobs))
    start = submit + random.lognormal(5, 2, jobs).clip(0, 2e5).astype(int)
    limit = 3600 * random.choice([1, 4, 12, 23], jobs)
    run = np.minimum(random.lognormal(6 + user % 3, 1.5, jobs).astype(int) + 1, limit)
    partition = random.choice(["batch", "short", "gpu"], jobs)
    run_number = random.integers(0, 9999, jobs)
    log = pd.DataFrame({"JobID": np.arange(jobs) + 10**7}).assign(
        Cluster="big",
        User=[f"user{n}" for n in user],
        Account=[f"project{n % 200}" for n in user],
        Partition=partition,
        QOS="normal",
        Submit=sacct_times(submit),
        Eligible=sacct_times(submit),
        Start=sacct_times(start),
        End=sacct_times(start + run),
        Elapsed=sacct_durations(run),
        Timelimit=sacct_durations(limit),
        ReqCPUS=cpus,
        AllocCPUS=cpus,
        NNodes=nodes,
        ReqTRES=[
            f"billing={c},cpu={c},mem={4 * c}G,node={n}" for c, n in zip(cpus, nodes, strict=True)
        ],
        MaxRSS="",
        TotalCPU=sacct_durations(run * cpus),
        State="COMPLETED",
        Reason="None",
        JobName=[f"run_{u % 50}_{n}" for u, n in zip(user, run_number, strict=True)],
    )
    log.loc[::1000, "JobName"] = "a|b"
    is_waiting = log.index >= jobs - pending
    log.loc[is_waiting, ["Start", "End"]] = "Unknown"
    log.loc[is_waiting, "Elapsed"] = "00:00:00"
    log.loc[is_waiting, "State"] = "PENDING"

    lost_runs = log[~is_waiting][::100]
    first_submit = submit[lost_runs.index] - 100
    lost_runs = lost_runs.assign(
        Submit=sacct_times(first_submit),
        Start=sacct_times(first_submit),
        End=sacct_times(first_submit + 60),
        Elapsed="00:01:00",
        State="REQUEUED",
    )
    parts = [lost_runs, log]
    if steps:
        peaks = [f"{n}K" for n in random.integers(1, 10**7, jobs)]
        step = log.assign(User="", Timelimit="", ReqTRES="", MaxRSS=peaks, JobName="step")
        step = step[~is_waiting]
        for suffix in (".batch", ".0"):
            parts.append(step.assign(JobID=step["JobID"].astype(str) + suffix))
    text = pd.concat(parts).sort_index(kind="stable").to_csv(sep="|", index=False)
    path.write_text(text.replace('"', ""))  # sacct never quotes


def ensure_log(path: Path, jobs: int, **options) -> Path:
    """Write a log in another process, so that this one, which the commands copy, stays small."""
    if not path.exists():
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_log, path, jobs, **options).result()
    return path


def report(what: str, *command: object) -> float:
    seconds, gigabytes = somebus("jobs", *command)
    print(f"{what}: {seconds:.1f} s, {gigabytes:.2f} GB", flush=True)
    return seconds


def pandas_seconds(log: Path) -> float:
    """Time a bare `pandas.read_csv` of the log, in a new process as the commands are."""
    program = f"import pandas; pandas.read_csv({str(log)!r}, sep='|', usecols=range(21))"
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], check=True)
    return time.perf_counter() - started


def report_predictions(table: Path, training_log: Path, description: str) -> None:
    model = training_log.with_suffix(".model")
    if not model.exists():
        report(f"Train on {description}", "train", training_log, "--out", model)
    print(f"From Parquet, with a model of {description}:")
    new_job = ("--user", "user1", "--processors", 16, "--time-limit", "4h")
    report("  one new job", "predict", table, "--model", model, *new_job)
    report(f"  {PENDING:,} pending jobs", "predict", table, "--model", model)


def main(folder: Path) -> None:
    log = ensure_log(folder / "million.log", JOBS, pending=PENDING)
    log_with_steps = ensure_log(folder / "steps.log", JOBS, steps=True)
    early_log = ensure_log(folder / "small.log", EARLY_JOBS)
    table = folder / "million.parquet"

    seconds = report(f"Read {JOBS:,} jobs", "inspect", log)
    print(f"That is {seconds / pandas_seconds(log):.2f} times a bare pandas.read_csv")
    report(f"Read them with {2 * JOBS:,} steps", "inspect", log_with_steps)
    report("Read them and write Parquet", "inspect", log, "--out", table)
    report_predictions(table, table, "the log")
    report_predictions(table, early_log, f"a log that ends {JOBS - EARLY_JOBS:,} jobs earlier")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
