"""How well calibrated replays repeat nine logs, their speed, and the start times of waiting jobs.

Usage: cluster_model.py [calibration] [speed] [start_times]
"""

import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from measure import DATA, SIX_LOGS, archive_log, run_parts, somebus

from somebus_sim.jobs import (
    example_log,
    inspect_log,
    predict_jobs,
    read_log,
    replay_jobs,
    train_job_model,
)
from somebus_sim.jobs.prediction.accuracy import accuracy

LOGS = {name: archive_log(name) for name in SIX_LOGS} | {
    "Lonestar6": DATA / "jobs/lonestar6-a100.csv.gz",
    "Theta": DATA / "jobs/theta-2022.swf.gz",
    "phillips": DATA / "sacct/xdmod-phillips.log",
}
EXAMPLE_CLUSTER = """
backfill = "slurm"
backfill_interval = 30
limits.user."*".jobs = 20
priority = {age = 1000, fair_share = 10000, size = 500}
nodes.batch = {count = 32, processors = 8, partitions = ["batch"]}
nodes.small = {count = 8, processors = 8, partitions = ["small"]}
"""


def log_named(name):
    return read_log(LOGS[name], columns="xdmod" if name == "phillips" else None)


def calibration():
    print("Held-out mean wait over the logged one, the same without the delay, daily correlation")
    for name in LOGS:
        log = log_named(name)
        started = time.perf_counter()
        replay = replay_jobs(log, calibrate=True)
        seconds = time.perf_counter() - started
        fit = replay.held_out
        ratio = fit["mean_wait"] / fit["logged_mean_wait"]

        undelayed = replay_jobs(log, config=replace(replay.settings, unexplained_delay=0))
        held_out = undelayed.waits.tail(fit["jobs"])
        policy = undelayed.metrics["policy"][0]
        undelayed_ratio = held_out[policy].mean() / held_out["logged"].mean()
        correlation = fit["daily_rank_correlation"]
        print(f"{name}: {ratio:.2f}, {undelayed_ratio:.2f}, {correlation}, {seconds:.0f} s")


def speed():
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "million.parquet")
        inspect_log(example_log(1_000_000), out=table)
        settings = Path(folder, "settings.toml")
        settings.write_text(EXAMPLE_CLUSTER)
        seconds, gigabytes = somebus("jobs", "replay", table, "--config", settings)
        print(f"A million jobs: {seconds:.0f} s, {gigabytes:.2f} GB")


def start_times():
    """Train on 70% of the last 30,000 jobs, and ask about the queue at 40 later moments."""
    print("Accuracy and coverage of the wait ahead, averaged over up to 20 jobs a user")
    for name in ("KTH", "HPC2N", "Lonestar6", "phillips"):
        log = log_named(name)
        jobs = log.jobs.tail(30_000).reset_index(drop=True)
        jobs = jobs.assign(job_id=jobs.index.astype(str))
        log = replace(log, jobs=jobs)
        first = int(0.7 * len(jobs))
        model = train_job_model(log.as_of(jobs["submit"][first]))

        rows = np.linspace(first, len(jobs) - 1, 42, dtype=int)[1:-1]
        scores = []
        for now in jobs["submit"][rows] + 1:
            is_waiting = (jobs["submit"] <= now) & (jobs["start"] > now) & ~(jobs["eligible"] > now)
            asked = jobs[is_waiting].sample(frac=1, random_state=0).groupby("user").head(20)
            if len(asked):
                scores.append(score_forecast(predict_jobs(model, log, now=now), asked, now))
        print(name, np.mean(scores, axis=0).round(3).tolist())


def score_forecast(forecast, asked, now):
    """Return the mean accuracy of the waits still ahead of some jobs, and their coverage."""
    said = forecast.set_index("job_id").loc[asked["job_id"]]
    waited = now - asked["submit"].to_numpy()
    median, low, high = said[["wait", "wait_low", "wait_high"]].to_numpy().T - waited
    actual = asked["start"].to_numpy() - now
    is_covered = (low - 1 <= actual) & (actual <= high + 1)
    return np.nan_to_num(accuracy(median, actual, "wait")).mean(), is_covered.mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(calibration, speed, start_times)
