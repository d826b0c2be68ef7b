"""Time and memory of reading a million sacct jobs, and of answering from them."""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measure import somebus

JOBS, PENDING = 1_000_000, 40_000


def write_log(path: Path, jobs: int, pending: int, steps: bool = False) -> None:
    """Write a year of a large site. One job in a hundred is requeued, and one name has a bar."""
    import numpy as np
    import pandas as pd

    def clock(seconds):
        return np.datetime_as_string(seconds.astype("datetime64[s]"))

    def span(seconds):
        return [f"{s // 3600:02}:{s // 60 % 60:02}:{s % 60:02}" for s in seconds.tolist()]

    random = np.random.default_rng(0)
    user, cpus = random.zipf(1.3, jobs) % 2000, 2 ** random.integers(0, 8, jobs)
    submit = 1_735_700_000 + np.sort(random.integers(0, 30 * jobs, jobs))
    start = submit + random.lognormal(5, 2, jobs).clip(0, 2e5).astype(int)
    limit = 3600 * random.choice([1, 4, 12, 23], jobs)
    run = np.minimum(random.lognormal(6 + user % 3, 1.5, jobs).astype(int) + 1, limit)
    log = pd.DataFrame({"JobID": np.arange(jobs) + 10**7, "Cluster": "big"}).assign(
        User=[f"user{n}" for n in user],
        Account=[f"project{n % 200}" for n in user],
        Partition=random.choice(["batch", "short", "gpu"], jobs),
        QOS="normal",
        Submit=clock(submit),
        Eligible=clock(submit),
        Start=clock(start),
        End=clock(start + run),
        Elapsed=span(run),
        Timelimit=span(limit),
        ReqCPUS=cpus,
        AllocCPUS=cpus,
        NNodes=cpus // 64 + 1,
        ReqTRES=[f"billing={n},cpu={n},mem={4 * n}G,node={n // 64 + 1}" for n in cpus],
        MaxRSS="",
        TotalCPU=span(run * cpus),
        State="COMPLETED",
        Reason="None",
        JobName=[
            f"run_{a % 50}_{b}" for a, b in zip(user, random.integers(0, 9999, jobs), strict=True)
        ],
    )
    waiting = log.index >= jobs - pending
    log.loc[waiting, ["Start", "End", "Elapsed", "State"]] = (
        "Unknown",
        "Unknown",
        "00:00:00",
        "PENDING",
    )
    log.loc[::1000, "JobName"] = "a|b"
    lost = log[~waiting][::100].assign(State="REQUEUED", Elapsed="00:01:00")
    again = submit[lost.index] - 100
    lost = lost.assign(Submit=clock(again), Start=clock(again), End=clock(again + 60))
    parts = [lost, log]
    if steps:
        peaks = [f"{n}K" for n in random.integers(1, 10**7, jobs)]
        step = log.assign(User="", Timelimit="", ReqTRES="", MaxRSS=peaks, JobName="step")[~waiting]
        parts += [step.assign(JobID=step["JobID"].astype(str) + end) for end in (".batch", ".0")]
    text = pd.concat(parts).sort_index(kind="stable").to_csv(sep="|", index=False)
    path.write_text(text.replace('"', ""))


def report(what: str, *command: object) -> float:
    seconds, gigabytes = somebus("jobs", *command)
    print(f"{what}: {seconds:.1f} s, {gigabytes:.2f} GB", flush=True)
    return seconds


def main(folder: Path) -> None:
    log, table = folder / "million.log", folder / "million.parquet"
    logs = [
        (log, JOBS, PENDING),
        (folder / "steps.log", JOBS, 0, True),
        (folder / "small.log", 100_000, 0),
    ]
    with ProcessPoolExecutor(
        1
    ) as pool:  # so that this process, which the commands copy, stays small
        for arguments in logs:
            if not arguments[0].exists():
                pool.submit(write_log, *arguments).result()
    seconds = report("Read 1,000,000 jobs", "inspect", log)
    started = time.perf_counter()
    bare = f"import pandas; pandas.read_csv({str(log)!r}, sep='|', usecols=range(21))"
    subprocess.run([sys.executable, "-c", bare], check=True)
    print(f"That is {seconds / (time.perf_counter() - started):.2f} times a bare pandas.read_csv")
    report("Read them with 2,000,000 steps", "inspect", folder / "steps.log")
    report("Read them and write Parquet", "inspect", log, "--out", table)
    job = ("--user", "user1", "--processors", 16, "--time-limit", "4h")
    for trained_on, source in (
        ("the log", table),
        ("a log that ends 900,000 jobs earlier", folder / "small.log"),
    ):
        if not (model := source.with_suffix(".model")).exists():
            report(f"Train on {trained_on}", "train", source, "--out", model)
        print(f"From Parquet, with a model of {trained_on}:")
        report("  one new job", "predict", table, "--model", model, *job)
        report("  40,000 pending jobs", "predict", table, "--model", model)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
